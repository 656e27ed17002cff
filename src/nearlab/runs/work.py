"""Doing one unit of work, with its timings, wherever it runs."""

import platform
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba.core import event

from nearlab.errors import InputError
from nearlab.evaluation import CrossFittedTrial, Search, Trial, Unit, new_trial
from nearlab.models import NeighborTable, Rule
from nearlab.runs.problem import Problem
from nearlab.search import (
    METRICS,
    ExactIndex,
    FoundPoints,
    Neighborhoods,
    NeighborIndex,
    SparseMatrix,
    is_sparse,
    keeping,
    replay,
    thread_count,
    thread_limit,
)
from nearlab.typing import Array

RECALL_SAMPLE = 5000  # queries of a fold whose distances are kept
_MOST_KEPT = 2**26  # neighbours of one fold; more would cost as much to store as to find again
_TIES_KEPT, _ALWAYS_KEPT = 8, 2**22  # times K; and neighbours. A text that shares no word ties with every row
_SINGLE_QUERIES = 16, 300
_SHORTEST_TIMING = 0.004
_HOPELESS, _WORTH_SAVING = 3, 0.1  # times the estimate for exact search; seconds for a batch
_ONE_AT_A_TIME = threading.Lock()  # timings mean nothing if units share the cores


@dataclass(frozen=True)
class Measures:
    build_s: float
    qps: float
    index_mb: float
    refilled: int
    host: str
    settings: dict[str, Any]  # the index's own
    threads: int | None = None
    depth: int | None = None  # that was searched and timed; in units of 0.1.0, always the last K
    keeps_ties: bool = False
    is_cut: bool = False  # it was not tried, and these are the figures of the curve's last point


class Result(NamedTuple):
    """One search on one fold."""

    measures: Measures
    arrays: dict[str, Array]  # distances and latencies; with labels, also predictions, influence and each score
    found: FoundPoints | None = None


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


def needs_ties(search: Search) -> bool:
    return any(rule.ties == "share" for rule in search.rules)


@cache
def _warm_up(kind: Any, metric: str, p: float, on_sparse: bool) -> None:
    """Load or compile the kernels, so that no timing includes that."""
    rows: Array = np.random.default_rng(0).normal(size=(300, 3))
    if METRICS[metric].takes_raw_values:
        rows = rows[:, :2] / 10 if METRICS[metric].is_geographic else np.random.default_rng(0).random((300, 64)) < 0.5
    rows = SparseMatrix.of(rows, "rows") if on_sparse else rows
    with suppress(Exception):  # a user's backend may need parameters, or other data; its real build will tell
        index = kind(metric=metric, p=p).fit(rows)
        index.search(rows[:4], 2)
        index.prepare(2).search(rows[:4], 2)


@contextmanager
def _compiling() -> Iterator[list[float]]:
    """The seconds spent on kernels that only a large index uses, which warming up misses."""
    seconds: list[float] = []
    with event.install_timer("numba:compile", seconds.append):
        yield seconds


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


def _scored(trial: Trial, search: Search, tables: dict[str, list[NeighborTable]], blocks: Array) -> dict[str, Array]:
    scored = trial.score(tables, search.ks, search.rules, search.scores, blocks)
    distances = tables[search.rules[0].ties][0].distances[:: -(-len(trial.queries) // RECALL_SAMPLE)]
    return {"predictions": scored.predictions, "influence": scored.influence, "distances": distances, **scored.scores}


def _keeping(blocks: Iterator[Neighborhoods], kept: list[FoundPoints], most: int) -> Iterator[Neighborhoods]:
    """If the points come to more than `most`, none are kept."""
    for block in keeping(blocks, kept):
        yield block
        if (most := most - len(kept[-1].points)) < 0:
            kept.clear()
            break
    yield from blocks


def _search(trial: Trial, search: Search, problem: Problem, fold: int) -> Result:
    index, queries = trial.retriever.index, trial.queries
    depth, start = search.ks[-1], time.perf_counter()
    asked, refilled = depth + (trial.own_rows is not None), index.n_refilled_
    with _compiling() as compiled:
        for each in trial.indexes:
            each.set_params(**dict(search.parameters)).prepare(asked, len(queries))
    build_seconds = trial.fit_seconds + max(time.perf_counter() - start - sum(compiled), 0.0)
    kept: list[FoundPoints] = []

    def look() -> Any:
        if not search.rules:
            return trial.distances(depth)
        if isinstance(trial, CrossFittedTrial):  # its neighbours are points of several indexes, and are not kept
            return trial.search(depth, search.rules)
        kept.clear()
        blocks, usual = trial.neighborhoods(depth, search.rules), len(queries) * depth
        most = min(_MOST_KEPT, max(_TIES_KEPT * usual, _ALWAYS_KEPT))
        return trial.tabulate(_keeping(blocks, kept, most) if usual < most else blocks, depth, search.rules)

    index.search(queries[:8], asked)
    with _compiling() as compiled:
        found, seconds = look(), trial.search_seconds
    refilled = index.n_refilled_ - refilled
    is_brief = seconds < (_SHORTEST_TIMING if search.rules else 1.0)
    for _ in range(2 if is_brief else len(compiled)):  # neither timing can be trusted
        found, seconds = look(), min(seconds, trial.search_seconds)
    blocks = problem.blocks[problem.folds[fold].test] if search.rules else None
    arrays = {"distances": found} if blocks is None else _scored(trial, search, found, blocks)
    arrays["latencies"] = _latencies(index, queries, depth, max(0.02 * seconds, 0.002) if search.rules else 0.5)
    measures = Measures(
        build_s=build_seconds,
        qps=len(queries) / seconds,
        index_mb=index.nbytes / 1e6,
        refilled=refilled,
        host=platform.node(),
        settings=index.settings(asked),
        threads=thread_count(),
        depth=depth,
        keeps_ties=needs_ties(search),
    )
    return Result(measures, arrays, FoundPoints(*map(np.concatenate, zip(*kept, strict=True))) if kept else None)


def _is_hopeless(trial: Trial, search: Search, result: Result) -> bool:
    """More recall only takes longer, so no later point of this curve can beat exact search."""
    index, n_queries = trial.retriever.index, len(trial.queries)
    exact, shape = ExactIndex(index.metric, index.p), (index.n_rows_, index.n_features_in_)
    fit, both = (exact.rough_seconds(*shape, count, search.ks[-1]) for count in (0, n_queries))
    is_slow = n_queries / result.measures.qps > max(_HOPELESS * (both - fit) / thread_count(), _WORTH_SAVING)
    return is_slow and result.measures.settings.get("index") != "exact"


def _search_all(trial: Trial, unit: Unit, problem: Problem) -> Iterator[Result]:
    ends: dict[tuple[int, ...], Result] = {}  # of the curves, by their K
    for search in unit.searches:
        if search.is_optional and (end := ends.get(search.ks)):
            yield end._replace(measures=replace(end.measures, is_cut=True))
            continue
        yield (result := _search(trial, search, problem, unit.fold))
        if search.is_optional and _is_hopeless(trial, search, result):
            ends[search.ks] = result


def perform(problem: Problem, unit: Unit, threads: int | None = None) -> Outcome:
    first = unit.searches[0]
    recipe, metric, p = first.setup.space
    kind: Any = first.setup.kind
    try:
        with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore", category=UserWarning):
            # First, so that the limit sees every library.
            _warm_up(kind, metric, p or 2, is_sparse(problem.dataset.matrix))
            with thread_limit(threads):
                index = first.setup.index(first.parameters)
                with _compiling() as compiled:
                    trial = new_trial(*problem.split(unit.fold), recipe, index, Rule(), problem.tuning_queries)
                trial.fit_seconds = max(trial.fit_seconds - sum(compiled), 0.0)
                return list(_search_all(trial, unit, problem))
    except Exception as error:  # one setup must not take the others with it
        if isinstance(error, InputError):
            return str(error)
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"


def replayed(
    problem: Problem, search: Search, fold: int, earlier: Result, depth: int
) -> tuple[Trial, dict[str, list[NeighborTable]]]:
    """From the neighbours that an earlier search found."""
    assert earlier.found is not None
    recipe, metric, p = search.setup.space
    trial = Trial(*problem.split(fold), recipe, index := ExactIndex(metric, p or 2), Rule())
    blocks = replay(index.space_, trial.queries, earlier.found, depth + (trial.own_rows is not None), thread_count())
    return trial, trial.tabulate(blocks, depth, search.rules)


def vote_again(problem: Problem, search: Search, fold: int, earlier: Result) -> Result:
    """Score other K, weights or scores without a search. The earlier one's timings stay."""
    trial, tables = replayed(problem, search, fold, earlier, search.ks[-1])
    arrays = _scored(trial, search, tables, problem.blocks[problem.folds[fold].test])
    return Result(earlier.measures, arrays | {"latencies": earlier.arrays["latencies"]})
