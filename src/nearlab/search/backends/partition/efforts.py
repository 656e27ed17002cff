"""What an effort means. It is about the rows that a usual query scans, and sets the reach and the margin."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from nearlab.search.backends.partition.clustering import distances_to_centres, nearest_centres
from nearlab.search.backends.partition.layout import Centres
from nearlab.search.backends.partition.records import BUCKETS, Effort
from nearlab.search.backends.partition.route_kernels import scale_of_reach
from nearlab.typing import Array

# A k between them uses the next. A smaller k searches as deep as the first, since one neighbour's distance is no guide.
USUAL_KS = (10, 25, 50, 100)
_REACHES = np.geomspace(0.1, 100, 1400)
_FIRST_ROUND = 0.45  # of the effort
_OUTSIDE_MARGIN = 1.8  # the chance that the k-th is, for each share of the neighbours that is out of reach
_OUT_OF_REACH = 0.75  # of the neighbours that may be missed; the margin loses the others


def _first_round(effort: float | Array, usual_size: float) -> Array:
    """Its number of partitions."""
    return np.clip(np.rint(_FIRST_ROUND * effort / usual_size), 1, BUCKETS)


class Curves(NamedTuple):
    """For each usual k and each reach, as probes found them."""

    rows: Array  # that a query scans
    missed: Array  # the share of its neighbours that lie in no partition within reach
    usual_size: float  # of a partition then
    most_rows: int  # that cost as much to scan as exact search did, on that CPU

    def _at(self, k: int, values: list[float]) -> float:
        return float(np.interp(math.log(k), np.log(USUAL_KS), values))

    def guess(self, k: int, recall: float) -> int:
        allowed = -_OUT_OF_REACH * (1 - recall)
        rows = self._at(
            k, [np.interp(allowed, -missed, rows) for rows, missed in zip(self.rows, self.missed, strict=True)]
        )
        return round(rows * max(k / USUAL_KS[-1], 1) ** 0.5) + 1

    def plan(self, k: int, effort: int, growth: float) -> Effort:
        reach = self._at(k, [np.interp(effort, rows, _REACHES, right=1e30) for rows in self.rows])
        missed = self._at(
            k, [np.interp(effort, rows, missed, right=0) for rows, missed in zip(self.rows, self.missed, strict=True)]
        )
        first = int(_first_round(effort, self.usual_size))
        deviations = NormalDist().inv_cdf(1 - min(max(_OUTSIDE_MARGIN * missed, 1e-7), 0.4))
        depth = max(k, USUAL_KS[0])
        return Effort(
            depth, first, reach, deviations, 3 * depth + 20, effort, round(growth * max(self.most_rows, 4 * effort))
        )


class Examples(NamedTuple):
    """Reduced probes, and their true neighbours."""

    probes: Array
    lost: Array  # the squared length of each
    distances: Array  # (probes, neighbours)
    homes: Array  # (probes, neighbours, 2) partitions


def measure_curves(examples: Examples, known: Centres, sizes: Array, most_rows: int, p: float, threads: int) -> Curves:
    (probes, lost, distances, homes), (centres, spreads, handicaps) = examples, known
    if not distances.size:  # centres stand in for queries, and the nearest other centre for their neighbours
        stand_ins = nearest_centres(centres, centres, 2, p, threads)
        probes, lost, distances = centres, np.zeros(len(centres)), stand_ins.distances[:, -1:]
        homes = stand_ins.ids[:, -1:, None]
    power, everyone = 2 if p == 2 else 1, np.arange(len(probes))[:, None]
    to_centres, curves = distances_to_centres(centres, probes, p, threads) + handicaps, []
    order = np.argsort(to_centres, axis=1)
    nearest, spreads = to_centres.min(axis=1), (spreads + handicaps)[order[:, 0]]
    weights, leading = np.tile(sizes / len(probes), len(probes)), order[:, :BUCKETS]

    def rows_at(steps: Array) -> Array:
        return np.bincount(steps.ravel(), weights, len(_REACHES)).cumsum()

    for k in USUAL_KS:
        kth = np.maximum(distances[:, :k][:, -1] ** power - lost / 2, 0)
        scales = [scale_of_reach(*map(float, each)) for each in zip(kth, nearest, spreads, strict=True)]
        reaches = to_centres / np.maximum(scales, 1e-30)[:, None]
        steps = np.log(np.maximum(reaches / _REACHES[0], 1)) / np.log(_REACHES[1] / _REACHES[0])
        steps = np.minimum(np.ceil(steps), len(_REACHES) - 1).astype(np.int64)  # from which a partition is visited
        in_first_round = np.searchsorted(_first_round(rows_at(steps), sizes.mean()), np.arange(leading.shape[1]) + 1)
        steps[everyone, leading] = np.minimum(steps[everyone, leading], in_first_round)
        needed = steps[everyone[:, :, None], homes[:, :k]].min(axis=2).ravel()
        curves.append([rows_at(steps), 1 - np.bincount(needed, minlength=len(_REACHES)).cumsum() / (len(needed) + 1)])
    rows, missed = np.swapaxes(curves, 0, 1)
    return Curves(rows, missed, float(sizes.mean()), most_rows)
