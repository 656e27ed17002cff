"""Passes over stored rows: their range, and which of them are identical."""

import math

import numpy as np

from nearlab.search.kernels.distance import Rows
from nearlab.search.kernels.jit import Integer, inlined, kernel
from nearlab.search.kernels.lanes import (
    WIDTH,
    first,
    largest,
    load_stored,
    load_word,
    maximum,
    minimum,
    smallest,
    splat,
    total,
)
from nearlab.typing import Array

_LONG_ROW = 2048  # bytes


@kernel
def value_range(rows: Rows) -> tuple[float, float]:
    """The least and the greatest value, or NaN if any value is not finite."""
    size = len(rows.data) // rows.itemsize
    low, high, poison = splat(math.inf), splat(-math.inf), splat(0.0)
    for start in range(0, size, WIDTH):
        values = load_stored(rows.data, rows.itemsize, start, min(size - start, WIDTH))
        poison = poison + (values - values)
        if size - start < WIDTH:
            values = first(values, size - start, splat(total(first(values, 1, splat(0.0)))))
        low, high = minimum(low, values), maximum(high, values)
    return smallest(low) + total(poison), largest(high) + total(poison)


@inlined
def _mix(state: Integer, word: Integer) -> Integer:
    mixed = (state ^ word) * -0x61C8864680B583EB
    return mixed ^ np.int64(np.uint64(mixed) >> np.uint64(29))


@inlined
def _hash(data: Array, start: int, size: int) -> int:
    state, done = size, 0
    if size >= _LONG_ROW:  # four chains keep the multiplier busy
        second = third = fourth = done = size >> 5 << 2
        for at in range(start, start + 8 * done, 32):
            state, second = _mix(state, load_word(data, at)), _mix(second, load_word(data, at + 8))
            third, fourth = _mix(third, load_word(data, at + 16)), _mix(fourth, load_word(data, at + 24))
        state = _mix(_mix(_mix(_mix(state, 0), second), third), fourth)
    for word in range(done, size >> 3):
        state = _mix(state, load_word(data, start + 8 * word))
    for byte in range(size & ~7, size):
        state = _mix(state, np.int64(data[start + byte]))
    return _mix(state, state >> 32)


@kernel
def hash_rows(rows: Rows, out: Array) -> None:
    size = rows.dims * rows.itemsize
    for row in range(len(out)):
        out[row] = _hash(rows.data, row * size, size)


@kernel
def number_points(rows: Rows, stride: int, table: Array, point_of_row: Array) -> tuple[int, int]:
    """Number distinct rows as they first appear. Returns how many rows were read, and how many differ.

    Above 1, `stride` samples: it is the longest random step between rows, and nothing is written.
    `table` is a hash table of −1, 2ⁿ long.
    """
    size, mask = rows.dims * rows.itemsize, len(table) - 1
    row = n_read = n_points = 0
    while row * size < len(rows.data) and 2 * n_read <= mask:
        bucket = _hash(rows.data, row * size, size) & mask
        while table[bucket] >= 0:
            own, other = rows.data[row * size : (row + 1) * size], rows.data[table[bucket] * size :]
            different = np.uint8(0)
            for byte in range(size):
                different |= own[byte] ^ other[byte]
            if not different:
                break
            bucket = (bucket + 1) & mask
        is_new = table[bucket] < 0
        if is_new:
            table[bucket] = row
        if stride == 1:
            point_of_row[row] = n_points if is_new else point_of_row[table[bucket]]
        n_read, n_points = n_read + 1, n_points + is_new
        row += 1 if stride == 1 else 1 + _mix(_mix(row, n_read), size) % stride
    return n_read, n_points


@kernel
def list_members(point_of_row: Array, cursors: Array, members: Array) -> None:
    """A counting sort of rows by point. `cursors` starts as each point's first place."""
    for row in range(len(point_of_row)):
        members[cursors[point_of_row[row]]] = row
        cursors[point_of_row[row]] += 1


@kernel
def expand(distances: Array, points: Array, starts: Array, members: Array, out: Array, out_ids: Array) -> None:
    """Turn points in (distance, first row) order into rows in (distance, row) order."""
    k = out.shape[1]
    for query in range(len(points)):
        ids, filled, run = out_ids[query], 0, 0  # `run` is where the rows at the current distance begin
        for rank in range(points.shape[1]):
            distance, point = distances[query, rank], points[query, rank]
            if rank and distance != distances[query, rank - 1]:
                run = filled
            if run == k:
                break
            # Merge from the back, so that it needs no buffer; what falls past k is dropped.
            own = members[starts[point] : min(starts[point + 1], starts[point] + k - run)]
            old, new = filled - 1, len(own) - 1
            while new >= 0:
                place, keep_old = old + new + 1, old >= run and ids[old] > own[new]
                if place < k:
                    ids[place], out[query, place] = (ids[old] if keep_old else own[new]), distance
                old, new = old - keep_old, new - 1 + keep_old
            filled = min(filled + len(own), k)
