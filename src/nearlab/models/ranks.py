"""Numbers as their ranks among training rows."""

from typing import NamedTuple

import numpy as np

from nearlab.search import kernel
from nearlab.typing import Array


class Ranks(NamedTuple):
    """Column i has the distinct values knots[starts[i]:starts[i + 1]], ascending, and then infinity."""

    knots: Array
    below: Array  # the share of the rows under each
    starts: Array


def learn_ranks(values: Array) -> Ranks:
    ordered = np.column_stack([np.sort(np.ascontiguousarray(values.T, np.float64)), np.full(values.shape[1], np.inf)])
    is_new = np.diff(ordered, prepend=-np.inf) > 0
    return Ranks(ordered[is_new], is_new.nonzero()[1] / len(values), np.append(0, np.cumsum(is_new.sum(axis=1))))


@kernel
def replace_by_ranks(values: Array, ranks: Ranks) -> None:
    """From 0 to 1. Equal values share the middle of their ranks."""
    knots, below, starts = ranks
    for column in range(values.shape[1]):
        for row in range(len(values)):
            value, place, left = values[row, column], starts[column], starts[column + 1] - starts[column]
            while left > 1:  # without a branch to mispredict
                half = left >> 1
                place, left = place + half * (knots[np.uint64(place + half - 1)] < value), left - half
            values[row, column] = 0.5 * (below[place] + below[place + (knots[place] == value and value < np.inf)])
