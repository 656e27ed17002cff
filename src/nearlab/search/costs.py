"""What searching costs, in rough seconds on one thread. They steer choices, and never change an exact answer."""

import math
from statistics import NormalDist

import numpy as np

from nearlab.search.kernels import tile
from nearlab.search.kernels.lanes import WIDTH
from nearlab.typing import Array

# Threads
WORTH_A_THREAD = 150e-6  # work that repays waking one
WORTH_WAITING = 0.01  # from here on the caller only waits, so that Ctrl-C reaches it at once
SHORT_PIECE, LONG_PIECE = 1e-3, 0.05

# Passes over rows
CHECK_BYTE, COPY_BYTE, READ_CODE_BYTE = 4e-11, 1.5e-10, 2e-11
NARROW_CELL, FLOAT32_CELL, PROJECT_TERM = 4e-10, 2e-9, 3e-11
PROPOSAL = 1e-5  # for a query, times the queries in its block

# Measuring
ANY_POWER = 50.0  # a column under a general p-norm, against a plain one
WIDEST_WHITENED_DIFFERENCE = 32  # whitening each difference costs columns²; wider rows are whitened once
ROWS_SCANNED_PER_VERIFIED, ROWS_SCANNED_PER_FINISHED = 64, 6
USUAL_VERIFIED, _TREE_VERIFIED = 1.3, 3  # rows for each neighbour: behind fine codes, and in a tree
_TILE_SLOWDOWN = {tile.EUCLIDEAN: 1.0, tile.MANHATTAN: 1.2, tile.CHEBYSHEV: 2.0, tile.MINKOWSKI: 25.0}
_TILE_SLOWDOWN |= {tile.HAMMING: 1.5, tile.JACCARD: 1.5}

# Stages
ALWAYS_THIN, WIDEST_TREE = 4, 200  # dimensions in which a tree needs no trial, and past which it gets none
DOUBTFUL_TREE, DOUBTFUL_CODES = 16, 512  # dimensions
TREE_TRIAL_QUERIES, COARSE_TRIAL_QUERIES = 24, 12
TREE_TRIAL_PATIENCE = 10  # scanning must have cost this many trials
SURVEY_PATIENCE, SIEVE_TRIAL_QUERIES = 8, 48
WORTH_HALVING = 0.7  # of the rows that a query meets: from there on, meeting each pair once beats skipping cells
GIVING_UP = 2  # what a query that 8-bit codes give up wastes, in what they save on another
WORTH_ORDERING, CACHE_BYTES = 2000, 2**21  # queries, and the size of tree that makes their order matter

# Partitions
CODE_PRODUCT = 2.8e-12 if tile.HAS_BYTE_PRODUCT else 1e-11  # one code of a query with one of a row
# What an axis costs each row that is met. Slower CPUs keep as many, since fewer axes also misroute queries.
KEPT_AXIS = 2.8e-12
PARTITION_QUERY = 2e-5  # in a small batch
USUAL_K, MARGIN_DEVIATIONS, ROWS_MET_PER_CENTRE = 10, 1.6, 6  # what the axes are chosen for
MOST_ROWS_MET = 5000  # in a larger index, verifying is as much dearer as the scan is longer
WORTH_APPROXIMATING = 0.6  # of the cost of exact search
_FEWEST_PARTITIONED, _THICKEST_TREE = 8000, 8  # points, and dimensions

# Changes and filters. These decide between exact and approximate answers, and so must be the same on every CPU.
MOST_GROWTH = 3  # times the rows of the last build
MOST_REMOVED, MOST_WAITING = 0.2, 0.25  # shares of the rows, past which a new build pays
WIDEST_COPIED, MOST_COPIED_BYTES = 0.75, 2**28  # of the rows that a filter allows


class Costs:
    """For one set of points. `dims` are those of the embedding; `columns` and `itemsize`, of the stored rows."""

    def __init__(
        self,
        n_points: int,
        dims: int,
        columns: int,
        itemsize: int,
        norm: int,
        relative_cost: float,
        measures_all: bool = False,
    ) -> None:
        self.n_points, self.dims, self.slowdown = n_points, dims, _TILE_SLOWDOWN[norm]
        # A dear metric is bound by arithmetic, and a plain one by memory.
        column = 3e-10 * relative_cost if relative_cost > 1 else 6e-11 + 6e-11 * itemsize
        self.verify = 1.5e-8 + columns * column  # one candidate
        self._unfiltered = self.verify * measures_all
        self.encode = n_points * (1.8e-8 + 5e-10 * dims)
        self.tree_step = (7 + 0.55 * dims) * 1e-9  # a box, or 16 rows
        self.tree_build = n_points * (1e-8 + (max(1.0, math.log2(n_points / 32)) + 4) * (0.8 + 0.3 * dims) * 1e-9)
        self._usual_steps = min(n_points / WIDTH, 20 * 1.5 ** min(dims, 50))
        self._scans: dict[tuple[int, int], float] = {}  # a single query asks several times

    def scan(self, k: int, code_size: int) -> float:
        """One query of a batch."""
        if (seconds := self._scans.get((k, code_size))) is None:
            pair = (0.07 + 0.0022 * self.dims * code_size * self.slowdown) * 1e-9 * (16 / tile.LANES) ** 0.75
            selection = k * (math.log2(self.n_points / k + 1) * 1.5e-8 + 1.5 * self.verify)
            seconds = self._scans[k, code_size] = self.n_points * (pair + self._unfiltered) + selection
        return seconds

    def blurred_seconds(self, k: int, blur: float) -> float:
        """Of verifying needless rows, if distances are normal and each point's codes are off by `blur` deviations."""
        normal = NormalDist()
        return (normal.cdf(normal.inv_cdf(k / self.n_points) + 5 * blur) * self.n_points - k) * self.verify

    def scan_in_batch(self, n_queries: int, k: int, code_size: int) -> float:
        """One or two queries leave most of a tile idle."""
        return self.scan(k, code_size) * (3 if n_queries < 3 else 1)

    @property
    def tree_fill(self) -> float:
        return self.n_points * (8 + self.dims) * 1e-9

    def tree_query(self, k: int, steps: float | None = None) -> float:
        """Without counted steps, a guess from the dimensions."""
        return (self._usual_steps if steps is None else steps) * self.tree_step + k * _TREE_VERIFIED * self.verify

    def steps_of_measuring(self, measured: int, neighbors: int) -> float:
        """Past the usual rows. Under a general p-norm a tree bounds by the largest gap, which lets many through."""
        return max(measured - _TREE_VERIFIED * neighbors, 0) * self.verify / self.tree_step

    @property
    def trial_points(self) -> int:
        return min(self.n_points, max(2048, self.n_points // 32))

    @property
    def tree_trial(self) -> float:
        steps = TREE_TRIAL_QUERIES * self.trial_points / WIDTH
        return 1e-4 + self.trial_points / self.n_points * self.tree_build + 0.5 * steps * self.tree_step

    def tree_query_from_trial(self, k: int, steps: float) -> float:
        """A search that reads the whole sample grows with the rows; one that reads little hardly does."""
        growth = min(1.0, 0.05 + 0.8 * math.sqrt(steps / (self.trial_points / 6)))
        return self.tree_query(k, steps / (self.trial_points / self.n_points) ** growth)

    @property
    def widest_sketch(self) -> int:
        return min(self.dims // 2, max(192, self.dims // 4), 512) // 32 * 32

    @property
    def survey_points(self) -> int:
        return min(self.n_points // 4, max(2048, 20 * self.widest_sketch**2 // self.dims * 2))

    @property
    def survey(self) -> float:
        return 2e-3 + self.survey_points * self.dims * (2e-9 + self.widest_sketch * 7e-11)

    @property
    def cells(self) -> int:
        return max(min(self.n_points // 512, 1024), 1)

    def sketch(self, width: int) -> float:
        """To code one point for the sieve."""
        return 1e-7 + self.dims * 6e-10 + width * (1e-9 + (self.dims + self.cells) * CODE_PRODUCT)

    def sieve_build(self, width: int, threads: int) -> float:
        """Part of it runs on one thread, while the others wait."""
        return 0.015 * threads + 1.5 * self.n_points * self.sketch(width)

    def sieve_query(self, k: int, width: int, finished: float, met: float, measured: float = 0.0) -> float:
        """From the rows whose sketches it meets, whose full codes it then reads, and that it measures."""
        filtering = met * (7e-11 + width * 0.87 * CODE_PRODUCT) + finished * (9e-9 + self.dims * 7 * CODE_PRODUCT)
        return self.sketch(width) + filtering + k * 1.3e-7 + (k + max(measured, 1.5 * k)) * self.verify


def partitions_may_pay(costs: Costs) -> bool:
    return costs.n_points >= _FEWEST_PARTITIONED and costs.dims > _THICKEST_TREE


def sieve_may_pay(costs: Costs) -> bool:
    return costs.n_points >= 8000 and 64 <= costs.dims <= 16_384


def rows_worth_scanning(costs: Costs, dims: int, n_centres: int) -> int:
    """The rows of partitions, in `dims` dimensions, that cost a query of a batch as much as exact search does."""
    exact = costs.n_points * (7e-11 + costs.dims * CODE_PRODUCT * costs.slowdown)
    row = 1.2e-10 + dims * CODE_PRODUCT * costs.slowdown
    return max(round(exact / row) - n_centres, 0)


def code_bytes(n_points: int, dims: int) -> int:
    """The most that exact search holds: codes of both sizes."""
    return n_points * (3 * dims + 48)


def rows_worth_moving(n_points: int) -> int:
    """New rows that repay a pass over the others, and slow a search by up to a third while they wait."""
    return max(256, n_points // 40)


def worth_filtering(n_allowed: int, share: float) -> bool:
    """Whether a structure beats exact search of the allowed points. Its work grows as the root of the rows it meets."""
    return share >= 1 / 32 and n_allowed > 20 * math.sqrt(n_allowed) / share


def worth_a_coarse_trial(n_queries: int, fine_query: float) -> bool:
    return n_queries * fine_query > 0.02 and n_queries >= 20 * COARSE_TRIAL_QUERIES


def sparse_query_seconds(list_lengths: Array, n_rows: int) -> float:
    """For a query like the rows, which has a column as often as they do."""
    return 3e-6 + float(np.square(list_lengths, dtype=np.float64).sum()) / n_rows * 2e-9


def lengths_seconds(n_rows: int, dims: int) -> float:
    return n_rows * (5e-9 + dims * 2e-10)


def covariance_seconds(n_rows: int, dims: int) -> float:
    return n_rows * dims * (dims + 80) * 2e-11


def exact_seconds(n_rows: int, dims: int, n_queries: int, k: int, relative_cost: float) -> float:
    """To fit and search, before any rows are seen. So are the next two."""
    pair = 5e-11 + dims * 2.6e-12 * relative_cost
    reached = min(n_rows, 3000 * 1.5**dims) if dims < 16 else n_rows
    return n_rows * (dims + 100) * 1.5e-9 + n_queries * (reached * pair + k * (1.5e-7 + dims * 5e-10))


def faiss_seconds(n_rows: int, dims: int, n_queries: int, k: int, p: float) -> float:
    build = n_rows * (dims + 30) * (3e-8 if p == 2 else 3e-7)
    return build + n_queries * (dims + 100 + 10 * k) * math.sqrt(n_rows) * 1.5e-10


def partition_seconds(n_rows: int, dims: int, n_queries: int, k: int, relative_cost: float) -> float:
    share = min(1.0, (3 + k**0.5) * 2 / math.sqrt(n_rows))
    return n_rows * (dims + 100) * 5e-8 + exact_seconds(round(n_rows * share), dims, n_queries, k, relative_cost)


def annoy_seconds(n_rows: int, dims: int, n_queries: int, k: int, n_trees: int) -> float:
    build = 2 * n_rows * n_trees * (5e-6 + dims * 5e-9)
    return build + n_queries * (dims + 100) * (n_rows * k) ** 0.5 * 1.5e-9
