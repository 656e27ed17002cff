"""The partition backend."""

from typing import Any

import numpy as np

from nearlab.search import costs
from nearlab.search.arrays import pack, unpack
from nearlab.search.backends.partition.clustering import (
    SAMPLE_PER_CENTRE,
    Assigner,
    Homes,
    cluster,
    most_centres,
    pilot_size,
)
from nearlab.search.backends.partition.efforts import USUAL_KS, Curves, Examples, measure_curves
from nearlab.search.backends.partition.layout import Membership, choose_members, lay_out
from nearlab.search.backends.partition.records import Effort
from nearlab.search.backends.partition.reduce_kernels import Reducer
from nearlab.search.backends.partition.reduction import Axes, choose_axes, make_reducer, reduced
from nearlab.search.backends.partition.searcher import Searcher
from nearlab.search.index import NeighborIndex
from nearlab.search.kernels import tile
from nearlab.search.kernels.selection import Answer
from nearlab.search.proposals import Vectors
from nearlab.search.space import Space
from nearlab.search.threads import thread_count
from nearlab.search.tuning import EffortRange
from nearlab.typing import Array

_AXES_SAMPLE, _PLANNING_PROBES, _PLANNING_DEPTH = 8000, 256, 24
_BLOCK_ROWS = 2**13


class PartitionIndex(NeighborIndex):
    """Partitions of the rows, of which a query scans the nearest, and more the less it is like the rows.

    It chooses its dimensions, partitions and second copies from the data, and is exact where that is faster.

    Parameters
    ----------
    target_recall : the recall to hold. `fit` tunes for every k up to 100.
    effort : about the rows that a usual query scans. When it is given, it is not tuned.
    random_state : seeds the partitions and the rows that tune them.

    See `NeighborIndex` for the others.
    """

    withholds_probes = False
    most_probes = 4000
    holds_on_other_queries = True
    usual_ks = USUAL_KS

    def __init__(
        self,
        metric: str = "minkowski",
        p: float = 2,
        target_recall: float = 0.95,
        effort: int | None = None,
        random_state: int = 0,
        n_jobs: int | None = -1,
        **shared: Any,
    ) -> None:
        super().__init__(
            metric, p, n_jobs, target_recall=target_recall, effort=effort, random_state=random_state, **shared
        )

    def is_worth_building(self, space: Space) -> bool:
        return self.effort is not None or costs.partitions_may_pay(space.costs)

    def build_from(self, vectors: Vectors) -> None:
        space, threads, p = vectors.space, vectors.threads, self.metric_.p
        rng = np.random.default_rng([self.random_state, 2])
        learners = np.setdiff1d(np.arange(len(space)), vectors.probed, assume_unique=True)
        learners = rng.permutation(learners)[: SAMPLE_PER_CENTRE * most_centres(len(space))]
        queries, distances, neighbors = vectors.known_answers(self.usual_ks[-1], _PLANNING_PROBES)
        nearest = space.points[neighbors[:, :_PLANNING_DEPTH].ravel()]
        shape = *neighbors[:, :_PLANNING_DEPTH].shape, -1 if len(nearest) else 1

        axes = Axes(np.empty((0, 0), np.float32), 0.0)
        if p == 2:
            examples = space.as_float32(queries, is_query=True), space.as_float32(nearest, False).reshape(shape)
            rows_met = min(costs.ROWS_MET_PER_CENTRE * pilot_size(len(space)), costs.MOST_ROWS_MET)
            sample = vectors[learners[:_AXES_SAMPLE]]
            axes = choose_axes(sample, *examples, rows_met, space.costs.verify, self.random_state)
        reducer = make_reducer(space, axes)

        def reduce(points: Array) -> Array:
            return reduced(space, reducer, space.points, False, threads, points)[0]

        probes, lost = reduced(space, reducer, queries, True, threads)
        examples = probes, reduce(neighbors[:, :_PLANNING_DEPTH].ravel()).reshape(shape)
        clustering = cluster(reduce(learners), len(space), *examples, p, threads)
        centres = clustering.centres
        assign, blocks = Assigner(centres, p), np.array_split(space.points, 1 + len(space) // (4 * _BLOCK_ROWS))
        parts = [assign(reduced(space, reducer, block, False, threads)[0], threads) for block in blocks]
        homes = Homes(*map(np.concatenate, zip(*parts, strict=True)))
        membership = choose_members(homes, clustering)
        self._use(reducer, axes, centres, membership, threads)
        distances = space.embedded_distances(distances, queries) / reducer.coding.unit
        known = Examples(probes, lost, distances, membership.homes(neighbors))
        self._curves = measure_curves(known, centres, membership, p, threads)

    def _use(self, reducer: Reducer, axes: Axes, centres: Array, membership: Membership, threads: int) -> None:
        partitions = lay_out(self.space_, reducer, centres, membership, axes.lost_noise, threads)
        self._searcher, self._axes, self._centres = Searcher(self.space_, reducer, partitions), axes, centres
        self._sizes, self._spreads, self._handicaps = membership.sizes, membership.spreads, membership.handicaps
        self._efforts: dict[tuple[int, int], Effort] = {}

    def _most_rows(self) -> int:
        """Those that cost as much to scan as exact search does."""
        reducer = self._searcher.reducer
        return costs.rows_worth_scanning(self.space_.costs, reducer.dims, len(self._sizes))

    def find_neighbors(self, queries: Array, answer: Answer, effort: int, threads: int, hidden: Array | None) -> None:
        key = answer.k, effort
        if (planned := self._efforts.get(key)) is None:
            planned = self._efforts[key] = self._curves.plan(*key, self._sizes, self._most_rows())
        self._searcher.search(queries, answer, planned, threads, hidden)

    def effort_range(self, k: int) -> EffortRange:
        most = max(round(costs.WORTH_APPROXIMATING * self._most_rows()), 1)
        return EffortRange(min(tile.PANEL, most), self._curves.guess(k, self.target_recall), most, 1.04, 1.15)

    def describe_structure(self) -> dict[str, Any]:
        copies = self._sizes.sum() / len(self.space_)
        return {
            "index": f"{len(self._sizes)} partitions, {self._searcher.reducer.dims} dimensions, {copies:.1f} copies"
        }

    def structure_bytes(self) -> int:
        return self._searcher.nbytes + self._axes.matrix.nbytes + self._centres.nbytes

    def rough_seconds(self, n_rows: int, dims: int, n_queries: int, k: int) -> float:
        return costs.partition_seconds(n_rows, dims, n_queries, k, self.check_parameters().relative_cost)

    def serialize(self) -> bytes:
        """Codes depend on the CPU, and are quickly made again."""
        partitions = self._searcher.partitions
        members = partitions.members[~np.isnan(partitions.rows.terms[:, tile.REACH])]
        figures = self._axes.lost_noise, self._axes.are_fine
        arrays = {
            "axes": self._axes.matrix,
            "centres": self._centres,
            "spreads": self._spreads,
            "handicaps": self._handicaps,
        }
        return pack(**arrays, **self._curves._asdict(), sizes=self._sizes, members=members, figures=figures)

    def deserialize(self, data: bytes) -> None:
        parts = unpack(data)
        (lost_noise, are_fine), self._curves = parts["figures"].tolist(), Curves(parts["rows"], parts["missed"])
        axes, membership = (
            Axes(parts["axes"], lost_noise, bool(are_fine)),
            Membership(parts["sizes"], parts["members"], parts["spreads"], parts["handicaps"]),
        )
        self._use(make_reducer(self.space_, axes), axes, parts["centres"], membership, thread_count(self.n_jobs))
