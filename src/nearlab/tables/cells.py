"""What a text cell means: a number with its unit, a truth value, a category, or nothing."""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearlab.typing import Array

Text = Any  # a pyarrow array of trimmed strings, null where the cell is empty

MISSING_WORDS = ("na", "n/a", "nan", "null", "#n/a", "<na>", "nat", "?")
NO_NUMBER = (*MISSING_WORDS, "none", "-", "--", "–", "—", ".")  # as categories, these mean something
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$|^[-+]?inf(inity)?$"
_SIGNS = "$€£¥₹%"
_SUFFIX = "[ \u00a0\u202f]?" + r"(\pL[^\s\d]{0,5}|°[CF]?)$"
_OTHER_MARK = {".": ",", ",": "."}


class UnclearCell(Exception):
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

    @property
    def missing_numbers(self) -> list[float]:
        """Codes such as -999, which mean "no value" among stored numbers too."""
        return [float(word) for word in self.missing if re.fullmatch(r"-?\d+(\.\d*)?", word.strip())]


class NumberStyle(NamedTuple):
    """How a column writes its numbers, in the fields of `Column`."""

    decimal: str | None = None
    grouped: bool | None = False
    unit: str | None = ""


def as_strings(column: pd.Series) -> Text:
    """Any objects as `str` writes them."""
    strings = column.astype(object).map(str, na_action="ignore").astype(object)  # pandas retypes an empty column
    return pa.array(strings, pa.large_string(), from_pandas=True)


def as_text(column: pd.Series) -> Text:
    try:
        text = pa.array(column, from_pandas=True).cast(pa.large_string())
    except (pa.ArrowException, OverflowError):  # several types in one column
        text = as_strings(column)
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


def matches(text: Text, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern, ignore_case=True).fill_null(False))


def _spelled_with(decimal: str) -> str:
    mark, group = re.escape(decimal), re.escape(_OTHER_MARK[decimal])
    return rf"^[-+]?([1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}|\d*)({mark}\d*)?(e[-+]?\d+)?$"


def _bare(text: Text) -> Text:
    """Numbers without the currency, spacing and signs that spreadsheets dress them in."""
    text = pc.replace_substring_regex(text, r"[$€£¥₹]|%$", "")
    text = pc.replace_substring_regex(text, "(\\d)[ \u00a0\u202f'’](\\d{3})", r"\1\2")
    text = pc.replace_substring_regex(text, "(\\d)[ \u00a0\u202f'’](\\d{3})", r"\1\2")
    text = pc.replace_substring_regex(pc.utf8_trim_whitespace(text), r"^(?:[−–-]\s*(.*)|\((.*)\)|(.*\d)-)$", r"-\1\2\3")
    return text


def _suffixes(words: Text) -> Text:
    return pc.replace_substring_regex(words, rf"(?s)^.*\d{_SUFFIX}|^.+$", r"\1")


def _split_units(words: Text, any_suffix: bool) -> tuple[Text, Text]:
    """Each cell's bare number, and its unit or "".

    Letters after a number are a unit only if every cell has the same, or with `any_suffix`: 12A and 14C are codes.
    """

    def share_a_suffix(part: Text) -> bool:
        found = _suffixes(part).unique().to_pylist()
        return len(found) == 1 and found != [""]

    present, units = words.drop_null(), pa.repeat(pa.scalar("", words.type), len(words))
    if any_suffix or (share_a_suffix(present[:20]) and share_a_suffix(present)):
        units, words = _suffixes(words), pc.replace_substring_regex(words, rf"(\d){_SUFFIX}", r"\1")
    if matches(words, f"[{_SIGNS}]").any():
        signs = pc.replace_substring_regex(words, f"[^{_SIGNS}]+", "")
        units = pc.binary_join_element_wise(signs, units, pa.scalar("", words.type))
    return _bare(words), units


def _shown_decimal(bare: Text) -> str | None:
    """The mark of most of the cells that can be read in only one way."""
    point, comma, digits = (matches(bare, pattern) for pattern in (_spelled_with("."), _spelled_with(","), r"\d"))
    points, commas = (point & ~comma & digits).sum(), (comma & ~point & digits).sum()
    return None if not points + commas else "." if points >= commas else ","


def clear_decimal(text: Text, spelling: Spelling) -> str | None:
    """The decimal mark of a column that is known to hold numbers, if its cells show one."""
    for part in (text[:100], text):
        marked = without_words(part.filter(matches(part, "[.,]")).unique(), spelling.missing)
        if len(marked) and (mark := _shown_decimal(_split_units(marked, any_suffix=True)[0])):
            return mark
    return None


def with_usual_decimal(spelling: Spelling, frame: pd.DataFrame) -> Spelling:
    """Let the cells that are clear speak for the table."""
    samples = [as_text(column) for _, column in frame.head(2000).items() if is_text(column)]
    if spelling.decimal or not samples:
        return spelling
    if not spelling.semicolons and not matches(pa.concat_arrays(samples), r"\d,\d").any():
        return spelling
    columns = (without_words(sample.unique(), NO_NUMBER + spelling.missing) for sample in samples)
    bare = pa.concat_arrays([_split_units(words, any_suffix=False)[0] for words in columns])
    return replace(spelling, usual_decimal=_shown_decimal(bare.unique()))


def is_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OUS"


def _cast(text: Text) -> Array:
    return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))


def table_decimal(spelling: Spelling) -> str | None:
    """What a column of whole numbers would have used."""
    return spelling.decimal or spelling.usual_decimal or ("," if spelling.semicolons else None)


def _assumed_decimal(spelling: Spelling, known: NumberStyle | None) -> tuple[str, str]:
    """The mark for cells that show none, and the marks that would then leave a cell like 5.250 in doubt."""
    if shown := spelling.decimal or spelling.usual_decimal:
        return shown, ""
    if known is None or known.decimal is None:
        return (",", ".") if spelling.semicolons else (".", ",")
    if known.grouped is None:
        return known.decimal, ""
    if spelling.semicolons and known.decimal == ".":  # the file and the training rows disagree
        return ".", ".,"
    return known.decimal, "" if known.grouped else _OTHER_MARK[known.decimal]


def _unit_clash(position: int, found: str, expected: str, in_training: bool) -> UnclearCell:
    own = f"is in {found!r}" if found else "has no unit"
    if in_training:
        fix = "Correct it, or set data.categorical to the column's name if it holds categories."
        return UnclearCell(position, f"{own}, but other cells are in {expected!r}. {fix}")
    theirs = f"were in {expected!r}" if expected else "had no unit"
    return UnclearCell(position, f"{own}, but the training rows {theirs}. Write the column as they were written.")


def check_bare_numbers(values: Array, known: NumberStyle | None) -> None:
    """Where training had 50%, a bare 0.5 could be either that or half a percent."""
    if known and known.unit and known.unit.endswith("%") and (unclear := np.abs(values) > 0).any():
        raise _unit_clash(int(np.argmax(unclear)), "", known.unit, in_training=False)


def _column_unit(units: Text, values: Array, positions: Array, known: NumberStyle | None) -> str | None:
    """The one unit of these distinct cells. Bare numbers pass for any but a percentage."""
    if known and known.unit is None:
        return None
    has_unit = np.asarray(pc.not_equal(units, "").fill_null(False)) & ~np.isnan(values)
    unit = (known.unit or "") if known else units[int(np.argmax(has_unit))].as_py() if has_unit.any() else ""
    odd = has_unit & np.asarray(pc.not_equal(units, unit).fill_null(False))
    if unit.endswith("%"):
        odd |= ~has_unit & (np.abs(values) > 0)
    if odd.any():
        word = int(np.argmax(odd))
        raise _unit_clash(int(np.argmax(positions == word)), units[word].as_py(), unit, in_training=known is None)
    return unit


def _plain_numbers(text: Text) -> Array | None:
    """The usual case, at the speed of a cast."""
    for attempt in range(2):
        try:
            _cast(text[:50])  # a failing cast would read the whole column first
            return _cast(text)
        except pa.ArrowInvalid:
            text = text if attempt else without_words(text, NO_NUMBER)
    return None


def parse_numbers(text: Text, spelling: Spelling, known: NumberStyle | None = None) -> tuple[Array, Array, NumberStyle]:
    """The numbers, NaN where there is none; which cells hold something else; and how the numbers are written.

    `known` is how the training rows of this column were written.
    """
    text = without_words(text, spelling.missing) if spelling.missing else text
    assumed, doubtful = _assumed_decimal(spelling, known)
    if assumed == "." and "." not in doubtful and (values := _plain_numbers(text)) is not None:
        check_bare_numbers(values, known)
        marked = known is None and any(matches(part, r"\.\d").any() for part in (text[:100], text))
        return values, np.zeros(len(text), bool), NumberStyle("." if marked else table_decimal(spelling))
    words, positions = distinct_cells(text)
    words = without_words(words, NO_NUMBER)
    bare, units = _split_units(words, any_suffix=known is not None and known.unit is not None)
    decimal = spelling.decimal or _shown_decimal(bare)
    if not decimal and doubtful and (unclear := matches(bare, rf"^[-+]?[1-9]\d{{0,2}}[{doubtful}]\d{{3}}$")).any():
        raise UnclearCell(
            int(np.argmax(positions == np.argmax(unclear))),
            "could have a decimal mark or a thousands separator. Set data.decimal=comma or data.decimal=point.",
        )
    decimal = decimal or assumed
    plain = pc.replace_substring(pc.replace_substring(bare, _OTHER_MARK[decimal], ""), ",", ".")
    valid = matches(plain, _PLAIN) & (matches(bare, _spelled_with(decimal)) | matches(bare, "inf"))
    values = _cast(_without(plain, pa.array(~valid))) / np.where(matches(words, "%$"), 100, 1)
    unreadable, style = is_present(words) & ~valid, NumberStyle()
    if not unreadable.any():
        style = NumberStyle(
            decimal if matches(bare, "[.,]").any() else table_decimal(spelling),
            bool(matches(bare, re.escape(_OTHER_MARK[decimal])).any()),
            _column_unit(units, values, positions, known),
        )
    return np.append(values, np.nan)[positions], np.append(unreadable, False)[positions], style


def parse_truths(text: Text, spelling: Spelling, digits: bool = False) -> tuple[Array, Array]:
    """Like `parse_numbers`, for true and false or yes and no; with `digits`, also 1 and 0."""
    words, positions = distinct_cells(text)
    words = pc.utf8_lower(without_words(words, NO_NUMBER + spelling.missing))
    meanings = _TRUTH | ({"1": 1.0, "0": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0} if digits else {})
    found = np.asarray(pc.index_in(words, pa.array(list(meanings), words.type)).fill_null(-1))
    values = np.array([*meanings.values(), np.nan])[found]
    return np.append(values, np.nan)[positions], np.append(is_present(words) & (found < 0), False)[positions]


def has_only_words(text: Text, spelling: Spelling) -> bool:
    """A quick way to rule out numbers, dates and truth values for most columns of categories."""
    if matches(text[:100], r"\d").any():
        return False
    words = text.unique()
    return not matches(words, r"\d|inf").any() and bool(parse_truths(words, spelling)[1].any())


def canonical(words: Text, match_case: bool = False) -> Text:
    """What two spellings of one category share: 1.0 is 1, and case counts only in codes of one or two letters."""
    words = pa.array(words.to_pandas().str.normalize("NFKC"), words.type) if len(words) < 100_000 else words
    words = pc.replace_substring_regex(words, r"\s+", " ")
    words = pc.replace_substring_regex(words, r"^(-?\d+)[.,]0{1,2}$", r"\1")
    lowered = words if match_case else pc.utf8_lower(words)
    return pc.if_else(pc.or_(pc.greater(pc.utf8_length(words), 2), pc.equal(lowered, "no")), lowered, words)
