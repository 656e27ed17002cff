"""Searching among allowed rows, and within a radius."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from manual import HnswIndex
from oracle import METRICS, all_distances, assert_contract, awkward_data, embeddings, recall
from scipy.spatial.distance import cdist

from nearlab import AnnoyIndex, ExactIndex, FaissIndex, InputError, PartitionIndex
from nearlab.search import radius

X, QUERIES = embeddings(12_000, 24), embeddings(300, 24, seed=1)
TRUTH, CHANCE = cdist(QUERIES, X), np.random.default_rng(0).random(len(X))
FILTERS = {
    "nearly all": CHANCE < 0.97,
    "half": CHANCE < 0.5,
    "a fifth": CHANCE < 0.2,
    "one side": X[:, 0] > np.median(X[:, 0]),
    "none of the nearest": ~np.isin(np.arange(len(X)), TRUTH.argsort()[:, :10]),
    "far away": TRUTH.mean(axis=0) > np.quantile(TRUTH.mean(axis=0), 0.7),
    "a dozen": np.arange(len(X)) % 1000 == 0,
}


@cache
def fitted(kind):
    return kind().fit(X)


@pytest.mark.parametrize("kind", [ExactIndex, PartitionIndex, FaissIndex, AnnoyIndex, HnswIndex])
def test_a_filter_gets_k_allowed_rows_at_the_target_recall(kind):
    for name, mask in FILTERS.items():
        allow, truth = np.flatnonzero(mask), TRUTH[:, mask]
        distances, ids = fitted(kind).search(QUERIES, 10, allow)
        assert mask[ids].all()
        assert_contract((distances, np.searchsorted(allow, ids)), truth, 10)
        assert recall(distances, truth) >= (1 if kind.is_exact else 0.94), name
        assert fitted(kind).recall(QUERIES, 10, allow) == pytest.approx(recall(distances, truth))


@pytest.mark.parametrize("kind", [PartitionIndex, FaissIndex])
@pytest.mark.parametrize("n_seen", [30, 100])
def test_recall_holds_behind_the_rows_that_a_user_has_seen(kind, n_seen):
    mask = ~np.isin(np.arange(len(X)), TRUTH[:40].argsort()[:, :n_seen])
    assert recall(fitted(kind).search(QUERIES[:40], 10, np.flatnonzero(mask))[0], TRUTH[:40, mask]) >= 0.95


def test_a_prepared_filter_follows_the_index():
    index = ExactIndex().fit(np.arange(6.0)[:, None], ids=list("abcdef"))
    allow = index.prepare_filter({"b", "e", "f", "later"})
    assert index.search([[0]], 2, allow)[1].tolist() == [["b", "e"]]
    assert index.remove("b").add([[9]], ["later"]).search([[9]], 3, allow)[1].tolist() == [["later", "f", "e"]]


@pytest.mark.parametrize("kind", ["normal", "ties", "duplicates", "zero vectors", "outliers"])
@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_a_radius_holds_just_the_rows_within_it(kind, metric, p):
    rows, queries = awkward_data(kind, np.random.default_rng(0), n=1500, d=3)
    for algorithm in ("brute", "kd_tree"):
        index = ExactIndex(metric, p, algorithm).fit(rows)
        distances, ids = index.search(queries, len(rows))
        for limit in (distances[-1, 0], distances[0, 9], distances[0, 1200]):
            within = distances <= limit
            found = index.search_radius(queries, limit)
            assert list(map(len, found[0])) == within.sum(axis=1).tolist()
            np.testing.assert_array_equal(list(map(np.concatenate, found)), [distances[within], ids[within]])
    if kind == "normal":
        np.testing.assert_allclose(distances, np.sort(all_distances(rows, queries, metric, p)), atol=1e-9)


def test_a_radius_is_exact_on_an_approximate_index_and_takes_little_memory():
    index, queries = fitted(PartitionIndex), np.tile(QUERIES, (100, 1))
    tracemalloc.start()
    found = index.search_radius(queries, 2.5)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [set(ids) for ids in found[:300]] == [set(np.flatnonzero(line <= 2.5)) for line in TRUTH]
    assert peak < len(queries) * len(X)  # a byte for each pair
    assert index.search_radius(queries[:0], 1) == ([], [])


def test_more_results_than_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(radius, "MOST_FOUND", 10_000)
    with pytest.raises(InputError, match="smaller radius"):
        fitted(ExactIndex).search_radius(QUERIES, np.inf)
