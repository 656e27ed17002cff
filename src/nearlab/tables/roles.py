"""Telling features from row numbers, identifiers and free text, by a column's name and values."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from nearlab.tables.cells import Text
from nearlab.typing import Array

NUMBER, BOOLEAN, DATE, CATEGORY = "number", "boolean", "date", "category"

ROW_NUMBER, IDENTIFIER = "row number", "identifier"
_IDENTIFIER_WORDS = {"id", "uuid", "guid", "identifier", "rowid", "rownames"}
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


def _last_words(name: str) -> tuple[str, str]:
    """The last but one and the last, "" where there is none. Digits are no words, but NO2 is not "no"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    *_, before, last = "", "", *re.findall(r"\bno_?\d+|[^\W\d_]+", spaced)
    return before, last


def is_named_as_identifier(name: str) -> bool:
    return _last_words(name)[1] in _IDENTIFIER_WORDS


def has_fractions(values: Array) -> bool:
    return any((np.abs(part - np.rint(part)) > 0).any() for part in (values[:100], values))


def number_role(name: str, values: Array) -> str:
    if has_fractions(values):
        return NUMBER
    (before, last), n_rows = _last_words(name), len(values)
    least, span, steps = np.nanmin(values), np.nanmax(values) - np.nanmin(values), np.diff(values)
    if last in _IDENTIFIER_WORDS and span > 1:
        return IDENTIFIER
    counts_up = (steps == 1).sum() >= 0.9 * (n_rows - 1)
    spans_the_rows = span == n_rows - 1 and least in (0, 1)
    names_things = bool(_NAMELESS.fullmatch(name.strip()) or (last in _NUMBER_WORDS and _ENTITY.fullmatch(before)))
    # Any other "number" must count the rows. The word alone may skip some, as in a filtered table.
    counts_rows = last in _NUMBER_WORDS and (counts_up or (not before and (steps > 0).all()))
    if not (names_things or counts_rows or counts_up or spans_the_rows):
        return NUMBER
    distinct = len(pd.unique(values))
    if (names_things or counts_rows) and distinct >= max(0.9 * n_rows, 3):
        return ROW_NUMBER if counts_up or counts_rows else IDENTIFIER
    restarts = counts_up and (names_things or (least in (0, 1) and distinct > 60))  # not hours or weeks
    if distinct >= 20 and ((spans_the_rows and distinct == n_rows) or (restarts and 4 * distinct >= n_rows)):
        return ROW_NUMBER
    return NUMBER


def text_role(name: str, words: Text, n_present: int) -> str:
    distinct, last = len(words), _last_words(name)[1]
    if distinct <= 1:
        return "constant" if distinct else "empty"
    wordy = pc.mean(pc.count_substring(words, " ")).as_py() >= 3
    if (last in _TEXT_WORDS or (wordy and distinct > 5)) and distinct > n_present / 10:
        return "free text"
    numbered = distinct > max(20, n_present / 20) and pc.all(pc.match_substring_regex(words, r"\d")).as_py()
    if (last in _IDENTIFIER_WORDS and distinct > 2) or numbered or distinct > max(n_present / 2, 8):
        return IDENTIFIER
    return CATEGORY
