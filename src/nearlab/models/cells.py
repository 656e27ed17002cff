"""What a text cell means: a number, a date, a truth value, or nothing."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearlab.search.kernels.jit import Array

Text = Any  # a pyarrow array of trimmed strings, null where the cell is empty

MISSING_WORDS = ("na", "n/a", "nan", "null", "#n/a", "<na>", "nat", "?")
_NO_NUMBER = (*MISSING_WORDS, "none", "-", "--", "–", "—", ".")  # as categories, these mean something
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$|^[-+]?inf(inity)?$"
_AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_TIME = r"([ T,]+\d{1,2}:\d\d.*)?$"
_YEAR_FIRST = r"^(19|20)\d\d-(0[1-9]|1[0-2])$|^\d{4}[-/.]\d{1,2}[-/.]\d{1,2}" + _TIME
_YEAR_LAST = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](?:\d{4}|\d\d)" + _TIME
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(st|nd|rd|th|\.)?"
_NAMED_MONTH = rf"^([a-z]+day,? |[a-z]{{3}}, )?({_DAY}[- ]{_MONTH}|{_MONTH}[- ]{_DAY}),?[- ](\d{{4}}|\d\d){_TIME}"


class AmbiguousCell(Exception):
    def __init__(self, position: int, reason: str) -> None:
        super().__init__(reason)
        self.position = position


@dataclass(frozen=True)
class Spelling:
    """How a table writes its cells. None lets the cells themselves decide."""

    decimal: str | None = None
    dayfirst: bool | None = None
    missing: tuple[str, ...] = ()  # besides the usual words
    usual_decimal: str | None = None  # decides for a column that cannot, such as one holding only 1,234
    semicolons: bool = False  # they separate cells where the comma is a decimal mark


def as_text(column: pd.Series) -> Text:
    try:
        text = pa.array(column, from_pandas=True).cast(pa.large_string())
    except (pa.ArrowException, OverflowError):  # several types in one column
        text = pa.array(column.map(str, na_action="ignore").astype("str"), pa.large_string())
    text = pc.utf8_trim_whitespace(text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text)
    return _without(text, pc.equal(text, ""))


def _without(text: Text, dropped: Any) -> Text:
    return pc.if_else(dropped, None, text) if pc.any(dropped).as_py() else text


def without_words(text: Text, words: tuple[str, ...]) -> Text:
    lowered = pa.array([word.strip().lower() for word in words], text.type)
    return _without(text, pc.is_in(pc.utf8_lower(text), lowered))


def is_present(text: Text) -> Array:
    return np.asarray(text.is_valid())


def distinct_cells(text: Text) -> tuple[Text, Array]:
    """The distinct values, and each cell's position among them: −1 where it is empty."""
    encoded = text.dictionary_encode()
    return encoded.dictionary, np.asarray(encoded.indices.fill_null(-1))


def _matches(text: Text, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern, ignore_case=True).fill_null(False))


def _spelled_with(decimal: str) -> str:
    mark, group = re.escape(decimal), re.escape("." if decimal == "," else ",")
    return rf"^[-+]?([1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}|\d*)({mark}\d*)?(e[-+]?\d+)?$"


def _bare(text: Text) -> Text:
    """Numbers without the currency, spacing and signs that spreadsheets dress them in."""
    text = pc.replace_substring_regex(text, r"[$€£¥₹]|%$", "")
    text = pc.replace_substring_regex(text, "(\\d)[ \u00a0\u202f'’](\\d{3})", r"\1\2")
    text = pc.replace_substring_regex(text, "(\\d)[ \u00a0\u202f'’](\\d{3})", r"\1\2")
    text = pc.replace_substring_regex(pc.utf8_trim_whitespace(text), r"^(?:[−–-]\s*(.*)|\((.*)\)|(.*\d)-)$", r"-\1\2\3")
    return text


def _without_unit(words: Text) -> Text:
    """12 kg is a number, if every cell has the same unit."""
    found = re.fullmatch(
        r"[-+]?[\d.,]*\d( ?[^\W\d][^\s\d]{0,5}| ?°[CF]?)", next(iter(words.drop_null()[:1].to_pylist()), "")
    )
    if found and pc.all(pc.ends_with(words, found[1])).as_py():
        return pc.utf8_slice_codeunits(words, 0, -len(found[1]))
    return words


def _decimal_votes(bare: Text) -> dict[str, int]:
    """How many cells can be read only with a decimal point, and how many only with a comma."""
    point, comma, digits = (_matches(bare, pattern) for pattern in (_spelled_with("."), _spelled_with(","), r"\d"))
    return {".": int((point & ~comma & digits).sum()), ",": int((comma & ~point & digits).sum())}


def with_usual_decimal(spelling: Spelling, frame: pd.DataFrame) -> Spelling:
    """Let the cells that are clear speak for the table."""
    samples = [as_text(column) for _, column in frame.head(2000).items() if is_text(column)]
    if spelling.decimal or not samples:
        return spelling
    cells = pa.concat_arrays(samples)
    if not spelling.semicolons and not pc.any(pc.match_substring(cells, ",")).as_py():
        return spelling
    votes = _decimal_votes(_bare(cells.unique()))
    return replace(spelling, usual_decimal=max(votes, key=votes.__getitem__)) if any(votes.values()) else spelling


def is_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OUS"


def _cast(text: Text) -> Array:
    return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))


def parse_numbers(text: Text, spelling: Spelling) -> tuple[Array, Array]:
    """The numbers, NaN where there is none, and which cells hold something else."""
    text = without_words(text, spelling.missing) if spelling.missing else text
    if (spelling.decimal or spelling.usual_decimal or ("," if spelling.semicolons else ".")) == ".":
        for attempt in range(2):
            try:
                _cast(text[:50])  # a failing cast would read the whole column first
                return _cast(text), np.zeros(len(text), bool)
            except pa.ArrowInvalid:
                text = text if attempt else without_words(text, _NO_NUMBER)
    words, positions = distinct_cells(text)
    words = without_words(words, _NO_NUMBER)
    bare = _bare(_without_unit(words))
    votes = _decimal_votes(bare)
    decimal = spelling.decimal or (max(votes, key=votes.__getitem__) if any(votes.values()) else None)
    decimal = decimal or spelling.usual_decimal
    if (
        decimal is None
        and (unclear := _matches(bare, _AMBIGUOUS) & _matches(bare, r"\." if spelling.semicolons else ",")).any()
    ):
        raise AmbiguousCell(
            int(np.argmax(positions == np.argmax(unclear))),
            "could have a decimal mark or a thousands separator. Set data.decimal=comma or data.decimal=point.",
        )
    decimal = decimal or ("," if spelling.semicolons else ".")
    plain = pc.replace_substring(pc.replace_substring(bare, "." if decimal == "," else ",", ""), ",", ".")
    valid = _matches(plain, _PLAIN) & (_matches(bare, _spelled_with(decimal)) | _matches(bare, "inf"))
    values = _cast(_without(plain, pa.array(~valid))) / np.where(_matches(words, "%$"), 100, 1)
    return np.append(values, np.nan)[positions], np.append(is_present(words) & ~valid, False)[positions]


def parse_truths(text: Text, spelling: Spelling, digits: bool = False) -> tuple[Array, Array]:
    """Like `parse_numbers`, for true and false or yes and no; with `digits`, also 1 and 0."""
    words, positions = distinct_cells(text)
    words = pc.utf8_lower(without_words(words, _NO_NUMBER + spelling.missing))
    meanings = _TRUTH | ({"1": 1.0, "0": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0} if digits else {})
    found = np.asarray(pc.index_in(words, pa.array(list(meanings), words.type)).fill_null(-1))
    values = np.array([*meanings.values(), np.nan])[found]
    return np.append(values, np.nan)[positions], np.append(is_present(words) & (found < 0), False)[positions]


def has_only_words(text: Text, spelling: Spelling) -> bool:
    """A quick way to rule out numbers, dates and truth values for most columns of categories."""
    if _matches(text[:100], r"\d").any():
        return False
    words = text.unique()
    return not _matches(words, r"\d|inf").any() and bool(parse_truths(words, spelling)[1].any())


def seconds_of(dates: Any) -> Array:
    return np.asarray((pd.to_datetime(dates, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(1, "s"))


def _day_comes_first(words: pd.Series, usual: bool | None) -> bool | None:
    """None if the dates differ by the order of day and month, and nothing shows which it is."""
    parts = words.str.extract(_YEAR_LAST)
    left, right = parts[0].astype(int), parts[2].astype(int)
    if (left > 12).any() or (right > 12).any():
        return bool((left > 12).sum() >= (right > 12).sum())
    return True if (parts[1] == ".").all() or (left == right).all() else usual


def parse_dates(text: Text, spelling: Spelling, usual: bool | None = None) -> tuple[Array, Array, bool | None]:
    """Like `parse_numbers`, in seconds since 1970 UTC. Also returns whether the day came first."""
    words, positions = distinct_cells(text)
    words = without_words(words, _NO_NUMBER + spelling.missing)
    series, values, dayfirst = words.to_pandas(), np.full(len(words) + 1, np.nan), spelling.dayfirst
    for pattern in (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH):
        chosen = np.flatnonzero(_matches(words, pattern))
        if not len(chosen):
            continue
        dates = series.iloc[chosen]
        if pattern == _YEAR_LAST:
            dayfirst = _day_comes_first(dates, usual) if dayfirst is None else dayfirst
            if dayfirst is None:
                reason = "could be day/month or month/day. Set data.dayfirst=true or data.dayfirst=false."
                raise AmbiguousCell(int(np.argmax(positions == chosen[0])), reason)
            # Spelled out as ISO, a date that contradicts the order fails and is not quietly swapped.
            dates = dates.str.replace(r"^(\d+.\d+.)(69|[7-9]\d)\b", r"\1§19\2", regex=True)
            dates = dates.str.replace(r"^(\d+.\d+.)(\d\d)\b", r"\1§20\2", regex=True).str.replace("§", "")
            dates = dates.str.replace(r"^(\d+).(\d+).(\d+),?", r"\3-\2-\1" if dayfirst else r"\3-\1-\2", regex=True)
        values[chosen] = seconds_of(pd.to_datetime(dates, format="ISO8601", errors="coerce", utc=True))
        other = np.isnan(values[chosen]) & ((pattern == _NAMED_MONTH) | dates.str.contains(":").to_numpy())
        values[chosen[other]] = seconds_of(pd.to_datetime(dates[other], format="mixed", errors="coerce", utc=True))
    unreadable = np.append(is_present(words), False) & np.isnan(values)
    return values[positions], unreadable[positions], dayfirst


def canonical(words: Text, match_case: bool = False) -> Text:
    """What two spellings of one category share: 1.0 is 1, and case counts only in codes of one or two letters."""
    words = pa.array(words.to_pandas().str.normalize("NFKC"), words.type) if len(words) < 100_000 else words
    words = pc.replace_substring_regex(words, r"\s+", " ")
    words = pc.replace_substring_regex(words, r"^(-?\d+)[.,]0{1,2}$", r"\1")
    lowered = words if match_case else pc.utf8_lower(words)
    return pc.if_else(pc.or_(pc.greater(pc.utf8_length(words), 2), pc.equal(lowered, "no")), lowered, words)
