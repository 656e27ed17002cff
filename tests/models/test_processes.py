"""Models in other people's processes."""

import multiprocessing

import numpy as np
import pytest
from joblib import Parallel, delayed

from nearlab import AnnoyIndex, FaissIndex, KNNClassifier


@pytest.fixture(scope="module")
def fitted():
    X = np.random.default_rng(0).normal(size=(4200, 40))
    backends = ["exact", "faiss", FaissIndex("manhattan"), AnnoyIndex(n_trees=4, target_recall=0.6)]
    models = [KNNClassifier(backend=backend).fit(X[200:], X[200:, 0] > 0) for backend in backends]
    return models, X[:200], [model.predict_proba(X[:200]) for model in models]


def test_models_reach_joblib_workers(fitted):
    models, queries, expected = fitted
    # Arrays past `max_nbytes` arrive as read-only maps.
    found = Parallel(2, max_nbytes=100_000)(delayed(model.predict_proba)(queries) for model in models)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_models_work_in_a_forked_child(fitted):
    models, queries, expected = fitted

    def check():
        np.testing.assert_array_equal([model.predict_proba(queries) for model in models], expected)
        assert all(model.kneighbors(queries, 17)[1].shape == (200, 17) for model in models)  # tunes anew

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
