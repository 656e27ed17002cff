"""The index that `nearlab recall` recommends: saving it, and searching it for a file of queries."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from nearlab.errors import InputError, check_count
from nearlab.evaluation import Search
from nearlab.models import Recipe
from nearlab.runs.problem import Problem
from nearlab.runs.records import SavedIndex
from nearlab.search import (
    NeighborIndex,
    backend_name,
    class_path,
    find_metric,
    has_longitude_first,
    is_sparse,
    new_index,
    usual_width,
)
from nearlab.tables import WORKBOOK, Cells, DataSettings, NewRows, check_sheet_size, vectors_like, widened, write_frames

_FILE = "index.nearlab"
_CELLS_AT_ONCE = 2**22


def save_index(chosen: Search, problem: Problem, folder: Path) -> SavedIndex:
    """It is built again, on all the file's rows, since some may have been set aside as queries."""
    dataset, index = problem.all_rows or problem.dataset, chosen.setup.index(chosen.parameters)
    schema, k = dataset.schema, chosen.ks[-1]
    if chosen.setup.space.recipe != Recipe():
        return SavedIndex(k, refusal="an index takes vectors as they are, and this run scaled or reduced them")
    if dataset.is_text:
        return SavedIndex(k, refusal="an index takes plain numbers, and this run made its own from text")
    if schema and not (schema.is_plain and np.isfinite(dataset.matrix).all()):
        return SavedIndex(k, refusal="an index takes plain numbers, and this run encoded or imputed some columns")
    rows: Any = dataset.matrix
    if schema:
        rows = pd.DataFrame(rows, columns=[column.name for column in schema.used], copy=False)
    is_tuned = chosen.tuned_on and index.has_knob() and index.effort is None
    queries = problem.tuning_queries if is_tuned else None
    if find_metric(index.metric).is_geographic and dataset.has_longitude_first and not has_longitude_first(list(rows)):
        rows, queries = rows.iloc[:, ::-1], None if queries is None else queries[:, ::-1]  # the names would not tell it
    index.fit(rows, ids=problem.ids, queries=queries, copy=False)
    try:
        (index if index.is_exact else index.prepare(k)).save(folder / _FILE)
    except InputError as error:  # a parameter of the user's backend
        return SavedIndex(k, refusal=str(error).partition(". ")[0])
    return SavedIndex(k, _FILE, None if backend_name(index) else class_path(type(index)))


def open_queries(index: NeighborIndex, data: DataSettings) -> NewRows:
    points = index.space_.points
    known = points[:1000] if points.shape[1] == index.n_features_in_ else np.zeros((1, index.n_features_in_))
    if is_sparse(points):
        known = points
    if index.metric_.is_geographic:  # they are stored in other units, and no place stands for a missing one
        known = np.array([[-360.0] * 2, [360.0] * 2])
    return NewRows(vectors_like(known, list(map(str, index.columns_))), data)


def _with_columns(index: NeighborIndex, n_columns: int) -> NeighborIndex:
    """For sparse queries that may have further columns, in which the index's rows are zero."""
    if n_columns <= index.n_features_in_:
        return index
    tidy = copy.copy(index).rebuild()
    rows = tidy.space_.values_of(np.arange(tidy.n_rows_))
    return new_index(index).fit(widened(rows, n_columns), ids=tidy.ids_)


def _names(cells: Cells) -> pd.Series:
    """Spaces around a cell of a text file are no part of it."""
    return cells.as_series() if isinstance(cells.stored, pd.Series) else cells.as_series().str.strip()


def _neighbors(index: NeighborIndex, rows: NewRows, k: int, id_column: str | None) -> Iterator[pd.DataFrame]:
    n_seen, index = 0, _with_columns(index, rows.sparse_width)
    width = usual_width(index.space_.points) if rows.sparse_width else index.n_features_in_
    for piece in rows.pieces(max(1, _CELLS_AT_ONCE // (width + 8 * k))):
        queries = rows.match.encode(piece)
        may_have_gaps = queries.dtype.kind == "f" and not is_sparse(queries)
        if may_have_gaps and (is_incomplete := np.isnan(queries).any(axis=1)).any():
            place = f"{piece.table.rows.name or 'row'} {piece.table.rows[np.argmax(is_incomplete)]}"
            raise InputError(f"The query in {place} of {piece.name!r} has a missing value.")
        distances, ids = index.search(queries, k)
        names = n_seen + np.arange(len(ids)) if id_column is None else _names(piece.column(id_column))
        ranks, n_seen = np.tile(np.arange(1, k + 1), len(ids)), n_seen + len(ids)
        query = pd.Series(names).repeat(k).reset_index(drop=True)
        yield pd.DataFrame({"query": query, "rank": ranks, "id": ids.ravel(), "distance": distances.ravel()})


def write_neighbors(
    index: NeighborIndex, rows: NewRows, k: int, id_column: str | None, file: BinaryIO, ending: str
) -> int:
    """Returns the number of queries."""
    check_count("k", k)
    if ending == WORKBOOK:
        check_sheet_size(rows.count() * k)
    return write_frames(file, ending, _neighbors(index, rows, k, id_column)) // k
