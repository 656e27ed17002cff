"""Keeping a search's neighbours compactly, so that they can vote again without another search.

Only the points are kept. Measuring them again costs little, and their distances would take four times the room.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from nearlab.search.answers import new_answer, part_of
from nearlab.search.bits import NotBitsError
from nearlab.search.index import Neighborhoods
from nearlab.search.space import Space
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

_BLOCK_CELLS = 2**21


class FoundPoints(NamedTuple):
    queries: Array  # in the order in which they were answered
    counts: Array
    points: Array  # those of each query in turn


def keeping(blocks: Iterable[Neighborhoods], kept: list[FoundPoints]) -> Iterator[Neighborhoods]:
    """Pass the blocks on, and add the points of each to `kept`."""
    for block in blocks:
        points = block.points[np.arange(block.points.shape[1]) < block.counts[:, None]]
        kept.append(
            FoundPoints(*(a.astype(np.min_scalar_type(a.max())) for a in (block.queries, block.counts, points)))
        )
        yield block


def replay(space: Space, queries: Array, found: FoundPoints, k: int, threads: int) -> Iterator[Neighborhoods]:
    """The neighbourhoods of the k nearest points, from those that a search at least as deep has found."""
    try:
        values = space.coordinates(queries, "queries", threads)
    except NotBitsError:
        values = (space := space.unpacked()).coordinates(queries, "queries", threads)
    counts = found.counts.astype(np.int64)
    starts, magnitudes = np.cumsum(counts) - counts, np.frexp(counts)[1]
    for magnitude in np.unique(magnitudes):  # so that a few large ties do not widen every line
        lines = np.flatnonzero(magnitudes == magnitude)
        for block in np.array_split(lines, 1 + (len(lines) << magnitude) // _BLOCK_CELLS):
            if not len(block):
                continue
            places = np.arange(counts[block].max())
            points = found.points.take(starts[block, None] + places, mode="clip").astype(np.int64)
            positions = found.queries[block].astype(np.int64)
            proposed = np.where(places < counts[block, None], points, -1)
            yield Neighborhoods(positions, *_measured(space, values[positions], proposed, min(k, len(space)), threads))


def _measured(space: Space, queries: Array, proposed: Array, k: int, threads: int) -> tuple[Array, ...]:
    answer = new_answer(len(queries), k, proposed.shape[1])

    def measure(start: int, stop: int) -> None:
        space.rerank(queries[start:stop], proposed[start:stop], part_of(answer, start, stop))

    in_pieces(measure, len(queries), proposed.size * space.costs.verify, threads)
    return answer.found
