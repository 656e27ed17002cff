"""One query on an index in memory. Python would take most of its time, so all that the next can use again is kept."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearlab.search.answers import new_answer
from nearlab.search.arrays import LARGEST_VALUE, as_rows
from nearlab.search.engine import Engine
from nearlab.search.kernels.jit import bound
from nearlab.search.kernels.rows import value_range
from nearlab.search.scan import Scan
from nearlab.search.threads import thread_count
from nearlab.search.tree import SpatialTree
from nearlab.typing import Array

_FIRST_USES, _USES = 3, 128  # before a call is prepared, and before the engine chooses its stage again
_MOST_K, _MOST_KEPT = 1000, 8


class _Call:
    """A kernel with all its arguments."""

    def __init__(self, n_columns: int, k: int) -> None:
        self.query, self.answer, self.uses_left = np.empty((1, n_columns)), new_answer(1, k, k), _FIRST_USES
        self.stage: object = None
        self.search: Callable[[], object] | None = None

    def prepare(self, engine: Engine, threads: int) -> None:
        stage, rows = engine.first_stage(1, self.answer.k, threads, _USES if self.search else 0), as_rows(self.query)
        if stage is not self.stage:
            self.search = stage.for_one(rows, self.answer) if isinstance(stage, Scan | SpatialTree) else None
            self.stage, self.value_range = stage, bound(value_range, rows)
        self.uses_left = _USES


class Shortcut:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._space = engine, engine.space
        self._most_k = min(_MOST_K, engine.space.n_rows)
        self._calls: dict[int, _Call] = {}

    def search(self, query: Array, k: Any, n_jobs: int | None) -> tuple[Array, Array] | None:
        """Distances and rows for a (1, columns) query. None leaves it to the usual path, which words any error."""
        if type(k) is not int or query.dtype.kind not in "fiub" or not 0 < k <= self._most_k:
            return None
        call, found = self._calls.pop(k, None) or _Call(query.shape[1], min(k, len(self._space))), None  # ours alone
        if not call.uses_left:
            call.prepare(self._engine, thread_count(n_jobs))
        call.uses_left -= 1
        if call.search:
            call.query[...], answer = query, call.answer
            low, high = call.value_range()
            if -LARGEST_VALUE <= low <= high <= LARGEST_VALUE:
                call.search()
                if answer.counts[0] > 0:
                    found = self._space.as_rows(answer.distances.copy(), answer.ids.copy(), k)
        if len(self._calls) >= _MOST_KEPT:
            self._calls.clear()
        self._calls[k] = call
        return found
