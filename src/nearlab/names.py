"""Finding columns by name."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from nearlab.errors import InputError, Remedy, suggest


def plain_name(name: object) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", str(name))).strip().casefold()


def _positions(names: Iterable[str]) -> dict[str, tuple[int, ...]]:
    positions: dict[str, tuple[int, ...]] = {}
    for position, name in enumerate(names):
        positions[name] = (*positions[name], position) if name in positions else (position,)
    return positions


def find_columns(
    wanted: Iterable[str], names: Sequence[Any], source: str = "the table", *remedies: Remedy
) -> list[int]:
    """Positions by name. Letter case and spacing count only where they tell two columns apart."""
    exact: dict[str, tuple[int, ...]] = {}
    loose: dict[str, tuple[int, ...]] = {}
    positions = []
    for name in wanted:
        exact = exact or _positions(map(str, names))
        if not (found := exact.get(name)):
            loose = loose or _positions(map(plain_name, names))
            found = loose.get(plain_name(name))
        if not found:
            raise InputError(f"There is no column {name!r} in {source}. {suggest(name, names)}", *remedies)
        if len(found) > 1:
            places = " and ".join(str(position + 1) for position in found)
            raise InputError(f"{name!r} names columns {places} of {source}. Rename one of them.")
        positions.append(found[0])
    return positions


def as_pandas(table: Any) -> Any:
    """Polars' and Arrow's tables have named columns too, which a plain array of them would lose."""
    return table.to_pandas() if hasattr(table, "columns") and hasattr(table, "to_pandas") else table
