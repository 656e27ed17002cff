"""Exact search whose queries are the fitted rows themselves, as in a neighbour graph or leave-one-out."""

import threading

import numpy as np
from scipy.sparse import csr_array

from nearlab.search.answers import part_of
from nearlab.search.kernels import distance, tile
from nearlab.search.kernels.mutual import Ranked, find_pairs
from nearlab.search.kernels.selection import GAVE_UP, Answer
from nearlab.search.scan import slots_for
from nearlab.search.sieve import Sieve, sketch_panels
from nearlab.search.space import Space
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

_ROOM, _VERIFIED_AT_ONCE = 6, 2000  # candidates for each place of an answer; and rows


def are_own_rows(space: Space, queries: Array, answer: Answer) -> bool:
    """And whether a row is embedded alike as a query, so that the bounds hold both ways."""
    is_symmetric = space.geometry.kind != distance.PRODUCT and space.geometry.dims <= space.rows.dims
    is_plain = is_symmetric and not (len(answer.allowed) or len(answer.limits)) and queries.shape == space.points.shape
    return is_plain and all(np.array_equal(queries[rows], space.points[rows]) for rows in (slice(8), slice(None)))


def _candidates(sieve: Sieve, answer: Answer, room: int, threads: int) -> csr_array | None:
    """None if rows tie in such numbers that listing them would cost more than it saves."""
    n_rows, slots = len(sieve.space), slots_for(answer, sieve.coded.words.shape[1])
    coded, limits = sieve.scout(sieve.space.points, answer, threads)
    order, ranks = np.argsort(limits).astype(np.int32), np.empty(n_rows, np.int32)
    ranks[order] = np.arange(n_rows)
    members = np.append(order, np.full(-n_rows % tile.PANEL, -1, np.int32)).reshape(-1, tile.PANEL)
    ranked = Ranked(
        sketch_panels(coded, members, threads), members, ranks, limits, np.full(n_rows, room), np.empty(0, bool)
    )
    ends, found = range(n_rows, 0, -slots), list[Array]()  # the longest first, so that threads end together
    overflowed = threading.Event()

    def work(start: int, stop: int) -> None:
        workspace, pairs = sieve.workspace(slots), np.empty((4 * slots * room + 2**12, 2), np.int32)
        for end in ends[start:stop]:
            block = order[max(end - slots, 0) : end]
            if overflowed.is_set() or (count := find_pairs(coded, ranked, block, workspace, pairs)) < 0:
                overflowed.set()
                return
            found.append(pairs[:count].copy())

    in_pieces(work, len(ends), n_rows * sieve.space.costs.scan(answer.k, tile.CODE_BYTES) / 3, threads)
    if overflowed.is_set():
        return None
    rows, others = np.concatenate(found).T
    return csr_array((np.ones(len(rows), bool), (rows, others)), (n_rows, n_rows))


def search_own_rows(sieve: Sieve, answer: Answer, threads: int) -> None:
    """A row with very many candidates is given up."""
    space, room = sieve.space, _ROOM * answer.k + 64
    if (candidates := _candidates(sieve, answer, room, threads)) is None:
        answer.counts.fill(GAVE_UP)
        return
    counts = np.diff(candidates.indptr)

    def verify(start: int, stop: int) -> None:
        for base in range(start, stop, _VERIFIED_AT_ONCE):
            rows = slice(base, end := min(base + _VERIFIED_AT_ONCE, stop))
            places = np.arange(min(counts[rows].max(), room))
            proposed = candidates.indices.take(candidates.indptr[rows, None] + places, mode="clip").astype(np.int64)
            proposed[places >= counts[rows, None]] = -1
            space.rerank(space.points[rows], proposed, part_of(answer, base, end))

    in_pieces(verify, len(space), candidates.nnz * space.costs.verify, threads)
    answer.counts[counts > room] = GAVE_UP
