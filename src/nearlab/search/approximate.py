"""Running an approximate backend: building it, holding its recall, and verifying what it proposes."""

import math
import threading
import warnings
from functools import cached_property

import numpy as np

from nearlab.errors import InputError
from nearlab.search.engine import Engine, PiecewiseEngine
from nearlab.search.kernels.selection import Answer
from nearlab.search.parameters import Configured, new_backend, search_parameters
from nearlab.search.probes import FEWEST_PROBES, Probes, given_probes, made_up_probes, sample_probes
from nearlab.search.proposals import Vectors, candidates_wanted, check_proposed, measure_giants, verify_proposals
from nearlab.search.subclassing import names_protected
from nearlab.search.tuning import Attempt, Tuner, attempt_by_proposing, checked_range
from nearlab.typing import Array

EXACT = 0  # the effort that stands for "exact search answers instead"
_MOST_GIVEN = 5000
_MARGIN, _BLIND_MARGIN = 3.0, 3.5  # standard errors; hiding rows from a structure also changes it a little
_UNLIKE_ALLOWANCE, _UNLIKE_MARGIN = 0.02, 1.5  # recall that made-up queries may lack, and their standard errors
_MOST_WITHHELD_PROBES, _MOST_WITHHELD = 1500, 8000  # every query searches those exactly
_NEW_PROBES, _SHORT_OF_NEW, _DOUBT = 96, 0.1, 2.0  # for added rows; the last is in standard errors


def tuning_sample(queries: Array, seed: int) -> Array:
    return queries[np.random.default_rng(seed).permutation(len(queries))[:_MOST_GIVEN]]


def _choose_probes(backend: Configured, engine: Engine, sample: Array | None, threads: int) -> Probes:
    n_points, seed = len(engine.space), backend.random_state
    if sample is not None:
        return given_probes(sample)
    if backend.withholds_probes:
        most, most_hidden = min(n_points // 10, _MOST_WITHHELD_PROBES), min(n_points // 6, _MOST_WITHHELD)
    else:
        most, most_hidden = min(n_points // 5, backend.most_probes), n_points // 3
    return sample_probes(engine, most, most_hidden, seed, threads)


class Approximation:
    """A backend with its probes and its tuned efforts."""

    def __init__(self, backend: Configured, engine: Engine, probes: Probes | None) -> None:
        """Without probes, the effort cannot be tuned. Nothing here reads the rows."""
        self.backend, self.engine, self.space, self.probes = backend, engine, engine.space, probes
        self.efforts: dict[tuple[int, float], int] = {}  # by k and target
        self.n_tuned = len(self.space)  # the points at the build
        self._new_recalls: dict[tuple[int, float], Array] = {}  # of probes among the rows that came since
        self._has_knob, self._verifies_itself, self._lock = (
            backend.has_knob(),
            backend.verifies_itself(),
            threading.Lock(),
        )
        self._built: Array | None = None  # the points that the backend has, if not all
        if backend.withholds_probes and len(self._hidden):
            self._built = np.setdiff1d(np.arange(len(self.space)), self._hidden, assume_unique=True)

    @cached_property
    def _hidden(self) -> Array:
        return self.probes.hidden if self.probes else np.empty(0, np.int64)

    @cached_property
    def _withheld(self) -> Engine:
        return Engine(self.space.subset(self._hidden), "brute")

    @cached_property
    def _tuners(self) -> list[Tuner]:
        """For the probes, and then for each made-up kind, of which the hardest may go to exact search."""
        if self.probes is None:
            return []
        probes, kinds = self.probes.with_queries(self.space), []
        if self.backend.holds_on_other_queries and probes.groups.size:  # given queries have no groups
            kinds = made_up_probes(probes, self.backend.random_state)
        return [Tuner(self.engine, probes), *(Tuner(self.engine, kind, most_short=1) for kind in kinds)]

    def _without_rows(self) -> Probes | None:
        """The probes as they are stored."""
        probes = self.probes
        return Probes.of(probes.groups.astype(np.int32), None) if probes and probes.groups.size else probes

    def build(self, threads: int) -> None:
        def known_answers(k: int, most_probes: int) -> tuple[Array, Array, Array]:
            tuner = self._tuners[0] if self.probes else Tuner(self.engine, given_probes(self.space.points[:0]))
            return tuner.known_answers(k, most_probes, threads)

        backend, probed = self.backend, self._hidden if self._built is None else self._hidden[:0]
        self.space.check()
        vectors = Vectors(self.space, self._built, probed, threads, known_answers)
        with names_protected(backend):
            backend.build_from(vectors)
        backend.refine_settings(vectors, lambda k, target, guess, most: self._tune(k, target, threads, guess, most))
        if backend.usual_ks and backend.effort is None:
            efforts = [self.effort(backend, k, threads) for k in backend.usual_ks]
            if EXACT not in efforts:
                self.engine.release()
        if isinstance(self.engine, PiecewiseEngine):  # memory is short
            self.probes = self._without_rows()
            vars(self).pop("_tuners", None)

    def grown(self, aim: Configured, engine: Engine, threads: int) -> "Approximation | None":
        """For a space with further points. None if the backend cannot take them, or loses its recall on them."""
        backend, first = new_backend(aim, engine.space), len(self.space)
        new = Vectors(engine.space, np.arange(first, len(engine.space)), np.empty(0, np.int64), threads, None)
        with names_protected(backend):
            if not backend.grow_from(self.backend, new):
                return None
        grown = Approximation(backend, engine, self._without_rows())
        grown.efforts, grown.n_tuned = dict(self.efforts), self.n_tuned
        usual = backend.usual_ks[:1] + backend.usual_ks[-1:]
        tuned = {key: effort for key, effort in grown.efforts.items() if effort and (key[0] in usual or not usual)}
        if not tuned or aim.effort is not None:
            return grown
        probes = sample_probes(engine, _NEW_PROBES, len(engine.space), backend.random_state, threads, first)
        if len(probes.queries) < FEWEST_PROBES:
            return None
        tuner, (attempt, _) = Tuner(engine, probes, _SHORT_OF_NEW), grown._attempt(threads)
        for (k, target), effort in tuned.items():
            if (recalls := tuner.recalls(attempt, k, effort, threads)) is None:
                return None
            # A small loss shows only over many batches.
            so_far = grown._new_recalls[k, target] = np.append(self._new_recalls.get((k, target), ()), recalls)
            if any(each.mean() + _DOUBT * each.std() / math.sqrt(len(each)) < target for each in (recalls, so_far)):
                return None
        engine.release()
        return grown

    def _propose(self, vectors: Array, count: int, effort: int) -> Array:
        """The backend's candidates, as points of the space."""
        count = count if self._built is None else min(count, len(self._built))
        proposed = self.backend.propose(vectors, count, *[effort] * self._has_knob)
        positions = check_proposed(proposed, len(vectors))
        if self._built is None:
            return positions
        return np.where(positions < 0, -1, self._built.take(positions, mode="clip"))

    def answer(self, queries: Array, answer: Answer, effort: int, threads: int, share: float = 1) -> None:
        """Some queries may be left with fewer than k points. `share` of the points are allowed."""
        checks = self.space.checks if self.space.checks and not self.space.checks.are_done else None
        answer = answer._replace(measured=checks.used) if checks else answer
        if share < 1:
            self.backend.find_among(queries, answer, effort, share, threads)
        elif self._verifies_itself:
            self.backend.find_neighbors(queries, answer, effort, threads, None)
        else:
            self._verify_proposals(queries, answer, effort, threads)
        if len(self.space.giants):
            measure_giants(self.space, queries, answer)
        if checks:
            checks.check_used()

    def _verify_proposals(self, queries: Array, answer: Answer, effort: int, threads: int) -> None:
        count = candidates_wanted(answer.k, answer.ids.shape[1], len(self.space))

        def proposals(block: Array, _: slice) -> Array:
            found = self._propose(self.space.as_float32(block, is_query=True), count, effort)
            if self._built is None:
                return found
            nearest = self._withheld.nearest(block, min(answer.ids.shape[1], len(self._hidden)), 1)
            return np.hstack([found, self._hidden[nearest.ids]])

        verify_proposals(self.space, queries, proposals, answer, threads)

    def effort(self, aim: Configured, k: int, threads: int) -> int:
        """The one that `aim` gives, or the one tuned for its target and this k, which may be `EXACT`."""
        if aim.effort is not None or not self._has_knob:
            return int(aim.effort or 1)
        target = aim.target_recall
        if (k, target) not in self.efforts:
            usual = min((each for each in aim.usual_ks if k <= each < len(self.space)), default=k)
            with self._lock:
                if (usual, target) not in self.efforts:
                    self.backend.__dict__.update(search_parameters(aim))
                    self.efforts[usual, target] = self._settle(usual, target, threads)
                self.efforts[k, target] = self.efforts[usual, target]
        return self.efforts[k, target]

    def _settle(self, k: int, target: float, threads: int) -> int:
        if self.probes is None:
            raise InputError("This index was built for a fixed effort. To have the effort tuned, fit it again.")
        backend, known = self.backend, [effort for (depth, _), effort in self.efforts.items() if depth == k and effort]
        if effort := self._tune(k, target, threads, known[-1] if known and not backend.usual_ks else None):
            return effort
        if backend.may_fall_back():
            return EXACT
        message = f"{backend!r} cannot be shown to reach recall {target} at k={k}; it uses its highest effort."
        warnings.warn(message, stacklevel=2)
        return checked_range(backend.effort_range(k), k).most

    def _tune(
        self, k: int, target: float, threads: int, guess: int | None, most_probes: int | None = None
    ) -> int | None:
        if self.probes is None:
            return None
        self.space.check()
        efforts, (like, *unlike) = checked_range(self.backend.effort_range(k), k), self._tuners
        efforts = efforts._replace(first_guess=guess or efforts.first_guess)
        attempt, margin = self._attempt(threads)
        effort = like.least_effort(attempt, margin, efforts, k, target, threads, most_probes)
        for tuner in unlike:  # where rows lie in clusters, queries like them are the easy ones
            if effort is not None:
                efforts = efforts._replace(least=effort, first_guess=effort)
                effort = tuner.least_effort(attempt, _UNLIKE_MARGIN, efforts, k, target - _UNLIKE_ALLOWANCE, threads)
        return effort

    def _attempt(self, threads: int) -> tuple[Attempt, float]:
        """How to try an effort on the probes, and the margin that this calls for."""
        if self._verifies_itself:

            def find(queries: Array, groups: Array, _: Array, answer: Answer, effort: int) -> None:
                self.backend.find_neighbors(queries, answer, effort, threads, groups)

            return find, _MARGIN
        stand_in = self.backend.proposer_without(self._hidden) if self._built is None and len(self._hidden) else None
        propose = stand_in or self._propose
        if stand_in is None and self._built is None:
            return attempt_by_proposing(propose, self.space, None, threads), _MARGIN
        return attempt_by_proposing(propose, self.space, self._hidden, threads), _BLIND_MARGIN


def approximate(index: Configured, engine: Engine, sample: Array | None, threads: int) -> Approximation | None:
    """Build a backend like `index`, unless exact search is to answer. `sample` holds the queries to tune on."""
    if index.is_exact or not (backend := new_backend(index, engine.space)).is_worth_building(engine.space):
        return None
    needs_probes = backend.has_knob() and (backend.effort is None or not backend.withholds_probes)
    probes = _choose_probes(backend, engine, sample, threads) if needs_probes else None
    approximation = Approximation(backend, engine, probes)
    approximation.build(threads)
    return approximation
