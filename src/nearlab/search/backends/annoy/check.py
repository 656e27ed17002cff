"""Annoy is compiled on the user's machine, and some builds crash or answer wrongly. Run as a script, this tries one."""

import math
import os
import random
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

from nearlab.errors import InputError

_SECONDS = 120
_DIMENSIONS = (2, 67)  # its vector code starts at 8 or 16, and leaves a remainder to the plain code
_POINTS, _TREES, _QUERIES, _K = 200, 3, 5, 5
_STARTED, _RIGHT, _WRONG = "nearlab: started", "nearlab: right", "nearlab: wrong"
_REBUILD = (
    'Build it again with a C++ compiler and plain flags: ANNOY_COMPILER_ARGS="-O2,-std=c++14,'
    '-DANNOYLIB_MULTITHREADED_BUILD" pip install --force-reinstall --no-cache-dir annoy'
)


def _manhattan(left: Sequence[float], right: Sequence[float]) -> float:
    return sum(abs(a - b) for a, b in zip(left, right, strict=True))


def _finds_neighbors(forest_class: Any, metric: str, dims: int) -> bool:
    rng, distance = random.Random(0), _manhattan if metric == "manhattan" else math.dist
    points = [[rng.random() for _ in range(dims)] for _ in range(_POINTS)]
    forest = forest_class(dims, metric)
    for item, point in enumerate(points):
        forest.add_item(item, point)
    forest.build(_TREES, n_jobs=1)
    for item, query in enumerate(points[:_QUERIES]):
        distances = [distance(query, point) for point in points]
        nearest = sorted(range(_POINTS), key=distances.__getitem__)[:_K]
        # The most effort reads every point, and tries the distances. The least reads one leaf, and tries the splits.
        if forest.get_nns_by_vector(query, _K, _POINTS * _TREES) != nearest or forest.get_nns_by_vector(
            query, 1, 1
        ) != [item]:
            return False
    return True


def _verdict() -> str:
    from annoy import AnnoyIndex

    trials = (_finds_neighbors(AnnoyIndex, metric, d) for metric in ("euclidean", "manhattan") for d in _DIMENSIONS)
    return _RIGHT if all(trials) else _WRONG


def _try_apart() -> subprocess.CompletedProcess[str] | None:
    """In a process that can crash alone; or None in a frozen or embedded Python, which cannot start one."""
    if not sys.executable or getattr(sys, "frozen", False):
        return None
    try:
        finished = subprocess.run(
            [sys.executable, "-P", __file__],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except OSError:
        return None
    return finished if _STARTED in finished.stdout else None


def _fault() -> str | None:
    try:
        finished = _try_apart()
        said = finished.stdout if finished else _verdict()
    except subprocess.TimeoutExpired:
        return "hangs"
    except ImportError as error:
        return f"cannot be loaded ({error})"
    if finished and _RIGHT not in said and _WRONG not in said:
        raised = finished.returncode == 1 and finished.stderr.strip().rpartition("\n")[2]
        return f"fails ({raised})" if raised else f"crashes (status {finished.returncode})"
    return None if _RIGHT in said else "gives wrong answers"


@cache
def _passed_forest_type() -> Any:
    if fault := _fault():
        raise InputError(f"This build of Annoy {fault}. {_REBUILD}")
    from annoy import AnnoyIndex

    return AnnoyIndex


def _occupy_descriptor_zero() -> None:
    """Annoy takes descriptor 0 for "no file", and crashes freeing its map. Daemons and some workers have it free."""
    if descriptor := os.open(os.devnull, os.O_RDONLY):
        os.close(descriptor)


def checked_forest_type() -> Any:
    """Annoy's index class, once it has found the true neighbours by both metrics. The trial runs once."""
    _occupy_descriptor_zero()
    return _passed_forest_type()


if __name__ == "__main__":
    print(_STARTED, flush=True)
    print(_verdict(), flush=True)
