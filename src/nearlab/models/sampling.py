"""A bounded sample of rows that is the same whatever their order."""

import numpy as np

from nearlab.search import row_hashes
from nearlab.typing import Array


def _scrambled(values: Array) -> Array:
    """SplitMix64's finish."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def sample_rows(matrix: Array, targets: Array | None, size: int, seed: int, threads: int) -> Array:
    """Positions, in an order that the rows' contents decide. Any start of it is a sample too.

    A class's share goes by the root of its size, so that a rare one still has rows to learn from.
    """
    keys = _scrambled(row_hashes(matrix, threads) + np.uint64(seed))
    if targets is not None:
        keys = _scrambled(keys + row_hashes(targets, threads))
    order = np.argsort(keys)
    copies_before = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])  # or twins would all come at once
    chances = _scrambled(keys[order] + copies_before.astype(np.uint64)).astype(np.float64)
    if targets is not None and targets.dtype.kind == "i":
        chances *= np.sqrt(np.bincount(targets[:, 0]))[targets[order, 0]]
    return order[np.argsort(chances)[:size]]
