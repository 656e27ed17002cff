import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import AWKWARD, all_distances, assert_exact, awkward_data, embeddings

from nearlab import ExactIndex
from nearlab.search import costs
from nearlab.search.answers import new_answer
from nearlab.search.engine import Engine
from nearlab.search.kernels import tile
from nearlab.search.kernels.selection import GAVE_UP
from nearlab.search.mutual import are_own_rows, search_own_rows
from nearlab.search.scan import Scan
from nearlab.search.sieve import Sieve

problems = st.tuples(
    st.sampled_from([*AWKWARD, "embeddings", "embeddings"]),
    st.sampled_from(["euclidean", "cosine", "inner_product"]),
    st.integers(0, 2**32),
    st.sampled_from([1, 70, 700, 2500]),
    st.sampled_from([33, 48, 70]),
    st.booleans(),
).filter(lambda problem: problem[:2] != ("huge", "inner_product"))


def sieve_for(problem):
    """The bounds must hold on any axes, even such as are neither principal nor orthogonal."""
    kind, metric, seed, n, d, are_principal = problem
    rng = np.random.default_rng(seed)
    X, queries = np.split(embeddings(n + 30, d, seed), [n]) if kind == "embeddings" else awkward_data(kind, rng, n, d)
    space = ExactIndex(metric).fit(X).space_
    vectors = space.as_float32(space.points, False).astype(float)
    axes = np.linalg.eigh(vectors.T @ vectors)[1][:, ::-1] if are_principal else rng.normal(size=[vectors.shape[1]] * 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs.Costs, "cells", 1 + len(space) // 60)
        return Sieve(space, axes, 32, 1), space, space.coordinates(queries, "queries", 1)


def all_true(space, queries):
    answer = new_answer(len(queries), len(space), len(space))
    space.rerank(queries, np.tile(np.arange(len(space)), (len(queries), 1)), answer)
    return answer


@settings(max_examples=60)
@given(problems)
def test_sketches_and_cells_bound_every_distance_from_below(problem):
    sieve, space, queries = sieve_for(problem)
    queries = queries[np.abs(queries.astype(float)).max(axis=1) > 0]
    (rows, _), (own, _), true = (
        sieve._code(space.points, False, 1),
        sieve._code(queries, True, 1),
        all_true(space, queries),
    )
    true = space.embedded_distances(np.take_along_axis(true.distances, true.ids.argsort(axis=1), 1), queries)
    true = true / sieve.sketcher.reducer.coding.unit * (1 + 1e-9)
    points, of_queries = (
        each.sketches.view(f"i{tile.CODE_BYTES}") * each.sketch_terms[:, tile.STEP, None].astype(float)
        for each in (rows, own)
    )
    query_errors = own.sketch_terms[:, tile.REACH, None].astype(float)
    assert (all_distances(points, of_queries) - query_errors - rows.sketch_terms[:, tile.REACH] <= true).all()

    work = sieve.workspace(len(queries))
    sieve.workspace = lambda slots: work
    sieve.search(queries, new_answer(len(queries), 1, 1), 1)
    order = np.argsort(own.homes, kind="stable")
    assert (work.gaps[:, rows.homes] - query_errors[order] <= true[order]).all()


@settings(max_examples=60)
@given(problems, st.integers(1, 80))
def test_the_sieve_loses_no_neighbour(problem, k):
    sieve, space, queries = sieve_for(problem)
    answer = new_answer(len(queries), k := min(k, len(space)), k)
    sieve.search(queries, answer, 1)
    answered = answer.counts != GAVE_UP
    np.testing.assert_array_equal(answer.ids[answered], all_true(space, queries).ids[answered, :k])
    assert answered.all() or problem[0] != "embeddings" or problem[1] == "inner_product"


@settings(max_examples=40)
@given(problems.filter(lambda problem: problem[3] < 2500), st.integers(1, 40))
def test_meeting_each_pair_once_loses_no_neighbour(problem, k):
    sieve, space, _ = sieve_for(problem)
    answer = new_answer(len(space), k := min(k, len(space)), k)
    if are_own_rows(space, space.points, answer):
        search_own_rows(sieve, answer, 2)
        answered = answer.counts != GAVE_UP
        np.testing.assert_array_equal(answer.ids[answered], all_true(space, space.points).ids[answered, :k])
        assert answered.mean() > 0.9 or problem[0] != "embeddings"


@pytest.fixture(scope="module")
def rows():
    return np.split(embeddings(46_000, 160).astype(np.float32), [30_000])


def test_auto_takes_it_for_a_large_batch_of_rows_with_structure_and_for_nothing_else(rows):
    for X, n_queries, stage in [
        (rows[0], 50_000, Sieve),
        (rows[0], 300, Scan),
        (np.random.default_rng(0).random((9000, 210)), 10**6, Scan),
    ]:
        assert (
            type(
                Engine(ExactIndex().fit(np.pad(X, ((0, 0), (0, 50)))).space_, may_sieve=True).first_stage(
                    n_queries, 10, 1
                )
            )
            is stage
        )


def test_filters_radii_and_ties_get_the_answers_of_a_scan(rows, monkeypatch):
    monkeypatch.setattr(
        "nearlab.search.engine.choose_stage",
        lambda facts: "coarse" if facts.algorithm == "brute" else "sieve" if facts.sieve_seconds else "survey",
    )
    X, queries = (np.round(each * 3) for each in (rows[0][:9000], rows[1][:300]))
    index, scan = ExactIndex().fit(X), ExactIndex(algorithm="brute").fit(X)
    assert_exact(index.search(queries[:9], 10), all_distances(X, queries[:9]), 10)
    for allow in (None, np.arange(100, 9000)):
        np.testing.assert_array_equal(index.search(queries, 10, allow), scan.search(queries, 10, allow))
    for found, expected in zip(index.search_radius(queries, 9)[1], scan.search_radius(queries, 9)[1], strict=True):
        np.testing.assert_array_equal(found, expected)
    monkeypatch.setattr(costs, "WORTH_HALVING", 0)
    np.testing.assert_array_equal(index.search(X, 6), scan.search(X, 6))
    (found,), (expected,) = index.neighborhoods(queries, 5), scan.neighborhoods(queries, 5)
    np.testing.assert_array_equal(found.counts, expected.counts)


def test_queries_that_it_does_not_suit_go_to_a_scan(rows, monkeypatch):
    monkeypatch.setattr("nearlab.search.stages.WIDEST_TREE", 0)
    engine, queries = (
        Engine(ExactIndex().fit(rows[0]).space_, may_sieve=True),
        np.random.default_rng(0).normal(size=(2000, 160)) * 30,
    )
    assert isinstance(engine.first_stage(50_000, 10, 1), Sieve)
    found = engine.nearest(queries, 10, 2)
    assert isinstance(engine.first_stage(2000, 10, 1), Scan)
    assert_exact((found.distances[::200], found.ids[::200]), all_distances(rows[0], queries[::200]), 10)
