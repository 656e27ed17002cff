"""Exact search: which structure to use, and what stands behind it when it gives a query up.

The stages are a KD-tree, 8-bit codes and 16-bit codes. Each is built when first needed, and each
gives the same answer, so the choice affects only speed.
"""

import math
import threading

import numpy as np

from nearlab.search.kernels.lanes import WIDTH
from nearlab.search.kernels.selection import GAVE_UP, Answer
from nearlab.search.scan import Scan, code_sizes, encode_seconds, scan_seconds
from nearlab.search.space import Space, fill_in, new_answer, part_of
from nearlab.search.tree import SpatialTree, build_seconds, step_seconds
from nearlab.typing import Array

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
_ALWAYS_THIN = 4  # dimensions in which a tree needs no trial
_TRIAL_QUERIES = 24
_WIDEST_TREE = 200
_COARSE_TRIAL = 12


class Engine:
    def __init__(self, space: Space, algorithm: str = "auto", leaf_size: int | None = None) -> None:
        self.space, self.algorithm, self.leaf_size = space, algorithm, leaf_size
        self._lock = threading.Lock()
        self._sizes = code_sizes(space)
        self._scans: dict[int, Scan] = {}
        self._tree: SpatialTree | None = None
        self._tree_seconds: dict[int, float] = {}  # for one query, by the magnitude of k
        self._scanned_seconds = 0.0
        self._coarse_queries, self._coarse_waste = 0, 0.0  # seconds that finer codes would have saved

    def __reduce__(self) -> tuple[type["Engine"], tuple[Space, str, int | None]]:
        return Engine, (self.space, self.algorithm, self.leaf_size)  # codes depend on the CPU

    @property
    def nbytes(self) -> int:
        return sum(stage.nbytes for stage in [self._tree, *self._scans.values()] if stage)

    def first_stage(self, n_queries: int, k: int, threads: int) -> Scan | SpatialTree:
        """The stage that a batch of this size starts in, built if need be."""
        with self._lock:
            if self.algorithm == "brute" or (self.algorithm == "auto" and not self._tree_pays(n_queries, k)):
                return self._scan(self._sizes[-1 if self._coarse_is_dearer(n_queries) else 0], threads)
            if self._tree is None:
                self._tree = SpatialTree(self.space, self.algorithm == "ball_tree", threads, self.leaf_size)
            return self._tree

    def _scan(self, itemsize: int, threads: int) -> Scan:
        if itemsize not in self._scans:
            self._scans[itemsize] = Scan(self.space, itemsize, itemsize != self._sizes[-1], threads)
        return self._scans[itemsize]

    def _coarse_is_dearer(self, n_queries: int) -> bool:
        """Whether 8-bit codes let so many rows through that 16-bit ones, made now if need be, cost less."""
        if self._coarse_waste <= 0:
            return False
        ahead = self._coarse_waste * (1 + n_queries / self._coarse_queries)
        return self._sizes[-1] in self._scans or ahead > encode_seconds(self.space)

    def _tree_pays(self, n_queries: int, k: int) -> bool:
        space = self.space
        if space.geometry.dims > _WIDEST_TREE:
            return False
        if self._tree and space.geometry.dims <= _ALWAYS_THIN:
            return True
        scan = scan_seconds(space, k, self._sizes[0]) * (3 if n_queries < 3 else 1)
        # Small batches add up: once scanning has cost as much as a tree, more of the same is likely.
        self._scanned_seconds += n_queries * scan
        extra = 0.0 if self._tree else build_seconds(space) - (0 if self._scans else encode_seconds(space))
        if self._scanned_seconds < extra:
            return False
        if space.geometry.dims <= _ALWAYS_THIN:
            return True
        if k.bit_length() not in self._tree_seconds:
            if self._scanned_seconds < 10 * self._trial_seconds():
                return False
            self._tree_seconds[k.bit_length()] = self._try_tree(k)
        return self._scanned_seconds * (1 - self._tree_seconds[k.bit_length()] / scan) > max(extra, 0.0)

    def _trial_size(self) -> int:
        return min(len(self.space), max(2048, len(self.space) // 32))

    def _trial_seconds(self) -> float:
        share = self._trial_size() / len(self.space)
        steps = _TRIAL_QUERIES * self._trial_size() / WIDTH
        return 1e-4 + share * build_seconds(self.space) + 0.5 * steps * step_seconds(self.space)

    def _try_tree(self, k: int) -> float:
        """Estimate a query's cost in the full tree from the steps that it takes in a sample's."""
        space, size = self.space, self._trial_size()
        share = size / len(space)
        sample = space.subset(np.arange(size) * len(space) // size)
        queries = space.points[(2 * np.arange(_TRIAL_QUERIES) + 1) * len(space) // (2 * _TRIAL_QUERIES) - 1]
        depth = min(k + 1, size)
        steps = SpatialTree(sample, False, 1).search(queries, new_answer(len(queries), depth, depth), 1)
        steps_each = steps / len(queries)
        # A search that reads the whole sample grows with the rows; one that reads little hardly does.
        growth = min(1.0, 0.05 + 0.8 * math.sqrt(steps_each / (size / 6)))
        return steps_each / share**growth * step_seconds(space) + k * 3 * space.verify_seconds()

    def nearest(self, queries: Array, k: int, threads: int) -> Answer:
        answer = new_answer(len(queries), k, k)
        self.search(queries, answer, threads)
        return answer

    def complete(self, queries: Array, answer: Answer, threads: int) -> int:
        """Answer the queries that have fewer than k points so far, and return how many those were."""
        (short,) = (answer.counts < answer.k).nonzero()
        if len(short):
            exact = new_answer(len(short), answer.k, answer.ids.shape[1])
            self.search(queries[short], exact, threads)
            fill_in(answer, short, exact)
        return len(short)

    def search(self, queries: Array, answer: Answer, threads: int) -> None:
        stage = self.first_stage(len(queries), answer.k, threads)
        if not (isinstance(stage, Scan) and stage.may_give_up):
            stage.search(queries, answer, threads)
            return
        space, n_queries = self.space, len(queries)
        fine, coarse = (scan_seconds(space, answer.k, size) for size in self._sizes[::-1])
        if not self._coarse_queries and n_queries * fine > 0.02 and n_queries >= 20 * _COARSE_TRIAL:
            self._search_coarsely(
                stage, queries[:_COARSE_TRIAL], part_of(answer, 0, _COARSE_TRIAL), threads, fine - coarse
            )
            self.search(queries[_COARSE_TRIAL:], part_of(answer, _COARSE_TRIAL, n_queries), threads)
        else:
            self._search_coarsely(stage, queries, answer, threads, fine - coarse)

    def _search_coarsely(self, stage: Scan, queries: Array, answer: Answer, threads: int, saving: float) -> None:
        needless = stage.search(queries, answer, threads) - 1.3 * answer.k * len(queries)
        self._coarse_queries += len(queries)
        self._coarse_waste += needless * self.space.verify_seconds() - len(queries) * saving
        (left,) = (answer.counts == GAVE_UP).nonzero()
        if len(left):
            self._coarse_waste += 2 * len(left) * saving
            with self._lock:
                finer = self._scan(self._sizes[-1], threads)
            rest = new_answer(len(left), answer.k, answer.ids.shape[1])
            finer.search(queries[left], rest, threads)
            fill_in(answer, left, rest)
