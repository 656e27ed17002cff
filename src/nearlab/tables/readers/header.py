"""Finding the column names among the first rows of a sheet or a text file."""

import re
from collections import Counter
from typing import NamedTuple

from nearlab.errors import InputError, SettingError
from nearlab.names import plain_name
from nearlab.tables.settings import Layout
from nearlab.tables.text import NO_NUMBER
from nearlab.tables.units import is_unit

HEAD_ROWS = 200
is_number = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE).fullmatch
is_total = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE).fullmatch
_TELLING_COLUMNS = 200

Rows = list[list[str]]


class Header(NamedTuple):
    names: list[str]
    first_row: int  # position of the first row of data
    named: bool  # False if the names were made up
    has_units: bool = False  # in a row between the names and the data

    def notes(self, counted: str) -> tuple[str, ...]:
        return (f"Left out as a row of units: {counted} {self.first_row}.",) * self.has_units

    @property
    def column_names(self) -> list[str]:
        return [name or f"Unnamed: {position}" for position, name in enumerate(self.names)]


def usual_width(rows: Rows) -> tuple[int, float]:
    """The commonest number of cells in a row that has any, and the share of such rows that have it."""
    widths = Counter(len(row) for row in rows if any(cell.strip() for cell in row))
    if not widths:
        return 0, 0.0
    width = max(widths, key=lambda width: (widths[width], width))
    return width, widths[width] / widths.total()


def _has_value(cell: str) -> bool:
    return bool(cell) and cell.lower() not in NO_NUMBER


def _values(rows: Rows, at: int) -> list[str]:
    return [row[at] for row in rows if at < len(row) and _has_value(row[at])]


def _holds_numbers(rows: Rows, at: int) -> bool:
    return bool(values := _values(rows, at)) and all(map(is_number, values))


def _has_numbers_like(row: list[str], below: Rows) -> bool | None:
    """Whether it has numbers where the rows below do, that do not just count the columns. None without numbers."""
    if any(_holds_numbers(below, at) for at, cell in enumerate(row) if not is_number(cell) and _has_value(cell)):
        return False
    numeric = [at for at, cell in enumerate(row[:_TELLING_COLUMNS]) if is_number(cell) and _holds_numbers(below, at)]
    if not (own := [row[at] for at in numeric]):
        return None
    counting = own[0].isdigit() and own == [str(int(own[0]) + at) for at in range(len(own))]
    fractions_below = not all(cell.isdigit() for at in numeric for cell in _values(below, at))
    return not (counting and (len(own) > 2 or (own == ["0", "1"] and fractions_below)))


def _recurring(row: list[str], below: Rows) -> list[str]:
    """Its cells that come again in their own columns, as categories do and names do not."""
    others = [cells for cells in below if cells != row]  # joined files repeat their header
    columns = {at: set(_values(others, at)) for at in range(min(len(row), _TELLING_COLUMNS))}
    again = [at for at, values in columns.items() if row[at] in values]
    # Where a column only ever holds its own name, as in a table of ticks, that proves nothing.
    return [row[at] for at in again] if any(len(columns[at]) > 1 for at in again) else []


def _looks_like_data(row: list[str], below: Rows) -> bool:
    if (by_numbers := _has_numbers_like(row, below[:20])) is not None:
        return by_numbers
    return 2 * len(_recurring(row, below)) >= max(sum(map(_has_value, row[:_TELLING_COLUMNS])), 1)


def _names_column(row: list[str], others: Rows, name: str) -> bool:
    """It holds the name, and not as one of a row of categories."""
    if name not in map(plain_name, reversed(row)):  # a target is usually last
        return False
    if _has_numbers_like(row, others[:20]) is False:
        return True
    again = _recurring(row, others)
    return not (2 * len(again) > len(row) and name in map(plain_name, again))


def _header_position(rows: Rows, known_name: str) -> tuple[int, bool]:
    """The first row of the table, and whether it holds names. Titles above it fill few of the columns."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(count for count in filled if count)
    wanted = min(usual[-1], max(2, 0.75 * usual[len(usual) // 2]))
    full = [at for at, count in enumerate(filled) if count >= wanted]

    def is_data(at: int) -> bool:
        return _looks_like_data(rows[at], rows[at + 1 :])

    uncommented = next((at for at in full if not rows[at][0].startswith("# ")), full[0])
    full = full if is_data(uncommented) else full[full.index(uncommented) :]
    name = plain_name(known_name)
    for at in full if name else ():
        if at == full[0] or not any(map(is_number, rows[at])):
            row = [rows[at][0].removeprefix("# "), *rows[at][1:]]
            if _names_column(row, rows[full[0] : at] + rows[at + 1 :], name):
                return at, True
    if not is_data(start := full[0]):
        return start, True
    while start and len(rows[start - 1]) == len(rows[start]) and is_data(start - 1):  # a row with gaps is no title
        start -= 1
    if name and start and name in map(plain_name, rows[start - 1]) and not is_data(start - 1):
        return start - 1, True  # a lone name, over R's row names and one column
    return start, False


def _holds_units(row: list[str], below: Rows) -> bool:
    """It has no number, and mostly units or words in brackets over the columns of numbers."""
    if any(map(is_number, row)):
        return False
    filled = [at for at, cell in enumerate(row[:_TELLING_COLUMNS]) if _has_value(cell)]
    words = [row[at] for at in filled if _holds_numbers(below[:20], at)]
    n_units = sum(is_unit(word) or bool(re.fullmatch(r"[(\[]\D.*[)\]]", word)) for word in words)
    return 2 * n_units >= len(words) > 0 and not _recurring(row, below)


def find_header(raw_rows: Rows, layout: Layout, source: str) -> Header:
    rows = [list(map(str.strip, row)) for row in raw_rows]
    if not any(map(any, rows)):
        raise InputError(f"{source!r} is empty.")
    if layout.header is None:
        position, named = _header_position(rows, layout.known_name)
        named = named and not layout.names_are_data
        if layout.text_names and not named and max(map(len, rows)) == 1:  # among texts, no line is a comment
            position = 0
    elif layout.header > len(rows):
        raise SettingError(f"header={layout.header}, but {source!r} has only {len(rows)} lines.")
    else:
        position, named = max(layout.header - 1, 0), layout.header > 0
    below = rows[position + named :]
    width = max(usual_width(below)[0], len(rows[position]))
    if not named:
        return Header([f"column_{number}" for number in range(1, width + 1)], position, False)
    has_units = bool(below) and _holds_units(below[0], below[1:])
    names = [rows[position][0].removeprefix("# ").strip(), *rows[position][1:]] if rows[position] else []
    if len(names) == width - 1 and any(len(row) == width and row[-1] for row in below):
        firsts = [row[0] for row in below[has_units:] if any(row)]
        if not all(firsts) or len(set(firsts)) < len(firsts):
            raise InputError(f"{source!r} has {width - 1} column names, but {width} cells in a row.")
        names = ["", *names]  # as R writes row names
    return Header(names + [""] * (width - len(names)), position + 1 + has_units, True, has_units)
