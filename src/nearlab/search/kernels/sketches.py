"""Comparing less: two lower bounds that rule rows out before their full codes are read.

**Sketches.** Let A be a matrix with ‖A‖₂ ≤ 1, here the leading principal axes as the tile has them. I − AᵀA then has
a square root B, and ‖v‖² = ‖Av‖² + ‖Bv‖² for any v. For two coded points, by the triangle inequality on the last term,

    ‖q̂ − x̂‖²  ≥  ‖Aq̂ − Ax̂‖² + (‖Bq̂‖ − ‖Bx̂‖)²,    where ‖Bx̂‖² = ‖x̂‖² − ‖Ax̂‖²

So the sketch (Ax̂, ‖Bx̂‖) never moves two points apart. In float32, with u = 2⁻²⁴, ‖Bx̂‖² is off by under 10u·‖x̂‖², and
the sketch by under 10⁻³·‖x̂‖. A sketch is coded in turn, and its error is the sum of that and of both roundings.

**Cells.** For two centres, f(y) = ‖y − cⱼ‖² − ‖y − cᵢ‖² is affine, with slope 2‖cᵢ − cⱼ‖. If no coded sketch of cell j
has f above −Gᵢⱼ, then for each of them

    ‖q − x‖  ≥  (f(q) + Gᵢⱼ) / 2‖cᵢ − cⱼ‖

A query takes its nearest centre as i. The tile's rounding, under 8u·(‖y‖² + ‖c‖²) in a squared distance, is taken off.
"""

import math
from typing import NamedTuple

import numpy as np

from nearlab.search.kernels.codes import GROUP, Coding, Panels, fill_lanes
from nearlab.search.kernels.distance import Geometry, Rows, fetch
from nearlab.search.kernels.jit import FALSE, Integer, inlined, kernel
from nearlab.search.kernels.lanes import (
    WIDTH,
    at_most,
    copy_words,
    load,
    lowest_bit,
    minimum,
    prefetch,
    smallest,
    splat,
    store,
)
from nearlab.search.kernels.reduce import Reducer, Tile, encode_query, reduce, words_in
from nearlab.search.kernels.tile import (
    BIAS,
    CODE_BYTES,
    EUCLIDEAN,
    HEIGHT,
    PANEL,
    REACH,
    SIZE,
    STEP,
    UNSIGNED,
    tile_for,
)
from nearlab.typing import Array

TILE_ROUNDING = 1.5e-6  # of the squared lengths, in a difference of two squared distances
_SKETCH_ROUNDING = 1e-3
_compare = tile_for((EUCLIDEAN, CODE_BYTES, height) for height in (1, HEIGHT // 2, HEIGHT))


class Sketcher(NamedTuple):
    reducer: Reducer  # its last axis is zero, and leaves a place for the lost length
    usual_lost: float  # taken off that length, which would otherwise coarsen the codes
    geometry: Geometry  # of sketches,
    coding: Coding
    centres: Panels


class Coded(NamedTuple):
    """Points, one to a line. Terms are those of a query in the tile, with the error and any excess as `REACH`."""

    words: Array  # (points, whole cache lines) int32
    terms: Array  # (points, 4) float32
    sketches: Array  # (points, words) int32
    sketch_terms: Array
    homes: Array  # the nearest centre


class Cells(NamedTuple):
    panels: Panels  # of sketches
    members: Array  # (panels, PANEL) the row in each lane
    starts: Array  # cell j has the panels from starts[j] to starts[j + 1]
    margins: Array  # (i, j) Gᵢⱼ
    slopes: Array  # (i, j) one over the slope
    errors: Array  # the largest of each cell


@inlined
def load_line(coded: Coded, point: Integer, tile: Tile, line: int) -> None:
    n_words, own = coded.sketches.shape[1], np.uint64(point)
    for word in range(0, n_words, WIDTH):  # the last step may overwrite the start of the next line
        copy_words(coded.sketches[own], word, tile.words, line * n_words + word)
    terms = coded.sketch_terms[own]
    tile.terms[line, SIZE], tile.terms[line, STEP], tile.terms[line, REACH] = terms[SIZE], terms[STEP], math.nan
    tile.biases[line, BIAS] = np.int32(terms[BIAS])


@inlined
def compare_lines(tile: Tile, top: int, count: int, n_words: int, panels: Panels, panel: int) -> int:
    height = 1 if count == 1 else HEIGHT // 2 if count <= HEIGHT // 2 else HEIGHT
    arrays = (
        tile.words[top * n_words :],
        tile.terms[top],
        panels.words[panel],
        panels.terms[panel],
        tile.distances,
        tile.masks,
    )
    return _compare((EUCLIDEAN, CODE_BYTES, height, n_words), arrays, 2.0) & ((1 << count) - 1)


@inlined
def route(sketcher: Sketcher, coded: Coded, points: Array, tile: Tile, to_centres: Array) -> None:
    """The squared distances from up to `HEIGHT` points to all centres. Padding is infinitely far."""
    for line in range(len(points)):
        load_line(coded, points[line], tile, line)
    for panel in range(len(sketcher.centres.words)):
        compare_lines(tile, 0, len(points), coded.sketches.shape[1], sketcher.centres, panel)
        for line in range(len(points)):
            for lane in range(0, PANEL, WIDTH):
                copy_words(tile.distances[line], lane, to_centres[line], panel * PANEL + lane)


@inlined
def _nearest(squares: Array) -> int:
    lows = splat(math.inf)
    for cell in range(0, len(squares), WIDTH):
        lows = minimum(lows, load(squares, cell))
    for cell in range(0, len(squares), WIDTH):
        mask = at_most(load(squares, cell), splat(smallest(lows)))
        if mask:
            return cell + lowest_bit(mask)
    return 0


@inlined
def _keep_line(tile: Tile, line: int, n_words: int, words: Array, terms: Array, error: float) -> None:
    source = tile.words[line * n_words :]
    for word in range(n_words):
        words[word] = source[word]
    for word in range(n_words, len(words)):
        words[np.uint64(word)] = 0
    terms[SIZE], terms[STEP], terms[REACH] = tile.terms[line, SIZE], tile.terms[line, STEP], error * (1 + 1e-6)
    terms[BIAS] = tile.biases[line, BIAS]  # 128 times a sum that float32 holds exactly


@kernel
def code_points(
    geometry: Geometry,
    sketcher: Sketcher,
    rows: Rows,
    is_query: bool,
    start: int,
    stop: int,
    coded: Coded,
    margins: Array,
    tile: Tile,
    sketches: Array,
    as_rows: Rows,
    to_centres: Array,
    points: Array,
    lost: Array,
    scratch: Array,
) -> None:
    """Also lowers `margins`, (j, i), unless that is empty. `as_rows` is the memory of `sketches`, (HEIGHT, dims)."""
    dims, n_words = sketcher.reducer.dims, words_in(geometry.dims, CODE_BYTES)
    for base in range(start, stop, HEIGHT):
        count = min(HEIGHT, stop - base)
        for row in range(base + HEIGHT, min(base + 2 * HEIGHT, stop)):
            fetch(rows, row)
        reduce(geometry, sketcher.reducer, rows, base, count, is_query, tile, sketches, lost, scratch)
        for line in range(count):
            sketches[(line + 1) * dims - 1] = math.sqrt(lost[line]) - sketcher.usual_lost
            _keep_line(
                tile,
                line,
                n_words,
                coded.words[base + line],
                coded.terms[base + line],
                tile.errors[line, 0] + tile.errors[line, 1],
            )
            points[line] = base + line
        for line in range(count):
            encode_query(sketcher.geometry, sketcher.coding, as_rows, line, FALSE, tile, line, scratch)
            first = coded.terms[base + line]
            error = (
                first[REACH]
                + _SKETCH_ROUNDING * (math.sqrt(first[SIZE]) + 1e-3 * sketcher.usual_lost)
                + tile.errors[line, 0]
            )
            _keep_line(
                tile, line, coded.sketches.shape[1], coded.sketches[base + line], coded.sketch_terms[base + line], error
            )
        route(sketcher, coded, points[:count], tile, to_centres)
        for line in range(count):
            squares = to_centres[line]
            coded.homes[base + line] = home = _nearest(squares)
            own = splat(squares[home] + TILE_ROUNDING * coded.sketch_terms[base + line, SIZE])
            for cell in range(0, margins.shape[1], WIDTH):
                store(margins[home], cell, minimum(load(margins[home], cell), load(squares, cell) - own))


@kernel
def fill_panels(coded: Coded, members: Array, panels: Panels, start: int, stop: int, words: Array) -> None:
    """A member of −1 is padding. `words` is scratch for `GROUP` rows."""
    for panel in range(start, stop):
        terms = panels.terms[panel]
        for lane in range(PANEL):
            for word in range(0, coded.sketches.shape[1], WIDTH):
                prefetch(coded.sketches[max(members[min(panel + 1, stop - 1), lane], 0)], word)
            row = np.uint64(max(members[panel, lane], 0))
            source, own = coded.sketches[row], words[lane % GROUP]
            for word in range(len(source)):
                own[word] = source[word] ^ UNSIGNED
            terms[SIZE, lane], terms[STEP, lane] = coded.sketch_terms[row, SIZE], coded.sketch_terms[row, STEP]
            terms[REACH, lane] = coded.sketch_terms[row, REACH] if members[panel, lane] >= 0 else math.nan
            if lane % GROUP == GROUP - 1:
                fill_lanes(words, panels.words[panel], lane + 1 - GROUP)
