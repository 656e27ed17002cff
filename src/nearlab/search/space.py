"""The fitted rows under a metric: what every backend searches, and what verifies its candidates."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nearlab.search.answers import new_answer
from nearlab.search.arrays import Matrix, as_rows, check_matrix, new_scratch, padded, usual_width
from nearlab.search.coordinates import Coordinates, transformed
from nearlab.search.costs import Costs
from nearlab.search.duplicates import Duplicates, find_duplicates, has_many_duplicates
from nearlab.search.embedding import Embedding, by_unequal_values, embedded_like, joined, lengths_of, plain_embedding
from nearlab.search.kernels import codes, distance, selection, tile
from nearlab.search.kernels.bits import BitGeometry
from nearlab.search.kernels.distance import Geometry
from nearlab.search.kernels.selection import Answer, Pool
from nearlab.search.kernels.sparse import SparseGeometry
from nearlab.search.metrics import Metric
from nearlab.search.packing import Arrays, prefixed, under
from nearlab.search.row_checks import RowChecks
from nearlab.search.sparse_matrix import SparseMatrix
from nearlab.typing import Array

_SMALL_POOL = 2**16
_last = threading.local()
_BIT_NORMS = {distance.HAMMING: tile.HAMMING, distance.JACCARD: tile.JACCARD}


def _tile_norm(geometry: Geometry) -> int:
    if geometry.kind in _BIT_NORMS:
        return _BIT_NORMS[geometry.kind]
    if (p := geometry.p) > tile.LARGEST_POWER:
        return tile.CHEBYSHEV
    return {1.0: tile.MANHATTAN, 2.0: tile.EUCLIDEAN}.get(p, tile.MINKOWSKI)


def _distinct(matrix: Matrix, collapse: bool) -> tuple[Matrix, Duplicates | None]:
    if isinstance(matrix.values, SparseMatrix) or not (collapse and has_many_duplicates(matrix.values)):
        return matrix, None
    duplicates = find_duplicates(matrix.values)
    return matrix._replace(values=matrix.values[duplicates.first_rows]), duplicates


class Space:
    """Holds the distinct rows, `points`. Where duplicates are too few to matter, every row is a point."""

    def __init__(self, coordinates: Coordinates, embedding: Embedding, duplicates: Duplicates | None = None) -> None:
        self.coordinates, self.embedding, self.duplicates = coordinates, embedding, duplicates
        self.metric, self.giants = coordinates.metric, embedding.giants
        self.points, geometry, self.low, self.high = embedding[:4]
        self.is_sparse, self.are_bits = coordinates.is_sparse, geometry.kind in _BIT_NORMS and not coordinates.is_sparse
        self.geometry = (SparseGeometry if self.is_sparse else BitGeometry if self.are_bits else Geometry)(*geometry)
        self.rows, self.tile_norm = as_rows(self.points), _tile_norm(geometry)
        self.is_embedded = not (self.is_sparse or self.metric.counts_columns)  # its points have a place, as trees need
        columns, itemsize = usual_width(self.points), self.points.itemsize
        dims, norm = columns if self.is_sparse else geometry.dims, self.tile_norm
        self.costs = Costs(
            len(self), dims, columns, itemsize, norm, self.metric.relative_cost, geometry.kind == distance.UNEQUAL
        )
        self.checks: RowChecks | None = None  # if the points are those of a file

    @classmethod
    def fit(
        cls,
        matrix: Matrix,
        metric: Metric,
        threads: int,
        collapse: bool = True,
        names: Sequence[Any] = (),
        learn_from: Matrix | None = None,
    ) -> "Space":
        """A metric that learns does so from `matrix`, unless other rows are given."""
        fitted = transformed(matrix, metric, names, "X", threads)
        distinct, duplicates = _distinct(fitted, collapse)
        embedding = plain_embedding(distinct, metric.p)
        if metric.embed is not None:
            fitted = fitted if learn_from is None else transformed(learn_from, metric, names, "X", threads)
            embedding = metric.embed(embedding, fitted.values, threads)
        names = [name if type(name) is int else str(name) for name in names]
        is_sparse = isinstance(matrix.values, SparseMatrix)
        coordinates = Coordinates(
            metric, matrix.values.shape[1], names, embedding.projection, embedding.gain, is_sparse
        )
        return cls(coordinates, embedding, duplicates)

    def __reduce__(self) -> tuple[Any, ...]:
        return Space, (self.coordinates, self.embedding, self.duplicates)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def n_rows(self) -> int:
        return len(self.duplicates.point_of_row if self.duplicates else self.points)

    def check(self, points: Array | None = None) -> None:
        """Before some points, or all, are relied on: refuse a file in which they are damaged."""
        if self.checks is not None and not self.checks.are_done:
            self.checks.check(points)

    def values_of(self, rows: Array) -> Array:
        self.check(points := self.duplicates.point_of_row[rows] if self.duplicates else rows)
        return self.points[points]

    def subset(self, points: Array | slice) -> "Space":
        """Some of the points, renumbered, under the same geometry. It is for exact search."""
        self.check(None if isinstance(points, slice) else points)
        geometry = self.geometry
        if geometry.kind == distance.COSINE:
            geometry = geometry._replace(lengths=geometry.lengths[points])
        return Space(self.coordinates, Embedding(self.points[points], geometry, self.low, self.high))

    def unpacked(self) -> "Space":
        """Bits with a byte for each, so that Hamming distances reach rows of other values."""
        self.check()
        values = np.unpackbits(self.points, 1, self.coordinates.n_columns)
        embedding = by_unequal_values(plain_embedding(Matrix(values, 0.0, 1.0), self.metric.p))
        return Space(self.coordinates._replace(projection=None), embedding, self.duplicates)

    def like(self, values: Array, threads: int, collapse: bool = False) -> "Space":
        """Other rows, already in these coordinates, between which distances are the same."""
        distinct, duplicates = _distinct(check_matrix(values, "X", threads), collapse)
        return Space(self.coordinates, embedded_like(self.embedding, distinct, threads), duplicates)

    def extended(self, points: Array, threads: int) -> "Space | None":
        """`points` are these and further ones. None if those cannot be embedded without moving the others."""
        if (embedding := joined(self.embedding, points, threads)) is None:
            return None
        space = Space(
            self.coordinates, embedding, self.duplicates and self.duplicates.extended(len(points) - len(self))
        )
        space.location = self.location
        return space

    def stored(self) -> Arrays:
        """All but the points."""
        centre, spread = self.location
        own = {"low": self.low, "high": self.high, "giants": self.giants, "centre": centre, "spread": spread}
        arrays = self.coordinates.stored() | prefixed("geometry", self.geometry._asdict()) | prefixed("space", own)
        return arrays | (prefixed("duplicates", self.duplicates._asdict()) if self.duplicates else {})

    @classmethod
    def opened(cls, coordinates: Coordinates, points: Array, arrays: Arrays) -> "Space":
        own, geometry, twins = (
            under("space", arrays),
            Geometry(**under("geometry", arrays)),
            under("duplicates", arrays),
        )
        embedding = Embedding(points, geometry, own["low"], own["high"], giants=own["giants"])
        space = cls(coordinates, embedding, Duplicates(**twins) if twins else None)
        space.location = own["centre"], own["spread"]
        return space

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
        if self.geometry.kind == distance.SPHERE:
            return 2 * np.sin(distances / (2 * self.geometry.scale))
        return np.sqrt(2 * distances) if self.geometry.kind == distance.COSINE else distances

    @cached_property
    def location(self) -> tuple[Array, float]:
        """A robust centre of the embedded points, padded, and a typical point's largest deviation from it."""
        if not self.is_embedded:
            return np.zeros(padded(1)), 1.0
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


def distances_to(point: Array, others: Array, metric: Metric, fitted: Array, names: Sequence[Any] = ()) -> Array:
    """From each of `others` to one point, as an index on the rows `fitted` measures."""
    space = Space.fit(check_matrix(point[None], "X", 1), metric, 1, False, names, check_matrix(fitted, "X", 1))
    answer = new_answer(len(others), 1, 1)
    space.rerank(space.coordinates(others, "queries", 1), np.zeros((len(others), 1), np.int64), answer)
    return answer.distances[:, 0]
