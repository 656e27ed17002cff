"""The table of metrics says what is true, and one row of it is a whole metric."""

import pickle

import numpy as np
import pytest
from manual import HnswIndex
from oracle import assert_contract, assert_exact
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group

from nearlab import AnnoyIndex, ExactIndex, FaissIndex, InputError
from nearlab.search import METRICS, distances_to, resolve_metric
from nearlab.search.embedding import by_angle
from nearlab.search.metrics import Metric

X, QUERIES = np.split(np.random.default_rng(0).normal(size=(720, 5)), [700])


@pytest.mark.parametrize(
    "metric", [each for each in METRICS.values() if not each.takes_raw_values], ids=lambda m: m.name
)
def test_a_metric_has_the_invariances_that_it_claims(metric):
    def search(change):
        return ExactIndex(metric.name, 3 if metric.takes_p else 2).fit(change(X)).search(change(QUERIES), 9)[0]

    plain, turn = search(lambda rows: rows), ortho_group.rvs(5, random_state=0)
    assert not metric.is_norm or np.allclose(search(lambda rows: rows + np.arange(5)), plain)
    assert not metric.rotation_invariant or np.allclose(search(lambda rows: rows @ turn), plain)
    assert not metric.scale_invariant or np.allclose(search(lambda rows: rows * np.arange(1, 6)), plain)


@pytest.mark.parametrize(("name", "parameters"), [("l2", {"w": [1, 2]}), ("mahalanobis", {"V": np.diag([1, 2])})])
def test_given_parameters_end_the_invariances(name, parameters):
    metric = resolve_metric(name, 2, parameters)
    assert not (metric.rotation_invariant or metric.scale_invariant or metric.learns_covariance)


@pytest.mark.parametrize("name", ["cosine", "chebyshev", "mahalanobis"])
def test_distances_to_a_point_are_those_of_the_fitted_rows(name):
    learned = {"VI": np.linalg.inv(np.cov(X.T))} if name == "mahalanobis" else {}
    expected = cdist(QUERIES, X[:1] + 1, name, **learned)[:, 0]
    np.testing.assert_allclose(distances_to(X[0] + 1, QUERIES, resolve_metric(name), X), expected)


def centred(rows):
    return rows - rows.mean(axis=1, keepdims=True)


@pytest.mark.parametrize("kind", [ExactIndex, FaissIndex, AnnoyIndex, HnswIndex])
@pytest.mark.parametrize("rows", [X, np.tile(X[:200], (4, 1))], ids=["distinct", "twins"])
def test_a_new_row_in_the_table_reaches_every_backend(monkeypatch, kind, rows):
    monkeypatch.setitem(METRICS, "correlation", Metric("correlation", 2, ("pearson",), centred, by_angle))
    index, truth = kind(metric="pearson").fit(rows), cdist(QUERIES, rows, "correlation")
    for other in (index, pickle.loads(pickle.dumps(index)), kind(metric="pearson").restore(rows, *index.export())):
        (assert_exact if kind.is_exact else assert_contract)(other.search(QUERIES, 7), truth, 7, "cosine")
    assert index.search(QUERIES[:0], 7)[0].shape == (0, 7)
    with pytest.raises(InputError, match="not the rows"):
        kind(metric="pearson").restore(rows + 1, *index.export())
