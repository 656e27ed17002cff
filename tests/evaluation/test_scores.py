import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.dummy import DummyClassifier

from nearlab import KNNClassifier, KNNRegressor
from nearlab.evaluation import baseline
from nearlab.evaluation.scores import SCORES, Predictions, Score, find_score


def scored_problem(seed, n_classes, weights):
    rng = np.random.default_rng(seed)
    X, w = rng.integers(0, 6, (160, 3)), rng.uniform(0.2, 2, 60)
    y = np.arange(160) % n_classes if n_classes else rng.normal(size=160)
    model = (KNNClassifier if n_classes else KNNRegressor)(4, weights=weights).fit(X[:100], y[:100])
    return model, X[100:], y[100:], w, model.vote(X[100:], shares=True)[0]


problems = st.tuples(st.integers(0, 999), st.sampled_from([0, 2, 3, 9]), st.sampled_from(["uniform", "distance"]))


@given(problems)
@settings(max_examples=40)
def test_scores_equal_scikit_learns(problem):
    model, X, y, w, votes = scored_problem(*problem)
    predicted, n_classes = model.predict(X), problem[1]
    if n_classes:
        shares = model.predict_proba(X)
        areas, briers, precisions = (
            [function(y == c, shares[:, c].clip(0, 1), sample_weight=w) for c in range(n_classes)]
            for function in (metrics.roc_auc_score, metrics.brier_score_loss, metrics.average_precision_score)
        )
        with warnings.catch_warnings(action="ignore"):
            expected = {
                "accuracy": metrics.accuracy_score(y, predicted, sample_weight=w),
                "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, sample_weight=w),
                "f1_macro": metrics.f1_score(y, predicted, average="macro", sample_weight=w),
                "log_loss": metrics.log_loss(y, shares, sample_weight=w),
                "mcc": metrics.matthews_corrcoef(y, predicted, sample_weight=w),
                "brier": sum(briers) if n_classes > 2 else briers[1],
                "average_precision": np.mean(precisions) if n_classes > 2 else precisions[1],
                "roc_auc": areas[1] if n_classes == 2 else np.mean(areas),
            }
    else:
        functions = {
            "mse": metrics.mean_squared_error,
            "r2": metrics.r2_score,
            "rmse": metrics.root_mean_squared_error,
            "mae": metrics.mean_absolute_error,
        }
        expected = {name: function(y, predicted, sample_weight=w) for name, function in functions.items()}
    predictions = Predictions(votes, y, w, n_classes)
    assert {name: SCORES[name](predictions)[0] for name in expected} == pytest.approx(expected, abs=1e-9)


@given(problems, st.integers(0, 59))
def test_influence_is_the_derivative_by_a_rows_weight(problem, row):
    _, _, y, w, votes = scored_problem(*problem)
    predictions = Predictions(votes, y, w, problem[1])
    nudged = Predictions(votes, y, w * (1 + 1e-6 * (np.arange(len(w)) == row)), problem[1])
    for score in SCORES.values():
        if (score.task == "classification") == bool(problem[1]) and (
            influence := score.influence(predictions)
        ) is not None:
            slope = (score(nudged) - score(predictions)) / 1e-6
            assert influence[0, row] == pytest.approx(slope[0], abs=1e-6), score.name


def test_a_score_needs_no_formula_for_its_influence():
    class Plain(Score):
        value = SCORES["f1_macro"].value

    _, _, y, w, votes = scored_problem(0, 3, "uniform")
    arguments = Predictions(votes, y, w, 3), np.arange(60) % 30, 40
    exact, by_leaving_out = (score.block_influence(*arguments) for score in (SCORES["f1_macro"], Plain()))
    np.testing.assert_allclose(by_leaving_out, exact, atol=0.2 * np.abs(exact).max())


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "f1_macro", "roc_auc_ovr", "neg_log_loss"])
def test_the_baseline_is_a_dummys_score(name):
    rng = np.random.default_rng(0)
    X, y, w = np.zeros((90, 1)), rng.choice(3, 90, p=[0.2, 0.5, 0.3]), rng.uniform(1, 2, 90)
    dataset = KNNClassifier().fit(X, y, w).dataset_
    expected = metrics.get_scorer(name)(
        DummyClassifier().fit(X[:50], y[:50], w[:50]), X[50:], y[50:], sample_weight=w[50:]
    )
    found = baseline(dataset.take(np.arange(50)), dataset.take(np.arange(50, 90)), find_score(name, "classification"))
    assert found == pytest.approx(abs(expected))
