"""Which of the user's columns a distance comes from."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from nearlab.models.predictor import Predictor
from nearlab.models.sparse_rows import in_columns, unit_rows
from nearlab.search import SparseMatrix
from nearlab.tables import BOOLEAN, CATEGORY, DATE, Column
from nearlab.typing import Array

_PAIRS, _SPARSE_PAIRS = 500, 5000


class Terms(NamedTuple):
    """How one row compares with a query, in some of the matrix's columns."""

    columns: Array
    far: Array  # what each adds to the distance's power
    near: Array  # how much each draws the two together; above zero only where that is worth telling
    cells: tuple[Array, Array]  # the row's and the query's


def _arcs(model: Predictor, rows: Array, others: Array) -> Array:
    """The roots of the haversine formula's two terms, in the order of the user's columns."""
    preprocessor, unit = model.retriever_.preprocessor, np.pi / 180 if model.index_.metric_.name == "geo" else 1
    first, second = (unit * np.asarray(preprocessor.transform(each), np.float64) for each in (rows, others))
    arcs = np.abs(np.sin((second - first) / 2))
    arcs[:, 1] *= np.sqrt(np.abs(np.cos(first[:, 0]) * np.cos(second[:, 0])))
    return arcs if preprocessor.selected is None else arcs[:, preprocessor.selected]


def _gaps(model: Predictor, rows: Array, others: Array, power: float) -> Array:
    """(pairs, columns): to that power, each is its column's part of the distance."""
    metric, preprocessor = model.index_.metric_, model.retriever_.preprocessor
    if metric.is_geographic:
        return _arcs(model, rows, others)
    first, second = preprocessor.encoded_columns(rows), preprocessor.encoded_columns(others)
    if metric.name == "jaccard":
        first, second = first != 0, second != 0
    return preprocessor.gaps(1.0 * (first != second) if metric.counts_columns else second - first, power)


def _random_pairs(matrix: Array, count: int) -> tuple[Array, Array]:
    first, second = np.random.default_rng(0).integers(len(matrix), size=(2, count))
    return matrix[first], matrix[second]


def _dense_terms(model: Predictor, rows: Array, others: Array) -> tuple[Array, Array]:
    """(pairs, columns) what each column adds to the distance's power, and (columns,) what it adds between random rows.

    That is exact for a norm on scaled or weighted columns. Where columns are mixed, it is what each would add alone.
    """
    metric = model.index_.metric_
    power = min(metric.p, 4)
    terms, usual = _gaps(model, rows, others, power), _gaps(model, *_random_pairs(model.dataset_.matrix, _PAIRS), power)
    unit = usual.mean(axis=0) if metric.scale_invariant else usual.max()
    unit = np.where(unit > 0, unit, 1)
    return (terms / unit) ** power, ((usual / unit) ** power).mean(axis=0)


def as_compared(model: Predictor, rows: Any) -> SparseMatrix:
    """Preprocessed sparse rows, such that the squares of their differences add up as the metric's distance does."""
    if (name := model.index_.metric_.name) == "jaccard":
        return SparseMatrix(rows.starts, rows.columns, np.ones(len(rows.values)), rows.shape[1])
    return unit_rows(rows) if name == "cosine" else rows


def _sparse_terms(model: Predictor, rows: Array, others: Array) -> tuple[Array, csr_array, csr_array]:
    """The columns that any of the pairs has, with each pair's terms of the distance and its products in those."""
    compared = [as_compared(model, model.retriever_.transform(each)) for each in (rows, others)]
    columns, metric = np.union1d(*(each.columns for each in compared)), model.index_.metric_
    first, second = (in_columns(each, columns) for each in compared)
    gaps = abs(first - second)
    return columns, gaps.sign() if metric.counts_columns else gaps.power(metric.p), first * second


def _sparse_column_terms(model: Predictor, query: Any, neighbors: SparseMatrix) -> Iterator[Terms]:
    """Near is a column that both rows have, if the metric also finds their values alike."""
    queries, metric = query[np.zeros(len(neighbors), int)], model.index_.metric_
    columns, *terms = _sparse_terms(model, queries, neighbors)
    parts = [*terms, *(in_columns(each, columns) for each in (neighbors, queries))]
    for row in range(len(neighbors)):
        whole = np.vstack([part[row : row + 1].toarray() for part in parts])
        used = np.flatnonzero(whole[:2].any(axis=0))
        far, products, cells, asked = whole[:, used]
        is_near = products > 0
        if metric.counts_columns:
            is_near &= far == 0
        elif metric.is_norm:  # within a factor of two
            is_near &= far ** (2 / metric.p) <= products / 2
        yield Terms(columns[used], far, products * is_near, (cells, asked))


def column_terms(model: Predictor, query: Array, neighbors: Array) -> Iterator[Terms]:
    """For each neighbour. Of dense rows, near is a column that adds far less than between random rows."""
    if isinstance(neighbors, SparseMatrix):
        yield from _sparse_column_terms(model, query, neighbors)
        return
    terms, usual = _dense_terms(model, query, neighbors)
    for cells, own in zip(neighbors, terms, strict=True):
        is_near = own < usual / 2
        if model.index_.metric_.name == "jaccard":  # what both lack does not count
            is_near &= (cells != 0) | np.equal(model.dataset_.schema.roles if model.dataset_.schema else "", CATEGORY)
        yield Terms(np.arange(len(own)), own, (usual - own) * is_near, (cells, query[0]))


def column_weights(model: Predictor) -> dict[str, float]:
    """Each column's share of the distance between random rows, largest first. Of sparse rows, those with a share."""
    if isinstance(matrix := model.dataset_.matrix, SparseMatrix):
        n_pairs = int(np.clip(_SPARSE_PAIRS * 100 / max(matrix.counts.mean(), 1), _PAIRS, _SPARSE_PAIRS))
        columns, terms, _ = _sparse_terms(model, *_random_pairs(matrix, n_pairs))
        usual = terms.sum(axis=0)[: len(columns)]
        columns, usual = columns[usual > 0], usual[usual > 0]
    else:
        columns, usual = np.arange(matrix.shape[1]), _dense_terms(model, matrix[:1], matrix[:1])[1]
    shares = pd.Series(usual / (usual.sum() or 1), list(map(model.dataset_.name_of, columns.tolist())))
    return shares.sort_values(ascending=False, kind="stable").to_dict()


def cell_text(column: Column | None, value: Any) -> str:
    """An encoded cell as the user would write it."""
    if np.isnan(value):
        return "missing"
    if column and column.role == CATEGORY:
        return (column.spelled or column.categories)[int(value)] if value >= 0 else "unseen"
    if column and column.role == DATE:
        return str(pd.Timestamp(value, unit="s").round("s")).removesuffix(" 00:00:00")
    if column and column.role == BOOLEAN:
        return "true" if value else "false"
    number = f"{value:.15g}" if value.itemsize == 8 or value.dtype == bool else str(value).removesuffix(".0")
    return f"{number} {column.unit}" if column and column.unit else number
