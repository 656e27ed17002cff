"""Choosing how many principal axes to keep, and mapping rows onto them."""

from typing import NamedTuple

import numpy as np

from nearlab.search import costs
from nearlab.search.arrays import aligned, as_rows, check_matrix, new_scratch, padded
from nearlab.search.backends.partition.reduce_kernels import Reducer, Tile, reduce_rows
from nearlab.search.kernels import tile
from nearlab.search.kernels.codes import Coding
from nearlab.search.metrics import resolve_metric
from nearlab.search.principal import principal_axes, turned
from nearlab.search.scan import encoded_panels
from nearlab.search.space import Space
from nearlab.search.threads import in_pieces, serial_blas
from nearlab.typing import Array

NIBBLE_ERROR = 0.1  # of a normal value rounded to 16 levels, in deviations
LOST_SHARE = 0.5  # of its lost squared length that a row adds to a distance: neighbours lose much the same
_BLURRED = 8  # a row's length, in distances to its neighbours
AXES_STEP, MOST_DIMS = 32, 1024
_CACHED_ROWS = 240
_FARTHEST = 1e12  # in units of a usual row's deviation, which keeps squares within float32


class Axes(NamedTuple):
    matrix: Array  # (embedded dims, kept dims) float32; empty under other norms
    lost_noise: float  # the variance of a squared distance, over the product of the two lost squared lengths
    are_fine: bool = False  # neighbours are so close, against the rows' extent, that 8-bit codes would blur them

    @property
    def top_code(self) -> float:
        """For projecting and routing."""
        return 32767.0 if self.are_fine else 127.0


def plain_space(vectors: Array, p: float) -> Space:
    return Space.fit(check_matrix(vectors, "X", 1), resolve_metric("minkowski", p), 1, collapse=False)


def euclidean_coding(origin: Array, unit: float, top: float) -> Coding:
    """A CPU without the byte product has the same codes in twice the room, and so the same answers."""
    itemsize = 1 if top < 128 and tile.HAS_BYTE_PRODUCT else 2
    return Coding(tile.EUCLIDEAN, itemsize, 2.0, origin, unit, -_FARTHEST, _FARTHEST, 1.0, 1.0, top)


def new_tile(dims: int) -> Tile:
    terms = np.zeros((tile.HEIGHT, 4), np.float32)
    words = aligned((tile.HEIGHT * padded(dims),), np.int32)
    words.fill(0)
    distances = aligned((tile.HEIGHT, tile.PANEL), np.float32)
    return Tile(
        words, terms, terms.view(np.int32), distances, np.zeros(tile.HEIGHT, np.int64), np.zeros((tile.HEIGHT, 2))
    )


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


def make_reducer(space: Space, axes: Axes) -> Reducer:
    centre, spread = space.location
    coding = euclidean_coding(centre, spread, axes.top_code)
    columns = np.ascontiguousarray(axes.matrix.T * np.float32(-0.5)) if axes.matrix.size else np.zeros((1, 1), "f4")
    origin = np.zeros(padded(columns.shape[1]))
    panels = encoded_panels(plain_space(columns, 2), euclidean_coding(origin, 1.0, coding.top), 1)
    panels.terms[:, tile.SIZE] = 0
    if not axes.matrix.size:
        return Reducer(coding, type(panels)(*(part[:0] for part in panels)), space.geometry.dims)
    return Reducer(coding, panels, axes.matrix.shape[1])


def reduced(
    space: Space, reducer: Reducer, values: Array, is_query: bool, threads: int, chosen: Array | None = None
) -> tuple[Array, Array]:
    """Float32 vectors for (`chosen`) rows in the space's coordinates, and the squared length that each has lost."""
    n_rows = len(values if chosen is None else chosen)
    out, lost = np.empty((n_rows, reducer.dims), np.float32), np.empty(n_rows)

    def work(start: int, stop: int) -> None:
        tile, scratch = new_tile(space.geometry.dims), new_scratch(values.shape[1])
        for base in range(start, stop, _CACHED_ROWS):
            part = slice(base, min(base + _CACHED_ROWS, stop))
            rows = as_rows(values[part if chosen is None else chosen[part]])
            reduce_rows(space.geometry, reducer, rows, is_query, tile, out[part].reshape(-1), lost[part], scratch)

    cell = costs.FLOAT32_CELL + reducer.dims * costs.CODE_PRODUCT
    in_pieces(work, n_rows, n_rows * values.shape[1] * cell, threads)
    return out, lost
