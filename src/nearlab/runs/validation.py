"""Deciding how a problem is split: into folds, or into queries that tune and queries that measure."""

from dataclasses import replace

import numpy as np

from nearlab.errors import InputError
from nearlab.evaluation import Scheme, Timeline, time_matters
from nearlab.models import Dataset
from nearlab.typing import Array

_FEWEST_TO_SPLIT, _MOST_TUNING = 200, 2000  # queries


def _by_time(scheme: Scheme, dataset: Dataset, timeline: Timeline, notes: list[str]) -> Scheme:
    ordered = f"The rows are in the order of {timeline.column!r}"
    if not time_matters(dataset, timeline):
        notes.append(f"{ordered}, but earlier rows predict later ones as well as any do, so the folds are shuffled.")
        return scheme
    if scheme.repeats > 1:
        raise InputError(f"{ordered}, which matters, and folds in time order cannot be repeated. Leave out cv.repeats.")
    notes.append(f"{ordered}, so each fold predicts later rows from earlier ones. If that is no time, set cv=kfold.")
    return replace(scheme, name="time")


def resolve_scheme(
    scheme: Scheme, dataset: Dataset, groups: Array | None, timeline: Timeline | None, notes: list[str]
) -> Scheme:
    if groups is None and scheme.name == "group":
        raise InputError("cv=group needs data.group: a column, or the word duplicates.")
    if groups is not None and scheme.name in ("loo", "time"):
        raise InputError(f"cv={scheme.name} cannot keep the groups of data.group together. Use cv=group.")
    if groups is not None:
        if timeline and scheme.name == "auto":
            notes.append(
                f"Folds by group do not keep the order of {timeline.column!r}: they score new groups, not times."
            )
        return replace(scheme, name="group") if scheme.name in ("auto", "kfold") else scheme
    if scheme.name == "auto":
        scheme = replace(scheme, name="kfold")
        scheme = _by_time(scheme, dataset, timeline, notes) if timeline else scheme
    if scheme.name == "kfold" and dataset.classes and np.bincount(dataset.targets[:, 0]).max() < scheme.folds:
        notes.append(f"Every class has fewer than {scheme.folds} rows, so the run uses leave-one-out.")
        return Scheme("loo", seed=scheme.seed)
    return scheme


def choose_tuning_queries(n_queries: int, seed: int, notes: list[str]) -> Array | None:
    """Which of the user's own queries to tune on. The rest are measured."""
    if n_queries < _FEWEST_TO_SPLIT:
        notes.append(f"Under {_FEWEST_TO_SPLIT} queries are too few to tune on as well, so the rows tune the indexes.")
        return None
    n_tuning = min(n_queries // 2, _MOST_TUNING)
    notes.append(f"Of the {n_queries:,} queries, {n_tuning:,} tune the indexes, and the others are measured.")
    return np.random.default_rng([seed, n_queries]).permutation(n_queries) < n_tuning
