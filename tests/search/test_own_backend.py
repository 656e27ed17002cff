"""What a user's subclass gets, and what it is told when it is wrong."""

import copy
import pickle
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
from joblib import Parallel, delayed
from manual import BACKEND, PAGE, HnswIndex
from scipy.spatial import cKDTree

from nearlab import EffortRange, InputError, KNNClassifier, NeighborIndex

X, QUERIES = np.split(np.random.default_rng(0).normal(size=(2200, 6)), [2000])


class Tree(NeighborIndex):
    """It has no constructor."""

    def build(self, vectors):
        self.tree = cKDTree(vectors)

    def propose(self, vectors, k, effort):
        return self.tree.query(vectors, [*range(1, k + 1)], eps=20 / effort, p=self.metric_.p)[1]

    def effort_range(self, k):
        return EffortRange(1, 4, 200)


class Locked(Tree):
    """Neither what its constructor sets nor what it builds can be pickled."""

    def __init__(self, leaf=8, **shared):
        super().__init__(**shared)
        self.leaf, self.lock, self.tree, self.parts = leaf, threading.Lock(), None, []

    def build(self, vectors):
        self.tree = cKDTree(vectors, self.leaf)
        self.parts.append(threading.Lock())


class Serialized(Locked):
    serialized_by = "scipy"

    def serialize(self):
        return self.tree.data.tobytes()

    def deserialize(self, data):
        self.tree = cKDTree(np.frombuffer(data).reshape(-1, self.n_features_in_), self.leaf)


class Crowded(Tree):
    def build(self, vectors):
        super().build(vectors)
        for name in ["index", "library", "metrics", "norms", "space", "engine", "refine", "describe", "without"]:
            setattr(self, name, self.propose)  # which refers back to the index
        self._engine = self._approximation = self._read = self._nearest = self._effort = self.blueprint = None


@pytest.mark.parametrize("kind", [Tree, Locked, Serialized, Crowded, HnswIndex])
def test_a_backend_is_tuned_and_travels(kind):
    index = kind(metric="cosine", target_recall=0.9).fit(X)
    found, settings = index.search(QUERIES, 5), index.settings(5)
    assert settings["index"] == kind.__name__ and index.recall(QUERIES, 5) >= 0.9
    restored = kind(metric="cosine", target_recall=0.9).restore(X, *index.export())
    for other in (pickle.loads(pickle.dumps(index)), copy.deepcopy(index), restored):
        np.testing.assert_array_equal(other.search(QUERIES, 5), found)
        assert other.settings(5) == settings and repr(other) == repr(index)
    assert pickle.loads(pickle.dumps(kind(effort=3))).fit(X).settings(5)["effort"] == 3


def test_only_what_cannot_travel_is_built_again(monkeypatch):
    pickles = [pickle.dumps(kind().fit(X)) for kind in (Tree, Serialized, Locked)]
    built = []
    for kind in (Tree, Locked):
        monkeypatch.setattr(kind, "build", lambda self, vectors: built.append(type(self)))
    assert [type(pickle.loads(data)) for data in pickles] == [Tree, Serialized, Locked]
    assert built == [Locked]


def test_an_index_that_is_built_again_can_still_be_tuned():
    index = Locked().fit(X, queries=QUERIES)
    tuned = index.settings(5)
    assert pickle.loads(pickle.dumps(index.set_params(effort=2))).set_params(effort=None).settings(5) == tuned


def test_a_class_of_a_function_reaches_joblib_workers():
    class Local(NeighborIndex):
        def build(self, vectors):
            self.tree, self.lock = cKDTree(vectors), threading.Lock()

        def propose(self, vectors, k):
            return self.tree.query(vectors, [*range(1, k + 1)])[1]

    model = KNNClassifier(backend=Local()).fit(X, X[:, 0] > 0)
    np.testing.assert_array_equal(Parallel(2)([delayed(model.predict)(QUERIES)])[0], model.predict(QUERIES))


def test_the_memory_of_a_structure_is_counted():
    assert HnswIndex(links=32).fit(X).nbytes > X.nbytes + 1800 * 32 * 4


def forgets_to_store(self, links=16, **shared):
    NeighborIndex.__init__(self, **shared)


def forgets_shared(self, **shared):
    NeighborIndex.__init__(self)


def forgets_the_metric(self, metric="minkowski", **shared):
    NeighborIndex.__init__(self, **shared)


def fixes_the_metric(self, **shared):
    NeighborIndex.__init__(self, metric="cosine", **shared)


def hides_a_method(self, recall=0.9):
    self.recall = recall


def changes_a_parameter(self, links=16):
    self.links = 2 * links


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"propose": lambda self, vectors, k: None}, "must have propose(self, vectors, k, effort)"),
        ({"effort_range": NeighborIndex.effort_range}, "To be passed an effort, add effort_range(k)"),
        ({"build": NeighborIndex.build}, "must have a method build"),
        ({"serialize": lambda self: b""}, "both serialize() and deserialize(data)"),
        ({"propose": lambda self, vectors, k, effort: vectors}, "integer positions for each query, not float32"),
        ({"propose": lambda self, vectors, k, effort: self.tree.query(vectors, k)}, "not float64 of shape (2,"),
        ({"propose": lambda self, vectors, k, effort: None}, "integer positions"),
        ({"propose": lambda self, vectors, k, effort: [[0] * n for n in range(len(vectors))]}, "Pad with -1"),
        ({"effort_range": lambda self, k: EffortRange(200, 4, 1)}, "runs from 200 down to 1"),
        ({"effort_range": lambda self, k: EffortRange(0, 4, 9)}, "least must be a whole number of at least 1"),
        ({"effort_range": lambda self, k: EffortRange(1, 4, 9.5)}, "most must be a whole number"),
        ({"effort_range": lambda self, k: range(1, 9)}, "must return EffortRange(least, first_guess, most)"),
        ({"__init__": forgets_to_store}, "add self.links = links"),
        ({"__init__": forgets_shared}, "super().__init__(**shared)"),
        ({"__init__": lambda self, **shared: None}, "super().__init__(**shared)"),
        ({"__init__": forgets_the_metric}, "loses metric"),
        ({"__init__": hides_a_method}, "sets self.recall, a name"),
        ({"__init__": changes_a_parameter}, "Store each parameter as it is given"),
        *[
            ({"build": lambda self, vectors, name=name: setattr(self, name, vectors)}, f"sets self.{name}, a name")
            for name in ("p", "metric", "settings", "space_")
        ],
    ],
)
def test_a_mistake_is_named(members, message):
    with pytest.raises(InputError, match=re.escape(message)):
        KNNClassifier(backend=type("Mine", (Tree,), members)()).fit(X, X[:, 0] > 0).predict(QUERIES)


def test_a_constructor_must_take_what_it_reports():
    with pytest.raises(InputError, match="multiple values for keyword argument 'metric'"):
        type("Mine", (Tree,), {"__init__": fixes_the_metric})().fit(X)


def test_the_manuals_backend_is_short_and_works_from_its_folder(tmp_path):
    assert len(BACKEND.splitlines()) < 40
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/hnsw.py").write_text(BACKEND)
    (use,) = re.findall(r"### From Python.*?```py\w*\n(.*?)```", PAGE, re.DOTALL)
    finished = subprocess.run([sys.executable, "-c", use], cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0 and "HnswIndex" in finished.stdout, finished.stderr
