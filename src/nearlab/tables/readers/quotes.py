"""A stray quote joins the lines up to the next quote into one cell, and may leave the row as wide as the others."""

import csv
import itertools
from collections.abc import Iterable, Iterator


def _joined_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that take several lines: how many lines come before each, and its own."""
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in itertools.chain(lines, ["end"]):  # for a quote on the last line to swallow
            taken.append(line)
            yield line

    reader = csv.reader(taking(), delimiter=separator)
    for _ in reader:
        if len(filled := [line for line in taken if line.strip()]) > 1:
            yield reader.line_num - len(taken), filled
        taken.clear()


def find_stray_quote(lines: Iterable[str], separator: str, width: int) -> int | None:
    """How many lines come before it.

    Its cell ends where CSV allows none to, or is made of whole rows in a file where no cell plainly has line breaks.
    """
    suspects, has_line_breaks = [], False
    for before, joined in _joined_rows(lines, separator):
        try:
            list(csv.reader(joined, delimiter=separator, strict=True))
        except csv.Error:
            return before
        could_be_prose = width == 1 or (width == 2 and separator in ", " and len(joined) == 2)
        if could_be_prose or any(line.count(separator) != width - 1 for line in joined):
            has_line_breaks = True
        else:
            suspects.append(before)
    return suspects[0] if suspects and not has_line_breaks else None
