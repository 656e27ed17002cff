"""Workbooks: the sheet that holds the table, with its cells as the user sees them."""

import datetime
import inspect
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nearlab.errors import InputError, Remedy, SettingError, suggest, with_keys
from nearlab.names import plain_name
from nearlab.tables.readers.header import HEAD_ROWS, Header, Rows, find_header, is_number
from nearlab.tables.readers.opening import Contents
from nearlab.tables.settings import Layout
from nearlab.tables.table import Table
from nearlab.typing import Array


class _Merge(NamedTuple):
    """Its bounds are inclusive."""

    top: int
    left: int
    bottom: int
    right: int


def _cell(value: Any) -> Any:
    """Numbers stay numbers, so that none is read by a decimal mark. All else is text, or None."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    if type(value) is datetime.date:
        return f"{value} 00:00:00"
    return value if type(value) is int else str(value) if str(value).strip() else None


def _as_text(cells: Array) -> Rows:
    return [["" if cell is None else str(cell) for cell in row] for row in cells]


def _load(book: Any, name: str, path: Path) -> tuple[list[list[Any]], list[_Merge]]:
    """calamine knows merged cells in these formats, and in its newer releases only on request."""
    has_merges = path.suffix.lower() in (".xlsx", ".xlsm", ".xls")
    must_ask = "load_merged_cells" in inspect.signature(book.get_sheet_by_name).parameters
    sheet = book.get_sheet_by_name(name, **({"load_merged_cells": has_merges} if must_ask else {}))
    ranges = sheet.merged_cell_ranges if has_merges else None
    return sheet.to_python(skip_empty_area=False), [_Merge(*start, *end) for start, end in ranges or ()]


class _Sheet:
    def __init__(self, name: str, cells: Array, merges: list[_Merge], layout: Layout, source: str) -> None:
        self.name, self._cells = name, cells
        self._merges = [merge for merge in merges if merge.top < len(cells) and merge.left < cells.shape[1]]
        self._head = _as_text(cells[: HEAD_ROWS + (layout.header or 0)])
        for merge in self._merges:  # sideways, a title would come to look like a row of names
            for row in self._head[merge.top + 1 : merge.bottom + 1]:
                row[merge.left] = self._head[merge.top][merge.left]
        self.header = self._find_header(layout, source)

    def _names_row(self, top: int) -> int:
        """Under headings that are merged over several rows or columns, the names are in the lowest row."""
        merges = [own for own in self._merges if own.top == top]
        heads_a_group = any(own.right > own.left for own in merges)
        if heads_a_group and top + 1 < len(self._head) and not any(map(is_number, self._head[top + 1])):
            top += 1
        return min(max([top, *(own.bottom for own in merges)]), len(self._head) - 1)

    def _find_header(self, layout: Layout, source: str) -> Header:
        header = find_header(self._head, layout, source)
        if not (header.named and self._merges):
            return header
        row = header.first_row - 1 - header.has_units
        if layout.header is None:
            row = self._names_row(row)
            header = find_header(self._head, replace(layout, header=row + 1), source)
        groups = [own for own in self._merges if own.right > own.left and own.bottom == row - 1]
        return header._replace(names=self._qualified(header.names, groups, row)) if groups else header

    def _qualified(self, names: list[str], groups: list[_Merge], row: int) -> list[str]:
        """A name that is missing is the cell above it, and one that repeats starts with its group's heading."""
        above, uses = [cell.strip() for cell in self._head[row - 1]], Counter(names)
        headings = {at: above[own.left] for own in groups for at in range(own.left, own.right + 1)}
        return [
            f"{headings[at]} {name}"
            if name and uses[name] > 1 and at in headings
            else name or above[at] * (at not in headings)
            for at, name in enumerate(names)
        ]

    def merit(self, wanted: set[str]) -> tuple[int, bool, int]:
        """How many of the wanted columns it has; then, a table of numbers, or a wider one of words, before a cover."""
        rows = [row for row in self._head[self.header.first_row :] if any(row)]
        has_numbers = 2 * sum(any(map(is_number, row)) for row in rows) > len(rows)
        n_named = len(wanted.intersection(map(plain_name, self.header.names)))
        return n_named, has_numbers, 0 if has_numbers else sum(map(bool, self.header.names))

    def table(self) -> Table:
        cells, first = self._cells.copy(), self.header.first_row
        for top, left, bottom, right in self._merges:
            is_remark = right > left and sum(cell is not None for cell in self._cells[top]) == 1
            if top >= first and not is_remark:
                cells[top : bottom + 1, left : right + 1] = cells[top, left]
        rows = first + np.flatnonzero(pd.notna(cells[first:]).any(axis=1))
        columns = [pd.Series(column, dtype=object) for column in cells[rows].T]
        return Table(self.header.column_names, columns, pd.Index(rows + 1, name="sheet row"))


def _candidates(book: Any, layout: Layout) -> list[str]:
    if layout.sheet is None:
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if layout.sheet not in book.sheet_names:
        raise SettingError(f"sheet {layout.sheet!r} is not in the workbook. {suggest(layout.sheet, book.sheet_names)}")
    return [layout.sheet]


def open_sheet(path: Path, layout: Layout) -> Contents:
    wanted, sheets, refusals = set(map(plain_name, layout.known_names)), [], []
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    for name in _candidates(book, layout):
        rows, merges = _load(book, name, path)
        if not rows:
            continue
        try:
            sheets.append(_Sheet(name, np.frompyfunc(_cell, 1, 1)(np.array(rows, object)), merges, layout, path.name))
        except InputError as error:  # it matters only if no other sheet will do
            refusals.append(error)
            continue
        if sheets[-1].merit(wanted)[:2] == (len(wanted), True) and len(sheets[-1].header.names) > 2:
            break
    if not sheets:
        raise refusals[0] if refusals else InputError(f"{path.name!r} is empty, but for any hidden sheets.")
    sheet = max(sheets, key=lambda own: own.merit(wanted))
    table, header, notes = sheet.table(), sheet.header, sheet.header.notes("sheet row")
    if layout.sheet is None and len(book.sheet_names) > 1:
        notes += (with_keys(f"Read sheet {sheet.name!r} of {path.name}.", Remedy("sheet", None, "for another")),)
    return Contents(lambda: iter([table]), header.names, header.named, notes=notes)
