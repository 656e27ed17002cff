"""Reading key=value arguments. Hydra's grammar reads all but free text, which it would reject or change."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from nearlab.cli.schema import short_key
from nearlab.errors import InputError

MOST_VALUES = 100_000
PLAIN_NAME = re.compile(r"[\w./-]+")  # it needs no quotes, and is no sweep
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")

Choices = Callable[[str], list[str]]  # the values of a key that `glob()` picks from


class Argument(NamedTuple):
    prefix: str  # Hydra's +, ++ or ~
    key: str
    text: str

    @classmethod
    def read(cls, override: str) -> "Argument":
        written, _, text = override.partition("=")
        key = written.strip().lstrip("+~")
        prefix = written.strip().removesuffix(key)
        return cls(prefix, short_key(key), "null" if prefix == "~" else text)

    def __str__(self) -> str:
        return f"~{self.key}" if self.prefix == "~" else f"{self.prefix}{self.key}={self.text}"


def escaped(value: Any) -> Any:
    """The same value, with text that OmegaConf will read back as it is, and not as an interpolation."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def written(value: Any) -> str:
    """A value in Hydra's grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else str(value)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def free_text(text: str) -> str | None:
    if found := _QUOTED.fullmatch(text):
        return found[found.lastindex or 1]
    return None if text in ("null", "") else text


def free_texts(text: str) -> list[str]:
    """Commas make a list. Brackets around several names are Hydra's way to write the same."""
    if text == "null":
        return []
    if re.fullmatch(r"\[[^\[\]]*\]", text):
        text = text[1:-1]
    parts = re.findall(r"""\s*'[^']*'\s*(?=,|$)|\s*"[^"]*"\s*(?=,|$)|[^,]+""", text)
    return [part.strip()[1:-1] if _QUOTED.fullmatch(part.strip()) else part for part in parts]


@dataclass
class _GlobSource:
    """Stands in for the config loader, which Hydra's `glob()` asks for options."""

    key: str
    choices: Choices

    def get_group_options(self, *_: Any, **__: Any) -> list[str]:
        return self.choices(self.key)


def parse_value(key: str, text: str, choices: Choices) -> Any:
    """One value, or a list for `a,b`, `[a,b]`, `range()` and `glob()`."""
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Cannot read {key}={text} ({reason}). Write a value, a,b,c or range(1,51).") from None
    override.config_loader = cast(ConfigLoader, _GlobSource(key, choices))
    value: Any = override.value()
    if override.is_sweep_override():
        if not override.is_discrete_sweep():
            raise InputError(f"{key}={text} is not a list of values. Write a,b,c or range(1,51).")
        if isinstance(value, RangeSweep) and (not value.step or (value.stop - value.start) / value.step > MOST_VALUES):  # type: ignore[operator]
            raise InputError(
                f"{key}={text} has more than {MOST_VALUES:,} values, the limit for one key. Give {key} fewer."
            )
        value = [item.text if isinstance(item, QuotedString) else item for item in override.sweep_iterator()]
    if value == []:
        raise InputError(f"{key}={text} has no values.")
    if any(isinstance(item, list | dict) for item in as_list(value)):
        raise InputError(f"{key} must be a value or a flat list of values, not {text}.")
    return value
