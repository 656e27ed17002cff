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

from nearlab.search.kernels.distance import Geometry, Rows, count_rows, embed
from nearlab.search.kernels.jit import FALSE, generic, inlined, kernel
from nearlab.search.kernels.lanes import (
    WIDTH,
    largest,
    load,
    maximum,
    minimum,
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
def _clip(coding: Coding, point: Array, dims: int) -> tuple[float, float]:
    """Move a point into the box, in units. Returns its excess, and the step that fits it into codes."""
    low, high = splat(coding.low * coding.unit), splat(coding.high * coding.unit)
    excess = peaks = squares = splat(0.0)
    for start in range(0, dims, WIDTH):
        centred = load(point, start) - load(coding.origin, start)
        clipped = minimum(maximum(centred, low), high)
        scaled = clipped * splat(1.0 / coding.unit)
        store(point, start, scaled)
        excess = excess + abs(centred - clipped)  # the 1-norm bounds all others
        peaks, squares = maximum(peaks, abs(scaled)), squares + scaled * scaled
    if coding.norm != EUCLIDEAN:
        return total(excess), 1.0
    # Rounding adds at most √dims/2 to the length. Codes no longer than 2^15.5 cannot overflow an int32 product.
    by_length = math.sqrt(total(squares)) * (1.0 / (46000.0 - 0.5 * math.sqrt(dims)))
    by_peak = largest(peaks) * (1.0 / coding.top)
    return total(excess), np.float64(np.float32(max(by_length, by_peak, 1e-18)))


@generic
def encode(
    geometry: Geometry, coding: Coding, rows: Rows, row: int, is_query: bool, signed: bool, words: Array, scratch: Array
) -> tuple[float, float, float, float, float]:
    """Write a row's codes to `words`. Returns its size, step, error, excess and the sum of its codes."""
    point = scratch[0]
    noise = embed(geometry, rows, row, is_query, scratch)
    store(point, geometry.dims, load(coding.origin, geometry.dims))  # padding gets code zero
    excess, step = _clip(coding, point, geometry.dims)
    # The byte product wants one side unsigned; the tile's bias takes the 128 out again.
    offset = splat(128.0 if coding.norm == EUCLIDEAN and coding.itemsize == 1 and not signed else 0.0)
    sums = squares = lost = peaks = splat(0.0)
    for start in range(0, geometry.dims, WIDTH):
        values = load(point, start)
        codes = rounded(values * splat(1.0 / step))
        store_codes(words, coding.itemsize, start, codes + offset)
        gap = abs(values - codes * splat(step))
        sums = sums + codes
        if coding.norm == EUCLIDEAN:
            squares, lost = squares + codes * codes, lost + gap * gap
        else:
            lost, peaks = lost + gap, maximum(peaks, gap)
    code_sum = total(sums)
    if coding.norm == EUCLIDEAN:
        size = total(squares) * step * step
        error = math.sqrt(total(lost)) + 5e-4 * math.sqrt(size) + 1e-15  # the last covers underflow
    elif coding.norm == MANHATTAN:
        size, error = code_sum, total(lost) + 2.5e-7 * code_sum + 1e-9
    else:  # ‖r‖ₚ ≤ ‖r‖₁^(1/p)·‖r‖∞^(1 − 1/p); the margin covers the powers of zero, which the tile raises
        peak = largest(peaks) + 1e-9
        size, error = 0.0, peak * (total(lost) / peak + 1.0) ** (1.0 / coding.p) + 0.25
    return size, step, (error + noise * (1.0 / coding.unit)) * (1.0 + 1e-5), excess, code_sum


@kernel
def encode_panels(
    geometry: Geometry, coding: Coding, rows: Rows, panels: Panels, start: int, stop: int, words: Array, scratch: Array
) -> None:
    last_row = count_rows(rows) - 1
    for panel in range(start, stop):
        target, terms = panels.words[panel], panels.terms[panel]
        for base in range(0, PANEL, GROUP):
            for lane in range(base, base + GROUP):
                row, own = panels.first_row[panel] + lane, words[lane - base]
                size, step, error, excess, _ = encode(
                    geometry, coding, rows, min(row, last_row), FALSE, FALSE, own, scratch
                )
                terms[SIZE, lane], terms[STEP, lane] = size, step
                terms[REACH, lane] = error if row <= last_row else math.nan  # padding never passes
                panels.excess[panel, lane] = excess
            for word in range(len(target)):
                line = target[word, base:]
                for lane in range(GROUP):
                    line[lane] = words[lane, word]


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
