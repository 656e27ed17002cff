"""Telling a column that varies from a constant that was computed."""

import numpy as np

from nearlab.typing import Array

_DOUBLE_ERROR = 1e-11  # relative: enough for a long sum, or a difference of far larger terms
_SINGLE_ERROR = 4 * 2.0**-23
_RESIDUE, _RESIDUE_BITS = 1e-6, 8


def _fits_in(values: Array, bits: int) -> Array:
    digits = np.ldexp(np.frexp(values)[0], bits)
    return digits == np.rint(digits)


def differ_by_rounding(low: Array, high: Array) -> Array:
    """Whether float64 values from `low` to `high` are one value, such as 0.3 and 0.1 + 0.2.

    Scaling such a column to unit spread would turn its rounding errors into a feature.
    """
    span, size = high - low, np.maximum(np.abs(low), np.abs(high))
    counts = (low == np.rint(low)) & (high == np.rint(high)) & (size < 2.0**53)  # whole numbers are exact
    were_single = _fits_in(low, 24) & _fits_in(high, 24)
    close = ~counts & (span <= size * np.where(were_single, _SINGLE_ERROR, _DOUBLE_ERROR))
    # What a difference leaves of a true zero is tiny, and has lost nearly all of its bits.
    cancelled = (size < _RESIDUE) & _fits_in(low, _RESIDUE_BITS) & _fits_in(high, _RESIDUE_BITS)
    return close | cancelled | (span <= 1e-290)
