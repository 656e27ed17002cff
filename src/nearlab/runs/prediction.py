"""Using a saved model on a file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nearlab.data.arrays import is_array_file, read_arrays
from nearlab.data.source import Layout, existing_file
from nearlab.data.tables import TableFile
from nearlab.data.writing import check_writable, write_table
from nearlab.errors import InputError, check_count
from nearlab.models.estimators import KNNModel
from nearlab.models.explain import Explanation, explain
from nearlab.runs.settings import DataSettings
from nearlab.runs.sources import Source, encoded_like, table_spelling

_CELLS_AT_ONCE = 2**23


def _pieces(model: KNNModel, data: DataSettings) -> Iterator[Source]:
    if data.path is None:
        raise InputError("Set data.path to the file of rows to predict.")
    path, dataset = existing_file(data.path), model.dataset_
    n_classes = sum(map(len, dataset.classes or ()))
    step = max(1, _CELLS_AT_ONCE // (dataset.matrix.shape[1] + n_classes + 4 * model.depth_))
    if is_array_file(path):
        rows = read_arrays(path).rows
        for start in range(0, len(rows), step):
            matrix = np.asarray(rows[start : start + step], rows.dtype.newbyteorder("="))
            yield Source(path.name, pd.DataFrame(matrix).add_prefix("x"), data.spelling, matrix)
        return
    file, spelling = TableFile(path, data.expecting(dataset.schema.used[0].name if dataset.schema else None)), None
    for frame in file.frames():
        spelling = spelling or table_spelling(file, frame, data)
        for start in range(0, len(frame), step):
            yield Source(path.name, frame.iloc[start : start + step], spelling)


def _with_predictions(model: KNNModel, piece: Source) -> pd.DataFrame:
    classes = model.dataset_.classes
    votes = model.vote(model.retriever_.transform(encoded_like(piece, model.dataset_)), shares=classes is not None)
    predicted = model.decode(votes).reshape(len(piece.frame), -1)
    added: dict[str, Any] = {}
    for output, values in enumerate(predicted.T):
        added["prediction" if len(votes) == 1 else f"prediction_{output}"] = values
    if classes and len(classes) == 1:
        shares = votes[0].dense(len(classes[0]))
        added |= {f"probability_{label}": column for label, column in zip(classes[0].tolist(), shares.T, strict=True)}
    suffix = "_input"
    while any(f"{name}{suffix}" in piece.frame for name in added):
        suffix += "_"
    given = piece.frame.rename(columns=lambda name: f"{name}{suffix}" if name in added else name)
    return pd.concat([given, pd.DataFrame(added, given.index)], axis=1)


def check_output(out: Path, inputs: list[str | None]) -> None:
    for given in inputs:
        if given and out.exists() and out.samefile(existing_file(given)):
            raise InputError(f"out={str(out)!r} is also an input. Name another file.")


def _holds_predictions(path: Path) -> bool:
    try:
        return any(name.startswith("prediction") for name in next(TableFile(path, Layout(header=1)).frames()))
    except InputError:
        return False


def predict_file(model: KNNModel, data: DataSettings, out: Path) -> int:
    """Write the file's rows, in order, with their predictions. Returns how many."""
    check_writable(out)
    if out.exists() and out.stat().st_size and not _holds_predictions(out):
        raise InputError(f"out={str(out)!r} exists and holds something other than predictions. Name another file.")
    out.parent.mkdir(parents=True, exist_ok=True)
    return write_table(out, (_with_predictions(model, piece) for piece in _pieces(model, data)))


def explain_row(model: KNNModel, data: DataSettings, row: int) -> Explanation:
    row, seen = check_count("row", row, 0), 0
    for piece in _pieces(model, data):
        if row < seen + len(piece.frame):  # the whole piece is encoded, since other rows may settle a spelling
            return explain(model, encoded_like(piece, model.dataset_)[row - seen :][:1])
        seen += len(piece.frame)
    raise InputError(f"row={row} is past the end: the file has rows 0 to {seen - 1}.")
