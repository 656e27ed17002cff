"""The FAISS backend."""

import math
import re
from typing import Any

import numpy as np

from nearlab.errors import InputError, suggest
from nearlab.search import faiss_structures as structures
from nearlab.search.approximate import ApproximateIndex, Proposer
from nearlab.search.index import SPARE_PLACES, UnsupportedError
from nearlab.search.kernels.jit import Array
from nearlab.search.metrics import Metric, Projection
from nearlab.search.threads import serial_blas, thread_count

NAMED = ("auto", "flat", "ivf", "ivfpq", "hnsw")
_FACTORY_START = re.compile(
    r"(Flat|IVF|IMI|HNSW|NSG|NNDescent|PQ|OPQ|PCA|SQ|RR|ITQ|LSH|RQ|LSQ|PRQ|PLSQ|Pad|L2norm|RaBitQ)"
)
_SMALLEST_FOR_STRUCTURE = 2000  # points; below this a flat scan is as quick
_FEWEST_CODED_DIMS = 16
_KEPT_VARIANCE = 0.95
_DEFAULT_SHORTLIST = 1.5
_SHORTLISTS = (0.75, 1.1, 1.5, 2.2, 3.3, 5.0, 8.0, 13.0)
_TRIAL_K, _TRIAL_RECALL, _TRIAL_PROBES = 10, 0.95, 600


class FaissIndex(ApproximateIndex):
    """FAISS proposes candidates, and nearlab ranks them by true distance.

    Parameters
    ----------
    index : "auto", "flat", "ivf", "ivfpq", "hnsw", or a FAISS factory string, which is obeyed as given.
    target_recall : the recall to hold, for whichever k is asked.
    effort : `nprobe` or `efSearch`. When it is given, it is not tuned.
    random_state : seeds training and the rows that tune the index.

    See `NeighborIndex` for the others. `settings(k)` shows what was resolved.
    """

    distribution = "faiss-cpu"

    def __init__(
        self,
        metric: str = "euclidean",
        p: float = 2,
        index: str = "auto",
        target_recall: float = 0.95,
        effort: int | None = None,
        random_state: int = 0,
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(metric, p, n_jobs)
        self.index = index
        self.target_recall = target_recall
        self.effort = effort
        self.random_state = random_state

    def check_parameters(self) -> Metric:
        metric = super().check_parameters()
        if self.index not in NAMED and not (isinstance(self.index, str) and _FACTORY_START.match(self.index)):
            raise InputError(f"Unknown FAISS index {self.index!r}. {suggest(self.index, NAMED)}")
        if re.search(r"HNSW0*[01](?!\d)|(IVF|PQ|PCAR?|NSG)0+(?!\d)", self.index):  # FAISS would crash
            raise InputError(f"A size in the FAISS index {self.index!r} is too small.")
        coded = self.index == "ivfpq" or (self.index not in NAMED and not structures.ANY_NORM.fullmatch(self.index))
        if coded and metric.p != 2:
            raise UnsupportedError(
                f"The FAISS index {self.index!r} cannot search by {self.metric}; flat, ivf and hnsw can."
            )
        return metric

    def _construct(self) -> None:
        n, dims, kind = len(self.space_), self.space_.geometry.dims, self.index
        self._projection: Projection | None = None
        if kind == "auto":
            codable = "ivfpq" if dims >= _FEWEST_CODED_DIMS else "ivf"
            kind = "flat" if n < _SMALLEST_FOR_STRUCTURE else "hnsw" if self.metric_.p != 2 else codable
        lists = max(1, min(round(1.7 * math.sqrt(n)), n // 20))
        plain = {"flat": "Flat", "ivf": f"IVF{lists},Flat", "hnsw": "HNSW16,Flat"}
        if kind != "ivfpq" or n < 256:  # too few rows to learn codes from
            self._make(plain.get("ivf" if kind == "ivfpq" else kind, kind), 128 * lists)
            return
        dims = self._fit_projection()
        self._make(f"IVF{lists},PQ{dims // 2}x4fs", 128 * lists)
        work = self._choose_shortlist()
        if self.index == "auto" and (work == math.inf or self.structure_["shortlist"] >= _SHORTLISTS[-2]):
            # The codes blur these rows, as in tight clusters or with heavy tails.
            coded, self._projection = (self._index, self.structure_, self._projection), None
            self._make(plain["ivf"], 128 * lists)
            if self._trial(None)[0] > work:
                self._projection = coded[2]
                self._use(*coded[:2])

    def _training_rows(self, size: int) -> Array:
        """Sampled points, without the probes where there are enough others."""
        n, rng = len(self.space_), np.random.default_rng([self.random_state, 1])
        others = np.flatnonzero(~np.isin(np.arange(n), self._probes)) if n >= 1000 else np.arange(n)
        return np.sort(rng.choice(others, min(size, len(others)), replace=False))

    def _fit_projection(self) -> int:
        """Principal axes, turned at random so that every pair of them, which one code covers, weighs the same."""
        sample = self._vectorize(self.space_.points[self._training_rows(4000)], False)
        with serial_blas():
            centred = (sample - sample.mean(axis=0)) / np.maximum(np.abs(sample).max(), 1e-30)
            if len(sample) < sample.shape[1]:
                _, singular, rows = np.linalg.svd(centred, full_matrices=False)
                variances, axes = singular**2, rows.T
            else:
                variances, axes = (np.flip(part, -1) for part in np.linalg.eigh(centred.T @ centred))
            needed = np.searchsorted(np.cumsum(variances), _KEPT_VARIANCE * variances.sum()) + 1
            dims = min(
                max(32, 64 * round(needed / 64), 32 * min(math.ceil(needed / 32), 4)), 4 * math.ceil(len(variances) / 4)
            )
            turn = np.linalg.qr(np.random.default_rng(self.random_state).normal(size=(dims, dims)))[0]
            matrix = (axes[:, :dims] @ turn[: axes.shape[1]]).astype(np.float32)
        self._projection = Projection(np.zeros(len(matrix)), matrix)
        return dims

    def _vectorize(self, values: Array, is_query: bool) -> Array:
        vectors = self.space_.as_float32(values, is_query)
        return self._projection(vectors, 1) if self._projection else vectors

    def _make(self, factory: str, n_training: int) -> None:
        named, p = self.index in NAMED, self.metric_.p
        dims = self._projection.n_outputs if self._projection else self.space_.geometry.dims
        index = structures.create(factory, dims, p, int(self.random_state), quick_training=named)
        wanted = 0 if index.is_trained else n_training if named else 100_000
        rows = self._training_rows(wanted) if named or wanted < len(self.space_) else np.arange(len(self.space_))
        sample = np.concatenate([np.empty((0, dims), np.float32), *self._vector_blocks(rows)])
        with structures.openmp_threads(thread_count(self.n_jobs)):
            structures.fill(index, factory, sample, self._vector_blocks(), p)
        structure: dict[str, Any] = {"index": f"PCAR{dims},{factory}" if self._projection else factory}
        if not structures.ANY_NORM.fullmatch(factory):
            structure["shortlist"] = _DEFAULT_SHORTLIST
        self._use(index, structure)

    def _use(self, index: Any, structure: dict[str, Any]) -> None:
        self._index, self._knob, self.structure_ = index, structures.knob(index), structure
        self._calls: dict[tuple[Any, ...], tuple[int, Any]] = {}

    def _wanted(self, k: int, effort: int) -> int:
        """Candidates to verify. Codes only estimate distances, so their shortlist grows with the effort."""
        extra = SPARE_PLACES
        if shortlist := self.structure_.get("shortlist"):
            extra += math.ceil(shortlist * k**0.7 * math.sqrt(min(effort, self._effort_range(k)[2]) + 3))
        return min(k + extra, len(self.space_))

    def _trial(self, guess: int | None) -> tuple[float, int | None]:
        """The bytes that a query reads at the trial's recall, those from scattered rows counted fourfold."""
        effort = self._calibrate(_TRIAL_K, _TRIAL_RECALL, guess, _TRIAL_PROBES)
        if effort is None:
            return math.inf, None
        scanned = effort / self._knob.nlist * len(self.space_) * self._knob.code_size
        return scanned + self._wanted(_TRIAL_K, effort) * 4 * (self.space_.points[0].nbytes + 600), effort

    def _choose_shortlist(self) -> float:
        """Walk from the default towards less counted work, and return that work."""
        trials: dict[int, tuple[float, int | None]] = {}

        def work_at(step: int, guess: int | None) -> float:
            self.structure_["shortlist"] = _SHORTLISTS[step]
            trials[step] = self._trial(guess)
            return trials[step][0]

        best = start = _SHORTLISTS.index(_DEFAULT_SHORTLIST)
        if len(self._probes) >= 100:
            work_at(start, None)
            for direction in (1, -1):
                for step in range(start + direction, len(_SHORTLISTS) if direction > 0 else -1, direction):
                    if work_at(step, trials[best][1]) > trials[best][0]:
                        break
                    best = step
                if best != start:
                    break
        self.structure_["shortlist"] = _SHORTLISTS[best]
        return trials[best][0] if trials else 0.0

    def _search(self, index: Any, vectors: Array, k: int, effort: int, spare: int = 0) -> Array:
        key = k, effort, spare, self.structure_.get("shortlist")
        if key not in self._calls:
            wanted = self._wanted(k, effort) + spare
            self._calls[key] = wanted, structures.search_parameters(index, effort, wanted)
        return structures.search(index, vectors, *self._calls[key])

    def _candidates(self, vectors: Array, k: int, effort: int, spare: int = 0) -> Array:
        return self._search(self._index, vectors, k, effort, spare)

    def _unseen_proposer(self) -> Proposer | None:
        """A row in a graph finds itself, and its links then give its neighbours away."""
        if not hasattr(self._knob, "hnsw"):
            return None
        copy = structures.without_links_to(self._index, self._probes)
        return lambda vectors, k, effort: self._search(copy, vectors, k, effort)

    def rough_seconds(self, n_rows: int, dims: int, n_queries: int, k: int) -> float:
        build = n_rows * (dims + 30) * (3e-8 if self.check_parameters().p == 2 else 3e-7)
        return build + n_queries * (dims + 100 + 10 * k) * math.sqrt(n_rows) * 1.5e-10

    def _may_fall_back(self) -> bool:
        return self.index in NAMED

    def _effort_range(self, k: int) -> tuple[int, int, int]:
        if hasattr(self._knob, "nlist"):
            return 1, max(1, self._knob.nlist // 32), self._knob.nlist
        if hasattr(self._knob, "hnsw"):
            return k, max(2 * k, 24), max(4 * k, min(len(self.space_) // 2, 4096))
        return 1, 1, 1

    def settings(self, k: int) -> dict[str, Any]:
        return super().settings(k) | ({} if self._knob else {"effort": None})

    def _dump(self) -> tuple[dict[str, Any], Array]:
        matrix = self._projection.matrix().ravel().view(np.uint8) if self._projection else np.empty(0, np.uint8)
        data = np.concatenate([matrix, structures.library().serialize_index(self._index)])
        return {**self.structure_, "matrix_bytes": len(matrix)}, data

    def _load(self, structure: dict[str, Any], data: Array) -> None:
        structure, dims = dict(structure), self.space_.geometry.dims
        size = structure.pop("matrix_bytes")
        self._projection = Projection(np.zeros(dims), data[:size].view(np.float32).reshape(dims, -1)) if size else None
        self._use(structures.library().deserialize_index(np.array(data[size:])), structure)

    @property
    def nbytes(self) -> int:
        return super().nbytes + structures.size(self._index)
