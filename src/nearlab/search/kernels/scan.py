"""Brute force: filter every row on its codes, and verify the few that could be neighbours."""

import math
from typing import NamedTuple

import numpy as np

from nearlab.search.kernels.codes import Coding, Panels, encode
from nearlab.search.kernels.distance import Geometry, Rows
from nearlab.search.kernels.jit import TRUE, generic, inlined, kernel
from nearlab.search.kernels.lanes import lowest_bit
from nearlab.search.kernels.selection import (
    DUE,
    GAVE_UP,
    HELD,
    VERIFIED,
    Answer,
    Pool,
    conclude,
    is_allowed,
    open_slot,
    set_limit,
    settle,
    verify,
)
from nearlab.search.kernels.tile import BIAS, EUCLIDEAN, HEIGHT, MINKOWSKI, REACH, SIZE, STEP, compare_tile
from nearlab.typing import Array


class Block(NamedTuple):
    """The coded queries in progress, padded to whole tiles, and the tile's outputs."""

    words: Array  # (slots, words) int32
    terms: Array  # (slots, 4) float32
    biases: Array  # the same memory as int32
    errors: Array  # (slots, 2) error and excess
    codes: Array  # scratch for `encode`
    distances: Array  # (HEIGHT, PANEL) float32
    masks: Array  # (HEIGHT,)


@generic
def compare(geometry: Geometry, shape: tuple[int, ...], arrays: tuple[Array, ...], p: float) -> int:
    return compare_tile(shape, arrays, p)


@inlined
def _offer(
    coding: Coding, panels: Panels, panel: int, block: Block, line: int, pool: Pool, slot: int, allowed: Array
) -> None:
    """Add the rows that passed the tile to a query's candidates, with the bounds of `codes.py`."""
    mask, held, first_row = block.masks[line], pool.tally[slot, HELD], panels.first_row[panel]
    distances, errors, excesses = block.distances[line], panels.terms[panel, REACH], panels.excess[panel]
    lower, upper, ids = pool.bounds[slot, 0], pool.bounds[slot, 1], pool.ids[slot]
    query_error, query_excess = block.errors[slot, 0], block.errors[slot, 1]
    while mask:
        lane, place = np.uint64(lowest_bit(mask)), np.uint64(held)
        mask &= mask - 1
        coded = max(np.float64(distances[lane]), 0.0)
        coded = math.sqrt(coded) if coding.norm == EUCLIDEAN else coded
        error = query_error + errors[lane]
        lower[place] = (coded * coding.shrink - error) * coding.unit
        upper[place] = (coded * coding.stretch + error) * coding.unit + (query_excess + excesses[lane]) * 1.000001
        ids[place] = first_row + np.int64(lane)
        held += is_allowed(allowed, first_row + np.int64(lane))
    pool.tally[slot, HELD] = held


@inlined
def _set_reach(coding: Coding, block: Block, pool: Pool, slot: int) -> None:
    block.terms[slot, REACH] = (pool.limit[slot] / coding.unit + block.errors[slot, 0]) / coding.shrink * (1.0 + 1e-6)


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
            _set_reach(coding, block, pool, slot)

        height, active = (1 if size < 3 or coding.norm == MINKOWSKI else HEIGHT), size
        shape = coding.norm, coding.itemsize, height, n_words
        for panel in range(len(panels.words)):
            if stop[0] or not active:
                break
            words, terms = panels.words[panel], panels.terms[panel]
            top = 0
            while top < size:
                arrays = block.words[top], block.terms[top], words, terms, block.distances, block.masks
                hits = compare(geometry, shape, arrays, coding.p)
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
