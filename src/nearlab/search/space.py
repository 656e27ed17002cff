"""The fitted rows under a metric: what every backend searches, and what verifies its candidates."""

import threading
import zlib
from functools import cached_property

import numpy as np

from nearlab.errors import InputError
from nearlab.search.arrays import LARGEST_VALUE, Matrix, as_rows, check_matrix, new_scratch, padded, row_blocks
from nearlab.search.costs import Costs
from nearlab.search.duplicates import Duplicates, find_duplicates, has_many_duplicates
from nearlab.search.embedding import lengths_of, plain_embedding
from nearlab.search.kernels import codes, distance, selection, tile
from nearlab.search.kernels.selection import Answer, Pool
from nearlab.search.metrics import Metric
from nearlab.typing import Array

_SMALL_POOL = 2**16
_last = threading.local()


def new_answer(n_queries: int, k: int, width: int) -> Answer:
    shape = n_queries, width
    return Answer(k, np.empty(shape), np.empty(shape, np.int64), np.empty(n_queries, np.int64))


def part_of(answer: Answer, start: int, stop: int) -> Answer:
    if stop - start == len(answer.counts):
        return answer
    return Answer(answer.k, *(array[start:stop] for array in answer.found), answer.allowed, answer.limits[start:stop])


def blank_like(answer: Answer, queries: Array | slice) -> Answer:
    """Another answer to the same question, for some of the queries."""
    blank = new_answer(len(answer.counts[queries]), answer.k, answer.ids.shape[1])
    limits = answer.limits[queries] if len(answer.limits) else answer.limits
    return Answer(answer.k, *blank.found, answer.allowed, limits)


def fill_in(answer: Answer, queries: Array, part: Answer) -> None:
    answer.distances[queries], answer.ids[queries], answer.counts[queries] = part.found


def _tile_norm(p: float) -> int:
    if p > tile.LARGEST_POWER:
        return tile.CHEBYSHEV
    return {1.0: tile.MANHATTAN, 2.0: tile.EUCLIDEAN}.get(p, tile.MINKOWSKI)


def _checksum(values: Array, duplicates: Duplicates | None) -> int:
    checksum = zlib.crc32(str(values.shape).encode())
    for block in row_blocks(values):
        checksum = zlib.crc32(values[block].data, checksum)
    return zlib.crc32(duplicates.point_of_row.data, checksum) if duplicates else checksum


def _transformed(matrix: Matrix, metric: Metric, name: str, threads: int) -> Matrix:
    if metric.transform is None:
        return matrix
    return check_matrix(metric.transform(matrix.values.astype(np.float64)), f"{name} under {metric.name}", threads)


class Space:
    """Holds the distinct rows, `points`. Where duplicates are too few to matter, every row is a point."""

    def __init__(
        self, matrix: Matrix, metric: Metric, threads: int, collapse: bool = True, learn_from: Matrix | None = None
    ) -> None:
        """A metric that learns does so from `matrix`, unless other rows are given."""
        self.metric, self.dtype = metric, matrix.values.dtype
        fitted = distinct = _transformed(matrix, metric, "X", threads)
        self.duplicates: Duplicates | None = None
        if collapse and has_many_duplicates(fitted.values):
            self.duplicates = find_duplicates(fitted.values)
            distinct = fitted._replace(values=fitted.values[self.duplicates.first_rows])
        embedding = plain_embedding(distinct, metric.p)
        if metric.embed is not None:
            fitted = fitted if learn_from is None else _transformed(learn_from, metric, "X", threads)
            embedding = metric.embed(embedding, fitted.values, threads)
        self.points, self.geometry, self.low, self.high, self.projection, self._gain, self.giants = embedding
        if metric.transform or self.projection:  # now, since the last bits of computed points differ between CPUs
            self.checksum = _checksum(matrix.values, None)
        self._derive()

    def _derive(self) -> None:
        """What is not pickled."""
        self.rows, self.tile_norm = as_rows(self.points), _tile_norm(self.geometry.p)
        _, itemsize, columns = self.rows
        self.costs = Costs(len(self), self.geometry.dims, columns, itemsize, self.tile_norm, self.metric.relative_cost)

    @cached_property
    def checksum(self) -> int:
        """Of the rows as they were given."""
        return _checksum(self.points, self.duplicates)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("rows", "tile_norm", "costs")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._derive()

    def __len__(self) -> int:
        return len(self.points)

    def subset(self, points: Array) -> "Space":
        """Some of the points, renumbered, under the same geometry."""
        geometry = self.geometry
        if geometry.kind == distance.COSINE:
            geometry = geometry._replace(lengths=geometry.lengths[points])
        part = object.__new__(Space)
        part.__setstate__({**vars(self), "points": self.points[points], "geometry": geometry, "duplicates": None})
        return part

    def check_queries(self, queries: object, columns: int, threads: int) -> Array:
        """Validated queries, in the coordinates of `points`."""
        matrix = check_matrix(queries, "queries", threads)
        if matrix.values.shape[1] != columns:
            raise InputError(f"queries have {matrix.values.shape[1]} columns, but the index was fitted on {columns}.")
        values, low, high = _transformed(matrix, self.metric, "queries", threads)
        if max(-low, high) * self._gain > LARGEST_VALUE:
            raise InputError("A query lies too far from the fitted rows for its distance to fit a float64.")
        return values if self.projection is None or not len(values) else self.projection(values, threads)

    def as_rows(self, distances: Array, points: Array, k: int) -> tuple[Array, Array]:
        """The k nearest rows, from the nearest points."""
        return (distances, points) if self.duplicates is None else self.duplicates.nearest_rows(distances, points, k)

    def scratch(self) -> Array:
        return new_scratch(self.rows.dims)

    def new_pool(self, slots: int, capacity: int) -> Pool:
        """A thread reuses its last small pool: making one costs as much as searching for one query."""
        size = slots, capacity, self.rows.dims
        if getattr(_last, "size", None) == size:
            return _last.pool
        pool = self.make_pool(slots, capacity)
        if slots * capacity + self.rows.dims <= _SMALL_POOL:
            _last.size, _last.pool = size, pool
        return pool

    def make_pool(self, slots: int, capacity: int) -> Pool:
        return Pool(
            np.empty((slots, 2, capacity)),
            np.empty((slots, capacity), np.int32),
            np.empty((slots, 3), np.int64),
            np.empty(slots),
            np.empty(capacity),
            np.empty(capacity, np.int32),
            self.scratch(),
        )

    def embedded_distances(self, distances: Array, queries: Array) -> Array:
        """True (queries, places) distances as the norm between embedded points."""
        if self.geometry.kind == distance.PRODUCT:
            most = np.maximum(lengths_of(queries, 1) * self.geometry.longest, distance.LEAST_PRODUCT)
            return np.sqrt(np.maximum(2 + 2 * distances / most[:, None], 0))
        return np.sqrt(2 * distances) if self.geometry.kind == distance.COSINE else distances

    @cached_property
    def location(self) -> tuple[Array, float]:
        """A robust centre of the embedded points, padded, and a typical point's largest deviation from it."""
        centre = np.zeros(padded(self.geometry.dims))
        sample = np.empty((codes.SAMPLE, len(centre)))
        spread = codes.locate(self.geometry, self.rows, centre, sample, self.scratch())
        return centre, max(spread or self.high - self.low, 1e-290)

    def as_float32(self, values: Array, is_query: bool) -> Array:
        """Embedded points for a float32 library, centred and brought to unit scale before the cast."""
        out = np.empty((len(values), self.geometry.dims), np.float32)
        centre, spread = self.location
        distance.embed_as_float32(self.geometry, as_rows(values), is_query, centre, 1 / spread, out, self.scratch())
        return out

    def rerank(self, queries: Array, proposed: Array, answer: Answer) -> None:
        """Fill `answer` from proposed points. A query with fewer than k distinct valid ones stays short."""
        count = proposed.shape[1]
        pool, seen = self.new_pool(1, count + 32), np.empty(1 << (2 * count).bit_length(), np.int32)
        selection.rerank(self.geometry, self.rows, as_rows(queries), proposed, pool, answer, seen)


def distances_to(point: Array, others: Array, metric: Metric, fitted: Array) -> Array:
    """From each of `others` to one point, as an index on the rows `fitted` measures."""
    space = Space(check_matrix(point[None], "X", 1), metric, 1, False, check_matrix(fitted, "X", 1))
    answer = new_answer(len(others), 1, 1)
    space.rerank(space.check_queries(others, len(point), 1), np.zeros((len(others), 1), np.int64), answer)
    return answer.distances[:, 0]
