"""Text cells as dates."""

from typing import Any

import numpy as np
import pandas as pd

from nearlab.errors import Remedy
from nearlab.tables.column import Column
from nearlab.tables.settings import Spelling
from nearlab.tables.table import CONVERT, UnclearWord
from nearlab.tables.text import NO_NUMBER, Text, is_present, matches, without_words
from nearlab.typing import Array

_TIME = r"([ T,]+\d{1,2}:\d\d.*)?$"
_YEAR_FIRST = r"^(19|20)\d\d-(0[1-9]|1[0-2])$|^\d{4}[-/.]\d{1,2}[-/.]\d{1,2}" + _TIME
_YEAR_LAST = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](?:\d{4}|\d\d)" + _TIME
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(st|nd|rd|th|\.)?"
_NAMED_MONTH = rf"^([a-z]+day,? |[a-z]{{3}}, )?({_DAY}[- ]{_MONTH}|{_MONTH}[- ]{_DAY}),?[- ](\d{{4}}|\d\d){_TIME}"
_SERIAL = r"^[1-7]\d{4}([.,]\d+)?$"  # a spreadsheet's count of days, for the years 1927 to 2119
_SERIAL_OF_1970 = 25569


def seconds_of(dates: Any) -> Array:
    return np.asarray((pd.to_datetime(dates, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(1, "s"))


def _shown_order(dates: pd.Series) -> bool | None:
    """Whether the day comes first, if a number above 12 shows it."""
    parts = dates.str.extract(_YEAR_LAST)
    left, right = ((parts[position].astype(int) > 12).sum() for position in (0, 2))
    return bool(left >= right) if left or right else None


def clear_day_order(words: Text) -> bool | None:
    dates = words.filter(matches(words, _YEAR_LAST))
    return _shown_order(dates.to_pandas()) if len(dates) else None


def _day_comes_first(dates: pd.Series, remembered: bool | None) -> bool | None:
    guessed = True if dates.str.match(r"\d+\.").all() else None  # dots go with the day first
    return next((order for order in (_shown_order(dates), remembered, guessed) if order is not None), None)


def _order_matters(dates: pd.Series) -> Array:
    parts = dates.str.extract(_YEAR_LAST)
    return (parts[0].astype(int) != parts[2].astype(int)).to_numpy()


def parse_dates(words: Text, spelling: Spelling, known: Column | None = None) -> tuple[Array, Array, bool | None]:
    """Like `parse_numbers`, in seconds since 1970 UTC. Also returns whether the day came first."""
    words, remembered = without_words(words, NO_NUMBER + spelling.missing), known.dayfirst if known else None
    series, values, dayfirst = words.to_pandas(), np.full(len(words), np.nan), spelling.dayfirst
    if known and (serials := matches(words, _SERIAL)).any():  # only training can tell that these are dates
        days = series[serials].str.replace(",", ".").to_numpy(np.float64)
        values[serials] = np.rint((days - _SERIAL_OF_1970) * 86400)
    for pattern in (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH):
        chosen = np.flatnonzero(matches(words, pattern))
        if not len(chosen):
            continue
        dates = series.iloc[chosen]
        if pattern == _YEAR_LAST:
            dayfirst = _day_comes_first(dates, remembered) if dayfirst is None else dayfirst
            if dayfirst is None and (unclear := chosen[_order_matters(dates)]).size:
                remedies = (Remedy("dayfirst", value, in_python=CONVERT) for value in ("true", "false"))
                raise UnclearWord(int(unclear[0]), "could be day/month or month/day.", *remedies)
            # Spelled out as ISO, a date that contradicts the order fails and is not quietly swapped.
            dates = dates.str.replace(r"^(\d+.\d+.)(69|[7-9]\d)\b", r"\1§19\2", regex=True)
            dates = dates.str.replace(r"^(\d+.\d+.)(\d\d)\b", r"\1§20\2", regex=True).str.replace("§", "")
            dates = dates.str.replace(r"^(\d+).(\d+).(\d+),?", r"\3-\2-\1" if dayfirst else r"\3-\1-\2", regex=True)
        values[chosen] = seconds_of(pd.to_datetime(dates, format="ISO8601", errors="coerce", utc=True))
        other = np.isnan(values[chosen]) & ((pattern == _NAMED_MONTH) | dates.str.contains(":").to_numpy())
        values[chosen[other]] = seconds_of(pd.to_datetime(dates[other], format="mixed", errors="coerce", utc=True))
    return values, is_present(words) & np.isnan(values), dayfirst
