"""The inner product, on vectors of very unequal length."""

import h5py
import numpy as np
import pandas as pd
import pytest
from oracle import assert_contract, assert_exact, recall
from sklearn.datasets import make_blobs

from nearlab import ExactIndex, FaissIndex, InputError, KNNClassifier, PartitionIndex

X, QUERIES = np.split(make_blobs(11_000, 24, centers=40, cluster_std=4, random_state=0)[0], [10_000])
LENGTHS = {
    "lognormal": np.exp(np.random.default_rng(0).normal(size=10_000)),
    "a few giants": np.where(np.arange(10_000) % 3000 == 7, 1e4, 1),
    "many long, many zero": np.select([np.arange(10_000) < 60, np.arange(10_000) < 2000], [5, 0], 1),
}


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
def test_recall_holds_whatever_the_lengths(lengths):
    rows = X * lengths[:, None]
    truth = -QUERIES @ rows.T
    assert_exact(ExactIndex("ip").fit(rows).search(QUERIES, 10), truth, 10, "inner_product")
    for kind in (PartitionIndex, FaissIndex):
        assert_contract(found := kind("dot").fit(rows).search(QUERIES, 10), truth, 10, "inner_product")
        assert recall(found[0], truth) >= 0.94


def test_rows_with_equal_negative_distances_share_their_place():
    model = KNNClassifier(1, metric="inner_product").fit([[2, 1], [2, -1], [1, 0]], ["a", "b", "c"])
    np.testing.assert_allclose(model.predict_proba([[1, 0]]), [[0.5, 0.5, 0]])


@pytest.mark.parametrize("weights", ["distance", "gaussian"])
def test_votes_that_need_a_positive_distance_are_refused(weights):
    with pytest.raises(InputError, match=f"weights={weights} needs distances above zero, which inner_product"):
        KNNClassifier(weights=weights, metric="ip").fit(X[:50], X[:50, 0] > 0)


def test_a_sweep_leaves_those_votes_out_and_a_file_may_state_the_metric(nearlab):
    assert "Left out: weights=distance" in nearlab("data=iris", "metric=ip", "k=3", "scaling=standard").out
    with h5py.File("vectors.hdf5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = X[:300], QUERIES[:20], "dot"
    nearlab("recall", "data.path=vectors.hdf5", "backend=exact", "out=run")
    assert set(pd.read_csv("run/results.csv")["metric"]) == {"inner_product"}
