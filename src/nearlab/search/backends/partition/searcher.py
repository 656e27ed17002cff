"""Running the partitions' kernel on a batch, on all threads."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nearlab.search import costs
from nearlab.search.answers import part_of
from nearlab.search.arrays import aligned, as_rows, new_scratch, padded
from nearlab.search.backends.partition.records import BUCKETS, Effort, Partitions, Slots
from nearlab.search.backends.partition.search_kernels import search_partitions
from nearlab.search.kernels import tile
from nearlab.search.kernels.jit import typed_like
from nearlab.search.kernels.lanes import WIDTH
from nearlab.search.kernels.reduce import Reducer, Tile
from nearlab.search.kernels.selection import LARGEST_OFFER, Answer, Pool
from nearlab.search.reduction import new_tile
from nearlab.search.space import Space
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

_BLOCK_BYTES = 2**26  # of the queries that a thread has in progress: the more, the more of them share each panel
_KEPT_BYTES = 2**20  # a thread keeps a workspace of up to this size, which costs more to make than a few queries do
_VISITS_PER_SLOT = 64
_NOTHING_HIDDEN = np.empty((0, 0), np.int64)


def _capacity(answer: Answer, effort: Effort) -> int:
    return round((4 + 2 * effort.most_skipped) * max(answer.ids.shape[1], effort.depth)) + 48 + LARGEST_OFFER + WIDTH


class Searcher:
    def __init__(self, space: Space, reducer: Reducer, partitions: Partitions, most_bytes: float) -> None:
        """`most_bytes` is for the queries in progress, on all threads."""
        self._most_bytes = most_bytes
        self.space, self.reducer, self.partitions = space, reducer, partitions
        self._n_centres = len(partitions.centres.words) * tile.PANEL
        self._kept = threading.local()
        self._typed: Callable[..., None] | None = None

    def _kernel(self, *arguments: Any) -> Callable[..., None]:
        self._typed = self._typed or typed_like(search_partitions, *arguments)
        return self._typed

    @property
    def nbytes(self) -> int:
        parts = self.partitions
        arrays = *self.reducer.axes, *parts.centres, *parts.rows, parts.members, parts.starts, parts.noise
        return sum(array.nbytes for array in arrays)

    def _slot_bytes(self, capacity: int) -> int:
        return 4 * self._n_centres + 20 * capacity + 2 * self.reducer.dims + 4 * _VISITS_PER_SLOT

    def _workspace(self, n_slots: int, capacity: int) -> tuple[Slots, Tile, Pool]:
        kept = getattr(self._kept, "workspace", None)
        if kept is not None and kept[0] >= n_slots and kept[1] == capacity:
            return kept[2]
        dims, n_partitions = self.reducer.dims, len(self.partitions.noise)
        n_words = -(-dims * self.partitions.row_coding.itemsize // 4)
        widest, n_groups = max(dims, self.space.rows.dims + 1), self._n_centres // BUCKETS
        vectors = np.zeros(tile.HEIGHT * padded(dims), np.float32)
        slots = Slots(
            words=aligned((n_slots, -(-(n_words + 4) // WIDTH) * WIDTH), np.int32),
            figures=np.empty((n_slots, 7)),
            to_centres=aligned((n_slots, self._n_centres), np.float32),
            wanted=np.empty((n_slots, n_groups), np.int64),
            visited=np.empty((n_slots, n_groups), np.int64),
            anyones=np.zeros(n_groups, np.int64),
            listed=np.empty(n_partitions + 1, np.int64),
            ends=np.zeros(n_partitions, np.int64),
            visitors=np.empty(n_slots * _VISITS_PER_SLOT + n_partitions + 1, np.int32),
            reduced=vectors,
            as_bytes=as_rows(vectors[None]).data,
            lost=np.empty(tile.HEIGHT),
            margins=np.empty(tile.HEIGHT),
            minima=np.empty(BUCKETS + WIDTH),
            scratch=new_scratch(widest),
        )
        workspace = slots, new_tile(widest), self.space.make_pool(n_slots, capacity)
        if n_slots * self._slot_bytes(capacity) <= _KEPT_BYTES:
            self._kept.workspace = n_slots, capacity, workspace
        return workspace

    def _search_one(self, query: Array, answer: Answer, effort: Effort) -> None:
        """Python takes a third of its time, so all that the next such query can use again is kept."""
        shape = effort, answer.ids.shape[1], query.dtype
        kept = getattr(self._kept, "single", None)
        if kept is None or kept[0] != shape:
            space, buffer = self.space, np.empty_like(query)
            scratch = self._workspace(1, _capacity(answer, effort))
            given = space.geometry, space.rows, as_rows(buffer), self.reducer, self.partitions, effort, *scratch
            kept = self._kept.single = shape, buffer, partial(self._kernel(*given, answer, _NOTHING_HIDDEN), *given)
        kept[1][:] = query
        kept[2](answer, _NOTHING_HIDDEN)

    def search(self, queries: Array, answer: Answer, effort: Effort, threads: int, hidden: Array | None) -> None:
        if len(queries) == 1 and hidden is None:
            self._search_one(queries, answer, effort)
            return
        space, n_queries, capacity = self.space, len(queries), _capacity(answer, effort)
        fitted = self.reducer, self.partitions, effort
        most = max(tile.HEIGHT, int(min(_BLOCK_BYTES, self._most_bytes / threads)) // self._slot_bytes(capacity))

        def work(start: int, stop: int) -> None:
            step = -(-(stop - start) // -(-(stop - start) // most))
            scratch = self._workspace(step, capacity)
            for base in range(start, stop, step):
                end = min(base + step, stop)
                own = part_of(answer, base, end), _NOTHING_HIDDEN if hidden is None else hidden[base:end]
                arguments = space.geometry, space.rows, as_rows(queries[base:end]), *fitted, *scratch, *own
                self._kernel(*arguments)(*arguments)

        in_pieces(work, n_queries, n_queries * costs.PARTITION_QUERY, threads, least=4 * most)
