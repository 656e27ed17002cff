"""Scanning partitions for the queries that visit them.

Both rounds go partition by partition, so that a panel is read once for all the queries that want it.
Distances between codes are estimates. Each gets a margin to either side, and the pool keeps them as bounds.

Under the 2-norm a row x is coded as its residual r = x − c from the partition's centre, and distances stay squared:

    ‖q − x‖² = ‖q − c‖² + (‖r‖² + 2·c·r) − 2·q·r

The first term is known from routing, the second is the row's size, and the tile computes the third.
"""

import math

import numpy as np

from nearlab.search.backends.partition.records import (
    BUCKETS,
    BY_LOSS,
    BY_QUERY_CODES,
    BY_ROW_CODES,
    ERROR,
    FIXED,
    LOST,
    MARGIN,
    SKIPPED,
    Partitions,
    Slots,
)
from nearlab.search.kernels.distance import Geometry, Rows
from nearlab.search.kernels.jit import Integer, inlined, routine
from nearlab.search.kernels.lanes import (
    WIDTH,
    copy_words,
    count_bits,
    floats_at_most,
    load,
    lowest_bit,
    prefetch,
    store,
)
from nearlab.search.kernels.reduce import Tile, compare, words_in
from nearlab.search.kernels.selection import (
    DUE,
    HELD,
    Answer,
    Pool,
    bound_kth,
    is_allowed,
    settle,
    verify,
)
from nearlab.search.kernels.tile import BIAS, EUCLIDEAN, HEIGHT, NIBBLE, PANEL, REACH, SIZE
from nearlab.typing import Array

_CACHED_SLOTS = 200


@inlined
def _is_hidden(point: int, hidden: Array) -> bool:
    for other in hidden:
        if other < 0 or other == point:
            return other == point
    return False


@inlined
def _offer(
    partitions: Partitions,
    partition: int,
    panel: int,
    slots: Slots,
    slot: int,
    tile: Tile,
    line: int,
    pool: Pool,
    hidden: Array,
    allowed: Array,
) -> None:
    """Add the rows that passed the tile to a query's candidates, unless it has met them in another partition."""
    mask, held, members, distances = (
        tile.masks[line],
        pool.tally[slot, HELD],
        partitions.members[panel],
        tile.distances[line],
    )
    lower, upper, ids = pool.bounds[slot, 0], pool.bounds[slot, 1], pool.ids[slot]
    margin, wanted, visited = slots.margins[line], slots.wanted[slot], slots.visited[slot]
    while mask:
        lane, place = np.uint64(lowest_bit(mask)), np.uint64(held)
        mask &= mask - 1
        point, other = members[lane, 0], np.uint64(members[lane, 1])
        group = other >> np.uint64(6)
        met = visited[group] | (wanted[group] & -np.int64(np.int64(other) < partition))
        estimate = max(np.float64(distances[lane]), 0.0)
        lower[place], upper[place], ids[place] = estimate - margin, estimate + margin, point
        held += ~met >> np.int64(other & np.uint64(63)) & 1
        if not is_allowed(allowed, point):  # it is kept to be counted, and sets no limit
            upper[place] = math.inf
        if hidden.shape[1] and _is_hidden(point, hidden[slot]):
            held = np.int64(place)
    pool.tally[slot, HELD] = held


@routine
def drop_skipped(slots: Slots, slot: int, pool: Pool) -> None:
    """Before candidates are verified, count and remove those that are not allowed."""
    upper, ids, kept = pool.bounds[slot, 1], pool.ids[slot], 0
    for place in range(pool.tally[slot, HELD]):
        ids[kept] = ids[place]
        kept += upper[place] < math.inf
    slots.figures[slot, SKIPPED] += pool.tally[slot, HELD] - kept
    pool.tally[slot, HELD] = kept


@inlined
def list_visitors(slots: Slots, start: int, stop: int) -> int:
    """Sort the visits of as many slots as there is room for by partition, and return where those slots end."""
    ends, anyones, total = slots.ends, slots.anyones, 0
    for is_counting in (True, False):
        slot = start
        while slot < stop and (total + len(ends) <= len(slots.visitors) or not is_counting):
            for group in range(len(anyones)):
                mask = slots.wanted[slot, group]
                anyones[group] |= mask * is_counting
                while mask:
                    partition = np.uint64(group * BUCKETS + lowest_bit(mask))
                    mask &= mask - 1
                    if not is_counting:
                        slots.visitors[np.uint64(ends[partition])] = slot
                    ends[partition] += 1
                    total += 1
            slot += 1
        stop, n_listed, total = slot, 0, 0
        for group in range(len(anyones) if is_counting else 0):  # counts become starts, which the second turn advances
            mask, anyones[group] = anyones[group], 0
            while mask:
                partition = np.uint64(group * BUCKETS + lowest_bit(mask))
                ends[partition], total = total, total + ends[partition]
                slots.listed[n_listed], n_listed, mask = partition, n_listed + 1, mask & mask - 1
            slots.listed[n_listed] = len(ends)
    return stop


@inlined
def _set_reach(partitions: Partitions, tile: Tile, line: int, estimate: float) -> None:
    tile.terms[line, REACH] = 1.000001 * (math.sqrt(estimate) if partitions.coding.norm == EUCLIDEAN else estimate)


@inlined
def _load_tile(partitions: Partitions, partition: int, slots: Slots, visitors: Array, tile: Tile, pool: Pool) -> None:
    n_words, width = words_in(partitions.geometry.dims, partitions.row_coding.itemsize), slots.words.shape[1]
    for line in range(len(visitors)):
        slot = np.uint64(visitors[line])
        for word in range(0, n_words, WIDTH):
            copy_words(slots.words[slot], word, tile.words, line * n_words + word)
        for term in range(4):
            tile.biases[line, term] = slots.words[slot, np.uint64(width - 4 + term)]
        figures, noise = slots.figures[slot], partitions.noise[partition]
        variance = noise[BY_ROW_CODES] * abs(slots.to_centres[slot, partition]) + noise[BY_QUERY_CODES] * figures[ERROR]
        slots.margins[line] = figures[MARGIN] * math.sqrt(variance + noise[BY_LOSS] * figures[LOST] + noise[FIXED])
        _set_reach(partitions, tile, line, pool.limit[slot] + slots.margins[line])
        if partitions.coding.norm == EUCLIDEAN:  # nibbles stand for their value less 7.5, where bytes do less 128
            tile.terms[line, SIZE] = slots.to_centres[slot, partition]
            tile.biases[line, BIAS] = (np.int64(tile.biases[line, BIAS]) * 15) >> 8


@inlined
def _fetch_slots(slots: Slots, visitors: Array, partition: int, pool: Pool, is_first: bool) -> None:
    """A large batch's slots do not fit the cache."""
    for visitor in visitors:
        slot = np.uint64(visitor)
        for word in range(0, slots.words.shape[1], WIDTH):
            prefetch(slots.words[slot], word)
        prefetch(slots.to_centres[slot], partition)
        prefetch(slots.figures[slot], MARGIN)
        prefetch(pool.tally[slot], 0)
        prefetch(pool.limit, np.int64(slot))
        for place in range(0, 24 * is_first, 8):  # in the first round, most visits bring candidates
            prefetch(pool.bounds[slot, 0], place)
            prefetch(pool.bounds[slot, 1], place)
            prefetch(pool.ids[slot], place)


@inlined
def _fetch_panels(partitions: Partitions, start: int, stop: int) -> None:
    """Lines of the panels' words, with as large a share of their terms and members."""
    n_words = partitions.rows.words.shape[1]
    for word in range(start, stop):
        for lane in range(0, PANEL, WIDTH):
            prefetch(partitions.rows.words, word * PANEL + lane)
    for panel in range((start + n_words - 1) // n_words, (stop + n_words - 1) // n_words):
        for position in range(0, 3 * PANEL, WIDTH):
            prefetch(partitions.rows.terms, panel * 3 * PANEL + position)
        for position in range(0, 2 * PANEL, WIDTH):
            prefetch(partitions.members, panel * 2 * PANEL + position)


@inlined
def _thin_out(slots: Slots, tile: Tile, line: int, depth: int) -> None:
    """Before there is a limit every row passes. The panel's own k-th makes one more cheaply than the pool does."""
    distances, mask = tile.distances[line], 0
    for lane in range(0, PANEL, WIDTH):
        store(slots.minima, lane, abs(load(distances, lane)))
    reach = bound_kth(slots.minima, PANEL, depth) + 2 * slots.margins[line]
    for lane in range(0, PANEL, WIDTH):
        mask |= floats_at_most(distances, lane, np.float32(reach * 1.000001)) << lane
    tile.masks[line] &= mask


@routine
def visit(
    geometry: Geometry,
    rows: Rows,
    queries: Rows,
    partitions: Partitions,
    slots: Slots,
    tile: Tile,
    pool: Pool,
    answer: Answer,
    deep: Answer,
    hidden: Array,
    is_first: bool,
) -> None:
    """Scan each partition for its listed visitors."""
    coding, panels, starts = partitions.row_coding, partitions.rows, partitions.starts
    itemsize, n_words = (
        NIBBLE if coding.norm == EUCLIDEAN else coding.itemsize,
        words_in(partitions.geometry.dims, coding.itemsize),
    )
    panel_words, n_partitions = panels.words.shape[1], len(starts) - 1
    crowd = 2 * deep.k if itemsize == NIBBLE and not (hidden.shape[1] or len(answer.allowed)) else PANEL
    partition, place, done = slots.listed[0], 0, 0
    while partition < n_partitions:
        following, end, slots.ends[partition] = slots.listed[place + 1], slots.ends[partition], 0
        first_panel, last_panel = starts[partition], starts[partition + 1]
        # While this partition is scanned, the next is fetched, a share with each tile.
        fetched, fetch_end = starts[following] * panel_words, starts[min(following + 1, n_partitions)] * panel_words
        n_tiles = (end - done + HEIGHT - 1) // HEIGHT * (last_panel - first_panel)
        share = (fetch_end - fetched + n_tiles - 1) // max(n_tiles, 1)
        for top in range(done, end, HEIGHT):
            visitors = slots.visitors[top : min(top + HEIGHT, end)]
            _load_tile(partitions, partition, slots, visitors, tile, pool)
            if len(answer.counts) > _CACHED_SLOTS:
                coming = following if top + HEIGHT >= end and following < n_partitions else partition
                last = end if coming == partition else slots.ends[coming]
                later = slots.visitors[top + len(visitors) : min(top + len(visitors) + HEIGHT, last)]
                _fetch_slots(slots, later, coming, pool, is_first)
            for panel in range(first_panel, last_panel):
                _fetch_panels(partitions, fetched, min(fetched + share, fetch_end))
                fetched += share
                hits = compare(coding, itemsize, len(visitors), n_words, tile, panels, panel)
                while hits:
                    line = lowest_bit(hits)
                    hits &= hits - 1
                    slot: Integer = np.int64(visitors[line])
                    is_new = not pool.tally[slot, HELD] and pool.limit[slot] == math.inf
                    if is_new and count_bits(tile.masks[line]) > crowd:
                        _thin_out(slots, tile, line, deep.k + 1)
                    _offer(partitions, partition, panel, slots, slot, tile, line, pool, hidden, answer.allowed)
                    if pool.tally[slot, HELD] >= pool.tally[slot, DUE]:
                        if settle(pool, slot, deep):
                            limit = pool.limit[slot]  # an estimate, which no true distance may replace
                            drop_skipped(slots, slot, pool)
                            verify(geometry, rows, queries, slot, pool, slot, answer)
                            pool.limit[slot] = limit
                        _set_reach(partitions, tile, line, pool.limit[slot] + slots.margins[line])
        partition, place, done = following, place + 1, end
