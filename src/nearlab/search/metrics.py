"""The metrics, and the linear maps that some of them need."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from nearlab.errors import check_choice, check_number
from nearlab.search.arrays import aligned, as_rows, padded
from nearlab.search.kernels.distance import project_rows
from nearlab.search.kernels.jit import Array
from nearlab.search.kernels.lanes import WIDTH
from nearlab.search.threads import in_pieces, serial_blas

METRICS = ("euclidean", "manhattan", "cosine", "mahalanobis", "minkowski", "chebyshev")
_NAMED_NORMS = {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}
_BLOCK_BYTES = 2**22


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
        """The result has the matrix's type."""
        out, rows = np.empty((len(values), self.n_outputs), self.blocks.dtype), as_rows(values)

        def work(start: int, stop: int) -> None:
            scratch = np.zeros((2 if stop - start == 1 else 33, len(self.centre)))
            project_rows(rows, start, stop, self.centre, self.blocks, self.triangular, out, scratch)

        if len(values) == 1:
            work(0, 1)
        else:
            in_pieces(work, len(values), values.size * self.n_outputs * 3e-11, threads)
        return out


def row_blocks(values: Array) -> list[slice]:
    """Slices of `values` whose float64 copies stay small."""
    step = max(512, _BLOCK_BYTES // (8 * max(values.shape[1], 1)))
    return [slice(start, start + step) for start in range(0, len(values), step)]


def _covariance(values: Array, scale: Array, threads: int) -> tuple[Array, Array]:
    """The mean of `values`, and the covariance of `values / scale`."""
    anchor, n_parts = values[0].astype(np.float64), min(8, 1 + values.size // 2**17)  # fixed, so that sums repeat
    parts = np.array_split(values, min(n_parts, len(values)))

    def moments(part: Array) -> tuple[Array, Array]:
        shift = ((part[:: 1 + len(part) // 64] - anchor) / scale).mean(axis=0)  # near the mean, so nothing cancels
        sums, products = np.zeros(len(anchor)), np.zeros((len(anchor), len(anchor)))
        for block in row_blocks(part):
            centred = part[block] - (anchor + shift * scale)
            centred /= scale
            sums += np.ones(len(centred)) @ centred
            products += centred.T @ centred
        mean = sums / len(part)
        return ((anchor + shift * scale) - anchor) / scale + mean, products - np.outer(sums, mean)

    pieces = in_pieces(
        lambda a, b: [*map(moments, parts[a:b])], len(parts), values.size * (len(anchor) + 80) * 2e-11, threads
    )
    (means, products), sizes = zip(*itertools.chain(*pieces), strict=True), np.array([len(part) for part in parts])
    mean = np.average(means, axis=0, weights=sizes)
    between = (np.array(means) - mean) * np.sqrt(sizes)[:, None]
    return anchor + mean * scale, (sum(products) + between.T @ between) / max(len(values) - 1, 1)


@serial_blas()
def whitening(values: Array, threads: int = 1) -> tuple[Array, Array]:
    """The mean, and a lower-triangular W with W·Wᵀ the inverse of the covariance on its range.

    Rank is judged on the correlation matrix, so that a column's unit cannot hide it.
    """
    span = values.max(axis=0).astype(np.float64) - values.min(axis=0)
    varies = span > 1e-290
    mean, scaled = _covariance(values, np.where(varies, span, 1.0), threads)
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
