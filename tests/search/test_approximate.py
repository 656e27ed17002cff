"""Recall is a promise."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from manual import HnswIndex
from oracle import awkward_data, recall
from scipy.spatial.distance import cdist

from nearlab import AnnoyIndex, FaissIndex, KNNClassifier
from nearlab.search.probes import twin_counts
from nearlab.search.recall import query_recall
from nearlab.search.threads import in_pieces
from nearlab.search.tuning import EffortRange, least_effort

TUNED = {
    **{name: partial(FaissIndex, index=name) for name in ("auto", "flat", "ivf", "ivfpq", "hnsw")},
    "annoy": partial(AnnoyIndex, n_trees=8),
    "hnswlib": partial(HnswIndex, links=8),
}


def rows_and_queries(kind, n, d=20):
    X, _ = awkward_data("normal" if kind == "many twins" else kind, np.random.default_rng(0), n + 600, d)
    X = X[np.random.default_rng(1).integers(0, n // 8, len(X))] if kind == "many twins" else X
    return X[:n], X[n:]


@pytest.mark.parametrize("make", TUNED.values(), ids=TUNED)
@pytest.mark.parametrize("kind", ["normal", "many twins", "clusters", "heavy tails", "offset", "timestamps"])
@pytest.mark.parametrize("n", [50, 5000])
def test_default_recall_holds_on_unseen_queries(make, kind, n):
    X, queries = rows_and_queries(kind, n)
    truth, index = cdist(queries, X), make().fit(X)
    for k in (1, 10, 45):
        assert recall(index.search(queries, k)[0], truth) >= 0.95 - 0.01 / k**0.5  # 600 queries are a sample too


@pytest.mark.parametrize("name", ["ivf", "ivfpq", "hnsw", "annoy", "hnswlib"])
@pytest.mark.parametrize(("copies", "jitter"), [(2, 0), (2, 1e-5), (3, 0.3), (9, 0.05)])
@pytest.mark.slow
def test_recall_holds_when_rows_have_twins(name, copies, jitter):
    rng = np.random.default_rng(copies)
    originals, fresh = rng.normal(size=(9000 // copies, 12)), rng.normal(size=(1000, 12))
    X = rng.permutation(np.repeat(originals, copies, axis=0) + jitter * rng.normal(size=(9000, 12)))
    index = TUNED[name](target_recall=0.9).fit(X)
    for queries in (fresh, originals[:1000] + jitter * rng.normal(size=fresh.shape)):
        truth = cdist(queries, X)
        assert min(recall(index.search(queries, k)[0], truth) for k in (1, 10)) >= 0.89
    assert index.settings(10)["index"] != "exact"


@given(st.integers(0, 2**32), st.integers(2, 30), st.integers(0, 100))
def test_twins_are_told_from_ordinary_neighbours(seed, dims, n_twins):
    rng = np.random.default_rng(seed)
    distances = np.cumsum(rng.exponential(size=(200, 160)), axis=1) ** (1 / dims)  # of points strewn at random
    distances[:, :n_twins] *= 1e-3
    counts = twin_counts(distances)
    assert (counts >= n_twins).all() and (counts == n_twins).mean() > 0.5


def clusters_and_blends():
    rng = np.random.default_rng(0)
    centres = 3 * rng.normal(size=(25, 16))
    blends = centres[rng.integers(25, size=(1600, 4))].mean(axis=1) + rng.normal(size=(1600, 16))
    return centres[rng.integers(25, size=6000)] + rng.normal(size=(6000, 16)), blends[:800], blends[800:]


@pytest.mark.parametrize("name", ["ivf", "auto", "hnsw", "annoy", "hnswlib"])
def test_sample_queries_set_the_kind_for_which_recall_holds(name):
    X, sample, queries = clusters_and_blends()
    index = pickle.loads(pickle.dumps(TUNED[name]().fit(X, queries=sample)))
    for k in (3, 20):
        measured = recall(index.search(queries, k)[0], cdist(queries, X))
        assert measured >= 0.945 and index.recall(queries, k) == pytest.approx(measured)
    assert name != "ivf" or TUNED[name]().fit(X).recall(queries, 3) < 0.93


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda X: AnnoyIndex(effort=9, target_recall=0.8).fit(X), "target_recall=0.8 would do nothing"),
        (lambda X: FaissIndex(effort=9).fit(X).set_params(target_recall=0.8), "would do nothing"),
        (lambda X: FaissIndex(effort=9).fit(X, queries=X), "queries would do nothing"),
        (lambda X: FaissIndex(index="flat", effort=9).fit(X), "no effort to set"),
        (lambda X: AnnoyIndex(effort=9).fit(X).set_params(effort=None).search(X), "fit it again"),
        (lambda X: AnnoyIndex().fit(X).set_params(n_trees=3).search(X), "Call fit"),
        (lambda X: FaissIndex().fit(X, queries=X[:, :2]), "2 columns"),
    ],
)
def test_a_setting_that_could_do_nothing_is_refused(action, message):
    with pytest.raises(ValueError, match=message):
        action(np.random.default_rng(0).normal(size=(600, 4)))


def test_a_fixed_effort_takes_effect_on_few_rows():
    X, queries = rows_and_queries("normal", 1500)
    assert FaissIndex(effort=1).fit(X).recall(queries, 5) < FaissIndex(effort=20).fit(X).recall(queries, 5)


@pytest.mark.parametrize("index", ["auto", "ivf"])
@pytest.mark.parametrize(("metric", "name"), [("manhattan", "cityblock"), ("chebyshev",) * 2, ("minkowski",) * 2])
def test_other_norms_reach_the_target_without_exact_search(index, metric, name):
    X, queries = rows_and_queries("normal", 2500, 6)
    fitted = FaissIndex(metric, 3 if metric == "minkowski" else 2, index).fit(X)
    assert (
        recall(fitted.search(queries, 10)[0], cdist(queries, X, name, **({"p": 3} if name == "minkowski" else {})))
        >= 0.95
    )
    assert fitted.settings(10)["index"] != "exact"


@pytest.mark.parametrize("make", [TUNED["ivf"], TUNED["auto"], TUNED["annoy"]])
def test_effort_follows_the_target(make):
    X, queries = rows_and_queries("normal", 6000)
    index, truth, efforts = make().fit(X), cdist(queries, X), []
    for target in (0.6, 0.9, 0.99):
        reached = recall(index.set_params(target_recall=target).search(queries, 10)[0], truth)
        assert target <= reached < target + 0.15
        efforts.append(index.settings(10)["effort"] or np.inf)
    assert efforts == sorted(set(efforts))


def test_an_unreachable_target_is_met_exactly_and_recorded():
    X, queries = rows_and_queries("normal", 3000)
    index = FaissIndex(target_recall=1).fit(X)
    assert recall(index.search(queries, 5)[0], cdist(queries, X)) == 1
    assert index.settings(5) == {"index": "exact", "effort": None}


def test_a_factory_string_and_its_effort_are_obeyed():
    X, queries = rows_and_queries("float32", 4000)
    index = FaissIndex(index="IVF64,Flat", effort=2).fit(X)
    direct = faiss.index_factory(X.shape[1], "IVF64,Flat")
    direct.train(X)
    direct.add(X)
    ids = direct.search(queries, 10, params=faiss.SearchParametersIVF(nprobe=2))[1]
    truth = cdist(queries, X)
    expected = recall(np.take_along_axis(truth, ids, axis=1), truth)
    assert recall(index.search(queries, 10)[0], truth) == pytest.approx(expected, abs=0.03)
    assert index.settings(10) == {"index": "IVF64,Flat", "effort": 2}


@pytest.mark.parametrize(
    "factory", ["PCA16,IVF32,Flat", "IVF32,PQ10x4fs,RFlat", "IVF64_HNSW8,SQ8", "HNSW16,SQ8", "SQ8"]
)
def test_nested_factory_strings_are_tuned(factory):
    X, queries = rows_and_queries("normal", 3000, 20)
    X[:, 16:] = queries[:, 16:] = 0
    index = FaissIndex(index=factory, target_recall=0.85).fit(X)
    assert recall(index.search(queries, 10)[0], cdist(queries, X)) >= 0.85
    assert index.settings(10)["index"] == factory


def test_a_factory_string_that_falls_short_says_so():
    X, queries = rows_and_queries("normal", 3000)
    with pytest.warns(UserWarning, match="cannot be shown to reach"):
        FaissIndex(index="PCA2,Flat").fit(X).search(queries, 10)


@pytest.mark.parametrize("make", TUNED.values(), ids=TUNED)
@pytest.mark.slow
def test_a_seed_repeats_the_settings_at_any_thread_count(make):
    X, queries = rows_and_queries("normal", 8000, 40)
    one, two = (make(n_jobs=threads).fit(X) for threads in (1, 2))
    assert one.settings(10) == two.settings(10)
    np.testing.assert_array_equal(one.search(queries, 10), two.search(queries, 10))


@pytest.mark.parametrize("backend", ["faiss", "annoy"])
def test_ties_are_shared_on_a_file_sorted_by_class(backend):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 14, (2200, 3))
    X, y = np.hstack([np.eye(14)[column] for column in codes.T]), codes[:, 0] % 2
    order = np.argsort(y[:1900], kind="stable")
    ours, exact = (
        KNNClassifier(15, backend=b).fit(X[order], y[order]).score(X[1900:], y[1900:]) for b in (backend, "exact")
    )
    assert ours > exact - 0.05


def test_many_callers_cannot_exhaust_the_pool():
    def nested(start, stop):
        return sum(in_pieces(lambda a, b: b - a, 10, 1.0, 2))

    with ThreadPoolExecutor(80) as callers:
        futures = [callers.submit(in_pieces, nested, 2, 1.0, 2) for _ in range(400)]
        assert {sum(future.result(60)) for future in futures} == {20}


def test_a_full_temporary_folder_is_an_error_for_annoy():
    script = """
import resource, numpy, nearlab
X = numpy.random.default_rng(0).normal(size=(3000, 50))
nearlab.AnnoyIndex(effort=9).fit(X[:9])
resource.setrlimit(resource.RLIMIT_FSIZE, (2**18, 2**18))
nearlab.AnnoyIndex(effort=9).fit(X)
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 1 and "Annoy's trees cannot be written" in finished.stderr


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_recall_counts_ties_at_any_scale(scale):
    assert query_recall(np.array([[1, 2, 2, 2.001]]) * scale, np.array([[1, 2, 2, 2.0]]) * scale, 4) == [0.75]


@given(st.integers(1, 3000), st.integers(1, 50), st.integers(1, 4000), st.sampled_from([None, 0.05, 0.3, 1, 3]))
def test_least_effort_is_nearly_least(needed, low, guess, power):
    def shortfall(effort):
        return (needed / effort) ** power if power else 0 if effort >= needed else np.inf

    found = least_effort(shortfall, EffortRange(low, guess, 2000))
    assert found is None if needed > 2000 else max(needed, low) <= found <= max(needed, low) * 1.08 + 1


def test_a_cliff_is_not_taken_for_a_slope():
    assert 510 <= least_effort(lambda effort: 5 if effort < 510 else 0.9, EffortRange(1, 500, 9000)) <= 510 * 1.2


def test_a_smooth_curve_is_tuned_in_three_trials():
    trials = []
    found = least_effort(lambda effort: trials.append(effort) or (700 / effort) ** 0.8, EffortRange(1, 1000, 9000))
    assert 700 <= found <= 756
    assert len(trials) == 3
