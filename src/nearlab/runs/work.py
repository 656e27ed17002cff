"""Doing one unit of work, wherever it runs."""

import platform
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from nearlab.errors import InputError
from nearlab.evaluation import Trial
from nearlab.models import Rule
from nearlab.runs.plan import Search, Unit
from nearlab.runs.problem import Problem
from nearlab.search import BACKENDS, NeighborIndex, thread_count, thread_limit
from nearlab.typing import Array

RECALL_SAMPLE = 5000  # queries of a fold whose distances are kept
_SINGLE_QUERIES = 16, 300
_SHORTEST_TIMING = 0.004
_ONE_AT_A_TIME = threading.Lock()  # timings mean nothing if units share the cores


class Result(NamedTuple):
    """One search on one fold."""

    facts: dict[str, Any]
    arrays: dict[str, Array]


Outcome = Sequence[Result] | str  # a result for each of a unit's searches, or why there are none


class Executor(Protocol):
    def __call__(
        self, perform: Callable[[Problem, Unit], Outcome], problem: Problem, units: list[Unit]
    ) -> Iterator[tuple[Unit, Outcome]]:
        """Call `perform` for every unit, and yield the outcomes in any order."""


def run_here(
    perform: Callable[[Problem, Unit], Outcome], problem: Problem, units: list[Unit]
) -> Iterator[tuple[Unit, Outcome]]:
    return ((unit, perform(problem, unit)) for unit in units)


@cache
def _warm_up(backend: str, metric: str) -> None:
    """Load or compile the kernels, so that no timing includes that."""
    rows = np.random.default_rng(0).normal(size=(300, 3))
    index = BACKENDS[backend](metric=metric, p=3 if metric == "minkowski" else 2).fit(rows)
    index.search(rows[:4], 2)
    index.prepare(2).search(rows[:4], 2)


def _latencies(index: NeighborIndex, queries: Array, k: int, budget: float) -> Array:
    fewest, most = _SINGLE_QUERIES
    seconds: list[float] = []
    deadline = time.perf_counter() + budget
    for row in np.random.default_rng(0).integers(len(queries), size=most + 1):
        start = time.perf_counter()
        index.search(queries[row : row + 1], k)
        seconds.append(time.perf_counter() - start)
        if len(seconds) > fewest and start > deadline:
            break
    return np.array(seconds[1:])


def _search(trial: Trial, search: Search, blocks: Array | None) -> Result:
    index, queries = trial.retriever.index, trial.queries
    depth, start = search.ks[-1], time.perf_counter()
    asked, refilled = depth + (trial.own_rows is not None), index.n_refilled_
    index.set_params(**dict(search.parameters)).prepare(asked, len(queries))
    build_seconds = trial.fit_seconds + time.perf_counter() - start

    def look() -> Any:
        return trial.search(depth, search.rules) if search.rules else trial.distances(depth)

    index.search(queries[:8], asked)
    found, seconds = look(), trial.search_seconds
    refilled = index.n_refilled_ - refilled
    for _ in range(2 if seconds < (_SHORTEST_TIMING if search.rules else 1.0) else 0):  # too brief to trust
        found, seconds = look(), min(seconds, trial.search_seconds)
    if search.rules:
        scored = trial.score(found, search.ks, search.rules, search.scores, blocks)
        distances = found[search.rules[0].ties][0].distances[:: -(-len(queries) // RECALL_SAMPLE)]
        arrays = {"predictions": scored.predictions, "influence": scored.influence, **scored.scores}
    else:
        distances, arrays = found, {}
    latencies = _latencies(index, queries, depth, max(0.02 * seconds, 0.002) if search.rules else 0.5)
    facts = {
        "build_s": build_seconds,
        "qps": len(queries) / seconds,
        "index_mb": index.nbytes / 1e6,
        "refilled": refilled,
        "host": platform.node(),
        "threads": thread_count(),
        "settings": index.settings(asked),
    }
    return Result(facts, {**arrays, "distances": distances, "latencies": latencies})


def perform(problem: Problem, unit: Unit, threads: int | None = None) -> Outcome:
    first = unit.searches[0]
    try:
        with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore", category=UserWarning):
            index = first.setup.index(first.parameters)
            _warm_up(first.setup.backend, index.check_parameters().name)  # first, so that the limit sees every library
            with thread_limit(threads):
                trial = Trial(*problem.split(unit.fold), first.setup.recipe, index, Rule(), problem.tuning_queries)
                blocks = problem.blocks[problem.folds[unit.fold].test] if first.rules else None
                return [_search(trial, search, blocks) for search in unit.searches]
    except Exception as error:  # one setup must not take the others with it
        return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
