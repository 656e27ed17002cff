"""The exact backend."""

from typing import Any

from nearlab.errors import check_choice, check_count
from nearlab.search.engine import Engine
from nearlab.search.index import NeighborIndex
from nearlab.search.metrics import Metric
from nearlab.search.parameters import UnsupportedError
from nearlab.search.space import Space
from nearlab.search.sparse_matrix import is_sparse
from nearlab.search.stages import ALGORITHMS


class ExactIndex(NeighborIndex):
    """Returns the first k of all rows in (distance, row) order, whatever the algorithm, batch or CPU.

    Parameters
    ----------
    algorithm : "auto", "brute", "kd_tree" or "ball_tree". "auto" chooses by the data and the batch,
        and builds on first use.
    leaf_size : the most rows in a tree's leaf, held between 16 and 64. It affects only speed.

    See `NeighborIndex` for the others.
    """

    is_exact = True

    def __init__(
        self,
        metric: str = "minkowski",
        p: float = 2,
        algorithm: str = "auto",
        n_jobs: int | None = -1,
        *,
        leaf_size: int | None = None,
        metric_params: dict[str, Any] | None = None,
    ) -> None:
        self.metric, self.p, self.n_jobs, self.metric_params = metric, p, n_jobs, metric_params
        self.algorithm, self.leaf_size = algorithm, leaf_size

    def check_parameters(self) -> Metric:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        if self.leaf_size is not None:
            check_count("leaf_size", self.leaf_size)
        metric = super().check_parameters()
        if metric.counts_columns:
            self._refuse_trees(f"by {metric.name}")
        return metric

    def check_rows(self, rows: Any) -> None:
        super().check_rows(rows)
        if is_sparse(rows):
            self._refuse_trees("sparse rows")

    def _refuse_trees(self, what: str) -> None:
        if self.algorithm.endswith("tree"):
            raise UnsupportedError(f"algorithm={self.algorithm} cannot search {what}; auto can.")

    def new_engine(self, space: Space) -> Engine:
        return Engine(space, self.algorithm, self.leaf_size, may_sieve=True)

    def describe_structure(self) -> dict[str, Any]:
        return {"algorithm": self.algorithm}
