"""A file of rows for a fitted model, read in pieces."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nearlab.errors import InputError
from nearlab.models import Dataset
from nearlab.names import plain_name
from nearlab.runs.keys import check_content_keys, check_file_keys
from nearlab.runs.matching import Match, encoded_like, known_values, numbered_sequences, schema_of, training_names
from nearlab.runs.sources import MOST_FOOTER_ROWS, Source, array_names, table_spelling, without_footer
from nearlab.tables import CATEGORY, DataSettings, TableFile, existing_file, is_array_file, read_arrays

_FEW_COLUMNS = 10


def _is_a_row(cells: list[str], file: TableFile, dataset: Dataset, data: DataSettings) -> bool:
    """Whether what looks like a header is a row that the model can read, as in a file of one line, or of words."""
    schema = schema_of(dataset)
    if {plain_name(column.name) for column in schema.columns}.intersection(map(plain_name, cells)):
        return False
    if len(cells) > 1 and any(len(sequence) == len(cells) for sequence in numbered_sequences(cells)):
        return False
    frame = pd.DataFrame([cells], dtype="str")
    try:  # any mark will do, since the value is not wanted
        spelling = replace(table_spelling(file, frame, data), usual_decimal=".")
        row = encoded_like(Source(file.path.name, frame, spelling, named=False), dataset)[0]
    except InputError:
        return False
    return not np.isnan(row).all() and not (row[np.array(schema.roles) == CATEGORY] < 0).any()


def _may_be_counts(file: TableFile) -> bool:
    """A short first line such as 1,2,3 above other whole numbers."""
    if not (file.named and file.header and len(file.header) <= _FEW_COLUMNS and all(map(str.isdigit, file.header))):
        return False
    return all(re.fullmatch(r"-?\d*", cell.strip()) for cell in next(file.frames()).head(100).to_numpy().flat)


def _open_table(path: Path, dataset: Dataset, data: DataSettings) -> TableFile:
    first, *others = used = schema_of(dataset).used
    lone_numbers = not others and bool(first.decimal == "," or first.grouped or first.unit)
    layout = replace(data.expecting(first.name), lone_numbers=lone_numbers)
    file = TableFile(path, layout)
    if layout.header is not None or file.header is None:
        return file
    if file.named and _is_a_row(file.header, file, dataset, data):
        file = TableFile(path, replace(layout, names_are_data=True))
    if _may_be_counts(file) and first.name not in (file.header or ()):
        raise InputError(
            f"The first line of {path.name!r} could be names or a row. Set data.header=1 for names, or data.header=0."
        )
    if not file.named and all(re.fullmatch(r"\d+[.,]\d+|\d{3,}", column.name) for column in used):
        raise InputError(
            f"{path.name!r} has no column {first.name!r}. If its first line is a row of numbers, set data.header=0."
        )
    return file


class NewRows:
    def __init__(self, dataset: Dataset, data: DataSettings) -> None:
        if data.path is None:
            raise InputError("Set data.path to the file of rows to predict.")
        path = existing_file(data.path)
        check_file_keys(data)
        self.notes: tuple[str, ...] = ()  # complete once all pieces have been read
        self._values = known_values(dataset)
        self._file = None if is_array_file(path) else _open_table(path, dataset, data)
        if self._file is None:
            matrix = read_arrays(path).rows
            self._first = Source(path.name, pd.DataFrame(index=pd.RangeIndex(len(matrix))), data.spelling, matrix)
        else:
            frame = next(self._frames())
            self._first = Source(path.name, frame, table_spelling(self._file, frame, data), named=self._file.named)
        check_content_keys(data, self._first, dataset.schema)
        self.match = Match(dataset, self._first, training_names(self._first, dataset), self._frames())

    def _frames(self) -> Iterator[pd.DataFrame]:
        """Each piece waits for the next, since only the last has the footer."""
        assert self._file is not None
        frames = self._file.frames()
        held = next(frames)
        for frame in frames:
            if len(frame) <= MOST_FOOTER_ROWS:
                frame = pd.concat([held, frame])
            else:
                yield held
            held = frame
        held, self.notes = without_footer(held, self._values)
        yield held

    def count(self) -> int:
        return len(self._first.frame) if self._file is None else sum(map(len, self._frames()))

    def pieces(self, n_rows: int) -> Iterator[Source]:
        """At most `n_rows` at a time. Each piece's frame has the file's own columns, those of an array too."""
        if (rows := self._first.matrix) is not None:
            for start in range(0, len(rows), n_rows):
                matrix = np.asarray(rows[start : start + n_rows], rows.dtype.newbyteorder("="))
                frame = pd.DataFrame(matrix, pd.RangeIndex(start, start + len(matrix)), array_names(matrix.shape[1]))
                yield self._first._replace(frame=frame, matrix=matrix)
            return
        for frame in self._frames():
            for start in range(0, len(frame), n_rows):
                yield self._first._replace(frame=frame.iloc[start : start + n_rows])
