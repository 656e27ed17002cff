"""CSV and its relatives, read as text in pieces."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearlab.errors import InputError
from nearlab.tables.readers.dialect import Dialect, find_dialect
from nearlab.tables.readers.header import HEAD_ROWS, find_header, is_number, is_total
from nearlab.tables.readers.opening import Contents, open_bytes, open_text
from nearlab.tables.readers.quotes import find_stray_quote
from nearlab.tables.settings import Layout
from nearlab.tables.table import Table
from nearlab.tables.text import bytes_of, chunks_of, contains, is_present, trimmed
from nearlab.typing import Array

_PIECE_BYTES = 2**24
_HEAD_BYTES, _FEWEST_HEAD_LINES = 2**18, 12
_MOST_IRREGULAR = 1_000_000
_WIDE = 200  # columns; past these, one more pass over the file costs less than a look at each
_OTHER_FORMATS = {
    ".arff": re.compile(r"@attribute\s+\S+.*\s\S.*", re.IGNORECASE),
    ".libsvm": re.compile(r"[-+.\d]+\s+(qid:\d+\s+)?(?!\d\d?:\d\d\s)\d+:[-+.\deE]+(\s+\d+:[-+.\deE]+)+\s*(#.*)?"),
}


def _first_lines(path: Path, layout: Layout) -> list[str]:
    lines, size = [], 0
    with open_text(path, layout.encoding, newline="") as file:
        while line := file.readline(_PIECE_BYTES):
            lines.append(line)
            size, n_below = size + len(line), len(lines) - (layout.header or 0)
            if n_below >= (_FEWEST_HEAD_LINES if size > _HEAD_BYTES else HEAD_ROWS):
                break
    if any("\0" in line for line in lines[:3]):
        raise UnicodeError
    for ending, pattern in _OTHER_FORMATS.items() if layout.separator is None else ():
        if sum(bool(pattern.fullmatch(line.strip())) for line in lines) > 1:
            cause = f"{path.name!r} looks like a file in {ending[1:].upper()} format."
            raise InputError(cause, f"give it a name that ends in {ending}")
    return lines


class _TidiedLines(io.RawIOBase):
    """A file of aligned columns, as the bytes of a delimited one."""

    def __init__(self, file: IO[str], dialect: Dialect) -> None:
        self._file, self._dialect, self._waiting = file, dialect, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while len(self._waiting) < len(buffer) and (lines := self._file.readlines(len(buffer))):
            self._waiting += "".join(map(self._dialect.tidied, lines)).encode()
        given, self._waiting = self._waiting[: len(buffer)], self._waiting[len(buffer) :]
        buffer[: len(given)] = given
        return len(given)

    def close(self) -> None:
        self._file.close()
        super().close()


def _empty_rows(columns: list[Any]) -> Array:
    empty = np.flatnonzero(~is_present(trimmed(columns[0])))
    for column in columns[1:]:
        if not len(empty):
            break
        left = column[empty[0] : empty[-1] + 1]
        if any(map(bytes_of, chunks_of(left))):
            empty = empty[~is_present(trimmed(left.take(empty - empty[0])))]
    return empty


class _DelimitedFile:
    def __init__(self, path: Path, layout: Layout) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), _PIECE_BYTES))
        lines = _first_lines(path, layout)
        self._path, self._encoding = path, layout.encoding
        self.dialect = find_dialect(lines[max((layout.header or 0) - 1, 0) :], layout, path.name)
        self.header = find_header(self.dialect.rows(lines), layout, path.name)
        self._names, self._separator = self.header.column_names, self.dialect.separator
        reader = csv.reader(map(self.dialect.tidied, lines), delimiter=self._separator)
        self._skipped = ([0] + [reader.line_num for _ in itertools.islice(reader, self.header.first_row)])[-1]
        self._has_rows = any(line.strip() for line in lines[self._skipped :])
        self._padded_quotes = self._separator != " " and any(f'{self._separator} "' in line for line in lines)
        self._has_sound_quotes = False

    def _line_error(self, line: int, problem: str, *remedies: str) -> InputError:
        return InputError(f"Line {line} of {self._path.name!r} {problem}", *remedies)

    def _open_quote(self, line: int) -> InputError:
        return self._line_error(line, "opens a quote that is never closed.", "remove it", "save the text in quotes")

    def _regular(self, line: int, text: str, is_last: bool) -> list[str]:
        """A row with too few cells ends in empty ones. One with too many is an error, unless they are empty."""
        width = len(self._names)
        cells = [*itertools.chain(*self.dialect._replace(aligned=None).rows([text]))]
        filled = [cell for cell in cells if cell.strip()]
        count = f"has {len(cells)} cells, but there are {width} columns."
        if self.dialect.aligned and filled:  # nothing shows which of its cells is the odd one
            is_remark = is_total(filled[0]) or 2 * sum(map(bool, map(is_number, filled))) < len(filled)
            if not (is_last and is_remark):
                raise self._line_error(line, count, "write NA in each gap, and quote text that holds spaces")
            cells = [filled[0] if is_total(filled[0]) else " ".join(filled)]
        elif any(cell.strip(" ,;|\t") for cell in cells[width:]):
            if self._separator not in "\t " or len(filled) != width:
                raise self._line_error(line, f"{count} A cell that holds {self._separator!r} needs quotes.")
            cells = filled
        if '"' in text and find_stray_quote(io.StringIO(text, newline=""), self._separator, width) is not None:
            raise self._open_quote(line)
        return [*cells, *[""] * width][:width]

    def _open(self) -> Any:
        if self.dialect.aligned:
            return _TidiedLines(open_text(self._path, self._encoding), self.dialect)
        return open_bytes(self._path)

    def _options(self, block_size: int, on_irregular: Callable[[Any], str] | None = None) -> tuple[Any, Any, Any]:
        """Every cell is read as text. Only on one thread are the numbers of irregular rows known."""
        types = dict.fromkeys(map(str, range(len(self._names))), pa.string())
        return (
            pa.csv.ReadOptions(
                use_threads=on_irregular is None,
                block_size=block_size,
                skip_rows=self._skipped,
                column_names=list(types),
                encoding="utf-8" if self.dialect.aligned else self._encoding,
            ),
            pa.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_irregular,
            ),
            pa.csv.ConvertOptions(column_types=types),
        )

    def _batches(self, irregular: dict[int, str]) -> Iterator[Any]:
        """The rows of the right width. The others are put into `irregular`, by line."""

        def set_aside(row: Any) -> str:
            irregular[row.number] = row.text
            return "skip" if len(irregular) < _MOST_IRREGULAR else "error"

        with self._open() as file, pa.csv.open_csv(file, *self._options(_PIECE_BYTES, set_aside)) as reader:
            yield from (batch.columns for batch in reader if len(batch))

    def at_once(self) -> Iterator[Table]:
        """The same rows as `pieces`, on all threads unless some are irregular."""
        block_size = min(
            max(_PIECE_BYTES // 4, 4000 * len(self._names)), _PIECE_BYTES
        )  # each column of each block has a cost
        try:
            with self._open() as file:
                columns = pa.csv.read_csv(file, *self._options(block_size)).columns
        except pa.ArrowInvalid:
            return self.pieces()
        return iter([self._table(columns, np.arange(len(columns[0])) + self._skipped + 1)])

    def pieces(self) -> Iterator[Table]:
        """Text cells, indexed by line, without empty rows."""
        if not self._has_rows:
            return
        irregular: dict[int, str] = {}
        line = self._skipped + 1
        for columns in self._batches(irregular):
            lines = np.arange(line, line + len(columns[0]) + len(irregular))
            lines = lines[~np.isin(lines, list(irregular))][: len(columns[0])]
            piece = self._table(columns, lines)
            # Rows after the last one with cells wait, since they may turn out to be remarks under the table.
            line, last = lines[-1] + 1, piece.rows[-1] if len(piece) else 0
            yield self._with_irregular(piece, {at: irregular.pop(at) for at in list(irregular) if at < last})
        if irregular:
            yield self._irregular_table(irregular, are_last=True)

    def _irregular_table(self, texts: dict[int, str], are_last: bool) -> Table:
        rows = [self._regular(line, text, are_last) for line, text in texts.items()]
        return self._table([pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)], np.array(list(texts)))

    def _with_irregular(self, piece: Table, texts: dict[int, str]) -> Table:
        if not texts:
            return piece
        piece = Table.joined([piece, self._irregular_table(texts, are_last=False)])
        return piece.take(np.argsort(piece.rows))

    def _table(self, columns: list[Any], lines: Array) -> Table:
        if self._padded_quotes:
            columns = [pc.replace_substring_regex(column, r'^ +"(.*)"\s*$', r"\1") for column in columns]
        if self.dialect.strays:
            columns[-1] = pc.utf8_rtrim(columns[-1], self.dialect.strays + " \t")
        self._check_quotes(columns)
        table = Table(self._names, columns, pd.Index(lines, name="line"))
        if not len(empty := _empty_rows(columns)):
            return table
        are_last = empty[0] == len(lines) - len(empty)
        return table.take(slice(empty[0]) if are_last else np.delete(np.arange(len(lines)), empty))

    @cached_property
    def _has_quotes(self) -> bool:
        with open_bytes(self._path) as file:
            return any(b'"' in block for block in iter(partial(file.read, _HEAD_BYTES), b""))

    def _check_quotes(self, columns: list[Any]) -> None:
        """The whole file, once, when a cell first has a line break."""
        is_sound = self._has_sound_quotes or (len(columns) > _WIDE and not self._has_quotes)
        if is_sound or not any(contains(column, "\n", "\r") for column in columns):
            return
        with open_text(self._path, self._encoding, newline="") as file:
            lines = map(self.dialect.tidied, itertools.islice(file, self._skipped, None))
            before = find_stray_quote(lines, self._separator, len(self._names))
        if before is not None:
            raise self._open_quote(self._skipped + before + 1)
        self._has_sound_quotes = True


def open_delimited(path: Path, layout: Layout) -> Contents:
    file = _DelimitedFile(path, layout)
    header = file.header
    semicolons = file.dialect.separator == ";"
    return Contents(
        file.pieces, header.names, header.named, semicolons, notes=header.notes("line"), at_once=file.at_once
    )
