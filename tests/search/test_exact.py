import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import AWKWARD, METRICS, all_distances, assert_exact, awkward_data, suits, tolerances
from scipy.spatial.distance import cdist

from nearlab import ExactIndex, InputError
from nearlab.search.answers import new_answer
from nearlab.search.engine import Engine
from nearlab.search.kernels import tile
from nearlab.search.kernels.selection import GAVE_UP
from nearlab.search.scan import Scan, code_sizes

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
problems = st.tuples(
    st.sampled_from(AWKWARD),
    st.integers(0, 2**32),
    st.integers(1, 900),
    st.integers(1, 70),
    st.sampled_from([*METRICS, ("minkowski", 1.01), ("minkowski", 12)]),
    st.integers(1, 120),
).filter(lambda problem: (problem[0], problem[4][0]) != ("huge", "inner_product"))


def unpack(problem):
    kind, seed, n, d, (metric, p), k = problem
    X, queries = awkward_data(kind, np.random.default_rng(seed), n, d)
    return X, queries, metric, p, min(k, n)


@given(problems)
def test_every_algorithm_and_batch_gives_the_same_bits(problem):
    X, queries, metric, p, k = unpack(problem)
    expected = ExactIndex(metric, p, "brute").fit(X).search(queries, k)
    is_clear = metric != "mahalanobis" or problem[0] in (
        "normal",
        "ties",
        "offset",
    )  # elsewhere, rank is a matter of taste
    if is_clear and suits(metric, problem[0]):
        assert_exact(expected, all_distances(X, queries, metric, p), k, metric)
    for algorithm in ALGORITHMS:
        index = ExactIndex(metric, p, algorithm, n_jobs=1).fit(X)
        np.testing.assert_array_equal(index.search(queries, k), expected)
        np.testing.assert_array_equal(index.search(queries[3:4], k), [part[3:4] for part in expected])


@given(problems)
def test_the_bound_loses_no_neighbour_at_any_code_size(problem):
    X, queries, metric, p, k = unpack(problem)
    space = ExactIndex(metric, p).fit(X).space_
    queries, k = space.coordinates(queries, "queries", 1), min(k, len(space))
    unfiltered = new_answer(len(queries), k, k)
    space.rerank(queries, np.tile(np.arange(len(space)), (len(queries), 1)), unfiltered)
    for itemsize in code_sizes(space):
        filtered = new_answer(len(queries), k, k)
        Scan(space, itemsize, False, 1).search(queries, filtered, 1)
        np.testing.assert_array_equal(filtered.ids, unfiltered.ids)


@given(problems)
def test_the_bounds_enclose_every_distance(problem):
    """Asked for all rows, the filter leaves every upper bound behind in its pool."""
    X, queries, metric, p, _ = unpack(problem)
    space = ExactIndex(metric, p).fit(X[:60]).space_
    queries, pools, new_pool = space.coordinates(queries, "queries", 1), [], space.new_pool
    space.new_pool = lambda *size: pools.append(new_pool(*size)) or pools[-1]
    for itemsize in code_sizes(space):
        for query in queries[np.abs(queries.astype(float)).max(axis=1) > 0][:6]:
            answer = new_answer(1, len(space), len(space))
            Scan(space, itemsize, False, 1).search(query[None], answer, 1)
            true = answer.distances[0][np.argsort(answer.ids[0])][pools[-1].ids[0, : len(space)]]
            true = space.embedded_distances(true[None], query[None])[0]
            assert (pools[-1].bounds[0, 1, : len(space)] * (1 + 1e-9) >= true).all()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize(("values", "d"), [(2, 3), (2, 14), (4, 6)])
def test_ties_go_to_the_lower_row(algorithm, metric, values, d):
    rng = np.random.default_rng(0)
    X, queries = rng.integers(0, values, (5000, d)) + 10**9, rng.integers(0, values, (30, d)) + 10**9
    order = np.argsort(all_distances(X, queries, metric), axis=1, kind="stable")
    index = ExactIndex(metric, algorithm=algorithm).fit(X)
    for k in (1, 10, 700):
        np.testing.assert_array_equal(index.search(queries, k)[1], order[:, :k])


@pytest.mark.parametrize("kind", ["ties", "duplicates", "bool", "zero vectors"])
@pytest.mark.parametrize("metric", ["chebyshev", "cosine"])
def test_neighborhoods_hold_every_tie(kind, metric):
    X, queries = awkward_data(kind, np.random.default_rng(1), n=3000, d=12)
    truth, index, seen = all_distances(X, queries, metric), ExactIndex(metric).fit(X), []
    duplicates = index.space_.duplicates
    for block in index.neighborhoods(queries, 5):
        for query, points, count in zip(block.queries, block.points, block.counts, strict=True):
            within = np.flatnonzero(truth[query] <= np.sort(truth[query])[4] * (1 + 1e-11) + 1e-25)
            assert set(duplicates.point_of_row[within] if duplicates else within) <= set(points[:count])
            seen.append(query)
    assert sorted(seen) == list(range(len(queries)))


@pytest.mark.parametrize("kind", ["timestamps", "clusters", "offset", "sorted", "outliers"])
@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree"])
def test_large_batches(kind, algorithm):
    X, _ = awkward_data(kind, np.random.default_rng(2), n=33_000, d=8)
    X, queries = X[np.arange(len(X)) % 11 > 0], X[::11]
    distances, ids = ExactIndex(algorithm=algorithm).fit(X).search(queries, 10)
    assert_exact((distances[::50], ids[::50]), all_distances(X, queries[::50]), 10)


def test_coarse_codes_give_up_where_they_cannot_separate_rows():
    X, queries = awkward_data("clusters", np.random.default_rng(3), n=20_000)
    space = ExactIndex("chebyshev").fit(X).space_
    answer = new_answer(len(queries), 3, 3)
    Scan(space, 1, True, 1).search(queries, answer, 1)
    assert (answer.counts == GAVE_UP).all()


@pytest.mark.parametrize("last", [7, 7.5, 256, -1])
def test_whole_bytes_are_stored_as_bytes_and_nothing_else_is(last):
    X = np.random.default_rng(4).integers(0, 256, (3000, 100)).astype(np.float32)
    X[-1, -1] = last
    index = ExactIndex().fit(X)
    assert (index.space_.points.dtype == np.uint8) == (last == 7)
    assert_exact(index.search(X[-2:] + 0.25, 3), all_distances(X, X[-2:] + 0.25), 3)


@pytest.mark.parametrize(
    ("kind", "d"), [("float32", 3), ("duplicates", 20), ("int8", 20), ("clusters", 20), ("outliers", 9)]
)
def test_queries_one_at_a_time_get_the_answers_of_a_batch(kind, d):
    X, queries = awkward_data(kind, np.random.default_rng(0), 3000, d)
    index, turns = ExactIndex().fit(X, ids=np.arange(3000) * 2), np.arange(600) % len(queries)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda row: index.search(queries[row : row + 1], 20), turns))
    np.testing.assert_array_equal(np.concatenate(found, axis=1), index.search(queries[turns], 20))
    with pytest.raises(InputError, match="NaN in row 0"):
        index.search(np.full((1, d), np.nan), 20)
    assert index.remove(found[0][1][0, 0]).search(queries[:1], 19)[1].tolist() == found[0][1][:, 1:].tolist()


def test_one_query_shared_between_threads():
    X, queries = awkward_data("float32", np.random.default_rng(4), n=40_000, d=400)
    assert_exact(ExactIndex(n_jobs=2).fit(X).search(queries[:1], 7), all_distances(X, queries[:1]), 7)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_very_wide_rows_do_not_overflow(metric):
    X = np.random.default_rng(5).choice([-1.0, 1.0], (20, 150_000))
    X[1] = X[0]
    assert_exact(ExactIndex(metric).fit(X).search(X[:2], 3), all_distances(X, X[:2], metric), 3)


def test_parallel_vectors_match_exactly_and_zero_vectors_match_nothing():
    distances, ids = ExactIndex("cosine").fit([[0, 0], [0.3, 2.1], [-1, -7], [7, -1]]).search([[1, 7], [0, 0]], 4)
    np.testing.assert_allclose(distances, [[0, 1, 1, 2], [1, 1, 1, 1]], rtol=1e-15)
    assert ids.tolist() == [[1, 0, 3, 2], [0, 1, 2, 3]]


@pytest.mark.parametrize("d", [5, 60])
def test_mahalanobis_matches_the_inverse_covariance(d):
    rng = np.random.default_rng(6)
    X = rng.normal(size=(400, d)) @ rng.normal(size=(d, d)) * np.geomspace(1e-6, 1e6, d)
    unit = X / X.std(axis=0)
    gaps = unit[:9, None] - unit
    truth = np.sqrt(np.einsum("qnd,de,qne->qn", gaps, np.linalg.inv(np.cov(unit.T)), gaps))
    distances, _ = ExactIndex("mahalanobis").fit(X).search(X[:9], 5)
    np.testing.assert_allclose(distances, np.sort(truth, axis=1)[:, :5], **tolerances("mahalanobis"))
    assert not distances[:, 0].any()


@pytest.mark.slow
@pytest.mark.skipif("NUMBA_CPU_NAME" in os.environ or not tile._X86, reason="runs the other x86 paths")
@pytest.mark.parametrize(
    ("cpu", "features", "chosen"),
    [
        pytest.param("haswell", "", "bound or bits or wide or any_metric or loses_no", id="avx2"),
        pytest.param("haswell", "+avx2,+avxvnni", "any_code_size or sieve_loses or any_metric", id="avx-vnni"),
        pytest.param("generic", "", "any_code_size or wide or any_metric or bits_get", id="plain"),
    ],
)
def test_on_other_cpus(cpu, features, chosen):
    if features and not tile._FEATURES.issuperset(features.split(",")):
        pytest.skip("this CPU lacks those instructions, and so does QEMU")
    files = [str(Path(__file__).with_name(f"test_{name}.py")) for name in ("exact", "kinds", "sieve", "partition")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files, "-k", chosen]
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stdout


def test_a_tree_that_breaks_its_promise_is_left(monkeypatch):
    X, queries = np.random.default_rng(0).normal(size=(2, 20_000, 40))
    monkeypatch.setattr(Engine, "_try_tree", lambda self, k: 1e-9)
    monkeypatch.setattr("nearlab.search.stages.TREE_TRIAL_PATIENCE", 0)
    engine = Engine(ExactIndex().fit(X).space_)
    found = engine.nearest(queries[:5000], 3, 2)
    assert engine._tree is not None and isinstance(engine.first_stage(5000, 3, 2), Scan)
    np.testing.assert_array_equal(found.ids[:50], cdist(queries[:50], X).argsort(axis=1)[:, :3])


def test_no_tree_is_built_that_would_measure_most_rows():
    X, queries = np.split(np.random.default_rng(0).normal(size=(11_000, 64)), [10_000])
    assert isinstance(Engine(ExactIndex(p=3).fit(X).space_).first_stage(len(queries), 10, 2), Scan)


def test_a_batch_counts_once_towards_a_tree(monkeypatch):
    X = np.random.default_rng(0).normal(size=(2000, 300))
    monkeypatch.setattr("nearlab.search.costs.worth_a_coarse_trial", lambda *arguments: True)
    engine = Engine(space := ExactIndex().fit(X).space_)
    engine.nearest(X[:300], 5, 1)
    assert engine._scanned_seconds == pytest.approx(300 * space.costs.scan(5, code_sizes(space)[0]))


def test_ctrl_c_stops_a_search_that_would_take_minutes():
    script = """
        import numpy as np
        from nearlab import ExactIndex, InputError
        X = np.random.default_rng(0).random((100_000, 200), np.float32)
        index = ExactIndex("minkowski", 2.5).fit(X)
        index.search(X[:1], 1)
        try:
            print("ready", flush=True)
            index.search(X, 1)
        except KeyboardInterrupt:
            print("stopped")
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stdout=subprocess.PIPE, text=True) as child:
        child.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.5)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30)[0] == "stopped\n"
