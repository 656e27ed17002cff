"""Adding rows to a model."""

import copy

import numpy as np
import pytest
from sklearn.datasets import load_digits

from nearlab import InputError, KNNClassifier, KNNRegressor, load

X, Y = load_digits(return_X_y=True)


@pytest.mark.parametrize("columns", [slice(None), slice(19, 22)], ids=["distinct", "twins"])
@pytest.mark.parametrize("ties", ["share", "first"])
def test_batches_give_the_model_that_all_rows_give(columns, ties, tmp_path):
    order = np.argsort(-Y[:1500], kind="stable")  # every class comes late, and sorts before the others
    rows, labels, queries = X[order, columns] // 4, Y[order], X[1500:, columns] // 4
    weights = np.random.default_rng(0).integers(0, 3, 1500) + (np.arange(1500) == 0)
    for kind, y, method in (KNNClassifier, labels.astype(str), "predict_proba"), (KNNRegressor, labels, "predict"):
        model, whole = kind(ties=ties), kind(ties=ties).fit(rows, y, weights)
        for batch in np.split(np.arange(1500), [1, 700, 1100, 1400]):
            model.partial_fit(rows[batch], y[batch], sample_weight=weights[batch])
        model.save(tmp_path / "model.nearlab")
        for each in (model, load(tmp_path / "model.nearlab")):
            np.testing.assert_allclose(getattr(each, method)(queries), getattr(whole, method)(queries))
            np.testing.assert_array_equal(each.kneighbors(queries), whole.kneighbors(queries))


@pytest.mark.parametrize("backend", ["exact", "faiss"])
def test_what_many_rows_taught_stays_and_is_saved(backend, tmp_path):
    rows = X[:, 18:23] + np.random.default_rng(0).random((len(X), 5))
    model = KNNClassifier(1, metric="mahalanobis", scaling="standard", backend=backend).fit(rows[:1100], Y[:1100])
    before, old = model.kneighbors(rows[-5:], 1100)[0], copy.copy(model)
    model.partial_fit(3 * rows[1100:1500], Y[1100:1500], classes={77}).save(tmp_path / "model.nearlab")
    for each in (model, load(tmp_path / "model.nearlab")):
        distances, found = each.kneighbors(rows[-5:], 1500)
        np.testing.assert_allclose(distances[found < 1100].reshape(5, 1100), before)
        assert (each.predict(3 * rows[1100:1500]) == Y[1100:1500]).all() and 77 in each.classes_
    assert old.kneighbors(3 * rows[1100:1500])[1].max() < 1100
    old.index_.add(rows[:1])
    with pytest.raises(InputError, match="Use partial_fit"):
        old.predict(rows[:1])


def test_a_few_rows_at_a_time_teach_the_scaling_and_the_categories(birds):
    table = birds.sort_values("island").drop(columns=["Bird ID", "seen"])
    y, model = table.pop("species"), KNNClassifier(scaling="standard")
    for start in range(0, 120, 20):
        model.partial_fit(table[start : start + 20], y[start : start + 20])
    expected = KNNClassifier(scaling="standard").fit(table, y).kneighbors(table)[0]
    np.testing.assert_allclose(model.kneighbors(table)[0], expected, atol=1e-12)


def test_a_refused_batch_changes_nothing():
    model = KNNClassifier().fit(X[:50], Y[:50])
    for rows, labels, message in [(X[:2], ["a", "b"], "labels are like 0"), (X[:2] * np.nan, Y[:2], "NaN")]:
        with pytest.raises(InputError, match=message):
            model.partial_fit(rows, labels)
    assert model.index_.n_rows_ == model.n_samples_fit_ == 50
