"""Choosing centres, and the partitions that each row goes into.

A row's second partition is the one with the least ‖r₂‖² + λ·(r₂·r̂₁)², where r is its residual from a centre (Sun et
al., 2023): a query for which the first centre hides the row, lying along r₁, is then not misled by the second too.

The mean distance from q to a partition's rows is ‖q − c‖² + spread. Where rows hardly cluster, the centres of wide
partitions lie near the middle of the data and so near every query. A share of the spread is then added as a handicap.
"""

import math
from typing import NamedTuple

import numpy as np

from nearlab.search.engine import Engine
from nearlab.search.kernels.selection import Answer
from nearlab.search.kmeans import SAMPLE_PER_CENTRE, k_means, like_with_like, squares_between
from nearlab.search.reduction import plain_space
from nearlab.typing import Array

_SKEW_PENALTY = 3.0  # λ
_CANDIDATES = 10  # nearest centres, among which the second is chosen
FEWEST_MEMBERS = 128  # of a partition on average; with fewer, much of its last panel is padding
_GAIN_FROM_CENTRES = 0.55  # the rows to scan fall as this power of the number of centres
_WORTH_COPIES = 0.9  # of the rows to scan without them
_SPREAD_SHARES, _WORTH_HANDICAPS = (0.0, 0.3, 0.6), 0.85
_PILOT_RECALL = 0.95


class Homes(NamedTuple):
    first: Array  # each row's partition
    second: Array
    second_cost: Array  # against the first's: the lower, the more use a copy is
    to_first: Array  # the distance to its centre, squared under the 2-norm

    def spreads(self, n_partitions: int) -> Array:
        own = np.bincount(self.first, minlength=n_partitions)
        return np.bincount(self.first, self.to_first, n_partitions) / np.maximum(own, 1)

    def handicaps(self, n_partitions: int, share: float) -> Array:
        """Clipped, since an outlier must not hide the ordinary rows of its partition."""
        usual = self._replace(to_first=np.minimum(self.to_first, np.quantile(self.to_first, 0.95)))
        low, high = np.quantile(spreads := usual.spreads(n_partitions), [0.05, 0.99])
        return share * (np.clip(spreads, low, high) - low)


class Clustering(NamedTuple):
    centres: Array
    copies_all: bool  # otherwise copies only fill the last panel of a partition
    spread_share: float


def nearest_centres(centres: Array, vectors: Array, count: int, p: float, threads: int) -> Answer:
    """By exact search, whose answers are the same at any thread count."""
    engine = Engine(plain_space(centres, p), "brute")
    return engine.nearest(vectors, min(count, len(centres)), threads)


def distances_to_centres(centres: Array, vectors: Array, p: float, threads: int) -> Array:
    """(vectors, centres), squared under the 2-norm."""
    ascending, order, _ = nearest_centres(centres, vectors, len(centres), p, threads).found
    distances = np.empty_like(ascending)
    np.put_along_axis(distances, order, ascending ** (2 if p == 2 else 1), axis=1)
    return distances


class Assigner:
    def __init__(self, centres: Array, p: float) -> None:
        self.centres, self.p, self._between = centres, p, squares_between(centres)

    def __call__(self, vectors: Array, threads: int) -> Homes:
        distances, ids, _ = nearest_centres(self.centres, vectors, _CANDIDATES, self.p, threads).found
        to_first = distances[:, 0] ** (2 if self.p == 2 else 1)
        if ids.shape[1] == 1:
            return Homes(ids[:, 0], ids[:, 0], np.zeros(len(ids)), to_first)
        first, others, squares = ids[:, :1], ids[:, 1:], np.maximum(distances**2, 1e-30)
        cost = squares[:, 1:] / squares[:, :1]
        if self.p == 2:
            between = self._between[first, others]
            cost += _SKEW_PENALTY * np.minimum((1 + cost - between / squares[:, :1]) ** 2 / 4, cost)
        chosen = np.arange(len(ids)), cost.argmin(axis=1)
        return Homes(first[:, 0], others[chosen], cost[chosen], to_first)


def _rows_to_scan(to_centres: Array, homes: Homes, of_neighbors: Homes) -> list[float]:
    """The share of the rows that holds most of the queries' neighbours, without and with second copies."""
    (n_queries, n_centres), order = to_centres.shape, np.argsort(to_centres, axis=1, kind="stable")
    ranks, sizes, shares = np.argsort(order, axis=1), np.zeros(n_centres), []
    needed = np.full((n_queries, len(of_neighbors.first) // n_queries), n_centres)
    for everyone, theirs in zip(homes[:2], of_neighbors[:2], strict=True):
        sizes += np.bincount(everyone, minlength=n_centres) / len(everyone)
        needed = np.minimum(needed, np.take_along_axis(ranks, theirs.reshape(needed.shape), axis=1))
        scanned = np.cumsum(sizes[order], axis=1).mean(axis=0)[needed]
        # A mean over the tail, since a quantile alone moves in steps of whole partitions.
        shares.append(float(np.quantile(scanned, np.linspace(_PILOT_RECALL - 0.03, _PILOT_RECALL + 0.03, 13)).mean()))
    return shares


def pilot_size(n_rows: int) -> int:
    return max(1, min(round(1.8 * math.sqrt(n_rows)), n_rows // FEWEST_MEMBERS))


def most_centres(n_rows: int) -> int:
    return max(1, min(round(5 * math.sqrt(n_rows)), 2 * n_rows // FEWEST_MEMBERS))


def cluster(
    sample: Array, n_rows: int, queries: Array, neighbors: Array, p: float, may_copy: bool, threads: int
) -> Clustering:
    """A quick clustering shows how many rows a query must scan, and so how many centres repay their own scan."""

    def assign(centres: Array, rows: Array) -> Array:
        return nearest_centres(centres, rows, 1, p, threads).ids[:, 0]

    n_centres, copies_all, share = min(pilot_size(n_rows), len(sample)), False, 0.0
    if neighbors.size and n_centres > 1:
        pilot = Assigner(k_means(sample[: SAMPLE_PER_CENTRE * n_centres // 2], n_centres, 4, assign), p)
        homes = pilot(sample[-20 * n_centres :], threads)  # a centre lies too near the rows that made it
        of_neighbors = pilot(neighbors.reshape(-1, neighbors.shape[2]), threads)
        to_centres = distances_to_centres(pilot.centres, queries, p, threads)
        tried = {
            share: _rows_to_scan(to_centres + homes.handicaps(n_centres, share), homes, of_neighbors)
            for share in _SPREAD_SHARES[: None if p == 2 else 1]
        }
        share = min(tried, key=lambda share: min(tried[share]) * (1 if share else _WORTH_HANDICAPS))
        single, double = tried[share]
        copies_all = may_copy and p == 2 and double < _WORTH_COPIES * single
        rows = n_rows * (double if copies_all else single)
        # The least of L + rows·(L₀/L)^g.
        best = (_GAIN_FROM_CENTRES * rows * n_centres**_GAIN_FROM_CENTRES) ** (1 / (1 + _GAIN_FROM_CENTRES))
        most = min(most_centres(n_rows), n_rows * (1 + copies_all) // FEWEST_MEMBERS, len(sample))
        n_centres = max(n_centres // 2, min(round(best), most))
    return Clustering(like_with_like(k_means(sample, n_centres, 10, assign)), copies_all, share)
