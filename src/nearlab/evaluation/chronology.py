"""Rows that are in time order, and whether that order matters.

Shuffled folds let a model predict each day from the days on either side of it, which it will not have in use.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearlab.evaluation.trial import Trial
from nearlab.models import Dataset, Recipe, Rule
from nearlab.search import ExactIndex
from nearlab.tables import DATE, NUMBER, Schema
from nearlab.typing import Array

_TIME_WORDS = {"date", "datetime", "timestamp", "time", "year", "month", "week", "day", "epoch", "period"}
_FEWEST_ROWS, _FEWEST_TO_CHECK = 20, 60
_IN_ORDER = 0.95  # the share of rows that must follow on: logs have late entries
_PERIODS, _MOST_TESTED = 6, 500
_KS = (1, 3, 9, 25)
_NEGLIGIBLE, _LARGE = 0.01, 0.1  # shares of the loss of always guessing the same


class Timeline(NamedTuple):
    column: str
    order: Array  # the rows from first to last


def tells_time(name: str, role: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return role == DATE or (role == NUMBER and bool(_TIME_WORDS.intersection(words)))


def time_columns(dataset: Dataset) -> Iterator[tuple[str, Array]]:
    """Dates first, then numbers whose name says that they count time."""
    used = enumerate(dataset.schema.used if dataset.schema else ())
    for position, column in sorted(used, key=lambda pair: pair[1].role != DATE):
        if tells_time(column.name, column.role):
            yield column.name, dataset.matrix[:, position]


def _runs_forward(times: Array) -> bool:
    """Steps of several lengths, since blocks that each start again, as one for each shop, are not one sequence."""
    steps = (times[lag:] - times[:-lag] for lag in (1, max(1, len(times) // 50), len(times) // 5))
    return all((step >= 0).mean() >= _IN_ORDER and (step > 0).sum() > 2 * (step < 0).sum() + 1 for step in steps)


def find_timeline(columns: Iterable[tuple[str, Array]]) -> Timeline | None:
    """By the first of these columns that the rows follow, oldest first or newest first."""
    for name, values in columns:
        known = np.flatnonzero(~np.isnan(values))
        if len(known) < max(_FEWEST_ROWS, len(values) / 2):
            continue
        for step in (1, -1):
            if _runs_forward(values[known][::step]):
                times = np.interp(np.arange(len(values)), known, values[known])
                return Timeline(name, np.arange(len(values))[::step][np.argsort(times[::step], kind="stable")])
    return None


def _without(dataset: Dataset, name: str) -> Dataset:
    used = dataset.schema.used if dataset.schema else ()
    kept = [position for position, column in enumerate(used) if column.name != name]
    if len(kept) in (0, len(used)):
        return dataset
    return replace(dataset, matrix=dataset.matrix[:, kept], schema=Schema(used[position] for position in kept))


def _losses(dataset: Dataset, splits: list[tuple[Array, Array]], n_jobs: int | None) -> Array:
    """Each test row's squared error, or Brier score, at the best of a few K."""
    parts, rule = [], Rule()
    ks = np.array([k for k in _KS if k <= min(len(train) for train, _ in splits)])
    for train, test in splits:
        trial = Trial(dataset.take(train), dataset.take(test), Recipe("standard"), ExactIndex(n_jobs=n_jobs), rule)
        table, truth = trial.search(ks[-1], [rule])[rule.ties][0], dataset.targets[test, 0]
        votes = trial.retriever.counters[0].vote(table, rule, ks, None, True, 1)
        if dataset.classes:
            terms = votes.shares * (votes.shares - 2 * (votes.labels == truth[votes.owners]))
            parts.append(1 + np.add.reduceat(terms, votes.offsets[:-1], axis=1))
        else:
            parts.append((votes.predicted - truth) ** 2)
    losses = np.hstack(parts)
    return losses[losses.mean(axis=1).argmin()]


def time_matters(dataset: Dataset, timeline: Timeline, n_jobs: int | None = -1) -> bool:
    """Whether some rows are predicted worse from earlier rows than from as many rows of any time.

    Where the rows are too few to show that they are not, the answer is yes.
    """
    if len(dataset) < _FEWEST_TO_CHECK:
        return True
    rng, dataset = np.random.default_rng(0), replace(dataset, weights=None)
    periods = np.array_split(timeline.order, _PERIODS)
    tested = [rng.permutation(rows)[: min(len(rows) // 2, _MOST_TESTED)] for rows in periods[1:]]
    forward, shuffled = [], []
    for number, test in enumerate(tested, 1):
        past, others = np.concatenate(periods[:number]), np.setdiff1d(timeline.order, test, assume_unique=True)
        forward.append((past, test))
        shuffled.append((rng.choice(others, len(past), replace=False), test))
    # A date beyond those of training only distorts the distance. That is the column's doing, and not time's.
    timeless = _without(dataset, timeline.column)
    versions = [dataset] if timeless is dataset else [dataset, timeless]
    from_past, from_any = (
        min((_losses(version, splits, n_jobs) for version in versions), key=np.mean) for splits in (forward, shuffled)
    )
    gaps = from_past - from_any
    target = dataset.targets[:, 0]
    scale = 1 - ((np.bincount(target) / len(target)) ** 2).sum() if dataset.classes else target.var()
    doubt = 2 * gaps.std() / np.sqrt(len(gaps))
    return bool(gaps.mean() > np.clip(doubt, _NEGLIGIBLE * scale, _LARGE * scale))
