"""Rows that keep only the values that are not zero."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from nearlab.errors import InputError
from nearlab.typing import Array

LARGEST_SPARSE = 1e140  # squares and products of values must fit a float64
MOST_SPARSE_COLUMNS = 2**31 - 1
_StandIn = np.ndarray if TYPE_CHECKING else object  # it goes wherever an array of rows does


def spans(starts: Array, counts: Array) -> Array:
    """`counts[i]` positions from each `starts[i]` on."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


class SparseMatrix(_StandIn):  # type: ignore[misc, valid-type]
    """Checked and unchanging. Like an array, it has a length, a shape and a size, and gives rows by indexing."""

    ndim, itemsize, dtype = 2, 8, np.dtype(np.float64)

    def __init__(self, starts: Array, columns: Array, values: Array, n_columns: int) -> None:
        """Row i has `values[starts[i]:starts[i + 1]]`, none of them zero, in int32 `columns` that ascend."""
        self.starts, self.columns, self.values = starts, columns, values
        self.shape = len(starts) - 1, int(n_columns)

    @classmethod
    def of(cls, given: Any, name: str) -> "SparseMatrix":
        """A private copy of any of SciPy's sparse types, or of a dense matrix. Repeated entries add up."""
        if isinstance(given, SparseMatrix):
            return given
        if given.ndim != 2 or given.dtype.kind not in "biuf":
            raise InputError(f"{name} must be a matrix of real numbers, not {given.dtype} of shape {given.shape}.")
        if not 0 < given.shape[1] <= MOST_SPARSE_COLUMNS:
            raise InputError(f"{name} has shape {given.shape}, but must have 1 to {MOST_SPARSE_COLUMNS:,} columns.")
        try:  # kernels and SciPy's conversions trust the positions
            given = given.copy() if hasattr(given, "format") else csr_array(np.asarray(given, np.float64))
            getattr(given, "check_format", bool)(True)
        except ValueError as error:
            raise InputError(f"{name} is not a valid sparse matrix: {error}.") from None
        matrix = given.tocsr().astype(np.float64, copy=False)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        if not (is_valid := np.abs(matrix.data) <= LARGEST_SPARSE).all():
            row, value = np.searchsorted(matrix.indptr, place := is_valid.argmin(), "right") - 1, matrix.data[place]
            raise InputError(
                f"{name} holds {'NaN' if np.isnan(value) else value} in row {row}, column {matrix.indices[place]}. "
                f"Sparse values must be finite, and no larger than {LARGEST_SPARSE:g}."
            )
        return cls(
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.int32),
            np.ascontiguousarray(matrix.data),
            matrix.shape[1],
        )

    @classmethod
    def stacked(cls, parts: Sequence["SparseMatrix"]) -> "SparseMatrix":
        counts, columns, values = map(
            np.concatenate, zip(*((p.counts, p.columns, p.values) for p in parts), strict=True)
        )
        return cls(np.append(0, np.cumsum(counts)), columns, values, parts[0].shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{len(self):,} sparse rows of {self.shape[1]:,} columns>"

    def __array__(self, *arguments: Any, **options: Any) -> Array:
        raise TypeError("Sparse rows are never made dense.")

    def __getitem__(self, rows: Any) -> Any:
        """By a slice, which shares the values, or by positions or a mask."""
        if isinstance(rows, slice) and rows.step in (None, 1):
            first, stop, _ = rows.indices(len(self))
            starts = self.starts[first : max(first, stop) + 1]
            own = slice(starts[0], starts[-1])
            return SparseMatrix(starts - starts[0], self.columns[own], self.values[own], self.shape[1])
        firsts = self.starts[:-1][rows]
        places = spans(firsts, counts := self.starts[1:][rows] - firsts)
        return SparseMatrix(np.append(0, np.cumsum(counts)), self.columns[places], self.values[places], self.shape[1])

    @property
    def counts(self) -> Array:
        """Of each row's values."""
        return np.diff(self.starts)

    @property
    def owners(self) -> Array:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.columns.nbytes + self.values.nbytes

    def copy(self, order: Any = None) -> "SparseMatrix":
        return SparseMatrix(self.starts.copy(), self.columns.copy(), self.values.copy(), self.shape[1])

    def as_scipy(self) -> csr_array:
        """It shares the values."""
        return csr_array((self.values, self.columns, self.starts), self.shape)


def is_sparse(given: Any) -> bool:
    """Ours, or one of SciPy's."""
    return isinstance(given, SparseMatrix) or hasattr(given, "tocsr")


def rows_as_arrays(name: str, rows: Array) -> dict[str, Array]:
    """Dense or sparse rows, for a file."""
    if not isinstance(rows, SparseMatrix):
        return {name: rows}
    parts = {"starts": rows.starts, "columns": rows.columns, "values": rows.values, "shape": np.array(rows.shape)}
    return {f"{name}/{part}": array for part, array in parts.items()}


def rows_from_arrays(name: str, arrays: Mapping[str, Array]) -> Array:
    if name in arrays:
        return arrays[name]
    values, columns, starts, shape = (arrays[f"{name}/{part}"] for part in ("values", "columns", "starts", "shape"))
    return SparseMatrix.of(csr_array((values, columns, starts), tuple(shape.tolist())), name)
