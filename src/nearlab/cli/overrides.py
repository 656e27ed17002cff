"""Reading key=value arguments. Hydra's grammar reads all but free text, which it would reject or change."""

import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, QuotedString, RangeSweep
from hydra.errors import HydraException

from nearlab.errors import InputError

MOST_VALUES = 100_000
_DATA_TEXT = ("path", "target", "test", "group", "weight", "sheet", "separator", "encoding", "decimal")
TEXT_KEYS = {"out", "model", "cluster", *(f"data.{name}" for name in _DATA_TEXT)}
TEXT_LISTS = {"data.features", "data.drop", "data.categorical", "data.missing"}
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


class Sweep(list[Any]):
    """Several values for one key."""


def _unquoted(text: str) -> str:
    found = _QUOTED.fullmatch(text)
    return text if found is None else found[found.lastindex or 1]


def _text_list(text: str) -> list[str]:
    """Commas make a list. Brackets around several names are Hydra's way to write the same."""
    if re.fullmatch(r"\[[^\[\]]*\]", text):
        text = text[1:-1]
    parts = re.findall(r"""\s*'[^']*'\s*(?=,|$)|\s*"[^"]*"\s*(?=,|$)|[^,]+""", text)
    return [_unquoted(part.strip()) if _QUOTED.fullmatch(part.strip()) else part for part in parts]


def parse_value(key: str, text: str, choices: Sequence[str] = ()) -> Any:
    if key in TEXT_KEYS | TEXT_LISTS:
        return None if text in ("null", "") else _text_list(text) if key in TEXT_LISTS else _unquoted(text)
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException as error:
        if key in ("experiment", "data.name"):  # a path
            return text
        reason = str(error).splitlines()[0]
        raise InputError(f"Cannot read {key}={text} ({reason}). Write a value, a,b,c or range(1,51).") from None
    value = override._value
    if isinstance(value, Glob):
        values = value.filter(list(choices))
    elif not override.is_sweep_override():
        return override.value()
    elif not override.is_discrete_sweep():
        raise InputError(f"{key}={text} is not a list of values. Write a,b,c or range(1,51).")
    elif isinstance(value, RangeSweep) and (not value.step or (value.stop - value.start) / value.step > MOST_VALUES):  # type: ignore[operator]
        raise InputError(f"{key}={text} has more than {MOST_VALUES:,} values, the limit for one key. Give {key} fewer.")
    else:
        values = [item.text if isinstance(item, QuotedString) else item for item in override.sweep_iterator()]
    if not values:
        raise InputError(f"{key}={text} has no values.")
    return Sweep(values)
