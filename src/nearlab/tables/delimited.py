"""CSV and its relatives, read as text in pieces."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from nearlab.errors import InputError
from nearlab.names import plain_name
from nearlab.tables.header import find_header, usual_width
from nearlab.tables.source import Layout

_SEPARATORS = ("\t", ";", "|", ",", " ")  # on equal evidence, a comma is more likely part of a number
_PLAIN_NUMBER = re.compile(r"(-?[0-9]{1,15}(\.[0-9]*)?([eE][-+]?[0-9]+)?)?")
_WITH_COMMA = re.compile(r"\W*[\d.]+,[\d.,]+\D{0,8}")
_LONE_NUMBER = re.compile(r"[^\w,]{0,3}\d([\d.,]| \d{3})* ?[^\d\s,;|]{0,6}")
_NO_SEPARATOR = "\x1f"
_HEAD_LINES = 200
_PIECE_BYTES = 2**24
_MOST_IRREGULAR = 1_000_000


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise InputError(f"{path.name!r} holds {len(names)} files. Unpack the one that you mean.")
        return archive.open(names[0])


def _open(path: Path) -> Any:
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member}
    return openers.get(path.suffix.lower(), pa.input_stream)(path)


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=separator != " "))


def _is_one_column(lines: list[str], separator: str, layout: Layout) -> bool:
    """Whether what looks like a separator is part of the cells, as in 5,25 or 500 g under a single name."""
    rows, filled = _rows(lines, separator), [line.strip() for line in lines if line.strip()]
    if not any(cell.strip() for row in rows for cell in row[1:]) or filled[-1].startswith('"'):
        return False  # only trailing separators, or cells that are quoted as they should be
    name, (first, *others) = plain_name(layout.known_name or ""), filled
    if name and any(plain_name(line.strip('"')) == name for line in filled):  # unless that line is a title
        return not any(len(row) > 1 and name in map(plain_name, row) for row in rows)
    if not all(map(_LONE_NUMBER.fullmatch, others)):
        return False
    if layout.lone_numbers and _LONE_NUMBER.fullmatch(first):
        return True
    # Where no header is expected, a line of words is the title over two columns of whole numbers.
    expects_name = not re.fullmatch(r"column \d+", name) if name else " " not in first
    return (expects_name or layout.lone_numbers) and first[0].isalpha() and separator not in first


def _find_separator(lines: list[str], layout: Layout) -> str:
    def evidence(separator: str) -> float:
        width, share = usual_width(_rows(lines, separator))
        return 0.0 if width < 2 else share - (separator == " ") * 0.9

    best = max(_SEPARATORS, key=evidence)
    best = best if evidence(best) > 0 else ","
    return _NO_SEPARATOR if _is_one_column(lines, best, layout) else best


class DelimitedFile:
    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self.encoding = path, layout.encoding
        csv.field_size_limit(max(csv.field_size_limit(), _PIECE_BYTES))
        with io.TextIOWrapper(_open(path), layout.encoding, newline="") as file:
            lines = list(
                itertools.islice(iter(lambda: file.readline(_PIECE_BYTES), ""), _HEAD_LINES + (layout.header or 0))
            )
        if any("\0" in line for line in lines[:3]):
            raise UnicodeError
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        self.separator = layout.separator or _find_separator(lines[max((layout.header or 0) - 1, 0) :], layout)
        self.names, first_row, self.named = find_header(_rows(lines, self.separator), layout, path.name)
        reader = csv.reader(lines, delimiter=self.separator)
        self._skipped = ([0] + [reader.line_num for _ in itertools.islice(reader, first_row)])[-1]
        self._head = [row for row in _rows(lines[self._skipped :], self.separator) if len(row) == len(self.names)]
        self._has_rows = any(line.strip() for line in lines[self._skipped :])
        self._padded_quotes = self.separator != " " and any(f'{self.separator} "' in line for line in lines)

    def _regular(self, line: int, text: str) -> list[str]:
        """A row with too few cells ends in empty ones. One with too many is an error, unless they are empty."""
        cells = [*itertools.chain(*_rows([text], self.separator)), *[""] * len(self.names)]
        if any(cell.strip() for cell in cells[len(self.names) :]):
            raise InputError(
                f"Line {line} of {self.path.name!r} has {len(cells) - len(self.names)} cells, but there are "
                f"{len(self.names)} columns. A cell that holds {self.separator!r} needs quotes."
            )
        if text.count('"') % 2 and "\n" in text.strip():
            raise InputError(f"Line {line} of {self.path.name!r} opens a quote that is never closed.")
        return cells[: len(self.names)]

    def typed_frame(self, as_text: Collection[str]) -> pd.DataFrame | None:
        """All rows at once, on all threads, with plain numbers parsed; None if the file is not that tidy."""
        cells = [[row[position] for row in self._head] for position in range(len(self.names))]
        if self.separator == ";" or self._padded_quotes or any(map(_WITH_COMMA.fullmatch, itertools.chain(*cells))):
            return None
        types = {
            str(position): pa.float64()
            if any(own) and all(map(_PLAIN_NUMBER.fullmatch, own)) and plain_name(name) not in as_text
            else pa.large_string()
            for position, (name, own) in enumerate(zip(self.names, cells, strict=True))
        }
        try:
            with _open(self.path) as file:
                table = pa.csv.read_csv(file, *self._options(types, None))
        except pa.ArrowInvalid:
            return None
        frame = table.to_pandas(split_blocks=True).set_axis(pd.RangeIndex(len(table)) + self._skipped + 1)
        self._check_quotes(frame)
        return frame

    def _options(self, types: dict[str, Any], handler: Any) -> tuple[Any, Any, Any]:
        """Only on one thread does a `handler` of irregular rows learn their numbers."""
        return (
            pa.csv.ReadOptions(
                use_threads=handler is None,
                block_size=_PIECE_BYTES if handler else 2**21,
                skip_rows=self._skipped,
                column_names=list(types),
                encoding=self.encoding,
            ),
            pa.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=handler
            ),
            pa.csv.ConvertOptions(column_types=types, null_values=[""]),
        )

    def frames(self) -> Iterator[pd.DataFrame]:
        """Text cells, indexed by line. Columns are numbered; `names` has their names."""
        if not self._has_rows:
            return
        irregular: dict[int, str] = {}

        def set_aside(row: Any) -> str:
            irregular[row.number] = row.text
            return "skip" if len(irregular) < _MOST_IRREGULAR else "error"

        columns, line = [str(position) for position in range(len(self.names))], self._skipped + 1
        options = self._options(dict.fromkeys(columns, pa.large_string()), set_aside)
        with _open(self.path) as file, pa.csv.open_csv(file, *options) as reader:
            for batch in itertools.chain(reader, [None]):
                frame = pd.DataFrame(columns=columns, dtype="str") if batch is None else batch.to_pandas()
                lines = np.arange(line, line + len(frame) + len(irregular))
                frame.index = lines[~np.isin(lines, list(irregular))][: len(frame)]
                line = frame.index[-1] + 1 if len(frame) else line
                if due := [number for number in list(irregular) if number < line or batch is None]:
                    rows = [self._regular(number, irregular.pop(number)) for number in due]
                    frame = pd.concat([frame, pd.DataFrame(rows, due, columns, "str")]).sort_index()
                if self._padded_quotes:
                    frame = frame.apply(lambda cells: cells.str.replace(r'^ +"(.*)"\s*$', r"\1", regex=True))
                self._check_quotes(frame)
                yield frame

    def _check_quotes(self, frame: pd.DataFrame) -> None:
        """An unclosed quote in the last column swallows the lines after it without changing the row's width."""
        last = frame.iloc[:, -1]
        for line, text in last[last.str.contains("\n", regex=False)].items() if last.dtype.kind != "f" else ():
            rest = [row for row in text.splitlines()[1:] if row.strip()]
            if len(self.names) > 2 and rest and all(row.count(self.separator) == len(self.names) - 1 for row in rest):
                raise InputError(f"Line {line} of {self.path.name!r} opens a quote that is never closed.")
