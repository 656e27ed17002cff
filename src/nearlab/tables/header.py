"""Finding the column names among the first rows of a sheet or a text file."""

import re
from collections import Counter
from typing import NamedTuple

from nearlab.errors import InputError
from nearlab.names import plain_name
from nearlab.tables.source import Layout

_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


class Header(NamedTuple):
    names: list[str]
    first_row: int  # position of the first row of data
    named: bool  # False if the names were made up


def usual_width(rows: list[list[str]]) -> tuple[int, float]:
    """The commonest number of cells in a row that has any, and the share of such rows that have it."""
    widths = Counter(len(row) for row in rows if any(cell.strip() for cell in row))
    if not widths:
        return 0, 0.0
    width = max(widths, key=lambda width: (widths[width], width))
    return width, widths[width] / widths.total()


def _looks_like_data(row: list[str], below: list[list[str]]) -> bool:
    """It has numbers wherever the rows below do, and they do not just count the columns."""
    columns = [[cells[at] for cells in below if at < len(cells) and cells[at]] for at in range(len(row))]
    numeric = [at for at, cells in enumerate(columns) if cells and all(map(_NUMBER.fullmatch, cells))]
    own = [row[at] for at in numeric if row[at]]
    counting = own[:1] and own[0].isdigit() and own == [str(int(own[0]) + at) for at in range(len(own))]
    fractions_below = not all(cell.isdigit() for at in numeric for cell in columns[at])
    if counting and (len(own) > 2 or (own == ["0", "1"] and fractions_below)):
        return False
    return bool(own) and all(map(_NUMBER.fullmatch, own))


def _header_position(rows: list[list[str]], known_name: str | None) -> tuple[int, bool]:
    """The first row of the table, and whether it holds names. Titles above it fill few of the columns."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(count for count in filled if count)
    wanted = min(usual[-1], max(2, 0.75 * usual[len(usual) // 2]))
    full = [at for at, count in enumerate(filled) if count >= wanted]

    def is_data(at: int) -> bool:
        return _looks_like_data(rows[at], rows[at + 1 : at + 21])

    uncommented = next((at for at in full if not rows[at][0].startswith("# ")), full[0])
    full = full if is_data(uncommented) else full[full.index(uncommented) :]
    name = plain_name(known_name or "")
    for at in full if name else ():
        if name in map(plain_name, rows[at]) and (at == full[0] or not any(map(_NUMBER.fullmatch, rows[at]))):
            return at, True
    if not is_data(start := full[0]):
        return start, True
    while start and len(rows[start - 1]) == len(rows[start]) and is_data(start - 1):  # a row with gaps is no title
        start -= 1
    if name and start and name in map(plain_name, rows[start - 1]):  # a lone name, over R's row names and one column
        return start - 1, True
    return start, False


def find_header(raw_rows: list[list[str]], layout: Layout, source: str) -> Header:
    rows = [[cell.strip() for cell in row] for row in raw_rows]
    if not any(map(any, rows)):
        raise InputError(f"{source!r} is empty.")
    if layout.header is None:
        position, named = _header_position(rows, layout.known_name)
        named = named and not layout.names_are_data
    elif layout.header > len(rows):
        raise InputError(f"data.header={layout.header}, but {source!r} has only {len(rows)} lines.")
    else:
        position, named = max(layout.header - 1, 0), layout.header > 0
    below = rows[position + named :]
    width = max(usual_width(below)[0], len(rows[position]))
    if not named:
        return Header([f"column_{number}" for number in range(1, width + 1)], position, False)
    names = [rows[position][0].removeprefix("# "), *rows[position][1:]] if rows[position] else []
    if len(names) == width - 1 and any(len(row) == width and row[-1] for row in below):
        firsts = [row[0] for row in below if any(row)]
        if not all(firsts) or len(set(firsts)) < len(firsts):
            raise InputError(f"{source!r} has {width - 1} column names, but {width} cells in a row.")
        names = ["", *names]  # as R writes row names
    return Header(names + [""] * (width - len(names)), position + 1, True)
