import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn import model_selection as selection
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearlab as library
from nearlab.cli.composer import HOME


def stored(name, run="run"):
    return pd.read_csv(f"{run}/{name}") if name.endswith("csv") else json.loads(Path(run, name).read_text())


def test_scores_equal_scikit_learns_on_its_folds(nearlab):
    out = nearlab("data=breast_cancer", "k=1,7", "scaling=standard", "seed=3", "out=run", "-m").out
    X, y = load_breast_cancer(return_X_y=True)
    names = ["accuracy", "balanced_accuracy", "f1_macro", "roc_auc", "neg_log_loss"]
    for row in stored("results.csv").to_dict("records"):
        model = make_pipeline(StandardScaler(), KNeighborsClassifier(row["k"], weights=row["weights"]))
        theirs = selection.cross_validate(
            model, X, y, cv=selection.StratifiedKFold(5, shuffle=True, random_state=3), scoring=names
        )
        for name in names:
            assert row[name.removeprefix("neg_")] == pytest.approx(abs(theirs[f"test_{name}"].mean()))
        assert row["score_se"] == pytest.approx(theirs["test_accuracy"].std(ddof=1) / 5**0.5)
        assert row["recall"] == row["agreement"] == 1 and row["depth"] == 7
        assert 0 < row["latency_p50_ms"] <= row["latency_p99_ms"] and row["qps"] > 0
    assert len(stored("folds.csv")) == 20 and "Use K = 7" in out and "Run folder: run" in out
    rebuilt = eval(stored("summary.json")["python"], {"KNNClassifier": library.KNNClassifier}).fit(X, y)
    np.testing.assert_allclose(library.load("run/model.nearlab").predict_proba(X), rebuilt.predict_proba(X))


@pytest.mark.parametrize(
    ("arguments", "splitter"),
    [
        (["cv.repeats=2", "cv.folds=3"], selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)),
        (["cv=time"], selection.TimeSeriesSplit()),
        (["cv=holdout"], selection.ShuffleSplit(1, test_size=0.2, random_state=0)),
        (["cv=loo"], selection.LeaveOneOut()),
        (["data.group=site"], selection.GroupKFold(shuffle=True, random_state=0)),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_schemes(nearlab, arguments, splitter):
    X, y = (part[:150] for part in load_diabetes(return_X_y=True))
    site = np.arange(150) % 9
    np.savez("d.npz", X=X, y=y + 0.5, site=site)
    nearlab("data.path=d.npz", "k=4,9", "weights=uniform", "scaling=none", "score=mae", "out=run", *arguments)
    for row in stored("results.csv").itertuples():
        theirs = selection.cross_val_score(
            KNeighborsRegressor(row.k), X, y, groups=site, cv=splitter, scoring="neg_mean_absolute_error"
        )
        assert row.score == pytest.approx(-theirs.mean()) and 1 < row.score_se < 10
    assert stored("best.json")["score"] == pytest.approx(stored("results.csv").score.min())


@pytest.mark.parametrize("experiment", [path.stem for path in (HOME / "experiments").glob("*.yaml")])
@pytest.mark.figures
def test_bundled_experiments(nearlab, experiment):
    nearlab(f"experiment={experiment}", "out=run")
    assert stored("best.json")["score_corrected"] > 0.9


def test_a_users_experiment_and_a_runs_own_config(nearlab):
    Path("experiments").mkdir()
    Path("experiments/mine.yaml").write_text(
        "# @package _global_\ndefaults:\n  - override /data: iris\ncv: loo\n"
        "hydra:\n  sweeper:\n    params:\n      k: range(1,4)\n      metric: glob(m*, exclude=mink*)\n"
    )
    nearlab("+experiment=mine", "scaling=none", "out=run")
    assert set(stored("results.csv").metric) == {"manhattan", "mahalanobis"} and len(stored("folds.csv")) == 12
    nearlab("experiment=run/config.yaml", "out=again")
    assert stored("results.csv", "again").score.tolist() == stored("results.csv").score.tolist()


def test_a_k_too_large_for_inner_folds_is_still_corrected(nearlab):
    assert "(bootstrap)" in nearlab("data=iris", "k=100,110").out


def test_keys_that_change_the_data_make_separate_runs(nearlab):
    nearlab("data=iris,students", "k=1", "out=run")
    assert [stored("summary.json", f"run/data-{n}")["data"]["name"] for n in ("iris", "students")] == [
        "iris",
        "students",
    ]


@pytest.mark.figures
def test_approximate_rows_are_compared_with_an_exact_search_that_was_not_asked_for(nearlab):
    common = "data=digits", "k=1,10", "weights=uniform", "scaling=none"
    out = nearlab(
        *common,
        "metric=euclidean,chebyshev",
        "backend=faiss,annoy",
        "backend.index='IVF30,Flat'",
        "backend.effort=1,30",
        "backend.n_trees=2,3",
        "out=run",
    ).out
    nearlab(*common, "metric=euclidean", "out=exact")
    rows, exact = stored("results.csv"), stored("results.csv", "exact")
    assert rows.backend.value_counts().to_dict() == {"faiss": 8, "annoy": 8}
    assert "Left out: backend=annoy with metric=chebyshev" in out and "For batches" in out
    low, full = (rows.query("backend == 'faiss' and metric == 'euclidean' and effort == @effort") for effort in (1, 30))
    np.testing.assert_allclose(low.score_delta, low.score.to_numpy() - exact.score, atol=1e-12)
    assert (low.recall < 0.97).all() and (low.agreement < 1).all() and (low.score_delta_se > 0).all()
    assert (full.recall == 1).all() and low.recall.iloc[0] > low.recall.iloc[1]
    assert library.load("run/model.nearlab").depth == 10


def test_a_higher_recall_is_tried_before_a_backend_is_ruled_out(nearlab):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(8000, 12)), rng.integers(0, 9, 8000)
    np.savez("d.npz", X=np.vstack([X, X + rng.normal(size=X.shape) * 0.3]), y=np.tile(y, 2))
    nearlab(
        "data.path=d.npz",
        "k=1",
        "scaling=none",
        "backend=faiss",
        "backend.index=ivf",
        "backend.target_recall=0.3",
        "cv.folds=2",
        "out=run",
    )
    efforts = {
        json.loads(np.load(path)["facts"].item())["settings"].get("effort") for path in Path("run/units").iterdir()
    }
    assert (
        len(stored("results.csv")) == 2 and max(effort or 0 for effort in efforts) > stored("results.csv").effort.max()
    )


@pytest.mark.figures
def test_automatic_k_looks_further_while_the_best_is_at_the_edge(nearlab):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    np.savez("d.npz", X=X, y=X[:, 0] + 5 * rng.normal(size=3000))
    nearlab("data.path=d.npz", "scaling=none", "weights=uniform", "out=run")
    assert stored("best.json")["k"] > 50


@pytest.mark.figures
def test_a_held_out_file_scores_the_winner_and_weights_count(nearlab, birds):
    birds = birds.assign(w=np.arange(120) % 4)
    birds[:90].to_csv("a.csv", index=False)
    birds[90:].replace({"species": {"None": "new"}}).to_csv("b.csv", index=False, sep=";")
    nearlab(
        "data.path=a.csv",
        "data.target=species",
        "data.test=b.csv",
        "data.weight=w",
        "reduce=none,pca,select",
        "k=3,5",
        "out=run",
    )
    right = library.load("run/model.nearlab").predict(birds[90:]) == birds.species[90:].replace("None", "new")
    assert stored("best.json")["score_test"] == pytest.approx(np.average(right, weights=birds.w[90:]))


@pytest.mark.figures
def test_the_summary_names_what_the_score_hides(nearlab):
    rng = np.random.default_rng(0)
    y = np.arange(600) < 25
    table = pd.DataFrame({"a": rng.normal(size=600) + 1.5 * y, "b": rng.normal(size=600), "leak": y * 1e-6, "y": y})
    pd.concat([table, table[-60:]]).to_csv("t.csv", index=False)
    out = nearlab("data.path=t.csv", "data.target=y", "scaling=none", "k=9,25", "score=accuracy", "out=run").out
    assert "hides classes" in out and "class_weight=balanced (K" in out and "target away: leak." in out
    assert stored("summary.json")["duplicates"]["rows"] == 60
    assert stored("summary.json")["baseline"] == pytest.approx(635 / 660)
    nearlab("data.path=t.csv", "data.target=y", "k=1", "data.group=duplicates", "out=grouped")
    assert stored("summary.json", "grouped")["duplicates"]["twinned"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("metirc=cosine", "Did you mean 'metric'"),
        ("+typo=1", "Unknown key 'typo'"),
        ("target=y", "Did you mean 'data.target'"),
        ("metric=cosin", "Did you mean 'cosine'"),
        ("backend=fais", "Did you mean 'faiss'"),
        ("data=irs", "Did you mean 'iris'"),
        ("experiment=pickk", "Did you mean 'pick_k'"),
        ("data=iris,wien", "Did you mean 'wine'"),
        ("data=iris seed=1,2 out=.", "several runs"),
        ("recal", "Did you mean 'recall'"),
        ("data.path=bird.csv", "Did you mean 'birds.csv'"),
        ("data.path=birds.csv", "Set data.target"),
        ("data.path=birds.csv data.target=speces", "Did you mean 'species'"),
        ("data.path=birds.csv data.target=species data.features=mass,species", "cannot also be"),
        ("data=iris k=500", "Nothing is left"),
        ("data=iris k=0", "k must be"),
        ("data=iris k=range(1,1000000000)", "Give k fewer"),
        ("data=iris k=range(1,99) sigma=range(1,9000) weights=gaussian", "Give fewer values for k"),
        ("data=iris k=range(1,", "Cannot read"),
        ("data=iris backend=annoy metric=chebyshev", "Nothing is left"),
        ("data=iris backend.n_trees=5", "belongs to backend=annoy"),
        ("data=iris backend=faiss backend.index=IVF8,Flat", "backend.index='IVF8,Flat'"),
        ("data=iris data.path=birds.csv", "Give one of them"),
        ("data=iris metric=cosine p=1", "p=1 applies only"),
        ("data=iris cv.test_size=0.3", "only to cv=holdout"),
        ("data=iris cv=loo cv.folds=3", "no use for cv.folds"),
        ("data=iris backend=faiss backend.effort=3 backend.target_recall=0.9", "would do nothing"),
        ("data=iris backend=faiss backend.effort=3 backend.index=flat", "no effort to set"),
        ("data=diabetes class_weight=balanced", "needs classes"),
        ("data=iris score=rmse", "Unknown score"),
        ("data=iris cv=group", "needs data.group"),
        ("data=iris cv.folds=1", "cv.folds must be"),
        ("data=iris threads=0", "threads must be"),
        ("data=iris out=.", "not a nearlab run"),
        ("--frobnicate", "unrecognized"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(nearlab, birds, arguments, message):
    birds.to_csv("birds.csv")
    error = nearlab(*arguments.split(), status=2).err
    assert message in error and error.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["birds.csv"]


def test_a_plan_that_cannot_fit_names_its_key(nearlab, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 10**7}))
    assert "Change k" in nearlab("data=digits", "k=1400", "scaling=none", status=2).err


def test_dry_run_and_cfg_write_nothing(nearlab):
    assert "Plan: 700 configurations" in nearlab("data=digits", "dry_run=true").out
    shown = yaml.safe_load(nearlab("k=range(1,4)", "data.path=a,b/1.10", "--cfg", "job").out)
    assert shown["k"] == [1, 2, 3] and shown["data"]["path"] == "a,b/1.10"
    assert not list(Path().iterdir())


def test_help_loads_no_heavy_library():
    script = "import sys; from nearlab.cli.main import main; main(['--help']); assert 'numpy' not in sys.modules"
    assert (
        "nearlab recall"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )
