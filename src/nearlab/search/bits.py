"""Hamming and Jaccard distances, for which rows are stored as packed bits."""

from typing import NamedTuple

import numpy as np

from nearlab.errors import InputError
from nearlab.search.arrays import row_blocks
from nearlab.search.kernels.bits import WORD_BYTES
from nearlab.typing import Array

ANY_VALUES, ZEROS_AND_ONES, PACKED_BYTES = range(3)


class NotBitsError(InputError):
    """The fitted rows were zeros and ones, and must be unpacked to meet these."""


def are_bits(values: Array) -> bool:
    if values.dtype == np.uint8:
        return bool(values.max(initial=0) <= 1)
    return all(((values[rows] == 0) | (values[rows] == 1)).all() for rows in row_blocks(values))


class Packing(NamedTuple):
    """Every value but zero becomes a set bit."""

    given: int  # what the rows hold

    def __call__(self, values: Array, threads: int) -> Array:
        if self.given == ZEROS_AND_ONES and not are_bits(values):
            raise NotBitsError("The fitted rows are stored as bits, and these hold other values.")
        if self.given == PACKED_BYTES and values.dtype != np.uint8 and not np.isin(values, range(256)).all():
            raise InputError(
                "Packed rows must hold whole numbers from 0 to 255, as np.packbits gives them.",
                "view other integers as np.uint8",
            )
        n_bytes = values.shape[1] if self.given == PACKED_BYTES else -(-values.shape[1] // 8)
        packed = np.zeros((len(values), -(-n_bytes // WORD_BYTES) * WORD_BYTES), np.uint8)
        for rows in row_blocks(values):
            packed[rows, :n_bytes] = values[rows] if self.given == PACKED_BYTES else np.packbits(values[rows] != 0, 1)
        return packed
