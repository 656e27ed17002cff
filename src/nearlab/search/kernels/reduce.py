"""From stored rows to reduced vectors.

Under the 2-norm a vector is projected on the leading principal axes. That is the tile again, with the axes as
its rows: stored times −½ and with no size, its "distance" is their product with the vector.
"""

from typing import NamedTuple

import numpy as np

from nearlab.search.kernels.codes import Coding, Panels, encode
from nearlab.search.kernels.distance import Geometry, Rows, embed
from nearlab.search.kernels.jit import TRUE, inlined, kernel, routine
from nearlab.search.kernels.lanes import WIDTH, load, splat, total
from nearlab.search.kernels.tile import (
    BIAS,
    EUCLIDEAN,
    HEIGHT,
    MINKOWSKI,
    NIBBLE,
    PANEL,
    REACH,
    SIZE,
    STEP,
    VARIANTS,
    tile_for,
)
from nearlab.typing import Array

MIDDLE_HEIGHT = HEIGHT // 2
_compare_tile = tile_for(VARIANTS | {(EUCLIDEAN, NIBBLE, height) for height in (1, MIDDLE_HEIGHT, HEIGHT)})


class Reducer(NamedTuple):
    coding: Coding  # of embedded points; its origin and unit are those of the reduced vectors
    axes: Panels  # with no panel, vectors are only centred and scaled
    dims: int


class Tile(NamedTuple):
    """Up to `HEIGHT` coded queries, and what comparing them with one panel gives."""

    words: Array  # int32: each query's in turn
    terms: Array  # (HEIGHT, 4) float32
    biases: Array  # the same memory as int32
    distances: Array  # (HEIGHT, PANEL) float32
    masks: Array  # (HEIGHT,)
    errors: Array  # (HEIGHT, 2) of rounding, and the excess that was clipped


@routine
def compare(coding: Coding, itemsize: int, count: int, n_words: int, tile: Tile, panels: Panels, panel: int) -> int:
    """Compare the tile's first `count` queries with a panel. Returns a bit for each that some row passed."""
    words, terms, norm, hits = panels.words[panel], panels.terms[panel], coding.norm, 0
    if itemsize == NIBBLE:
        height = 1 if count == 1 else MIDDLE_HEIGHT if count <= MIDDLE_HEIGHT else HEIGHT
    else:
        height = 1 if count < 3 or norm == MINKOWSKI else HEIGHT
    for line in range(0, count, height):
        arrays = tile.words[line * n_words :], tile.terms[line], words, terms, tile.distances[line], tile.masks[line:]
        hits |= _compare_tile((norm, itemsize, height, n_words), arrays, coding.p) << line
    return hits & ((1 << count) - 1)


@inlined
def words_in(dims: int, itemsize: int) -> int:
    return (dims * itemsize + 3) >> 2


@routine
def encode_query(
    geometry: Geometry, coding: Coding, rows: Rows, row: int, is_query: bool, tile: Tile, line: int, scratch: Array
) -> None:
    """Put a row into a line of the tile, overwriting the start of the next."""
    words = tile.words[line * words_in(geometry.dims, coding.itemsize) :]
    size, step, error, excess, code_sum = encode(geometry, coding, rows, row, is_query, TRUE, words, scratch)
    tile.terms[line, SIZE], tile.terms[line, STEP], tile.terms[line, REACH] = size, step, np.nan
    tile.biases[line, BIAS] = -128 * np.int64(code_sum) if coding.norm == EUCLIDEAN and coding.itemsize == 1 else 0
    tile.errors[line, 0], tile.errors[line, 1] = error, excess / coding.unit


@routine
def reduce(
    geometry: Geometry,
    reducer: Reducer,
    rows: Rows,
    start: int,
    count: int,
    is_query: bool,
    tile: Tile,
    out: Array,
    lost: Array,
    scratch: Array,
) -> None:
    """Write up to `HEIGHT` rows to the flat float32 `out`, and the squared length that each loses to `lost`."""
    coding, dims = reducer.coding, reducer.dims
    if not len(reducer.axes.words):
        for line in range(count):
            embed(geometry, rows, start + line, is_query, scratch)
            lost[line] = 0.0
            for column in range(dims):
                value = (scratch[0, column] - coding.origin[column]) / coding.unit
                out[line * dims + column] = min(max(value, coding.low), coding.high)
        return
    for line in range(count):
        encode_query(geometry, coding, rows, start + line, is_query, tile, line, scratch)
        lost[line], tile.terms[line, SIZE] = tile.terms[line, SIZE], 0.0
    for panel in range(len(reducer.axes.words)):
        compare(coding, coding.itemsize, count, words_in(geometry.dims, coding.itemsize), tile, reducer.axes, panel)
        for line in range(count):
            source, target = tile.distances[line], out[line * dims + panel * PANEL :]
            for lane in range(min(PANEL, dims - panel * PANEL)):
                target[lane] = source[lane]
    for line in range(count):
        squares = splat(0.0)
        for column in range(0, dims, WIDTH):
            values = load(out, line * dims + column)
            squares = squares + values * values
        tile.terms[line, SIZE], lost[line] = lost[line], max(lost[line] - total(squares), 0.0)


@kernel
def reduce_rows(
    geometry: Geometry,
    reducer: Reducer,
    rows: Rows,
    is_query: bool,
    tile: Tile,
    out: Array,
    lost: Array,
    scratch: Array,
) -> None:
    for start in range(0, len(lost), HEIGHT):
        count, own = min(HEIGHT, len(lost) - start), out[start * reducer.dims :]
        reduce(geometry, reducer, rows, start, count, is_query, tile, own, lost[start:], scratch)
