"""A table as one matrix of numbers and category codes, and the description by which new rows join it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from nearlab.errors import InputError, Remedy
from nearlab.names import find_columns
from nearlab.search import in_pieces, thread_count
from nearlab.tables.column import CATEGORY, NUMBER, TEXT, USED, Column, Typed
from nearlab.tables.conventions import column_spellings
from nearlab.tables.documents import WordCounter, documents, learn_words, with_vocabulary
from nearlab.tables.encoding import as_categories, encode_column, read_cells, read_together, typed_categories
from nearlab.tables.numbers import has_fractions, with_usual_decimal
from nearlab.tables.roles import (
    BESIDE_TEXT,
    EMPTY,
    FREE_TEXT,
    ROW_NUMBER,
    UNCLEAR,
    Texts,
    Unread,
    WholeNumbers,
    reason_to_leave_out,
)
from nearlab.tables.settings import Spelling
from nearlab.tables.table import Cells, Table, Words
from nearlab.typing import Array

_NO_VALUES = np.empty(0)
_WIDE, _CELLS_AT_ONCE = 200, 2**17  # from this many columns on, short ones are read together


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
        self.is_plain = all(c.role == NUMBER and not c.missing and "%" not in (c.unit or "") for c in self.used)
        self._plain_names = [column.name for column in self.used] if self.is_plain else None
        self.is_text = TEXT in self.roles  # then all the used columns are

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self.used[0].categories if self.is_text else ()

    @cached_property
    def _count_words(self) -> WordCounter:
        return WordCounter(self.vocabulary)

    def _documents(self, table: Table, missing: tuple[str, ...] = (), source: str = "X") -> list[str]:
        positions = find_columns([column.name for column in self.used], table.names, source)
        return documents(list(table.select(positions)), self.used[0].missing + missing)

    def _with(self, changed: Iterable[Column]) -> "Schema":
        by_name = {column.name: column for column in changed}
        return Schema(by_name.get(column.name, column) for column in self.columns)

    def encode(self, table: Table, spellings: Mapping[str, Spelling], source: str = "X") -> Array:
        """The used columns, matched by name, as (rows, columns) float64. NaN marks a missing cell.

        Text becomes sparse rows, with a count for each word of the vocabulary.
        """
        if self.is_text:
            return self._count_words(self._documents(table, spellings[self.used[0].name].missing, source))
        pairs = zip(find_columns([column.name for column in self.used], table.names, source), self.used, strict=True)
        return _stack([encode_column(table.column(at), known, spellings[known.name]) for at, known in pairs])

    def encode_frame(self, frame: pd.DataFrame) -> Array:
        if frame.columns.tolist() == self._plain_names:
            values = frame.to_numpy()
            if values.dtype.kind in "iuf" and not np.isinf(values).any():
                return values
        table = Table.of(frame)
        return self.encode(table, column_spellings(self.used, [table], with_usual_decimal(Spelling(), table)))

    def widened(self, frame: pd.DataFrame, encoded: Array) -> "Schema | None":
        """With the words or categories that a frame has, as `encoded` shows, and these lack. None if there are none."""
        table, columns = Table.of(frame), {}
        if self.is_text:
            words = self._count_words.unseen(self._documents(table))
            return self._with(with_vocabulary(self.used, [*self.vocabulary, *words])) if words else None
        for known, codes in zip(self.used, encoded.T, strict=True):
            if known.role == CATEGORY and len(unseen := np.flatnonzero(codes < 0)):
                cells = table.take(unseen).column(find_columns([known.name], table.names)[0])
                new = _type_column(cells, None, Spelling(), True, True, None).column
                columns[known.name] = replace(
                    known,
                    categories=known.categories + new.categories,
                    spelled=(known.spelled or known.categories) + new.spelled,
                )
        return self._with(columns.values()) if columns else None


def _type_column(
    cells: Cells,
    read: Typed | Words | None,
    spelling: Spelling,
    forced: bool,
    categorical: bool,
    nameless_at: int | None,
) -> Typed:
    """`read` is None unless its cells have been read. A column that the user has named is not put to the rules."""
    categorical = categorical or cells.is_declared_categorical
    by_rules = not (forced or categorical)
    if by_rules and (role := reason_to_leave_out(Unread(cells, spelling))):
        return Typed(Column(cells.name, role), _NO_VALUES)
    if isinstance(read := cells.words() if categorical else read or read_cells(cells, spelling), Words):
        categories = as_categories(read, spelling)
        if by_rules and (role := reason_to_leave_out(Texts(cells.name, categories))):
            return Typed(Column(cells.name, role), _NO_VALUES)
        return typed_categories(cells.name, read, categories, spelling)
    column, values = read
    if np.isnan(values[0]) and np.isnan(values).all():
        return Typed(Column(cells.name, EMPTY), _NO_VALUES)
    if by_rules and column.role == NUMBER and not has_fractions(values):
        role = reason_to_leave_out(WholeNumbers(cells.name, values, nameless_at))
        return Typed(replace(column, role=role), values) if role else read
    return read


def type_columns(
    table: Table,
    spelling: Spelling,
    features: Sequence[str] | None = None,
    categorical: Collection[str] = (),
    named: bool = True,
    threads: int | None = None,
) -> list[Typed]:
    """Give each column a role and values.

    `features` names the columns to use, whatever they look like; "*" among them adds the usual ones.
    """
    forced = set(listed := find_columns([name for name in features or () if name != "*"], table.names))
    as_category = set(find_columns(categorical, table.names))
    takes_all = features is None or "*" in features
    wanted = [at for at in range(len(table.names)) if takes_all or at in forced]

    is_wide = len(wanted) >= _WIDE
    step = max(_CELLS_AT_ONCE // len(table), 1)

    def type_some(start: int, stop: int) -> Iterator[Typed]:
        for first in range(start, stop, step):
            positions = wanted[first : min(first + step, stop)]
            columns = [table.column(at) for at in positions]
            reads = read_together(columns, spelling) if is_wide else [None] * len(columns)
            for at, cells, read in zip(positions, columns, reads, strict=True):
                yield _type_column(cells, read, spelling, at in forced, at in as_category, None if named else at)

    # Threads help only where the time goes to long calls, during which Python lets go of its lock.
    has_long_calls = len(table) > 5000 or (is_wide and table.column(wanted[0]).is_text)
    seconds = len(wanted) * len(table) * 3e-8 * has_long_calls
    pieces = in_pieces(lambda *span: list(type_some(*span)), len(wanted), seconds, threads or thread_count(), step)
    typed = [own for piece in pieces for own in piece]
    if len(typed) == 2 and listed == wanted[::-1]:
        typed[1] = Typed(replace(typed[1].column, leads=True), typed[1].values)
    if len(typed) == 1 and typed[0].column.role in (ROW_NUMBER, UNCLEAR):  # alone, it is what the user means
        return [Typed(replace(typed[0].column, role=NUMBER), typed[0].values)]
    if name := next((column.name for column, _ in typed if column.role == UNCLEAR), None):
        raise InputError(
            f"Column {name!r} holds whole numbers that hardly repeat. They could number the samples.",
            Remedy("drop", name, "if they do"),
            Remedy("features", f"*,{name}", "if they measure something"),
        )
    return typed


def read_text(
    table: Table, names: Sequence[str], spelling: Spelling, others: Sequence[Column] | None = None
) -> tuple[Schema, Array]:
    """The named columns as counts of words. The rest are left out, for the reasons in `others` if those are known."""
    cells = list(table.select(sorted(set(find_columns(names, table.names)))))
    vocabulary, counts = learn_words(documents(cells, spelling.missing), cells[0].name)
    columns = with_vocabulary([Column(own.name, TEXT, missing=spelling.missing) for own in cells], vocabulary)
    return Schema(others or [Column(name, BESIDE_TEXT) for name in table.names])._with(columns), counts


def _lone_text(schema: Schema, table: Table, spelling: Spelling, categorical: Collection[str]) -> list[str]:
    """The columns of free text, if there is no other feature. One that was asked for has been read as categories."""
    declared = {table.names[at] for at in find_columns(categorical, table.names)}

    def is_free_text(column: Column) -> bool:
        if column.role != CATEGORY or column.name in declared:
            return False
        cells = table.column(find_columns([column.name], table.names)[0])
        role = reason_to_leave_out(Texts(cells.name, as_categories(cells.words(), spelling)))
        return role == FREE_TEXT and not cells.is_declared_categorical

    if not all(map(is_free_text, schema.used)):
        return []
    return [column.name for column in schema.used or [own for own in schema.columns if own.role == FREE_TEXT]]


def assemble(
    typed: Sequence[Typed], table: Table, spelling: Spelling, categorical: Collection[str] = ()
) -> tuple[Schema, Array]:
    """The schema and the matrix of a table, from its typed columns."""
    schema = Schema(column for column, _ in typed)
    if texts := _lone_text(schema, table, spelling, categorical):
        return read_text(table, texts, spelling, schema.columns)
    if not schema.used:
        reasons = ", ".join(f"{column.name!r} ({column.role})" for column in schema.columns[:8]) or "there are none"
        raise InputError(
            f"No column can serve as a feature: {reasons}.",
            Remedy("features", None, "to the ones to use"),
            Remedy("text", None, "to those that hold words"),
        )
    find_columns([column.name for column in schema.used], table.names)  # a repeated name could not be matched later
    return schema, _stack([values for column, values in typed if column.role in USED])


def read_frame(
    frame: pd.DataFrame, features: Sequence[str] | None, threads: int | None, text: Sequence[str] | None = None
) -> tuple[Schema, Array]:
    """A DataFrame's numbers are taken as they are: none is suspected of standing for a missing value."""
    table = Table.of(frame)
    if text:
        return read_text(table, text, Spelling())
    spelling = with_usual_decimal(Spelling(), table)
    return assemble(type_columns(table, spelling, features, threads=threads), table, spelling)
