"""Matching another file's columns to those of the training rows, and reading them as those were read.

Names decide wherever both sides have them. Position counts only where one side has no names to contradict it.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nearlab.errors import InputError
from nearlab.names import find_columns, plain_name
from nearlab.search import is_sparse
from nearlab.tables.column import TEXT, Column, number_column
from nearlab.tables.conventions import column_spellings
from nearlab.tables.missing_codes import refuse_new_codes
from nearlab.tables.schema import Schema
from nearlab.tables.settings import DataSettings
from nearlab.tables.sources import Origin, Source, array_names, array_table, array_values
from nearlab.tables.sparse_rows import like_dense, like_sparse
from nearlab.tables.table import Cells, Table
from nearlab.tables.target import label_text
from nearlab.tables.text import MISSING_WORDS, is_present, label_keys, positions_in, without_words
from nearlab.typing import Array

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})(\D*)", re.DOTALL)
_ADD_NAMES = "Give it a header with the training file's names."


class Training(Protocol):
    """What is needed of the rows that a model was fitted on."""

    @property
    def matrix(self) -> Array: ...
    @property
    def schema(self) -> Schema | None: ...
    @property
    def classes(self) -> tuple[Array, ...] | None: ...
    @property
    def origin(self) -> Origin | None: ...
    @property
    def input_names(self) -> tuple[Any, ...] | None: ...


def is_nameless(training: Training) -> bool:
    """Sparse rows other than text have too many columns to describe each."""
    return training.schema is None and is_sparse(training.matrix)


def schema_of(training: Training) -> Schema:
    if is_nameless(training):
        return Schema(())
    return training.schema or Schema(map(number_column, array_names(training.matrix.shape[1])))


def _origin(training: Training) -> Origin:
    """A model that was fitted in Python, or is of format 1, knows only the columns that it was given."""
    if training.origin:
        return training.origin
    if training.schema is None:
        return Origin("array", tuple(array_names(training.matrix.shape[1])))
    return Origin("table", tuple(map(str, training.input_names or (own.name for own in training.schema.columns))))


def known_values(training: Training) -> set[str]:
    """The training rows' categories and labels, as plain names."""
    columns = training.schema.used if training.schema and not training.schema.is_text else ()
    categories = (word for column in columns for word in column.categories)
    labels = (label for classes in training.classes or () for label in classes.tolist())
    return set(map(plain_name, [*categories, *labels]))


def expecting_text(data: DataSettings, training: Training) -> DataSettings:
    """The settings for a file that is to match the training rows."""
    names = tuple(column.name for column in schema_of(training).used if column.role == TEXT)
    return replace(data, layout=replace(data.layout, text_names=names))


def stored_like(source: Source, training: Training) -> Source:
    """With sparse rows if the training rows are, and else with dense ones."""
    if is_nameless(training):
        return source._replace(matrix=like_sparse(source, training.matrix.shape[1], training.origin))
    if source.matrix is not None and schema_of(training).is_text:
        raise InputError(f"{source.name!r} holds only numbers, but the training rows were text.")
    return like_dense(source, len(_origin(training).columns)) if is_sparse(source.matrix) else source


def numbered_sequences(names: Sequence[str]) -> list[list[int]]:
    """The positions of each run of names such as x0, x1, … or v[1], v[2], …, in the order of their numbers."""
    families: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for position, name in enumerate(names):
        if (found := _NUMBERED.fullmatch(plain_name(name))) and found[1] != "unnamed: ":
            families.setdefault((found[1], found[3]), []).append((int(found[2]), position))
    sequences = []
    for members in map(sorted, families.values()):
        first = members[0][0]
        if first in (0, 1) and [number for number, _ in members] == list(range(first, first + len(members))):
            sequences.append([position for _, position in members])
    return sequences


def _label_share(column: Cells, training: Training) -> float | None:
    """How many of a column's cells are training labels. None if it is empty, or in regression."""
    if not training.classes:
        return None
    words = column.words()
    kept = without_words(words.text, MISSING_WORDS)
    is_label = positions_in(label_keys(kept), label_keys(label_text(training.classes[0]))) >= 0
    present = words.spread(is_present(kept), False)
    return float(words.spread(is_label, False)[present].mean()) if present.any() else None


def _placements(head: Table, order: Sequence[str]) -> list[list[str]]:
    """The ways to lay `order` over the columns. Empty ones at either end may be mere separators."""
    width = len(head.names)
    filled = np.flatnonzero([len(own.words().text) for own in head]) if len(order) < width else [0, width - 1]
    first, last = (filled[0], filled[-1]) if len(filled) else (0, width - 1)
    starts = range(max(last + 1 - len(order), 0), min(first, width - len(order)) + 1)
    return [[*[""] * start, *order, *[""] * (width - start - len(order))] for start in starts]


def _by_position(head: Table, source: str, training: Training, has_target: bool | None) -> list[str]:
    """Names for columns in the training file's order, with or without its target; `has_target` if that is known."""
    origin, used = _origin(training), {column.name for column in schema_of(training).used}
    features = [name for name in origin.columns if name != origin.target]
    with_target = _placements(head, origin.columns) if origin.target and has_target is not False else []
    without_target = _placements(head, features) if not (origin.target and has_target) else []
    if not with_target + without_target:
        needed = f"{len(features)} are needed" + f", or {len(origin.columns)} with the target" * bool(origin.target)
        fix = f" {_ADD_NAMES}" * (origin.kind == "table")
        raise InputError(f"{source!r} has {len(head.names)} columns, but {needed}.{fix}")
    if has_target is None and origin.target:
        at = origin.columns.index(origin.target)
        shares = [_label_share(head.column(names.index(origin.target)), training) for names in with_target]
        with_target = [names for names, share in zip(with_target, shares, strict=True) if share is None or share >= 0.5]
        # A file that lacks one column may have kept the target and lost a column that the model does not use.
        places = {
            at - (position < at) for position, name in enumerate(origin.columns) if name not in {*used, origin.target}
        }
        without_target = [
            names
            for names in without_target
            if all(_cannot_be_target(head.column(names.index(features[place])), training) for place in places)
        ]
    readings = {tuple(name * (name in used) for name in names): names for names in without_target + with_target}
    if len(readings) != 1:
        fix = _ADD_NAMES if origin.kind == "table" else "Give it all the training file's columns, in their order."
        raise InputError(
            f"The {len(head.names)} columns of {source!r} have no names, and it is unclear "
            f"whether the target {origin.target!r} is one of them. {fix}"
        )
    return next(iter(readings.values()))


def _cannot_be_target(column: Cells, training: Training) -> bool:
    return (share := _label_share(column, training)) is not None and share < 1


def _array_as_table(width: int, source: str, training: Training) -> list[str]:
    """Names for an array's columns, where the training rows had names: only a numbered sequence gives an order."""
    origin, used = _origin(training), [column.name for column in schema_of(training).used]
    features = [name for name in origin.columns if name != origin.target]
    if not (training.origin or training.input_names) and set(used) <= set(array_names(width)):
        return array_names(width)  # format 1 does not say that such names are an array's
    sequences = [[features[position] for position in sequence] for sequence in numbered_sequences(features)]
    if (order := next((names for names in sequences if set(used) <= set(names)), None)) is None:
        raise InputError(
            f"{source!r} is an array, but the training columns have names ({_some(used)}), "
            "which are never matched by position. Save the rows as a table with those names."
        )
    if width not in (len(order), len(used)):
        raise InputError(f"{source!r} has {width} columns, but {len(order)} are needed.")
    return order if width == len(order) else [name for name in order if name in set(used)]


def _table_as_array(source: Source, training: Training) -> list[str]:
    """Names for a table's columns, where the training rows had none: only a numbered sequence gives an order."""
    origin, names = _origin(training), list(source.table.names)
    features = [name for name in origin.columns if name != origin.target]
    fitting = [sequence for sequence in numbered_sequences(names) if len(sequence) == len(features)]
    if len(fitting) != 1:
        raise InputError(
            f"{source.name!r} has named columns ({_some(names)}), which are never matched by position, but the "
            f"training rows had no names. Name its {len(features)} features {_some(features)}, or remove its header."
        )
    renamed = dict(zip(fitting[0], features, strict=True))
    return [renamed.get(position, name * (name not in features)) for position, name in enumerate(names)]


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:3])) + ", …" * (len(names) > 3)


def training_names(source: Source, training: Training, labelled: bool = False) -> list[str]:
    """The name in training of each column of the matrix, or else of the table. `labelled` rows have a target."""
    if is_nameless(training):
        return []
    origin, own = _origin(training), list(source.table.names)
    if source.matrix is not None:
        if origin.kind == "table":
            return _array_as_table(source.matrix.shape[1], source.name, training)
        rows = np.asarray(source.matrix[:1000], np.float64)
        head = array_table(rows, array_names(rows.shape[1]), pd.RangeIndex(len(rows)))
        is_apart = labelled or origin.target in own
        return _by_position(head, source.name, training, False if is_apart else None)
    if not source.named and (training.origin or training.input_names or origin.kind == "array"):
        return _by_position(source.table.take(slice(1000)), source.name, training, labelled or None)
    has_the_names = {plain_name(column.name) for column in schema_of(training).used} <= set(map(plain_name, own))
    return (
        own
        if origin.kind == "table" or (origin.kind == "headerless" and has_the_names)
        else _table_as_array(source, training)
    )


class Match:
    """Reads the pieces of one file as the training rows were read."""

    def __init__(
        self,
        training: Training,
        first: Source,
        names: list[str],
        tables: Iterable[Table] | None = None,
        beside: Sequence[Column] = (),
    ) -> None:
        """`names` are from `training_names`, `tables` all the pieces of a table, and `beside` more columns to read."""
        self._training, self.schema, self._names, where = training, schema_of(training), names, repr(first.name)
        self.positions = find_columns([column.name for column in self.schema.used], names, where)
        self._medians: dict[int, float] = {}
        # Semicolons hint at a decimal comma only if the training file, whose marks are known, had none.
        had_semicolons = bool(training.origin and training.origin.semicolons)
        spelling = replace(first.spelling, semicolons=first.spelling.semicolons and not had_semicolons)
        if first.matrix is None:
            pieces = (table.renamed(names) for table in tables or [first.table])
            self.spellings = column_spellings([*self.schema.used, *beside], pieces, spelling, where)
        else:
            self.spellings = column_spellings(beside, [first.table], spelling, where)
            self.spellings |= column_spellings(self.schema.used, [], spelling)

    def encode(self, piece: Source) -> Array:
        """The rows in the columns of the training matrix. NaN marks a missing cell."""
        if piece.matrix is None:
            matrix = self.schema.encode(piece.table.renamed(self._names), self.spellings, repr(piece.name))
            if not (piece.spelling.lists_all_codes or self.schema.is_text):
                refuse_new_codes(self.schema.used, matrix, self._training.matrix)
            return matrix
        if is_sparse(piece.matrix):
            return piece.matrix
        in_order = self.positions == list(range(piece.matrix.shape[1]))
        matrix = piece.matrix if in_order else piece.matrix[:, self.positions]
        if self.schema.is_plain:
            return array_values(matrix, piece.name, piece.spelling, piece.table.rows[0])[0]
        names = [column.name for column in self.schema.used]
        table = array_table(np.asarray(matrix, np.float64), names, piece.table.rows)
        return self.schema.encode(table, self.spellings, repr(piece.name))

    def completed(self, matrix: Array) -> Array:
        """With training medians for missing cells, where the model, fitted on a complete array, has none itself."""
        if self._training.schema or is_sparse(matrix):
            return matrix
        if matrix.dtype.kind != "f" or not (missing := np.isnan(matrix)).any():
            return matrix
        fill = np.zeros(matrix.shape[1])
        for column in np.flatnonzero(missing.any(axis=0)).tolist():
            if column not in self._medians:
                self._medians[column] = float(np.median(np.asarray(self._training.matrix[:, column], np.float64)))
            fill[column] = self._medians[column]
        return np.where(missing, fill, matrix)


def encoded_like(source: Source, training: Training) -> Array:
    """Another file's rows in the columns of `training`."""
    source = stored_like(source, training)
    return Match(training, source, training_names(source, training)).encode(source)
