"""Ids, adding and removing."""

import pickle
import threading
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from manual import HnswIndex
from oracle import assert_contract, embeddings, recall
from scipy.spatial.distance import cdist

from nearlab import AnnoyIndex, ExactIndex, FaissIndex, InputError, PartitionIndex
from nearlab.search import costs

seeds = st.integers(0, 2**32)


class ChangingIndex(RuleBasedStateMachine):
    """The model is a dictionary, whose order is that of arrival."""

    def draw(self, n_rows, rng):
        """Few values, so that ties, twins and zero rows are common. Some batches need a wider type."""
        rows = rng.integers(0, self.n_values, (n_rows, 5))
        return rows + 0.1 if rng.random() < 0.15 else rows.astype(np.uint8)

    def named(self, numbers):
        return [f"row {number}" if self.kind is str else int(number) for number in numbers]

    @initialize(
        metric=st.sampled_from(["euclidean", "manhattan", "cosine", "inner_product", "mahalanobis"]),
        algorithm=st.sampled_from(["auto", "brute", "kd_tree"]),
        kind=st.sampled_from([None, int, str]),
        n_values=st.sampled_from([2, 4, 200]),
        n_rows=st.integers(1, 150),
        seed=seeds,
    )
    def fit(self, metric, algorithm, kind, n_values, n_rows, seed):
        self.kind, self.n_values, self.rng, self.n_given = kind, n_values, np.random.default_rng(seed), n_rows
        self.settings = {"metric": metric, "metric_params": {"V": np.eye(5) + 1} if metric == "mahalanobis" else None}
        rows, ids = self.draw(n_rows, self.rng), self.named(range(n_rows))
        self.index = ExactIndex(algorithm=algorithm, **self.settings).fit(rows, ids=kind and ids)
        self.rows = dict(zip(ids, rows, strict=True))

    @rule(n_rows=st.integers(0, 60), replaces=st.booleans())
    def add(self, n_rows, replaces):
        numbers = self.rng.permutation(self.n_given + n_rows)[:n_rows] if replaces else self.n_given + np.arange(n_rows)
        rows, ids = self.draw(n_rows, self.rng), self.named(numbers)
        self.index.add(rows, ids if replaces or self.kind else None)
        self.n_given = max(self.n_given, int(numbers.max(initial=0)) + 1)
        self.rows = {key: row for key, row in self.rows.items() if key not in ids} | dict(zip(ids, rows, strict=True))

    @rule(share=st.sampled_from([0.02, 0.1, 0.5, 1]))
    def remove(self, share):
        gone = [key for key in self.rows if self.rng.random() < share]
        self.index.remove(gone)
        self.rows = {key: row for key, row in self.rows.items() if key not in gone}

    @precondition(lambda self: self.rows)
    @rule()
    def fail(self):
        with pytest.raises(InputError, match="no id"):
            self.index.remove([next(iter(self.rows)), *self.named([10**6])])
        with pytest.raises(InputError, match="NaN"):
            self.index.add([[1] * 5, [np.nan] * 5], [next(iter(self.rows)), *self.named([10**6])])

    @rule()
    def travel(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    @invariant()
    def equals_a_fresh_index(self):
        assert self.index.ids_.tolist() == list(self.rows) and self.index.n_rows_ == len(self.rows)
        queries, allow = self.draw(4, self.rng), [key for key in self.rows if self.rng.random() < 0.4]
        for given, ids in (None, list(self.rows)), (allow, allow):
            if not ids:
                continue
            fresh = ExactIndex(**self.settings).fit([self.rows[key] for key in ids], ids=ids)
            k = int(self.rng.integers(1, len(ids) + 1))
            found, expected = self.index.search(queries, k, given), fresh.search(queries, k)
            np.testing.assert_allclose(found[0], expected[0], rtol=1e-12, atol=1e-12)
            if not self.settings["metric_params"]:  # whose last bits depend on the centre that `fit` chose
                np.testing.assert_array_equal(found[1], expected[1])
                radius = expected[0][0, -1]
                for own, other in zip(
                    self.index.search_radius(queries, radius, given)[1],
                    fresh.search_radius(queries, radius)[1],
                    strict=True,
                ):
                    np.testing.assert_array_equal(own, other)


def test_an_exact_index_equals_a_fresh_one_on_the_surviving_rows(monkeypatch):
    monkeypatch.setattr(costs, "rows_worth_moving", lambda n_points: 20)
    ChangingIndex.TestCase.settings = settings(max_examples=60, stateful_step_count=14)
    ChangingIndex.TestCase().runTest()


@cache
def unlike(n_rows, seed):
    """In other topics, along other axes, and some way off."""
    return 0.5 * embeddings(n_rows, 24, seed)[:, ::-1] + 1


def assert_recall(index, rows, queries):
    """`rows` are by id."""
    truth = cdist(queries, rows[index.ids_])
    for k in (1, 10):
        distances, ids = index.search(queries, k)
        assert_contract((distances, np.searchsorted(index.ids_, ids)), truth, k)
        assert recall(distances, truth) >= 0.93


@pytest.mark.parametrize(
    ("kind", "n_rows"), [(PartitionIndex, 8000), (FaissIndex, 2200), (HnswIndex, 1200), (AnnoyIndex, 600)]
)
@pytest.mark.slow
def test_recall_holds_through_tenfold_growth_and_most_rows_removed(kind, n_rows):
    rows = np.concatenate([embeddings(n_rows, 24), unlike(9 * n_rows, 1)])
    index, queries = kind().fit(rows[:n_rows]), [embeddings(300, 24, 2), unlike(300, 3)]
    for batch in np.array_split(rows[n_rows:], 30):
        index.add(batch)
        if index.n_rows_ in (1.3 * n_rows, 10 * n_rows):
            for each in queries:
                assert_recall(index, rows, each)
    assert index.settings(10)["index"] != "exact"
    full = index.nbytes
    for share in (0.15, 0.85):
        index.remove(np.random.default_rng(0).permutation(index.ids_)[: round(share * index.n_rows_)])
        assert_recall(index, rows, queries[1])
    assert index.nbytes < full / 4


def test_partitions_take_rows_like_their_own_without_a_new_build(monkeypatch):
    rows = embeddings(16_000)
    index = PartitionIndex().fit(rows[:10_000])
    monkeypatch.delattr(PartitionIndex, "build_from")
    monkeypatch.setattr(PartitionIndex, "build", None)
    for batch in np.split(rows[10_000:], 6):
        index.add(batch)
    assert len(index.space_) == 16_000
    assert_recall(index, rows, embeddings(300, seed=1))


def test_rows_that_partitions_would_lose_wait_and_are_searched_exactly():
    rows = np.pad(embeddings(10_000), [(0, 1000), (0, 80)])
    rows[10_000:, 48:] = np.random.default_rng(0).normal(size=(1000, 80))  # where no axis points
    index = PartitionIndex().fit(rows[:10_000]).add(rows[10_000:])
    assert len(index.space_) == 10_000
    assert_recall(index, rows, rows[10_000:10_200] + 0.3)


def test_a_build_that_fails_changes_nothing(monkeypatch):
    rows = embeddings(3000, 8)
    index = HnswIndex(effort=20).fit(rows[:1000])
    before = index.search(rows[:50])
    with monkeypatch.context() as patched:
        patched.setattr(HnswIndex, "build", lambda self, vectors: 1 / 0)
        for change in (lambda: index.add(rows[1000:]), lambda: index.remove(range(500))):
            with pytest.raises(ZeroDivisionError):
                change()
            np.testing.assert_array_equal(index.search(rows[:50]), before)
    assert index.add(rows[-1:]).search(rows[-1:], 1)[1] == 1000


def test_a_factory_string_that_needs_more_rows_than_are_left_gives_way():
    index = FaissIndex(index="IVF64,Flat", effort=64).fit(rows := embeddings(500, 8)).remove(range(490))
    assert index.search(rows[495:496], 1)[1] == 495


@pytest.mark.parametrize("make", [ExactIndex, lambda: PartitionIndex(effort=10**6)])
def test_a_search_sees_the_index_before_a_change_or_after_it(make):
    """Each change replaces all of a group of 300 rows at one point by 300 at the next."""
    index, seen, done = make().fit(100 + embeddings(2000, 8)), [], threading.Event()
    group = 10_000 + np.arange(300)
    index.add(np.zeros((300, 8)), group)

    def search():
        while not done.is_set():
            distances, ids = index.search(np.zeros((1, 8)), 300)
            seen.append(np.ptp(distances) == 0 and np.array_equal(ids[0], group))

    thread = threading.Thread(target=search)
    thread.start()
    for step in range(25):
        index.add(np.full((300, 8), step / 10), group)
    done.set()
    thread.join()
    assert seen and all(seen)


def test_mahalanobis_keeps_the_covariance_of_the_fitted_rows():
    for dims in (5, 40):
        rows = np.random.default_rng(0).normal(size=(900, dims)) * np.where(np.arange(900) < 200, 1, 5)[:, None]
        index = ExactIndex("mahalanobis").fit(rows[:200]).add(rows[200:]).remove(range(300))
        truth = cdist(rows[:9], rows[300:], "mahalanobis", VI=np.linalg.inv(np.cov(rows[:200].T)))
        np.testing.assert_allclose(index.search(rows[:9], 4)[0], np.sort(truth)[:, :4])


def test_no_change_of_parameters_loses_the_rows():
    index = PartitionIndex().fit(pd.Series(list(np.eye(3))), ids=list("abc")).add([[5, 5, 5]], ["d"])
    for refused in ({"target_recall": 95}, {"metric": "cosin"}, {"n_jobs": 0}):
        with pytest.raises(InputError):
            index.set_params(**refused)
    with pytest.raises(InputError, match="Set it back"):
        index.set_params(metric="cosine").rebuild()
    assert index.set_params(metric="minkowski").search([[4, 4, 4]], 1)[1] == "d"
    assert "partitions" in index.set_params(effort=50).rebuild().settings(1)["index"]
    assert index.ids_.tolist() == list("abcd")


def test_a_number_is_never_reused():
    index = ExactIndex().fit(np.eye(3)).remove([0, 1, 2]).add(np.eye(3)).add(np.eye(3)[:1], [9]).add(np.eye(3)[:1])
    assert index.ids_.tolist() == [3, 4, 5, 9, 10]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda index: index.fit(np.eye(2), ids=["a", "a"]), "'a' is there 2 times"),
        (lambda index: index.fit(np.eye(2), ids=["a", 1]), "all integers or all strings"),
        (lambda index: index.fit(np.eye(2), ids=[1.5, 2]), "holds 1.5"),
        (lambda index: index.fit(np.eye(2), ids=["a", None]), "holds None"),
        (lambda index: index.fit(np.eye(2), ids=[2**63, 1]), "as strings"),
        (lambda index: index.fit(np.eye(2), ids={1, 2}), "a set has no order"),
        (lambda index: index.fit(np.eye(2), ids=[1]), "2 rows, but there are 1 ids"),
        (lambda index: index.fit(np.eye(2), ["a", "b"]), "Give ids= and queries= by name"),
        (lambda index: index.add(np.eye(2)), "need ids too"),
        (lambda index: index.add(np.eye(2), [1, 2]), "ids are strings, but ids holds 1"),
        (lambda index: index.add(np.eye(3), list("xyz")), "3 columns"),
        (lambda index: index.remove(["a", "q"]), "no id 'q'"),
        (lambda index: index.search(np.eye(2), 1, allow=np.array([True, False])), "not a mask"),
        (lambda index: index.search(np.eye(2), 2, allow=["a", "q"]), "k=2 is more than the 1 rows"),
        (lambda index: ExactIndex().fit(np.eye(9)).search(np.eye(9), 1, np.arange(9) % 2), "not a mask"),
        (lambda index: ExactIndex("mahalanobis").fit(np.eye(2)).add(np.eye(2)), "too few to span"),
        (lambda index: index.search_radius(np.eye(2), -1), "radius must be"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(action, message):
    index = ExactIndex().fit(np.eye(2), ids=["a", "b"])
    with pytest.raises(InputError, match=message):
        action(index)
    assert index.search(np.eye(2), 1)[1].tolist() == [["a"], ["b"]]


def test_an_index_may_end_a_pipeline_that_has_labels():
    assert ExactIndex().fit(np.eye(4), ["a", "b", "a", "b"]).ids_.tolist() == [0, 1, 2, 3]
