"""Principal axes of a sample, for indexes that code fewer dimensions than the rows have."""

import numpy as np

from nearlab.search.threads import serial_blas
from nearlab.typing import Array


@serial_blas()
def principal_axes(sample: Array) -> tuple[Array, Array]:
    """The variances, largest first and in any unit, and their axes as columns."""
    centred = (sample - sample.mean(axis=0)) / np.maximum(np.abs(sample).max(), 1e-30)
    if len(sample) < sample.shape[1]:
        _, singular, rows = np.linalg.svd(centred, full_matrices=False)
        return singular**2, rows.T
    variances, axes = np.linalg.eigh(centred.T @ centred)
    return variances[::-1], np.ascontiguousarray(axes[:, ::-1])


@serial_blas()
def leading_axes(sample: Array, count: int) -> Array:
    """Close to the first `count` principal axes. If they are few of many, a power step finds their span."""
    if 3 * count > sample.shape[1]:
        return principal_axes(sample)[1][:, :count]
    centred = sample - sample.mean(axis=0)
    span = np.linalg.qr(centred.T @ (centred @ centred[:: len(centred) // count][:count].T))[0]
    return span @ principal_axes(centred @ span)[1]


@serial_blas()
def turned(axes: Array, dims: int, seed: int) -> Array:
    """The first `dims` axes, turned at random so that every code has the same share of the variance."""
    turn = np.linalg.qr(np.random.default_rng(seed).normal(size=(dims, dims)))[0]
    return (axes[:, :dims] @ turn[: axes.shape[1]]).astype(np.float32)
