"""The Annoy backend."""

import os
import tempfile
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nearlab.errors import InputError, check_count
from nearlab.search.approximate import ApproximateIndex
from nearlab.search.exact import ExactIndex
from nearlab.search.index import SPARE_PLACES
from nearlab.search.kernels.jit import Array
from nearlab.search.metrics import Metric

MOST_TREES = 10_000
_REINSTALL = "Reinstall it with a C++ compiler present: pip install --force-reinstall --no-cache-dir annoy"


@cache
def _forest_type() -> Any:
    """Annoy is compiled on the user's machine, and some builds are broken."""
    try:
        from annoy import AnnoyIndex as Forest
    except ImportError as error:
        raise InputError(f"Annoy cannot be loaded ({error}). {_REINSTALL}") from error
    forest = Forest(2, "euclidean")
    for item in range(20):
        forest.add_item(item, [item, 0])
    forest.build(2, n_jobs=1)
    if forest.get_nns_by_vector([3.1, 0], 3, 100) != [3, 4, 2]:
        raise InputError(f"This build of Annoy gives wrong answers. {_REINSTALL}")
    return Forest


class AnnoyIndex(ApproximateIndex):
    """A forest of random projection trees.

    Parameters
    ----------
    n_trees : more trees take longer to build, and need less effort.
    target_recall : the recall to hold, for whichever k is asked.
    effort : Annoy's `search_k`. When it is given, nothing is tuned.
    random_state : seeds the trees and the rows that tune them.

    See `NeighborIndex` for the others. Annoy has no Chebyshev or general Minkowski distance.
    """

    metrics = ("euclidean", "manhattan", "cosine", "mahalanobis")
    distribution = "annoy"
    probe_share = 0.1
    margin = 3.5  # its sample is smaller
    precision = 1.2  # each try is slow
    most_probes = 1500

    def __init__(
        self,
        metric: str = "euclidean",
        p: float = 2,
        n_trees: int = 24,
        target_recall: float = 0.95,
        effort: int | None = None,
        random_state: int = 0,
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(metric, p, n_jobs)
        self.n_trees = n_trees
        self.target_recall = target_recall
        self.effort = effort
        self.random_state = random_state

    def check_parameters(self) -> Metric:
        check_count("n_trees", self.n_trees, 1, MOST_TREES)
        return super().check_parameters()

    def _new_forest(self) -> Any:
        return _forest_type()(self.space_.geometry.dims, "manhattan" if self.metric_.p == 1 else "euclidean")

    def _open(self, write: Callable[[Path], object]) -> None:
        """Map a private file, whose name is gone at once: nothing can overwrite it or leave it behind."""
        with tempfile.TemporaryDirectory(prefix="nearlab-", ignore_cleanup_errors=True) as folder:
            path = Path(folder, "forest")
            write(path)
            self._forest = self._new_forest()
            self._forest.load(str(path))
            self._file = path.open("rb")
        weakref.finalize(self.space_, self._file.close)
        self.structure_ = {"index": f"{self.n_trees} trees"}

    def _construct(self) -> None:
        # Trees split around their own rows, so the rows that tune the effort must stay outside them.
        self._withhold(self.effort is None)
        self._open(self._grow)

    def _withhold(self, probes: bool) -> None:
        self._withheld = np.unique(self._probes) if probes and len(self.space_) > 500 else self._probes[:0]
        if len(self._withheld):
            vectors = self._vectorize(self.space_.points[self._withheld], False)
            self._aside = ExactIndex("minkowski", self.metric_.p, "brute", n_jobs=1).fit(vectors)

    def _grow(self, path: Path) -> None:
        forest, withheld = self._new_forest(), set(self._withheld.tolist())
        forest.set_seed(int(self.random_state) % (2**31 - 1) + 1)  # its generator must not start at zero
        forest.on_disk_build(str(path))
        for item, vector in enumerate(row for block in self._vector_blocks() for row in block):
            if item not in withheld:
                forest.add_item(item, vector.tolist())
        forest.build(int(self.n_trees), n_jobs=1)  # with more threads, the trees depend on how many
        forest.unload()

    def _candidates(self, vectors: Array, k: int, effort: int, spare: int = 0) -> Array:
        wanted = k + spare + SPARE_PLACES
        proposed = np.full((len(vectors), wanted), -1)
        for row, vector in zip(proposed, vectors, strict=True):
            found = self._forest.get_nns_by_vector(vector.tolist(), wanted, effort)
            row[: len(found)] = found
        if not len(self._withheld):
            return proposed
        aside = self._aside.search(vectors, min(k + spare, len(self._withheld)))[1]
        return np.hstack([proposed, self._withheld[aside]])

    def rough_seconds(self, n_rows: int, dims: int, n_queries: int, k: int) -> float:
        build = 2 * n_rows * self.n_trees * (5e-6 + dims * 5e-9)
        return build + n_queries * (dims + 100) * (n_rows * k) ** 0.5 * 1.5e-9

    def _calibrate(self, k: int, target: float, guess: int | None = None, n_probes: int | None = None) -> int | None:
        return super()._calibrate(k, target, guess, n_probes) if len(self._withheld) else None

    def _largest_block(self, k: int) -> int:
        return 50

    def _effort_range(self, k: int) -> tuple[int, int, int]:
        guess = max(4 * k * self.n_trees, len(self.space_) // 50)
        # Past this, Annoy reads more than there are rows, and is hundreds of times slower than exact search.
        most = min(len(self.space_) * min(self.n_trees, 4), len(self.space_) + 100_000) + k * self.n_trees
        return k, guess, min(most, 2**31 - 1)

    def _dump(self) -> tuple[dict[str, Any], Array]:
        return {"withholds": bool(len(self._withheld))}, np.memmap(self._file, np.uint8, "r").view(np.ndarray)

    def _load(self, structure: dict[str, Any], data: Array) -> None:
        self._withhold(structure["withholds"])
        self._open(data.tofile)

    @property
    def nbytes(self) -> int:
        return super().nbytes + os.fstat(self._file.fileno()).st_size
