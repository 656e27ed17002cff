"""The ways to prepare rows, so that a metric becomes a plain norm between them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearlab.errors import InputError
from nearlab.search import costs
from nearlab.search.arrays import LARGEST_VALUE, Matrix, as_rows, check_matrix, new_scratch
from nearlab.search.bits import ANY_VALUES, PACKED_BYTES, ZEROS_AND_ONES, Packing, are_bits
from nearlab.search.covariance import given_whitening, whitening
from nearlab.search.kernels import distance
from nearlab.search.kernels.distance import Geometry
from nearlab.search.projection import Projection, Stretch
from nearlab.search.sparse_matrix import SparseMatrix
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

_NOTHING, _NO_MATRIX = np.empty(0), np.empty((0, 0, 0))
_LARGEST_FACTOR = 1e140  # of an inner product
_GIANTS = 32  # rows that may be measured for every query


class Embedding(NamedTuple):
    points: Array  # as they are stored and measured
    geometry: Geometry  # how kernels embed and measure them
    low: float  # of any embedded coordinate
    high: float
    projection: Projection | Stretch | Packing | None = None  # from a query to the coordinates of `points`
    gain: float = 0.0  # the most by which it can enlarge a query's values
    giants: Array = np.empty(0, np.int64)  # points that the embedding misplaces, so that every query must measure them


Embedder = Callable[[Embedding, Array, int], Embedding]  # (the plain embedding, all fitted rows, threads)


def plain_embedding(matrix: Matrix, p: float) -> Embedding:
    values, low, high = matrix
    return Embedding(values, Geometry(distance.NORM, p, values.shape[1], _NOTHING, _NOTHING, _NO_MATRIX), low, high)


def lengths_of(values: Array, threads: int) -> Array:
    lengths, rows = np.empty(len(values)), as_rows(values)
    in_pieces(
        lambda start, stop: distance.measure_lengths(rows, start, stop, lengths, new_scratch(rows.dims)),
        len(lengths),
        costs.lengths_seconds(len(lengths), rows.dims),
        threads,
    )
    return lengths


def by_angle(plain: Embedding, fitted: Array, threads: int) -> Embedding:
    """Unit vectors. The distance is 1 − cos."""
    lengths = lengths_of(plain.points, threads)
    dims = plain.geometry.dims + int(lengths.min() < distance.SHORTEST)
    return Embedding(plain.points, plain.geometry._replace(kind=distance.COSINE, dims=dims, lengths=lengths), -1.0, 1.0)


def by_product(plain: Embedding, fitted: Array, threads: int) -> Embedding:
    """Rows on a sphere of one more dimension. The distance is −q·x."""
    if max(-plain.low, plain.high) > _LARGEST_FACTOR:
        raise InputError(f"X has a value over {_LARGEST_FACTOR:g}, whose inner products would not fit a float64.")
    lengths, dims = lengths_of(plain.points, threads), plain.geometry.dims + 1
    longest = lengths.max()
    is_embedded = dims > costs.ALWAYS_THIN and not isinstance(plain.points, SparseMatrix)
    if len(lengths) > _GIANTS**2 and is_embedded:  # a few giants would crowd all others at the pole
        usual = np.partition(lengths, -_GIANTS)[-_GIANTS]
        longest = lengths[lengths <= 2 * usual].max()
    geometry = plain.geometry._replace(kind=distance.PRODUCT, dims=dims, longest=max(float(longest), distance.SHORTEST))
    giants = np.flatnonzero(lengths > geometry.longest)
    return Embedding(plain.points, geometry, -1.0, 1.0, None, LARGEST_VALUE / _LARGEST_FACTOR, giants)


def by_arc(radius: float, plain: Embedding, fitted: Array, threads: int) -> Embedding:
    """Places on a sphere. The distance is the great circle's."""
    return Embedding(plain.points, plain.geometry._replace(kind=distance.SPHERE, dims=3, scale=radius), -1.0, 1.0)


def by_differences(plain: Embedding, fitted: Array, threads: int, packed: bool = False) -> Embedding:
    """The share of the columns that differ."""
    _refuse_hashes(plain)
    geometry = plain.geometry._replace(kind=distance.HAMMING, scale=plain.geometry.dims * (8.0 if packed else 1.0))
    if packed or isinstance(fitted, SparseMatrix) or (are_bits(fitted) and are_bits(plain.points)):
        return _as_bits(plain.points, geometry, PACKED_BYTES if packed else ZEROS_AND_ONES, threads)
    return by_unequal_values(plain)


def by_unequal_values(plain: Embedding) -> Embedding:
    geometry = plain.geometry._replace(kind=distance.UNEQUAL, dims=1, scale=float(plain.geometry.dims))
    return Embedding(plain.points, geometry, -1.0, 1.0)


def _refuse_hashes(plain: Embedding) -> None:
    if max(-plain.low, plain.high) > 2**53:
        raise InputError(
            "X holds numbers beyond 2**53, whose last digits are lost.",
            'for the bits of hashes, pass X.view(np.uint8) with metric_params={"packed": True}',
        )


def by_overlap(plain: Embedding, fitted: Array, threads: int, packed: bool = False) -> Embedding:
    """Of the columns in which either row is not zero, the share in which one is."""
    _refuse_hashes(plain)
    geometry = plain.geometry._replace(kind=distance.JACCARD)
    return _as_bits(plain.points, geometry, PACKED_BYTES if packed else ANY_VALUES, threads)


def _as_bits(points: Array, geometry: Geometry, given: int, threads: int) -> Embedding:
    if isinstance(points, SparseMatrix):
        return Embedding(points, geometry, 0.0, 1.0)
    points = (packing := Packing(given))(points, threads)
    return Embedding(points, geometry._replace(dims=points.shape[1]), 0.0, 1.0, packing)


def by_covariance(plain: Embedding, fitted: Array, threads: int) -> Embedding:
    """Whitened by the covariance of the fitted rows."""
    mean, matrix = whitening(fitted, threads)
    projection, geometry = Projection(mean, matrix), plain.geometry._replace(dims=matrix.shape[1])
    reach = 2.0 * float(np.sqrt(len(fitted)))  # no row is farther from the mean than √n
    if len(mean) > costs.WIDEST_WHITENED_DIFFERENCE:
        return Embedding(projection(plain.points, threads), geometry, -reach, reach, projection, _gain(matrix))
    geometry = geometry._replace(
        kind=distance.WHITENED,
        lengths=np.abs(matrix).sum(axis=1),
        centre=projection.centre,
        whitening=projection.blocks,
    )
    return Embedding(plain.points, geometry, -reach, reach, None, _gain(matrix))


def by_inverse_covariance(inverse: Array, plain: Embedding, fitted: Array, threads: int) -> Embedding:
    centre, matrix = _centre(plain, len(inverse)), given_whitening(inverse)
    return _projected(plain, Projection(centre, matrix), _gain(matrix), threads)


def by_weights(weights: Array, plain: Embedding, fitted: Array, threads: int) -> Embedding:
    """`weights` multiply each column's |difference|ᵖ."""
    factors = np.where(weights > 0, weights ** (1 / plain.geometry.p), 0.0)
    return _projected(plain, Stretch(_centre(plain, len(weights)), factors), _gain(factors[None]), threads)


def embedded_like(model: Embedding, matrix: Matrix, threads: int) -> Embedding:
    """Other stored points, with what the model has learned."""
    geometry, plain = model.geometry, plain_embedding(matrix, model.geometry.p)
    if geometry.kind == distance.WHITENED:  # unlike the fitted rows, they may lie anywhere
        gaps = np.maximum(matrix.values.max(axis=0) - geometry.centre[: plain.geometry.dims], 0)
        gaps += np.maximum(geometry.centre[: len(gaps)] - matrix.values.min(axis=0), 0)
        reach = max(float(gaps @ geometry.lengths), 1.0)
        return Embedding(matrix.values, geometry, -reach, reach)
    if embed := {distance.COSINE: by_angle, distance.PRODUCT: by_product}.get(geometry.kind):
        return embed(plain, matrix.values, threads)
    return plain if geometry.kind == distance.NORM else Embedding(matrix.values, geometry, model.low, model.high)


def joined(first: Embedding, points: Array, threads: int) -> Embedding | None:
    """For `points`, which start with those of `first`. None if the others would change how those are embedded."""
    later = embedded_like(first, check_matrix(points[len(first.points) :], "X", threads), threads)
    geometry = first.geometry
    if later.geometry.dims > geometry.dims or later.geometry.longest > geometry.longest or len(later.giants):
        return None
    if geometry.kind == distance.COSINE:
        geometry = geometry._replace(lengths=np.concatenate([geometry.lengths, later.geometry.lengths]))
    return first._replace(
        points=points, geometry=geometry, low=min(first.low, later.low), high=max(first.high, later.high)
    )


def _gain(matrix: Array) -> float:
    return float(np.abs(matrix).sum(axis=0).max())


def _centre(plain: Embedding, n_columns: int) -> Array:
    """Around a value that the column really has, offsets such as timestamps cancel exactly."""
    if n_columns != plain.geometry.dims:
        raise InputError(f"metric_params is for {n_columns} columns, but the rows have {plain.geometry.dims}.")
    sample = plain.points[:: 1 + len(plain.points) // 256]
    return np.percentile(sample, 50, axis=0, method="lower").astype(np.float64)


def _projected(plain: Embedding, projection: Projection | Stretch, gain: float, threads: int) -> Embedding:
    points, low, high = check_matrix(projection(plain.points, threads), "X under metric_params", threads)
    return Embedding(points, plain.geometry, low, high, projection, gain)
