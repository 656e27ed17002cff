"""Searching some of an index's rows: those that have not been removed, and that a filter allows."""

import math
from collections.abc import Sequence

import numpy as np

from nearlab.search import costs
from nearlab.search.answers import complete, continue_in, is_filled, merge, new_answer
from nearlab.search.approximate import EXACT, Approximation
from nearlab.search.duplicates import Duplicates
from nearlab.search.engine import Engine, PiecewiseEngine
from nearlab.search.kernels.selection import Answer
from nearlab.search.parameters import Configured
from nearlab.typing import Array

_ALL = np.empty(0, bool)
_DEEPER = (1.5, 2, 4, 8)  # times k. They are few, since each must be tuned
_THINNER_NEARBY = 8  # a filter may leave out just the nearest rows, such as those that a user has seen
_EFFORT_POWER = 0.25  # of how much thinner the rows are than when it was tuned; a farther k-th does the rest


class Among:
    """Exact search among some of an engine's points: by passing over the others, or on a copy once that pays."""

    def __init__(self, engine: Engine, allowed: Array | None, order: Array | None = None) -> None:
        """`order` lists the allowed points, where ties are not to go to the lower one."""
        self.engine, self._order = engine, order
        self.size = len(engine.space) if allowed is None else int(np.count_nonzero(allowed))
        self.allowed = _ALL if allowed is None or self.size == len(allowed) else allowed
        self._copy: tuple[Engine, Array] | None = None
        self._seconds_lost = 0.0 if engine.nbytes else engine.space.costs.encode  # for want of the copy

    def _is_copy_due(self, n_queries: int, k: int) -> bool:
        space, share = self.engine.space, self.size / len(self.engine.space)
        n_bytes = share * space.points.nbytes
        self._seconds_lost += n_queries * space.costs.scan_in_batch(n_queries, k, 1) * (1 - share)
        pays = self._seconds_lost > share * space.costs.encode + n_bytes * costs.COPY_BYTE
        return pays and share <= costs.WIDEST_COPIED and n_bytes <= self.engine.most_copied

    def search(self, queries: Array, answer: Answer, threads: int) -> None:
        if not self._copy and (
            self._order is not None or (len(self.allowed) and self._is_copy_due(len(queries), answer.k))
        ):
            points = np.flatnonzero(self.allowed) if self._order is None else self._order
            self._copy = self.engine.like(self.engine.space.subset(points)), points
        engine, numbers = self._copy or (self.engine, None)
        engine.search(queries, Answer(*answer[:4], _ALL if self._copy else self.allowed, answer.limits), threads)
        if numbers is not None:
            answer.ids[:] = numbers.take(answer.ids, mode="clip")


class View:
    """Points are numbered through `engines`. The approximation, if any, has those of the first."""

    def __init__(
        self,
        engines: Sequence[Engine],
        approximation: Approximation | None,
        duplicates: Duplicates | None,
        rows: Array | None,
        is_filtered: bool,
    ) -> None:
        """`rows` is a mask of those that may be found."""
        self._thinning = _THINNER_NEARBY if is_filtered else 1
        self._approximation, allowed, order = approximation, rows, None
        if duplicates and rows is not None:
            duplicates = duplicates.only(rows)
            allowed = np.diff(duplicates.starts) > 0
            if not (approximation or isinstance(engines[0], PiecewiseEngine)):  # only an exact index promises its ties
                order = duplicates.by_first_row(len(engines[0].space))
                order = None if (np.diff(order) > 0).all() else order
        self.duplicates, self._later, first = duplicates, [], 0
        for engine in engines:
            own = None if allowed is None else allowed[first : first + len(engine.space)]
            among = Among(engine, own, None if first else order)
            if not first:
                self._main = among
            elif among.size:
                self._later.append((first, among))
            first += len(engine.space)
        self.n_points = self._main.size + sum(among.size for _, among in self._later)
        self.n_rows = len(duplicates.members) if duplicates else self.n_points

    def search(self, aim: Configured | None, queries: Array, answer: Answer, threads: int) -> int:
        """Exactly, unless `aim` gives the effort or the target. Returns the queries that exact search completed."""
        approximation, main, refilled = self._approximation, self._main, 0
        if aim is not None and approximation and self._approximate(approximation, aim, queries, answer, threads):
            refilled = complete(main.search, queries, answer, threads)
        elif main.size:
            main.search(queries, answer, threads)
        else:
            answer.counts.fill(0)
        for first, among in self._later:
            continue_in(among.search, first, _ALL, queries, answer, threads)
        return refilled

    def _approximate(
        self, approximation: Approximation, aim: Configured, queries: Array, answer: Answer, threads: int
    ) -> bool:
        """Returns False where exact search is to answer."""
        allowed, size, k = self._main.allowed, self._main.size, answer.k
        share = size / len(allowed) if len(allowed) else 1
        if k > size or (share < 1 and not costs.worth_filtering(size, share)):
            return False
        if share < 1 and not approximation.backend.filters():
            return self._search_deeper(approximation, aim, queries, answer, threads)
        if (effort := approximation.effort(aim, k, threads)) == EXACT:
            return False
        if share < 1:
            answer = Answer(*answer[:4], allowed)
            effort = round(effort * max(self._thinning * approximation.n_tuned / size, 1) ** _EFFORT_POWER)
        approximation.answer(queries, answer, effort, threads, share)
        return True

    def _search_deeper(
        self, approximation: Approximation, aim: Configured, queries: Array, answer: Answer, threads: int
    ) -> bool:
        """For a backend that cannot filter: search deeper, and keep what is allowed.

        An index misses the last of its neighbours most often. So only the first (depth + k)/2 count: any k of those
        have, on average, no later a place than the whole answer, for which the recall holds.
        """
        allowed, k = self._main.allowed, answer.k
        share = self._main.size / len(allowed)
        needed = 2 * math.ceil((k + 2 * math.sqrt(k * (1 - share))) / share) - k
        depth = next((depth for factor in _DEEPER if (depth := math.ceil(factor * max(k, 4))) >= needed), len(allowed))
        if 2 * depth > len(allowed) or (effort := approximation.effort(aim, depth, threads)) == EXACT:
            return False
        approximation.answer(queries, deep := new_answer(len(queries), depth, depth), effort, threads)
        counts = is_filled(deep) & allowed.take(deep.ids, mode="clip") & (deep.counts == depth)[:, None]
        trusted, answer.counts[:] = slice((depth + k) // 2), 0
        merge(
            answer, np.arange(len(queries)), np.where(counts, deep.distances, np.inf)[:, trusted], deep.ids[:, trusted]
        )
        return True

    def as_rows(self, answer: Answer, k: int) -> tuple[Array, Array]:
        """The k nearest rows, from the nearest points."""
        if self.duplicates is None:
            return answer.distances, answer.ids
        return self.duplicates.nearest_rows(answer.distances, answer.ids, k)
