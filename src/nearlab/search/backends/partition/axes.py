"""Choosing how many principal axes to keep."""

from typing import NamedTuple

import numpy as np

from nearlab.search import costs
from nearlab.search.principal import principal_axes, turned
from nearlab.search.threads import serial_blas
from nearlab.typing import Array

NIBBLE_ERROR = 0.1  # of a normal value rounded to 16 levels, in deviations
LOST_SHARE = 0.5  # of its lost squared length that a row adds to a distance: neighbours lose much the same
_BLURRED = 8  # a row's length, in distances to its neighbours
AXES_STEP, MOST_DIMS = 32, 1024


class Axes(NamedTuple):
    matrix: Array  # (embedded dims, kept dims) float32; empty under other norms
    lost_noise: float  # the variance of a squared distance, over the product of the two lost squared lengths
    are_fine: bool = False  # neighbours are so close, against the rows' extent, that 8-bit codes would blur them

    @property
    def top_code(self) -> float:
        """For projecting and routing."""
        return 32767.0 if self.are_fine else 127.0


@serial_blas()
def choose_axes(
    sample: Array, queries: Array, neighbors: Array, rows_met: float, verify: float, most_dims: int, seed: int
) -> Axes:
    """The leading axes for which scanning and verifying cost least. `neighbors` is (queries, nearest rows, dims).

    Fewer axes blur the estimates, so that more rows lie within the margin of the k-th and must be verified.
    """
    axes = principal_axes(sample)[1][:, :most_dims]
    options = (
        np.arange(AXES_STEP, axes.shape[1] + AXES_STEP, AXES_STEP)
        if axes.shape[1] > AXES_STEP // 2
        else np.array([AXES_STEP // 2])
    )
    if not neighbors.size:
        return Axes(turned(axes, int(options[-1]), seed), 0.0, True)
    on_queries = queries @ axes
    on_neighbors = (neighbors.reshape(-1, len(axes)) @ axes).reshape(*neighbors.shape[:2], -1)

    def lost(vectors: Array, projected: Array) -> Array:
        """(…, options) squared lengths."""
        kept = np.add.reduceat(projected**2, options - options[0], axis=-1).cumsum(axis=-1)
        return np.maximum(np.einsum("...i,...i", vectors, vectors)[..., None] - kept, 0)

    gaps = neighbors - queries[:, None]
    squares = np.maximum(np.einsum("...i,...i", gaps, gaps), 1e-20)
    theirs = lost(neighbors, on_neighbors)
    misjudged = lost(gaps, on_neighbors - on_queries[:, None]) - LOST_SHARE * theirs
    middle, from_axes = np.median(squares, axis=1)[:, None], misjudged.var(axis=1, dtype=np.float64)
    deviation = np.sqrt(from_axes + (2 * NIBBLE_ERROR * middle) ** 2 / options)
    # The number of rows within a distance grows as a power of it. The outer two thirds of the neighbours show which.
    power = np.log(3) / np.maximum(np.log(squares[:, -1] / squares[:, squares.shape[1] // 3]), 1e-3)
    verified = costs.USUAL_K * np.exp(np.minimum(costs.MARGIN_DEVIATIONS * deviation / middle * power[:, None], 7))
    seconds = verified.mean(axis=0) * verify + options * (rows_met + len(axes)) * costs.KEPT_AXIS
    best = int(seconds.argmin())
    usual = theirs[..., best].mean(axis=1, dtype=np.float64)
    products = usual * (usual + lost(queries, on_queries)[:, best]) / 2
    lost_noise = min(np.median(from_axes[:, best] / np.maximum(products, 1e-30)), 4)
    are_fine = np.quantile(np.linalg.norm(queries, axis=1) / np.sqrt(middle[:, 0]), 0.9) > _BLURRED
    return Axes(turned(axes, int(options[best]), seed), float(lost_noise), bool(are_fine))
