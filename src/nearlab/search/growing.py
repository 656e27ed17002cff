"""Arrays that grow at the end, while other threads read what they held before."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from nearlab.search.arrays import is_read_only_map, row_blocks
from nearlab.search.sparse_matrix import SparseMatrix
from nearlab.typing import Array

_KEPT_ON_DISK = 2**25  # bytes of mapped rows from which a copy goes to a file too, since they may exceed memory
_SPARE = 2  # pages that are never written cost no memory
_appending = threading.RLock()


class _Store(Protocol):
    used: int  # rows
    room: float

    def append(self, blocks: Iterable[Array]) -> Array:
        """Returns all rows."""


class _Memory:
    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self._buffer, self.used = np.empty((_SPARE * shape[0] + 16, *shape[1:]), dtype), 0
        self.room: float = len(self._buffer)

    def append(self, blocks: Iterable[Array]) -> Array:
        for block in blocks:
            self.used += len(block)
            self._buffer[self.used - len(block) : self.used] = block
        return self._buffer[: self.used]


class _File:
    """It is written and then mapped, so that a full disk is an error and not a crash."""

    room = np.inf

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self._file, self._row, self._dtype, self.used = tempfile.TemporaryFile(), shape[1:], dtype, 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, blocks: Iterable[Array]) -> Array:
        for block in blocks:
            self.used += len(block)
            self._file.write(np.ascontiguousarray(block, self._dtype).data)
        self._file.flush()
        return np.asarray(np.memmap(self._file, self._dtype, "r", shape=(self.used, *self._row)))


class _Sparse:
    room = np.inf

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self._starts = Growing(np.zeros(1, np.int64))
        self._columns, self._values = Growing(np.empty(0, np.int32)), Growing(np.empty(0))
        self._n_columns, self.used = shape[1], 0

    def append(self, blocks: Iterable[Any]) -> Array:
        for block in blocks:
            self.used += len(block)
            self._starts = self._starts.extended(block.starts[1:] + len(self._values))
            self._columns, self._values = self._columns.extended(block.columns), self._values.extended(block.values)
        return SparseMatrix(self._starts.values, self._columns.values, self._values.values, self._n_columns)


def _store_like(values: Array) -> Callable[[tuple[int, ...], Any], _Store]:
    if isinstance(values, SparseMatrix):
        return _Sparse
    return _File if values.nbytes >= _KEPT_ON_DISK and is_read_only_map(values) else _Memory


def _common_type(values: Array, rows: Array) -> Any:
    """That of `values`, if it holds the new rows without loss."""
    with np.errstate(invalid="ignore", over="ignore"):
        fits = rows.dtype == values.dtype or np.array_equal(rows.astype(values.dtype), rows)
    return values.dtype if fits else np.result_type(values, rows)


class Growing:
    """`values` never changes. Extending the newest of a line of them takes time only for the new rows."""

    def __init__(self, values: Array, store: _Store | None = None) -> None:
        self.values, self._store = values, store

    def __len__(self) -> int:
        return len(self.values)

    def __reduce__(self) -> tuple[type["Growing"], tuple[Array]]:
        return Growing, (self.values,)

    @classmethod
    def gathered(cls, blocks: Iterable[Array], shape: tuple[int, ...], dtype: Any, like: Array) -> "Growing":
        store = _store_like(like)(shape, dtype)
        return cls(store.append(blocks), store)

    def extended(self, rows: Array) -> "Growing":
        old, store, size = self.values, self._store, len(self.values) + len(rows)
        dtype = _common_type(old, rows)
        with _appending:  # copies of an index share their stores
            if store and store.used == len(old) and size <= store.room and dtype == old.dtype:
                return Growing(store.append([rows]), store)
        blocks = [old[block] for block in row_blocks(old)] if old.ndim > 1 else [old]
        return self.gathered([*blocks, rows], (size, *old.shape[1:]), dtype, old)
