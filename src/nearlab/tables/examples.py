"""From the settings to all that a run reads: rows, targets, weights, groups, and held-out rows or queries."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from nearlab.errors import InputError, Remedy, SettingError, suggest
from nearlab.names import plain_name
from nearlab.search import SparseMatrix, check_matrix, is_sparse
from nearlab.tables.bundled import TASKS, bundled_table
from nearlab.tables.column import CATEGORY, NUMBER, Column, Typed, number_column
from nearlab.tables.conventions import column_spellings
from nearlab.tables.encoding import encode_column, read_cells, read_numbers
from nearlab.tables.files import LIBSVM, kind_of
from nearlab.tables.ids import read_ids
from nearlab.tables.keys import check_content_keys, check_file_keys, check_label_keys, check_recall_keys
from nearlab.tables.matching import (
    Match,
    encoded_like,
    expecting_text,
    is_nameless,
    known_values,
    schema_of,
    stored_like,
    training_names,
)
from nearlab.tables.readers.arrays import Arrays
from nearlab.tables.readers.opening import existing_file
from nearlab.tables.schema import Schema
from nearlab.tables.settings import DataSettings
from nearlab.tables.sources import (
    DUPLICATES,
    Origin,
    Source,
    from_arrays,
    from_libsvm,
    origin_of,
    read_features,
    read_source,
)
from nearlab.tables.sparse_rows import check_numbering, check_sparse_keys, widened
from nearlab.tables.table import Cells, Table
from nearlab.tables.target import Target, read_target, relabelled, unseen_label_notes
from nearlab.tables.text import label_keys
from nearlab.typing import Array


@dataclass(frozen=True)
class Rows:
    """One file, encoded."""

    matrix: Array
    schema: Schema | None  # None for a complete, numeric array
    targets: Array  # (rows, 1), or (rows, 0) without a target
    classes: tuple[Array, ...] | None = None
    weights: Array | None = None
    source_rows: Array | None = None  # each row's place in the file, if some were left out
    origin: Origin | None = None
    input_names: None = None  # only a DataFrame has them
    ids: Array | None = None


@dataclass(frozen=True)
class Labelled:
    name: str
    target: str
    rows: Rows
    held_out: Rows | None
    groups: Array | None
    groups_twins: bool  # identical rows are to be the groups
    notes: list[str]
    source: Source

    def unused_columns(self, is_wanted: Callable[[str, str], bool]) -> Iterator[tuple[str, Array]]:
        """The values of the columns that are no features, but are wanted for their name and role."""
        used = {self.target, *(column.name for column in (self.rows.schema.used if self.rows.schema else ()))}
        for cells in self.source.table:
            if cells.name not in used and (cells.dtype.kind in "OUSM" or is_wanted(cells.name, NUMBER)):
                with suppress(InputError):  # nobody asked for this column to be read
                    typed = read_cells(cells, self.source.spelling)
                    if isinstance(typed, Typed) and is_wanted(cells.name, typed.column.role):
                        yield cells.name, typed.values
                    elif not isinstance(typed, Typed) and is_wanted(cells.name, CATEGORY):  # such as 1870Q1
                        yield cells.name, typed.spread(np.asarray(pc.rank(typed.text), np.float64), np.nan)


@dataclass(frozen=True)
class Unlabelled:
    name: str
    rows: Rows
    queries: Array | None  # if the user gave any
    metric: str | None  # as the file states it
    notes: list[str]
    ids: Array | None


def vectors_like(matrix: Array, names: list[str]) -> Rows:
    """What new rows need to know of an index: some of its rows, and the names of its columns, if it has any."""
    if isinstance(matrix, SparseMatrix):  # only an empty column 0 shows that the rows count from 1, as LIBSVM does
        return Rows(
            matrix, None, np.empty((len(matrix), 0)), origin=Origin("libsvm", ()) if matrix.columns.all() else None
        )
    schema, origin = (Schema(map(number_column, names)), Origin("table", tuple(names))) if names else (None, None)
    return Rows(matrix, schema, np.empty((len(matrix), 0)), origin=origin)


def _open(data: DataSettings, labelled: bool) -> tuple[Source, DataSettings]:
    """The training rows, and the settings with any target and task that come with them."""
    check_file_keys(data)
    if data.path:
        data = replace(data, target=data.target or kind_of(data.path).target)
        source = read_source(existing_file(data.path or ""), data, labelled)
        check_sparse_keys(data, source)
        return source, data
    if not data.name:
        raise InputError("There is no data.", Remedy("path", None, "to a file"), "data to a bundled set")
    source = Source(data.name, Table.of(bundled_table(data.name)), data.spelling)
    task = TASKS[data.name] if data.task == "auto" and data.target is None else data.task
    return source, replace(data, target=data.target or source.table.names[-1], task=task)


def _open_test(data: DataSettings, training: Rows, labelled: bool) -> Source:
    columns = [column.name for column in schema_of(training).used]
    path, settings = existing_file(data.test or ""), replace(data, group=None, weight=None, id=None)
    if kind_of(path) is LIBSVM and is_nameless(training):
        check_numbering(source := from_libsvm(path, settings, stays_sparse=True), training.origin)
        return source
    return read_source(path, expecting_text(settings, training), labelled, columns, known_values(training))


def _checked_weights(cells: Cells, weights: Array) -> Array:
    if not (valid := weights >= 0).all():
        raise cells.error(int(np.argmin(valid)), "is not a weight. Weights are numbers, and not negative.")
    return weights


def _weights(source: Source, name: str) -> Typed:
    cells = source.column(name)
    if not (typed := read_numbers(cells, source.spelling)):
        known = number_column(cells.name)  # read as numbers all the same, for an error that names the cell
        spelling = column_spellings([known], [source.table], source.spelling)[known.name]
        typed = Typed(known, encode_column(cells, known, spelling))
    return Typed(typed.column, _checked_weights(cells, typed.values))


def _groups(cells: Cells) -> Array:
    words, positions = cells.words()
    if (positions < 0).any():
        raise cells.error(int(np.argmin(positions)), "names no group. Every row needs one.")
    return pd.factorize(label_keys(words).to_pandas(), sort=True)[0][positions]


def _target(source: Source, data: DataSettings, task: str) -> Target:
    return read_target(source.column(data.target or "y"), source.table, task, source.spelling, data.match_case)


def _with_targets(
    source: Source, data: DataSettings, target: Target, notes: list[str]
) -> tuple[Source, Target, Array | None]:
    """The rows that have a target, their targets, and their positions if that is not all of them."""
    notes += [*source.notes, *target.notes]
    if (present := target.present).all():
        return source, target, None
    if not present.any():
        raise InputError(f"No row of {source.name!r} has a value for the target {data.target or 'y'!r}.")
    notes.append(f"Rows of {source.name} left out for having no target: {(~present).sum():,}.")
    rows = np.flatnonzero(present)
    return source.take(rows), target._replace(values=target.values[rows]), rows


def _held_out_source(data: DataSettings, training: Rows) -> Source:
    """The held-out file, under the training file's names."""
    if (data.target or "").lower().endswith(".npy"):
        raise SettingError(
            f"test needs labels of its own, not those in {data.target!r}.", "use .npz files with X and y"
        )
    source = _open_test(data, training, labelled=True)
    if source.arrays and data.weight and source.arrays.find(data.weight) is not None:
        source = from_arrays(source.arrays, replace(data, group=None, id=None), labelled=True)
    if (source := stored_like(source, training)).matrix is None:
        return source._replace(table=source.table.renamed(training_names(source, training, labelled=True)))
    return source


def _held_out(
    data: DataSettings, training: Rows, quantity: Column | None, weight: Column | None, notes: list[str]
) -> Rows:
    """`quantity` and `weight` say how training's regression target and weights were written."""
    source = _held_out_source(data, training)
    if weight and plain_name(weight.name) not in map(plain_name, source.table.names):
        notes.append(f"{source.name} has no column {weight.name!r}, so its rows count equally.")
        weight = None
    names = list(source.table.names) if source.matrix is None else training_names(source, training, labelled=True)
    match = Match(training, source, names, beside=[column for column in (quantity, weight) if column])

    def numbers(known: Column) -> Array:
        return encode_column(source.column(known.name), known, match.spellings[known.name])

    target = Target(numbers(quantity), None, []) if quantity else _target(source, data, "classification")
    source, target, _ = _with_targets(source, data, target, notes)
    values, classes = target.values, None
    if training.classes:
        values, labels = relabelled(target, training.classes[0], data.match_case)
        notes += unseen_label_notes(values, labels, training.classes[0], source.name)
        classes = (labels,)
    weights = _checked_weights(source.column(weight.name), numbers(weight)) if weight else None
    return Rows(match.completed(match.encode(source)), training.schema, values[:, None], classes, weights)


def _check_predictable(target: Target, name: str) -> None:
    if target.values.min() == target.values.max():
        raise InputError(f"The target {name!r} has only one value, so there is nothing to predict.")
    if target.classes is not None and len(target.classes) == len(target.values):
        raise InputError(f"Every row has another label in {name!r}, so none can be predicted from its neighbours.")


def read_labelled(data: DataSettings) -> Labelled:
    source, data = _open(data, labelled=True)
    if data.target is None and source.arrays is None:
        cause = f"No target is named. {suggest('', source.table.names[::-1])}"
        raise InputError(cause, Remedy("target", None, "to the column to predict"))
    notes: list[str] = []
    source, target, kept = _with_targets(source, data, _target(source, data, data.task), notes)
    check_label_keys(data, target.classes)
    _check_predictable(target, name := source.column(data.target or "y").name)
    groups_twins = data.group == DUPLICATES and DUPLICATES not in source.table.names
    group = None if groups_twins else data.group
    schema, matrix, found = read_features(
        source, data, [column for column in (name, group, data.weight, data.id) if column]
    )
    notes += found
    values = target.values.astype(np.float64 if target.classes is None else np.int64)[:, None]
    classes = None if target.classes is None else (target.classes,)
    weight, weights = _weights(source, data.weight) if data.weight else (None, None)
    ids = np.array(read_ids(source.column(data.id), distinct=False).tolist()) if data.id else None
    rows = Rows(matrix, schema, values, classes, weights, kept, origin_of(source, data), ids=ids)
    groups = _groups(source.column(group)) if group else None
    held_out = _held_out(data, rows, target.column, weight, notes) if data.test else None
    check_content_keys(data, source, schema)
    return Labelled(source.name, name, rows, held_out, groups, groups_twins, notes, source)


def read_unlabelled(data: DataSettings) -> Unlabelled:
    source, data = _open(data, labelled=False)
    check_recall_keys(data, source)
    schema, matrix, notes = read_features(source, data, [name for name in (data.target, data.id) if name])
    if source.matrix is not None and schema and not data.picks_columns:
        check_matrix(matrix, repr(source.name), 1)  # names the row of the NaN
    rows = Rows(matrix, schema, np.empty((len(matrix), 0)), origin=origin_of(source, data))
    queries = source.arrays.find("test") if source.arrays else None
    if data.test:
        queries = encoded_like(_open_test(data, rows, labelled=False), rows)
    elif queries is not None:
        matrix = Arrays(source.name, {"X": queries}).rows
        queries = encoded_like(
            Source(source.name, Table([], [], pd.RangeIndex(len(matrix))), data.spelling, matrix), rows
        )
    if queries is not None and is_sparse(queries):
        rows = replace(rows, matrix=widened(rows.matrix, queries.shape[1]))
    elif queries is not None and schema is None:
        check_matrix(queries, "The query array", 1)
    check_content_keys(data, source, schema)
    ids = read_ids(source.column(data.id)) if data.id else None
    metric = source.arrays.metric if source.arrays else None
    return Unlabelled(source.name, rows, queries, metric, [*source.notes, *notes], ids)
