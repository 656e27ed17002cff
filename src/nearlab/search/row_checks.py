"""Checksums of mapped rows, which are compared when the rows are first used."""

import numpy as np
from xxhash import xxh3_64_intdigest

from nearlab.errors import InputError
from nearlab.typing import Array

_BLOCK_BYTES = 2**14


def _block_rows(rows: Array) -> int:
    return max(1, _BLOCK_BYTES // rows[0].nbytes)


def block_checksums(rows: Array) -> Array:
    step = _block_rows(rows)
    return np.array([xxh3_64_intdigest(rows[start : start + step].data) for start in range(0, len(rows), step)], "<u8")


class RowChecks:
    def __init__(self, rows: Array, checksums: Array, source: str) -> None:
        self._rows, self._checksums, self._source, self._step = rows, checksums, source, _block_rows(rows)
        self._is_pending, self.are_done = np.ones(len(checksums), bool), False

    def check(self, rows: Array | None = None) -> None:
        """These rows, or all. Positions out of range are harmless."""
        if rows is None:
            blocks = np.flatnonzero(self._is_pending)
        else:
            blocks = rows.ravel() // self._step
            blocks = blocks[self._is_pending.take(blocks, mode="clip")]
            if not len(blocks):
                return
            blocks = np.unique(blocks.clip(0, len(self._checksums) - 1))
        for start, checksum in zip((blocks * self._step).tolist(), self._checksums[blocks].tolist(), strict=True):
            if xxh3_64_intdigest(self._rows[start : start + self._step].data) != checksum:
                raise InputError(f"{self._source!r} is damaged: the rows from {start:,} on are not as they were saved.")
        self._is_pending[blocks] = False
        self.are_done = not self._is_pending.any()
