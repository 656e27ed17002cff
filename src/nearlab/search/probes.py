"""Queries to tune on: the user's sample, or fitted points that pretend to be unseen.

A point with a twin is a useless probe as it stands, since any index finds the twin at once. So a probe hides
its whole group: itself, and the neighbours before a gap that its other neighbours cannot account for.

Where points lie at random in D dimensions, with distances d₁ ≤ d₂ ≤ …, the spacings j·ln(dⱼ₊₁/dⱼ) are
independent and exponential with mean 1/D. One that is many times the mean of those after it ends a group.
"""

from typing import NamedTuple

import numpy as np

from nearlab.search.embedding import lengths_of
from nearlab.search.engine import Engine
from nearlab.search.space import Space
from nearlab.typing import Array

FEWEST_PROBES, _MADE_UP = 50, 150
_LARGEST_GROUP = 128  # a larger one is a cluster, which unseen queries will fall in too
_SMALL_GROUP, _COMMON = 32, 0.4
_PARALLEL = 0.9  # a cosine
_BEYOND = 32  # neighbours past a group, which show the usual spacing
KEPT_TRUTH = 100  # neighbours of each probe, which spare tuning a second exact search at any usual k


class Probes(NamedTuple):
    queries: Array  # in the coordinates of the space's points; empty until `with_queries`, if they are points
    groups: Array  # (probes, most members) the points that each must not find, itself first; −1 pads
    truth: tuple[Array, Array] | None = None  # the distances and ids of the nearest other points, if they are known

    @classmethod
    def of(cls, groups: Array, sample: Array | None) -> "Probes":
        return cls(np.empty((0, 0)) if sample is None else sample, groups)

    def with_queries(self, space: Space) -> "Probes":
        if len(self.queries) == len(self.groups):
            return self
        return Probes(space.points[self.groups[:, 0]], self.groups.astype(np.int64))

    @property
    def hidden(self) -> Array:
        return np.unique(self.groups[self.groups >= 0]).astype(np.int64)


def given_probes(queries: Array) -> Probes:
    return Probes(queries, np.empty((len(queries), 0), np.int64))


def made_up_probes(probes: Probes, seed: int) -> list[Probes]:
    """Kinds that are unlike the rows: blends of two, half blank, and with the columns reversed."""
    rows, columns = probes.queries[:_MADE_UP].astype(np.float64), np.arange(probes.queries.shape[1])
    starts = np.random.default_rng(seed).integers(len(columns), size=(len(rows), 1))
    is_kept = (columns + starts) % len(columns) < len(columns) / 2
    kinds = (rows + np.roll(rows, 1, axis=0)) / 2, rows * is_kept, np.ascontiguousarray(rows[:, ::-1])
    return list(map(given_probes, kinds))


def twin_counts(distances: Array) -> Array:
    """For (probes, depth) ascending distances to other points: how many are in the probe's group."""
    ranks = np.arange(1, distances.shape[1])
    gaps = np.diff(np.log(np.maximum(distances, 1e-300)), axis=1)
    spacings = gaps * ranks
    usual = (np.cumsum(spacings[:, ::-1], axis=1)[:, ::-1] - spacings) / np.maximum(ranks[::-1] - 1, 1)
    # Only a wide gap makes twins of a large group, and not a loose cluster.
    possible = gaps > np.where(ranks < _SMALL_GROUP, 0.0, np.log(ranks) / 6)
    for surprise in (3, 1):  # by chance, a gap at rank j passes with probability e^−surprise / j²
        ends = possible & (spacings > usual * (surprise + 2 * np.log(ranks)))
        if ends[:, :_LARGEST_GROUP].any(axis=1).mean() < _COMMON:  # where twins are common, less evidence will do
            break
    return (ends * ranks)[:, :_LARGEST_GROUP].max(axis=1, initial=0)


def _count_parallel(points: Array, groups: Array) -> Array:
    """How many of the points that follow each group's first have nearly its direction."""
    counts, first = np.zeros(len(groups), np.int64), points[groups[:, 0]].astype(np.float64)
    for place in range(1, groups.shape[1]):
        (lines,) = (counts == place - 1).nonzero()
        own, other = first[lines], points[groups[lines, place]]
        counts[lines] += (own * other).sum(axis=1) > _PARALLEL * lengths_of(own, 1) * lengths_of(other, 1)
    return counts


def sample_probes(engine: Engine, most: int, most_hidden: int, seed: int, threads: int, first: int = 0) -> Probes:
    """Up to `most` random points from `first` on, whose groups together have at most `most_hidden`."""
    space = engine.space
    chosen = first + np.random.default_rng(seed).choice(len(space) - first, most, replace=False)
    if space.metric.is_signed:  # every row ties for a zero query, so any index would answer it perfectly
        chosen = chosen[space.points[chosen].any(axis=1)]
    if len(chosen) < FEWEST_PROBES:
        return Probes(space.points[:0], np.empty((0, 1), np.int64))
    nearest = engine.nearest(space.points[chosen], min(_LARGEST_GROUP + _BEYOND, len(space) // 4), threads)
    # Among identical points, the probe itself need not come first.
    order = np.argsort(nearest.ids != chosen[:, None], axis=1, kind="stable")
    groups = np.column_stack([chosen, np.take_along_axis(nearest.ids, order[:, 1:], axis=1)])
    others = nearest.distances[:, 1:]
    sizes = 1 + twin_counts(space.embedded_distances(others, space.points[chosen]))
    if space.metric.is_signed:  # long rows stand out for every query, and are not its twins
        sizes = np.minimum(sizes, 1 + _count_parallel(space.points, groups[:, : sizes.max()]))
    groups[np.arange(groups.shape[1]) >= sizes[:, None]] = -1
    points, first_seen = np.unique(groups, return_index=True)
    newly_hidden = np.bincount(first_seen[points >= 0] // groups.shape[1], minlength=len(chosen))
    groups = groups[np.cumsum(newly_hidden) <= most_hidden]
    groups = groups[:, : sizes[: len(groups)].max(initial=1)]
    queries, kept = space.points[groups[:, 0]], min(KEPT_TRUTH, len(space) // 8, len(space) - groups.shape[1])
    places = outside_groups(nearest.ids[: len(groups)], groups, kept)
    distances, ids = nearest.distances[places], nearest.ids[places]
    if len(crowded := np.flatnonzero(sizes[: len(groups)] + kept > nearest.k)):
        deeper = engine.nearest(queries[crowded], kept + groups.shape[1], threads)
        places = outside_groups(deeper.ids, groups[crowded], kept)
        distances[crowded], ids[crowded] = deeper.distances[places], deeper.ids[places]
    return Probes(queries, groups.copy(), (distances, ids))


def outside_groups(points: Array, groups: Array, count: int) -> tuple[Array, Array]:
    """In each row of `points`, the places of the first `count` that are not in that row of `groups`."""
    offsets = np.arange(len(points))[:, None] << 32
    is_own = np.isin(points + offsets, (groups + offsets)[groups >= 0])
    return np.arange(len(points))[:, None], np.argsort(is_own, axis=1, kind="stable")[:, :count]
