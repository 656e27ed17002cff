"""The units and currency signs around numbers."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearlab.errors import Remedy
from nearlab.tables.column import NumberStyle
from nearlab.tables.table import CONVERT, UnclearWord
from nearlab.tables.text import Text, matches
from nearlab.typing import Array

AS_CATEGORIES = Remedy("categorical", None, "to the column's name if it holds categories", CONVERT)
_SIGNS = "$€£¥₹%"
_SUFFIX = "[ \u00a0\u202f]?" + r"(\pL[^\s\d]{0,5}|°[CF]?)$"
# Single capitals are left out, since 12A and 14C are codes more often than measurements.
_UNIT = re.compile(
    r"[gmlsht]|(?i:[kmµμun]g|[kcdmµμn]m|[mcdµμ]l|[mµμn]s|[kmgt]i?b|[kmg]?hz|[kmg]wh?|[khm]?pa|m?bar|psi|k?cal|kj|m[va]|"
    r"(lb|oz|ft|yd|mi|gal|ton|gram|sec|second|min|minute|hr|hour|day|week|month|yr|year)s?|in|inch|inches|feet|"
    r"mph|kph|rpm|bpm|ppm|ppb|mmhg|deg|usd|eur|gbp|chf|jpy|inr|cad|aud)|°[CF]?|[$€£¥₹%]|"
    r"[^\W\d]{1,4}[23]?/[^\W\d]{1,4}[23]?|[kcm]?m\^?[23²³]"
)


def is_unit(word: str) -> bool:
    return bool(_UNIT.fullmatch(word))


def _suffixes(words: Text) -> Text:
    return pc.replace_substring_regex(words, rf"(?s)^.*\d{_SUFFIX}|^.+$", r"\1")


def end_in_units(words: Text) -> bool:
    """Letters after the numbers are units if every cell has the same, or they are different well-known ones."""

    def suffixes(part: Text) -> list[str]:
        return _suffixes(part).unique().to_pylist()

    present = words.drop_null()
    if "" in suffixes(present[:20]) or "" in (found := suffixes(present)):
        return False
    return len(found) == 1 or (all(map(is_unit, found)) and len({unit.rstrip("s") for unit in found}) > 1)


def split_units(words: Text, suffixed: bool) -> tuple[Text, Text]:
    """Each cell's bare number, and its unit or ""."""
    units = pa.repeat(pa.scalar("", words.type), len(words))
    if suffixed:
        units, words = _suffixes(words), pc.replace_substring_regex(words, rf"(\d){_SUFFIX}", r"\1")
    if matches(words, f"[{_SIGNS}]").any():
        signs = pc.replace_substring_regex(words, f"[^{_SIGNS}]+", "")
        units = pc.binary_join_element_wise(signs, units, pa.scalar("", words.type))
    return _bare(words), units


def _bare(text: Text) -> Text:
    """Numbers without the currency, spacing and signs that spreadsheets dress them in."""
    text = pc.replace_substring_regex(text, r"[$€£¥₹]|%$", "")
    for _ in range(2):  # neighbouring groups share a digit
        text = pc.replace_substring_regex(text, "(\\d)[ \u00a0\u202f'’](\\d{3})", r"\1\2")
    return pc.replace_substring_regex(pc.utf8_trim_whitespace(text), r"^(?:[−–-]\s*(.*)|\((.*)\)|(.*\d)-)$", r"-\1\2\3")


def _clash(position: int, found: str, expected: str, in_training: bool) -> UnclearWord:
    own = f"is in {found!r}" if found else "has no unit"
    if in_training:
        reason = f"{own}, but other cells are in {expected!r}."
        return UnclearWord(position, reason, "write the column in one unit", AS_CATEGORIES)
    theirs = f"were in {expected!r}" if expected else "had no unit"
    return UnclearWord(position, f"{own}, but the training rows {theirs}.", "write the column as they were written")


def check_bare_numbers(values: Array, unit: str | None, in_training: bool = False) -> None:
    """Beside 50%, a bare 0.5 could be either that or half a percent."""
    if unit and unit.endswith("%") and (unclear := np.abs(values) > 0).any():
        raise _clash(int(np.argmax(unclear)), "", unit, in_training)


def column_unit(units: Text, values: Array, known: NumberStyle | None) -> str | None:
    """The one unit of these cells. Bare numbers pass for any but a percentage."""
    if known and known.unit is None:
        return None
    has_unit = np.asarray(pc.not_equal(units, "").fill_null(False)) & ~np.isnan(values)
    unit = (known.unit or "") if known else units[int(np.argmax(has_unit))].as_py() if has_unit.any() else ""
    if (odd := has_unit & np.asarray(pc.not_equal(units, unit).fill_null(False))).any():
        position = int(np.argmax(odd))
        raise _clash(position, units[position].as_py(), unit, in_training=known is None)
    check_bare_numbers(np.where(has_unit, np.nan, values), unit, in_training=known is None)
    return unit
