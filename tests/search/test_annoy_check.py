"""Broken builds of Annoy, played by a package of the same name."""

import subprocess
import sys

import annoy
import pytest

from nearlab import InputError
from nearlab.search.backends.annoy import check as annoy_check

FAKE = """
import math, os, signal, time

class AnnoyIndex:
    def __init__(self, dims, metric):
        self.dims, self.metric, self.points = dims, metric, []

    def add_item(self, item, point):
        self.points.append(point)

    def build(self, n_trees, n_jobs):
        pass

    def get_nns_by_vector(self, query, k, effort):
        def distance(item):
            gaps = [abs(a - b) for a, b in zip(query, self.points[item])]
            return sum(gaps) if self.metric == "manhattan" else math.hypot(*gaps)

        found = sorted(range(len(self.points)), key=distance)[:k]
        {fault}
        return found
"""
check = annoy_check._passed_forest_type.__wrapped__


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(source):
        (tmp_path / "annoy.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "annoy")

    return write


def test_the_installed_build_passes_whatever_lies_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "annoy.py").write_text("raise SystemExit(3)")
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.chdir(tmp_path)
    assert check() is annoy.AnnoyIndex


def test_the_fake_passes_without_a_fault(install):
    install(FAKE.format(fault=""))
    assert check().__module__ == "annoy"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import os; os.kill(os.getpid(), 9)", "crashes"),
        ("raise ImportError('undefined symbol')", "undefined symbol"),
        (FAKE.format(fault="if self.dims > 16: os.kill(os.getpid(), signal.SIGKILL)"), "crashes"),
        (FAKE.format(fault="found = found[:1]"), "wrong answers"),
        (FAKE.format(fault="if self.metric == 'manhattan' and self.dims > 16: found.reverse()"), "wrong answers"),
        (FAKE.format(fault="if self.metric == 'euclidean' and self.dims < 8: found.reverse()"), "wrong answers"),
        (FAKE.format(fault="if effort < 10: found = [199]"), "wrong answers"),
    ],
    ids=["dies on import", "unloadable", "dies when wide", "one neighbour", "wide", "narrow", "bad splits"],
)
def test_a_broken_build_is_a_one_line_error_that_names_the_flags(install, source, cause):
    install(source)
    with pytest.raises(InputError, match=f"{cause}.*ANNOY_COMPILER_ARGS") as raised:
        check()
    assert "\n" not in str(raised.value)


def test_a_build_that_hangs_is_an_error(install, monkeypatch):
    install(FAKE.format(fault="time.sleep(60)"))
    monkeypatch.setattr(annoy_check, "_SECONDS", 0.2)
    with pytest.raises(InputError, match="hangs"):
        check()


def test_a_python_that_cannot_start_another_checks_in_its_own_process(install, monkeypatch, tmp_path):
    install(FAKE.format(fault="found = found[:1]"))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="wrong answers"):
        check()


def test_a_forest_is_mapped_and_freed_in_a_process_without_standard_input(tmp_path):
    script = """
import os
from nearlab.search.backends.annoy.check import checked_forest_type

os.close(0)
forest = checked_forest_type()(2, "euclidean")
forest.add_item(0, [1, 2])
forest.build(1)
forest.save("forest")
forest.unload()
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
