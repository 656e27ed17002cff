"""Matching another file's columns to those of the training rows, and reading them as those were read.

Names decide wherever both sides have them. Position counts only where one side has no names to contradict it.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from nearlab.errors import InputError
from nearlab.models import Dataset, Origin
from nearlab.names import find_columns, plain_name
from nearlab.runs.sources import Source, array_names, array_values
from nearlab.tables import Column, Schema, cells, column_spellings, number_column
from nearlab.typing import Array

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})(\D*)", re.DOTALL)
_ADD_NAMES = "Give it a header with the training file's names."


def schema_of(dataset: Dataset) -> Schema:
    return dataset.schema or Schema(map(number_column, array_names(dataset.matrix.shape[1])))


def _origin(dataset: Dataset) -> Origin:
    """A model that was fitted in Python, or is of format 1, knows only the columns that it was given."""
    if dataset.origin:
        return dataset.origin
    if dataset.schema is None:
        return Origin("array", tuple(array_names(dataset.matrix.shape[1])))
    return Origin("table", tuple(map(str, dataset.column_names)))


def known_values(dataset: Dataset) -> set[str]:
    """The training rows' categories and labels, as plain names."""
    categories = (word for column in (dataset.schema.used if dataset.schema else ()) for word in column.categories)
    labels = (label for classes in dataset.classes or () for label in classes.tolist())
    return set(map(plain_name, [*categories, *labels]))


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


def _label_share(column: pd.Series, dataset: Dataset) -> float | None:
    """How many of a column's cells are training labels. None if it is empty, or in regression."""
    if not dataset.classes:
        return None
    words = cells.without_words(cells.as_text(column), cells.MISSING_WORDS).drop_null()
    labels = cells.canonical(cells.as_text(pd.Series(dataset.classes[0].tolist(), dtype=object))).to_pylist()
    return float(cells.canonical(words).to_pandas().isin(labels).mean()) if len(words) else None


def _placements(head: pd.DataFrame, order: Sequence[str]) -> list[list[str]]:
    """The ways to lay `order` over the columns. Empty ones at either end may be mere separators."""
    width = head.shape[1]
    filled = np.flatnonzero((head.notna() & (head != "")).any().to_numpy()) if len(order) < width else [0, width - 1]
    first, last = (filled[0], filled[-1]) if len(filled) else (0, width - 1)
    starts = range(max(last + 1 - len(order), 0), min(first, width - len(order)) + 1)
    return [[*[""] * start, *order, *[""] * (width - start - len(order))] for start in starts]


def _by_position(head: pd.DataFrame, source: str, dataset: Dataset, has_target: bool | None) -> list[str]:
    """Names for columns in the training file's order, with or without its target; `has_target` if that is known."""
    origin, used = _origin(dataset), {column.name for column in schema_of(dataset).used}
    features = [name for name in origin.columns if name != origin.target]
    with_target = _placements(head, origin.columns) if origin.target and has_target is not False else []
    without_target = _placements(head, features) if not (origin.target and has_target) else []
    if not with_target + without_target:
        needed = f"{len(features)} are needed" + f", or {len(origin.columns)} with the target" * bool(origin.target)
        fix = f" {_ADD_NAMES}" * (origin.kind == "table")
        raise InputError(f"{source!r} has {head.shape[1]} columns, but {needed}.{fix}")
    if has_target is None and origin.target:
        at = origin.columns.index(origin.target)
        shares = [_label_share(head.iloc[:, names.index(origin.target)], dataset) for names in with_target]
        with_target = [names for names, share in zip(with_target, shares, strict=True) if share is None or share >= 0.5]
        # A file that lacks one column may have kept the target and lost a column that the model does not use.
        places = {
            at - (position < at) for position, name in enumerate(origin.columns) if name not in {*used, origin.target}
        }
        without_target = [
            names
            for names in without_target
            if all(_cannot_be_target(head.iloc[:, names.index(features[place])], dataset) for place in places)
        ]
    readings = {tuple(name * (name in used) for name in names): names for names in without_target + with_target}
    if len(readings) != 1:
        fix = _ADD_NAMES if origin.kind == "table" else "Give it all the training file's columns, in their order."
        raise InputError(
            f"The {head.shape[1]} columns of {source!r} have no names, and it is unclear "
            f"whether the target {origin.target!r} is one of them. {fix}"
        )
    return next(iter(readings.values()))


def _cannot_be_target(column: pd.Series, dataset: Dataset) -> bool:
    return (share := _label_share(column, dataset)) is not None and share < 1


def _array_as_table(width: int, source: str, dataset: Dataset) -> list[str]:
    """Names for an array's columns, where the training rows had names: only a numbered sequence gives an order."""
    origin, used = _origin(dataset), [column.name for column in schema_of(dataset).used]
    features = [name for name in origin.columns if name != origin.target]
    if not (dataset.origin or dataset.input_names) and set(used) <= set(array_names(width)):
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


def _table_as_array(source: Source, dataset: Dataset) -> list[str]:
    """Names for a table's columns, where the training rows had none: only a numbered sequence gives an order."""
    origin, names = _origin(dataset), [str(name) for name in source.frame.columns]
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


def training_names(source: Source, dataset: Dataset, labelled: bool = False) -> list[str]:
    """The name in training of each column of the matrix, or else of the table. `labelled` rows have a target."""
    origin, own = _origin(dataset), [str(name) for name in source.frame.columns]
    if source.matrix is not None:
        if origin.kind == "table":
            return _array_as_table(source.matrix.shape[1], source.name, dataset)
        head = pd.DataFrame(np.asarray(source.matrix[:1000], np.float64))
        is_apart = labelled or origin.target in own
        return _by_position(head, source.name, dataset, False if is_apart else None)
    if not source.named and (dataset.origin or dataset.input_names or origin.kind == "array"):
        return _by_position(source.frame.head(1000), source.name, dataset, labelled or None)
    has_the_names = {plain_name(column.name) for column in schema_of(dataset).used} <= set(map(plain_name, own))
    return (
        own
        if origin.kind == "table" or (origin.kind == "headerless" and has_the_names)
        else _table_as_array(source, dataset)
    )


class Match:
    """Reads the pieces of one file as the training rows were read."""

    def __init__(
        self,
        dataset: Dataset,
        first: Source,
        names: list[str],
        frames: Iterable[pd.DataFrame] | None = None,
        beside: Sequence[Column] = (),
    ) -> None:
        """`names` are from `training_names`, `frames` all the pieces of a table, and `beside` more columns to read."""
        self.dataset, self.schema, self._names, where = dataset, schema_of(dataset), names, repr(first.name)
        self.positions = find_columns([column.name for column in self.schema.used], names, where)
        self._medians: dict[int, float] = {}
        # Semicolons hint at a decimal comma only if the training file, whose marks are known, had none.
        spelling = replace(first.spelling, semicolons=first.spelling.semicolons and not _origin(dataset).semicolons)
        if first.matrix is None:
            pieces = (frame.set_axis(names, axis=1) for frame in frames or [first.frame])
            self.spellings = column_spellings([*self.schema.used, *beside], pieces, spelling, where)
        else:
            self.spellings = column_spellings(beside, [first.frame], spelling, where)
            self.spellings |= column_spellings(self.schema.used, [], spelling)

    def encode(self, piece: Source) -> Array:
        """The rows in the columns of the training matrix. NaN marks a missing cell."""
        if piece.matrix is None:
            return self.schema.encode(piece.frame.set_axis(self._names, axis=1), self.spellings, repr(piece.name))
        in_order = self.positions == list(range(piece.matrix.shape[1]))
        matrix = piece.matrix if in_order else piece.matrix[:, self.positions]
        if self.schema.is_plain:
            return array_values(matrix, piece.name, piece.spelling, piece.frame.index[0])[0]
        rows = pd.RangeIndex(len(matrix)) + piece.frame.index[0]
        frame = pd.DataFrame(np.asarray(matrix, np.float64), rows, [column.name for column in self.schema.used])
        return self.schema.encode(frame, self.spellings, repr(piece.name))

    def completed(self, matrix: Array) -> Array:
        """With training medians for missing cells, where the model, fitted on a complete array, has none itself."""
        if self.dataset.schema or matrix.dtype.kind != "f" or not (missing := np.isnan(matrix)).any():
            return matrix
        fill = np.zeros(matrix.shape[1])
        for column in np.flatnonzero(missing.any(axis=0)).tolist():
            if column not in self._medians:
                self._medians[column] = float(np.median(np.asarray(self.dataset.matrix[:, column], np.float64)))
            fill[column] = self._medians[column]
        return np.where(missing, fill, matrix)


def encoded_like(source: Source, dataset: Dataset) -> Array:
    """Another file's rows in the columns of `dataset`."""
    return Match(dataset, source, training_names(source, dataset)).encode(source)
