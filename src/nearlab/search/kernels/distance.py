"""True distances in float64, and the embedding in which filters look for candidates.

Cosine is Euclidean on unit vectors (‖u − v‖² = 2·(1 − cos)) and Mahalanobis is Euclidean after
whitening. For the inner product, a row x becomes (x/M, √(1 − ‖x‖²/M²)) and a query (q/‖q‖, 0), where M is the
longest row's length, so that ‖u − v‖² = 2 − 2·q·x/(‖q‖·M). A place becomes its point on the unit sphere,
where an angle θ has the chord 2·sin(θ/2). No embedding helps to count unequal values, so there every row is measured.

Embedded points only propose candidates: `distance` reads the stored values.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearlab.search.kernels.jit import FALSE, TRUE, Integer, generic, inlined, kernel, routine
from nearlab.search.kernels.lanes import (
    WIDTH,
    Lanes,
    at_most,
    count_bits,
    largest,
    load,
    load_stored,
    maximum,
    multiply_add,
    prefetch,
    splat,
    store,
    total,
)
from nearlab.typing import Array

NORM, COSINE, WHITENED, PRODUCT, SPHERE, UNEQUAL, HAMMING, JACCARD = range(8)  # the last two: on bits or sparse rows
EPSILON = 2.0**-52
_FETCHED = 4096  # bytes of a row to ask for early; the hardware follows on from there
SHORTEST = 1e-300  # a shorter vector has no reciprocal length, and counts as zero
LEAST_PRODUCT = 1e-280  # of two lengths; below it, inner products underflow
_ANYWHERE = 1e3  # as the error of an embedded point, which no filter can then rule out


class Rows(NamedTuple):
    """A C-ordered uint8, float32 or float64 matrix, as read-only bytes."""

    data: Array
    itemsize: int
    dims: int


class Geometry(NamedTuple):
    kind: int
    p: float  # of the norm between embedded points
    dims: int  # of an embedded point
    lengths: Array  # Euclidean: of each fitted row for cosine, of each row of the matrix for whitening
    centre: Array  # whitening: the mean,
    whitening: Array  # and the lower-triangular matrix, as (blocks, columns, 16 outputs)
    longest: float = 0.0  # M; the few rows that are longer are always measured
    scale: float = 1.0  # the sphere's radius, or the columns that a count of differences is divided by


@generic
def count_rows(rows: Any) -> int:
    return len(rows.data) // (rows.dims * rows.itemsize)


@inlined
def load_row(rows: Rows, row: int, start: int) -> Lanes:
    return load_stored(rows.data, rows.itemsize, row * rows.dims + start, rows.dims - start)


@inlined
def fetch(rows: Rows, row: int) -> None:
    size = rows.dims * rows.itemsize
    for byte in range(row * size, row * size + min(size, _FETCHED) + 63, 64):
        prefetch(rows.data, byte)


@routine
def norm(vector: Array, dims: int, p: float) -> float:
    """Any p-norm at any scale. Plain powers come first, since they keep ties between whole numbers."""
    peak = 0.0
    for column in range(dims):
        peak = max(peak, abs(vector[column]))
    if peak == 0.0 or peak == math.inf:
        return peak
    scale = 1.0 if abs(math.log10(peak)) * p < 280.0 else peak
    powers = 0.0
    for column in range(dims):
        powers += (abs(vector[column]) / scale) ** p
    return scale * powers ** (1.0 / p)


@inlined
def _difference(rows: Rows, row: int, factor: float, other: Array, out: Array) -> float:
    """Store row·factor − other, and return its sum of squares."""
    squares = splat(0.0)
    for start in range(0, rows.dims, WIDTH):
        gap = load_row(rows, row, start) * splat(factor) - load(other, start)
        store(out, start, gap)
        squares = squares + gap * gap
    return total(squares)


@inlined
def _sum_terms(rows: Rows, itemsize: Integer, row: int, other: Array, is_product: bool) -> float:
    sums, base, whole = splat(0.0), row * rows.dims, rows.dims & -WIDTH
    for start in range(0, whole, WIDTH):
        sums = sums + _term(load_stored(rows.data, itemsize, base + start, WIDTH), load(other, start), is_product)
    if whole < rows.dims:
        tail = load_stored(rows.data, itemsize, base + whole, rows.dims - whole)
        sums = sums + _term(tail, load(other, whole), is_product)
    return total(sums)


@inlined
def _term(values: Lanes, others: Lanes, is_product: bool) -> Lanes:
    return values * others if is_product else (values - others) * (values - others)


@inlined
def _sum_over(rows: Rows, row: int, other: Array, is_product: bool) -> float:
    """Of products, or of squared differences. A loop for each stored type has no branch, and is twice as quick."""
    if rows.itemsize == 1:
        return _sum_terms(rows, np.int64(1), row, other, is_product)
    if rows.itemsize == 4:
        return _sum_terms(rows, np.int64(4), row, other, is_product)
    return _sum_terms(rows, np.int64(8), row, other, is_product)


@inlined
def _root(squares: float, vector: Array, dims: int) -> float:
    return math.sqrt(squares) if 1e-280 < squares < 1e280 else norm(vector, dims, 2.0)


@generic
def read_row(rows: Any, row: int, out: Array, measured: bool) -> float:
    """Copy a row as float64, padded with zeros. Returns its Euclidean length if that is to be `measured`."""
    squares = splat(0.0)
    for start in range(0, rows.dims, WIDTH):
        values = load_row(rows, row, start)
        store(out, start, values)
        squares = squares + values * values
    return _root(total(squares), out, rows.dims) if measured else 0.0


@inlined
def _rescale(vector: Array, dims: int, factor: float, out: Array) -> None:
    for start in range(0, dims, WIDTH):
        store(out, start, load(vector, start) * splat(factor))


@routine
def _whiten(whitening: Array, vector: Array, dims: int, out: Array) -> float:
    squares = splat(0.0)
    for block in range(len(whitening)):
        values = splat(0.0)
        for column in range(block * WIDTH, dims):
            values = values + splat(vector[column]) * load(whitening, (block * dims + column) * WIDTH)
        store(out, block * WIDTH, values)
        squares = squares + values * values
    return _root(total(squares), out, len(whitening) * WIDTH)


@routine
def _angle(rows: Rows, row: Integer, place: Array, own: Array) -> float:
    """The haversine formula, on latitudes and longitudes."""
    store(own, 0, load_row(rows, row, 0))
    north, east = math.sin(0.5 * (own[0] - place[0])), math.sin(0.5 * (own[1] - place[1]))
    return 2.0 * math.asin(min(math.sqrt(north * north + math.cos(own[0]) * math.cos(place[0]) * east * east), 1.0))


@routine
def _count_unequal(rows: Rows, row: Integer, other: Array) -> int:
    count = 0
    for start in range(0, rows.dims, WIDTH):
        count += WIDTH - count_bits(at_most(abs(load_row(rows, row, start) - load(other, start)), splat(0.0)))
    return count


@generic
def measure(
    geometry: Geometry, rows: Rows, queries: Rows, query: int, ids: Array, count: int, out: Array, scratch: Array
) -> float:
    """Write the true distances from one query to the rows `ids[:count]`. Returns its length, where that counts."""
    values, unit, gap = scratch[0], scratch[1], scratch[2]
    length = read_row(queries, query, values, geometry.kind != NORM)
    if geometry.kind == COSINE:
        _rescale(values, rows.dims, 1.0 / length, unit)
    ahead = 1 + 4096 // (64 + min(rows.dims * rows.itemsize, _FETCHED))  # candidates are scattered in memory
    is_plain = geometry.kind == NORM and geometry.p == 2.0
    for place in range(min(ahead, count)):
        fetch(rows, ids[place])
    for place in range(count):
        if place + ahead < count:
            fetch(rows, ids[place + ahead])
        row = ids[place]
        if geometry.kind == COSINE:
            out[place] = _cosine(rows, row, geometry.lengths[row], values, length, unit, gap)
        elif geometry.kind == PRODUCT:
            out[place] = 0.0 - _sum_over(rows, row, values, TRUE)
        elif geometry.kind == SPHERE:
            out[place] = _angle(rows, np.int64(row), values, gap) * geometry.scale
        elif geometry.kind == UNEQUAL:
            out[place] = _count_unequal(rows, np.int64(row), values) / geometry.scale
        elif geometry.p == 1.0 or geometry.p == math.inf:
            sums = peaks = splat(0.0)
            for start in range(0, rows.dims, WIDTH):
                size = abs(load_row(rows, row, start) - load(values, start))
                sums, peaks = sums + size, maximum(peaks, size)
            out[place] = total(sums) if geometry.p == 1.0 else largest(peaks)
        elif is_plain:
            squares = _sum_over(rows, row, values, FALSE)
            out[place] = math.sqrt(squares)
            if not 1e-280 < squares < 1e280:
                out[place] = _root(_difference(rows, row, 1.0, values, gap), gap, rows.dims)
        else:
            _difference(rows, row, 1.0, values, gap)
            if geometry.kind == WHITENED:
                out[place] = _whiten(geometry.whitening, gap, rows.dims, unit)
            else:
                out[place] = norm(gap, rows.dims, geometry.p)
    return length


@inlined
def _cosine(rows: Rows, row: int, row_length: float, query: Array, length: float, unit: Array, gap: Array) -> float:
    if min(row_length, length) < SHORTEST:
        return 1.0
    if 1e-280 < row_length * length < 1e280:
        distance = 1.0 - _sum_over(rows, row, query, TRUE) / (row_length * length)
        if distance > 0.01:
            return min(distance, 2.0)
    # Near zero, 1 − cos cancels and differences do not. Parallel vectors leave only rounding: an exact match.
    distance = 0.5 * _difference(rows, row, 1.0 / row_length, unit, gap)
    return min(distance, 2.0) if distance > 1e-29 else 0.0


@inlined
def embed(geometry: Geometry, rows: Rows, row: int, is_query: bool, scratch: Array) -> float:
    """Write a row's embedded point to `scratch[0]`, and return a bound on its rounding error."""
    point = scratch[0]
    if geometry.kind == WHITENED:
        centred = scratch[1]
        _difference(rows, row, 1.0, geometry.centre, centred)
        _whiten(geometry.whitening, centred, rows.dims, point)
        noise = 0.0
        for column in range(rows.dims):
            noise += abs(centred[column]) * geometry.lengths[column]
        return 4.0 * (rows.dims + 2) * EPSILON * noise
    length = read_row(rows, row, point, geometry.kind != NORM)
    if geometry.kind == NORM:
        return 0.0
    if geometry.kind == SPHERE:
        north, east = point[0], point[1]
        point[0], point[1], point[2] = (
            math.cos(north) * math.cos(east),
            math.cos(north) * math.sin(east),
            math.sin(north),
        )
        return 64 * EPSILON
    if geometry.kind == UNEQUAL:
        point[0] = 0.0
        return _ANYWHERE
    scale = length
    if geometry.kind == PRODUCT:
        scale = length * (length * geometry.longest > LEAST_PRODUCT) if is_query else max(length, geometry.longest)
    _rescale(point, rows.dims, 1.0 / scale if scale >= SHORTEST else 0.0, point)
    if geometry.kind == PRODUCT:
        point[rows.dims] = 0.0 if is_query else math.sqrt(max(1.0 - (length / scale) ** 2, 0.0))
        # Rounding, and the tolerance for ties, move the square of a distance, and so the distance by their root.
        return math.sqrt(1e-9 + 8 * rows.dims * EPSILON) if is_query or length <= geometry.longest else _ANYWHERE
    # A zero row lies on an axis of its own, √2 from every unit vector. A zero query stays at the
    # origin, equally far from all rows, so that no filter can prefer one to another.
    point[rows.dims] = 1.0 if length < SHORTEST and not is_query else 0.0
    return (rows.dims + 64) * EPSILON


@inlined
def embedded_distance(geometry: Geometry, distance: float, query_length: float) -> float:
    if geometry.kind == PRODUCT:
        most = query_length * geometry.longest
        return math.sqrt(max(2.0 + 2.0 * distance / most, 0.0)) if most > LEAST_PRODUCT else math.inf
    if geometry.kind == SPHERE:
        return 2.0 * math.sin(0.5 * min(distance / geometry.scale, math.pi))
    return math.sqrt(2.0 * distance) if geometry.kind == COSINE else distance


@kernel
def measure_lengths(rows: Rows, start: int, stop: int, out: Array, scratch: Array) -> None:
    for row in range(start, stop):
        out[row] = read_row(rows, row, scratch[0], row >= 0)


@inlined
def _project_four(vectors: Array, matrix: Array, block: int, start: int, across: bool) -> tuple[Lanes, ...]:
    """Four sums at once, to hide their latency: of four rows in one block, or `across` four blocks of one row."""
    a = b = c = d = splat(0.0)
    slab = matrix.shape[1] * WIDTH
    second, third, fourth = (
        slab * min(block + 1, len(matrix) - 1),
        slab * min(block + 2, len(matrix) - 1),
        slab * min(block + 3, len(matrix) - 1),
    )
    for column in range(np.uint64(start), np.uint64(matrix.shape[1])):
        at = np.int64(column) * WIDTH
        value, weights = splat(vectors[0, column]), load(matrix, block * slab + at)
        a = multiply_add(value, weights, a)
        b = (
            multiply_add(value, load(matrix, second + at), b)
            if across
            else multiply_add(splat(vectors[1, column]), weights, b)
        )
        c = (
            multiply_add(value, load(matrix, third + at), c)
            if across
            else multiply_add(splat(vectors[2, column]), weights, c)
        )
        d = (
            multiply_add(value, load(matrix, fourth + at), d)
            if across
            else multiply_add(splat(vectors[3, column]), weights, d)
        )
    return a, b, c, d


@kernel
def project_rows(
    rows: Rows, start: int, stop: int, centre: Array, matrix: Array, triangular: bool, out: Array, scratch: Array
) -> None:
    """out = (rows − centre) @ matrix. Unlike BLAS, it gives a row the same bits in any batch."""
    batch = len(scratch) - 1  # one, or a multiple of four
    for base in range(start, stop, batch):
        size = min(batch, stop - base)
        for row in range(size):
            _difference(rows, base + row, 1.0, centre, scratch[row])
        across = size == 1
        for block in range(0, len(matrix), 4 if across else 1):
            for row in range(0, size, 4):
                sums = _project_four(scratch[row:], matrix, block, block * WIDTH if triangular else 0, across)
                for turn in range(4 if across else min(4, size - row)):
                    store(scratch[batch], 0, sums[turn])
                    target = out[base, (block + turn) * WIDTH :] if across else out[base + row + turn, block * WIDTH :]
                    for lane in range(min(WIDTH, len(target))):
                        target[lane] = scratch[batch, lane]


@kernel
def embed_as_float32(
    geometry: Geometry, rows: Rows, is_query: bool, centre: Array, scale: float, out: Array, scratch: Array
) -> None:
    """Points for a float32 library: centred and scaled in float64, and clipped so that squares stay finite."""
    point = scratch[0]
    for row in range(len(out)):
        embed(geometry, rows, row, is_query, scratch)
        target = out[row]
        for column in range(geometry.dims):
            target[column] = min(max((point[column] - centre[column]) * scale, -1e15), 1e15)
