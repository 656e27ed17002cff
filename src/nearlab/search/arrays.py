"""Checking users' arrays, and storing them in the types that kernels read."""

import math
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from nearlab.errors import InputError
from nearlab.search import costs
from nearlab.search.kernels.distance import Rows
from nearlab.search.kernels.lanes import WIDTH
from nearlab.search.kernels.rows import value_range
from nearlab.search.kernels.sparse import SparseRows
from nearlab.search.sparse_matrix import SparseMatrix, is_sparse
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

LARGEST_VALUE = 1e300  # leaves room for a sum over the columns
MOST_COLUMNS = 10_000_000
MOST_ROWS = 2**31 - 1024
_BLOCK_BYTES = 2**22
_CACHED_BYTES = 2**19  # a copy is checked while it is still in the cache
_BYTE = np.dtype(np.uint8)
_STORED = (np.dtype(np.float64), np.dtype(np.float32), _BYTE)


class Matrix(NamedTuple):
    """Finite values, C-ordered, in a type that kernels read; or a `SparseMatrix`."""

    values: Array
    low: float
    high: float


def stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The smallest type that kernels read and that holds the same values."""
    return next((stored for stored in _STORED[::-1] if np.can_cast(dtype, stored)), _STORED[0])


def as_rows(values: Array) -> Any:
    if isinstance(values, SparseMatrix):
        return SparseRows(values.starts, values.columns, values.values)
    data = np.frombuffer(np.ascontiguousarray(values), _BYTE)
    data.setflags(write=False)  # Numba would compile a second time for writable arrays
    return Rows(data, values.itemsize, values.shape[1])


def padded(dims: int) -> int:
    """A length in which kernels can take whole steps past `dims`."""
    return (dims // WIDTH + 2) * WIDTH


def new_scratch(dims: int) -> Array:
    """Room for a kernel to embed or measure one row."""
    return np.empty((3, padded(dims + 1)))


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """An empty array that starts on a cache line: loads that straddle two cost double."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % 64)


def usual_width(values: Array) -> int:
    """The values that a row stores."""
    return len(values.values) // max(len(values), 1) if isinstance(values, SparseMatrix) else values.shape[1]


def row_blocks(values: Array) -> list[slice]:
    """Slices of `values` whose float64 copies stay small."""
    step = max(512, _BLOCK_BYTES // (8 * max(usual_width(values), 1)))
    return [slice(start, start + step) for start in range(0, len(values), step)]


def is_read_only_map(values: Any) -> bool:
    while isinstance(values, np.ndarray):
        if isinstance(values, np.memmap) and values.mode == "r":
            return True
        values = values.base
    return False


def _as_numbers(data: Any, name: str) -> Array:
    if type(data) is not np.ndarray and np.ma.is_masked(data):
        raise InputError(f"{name} has masked values. Fill them first.")
    try:
        values = np.asarray(data)
        if values.dtype.kind == "O" and values.size == len(values) > 0 and np.ndim(values.flat[0]) == 1:
            values = np.stack(values.ravel().tolist())  # a table's column of vectors
        if values.dtype.kind == "O":
            values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {values.dtype}.")
    if values.ndim != 2:
        hint = " For a single row, use reshape(1, -1)." if values.ndim == 1 else ""
        raise InputError(f"{name} must have shape (rows, columns), not {values.shape}.{hint}")
    if not 0 < values.shape[1] <= MOST_COLUMNS or len(values) > MOST_ROWS:
        limits = f"1 to {MOST_COLUMNS:,} columns and at most {MOST_ROWS:,} rows"
        raise InputError(f"{name} has shape {values.shape}, but must have {limits}.")
    return values


def _as_bytes(given: Array, threads: int) -> Matrix | None:
    """Pixels, counts and SIFT vectors often come in a wider type. As bytes, they are read several times faster."""
    if given.itemsize == 1 or given.size < 2**18:
        return None
    values, step = np.empty(given.shape, np.uint8), max(1, 2**16 // given.shape[1])

    def narrow(start: int, stop: int) -> bool:
        for base in range(start, stop, step):
            rows = slice(base, min(base + step, stop))
            with np.errstate(invalid="ignore"):
                values[rows] = given[rows]
            if not np.array_equal(values[rows], given[rows]):
                return False
        return True

    if narrow(0, min(len(given), 8)) and all(in_pieces(narrow, len(given), given.size * costs.NARROW_CELL, threads)):
        return Matrix(values, float(values.min()), float(values.max()))
    return None


def check_matrix(data: Any, name: str, threads: int, copy: bool = False) -> Matrix:
    """Validate `data`. With `copy`, the result is safe from later changes to it."""
    is_small = type(data) is np.ndarray and data.ndim == 2 and 0 < data.nbytes <= _CACHED_BYTES
    if is_small and data.dtype in _STORED and data.flags.c_contiguous:
        return Matrix(data.copy() if copy else data, *_copied_range(None, data, 0, name))
    if is_sparse(data):
        sparse = SparseMatrix.of(data, name)
        return Matrix(sparse, sparse.values.min(initial=0.0), sparse.values.max(initial=0.0))
    given = _as_numbers(data, name)
    dtype = given.dtype if given.dtype in _STORED else stored_type(given.dtype)
    in_place = given.dtype == dtype and given.flags.c_contiguous and (not copy or is_read_only_map(data))
    if copy and not in_place and (narrow := _as_bytes(given, threads)):
        return narrow
    values = given if in_place else np.empty(given.shape, dtype)
    if not len(values):
        return Matrix(values, 0.0, 0.0)
    if values.nbytes <= _CACHED_BYTES:
        return Matrix(values, *_copied_range(None if in_place else given, values, 0, name))
    step = max(1, _CACHED_BYTES // (values.shape[1] * values.itemsize))

    def check(start: int, stop: int) -> list[tuple[float, float]]:
        parts = (slice(base, min(base + step, stop)) for base in range(start, stop, step))
        return [_copied_range(None if in_place else given[rows], values[rows], rows.start, name) for rows in parts]

    seconds = values.nbytes * (costs.CHECK_BYTE if in_place else costs.COPY_BYTE)
    lows, highs = zip(*chain(*in_pieces(check, len(values), seconds, threads)), strict=True)
    return Matrix(values, min(lows), max(highs))


def _copied_range(source: Array | None, part: Array, first_row: int, name: str) -> tuple[float, float]:
    """The least and greatest value of `part`, after filling it from `source`, if there is one."""
    if source is not None:
        part[:] = source
    low, high = value_range(as_rows(part))
    if not -LARGEST_VALUE <= low <= high <= LARGEST_VALUE:
        raise _not_finite(part, first_row, name)
    return low, high


def _not_finite(part: Array, first_row: int, name: str) -> InputError:
    row, column = np.argwhere(~(np.abs(part, dtype=np.float64) <= LARGEST_VALUE))[0]
    value = "NaN" if np.isnan(part[row, column]) else part[row, column]
    return InputError(
        f"{name} holds {value} in row {first_row + row}, column {column}. "
        f"Values must be finite, and no larger than {LARGEST_VALUE:g}."
    )
