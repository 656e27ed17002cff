import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_digits, load_wine
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    RepeatedStratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearlab import ExactIndex, InputError, KNNClassifier, KNNClassifierCV, KNNRegressor, KNNRegressorCV

rng = np.random.default_rng(0)
TIED, LABELS = rng.integers(0, 3, (90, 3)), np.arange(90) % 3


@pytest.mark.parametrize("scoring", ["r2", "neg_mean_absolute_error", "neg_mean_squared_error"])
def test_agrees_with_grid_search(scoring):
    X, y = load_diabetes(return_X_y=True)
    grid = {"kneighborsregressor__n_neighbors": [1, 4, 19], "kneighborsregressor__weights": ["uniform", "distance"]}
    theirs = GridSearchCV(make_pipeline(StandardScaler(), KNeighborsRegressor()), grid, scoring=scoring).fit(X, y)
    ours = KNNRegressorCV([1, 4, 19], scaling="standard", scoring=scoring).fit(X, y)
    for name in ("mean_test_score", "std_test_score", "split3_test_score", "rank_test_score"):
        np.testing.assert_allclose(ours.cv_results_[name].reshape(2, 3).T.ravel(), theirs.cv_results_[name])
    assert list(ours.best_params_.values())[::-1] == list(theirs.best_params_.values())
    np.testing.assert_allclose(ours.predict(X[:9]), theirs.predict(X[:9]))


@pytest.mark.parametrize("ties", ["share", "first"])
def test_every_k_from_one_search_equals_a_model_of_that_k(ties):
    weights, groups = ["uniform", "distance", "gaussian"], np.arange(90) // 7
    search = KNNClassifierCV([1, 2, 6, 25], weights=weights, class_weight=[None, {0: 0}], ties=ties, cv=GroupKFold(3))
    results = search.fit(TIED, LABELS, groups=groups).cv_results_
    for settings, score in zip(results["params"], results["mean_test_score"], strict=True):
        model = KNNClassifier(**settings, ties=ties)
        assert score == pytest.approx(cross_val_score(model, TIED, LABELS, groups=groups, cv=GroupKFold(3)).mean())


@pytest.mark.parametrize("ties", ["share", "first"])
@pytest.mark.parametrize("rows", [TIED, TIED[:, :1], rng.normal(size=(90, 2))], ids=["ties", "duplicates", "plain"])
def test_leave_one_out_equals_refitting(ties, rows):
    searches = [
        (
            KNNClassifierCV([1, 4], class_weight=[None, "balanced"], ties=ties, scaling="none", cv=LeaveOneOut()),
            KNNClassifier,
        ),
        (KNNRegressorCV([1, 4], ties=ties, scaling="none", cv="loo", scoring="mae"), KNNRegressor),
    ]
    for search, kind in searches:
        results = search.fit(rows, LABELS).cv_results_
        for settings, score in zip(results["params"], results["mean_test_score"], strict=True):
            errors = cross_val_predict(kind(**settings, ties=ties), rows, LABELS, cv=LeaveOneOut()) - LABELS
            assert score == pytest.approx(np.mean(errors == 0 if kind is KNNClassifier else np.abs(errors)))


def test_one_standard_error_takes_the_largest_k_within_it():
    X, y = load_wine(return_X_y=True)
    best, simplest = (
        KNNClassifierCV(range(1, 51), weights="uniform", scaling="standard", select=s).fit(X, y)
        for s in ("best", "one_se")
    )
    folds = np.array([best.cv_results_[f"split{fold}_test_score"] for fold in range(5)])
    floor = best.best_score_ - folds[:, best.best_index_].std(ddof=1) / np.sqrt(5)
    assert simplest.best_params_ == {"n_neighbors": np.flatnonzero(folds.mean(axis=0) >= floor)[-1] + 1}


def test_a_fold_without_weight_does_not_count():
    X = rng.normal(size=(300, 1))
    search = KNNRegressorCV(3, cv=3).fit(X, X[:, 0], sample_weight=np.arange(300) > 120)
    assert search.best_score_ > 0.9 and np.isnan(search.cv_results_["split0_test_score"]).all()


def test_an_index_is_reported_with_its_own_metric():
    search = KNNClassifierCV([3], weights="uniform", scaling="none", backend=ExactIndex("manhattan"))
    assert search.fit(TIED, LABELS).cv_results_["params"] == [{"metric": "manhattan", "n_neighbors": 3}]


def test_impossible_combinations_are_left_out():
    search = KNNClassifierCV(
        [3, 500], metric=["euclidean", "chebyshev"], backend=["annoy", "exact"], weights="uniform", scaling="none"
    )
    assert len(search.fit(TIED, LABELS).cv_results_["params"]) == 3
    assert search.best_params_["backend"] == "exact"
    with pytest.raises(InputError, match="chebyshev"):
        KNNClassifierCV(metric="chebyshev", backend="annoy").fit(TIED, LABELS)


@pytest.mark.parametrize("data", ["digits", "diabetes", "rare"])
def test_the_default_grid_and_standard_error_are_the_command_lines(nearlab, data):
    X, y = (part[:400] for part in (load_digits if data == "digits" else load_diabetes)(return_X_y=True))
    y = {"digits": y, "diabetes": y + 0.5, "rare": y > 280}[data]
    np.savez("d.npz", X=X, y=y)
    nearlab("data.path=d.npz", "cv.repeats=2", "cv.folds=3", "select=one_se", "out=run")
    kind, folds = (KNNRegressorCV, RepeatedKFold) if data == "diabetes" else (KNNClassifierCV, RepeatedStratifiedKFold)
    search = kind(cv=folds(n_splits=3, n_repeats=2, random_state=0), select="one_se").fit(X, y)
    rows, best = pd.read_csv("run/results.csv"), json.loads(Path("run/best.json").read_text())
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], rows.score)
    np.testing.assert_allclose(search.cv_results_["se_test_score"], rows.score_se)
    assert (search.best_params_["n_neighbors"], search.best_params_["scaling"]) == (best["k"], best["scaling"])
    assert search.scoring_ == {"digits": "accuracy", "diabetes": "r2", "rare": "roc_auc"}[data]


def test_groups_are_kept_together_or_refused():
    X, groups = np.repeat(rng.normal(size=(30, 2)), 4, axis=0), np.repeat(np.arange(30), 4)
    order, y = rng.permutation(120), rng.normal(size=30)[groups]
    assert KNNRegressorCV(1).fit(X[order], y[order], groups=groups[order]).best_score_ < 0.2
    for cv in (KFold(), "loo"):
        with pytest.raises(InputError, match="ignore groups"):
            KNNRegressorCV(cv=cv).fit(X, y, groups=groups)


def test_sigma_applies_to_the_gaussian_weights_of_a_list():
    search = KNNRegressorCV(5, weights=["uniform", "gaussian"], sigma=0.1, scaling="none").fit(TIED, TIED[:, 0])
    assert search.best_estimator_.sigma == 0.1 and len(search.cv_results_["params"]) == 2
