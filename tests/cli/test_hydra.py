"""Hydra's features around a run: folders, callbacks, logging, --info and completion."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from nearlab.cli.completion import candidates
from nearlab.cli.composer import hydra_session
from nearlab.search import METRICS

SMALL = "data=iris", "k=3", "scaling=none", "weights=uniform", "cv.folds=2"
RECORDER = """
import json, os
from hydra.core.hydra_config import HydraConfig

class Recorder:
    def __init__(self, fails=False):
        self.fails = fails

    def __getattr__(self, event):
        def record(config, job_return=None, **details):
            if self.fails:
                raise ValueError("no server")
            told = {"event": event, "seed": config.get("seed"), "variable": os.environ.get("TAG")}
            told["folder"] = os.path.relpath(HydraConfig.get().runtime.output_dir)
            if job_return:
                told["status"] = job_return.status.name
                told["value"] = job_return.return_value if told["status"] == "COMPLETED" else None
            with open("told.jsonl", "a") as file:
                print(json.dumps(told, default=str), file=file)
        return record
"""
RECORD = "--config-dir", "mine", "+hydra.callbacks.a._target_=recorder.Recorder"


def runs():
    return sorted(str(path.parent) for path in Path().rglob("best.json"))


@pytest.fixture
def told(write):
    write("mine/recorder.py", RECORDER)

    def read():
        lines = Path("told.jsonl").read_text().splitlines()
        Path("told.jsonl").unlink()
        return list(map(json.loads, lines))

    return read


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("experiment=e", ["single"]),
        ("experiment=e -m", ["many/0"]),
        ("experiment=e seed=4,5", ["many/0", "many/1"]),
        ("experiment=e out=${x}", ["${x}"]),
        ("hydra.run.dir=r/${now:%Y}/${data.name}", [f"r/{time.strftime('%Y')}/iris"]),
        ("hydra.sweep.dir=s seed=1 cv=kfold,auto", ["s/cv-auto", "s/cv-kfold"]),
        ("out=o seed=1,2 hydra.sweep.subdir=${hydra:runtime.choices.data}${seed}", ["o/iris1", "o/iris2"]),
    ],
)
def test_runs_go_where_they_are_sent_and_leave_nothing_else(nearlab, write, arguments, expected):
    write("experiments/e.yaml", "hydra:\n  run: {dir: single}\n  sweep: {dir: many, subdir: '${hydra.job.num}'}")
    nearlab(*SMALL, *arguments.split())
    assert runs() == expected
    assert {path.name for path in Path().iterdir()} == {"experiments", expected[0].partition("/")[0]}
    everything = list(Path().rglob("*"))
    assert not [path for path in everything if path.name in (".hydra", "multirun.yaml") or path.suffix == ".log"]
    assert all(any(path.iterdir()) for path in everything if path.is_dir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hydra.run.dir=notes", "not a nearlab run"),
        ("hydra.sweep.dir=notes seed=1,2", "notes"),
        ("out=a hydra.run.dir=b", "Give one of them"),
        ("hydra.sweep.dir=s${seed} seed=1,2", "share a folder"),
        ("hydra.sweep.subdir=same seed=1,2", "share a folder"),
        ("hydra.sweep.subdir=../${seed} seed=1,2", "must lie within"),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=${oc.env:NO_SUCH}", "NO_SUCH"),
        ("hydra.mode=RUN seed=1,2", "is a multirun"),
        ("+hydra.callbacks.a._target_=nothing.Here", "Cannot import nothing.Here"),
        ("+hydra.callbacks.a._target_=collections.deque +hydra.callbacks.a.size=1", "Cannot make the callback 'a'"),
    ],
)
def test_a_refused_command_writes_nothing(nearlab, write, arguments, message):
    write("notes/mine.txt", "text")
    error = nearlab(*SMALL, *arguments.split(), status=2).err
    assert message in error and error.count("\n") == 1
    assert sorted(map(str, Path().rglob("*"))) == ["notes", "notes/mine.txt"]


def test_callbacks_hear_of_a_run_and_get_its_best_row(nearlab, told):
    nearlab(*SMALL, *RECORD, "out=run", "+hydra.job.env_set.TAG=x")
    events = told()
    assert [each["event"] for each in events] == ["on_run_start", "on_job_start", "on_job_end", "on_run_end"]
    assert events[2]["value"] == events[3]["value"] == json.loads(Path("run/best.json").read_text())
    assert {(each["folder"], each["variable"]) for each in events} == {("run", "x")}
    nearlab("predict", "model=run", "data.path=no.csv", *RECORD, status=2)
    assert [each.get("status") for each in told()] == [None, None, "FAILED", "FAILED"]


def test_callbacks_hear_of_each_run_of_several(nearlab, told):
    failing = "+hydra.callbacks.b={_target_:recorder.Recorder,fails:true}"
    error = nearlab(*SMALL, *RECORD, failing, "seed=4,5", "out=all").err
    assert [(each["event"], each["folder"]) for each in told()] == [
        ("on_multirun_start", "all"),
        *((event, f"all/seed-{seed}") for seed in (4, 5) for event in ("on_job_start", "on_job_end")),
        ("on_multirun_end", "all"),
    ]
    assert error.count("raised ValueError: no server") == 6
    assert set(pd.read_csv("all/results.csv").seed) == {4, 5}


def test_callbacks_hear_nothing_of_a_run_that_does_not_start(nearlab, told):
    nearlab(*SMALL, *RECORD, "dry_run=true")
    nearlab(*SMALL, *RECORD, "metric=cosin", status=2)
    assert [path.name for path in Path().iterdir()] == ["mine"]


def test_hydra_logs_only_when_asked(nearlab, write):
    write("talker.py", "import logging\nfrom hydra.experimental.callback import Callback\nclass Talker(Callback):\n"
        "    def on_job_end(self, **details): logging.getLogger('talker').info('a word')")  # fmt: skip
    talker = "+hydra.callbacks.a._target_=talker.Talker"
    assert "a word" in nearlab(*SMALL, talker, "hydra/job_logging=default", "hydra.job.name=study", "out=run").out
    assert "a word" in Path("run/study.log").read_text()
    assert "a word" not in nearlab(*SMALL, talker, "out=run").out
    assert "a word" in nearlab(*SMALL, talker, "hydra.verbose=talker", "out=run").out


def test_info_shows_the_search_path_and_the_defaults(nearlab, write):
    write("mine/data/shop.yaml", "path: shop.csv")
    shown = nearlab("--config-dir", "mine", "--info", "data=shop", "backend=faiss").out
    assert all(
        part in shown for part in ("Config search path", str(Path("mine").absolute()), "data/shop", "FaissIndex")
    )
    assert nearlab("recall", "--info", "defaults").out.count("backend/annoy") == 1
    assert [path.name for path in Path().iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("nearlab re", ["recall", "reduce.dims=", "reduce="]),
        ("nearlab predict tr", ["trust="]),
        ("nearlab --config-dir mine data=s", ["data=shop", "data=students"]),
        ("nearlab backend=exact,f", ["backend=exact,faiss"]),
        ("nearlab backend=annoy backend.n", ["backend.n_trees="]),
        ("nearlab metric=", sorted(f"metric={name}" for name in METRICS)),
        ("nearlab data.path=mine/", ["data.path=mine/data/"]),
        ("nearlab --config-n", ["--config-name"]),
    ],
)
def test_completions(write, line, expected):
    write("mine/data/shop.yaml", "path: shop.csv")
    with hydra_session():
        assert candidates(line) == expected


def test_bash_completes_and_ranges_work_without_assertions(write):
    write("bin/nearlab", f'#!/bin/sh\nexec "{sys.executable}" -O -m nearlab "$@"').chmod(0o755)
    script = """
        eval "$(nearlab -sc install=bash)"
        complete -p nearlab >/dev/null
        COMP_LINE="nearlab k=3 data=w" COMP_POINT=18 COMP_CWORD=2
        hydra_bash_completion
        echo "${COMPREPLY[@]}"
        nearlab 'k=range(1,3)' 'backend=glob(*,exclude=faiss)' '+hydra.callbacks.a={b:1}' --cfg all
    """
    environment = os.environ | {"PATH": f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True, check=False)
    assert done.stdout.startswith("data=wine\n"), done.stderr
    assert all(part in done.stdout for part in ("k:\n- 1\n- 2\n", "- exact\n  - annoy\n", "b: 1"))
