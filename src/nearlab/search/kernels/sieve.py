"""Search behind the bounds of `sketches.py`.

A query first scouts its nearest cells for the rows with the nearest sketches, whose full codes give a tight limit.
It then visits every cell that this leaves. Rows whose sketches pass are finished on their full codes, as in a scan.
"""

import math
from typing import NamedTuple

import numpy as np

from nearlab.search.kernels.distance import Geometry, Rows
from nearlab.search.kernels.jit import Integer, inlined, kernel, routine
from nearlab.search.kernels.lanes import WIDTH, load, lowest_bit, prefetch, splat, store
from nearlab.search.kernels.reduce import Tile
from nearlab.search.kernels.selection import (
    DUE,
    GAVE_UP,
    HELD,
    VERIFIED,
    Answer,
    Pool,
    bound_kth,
    conclude,
    is_allowed,
    measured_limit,
    open_slot,
    set_limit,
    settle,
    verify,
)
from nearlab.search.kernels.sketches import TILE_ROUNDING, Cells, Coded, Sketcher, compare_lines, load_line, route
from nearlab.search.kernels.tile import BIAS, HEIGHT, PANEL, REACH, SIZE, STEP, code_product
from nearlab.typing import Array

PAIRS = 256  # that wait for their rows to arrive from memory
MET, FINISHED, MEASURED = range(3)  # counts of rows
_HOME, _NEAR, _FAR = range(3)


class Workspace(NamedTuple):
    tile: Tile  # with a line for every slot
    to_centres: Array  # (HEIGHT, padded cells) float32
    gaps: Array  # (slots, padded cells) the least distance to a cell's rows
    nearness: Array  # (cells, slots)
    visitors: Array  # the slot in each line of the tile
    pairs: Array  # (room, 2) slot and row
    finished: Array  # (slots,)
    spare: Array  # (padded cells,)
    counts: Array


class Batch(NamedTuple):
    given: Rows
    coded: Coded
    near_cells: int  # that a query scouts
    most_verified: int  # past these, it is given up
    most_finished: int
    stop: Array
    scouted: Array  # if it is not empty, it gets each query's limit, and the search ends there


@inlined
def _plan_visits(cells: Cells, batch: Batch, query: Integer, squares: Array, work: Workspace, slot: int) -> None:
    home, n_cells = batch.coded.homes[query], len(cells.errors)
    own = splat(squares[home] + TILE_ROUNDING * batch.coded.sketch_terms[query, SIZE])
    for cell in range(0, n_cells, WIDTH):
        store(work.spare, cell, load(squares, cell) - splat(squares[home]))
        ahead = (load(squares, cell) - own + load(cells.margins[home], cell)) * load(cells.slopes[home], cell)
        store(work.gaps[slot], cell, ahead - load(cells.errors, cell))
    near = bound_kth(work.spare, n_cells, min(batch.near_cells, n_cells))
    for cell in range(n_cells):
        work.nearness[cell, slot] = _NEAR if work.spare[cell] <= near else _FAR
    work.nearness[home, slot] = _HOME


@routine
def _scout(cells: Cells, queries: Coded, block: Array, work: Workspace, pool: Pool, wanted: Answer) -> None:
    """Leave in each slot the rows with the `wanted.k` nearest sketches of its near cells. Limits are squared here."""
    tile, n_words = work.tile, queries.sketches.shape[1]
    for nearness in (_HOME, _NEAR):
        for cell in range(len(cells.errors)):
            count = 0
            for slot in range(len(block)):
                if work.nearness[cell, slot] == nearness:
                    load_line(queries, block[slot], tile, count)
                    tile.terms[count, REACH], work.visitors[count], count = math.sqrt(pool.limit[slot]), slot, count + 1
            for panel in range(cells.starts[cell], cells.starts[cell + 1] if count else 0):
                for top in range(0, count, HEIGHT):
                    hits = compare_lines(tile, top, min(count - top, HEIGHT), n_words, cells.panels, panel)
                    while hits:
                        line, hits = lowest_bit(hits), hits & (hits - 1)
                        mask, slot = tile.masks[line], work.visitors[top + line]
                        held, lower, upper, ids = (
                            pool.tally[slot, HELD],
                            pool.bounds[slot, 0],
                            pool.bounds[slot, 1],
                            pool.ids[slot],
                        )
                        while mask:
                            lane, place, mask = np.uint64(lowest_bit(mask)), np.uint64(held), mask & (mask - 1)
                            lower[place] = upper[place] = max(tile.distances[line, lane], 0.0)
                            ids[place] = cells.members[panel, lane]
                            held += is_allowed(wanted.allowed, ids[place])
                        pool.tally[slot, HELD] = held
                        if held >= pool.tally[slot, DUE]:
                            if settle(pool, slot, wanted):  # ties, of which any will do
                                pool.tally[slot, HELD] = wanted.k
                            tile.terms[top + line, REACH] = math.sqrt(pool.limit[slot])
                work.counts[MET] += count * PANEL
    for slot in range(len(block)):
        settle(pool, slot, wanted)


@inlined
def _fetch_codes(coded: Coded, row: Integer) -> None:
    prefetch(coded.terms, 4 * np.int64(row))
    for word in range(0, coded.words.shape[1], WIDTH):
        prefetch(coded.words[np.uint64(row)], word)


@inlined
def square_and_error(queries: Coded, query: Integer, coded: Coded, row: Integer) -> tuple[float, float]:
    """Between full codes, for the bounds of `codes.py`."""
    own, other = queries.terms[query], coded.terms[row]
    product = code_product(coded.words[row], queries.words[query], coded.words.shape[1], np.int32(own[BIAS]))
    square = np.float64(own[SIZE]) + other[SIZE] - 2.0 * own[STEP] * other[STEP] * product
    return square, np.float64(own[REACH]) + other[REACH]


@inlined
def _scouted_limit(
    geometry: Geometry, rows: Rows, coded: Coded, batch: Batch, query: Integer, pool: Pool, slot: int, k: int
) -> float:
    """The k-th true distance, among the scouted rows whose full codes are nearest."""
    count, squares, ids, kept = pool.tally[slot, HELD], pool.bounds[slot, 1], pool.ids[slot], 0
    if count < k:
        return math.inf
    for place in range(count):
        squares[place] = max(square_and_error(batch.coded, query, coded, ids[place])[0], 0.0)
    kth = bound_kth(squares, count, k)
    for place in range(count):
        ids[kept] = ids[place]
        kept += squares[place] <= kth
    return measured_limit(geometry, rows, batch.given, query, ids, kept, pool, k)


@routine
def _finish(
    geometry: Geometry,
    rows: Rows,
    unit: float,
    coded: Coded,
    batch: Batch,
    block: Array,
    pairs: Array,
    finished: Array,
    pool: Pool,
    answer: Answer,
) -> None:
    """A limit of NaN, which nothing passes, gives a query up."""
    for pair in range(len(pairs)):
        slot, row = np.uint64(pairs[pair, 0]), np.uint64(pairs[pair, 1])
        square, error = square_and_error(batch.coded, np.uint64(block[slot]), coded, row)
        finished[slot] += 1
        reach = pool.limit[slot] * (1.0 / unit) + error
        if square <= reach * reach:
            distance, held = math.sqrt(max(square, 0.0)), np.uint64(pool.tally[slot, HELD])
            pool.bounds[slot, 0, held], pool.bounds[slot, 1, held] = (
                (distance - error) * unit,
                (distance + error) * unit,
            )
            pool.ids[slot, held] = row
            pool.tally[slot, HELD] += 1
            if pool.tally[slot, HELD] >= pool.tally[slot, DUE]:
                if settle(pool, np.int64(slot), answer):
                    verify(geometry, rows, batch.given, block[slot], pool, np.int64(slot), answer)
                if pool.tally[slot, VERIFIED] > batch.most_verified:
                    pool.limit[slot] = math.nan


@inlined
def _gather_visitors(unit: float, batch: Batch, block: Array, cell: int, work: Workspace, pool: Pool) -> int:
    """A few hard queries among many cost less than the codes of a scan would."""
    count, are_hard = 0, 2 * work.finished[: len(block)].sum() > len(block) * batch.most_finished
    for slot in range(len(block)):
        reach = (pool.limit[slot] * (1.0 / unit) + batch.coded.sketch_terms[np.uint64(block[slot]), REACH]) * (
            1.0 + 1e-6
        )
        if are_hard and work.finished[slot] > batch.most_finished:
            pool.limit[slot] = math.nan
        elif work.gaps[slot, cell] <= reach:
            load_line(batch.coded, block[slot], work.tile, count)
            work.tile.terms[count, REACH], work.visitors[count], count = reach, slot, count + 1
    return count


@inlined
def list_pairs(
    hits: int, members: Array, visitors: Array, coded: Coded, work: Workspace, n_pairs: int, allowed: Array
) -> int:
    while hits:
        line, hits = np.uint64(lowest_bit(hits)), hits & (hits - 1)
        mask = work.tile.masks[line]
        while mask:
            row, mask = members[np.uint64(lowest_bit(mask))], mask & (mask - 1)
            work.pairs[np.uint64(n_pairs), 0], work.pairs[np.uint64(n_pairs), 1] = visitors[line], row
            n_pairs += is_allowed(allowed, row)
            _fetch_codes(coded, row)
    return n_pairs


@kernel
def sift(
    geometry: Geometry,
    rows: Rows,
    sketcher: Sketcher,
    cells: Cells,
    coded: Coded,
    batch: Batch,
    order: Array,
    work: Workspace,
    pool: Pool,
    answer: Answer,
) -> None:
    """Answer the queries in `order`."""
    unit, queries, k = sketcher.reducer.coding.unit, batch.coded, answer.k
    wanted = Answer(
        k + k // 2 + 4, answer.distances, answer.ids, answer.counts, answer.allowed, answer.limits, answer.measured
    )
    for base in range(0, len(order), len(pool.limit)):
        block = order[base : base + len(pool.limit)]
        for slot in range(len(block)):
            if not slot % HEIGHT:
                route(sketcher, queries, block[slot : slot + HEIGHT], work.tile, work.to_centres)
            _plan_visits(cells, batch, block[slot], work.to_centres[slot % HEIGHT], work, slot)
            open_slot(pool, slot, wanted, block[slot])
        if batch.near_cells:
            _scout(cells, queries, block, work, pool, wanted)
        for slot in range(len(block)):
            for place in range(pool.tally[slot + 1, HELD] if slot + 1 < len(block) else 0):
                _fetch_codes(coded, pool.ids[slot + 1, place])
            limit = _scouted_limit(geometry, rows, coded, batch, block[slot], pool, slot, k)
            open_slot(pool, slot, answer, block[slot])
            if len(answer.limits):
                set_limit(geometry, batch.given, block[slot], pool, slot, answer)
            pool.limit[slot], work.finished[slot] = min(pool.limit[slot], limit), 0
        if len(batch.scouted):
            for slot in range(len(block)):
                batch.scouted[block[slot]] = pool.limit[slot] / unit
            continue

        for cell in range(len(cells.errors)):
            count, n_pairs, end = (
                0 if batch.stop[0] else _gather_visitors(unit, batch, block, cell, work, pool),
                0,
                cells.starts[cell + 1],
            )
            for panel in range(cells.starts[cell], end if count else 0):
                for top in range(0, count, HEIGHT):
                    hits = compare_lines(
                        work.tile, top, min(count - top, HEIGHT), queries.sketches.shape[1], cells.panels, panel
                    )
                    n_pairs = list_pairs(
                        hits, cells.members[panel], work.visitors[top:], coded, work, n_pairs, answer.allowed
                    )
                    if n_pairs >= PAIRS or (panel + 1 == end and top + HEIGHT >= count):
                        _finish(
                            geometry, rows, unit, coded, batch, block, work.pairs[:n_pairs], work.finished, pool, answer
                        )
                        n_pairs = 0
                work.counts[MET] += count * PANEL

        for slot in range(len(block)):
            if math.isnan(pool.limit[slot]):
                answer.counts[block[slot]] = GAVE_UP
            elif not batch.stop[0]:
                conclude(geometry, rows, batch.given, block[slot], pool, slot, answer)
            work.counts[FINISHED] += work.finished[slot]
            work.counts[MEASURED] += pool.tally[slot, VERIFIED]
