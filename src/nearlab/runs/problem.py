"""From the data settings to rows, targets and folds."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from nearlab.errors import InputError, check_count, suggest
from nearlab.evaluation import Fold, Scheme, Timeline, find_timeline, resampling_blocks, tells_time, time_columns
from nearlab.models import Dataset, check_weights
from nearlab.names import plain_name
from nearlab.runs.keys import check_content_keys, check_file_keys, check_label_keys, check_recall_keys
from nearlab.runs.matching import Match, encoded_like, known_values, training_names
from nearlab.runs.settings import Settings
from nearlab.runs.sources import Source, from_arrays, named_column, origin_of, picks_columns, read_features, read_source
from nearlab.runs.target import Target, read_numbers, read_target, relabelled, unseen_label_notes
from nearlab.runs.validation import choose_tuning_queries, resolve_scheme
from nearlab.search import check_matrix, find_duplicates, row_blocks
from nearlab.tables import (
    NUMBER,
    TASKS,
    Arrays,
    Column,
    DataSettings,
    bundled_table,
    cell_error,
    cells,
    column_spellings,
    encode_column,
    existing_file,
    number_column,
    read_measure,
)
from nearlab.typing import Array

_QUERY_STREAM = 0x6E6C


@dataclass
class Problem:
    name: str
    dataset: Dataset
    target: str | None = None  # None where only neighbours are sought
    held_out: Dataset | None = None  # scores the winner; or, without a target, the queries
    groups: Array | None = None
    scheme: Scheme = field(default_factory=Scheme)
    folds: list[Fold] = field(default_factory=list)
    metric: str | None = None  # as the file states it
    notes: list[str] = field(default_factory=list)
    timeline: Timeline | None = None  # if the rows are in time order
    has_own_queries: bool = False  # they come from the user, and not from the rows
    tunes: Array | None = None  # which of those tune the indexes, and so are not measured

    @property
    def task(self) -> str:
        return "search" if self.target is None else "classification" if self.dataset.classes else "regression"

    def split(self, fold: int) -> tuple[Dataset, Dataset]:
        if self.target is None and self.held_out is not None:
            return self.dataset, self.held_out if self.tunes is None else self.held_out.take(
                np.flatnonzero(~self.tunes)
            )
        return self.folds[fold].apply(self.dataset)

    @property
    def tuning_queries(self) -> Array | None:
        return None if self.tunes is None or self.held_out is None else self.held_out.matrix[self.tunes]

    @cached_property
    def blocks(self) -> Array:
        return resampling_blocks(len(self.dataset), self.groups, self.scheme.seed)

    @cached_property
    def twins(self) -> Array:
        return twin_numbers(self.dataset.matrix)

    @cached_property
    def hashes(self) -> dict[str, str]:
        """What results depend on. A held-out file only scores the winner, so it may change."""
        data, classes = self.dataset, self.dataset.classes
        queries = self.held_out.matrix if self.held_out is not None and self.target is None else None
        described = str([data.schema and data.schema.roles, classes and classes[0].tolist()])
        return {
            "data": _digest([data.matrix, data.targets, data.weights, queries], described),
            "folds": _digest([self.groups, *(rows for fold in self.folds for rows in fold[:2])], str(self.scheme.seed)),
        }


def _digest(arrays: list[Array | None], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for array in arrays:
        digest.update(str(None if array is None else (array.shape, array.dtype.str)).encode())
        for block in row_blocks(array.reshape(len(array), -1)) if array is not None and array.size else ():
            digest.update(np.ascontiguousarray(array[block]).data)  # type: ignore[index]
    return digest.hexdigest()


def twin_numbers(matrix: Array) -> Array:
    """The same number for identical rows."""
    return find_duplicates(np.ascontiguousarray(matrix)).point_of_row


def _checked_weights(column: pd.Series, weights: Array) -> Array | None:
    if not (valid := weights >= 0).all():
        raise cell_error(column, int(np.argmin(valid)), "is not a weight. Weights are numbers, and not negative.")
    return check_weights(weights, len(weights), "data.weight")


def _weights(source: Source, name: str | None) -> tuple[Column | None, Array | None]:
    """How the weights are written, and their values."""
    if name is None:
        return None, None
    column = named_column(source, name)
    if measure := read_numbers(column, source.spelling):
        return measure[0], _checked_weights(column, measure[1])
    known = number_column(str(column.name))  # read as numbers all the same, for an error that names the cell
    spelling = column_spellings([known], [source.frame], source.spelling)[known.name]
    return known, _checked_weights(column, encode_column(column, known, spelling))


def _read_target(source: Source, data: DataSettings, task: str) -> Target:
    return read_target(named_column(source, data.target or "y"), source.frame, task, source.spelling, data.match_case)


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
    rows, matrix = np.flatnonzero(present), source.matrix
    source = source._replace(frame=source.frame.iloc[rows], matrix=None if matrix is None else matrix[rows])
    return source, target._replace(values=target.values[rows]), rows


def _groups(source: Source, data: DataSettings, matrix: Array) -> Array | None:
    if data.group is None:
        return None
    if data.group == "duplicates" and data.group not in source.frame:
        return twin_numbers(matrix)
    column = named_column(source, data.group)
    words, groups = cells.distinct_cells(cells.as_text(column))
    if (groups < 0).any():
        raise cell_error(column, int(np.argmin(groups)), "names no group. Every row needs one for data.group.")
    return pd.factorize(cells.canonical(words).to_pandas(), sort=True)[0][groups]


def _held_out_source(data: DataSettings, dataset: Dataset) -> Source:
    """The file of `data.test`, under the training file's names."""
    if (data.target or "").lower().endswith(".npy"):
        raise InputError(
            f"data.test needs labels of its own, not those in {data.target!r}. Use .npz files with X and y."
        )
    path, settings = existing_file(data.test or ""), replace(data, group=None, weight=None)
    source = read_source(path, settings, labelled=True, values=known_values(dataset))
    if source.arrays is None:
        return source._replace(frame=source.frame.set_axis(training_names(source, dataset, labelled=True), axis=1))
    has_weights = data.weight and source.arrays.find(data.weight) is not None
    return from_arrays(source.arrays, replace(data, group=None), labelled=True) if has_weights else source


def _held_out(
    data: DataSettings, dataset: Dataset, quantity: Column | None, weight: Column | None, notes: list[str]
) -> Dataset:
    """`quantity` and `weight` say how training's regression target and weights were written."""
    source = _held_out_source(data, dataset)
    if weight and plain_name(weight.name) not in map(plain_name, source.frame.columns):
        notes.append(f"{source.name} has no column {weight.name!r}, so its rows count equally.")
        weight = None
    names = list(source.frame.columns) if source.arrays is None else training_names(source, dataset, labelled=True)
    match = Match(dataset, source, names, beside=[column for column in (quantity, weight) if column])

    def numbers(known: Column) -> Array:
        return encode_column(named_column(source, known.name), known, match.spellings[known.name])

    target = Target(numbers(quantity), None, []) if quantity else _read_target(source, data, "classification")
    source, target, _ = _with_targets(source, data, target, notes)
    values, classes = target.values, None
    if dataset.classes:
        values, labels = relabelled(target, dataset.classes[0], data.match_case)
        notes += unseen_label_notes(values, labels, dataset.classes[0], source.name)
        classes = (labels,)
    weights = _checked_weights(named_column(source, weight.name), numbers(weight)) if weight else None
    return Dataset(match.completed(match.encode(source)), dataset.schema, values[:, None], classes, weights)


def _unused_time_columns(source: Source, dataset: Dataset, target: str) -> Iterator[tuple[str, Array]]:
    """Leaving a date out of the features does not take the rows out of time order."""
    used = {target, *(column.name for column in (dataset.schema.used if dataset.schema else ()))}
    for name, column in source.frame.items():
        with suppress(InputError):  # nobody asked for this column to be read
            is_candidate = name not in used and (cells.is_text(column) or tells_time(str(name), NUMBER))
            measure = read_measure(column, source.spelling) if is_candidate or column.dtype.kind == "M" else None
            if name not in used and measure and tells_time(str(name), measure[0].role):
                yield str(name), measure[1]


def _labelled(source: Source, data: DataSettings) -> Problem:
    if data.target is None and source.arrays is None:
        raise InputError(f"Set data.target to the column to predict. {suggest('', source.frame.columns[::-1])}")
    notes: list[str] = []
    source, target, rows = _with_targets(source, data, _read_target(source, data, data.task), notes)
    check_label_keys(data, target.classes)
    name, n_rows = str(named_column(source, data.target or "y").name), len(target.values)
    if target.values.min() == target.values.max():
        raise InputError(f"The target {name!r} has only one value, so there is nothing to predict.")
    if target.classes is not None and len(target.classes) == n_rows:
        raise InputError(f"Every row has another label in {name!r}, so none can be predicted from its neighbours.")
    groups_column = data.group if data.group != "duplicates" or data.group in source.frame else None
    schema, matrix = read_features(source, data, [column for column in (name, groups_column, data.weight) if column])
    values = target.values.astype(np.float64 if target.classes is None else np.int64)[:, None]
    classes = None if target.classes is None else (target.classes,)
    weight, weights = _weights(source, data.weight)
    dataset = Dataset(matrix, schema, values, classes, weights, rows, origin=origin_of(source, name))
    problem = Problem(source.name, dataset, name, groups=_groups(source, data, matrix), notes=notes)
    problem.timeline = find_timeline(chain(time_columns(dataset), _unused_time_columns(source, dataset, name)))
    problem.held_out = _held_out(data, dataset, target.column, weight, notes) if data.test else None
    return problem


def _unlabelled(source: Source, data: DataSettings, seed: int) -> Problem:
    check_recall_keys(data, source)
    schema, matrix = read_features(source, data, [data.target] if data.target else [])
    if source.matrix is not None and schema and not picks_columns(data):
        check_matrix(matrix, repr(source.name), 1)  # names the row of the NaN
    dataset = Dataset(matrix, schema, np.empty((len(matrix), 0)), None, origin=origin_of(source, data.target))
    queries: Any = source.arrays.find("test") if source.arrays else None
    if data.test:
        queries = encoded_like(read_source(existing_file(data.test), data, labelled=False), dataset)
    elif queries is not None:
        queries = encoded_like(source._replace(matrix=Arrays(source.name, {"X": queries}).rows), dataset)
    if not (has_own_queries := queries is not None):
        most = max(len(matrix) // 5, 1)
        is_default = data.queries == DataSettings.queries
        n_queries = min(data.queries, most) if is_default else check_count("data.queries", data.queries, most=most)
        # A stream of its own: the plain seed would undo a shuffle made with it, and pick one block of a sorted file.
        is_query = np.random.default_rng([seed, _QUERY_STREAM]).permutation(len(matrix)) < n_queries
        queries, dataset = matrix[is_query], dataset.take(np.flatnonzero(~is_query))
    elif schema is None:
        check_matrix(queries, "The query array", 1)
    held_out = Dataset(queries, schema, np.empty((len(queries), 0)), None)
    folds = [Fold(np.arange(len(dataset)), np.arange(len(queries)))]
    stated = source.arrays.distance if source.arrays else None
    metric = "cosine" if stated == "angular" else stated
    problem = Problem(source.name, dataset, None, held_out, None, Scheme("holdout", seed=seed), folds, metric)
    return replace(problem, notes=list(source.notes), has_own_queries=has_own_queries)


def read_problem(settings: Settings) -> Problem:
    """With labels, the folds are still to be made."""
    data, labelled = settings.data, settings.command == "sweep"
    check_file_keys(data)
    if data.path:
        source = read_source(existing_file(data.path), data, labelled)
    elif data.name:
        source = Source(data.name, bundled_table(data.name), data.spelling)
        task = TASKS[data.name] if data.task == "auto" and data.target is None else data.task
        data = replace(data, target=data.target or source.frame.columns[-1], task=task)
    else:
        raise InputError("Set data.path to a file, or data to a bundled set.")
    problem = _labelled(source, data) if labelled else _unlabelled(source, data, settings.scheme.seed)
    check_content_keys(data, source, problem.dataset.schema)
    return problem


def load_problem(settings: Settings) -> Problem:
    problem = read_problem(settings)
    if problem.target is not None:
        dataset, groups, timeline = problem.dataset, problem.groups, problem.timeline
        problem.scheme = resolve_scheme(settings.scheme, dataset, groups, timeline, problem.notes)
        problem.folds = problem.scheme.split(dataset, groups, timeline.order if timeline else None)
    elif problem.has_own_queries and settings.axes.tunes_a_backend:
        problem.tunes = choose_tuning_queries(len(problem.folds[0].test), settings.scheme.seed, problem.notes)
    return problem
