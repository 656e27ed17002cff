"""From the data settings to rows, targets and folds."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from nearlab.errors import SettingError, check_count
from nearlab.evaluation import Fold, Scheme, Timeline, find_timeline, resampling_blocks, tells_time, time_columns
from nearlab.models import Dataset, check_weights
from nearlab.runs.settings import Settings
from nearlab.runs.validation import choose_tuning_queries, resolve_scheme
from nearlab.search import SparseMatrix, find_duplicates, find_metric, is_sparse, row_blocks, rows_as_arrays
from nearlab.tables import DataSettings, Rows, read_labelled, read_unlabelled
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
    all_rows: Dataset | None = None  # before any were set aside as queries
    ids: Array | None = None  # of those
    has_places: bool = False  # a geographic metric is among those asked for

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
    def shared_columns(self) -> float:
        """How many columns two sparse rows have in common, on average."""
        matrix = self.dataset.matrix
        assert isinstance(matrix, SparseMatrix)
        return float(((np.unique(matrix.columns, return_counts=True)[1] / len(matrix)) ** 2).sum())

    @cached_property
    def hashes(self) -> dict[str, str]:
        """What results depend on. A held-out file only scores the winner, so it may change."""
        data, classes = self.dataset, self.dataset.classes
        queries = self.held_out.matrix if self.held_out is not None and self.target is None else None
        described = str([data.schema and data.schema.roles, classes and classes[0].tolist()])
        described += "longitude first" * (self.has_places and data.has_longitude_first)
        return {
            "data": _digest([data.matrix, data.targets, data.weights, queries], described),
            "folds": _digest([self.groups, *(rows for fold in self.folds for rows in fold[:2])], str(self.scheme.seed)),
        }


def _digest(arrays: list[Array | None], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for array in chain(*(rows_as_arrays("", own).values() if own is not None else [own] for own in arrays)):
        digest.update(str(None if array is None else (array.shape, array.dtype.str)).encode())
        for block in row_blocks(array.reshape(len(array), -1)) if array is not None and array.size else ():
            digest.update(np.ascontiguousarray(array[block]).data)  # type: ignore[index]
    return digest.hexdigest()


def twin_numbers(matrix: Array) -> Array:
    """The same number for identical rows."""
    return find_duplicates(matrix if is_sparse(matrix) else np.ascontiguousarray(matrix)).point_of_row


def _dataset(rows: Rows) -> Dataset:
    weights = check_weights(rows.weights, len(rows.matrix), "data.weight")
    return Dataset(
        rows.matrix,
        rows.schema,
        rows.targets,
        rows.classes,
        weights,
        rows.source_rows,
        origin=rows.origin,
        ids=rows.ids,
    )


def _labelled(data: DataSettings) -> Problem:
    read = read_labelled(data)
    dataset, held_out = _dataset(read.rows), _dataset(read.held_out) if read.held_out else None
    groups = twin_numbers(dataset.matrix) if read.groups_twins else read.groups
    # Leaving a date out of the features does not take the rows out of time order.
    timeline = find_timeline(chain(time_columns(dataset), read.unused_columns(tells_time)))
    return Problem(read.name, dataset, read.target, held_out, groups, notes=read.notes, timeline=timeline)


def _set_aside_queries(dataset: Dataset, wanted: int, seed: int) -> tuple[Dataset, Array]:
    most = max(len(dataset) // 5, 1)
    is_default = wanted == DataSettings.queries
    n_queries = min(wanted, most) if is_default else check_count("queries", wanted, 1, most, SettingError)
    # A stream of its own: the plain seed would undo a shuffle made with it, and pick one block of a sorted file.
    is_query = np.random.default_rng([seed, _QUERY_STREAM]).permutation(len(dataset)) < n_queries
    return dataset.take(np.flatnonzero(~is_query)), dataset.matrix[is_query]


def _unlabelled(data: DataSettings, seed: int) -> Problem:
    read = read_unlabelled(data)
    dataset = all_rows = _dataset(read.rows)
    queries = read.queries
    if queries is None:
        dataset, queries = _set_aside_queries(dataset, data.queries, seed)
    held_out = Dataset(queries, dataset.schema, np.empty((len(queries), 0)), None)
    folds = [Fold(np.arange(len(dataset)), np.arange(len(queries)))]
    problem = Problem(read.name, dataset, None, held_out, None, Scheme("holdout", seed=seed), folds, read.metric)
    return replace(problem, notes=read.notes, has_own_queries=read.queries is not None, all_rows=all_rows, ids=read.ids)


def read_problem(settings: Settings) -> Problem:
    """With labels, the folds are still to be made."""
    return _labelled(settings.data) if settings.command == "sweep" else _unlabelled(settings.data, settings.scheme.seed)


def load_problem(settings: Settings) -> Problem:
    problem = read_problem(settings)
    problem.has_places = any(find_metric(name).is_geographic for name in settings.axes.metric)
    if problem.has_places and (dataset := problem.dataset).matrix.shape[1] == 2:
        latitude, longitude = map(dataset.name_of, (1, 0) if dataset.has_longitude_first else (0, 1))
        problem.notes.append(f"{latitude} is taken as the latitude, and {longitude} as the longitude.")
    if problem.target is not None:
        dataset, groups, timeline = problem.dataset, problem.groups, problem.timeline
        problem.scheme = resolve_scheme(settings.scheme, dataset, groups, timeline, problem.notes)
        problem.folds = problem.scheme.split(dataset, groups, timeline.order if timeline else None)
    elif problem.has_own_queries and settings.axes.tunes_a_backend:
        problem.tunes = choose_tuning_queries(len(problem.folds[0].test), settings.scheme.seed, problem.notes)
    return problem
