"""Brute force on integer codes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nearlab.search import costs
from nearlab.search.answers import blank_like, new_answer, part_of
from nearlab.search.arrays import aligned, as_rows, padded
from nearlab.search.kernels import tile
from nearlab.search.kernels.codes import GROUP, Coding, Panels, encode_panels
from nearlab.search.kernels.distance import Rows
from nearlab.search.kernels.jit import bound
from nearlab.search.kernels.scan import Block, scan
from nearlab.search.kernels.selection import GAVE_UP, Answer, Pool, pool_capacity
from nearlab.search.space import Space
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

_BLOCK_BYTES = 400_000  # the queries in progress share the L2 cache with one panel
_MOST_SLOTS = 240
_USUAL_WITHIN_LIMITS, _POOLED_PLACES = 16, 2**19  # places that such an answer fills; those of all slots
_BLUR_SAMPLE = 48
_UNLIMITED = 2**62


def code_sizes(space: Space) -> list[int]:
    """The bytes a code may take here, coarsest first."""
    sizes = [size for size in (1, 2) if tile.has_product(space.tile_norm, size)]
    return sizes if space.is_embedded else sizes[-1:]


def coarse_blur(space: Space) -> float:
    """How far 8-bit codes blur a distance, in deviations of the distances from one row to a few others."""
    size, dims = min(len(space) - 1, _BLUR_SAMPLE), space.geometry.dims
    others, answer = 1 + np.arange(size)[None] * (len(space) - 1) // size, new_answer(1, size, size)
    space.rerank(space.points[:1], others, answer)
    distances = space.embedded_distances(answer.distances, space.points[:1])[0]
    deviation = (distances[5 * size // 6] - distances[size // 6]) / 2
    return space.location[1] / 127 * math.sqrt(dims / 12) / max(float(deviation), 1e-300)


def choose_coding(space: Space, itemsize: int) -> Coding:
    (centre, spread), p, dims = space.location, space.geometry.p, space.geometry.dims
    norm = space.tile_norm
    if space.are_bits:
        return Coding(norm, itemsize, p, centre, 1 / space.geometry.scale, 0.0, 1.0, 1.0, 1.0, 1.0)
    if norm == tile.EUCLIDEAN:  # each point has its own step, so the box only keeps float32 finite
        return Coding(norm, itemsize, p, centre, spread, -1e12, 1e12, 1.0, 1.0, 127.0 if itemsize == 1 else 32767.0)
    top = 255 if itemsize == 1 else min(32767, (2**31 - 1) // dims)
    half, origin = spread * (3 if itemsize == 1 else 100), np.zeros_like(centre)
    if 0 < space.high - space.low <= 2 * half:
        half, origin[:dims] = (space.high - space.low) / 2, space.low
    else:  # outliers are clipped, not left to coarsen the grid
        origin[:dims] = centre[:dims] - half
    error = tile.POWER_ERROR + dims * 2.0**-23 if norm == tile.MINKOWSKI else 0.0
    stretch = dims ** (1 / p) if norm == tile.CHEBYSHEV else 1.0  # ‖x‖∞ ≤ ‖x‖ₚ ≤ d^(1/p)·‖x‖∞
    unit = max(2 * half / top, 1e-300)
    return Coding(norm, itemsize, p, origin, unit, 0.0, float(top), 1 / (1 + error), stretch * (1 + error), float(top))


def encoded_panels(space: Space, coding: Coding, threads: int, shuffled: bool = False) -> Panels:
    n_panels, n_words = -(-len(space) // tile.PANEL), -(-space.geometry.dims * coding.itemsize // 4)
    # In file order, sorted data would tighten a scan's limit one row at a time, and all would pass it.
    stride = round(n_panels * 0.618) if shuffled else 1
    while math.gcd(stride, n_panels) != 1:
        stride += 1
    panels = Panels(
        aligned((n_panels, n_words, tile.PANEL), np.int32),
        aligned((n_panels, 3, tile.PANEL), np.float32),
        np.empty((n_panels, tile.PANEL)),
        np.arange(0, n_panels * stride, stride) % n_panels * tile.PANEL,
    )

    def encode(start: int, stop: int) -> None:
        scratch = np.empty((GROUP, padded(n_words) | 16), np.int32), space.scratch()
        encode_panels(space.geometry, coding, space.rows, panels, start, stop, *scratch)

    in_pieces(encode, n_panels, space.costs.encode, threads)
    return panels


def slots_for(answer: Answer, n_words: int) -> int:
    """How many queries to have in progress."""
    width = answer.ids.shape[1]
    usual = min(width, _USUAL_WITHIN_LIMITS) if len(answer.limits) else width
    tiles = min(_MOST_SLOTS, _BLOCK_BYTES // (4 * n_words + 24 * usual)) // tile.HEIGHT
    return max(min(tiles, _POOLED_PLACES // (width * tile.HEIGHT)), 4 if width < 10_000 else 1) * tile.HEIGHT


class Scan:
    """Every point's codes, in panels. With `may_give_up`, finer codes stand behind these."""

    def __init__(self, space: Space, itemsize: int, may_give_up: bool, threads: int) -> None:
        self.space, self.may_give_up = space, may_give_up
        self.coding = choose_coding(space, itemsize)
        self.panels = encoded_panels(space, self.coding, threads, shuffled=True)
        self.n_words = self.panels.words.shape[1]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.panels)

    def _arguments(
        self,
        queries: Rows,
        panels: Panels,
        answer: Answer,
        slots: int,
        stop: Array,
        new_pool: Callable[[int, int], Pool],
    ) -> tuple[Any, ...]:
        n_queries = len(answer.counts)
        slots = -(-n_queries // -(-n_queries // slots))
        lines = -(-slots // tile.HEIGHT) * tile.HEIGHT
        terms = np.zeros((lines, 4), np.float32)
        block = Block(
            np.zeros((lines, self.n_words), np.int32),
            terms,
            terms.view(np.int32),
            np.empty((lines, 2)),
            np.empty(padded(self.n_words), np.int32),
            np.empty((tile.HEIGHT, tile.PANEL), np.float32),
            np.empty(tile.HEIGHT, np.int64),
            np.empty((lines, tile.PANEL), np.float32),
        )
        space, capacity = self.space, pool_capacity(answer.ids.shape[1])
        pool = new_pool(min(lines, n_queries), capacity)
        affordable = len(panels.words) * tile.PANEL // costs.ROWS_SCANNED_PER_VERIFIED
        budget = affordable + capacity // 2 if self.may_give_up else _UNLIMITED
        return space.geometry, space.rows, queries, self.coding, panels, block, pool, answer, budget, stop

    def _run(self, queries: Array, panels: Panels, answer: Answer, slots: int, stop: Array) -> int:
        arguments = self._arguments(as_rows(queries), panels, answer, slots, stop, self.space.new_pool)
        return scan(*arguments)

    def for_one(self, query: Rows, answer: Answer) -> Callable[[], object] | None:
        """A call that searches for whatever `query` then holds. None if threads should share the rows."""
        if self.panels.words.nbytes * costs.READ_CODE_BYTE > costs.WORTH_A_THREAD:
            return None
        return bound(scan, *self._arguments(query, self.panels, answer, 1, np.zeros(1, np.uint8), self.space.make_pool))

    def search(self, queries: Array, answer: Answer, threads: int) -> int:
        """Returns the rows verified."""
        stop, width = np.zeros(1, np.uint8), answer.ids.shape[1]
        slots = slots_for(answer, self.n_words)
        reading = self.panels.words.nbytes * costs.READ_CODE_BYTE
        seconds = len(queries) * self.space.costs.scan(answer.k, self.coding.itemsize) + reading
        few = len(queries) < 4 * tile.HEIGHT * threads and 64 * width * threads < len(self.space)
        if threads > 1 and few and reading > costs.WORTH_A_THREAD:
            return self._share_rows(queries, answer, seconds, threads, stop)

        def work(start: int, end: int) -> int:
            return self._run(queries[start:end], self.panels, part_of(answer, start, end), slots, stop)

        return sum(in_pieces(work, len(queries), seconds, threads, slots, stop))

    def _share_rows(self, queries: Array, answer: Answer, seconds: float, threads: int, stop: Array) -> int:
        """A few queries are limited by memory, so each thread reads a share of the rows."""
        n_panels = len(self.panels.words)

        def work(start: int, end: int) -> tuple[Answer, int]:
            share, panels = blank_like(answer, slice(None)), Panels(*(a[start:end] for a in self.panels))
            share.ids.fill(-1)
            return share, self._run(queries, panels, share, len(queries), stop)

        shares, verified = zip(*in_pieces(work, n_panels, seconds, threads, n_panels, stop), strict=True)
        self.space.rerank(queries, np.concatenate([share.ids for share in shares], axis=1), answer)
        for share in shares:
            answer.counts[share.counts == GAVE_UP] = GAVE_UP
        return int(max(verified))
