"""Exact search of sparse rows, through an inverted index."""

import threading

import numpy as np
from scipy.sparse import csr_array

from nearlab.search import costs
from nearlab.search.answers import part_of
from nearlab.search.arrays import as_rows, padded
from nearlab.search.kernels import distance
from nearlab.search.kernels.selection import Answer, pool_capacity
from nearlab.search.kernels.sparse import UNTOUCHED, Postings, search_postings
from nearlab.search.space import Space
from nearlab.search.sparse_matrix import SparseMatrix
from nearlab.search.threads import in_pieces
from nearlab.typing import Array


def _values_and_sizes(points: SparseMatrix, geometry: distance.Geometry) -> tuple[Array, Array]:
    """As the table in `kernels/sparse.py` has them."""
    values = points.values
    sizes: Array = np.zeros(len(points))
    if geometry.kind == distance.COSINE:
        values = values / np.repeat(
            np.where(geometry.lengths < distance.SHORTEST, np.inf, geometry.lengths), points.counts
        )
    elif geometry.kind == distance.NORM:
        sizes = np.bincount(points.owners, np.abs(values) ** geometry.p, len(points))
    elif geometry.kind != distance.PRODUCT:
        values, sizes = values if geometry.kind == distance.HAMMING else np.ones(len(values)), points.counts
    return values, sizes


class InvertedIndex:
    def __init__(self, space: Space) -> None:
        self.space, points, self._kept = space, space.points, threading.local()
        assert isinstance(points, SparseMatrix)
        if points.shape[1] > len(points.columns):  # memory must not grow with columns that no row has
            columns, numbers = np.unique(points.columns, return_inverse=True)
        else:
            columns, numbers = np.arange(points.shape[1], dtype=np.int32), points.columns
        values, sizes = _values_and_sizes(points, space.geometry)
        lists = csr_array((values, numbers, points.starts), (len(points), max(len(columns), 1))).tocsc()
        padded_sizes = np.full(padded(len(points)), np.nan)  # padding never passes
        padded_sizes[: len(points)] = sizes
        listed = lists.indptr.astype(np.int64), lists.indices.astype(np.int32, copy=False), lists.data
        by_size = (
            np.argsort(sizes) if space.geometry.kind in (distance.NORM, distance.HAMMING) else np.arange(len(sizes))
        )
        self.postings = Postings(columns, *listed, padded_sizes, by_size, int(points.counts.max()))
        self._query_seconds = costs.sparse_query_seconds(np.diff(lists.indptr), len(points))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.postings[:6])

    def search(self, queries: Array, answer: Answer, threads: int) -> None:
        space, stop = self.space, np.zeros(1, np.uint8)

        def work(start: int, end: int) -> None:
            if not hasattr(self._kept, "overlaps"):  # making them takes longer than a query of rare columns
                self._kept.overlaps = np.full(len(self.postings.sizes), UNTOUCHED)
            pool, rows = space.new_pool(1, pool_capacity(answer.ids.shape[1])), as_rows(queries[start:end])
            own = pool, part_of(answer, start, end), self._kept.overlaps, stop
            search_postings(space.geometry, space.rows, rows, self.postings, *own)

        in_pieces(work, len(queries), len(queries) * self._query_seconds, threads, stop=stop)
