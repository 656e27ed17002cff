"""A file's contents as features, whether it holds a table or arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from nearlab.errors import InputError, Remedy, SettingError, check_count, with_keys
from nearlab.names import find_columns
from nearlab.search import LARGEST_VALUE, is_sparse, row_blocks
from nearlab.tables.column import number_column
from nearlab.tables.files import ARRAYS, LIBSVM, PARQUET, TableFile, kind_of
from nearlab.tables.missing_codes import without_codes
from nearlab.tables.readers.arrays import Arrays, read_arrays
from nearlab.tables.readers.libsvm import read_libsvm
from nearlab.tables.readers.opening import existing_file, reading
from nearlab.tables.readers.parquet import read_column, read_vectors
from nearlab.tables.roles import FREE_TEXT
from nearlab.tables.schema import Schema, assemble, read_text, type_columns
from nearlab.tables.settings import DataSettings, Spelling
from nearlab.tables.table import Cells, Table
from nearlab.typing import Array

DUPLICATES = "duplicates"  # as the group, unless a column has that name: identical rows belong together
_SPARSE_LABELS = Remedy("target", None, "to a .npy file of labels")


@dataclass(frozen=True)
class Origin:
    """How a file was laid out, by which another one without names can be matched to it."""

    kind: Literal["table", "headerless", "array", "libsvm"]
    columns: tuple[str, ...]  # all of them, in the file's order; none for sparse rows
    target: str | None = None  # if it is one of `columns`
    semicolons: bool = False


class Source(NamedTuple):
    """A file's contents, or a piece of them: a table, beside which an array file keeps its matrix."""

    name: str
    table: Table
    spelling: Spelling
    matrix: Array | None = None
    arrays: Arrays | None = None
    notes: tuple[str, ...] = ()
    named: bool = True  # False for a table without a header

    @property
    def is_libsvm(self) -> bool:
        return kind_of(self.name) is LIBSVM

    def positions(self, names: Sequence[str]) -> list[int]:
        remedies = (
            [] if self.named else [Remedy("header", "1", "if its first line holds names, though it looks like data")]
        )
        if self.named and any(name.lower().startswith("column_") for name in names):
            remedies = [Remedy("header", "0", "if its first line is a row")]
        return find_columns(names, self.table.names, repr(self.name), *remedies)

    def column(self, name: str) -> Cells:
        return self.table.column(self.positions([name])[0])

    def take(self, rows: slice | Array) -> "Source":
        return self._replace(table=self.table.take(rows), matrix=None if self.matrix is None else self.matrix[rows])


def array_names(width: int) -> list[str]:
    return [f"x{position}" for position in range(width)]


def array_table(matrix: Array, names: Sequence[str], rows: pd.Index) -> Table:
    return Table(names, [pd.Series(column, copy=False) for column in matrix.T], rows)


def origin_of(source: Source, data: DataSettings) -> Origin:
    if source.matrix is None:
        target = data.target and source.column(data.target).name
        names = tuple(source.table.names)
        return Origin("table" if source.named else "headerless", names, target, source.spelling.semicolons)
    if is_sparse(source.matrix):
        return Origin("libsvm" if source.is_libsvm else "array", ())
    columns = array_names(source.matrix.shape[1])
    if data.target is None or not data.target_is_a_number:
        return Origin("array", tuple(columns))
    columns.insert(int(data.target) % (len(columns) + 1), data.target)
    return Origin("array", tuple(columns), data.target)


def from_arrays(arrays: Arrays, data: DataSettings, labelled: bool) -> Source:
    """A target is another array of the file, the number of a column, or a .npy file of its own."""
    matrix, columns = arrays.rows, {}
    if data.target_is_a_number and is_sparse(matrix):
        raise SettingError(f"target cannot be a column of the sparse rows in {arrays.source!r}.", _SPARSE_LABELS)
    if data.target and data.target_is_a_number:
        width = matrix.shape[1]
        position = check_count("target", int(data.target), -width, width - 1, SettingError) % width
        columns[data.target] = matrix[:, position]
        matrix = matrix[:, :-1] if position == width - 1 else np.delete(matrix, position, axis=1)
    elif labelled and data.target and data.target.lower().endswith(".npy"):
        columns[data.target] = read_arrays(existing_file(data.target)).require("X")
    elif labelled and len(arrays.named) == 1 and is_sparse(matrix):
        raise InputError(f"{arrays.source!r} holds no labels.", _SPARSE_LABELS, "use `nearlab recall`")
    elif labelled and len(arrays.named) == 1:
        raise InputError(
            f"{arrays.source!r} holds no labels.",
            Remedy("target", None, "to a column's number (-1 is the last) or to a .npy file of labels"),
            "use `nearlab recall`",
        )
    for name in (data.target or "y", data.group, data.weight, data.id) if labelled else (data.id,):
        if name and name not in (*columns, DUPLICATES):
            columns[name] = arrays.require(name)
    for name, values in columns.items():
        if values.size != len(matrix) or len(values) != len(matrix):
            raise InputError(
                f"{name!r} has shape {values.shape}, but must have one value for each of {len(matrix)} rows."
            )
        columns[name] = np.asarray(values, values.dtype.newbyteorder("=")).ravel()
    table = Table.of(pd.DataFrame(columns, pd.RangeIndex(len(matrix))))
    return Source(arrays.source, table, data.spelling, matrix, arrays)


def from_libsvm(path: Path, data: DataSettings, stays_sparse: bool) -> Source:
    table, matrix = read_libsvm(path, data.layout, stays_sparse)
    return Source(path.name, table, data.spelling, matrix)


def read_source(
    path: Path, data: DataSettings, labelled: bool, columns: Sequence[str] = (), values: Collection[str] = ()
) -> Source:
    """`columns` and `values` are the training rows' features and words, if this file is to match them."""
    if (kind := kind_of(path)) is ARRAYS:
        return from_arrays(read_arrays(path), data, labelled)
    if kind is LIBSVM and not columns:
        return from_libsvm(path, data, stays_sparse=False)
    if kind is PARQUET and not (labelled or data.features or data.text or data.layout.text_names):
        with reading(path):
            vectors = read_vectors(path)
            ids = {data.id: read_column(path, data.id).to_numpy()} if data.id and vectors is not None else {}
        if vectors is not None:
            return from_arrays(Arrays(path.name, ids | {"X": vectors}), data, labelled)
    file = TableFile(path, data.expecting(data.target, data.id, *columns), values)
    table = file.read()
    return Source(path.name, table, file.spelling(data.spelling, table), notes=file.notes, named=file.named)


def _listed_names(given: tuple[str, ...], table: Table) -> list[str]:
    """Commas make a list, except within the name of a column."""
    known, names, parts = {name.strip().casefold() for name in table.names if given}, [], list(given)
    while parts:
        fits = (n for n in range(len(parts), 1, -1) if ",".join(parts[:n]).strip().casefold() in known)
        length = next(fits, 1)
        names.append(",".join(parts[:length]).strip())
        del parts[:length]
    return names


def array_values(matrix: Array, name: str, spelling: Spelling, first_row: int = 0) -> tuple[Array, bool]:
    """The matrix with NaN for the given codes, and whether any value is missing. Infinity is refused."""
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


def _candidates(source: Source, data: DataSettings, special: list[str]) -> tuple[Table, list[str], list[str]]:
    """The columns that may be features, and the names of those that must be, and of those that are categories."""
    table = source.table
    features, drop, categorical = (
        _listed_names(names, table) for names in (data.features, data.drop, data.categorical)
    )
    chosen, taken = source.positions([name for name in features if name != "*"]), source.positions(special)
    if data.target and special and taken[0] in chosen:
        raise SettingError(f"target {data.target!r} cannot also be one of the features.")
    unwanted = set(source.positions(drop)) | (set(taken) - set(chosen))
    as_category = set(source.positions(categorical))
    if both := unwanted & {*chosen, *as_category}:
        raise InputError(f"{table.names[min(both)]!r} is named as a feature, but is dropped or has another role.")
    if features and "*" not in features and (unused := as_category - set(chosen)):
        raise SettingError(f"categorical names {table.names[min(unused)]!r}, which is not one of the features.")
    return table.select(at for at in range(len(table.names)) if at not in unwanted), features, categorical


def _named_text(source: Source, data: DataSettings, special: list[str]) -> tuple[Schema, Array]:
    if source.matrix is not None or source.is_libsvm:
        raise SettingError(f"text does not apply: {source.name!r} holds only numbers.", "leave it out")
    if other := "features" if data.features else "categorical" if data.categorical else None:
        raise SettingError(f"{other} does not apply: with data.text, the words are the only features.", "leave it out")
    table, names, _ = _candidates(source, replace(data, features=data.text), special)
    return read_text(table, names, source.spelling)


def _text_hint(schema: Schema) -> list[str]:
    names = ",".join(column.name for column in schema.columns if column.role == FREE_TEXT)
    remedy = Remedy("text", names, "to use its words in place of the other columns")
    return [with_keys("Free text is left out.", remedy)] * bool(names)


def read_features(source: Source, data: DataSettings, special: list[str]) -> tuple[Schema | None, Array, list[str]]:
    """The schema, the matrix and notes. `special` columns have another role; the target is the first."""
    if data.text:
        return *_named_text(source, data, special), []
    if source.matrix is not None and is_sparse(source.matrix):
        return None, source.matrix, []
    if source.matrix is not None:
        names, codes = array_names(source.matrix.shape[1]), source.spelling.missing
        if not data.picks_columns:  # then only an array with missing values needs named columns, to impute them
            matrix, incomplete = array_values(source.matrix, source.name, source.spelling)
            columns = (number_column(name, missing=codes) for name in names)
            return Schema(columns) if incomplete or source.spelling.missing_numbers else None, matrix, []
        own, beside = array_table(np.asarray(source.matrix, np.float64), names, source.table.rows), source.table
        source = source._replace(table=Table([*names, *beside.names], [*own.stored, *beside.stored], own.rows))
    table, features, categorical = _candidates(source, data, special)
    typed = type_columns(table, source.spelling, features or None, categorical, source.named)
    typed, notes = without_codes(typed, source.spelling) if source.matrix is None else (typed, [])
    schema, matrix = assemble(typed, table, source.spelling, categorical)
    return schema, matrix, notes + _text_hint(schema)
