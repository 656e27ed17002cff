"""What Hydra composes from groups, experiments and the command line, as `--cfg` shows it."""

import shutil
import time
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from nearlab.cli import composer
from nearlab.cli.composer import HOME
from nearlab.cli.sweeper import Sweeper
from nearlab.evaluation.folds import SCHEMES
from nearlab.models.preprocessing import REDUCTIONS
from nearlab.search import BACKENDS, METRICS
from nearlab.tables import TASKS

MINE = "--config-dir", "mine"


@pytest.fixture
def composed(nearlab):
    """The resolved config of each run."""
    return lambda *arguments: list(yaml.safe_load_all(nearlab(*arguments, "--cfg", "job", "--resolve").out))


def pick(config, *keys):
    values = []
    for key in keys:
        values.append(config)
        for name in key.split("."):
            values[-1] = values[-1][name]
    return values[0] if len(keys) == 1 else tuple(values)


def test_each_group_has_a_file_for_each_of_the_librarys_options(composed):
    for group, names in {"data": TASKS, "cv": SCHEMES, "reduce": REDUCTIONS, "backend": BACKENDS}.items():
        assert {path.stem for path in (HOME / "conf" / group).iterdir()} == set(names)
    assert [pick(run, "data.name") for run in composed("data=glob(*)")] == sorted(TASKS)
    (run,) = composed("metric=glob(*)", "backend=glob(*,exclude=faiss)")
    assert pick(run, "metric", "backend.name") == (list(METRICS), ["exact", "annoy", "partition"])


@pytest.mark.parametrize(
    "text",
    [
        "data: wine\ncv: loo\nk: range(1,4)\nbackend: [exact, annoy]\nreduce: pca",
        "data: {name: wine}\ncv.name: loo\nk: 1,2,3\nbackend: {name: [exact, annoy]}\nreduce: {name: pca}",
        "\ufeff# @package _global_\ndefaults:\n- override /data: wine\n- override /cv: loo\n- override /reduce: pca\n"
        "- override /backend: [exact, annoy]\nk: [1, 2, 3]",
        "hydra:\n  sweeper:\n    params:\n      data: wine\n      cv.name: loo\n      k: range(1,4)\n"
        "      backend: exact,annoy\n      reduce: pca",
        "data: ${oc.env:NO_SUCH,wine}\ncv: loo\nk: ${oc.env:NO_SUCH,'1,2,3'}\nbackend.name: exact,annoy\nreduce: pca",
    ],
)
def test_an_experiment_may_be_spelled_in_many_ways(composed, write, text):
    write("experiments/mine.yml", text)
    expected = composed("data=wine", "cv=loo", "k=1,2,3", "backend.name=exact,annoy", "reduce=pca")
    assert pick(expected[0], "data.name", "cv.name", "k", "reduce.name") == ("wine", "loo", [1, 2, 3], "pca")
    assert composed("experiment=mine") == composed("experiment=experiments/mine.yml") == expected


def test_later_files_and_then_the_command_line_override(composed, write):
    write("mine/data/shop.yaml", "path: shop.csv\ntarget: left\ndrop: [id]")
    write("mine/data/big_shop.yaml", "defaults: [shop, _self_]\npath: big.csv")
    write("mine/cv/ten.yaml", "defaults: [kfold, _self_]\nfolds: 10")
    write("mine/experiment/base.yaml", "data: [shop, iris]\nseed: [1, 2]\ncv: {name: holdout, repeats: 2}\nk: 3")
    write("experiments/middle.yaml", "defaults: [base, _self_]\nseed: 7")
    write("elsewhere/top.yaml", "defaults: [middle, sibling, _self_]\ndata: big_shop")
    write("elsewhere/sibling.yaml", "k: ${seed}")
    keys = "data.name", "data.path", "data.target", "seed", "k"
    assert [pick(run, *keys) for run in composed(*MINE, "experiment=middle")] == [
        (None, "shop.csv", "left", 7, 3),
        ("iris", None, None, 7, 3),
    ]
    (run,) = composed(*MINE, "experiment=elsewhere/top.yaml")
    assert pick(run, *keys, "cv.name") == (None, "big.csv", "left", 7, 7, "holdout")
    runs = composed(*MINE, "experiment=elsewhere/top.yaml", "data=wine", "cv=ten", "seed=4,5")
    assert [pick(run, *keys) for run in runs] == [("wine", None, None, seed, seed) for seed in (4, 5)]
    assert runs[0]["cv"] == {"name": "kfold", "folds": 10, "repeats": 2, "test_size": 0.2}


def test_an_option_on_the_command_line_overrides_a_stored_config(nearlab, composed, write):
    write("mine/data/shop.yaml", "path: shop.csv\ntarget: left")
    write("mine/study.yaml", nearlab("data=wine", "cv=kfold", "seed=3", "--cfg", "job").out)
    for source in (["experiment=mine/study.yaml"], ["--config-name", "study"], ["-cn", "mine/study.yaml"]):
        (run,) = composed(*MINE, *source, "data=shop", "cv=loo")
        assert pick(run, "data.path", "data.target", "cv.name", "seed") == ("shop.csv", "left", "loo", 3)
    (run,) = composed(*MINE, "--config-name", "study", "experiment=pick_k")
    assert pick(run, "data.name", "cv.repeats", "seed") == ("breast_cancer", 3, 3)
    shutil.copy("mine/study.yaml", "mine/config.yaml")
    assert composed("--config-path", "mine") == composed("experiment=mine/study.yaml")


def test_a_config_of_format_1_composes_to_its_own_values(composed):
    path = Path(__file__).parents[1] / "format_1/config.yaml"
    stored = yaml.safe_load(path.read_text())
    for source in ([f"experiment={path}"], ["--config-name", str(path)]):
        (run,) = composed(*source)
    assert (run["data"].pop("id"), run["data"].pop("text")) == (None, [])
    assert {key: run[key] for key in stored} == stored


def test_a_user_may_add_groups_and_hide_our_options(composed, write):
    write("mine/size/small.yaml", "k: [1, 2]\ncv.folds: 2")
    write("mine/size/large.yaml", "# @package _global_\nk: 40")
    write("mine/data/wine.yaml", "defaults:\n- override /cv@_global_.cv: time\npath: cellar.csv")
    write("mine/out/notes.yaml", "a: folder that is no group")
    write("mine/study.yaml", "defaults:\n- size: large\n- data: iris\n- _self_")
    runs = composed(*MINE, "+size=small,large", "data=wine", "out=x")
    assert [pick(run, "k", "cv.folds") for run in runs] == [([1, 2], 2), (40, 5)]
    assert pick(runs[0], "data.path", "cv.name", "out") == ("cellar.csv", "time", "x")
    assert pick(*composed(*MINE, "-cn", "study", "size=small"), "k", "data.name") == ([1, 2], "iris")
    assert pick(*composed("hydra.searchpath=[file://mine]", "+size=large"), "k") == 40


def test_options_of_reduce_make_one_axis(nearlab, composed, write):
    for name, method, dims in [("pca2", "pca", 2), ("pca3", "pca", 3), ("best3", "select", 3)]:
        write(f"mine/reduce/{name}.yaml", f"name: {method}\ndims: {dims}")
    assert composed(*MINE, "reduce=none,pca2,pca3")[0]["reduce"] == {"name": ["none", "pca"], "dims": [2, 3]}
    assert composed(*MINE, "reduce=pca2,best3", "reduce.dims=4")[0]["reduce"] == {"name": ["pca", "select"], "dims": 4}
    assert "differ in both" in nearlab(*MINE, "reduce=pca2,best3", status=2).err


def test_axes_and_seeds_need_no_composition_of_their_own(composed, monkeypatch):
    calls = []
    monkeypatch.setattr(composer, "compose", lambda *a, real=composer.compose, **k: calls.append(a) or real(*a, **k))
    runs = composed("k=range(1,51)", "metric=euclidean,cosine", "backend=exact,faiss,annoy", "seed=range(4)")
    assert [run["seed"] for run in runs] == [0, 1, 2, 3] and len(calls) == 1


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([*"a,= '\"\\$:{}()[]é#~", "${", "${x}", "1.10", "yes", "???"]), min_size=1).map("".join)
)
def test_free_text_stays_text_also_through_a_stored_config(nearlab, write, middle):
    text = f"x{middle}y"
    shown = nearlab(f"data.path={text}", f"data.target={text}", "--cfg", "job", "--resolve").out
    write("stored.yaml", shown)
    with composer.hydra_session():
        (run,) = Sweeper("sweep", ["experiment=stored.yaml"]).runs()
        assert (run.settings.data.path, run.settings.data.target) == (text, text)


def test_cfg_shows_a_package_and_resolves_when_asked(nearlab, write):
    write("e.yaml", "k: ${seed}\nout: runs/${hydra:runtime.choices.data}-${now:%Y}")
    show = "experiment=e.yaml", "data=iris", "--cfg"
    assert nearlab(*show, "job", "-p", "k").out == "${seed}\n"
    assert nearlab(*show, "job", "--resolve", "-p", "out").out == f"runs/iris-{time.strftime('%Y')}\n"
    assert nearlab(*show, "job", "--package", "reduce").out == "# @package reduce\nname: none\ndims: null\n"
    assert list(yaml.safe_load(nearlab(*show, "hydra", "--resolve").out)) == ["hydra"]
    assert {"hydra", "k"} <= set(yaml.safe_load(nearlab(*show, "all").out))


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("experiment=e", "metirc: cosine", "Unknown key 'metirc' in 'experiment/e'. Did you mean 'metric'"),
        ("experiment=e", "cv: {fold: 3}", "Did you mean 'cv.folds'"),
        ("experiment=e", "data: wien", "Did you mean 'wine'"),
        ("experiment=e", "backend: [exact, anoy]", "Did you mean 'annoy'"),
        ("experiment=e", "defaults: [pickk]", "Did you mean 'pick_k'"),
        ("experiment=e", "defaults: [e]", "leads back to itself"),
        ("experiment=e", "seed: many", "Cannot use seed"),
        ("experiment=e", "data: {target: no}", "Put it in quotes"),
        ("experiment=e", "data: {path: [a.csv, b.csv]}", "Cannot use data.path"),
        ("experiment=e", "k: [1", "not a valid config"),
        ("experiment=e", "- k", "key: value lines"),
        ("experiment=e", "k: ${kk}", "Cannot use k"),
        ("experiment=e", "k: ${oc.env:NO_SUCH}", "NO_SUCH"),
        ("experiment=e", "hydra: {job: {chdir: true}}", "hydra.job.chdir in"),
        ("experiment=e", "hydra: {sweeper: {max_batch_size: 2}}", "has no effect"),
        ("experiment=e", "hydra: {sweeper: {params: {kk: '1,2'}}}", "Unknown key 'kk'"),
        ("data=shop", "pth: a.csv", "Did you mean 'data.path'"),
        ("data=shp", "path: a.csv", "Did you mean 'shop'"),
        ("data=shop.csv", "", "use data.path=shop.csv"),
        ("experiment=no.yaml", "", "no experiment file"),
        ("-cn nothing", "", "Unknown config 'nothing'"),
        ("hydra.searchpath=[nowhere]", "", "no config folder"),
        ("-cd nowhere", "", "no config folder"),
        ("reduce=pac", "", "Did you mean 'pca'"),
        ("seed=1.5", "", "Cannot use seed"),
        ("seed=0,x", "", "Cannot use seed"),
        ("dry_run=perhaps", "", "Cannot use dry_run"),
        ("seed=range(40) cv.folds=range(2,40)", "", "fewer values"),
        ("predict k=3", "", "Unknown key 'k' for nearlab predict"),
        ("recall cv=loo", "", "Unknown key 'cv' for nearlab recall"),
        ("explain row=0,1", "", "fewer values"),
        ("hydra.run.dri=x", "", "Did you mean 'hydra.run.dir'"),
        ("hydra.output_subdir=.hydra", "", "does not apply"),
        ("hydra/help=default", "", "does not apply"),
        ("hydra/launcher=jobilb", "", "Did you mean 'joblib'"),
        ("hydra.launcher.n_jobs=2", "", "hydra.launcher.n_jobs"),
        ("+hydra.launcher.n_jobs=2", "", "without hydra/launcher"),
        ("+hydra/callbacks=mine", "", "no options for hydra/callbacks"),
        ("hydra.job.env_copy=[NO_SUCH]", "", "NO_SUCH"),
        ("--resolve", "", "only to --cfg"),
        ("--cfg job -p dta", "", "Did you mean 'data'"),
        ("--info plugin", "", "Did you mean 'plugins'"),
    ],
)
def test_a_bad_config_gets_one_line(nearlab, write, arguments, text, message):
    write("mine/experiment/e.yaml", text)
    write("mine/data/shop.yaml", text)
    error = nearlab(*MINE, *arguments.split(), status=2).err
    assert message in error and error.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["mine"]
