"""What approximate backends share: an effort that is calibrated against exact search."""

import threading
import warnings
import zlib
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any, ClassVar, Self

import numpy as np

from nearlab.errors import check_count, check_number
from nearlab.search.index import SPARE_PLACES, NeighborIndex, without_own
from nearlab.search.kernels.jit import Array
from nearlab.search.kernels.selection import Answer
from nearlab.search.metrics import Metric
from nearlab.search.recall import assured_recall, least_effort, query_recall
from nearlab.search.space import new_answer, part_of
from nearlab.search.threads import in_pieces, thread_count

Proposer = Callable[[Array, int, int], Array]  # (vectors, k, effort) to candidates

EXACT = 0  # the effort that stands for "exact search answers instead"
_FEWEST_PROBES = 50
_QUERY_BLOCK = 500  # fixed, so that a library sees the same batches at any thread count
_BUILD_BLOCK_CELLS = 2**22


class ApproximateIndex(NeighborIndex):
    """A subclass implements `_construct`, `_candidates`, `_effort_range`, `_dump` and `_load`."""

    search_parameters = ("effort", "target_recall")
    distribution: ClassVar[str]  # the library's package, whose version a stored index must match
    probe_share: ClassVar[float] = 0.2  # of the rows, which stand in for unseen queries
    margin: ClassVar[float] = 2.5  # standard errors, for the luck of the sample
    precision: ClassVar[float] = 1.08  # the effort found is within this factor of the least
    most_probes: ClassVar[int] = 2000
    target_recall: float
    effort: int | None
    random_state: int
    structure_: dict[str, Any]

    def _construct(self) -> None:
        raise NotImplementedError

    def _candidates(self, vectors: Array, k: int, effort: int, spare: int = 0) -> Array:
        """Uses only the calling thread. `spare` adds places, for ties or for a query that will find itself."""
        raise NotImplementedError

    def _effort_range(self, k: int) -> tuple[int, int, int]:
        """The least useful effort, a first guess, and the most that is worth trying."""
        raise NotImplementedError

    def _dump(self) -> tuple[dict[str, Any], Array]:
        raise NotImplementedError

    def _load(self, structure: dict[str, Any], data: Array) -> None:
        raise NotImplementedError

    def _vectorize(self, values: Array, is_query: bool) -> Array:
        return self.space_.as_float32(values, is_query)

    def _unseen_proposer(self) -> Proposer | None:
        """For a structure that favours its own rows: a stand-in from which the probes are hidden."""
        return None

    def _may_fall_back(self) -> bool:
        return True

    def check_parameters(self) -> Metric:
        check_number("target_recall", self.target_recall, 0, 1, strict=True)
        check_count("random_state", self.random_state, 0, 2**32 - 1)
        if self.effort is not None:
            check_count("effort", self.effort, 1, 2**31 - 1)
        return super().check_parameters()

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._efforts: dict[tuple[int, float], int] = {}
        self._truth: tuple[Array, Array] | None = None
        rng = np.random.default_rng(self.random_state)
        n_probes = min(int(self.n_rows_ * self.probe_share), self.most_probes)
        self._probe_rows = np.sort(rng.choice(self.n_rows_, n_probes, replace=False))
        duplicates = self.space_.duplicates
        self._probes = duplicates.point_of_row[self._probe_rows] if duplicates else self._probe_rows

    def _build(self) -> None:
        self._start()
        self._construct()

    def _vector_blocks(self, chosen: Array | None = None) -> Iterator[Array]:
        """The points for the library, a little at a time, so that no second copy of them all exists."""
        points = self.space_.points
        step = max(1, _BUILD_BLOCK_CELLS // points.shape[1])
        for start in range(0, len(points if chosen is None else chosen), step):
            yield self._vectorize_all(points[slice(start, start + step) if chosen is None else chosen[start:][:step]])

    def _vectorize_all(self, block: Array) -> Array:
        def convert(start: int, stop: int) -> Array:
            return self._vectorize(block[start:stop], False)

        return np.concatenate(in_pieces(convert, len(block), block.size * 2e-9, thread_count(self.n_jobs)))

    def _answer(self, queries: Array, answer: Answer, propose: Callable[[Array, slice], Array]) -> None:
        """Verify `propose(vectors, positions)`, block by block, on all threads."""
        if len(queries) <= 4:
            self.space_.rerank(queries, propose(self._vectorize(queries, True), slice(None)), answer)
            return
        step = min(max(4, -(-len(queries) // 4)), _QUERY_BLOCK, self._largest_block(answer.ids.shape[1]))

        def work(start: int, stop: int) -> None:
            for base in range(start * step, min(stop * step, len(queries)), step):
                block = queries[base : base + step]
                proposed = propose(self._vectorize(block, True), slice(base, base + step))
                self.space_.rerank(block, proposed, part_of(answer, base, base + len(block)))

        in_pieces(work, -(-len(queries) // step), len(queries) * step * 1e-5, thread_count(self.n_jobs))

    def _largest_block(self, k: int) -> int:
        return max(4, 50_000 // k)

    def _nearest(self, queries: Array, answer: Answer) -> None:
        effort = self._effort(answer.k)
        if effort == EXACT:
            self._engine.search(queries, answer, thread_count(self.n_jobs))
        else:
            spare = max(answer.ids.shape[1] - answer.k - SPARE_PLACES, 0)
            self._answer(queries, answer, lambda vectors, _: self._candidates(vectors, answer.k, effort, spare))
            self.n_refilled_ += self._refill(queries, answer)

    def _effort(self, k: int) -> int:
        if self.effort is not None:
            return int(self.effort)
        if (k, self.target_recall) not in self._efforts:
            with self._lock:
                if (k, self.target_recall) not in self._efforts:
                    self.check_parameters()
                    self._efforts[k, self.target_recall] = self._settle_effort(k)
        return self._efforts[k, self.target_recall]

    def _settle_effort(self, k: int) -> int:
        if effort := self._calibrate(k, self.target_recall):
            return effort
        if self._may_fall_back():
            return EXACT
        message = f"{self!r} cannot be shown to reach recall {self.target_recall} at k={k}; it uses its highest effort."
        warnings.warn(message, stacklevel=2)
        return self._effort_range(k)[2]

    def _calibrate(self, k: int, target: float, guess: int | None = None, n_probes: int | None = None) -> int | None:
        """The least effort at which sampled rows, each left out of its own answer, reach `target`."""
        n_probes = min(len(self._probes), n_probes or max(300, 200_000 // k))
        chosen = np.linspace(0, len(self._probes) - 1, n_probes).astype(int)
        if (
            n_probes < _FEWEST_PROBES
            or k >= len(self.space_)
            or assured_recall(np.ones(n_probes), k, self.margin) < target
        ):
            return None
        queries, own = self.space_.points[self._probes[chosen]], self._probe_rows[chosen]
        distances, points = (array[chosen, : k + 1].copy() for array in self._exact_answer(k + 1))
        truth = without_own(*self._as_rows(Answer(k + 1, distances, points, chosen), k + 1), own)[0]
        unseen = self._unseen_proposer()
        hidden = np.where(np.isin(points, self._probes), points, -1) if unseen else points[:, :0]

        def reaches(effort: int) -> bool:
            def propose(vectors: Array, positions: slice) -> Array:
                found = unseen(vectors, k, effort) if unseen else self._candidates(vectors, k, effort, spare=1)
                return np.hstack([found, hidden[positions]])

            answer = new_answer(n_probes, k + 1, k + 1)
            self._answer(queries, answer, propose)
            stepped_in = self._refill(queries, answer)
            found = without_own(*self._as_rows(answer, k + 1), own)[0]
            # An effort so low that exact search often steps in would pass, and be slow.
            return (
                stepped_in <= 0.02 * n_probes
                and assured_recall(query_recall(found, truth, k), k, self.margin) >= target
            )

        low, first, high = self._effort_range(k)
        known = [effort for (depth, _), effort in self._efforts.items() if depth == k and effort]
        return least_effort(reaches, low, guess or (known[-1] if known else first), high, self.precision)

    def _exact_answer(self, depth: int) -> tuple[Array, Array]:
        if self._truth is None or self._truth[0].shape[1] < depth:
            answer = new_answer(len(self._probes), depth, depth)
            self._engine.search(self.space_.points[self._probes], answer, thread_count(self.n_jobs))
            self._truth = answer.distances, answer.ids
        return self._truth

    def prepare(self, k: int, n_queries: int = 1_000_000) -> Self:
        depth = self._check_depth(k)
        if self._effort(depth) == EXACT:
            self._engine.first_stage(n_queries, depth, thread_count(self.n_jobs))
        return self

    def settings(self, k: int) -> dict[str, Any]:
        """`index` is the structure in use, or "exact" where it cannot reach the target; `effort` is its knob."""
        effort = self._effort(self._check_depth(k))
        return {"index": "exact", "effort": None} if effort == EXACT else {**self.structure_, "effort": effort}

    def export(self) -> tuple[dict[str, Any], Array | None]:
        structure, data = self._dump()
        efforts = [[k, target, effort] for (k, target), effort in list(self._efforts.items())]
        library = version(self.distribution)
        return {"library": library, "structure": structure, "efforts": efforts, "crc32": zlib.crc32(data.data)}, data

    def _reopen(self, state: dict[str, Any], data: Array | None) -> None:
        """The stored bytes are only a cache: another version of the library builds the index again."""
        if data is None or state["library"] != version(self.distribution) or state["crc32"] != zlib.crc32(data.data):
            self._build()
            return
        self._start()
        self._load(state["structure"], data)
        self._efforts = {(k, target): effort for k, target, effort in state["efforts"]}

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name[0] != "_" or name == "_engine"}
        return state | ({"_exported": self.export()} if hasattr(self, "space_") else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if exported := self.__dict__.pop("_exported", None):
            self._reopen(*exported)
