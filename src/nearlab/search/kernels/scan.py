"""Brute force: filter every row on its codes, and verify the few that could be neighbours."""

import math
from typing import NamedTuple

import numpy as np

from nearlab.search.kernels.codes import Coding, Panels, encode
from nearlab.search.kernels.distance import Geometry, Rows
from nearlab.search.kernels.jit import TRUE, generic, inlined, kernel, routine
from nearlab.search.kernels.lanes import WIDTH, largest, load, lower_to, lowest_bit, maximum, splat, store
from nearlab.search.kernels.selection import (
    DUE,
    GAVE_UP,
    HELD,
    SLACK,
    VERIFIED,
    Answer,
    Pool,
    bound_kth,
    conclude,
    is_allowed,
    open_slot,
    set_limit,
    settle,
    verify,
)
from nearlab.search.kernels.tile import BIAS, EUCLIDEAN, HEIGHT, MINKOWSKI, PANEL, REACH, SIZE, STEP, compare_tile
from nearlab.typing import Array

_MOST_PREVIEWED, _PREVIEW_WORDS = 40, 200  # k; and what sets how many panels repay being met twice


class Block(NamedTuple):
    """The coded queries in progress, padded to whole tiles, and the tile's outputs."""

    words: Array  # (slots, words) int32
    terms: Array  # (slots, 4) float32
    biases: Array  # the same memory as int32
    errors: Array  # (slots, 2) error and excess
    codes: Array  # scratch for `encode`
    distances: Array  # (HEIGHT, PANEL) float32
    masks: Array  # (HEIGHT,)
    minima: Array  # (slots, PANEL) float32


@generic
def compare(geometry: Geometry, shape: tuple[int, ...], arrays: tuple[Array, ...], p: float) -> int:
    return compare_tile(shape, arrays, p)


@inlined
def _bounds(coding: Coding, coded: float, error: float, excess: float) -> tuple[float, float]:
    """Those of `codes.py`, from the tile's distance."""
    coded = math.sqrt(coded) if coding.norm == EUCLIDEAN else coded
    return (coded * coding.shrink - error) * coding.unit, (
        coded * coding.stretch + error
    ) * coding.unit + excess * 1.000001


@inlined
def _offer(
    coding: Coding, panels: Panels, panel: int, block: Block, line: int, pool: Pool, slot: int, allowed: Array
) -> None:
    """Add the rows that passed the tile to a query's candidates."""
    mask, held, first_row = block.masks[line], pool.tally[slot, HELD], panels.first_row[panel]
    distances, errors, excesses = block.distances[line], panels.terms[panel, REACH], panels.excess[panel]
    lower, upper, ids = pool.bounds[slot, 0], pool.bounds[slot, 1], pool.ids[slot]
    query_error, query_excess = block.errors[slot, 0], block.errors[slot, 1]
    while mask:
        lane, place = np.uint64(lowest_bit(mask)), np.uint64(held)
        mask &= mask - 1
        coded = max(np.float64(distances[lane]), 0.0)
        lower[place], upper[place] = _bounds(coding, coded, query_error + errors[lane], query_excess + excesses[lane])
        ids[place] = first_row + np.int64(lane)
        held += is_allowed(allowed, first_row + np.int64(lane))
    pool.tally[slot, HELD] = held


@inlined
def _set_reach(coding: Coding, block: Block, pool: Pool, slot: int) -> None:
    block.terms[slot, REACH] = (pool.limit[slot] / coding.unit + block.errors[slot, 0]) / coding.shrink * (1.0 + 1e-6)


@inlined
def _count_previews(panels: Panels, answer: Answer) -> int:
    """The first panels, which are met once beforehand, for a limit that spares most of their rows an offer."""
    if answer.k > _MOST_PREVIEWED or len(answer.allowed) or len(answer.limits):
        return 0
    return min(len(panels.words), 1 + _PREVIEW_WORDS // (12 + panels.words.shape[1]))


@routine
def _limit_by_minima(
    coding: Coding, panels: Panels, n_previews: int, block: Block, size: int, pool: Pool, k: int
) -> None:
    """Each lane's least distance is that of another row, so k of those bound the k-th."""
    errors = excesses = splat(0.0)
    for panel in range(n_previews):
        for lane in range(0, PANEL, WIDTH):
            errors = maximum(load(panels.terms[panel, REACH], lane), errors)
            excesses = maximum(load(panels.excess[panel], lane), excesses)
    for slot in range(size):
        for lane in range(0, PANEL, WIDTH):
            store(pool.spare_distances, lane, maximum(load(block.minima[slot], lane), splat(0.0)))
        kth = bound_kth(pool.spare_distances, PANEL, k)
        pool.limit[slot] = (
            _bounds(coding, kth, block.errors[slot, 0] + largest(errors), block.errors[slot, 1] + largest(excesses))[1]
            * SLACK
        )
        pool.tally[slot, DUE] = k + k // 2 + 8
        _set_reach(coding, block, pool, slot)


@kernel
def scan(
    geometry: Geometry,
    rows: Rows,
    queries: Rows,
    coding: Coding,
    panels: Panels,
    block: Block,
    pool: Pool,
    answer: Answer,
    budget: int,
    stop: Array,
) -> int:
    """Answer each query, or give it up once it has verified `budget` rows. Returns the rows verified."""
    n_words, n_queries, verified = panels.words.shape[1], len(answer.counts), 0
    n_previews = _count_previews(panels, answer)
    for base in range(0, n_queries, len(pool.limit)):
        size = min(len(pool.limit), n_queries - base)
        for slot in range(len(block.terms)):
            block.terms[slot, REACH] = math.nan  # padding never passes
        for slot in range(size):
            open_slot(pool, slot, answer, base + slot)
            norm, step, error, excess, code_sum = encode(
                geometry, coding, queries, base + slot, TRUE, TRUE, block.codes, pool.vectors
            )
            for word in range(n_words):
                block.words[slot, word] = block.codes[word]
            block.terms[slot, SIZE], block.terms[slot, STEP] = norm, step
            unsigned_rows = coding.norm == EUCLIDEAN and coding.itemsize == 1
            block.biases[slot, BIAS] = -128 * np.int64(code_sum) if unsigned_rows else 0
            block.errors[slot, 0], block.errors[slot, 1] = error, excess
            if len(answer.limits):
                set_limit(geometry, queries, base + slot, pool, slot, answer)
            if not n_previews:
                _set_reach(coding, block, pool, slot)
            for lane in range(PANEL):
                block.minima[slot, lane] = math.inf

        height, active = (1 if size < 3 or coding.norm == MINKOWSKI else HEIGHT), size
        shape = coding.norm, coding.itemsize, height, n_words
        for visit in range(-n_previews, len(panels.words)):  # one loop, so that the tile is compiled once
            panel = visit + n_previews if visit < 0 else visit
            if stop[0] or not active:
                break
            if n_previews and not visit:
                _limit_by_minima(coding, panels, n_previews, block, size, pool, answer.k)
            words, terms = panels.words[panel], panels.terms[panel]
            top = 0
            while top < size:
                arrays = block.words[top], block.terms[top], words, terms, block.distances, block.masks
                hits = compare(geometry, shape, arrays, coding.p)
                if visit < 0 and terms[REACH, PANEL - 1] >= 0:  # padding repeats a row
                    for line in range(min(height, size - top)):
                        lower_to(block.minima[top + line], block.distances[line])
                while hits:
                    line = lowest_bit(hits)
                    hits &= hits - 1
                    slot = top + line
                    _offer(coding, panels, panel, block, line, pool, slot, answer.allowed)
                    if pool.tally[slot, HELD] < pool.tally[slot, DUE]:
                        continue
                    if settle(pool, slot, answer):
                        verify(geometry, rows, queries, base + slot, pool, slot, answer)
                    _set_reach(coding, block, pool, slot)
                    if pool.tally[slot, VERIFIED] > budget:
                        block.terms[slot, REACH], answer.counts[base + slot] = math.nan, GAVE_UP
                        active -= 1
                top += height

        for slot in range(size):
            if answer.counts[base + slot] != GAVE_UP and not stop[0]:
                conclude(geometry, rows, queries, base + slot, pool, slot, answer)
            verified += pool.tally[slot, VERIFIED]
    return verified
