"""Timing that is fair to every contender, and the rows of the table."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

Timer = Callable[[], float]


@dataclass
class Row:
    case: str
    ours: float
    peer: str
    theirs: float
    must: float
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        verdict = "" if self.theirs >= self.must * self.ours else " **missed**"
        cells = [self.case, f"{self.ratio:.2f}x", f"{self.must:g}x{verdict}" if self.must else "", duration(self.ours)]
        return f"| {' | '.join(cells)} | {self.peer} {duration(self.theirs)} | {self.note} |"


Case = tuple[str, Callable[[str], Row]]
Cases = Iterator[Case]


def case(name: str, measure: Callable[..., Row], *arguments: object) -> Case:
    return name, partial(measure, *arguments)


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def race(timers: dict[str, Timer], rounds: int = 3) -> dict[str, float]:
    """Median seconds of each, warm and interleaved. A peer at over twice the best peer's time runs once."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        best = min((min(seen) for name, seen in times.items() if seen and name != "nearlab"), default=0.0)
        for name, timer in timers.items():
            if name != "nearlab" and times[name] and min(times[name]) > 2 * best:
                continue
            time.sleep(0.03)  # lets the last contender's threads stop spinning
            turn = [timer()]
            if not times[name] and (turn[0] < 1.5 or name == "nearlab"):  # that call may have loaded code
                turn = [timer()]
            while sum(turn) < 0.1 and len(turn) < 200:
                turn.append(timer())
            times[name].append(statistics.median(turn))
    return {name: statistics.median(seen) for name, seen in times.items()}


def against_fastest(name: str, timers: dict[str, Timer], must: float, note: str = "", rounds: int = 3) -> Row:
    seconds = race(timers, rounds)
    ours = seconds.pop("nearlab")
    peer = min(seconds, key=seconds.__getitem__)
    return Row(name, ours, peer, seconds[peer], must, note)


def in_batches(search: Callable[[Any], object], queries: Any, size: int) -> float:
    return timed(lambda: [search(queries[start : start + size]) for start in range(0, len(queries), size)])


def race_in_batches(
    name: str, searches: dict[str, Any], queries: Any, size: int, must: float, note: str, rounds: int = 3
) -> Row:
    """The row has the time of one batch. The race sees that of all, or it would repeat them as too brief."""
    timers = {label: partial(in_batches, search, queries, size) for label, search in searches.items()}
    row, n_batches = against_fastest(name, timers, must, note, rounds), -(-len(queries) // size)
    return replace(row, ours=row.ours / n_batches, theirs=row.theirs / n_batches)
