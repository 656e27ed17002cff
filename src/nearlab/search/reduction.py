"""Mapping rows onto a few axes, by the tile."""

import numpy as np

from nearlab.search import costs
from nearlab.search.arrays import aligned, as_rows, check_matrix, new_scratch, padded
from nearlab.search.kernels import tile
from nearlab.search.kernels.codes import Coding
from nearlab.search.kernels.reduce import Reducer, Tile, reduce_rows
from nearlab.search.metrics import resolve_metric
from nearlab.search.scan import encoded_panels
from nearlab.search.space import Space
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

_CACHED_ROWS = 240
_FARTHEST = 1e12  # in units of a usual row's deviation, which keeps squares within float32


def plain_space(vectors: Array, p: float) -> Space:
    return Space.fit(check_matrix(vectors, "X", 1), resolve_metric("minkowski", p), 1, collapse=False)


def euclidean_coding(origin: Array, unit: float, top: float) -> Coding:
    """A CPU without the byte product has the same codes in twice the room, and so the same answers."""
    itemsize = 1 if top < 128 and tile.HAS_BYTE_PRODUCT else 2
    return Coding(tile.EUCLIDEAN, itemsize, 2.0, origin, unit, -_FARTHEST, _FARTHEST, 1.0, 1.0, top)


def new_tile(dims: int, lines: int = tile.HEIGHT) -> Tile:
    terms = np.zeros((lines, 4), np.float32)
    words = aligned((lines * padded(dims),), np.int32)
    words.fill(0)
    distances = aligned((tile.HEIGHT, tile.PANEL), np.float32)
    return Tile(
        words, terms, terms.view(np.int32), distances, np.zeros(tile.HEIGHT, np.int64), np.zeros((tile.HEIGHT, 2))
    )


def make_reducer(space: Space, axes: Array, top_code: float) -> Reducer:
    """`axes` is (embedded dims, kept dims) float32, or empty to keep all."""
    centre, spread = space.location
    coding = euclidean_coding(centre, spread, top_code)
    columns = np.ascontiguousarray(axes.T * np.float32(-0.5)) if axes.size else np.zeros((1, 1), "f4")
    origin = np.zeros(padded(columns.shape[1]))
    panels = encoded_panels(plain_space(columns, 2), euclidean_coding(origin, 1.0, coding.top), 1)
    panels.terms[:, tile.SIZE] = 0
    if not axes.size:
        return Reducer(coding, type(panels)(*(part[:0] for part in panels)), space.geometry.dims)
    return Reducer(coding, panels, axes.shape[1])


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
