"""Ways to split rows into training and test rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn import model_selection

from nearlab.errors import InputError, check_choice, check_count, check_number
from nearlab.models import Dataset
from nearlab.typing import Array

SCHEMES = ("auto", "kfold", "loo", "group", "time", "holdout")
MOST_FOLDS = 10_000
BLOCKS = 200


class Fold(NamedTuple):
    train: Array
    test: Array
    leave_one_out: bool = False  # the test rows are the training rows, and none is its own neighbour

    def deepest(self, dataset: Dataset) -> int:
        """The largest K that the fold allows."""
        return int(np.count_nonzero(dataset.row_weights[self.train])) - self.leave_one_out

    def apply(self, dataset: Dataset) -> tuple[Dataset, Dataset]:
        return (dataset, dataset) if self.leave_one_out else (dataset.take(self.train), dataset.take(self.test))


def all_against_all(n_rows: int) -> list[Fold]:
    return [Fold(np.arange(n_rows), np.arange(n_rows), leave_one_out=True)]


def even_repeats(folds: Sequence[Fold]) -> int | None:
    """How often several folds test each row that they test; None for one fold, or for folds that overlap at random."""
    counts = np.unique(np.bincount(np.concatenate([fold.test for fold in folds])))
    return int(counts[-1]) if np.count_nonzero(counts) == 1 and len(folds) > counts[-1] else None


@dataclass(frozen=True)
class Scheme:
    name: str = "auto"
    folds: int = 5
    repeats: int = 1
    test_size: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("cv", self.name, SCHEMES)
        check_count("cv.folds", self.folds, 2, MOST_FOLDS)
        check_count("cv.repeats", self.repeats, 1, MOST_FOLDS // self.folds)
        check_number("cv.test_size", self.test_size, 0, 0.99, strict=True)
        check_count("seed", self.seed, 0, 2**32 - 1 - MOST_FOLDS)
        if self.repeats > 1 and self.name in ("loo", "time"):
            raise InputError(f"cv={self.name} has nothing random to repeat. Leave out cv.repeats.")
        if self.folds != Scheme.folds and self.name in ("loo", "holdout"):
            raise InputError(f"cv={self.name} has no use for cv.folds.")
        if self.test_size != Scheme.test_size and self.name != "holdout":
            raise InputError("cv.test_size applies only to cv=holdout.")

    def split(self, dataset: Dataset, groups: Array | None = None, order: Array | None = None) -> list[Fold]:
        """`order` lists the rows from first to last in time, if the file does not. Folds keep the file's order."""
        n_rows, labels = len(dataset), dataset.targets[:, 0] if dataset.classes else None
        if self.name == "loo":
            return all_against_all(n_rows)
        units, what = (n_rows, "rows") if groups is None else (len(np.unique(groups)), "groups")
        if units < (2 if self.name == "holdout" else self.folds + (self.name == "time")):
            raise InputError(f"There are too few {what} ({units}) for cv={self.name} with cv.folds={self.folds}.")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a class may be smaller than `folds`
            pairs = self._pairs(n_rows, labels, groups)
        rows = order if order is not None and self.name == "time" else np.arange(n_rows)
        return [Fold(np.sort(rows[train]), np.sort(rows[test])) for train, test in pairs]

    def _pairs(self, n_rows: int, labels: Array | None, groups: Array | None) -> list[tuple[Array, Array]]:
        rows = np.zeros(n_rows)
        if self.name == "time":
            return list(model_selection.TimeSeriesSplit(self.folds).split(rows))
        if self.name == "holdout":
            size = min(int(np.ceil(self.test_size * n_rows)), n_rows - 1)
            counts = np.unique(labels, return_counts=True)[1] if labels is not None else np.zeros(1)
            if groups is not None:
                splitter = model_selection.GroupShuffleSplit(self.repeats, test_size=self.test_size)
            elif counts.min() >= 2 and len(counts) <= min(size, n_rows - size):
                splitter = model_selection.StratifiedShuffleSplit(self.repeats, test_size=size)
            else:
                splitter = model_selection.ShuffleSplit(self.repeats, test_size=size)
            splitter.random_state = self.seed
            return list(splitter.split(rows, labels, groups))
        if groups is not None:
            seeds = range(self.seed, self.seed + self.repeats)
            splitters = (model_selection.GroupKFold(self.folds, shuffle=True, random_state=seed) for seed in seeds)
            return [pair for splitter in splitters for pair in splitter.split(rows, groups=groups)]
        # The first repeat is the plain shuffled (Stratified)KFold with this seed.
        stratify = labels is not None and np.bincount(labels).max() >= self.folds
        kind = model_selection.RepeatedStratifiedKFold if stratify else model_selection.RepeatedKFold
        return list(kind(n_splits=self.folds, n_repeats=self.repeats, random_state=self.seed).split(rows, labels))


def resampling_blocks(n_rows: int, groups: Array | None, seed: int) -> Array:
    """A random block for each row, groups kept whole. Resampling blocks stands in for resampling rows."""
    units = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    return (np.random.default_rng(seed).permutation(units.max() + 1) % BLOCKS)[units]
