"""Models on users' backends."""

import pickle
import sys
from importlib import import_module

import numpy as np
import pytest
from manual import BACKEND, HnswIndex

import nearlab
from nearlab import FaissIndex, InputError, KNNRegressor
from nearlab.models import UntrustedBackendError

X, QUERIES = np.split(np.random.default_rng(0).normal(size=(1600, 12)), [1500])


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """A model's file and its predictions. The module of its backend can be imported, but is not."""
    (tmp_path / "own_backend.py").write_text(BACKEND)
    (tmp_path / "own_face.py").write_text("from own_backend import HnswIndex")
    (tmp_path / "own_function.py").write_text("def HnswIndex(**parameters):\n    raise AssertionError")
    monkeypatch.syspath_prepend(tmp_path)
    model = KNNRegressor(backend=import_module("own_backend").HnswIndex(links=5, metric="cosine")).fit(X, X[:, 0])
    model.save(tmp_path / "m")
    del sys.modules["own_backend"]
    yield tmp_path / "m", model.predict(QUERIES)
    for name in ("own_backend", "own_face", "own_function"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("trust", [None, [], "own_backend", "other.Index", FaissIndex, HnswIndex])
def test_nothing_is_imported_without_trust_in_that_class(saved, trust):
    with pytest.raises(UntrustedBackendError, match=r"pass trust=\['own_backend.HnswIndex'\]") as caught:
        nearlab.load(saved[0], trust=trust)
    assert pickle.loads(pickle.dumps(caught.value)).class_path == "own_backend.HnswIndex"
    assert "own_backend" not in sys.modules


def test_a_trusted_backend_predicts_the_same(saved):
    path, expected = saved
    kind = type(nearlab.load(path, trust="own_backend.HnswIndex").backend)
    for trust in (["other.Index", "own_backend.HnswIndex"], "own_face.HnswIndex", kind, (HnswIndex, kind)):
        model = nearlab.load(path, trust=trust)
        np.testing.assert_array_equal(model.predict(QUERIES), expected)
        assert type(model.index_) is kind and repr(model.backend) == "HnswIndex(links=5, metric='cosine')"


@pytest.mark.parametrize(
    ("trust", "message"),
    [
        (True, "not True"),
        ([dict], "trust takes subclasses"),
        (HnswIndex(), "trust takes subclasses"),
        ("own_function.HnswIndex", "not a subclass of NeighborIndex"),
        ("nowhere.HnswIndex", "cannot be imported"),
    ],
)
def test_only_a_backend_can_be_trusted(saved, trust, message):
    with pytest.raises(InputError, match=message):
        nearlab.load(saved[0], trust=trust)


@pytest.mark.parametrize("home", [{"__module__": "__main__"}, {"__qualname__": "train.<locals>.Mine"}])
def test_a_class_without_a_lasting_path_loads_when_it_is_given(tmp_path, home):
    kind = type("Mine", (HnswIndex,), home)
    model = KNNRegressor(backend=kind(effort=9)).fit(X, X[:, 0])
    model.save(tmp_path / "m")
    with pytest.raises(UntrustedBackendError, match="the class itself"):
        nearlab.load(tmp_path / "m")
    for trust in (kind, type("Mine", (HnswIndex,), {"__module__": "train"})):
        np.testing.assert_array_equal(nearlab.load(tmp_path / "m", trust).predict(QUERIES), model.predict(QUERIES))


def test_a_parameter_that_the_class_has_lost_is_named(saved):
    changed = type("HnswIndex", (HnswIndex,), {"__module__": "own_backend", "__init__": lambda self: None})
    with pytest.raises(InputError, match="no longer a parameter of HnswIndex"):
        nearlab.load(saved[0], trust=changed)
