"""Checksums of mapped rows, which are compared when the rows are first used."""

import numpy as np
from xxhash import xxh3_64_intdigest

from nearlab.errors import InputError
from nearlab.search.kernels.selection import MARKED_ROWS
from nearlab.typing import Array


def block_checksums(rows: Array) -> Array:
    starts = range(0, len(rows), MARKED_ROWS)
    return np.array([xxh3_64_intdigest(rows[start : start + MARKED_ROWS].data) for start in starts], "<u8")


class RowChecks:
    def __init__(self, rows: Array, checksums: Array, source: str) -> None:
        self._rows, self._checksums, self._source = rows, checksums, source
        self._is_sound, self.used = np.zeros((2, len(checksums)), bool)  # of each block; kernels mark the second
        self.are_done = False

    def check(self, rows: Array | None = None) -> None:
        """These rows, or all."""
        self.used[slice(None) if rows is None else rows // MARKED_ROWS] = True
        self.check_used()

    def check_used(self) -> None:
        if not len(blocks := (self.used > self._is_sound).nonzero()[0]):
            return
        for start, checksum in zip((blocks * MARKED_ROWS).tolist(), self._checksums[blocks].tolist(), strict=True):
            if xxh3_64_intdigest(self._rows[start : start + MARKED_ROWS].data) != checksum:
                raise InputError(f"{self._source!r} is damaged: the rows from {start:,} on are not as they were saved.")
        self._is_sound[blocks] = True
        self.are_done = bool(self._is_sound.all())
