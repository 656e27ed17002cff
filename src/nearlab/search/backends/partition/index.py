"""The partition backend."""

import math
from typing import Any, Self

import numpy as np

from nearlab.errors import InputError, check_number
from nearlab.search import costs
from nearlab.search.backends.partition.axes import Axes, choose_axes
from nearlab.search.backends.partition.budget import Budget
from nearlab.search.backends.partition.clustering import (
    SAMPLE_PER_CENTRE,
    Assigner,
    Homes,
    cluster,
    most_centres,
    pilot_size,
)
from nearlab.search.backends.partition.efforts import USUAL_KS, Curves, Examples, measure_curves
from nearlab.search.backends.partition.layout import Centres, Layout, Packed, coding_for
from nearlab.search.backends.partition.membership import choose_members, later_members
from nearlab.search.backends.partition.records import Effort
from nearlab.search.backends.partition.searcher import Searcher
from nearlab.search.engine import Engine, PiecewiseEngine
from nearlab.search.index import NeighborIndex
from nearlab.search.kernels import tile
from nearlab.search.kernels.codes import Coding
from nearlab.search.kernels.reduce import Reducer
from nearlab.search.kernels.selection import Answer
from nearlab.search.metrics import Metric
from nearlab.search.packing import pack, prefixed, under, unpack
from nearlab.search.proposals import Vectors
from nearlab.search.reduction import make_reducer, reduced
from nearlab.search.space import Space
from nearlab.search.tuning import EffortRange
from nearlab.typing import Array

_AXES_SAMPLE, _PLANNING_PROBES, _PLANNING_DEPTH = 8000, 256, 24
_BLOCK_ROWS = 2**15
_KEPT_EFFORTS = 1000  # every filter may bring another
# Skipped rows for each candidate: times as many as a filter leaves out by chance, and more beside those.
_BY_CHANCE, _BESIDES = 1.7, 1.3


class PartitionIndex(NeighborIndex):
    """Partitions of the rows, of which a query scans the nearest, and more the less it is like the rows.

    It chooses its dimensions, partitions and second copies from the data, and is exact where that is faster.

    Parameters
    ----------
    target_recall : the recall to hold. `fit` tunes for every k up to 100.
    effort : about the rows that a usual query scans. When it is given, it is not tuned.
    memory_mb : the most that it keeps in memory beside the rows. A tight limit costs speed, and never recall.
    random_state : seeds the partitions and the rows that tune them.

    See `NeighborIndex` for the others.
    """

    deserializes_in_place = True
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
        *,
        memory_mb: float | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(
            metric, p, n_jobs, target_recall=target_recall, effort=effort, random_state=random_state, **shared
        )
        self.memory_mb = memory_mb

    def check_parameters(self) -> Metric:
        if self.memory_mb is not None:
            check_number("memory_mb", self.memory_mb, 1)
        return super().check_parameters()

    def _budget(self, space: Space) -> Budget:
        return Budget(space, math.inf if self.memory_mb is None else 1e6 * self.memory_mb)

    def new_engine(self, space: Space) -> Engine:
        budget = self._budget(space)
        if not budget.keeps_exact_codes:
            return PiecewiseEngine(space, int(budget.at_work))
        return Engine(space, "auto" if self.memory_mb is None else "brute")  # a tree would hold the rows again

    def is_worth_building(self, space: Space) -> bool:
        fits = self._budget(space).most_dims > 0
        if self.effort is not None and not fits:
            raise InputError(f"No partitions of these rows fit memory_mb={self.memory_mb}, so effort would do nothing.")
        return fits and (self.effort is not None or costs.partitions_may_pay(space.costs))

    def _homes(self, reducer: Reducer, centres: Array, first: int, threads: int) -> Homes:
        """Of the points from `first` on."""
        space, assign = self.space_, Assigner(centres, self.metric_.p)
        blocks = (space.points[start : start + _BLOCK_ROWS] for start in range(first, len(space), _BLOCK_ROWS))
        parts = [assign(reduced(space, reducer, block, False, threads)[0], threads) for block in blocks]
        return Homes(*map(np.concatenate, zip(*parts, strict=True)))

    def build_from(self, vectors: Vectors) -> None:
        assert vectors.known_answers is not None
        space, threads, p, budget = vectors.space, vectors.threads, self.metric_.p, self._budget(vectors.space)
        rng = np.random.default_rng([self.random_state, 2])
        learners = np.setdiff1d(np.arange(len(space)), vectors.probed, assume_unique=True)
        learners = rng.permutation(learners)[: SAMPLE_PER_CENTRE * most_centres(len(space))]
        queries, distances, neighbors = vectors.known_answers(self.usual_ks[-1], _PLANNING_PROBES)
        nearest = neighbors[:, :_PLANNING_DEPTH]
        shape = *nearest.shape, -1 if nearest.size else 1

        axes = Axes(np.empty((0, 0), np.float32), 0.0)
        if p == 2:
            examples = space.as_float32(queries, is_query=True), vectors[nearest.ravel()].reshape(shape)
            rows_met = min(costs.ROWS_MET_PER_CENTRE * pilot_size(len(space)), costs.MOST_ROWS_MET)
            sample = vectors[learners[:_AXES_SAMPLE]]
            axes = choose_axes(sample, *examples, rows_met, space.costs.verify, budget.most_dims, self.random_state)
        reducer = make_reducer(space, axes.matrix, axes.top_code)

        def reduce(points: Array) -> Array:
            return reduced(space, reducer, space.points, False, threads, points)[0]

        probes, lost = reduced(space, reducer, queries, True, threads)
        examples = probes, reduce(nearest.ravel()).reshape(shape)
        means, copies_all, share = cluster(
            reduce(learners), len(space), *examples, p, budget.fits(reducer.dims, True), threads
        )
        homes = self._homes(reducer, means, 0, threads)
        centres = Centres(means, homes.spreads(len(means)), homes.handicaps(len(means), share))
        membership = choose_members(homes, len(means), copies_all)
        layout = Layout(reducer, centres, axes.lost_noise, coding_for(space, reducer, threads))
        known = Examples(
            probes,
            lost,
            space.embedded_distances(distances, queries) / reducer.coding.unit,
            membership.homes(neighbors),
        )
        most_rows = costs.rows_worth_scanning(space.costs, reducer.dims, len(means)) * (
            1 if budget.keeps_exact_codes else 2
        )
        curves = measure_curves(known, centres, membership.sizes, most_rows, p, threads)
        self._use(axes, layout, layout.pack(space, membership, threads), curves)

    def grow_from(self, older: Self, vectors: Vectors) -> bool:
        layout, first, n_partitions = older._layout, len(older.space_), len(older._packed.sizes)
        homes = self._homes(layout.reducer, layout.centres.vectors, first, vectors.threads)
        new = later_members(homes, n_partitions, first, older._packed.sizes.sum() / first - 1)
        self._use(older._axes, layout, layout.extend(older._packed, self.space_, new, vectors.threads), older._curves)
        return self.structure_bytes() <= self._budget(self.space_).for_structure

    def _use(self, axes: Axes, layout: Layout, packed: Packed, curves: Curves) -> None:
        self._axes, self._layout, self._packed, self._curves = axes, layout, packed, curves
        at_work = self._budget(self.space_).at_work
        self._searcher = Searcher(self.space_, layout.reducer, layout.partitions(packed), at_work)
        self._efforts: dict[tuple[int, int], Effort] = {}

    def _planned(self, k: int, effort: int) -> Effort:
        if (planned := self._efforts.get((k, effort))) is None:
            planned = self._curves.plan(k, effort, self._packed.sizes.mean() / self._curves.usual_size)
            if len(self._efforts) < _KEPT_EFFORTS:
                self._efforts[k, effort] = planned
        return planned

    def find_neighbors(self, queries: Array, answer: Answer, effort: int, threads: int, hidden: Array | None) -> None:
        self._searcher.search(queries, answer, self._planned(answer.k, effort), threads, hidden)

    def find_among(self, queries: Array, answer: Answer, effort: int, share: float, threads: int) -> None:
        planned = self._planned(answer.k, effort)._replace(most_skipped=_BY_CHANCE * (1 / share - 1) + _BESIDES)
        self._searcher.search(queries, answer, planned, threads, None)

    def effort_range(self, k: int) -> EffortRange:
        most = max(round(costs.WORTH_APPROXIMATING * self._curves.most_rows), 1)
        return EffortRange(min(tile.PANEL, most), self._curves.guess(k, self.target_recall), most, 1.04, 1.15)

    def describe_structure(self) -> dict[str, Any]:
        sizes, dims = self._packed.sizes, self._layout.reducer.dims
        return {"index": f"{len(sizes)} partitions, {dims} dimensions, {sizes.sum() / len(self.space_):.1f} copies"}

    def structure_bytes(self) -> int:
        return self._searcher.nbytes + self._axes.matrix.nbytes + self._layout.centres.vectors.nbytes

    def rough_seconds(self, n_rows: int, dims: int, n_queries: int, k: int) -> float:
        return costs.partition_seconds(n_rows, dims, n_queries, k, self.check_parameters().relative_cost)

    def serialize(self) -> bytes:
        layout = self._layout
        records = {
            "axes": self._axes,
            "centres": layout.centres,
            "packed": self._packed,
            "curves": self._curves,
            "grid": layout.grid,
        }
        arrays = (prefixed(name, record._asdict()) for name, record in records.items() if record)
        return pack(**{name: array for each in arrays for name, array in each.items()})

    def deserialize(self, data: bytes) -> None:
        arrays = unpack(data)
        axes, centres, grid = Axes(**under("axes", arrays)), Centres(**under("centres", arrays)), under("grid", arrays)
        layout = Layout(
            make_reducer(self.space_, axes.matrix, axes.top_code),
            centres,
            axes.lost_noise,
            Coding(**grid) if grid else None,
        )
        self._use(axes, layout, Packed(**under("packed", arrays)), Curves(**under("curves", arrays)))
