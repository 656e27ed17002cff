"""The FAISS backend."""

import math
import re
from typing import Any

import numpy as np

from nearlab.errors import InputError, suggest
from nearlab.search import costs
from nearlab.search.backend import EffortTrial
from nearlab.search.backends.faiss import structures
from nearlab.search.index import NeighborIndex
from nearlab.search.metrics import Metric
from nearlab.search.packing import pack, unpack
from nearlab.search.parameters import UnsupportedError
from nearlab.search.principal import principal_axes, turned
from nearlab.search.projection import Projection
from nearlab.search.proposals import SPARE_PLACES, Vectors
from nearlab.search.tuning import EffortRange, Proposer
from nearlab.typing import Array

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


def has_effort(index: str) -> bool:
    return index != "flat" if index in NAMED else bool(re.search("IVF|IMI|HNSW", index))


class FaissIndex(NeighborIndex):
    """FAISS proposes candidates, and nearlab ranks them by true distance.

    Parameters
    ----------
    index : "auto", "flat", "ivf", "ivfpq", "hnsw", or a FAISS factory string, which is obeyed as given.
    target_recall : the recall to hold, for whichever k is asked.
    effort : `nprobe` or `efSearch`. When it is given, it is not tuned.
    random_state : seeds training and the rows that tune the index.

    See `NeighborIndex` for the others. `settings(k)` shows what was resolved.
    """

    serialized_by = "faiss-cpu"
    deserializes_in_place = True
    withholds_probes = False

    def __init__(
        self,
        metric: str = "minkowski",
        p: float = 2,
        index: str = "auto",
        target_recall: float = 0.95,
        effort: int | None = None,
        random_state: int = 0,
        n_jobs: int | None = -1,
        **shared: Any,
    ) -> None:
        super().__init__(
            metric, p, n_jobs, target_recall=target_recall, effort=effort, random_state=random_state, **shared
        )
        self.index = index

    def check_parameters(self) -> Metric:
        metric = super().check_parameters()
        if self.index not in NAMED and not (isinstance(self.index, str) and _FACTORY_START.match(self.index)):
            raise InputError(f"Unknown FAISS index {self.index!r}. {suggest(self.index, NAMED)}")
        if re.search(r"HNSW0*[01](?!\d)|(IVF|PQ|PCAR?|NSG)0+(?!\d)", self.index):  # FAISS would crash
            raise InputError(f"A size in the FAISS index {self.index!r} is too small.")
        coded = self.index == "ivfpq" or (self.index not in NAMED and not structures.ANY_NORM.fullmatch(self.index))
        if coded and metric.p != 2:
            raise UnsupportedError(
                f"The FAISS index {self.index!r} cannot search by {metric.name}; flat, ivf and hnsw can."
            )
        if self.effort is not None and not has_effort(self.index):
            raise UnsupportedError(f"The FAISS index {self.index!r} has no effort to set; ivf, ivfpq and hnsw do.")
        return metric

    @property
    def _lists(self) -> int:
        return max(1, min(round(1.7 * math.sqrt(len(self.space_))), len(self.space_) // 20))

    def build_from(self, vectors: Vectors) -> None:
        kind = self.index
        self._projection: Projection | None = None
        if kind == "auto" and len(vectors) < _SMALLEST_FOR_STRUCTURE:
            kind = "flat" if self.effort is None else "ivf"
        elif kind == "auto":
            kind = "hnsw" if self.metric_.p != 2 else "ivfpq" if vectors.dims >= _FEWEST_CODED_DIMS else "ivf"
        if kind == "ivfpq" and len(vectors) >= 256:  # fewer are too few to learn codes from
            self._projection = self._principal_axes(vectors)
            self._make(f"IVF{self._lists},PQ{self._projection.n_outputs // 2}x4fs", vectors)
        else:
            plain = {"flat": "Flat", "hnsw": "HNSW16,Flat"} | dict.fromkeys(["ivf", "ivfpq"], f"IVF{self._lists},Flat")
            self._make(plain.get(kind, kind), vectors)

    def refine_settings(self, vectors: Vectors, least_effort: EffortTrial) -> None:
        if self._projection is None:
            return
        work = self._choose_shortlist(least_effort)
        if self.index == "auto" and (work == math.inf or self._shortlist >= _SHORTLISTS[-2]):
            # The codes blur these rows, as in tight clusters or with heavy tails.
            coded, projection, self._projection = (self._index, self._name, self._shortlist), self._projection, None
            self._make(f"IVF{self._lists},Flat", vectors)
            if self._trial(least_effort, None)[0] > work:
                self._projection = projection
                self._use(*coded)

    def _training_rows(self, vectors: Vectors, size: int) -> Array:
        """Sampled points, without the probes where there are enough others."""
        rng, everyone = np.random.default_rng([self.random_state, 1]), np.arange(len(vectors))
        others = np.setdiff1d(everyone, vectors.probed, assume_unique=True) if len(vectors) >= 1000 else everyone
        return np.sort(rng.choice(others, min(size, len(others)), replace=False))

    def _principal_axes(self, vectors: Vectors) -> Projection:
        variances, axes = principal_axes(vectors[self._training_rows(vectors, 4000)])
        needed = np.searchsorted(np.cumsum(variances), _KEPT_VARIANCE * variances.sum()) + 1
        dims = max(32, 64 * round(needed / 64), 32 * min(math.ceil(needed / 32), 4))
        matrix = turned(axes, min(dims, 4 * math.ceil(len(variances) / 4)), self.random_state)
        return Projection(np.zeros(len(matrix)), matrix)

    def _make(self, factory: str, vectors: Vectors) -> None:
        named, p, projection = self.index in NAMED, self.metric_.p, self._projection
        dims = projection.n_outputs if projection else vectors.dims
        index = structures.create(factory, dims, p, int(self.random_state), quick_training=named)
        wanted = 0 if index.is_trained else 128 * self._lists if named else 100_000
        rows = self._training_rows(vectors, wanted) if named or wanted < len(vectors) else np.arange(len(vectors))
        sample = np.concatenate([np.empty((0, dims), np.float32), *vectors.blocks(rows, projection)])
        structures.fill(index, factory, sample, vectors.blocks(None, projection), p, vectors.threads)
        shortlist = 0.0 if structures.ANY_NORM.fullmatch(factory) else _DEFAULT_SHORTLIST
        self._use(index, f"PCAR{dims},{factory}" if projection else factory, shortlist)

    def _use(self, index: Any, name: str, shortlist: float) -> None:
        self._index, self._name, self._shortlist, self._knob = index, name, shortlist, structures.knob(index)
        self._searched = structures.unrefined(index)
        self._calls: dict[tuple[int, int, float], tuple[int, Any]] = {}

    def _wanted(self, k: int, effort: int) -> int:
        """Candidates to verify. Codes only estimate distances, so their shortlist grows with the effort."""
        reach = math.sqrt(min(effort, self.effort_range(k).most) + 3)
        return min(k + math.ceil(self._shortlist * max(k - SPARE_PLACES, 1) ** 0.7 * reach), len(self.space_))

    def _trial(self, least_effort: EffortTrial, guess: int | None) -> tuple[float, int | None]:
        """The bytes that a query reads at the trial's recall, those from scattered rows counted fourfold."""
        effort = least_effort(_TRIAL_K, _TRIAL_RECALL, guess, _TRIAL_PROBES)
        if effort is None:
            return math.inf, None
        scanned = effort / self._knob.nlist * len(self.space_) * self._knob.code_size
        verified = self._wanted(_TRIAL_K + SPARE_PLACES, effort)
        return scanned + verified * 4 * (self.space_.points[0].nbytes + 600), effort

    def _choose_shortlist(self, least_effort: EffortTrial) -> float:
        """Walk from the default towards less counted work, and return that work."""
        trials: dict[int, tuple[float, int | None]] = {}

        def work_at(step: int, guess: int | None) -> float:
            self._shortlist = _SHORTLISTS[step]
            trials[step] = self._trial(least_effort, guess)
            return trials[step][0]

        best = start = _SHORTLISTS.index(_DEFAULT_SHORTLIST)
        work_at(start, None)
        for direction in (1, -1):
            for step in range(start + direction, len(_SHORTLISTS) if direction > 0 else -1, direction):
                if work_at(step, trials[best][1]) > trials[best][0]:
                    break
                best = step
            if best != start:
                break
        self._shortlist = _SHORTLISTS[best if trials[best][1] else start]
        return trials[best][0]

    def _search(self, index: Any, vectors: Array, k: int, effort: int) -> Array:
        if (key := (k, effort, self._shortlist)) not in self._calls:
            wanted = self._wanted(k, effort)
            self._calls[key] = wanted, structures.search_parameters(index, effort, wanted)
        projected = self._projection(vectors, 1) if self._projection else vectors
        return structures.search(index, projected, *self._calls[key])

    def propose(self, vectors: Array, k: int, effort: int = 0) -> Array:
        return self._search(self._searched, vectors, k, effort)

    def proposer_without(self, hidden: Array) -> Proposer | None:
        """A row in a graph finds itself, and its links then give its neighbours away."""
        if not hasattr(self._knob, "hnsw"):
            return None
        copy = structures.without_links_to(self._searched, hidden)
        return lambda vectors, k, effort: self._search(copy, vectors, k, effort)

    def effort_range(self, k: int) -> EffortRange:
        if hasattr(self._knob, "nlist"):
            return EffortRange(1, max(1, self._knob.nlist // 32), self._knob.nlist)
        if hasattr(self._knob, "hnsw"):
            return EffortRange(k, max(2 * k, 24), max(4 * k, min(len(self.space_) // 2, 4096)))
        return EffortRange(1, 1, 1)

    def may_fall_back(self) -> bool:
        return self.index in NAMED

    def rough_seconds(self, n_rows: int, dims: int, n_queries: int, k: int) -> float:
        return costs.faiss_seconds(n_rows, dims, n_queries, k, self.check_parameters().p)

    def describe_structure(self) -> dict[str, Any]:
        shortlist = {"shortlist": self._shortlist} if self._shortlist else {}
        return {"index": self._name, **shortlist, **({} if self._knob else {"effort": None})}

    def serialize(self) -> bytes:
        axes = {"axes": self._projection.matrix()} if self._projection else {}
        index = structures.library().serialize_index(self._index)
        return pack(index=index, name=self._name, shortlist=self._shortlist, **axes)

    def deserialize(self, data: bytes) -> None:
        parts = unpack(data)
        self._projection = Projection(np.zeros(len(parts["axes"])), parts["axes"]) if "axes" in parts else None
        self._use(structures.deserialize(parts["index"]), str(parts["name"]), float(parts["shortlist"]))

    def structure_bytes(self) -> int:
        return structures.size(self._index)
