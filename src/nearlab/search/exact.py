"""The exact backend."""

from typing import Any, Self

from nearlab.errors import check_choice
from nearlab.search.engine import ALGORITHMS, Engine
from nearlab.search.index import NeighborIndex
from nearlab.search.kernels.jit import Array
from nearlab.search.kernels.selection import Answer
from nearlab.search.metrics import Metric
from nearlab.search.threads import thread_count


class ExactIndex(NeighborIndex):
    """Returns the first k of all rows in (distance, row) order, whatever the algorithm, batch or CPU.

    Parameters
    ----------
    algorithm : "auto", "brute", "kd_tree" or "ball_tree". "auto" chooses by the data and the batch,
        and builds on first use.

    See `NeighborIndex` for the others.
    """

    is_exact = True

    def __init__(
        self, metric: str = "euclidean", p: float = 2, algorithm: str = "auto", n_jobs: int | None = -1
    ) -> None:
        super().__init__(metric, p, n_jobs)
        self.algorithm = algorithm

    def check_parameters(self) -> Metric:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        return super().check_parameters()

    def _build(self) -> None:
        if self.algorithm != "auto":
            self._engine = Engine(self.space_, self.algorithm)
            self.prepare(1)

    def _nearest(self, queries: Array, answer: Answer) -> None:
        self._engine.search(queries, answer, thread_count(self.n_jobs))

    def prepare(self, k: int, n_queries: int = 1_000_000) -> Self:
        self._engine.first_stage(n_queries, self._check_depth(k), thread_count(self.n_jobs))
        return self

    def settings(self, k: int) -> dict[str, Any]:
        return {"algorithm": self.algorithm}
