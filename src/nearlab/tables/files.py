"""The kinds of file, told apart by name, and a table file's rows."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nearlab.errors import InputError
from nearlab.names import plain_name
from nearlab.tables.numbers import with_usual_decimal
from nearlab.tables.readers.arff import open_arff
from nearlab.tables.readers.delimited import open_delimited
from nearlab.tables.readers.header import is_total
from nearlab.tables.readers.libsvm import LABEL, open_libsvm
from nearlab.tables.readers.opening import UNPACKERS, Contents, reading
from nearlab.tables.readers.parquet import open_parquet
from nearlab.tables.readers.sheets import open_sheet
from nearlab.tables.settings import Layout, Spelling
from nearlab.tables.table import Cells, Table
from nearlab.tables.text import is_present

_VALUE = re.compile(r"[-+\d.,]*|\W{0,3}\d[\d.,/: -]*\S{0,6}")
_MOST_FOOTER_ROWS = 10


class Kind(NamedTuple):
    description: str
    endings: tuple[str, ...]
    open: Callable[[Path, Layout], Contents] | None  # None for arrays, which are no tables
    settings: tuple[str, ...] = ()  # those of `Layout` and `Spelling` that it heeds, besides `missing`
    target: str | None = None  # if the format says which column that is


_SPELLED = ("decimal", "dayfirst")
TEXT = Kind("a text file", (), open_delimited, ("separator", "encoding", "header", *_SPELLED))
SHEETS = Kind("a workbook", (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"), open_sheet, ("header", "sheet", *_SPELLED))
PARQUET = Kind("a Parquet file", (".parquet", ".pq"), open_parquet, _SPELLED)
ARFF = Kind("an ARFF file", (".arff",), open_arff, ("encoding", "dayfirst"))
LIBSVM = Kind("a LIBSVM file", (".libsvm", ".svm", ".svmlight"), open_libsvm, ("encoding",), LABEL)
ARRAYS = Kind("a file of arrays", (".npy", ".npz", ".fvecs", ".bvecs", ".ivecs", ".h5", ".hdf5"), None)


def kind_of(path: Path | str) -> Kind:
    """Only the formats that are text may be compressed."""
    path = Path(str(path).lower())
    is_packed = path.suffix in UNPACKERS
    kinds = (ARFF, LIBSVM) if is_packed else (SHEETS, PARQUET, ARFF, LIBSVM, ARRAYS)
    return next((kind for kind in kinds if Path(path.stem if is_packed else path).suffix in kind.endings), TEXT)


def _is_blank(cells: Cells) -> bool:
    return cells.is_text and not any(is_present(part.words().text).any() for part in (cells.head(100), cells))


def _is_footer(table: Table, values: Collection[str]) -> bool:
    """Whether the last row is a total or a remark, whose first word no row above it has."""
    last, columns = len(table) - 1, iter(table)
    firsts = next(columns)
    first = firsts.cell(last).strip()
    if not (is_total(first) or not (_VALUE.fullmatch(first) or any(own.cell(last).strip() for own in columns))):
        return False
    positions = firsts.words().positions
    return plain_name(first) not in values and np.count_nonzero(positions == positions[last]) == 1


class TableFile:
    def __init__(self, path: Path, layout: Layout, values: Collection[str] = ()) -> None:
        """`values` are words that real rows are known to hold, which therefore start no footer."""
        self.name, self._path, self._values, self._kind = path.name, path, values, kind_of(path)
        self._text_names = set(map(plain_name, layout.text_names))
        assert self._kind.open is not None
        with reading(path):
            self._contents = self._kind.open(path, layout)
        self.header, self.named = self._contents.header, self._contents.named
        self.notes = self._contents.notes  # complete once all pieces have been read

    def spelling(self, given: Spelling, table: Table) -> Spelling:
        if self._contents.decimal:
            return replace(given, decimal=self._contents.decimal)
        own = replace(given, semicolons=self._contents.semicolons, in_sheet=self._kind is SHEETS)
        return with_usual_decimal(own, table)

    def _without_footer(self, table: Table) -> Table:
        notes: list[str] = []
        is_laid_out = self.header is not None and len(table.names) > 1
        if self._text_names and (not self.named or plain_name(table.names[0]) in self._text_names):
            is_laid_out = False  # a row of text alone looks like a remark
        while is_laid_out and len(table) > 1 and len(notes) < _MOST_FOOTER_ROWS and _is_footer(table, self._values):
            first = table.column(0).cell(len(table) - 1).strip()
            notes.append(f"Left out as a footer: {table.rows.name} {table.rows[-1]}, {first[:40]!r}.")
            table = table.take(slice(len(table) - 1))
        self.notes = (*self._contents.notes, *notes)
        return table

    def pieces(self, bounded: bool = True) -> Iterator[Table]:
        """The rows, without empty ones. Each piece waits for the next, since only the last has the footer."""
        with reading(self._path):
            pieces = filter(
                len, (self._contents.pieces if bounded else self._contents.at_once or self._contents.pieces)()
            )
            if (held := next(pieces, None)) is None:
                raise InputError(f"{self.name!r} has no rows.")
            for piece in pieces:
                if len(piece) <= _MOST_FOOTER_ROWS and self.header is not None:
                    piece = Table.joined([held, piece])
                else:
                    yield held
                held = piece
        yield self._without_footer(held)

    def read(self) -> Table:
        table = Table.joined(list(self.pieces(bounded=False)))
        # Separators at the end of every line make columns with neither name nor cells.
        unnamed = [at for at, name in enumerate(table.names) if name.startswith("Unnamed: ")]
        blank = {at for at in unnamed if _is_blank(table.column(at))}
        kept = [at for at in range(len(table.names)) if at not in blank]
        while not self.named and _is_blank(table.column(kept[-1])):
            kept.pop()
        return table.select(kept)
