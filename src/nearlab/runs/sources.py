"""A file's contents as features, whether it holds a table or arrays."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nearlab.data.arrays import Arrays, is_array_file, read_arrays, read_list_column
from nearlab.data.source import existing_file
from nearlab.data.tables import TableFile
from nearlab.errors import InputError, check_count
from nearlab.models import cells
from nearlab.models.cells import Spelling
from nearlab.models.dataset import Dataset
from nearlab.models.preprocessing import NUMBER
from nearlab.models.schema import Column, Schema, infer_schema
from nearlab.names import find_columns
from nearlab.runs.settings import DataSettings
from nearlab.search.arrays import LARGEST_VALUE
from nearlab.search.kernels.jit import Array
from nearlab.search.metrics import row_blocks

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)


class Source(NamedTuple):
    """A file's contents: a table, beside which an array file keeps its matrix."""

    name: str
    frame: pd.DataFrame
    spelling: Spelling
    matrix: Array | None = None
    arrays: Arrays | None = None
    notes: tuple[str, ...] = ()


def _from_arrays(arrays: Arrays, data: DataSettings, labelled: bool) -> Source:
    """A target is another array of the file, the number of a column, or a .npy file of its own."""
    matrix, columns = arrays.rows, {}
    if data.target and data.target.lstrip("-").isdigit():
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
    if data.features or data.drop or data.categorical:  # these name an array's columns by number
        numbered = pd.DataFrame(np.asarray(matrix, np.float64)).rename(columns=lambda position: f"x{position}")
        return Source(arrays.source, pd.concat([numbered, frame], axis=1), data.spelling, None, arrays)
    return Source(arrays.source, frame, data.spelling, matrix, arrays)


def table_spelling(file: TableFile, frame: pd.DataFrame, data: DataSettings) -> Spelling:
    return cells.with_usual_decimal(replace(data.spelling, semicolons=file.has_semicolons), frame)


def _without_footer(frame: pd.DataFrame) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Totals and remarks under a table are not rows of it."""
    notes: list[str] = []
    while frame.index.name and len(frame) > 2 and frame.shape[1] > 2 and len(notes) < 10:
        first, *others = ("" if pd.isna(cell) else str(cell).strip() for cell in frame.iloc[-1])
        is_total = _TOTAL.fullmatch(first) and not (frame.iloc[:-1, 0] == frame.iloc[-1, 0]).any()
        if not (is_total or (not any(others) and not re.fullmatch(r"[-+\d.,]*", first))):
            break
        notes.append(f"Left out as a footer: {frame.index.name} {frame.index[-1]}, {first[:40]!r}.")
        frame = frame.iloc[:-1]
    return frame, tuple(notes)


def read_source(path: Path, data: DataSettings, labelled: bool) -> Source:
    arrays = read_arrays(path) if is_array_file(path) else None
    if arrays := arrays or (None if labelled or data.features else read_list_column(path)):
        return _from_arrays(arrays, data, labelled)
    file = TableFile(path, data.expecting(data.target))
    labels = [name for name in (data.target, data.group, *data.categorical, ",".join(data.categorical)) if name]
    frame = file.read(labels if data.spelling == Spelling() and not data.test else None)
    frame, notes = _without_footer(frame)
    return Source(path.name, frame, table_spelling(file, frame, data), notes=notes)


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


def _array_schema(matrix: Array, name: str) -> Schema | None:
    """Only an array with missing values needs named columns, to impute them."""
    missing = False
    for block in row_blocks(matrix) if matrix.dtype.kind == "f" else ():
        if not (np.abs(matrix[block]) <= np.float64(LARGEST_VALUE)).all():
            missing = True
            if (bad := np.argwhere(np.abs(matrix[block]) > np.float64(LARGEST_VALUE))).size:
                raise InputError(
                    f"{name!r} has a value that is not finite in row {block.start + bad[0, 0]}, column {bad[0, 1]}."
                )
    return Schema(Column(f"x{position}", NUMBER) for position in range(matrix.shape[1])) if missing else None


def read_features(source: Source, data: DataSettings, special: list[str]) -> tuple[Schema | None, Array]:
    if source.matrix is not None:
        return _array_schema(source.matrix, source.name), source.matrix
    frame, where = source.frame, repr(source.name)
    features, drop, categorical = (column_names(names, frame) for names in (data.features, data.drop, data.categorical))
    chosen = find_columns([name for name in features if name != "*"], list(frame.columns), where)
    taken = find_columns(special, list(frame.columns), where)
    if data.target and special and taken[0] in chosen:
        raise InputError(f"The target {data.target!r} cannot also be one of data.features.")
    unwanted = set(find_columns(drop, list(frame.columns), where)) | (set(taken) - set(chosen))
    if both := unwanted.intersection([*chosen, *find_columns(categorical, list(frame.columns), where)]):
        raise InputError(f"{frame.columns[min(both)]!r} is named as a feature, but is dropped or has another role.")
    kept = frame.iloc[:, [position for position in range(frame.shape[1]) if position not in unwanted]]
    return infer_schema(kept, source.spelling, features or None, categorical)


def encoded_like(source: Source, dataset: Dataset) -> Array:
    """Another file's rows in the columns of `dataset`."""
    width, matrix = dataset.matrix.shape[1], source.matrix
    if matrix is not None and dataset.schema and all(re.fullmatch(r"x\d+", c.name) for c in dataset.schema.used):
        return dataset.schema.encode(
            pd.DataFrame(np.asarray(matrix, np.float64)).add_prefix("x"), None, repr(source.name)
        )
    if matrix is None and dataset.schema:
        return dataset.schema.encode(source.frame, source.spelling, repr(source.name))
    if matrix is None:  # fitted on an array, so columns go by position
        numbers = Schema(Column(str(name), NUMBER) for name in source.frame.columns)
        matrix = numbers.encode(source.frame, source.spelling, repr(source.name))
    elif dataset.schema and set(dataset.schema.roles) != {NUMBER}:
        raise InputError(f"{source.name!r} is an array, but the columns must be matched by name.")
    if matrix.shape[1] != width:
        raise InputError(f"{source.name!r} has {matrix.shape[1]} columns, but {width} are needed.")
    return matrix
