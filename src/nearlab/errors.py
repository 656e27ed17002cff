"""The error that bad input raises, and the checks that every layer shares."""

import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

LISTED_CHOICES = 12


class InputError(ValueError):
    """Something that the user can fix. The message names the cause, on one line."""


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


def check_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral) or not least <= int(value) <= most:
        allowed = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {allowed}, not {value!r}.")
    return int(value)


def check_number(name: str, value: Any, least: float, most: float = math.inf, strict: bool = False) -> float:
    """`strict` excludes `least` itself."""
    number = float(value) if isinstance(value, float | int | Real) and not isinstance(value, bool) else math.nan
    if not least <= number <= most or (strict and number == least):
        allowed = f"{'above' if strict else 'of at least'} {least:g}"
        allowed += "" if most == math.inf else f" and at most {most:g}"
        raise InputError(f"{name} must be a number {allowed}, not {value!r}.")
    return number
