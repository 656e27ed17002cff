"""Free memory under cgroups, on trees of files like the kernel's."""

import re
from types import SimpleNamespace

import psutil
import pytest

from nearlab.runs import cost
from nearlab.runs.memory import free_memory

HOST = 10_000
UNLIMITED = {1: 2**63 - 4096, 2: "max"}


@pytest.fixture
def free(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=HOST))

    def measure(version, groups, own="/job/step", root="/", more=""):
        names = {1: ("limit_in_bytes", "usage_in_bytes", "total_"), 2: ("max", "current", "")}
        limit_name, usage_name, total = names[version]
        for group, (limit, usage, cache) in groups.items():
            (folder := tmp_path / "mount" / group).mkdir(parents=True, exist_ok=True)
            (folder / f"memory.{limit_name}").write_text(f"{limit or UNLIMITED[version]}\n")
            (folder / f"memory.{usage_name}").write_text(f"{usage}\n")
            figures = f"{total}shmem 7\n{total}inactive_file {cache - cache // 4}\n{total}active_file {cache // 4}\n"
            (folder / "memory.stat").write_text(figures + more)
        (tmp_path / "cgroup").write_text(f"5:cpu:/other\n4:memory:{own}\n0::/\n" if version == 1 else f"0::{own}\n")
        source = "cgroup cgroup rw,memory" if version == 1 else "cgroup2 cgroup2 rw"
        (tmp_path / "mountinfo").write_text(
            f"2 1 8:1 / / rw - ext4 /dev/sda1 rw\n40 2 0:36 {root} {tmp_path}/mount rw shared:9 - {source}\n"
        )
        return free_memory(tmp_path)

    return measure


@pytest.mark.parametrize("version", [1, 2])
def test_the_tightest_group_decides_and_its_cache_is_free(free, version):
    assert free(version, {"job": (None, 900, 0), "job/step": (None, 500, 0)}) == HOST
    assert free(version, {"job/step": (2 * HOST, 500, 0)}) == HOST
    assert free(version, {"job/step": (1000, 900, 400)}) == 500
    assert free(version, {"job": (2000, 1900, 100), "sibling": (10, 10, 0)}) == 200
    assert free(version, {"job": (2000, 2100, 0)}) == 0


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["/", "/docker/abc"])
def test_a_container_sees_its_group_at_the_top_of_the_mount(free, version, name):
    assert free(version, {".": (1000, 300, 0)}, own=name, root=name) == 700


def test_version_1_knows_the_limit_of_a_parent_outside_the_container(free):
    assert free(1, {".": (None, 300, 0)}, own="/pod/a", root="/pod/a", more="hierarchical_memory_limit 800\n") == 500


def test_without_cgroups_it_is_the_machine_that_counts(free, tmp_path):
    assert free_memory(tmp_path / "absent") == HOST


def test_a_plan_that_does_not_fit_is_refused(nearlab, monkeypatch):
    monkeypatch.setattr(cost, "free_memory", lambda: 1000)
    assert re.search("needs about .* is free", nearlab("data=iris", status=2).err)
