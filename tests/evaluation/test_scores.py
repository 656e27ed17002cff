import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from nearlab import KNNClassifier, KNNRegressor
from nearlab.evaluation.scores import CLASSIFICATION, REGRESSION, Scorer


def scored_problem(seed, n_classes, weights):
    rng = np.random.default_rng(seed)
    X, w = rng.integers(0, 6, (160, 3)), rng.uniform(0.2, 2, 60)
    y = np.arange(160) % n_classes if n_classes else rng.normal(size=160)
    model = (KNNClassifier if n_classes else KNNRegressor)(4, weights=weights).fit(X[:100], y[:100])
    return model, X[100:], y[100:], w, model.vote(X[100:], shares=True)[0]


problems = st.tuples(st.integers(0, 999), st.sampled_from([0, 2, 3, 9]), st.sampled_from(["uniform", "distance"]))


@given(problems)
def test_scores_equal_scikit_learns(problem):
    model, X, y, w, votes = scored_problem(*problem)
    predicted, n_classes = model.predict(X), problem[1]
    if n_classes:
        shares = model.predict_proba(X)
        areas = [metrics.roc_auc_score(y == c, shares[:, c], sample_weight=w) for c in range(n_classes)]
        with warnings.catch_warnings(action="ignore"):
            expected = {
                "accuracy": metrics.accuracy_score(y, predicted, sample_weight=w),
                "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, sample_weight=w),
                "f1_macro": metrics.f1_score(y, predicted, average="macro", sample_weight=w),
                "log_loss": metrics.log_loss(y, shares, sample_weight=w),
                "roc_auc": areas[1] if n_classes == 2 else np.mean(areas),
            }
    else:
        functions = {
            "r2": metrics.r2_score,
            "rmse": metrics.root_mean_squared_error,
            "mae": metrics.mean_absolute_error,
        }
        expected = {name: function(y, predicted, sample_weight=w) for name, function in functions.items()}
    scorer = Scorer(votes, y, w, n_classes)
    assert {name: scorer.score(name)[0] for name in expected} == pytest.approx(expected, abs=1e-9)


@given(problems, st.integers(0, 59))
def test_influence_is_the_derivative_by_a_rows_weight(problem, row):
    _, _, y, w, votes = scored_problem(*problem)
    scorer, nudged = Scorer(votes, y, w, problem[1]), w * (1 + 1e-6 * (np.arange(len(w)) == row))
    for name in CLASSIFICATION if problem[1] else REGRESSION:
        slope = (Scorer(votes, y, nudged, problem[1]).score(name) - scorer.score(name)) / 1e-6
        assert scorer.influence(name)[0, row] == pytest.approx(slope[0], abs=1e-6), name
