"""Using a saved model on a file."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from nearlab.errors import InputError
from nearlab.models import Explanation, KNNModel, explain, half_widths
from nearlab.search import is_sparse, usual_width
from nearlab.tables import WORKBOOK, NewRows, Source, check_sheet_size, write_frames
from nearlab.typing import Array

_CELLS_AT_ONCE = 2**23
_USUAL_COVERAGE, _FEWEST_ERRORS = 0.9, 9


def _pieces(model: KNNModel, rows: NewRows) -> Iterator[Source]:
    dataset = model.dataset_
    n_classes = sum(map(len, dataset.classes or ()))
    return rows.pieces(max(1, _CELLS_AT_ONCE // (usual_width(dataset.matrix) + n_classes + 4 * model.depth_)))


def _with_predictions(model: KNNModel, given: pd.DataFrame, matrix: Array, widths: Array | None) -> pd.DataFrame:
    classes = model.dataset_.classes
    votes = model.vote(model.retriever_.transform(matrix), shares=classes is not None)
    predicted = model.decode(votes).reshape(len(given), -1)
    added: dict[str, Any] = {}
    for output, values in enumerate(predicted.T):
        added[name := "prediction" if len(votes) == 1 else f"prediction_{output}"] = values
        if widths is not None:
            added |= {f"{name}_low": values - widths[output], f"{name}_high": values + widths[output]}
    if classes and len(classes) == 1:
        shares = votes[0].dense(len(classes[0]))
        added |= {f"probability_{label}": column for label, column in zip(classes[0].tolist(), shares.T, strict=True)}
    suffix = "_input"
    while any(f"{name}{suffix}" in given for name in added):
        suffix += "_"
    given = given.rename(columns=lambda name: f"{name}{suffix}" if name in added else name)
    return pd.concat([given, pd.DataFrame(added, given.index)], axis=1)


def _half_widths(model: KNNModel, coverage: float | None) -> Array | None:
    """Unless a coverage is asked for, a model of too few rows to show the usual one gives no intervals."""
    if model.dataset_.classes and coverage is not None:
        raise InputError("coverage applies only to a regression, and this model predicts classes.")
    if model.dataset_.classes or (
        coverage is None and (model.index_.n_rows_ < 2 or len(model.lesson()) < _FEWEST_ERRORS)
    ):
        return None
    return half_widths(model.lesson(), _USUAL_COVERAGE if coverage is None else coverage)


def write_predictions(model: KNNModel, rows: NewRows, file: BinaryIO, ending: str, coverage: float | None) -> int:
    """Write the file's rows, in order, with their predictions. Returns how many."""
    widths, model = _half_widths(model, coverage), model.with_columns(rows.sparse_width)
    if ending == WORKBOOK:
        check_sheet_size(rows.count())

    def predicted(piece: Source) -> pd.DataFrame:
        matrix = rows.match.encode(piece)
        given = rows.with_numbers(piece, matrix) if ending == WORKBOOK else rows.as_given(piece)
        return _with_predictions(model, given, rows.match.completed(matrix), widths)

    return write_frames(file, ending, map(predicted, _pieces(model, rows)))


def explain_row(model: KNNModel, rows: NewRows, row: int) -> Explanation:
    match, seen = rows.match, 0
    for piece in _pieces(model, rows):
        if row < seen + len(piece.table):
            given = match.encode(piece.take(slice(row - seen, row - seen + 1)))
            if is_sparse(query := match.completed(given)):
                return explain(model.with_columns(rows.sparse_width), query)
            filled = np.flatnonzero(np.isnan(given[0]) & ~np.isnan(query[0]))
            explanation = explain(model, query)
            medians = {match.schema.used[column].name: float(query[0, column]) for column in filled}
            return replace(explanation, imputed=explanation.imputed | medians)
        seen += len(piece.table)
    raise InputError(f"row={row} is past the end: the file has rows 0 to {seen - 1}.")
