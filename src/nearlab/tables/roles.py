"""Telling features from row numbers, identifiers and free text: facts about a column, and one table of rules."""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from nearlab.errors import InputError
from nearlab.tables.encoding import read_numbers
from nearlab.tables.numbers import has_fractions
from nearlab.tables.settings import Spelling
from nearlab.tables.table import Cells, Words
from nearlab.tables.text import is_present, matches
from nearlab.typing import Array

ROW_NUMBER, IDENTIFIER, FREE_TEXT, CONSTANT, EMPTY = "row number", "identifier", "free text", "constant", "empty"
BESIDE_TEXT = "beside the text"
UNCLEAR = "unclear"  # an identifier or a measurement, which only the user knows

_IDENTIFIER_WORDS = {"id", "uuid", "guid", "identifier", "rowid", "rownames", "qid"}
_NUMBER_WORDS = {"number", "no", "nr", "num"}
_TEXT_WORDS = {"comment", "comments", "note", "notes", "remark", "remarks", "description"}
_NAMELESS = re.compile(r"[#\s]*|unnamed\W*\d*|_*(index|idx|row|key)_*|nr\.?|no\.", re.IGNORECASE)
# Things that are given a number to tell them apart. An atomic, Reynolds or copy number measures something.
_ENTITY = re.compile(
    "account|acct|applicant|application|article|badge|batch|bill|booking|card|case|certificate|claim|client|code|"
    "contract|cust|customer|doc|document|emp|employee|entry|fax|file|flight|id|identification|incident|index|invoice|"
    "item|licen[cs]e|line|loan|lot|member|membership|mobile|obs|observation|order|parcel|part|participant|passenger|"
    "passport|patient|person|phone|policy|product|receipt|record|ref|reference|reg|registration|respondent|roll|row|"
    "s|sample|security|seq|sequence|serial|shipment|sl|specimen|sr|staff|student|subject|supplier|tag|tel|telephone|"
    "ticket|tracking|transaction|user|vendor"
)


@lru_cache(maxsize=16)  # the rules ask about each name twice
def _last_words(name: str) -> tuple[str, str]:
    """The last but one and the last, "" where there is none. Digits are no words, but NO2 is not "no"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    *_, before, last = "", "", *re.findall(r"\bno_?\d+|[^\W\d_]+", spaced)
    return before, last


class Named:
    """What a column's name says."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.qualifier, self.noun = _last_words(name)
        self.called_id, self.called_number = self.noun in _IDENTIFIER_WORDS, self.noun in _NUMBER_WORDS


class Unread(Named):
    """A column whose cells have not been read yet."""

    def __init__(self, cells: Cells, spelling: Spelling) -> None:
        super().__init__(cells.name)
        self._cells, self._spelling = cells, spelling

    @property
    def is_varied(self) -> bool:
        return len(self._cells.head(1000).words().text) > 3

    @property
    def holds_fractions(self) -> bool:
        try:
            numbers = read_numbers(self._cells.head(1000), self._spelling)
        except InputError:  # a mix of digits and letters
            return False
        return numbers is not None and has_fractions(numbers.values)


class WholeNumbers(Named):
    def __init__(self, name: str, values: Array, nameless_at: int | None) -> None:
        """`nameless_at` is the column's position, if the table has no header."""
        super().__init__(name)
        self._values, self.n_rows, self.nameless_at = values, len(values), nameless_at
        self.numbers_things = bool(
            _NAMELESS.fullmatch(name.strip()) or (self.called_number and _ENTITY.fullmatch(self.qualifier))
        )

    @cached_property
    def least(self) -> float:
        return float(np.fmin.reduce(self._values))

    @property
    def span(self) -> float:
        return float(np.fmax.reduce(self._values)) - self.least

    @property
    def counts_up(self) -> bool:
        return bool(np.count_nonzero(self._values[1:] - self._values[:-1] == 1) >= 0.9 * (self.n_rows - 1))

    @property
    def share_rising(self) -> float:
        return float(np.count_nonzero(self._values[1:] > self._values[:-1]) / max(self.n_rows - 1, 1))

    @cached_property
    def n_distinct(self) -> int:
        return len(pd.unique(self._values))

    @property
    def hardly_repeats(self) -> bool:
        return self.n_distinct >= max(0.9 * self.n_rows, 3)

    @property
    def restarts(self) -> bool:
        """It counts up, in at most four runs."""
        return bool(self.counts_up and self.n_distinct >= max(20, self.n_rows / 4))

    @property
    def may_number_samples(self) -> bool:
        """With no name to go by. Years are no sample numbers."""
        if self.nameless_at is None or self.n_rows < 20 or self.least < 100:
            return False
        return self.hardly_repeats and not 1500 <= self.least <= 2200 - self.span

    @property
    def is_long(self) -> bool:
        return bool(np.nanmedian(self._values) >= 100_000)

    @property
    def is_code(self) -> bool:
        """All distinct, and all of one length, which is more than a measurement has significant digits."""
        digits = len(f"{self.least:.0f}")
        return self.least >= 1e7 and digits == len(f"{self.least + self.span:.0f}") and self.n_distinct == self.n_rows


class Texts(Named):
    def __init__(self, name: str, categories: Words) -> None:
        super().__init__(name)
        self._distinct = categories.text.drop_null().unique()
        self.n_distinct = len(self._distinct)
        self.n_present = int(categories.spread(is_present(categories.text), False).sum())

    @property
    def is_varied(self) -> bool:
        return self.n_distinct > self.n_present / 10

    @property
    def is_wordy(self) -> bool:
        return pc.mean(pc.count_substring(self._distinct, " ")).as_py() >= 3

    @property
    def all_have_digits(self) -> bool:
        return bool(matches(self._distinct, r"\d").all())


class Rule(NamedTuple):
    about: type[Named]
    role: str
    holds: Callable[[Any], bool]


# The first rule that holds decides. A column that meets none is a feature, as fractions and dates always are.
RULES = (
    # Fractions measure something, as a pipe's ID does.
    Rule(Unread, IDENTIFIER, lambda c: c.called_id and c.is_varied and not c.holds_fractions),
    Rule(WholeNumbers, IDENTIFIER, lambda c: c.called_id and c.span > 1),
    Rule(
        WholeNumbers, ROW_NUMBER, lambda c: (c.called_number or c.numbers_things) and c.counts_up and c.hardly_repeats
    ),
    # The word "number" alone may skip rows, as in a filtered table.
    Rule(
        WholeNumbers,
        ROW_NUMBER,
        lambda c: c.called_number and not c.qualifier and c.share_rising == 1 and c.hardly_repeats,
    ),
    Rule(WholeNumbers, IDENTIFIER, lambda c: c.numbers_things and c.hardly_repeats),
    Rule(WholeNumbers, IDENTIFIER, lambda c: c.called_number and c.is_code),
    Rule(
        WholeNumbers,
        ROW_NUMBER,
        lambda c: c.least in (0, 1) and c.span == c.n_rows - 1 and c.n_distinct == c.n_rows >= 20,
    ),
    Rule(WholeNumbers, ROW_NUMBER, lambda c: c.numbers_things and c.restarts),
    # Hours and weeks restart too, but sooner.
    Rule(WholeNumbers, ROW_NUMBER, lambda c: c.least in (0, 1) and c.restarts and c.n_distinct > 60),
    Rule(
        WholeNumbers,
        IDENTIFIER,
        lambda c: c.nameless_at == 0 and c.may_number_samples and c.share_rising >= 0.8 and (c.counts_up or c.is_long),
    ),
    Rule(
        WholeNumbers,
        UNCLEAR,
        lambda c: c.may_number_samples and (c.share_rising >= 0.8 or (c.nameless_at == 0 and c.is_long)),
    ),
    Rule(Texts, EMPTY, lambda c: c.n_distinct == 0),
    Rule(Texts, CONSTANT, lambda c: c.n_distinct == 1),
    Rule(Texts, FREE_TEXT, lambda c: c.is_varied and (c.noun in _TEXT_WORDS or (c.n_distinct > 5 and c.is_wordy))),
    Rule(Texts, IDENTIFIER, lambda c: c.called_id and c.n_distinct > 2),
    Rule(Texts, IDENTIFIER, lambda c: c.n_distinct > max(20, c.n_present / 20) and c.all_have_digits),
    Rule(Texts, IDENTIFIER, lambda c: c.n_distinct > max(8, c.n_present / 2)),
)


def reason_to_leave_out(column: Named) -> str | None:
    return next((rule.role for rule in RULES if type(column) is rule.about and rule.holds(column)), None)
