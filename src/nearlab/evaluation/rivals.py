"""Boosted trees and a linear model on a sweep's folds, at a bounded cost, to show where KNN stands."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from nearlab.evaluation.correction import as_votes, score_on
from nearlab.evaluation.folds import Fold
from nearlab.evaluation.scores import Score
from nearlab.models import Dataset, Recipe, Rule, Votes, in_columns, preprocess
from nearlab.search import ExactIndex, SparseMatrix, is_sparse, serial_blas
from nearlab.typing import Array

TREES, LINEAR = "boosted trees", "a linear model"
_MOST_ROWS, _MOST_CELLS, _MOST_COLUMNS = 20_000, 10**6, 300
_KEPT_COLUMNS = 48  # principal components, past that many columns
_MOST_TESTED, _FOLDS_OF_SAMPLES = 5000, 3
_MOST_VALUES, _MOST_COEFFICIENTS = 10**7, 10**5  # of sparse rows, times the classes
_SPARSE_C = 10  # rows of unit length need a weaker penalty than standardised ones
_MOST_TREES, _MOST_ROUNDS, _MOST_TREE_CLASSES = 260, 60, 30


@dataclass(frozen=True)
class RivalScores:
    name: str
    fold_scores: Array
    limits: list[str]  # how its cost was bounded


def _model(name: str, n_classes: int, n_rows: int, on_sparse: bool) -> Any:
    from sklearn import ensemble, linear_model

    if name == LINEAR:
        return linear_model.LogisticRegression(C=_SPARSE_C if on_sparse else 1) if n_classes else linear_model.Ridge()
    rounds = min(_MOST_ROUNDS, max(_MOST_TREES // (n_classes if n_classes > 2 else 1), 10), 20 + n_rows // 20)
    kind = ensemble.HistGradientBoostingClassifier if n_classes else ensemble.HistGradientBoostingRegressor
    leaf = min(20, max(n_rows // 10, 1))
    settings = {"l2_regularization": 1.0, "min_samples_leaf": leaf, "early_stopping": False, "random_state": 0}
    return kind(learning_rate=min(6 / rounds, 0.3), max_iter=rounds, **settings)


def _votes(model: Any, rows: Array, rule: Rule, n_classes: int) -> Votes:
    if not n_classes:
        return as_votes(model.predict(rows))
    shares, labels = model.predict_proba(rows), model.classes_.astype(np.int32)
    winners, offsets = labels[shares.argmax(axis=1)][None], np.arange(len(shares) + 1) * len(labels)
    return Votes(winners, shares.reshape(1, -1), np.tile(labels, len(shares)), offsets).decided_at(rule.threshold)


class _Bounds(NamedTuple):
    """What holds the cost down."""

    names: list[str]
    rows: int
    recipe: Recipe
    columns: int  # of sparse rows
    limits: list[str]


def _dense_bounds(width: int, n_classes: int) -> _Bounds:
    is_reduced = width > _MOST_COLUMNS
    recipe = Recipe("standard", "pca", _KEPT_COLUMNS) if is_reduced else Recipe("standard")
    most = int(np.clip(_MOST_CELLS / (width / 6 if is_reduced else width) / max(n_classes / 4, 1), 2000, _MOST_ROWS))
    most, limits = min(most, max(500, 5 * _MOST_CELLS // width)), [f"{_KEPT_COLUMNS} principal components"] * is_reduced
    return _Bounds([TREES] * (n_classes <= _MOST_TREE_CLASSES) + [LINEAR], most, recipe, width, limits)


def _sparse_bounds(matrix: SparseMatrix, n_classes: int, is_text: bool) -> _Bounds:
    """Boosted trees would need the zeros."""
    n_outputs = n_classes if n_classes > 2 else 1
    most = int(np.clip(_MOST_VALUES / n_outputs / max(matrix.counts.mean(), 1), 500, 5 * _MOST_ROWS))
    columns = max(_MOST_COEFFICIENTS // n_outputs, _MOST_COLUMNS)
    limit = f"the {columns:,} commonest {'words' if is_text else 'columns'}"
    return _Bounds([LINEAR], most, Recipe(), columns, [limit] * (len(np.unique(matrix.columns)) > columns))


def _commonest_columns(rows: SparseMatrix, queries: SparseMatrix, most: int) -> tuple[Any, Any]:
    """As SciPy's, with a usual training row of unit length."""
    columns, counts = np.unique(rows.columns, return_counts=True)
    kept = np.sort(columns[np.argsort(-counts, kind="stable")[:most]])
    length = np.sqrt((rows.values**2).sum() / len(rows)) or 1.0
    return in_columns(rows, kept) / length, in_columns(queries, kept) / length


def score_rivals(dataset: Dataset, folds: Sequence[Fold], width: int, rule: Rule, score: Score) -> list[RivalScores]:
    """`width` is the encoded columns. They weight the classes, and decide between two, as `rule` does."""
    n_classes, rng = len(dataset.classes[0]) if dataset.classes else 0, np.random.default_rng(0)
    if isinstance(dataset.matrix, SparseMatrix):
        bounds = _sparse_bounds(dataset.matrix, n_classes, dataset.is_text)
    else:
        bounds = _dense_bounds(width, n_classes)
    most = bounds.rows
    limits = [f"{most:,} training rows"] * any(len(fold.train) > most for fold in folds) + bounds.limits
    limits += [f"{_FOLDS_OF_SAMPLES} folds"] * (bool(limits) and len(folds) > _FOLDS_OF_SAMPLES)
    scores: dict[str, list[float]] = {name: [] for name in bounds.names}
    openmp = ThreadpoolController().select(user_api="openmp")
    for fold in folds[: _FOLDS_OF_SAMPLES if limits else None]:
        train = dataset.take(np.sort(rng.permutation(fold.train[dataset.row_weights[fold.train] > 0])[:most]))
        test, y = dataset.take(np.sort(rng.permutation(fold.test)[:_MOST_TESTED])), train.targets[:, 0]
        preprocessor, rows = preprocess(train, bounds.recipe, ExactIndex())
        weights, queries = train.row_weights, preprocessor.transform(test.matrix)
        if isinstance(rows, SparseMatrix) and isinstance(queries, SparseMatrix):
            rows, queries = _commonest_columns(rows, queries, bounds.columns)
        if train.classes:
            weights = weights * rule.class_factors(train.classes[0], np.bincount(y, minlength=n_classes))[y]
        for name, own in scores.items():
            if y.min() == y.max():
                own.append(np.nan)
                continue
            model = _model(name, n_classes, len(y), is_sparse(rows))
            # The solver may run out of steps. On a busy machine, threads make each step a hundred times slower.
            with warnings.catch_warnings(action="ignore"), serial_blas(), openmp.limit(limits=1):
                model.fit(rows, y, sample_weight=weights / weights.mean() if np.ptp(weights) else None)
                own.append(score_on(test, _votes(model, queries, rule, n_classes), score))
    return [RivalScores(name, np.array(own), limits) for name, own in scores.items()]
