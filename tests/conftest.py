import os
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

# Test processes share the cores, so idle threads must not spin. The workers of pytest-xdist inherit this.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

settings.register_profile(
    "quick", max_examples=120, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def nearlab(tmp_path, monkeypatch, capsys, request):
    """Run the command line in this process, in an empty folder. Only marked tests wait for rivals and figures."""
    from nearlab.cli.main import main

    monkeypatch.chdir(tmp_path)
    if not request.node.get_closest_marker("baselines"):
        monkeypatch.setattr("nearlab.runs.standing.score_rivals", lambda *arguments: [])
    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr("nearlab.report.figures.all_figures", lambda record: {"score_by_k": b"a picture"})

    def run(*arguments, status=0):
        with mock.patch.dict(os.environ):
            finished = Finished(main(list(arguments)), *capsys.readouterr())
        assert finished.status == status, finished.err
        return finished

    return run


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a text file in the test's folder, which becomes the current one."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n", encoding="utf-8")
        return path

    return write


@pytest.fixture
def birds():
    """A table with every kind of column."""
    rng, n = np.random.default_rng(0), 120
    kind = np.arange(n) % 3
    return pd.DataFrame(
        {
            "Bird ID": [f"B{number // 2}" for number in range(n)],
            "width (cm)": np.where(np.arange(n) % 17 == 5, np.nan, (rng.normal(size=n) + kind + 9).round(2)),
            "mass": (rng.normal(size=n) * 900 + kind * 700 + 4000).round(1),
            "island": rng.choice(["Anvers", "Dream, East", "Île Nord"], n),
            "ringed": rng.random(n) < 0.5,
            "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, n), "D"),
            "species": np.array(["adelie", "gentoo", "None"])[kind],
        }
    )
