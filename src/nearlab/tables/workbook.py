"""Writing a table as an Excel workbook, a row at a time."""

import datetime
import math
import tempfile
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd

from nearlab.errors import InputError

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 2**20 - 1, 2**14, 2**15 - 1  # one more row holds the names
_OTHER_FORMATS = "Write a .csv or .parquet file instead."


class Quantity(NamedTuple):
    """A cell that holds a number and shows its unit."""

    value: float
    unit: str


def check_sheet_size(n_rows: int, n_columns: int = 1) -> None:
    for count, most, things in ((n_rows, _MOST_ROWS, "rows"), (n_columns, _MOST_COLUMNS, "columns")):
        if count > most:
            raise InputError(f"An Excel sheet holds {most:,} {things}, and this table has more. {_OTHER_FORMATS}")


def _unit_format(unit: str) -> str:
    if unit.endswith("%"):
        return "0.0#####%"
    return "General" + "".join(f"\\{character}" for character in f" {unit}")


class _Sheet:
    def __init__(self, book: Any) -> None:
        self._book, self._sheet = book, book.add_worksheet()
        self._formats: dict[str, Any] = {}
        self._sheet.freeze_panes(1, 0)

    def _format(self, pattern: str) -> Any:
        if pattern not in self._formats:
            self._formats[pattern] = self._book.add_format({"num_format": pattern})
        return self._formats[pattern]

    def _write_text(self, row: int, column: int, text: str) -> None:
        if len(text) > _LONGEST_TEXT:
            raise InputError(
                f"An Excel cell holds {_LONGEST_TEXT:,} characters, but the one for row {row + 1}, "
                f"column {column + 1} has {len(text):,}. {_OTHER_FORMATS}"
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # whole, XlsxWriter would take it for its own markup
            self._sheet.write_rich_string(row, column, text[0], text[1], text[2:])
        elif text:
            self._sheet.write_string(row, column, text)

    def write(self, row: int, column: int, value: Any) -> None:
        """What Excel has no exact type for, such as a long whole number or a time with its zone, is text."""
        if isinstance(value, str):
            self._write_text(row, column, value)
        elif isinstance(value, Quantity):
            self._sheet.write_number(row, column, value.value, self._format(_unit_format(value.unit)))
        elif isinstance(value, bool | np.bool_):
            self._sheet.write_boolean(row, column, bool(value))
        elif (isinstance(value, float | Decimal) and math.isfinite(value)) or (
            isinstance(value, int) and abs(value) < 10**15
        ):
            self._sheet.write_number(row, column, value)
        elif pd.isna(value):
            return
        elif isinstance(value, datetime.date) and value.year > 1900 and not getattr(value, "tzinfo", None):
            pattern = "yyyy-mm-dd hh:mm:ss" if isinstance(value, datetime.datetime) else "yyyy-mm-dd"
            self._sheet.write_datetime(row, column, value, self._format(pattern))
        else:
            self._write_text(row, column, str(value))

    def write_names(self, names: Iterable[Any]) -> None:
        for column, name in enumerate(map(str, names)):
            self._sheet.set_column(column, column, min(max(len(name) + 2, 19), 50))  # wide enough for a time
            self._write_text(0, column, name)


def write_workbook(file: BinaryIO, frames: Iterable[pd.DataFrame]) -> int:
    """Returns the number of rows. Text is only ever written as text, never as a formula or a link."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    n_rows = 0
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            Workbook(file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}) as book,
        ):
            sheet = _Sheet(book)
            for number, frame in enumerate(frames):
                check_sheet_size(n_rows + len(frame), frame.shape[1])
                if not number:
                    sheet.write_names(frame.columns)
                for row in zip(*(cells.tolist() for _, cells in frame.items()), strict=True):
                    n_rows += 1
                    for column, value in enumerate(row):
                        sheet.write(n_rows, column, value)
    except FileCreateError as error:  # its wrapper around a full disk
        raise error.args[0] from None
    return n_rows
