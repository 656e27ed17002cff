"""Mahalanobis distance beside extreme rows, against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from oracle import recall

from nearlab import ExactIndex, InputError


def exact_inverse_covariance(X):
    rows = np.vectorize(Fraction, otypes=[object])(X)
    centred = rows - rows.sum(axis=0) / len(rows)
    both = np.hstack([centred.T @ centred / (len(rows) - 1), np.eye(X.shape[1], dtype=int).astype(object)])
    for pivot in range(len(both)):
        both[pivot] /= both[pivot, pivot]
        for other in set(range(len(both))) - {pivot}:
            both[other] -= both[other, pivot] * both[pivot]
    return both[:, len(both) :].astype(float)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize(
    ("sentinel", "rows", "columns"),
    [(1e9, [0], slice(None)), (-999999, [5, 9, 150], slice(1, 3)), (1e11, [199], slice(None)), (9999, [7], slice(1))],
)
@pytest.mark.parametrize("repeated", [0, 40], ids=["narrow", "wide and singular"])
def test_a_code_for_missing_values_does_not_hide_the_covariance(algorithm, sentinel, rows, columns, repeated):
    rng = np.random.default_rng(0)
    X, queries = np.split(rng.normal(size=(260, 4)) @ rng.normal(size=(4, 4)) * [1, 0.5, 30, 1], [200])
    X[rows, columns] = sentinel
    gaps = queries[:, None] - np.delete(X, rows, axis=0)
    truth = np.sqrt(np.einsum("qri,ij,qrj->qr", gaps, exact_inverse_covariance(X), gaps))
    wide = np.arange(4 + repeated) % 4  # repeating a column changes no Mahalanobis distance
    distances = ExactIndex("mahalanobis", algorithm=algorithm).fit(X[:, wide]).search(queries[:, wide], 5)[0]
    np.testing.assert_allclose(distances, np.sort(truth)[:, :5], rtol=1e-4)
    assert recall(distances * (1 - 1e-4), truth) == 1


def test_a_row_past_all_precision_is_named():
    X = np.random.default_rng(0).normal(size=(50, 3))
    X[17] = np.finfo(np.float32).max
    with pytest.raises(InputError, match="Row 17 is so extreme"):
        ExactIndex("mahalanobis").fit(X)
