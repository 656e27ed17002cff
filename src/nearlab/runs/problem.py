"""From the data settings to rows, targets and folds."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nearlab.data.arrays import Arrays
from nearlab.data.bundled import TASKS, bundled_table
from nearlab.data.source import existing_file
from nearlab.errors import InputError, check_count, suggest
from nearlab.evaluation.folds import Fold, Scheme, resampling_blocks
from nearlab.models import cells
from nearlab.models.dataset import Dataset, check_weights
from nearlab.models.preprocessing import NUMBER
from nearlab.models.schema import Column, Schema, cell_error
from nearlab.runs.settings import DataSettings, Settings
from nearlab.runs.sources import Source, encoded_like, named_column, read_features, read_source
from nearlab.runs.target import Target, read_target, relabelled
from nearlab.search.arrays import check_matrix
from nearlab.search.duplicates import find_duplicates
from nearlab.search.kernels.jit import Array
from nearlab.search.metrics import row_blocks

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

    @property
    def task(self) -> str:
        return "search" if self.target is None else "classification" if self.dataset.classes else "regression"

    def split(self, fold: int) -> tuple[Dataset, Dataset]:
        if self.target is None and self.held_out is not None:
            return self.dataset, self.held_out
        return self.folds[fold].apply(self.dataset)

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


def _weights(source: Source, name: str | None) -> Array | None:
    if name is None:
        return None
    column = named_column(source, name)
    weights = Schema([Column(str(column.name), NUMBER)]).encode(source.frame, source.spelling)[:, 0]
    if not (valid := weights >= 0).all():
        raise cell_error(column, int(np.argmin(valid)), "is not a weight. Weights are numbers, and not negative.")
    return check_weights(weights, len(weights), "data.weight")


def _with_targets(
    source: Source, data: DataSettings, task: str, notes: list[str]
) -> tuple[Source, Target, Array | None]:
    """The rows that have a target, their targets, and their positions if that is not all of them."""
    target = read_target(named_column(source, data.target or "y"), source.frame, task, source.spelling, data.match_case)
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


def _held_out(data: DataSettings, dataset: Dataset, task: str, notes: list[str]) -> Dataset:
    if (data.target or "").lower().endswith(".npy"):
        raise InputError(
            f"data.test needs labels of its own, not those in {data.target!r}. Use .npz files with X and y."
        )
    source = read_source(existing_file(data.test or ""), replace(data, group=None, weight=None), labelled=True)
    source, target, _ = _with_targets(source, data, task, notes)
    values, classes = relabelled(target, dataset.classes[0]) if dataset.classes else (target.values, None)
    if classes is not None and dataset.classes and (n_new := (values >= len(dataset.classes[0])).sum()):
        notes.append(
            f"Rows of {source.name} with a label that training never saw, such as {str(classes[-1])!r}: {n_new:,}."
        )
    weights = _weights(source, data.weight) if data.weight in source.frame else None
    return Dataset(
        encoded_like(source, dataset), dataset.schema, values[:, None], None if classes is None else (classes,), weights
    )


def _resolve_scheme(problem: Problem, scheme: Scheme) -> Scheme:
    if problem.groups is None and scheme.name == "group":
        raise InputError("cv=group needs data.group: a column, or the word duplicates.")
    if problem.groups is not None and scheme.name in ("loo", "time"):
        raise InputError(f"cv={scheme.name} cannot keep the groups of data.group together. Use cv=group.")
    if problem.groups is not None:
        return replace(scheme, name="group") if scheme.name == "kfold" else scheme
    dataset = problem.dataset
    if scheme.name == "kfold" and dataset.classes and np.bincount(dataset.targets[:, 0]).max() < scheme.folds:
        problem.notes.append(f"Every class has fewer than {scheme.folds} rows, so the run uses leave-one-out.")
        return replace(scheme, name="loo", repeats=1)
    return scheme


def _labelled(source: Source, data: DataSettings) -> Problem:
    if data.target is None and source.arrays is None:
        raise InputError(f"Set data.target to the column to predict. {suggest('', source.frame.columns[::-1])}")
    notes: list[str] = []
    source, target, rows = _with_targets(source, data, data.task, notes)
    name, n_rows = str(named_column(source, data.target or "y").name), len(target.values)
    if target.values.min() == target.values.max():
        raise InputError(f"The target {name!r} has only one value, so there is nothing to predict.")
    if target.classes is not None and len(target.classes) == n_rows:
        raise InputError(f"Every row has another label in {name!r}, so none can be predicted from its neighbours.")
    groups_column = data.group if data.group != "duplicates" or data.group in source.frame else None
    schema, matrix = read_features(source, data, [column for column in (name, groups_column, data.weight) if column])
    values = target.values.astype(np.float64 if target.classes is None else np.int64)[:, None]
    classes = None if target.classes is None else (target.classes,)
    dataset = Dataset(matrix, schema, values, classes, _weights(source, data.weight), rows)
    problem = Problem(source.name, dataset, name, groups=_groups(source, data, matrix), notes=notes)
    problem.held_out = _held_out(data, dataset, problem.task, notes) if data.test else None
    return problem


def _unlabelled(source: Source, data: DataSettings, seed: int) -> Problem:
    schema, matrix = read_features(source, data, [data.target] if data.target and source.arrays is None else [])
    if source.matrix is not None and schema:
        check_matrix(matrix, repr(source.name), 1)  # names the row of the NaN
    dataset = Dataset(matrix, schema, np.empty((len(matrix), 0)), None)
    queries: Any = source.arrays.find("test") if source.arrays else None
    if data.test:
        queries = encoded_like(read_source(existing_file(data.test), data, labelled=False), dataset)
    elif queries is not None:
        queries = encoded_like(source._replace(matrix=Arrays(source.name, {"X": queries}).rows), dataset)
    if queries is None:
        n_queries = min(check_count("data.queries", data.queries), max(len(matrix) // 5, 1))
        # A stream of its own: the plain seed would undo a shuffle made with it, and pick one block of a sorted file.
        is_query = np.random.default_rng([seed, _QUERY_STREAM]).permutation(len(matrix)) < n_queries
        queries, dataset = matrix[is_query], dataset.take(np.flatnonzero(~is_query))
    elif schema is None:
        check_matrix(queries, "The query array", 1)
    held_out = Dataset(queries, schema, np.empty((len(queries), 0)), None)
    folds = [Fold(np.arange(len(dataset)), np.arange(len(queries)))]
    stated = source.arrays.distance if source.arrays else None
    metric = "cosine" if stated == "angular" else stated
    return Problem(
        source.name, dataset, None, held_out, None, Scheme("holdout", seed=seed), folds, metric, list(source.notes)
    )


def read_problem(settings: Settings) -> Problem:
    """With labels, the folds are still to be made."""
    data, labelled = settings.data, settings.command == "sweep"
    if data.path:
        source = read_source(existing_file(data.path), data, labelled)
    elif data.name:
        source = Source(data.name, bundled_table(data.name), data.spelling)
        task = TASKS[data.name] if data.task == "auto" and data.target is None else data.task
        data = replace(data, target=data.target or source.frame.columns[-1], task=task)
    else:
        raise InputError("Set data.path to a file, or data to a bundled set.")
    return _labelled(source, data) if labelled else _unlabelled(source, data, settings.scheme.seed)


def load_problem(settings: Settings) -> Problem:
    problem = read_problem(settings)
    if problem.target is not None:
        problem.scheme = _resolve_scheme(problem, settings.scheme)
        problem.folds = problem.scheme.split(problem.dataset, problem.groups)
    return problem
