"""What a model learns from predicting its own rows as if it had not seen them: its errors, and a threshold."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nearlab.errors import InputError, check_number
from nearlab.models.dataset import Dataset
from nearlab.models.preprocessing import Recipe
from nearlab.models.retriever import Retriever, preprocess
from nearlab.models.sampling import sample_rows
from nearlab.models.weighting import Rule
from nearlab.search import NeighborIndex, row_hashes
from nearlab.typing import Array

MOST_TESTED = 4000
_PARTS = 5


def label_free_parts(dataset: Dataset, recipe: Recipe) -> list[Array]:
    """For leave-one-out under a recipe that learns from targets: rows whose recipe must be learned from the others."""
    order = sample_rows(dataset.matrix, None, len(dataset), recipe.seed, 1)
    return [np.sort(order[part::_PARTS]) for part in range(min(_PARTS, len(order)))]


def predictions_from_others(
    dataset: Dataset, recipe: Recipe, index: NeighborIndex, rule: Rule, k: int
) -> tuple[Array, Array]:
    """Some rows, and in leave-one-out their probability of the second class, or all their outputs' values."""
    if len(dataset) < 2:
        raise InputError("One row is too few to show how well the model predicts.")
    parts = label_free_parts(dataset, recipe) if recipe.is_supervised else [np.arange(len(dataset))]
    k, tested, predicted = min(k, len(dataset) - 1), [], []
    for part in parts:
        teachers = dataset.take(np.setdiff1d(np.arange(len(dataset)), part)) if recipe.is_supervised else dataset
        preprocessor = preprocess(teachers, recipe, index)[0]
        rows = preprocessor.transform(dataset.matrix, index.n_jobs)
        retriever = Retriever(dataset, preprocessor, index.fit(rows, copy=False))
        own = part[sample_rows(dataset.matrix[part], None, MOST_TESTED // len(parts), recipe.seed + 1, 1)]
        votes = retriever.vote(rows[own], rule, k, k, True, own)
        tested.append(own)
        predicted.append(
            votes[0].dense(2)[:, 1:] if dataset.classes else np.column_stack([v.predicted[0] for v in votes])
        )
    return np.concatenate(tested), np.concatenate(predicted)


def best_threshold(probabilities: Array, is_second: Array, weights: Array) -> float:
    """For balanced accuracy, midway between two of the probabilities."""
    values, places = np.unique(probabilities, return_inverse=True)
    firsts, seconds = (np.bincount(places, weights * (is_second == side)) for side in (False, True))
    if len(values) < 2 or not (firsts.any() and seconds.any()):
        return 0.5
    gains = (np.cumsum(firsts) / firsts.sum() - np.cumsum(seconds) / seconds.sum())[:-1]
    return float(values[gains.argmax() :][:2].mean())


def without_repeats(dataset: Dataset) -> Dataset:
    """A row that repeats another, target and all, gets no weight. Each would predict the other without error."""
    keys = row_hashes(dataset.matrix, 1), row_hashes(dataset.targets, 1), (dataset.row_weights > 0).astype(np.uint64)
    repeats = pd.DataFrame(np.column_stack(keys)).duplicated()
    return replace(dataset, weights=dataset.row_weights * ~repeats.to_numpy()) if repeats.any() else dataset


def half_widths(lesson: Array, coverage: float) -> Array:
    """The error of each output that a new one exceeds with probability 1 − coverage: a conformal quantile.

    Each row of `lesson` has its errors, and last its weight.
    """
    coverage, n_rows = check_number("coverage", coverage, 0, 1, strict=True), len(lesson)
    if (needed := (n_rows + 1) * coverage - 1e-9) > n_rows:
        raise InputError(f"The model's {n_rows:,} errors show a coverage of at most {n_rows / (n_rows + 1):.4g}.")
    errors, weights = np.abs(lesson[:, :-1]), lesson[:, -1] / lesson[:, -1].mean()
    order = errors.argsort(axis=0)
    places = (weights[order].cumsum(axis=0) < needed).sum(axis=0).clip(max=n_rows - 1)
    return np.take_along_axis(errors, order, 0)[places, np.arange(len(places))]
