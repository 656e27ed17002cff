"""The one selection and the one verification that every search goes through.

A filter offers candidates with a lower and an upper bound on their distance. Once k upper bounds
are at or under some limit, a row whose lower bound is above it cannot be a neighbour. What
survives is measured in float64 and ordered by (distance, row).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearlab.search.kernels.distance import Geometry, count_rows, embedded_distance, measure, read_row
from nearlab.search.kernels.jit import TRUE, Integer, inlined, kernel, routine
from nearlab.search.kernels.lanes import (
    WIDTH,
    at_most,
    count_bits,
    first,
    largest,
    load,
    maximum,
    midway,
    minimum,
    smallest,
    splat,
    store,
)
from nearlab.typing import Array

TIE_TOLERANCE = 1e-10  # distances this close, relatively, differ only by rounding
SLACK = 1.0 + 1e-8  # widens every limit past the tolerance and the rounding of a float64 sum
LARGEST_OFFER = 64  # candidates that a filter may add between two calls of `settle`
GAVE_UP = -1
MARKED_ROWS = 16
_RUN = 64
_WORTH_SHARPENING = 256  # bytes in a row


class Answer(NamedTuple):
    """For each query, the rows within its k-th distance, in order: as many as the arrays are wide."""

    k: int
    distances: Array  # (queries, width)
    ids: Array  # (queries, width)
    counts: Array  # (queries,) places filled, or GAVE_UP
    allowed: Array = np.empty(0, bool)  # (rows,) those that may be in it; empty for all
    limits: Array = np.empty(0)  # (queries,) distances past which no row is wanted; empty for none
    measured: Array = np.empty(0, bool)  # if not empty, each group of rows in which one is measured is marked here

    @property
    def found(self) -> tuple[Array, Array, Array]:
        return self.distances, self.ids, self.counts


class Pool(NamedTuple):
    """Candidates of the queries in progress, one slot each."""

    bounds: Array  # (slots, 2, capacity) lower and upper
    ids: Array  # (slots, capacity)
    tally: Array  # (slots, 3) see below
    limit: Array  # (slots,)
    spare_distances: Array  # (capacity,) for sorting
    spare_ids: Array
    vectors: Array  # (3, padded dims) for `measure` and `embed`


HELD, DUE, VERIFIED = 0, 1, 2  # candidates held; how many make `settle` due; rows measured so far


@inlined
def open_slot(pool: Pool, slot: int, answer: Answer, query: int) -> None:
    pool.tally[slot, HELD] = pool.tally[slot, VERIFIED] = answer.counts[query] = 0
    pool.tally[slot, DUE] = answer.k
    pool.limit[slot] = math.inf


@routine
def set_limit(geometry: Geometry, queries: Any, query: int, pool: Pool, slot: int, answer: Answer) -> None:
    """Start an open slot from the answer's own limit."""
    length = read_row(queries, query, pool.vectors[0], TRUE)
    pool.limit[slot] = embedded_distance(geometry, answer.limits[query], length) * SLACK


@inlined
def is_allowed(allowed: Array, row: Integer) -> bool:
    return not len(allowed) or allowed[np.uint64(row)]


@inlined
def tied_with(distance: float) -> float:
    """The largest distance that differs from this one, which may be negative, only by rounding."""
    return distance * (1.0 + (TIE_TOLERANCE if distance >= 0 else -TIE_TOLERANCE))


@routine
def bound_kth(values: Array, count: int, k: int) -> float:
    """A value with at least k of `values[:count]` at or under it, and few more.

    Counting is vectorised and has no branches to mispredict, so bisection beats a heap.
    """
    store(values, count, splat(math.inf))
    lows, highs = splat(math.inf), splat(0.0)
    for start in range(0, count, WIDTH):
        block = load(values, start)
        lows, highs = minimum(lows, block), maximum(highs, first(block, count - start, splat(0.0)))
    low, high, within = smallest(lows), largest(highs), count
    if k == 1:
        return low
    for _ in range(24):
        if within <= k + (k >> 3) or high <= low * 1.0005:
            break
        middle, under = midway(low, high) if low >= 0 else 0.5 * (low + high), 0
        for start in range(0, count, WIDTH):
            under += count_bits(at_most(load(values, start), splat(middle)))
        low, high, within = (low, middle, under) if under >= k else (middle, high, within)
    return high


@routine
def _sort(distances: Array, ids: Array, count: int, spare_distances: Array, spare_ids: Array) -> bool:
    """Order by (distance, id); ids are distinct. Returns whether the result is in the spare arrays."""
    store(distances, count, splat(math.nan))
    for base in range(0, count, _RUN):  # in a short run, an item's place is the number of items before it
        stop = min(base + _RUN, count)
        for item in range(base, stop):
            distance, row, place = splat(distances[item]), splat(ids[item]), base
            for start in range(base, stop, WIDTH):
                others = load(distances, start)
                not_before = at_most(distance, others) & at_most(row, load(ids, start))
                place += count_bits(at_most(others, distance) & ~not_before)
            spare_distances[place], spare_ids[place] = distances[item], ids[item]
    run, in_spare = _RUN, True
    while run < count:
        source, source_ids = (spare_distances, spare_ids) if in_spare else (distances, ids)
        target, target_ids = (distances, ids) if in_spare else (spare_distances, spare_ids)
        for base in range(0, count, 2 * run):
            middle, stop = min(base + run, count), min(base + 2 * run, count)
            left, right = base, middle
            for place in range(base, stop):
                a, b = source[left], source[right]
                ahead = (a < b) | ((a == b) & (source_ids[left] < source_ids[right]))
                from_left = (right >= stop) | ((left < middle) & ahead)
                item = left if from_left else right
                target[place], target_ids[place] = source[item], source_ids[item]
                left, right = left + from_left, right + 1 - from_left
        run, in_spare = 2 * run, not in_spare
    return in_spare


@routine
def verify(geometry: Geometry, rows: Any, queries: Any, query: int, pool: Pool, slot: Integer, answer: Answer) -> None:
    """Measure a slot's candidates, merge them into the query's answer, and empty the slot."""
    distances, ids, count = pool.bounds[slot, 0], pool.ids[slot], pool.tally[slot, HELD]
    best, best_ids, known = answer.distances[query], answer.ids[query], answer.counts[query]
    length = measure(geometry, rows, queries, query, ids, count, distances, pool.vectors)
    pool.tally[slot, HELD] = 0
    pool.tally[slot, VERIFIED] += count
    for place in range(count if len(answer.measured) else 0):
        answer.measured[ids[place] // MARKED_ROWS] = True

    for place in range(known):
        distances[count + place], ids[count + place] = best[place], best_ids[place]
    count += known
    if count > answer.k + WIDTH:  # sorting costs more than dropping the hopeless
        reach, kept = tied_with(bound_kth(distances, count, answer.k)), 0
        last, last_id = (best[known - 1], best_ids[known - 1]) if known == len(best) else (math.inf, 0)
        for place in range(count):
            distance, row = distances[place], ids[place]
            distances[kept], ids[kept] = distance, row
            kept += (distance <= reach) & ((distance < last) | ((distance == last) & (row <= last_id)))
        count = kept
    if count > 1 and _sort(distances, ids, count, pool.spare_distances, pool.spare_ids):
        distances, ids = pool.spare_distances, pool.spare_ids

    reach = tied_with(distances[answer.k - 1]) if count >= answer.k else math.inf
    reach = min(reach, answer.limits[query]) if len(answer.limits) else reach
    filled = 0
    while filled < min(count, len(best)) and distances[filled] <= reach:
        best[filled], best_ids[filled] = distances[filled], ids[filled]
        filled += 1
    answer.counts[query] = filled
    pool.limit[slot] = min(pool.limit[slot], embedded_distance(geometry, reach, length) * SLACK)


@inlined
def settle(pool: Pool, slot: Integer, answer: Answer) -> bool:
    """Tighten a slot's limit and drop what it rules out. Returns whether the slot is still too full."""
    lower, upper, ids, count = pool.bounds[slot, 0], pool.bounds[slot, 1], pool.ids[slot], pool.tally[slot, HELD]
    if count > answer.k:
        pool.limit[slot] = min(pool.limit[slot], bound_kth(upper, count, answer.k) * SLACK)
    limit, kept = pool.limit[slot], 0
    for place in range(count):
        bound = lower[place]
        lower[kept], upper[kept], ids[kept] = bound, upper[place], ids[place]
        kept += bound <= limit
    pool.tally[slot, HELD] = kept
    due = kept + (kept >> 1) + 8
    room = len(ids) - answer.ids.shape[1] - LARGEST_OFFER - WIDTH  # `verify` appends the answer so far
    pool.tally[slot, DUE] = due if due <= room else answer.k + 8
    return due > room


@routine
def measured_limit(
    geometry: Geometry, rows: Any, queries: Any, query: int, ids: Array, count: int, pool: Pool, k: int
) -> float:
    """The limit that the true distances of k or more rows set."""
    length = measure(geometry, rows, queries, query, ids, count, pool.spare_distances, pool.vectors)
    return embedded_distance(geometry, bound_kth(pool.spare_distances, count, k), length) * SLACK


@inlined
def sharpen(geometry: Geometry, rows: Any, queries: Any, query: int, pool: Pool, slot: int, k: int) -> None:
    """After `settle`, measure the k most promising candidates: true distances make a far tighter limit."""
    count = 0
    for place in range(pool.tally[slot, HELD]):
        pool.spare_ids[count] = pool.ids[slot, place]
        count += pool.bounds[slot, 1, place] <= pool.limit[slot]
    if k <= count < pool.tally[slot, HELD] // 2:
        pool.limit[slot] = min(
            pool.limit[slot], measured_limit(geometry, rows, queries, query, pool.spare_ids, count, pool, k)
        )


@inlined
def conclude(geometry: Geometry, rows: Any, queries: Any, query: int, pool: Pool, slot: int, answer: Answer) -> None:
    """Turn a slot's last candidates into the answer."""
    for turn in range(2 if rows.dims * rows.itemsize >= _WORTH_SHARPENING else 1):
        if turn:
            sharpen(geometry, rows, queries, query, pool, slot, answer.k)
        settle(pool, slot, answer)
    verify(geometry, rows, queries, query, pool, slot, answer)


def pool_capacity(width: int) -> int:
    """Room for an answer's worth of candidates several times over, as `settle` counts it."""
    return 8 * width + 384 + LARGEST_OFFER + WIDTH


@kernel
def rerank(
    geometry: Geometry, rows: Any, queries: Any, proposed: Array, pool: Pool, answer: Answer, seen: Array
) -> None:
    """Verify each query's proposed rows, less padding and repeats. `seen` is a hash table, 2ⁿ long."""
    n_rows, mask = count_rows(rows), len(seen) - 1
    slot = len(pool.limit) - 1
    for query in range(len(proposed)):
        open_slot(pool, slot, answer, query)
        for bucket in range(len(seen)):
            seen[bucket] = -1
        count = 0
        for place in range(proposed.shape[1]):
            row = proposed[query, place]
            bucket = (row * 0x9E3779B1 >> 13) & mask
            while seen[bucket] >= 0 and seen[bucket] != row:
                bucket = (bucket + 1) & mask
            if 0 <= row < n_rows and seen[bucket] != row:
                seen[bucket] = pool.ids[slot, count] = row
                count += 1
        pool.tally[slot, HELD] = count
        verify(geometry, rows, queries, query, pool, slot, answer)
