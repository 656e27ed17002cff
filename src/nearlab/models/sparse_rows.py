"""Arithmetic on sparse rows whose cost does not grow with the number of columns."""

import numpy as np
from scipy.sparse import csr_array

from nearlab.search import SparseMatrix
from nearlab.typing import Array


def inverse_frequencies(counts: SparseMatrix) -> Array:
    """As `TfidfVectorizer` has them. A word that none of these rows has gets zero."""
    frequencies = np.bincount(counts.columns, minlength=counts.shape[1])
    return (np.log((1 + len(counts)) / (1 + frequencies)) + 1) * (frequencies > 0)


def unit_rows(rows: SparseMatrix) -> SparseMatrix:
    lengths = np.sqrt(np.bincount(owners := rows.owners, rows.values**2, len(rows)))
    return SparseMatrix(rows.starts, rows.columns, rows.values / np.maximum(lengths, 1e-300)[owners], rows.shape[1])


def tf_idf(counts: SparseMatrix, idf: Array) -> SparseMatrix:
    values = counts.values * idf[counts.columns]
    is_known = values > 0
    starts = np.append(0, np.cumsum(is_known))[counts.starts]
    return unit_rows(SparseMatrix(starts, counts.columns[is_known], values[is_known], counts.shape[1]))


def in_columns(rows: SparseMatrix, columns: Array) -> csr_array:
    """Only these ascending columns, numbered from 0. SciPy's own indexing needs memory for every column."""
    places = np.searchsorted(columns, rows.columns)
    is_kept = np.append(columns, -1)[places] == rows.columns
    starts = np.append(0, np.cumsum(is_kept))[rows.starts]
    return csr_array((rows.values[is_kept], places[is_kept], starts), (len(rows), max(len(columns), 1)))
