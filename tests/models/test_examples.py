"""Worked values, on every backend."""

import numpy as np
import pytest

from nearlab import KNNClassifier, KNNRegressor

pytestmark = pytest.mark.parametrize("backend", ["exact", "faiss", "annoy"])
STUDENTS = np.array([(2, 9), (3, 8), (8, 7), (7, 8), (6, 6), (1, 7)]), ["Fail", "Fail", "Pass", "Pass", "Pass", "Fail"]
TWO_CLASSES = np.array([(1, 1), (2, 1), (4, 3), (5, 4), (1, 3)]), list("AABBA")


@pytest.mark.parametrize(
    ("settings", "distances", "rows"),
    [
        ({}, [3.606, 2.236, 3, 2.236, 1.414, 4], [[4, 1, 3]]),
        ({"metric": "manhattan"}, [5, 3, 3, 3, 2, 4], [[4, 1, 2]]),
        ({"scaling": "minmax"}, [0.793, 0.439, 0.429, 0.439, 0.363, 0.571], [[4, 2, 1], [4, 2, 3]]),
    ],
)
@pytest.mark.parametrize("ties", ["first", "share"])
def test_students(backend, settings, distances, rows, ties):
    model = KNNClassifier("sqrt", backend=backend, ties=ties, **settings).fit(*STUDENTS)
    found, order = model.kneighbors([[5, 7]], 6)
    np.testing.assert_allclose(found[0, np.argsort(order[0])], distances, atol=5e-4)
    assert model.kneighbors([[5, 7]])[1][0].tolist() in rows
    assert model.predict([[5, 7]]) == ["Pass"]


@pytest.mark.parametrize(("k", "tally"), [(3, {"Pass": 2, "Fail": 1}), (5, {"Pass": 3, "Fail": 2})])
def test_students_tally(backend, k, tally):
    assert KNNClassifier(k, backend=backend, ties="first").fit(*STUDENTS).explain([[5, 7]]).tally == tally


@pytest.mark.parametrize(("ties", "score", "weights"), [("first", 51.67, [1, 1, 1]), ("share", 57.5, [1, 1, 0.5, 0.5])])
def test_exam_score(backend, ties, score, weights):
    model = KNNRegressor(3, backend=backend, ties=ties).fit([[1], [2], [4], [5], [7], [8]], [40, 50, 65, 75, 85, 95])
    assert model.kneighbors([[3]])[1].tolist() == [[1, 2, 0]]
    assert model.predict([[3]]) == pytest.approx([score], abs=5e-3)
    assert model.explain([[3]]).neighbors.weight.tolist() == weights


@pytest.mark.parametrize(
    ("settings", "tally"),
    [
        ({}, (2, 1)),
        ({"weights": "distance"}, (1.154, 0.707)),
        ({"weights": "gaussian", "sigma": 1}, (0.450, 0.368)),
        ({"n_neighbors": 2}, (1, 1)),
    ],
)
def test_two_classes(backend, settings, tally):
    model = KNNClassifier(3, backend=backend, ties="first").set_params(**settings).fit(*TWO_CLASSES)
    explanation = model.explain([[3, 2]])
    assert explanation.neighbors.row.tolist() == [1, 2, 0][: model.n_neighbors]
    assert explanation.tally == pytest.approx(dict(zip("AB", tally, strict=True)), abs=5e-4)
    assert explanation.prediction == "A" and model.predict_proba([[3, 2]]).argmax() == 0
    assert model.set_params(ties="share").fit(*TWO_CLASSES).predict([[3, 2]]) == ["A"]
