"""Exact search: its stages, each built when first needed, and what stands behind one that gives a query up.

The stages are a KD-tree, the sieve, 8-bit codes and 16-bit codes; for sparse rows, an inverted index.
"""

import math
import threading
from functools import partial

import numpy as np

from nearlab.search import costs
from nearlab.search.answers import blank_like, complete, continue_in, fill_in, new_answer, part_of
from nearlab.search.inverted import InvertedIndex
from nearlab.search.kernels import tile
from nearlab.search.kernels.selection import GAVE_UP, Answer
from nearlab.search.mutual import are_own_rows, search_own_rows
from nearlab.search.scan import Scan, coarse_blur, code_sizes
from nearlab.search.sieve import Sieve
from nearlab.search.space import Space
from nearlab.search.stages import Facts, choose_codes, choose_stage
from nearlab.search.survey import Survey
from nearlab.search.tree import SpatialTree
from nearlab.typing import Array

AnyStage = Scan | SpatialTree | Sieve | InvertedIndex


class Engine:
    most_copied = costs.MOST_COPIED_BYTES  # for a filter's own engine

    def __init__(
        self, space: Space, algorithm: str = "auto", leaf_size: int | None = None, may_sieve: bool = False
    ) -> None:
        """Behind an approximate backend, a sieve would only repeat its work and take memory."""
        self.space, self.algorithm, self.leaf_size = space, algorithm if space.is_embedded else "brute", leaf_size
        self._lock = threading.Lock()
        self._sizes = code_sizes(space)
        self._scans: dict[int, Scan] = {}
        self._tree: SpatialTree | None = None
        self._may_sieve = may_sieve
        self._survey: Survey | None = None
        self._sieve: Sieve | None = None
        self._sieve_seconds: dict[int, float] = {}  # for one query, by the magnitude of k
        self._sifted: dict[int, int] = {}  # the queries that those come from
        self._width = 0  # of the sketches
        self._inverted: InvertedIndex | None = None
        self._tree_seconds: dict[int, float] = {}  # for one query, by the magnitude of k
        self._confirmed: set[int] = set()  # those of them that the whole tree has shown
        self._scanned_seconds = 0.0
        self._coarse_queries, self._coarse_waste = 0, 0.0  # seconds that finer codes would have saved

    @property
    def nbytes(self) -> int:
        return sum(stage.nbytes for stage in [self._tree, self._sieve, self._inverted, *self._scans.values()] if stage)

    def like(self, space: Space) -> "Engine":
        """For other points, under the same limit on memory."""
        return Engine(space, may_sieve=self._may_sieve)

    def release(self) -> None:
        """Free the stages, which are built again when next needed."""
        with self._lock:
            self._scans, self._tree = {}, None

    def first_stage(self, n_queries: int, k: int, threads: int, unnoted: int = 0) -> AnyStage:
        """The stage that such a batch starts in, built if need be. `unnoted` queries went straight to the last."""
        self.space.check()
        with self._lock:
            if self.space.is_sparse:
                self._inverted = self._inverted or InvertedIndex(self.space)
                return self._inverted
            self._scanned_seconds += (n_queries + unnoted) * self.space.costs.scan_in_batch(
                n_queries, k, self._sizes[0]
            )
            while (stage := choose_stage(self._facts(n_queries, k, threads))) in ("trial", "survey"):
                if stage == "trial":
                    self._tree_seconds[k.bit_length()] = self._try_tree(k)
                else:
                    self._survey = self._survey or Survey(self.space)
                    width, self._sieve_seconds[k.bit_length()] = self._survey.best_width(k)
                    self._width = self._sieve.width if self._sieve else width
            if stage == "sieve" and self._survey:
                self._sieve = self._sieve or Sieve(self.space, self._survey.axes, self._width, threads)
                return self._sieve
            if stage == "coarse" and not self._scans and self._would_blur(k):
                self._coarse_queries, self._coarse_waste, stage = 1, math.inf, "fine"
            if stage != "tree":
                return self._scan(stage == "fine", threads)
            if self._tree is None:
                self._tree = SpatialTree(self.space, self.algorithm == "ball_tree", threads, self.leaf_size)
            return self._tree

    def _scan(self, is_fine: bool, threads: int) -> Scan:
        if (itemsize := self._sizes[-1 if is_fine else 0]) not in self._scans:
            self._scans[itemsize] = Scan(self.space, itemsize, itemsize != self._sizes[-1], threads)
        return self._scans[itemsize]

    def _would_blur(self, k: int) -> bool:
        """In very many dimensions all rows may be about equally far, and making 8-bit codes would be wasted."""
        space = self.space
        is_doubtful = space.costs.dims >= costs.DOUBTFUL_CODES and space.tile_norm == tile.EUCLIDEAN
        if not (is_doubtful and len(self._sizes) > 1 and len(space) > 4 * k):
            return False
        return space.costs.blurred_seconds(k, coarse_blur(space)) > space.costs.scan(k, 2) - space.costs.scan(k, 1)

    def _facts(self, n_queries: int, k: int, threads: int) -> Facts:
        space = self.space
        return Facts(
            self.algorithm,
            space.costs,
            n_queries,
            space.costs.scan_in_batch(n_queries, k, self._sizes[0]),
            self._scanned_seconds,
            self._tree_seconds.get(k.bit_length()),
            self._tree is not None,
            bool(self._scans),
            self._sizes[-1] in self._scans,
            self._coarse_queries,
            self._coarse_waste,
            self._may_sieve and space.tile_norm == tile.EUCLIDEAN and costs.sieve_may_pay(space.costs),
            self._sieve_seconds.get(k.bit_length()),
            space.costs.sieve_build(self._width, threads) if self._survey and not self._sieve else 0.0,
            threads,
        )

    def _try_tree(self, k: int) -> float:
        """Estimate a query's cost in the full tree from the steps that it takes in a sample's."""
        space, size, n_queries = self.space, self.space.costs.trial_points, costs.TREE_TRIAL_QUERIES
        sample = space.subset(np.arange(size) * len(space) // size)
        queries = space.points[(2 * np.arange(n_queries) + 1) * len(space) // (2 * n_queries) - 1]
        depth = min(k + 1, size)
        steps = SpatialTree(sample, False, 1).search(queries, new_answer(n_queries, depth, depth), 1)
        return space.costs.tree_query_from_trial(k, steps / n_queries)

    def prepare(self, n_queries: int, k: int, threads: int) -> None:
        self.first_stage(n_queries, k, threads)

    def nearest(self, queries: Array, k: int, threads: int) -> Answer:
        answer = new_answer(len(queries), k, k)
        self.search(queries, answer, threads)
        return answer

    def _is_on_probation(self, k: int, n_queries: int) -> bool:
        """In many dimensions, a sample's tree can promise far more than the whole tree keeps."""
        is_doubtful = self.algorithm == "auto" and self.space.costs.dims > costs.DOUBTFUL_TREE
        return is_doubtful and n_queries > costs.TREE_TRIAL_QUERIES and k.bit_length() not in self._confirmed

    def search(self, queries: Array, answer: Answer, threads: int) -> None:
        self._search_in(self.first_stage(len(queries), answer.k, threads), queries, answer, threads)

    def _search_rest(self, done: int, queries: Array, answer: Answer, threads: int) -> None:
        """After a trial on the first queries. The batch has been counted, and twice would buy needless stages."""
        stage = self.first_stage(len(queries) - done, answer.k, threads, unnoted=done - len(queries))
        self._search_in(stage, queries[done:], part_of(answer, done, len(queries)), threads)

    def _search_in(self, stage: AnyStage, queries: Array, answer: Answer, threads: int) -> None:
        if isinstance(stage, SpatialTree) and self._is_on_probation(answer.k, len(queries)):
            tried = costs.TREE_TRIAL_QUERIES
            steps = stage.search(queries[:tried], part_of(answer, 0, tried), threads)
            self._tree_seconds[answer.k.bit_length()] = self.space.costs.tree_query(answer.k, steps / tried)
            self._confirmed.add(answer.k.bit_length())
            self._search_rest(tried, queries, answer, threads)
            return
        if isinstance(stage, Sieve):
            self._sift(stage, queries, answer, threads)
        elif isinstance(stage, Scan):
            self._search_codes(stage, queries, answer, threads)
        else:
            stage.search(queries, answer, threads)

    def _sift(self, sieve: Sieve, queries: Array, answer: Answer, threads: int) -> None:
        """The survey was of the rows, and queries may be unlike them. So the first few show what the others cost."""
        tried, is_own = costs.SIEVE_TRIAL_QUERIES, are_own_rows(self.space, queries, answer)
        if answer.k.bit_length() not in self._sifted and len(queries) > 4 * tried:
            self._sift_apart(sieve, queries[:tried], part_of(answer, 0, tried), threads)
            self._search_rest(0 if is_own else tried, queries, answer, threads)
        elif is_own and sieve.share_met > costs.WORTH_HALVING:
            search_own_rows(sieve, answer, threads)
            complete(partial(self._sift_apart, sieve), queries, answer, threads)
        else:
            self._sift_apart(sieve, queries, answer, threads)

    def _sift_apart(self, sieve: Sieve, queries: Array, answer: Answer, threads: int) -> None:
        magnitude, tried = answer.k.bit_length(), costs.SIEVE_TRIAL_QUERIES
        seconds, (left,) = sieve.search(queries, answer, threads), (answer.counts == GAVE_UP).nonzero()
        seconds += len(left) / len(queries) * self.space.costs.scan(answer.k, self._sizes[0])
        self._sifted[magnitude] = self._sifted.get(magnitude, 0) + len(queries)
        weight = len(queries) / min(self._sifted[magnitude] + tried // 4, len(queries) + 10 * tried)
        self._sieve_seconds[magnitude] += weight * (seconds - self._sieve_seconds[magnitude])
        if len(left):
            with self._lock:
                scan = self._scan(choose_codes(self._facts(len(left), answer.k, threads)) == "fine", threads)
            self._search_codes(scan, queries[left], rest := blank_like(answer, left), threads)
            fill_in(answer, left, rest)

    def _search_codes(self, stage: Scan, queries: Array, answer: Answer, threads: int) -> None:
        if not stage.may_give_up:
            stage.search(queries, answer, threads)
            return
        n_queries, scan, tried = len(queries), self.space.costs.scan, costs.COARSE_TRIAL_QUERIES
        fine, coarse = scan(answer.k, self._sizes[-1]), scan(answer.k, self._sizes[0])
        if not self._coarse_queries and costs.worth_a_coarse_trial(n_queries, fine):
            self._search_coarsely(stage, queries[:tried], part_of(answer, 0, tried), threads, fine - coarse)
            self._search_rest(tried, queries, answer, threads)
        else:
            self._search_coarsely(stage, queries, answer, threads, fine - coarse)

    def _search_coarsely(self, stage: Scan, queries: Array, answer: Answer, threads: int, saving: float) -> None:
        needless = stage.search(queries, answer, threads) - costs.USUAL_VERIFIED * answer.k * len(queries)
        self._coarse_queries += len(queries)
        self._coarse_waste += needless * self.space.costs.verify - len(queries) * saving
        (left,) = (answer.counts == GAVE_UP).nonzero()
        if len(left):
            self._coarse_waste += costs.GIVING_UP * len(left) * saving
            with self._lock:
                finer = self._scan(True, threads)
            rest = blank_like(answer, left)
            finer.search(queries[left], rest, threads)
            fill_in(answer, left, rest)


class PiecewiseEngine(Engine):
    """Within a limit on memory: the codes of a few points at a time are made, scanned and dropped."""

    def __init__(self, space: Space, most_bytes: int) -> None:
        super().__init__(space)
        self.most_copied = most_bytes // 2
        self._step = max(most_bytes // costs.code_bytes(1, space.geometry.dims), 64)

    def like(self, space: Space) -> Engine:
        return PiecewiseEngine(space, 2 * self.most_copied)

    def prepare(self, n_queries: int, k: int, threads: int) -> None:
        """Nothing may be kept."""

    def search(self, queries: Array, answer: Answer, threads: int) -> None:
        answer.counts.fill(0)
        for start in range(0, len(self.space), self._step):
            points = slice(start, start + self._step)
            piece = Engine(self.space.subset(points), "brute")
            continue_in(piece.search, start, answer.allowed[points], queries, answer, threads)
