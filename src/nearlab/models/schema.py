"""The role of each column, and a table as one matrix of numbers and category codes."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearlab.errors import InputError
from nearlab.models import cells
from nearlab.models.cells import AmbiguousCell, Spelling
from nearlab.models.preprocessing import BOOLEAN, CATEGORY, DATE, NUMBER
from nearlab.names import find_columns
from nearlab.search.arrays import LARGEST_VALUE
from nearlab.search.kernels.jit import Array
from nearlab.search.threads import in_pieces, thread_count

USED = (NUMBER, BOOLEAN, DATE, CATEGORY)
_IDENTIFIER_NAMES = {"id", "uuid", "guid", "identifier", "rowid", "rownames"}
_COUNTER_NAMES = {"number", "no", "nr", "num", ""}  # as the last word; the last stands for a column without a name
_NAMELESS = (["unnamed"], ["index"], ["idx"], ["row"], ["key"])
_TEXT_NAMES = {"comment", "comments", "note", "notes", "remark", "remarks", "description"}
_STRAY_WORDS = 10


@dataclass(frozen=True)
class Column:
    name: str
    role: str  # one of USED, or why the column is left out
    categories: tuple[str, ...] = ()
    dayfirst: bool | None = None
    decimal: str | None = None  # None if nothing in the fitted table showed a mark
    missing: tuple[str, ...] = ()  # as the user gave them
    grouped: bool | None = None  # whether its numbers had thousands separators; None in a model of format 1
    unit: str | None = None  # "kg", "$" or "%"; "" for bare numbers; None in a model of format 1


def cell_error(column: pd.Series, position: int, reason: str) -> InputError:
    """`column.index` holds the rows' numbers, and its name says what they count."""
    place = f"{column.index.name or 'row'} {column.index[position]}"
    return InputError(f"Column {str(column.name)!r}, {place}: {str(column.iloc[position])!r} {reason}")


def _last_word(name: str) -> str:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return "" if words in _NAMELESS or not name.strip("# ") else words[-1] if words else name


def _number_role(name: str, values: Array) -> str:
    head = values[:100][~np.isnan(values[:100])]
    if (head != np.rint(head)).any():
        return NUMBER
    word = _last_word(name)
    if word in _IDENTIFIER_NAMES and np.nanmax(values) - np.nanmin(values) > 1:
        return "identifier"
    counts_up = (np.diff(values) == 1).sum() >= 0.9 * (len(values) - 1)
    spans_the_rows = np.nanmax(values) - np.nanmin(values) == len(values) - 1 and np.nanmin(values) in (0, 1)
    if not (word in _COUNTER_NAMES or counts_up or spans_the_rows):
        return NUMBER
    distinct = len(pd.unique(values))
    if word in _COUNTER_NAMES and distinct >= max(0.9 * len(values), 3):
        return "row number" if counts_up else "identifier"
    from_the_start = counts_up and (
        (np.nanmin(values) in (0, 1) and distinct > 60) or word in _COUNTER_NAMES
    )  # not hours
    if distinct >= 20 and (
        distinct == len(values) * spans_the_rows or (from_the_start and 4 * distinct >= len(values))
    ):
        return "row number"
    return NUMBER


def _text_role(name: str, words: cells.Text, n_present: int) -> str:
    distinct, word = len(words), _last_word(name)
    if distinct <= 1:
        return "constant" if distinct else "empty"
    wordy = pc.mean(pc.count_substring(words, " ")).as_py() >= 3
    if (word in _TEXT_NAMES or (wordy and distinct > 5)) and distinct > n_present / 10:
        return "free text"
    numbered = distinct > max(20, n_present / 20) and pc.all(pc.match_substring_regex(words, r"\d")).as_py()
    if (word in _IDENTIFIER_NAMES and distinct > 2) or numbered or distinct > max(n_present / 2, 8):
        return "identifier"
    return CATEGORY


def _typed_values(column: pd.Series) -> tuple[str, Array] | None:
    if column.dtype.kind == "M":
        return DATE, cells.seconds_of(column)
    if column.dtype.kind == "m":
        return NUMBER, column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "biuf":
        return BOOLEAN if column.dtype.kind == "b" else NUMBER, column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind == "c":
        raise cell_error(column, 0, "is a complex number.")
    return None


def _parse(column: pd.Series, text: cells.Text, role: str, spelling: Spelling, known: Column | None) -> tuple[Any, ...]:
    """Values, unreadable cells and the order of dates."""
    try:
        if role == DATE:
            return cells.parse_dates(text, spelling, known.dayfirst if known else None)
        if role == BOOLEAN:
            return *cells.parse_truths(text, spelling, digits=known is not None), None
        return *cells.parse_numbers(text, spelling), None
    except AmbiguousCell as unclear:
        raise cell_error(column, unclear.position, str(unclear)) from None


def _stray_error(column: pd.Series, unreadable: Array, role: str, may_be_category: bool) -> InputError:
    fix = "Correct it, or set data.missing to that text to count it as missing"
    fix += ", or data.categorical to the column's name if it holds categories." if may_be_category else "."
    return cell_error(column, int(np.argmax(unreadable)), f"is not a {role}, unlike the rest. {fix}")


def _checked(column: pd.Series, values: Array, spelling: Spelling) -> Array:
    for word in spelling.missing:
        if re.fullmatch(r"-?\d+(\.\d*)?", word):
            values = np.where(values == float(word), np.nan, values)
    if max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) > LARGEST_VALUE:
        reason = "is not a finite number. Correct it, or set data.missing to that text to count it as missing."
        raise cell_error(column, int(np.argmax(np.abs(values) > LARGEST_VALUE)), reason)
    return values


def _category_words(text: cells.Text, spelling: Spelling) -> tuple[cells.Text, Array]:
    words, positions = cells.distinct_cells(text)
    return cells.canonical(cells.without_words(words, cells.MISSING_WORDS + spelling.missing)), positions


def _category_codes(words: cells.Text, positions: Array, categories: Sequence[str]) -> Array:
    """NaN where the cell is empty, and −1 where its category is unknown."""
    codes = np.asarray(pc.index_in(words, pa.array(categories, words.type)).fill_null(-1))
    return np.append(np.where(cells.is_present(words), codes, np.nan), np.nan)[positions]


def read_measure(column: pd.Series, spelling: Spelling) -> tuple[str, Array, bool | None] | None:
    """A column's role, values and order of dates, if it holds numbers, dates or truth values."""
    if typed := _typed_values(column):
        return typed[0], _checked(column, typed[1], spelling), None
    text = cells.as_text(column)
    if cells.has_only_words(text, spelling):
        return None
    for role in (NUMBER, DATE, BOOLEAN):
        values, unreadable, dayfirst = _parse(column, text, role, spelling, None)
        if not unreadable.any():
            return role, _checked(column, values, spelling), dayfirst
        n_read, strays = (~np.isnan(values)).sum(), len(text.filter(unreadable).unique())
        many_numbers = len(pd.unique(values)) > 2 * _STRAY_WORDS and strays <= 2
        few_strays = strays <= _STRAY_WORDS or n_read > 10 * unreadable.sum()
        censored = n_read and pc.all(pc.match_substring_regex(text.filter(unreadable), r"^[<>~≤≥]")).as_py()
        if role != BOOLEAN and ((n_read >= unreadable.sum() and few_strays) or many_numbers or censored):
            raise _stray_error(column, unreadable, role, may_be_category=True)
    return None


def _infer(column: pd.Series, spelling: Spelling, forced: bool, categorical: bool) -> tuple[Column, Array | None]:
    name = str(column.name)
    categorical = categorical or isinstance(column.dtype, pd.CategoricalDtype)
    if not (forced or categorical) and _last_word(name) in _IDENTIFIER_NAMES and column.head(1000).nunique() > 3:
        return Column(name, "identifier"), None  # whatever mix of digits and letters it holds
    if not categorical and (measure := read_measure(column, spelling)):
        role, values, dayfirst = measure
        if np.isnan(values[0]) and np.isnan(values).all():
            return Column(name, "empty"), None
        role = _number_role(name, values) if role == NUMBER and not forced else role
        return Column(name, role, (), dayfirst, spelling.decimal, spelling.missing), values
    words, positions = _category_words(cells.as_text(column), spelling)
    distinct = words.drop_null().unique()
    n_present = int(np.append(cells.is_present(words), False)[positions].sum())
    if not (forced or categorical) and (role := _text_role(name, distinct, n_present)) != CATEGORY:
        return Column(name, role), None
    categories = tuple(distinct.sort().to_pylist())
    return Column(name, CATEGORY, categories, missing=spelling.missing), _category_codes(words, positions, categories)


def _encode(column: pd.Series, known: Column, spelling: Spelling) -> Array:
    usual = spelling.usual_decimal or known.decimal
    spelling = replace(spelling, missing=spelling.missing + known.missing, usual_decimal=usual)
    if known.role == CATEGORY:
        return _category_codes(*_category_words(cells.as_text(column), spelling), known.categories)
    if (typed := _typed_values(column)) and ((typed[0] == DATE) == (known.role == DATE) or column.isna().all()):
        return _checked(column, typed[1], spelling)
    values, unreadable, _ = _parse(column, cells.as_text(column), known.role, spelling, known)
    if unreadable.any():
        raise _stray_error(column, unreadable, known.role, may_be_category=False)
    return _checked(column, values, spelling)


def _stack(columns: list[Array]) -> Array:
    out = np.empty((len(columns[0]), len(columns)))

    def fill(start: int, stop: int) -> None:
        for base in range(start, stop, 4096):  # strided writes stay in the cache
            rows = slice(base, min(base + 4096, stop))
            for position, values in enumerate(columns):
                out[rows, position] = values[rows]

    in_pieces(fill, len(out), out.size * 2e-9 * (len(out) > 50_000), thread_count())
    return out


class Schema:
    """The columns of the table that a model was fitted on, those left out included."""

    def __init__(self, columns: Iterable[Column]) -> None:
        self.columns = tuple(columns)
        self.used = tuple(column for column in self.columns if column.role in USED)
        self.roles = tuple(column.role for column in self.used)
        self.is_plain = all(column.role == NUMBER and not column.missing for column in self.used)
        self._plain_names = [column.name for column in self.used] if self.is_plain else None

    def encode(self, frame: pd.DataFrame, spelling: Spelling | None = None, source: str = "X") -> Array:
        """The used columns, matched by name, as (rows, columns) float64. NaN marks a missing cell."""
        if spelling is None and frame.columns.tolist() == self._plain_names:
            values = frame.to_numpy()
            if values.dtype.kind in "iuf" and not np.isinf(values).any():
                return values
        spelling = spelling or cells.with_usual_decimal(Spelling(), frame)
        positions = find_columns([column.name for column in self.used], frame.columns.tolist(), source)
        pairs = zip(positions, self.used, strict=True)
        return _stack([_encode(frame.iloc[:, position], known, spelling) for position, known in pairs])


def infer_schema(
    frame: pd.DataFrame,
    spelling: Spelling,
    features: Sequence[str] | None = None,
    categorical: Collection[str] = (),
    threads: int | None = None,
) -> tuple[Schema, Array]:
    """Give each column a role, and encode the table.

    `features` names the columns to use, whatever they look like; "*" among them adds the usual ones.
    """
    names = [str(name) for name in frame.columns]
    forced = set(find_columns([name for name in features or () if name != "*"], names))
    as_category = set(find_columns(categorical, names))
    wanted = [p for p in range(len(names)) if features is None or "*" in features or p in forced]
    series = [frame.iloc[:, position] for position in wanted]

    def infer(start: int, stop: int) -> list[tuple[Column, Array | None]]:
        pairs = zip(wanted[start:stop], series[start:stop], strict=True)
        return [_infer(column, spelling, position in forced, position in as_category) for position, column in pairs]

    seconds = len(wanted) * len(frame) * 3e-8 if len(frame) > 5000 else 0.0
    inferred = [pair for piece in in_pieces(infer, len(wanted), seconds, threads or thread_count()) for pair in piece]
    if len(inferred) == 1 and inferred[0][0].role == "row number":  # alone, it is what the user means
        inferred = [(Column(names[wanted[0]], NUMBER), inferred[0][1])]
    schema = Schema(column for column, _ in inferred)
    if not schema.used:
        reasons = ", ".join(f"{column.name!r} ({column.role})" for column in schema.columns[:8]) or "there are none"
        raise InputError(f"No column can serve as a feature: {reasons}. Name the ones to use in data.features.")
    find_columns([column.name for column in schema.used], names)  # a repeated name could not be matched later
    return schema, _stack([values for column, values in inferred if column.role in USED and values is not None])
