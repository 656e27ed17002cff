"""Sparse rows, bits and places."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import all_distances, assert_exact, awkward_data
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import nearlab
from nearlab import AnnoyIndex, ExactIndex, FaissIndex, InputError, PartitionIndex

SPARSE_METRICS = ["cosine", "inner_product", "euclidean", "manhattan", "jaccard", "hamming"]


def truth_of(X, queries, metric):
    X, queries = (each.toarray() if sparse.issparse(each) else each for each in (X, queries))
    if metric == "hamming":
        return cdist(queries, X, metric)
    if metric == "jaccard":
        return cdist(queries != 0, X != 0, metric)
    if metric == "geo":
        return 6371.0088 * haversine_distances(np.radians(queries), np.radians(X))
    return all_distances(X, queries, metric)


def places(rng, n):
    """All over the globe, in a town, on a grid, at the poles and across the date line."""
    rows = rng.uniform([-90, -180], [90, 180], (n, 2))
    rows[::3] = rng.normal([48.1, 11.6], 0.01, rows[::3].shape)
    rows[1::7] = rng.integers(-2, 3, rows[1::7].shape) * [45, 90]
    return rows


def rows_for(kind, n):
    rng = np.random.default_rng(n)
    if kind == "geo":
        return rng.uniform([-90, -180], [90, 180], (n, 2)), "geo"
    values = rng.integers(1, 4, (n, 70)) * (rng.random((n, 70)) < 0.1)
    if kind.startswith("sparse"):
        return sparse.csr_array(values * (rng.random(values.shape) if "cosine" in kind else 1)), kind.split()[1]
    return (values > 0 if kind == "bits" else values), "jaccard" if kind == "sets" else "hamming"


@given(
    st.sampled_from(["normal", "ties", "duplicates", "heavy tails", "tiny", "bool", "all equal", "offset"]),
    st.sampled_from(SPARSE_METRICS),
    st.integers(0, 2**32),
    st.integers(1, 900),
    st.sampled_from([(3, 0.5), (40, 0.2), (300, 0.01), (300, 0.0)]),
    st.integers(1, 60),
)
def test_sparse_rows_get_the_true_neighbours(kind, metric, seed, n, shape, k):
    rng, k = np.random.default_rng(seed), min(k, n)
    X, queries = (each * (rng.random(each.shape) < shape[1]) for each in awkward_data(kind, rng, n, shape[0]))
    index = ExactIndex(metric).fit(sparse.coo_matrix(X))
    found = index.search(sparse.csc_array(queries), k)
    assert_exact(found, truth_of(X, queries, metric), k, metric)
    np.testing.assert_array_equal(found, [part[:, :k] for part in index.search(queries, n)])


@given(
    st.sampled_from(["hamming", "jaccard"]),
    st.integers(0, 2**32),
    st.integers(1, 2000),
    st.sampled_from([1, 7, 64, 65, 300]),
    st.sampled_from([0.02, 0.5]),
    st.sampled_from([bool, np.float32, "counts"]),
    st.integers(1, 60),
)
def test_bits_get_scipys_distances_and_the_lower_rows(metric, seed, n, d, density, kind, k):
    rng, k = np.random.default_rng(seed), min(k, n)
    rows = rng.random((n + 9, d)) < density
    X, queries = np.split(rows * rng.integers(2, 5, rows.shape) if kind == "counts" else rows.astype(kind), [n])
    if kind == "counts":
        X[0, 0] = 2
    truth, index = truth_of(X, queries, metric), ExactIndex(metric).fit(X)
    for batch in (slice(None), slice(1)):
        distances, ids = index.search(queries[batch], k)
        np.testing.assert_array_equal(distances, np.sort(truth[batch])[:, :k])
        np.testing.assert_array_equal(ids, truth[batch].argsort(kind="stable")[:, :k])


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_bits_are_stored_packed_and_may_come_packed(metric):
    X = np.random.default_rng(0).random((500, 128)) < 0.3
    index, packed = ExactIndex(metric).fit(X), ExactIndex(metric, metric_params={"packed": True}).fit(np.packbits(X, 1))
    assert index.space_.points.nbytes == X.size // 8
    np.testing.assert_array_equal(packed.search(np.packbits(X[:9], 1), 5), index.search(X[:9], 5))


@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
def test_places_get_scikit_learns_distances(algorithm):
    X, queries = np.split(places(np.random.default_rng(0), 3060), [3000])
    truth = truth_of(X, queries, "geo")
    for metric, convert, unit in [("geo", np.array, 1), ("haversine", np.radians, 6371.0088)]:
        index = ExactIndex(metric, algorithm=algorithm).fit(convert(X))
        distances, ids = index.search(convert(queries), 40)
        np.testing.assert_allclose(distances * unit, np.sort(truth)[:, :40], 1e-9, 1e-9)
        np.testing.assert_array_equal(ids, index.search(convert(queries), len(X))[1][:, :40])


@pytest.mark.parametrize(
    "names", ["lon lat", "pickupLng pickupLat", "LONGITUDE y", "gps_long lat_1", "X Y", "london_x london_y", "LONG LAT"]
)
def test_names_say_where_the_longitude_comes_first(names):
    index = ExactIndex("geo").fit(pd.DataFrame([[2.3522, 48.8566]], columns=names.split()))  # Paris
    assert index.search([[-0.1276, 51.5072]], 1)[0][0, 0] == pytest.approx(343.5, abs=0.1)  # London


@pytest.mark.parametrize("backend", [PartitionIndex, FaissIndex, AnnoyIndex])
def test_every_backend_finds_places(backend):
    X, queries = np.split(rows_for("geo", 2100)[0], [2000])
    assert backend(metric="geo").fit(X).recall(queries, 5) >= 0.93


@pytest.mark.parametrize(
    "kind", ["sparse cosine", "sparse manhattan", "sparse inner_product", "bits", "sets", "codes", "geo"]
)
def test_changes_filters_and_files_keep_the_contract(kind, tmp_path):
    (X, metric), queries = rows_for(kind, 1500), rows_for(kind, 12)[0]
    truth, index = truth_of(X, queries, metric), ExactIndex(metric).fit(X[:300])

    def check(index, rows, **options):
        distances, ids = index.search(queries, 8, **options)
        np.testing.assert_allclose(distances, np.sort(truth[:, rows])[:, :8], 1e-9)
        np.testing.assert_array_equal(ids, rows[ExactIndex(metric).fit(X[rows]).search(queries, 8)[1]])

    for start, stop in [(300, 301), (301, 700), (700, 1490), (1490, 1500)]:
        check(index.add(X[start:stop]), np.arange(stop))
    check(ExactIndex(metric).restore(X, *index.export()), np.arange(1500))
    check(index.remove(range(100)), np.arange(100, 1500))
    check(index, np.arange(100, 1500, 9), allow=np.arange(100, 1500, 9))
    index.save(tmp_path / "index")
    for copy in (nearlab.load(tmp_path / "index"), pickle.loads(pickle.dumps(index))):
        check(copy.remove(range(100, 900)), np.arange(900, 1500))
    radius = np.quantile(truth, 0.01) + 1e-7
    for ids, own in zip(index.search_radius(queries, radius)[1], truth[:, 100:], strict=True):
        assert sorted(ids) == (100 + np.flatnonzero(own <= radius)).tolist()
    assert index.remove(index.ids_).add(X[:9]).search(X[:1], 9)[1].min() == 1500


def test_neighborhoods_of_sparse_rows_hold_every_tie():
    X = sparse.eye(400, format="csr")
    (block,) = ExactIndex("cosine").fit(X).neighborhoods(X[7:8], 3)
    assert block.points[0].tolist() == [7, *range(7), *range(8, 400)]


def test_columns_that_no_row_has_cost_nothing():
    X = sparse.csr_array(([1.0, 2, 3, 4], [5, 2**31 - 2, 5, 9], [0, 2, 3, 4]), (3, 2**31 - 1))
    index = ExactIndex("manhattan").fit(X)
    assert index.search(X[:1], 3)[0].tolist() == [[0, 4, 7]] and index.nbytes < 1000


def test_sparse_queries_suit_dense_rows_and_the_fitted_matrix_may_change():
    X = rows_for("sparse cosine", 50)[0]
    queries, dense, index = X[:4].copy(), ExactIndex().fit(X.toarray()), ExactIndex().fit(X)
    X.data[:] = 9
    np.testing.assert_allclose(index.search(queries, 3), dense.search(queries, 3))


EYE = sparse.eye(30, format="csr")


@pytest.mark.parametrize(
    ("index", "rows", "message"),
    [
        (FaissIndex(), EYE, "FaissIndex cannot search sparse rows"),
        (PartitionIndex(metric="hamming"), np.eye(30), "PartitionIndex cannot search by hamming"),
        (AnnoyIndex(metric="jaccard"), np.eye(30), "AnnoyIndex cannot search by jaccard"),
        (ExactIndex("chebyshev"), EYE, "cannot be searched by metric=chebyshev"),
        (ExactIndex(metric_params={"w": np.ones(30)}), EYE, "with metric_params"),
        (ExactIndex(algorithm="kd_tree"), EYE, "kd_tree cannot search sparse rows"),
        (ExactIndex("jaccard", algorithm="ball_tree"), np.eye(30), "ball_tree cannot search by jaccard"),
        (ExactIndex(), EYE * np.nan, "NaN in row 0, column 0"),
        (ExactIndex(), EYE * 1j, "real numbers"),
        (ExactIndex(), sparse.csr_array(([1.0], [7], [0, 1]), (1, 3)), "not a valid sparse matrix"),
        (ExactIndex("hamming", metric_params={"packed": True}), [[0.5]], "from 0 to 255"),
        (ExactIndex("hamming"), np.array([[2**60], [2**60 + 1]], np.uint64), "hashes"),
        (ExactIndex("haversine"), [[48.1, 11.6]], "latitude in row 0 is 48.1.*metric=geo"),
        (ExactIndex("geo"), [[139.7, 35.7]], "Latitude must come first"),
        (ExactIndex("geo"), np.eye(3), "two columns"),
    ],
)
def test_what_cannot_work_is_refused_by_name(index, rows, message):
    with pytest.raises(InputError, match=message):
        index.fit(rows)


def test_rows_stored_as_bits_meet_other_values_as_in_scipy(tmp_path):
    rng = np.random.default_rng(0)
    X, queries = rng.integers(2, size=(30, 9))[rng.integers(30, size=400)], rng.integers(-1, 3, (20, 9)) / 1.0
    index = ExactIndex("hamming").fit(X[:380]).add(X[380:]).remove(range(390, 400))
    assert_exact(index.search(queries, 30), cdist(queries, X[:390], "hamming"), 30, "hamming")
    assert_exact(index.search(queries, 5, allow=range(50)), cdist(queries, X[:50], "hamming"), 5, "hamming")
    assert index.space_.are_bits
    ExactIndex("hamming").fit(X).add(queries).save(tmp_path / "index")
    truth = cdist(queries, np.vstack([X, queries]), "hamming")
    assert_exact(nearlab.load(tmp_path / "index").search(queries, 30), truth, 30, "hamming")
