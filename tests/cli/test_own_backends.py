"""A user's backend is one module and one YAML file."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from nearlab.cli.backends import backend_axes
from nearlab.cli.composer import hydra_session
from nearlab.cli.sweeper import Sweeper
from nearlab.cli.user_code import importable

SMALL = "data=iris", "k=3", "scaling=none", "weights=uniform", "cv.folds=2"
MINE = "--config-dir", "mine"
MODULE = """
from scipy.spatial import cKDTree

from nearlab import NeighborIndex


class Tree(NeighborIndex):
    def __init__(self, leaf=16, label="plain", **shared):
        super().__init__(**shared)
        self.leaf, self.label = leaf, label

    def build(self, vectors):
        self.tree = cKDTree(vectors, self.leaf)

    def propose(self, vectors, k):
        return self.tree.query(vectors, [*range(1, k + 1)])[1]
"""


@pytest.fixture(autouse=True)
def files(write):
    write("mine/trees.py", MODULE)
    write("mine/backend/tree.yaml", "_target_: trees.Tree\nleaf: [4, 8]\nlabel: a,b")
    write("mine/backend/small_annoy.yaml", "defaults: [annoy, _self_]\nn_trees: 3\nrandom_state: ${seed}")


def axes(*overrides):
    with hydra_session(), importable(["mine"]):
        (run,) = Sweeper("sweep", overrides, ["mine"]).runs()
        return {each.name: (each.kind.__name__, each.parameters) for each in backend_axes(run.settings)}


def results(run):
    return pd.read_csv(f"{run}/results.csv").filter(regex=r"^(backend.*|k|score|recall)$")


def test_each_backend_has_its_own_file_and_shared_keys_override_those_that_have_them():
    assert axes("backend=exact,annoy,small_annoy,tree", "seed=5") == {
        "exact": ("ExactIndex", {}),
        "annoy": ("AnnoyIndex", {}),
        "small_annoy": ("AnnoyIndex", {"n_trees": (3,), "random_state": (5,)}),
        "tree": ("Tree", {"leaf": (4, 8), "label": ("a,b",)}),
    }
    overrides = "backend.leaf=range(2,4)", "backend.random_state=null", "backends.annoy.n_trees=7,9"
    assert axes("backend=annoy,small_annoy,tree", *overrides) == {
        "annoy": ("AnnoyIndex", {"n_trees": (7, 9)}),
        "small_annoy": ("AnnoyIndex", {"n_trees": (3,)}),
        "tree": ("Tree", {"leaf": (2, 3), "label": ("a,b",)}),
    }


def test_a_runs_config_repeats_it_without_the_backends_files(nearlab, write):
    path_before = list(sys.path)
    nearlab(*MINE, *SMALL, "backend=small_annoy,tree", "out=run")
    assert results("run").backend.value_counts().to_dict() == {"tree": 2, "small_annoy": 1}
    assert sys.path == path_before and "trees" not in sys.modules
    write("mine/backend/small_annoy.yaml", "defaults: [annoy, _self_]\neffort: 1")
    nearlab(*MINE, "--config-name", "run/config.yaml", "out=second")
    shutil.rmtree("mine/backend")
    nearlab("experiment=run/config.yaml", "out=third")
    for again in ("second", "third"):
        pd.testing.assert_frame_equal(results(again), results("run"))


def test_a_model_imports_its_backend_only_when_trusted(nearlab, birds):
    birds.to_csv("birds.csv", index=False)
    nearlab(*MINE, "data.path=birds.csv", "data.target=species", *SMALL[1:], "backend=tree", "out=run")
    predict = "predict", "model=run", "data.path=birds.csv"
    assert "trust" in nearlab(*MINE, *predict, status=2).err
    nearlab(*MINE, *predict, "trust=trees.Tree", "out=a.csv")
    shutil.move("mine/trees.py", "trees.py")
    nearlab(*predict, "trust=trees.Tree", "out=b.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()


@pytest.mark.parametrize("launcher", [["joblib", "hydra.launcher.n_jobs=2"], ["submitit_local"]])
@pytest.mark.slow
def test_a_launchers_jobs_find_the_backend(nearlab, write, launcher):
    write("mine/experiment/e.yaml", f"defaults:\n- override /hydra/launcher: {launcher[0]}\nbackend: tree")
    nearlab(*MINE, *SMALL, "experiment=e", "backend.leaf=4", *launcher[1:], "out=run")
    assert results("run").recall.tolist() == [1]
    assert all(any(path.iterdir()) for path in Path("run").rglob("*") if path.is_dir())


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("leaf: 3", "", "needs _target_"),
        ("_target_: Tree", "", "must be module.Class"),
        ("_target_: tres.Tree", "", "No module named 'tres'"),
        ("_target_: trees.Three", "", "no attribute 'Three'"),
        ("_target_: broken.Tree", "", "ZeroDivisionError"),
        ("_target_: yaml.Tree", "", "An installed package hides your yaml.py"),
        ("_target_: pathlib.Path", "", "not a subclass of nearlab.NeighborIndex"),
        ("_target_: math.sqrt", "", "not a class"),
        ("_target_: trees.Tree\nleef: 3", "", "Did you mean 'leaf'"),
        ("_target_: trees.Tree\nmetric: cosine", "", "set metric"),
        ("_target_: trees.Tree\nleaf: [[1]]", "", "flat list"),
        ("_target_: trees.Tree", "backend.leef=3", "Did you mean 'leaf'"),
        ("_target_: trees.Tree", "backend.n_trees=3", "belongs to backend=annoy"),
        ("_target_: trees.Tree", "backend.effort=3", "belongs to backend=partition,faiss,annoy"),
        ("_target_: trees.Tree", "backend.n_jobs=2", "set threads"),
        ("_target_: trees.Tree", "backends.faiss.effort=2", "does not apply"),
        ("_target_: trees.Tree", "backend=tre", "Did you mean 'tree'"),
        ("_target_: trees.Tree", "backend=faiss backends.faiss._target_=trees.Tree", "nearlab's own"),
    ],
)
def test_a_bad_backend_gets_one_line(nearlab, write, text, arguments, message):
    write("mine/backend/bad.yaml", text)
    write("mine/broken.py", "1 / 0")
    write("mine/yaml.py", MODULE)
    error = nearlab(*MINE, *SMALL, "backend=bad", *arguments.split(), status=2).err
    assert message in error and error.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["mine"]
