"""Setting a backend's effort so that it holds a recall, measured against exact search."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearlab.errors import InputError, check_count, check_number
from nearlab.search.answers import new_answer
from nearlab.search.engine import Engine
from nearlab.search.kernels.selection import Answer
from nearlab.search.probes import FEWEST_PROBES, KEPT_TRUTH, Probes, outside_groups
from nearlab.search.proposals import candidates_wanted, measure_giants, verify_proposals
from nearlab.search.recall import assured_recall, query_recall
from nearlab.search.space import Space
from nearlab.typing import Array

Proposer = Callable[[Array, int, int], Array]  # (vectors, count, effort) to positions
Attempt = Callable[
    [Array, Array, Array, Answer, int], None
]  # fills an answer for (probes, groups, true points, effort)

_MOST_SHORT = 0.02  # of the answers: an effort at which exact search often steps in would pass, and be slow
_LOCAL = 1.4  # trials this close show the curve between them well enough to stop on


class EffortRange(NamedTuple):
    """The values of a backend's knob that are worth trying. More effort must not find less."""

    least: int
    first_guess: int
    most: int
    precision: float = 1.08  # the effort found is within about this factor of the least that would do
    first_step: float = 2.0  # the factor by which the guess is likely to be off


def checked_range(given: Any, k: int) -> EffortRange:
    name = f"effort_range({k})"
    if not (isinstance(given, tuple) and len(given) in (3, 4, 5)):
        raise InputError(f"{name} must return EffortRange(least, first_guess, most), not {given!r}.")
    efforts = EffortRange(*given)
    least, guess, most = (check_count(f"In {name}, {part}", getattr(efforts, part)) for part in efforts._fields[:3])
    if least > most:
        raise InputError(f"{name} runs from {least} down to {most}. Return EffortRange(least, first_guess, most).")
    factors = (check_number(f"In {name}, {part}", getattr(efforts, part), 1) for part in efforts._fields[3:])
    return EffortRange(least, guess, most, *factors)


def _crossing(shortfalls: dict[int, float], near: int) -> float | None:
    """Where the shortfall is 1, if it falls as a power of the effort between the two trials nearest to `near`."""
    closest = sorted(shortfalls, key=lambda effort: abs(math.log(effort / near)))[:2]
    if len(closest) < 2 or not all(0 < shortfalls[effort] < math.inf for effort in closest):
        return None
    low, high = sorted(closest)
    power = math.log(shortfalls[low] / shortfalls[high]) / math.log(high / low)
    return low * min(max(shortfalls[low], 0.1), 10) ** (1 / power) if power > 0.1 and high <= 2 * low else None


def least_effort(shortfall: Callable[[int], float], efforts: EffortRange) -> int | None:
    """The least effort whose shortfall, what it misses over what it may miss, is at most 1. None if there is none.

    A trial that can only pass or fail returns 0 or infinity, and the range is then bisected.
    """
    failed, passed, step, shortfalls = efforts.least - 1, None, efforts.first_step, dict[int, float]()
    trial = min(max(efforts.first_guess, efforts.least), efforts.most)
    while True:
        shortfalls[trial] = shortfall(trial)
        failed, passed = (failed, trial) if shortfalls[trial] <= 1 else (trial, passed)
        if failed == efforts.most:
            return None
        crossing = _crossing(shortfalls, trial)
        is_local = sum(trial / _LOCAL <= effort <= trial * _LOCAL for effort in shortfalls) > 1
        if passed and passed <= max(failed + 1, max(failed, is_local * (crossing or 0)) * efforts.precision):
            return passed
        if crossing and failed < crossing < (passed or math.inf):
            aim = min(max(crossing * math.sqrt(efforts.precision), trial / 3), 3 * trial)
        else:
            aim = math.sqrt(max(failed, passed / min(step**2, 3)) * passed) if passed else step * failed
        trial = min(max(round(aim), failed + 1), passed - 1 if passed else efforts.most)
        step = min(step**1.5, 2.0)


def _as_if_unseen(propose: Proposer, vectors: Array, groups: Array, count: int, effort: int, n_points: int) -> Array:
    """Each probe asks for as many more candidates as its group will take, and keeps as many as a query gets."""
    sizes = (groups >= 0).sum(axis=1)
    kept = np.full((len(vectors), propose(vectors[:1], count, effort).shape[1]), -1)
    for size in np.unique(sizes).tolist():
        found = propose(vectors[sizes == size], min(count + size, n_points), effort)
        kept[sizes == size] = found[outside_groups(found, groups[sizes == size, :size], kept.shape[1])]
    return kept


def attempt_by_proposing(propose: Proposer, space: Space, unreachable: Array | None, threads: int) -> Attempt:
    """A proposer either cannot reach any probe's group, which are `unreachable`, or lists the best first."""

    def attempt(queries: Array, groups: Array, true_points: Array, answer: Answer, effort: int) -> None:
        count = candidates_wanted(answer.k, answer.k, len(space))

        def proposals(block: Array, positions: slice) -> Array:
            vectors = space.as_float32(block, is_query=True)
            if unreachable is None:
                return _as_if_unseen(propose, vectors, groups[positions], count, effort, len(space))
            # In service, those points are found like any other, or better.
            credited = np.where(np.isin(true_points[positions], unreachable), true_points[positions], -1)
            return np.hstack([propose(vectors, count, effort), credited])

        verify_proposals(space, queries, proposals, answer, threads)

    return attempt


class Tuner:
    """Tries efforts on probes whose true neighbours it knows."""

    def __init__(self, engine: Engine, probes: Probes, most_short: float = _MOST_SHORT) -> None:
        self.engine, self.probes, self.most_short = engine, probes, most_short
        self._truth = probes.truth or (np.empty((0, 0)), np.empty((0, 0), np.int64))

    def _true_neighbors(self, k: int, threads: int) -> tuple[Array, Array]:
        if self._truth[0].shape[1] < k:
            k_kept = min(max(k, KEPT_TRUTH), len(self.engine.space) - self.probes.groups.shape[1])
            depth = k_kept + self.probes.groups.shape[1]
            nearest = self.engine.nearest(self.probes.queries, depth, threads)
            places = outside_groups(nearest.ids, self.probes.groups, k_kept)
            self._truth = nearest.distances[places], nearest.ids[places]
        return self._truth[0][:, :k], self._truth[1][:, :k]

    def known_answers(self, k: int, most_probes: int, threads: int) -> tuple[Array, Array, Array]:
        k = min(k, len(self.engine.space) - self.probes.groups.shape[1]) if len(self.probes.queries) else 0
        distances, points = self._true_neighbors(k, threads)
        return self.probes.queries[:most_probes], distances[:most_probes], points[:most_probes]

    def _trial(self, attempt: Attempt, k: int, n_probes: int, threads: int) -> Callable[[int], Array | None]:
        """From an effort to each probe's recall. None if too many answers are short."""
        space = self.engine.space
        chosen = np.argsort((self.probes.groups[:n_probes] >= 0).sum(axis=1), kind="stable")  # like with like
        queries, groups = self.probes.queries[chosen], self.probes.groups[chosen]
        distances, points = (array[chosen] for array in self._true_neighbors(k, threads))
        truth = space.as_rows(distances, points, k)[0]

        def recalls(effort: int) -> Array | None:
            attempt(queries, groups, points, answer := new_answer(n_probes, k, k), effort)
            if len(space.giants):
                measure_giants(space, queries, answer)
            short = answer.counts < k
            answer.distances[short], answer.ids[short] = distances[short], points[short]
            if short.mean() > self.most_short:
                return None
            return query_recall(space.as_rows(answer.distances, answer.ids, k)[0], truth, k)

        return recalls

    def recalls(self, attempt: Attempt, k: int, effort: int, threads: int) -> Array | None:
        return self._trial(attempt, k, len(self.probes.queries), threads)(effort)

    def least_effort(
        self,
        attempt: Attempt,
        margin: float,
        efforts: EffortRange,
        k: int,
        target: float,
        threads: int,
        most_probes: int | None = None,
    ) -> int | None:
        """The least effort at which the probes vouch for `target`, with `margin` standard errors to spare."""
        space, n_probes = self.engine.space, min(len(self.probes.queries), most_probes or max(300, 100_000 // k))
        too_deep = k + self.probes.groups.shape[1] >= len(space)
        if n_probes < FEWEST_PROBES or too_deep or assured_recall(np.ones(n_probes), k, margin) < target:
            return None
        trial = self._trial(attempt, k, n_probes, threads)

        def shortfall(effort: int) -> float:
            recalls = trial(effort)
            return math.inf if recalls is None else (1 - assured_recall(recalls, k, margin)) / (1 - target)

        return least_effort(shortfall, efforts)
