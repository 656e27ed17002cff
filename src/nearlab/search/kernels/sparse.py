"""Sparse rows: their true distances, and a search through the list of rows that have each column.

The lists of a query's columns give its overlap s with every row. With a size for each side,

    Euclidean²    = size_q + size_x − 2s      s = Σ q·x                       size = Σ x²
    Manhattan     = size_q + size_x − s       s = Σ |q| + |x| − |q − x|       size = Σ |x|
    Hamming·dims  = size_q + size_x − s       s = Σ 1 + [q = x]               size = the values that are not zero
    Jaccard       = 1 − s/(size_q + size_x − s)                               s = Σ 1, and that size
    cosine        = 1 − s, on unit vectors;   inner product = −s

where s sums over the shared columns. A sum of n terms is off by under n·2⁻⁵³ of their absolute sum, which the two sizes
bound (for the last two, the product of the lengths). With that margin these are bounds, and what passes is measured.
"""

import math
from typing import NamedTuple

import numpy as np

from nearlab.search.kernels.distance import (
    COSINE,
    EPSILON,
    HAMMING,
    JACCARD,
    NORM,
    PRODUCT,
    SHORTEST,
    Geometry,
    count_rows,
    embedded_distance,
    measure,
    norm,
    read_row,
)
from nearlab.search.kernels.jit import TRUE, Integer, inlined, kernel, routine, variant_of
from nearlab.search.kernels.lanes import WIDTH, at_most, load, lowest_bit, prefetch, splat, store
from nearlab.search.kernels.selection import (
    DUE,
    HELD,
    TIE_TOLERANCE,
    Answer,
    Pool,
    is_allowed,
    open_slot,
    set_limit,
    settle,
    verify,
)
from nearlab.typing import Array

UNTOUCHED = -0.0  # as an overlap: no sum of terms that are not −0 gives it
_FEW = 4  # rows for each listed one, from which the lists are quicker to go through than all rows
_UNDERFLOW, _ENLARGED = 1e-290, 2.0**600


class SparseGeometry(Geometry):
    __slots__ = ()


class SparseRows(NamedTuple):
    starts: Array
    columns: Array
    values: Array
    dims: int = 1  # that scratch must have room for


class Postings(NamedTuple):
    """The rows that have each column."""

    columns: Array  # ascending
    starts: Array
    rows: Array
    values: Array  # as overlaps take them
    sizes: Array  # (rows + padding,)
    by_size: Array  # the rows, in the order in which they are near a query that shares no column with them
    most_values: int  # in a row


class _Query(NamedTuple):
    number: int
    length: float
    size: float
    weight: float  # of the overlap
    relative: float  # the margin, as a share of the sizes,
    absolute: float  # and beside that


@variant_of(count_rows, SparseRows)
def _count_rows(rows: SparseRows) -> int:
    return len(rows.starts) - 1


@variant_of(read_row, SparseRows)
def _length(rows: SparseRows, row: int, out: Array, measured: bool) -> float:
    values, squares = rows.values[rows.starts[row] : rows.starts[row + 1]], 0.0
    for value in values:
        squares += value * value
    return math.sqrt(squares) if squares > 1e-280 else norm(values, len(values), 2.0)


@routine
def _merge(
    rows: SparseRows, row: Integer, queries: SparseRows, query: int, factors: tuple[float, float, float]
) -> tuple[float, float, float, int, int, int]:
    """Σ q·x, Σ (q − x)² and Σ |q − x|; and the columns that either has, that both have, and that differ.

    `factors` multiply the row, the query and their difference.
    """
    own, own_end = rows.starts[row], rows.starts[row + 1]
    other, other_end = queries.starts[query], queries.starts[query + 1]
    products = squares = gaps = 0.0
    either = both = differing = 0
    while own < own_end or other < other_end:
        column = rows.columns[np.uint64(own)] if own < own_end else 2**31
        other_column = queries.columns[np.uint64(other)] if other < other_end else 2**31
        in_row, in_query = column <= other_column, other_column <= column
        x = rows.values[np.uint64(own)] * factors[0] if in_row else 0.0
        q = queries.values[np.uint64(other)] * factors[1] if in_query else 0.0
        gap = (q - x) * factors[2]
        products, squares, gaps = products + q * x, squares + gap * gap, gaps + abs(gap)
        either, both, differing = either + 1, both + (in_row & in_query), differing + (q != x)
        own, other = own + in_row, other + in_query
    return products, squares, gaps, either, both, differing


@variant_of(measure, SparseGeometry)
def _measure(
    geometry: Geometry,
    rows: SparseRows,
    queries: SparseRows,
    query: int,
    ids: Array,
    count: int,
    out: Array,
    scratch: Array,
) -> float:
    length, kind = read_row(queries, query, scratch[0], TRUE), geometry.kind
    for place in range(count):
        prefetch(rows.columns, rows.starts[ids[place]])
        prefetch(rows.values, rows.starts[ids[place]])
    for place in range(count):
        row, factors = np.int64(ids[place]), (1.0, 1.0, 1.0)
        if kind == COSINE:
            if min(geometry.lengths[row], length) < SHORTEST:
                out[place] = 1.0
                continue
            factors = 1.0 / geometry.lengths[row], 1.0 / length, 1.0
        products, squares, gaps, either, both, differing = _merge(rows, row, queries, query, factors)
        if kind == COSINE:  # near zero, as for dense rows
            out[place] = min(1.0 - products, 2.0) if products < 0.99 else 0.5 * squares * (squares > 2e-29)
        elif kind == PRODUCT:
            out[place] = 0.0 - products
        elif kind != NORM:
            out[place] = differing / geometry.scale if kind == HAMMING else (either - both) / max(either, 1)
        elif geometry.p == 1.0 or not gaps:
            out[place] = gaps
        elif squares > 1e-280:
            out[place] = math.sqrt(squares)
        else:
            out[place] = math.sqrt(_merge(rows, row, queries, query, (1.0, 1.0, _ENLARGED))[1]) / _ENLARGED
    return length


@inlined
def _list_of(postings: Postings, column: Integer) -> tuple[Integer, Integer]:
    """Where the rows that have a column are listed."""
    low, high = 0, len(postings.columns)
    if column < high and postings.columns[column] == column:  # as where every column is listed
        low, high = column, column + 1
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if postings.columns[middle] <= column else (low, middle)
    is_known = high > low and postings.columns[low] == column
    return np.uint64(postings.starts[low]), np.uint64(postings.starts[low + is_known])


@routine
def _overlap(geometry: Geometry, postings: Postings, queries: SparseRows, query: _Query, overlaps: Array) -> int:
    """Add up a query's overlaps. Returns how many rows its columns list."""
    n_listed: Integer = 0
    factor = 1.0
    if geometry.kind == COSINE:
        factor = 1.0 / query.length if query.length >= SHORTEST else 0.0
    for place in range(queries.starts[query.number], queries.starts[query.number + 1]):
        start, stop = _list_of(postings, queries.columns[place])
        q, n_listed = (
            1.0 if geometry.kind == JACCARD else queries.values[place] * factor,
            n_listed + np.int64(stop - start),
        )
        if geometry.kind == HAMMING or geometry.p == 1.0:
            for at in range(start, stop):
                x = postings.values[at]
                term = 1.0 + (q == x) if geometry.kind == HAMMING else abs(q) + abs(x) - abs(q - x)
                overlaps[np.uint64(postings.rows[at])] += term
        else:
            for at in range(start, stop):
                overlaps[np.uint64(postings.rows[at])] += q * postings.values[at] + 0.0
    return n_listed


@routine
def _describe(geometry: Geometry, postings: Postings, queries: SparseRows, number: int, scratch: Array) -> _Query:
    values, length = (
        queries.values[queries.starts[number] : queries.starts[number + 1]],
        read_row(queries, number, scratch, TRUE),
    )
    margin = 4 * (len(values) + postings.most_values + 8) * EPSILON + 4 * TIE_TOLERANCE
    if geometry.kind == COSINE:
        return _Query(number, length, 1.0, 1.0, margin, 0.0)
    if geometry.kind == PRODUCT:
        return _Query(number, length, 0.0, 1.0, 0.0, margin * length * geometry.longest + _UNDERFLOW)
    if geometry.kind != NORM:
        return _Query(number, length, float(len(values)), 1.0, margin, margin)
    size = length * length if geometry.p == 2.0 else norm(values, len(values), 1.0)
    return _Query(number, length, size, geometry.p, margin, _UNDERFLOW)


@routine
def _gate(geometry: Geometry, query: _Query, limit: float) -> tuple[float, float, float]:
    """(a, b, c) such that a row within the limit has a·size − b·overlap ≤ c."""
    if limit == math.inf:
        return 0.0, 0.0, limit
    if geometry.kind == JACCARD:
        shared = 1.0 - limit - query.absolute
        return shared, 1.0 + shared, query.absolute - shared * query.size
    most = limit * geometry.scale if geometry.kind == HAMMING or geometry.p == 1.0 else limit * limit
    if geometry.kind == COSINE:
        most = 0.5 * most
    elif geometry.kind == PRODUCT:
        most = 0.5 * (most - 2.0) * query.length * geometry.longest
    return 1.0 - query.relative, query.weight, most - query.size * (1.0 - query.relative) + 2 * query.absolute


@inlined
def _embedded(geometry: Geometry, query: _Query, estimate: float) -> float:
    if geometry.kind == PRODUCT:
        return embedded_distance(geometry, estimate, query.length)
    estimate = max(estimate, 0.0) / geometry.scale if geometry.kind == HAMMING else max(estimate, 0.0)
    if geometry.kind == NORM and geometry.p == 2.0:
        return math.sqrt(estimate)
    return embedded_distance(geometry, estimate, query.length)


@routine
def _tighten(
    geometry: Geometry, rows: SparseRows, queries: SparseRows, query: _Query, pool: Pool, answer: Answer
) -> tuple[float, float, float]:
    """Returns the gate for the next rows."""
    slot = len(pool.limit) - 1
    if settle(pool, slot, answer):
        verify(geometry, rows, queries, query.number, pool, slot, answer)
    return _gate(geometry, query, pool.limit[slot])


@inlined
def _offer(geometry: Geometry, query: _Query, row: Integer, size: float, overlap: float, pool: Pool) -> bool:
    """Returns whether the limit is due to be tightened."""
    slot, sizes = np.uint64(len(pool.limit) - 1), query.size + size
    estimate, margin = sizes - query.weight * overlap, sizes * query.relative + query.absolute
    if geometry.kind == JACCARD:
        estimate, margin = (sizes - 2 * overlap) / max(sizes - overlap, 1.0), query.absolute
    held = np.uint64(pool.tally[slot, HELD])
    pool.bounds[slot, 0, held] = _embedded(geometry, query, estimate - margin)
    pool.bounds[slot, 1, held] = _embedded(geometry, query, estimate + margin)
    pool.ids[slot, held] = row
    pool.tally[slot, HELD] += 1
    return pool.tally[slot, HELD] >= pool.tally[slot, DUE]


@inlined
def _count_wanted(geometry: Geometry, query: _Query, answer: Answer) -> int:
    """Of the rows that share no column. Under some metrics they are equally far, so only the first can count."""
    are_tied = geometry.kind in (COSINE, PRODUCT) or (geometry.kind == JACCARD and query.size > 0)
    return answer.ids.shape[1] if are_tied else 2**62


@inlined
def _meet_listed(
    geometry: Geometry,
    rows: SparseRows,
    queries: SparseRows,
    query: _Query,
    postings: Postings,
    overlaps: Array,
    pool: Pool,
    answer: Answer,
) -> None:
    """The rows of the query's lists, which NaN then marks; and of the others, as many as could be near enough."""
    first, stop, sizes = queries.starts[query.number], queries.starts[query.number + 1], postings.sizes
    columns, values, heaviest = queries.columns[first:stop], queries.values[first:stop], 0
    for place in range(len(values)):
        heaviest = place if abs(values[place]) > abs(values[heaviest]) else heaviest
    (a, b, c), has_sizes = (
        _gate(geometry, query, pool.limit[len(pool.limit) - 1]),
        geometry.kind not in (COSINE, PRODUCT),
    )
    for place in range(len(columns)):  # the heaviest column first, whose rows are likely to be near
        start, end = _list_of(postings, columns[heaviest if not place else 0 if place == heaviest else place])
        for at in range(start, end):
            row = np.uint64(postings.rows[at])
            overlap, overlaps[row], size = overlaps[row], math.nan, sizes[row] if has_sizes else 0.0
            is_near = a * size - b * overlap <= c and is_allowed(answer.allowed, row)
            if is_near and _offer(geometry, query, row, size, overlap, pool):
                a, b, c = _tighten(geometry, rows, queries, query, pool, answer)
    (a, b, c), wanted = _tighten(geometry, rows, queries, query, pool, answer), _count_wanted(geometry, query, answer)
    for other in postings.by_size:
        if not wanted or (a * sizes[other] if geometry.kind != JACCARD else min(a, 0.0)) > c:
            break
        if not math.isnan(overlaps[other]) and is_allowed(answer.allowed, other):
            wanted -= 1
            if _offer(geometry, query, other, sizes[other], 0.0, pool):
                a, b, c = _tighten(geometry, rows, queries, query, pool, answer)
    for column in columns:
        start, end = _list_of(postings, column)
        for at in range(start, end):
            overlaps[np.uint64(postings.rows[at])] = UNTOUCHED


@inlined
def _meet_all(
    geometry: Geometry,
    rows: SparseRows,
    queries: SparseRows,
    query: _Query,
    sizes: Array,
    overlaps: Array,
    pool: Pool,
    answer: Answer,
) -> None:
    (a, b, c), wanted = _gate(geometry, query, pool.limit[len(pool.limit) - 1]), _count_wanted(geometry, query, answer)
    for base in range(0, count_rows(rows), WIDTH):
        mask = at_most(splat(a) * load(sizes, base) - splat(b) * load(overlaps, base), splat(c))
        while mask:
            row, mask = base + lowest_bit(mask), mask & (mask - 1)
            is_untouched = overlaps[row] == 0 and math.copysign(1.0, overlaps[row]) < 0
            if (wanted or not is_untouched) and is_allowed(answer.allowed, row):
                wanted -= is_untouched
                if _offer(geometry, query, row, sizes[row], overlaps[row], pool):
                    a, b, c = _tighten(geometry, rows, queries, query, pool, answer)
        store(overlaps, base, splat(UNTOUCHED))


@kernel
def search_postings(
    geometry: Geometry,
    rows: SparseRows,
    queries: SparseRows,
    postings: Postings,
    pool: Pool,
    answer: Answer,
    overlaps: Array,
    stop: Array,
) -> None:
    """`overlaps` is as long as the sizes, and `UNTOUCHED` before and after."""
    slot = len(pool.limit) - 1
    for number in range(len(answer.counts)):
        if stop[0]:
            break
        open_slot(pool, slot, answer, number)
        if len(answer.limits):
            set_limit(geometry, queries, number, pool, slot, answer)
        query = _describe(geometry, postings, queries, number, pool.vectors[0])
        are_few = _FEW * _overlap(geometry, postings, queries, query, overlaps) < count_rows(rows)
        if are_few and (query.size or geometry.kind != JACCARD):
            _meet_listed(geometry, rows, queries, query, postings, overlaps, pool, answer)
        else:
            _meet_all(geometry, rows, queries, query, postings.sizes, overlaps, pool, answer)
        if pool.tally[slot, HELD] > answer.k + 2:
            settle(pool, slot, answer)
        verify(geometry, rows, queries, number, pool, slot, answer)
