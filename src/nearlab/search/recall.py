"""Recall that is fair to ties, and the search for the least effort that reaches a target."""

import math
from collections.abc import Callable

import numpy as np

from nearlab.search.kernels.jit import Array
from nearlab.search.kernels.selection import TIE_TOLERANCE


def query_recall(found: Array, truth: Array, k: int) -> Array:
    """For each query, the share of its first k distances that lie within the true k-th."""
    return np.count_nonzero(found[:, :k] <= truth[:, k - 1 : k] * (1 + 2 * TIE_TOLERANCE), axis=1) / k


def assured_recall(recalls: Array, k: int, margin: float) -> float:
    """What a sample vouches for, `margin` standard errors down. As in Wilson's bound, a flawless one stays modest."""
    unseen = 3.125 / (len(recalls) * k**0.75)
    return float(recalls.mean() - unseen - math.hypot(margin * recalls.std() / math.sqrt(len(recalls)), unseen))


def least_effort(reaches: Callable[[int], bool], low: int, guess: int, high: int, within: float = 1.08) -> int | None:
    """The least effort from `low` to `high` that reaches the target, `within` a factor; None if none does."""
    failed, passed = low - 1, min(max(guess, low), high)
    while not reaches(passed):
        if passed == high:
            return None
        failed, passed = passed, min(2 * passed, high)
    while passed > max(failed + 1, failed * within):
        middle = max(round(math.sqrt(max(failed, passed / 3) * passed)), failed + 1)
        middle = min(middle, passed - 1)
        failed, passed = (failed, middle) if reaches(middle) else (middle, passed)
    return passed
