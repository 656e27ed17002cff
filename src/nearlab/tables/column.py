"""What is remembered of a column: its role, and how its cells were spelled."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nearlab.typing import Array

NUMBER, BOOLEAN, DATE, CATEGORY, TEXT = USED = "number", "boolean", "date", "category", "text"


class NumberStyle(NamedTuple):
    """How a column writes its numbers, in the fields of `Column`."""

    decimal: str | None = None
    grouped: bool | None = False
    unit: str | None = ""


@dataclass(frozen=True)
class Column:
    name: str
    role: str  # one of USED, or why the column is left out
    categories: tuple[str, ...] = ()  # or for text, the vocabulary
    dayfirst: bool | None = None
    decimal: str | None = None  # None if nothing in the fitted table showed a mark
    missing: tuple[str, ...] = ()  # as the user gave them, and the codes that were found
    grouped: bool | None = None  # whether its numbers had thousands separators; None in a model of format 1
    unit: str | None = None  # "kg", "$" or "%"; "" for bare numbers; None in a model of format 1
    spelled: tuple[str, ...] = field(default=(), compare=False)  # each category as the user first wrote it
    leads: bool = False  # of just two features, it was named first, though it comes second in the table

    @property
    def style(self) -> NumberStyle:
        return NumberStyle(self.decimal, self.grouped, self.unit)


class Typed(NamedTuple):
    """A column's description, and its cells as numbers or category codes. NaN marks a missing cell."""

    column: Column
    values: Array


def number_column(name: str, style: NumberStyle | None = None, missing: tuple[str, ...] = ()) -> Column:
    decimal, grouped, unit = style or NumberStyle()
    return Column(name, NUMBER, decimal=decimal, missing=missing, grouped=grouped, unit=unit)
