"""Searching partitions in two rounds: the nearest few, and then all that are near enough to matter."""

from nearlab.search.backends.partition.records import SKIPPED, Effort, Partitions, Slots
from nearlab.search.backends.partition.route_kernels import route, want_the_nearest, want_the_rest
from nearlab.search.backends.partition.visit_kernels import drop_skipped, list_visitors, visit
from nearlab.search.kernels.distance import Geometry, Rows
from nearlab.search.kernels.jit import TRUE, kernel
from nearlab.search.kernels.lanes import (
    prefetch,
)
from nearlab.search.kernels.reduce import Reducer, Tile, reduce
from nearlab.search.kernels.selection import (
    GAVE_UP,
    HELD,
    Answer,
    Pool,
    open_slot,
    settle,
    verify,
)
from nearlab.search.kernels.tile import HEIGHT
from nearlab.typing import Array


@kernel
def search_partitions(
    geometry: Geometry,
    rows: Rows,
    queries: Rows,
    reducer: Reducer,
    partitions: Partitions,
    effort: Effort,
    slots: Slots,
    tile: Tile,
    pool: Pool,
    answer: Answer,
    hidden: Array,
) -> None:
    """Answer each query in a slot of its own, or give it up. `hidden` lists points that each must not find."""
    n_queries = len(answer.counts)
    deep = Answer(
        effort.depth, answer.distances, answer.ids, answer.counts, answer.allowed, answer.limits, answer.measured
    )
    for top in range(0, n_queries, HEIGHT):
        count = min(HEIGHT, n_queries - top)
        reduce(geometry, reducer, queries, top, count, TRUE, tile, slots.reduced, slots.lost, slots.scratch)
        route(partitions, slots, top, count, tile)
        for line in range(count):
            want_the_nearest(partitions, effort, slots, top + line, slots.lost[line])
    for is_first in (True, False):
        for slot in range(n_queries):
            if is_first:
                open_slot(pool, slot, deep, slot)
                continue
            settle(pool, slot, deep)
            if not want_the_rest(partitions, effort, slots, slot, pool):
                answer.counts[slot] = GAVE_UP
        start = 0
        while start < n_queries:
            start = list_visitors(slots, start, n_queries)
            visit(geometry, rows, queries, partitions, slots, tile, pool, answer, deep, hidden, is_first)
    for slot in range(n_queries + 1):  # the pages of a query's rows are found while the one before is measured
        if slot < n_queries:
            settle(pool, slot, deep)
            if len(answer.allowed):
                drop_skipped(slots, slot, pool)
                # Behind a hole in the allowed rows, the neighbours lie far deeper than the effort was tuned for.
                if slots.figures[slot, SKIPPED] > effort.most_skipped * max(pool.tally[slot, HELD], effort.depth):
                    answer.counts[slot] = GAVE_UP
            for place in range(pool.tally[slot, HELD]):
                prefetch(rows.data, pool.ids[slot, place] * rows.dims * rows.itemsize)
        if slot and answer.counts[slot - 1] != GAVE_UP:
            verify(geometry, rows, queries, slot - 1, pool, slot - 1, answer)
