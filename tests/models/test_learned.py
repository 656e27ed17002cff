"""Distances that are learned from the target, and what explains them."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import percentileofscore

from nearlab import InputError, KNNClassifier, KNNRegressor, KNNTransformer, load

LEARNED = pytest.mark.parametrize(("scaling", "metric"), [("relevance", "manhattan"), ("learned", "euclidean")])


def table(n_rows, seed=0):
    """Of its twenty columns, only price and town matter."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 17))).add_prefix("noise ")
    X["price"], X["town"] = np.exp(rng.normal(size=n_rows)), rng.choice(list("abcdef"), n_rows)
    X["code"] = pd.Categorical(rng.integers(40, size=n_rows).astype(str))
    return X, np.sin(2 * np.log(X["price"])) + X["town"].isin(["a", "d"]) + 0.1 * rng.normal(size=n_rows)


def test_quantile_scaling_measures_ranks():
    X, queries = np.split(np.random.default_rng(0).integers(-3, 20, (130, 3)) ** 3.0, [100])
    ranks = [
        np.array([percentileofscore(X[:, at], rows[:, at], "mean") for at in range(3)]).T / 100 for rows in (queries, X)
    ]
    found = KNNRegressor(scaling="quantile", p=1).fit(X, X[:, 0]).kneighbors(queries)[0]
    np.testing.assert_allclose(found, np.sort(cdist(*ranks, "cityblock"))[:, :5], atol=1e-12)


@LEARNED
def test_it_finds_the_columns_that_matter_and_is_saved(scaling, metric, tmp_path):
    (X, y), (queries, truth) = table(800), table(300, 1)
    model = KNNRegressor(10, scaling=scaling, metric=metric).fit(X, y)
    assert (
        model.score(queries, truth) > 0.75 > 0.4 > KNNRegressor(10, scaling="standard").fit(X, y).score(queries, truth)
    )
    assert set(list(model.column_weights_)[:2]) == {"price", "town"}
    model.save(tmp_path / "model.nearlab")
    np.testing.assert_array_equal(load(tmp_path / "model.nearlab").predict(queries), model.predict(queries))


@LEARNED
def test_a_seed_repeats_it_whatever_the_order_of_the_rows(scaling, metric):
    X, y = table(4700)
    order, labels = np.random.default_rng(0).permutation(len(X)), y > 1

    def distances(rows, **settings):
        model = KNNClassifier(scaling=scaling, metric=metric, **settings)
        return model.fit(X.iloc[rows], labels.iloc[rows]).kneighbors(X[:20])[0]

    np.testing.assert_array_equal(shuffled := distances(order), distances(slice(None), n_jobs=1))
    assert not np.allclose(shuffled, distances(order, random_state=1))


@LEARNED
@pytest.mark.parametrize(("n_rows", "n_columns", "n_classes"), [(20, 3, 2), (20, 3000, 2), (900, 8, 300), (6, 9, 3)])
def test_it_copes_with_extreme_shapes(scaling, metric, n_rows, n_columns, n_classes):
    rng, y = np.random.default_rng(0), np.arange(n_rows) % n_classes
    X, queries = 9 * rng.normal(size=(n_classes, n_columns))[y] + rng.normal(size=(2, n_rows, n_columns)) / 9
    assert KNNClassifier(1, scaling=scaling, metric=metric).fit(X, y).score(queries, y) > 0.9
    constant = KNNRegressor(1, scaling=scaling, metric=metric).fit(0 * X, 0 * y)
    assert not constant.predict(queries).any()


@LEARNED
def test_it_learns_from_a_dozen_classes_and_from_a_rare_amount(scaling, metric):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(1900, 3))).add_prefix("c")
    rare = KNNRegressor(scaling=scaling, metric=metric).fit(X, 100.0 * (X["c0"].rank() > 1892))
    assert rare.column_weights_["c0"] > 0.45
    X["kind"] = y = np.array(list("abcdefghijkl"))[np.arange(1900) % 12]
    assert KNNClassifier(scaling=scaling, metric=metric).fit(X[:800], y[:800]).score(X[800:], y[800:]) > 0.95


@pytest.mark.parametrize("scaling", ["quantile", "relevance", "learned"])
def test_bytes_are_scaled_as_numbers_are(scaling):
    X = np.random.default_rng(0).integers(0, 256, (60, 4)).astype(np.uint8)
    model = KNNRegressor(scaling=scaling).fit(X, X[:, 0])
    np.testing.assert_array_equal(model.kneighbors(X[::2] // 2), model.kneighbors(X[::2] // 2 * 1.0))


def test_what_would_need_or_leak_a_target_is_refused():
    with pytest.raises(InputError, match="learned from a target"):
        KNNTransformer(2, scaling="learned").fit(np.eye(4))
    with pytest.raises(InputError, match="flatter"):
        KNNRegressor(2, scaling="relevance").fit(np.eye(4), range(4)).predict(None)


def test_an_explanation_names_the_columns_in_the_users_units():
    X = pd.DataFrame({"mass": ["10 kg", "11 kg", "90 kg", "50 kg"], "town": ["Ayr", "Bath", "Cork", "Ayr"]})
    explanation = KNNClassifier(2, scaling="minmax", p=1).fit(X, list("aabb")).explain(X[:1].assign(mass="12 kg"))
    assert explanation.neighbors["row"].tolist() == [0, 3]
    assert explanation.reasons()[1] == "Row 3: near in town (Ayr); far in mass (50 kg against 12 kg)"
    assert explanation.columns.query("row == 3")["share"].tolist() == [0, 1]
