"""One column's cells as numbers: for training, and for new rows as training read them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearlab.errors import Remedy
from nearlab.search import LARGEST_VALUE
from nearlab.tables.column import BOOLEAN, CATEGORY, DATE, NUMBER, Column, NumberStyle, Typed, number_column
from nearlab.tables.dates import parse_dates, seconds_of
from nearlab.tables.numbers import has_fractions, parse_numbers, parse_truths, plain_numbers
from nearlab.tables.settings import Spelling
from nearlab.tables.table import CONVERT, Cells, UnclearWord, Words
from nearlab.tables.text import (
    MISSING_WORDS,
    Text,
    canonical,
    contains,
    is_present,
    label_keys,
    matches,
    positions_in,
    without_final_stop,
    without_words,
)
from nearlab.tables.units import AS_CATEGORIES, check_bare_numbers
from nearlab.typing import Array

_NUMBER_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal")  # as pandas names them
_STRAY_WORDS = 10
_MAY_BE_A_NUMBER = re.compile(r"\s*[-+]?\d*[.,]?\d*([eE][-+]?\d+)?\s*")
_CORRECT = "correct it", Remedy("missing", None, "to that text to count it as missing", CONVERT)


class _Reading(NamedTuple):
    """An attempt to read a column in one role."""

    column: Column
    values: Array
    unreadable: Array  # by row
    strays: Text  # the distinct words of those rows

    @property
    def is_spoilt(self) -> bool:
        """The column has that role, but for some cells: it does not just hold categories that start with digits."""
        n_read, n_unread, n_strays = (~np.isnan(self.values)).sum(), self.unreadable.sum(), len(self.strays)
        mostly_read = n_read >= n_unread and (n_strays <= _STRAY_WORDS or n_read > 10 * n_unread)
        many_values = n_strays <= 2 and len(pd.unique(self.values)) > 2 * _STRAY_WORDS
        return bool(mostly_read or many_values or (n_read and matches(self.strays, "^[<>~≤≥]").all()))

    def stray_error(self, cells: Cells, *remedies: Remedy) -> Exception:
        reason = f"is not a {self.column.role}, unlike the rest."
        return cells.error(int(np.argmax(self.unreadable)), reason, *_CORRECT, *remedies)


@contextmanager
def _naming_cells(cells: Cells, words: Words | None = None) -> Iterator[None]:
    """Without `words`, positions are those of rows."""
    try:
        yield
    except UnclearWord as unclear:
        row = unclear.position if words is None else int(np.argmax(words.positions == unclear.position))
        raise cells.error(row, unclear.reason, *unclear.remedies) from None


def stored_values(cells: Cells) -> tuple[str, Array] | None:
    """The role and values of a column that is not text, and so has no spelling."""
    if not isinstance(column := cells.stored, pd.Series):
        return None
    if column.dtype.kind == "M":
        return DATE, seconds_of(column)
    if column.dtype.kind == "m":
        return NUMBER, column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "biuf" or pd.api.types.infer_dtype(column) in _NUMBER_OBJECTS:
        return BOOLEAN if column.dtype.kind == "b" else NUMBER, column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind == "c":
        raise cells.error(0, "is a complex number.")
    return None


def _largest(values: Array) -> float:
    return max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0))


def _checked(cells: Cells, values: Array, spelling: Spelling) -> Array:
    for code in spelling.missing_numbers:
        values = np.where(values == code, np.nan, values)
    if _largest(values) > LARGEST_VALUE:
        raise cells.error(int(np.argmax(np.abs(values) > LARGEST_VALUE)), "is not a finite number.", *_CORRECT)
    return values


def _read_numbers(cells: Cells, words: Words, spelling: Spelling, known: Column | None) -> _Reading:
    written, stored = cells.split()
    words = words if stored is None else written.words()
    with _naming_cells(cells, words):
        values, unreadable, style = parse_numbers(words.text, spelling, known.style if known else None, stored)
    values = words.spread(values, np.nan)
    if stored is not None:
        with _naming_cells(cells):
            check_bare_numbers(stored, known.unit if known else style.unit, in_training=known is None)
        values = np.where(np.isnan(stored), values, stored)
        style = style._replace(decimal=style.decimal or ("." if has_fractions(stored) else None))
    column = number_column(cells.name, style, spelling.missing)
    return _Reading(column, values, words.spread(unreadable, False), words.text.filter(unreadable))


def _read_as(role: str, cells: Cells, words: Words, spelling: Spelling, known: Column | None = None) -> _Reading:
    if role == NUMBER:
        return _read_numbers(cells, words, spelling, known)
    column = Column(cells.name, role, missing=spelling.missing)
    if role == DATE:
        with _naming_cells(cells, words):
            values, unreadable, dayfirst = parse_dates(words.text, spelling, known)
        column = replace(column, dayfirst=dayfirst)
    else:
        values, unreadable = parse_truths(words.text, spelling, digits=known is not None)
    return _Reading(
        column, words.spread(values, np.nan), words.spread(unreadable, False), words.text.filter(unreadable)
    )


def _plain(cells: Cells, spelling: Spelling, known: NumberStyle | None) -> tuple[Array, NumberStyle] | None:
    return plain_numbers(cells.strings(), spelling, known) if cells.split()[1] is None else None


def read_cells(cells: Cells, spelling: Spelling) -> Typed | Words:
    """Numbers, dates or truth values, if the column holds those; else its words."""
    if stored := stored_values(cells):
        role, values = stored[0], _checked(cells, stored[1], spelling)
        if role != NUMBER:
            return Typed(Column(cells.name, role, missing=spelling.missing), values)
        style = NumberStyle("." if has_fractions(values) else spelling.table_decimal)
        return Typed(number_column(cells.name, style, spelling.missing), values)
    if plain := _plain(cells, spelling, None):
        return Typed(number_column(cells.name, plain[1], spelling.missing), _checked(cells, plain[0], spelling))
    words = cells.words()
    has_digits = any(matches(part, r"\d|inf").any() for part in (words.text[:100], words.text))
    if not has_digits and parse_truths(words.text, spelling)[1].any():
        return words
    for role in (NUMBER, DATE, BOOLEAN):
        reading = _read_as(role, cells, words, spelling)
        if not len(reading.strays):
            return Typed(reading.column, _checked(cells, reading.values, spelling))
        if role != BOOLEAN and reading.is_spoilt:
            raise reading.stray_error(cells, AS_CATEGORIES)
    return words


def read_together(columns: Sequence[Cells], spelling: Spelling) -> list[Typed | Words | None]:
    """What `read_cells` gives for short columns of bare numbers, from one cast of them all. None for the others."""
    results: list[Typed | Words | None] = [None] * len(columns)
    texts = {at: own.stored for at, own in enumerate(columns) if isinstance(own.stored, pa.ChunkedArray)}
    texts = {at: text for at, text in texts.items() if _MAY_BE_A_NUMBER.fullmatch(text[0].as_py() or "")}
    if not texts or spelling.missing:
        return results
    joined = pa.concat_arrays([chunk for text in texts.values() for chunk in text.chunks])
    if not (plain := plain_numbers(joined, spelling, None)) or _largest(plain[0]) > LARGEST_VALUE:
        return results
    marked, unmarked = plain[1], NumberStyle(spelling.table_decimal)
    for (at, text), values in zip(texts.items(), plain[0].reshape(len(texts), -1), strict=True):
        is_marked = marked != unmarked and contains(text, marked.decimal or ".")
        results[at] = Typed(number_column(columns[at].name, marked if is_marked else unmarked), values)
    return results


def read_numbers(cells: Cells, spelling: Spelling) -> Typed | None:
    """None if the column holds something else."""
    typed = None if cells.is_declared_categorical else read_cells(cells, spelling)
    return typed if isinstance(typed, Typed) and typed.column.role == NUMBER else None


def _category_text(words: Words, spelling: Spelling) -> Text:
    return without_words(words.text, MISSING_WORDS + spelling.missing)


def as_categories(words: Words, spelling: Spelling) -> Words:
    """Each word as its category, or null. A final full stop goes only if the word also occurs without one."""
    text = _category_text(words, spelling)
    own, stopless = canonical(text), label_keys(text)
    return words._replace(text=pc.if_else(pa.array(positions_in(stopless, own) >= 0), stopless, own))


def _codes(words: Words, spellings: Sequence[Text], categories: Sequence[str]) -> Array:
    """NaN where the cell is empty, and −1 where none of its spellings is a category."""
    codes = np.full(len(words.text), -1)
    for text in spellings:
        codes = np.where(codes < 0, positions_in(text, categories), codes)
    return words.spread(np.where(is_present(spellings[0]), codes, np.nan), np.nan)


def typed_categories(name: str, words: Words, categories: Words, spelling: Spelling) -> Typed:
    """For words and the result of `as_categories` on them."""
    names = tuple(categories.text.drop_null().unique().sort().to_pylist())
    spelled = words.text.take(positions_in(pa.array(names, categories.text.type), categories.text)).to_pylist()
    column = Column(name, CATEGORY, names, missing=spelling.missing, spelled=tuple(spelled))
    return Typed(column, _codes(categories, [categories.text], names))


def encode_column(cells: Cells, known: Column, spelling: Spelling) -> Array:
    """New cells of a fitted column, in its spelling from `column_spellings`."""
    if known.role == CATEGORY:
        text = _category_text(words := cells.words(), spelling)
        stopless = without_final_stop(text)
        stopped = pc.replace_substring_regex(stopless, "(.)$", r"\1.")
        return _codes(words, [canonical(own) for own in (text, stopless, stopped)], known.categories)
    stored = stored_values(cells)
    if stored and ((stored[0] == DATE) == (known.role == DATE) or np.isnan(stored[1]).all()):
        bare = stored[1]
    elif known.role == NUMBER and (plain := _plain(cells, spelling, known.style)):
        bare = plain[0]
    else:
        reading = _read_as(known.role, cells, cells.words(), spelling, known)
        if len(reading.strays):
            raise reading.stray_error(cells)
        return _checked(cells, reading.values, spelling)
    values = _checked(cells, bare, spelling)
    with _naming_cells(cells):
        check_bare_numbers(values, known.unit)
    return values
