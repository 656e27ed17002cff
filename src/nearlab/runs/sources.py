"""A file's contents as features, whether it holds a table or arrays."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from nearlab.errors import InputError, check_count
from nearlab.models import Origin
from nearlab.names import find_columns, plain_name
from nearlab.search import LARGEST_VALUE, row_blocks
from nearlab.tables import (
    Arrays,
    DataSettings,
    Schema,
    Spelling,
    TableFile,
    cells,
    existing_file,
    infer_schema,
    is_array_file,
    number_column,
    read_arrays,
    read_list_column,
)
from nearlab.typing import Array

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)
_VALUE = re.compile(r"[-+\d.,]*|\W{0,3}\d[\d.,/: -]*\S{0,6}")
MOST_FOOTER_ROWS = 10


class Source(NamedTuple):
    """A file's contents: a table, beside which an array file keeps its matrix."""

    name: str
    frame: pd.DataFrame
    spelling: Spelling
    matrix: Array | None = None
    arrays: Arrays | None = None
    notes: tuple[str, ...] = ()
    named: bool = True  # False for a table without a header


def array_names(width: int) -> list[str]:
    return [f"x{position}" for position in range(width)]


def is_column_number(target: str | None) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+", target or ""))


def origin_of(source: Source, target: str | None) -> Origin:
    if source.matrix is not None:
        columns = array_names(source.matrix.shape[1])
        if target is None or not is_column_number(target):
            return Origin("array", tuple(columns))
        columns.insert(int(target) % (len(columns) + 1), target)
        return Origin("array", tuple(columns), target)
    kind: Literal["table", "headerless"] = "table" if source.named else "headerless"
    target = target and str(named_column(source, target).name)
    return Origin(kind, tuple(map(str, source.frame.columns)), target, source.spelling.semicolons)


def from_arrays(arrays: Arrays, data: DataSettings, labelled: bool) -> Source:
    """A target is another array of the file, the number of a column, or a .npy file of its own."""
    matrix, columns = arrays.rows, {}
    if data.target and is_column_number(data.target):
        width = matrix.shape[1]
        position = check_count("data.target", int(data.target), -width, width - 1) % width
        columns[data.target] = matrix[:, position]
        matrix = matrix[:, :-1] if position == width - 1 else np.delete(matrix, position, axis=1)
    elif labelled and data.target and data.target.lower().endswith(".npy"):
        columns[data.target] = read_arrays(existing_file(data.target)).require("X")
    elif labelled and len(arrays.named) == 1:
        raise InputError(
            f"{arrays.source!r} holds no labels. Set data.target to a column's number (-1 is the last) or to a "
            ".npy file of labels, or use `nearlab recall`."
        )
    for name in (data.target or "y", data.group, data.weight) if labelled else ():
        if name and name not in (*columns, "duplicates"):
            columns[name] = arrays.require(name)
    for name, values in columns.items():
        if values.size != len(matrix) or len(values) != len(matrix):
            raise InputError(
                f"{name!r} has shape {values.shape}, but must have one value for each of {len(matrix)} rows."
            )
        columns[name] = np.asarray(values, values.dtype.newbyteorder("=")).ravel()
    frame = pd.DataFrame(columns, pd.RangeIndex(len(matrix)))
    return Source(arrays.source, frame, data.spelling, matrix, arrays)


def table_spelling(file: TableFile, frame: pd.DataFrame, data: DataSettings) -> Spelling:
    return cells.with_usual_decimal(replace(data.spelling, semicolons=file.has_semicolons), frame)


def without_footer(frame: pd.DataFrame, values: Collection[str] = ()) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Totals and remarks under a table are not rows of it. `values` are words that real rows are known to hold."""
    notes: list[str] = []
    while frame.index.name and len(frame) > 1 and frame.shape[1] > 1 and len(notes) < MOST_FOOTER_ROWS:
        first, *others = ("" if pd.isna(cell) else str(cell).strip() for cell in frame.iloc[-1])
        is_footer = _TOTAL.fullmatch(first) or not (any(others) or _VALUE.fullmatch(first))
        if not is_footer or plain_name(first) in values or (frame.iloc[:-1, 0] == frame.iloc[-1, 0]).any():
            break
        notes.append(f"Left out as a footer: {frame.index.name} {frame.index[-1]}, {first[:40]!r}.")
        frame = frame.iloc[:-1]
    return frame, tuple(notes)


def read_source(path: Path, data: DataSettings, labelled: bool, values: Collection[str] = ()) -> Source:
    arrays = read_arrays(path) if is_array_file(path) else None
    if arrays := arrays or (None if labelled or data.features else read_list_column(path)):
        return from_arrays(arrays, data, labelled)
    file = TableFile(path, data.expecting(data.target))
    labels = [name for name in (data.target, data.group, *data.categorical, ",".join(data.categorical)) if name]
    frame = file.read(labels if data.spelling == Spelling() and not data.test else None)
    frame, notes = without_footer(frame, values)
    return Source(path.name, frame, table_spelling(file, frame, data), notes=notes, named=file.named)


def column_names(given: tuple[str, ...], frame: pd.DataFrame) -> list[str]:
    """Commas make a list, except within the name of a column."""
    known, names, parts = {str(name).strip().casefold() for name in frame.columns}, [], list(given)
    while parts:
        fits = (n for n in range(len(parts), 1, -1) if ",".join(parts[:n]).strip().casefold() in known)
        length = next(fits, 1)
        names.append(",".join(parts[:length]).strip())
        del parts[:length]
    return names


def named_column(source: Source, name: str) -> pd.Series:
    return source.frame.iloc[:, find_columns([name], list(source.frame.columns), repr(source.name))[0]]


def array_values(matrix: Array, name: str, spelling: Spelling, first_row: int = 0) -> tuple[Array, bool]:
    """The matrix with NaN for the codes of `data.missing`, and whether any value is missing. Infinity is refused."""
    for code in spelling.missing_numbers:
        matrix = np.where(matrix == code, np.nan, matrix)
    missing = False
    for block in row_blocks(matrix) if matrix.dtype.kind == "f" else ():
        if not (np.abs(matrix[block]) <= np.float64(LARGEST_VALUE)).all():
            missing = True
            if (bad := np.argwhere(np.abs(matrix[block]) > np.float64(LARGEST_VALUE))).size:
                row = first_row + block.start + bad[0, 0]
                raise InputError(f"{name!r} has a value that is not finite in row {row}, column {bad[0, 1]}.")
    return matrix, missing


def picks_columns(data: DataSettings) -> bool:
    return bool(data.features or data.drop or data.categorical)


def read_features(source: Source, data: DataSettings, special: list[str]) -> tuple[Schema | None, Array]:
    frame, where = source.frame, repr(source.name)
    if source.matrix is not None:
        names, codes = array_names(source.matrix.shape[1]), source.spelling.missing
        if not picks_columns(data):  # then only an array with missing values needs named columns, to impute them
            matrix, incomplete = array_values(source.matrix, source.name, source.spelling)
            columns = (number_column(name, missing=codes) for name in names)
            return Schema(columns) if incomplete or source.spelling.missing_numbers else None, matrix
        frame = pd.concat([pd.DataFrame(np.asarray(source.matrix, np.float64), frame.index, names), frame], axis=1)
    features, drop, categorical = (column_names(names, frame) for names in (data.features, data.drop, data.categorical))
    chosen = find_columns([name for name in features if name != "*"], list(frame.columns), where)
    taken = find_columns(special, list(frame.columns), where)
    if data.target and special and taken[0] in chosen:
        raise InputError(f"The target {data.target!r} cannot also be one of data.features.")
    unwanted = set(find_columns(drop, list(frame.columns), where)) | (set(taken) - set(chosen))
    as_category = set(find_columns(categorical, list(frame.columns), where))
    if both := unwanted & {*chosen, *as_category}:
        raise InputError(f"{frame.columns[min(both)]!r} is named as a feature, but is dropped or has another role.")
    if features and "*" not in features and (unused := as_category - set(chosen)):
        raise InputError(f"data.categorical names {frame.columns[min(unused)]!r}, which is not one of data.features.")
    kept = frame.iloc[:, [position for position in range(frame.shape[1]) if position not in unwanted]]
    return infer_schema(kept, source.spelling, features or None, categorical)
