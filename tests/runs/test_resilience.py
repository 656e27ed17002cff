"""Real processes, real signals, and a real Dask cluster on loopback."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nearlab.runs import cluster

SWEEP = ["data.path=d.npz", "k=1,5,20", "metric=euclidean,manhattan,cosine", "cv.repeats=2"]
SWEEP += ["scaling=none,standard", "baselines=false"]


@pytest.fixture
def unbroken(nearlab):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 30))
    np.savez("d.npz", X=X, y=X[:, 0] + rng.normal(size=6000) > 0)
    nearlab(*SWEEP, "out=unbroken")
    return scores("unbroken")


def scores(run):
    best = json.loads(Path(run, "best.json").read_text())
    return pd.read_csv(f"{run}/results.csv")[["metric", "k", "score", "log_loss"]].values.tolist(), best[
        "score_corrected"
    ]


def units(run="run"):
    return {path.name: path.stat().st_mtime_ns for path in Path(run).glob("units/*.npz")}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def start():
    children = []

    def run(module, *arguments, **options):
        children.append(subprocess.Popen([sys.executable, "-m", module, *arguments], text=True, **options))
        return children[-1]

    yield run
    for child in children:
        child.kill()
        child.wait()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_run_does_only_what_is_missing(nearlab, unbroken, start, stop):
    child = start("nearlab", *SWEEP, "out=run", stderr=subprocess.PIPE)
    wait_for(lambda: len(units()) >= 3)
    child.send_signal(signal.SIGSTOP)
    assert "Another nearlab process" in nearlab(*SWEEP, "out=run", status=2).err
    child.send_signal(stop)
    child.send_signal(signal.SIGCONT)
    error = child.communicate()[1]
    assert stop == signal.SIGKILL or (child.returncode == 130 and "out=run" in error and "Traceback" not in error)
    done = units()
    assert len(done) < len(units("unbroken"))
    nearlab(*SWEEP, "out=run")
    assert scores("run") == unbroken and done.items() <= units().items()


@pytest.mark.slow
def test_a_full_disk_loses_nothing(nearlab, unbroken, start):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19))

    child = start("nearlab", *SWEEP, "out=run", stderr=subprocess.PIPE, preexec_fn=small_files)
    error = child.communicate()[1]
    assert child.returncode == 1 and "model.nearlab" in error and "Traceback" not in error
    done = units()
    nearlab(*SWEEP, "out=run")
    assert scores("run") == unbroken and done == units() and not list(Path("run").glob("**/*.partial"))


def test_a_finished_run_grows_but_never_mixes(nearlab):
    nearlab("data=iris", "k=3", "metric=cosine", "out=run")
    done = units()
    damaged = Path("run/units", min(done))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    nearlab("data=iris", "k=3", "metric=cosine,chebyshev", "backend=exact,faiss", "out=run")
    assert len(done.items() & units().items()) == len(done) - 1 and len(pd.read_csv("run/results.csv")) == 16
    assert "other data" in nearlab("data=wine", "k=3", "out=run", status=2).err
    assert "other folds" in nearlab("data=iris", "k=3", "seed=1", "out=run", status=2).err


def test_a_format_1_run_resumes(nearlab):
    shutil.copytree(Path(__file__).parents[1] / "format_1", "run")
    done, before = units(), pd.read_csv("run/results.csv")
    nearlab("experiment=run/config.yaml", "out=run")
    assert units() == done
    pd.testing.assert_frame_equal(pd.read_csv("run/results.csv")[before.columns], before)


def test_one_failing_setup_leaves_the_others(nearlab):
    out = nearlab(
        "data=iris",
        "k=3",
        "scaling=none,standard",
        "backend=exact,faiss",
        "backend.index=flat,'IVF999,Flat'",
        "out=run",
        status=1,
    ).out
    assert len(pd.read_csv("run/results.csv")) == 8 and "Failed: backend=faiss index=IVF999,Flat" in out
    assert "training points" in json.loads(Path("run/failures.json").read_text())[0]["cause"]


@pytest.mark.parametrize("launcher", [["joblib", "hydra.launcher.n_jobs=2"], ["submitit_local"]])
@pytest.mark.slow
def test_hydra_launchers(nearlab, start, launcher):
    sweep = "data=iris", "k=1,5"
    nearlab(*sweep, "out=local")
    assert start("nearlab", *sweep, "out=run", f"hydra/launcher={launcher[0]}", *launcher[1:]).wait() == 0
    assert scores("run") == scores("local") and not Path("multirun").exists()


@pytest.mark.slow
def test_dask_survives_a_lost_worker_and_notices_losing_all(nearlab, unbroken, start, monkeypatch, tmp_path):
    local = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"
    scheduler = start("distributed.cli.dask_scheduler", *local, "--port", "0", "--scheduler-file", "scheduler.json")
    wait_for(lambda: Path("scheduler.json").exists() and Path("scheduler.json").read_text().endswith("}"))
    address = json.loads(Path("scheduler.json").read_text())["address"]
    (tmp_path / "elsewhere").mkdir()
    workers = [
        start("distributed.cli.dask_worker", address, *local, "--no-nanny", "--nthreads", "1", cwd="elsewhere")
        for _ in "ab"
    ]
    child = start("nearlab", *SWEEP, "out=run", f"cluster={address}")
    wait_for(lambda: len(units()) >= 12)
    workers[0].kill()
    assert child.wait(120) == 0 and scores("run") == unbroken
    assert pd.read_csv("run/folds.csv").host.notna().all()

    monkeypatch.setattr(cluster, "WORKERLESS_SECONDS", 1)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    workers[1].kill()
    assert "no workers" in nearlab(*SWEEP, "out=none", f"cluster={address}", status=1).err
    scheduler.kill()
    scheduler.wait()
    assert "No Dask scheduler answers" in nearlab(*SWEEP, "out=none", f"cluster={address}", status=2).err
