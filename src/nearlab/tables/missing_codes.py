"""Numbers such as −200 or 9999 that a file writes where it has no value.

Only the customary codes are suspected, and only at the ends of a column's range, so spikes such as zeros are safe.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearlab.errors import InputError, Remedy, with_keys
from nearlab.tables.column import NUMBER, Column, Typed
from nearlab.tables.settings import NO_OTHER_CODES, Spelling
from nearlab.typing import Array

_DIGITS = ["9" * length for length in range(2, 11)]
_NINES = {float(whole + fraction) for whole in _DIGITS for fraction in ("", ".9", ".99", ".999")}
_NINES |= {float(text) for length in range(3, 7) for text in ("9" * (length - 1) + "8", "8" * length, "7" * length)}
_NEGATIVE_NINES = {-code for code in _NINES} | {-9.0, -9.9, -9.99, -9.999, -88.0, -77.0, -999.25, -32767.0, -32768.0}
_ROUND = {-float(digit * 10**power) for digit in (1, 2, 5) for power in range(2, 7)}
_CODES = _NINES | _NEGATIVE_NINES | _ROUND
_FAR_ABOVE = 5  # spans of the other values. Nearer than that, a run of nines may be where a long tail was capped
_LISTED_COLUMNS = 3


class _Range(NamedTuple):
    """A column's ordinary values, and the customary codes beyond them."""

    low: float
    high: float
    beyond: list[float]

    def gap(self, code: float) -> float:
        """How far outside the code lies, in spans."""
        return max(self.low - code, code - self.high) / (self.high - self.low) if self.high > self.low else 0.0

    def excludes(self, code: float) -> bool:
        is_on_its_side = code < self.low if code < 0 else code > self.high
        return is_on_its_side and self.high > self.low and (self.gap(code) > 1 or code < 0 <= self.low)


def _range(values: Array) -> _Range:
    low, high, beyond = float(np.fmin.reduce(values)), float(np.fmax.reduce(values)), []
    while low < high and low < 0 and low in _CODES:
        beyond.append(low)
        low = float(values[values > low].min())
    while low < high and high > 0 and high in _CODES:
        beyond.append(high)
        high = float(values[values < high].max())
    return _Range(low, high, beyond)


def _is_a_price(code: float, values: Array) -> bool:
    """As 999 is after 199 and 299."""
    others = np.unique(values[values < code])[-20:]
    return code > 0 and 2 * sum(f"{value:g}".endswith("9") for value in others) > len(others)


def _suspects(values: Array, own: _Range) -> list[float]:
    outside = filter(own.excludes, own.beyond)
    return [code for code in outside if np.count_nonzero(values == code) > 1 and not _is_a_price(code, values)]


def _is_certain(code: float, values: Array, own: _Range) -> bool:
    if code > 0:  # in most rows, it more likely says "never" or "unlimited"
        return own.gap(code) > _FAR_ABOVE and np.mean(values == code) <= 0.5
    return code in _NEGATIVE_NINES or (own.gap(code) > 1 and code != -100)  # that is also a total loss


def _written(code: float) -> str:
    return f"{code:.15g}"


def _question(code: float, typed: Typed, own: _Range) -> InputError:
    return InputError(
        f"Column {typed.column.name!r} holds {_written(code)} in {np.count_nonzero(typed.values == code):,} rows, "
        f"far outside its other values ({own.low:g} to {own.high:g}).",
        Remedy("missing", _written(code), "if that stands for no value"),
        Remedy("missing", NO_OTHER_CODES, "if it is a real one"),
    )


def _note(code: float, names: list[str]) -> str:
    listed = ", ".join(map(repr, names[:_LISTED_COLUMNS])) + ", …" * (len(names) > _LISTED_COLUMNS)
    statement = f"{_written(code)} counts as missing in {listed}, being far outside the other values."
    return with_keys(statement, Remedy("missing", NO_OTHER_CODES, "to keep it"))


def refuse_new_codes(columns: Sequence[Column], new: Array, training: Array) -> None:
    """Ask about a customary code in new rows that lies far from all the training rows, which had none."""
    for ends in (np.fmin.reduce(new), np.fmax.reduce(new)) if len(new) else ():
        for at in np.flatnonzero(np.isin(ends, list(_CODES))).tolist():
            column, code = columns[at], float(ends[at])
            own = _Range(float(np.fmin.reduce(training[:, at])), float(np.fmax.reduce(training[:, at])), [])
            is_open = column.role == NUMBER and not Spelling(missing=column.missing).lists_all_codes
            if is_open and own.gap(code) > (_FAR_ABOVE if code > 0 else 1):
                raise _question(code, Typed(column, new[:, at]), own)


def without_codes(columns: Sequence[Typed], spelling: Spelling) -> tuple[list[Typed], list[str]]:
    """The columns with NaN for the table's codes, which their descriptions remember; and notes that say so.

    A code that is certain in one column is the table's, and counts in each column whose range excludes it.
    """
    result = list(columns)
    if spelling.lists_all_codes:
        return result, []
    ranges = {at: _range(values) for at, (column, values) in enumerate(columns) if column.role == NUMBER}
    suspects = [(code, at) for at, own in ranges.items() for code in _suspects(columns[at].values, own)]
    codes = {code for code, at in suspects if _is_certain(code, columns[at].values, ranges[at])}
    for code, at in suspects:
        if code not in codes:
            raise _question(code, columns[at], ranges[at])
    notes = []
    for code in sorted(codes):
        names = []
        for at in (at for at, own in ranges.items() if own.excludes(code)):
            column, values = result[at]
            if code in ranges[at].beyond:
                names.append(column.name)
                values = np.where(values == code, np.nan, values)
            result[at] = Typed(replace(column, missing=(*column.missing, _written(code))), values)
        notes.append(_note(code, names))
    return result, notes
