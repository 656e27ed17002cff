"""The fitted rows under a metric: what every backend searches, and what verifies its candidates."""

import threading
import zlib
from functools import cached_property

import numpy as np

from nearlab.errors import InputError
from nearlab.search.arrays import LARGEST_VALUE, Matrix, as_rows, check_matrix, padded
from nearlab.search.covariance import given_whitening, whitening
from nearlab.search.duplicates import Duplicates, find_duplicates, has_many_duplicates
from nearlab.search.kernels import codes, distance, selection
from nearlab.search.kernels.distance import Geometry
from nearlab.search.kernels.selection import Answer, Pool
from nearlab.search.metrics import Metric, Projection, Stretch, row_blocks
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

# Whitening each difference costs columns² a candidate. Wider rows are whitened once, in float64.
WIDEST_WHITENED_DIFFERENCE = 32
_SMALL_POOL = 2**16
_last = threading.local()
_NOTHING, _NO_MATRIX = np.empty(0), np.empty((0, 0, 0))


def new_answer(n_queries: int, k: int, width: int) -> Answer:
    shape = n_queries, width
    return Answer(k, np.empty(shape), np.empty(shape, np.int64), np.empty(n_queries, np.int64))


def part_of(answer: Answer, start: int, stop: int) -> Answer:
    if stop - start == len(answer.counts):
        return answer
    return Answer(answer.k, answer.distances[start:stop], answer.ids[start:stop], answer.counts[start:stop])


def fill_in(answer: Answer, queries: Array, part: Answer) -> None:
    answer.distances[queries], answer.ids[queries], answer.counts[queries] = part[1:]


class Space:
    """Holds the distinct rows, `points`. Where duplicates are too few to matter, every row is a point."""

    def __init__(self, matrix: Matrix, metric: Metric, threads: int, collapse: bool = True) -> None:
        values = matrix.values
        self.metric, self.low, self.high = metric, matrix.low, matrix.high
        self.duplicates: Duplicates | None = None
        self.projection: Projection | Stretch | None = None  # from the given values to `points`
        self.dtype, self._gain = values.dtype, 0.0
        if collapse and has_many_duplicates(values):
            self.duplicates = find_duplicates(values)
            values = values[self.duplicates.first_rows]
        self.geometry = Geometry(distance.NORM, metric.p, values.shape[1], _NOTHING, _NOTHING, _NO_MATRIX)
        self.points = values
        if metric.name == "cosine":
            self._measure_lengths(threads)
        elif metric.column_weights is not None or metric.inverse_covariance is not None:
            self._map_as_given(threads)
        elif metric.name == "mahalanobis":
            self._whiten(matrix.values, threads)
        self.rows = as_rows(self.points)

    def _measure_lengths(self, threads: int) -> None:
        lengths, rows = np.empty(len(self.points)), as_rows(self.points)
        in_pieces(
            lambda start, stop: distance.measure_lengths(rows, start, stop, lengths, self.scratch()),
            len(lengths),
            len(lengths) * (5e-9 + rows.dims * 2e-10),
            threads,
        )
        dims = rows.dims + int(lengths.min() < distance.SHORTEST)
        self.geometry = self.geometry._replace(kind=distance.COSINE, dims=dims, lengths=lengths)
        self.low, self.high = -1.0, 1.0

    def _whiten(self, all_rows: Array, threads: int) -> None:
        mean, matrix = whitening(all_rows, threads)
        projection = Projection(mean, matrix)
        self.geometry = self.geometry._replace(dims=matrix.shape[1])
        self.high = 2.0 * float(np.sqrt(len(all_rows)))  # no row is farther from the mean than √n
        self.low = -self.high
        self._gain = float(np.abs(matrix).sum(axis=0).max())
        if len(mean) > WIDEST_WHITENED_DIFFERENCE:
            self._project(projection, threads)
        else:
            self.geometry = self.geometry._replace(
                kind=distance.WHITENED,
                lengths=np.abs(matrix).sum(axis=1),
                centre=projection.centre,
                whitening=projection.blocks,
            )

    def _map_as_given(self, threads: int) -> None:
        _, p, weights, inverse_covariance = self.metric
        given: Array = inverse_covariance if weights is None else weights  # type: ignore[assignment]
        if len(given) != self.geometry.dims:
            raise InputError(f"metric_params is for {len(given)} columns, but the rows have {self.geometry.dims}.")
        # Around a value that the column really has, offsets such as timestamps cancel exactly.
        sample = self.points[:: 1 + len(self.points) // 256]
        centre = np.percentile(sample, 50, axis=0, method="lower").astype(np.float64)
        if weights is None:
            matrix = given_whitening(given)
            self._project(Projection(centre, matrix), threads)
        else:
            matrix = np.where(weights > 0, weights ** (1 / p), 0.0)[None]
            self._project(Stretch(centre, matrix[0]), threads)
        self._gain = float(np.abs(matrix).sum(axis=0).max())
        _, self.low, self.high = check_matrix(self.points, "X under metric_params", threads)

    def _project(self, projection: Projection | Stretch, threads: int) -> None:
        self.checksum = self.checksum  # now, since a product's last bits differ between CPUs
        self.projection, self.points = projection, projection(self.points, threads)

    @cached_property
    def checksum(self) -> int:
        """Of the rows as they were given."""
        checksum = zlib.crc32(str(self.points.shape).encode())
        for block in row_blocks(self.points):
            checksum = zlib.crc32(self.points[block].data, checksum)
        return zlib.crc32(self.duplicates.point_of_row.data, checksum) if self.duplicates else checksum

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "rows"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.rows = as_rows(self.points)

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
        values, low, high = check_matrix(queries, "queries", threads)
        if values.shape[1] != columns:
            raise InputError(f"queries have {values.shape[1]} columns, but the index was fitted on {columns}.")
        if max(-low, high) * self._gain > LARGEST_VALUE:
            raise InputError("A query lies too far from the fitted rows for its distance to fit a float64.")
        return values if self.projection is None or not len(values) else self.projection(values, threads)

    def as_rows(self, distances: Array, points: Array, k: int) -> tuple[Array, Array]:
        """The k nearest rows, from the nearest points."""
        return (distances, points) if self.duplicates is None else self.duplicates.nearest_rows(distances, points, k)

    def scratch(self) -> Array:
        return np.empty((3, padded(self.points.shape[1] + 1)))

    def new_pool(self, slots: int, capacity: int) -> Pool:
        """A thread reuses its last small pool: making one costs as much as searching for one query."""
        size = slots, capacity, self.rows.dims
        if getattr(_last, "size", None) == size:
            return _last.pool
        pool = Pool(
            np.empty((slots, 2, capacity)),
            np.empty((slots, capacity), np.int32),
            np.empty((slots, 3), np.int64),
            np.empty(slots),
            np.empty(capacity),
            np.empty(capacity, np.int32),
            self.scratch(),
        )
        if slots * capacity + self.rows.dims <= _SMALL_POOL:
            _last.size, _last.pool = size, pool
        return pool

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

    def verify_seconds(self) -> float:
        """The rough cost of measuring one candidate."""
        each = 1.5e-8 if self.metric.name == "minkowski" else 6e-11 + 6e-11 * self.rows.itemsize
        return 1.5e-8 + self.rows.dims * each
