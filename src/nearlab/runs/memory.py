"""Free memory, as a container or a batch job sees it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class _Accounts(NamedTuple):
    """Where one version of cgroups keeps its figures."""

    limit: str
    usage: str
    reclaimable: tuple[str, ...]  # in memory.stat: cache that the kernel drops before it kills


_BY_FILESYSTEM = {
    "cgroup": _Accounts("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")),
    "cgroup2": _Accounts("memory.max", "memory.current", ("inactive_file", "active_file", "slab_reclaimable")),
}


def _groups(process: Path) -> Iterator[tuple[Path, _Accounts]]:
    """The folders of the process's memory group and of those around it, any of which may hold the limit."""
    own = {}
    for line in (process / "cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in (process / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, source = line.partition(" - ")
        (root, folder), filesystem = mount.split()[3:5], source.split()[0]
        if filesystem in own and own[filesystem].is_relative_to(root):  # a container mounts only its own part
            inner = own[filesystem].relative_to(root)
            yield from ((Path(folder, level), _BY_FILESYSTEM[filesystem]) for level in (inner, *inner.parents))


def _room(group: Path, accounts: _Accounts) -> int:
    limit, usage = (int((group / name).read_text()) for name in (accounts.limit, accounts.usage))
    figures = {name: int(value) for name, value in map(str.split, (group / "memory.stat").read_text().splitlines())}
    limit = min(limit, figures.get("hierarchical_memory_limit", limit))  # version 1 also tells of unmounted parents
    return max(0, limit - max(0, usage - sum(figures.get(name, 0) for name in accounts.reclaimable)))


def free_memory(process: Path = Path("/proc/self")) -> int:
    """In bytes: the machine's, or less under a cgroup's limit."""
    free = int(psutil.virtual_memory().available)
    with suppress(OSError):  # not Linux
        for group, accounts in _groups(process):
            with suppress(OSError, ValueError):  # no memory is counted there, or its limit is "max"
                free = min(free, _room(group, accounts))
    return free
