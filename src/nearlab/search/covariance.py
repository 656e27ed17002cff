"""The linear map under which Mahalanobis distance is Euclidean."""

import itertools

import numpy as np

from nearlab.errors import InputError
from nearlab.search import costs
from nearlab.search.arrays import row_blocks
from nearlab.search.rounding import differ_by_rounding
from nearlab.search.threads import in_pieces, serial_blas
from nearlab.typing import Array

_WELL_CONDITIONED = 1e-7  # of the least variance to the greatest
# In usual deviations: from where a row can hide the others' covariance, and past which float64 cannot hold both.
_EXTREME, _HOPELESS = 1e3, 1e12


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
        lambda a, b: [*map(moments, parts[a:b])], len(parts), costs.covariance_seconds(*values.shape), threads
    )
    (means, products), sizes = zip(*itertools.chain(*pieces), strict=True), np.array([len(part) for part in parts])
    mean = np.average(means, axis=0, weights=sizes)
    between = (np.array(means) - mean) * np.sqrt(sizes)[:, None]
    return anchor + mean * scale, (sum(products) + between.T @ between) / max(len(values) - 1, 1)


def _inverse_root(covariance: Array) -> tuple[Array, bool]:
    """W with W·Wᵀ the inverse on the range, and whether every direction was far above rounding.

    Rank is judged on the correlations, so that a column's unit cannot hide it.
    """
    spread = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    variances, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    kept = variances > variances[-1] * max(len(variances) * np.finfo(float).eps, 1e-13)
    root = axes[:, kept] / np.sqrt(variances[kept]) / spread[:, None]
    return root, bool(variances[0] > _WELL_CONDITIONED * variances[-1])


def _usual_row_and_deviation(values: Array, varies: Array, span: Array) -> tuple[Array, Array]:
    sample = values[np.linspace(0, len(values) - 1, min(len(values), 1001)).astype(int)][:, varies].astype(np.float64)
    gaps = np.abs(sample - np.median(sample, axis=0))
    # Zeros do not count, since a column such as a one-hot level is mostly one value.
    deviation = np.array([np.median(own[own > 0]) if own.any() else np.inf for own in gaps.T])
    deviation = np.minimum(deviation, span)
    return sample[(gaps / deviation).max(axis=1).argmin()], deviation


def _root_despite_extremes(values: Array, varies: Array, mean: Array, span: Array) -> Array | None:
    """As `_inverse_root`, where a few far rows, such as a code for "missing", swamp the sums. None if none do.

    Shrinking those rows towards a usual one keeps the span of all rows, and so shows the true rank. On that
    range, a QR factorisation of the rows themselves loses half as many digits as their covariance does.
    """
    centre, deviation = _usual_row_and_deviation(values, varies, span)
    blocks = row_blocks(values)
    sizes = np.concatenate([(np.abs(values[block][:, varies] - centre) / deviation).max(axis=1) for block in blocks])
    if sizes.max() < _EXTREME:
        return None
    if sizes.max() > _HOPELESS:
        raise InputError(
            f"Row {sizes.argmax()} is so extreme ({sizes.max():.0e} times the usual deviation) that Mahalanobis' "
            "covariance cannot be computed. If it holds a code for missing values, replace that."
        )
    moments = np.zeros((len(centre), len(centre)))
    for block in blocks:
        shrunk = (values[block][:, varies] - centre) / deviation / np.maximum(sizes[block, None], 1)
        moments += shrunk.T @ shrunk
    rough = _inverse_root(moments)[0] / deviation[:, None]
    factor = np.empty((0, rough.shape[1]))
    for block in blocks:
        factor = np.asarray(np.linalg.qr(np.vstack([factor, (values[block][:, varies] - mean) @ rough]), mode="r"))
    return np.linalg.solve(factor.T, rough.T).T * np.sqrt(len(values) - 1)


def _triangular(root: Array) -> Array:
    """Rotating the outputs changes no distance, and a triangle halves the work of every product."""
    return np.transpose(np.linalg.qr(root.T, mode="r"))


@serial_blas()
def whitening(values: Array, threads: int = 1) -> tuple[Array, Array]:
    """The mean, and a lower-triangular W with W·Wᵀ the inverse of the covariance on its range."""
    low, high = values.min(axis=0).astype(np.float64), values.max(axis=0).astype(np.float64)
    varies, span = ~differ_by_rounding(low, high), high - low
    mean, scaled = _covariance(values, np.where(span > 1e-290, span, 1.0), threads)
    if not varies.any():
        return mean, np.zeros((len(span), 1))
    root, is_sound = _inverse_root(scaled[np.ix_(varies, varies)])
    careful = None if is_sound else _root_despite_extremes(values, varies, mean[varies], span[varies])
    triangle = _triangular(root) / span[varies, None] if careful is None else _triangular(careful)
    matrix = np.zeros((len(span), triangle.shape[1]))
    matrix[varies] = triangle
    return mean, matrix


@serial_blas()
def given_whitening(inverse_covariance: Array) -> Array:
    """As `whitening`, for the user's own inverse covariance."""
    spread = np.sqrt(np.maximum(np.diag(inverse_covariance), 1e-300))
    weights, axes = np.linalg.eigh((inverse_covariance + inverse_covariance.T) / 2 / np.outer(spread, spread))
    if not weights[0] >= -1e-9 * weights[-1]:
        raise InputError("The matrix in metric_params must be positive semi-definite.")
    return _triangular(axes * np.sqrt(np.maximum(weights, 0))) * spread[:, None]
