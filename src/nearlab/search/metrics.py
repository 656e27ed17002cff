"""The metrics, and the linear maps that some of them need."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearlab.errors import check_choice, check_number
from nearlab.search.arrays import aligned, as_rows, padded
from nearlab.search.kernels.distance import project_rows
from nearlab.search.kernels.jit import Array
from nearlab.search.kernels.lanes import WIDTH
from nearlab.search.threads import in_pieces

METRICS = ("euclidean", "manhattan", "cosine", "mahalanobis", "minkowski", "chebyshev")
_NAMED_NORMS = {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}
_BLOCK_BYTES = 2**25


class Metric(NamedTuple):
    name: str
    p: float  # of the norm between embedded points


def resolve_metric(name: Any, p: Any) -> Metric:
    """Check a metric, and give Minkowski's special cases their own names."""
    if check_choice("metric", name, METRICS) == "minkowski":
        power = check_number("p", p, 1)
        return Metric(_NAMED_NORMS.get(power, name), power)
    return Metric(name, {"manhattan": 1.0, "chebyshev": math.inf}.get(name, 2.0))


class Projection:
    """(x − centre) @ matrix in float64. Equal rows give equal bits, in any batch."""

    def __init__(self, centre: Array, matrix: Array) -> None:
        dims, self.n_outputs = matrix.shape
        self.centre = np.zeros(padded(dims))
        self.centre[:dims] = centre
        wide = np.zeros((dims, -(-self.n_outputs // WIDTH) * WIDTH))
        wide[:, : self.n_outputs] = matrix
        self.blocks = aligned((wide.shape[1] // WIDTH, dims, WIDTH), matrix.dtype)
        self.blocks[:] = wide.reshape(dims, -1, WIDTH).transpose(1, 0, 2)
        self.triangular = not np.triu(matrix, 1).any()

    def matrix(self) -> Array:
        return self.blocks.transpose(1, 0, 2).reshape(self.blocks.shape[1], -1)[:, : self.n_outputs]

    def __call__(self, values: Array, threads: int) -> Array:
        out, rows = np.empty((len(values), self.n_outputs)), as_rows(values)

        def work(start: int, stop: int) -> None:
            scratch = np.zeros((min(-(-(stop - start) // 4) * 4, 32) + 1, len(self.centre)))
            project_rows(rows, start, stop, self.centre, self.blocks, self.triangular, out, scratch)

        in_pieces(work, len(values), values.size * self.n_outputs * 3e-11, threads)
        return out


def row_blocks(values: Array) -> list[slice]:
    """Slices of `values` whose float64 copies stay small."""
    step = max(1, _BLOCK_BYTES // (8 * max(values.shape[1], 1)))
    return [slice(start, start + step) for start in range(0, len(values), step)]


def covariance(values: Array, scale: Array | float = 1.0) -> tuple[Array, Array]:
    """The mean of `values`, and the covariance of `values / scale`."""
    anchor, blocks = values[0].astype(np.float64), row_blocks(values)  # takes out a large offset exactly
    shift = sum(((values[block] - anchor) / scale).sum(axis=0) for block in blocks) / len(values)
    products = np.zeros((values.shape[1], values.shape[1]))
    for block in blocks:
        centred = values[block] - anchor
        centred /= scale
        centred -= shift
        products += centred.T @ centred
    return anchor + shift * scale, products / max(len(values) - 1, 1)


def whitening(values: Array) -> tuple[Array, Array]:
    """The mean, and a lower-triangular W with W·Wᵀ the inverse of the covariance on its range.

    Rank is judged on the correlation matrix, so that a column's unit cannot hide it.
    """
    span = values.max(axis=0).astype(np.float64) - values.min(axis=0)
    varies = span > 1e-290
    mean, scaled = covariance(values, np.where(varies, span, 1.0))
    if not varies.any():
        return mean, np.zeros((len(span), 1))
    spread = np.sqrt(np.diag(scaled)[varies])
    variances, axes = np.linalg.eigh(scaled[np.ix_(varies, varies)] / np.outer(spread, spread))
    kept = variances > variances[-1] * max(len(variances) * np.finfo(float).eps, 1e-13)
    # Rotating the outputs changes no distance, and a triangle halves the work of every product.
    triangle = np.transpose(np.linalg.qr((axes[:, kept] / np.sqrt(variances[kept])).T, mode="r"))
    matrix = np.zeros((len(span), triangle.shape[1]))
    matrix[varies] = triangle / (spread * span[varies])[:, None]
    return mean, matrix
