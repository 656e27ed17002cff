"""Rounding points to integer codes, and the bound that makes filtering on them exact.

A point y is clipped to a box (ȳ) and rounded (ŷ). With error = ‖ȳ − ŷ‖ and excess = ‖y − ȳ‖,
the triangle inequality bounds a true distance d by the distance d̂ between codes:

    d̂ − error_q − error_x  ≤  d  ≤  d̂ + error_q + error_x + excess_q + excess_x

Excess is missing on the left because clipping never moves two points apart.

The tile computes d̂ in float32, with unit roundoff u = 2⁻²⁴. Its six roundings move a Euclidean d̂²
by under 4u·(‖q̂‖ + ‖x̂‖)², hence d̂ by under 2√u·(‖q̂‖ + ‖x̂‖), and a Manhattan d̂ by under
4u·(size_q + size_x). Each point's share of that is added to its error.
"""

import math
from typing import NamedTuple

import numpy as np

from nearlab.search.kernels.distance import Geometry, Rows, count_rows, embed, fetch
from nearlab.search.kernels.jit import FALSE, generic, inlined, kernel
from nearlab.search.kernels.lanes import (
    WIDTH,
    first,
    interleave,
    largest,
    load,
    maximum,
    minimum,
    multiply_add,
    rounded,
    splat,
    store,
    store_codes,
    total,
)
from nearlab.search.kernels.tile import EUCLIDEAN, MANHATTAN, PANEL, REACH, SIZE, STEP
from nearlab.typing import Array

GROUP = 16  # rows encoded before they are interleaved, so that whole cache lines are written
SAMPLE = 81  # rows that place the box; a power of three


class Coding(NamedTuple):
    norm: int
    itemsize: int  # bytes in a code
    p: float
    origin: Array  # (padded dims,) the point whose codes are all zero
    unit: float  # codes, steps and errors are in this unit
    low: float  # the box, in units from the origin
    high: float
    shrink: float  # what d̂ is multiplied by for the lower bound,
    stretch: float  # and for the upper
    top: float  # the largest code


class Panels(NamedTuple):
    words: Array  # (panels, words, PANEL) int32
    terms: Array  # (panels, 3, PANEL) float32
    excess: Array  # (panels, PANEL)
    first_row: Array  # (panels,)


@inlined
def _centre(coding: Coding, point: Array, dims: int, out: Array) -> tuple[float, float]:
    """Write a point in units from the origin, with zeros as padding. Returns its peak and its squared length."""
    peaks = squares = splat(0.0)
    for start in range(0, dims, WIDTH):
        scaled = first(
            (load(point, start) - load(coding.origin, start)) * splat(1.0 / coding.unit), dims - start, splat(0.0)
        )
        store(out, start, scaled)
        peaks, squares = maximum(peaks, abs(scaled)), multiply_add(scaled, scaled, squares)
    return largest(peaks), total(squares)


@inlined
def _clip(coding: Coding, point: Array, dims: int, out: Array) -> float:
    """As `_centre`, but moved into the box. Returns its excess."""
    low, high, excess = splat(coding.low * coding.unit), splat(coding.high * coding.unit), splat(0.0)
    for start in range(0, dims, WIDTH):
        centred = first(load(point, start) - load(coding.origin, start), dims - start, splat(0.0))
        clipped = minimum(maximum(centred, low), high)
        store(out, start, clipped * splat(1.0 / coding.unit))
        excess = excess + abs(centred - clipped)  # the 1-norm bounds all others
    return total(excess)


@inlined
def _with_own_step(
    coding: Coding, point: Array, dims: int, signed: bool, words: Array, scaled: Array
) -> tuple[float, float, float, float, float]:
    """`encode` under the 2-norm."""
    (peak, squared), excess = _centre(coding, point, dims, scaled), 0.0
    if peak > coding.high:
        excess, peak = _clip(coding, point, dims, scaled), coding.high * 1.000001
        squared = dims * peak * peak
    # Rounding adds at most √dims/2 to the length. Codes no longer than 2^15.5 cannot overflow an int32 product.
    by_length = math.sqrt(squared) * (1.0 / (46000.0 - 0.5 * math.sqrt(dims))) if coding.top**2 * dims > 2e9 else 0.0
    step = np.float64(np.float32(max(by_length, peak * (1.0 / coding.top), 1e-18)))
    # The byte product wants one side unsigned; the tile's bias takes the 128 out again.
    offset, sums, squares, lost = (
        splat(128.0 if coding.itemsize == 1 and not signed else 0.0),
        splat(0.0),
        splat(0.0),
        splat(0.0),
    )
    for start in range(0, dims, WIDTH):
        values = load(scaled, start)
        codes = rounded(values * splat(1.0 / step))
        store_codes(words, coding.itemsize, start, codes + offset)
        gap = multiply_add(codes, splat(-step), values)
        sums, squares, lost = sums + codes, multiply_add(codes, codes, squares), multiply_add(gap, gap, lost)
    size = total(squares) * step * step
    error = math.sqrt(total(lost)) + 5e-4 * math.sqrt(size) + 1e-15  # the last covers underflow
    return size, step, error, excess, total(sums)


@inlined
def _on_grid(
    coding: Coding, point: Array, dims: int, words: Array, scaled: Array
) -> tuple[float, float, float, float, float]:
    """`encode` under the other norms."""
    excess, sums, lost, peaks = _clip(coding, point, dims, scaled), splat(0.0), splat(0.0), splat(0.0)
    for start in range(0, dims, WIDTH):
        values = load(scaled, start)
        codes = rounded(values)
        store_codes(words, coding.itemsize, start, codes)
        sums, lost, peaks = sums + codes, lost + abs(values - codes), maximum(peaks, abs(values - codes))
    if coding.norm == MANHATTAN:
        return total(sums), 1.0, total(lost) + 2.5e-7 * total(sums) + 1e-9, excess, 0.0
    # ‖r‖ₚ ≤ ‖r‖₁^(1/p)·‖r‖∞^(1 − 1/p); the margin covers the powers of zero, which the tile raises
    peak = largest(peaks) + 1e-9
    return 0.0, 1.0, peak * (total(lost) / peak + 1.0) ** (1.0 / coding.p) + 0.25, excess, 0.0


@generic
def encode(
    geometry: Geometry, coding: Coding, rows: Rows, row: int, is_query: bool, signed: bool, words: Array, scratch: Array
) -> tuple[float, float, float, float, float]:
    """Write a row's codes to `words`. Returns its size, step, error, excess and, for a bias, the sum of its codes."""
    noise = embed(geometry, rows, row, is_query, scratch)
    if coding.norm == EUCLIDEAN:
        size, step, error, excess, code_sum = _with_own_step(
            coding, scratch[0], geometry.dims, signed, words, scratch[2]
        )
    else:
        size, step, error, excess, code_sum = _on_grid(coding, scratch[0], geometry.dims, words, scratch[2])
    return size, step, (error + noise * (1.0 / coding.unit)) * (1.0 + 1e-5), excess, code_sum


@inlined
def fill_lanes(words: Array, panel: Array, lane: int) -> None:
    """From the padded words of `GROUP` rows."""
    for word in range(0, len(panel), WIDTH):
        interleave(words[0, word:], words.shape[1], panel[word, lane:], len(panel) - word)


@kernel
def encode_panels(
    geometry: Geometry, coding: Coding, rows: Rows, panels: Panels, start: int, stop: int, words: Array, scratch: Array
) -> None:
    last_row, ahead = count_rows(rows) - 1, 1 + 2048 // (rows.dims * rows.itemsize)
    for panel in range(start, stop):
        target, terms = panels.words[panel], panels.terms[panel]
        for base in range(0, PANEL, GROUP):
            for lane in range(base, base + GROUP):
                row, own = panels.first_row[panel] + lane, words[lane - base]
                fetch(rows, min(row + ahead, last_row))
                size, step, error, excess, _ = encode(
                    geometry, coding, rows, min(row, last_row), FALSE, FALSE, own, scratch
                )
                terms[SIZE, lane], terms[STEP, lane] = size, step
                terms[REACH, lane] = error if row <= last_row else math.nan  # padding never passes
                panels.excess[panel, lane] = excess
            fill_lanes(words, target, base)


@inlined
def _median_of_sample(values: Array, out: Array, dims: int) -> None:
    """Medians of three, of three, of three, of three: robust, and nothing is sorted."""
    stride, count = values.shape[1], SAMPLE
    for start in range(0, dims, WIDTH):
        count = SAMPLE
        while count > 1:
            count //= 3
            for row in range(count):
                source = row * stride + start
                a, b = load(values, source), load(values, source + count * stride)
                c = load(values, source + 2 * count * stride)
                store(values, source, maximum(minimum(a, b), minimum(maximum(a, b), c)))
        store(out, start, load(values, start))


@kernel
def locate(geometry: Geometry, rows: Rows, centre: Array, sample: Array, scratch: Array) -> float:
    """Write a robust centre of the embedded rows, and return a typical row's largest deviation from it."""
    n_rows, point = count_rows(rows), scratch[0]
    for measuring in range(2):
        for pick in range(SAMPLE):
            embed(geometry, rows, pick * 31 % SAMPLE * n_rows // SAMPLE, FALSE, scratch)
            store(point, geometry.dims, splat(0.0))
            peaks = splat(0.0)
            for start in range(0, geometry.dims, WIDTH):
                store(sample[pick], start, load(point, start))
                peaks = maximum(peaks, abs(load(point, start) - load(centre, start)))
            if measuring:
                store(sample[pick], 0, splat(largest(peaks)))
        _median_of_sample(sample, point if measuring else centre, 1 if measuring else geometry.dims)
    return point[0]
