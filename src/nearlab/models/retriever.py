"""Preprocessing and an index fitted on some rows: the part of a model that K and the weights do not change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from nearlab.errors import InputError
from nearlab.models.dataset import Dataset
from nearlab.models.preprocessing import MOST_LEVELS, Preprocessor, Recipe
from nearlab.models.vote_kernels import NeighborTable
from nearlab.models.voting import VoteCounter, Votes, tabulate
from nearlab.models.weighting import Rule
from nearlab.search import Neighborhoods, NeighborIndex, SparseMatrix, find_metric, thread_count
from nearlab.tables import CATEGORY
from nearlab.typing import Array


def voting_rows(dataset: Dataset, rule: Rule) -> Array | None:
    """The rows of non-zero weight, which alone are neighbours; None if that is all of them."""
    if dataset.weights is None and not isinstance(rule.class_weight, Mapping):
        return None
    voting = dataset.row_weights > 0
    for codes, classes in zip(dataset.targets.T, dataset.classes or (), strict=False):
        voting &= rule.class_factors(classes, np.ones(len(classes)))[codes] > 0
    if not voting.any():
        raise InputError("Every training row has weight zero.")
    return None if voting.all() else np.flatnonzero(voting)


def encoded_width(dataset: Dataset) -> int:
    """The number of columns after one-hot encoding all rows."""
    roles = dataset.schema.roles if dataset.schema else ()
    levels = [len(pd.unique(dataset.matrix[:, at])) for at, role in enumerate(roles) if role == CATEGORY]
    return dataset.matrix.shape[1] + sum(min(count, MOST_LEVELS) - 1 for count in levels)


def own_rows_among(kept: Array | None, n_rows: int) -> Array:
    """For leave-one-out: each row's position among the voting rows, or −1."""
    if kept is None:
        return np.arange(n_rows)
    positions = np.full(n_rows, -1)
    positions[kept] = np.arange(len(kept))
    return positions


def preprocess(dataset: Dataset, recipe: Recipe, index: NeighborIndex) -> tuple[Preprocessor, Array]:
    """The rows as that index is to get them. Of places, it gets the latitude first."""
    matrix, schema = dataset.matrix, dataset.schema
    if isinstance(matrix, SparseMatrix):
        preprocessor = Preprocessor.of_sparse(matrix, dataset.is_text)
        return preprocessor, preprocessor.transform(matrix)
    metric, roles = find_metric(index.metric), schema.roles if schema else None
    preprocessor, rows = Preprocessor.fit(matrix, roles, recipe, dataset.targets, index.n_jobs, metric.takes_raw_values)
    if metric.is_geographic and dataset.has_longitude_first:
        return replace(preprocessor, selected=np.array([1, 0])), rows[:, [1, 0]]
    return preprocessor, rows


class Retriever:
    def __init__(self, dataset: Dataset, preprocessor: Preprocessor, index: NeighborIndex) -> None:
        """`index` is fitted on the preprocessed rows of `dataset`."""
        self.preprocessor, self.index = preprocessor, index
        outputs = zip(dataset.targets.T, dataset.classes or [None] * dataset.targets.shape[1], strict=True)
        self.counters = [
            VoteCounter(target, classes, dataset.row_weights, index.duplicates_) for target, classes in outputs
        ]

    @property
    def threads(self) -> int:
        return thread_count(self.index.n_jobs)

    def threads_for(self, n_queries: int) -> int:
        """The votes on one query cannot be shared out, and asking for the threads takes time."""
        return 1 if n_queries == 1 else self.threads

    def transform(self, matrix: Array) -> Array:
        return self.preprocessor.transform(matrix, self.index.n_jobs)

    def search(
        self, queries: Array, depth: int, ties: Sequence[str], own_rows: Array | None
    ) -> Iterable[Neighborhoods]:
        if self.index.n_rows_ != len(self.counters[0].labels):
            raise InputError("The model's index has been changed, so its rows no longer have labels. Use partial_fit.")
        return self.index.neighborhoods(queries, depth + (own_rows is not None), "share" in ties)

    def tabulate(
        self, blocks: Iterable[Neighborhoods], shape: tuple[int, int], ties: Sequence[str], own_rows: Array | None
    ) -> dict[str, list[NeighborTable]]:
        """For each tie rule, one table for each output."""
        wanted = [(counter, rule) for rule in ties for counter in self.counters]
        tables, each = tabulate(blocks, shape, wanted, own_rows, self.threads_for(shape[0])), len(self.counters)
        return {rule: tables[position * each : (position + 1) * each] for position, rule in enumerate(ties)}

    def vote(self, queries: Array, rule: Rule, k: int, depth: int, shares: bool, own_rows: Array | None) -> list[Votes]:
        """On each output, by the first k of `depth` neighbours."""
        blocks, threads = self.search(queries, depth, [rule.ties], own_rows), self.threads_for(len(queries))
        tables = self.tabulate(blocks, (len(queries), k), [rule.ties], own_rows)[rule.ties]
        pairs = zip(self.counters, tables, strict=True)
        return [counter.vote(table, rule, np.array([k]), own_rows, shares, threads) for counter, table in pairs]
