"""Thresholds and intervals."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import balanced_accuracy_score, matthews_corrcoef
from sklearn.model_selection import StratifiedKFold, cross_val_score
from threadpoolctl import threadpool_info

from nearlab import InputError, KNNClassifier, KNNClassifierCV, KNNRegressor, KNNRegressorCV, load

X, Y = make_classification(4000, 6, weights=[0.9], class_sep=0.7, random_state=0)


def test_a_threshold_decides_on_the_probabilities_and_is_saved(tmp_path):
    model = KNNClassifier(25, threshold=0.2).fit(X[:1000], Y[:1000])
    np.testing.assert_array_equal(model.predict(X), model.predict_proba(X)[:, 1] >= 0.2 - 1e-9)
    plain, tuned = (
        balanced_accuracy_score(Y[1000:], model.set_params(threshold=t).predict(X[1000:])) for t in (None, "auto")
    )
    assert tuned > plain + 0.05
    model.save(tmp_path / "model.nearlab")
    assert load(tmp_path / "model.nearlab").threshold_ == model.threshold_ < 0.3


def test_a_tuned_threshold_has_the_score_that_a_model_with_it_gets():
    cv = StratifiedKFold(3)
    tuned = KNNClassifierCV([5, 25], threshold="auto", scoring="mcc", scaling="none", cv=cv).fit(X[:900], Y[:900])
    again = cross_val_score(tuned.best_estimator_, X[:900], Y[:900], cv=cv, scoring="matthews_corrcoef")
    assert tuned.best_score_ == pytest.approx(again.mean()) and tuned.best_params_["threshold"] < 0.5
    assert matthews_corrcoef(Y[900:], tuned.predict(X[900:])) > 0.3


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (KNNClassifier(threshold=0.3), np.arange(60) % 3, "needs two classes, but the target has 3"),
        (KNNClassifier(threshold=30), np.arange(60) % 2, "threshold must be"),
        (KNNClassifierCV(threshold="auto", scoring="roc_auc"), np.arange(60) % 2, "No threshold changes roc_auc"),
    ],
)
def test_a_threshold_that_could_do_nothing_is_refused(model, y, message):
    with pytest.raises(InputError, match=message):
        model.fit(X[:60], y)


@pytest.mark.parametrize(
    "model", [KNNRegressor(), KNNRegressor(scaling="learned"), KNNRegressorCV([3, 9], scaling="relevance")]
)
def test_intervals_cover_what_was_asked(model):
    rows, y = make_friedman1(9000, 6, noise=1, random_state=0)
    model.fit(rows[:3000], y[:3000])
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(rows[3000:], coverage)
        assert np.mean((low <= y[3000:]) & (y[3000:] <= high)) == pytest.approx(coverage, abs=0.02)
    with pytest.raises(InputError, match=r"at most 0\.9997"):
        model.predict_interval(rows[:1], 1)


@pytest.mark.parametrize("model", [KNNRegressor(weights="distance"), KNNRegressorCV([9], scaling="none")])
def test_repeated_rows_and_weights_do_not_shrink_the_intervals(model):
    rng = np.random.default_rng(0)
    rows, is_noisy = rng.normal(size=(5000, 2)), rng.random(5000) < 0.2
    y, weights = rows[:, 0] + rng.normal(size=5000) * (1 + 3 * is_noisy), 1 + 9 * is_noisy
    twice = np.tile(np.arange(1500), 2)
    low, high = model.fit(rows[twice], y[twice], weights[twice]).predict_interval(rows[1500:])
    assert np.average((low <= y[1500:]) & (y[1500:] <= high), weights=weights[1500:]) == pytest.approx(0.9, abs=0.04)


def test_no_threshold_scores_the_same_wherever_it_is_listed():
    tuned = (
        KNNClassifierCV([15], threshold=each, scaling="none").fit(X[:500], Y[:500])
        for each in ([0.1, None], [None, 0.1])
    )
    first, second = (each.cv_results_["mean_test_score"] for each in tuned)
    assert first[[1, 0, 3, 2]].tolist() == second.tolist() != first.tolist()
    assert KNNClassifierCV([15], threshold=0.3).fit(X[:500], Y[:500]).best_estimator_.class_weight is None


@pytest.mark.parametrize("cv", ["loo", "group", "time", "kfold"])
def test_on_random_labels_learned_distances_score_chance(nearlab, cv):
    """With so many columns and levels, a distance that had seen a row's label would nearly always get it right."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 150))).add_prefix("c")
    table = table.assign(
        kind=[f"k{n}" for n in rng.integers(100, size=300)], g=np.arange(300) // 3, y=rng.permutation(300) % 2
    )
    table.to_csv("noise.csv", index=False)
    keys = [
        f"cv={cv}",
        "data.categorical=kind",
        "data.group=g" if cv == "group" else "data.drop=g",
        "k=5",
        "weights=uniform",
    ]
    nearlab("data.path=noise.csv", "data.target=y", "scaling=relevance,learned", *keys, "out=run")
    scores = [*pd.read_csv("run/results.csv")["score"], pd.read_json("run/best.json", typ="series")["score_corrected"]]
    assert scores == pytest.approx([0.5] * 3, abs=0.09)


@pytest.mark.baselines
@pytest.mark.figures
def test_a_run_says_where_knn_stands_and_explains_by_id(nearlab):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 12))).add_prefix("c").assign(ref=[f"r{n}" for n in range(300)])
    table.assign(y=table.iloc[:, :12].sum(axis=1)).to_csv("sums.csv", index=False)
    said = nearlab("data.path=sums.csv", "data.target=y", "data.id=ref", "scaling=standard", "k=5", "out=run").out
    assert "A linear model did clearly better" in said and "boosted trees 0." in said
    assert "r7: near in" in nearlab("explain", "model=run", "data.path=sums.csv", "row=7").out
    nearlab("predict", "model=run", "data.path=sums.csv", "coverage=0.8")
    written = pd.read_csv("predictions.csv")[["prediction_low", "prediction_high"]]
    np.testing.assert_allclose(written.T, load("run").predict_interval(table, 0.8))


@pytest.mark.figures
def test_a_runs_threshold_is_chosen_with_k_and_saved(nearlab):
    pd.DataFrame(X[:500]).add_prefix("c").assign(y=Y[:500]).to_csv("rare.csv", index=False)
    said = nearlab("data.path=rare.csv", "data.target=y", "threshold=auto", "scaling=none", "k=9,25", "out=run").out
    assert f"It predicts 1 from a probability of {load('run').threshold_:g}." in said and "nested folds" in said
    (curves,) = pd.read_json("run/summary.json", typ="series")["curves"]
    assert curves["share"] == pytest.approx(Y[:500].mean()) == curves["precision"][-1]


@pytest.mark.baselines
def test_boosted_trees_start_no_threads_that_a_busy_machine_would_stall(nearlab, monkeypatch):
    counts, fit = set(), HistGradientBoostingClassifier.fit

    def counting(*arguments, **keys):
        counts.update(library["num_threads"] for library in threadpool_info() if library["user_api"] == "openmp")
        return fit(*arguments, **keys)

    monkeypatch.setattr(HistGradientBoostingClassifier, "fit", counting)
    nearlab("data=iris", "k=3", "scaling=none", "metric=euclidean", "cv.folds=2")
    assert counts == {1}
