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
from nearlab.search import ExactIndex, is_sparse
from nearlab.tables import DATE, Column, Schema
from nearlab.typing import Array

_TIME_WORDS = {"date", "datetime", "timestamp", "year", "quarter", "month", "week", "day", "epoch", "period"}
_TIME_NAMES = {"time", "t", "ts", "dt"}  # only by themselves: cook_time is a duration
# Seconds since 1970, in four units, and dates written as 20240131.
_DATE_RANGES = [*((6e8 * unit, 2.6e9 * unit) for unit in (1, 1e3, 1e6, 1e9)), (19000101, 21001231)]
LEFT_OUT = "time that makes no difference"
_FEWEST_ROWS, _FEWEST_TO_CHECK = 20, 60
_IN_ORDER = 0.85  # the share of rows that must follow on: logs have late entries, and panels start again
_PERIODS, _MOST_TESTED = 6, 500
_KS = (1, 3, 9, 25)
_NEGLIGIBLE, _LARGE = 0.01, 0.1  # shares of the loss of always guessing the same


class Timeline(NamedTuple):
    column: str
    order: Array  # the rows from first to last


def tells_time(name: str, role: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return role == DATE or bool(_TIME_WORDS.intersection(words)) or (len(words) == 1 and words[0] in _TIME_NAMES)


def _are_dates(values: Array) -> bool:
    """Dates are held as seconds, and no sequence of months or days looks like either."""
    known = values[~np.isnan(values)]
    return len(known) > 0 and any(low <= known.min() and known.max() <= high for low, high in _DATE_RANGES)


def time_columns(dataset: Dataset) -> Iterator[tuple[str, Array]]:
    """Dates first, then what is named or written like time. A category's codes are in the order of its text."""
    used = enumerate(dataset.schema.used if dataset.schema and not dataset.is_text else ())
    for position, column in sorted(used, key=lambda pair: pair[1].role != DATE):
        values = dataset.matrix[:, position]
        if tells_time(column.name, column.role) or (_are_dates(values[:100]) and _are_dates(values)):
            yield column.name, values


def _runs_forward(times: Array) -> bool:
    """Dates may start again now and then, as they do for each shop. Months or hours that do are a cycle."""
    lags = (1,) if _are_dates(times) else (1, max(1, len(times) // 50), len(times) // 5)
    steps = (times[lag:] - times[:-lag] for lag in lags)
    return all((step >= 0).mean() >= _IN_ORDER and (step > 0).sum() > 2 * (step < 0).sum() for step in steps)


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


def without_time(dataset: Dataset, timeline: Timeline) -> Dataset:
    """Every later row lies beyond the training rows in that column, which only distorts the distance."""
    used = dataset.schema.used if dataset.schema else ()
    kept = [position for position, column in enumerate(used) if column.name != timeline.column]
    if dataset.schema is None or len(kept) in (0, len(used)):
        return dataset
    columns = (Column(c.name, LEFT_OUT) if c.name == timeline.column else c for c in dataset.schema.columns)
    return replace(dataset, matrix=dataset.matrix[:, kept], schema=Schema(columns))


def _losses(dataset: Dataset, splits: list[tuple[Array, Array]], n_jobs: int | None) -> Array:
    """Each test row's squared error, or Brier score, at the best of a few K."""
    parts, rule = [], Rule()
    ks = np.array([k for k in _KS if k <= min(len(train) for train, _ in splits)])
    recipe, metric = (Recipe(), "cosine") if is_sparse(dataset.matrix) else (Recipe("standard"), "euclidean")
    for train, test in splits:
        trial = Trial(dataset.take(train), dataset.take(test), recipe, ExactIndex(metric, n_jobs=n_jobs), rule)
        predictions = trial.predictions(trial.search(ks[-1], [rule])[rule.ties], rule, ks, shares=True)[0]
        votes, truth = predictions.votes, predictions.truth
        if dataset.classes:
            terms = votes.shares * (votes.shares - 2 * (votes.labels == truth[votes.owners]))
            parts.append(1 + np.add.reduceat(terms, votes.offsets[:-1], axis=1))
        else:
            parts.append(predictions.squared_errors)
    losses = np.hstack(parts)
    return losses[losses.mean(axis=1).argmin()]


def time_matters(dataset: Dataset, timeline: Timeline, n_jobs: int | None = -1) -> bool:
    """Whether some rows are predicted worse from earlier rows, without their time, than from as many rows of any time.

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
    timeless = without_time(dataset, timeline)
    versions = [dataset] if timeless is dataset else [dataset, timeless]
    from_any_time = min((_losses(version, shuffled, n_jobs) for version in versions), key=np.mean)
    gaps = _losses(timeless, forward, n_jobs) - from_any_time
    target = dataset.targets[:, 0]
    scale = 1 - ((np.bincount(target) / len(target)) ** 2).sum() if dataset.classes else target.var()
    doubt = 2 * gaps.std() / np.sqrt(len(gaps))
    return bool(gaps.mean() > np.clip(doubt, _NEGLIGIBLE * scale, _LARGE * scale))
