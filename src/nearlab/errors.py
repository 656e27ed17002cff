"""The error that bad input raises, and the checks that every layer shares."""

import difflib
import math
import shlex
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

LISTED_CHOICES = 12
KEY_PREFIX = "data."  # the commands keep the settings for reading under this key


class Remedy(NamedTuple):
    """A setting for reading data that would settle the matter."""

    setting: str  # such as "decimal"
    value: str | None = None
    purpose: str = ""  # continues the sentence: "if it holds classes"
    in_python: str | None = None  # what to do for a caller who has the DataFrame, and no such setting

    def as_key(self, prefix: str) -> str:
        value = "" if self.value is None else f"={shlex.quote(self.value)}"
        return f"{prefix}{self.setting}{value} {self.purpose}".strip()


def _advised(cause: str, remedies: Iterable[Remedy | str], prefix: str) -> str:
    steps, verb = [], "set "
    for remedy in remedies:
        steps.append(remedy if isinstance(remedy, str) else verb + remedy.as_key(prefix))
        verb = "set " if isinstance(remedy, str) else ""
    advice = ", or ".join(dict.fromkeys(steps))
    return f"{cause} {advice[0].upper()}{advice[1:]}." if advice else cause


def with_keys(statement: str, *remedies: Remedy | str) -> str:
    """A statement and its remedies, as the commands print and store them."""
    return _advised(statement, remedies, KEY_PREFIX)


class InputError(ValueError):
    """Something that the user can fix: the cause, on one line, and any remedies. `str` words it for Python."""

    def __init__(self, cause: str, *remedies: Remedy | str) -> None:
        super().__init__(cause, *remedies)
        self.cause, self.remedies = cause, remedies

    def __str__(self) -> str:
        remedies = (remedy if isinstance(remedy, str) else remedy.in_python or remedy for remedy in self.remedies)
        return _advised(self.cause, remedies, "")

    def with_keys(self) -> str:
        return with_keys(self.cause, *self.remedies)

    def offering(self, remedy: Remedy, instead_of: str) -> "InputError":
        """The same error, for a place where one of its settings would not help."""
        swapped = (remedy if isinstance(own, Remedy) and own.setting == instead_of else own for own in self.remedies)
        return type(self)(self.cause, *swapped)


class SettingError(InputError):
    """A setting for reading data is itself at fault. The cause starts with its name."""

    def with_keys(self) -> str:
        return KEY_PREFIX + super().with_keys()


def suggest(word: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest valid word, or else lists the choices."""
    names = {str(choice).casefold(): str(choice) for choice in choices}
    if near := difflib.get_close_matches(str(word).casefold(), names, n=1, cutoff=0.6):
        return f"Did you mean {names[near[0]]!r}?"
    listed = ", ".join(list(names.values())[:LISTED_CHOICES])
    return f"Choose from: {listed}{', …' if len(names) > LISTED_CHOICES else '.'}"


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {name} {value!r}. {suggest(value, choices)}")
    return value


def check_count(
    name: str, value: Any, least: int = 1, most: float = math.inf, error: type[InputError] = InputError
) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral) or not least <= int(value) <= most:
        allowed = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise error(f"{name} must be a whole number {allowed}, not {value!r}.")
    return int(value)


def check_number(name: str, value: Any, least: float, most: float = math.inf, strict: bool = False) -> float:
    """`strict` excludes `least` itself."""
    number = float(value) if isinstance(value, float | int | Real) and not isinstance(value, bool) else math.nan
    if not least <= number <= most or (strict and number == least):
        allowed = f"{'above' if strict else 'of at least'} {least:g}"
        allowed += "" if most == math.inf else f" and at most {most:g}"
        raise InputError(f"{name} must be a number {allowed}, not {value!r}.")
    return number
