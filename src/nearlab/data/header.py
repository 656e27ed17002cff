"""Finding the column names among the first rows of a sheet or a text file."""

import re
from collections import Counter
from typing import NamedTuple

from nearlab.data.source import Layout
from nearlab.errors import InputError

_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


class Header(NamedTuple):
    names: list[str]
    first_row: int  # position of the first row of data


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
    counting = (
        len(own) > 2
        and all(cell.isdigit() for cell in own)
        and own == [str(int(own[0]) + at) for at in range(len(own))]
    )
    return bool(own) and all(map(_NUMBER.fullmatch, own)) and not counting


def _header_position(rows: list[list[str]], known_name: str | None) -> tuple[int, bool]:
    """The first row of the table, and whether it holds names. Titles above it fill few of the columns."""
    filled = [sum(map(bool, row)) for row in rows]
    full = sorted(count for count in filled if count)
    wanted = min(full[-1], max(2, 0.75 * full[len(full) // 2]))
    start = next(at for at, count in enumerate(filled) if count >= wanted)
    if known_name and not _NUMBER.fullmatch(known_name):
        name = known_name.strip().casefold()
        named = (at for at, row in enumerate(rows) if filled[at] >= wanted and name in map(str.casefold, row))
        if (at := next(named, None)) is not None and not any(map(_NUMBER.fullmatch, rows[at][: 1 + (at > start) * 99])):
            return at, True
    return start, not _looks_like_data(rows[start], rows[start + 1 : start + 21])


def find_header(raw_rows: list[list[str]], layout: Layout, source: str) -> Header:
    rows = [[cell.strip() for cell in row] for row in raw_rows]
    if not any(map(any, rows)):
        raise InputError(f"{source!r} is empty.")
    if layout.header is None:
        position, named = _header_position(rows, layout.known_name)
    elif layout.header > len(rows):
        raise InputError(f"data.header={layout.header}, but {source!r} has only {len(rows)} lines.")
    else:
        position, named = max(layout.header - 1, 0), layout.header > 0
    below = rows[position + named :]
    width = max(usual_width(below)[0], len(rows[position]))
    if not named:
        return Header([f"column_{number}" for number in range(1, width + 1)], position)
    names = rows[position]
    if len(names) == width - 1 and any(len(row) == width and row[-1] for row in below):
        if not all(row[0] for row in below if any(row)) or len({row[0] for row in below if any(row)}) < sum(
            map(any, below)
        ):
            raise InputError(f"{source!r} has {width - 1} column names, but {width} cells in a row.")
        names = ["", *names]  # as R writes row names
    return Header(names + [""] * (width - len(names)), position + 1)
