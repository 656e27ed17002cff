"""Recall that is fair to ties."""

import math

import numpy as np

from nearlab.search.kernels.selection import TIE_TOLERANCE
from nearlab.typing import Array


def with_ties(distances: Array) -> Array:
    """As the kernels' `tied_with`."""
    return distances * (1 + np.copysign(TIE_TOLERANCE, distances))


def query_recall(found: Array, truth: Array, k: int) -> Array:
    """For each query, the share of its first k distances that lie within the true k-th."""
    return np.count_nonzero(found[:, :k] <= with_ties(with_ties(truth[:, k - 1 : k])), axis=1) / k


def assured_recall(recalls: Array, k: int, margin: float) -> float:
    """What a sample vouches for, `margin` standard errors down. As in Wilson's bound, a flawless one stays modest."""
    unseen = 3.125 / (len(recalls) * k**0.75)
    return float(recalls.mean() - unseen - math.hypot(margin * recalls.std() / math.sqrt(len(recalls)), unseen))
