"""KD-trees and ball trees."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nearlab.search import costs
from nearlab.search.answers import blank_like, fill_in, part_of
from nearlab.search.arrays import as_rows, check_matrix
from nearlab.search.kernels import tree as kernels
from nearlab.search.kernels.distance import Rows
from nearlab.search.kernels.jit import bound
from nearlab.search.kernels.lanes import WIDTH
from nearlab.search.kernels.selection import LARGEST_OFFER, Answer, Pool, pool_capacity
from nearlab.search.metrics import resolve_metric
from nearlab.search.space import Space
from nearlab.search.threads import in_pieces
from nearlab.typing import Array


class SpatialTree:
    def __init__(self, space: Space, balls: bool, threads: int, leaf_size: int | None = None) -> None:
        self.space = space
        self.leaf_size = min(max(leaf_size or kernels.LEAF, 2 * kernels.SMALLEST_LEAF), LARGEST_OFFER)
        n, dims, p = len(space), space.geometry.dims, space.geometry.p
        # Other norms are searched under the nearest plain one: ‖x‖_b ≤ ‖x‖_a ≤ d^(1/a − 1/b)·‖x‖_b for a ≤ b.
        plain = min((1.0, 2.0, math.inf), key=lambda norm: abs(1 / norm - 1 / p))
        ratio = dims ** (1 / p - 1 / plain)
        unit = 2.0 ** math.frexp(max(-space.low, space.high, 1e-300))[1]
        # Each branch of the crown has a range of nodes to itself, so branches grow in parallel.
        branch_size = max(n // (4 * threads), 4096)
        crown = 2 * (kernels.STACK * (n // branch_size + 1) if n > branch_size else 0) + 1
        n_nodes = crown + 2 * (n // kernels.SMALLEST_LEAF)
        self.tree = tree = kernels.Tree(
            np.empty((dims, (n + 2 * WIDTH) | 8)),  # a stride of 2ⁿ would put all columns in one cache set
            np.empty(n, np.int32),
            np.empty((n_nodes, 4), np.int32),
            np.empty((n_nodes, dims, 2)),
            np.empty(n_nodes if balls else 0),
            plain,
            unit,
            min(ratio, 1.0) * (1 - 1e-9),
            max(ratio, 1.0) * (1 + 1e-9),
        )
        tree.columns[:, n:] = 0.0

        def fill(start: int, stop: int) -> float:
            return kernels.fill_columns(space.geometry, space.rows, tree, start, stop, space.scratch())

        self.noise = max(in_pieces(fill, n, space.costs.tree_fill, threads))
        self._grow(branch_size, crown, threads)

    def _grow(self, branch_size: int, crown: int, threads: int) -> None:
        tree, moves = self.tree, np.empty(len(self.space), np.int32)

        def grow(root: int, free: int, leaf_size: int) -> int:
            return kernels.grow(tree, root, free, leaf_size, moves, np.empty(kernels.STACK, np.int64))

        def grow_branches(start: int, stop: int) -> int:
            used = 0
            for root in branches[start:stop]:
                free = crown + 2 * (int(tree.nodes[root, kernels.START]) // kernels.SMALLEST_LEAF)
                end = grow(root, free, self.leaf_size)
                kernels.enclose(tree, free, end, np.empty(len(tree.columns)))
                used += end - free
            return used

        tree.nodes[0] = 0, len(moves), 0, 0
        top = grow(0, 1, branch_size)
        branches = np.flatnonzero(tree.nodes[:top, kernels.CHILD] == 0).tolist()
        n_nodes = top + sum(in_pieces(grow_branches, len(branches), self.space.costs.tree_build, threads))
        kernels.enclose(tree, 0, top, np.empty(len(tree.columns)))
        self.nbytes = tree.columns.nbytes + tree.ids.nbytes + n_nodes * (tree.boxes[0].nbytes + 16)

    def search(self, queries: Array, answer: Answer, threads: int) -> float:
        """Returns the work done, in steps."""
        if len(queries) < costs.WORTH_ORDERING or self.nbytes < costs.CACHE_BYTES:
            return self._search(queries, answer, threads)
        # In a tree of their own the queries fall into an order in which the next needs what the last has read.
        own = Space.fit(check_matrix(queries, "queries", threads), resolve_metric("euclidean"), threads, collapse=False)
        order = SpatialTree(own, False, threads).tree.ids
        ordered = blank_like(answer, order)
        steps = self._search(queries[order], ordered, threads)
        fill_in(answer, order, ordered)
        return steps

    def _arguments(
        self, queries: Rows, answer: Answer, stop: Array, new_pool: Callable[[int, int], Pool]
    ) -> tuple[Any, ...]:
        space, pool = self.space, new_pool(1, pool_capacity(answer.ids.shape[1]))
        scratch = np.empty((kernels.STACK, 2)), space.scratch()
        return space.geometry, space.rows, queries, self.tree, self.noise, pool, answer, *scratch, stop

    def for_one(self, query: Rows, answer: Answer) -> Callable[[], object]:
        """A call that searches for whatever `query` then holds."""
        return bound(kernels.descend, *self._arguments(query, answer, np.zeros(1, np.uint8), self.space.make_pool))

    def _search(self, queries: Array, answer: Answer, threads: int) -> float:
        space, stop = self.space, np.zeros(1, np.uint8)

        def work(start: int, end: int) -> float:
            rows, part = as_rows(queries[start:end]), part_of(answer, start, end)
            steps, measured = kernels.descend(*self._arguments(rows, part, stop, space.new_pool))
            return steps + space.costs.steps_of_measuring(measured, len(part.counts) * answer.k)

        seconds = len(queries) * space.costs.tree_query(answer.k)
        return sum(in_pieces(work, len(queries), seconds, threads, stop=stop))
