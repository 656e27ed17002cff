"""All rows within a distance of each query."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from nearlab.errors import InputError
from nearlab.search.answers import new_answer
from nearlab.search.duplicates import Duplicates
from nearlab.search.sparse_matrix import spans
from nearlab.search.view import View
from nearlab.typing import Array

MOST_FOUND = 2**28  # 4 GB of distances and ids
_FIRST_QUERIES, _FIRST_WIDTH, _WIDER = 240, 2048, 8
_BLOCK_CELLS = 2**22


def _as_rows(duplicates: Duplicates, counts: Array, distances: Array, points: Array) -> tuple[Array, Array, Array]:
    """The same three flat arrays, for the rows that the points stand for."""
    sizes = np.diff(duplicates.starts)[points]
    owners, distances = np.repeat(np.repeat(np.arange(len(counts)), counts), sizes), np.repeat(distances, sizes)
    rows = duplicates.members[spans(duplicates.starts[points], sizes)]
    return np.bincount(owners, minlength=len(counts)), distances, rows[np.lexsort((rows, distances, owners))]


def within(view: View, queries: Array, radius: float, threads: int) -> Iterator[tuple[Array, Array, Array, Array]]:
    """In blocks of bounded size: positions of queries, how many rows each has, and their distances and rows in turn.

    It is a search for as many neighbours as there is room for, with the radius as its limit from the start.
    The first queries show how much room most need, and any that fills its room is searched again with more.
    """
    first, others = np.split(np.arange(len(queries)), [_FIRST_QUERIES])
    turns, n_found = deque([(first, _FIRST_WIDTH)]), 0
    while turns:
        pending, width = turns.popleft()
        width, unfinished = min(width, max(view.n_points, 1)), [pending[:0]]
        for start in range(0, len(pending), step := max(_BLOCK_CELLS // width, 1)):
            block = pending[start : start + step]
            answer = new_answer(len(block), width, width)._replace(limits=np.full(len(block), radius))
            view.search(None, queries[block], answer, threads)
            if pending is first:
                turns.append((others, 2 * int(np.quantile(answer.counts, 0.97)) + 32))
            is_whole = (answer.counts < width) | (width == view.n_points)
            unfinished.append(block[~is_whole])
            places = spans(np.flatnonzero(is_whole) * width, counts := answer.counts[is_whole])
            found = counts, answer.distances.take(places), answer.ids.take(places)
            n_found += np.diff(view.duplicates.starts)[found[2]].sum() if view.duplicates else len(places)
            if n_found + width * sum(map(len, unfinished)) > MOST_FOUND:
                cause = f"More than {MOST_FOUND:,} rows lie within {radius:g} of these queries, in all."
                raise InputError(cause, "give a smaller radius", "fewer queries at a time")
            yield block[is_whole], *(_as_rows(view.duplicates, *found) if view.duplicates else found)
        if len(pending := np.concatenate(unfinished)):
            turns.append((pending, _WIDER * width))
