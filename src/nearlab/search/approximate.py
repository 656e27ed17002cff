"""Running an approximate backend: building it, holding its recall, and verifying what it proposes."""

import threading
import warnings
from functools import partial
from typing import Any

import numpy as np

from nearlab.errors import InputError
from nearlab.search.engine import Engine
from nearlab.search.kernels.selection import Answer
from nearlab.search.parameters import Configured
from nearlab.search.probes import Probes, given_probes, made_up_probes, sample_probes
from nearlab.search.proposals import Vectors, candidates_wanted, check_proposed, measure_giants, verify_proposals
from nearlab.search.subclassing import names_protected
from nearlab.search.tuning import Attempt, Tuner, attempt_by_proposing, checked_range
from nearlab.typing import Array

EXACT = 0  # the effort that stands for "exact search answers instead"
_MOST_GIVEN = 5000
_MARGIN, _BLIND_MARGIN = 3.0, 3.5  # standard errors; hiding rows from a structure also changes it a little
_UNLIKE_ALLOWANCE, _UNLIKE_MARGIN = 0.02, 1.5  # recall that made-up queries may lack, and their standard errors
_MOST_WITHHELD_PROBES, _MOST_WITHHELD = 1500, 8000  # every query searches those exactly


def _choose_probes(backend: Configured, engine: Engine, sample: Array | None, threads: int) -> Probes:
    n_points, seed = len(engine.space), backend.random_state
    if sample is not None:
        return given_probes(sample[np.random.default_rng(seed).permutation(len(sample))[:_MOST_GIVEN]])
    if backend.withholds_probes:
        most, most_hidden = min(n_points // 10, _MOST_WITHHELD_PROBES), min(n_points // 6, _MOST_WITHHELD)
    else:
        most, most_hidden = min(n_points // 5, backend.most_probes), n_points // 3
    return sample_probes(engine, most, most_hidden, seed, threads)


class Approximation:
    """The state around a backend. Methods take the backend, since a cycle would keep large indexes alive."""

    def __init__(self, backend: Configured, engine: Engine, probes: Probes | None) -> None:
        """Without probes, the effort cannot be tuned."""
        self.engine, self.space, self.probes = engine, engine.space, probes
        self.efforts: dict[tuple[int, float], int] = {}  # by k and target
        self._tuner, self._lock = probes and Tuner(engine, probes), threading.Lock()
        self._has_knob, self._verifies_itself = backend.has_knob(), backend.verifies_itself()
        kinds = []
        if backend.holds_on_other_queries and probes and probes.groups.size:  # given queries have no groups
            kinds = made_up_probes(probes, backend.random_state)
        self._unlike = [Tuner(engine, kind, most_short=1) for kind in kinds]  # the hardest may go to exact search
        self._hidden = probes.hidden if probes else np.empty(0, np.int64)
        self._built: Array | None = None  # the points that the backend has, if not all
        if backend.withholds_probes and len(self._hidden):
            self._built = np.setdiff1d(np.arange(len(self.space)), self._hidden, assume_unique=True)
            self._withheld = Engine(self.space.subset(self._hidden), "brute")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def build(self, backend: Configured, threads: int) -> None:
        def known_answers(k: int, most_probes: int) -> tuple[Array, Array, Array]:
            tuner = self._tuner or Tuner(self.engine, given_probes(self.space.points[:0]))
            return tuner.known_answers(k, most_probes, threads)

        probed = self._hidden if self._built is None else self._hidden[:0]
        vectors = Vectors(self.space, self._built, probed, threads, known_answers)
        with names_protected(backend):
            backend.build_from(vectors)
        backend.refine_settings(
            vectors, lambda k, target, guess, most: self._tune(backend, k, target, threads, guess, most)
        )
        if backend.usual_ks and backend.effort is None:
            efforts = [self.effort(backend, k, threads) for k in backend.usual_ks]
            if EXACT not in efforts:
                self.engine.release()

    def _propose(self, backend: Configured, vectors: Array, count: int, effort: int) -> Array:
        """The backend's candidates, as points of the space."""
        count = count if self._built is None else min(count, len(self._built))
        proposed = backend.propose(vectors, count, effort) if self._has_knob else backend.propose(vectors, count)
        positions = check_proposed(proposed, len(vectors))
        if self._built is None:
            return positions
        return np.where(positions < 0, -1, self._built.take(positions, mode="clip"))

    def answer(self, backend: Configured, queries: Array, answer: Answer, effort: int, threads: int) -> int:
        """Returns for how many queries the backend came up short, so that exact search answered."""
        if self._verifies_itself:
            backend.find_neighbors(queries, answer, effort, threads, None)
            measure_giants(self.space, queries, answer)
            return self.engine.complete(queries, answer, threads)
        count = candidates_wanted(answer.k, answer.ids.shape[1], len(self.space))

        def proposals(block: Array, _: slice) -> Array:
            found = self._propose(backend, self.space.as_float32(block, is_query=True), count, effort)
            if self._built is None:
                return found
            nearest = self._withheld.nearest(block, min(answer.ids.shape[1], len(self._hidden)), 1)
            return np.hstack([found, self._hidden[nearest.ids]])

        verify_proposals(self.space, queries, proposals, answer, threads)
        measure_giants(self.space, queries, answer)
        return self.engine.complete(queries, answer, threads)

    def effort(self, backend: Configured, k: int, threads: int) -> int:
        """The one given, or the one tuned for this k, which may be `EXACT`."""
        if backend.effort is not None or not self._has_knob:
            return int(backend.effort or 1)
        target = backend.target_recall
        if (k, target) not in self.efforts:
            usual = min((each for each in backend.usual_ks if k <= each < len(self.space)), default=k)
            with self._lock:
                if (usual, target) not in self.efforts:
                    self.efforts[usual, target] = self._settle(backend, usual, target, threads)
                self.efforts[k, target] = self.efforts[usual, target]
        return self.efforts[k, target]

    def _settle(self, backend: Configured, k: int, target: float, threads: int) -> int:
        if self.probes is None:
            raise InputError("This index was built for a fixed effort. To have the effort tuned, fit it again.")
        known = [effort for (depth, _), effort in self.efforts.items() if depth == k and effort]
        if effort := self._tune(backend, k, target, threads, known[-1] if known and not backend.usual_ks else None):
            return effort
        if backend.may_fall_back():
            return EXACT
        message = f"{backend!r} cannot be shown to reach recall {target} at k={k}; it uses its highest effort."
        warnings.warn(message, stacklevel=2)
        return checked_range(backend.effort_range(k), k).most

    def _tune(
        self,
        backend: Configured,
        k: int,
        target: float,
        threads: int,
        guess: int | None,
        most_probes: int | None = None,
    ) -> int | None:
        if self._tuner is None:
            return None
        efforts = checked_range(backend.effort_range(k), k)
        efforts = efforts._replace(first_guess=guess or efforts.first_guess)
        attempt, margin = self._attempt(backend, threads)
        effort = self._tuner.least_effort(attempt, margin, efforts, k, target, threads, most_probes)
        for tuner in self._unlike:  # where rows lie in clusters, queries like them are the easy ones
            if effort is not None:
                efforts = efforts._replace(least=effort, first_guess=effort)
                effort = tuner.least_effort(attempt, _UNLIKE_MARGIN, efforts, k, target - _UNLIKE_ALLOWANCE, threads)
        return effort

    def _attempt(self, backend: Configured, threads: int) -> tuple[Attempt, float]:
        """How to try an effort on the probes, and the margin that this calls for."""
        if self._verifies_itself:

            def find(queries: Array, groups: Array, _: Array, answer: Answer, effort: int) -> None:
                backend.find_neighbors(queries, answer, effort, threads, groups)

            return find, _MARGIN
        stand_in = backend.proposer_without(self._hidden) if self._built is None and len(self._hidden) else None
        propose = stand_in or partial(self._propose, backend)
        if stand_in is None and self._built is None:
            return attempt_by_proposing(propose, self.space, None, threads), _MARGIN
        return attempt_by_proposing(propose, self.space, self._hidden, threads), _BLIND_MARGIN


def approximate(backend: Configured, engine: Engine, sample: Array | None, threads: int) -> Approximation | None:
    """Build the backend, unless exact search is to answer. `sample` holds the queries to tune on."""
    if backend.is_exact or not backend.is_worth_building(engine.space):
        return None
    needs_probes = backend.has_knob() and (backend.effort is None or not backend.withholds_probes)
    probes = _choose_probes(backend, engine, sample, threads) if needs_probes else None
    approximation = Approximation(backend, engine, probes)
    approximation.build(backend, threads)
    return approximation
