"""One contract, over every backend."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from manual import HnswIndex
from oracle import AWKWARD, METRICS, all_distances, assert_contract, assert_exact, awkward_data, suits
from scipy.spatial.distance import cdist
from sklearn.base import clone

from nearlab import AnnoyIndex, ExactIndex, FaissIndex, InputError, NeighborIndex, PartitionIndex


class SloppyIndex(NeighborIndex):
    """A user's backend that repeats itself, pads, and names rows that do not exist."""

    def build(self, vectors):
        self.vectors = vectors

    def propose(self, vectors, k):
        nearest = np.abs(vectors[:, None] - self.vectors).sum(axis=2).argsort(axis=1)[:, :k]
        nearest[::3, -1] = -1
        return np.hstack([nearest, nearest[:, :1], np.full((len(vectors), 1), 10**9)])


BACKENDS = {
    **{name: partial(ExactIndex, algorithm=name) for name in ("auto", "brute", "kd_tree", "ball_tree")},
    **{f"faiss {name}": partial(FaissIndex, index=name) for name in ("auto", "ivf", "ivfpq", "hnsw")},
    "faiss ivf, effort 1": partial(FaissIndex, index="ivf", effort=np.int64(1)),
    "partition, effort 1": partial(PartitionIndex, effort=1),
    "annoy": partial(AnnoyIndex, n_trees=4),
    "annoy, effort 1": partial(AnnoyIndex, n_trees=2, effort=1),
    "hnswlib": partial(HnswIndex, links=8),
    "hnswlib, effort 1": partial(HnswIndex, links=2, effort=1),
    "sloppy": SloppyIndex,
}
every_backend = pytest.mark.parametrize("make", BACKENDS.values(), ids=BACKENDS)


def check_all_metrics(make, X, queries, ks, kind="normal"):
    for metric, p in (each for each in METRICS if suits(each[0], kind)):
        index = make(metric=metric, p=p)
        try:
            index.check_parameters()
        except InputError as refusal:
            assert metric in str(refusal) and not index.is_exact
            continue
        truth = all_distances(X, queries, metric, p)
        index.fit(X)
        for k in ks:
            (assert_exact if index.is_exact or k == len(X) else assert_contract)(
                index.search(queries, k), truth, k, metric
            )


@every_backend
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_data(make, kind):
    X, queries = awkward_data(kind, np.random.default_rng(0), n=320)
    check_all_metrics(make, X, queries, [1, 40, len(X)], kind)


@every_backend
@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (2, 3), (70, 1), (65, 17), (30, 130)])
def test_extreme_shapes(make, shape):
    X, queries = awkward_data("normal", np.random.default_rng(1), *shape)
    check_all_metrics(make, X, queries, {1, len(X)})


@every_backend
def test_callers_array_is_neither_shared_nor_changed(make):
    X, queries = awkward_data("float32", np.random.default_rng(2))
    original = X.copy()
    index = make(metric="cosine").fit(X)
    assert np.array_equal(X, original)
    X[:] = 1
    assert_contract(index.search(queries, 5), all_distances(original, queries, "cosine"), 5, "cosine")


@every_backend
def test_read_only_map_is_used_in_place(make, tmp_path):
    X, queries = awkward_data("float32", np.random.default_rng(3))
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    index = make().fit(mapped)
    assert np.shares_memory(index.space_.points, mapped)
    assert_contract(index.search(queries, 3), all_distances(X, queries), 3)


@every_backend
def test_threads_pickles_and_clones_agree(make):
    X, queries = awkward_data("normal", np.random.default_rng(4), n=2500, d=20)
    index = make().fit(X)
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda k: index.search(queries, k), [3, 9] * 6))
    for other in (pickle.loads(pickle.dumps(index)), clone(index).set_params(n_jobs=1).fit(X)):
        for distances, ids in answers:
            assert np.array_equal(other.search(queries, ids.shape[1])[1], ids)
            assert np.array_equal(other.search(queries, ids.shape[1])[0], distances)


@every_backend
def test_restore_takes_only_the_rows_that_were_exported(make):
    X = np.random.default_rng(7).integers(0, 256, (2100, 128)).astype(np.float32)  # `fit` keeps these as bytes
    index = make().fit(X[:, :4] if make is SloppyIndex else X)
    X, exported = X[:, : index.n_features_in_], index.export()
    np.testing.assert_array_equal(make().restore(X, *exported).search(X[:9] + 3), index.search(X[:9] + 3))
    for other in (X[::-1], X[:-1], X + (np.arange(2100) == 77)[:, None]):
        with pytest.raises(InputError, match="not the rows that were exported"):
            make().restore(other, *exported)


@every_backend
def test_named_columns_are_matched_by_name(make):
    X, queries = awkward_data("normal", np.random.default_rng(8), n=200, d=3)
    index = make().fit(pd.DataFrame(X, columns=["body mass", "height", "age"]))
    renamed = pd.DataFrame(queries[:, ::-1], columns=["Age", "HEIGHT", "Body_Mass"])
    for table in (renamed, pa.table(renamed), renamed.assign(note="extra")):
        np.testing.assert_array_equal(index.search(table, 3), index.search(queries, 3))
    with pytest.raises(InputError, match="no column 'age'"):
        index.search(renamed.rename(columns={"Age": "income"}), 3)


@every_backend
def test_weights_and_covariances_are_scipys(make):
    rng = np.random.default_rng(9)
    X, queries = awkward_data("timestamps", rng, n=300, d=5)
    w, VI = np.array([1e-12, 2, 0, 5, 0.1]), np.cov(rng.normal(size=(5, 9)) * [[1e-7], [1], [1], [1], [1]])
    for metric, p, parameters, truth in [
        ("minkowski", 2, {"w": w}, cdist(queries, X, "minkowski", p=2, w=w)),
        ("mahalanobis", 2, {"VI": VI}, cdist(queries, X, "mahalanobis", VI=VI)),
        *[("minkowski", 2, {"w": w, "p": 3}, cdist(queries, X, "minkowski", p=3, w=w))] * make().is_exact,
    ]:
        index = make(metric=metric, p=p, metric_params=parameters).fit(X)
        (assert_exact if index.is_exact else assert_contract)(index.search(queries, 4), truth, 4, "mahalanobis")


@every_backend
def test_no_queries(make):
    distances, ids = make().fit(np.eye(3)).search(np.empty((0, 3)), 2)
    assert distances.shape == ids.shape == (0, 2)


@every_backend
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e305])
def test_values_that_are_not_finite_are_refused_by_row(make, value):
    X = np.random.default_rng(5).normal(size=(40, 3))
    bad = X.copy()
    bad[37, 2] = value
    with pytest.raises(InputError, match="row 37, column 2"):
        make().fit(bad)
    with pytest.raises(InputError, match="row 37, column 2"):
        make().fit(X).search(bad, 1)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: ExactIndex("cosin").fit(np.eye(2)), "Did you mean 'cosine'"),
        (lambda: ExactIndex("minkowski", 0.5).fit(np.eye(2)), "p must be"),
        (lambda: ExactIndex("euclidean", p=1).fit(np.eye(2)), "p=1 applies only to metric=minkowski"),
        (lambda: ExactIndex("cosine", metric_params={"w": [1, 1]}).fit(np.eye(2)), "metric_params must be None"),
        (lambda: ExactIndex(metric_params={"w": [1]}).fit(np.eye(2)), "for 1 columns"),
        (lambda: ExactIndex("mahalanobis", metric_params={"VI": [[1, 3], [3, 1]]}).fit(np.eye(2)), "semi-definite"),
        (lambda: SloppyIndex(target_recall=0.5).fit(np.eye(2)), "would do nothing"),
        (lambda: SloppyIndex(effort=5).fit(np.eye(2)), "effort would do nothing"),
        (lambda: HnswIndex(p=1).fit(np.eye(2)), "by manhattan; it has euclidean, cosine, mahalanobis"),
        (lambda: ExactIndex("dot").fit(np.eye(2) * 1e200), "inner products would not fit"),
        (lambda: ExactIndex(algorithm="kdtree").fit(np.eye(2)), "Did you mean 'kd_tree'"),
        (lambda: ExactIndex().fit(np.ones(3)), "reshape"),
        (lambda: ExactIndex().fit(np.empty((0, 3))), "no rows"),
        (lambda: ExactIndex().fit([["a"]]), "real numbers"),
        (lambda: ExactIndex().fit([[1, 2], [3]]), "rectangular"),
        (lambda: ExactIndex().fit(np.eye(2)).search(np.eye(3), 1), "3 columns"),
        (lambda: ExactIndex().fit(np.eye(2)).search(np.eye(2), 3), "more than the 2"),
        (lambda: ExactIndex().fit(np.eye(2)).search(np.eye(2), 1.5), "whole number"),
        (lambda: ExactIndex().search(np.eye(2), 1), "not fitted"),
        (lambda: AnnoyIndex("chebyshev").fit(np.eye(2)), "AnnoyIndex cannot search by chebyshev"),
        (lambda: FaissIndex("manhattan", index="HNSW8,SQ8").fit(np.eye(2)), "cannot search by manhattan"),
        (lambda: FaissIndex(index="hnws").fit(np.eye(2)), "Did you mean 'hnsw'"),
        (lambda: FaissIndex(index="IVF9,Nope").fit(np.eye(2)), "cannot make"),
        (lambda: FaissIndex(index="IVF64,Flat").fit(np.eye(2)), "cannot build"),
        (lambda: FaissIndex(target_recall=95).fit(np.eye(2)), "target_recall"),
    ],
)
def test_bad_input_names_its_cause(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_short_answers_are_refilled_and_counted():
    X, queries = awkward_data("normal", np.random.default_rng(6), n=1000)
    index = FaissIndex(index="IVF50,Flat", effort=1).fit(X)
    assert_exact(index.search(queries, 200), all_distances(X, queries), 200)
    assert index.n_refilled_ == len(queries)
