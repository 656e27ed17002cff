"""A file of rows for a fitted model, read in pieces."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nearlab.errors import InputError, Remedy
from nearlab.names import plain_name
from nearlab.search import is_sparse
from nearlab.tables.column import CATEGORY, NUMBER
from nearlab.tables.files import ARRAYS, LIBSVM, TableFile, kind_of
from nearlab.tables.keys import check_content_keys, check_file_keys
from nearlab.tables.matching import (
    Match,
    Training,
    encoded_like,
    expecting_text,
    is_nameless,
    known_values,
    numbered_sequences,
    schema_of,
    stored_like,
    training_names,
)
from nearlab.tables.readers.arrays import read_arrays
from nearlab.tables.readers.opening import existing_file
from nearlab.tables.settings import DataSettings
from nearlab.tables.sources import Source, array_names, from_arrays, from_libsvm
from nearlab.tables.sparse_rows import check_numbering, check_sparse_keys
from nearlab.tables.table import Table
from nearlab.tables.workbook import Quantity
from nearlab.typing import Array

_FEW_COLUMNS = 10
_LONGEST_NAME = 2  # words, over a column of text


def _is_a_row(cells: list[str], file: TableFile, training: Training, data: DataSettings) -> bool:
    """Whether what looks like a header is a row that the model can read, as in a file of one line, or of words."""
    schema = schema_of(training)
    if {plain_name(column.name) for column in schema.columns}.intersection(map(plain_name, cells)):
        return False
    if schema.is_text:
        return any(len(cell.split()) > _LONGEST_NAME for cell in cells)
    if len(cells) > 1 and any(len(sequence) == len(cells) for sequence in numbered_sequences(cells)):
        return False
    table = Table.of(pd.DataFrame([cells], dtype="str"))
    try:  # any mark will do, since the value is not wanted
        spelling = replace(file.spelling(data.spelling, table), usual_decimal=".")
        row = encoded_like(Source(file.name, table, spelling, named=False), training)[0]
    except InputError:
        return False
    return not np.isnan(row).all() and not (row[np.array(schema.roles) == CATEGORY] < 0).any()


def _may_be_counts(file: TableFile) -> bool:
    """A short first line such as 1,2,3 above other whole numbers."""
    if not (file.named and file.header and len(file.header) <= _FEW_COLUMNS and all(map(str.isdigit, file.header))):
        return False
    head = next(file.pieces()).take(slice(100))
    return all(re.fullmatch(r"-?\d+", word) for cells in head for word in cells.words().text.to_pylist())


def _open_table(path: Path, training: Training, data: DataSettings) -> TableFile:
    first, *others = used = schema_of(training).used
    lone_numbers = not others and bool(first.decimal == "," or first.grouped or first.unit)
    layout = expecting_text(data, training).expecting(*(column.name for column in used))
    layout = replace(layout, lone_numbers=lone_numbers)
    file = TableFile(path, layout, values := known_values(training))
    if layout.header is not None or file.header is None:
        return file
    if file.named and _is_a_row(file.header, file, training, data):
        file = TableFile(path, replace(layout, names_are_data=True), values)
    if _may_be_counts(file) and first.name not in (file.header or ()):
        raise InputError(
            f"The first line of {path.name!r} could be names or a row.",
            Remedy("header", "1", "for names"),
            Remedy("header", "0"),
        )
    if not file.named and all(re.fullmatch(r"\d+[.,]\d+|\d{3,}", column.name) for column in used):
        raise InputError(
            f"{path.name!r} has no column {first.name!r}.",
            Remedy("header", "0", "if its first line is a row of numbers"),
        )
    return file


def _read_matrix(path: Path, training: Training, data: DataSettings) -> Source:
    if kind_of(path) is ARRAYS:
        source = from_arrays(read_arrays(path), data, labelled=False)
    elif kind_of(path) is LIBSVM:
        check_numbering(source := from_libsvm(path, data, stays_sparse=True), training.origin)
    else:
        source = Source(path.name, Table.of(pd.DataFrame()), data.spelling)  # no table can match sparse rows
    check_sparse_keys(data, source := stored_like(source, training))
    return source


class NewRows:
    def __init__(self, training: Training, data: DataSettings) -> None:
        if data.path is None:
            raise InputError("There are no new rows.", Remedy("path", None, "to their file"))
        path = existing_file(data.path)
        check_file_keys(data)
        is_matrix = kind_of(path) is ARRAYS or is_nameless(training)
        self._file = file = None if is_matrix else _open_table(path, training, data)
        if file is None:
            self._first = _read_matrix(path, training, data)
        else:
            table = next(file.pieces())
            self._first = Source(path.name, table, file.spelling(data.spelling, table), named=file.named)
        check_content_keys(data, self._first, training.schema)
        names = training_names(self._first, training)
        self.match = Match(training, self._first, names, file.pieces() if file else None)

    @property
    def notes(self) -> tuple[str, ...]:
        """Complete once all pieces have been read."""
        return self._file.notes if self._file else ()

    @property
    def sparse_width(self) -> int:
        """A LIBSVM file may have columns beyond the training rows'. 0 for a table or a dense array."""
        return matrix.shape[1] if (matrix := self._first.matrix) is not None and is_sparse(matrix) else 0

    def count(self) -> int:
        return sum(map(len, self._file.pieces())) if self._file else len(self._first.table)

    def pieces(self, n_rows: int) -> Iterator[Source]:
        """At most `n_rows` at a time."""
        wholes = (self._first._replace(table=table) for table in self._file.pieces()) if self._file else [self._first]
        for whole in wholes:
            for start in range(0, len(whole.table), n_rows):
                piece = whole.take(slice(start, start + n_rows))
                if (matrix := piece.matrix) is not None and not is_sparse(matrix):
                    piece = piece._replace(matrix=np.asarray(matrix, matrix.dtype.newbyteorder("=")))
                yield piece

    def as_given(self, piece: Source) -> pd.DataFrame:
        """The file's own columns and cells. Sparse rows have only their place in the file, and any label."""
        if piece.matrix is None:
            return piece.table.frame()
        if is_sparse(piece.matrix):
            places = pd.DataFrame({piece.table.rows.name or "row": piece.table.rows})
            return pd.concat([places, piece.table.frame()], axis=1) if piece.table.names else places
        return pd.DataFrame(piece.matrix, columns=array_names(piece.matrix.shape[1]))

    def with_numbers(self, piece: Source, matrix: Array) -> pd.DataFrame:
        """The same, but text that was encoded as numbers becomes those numbers, for a workbook to calculate with."""
        frame = self.as_given(piece)
        if is_sparse(matrix):
            return frame
        for position, known, values in zip(self.match.positions, self.match.schema.used, matrix.T, strict=True):
            if known.role == NUMBER and piece.matrix is None and piece.table.column(position).is_text:
                numbers = [Quantity(value, known.unit) if known.unit else value for value in values.tolist()]
                column = pd.Series(numbers, dtype=object).mask(np.isnan(values), frame.iloc[:, position])
                frame.isetitem(position, column)
        return frame
