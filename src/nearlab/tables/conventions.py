"""Which decimal mark and order of dates a new table uses, where training may have used others."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nearlab.names import find_columns
from nearlab.tables.column import DATE, NUMBER, Column
from nearlab.tables.dates import clear_day_order
from nearlab.tables.numbers import clear_decimal
from nearlab.tables.settings import Spelling
from nearlab.tables.table import Cells, Table


def _clear_convention(cells: Cells, known: Column, spelling: Spelling) -> str | bool | None:
    """The decimal mark of numbers, or whether the day comes first in dates, where the cells themselves show it."""
    written = cells.split()[0]
    return clear_day_order(written.words().text) if known.role == DATE else clear_decimal(written.strings(), spelling)


def _settled(remembered: Mapping[str, Any], shown: Mapping[str, Any], usual: Any = None) -> dict[str, Any]:
    """Each column's convention as far as a new file shows it, else None.

    A column that shows none follows the others where they agree with what it remembers,
    or where they prove the file to be written in another way than the training rows were.
    """
    changed = {value for name, value in shown.items() if remembered[name] not in (None, value)}
    conventions = changed or set(shown.values()) or {usual}
    of_file = next(iter(conventions)) if len(conventions) == 1 else None
    return {
        name: shown.get(name, of_file if changed or own in (None, of_file) else None)
        for name, own in remembered.items()
    }


def column_spellings(
    columns: Sequence[Column], pieces: Iterable[Table], spelling: Spelling, source: str = "X"
) -> dict[str, Spelling]:
    """How to read each of these fitted columns in a new table, the same in all of its pieces."""
    marks = {c.name: c.decimal for c in columns if c.role == NUMBER and spelling.decimal is None}
    orders = {c.name: c.dayfirst for c in columns if c.role == DATE and spelling.dayfirst is None}
    unsettled = [column for column in columns if column.name in marks or column.name in orders]
    shown: dict[str, Any] = {}
    for table in pieces if unsettled else ():
        positions = find_columns([column.name for column in unsettled], table.names, source)
        pairs = [(table.column(position), known) for position, known in zip(positions, unsettled, strict=True)]
        pairs = [(cells, known) for cells, known in pairs if cells.is_text]
        for cells, known in pairs:
            if (convention := _clear_convention(cells, known, spelling)) is not None:
                shown[known.name] = convention
        if not (unsettled := [known for _, known in pairs if known.name not in shown]):
            break
    marks = _settled(marks, {name: shown[name] for name in marks.keys() & shown}, spelling.usual_decimal)
    orders = _settled(orders, {name: shown[name] for name in orders.keys() & shown})
    return {
        column.name: Spelling(
            marks.get(column.name, spelling.decimal),
            orders.get(column.name, spelling.dayfirst),
            spelling.missing + column.missing,
            semicolons=spelling.semicolons,
            in_sheet=spelling.in_sheet,
        )
        for column in columns
    }
