"""Choosing the partitions that a query visits.

A query visits its nearest few partitions, and learns roughly its k-th distance dₖ. It then visits every
partition whose centre lies within `reach` × (w·max(dₖ, d₁) + (1 − w)·d₁), with d₁ the nearest centre's distance.
A query unlike the rows has far neighbours, or no near centre, and so works harder by itself. One that lies well
outside the rows of its nearest partition also gets a longer reach and a wider margin. So does one that wants many
rows: they then lie at much the same distance, and verifying costs little beside its scan.
"""

import math

import numpy as np

from nearlab.search.backends.partition.records import (
    BLUR,
    BUCKETS,
    ERROR,
    LOST,
    MARGIN,
    NEAREST,
    SKIPPED,
    SPREAD,
    Effort,
    Partitions,
    Slots,
)
from nearlab.search.kernels.distance import Rows
from nearlab.search.kernels.jit import TRUE, inlined, kernel
from nearlab.search.kernels.lanes import (
    WIDTH,
    copy_words,
    floats_at_most,
    load,
    lowest_bit,
    minimum,
    smallest,
    splat,
    store,
)
from nearlab.search.kernels.reduce import Tile, compare, encode_query, words_in
from nearlab.search.kernels.selection import (
    Pool,
    bound_kth,
)
from nearlab.search.kernels.tile import EUCLIDEAN, PANEL
from nearlab.typing import Array

_WEIGHT_OF_KTH = 0.6  # w: at 1 it misses queries with no near centre, and at 0 those in the void around one
_USUAL_SPREADS, _LONGER_REACH = 1.25, 0.08
_MARGIN_PER_DOUBLING = 0.6  # deviations
_MOST_BLUR = 0.05  # of the distance to the nearest centre, both squared under the 2-norm


@inlined
def _strangeness(nearest: float, spread: float) -> float:
    """From 0 for a query that lies among the rows, to 3."""
    return min(max(nearest / max(spread, 1e-30) - _USUAL_SPREADS, 0.0), 3.0)


@kernel
def scale_of_reach(kth: float, nearest: float, spread: float) -> float:
    strangeness = _strangeness(nearest, spread)
    return (_WEIGHT_OF_KTH * max(kth, nearest) + (1 - _WEIGHT_OF_KTH) * nearest) * (1 + _LONGER_REACH * strangeness)


@inlined
def _within(distances: Array, group: int, limit: float) -> int:
    """A bit for each of a group of 64 centres."""
    mask = 0
    for lane in range(0, BUCKETS, WIDTH):
        mask |= floats_at_most(distances, group * BUCKETS + lane, np.float32(limit)) << lane
    return mask


@inlined
def _want(partitions: Partitions, slots: Slots, slot: int, within: float) -> int:
    """Choose a round: the partitions whose centres are `within`, and that are not yet visited. Returns their rows."""
    distances, wanted, visited, n_rows = slots.to_centres[slot], slots.wanted[slot], slots.visited[slot], 0
    for group in range(len(wanted)):
        mask = wanted[group] = _within(distances, group, min(within, 1e38)) & ~visited[group]
        while mask:
            n_rows, mask = n_rows + partitions.sizes[np.uint64(group * BUCKETS + lowest_bit(mask))], mask & mask - 1
    return n_rows


@inlined
def route(partitions: Partitions, slots: Slots, top: int, count: int, tile: Tile) -> None:
    """Code a tile of reduced queries, and measure their distances to the centres."""
    geometry, coding, row_coding = partitions.geometry, partitions.coding, partitions.row_coding
    vectors, n_words = Rows(slots.as_bytes, 4, geometry.dims), words_in(geometry.dims, row_coding.itemsize)
    for turn in range(1 if coding.itemsize == row_coding.itemsize else 2):
        for line in range(count):
            projection_error = tile.errors[line, 0] if coding.norm == EUCLIDEAN else 0.0
            encode_query(geometry, coding if turn else row_coding, vectors, line, TRUE, tile, line, slots.scratch)
            if not turn:
                words = slots.words[top + line]
                for word in range(0, n_words, WIDTH):
                    copy_words(tile.words, line * n_words + word, words, word)
                for term in range(4):
                    words[len(words) - 4 + term] = tile.biases[line, term]
                slots.figures[top + line, ERROR] = tile.errors[line, 0] ** 2 + projection_error**2
                slots.figures[top + line, BLUR] = projection_error**2 + tile.errors[line, 1]
    for panel in range(len(partitions.centres.words)):
        compare(
            coding, coding.itemsize, count, words_in(geometry.dims, coding.itemsize), tile, partitions.centres, panel
        )
        for line in range(count):
            source, target = tile.distances[line], slots.to_centres[top + line, panel * PANEL :]
            for lane in range(PANEL):
                target[lane] = source[lane]


@inlined
def _bucket_minima(distances: Array, out: Array) -> float:
    """Returns the least of all. The j-th least of the minima has j distances at or under it, or a few more."""
    least = splat(math.inf)
    for bucket in range(0, BUCKETS, WIDTH):
        minima = splat(1e38)
        for start in range(bucket, len(distances), BUCKETS):
            minima = minimum(load(distances, start), minima)
        store(out, bucket, abs(minima))
        least = minimum(minima, least)
    return smallest(least)


@inlined
def want_the_nearest(partitions: Partitions, effort: Effort, slots: Slots, slot: int, lost: float) -> None:
    """Choose the first round, and set the margin."""
    distances, own = slots.to_centres[slot], 0
    for padding in range(len(partitions.sizes), len(distances)):
        distances[padding] = math.inf
    nearest = _bucket_minima(distances, slots.minima)
    for group in range(slots.visited.shape[1]):
        slots.visited[slot, group] = 0
        found = _within(distances, group, nearest)
        own = group * BUCKETS + lowest_bit(found) if found else own
    for doublings in range(8):
        first = effort.first << doublings
        within = bound_kth(slots.minima, BUCKETS, first) if first <= BUCKETS else math.inf
        if _want(partitions, slots, slot, within) >= effort.fewest_rows:
            break
    slots.figures[slot, NEAREST], slots.figures[slot, SPREAD] = max(nearest, 0.0), partitions.spreads[own]
    slots.figures[slot, MARGIN] = (effort.deviations + min(_strangeness(nearest, partitions.spreads[own]), 1.0)) / 2
    slots.figures[slot, LOST], slots.figures[slot, SKIPPED] = lost, 0.0


@inlined
def want_the_rest(partitions: Partitions, effort: Effort, slots: Slots, slot: int, pool: Pool) -> bool:
    """Choose the second round. Returns whether it is worth making."""
    wanted, visited = slots.wanted[slot], slots.visited[slot]
    for group in range(len(wanted)):
        visited[group] = wanted[group]
    within = effort.reach * scale_of_reach(pool.limit[slot], slots.figures[slot, NEAREST], slots.figures[slot, SPREAD])
    # One extreme value can be clipped, or make the codes of the others coarse. The search was then for another point.
    is_blurred = slots.figures[slot, BLUR] > _MOST_BLUR * max(slots.figures[slot, NEAREST], slots.figures[slot, SPREAD])
    n_rows = _want(partitions, slots, slot, within)
    if not is_blurred and n_rows <= effort.most_rows:
        if n_rows > 2 * effort.usual_rows:
            slots.figures[slot, MARGIN] += _MARGIN_PER_DOUBLING / 2 * math.log2(n_rows / (2 * effort.usual_rows))
        return True
    for group in range(len(wanted)):
        wanted[group] = 0
    return False
