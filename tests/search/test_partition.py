"""PartitionIndex holds its recall on any queries, and repeats itself."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from oracle import METRICS, all_distances, assert_contract, assert_exact, embeddings, recall
from scipy.spatial.distance import cdist

from nearlab import KNNClassifier, PartitionIndex, load
from nearlab.search import tuning
from nearlab.search.backends.partition import clustering

X, QUERIES = embeddings(20_000), embeddings(600, seed=1)
KINDS = {
    "like": QUERIES,
    "blends": (QUERIES + QUERIES[::-1]) / 2,
    "noisy": QUERIES + 0.7 * X.std() * np.random.default_rng(2).normal(size=QUERIES.shape),
    "half blank": QUERIES * (np.arange(48) < 24),
    "stretched": 2 * QUERIES,
    "shuffled columns": QUERIES[:, ::-1],
}


@cache
def fitted():
    return PartitionIndex().fit(X)


@pytest.mark.parametrize("kind", KINDS)
def test_recall_holds_on_queries_of_any_kind(kind):
    truth = cdist(KINDS[kind], X)
    for k in (1, 3, 10, 40, 100):
        assert recall(fitted().search(KINDS[kind], k)[0], truth) >= (0.945 if kind == "like" else 0.93)
    assert "partitions" in fitted().settings(10)["index"]


@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_any_metric_has_true_distances_and_a_recall_that_grows_with_effort(metric, p):
    rows, queries = X[:3000, :20], QUERIES[:40, :20]
    truth, index = all_distances(rows, queries, metric, p), PartitionIndex(metric, p, effort=100).fit(rows)
    assert_contract(found := index.search(queries, 10), truth, 10, metric)
    everything = index.set_params(effort=10**6).search(queries, 10)[0]
    assert 0.3 < recall(found[0], truth) <= recall(everything, truth) and recall(everything, truth) > 0.995


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_other_metrics_are_tuned_too(metric):
    index = PartitionIndex(metric).fit(X)
    assert recall(index.search(QUERIES, 10)[0], all_distances(X, QUERIES, metric, 2)) >= 0.945
    assert "partitions" in index.settings(10)["index"]


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
@pytest.mark.parametrize("column", [0, -1], ids=["varied", "constant"])
def test_one_extreme_value_in_a_query_costs_no_recall(p, column):
    rows = np.column_stack([X[:3000, :20], np.zeros(3000)])
    index = PartitionIndex(p=p, effort=1500).fit(rows)
    for size in (3, 30, 300, 3000):
        queries = np.column_stack([QUERIES[:40, :20], np.zeros(40)])
        queries[:, column] += size
        assert recall(index.search(queries, 10)[0], cdist(queries, rows, "minkowski", p=p)) >= 0.95


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_recall_holds_when_rows_have_twins(jitter):
    rows = np.repeat(X[:9000], 3, axis=0) + jitter * np.random.default_rng(0).normal(size=(27_000, 48))
    index, truth = PartitionIndex().fit(rows), cdist(QUERIES, rows)
    assert min(recall(index.search(QUERIES, k)[0], truth) for k in (1, 10)) >= 0.94


def test_tight_clusters_far_apart_are_searched_by_partitions():
    far = 300 * np.random.default_rng(0).normal(size=(4, 48))
    rows, queries = X + np.resize(far, X.shape), QUERIES + np.resize(far, QUERIES.shape)
    index = PartitionIndex().fit(rows)
    assert recall(index.search(queries, 10)[0], cdist(queries, rows)) >= 0.945


def test_wide_partitions_do_not_draw_every_query(monkeypatch):
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(60, 192)) * rng.uniform(0, 1, (60, 1))
    rows = topics[rng.integers(60, size=12_500)] + rng.normal(size=(12_500, 192))
    rows, queries = np.split(rows / np.linalg.norm(rows, axis=1, keepdims=True), [12_000])
    rows[1], queries = 12 * rows[1], queries[:200]
    truth, index = cdist(queries, rows), PartitionIndex(effort=1500).fit(rows)
    assert_contract(found := index.search(queries, 10), truth, 10, "euclidean")
    assert not index.search(rows, 1)[0].any()  # even beside an outlier, every row finds itself
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(index)).search(queries, 10), found)
    monkeypatch.setattr(clustering, "_SPREAD_SHARES", (0.0,))
    assert recall(found[0], truth) > recall(index.fit(rows).search(queries, 10)[0], truth) + 0.02


def test_a_seed_repeats_the_answers_at_any_thread_count_and_batch_size():
    expected, serial = fitted().search(QUERIES), PartitionIndex(n_jobs=1).fit(X)
    assert serial.settings(10) == fitted().settings(10)
    np.testing.assert_array_equal(serial.search(QUERIES), expected)
    with ThreadPoolExecutor(3) as pool:
        singly = list(pool.map(lambda query: fitted().search(query[None])[1][0], QUERIES))
    np.testing.assert_array_equal(singly, expected[1])


def test_no_search_up_to_100_neighbours_tunes(monkeypatch):
    index = fitted()
    monkeypatch.delattr(tuning.Tuner, "least_effort")
    assert [index.search(QUERIES[:1], k)[1].shape[1] for k in range(1, 101)] == list(range(1, 101))


def test_pickles_and_saved_models_answer_alike(tmp_path):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted())).search(QUERIES), fitted().search(QUERIES))
    model = KNNClassifier(backend="partition").fit(X, X[:, 0] > 0)
    model.save(tmp_path / "model.nearlab")
    np.testing.assert_array_equal(load(tmp_path / "model.nearlab").kneighbors(QUERIES), model.kneighbors(QUERIES))


@pytest.mark.parametrize("shape", [(500, 48), (20_000, 3)])
def test_exact_search_answers_where_it_is_faster(shape):
    rows, queries = X[: shape[0], : shape[1]], QUERIES[:50, : shape[1]]
    index = PartitionIndex().fit(rows)
    assert index.settings(10)["index"] == "exact"
    assert_exact(index.search(queries, 10), cdist(queries, rows), 10, "euclidean")
