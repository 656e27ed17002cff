"""Adding rows to a model."""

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
def test_what_the_first_rows_taught_stays_and_is_saved(birds, backend, tmp_path):
    table, y = birds.drop(columns=["Bird ID", "species"]), birds["species"]
    model = KNNClassifier(1, metric="mahalanobis", scaling="standard", backend=backend).fit(table[:60], y[:60])
    before = model.kneighbors(table[100:], 60)[0]
    model.partial_fit(table[60:100].iloc[:, ::-1], y[60:100], classes=["emperor"]).save(tmp_path / "model.nearlab")
    for each in (model, load(tmp_path / "model.nearlab")):
        distances, rows = each.kneighbors(table[100:], 100)
        np.testing.assert_allclose(distances[rows < 60].reshape(20, 60), before)
        assert (each.predict(table[60:100]) == y[60:100]).all() and "emperor" in each.classes_


def test_a_refused_batch_changes_nothing():
    model = KNNClassifier().fit(X[:50], Y[:50])
    for rows, labels, message in [(X[:2], ["a", "b"], "labels are like 0"), (X[:2] * np.nan, Y[:2], "NaN")]:
        with pytest.raises(InputError, match=message):
            model.partial_fit(rows, labels)
    assert model.index_.n_rows_ == model.n_samples_fit_ == 50
