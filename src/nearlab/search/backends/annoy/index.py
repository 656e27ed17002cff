"""The Annoy backend."""

import os
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nearlab.errors import check_count
from nearlab.search import costs
from nearlab.search.backends.annoy.check import checked_forest_type
from nearlab.search.index import NeighborIndex
from nearlab.search.metrics import Metric
from nearlab.search.proposals import Vectors
from nearlab.search.tuning import EffortRange
from nearlab.typing import Array

MOST_TREES = 10_000


class AnnoyIndex(NeighborIndex):
    """A forest of random projection trees.

    Parameters
    ----------
    n_trees : more trees take longer to build, and need less effort.
    target_recall : the recall to hold, for whichever k is asked.
    effort : Annoy's `search_k`. When it is given, nothing is tuned.
    random_state : seeds the trees and the rows that tune them.

    See `NeighborIndex` for the others. Annoy has no Chebyshev or general Minkowski distance.
    """

    supported_norms = (1, 2)
    serialized_by = "annoy"

    def __init__(
        self,
        metric: str = "minkowski",
        p: float = 2,
        n_trees: int = 24,
        target_recall: float = 0.95,
        effort: int | None = None,
        random_state: int = 0,
        n_jobs: int | None = -1,
        **shared: Any,
    ) -> None:
        super().__init__(
            metric, p, n_jobs, target_recall=target_recall, effort=effort, random_state=random_state, **shared
        )
        self.n_trees = n_trees

    def check_parameters(self) -> Metric:
        check_count("n_trees", self.n_trees, 1, MOST_TREES)
        return super().check_parameters()

    def _new_forest(self) -> Any:
        return checked_forest_type()(self.space_.geometry.dims, "manhattan" if self.metric_.p == 1 else "euclidean")

    def _open(self, write: Callable[[str], object]) -> None:
        """Write a private file and then map it: a full disk is then an error, where writing to a map is a crash.

        Its name is gone at once, so nothing can overwrite it or leave it behind.
        """
        with tempfile.TemporaryDirectory(prefix="nearlab-", ignore_cleanup_errors=True) as folder:
            path = Path(folder, "forest")
            try:
                write(str(path))
            except OSError as error:
                raise OSError(f"Annoy's trees cannot be written to {tempfile.gettempdir()} ({error})") from None
            self._forest = self._new_forest()
            self._forest.load(str(path))
            self._file = path.open("rb")
        weakref.finalize(self.space_, self._file.close)

    def build_from(self, vectors: Vectors) -> None:
        forest = self._new_forest()
        forest.set_seed(int(self.random_state) % (2**31 - 1) + 1)  # its generator must not start at zero
        for item, vector in enumerate(row for block in vectors.blocks() for row in block):
            forest.add_item(item, vector.tolist())
        forest.build(int(self.n_trees), n_jobs=1)  # with more threads, the trees depend on how many
        self._open(forest.save)
        forest.unload()

    def propose(self, vectors: Array, k: int, effort: int = 0) -> Array:
        proposed = np.full((len(vectors), k), -1)
        for row, vector in zip(proposed, vectors, strict=True):
            found = self._forest.get_nns_by_vector(vector.tolist(), k, effort)
            row[: len(found)] = found
        return proposed

    def effort_range(self, k: int) -> EffortRange:
        guess = max(4 * k * self.n_trees, len(self.space_) // 50)
        # Past this, Annoy reads more than there are rows, and is hundreds of times slower than exact search.
        most = min(len(self.space_) * min(self.n_trees, 4), len(self.space_) + 100_000) + k * self.n_trees
        return EffortRange(k, guess, min(most, 2**31 - 1), precision=1.2)  # each try is slow

    def rough_seconds(self, n_rows: int, dims: int, n_queries: int, k: int) -> float:
        return costs.annoy_seconds(n_rows, dims, n_queries, k, self.n_trees)

    def serialize(self) -> bytes:
        return np.memmap(self._file, np.uint8, "r").tobytes()

    def deserialize(self, data: bytes) -> None:
        self._open(lambda path: Path(path).write_bytes(data))

    def describe_structure(self) -> dict[str, Any]:
        return {"index": f"{self.n_trees} trees"}

    def structure_bytes(self) -> int:
        return os.fstat(self._file.fileno()).st_size
