"""The interface that every backend stands behind."""

import inspect
import json
import zlib
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from nearlab.errors import InputError, check_count, check_number
from nearlab.names import as_pandas, find_columns
from nearlab.search import costs
from nearlab.search.approximate import EXACT, Approximation, choose_probes
from nearlab.search.arrays import check_matrix, pack, unpack
from nearlab.search.backend import Backend
from nearlab.search.engine import Engine
from nearlab.search.kernels.selection import Answer
from nearlab.search.metrics import METRICS, Metric, resolve_metric
from nearlab.search.probes import Probes
from nearlab.search.proposals import SPARE_PLACES
from nearlab.search.recall import query_recall
from nearlab.search.space import Space, new_answer
from nearlab.search.threads import thread_count
from nearlab.typing import Array

DEFAULT_RECALL = 0.95
SEARCH_PARAMETERS = ("effort", "target_recall", "n_jobs")  # those that may change without a new `fit`
_BLOCK_CELLS = 2**21


class UnsupportedError(InputError):
    """Valid settings that this backend cannot combine."""


class OtherRowsError(InputError):
    """`restore` was given rows other than those exported."""


class Neighborhoods(NamedTuple):
    """For some of the queries, every point within the k-th distance. A point stands for identical rows."""

    queries: Array  # (m,) positions in the batch
    distances: Array  # (m, width), ascending
    points: Array  # (m, width)
    counts: Array  # (m,) places filled


class NeighborIndex(Backend, BaseEstimator):
    """Finds the k nearest fitted rows of each query. A subclass implements the methods of `Backend`.

    Every `search`, on every backend:

    - returns `(distances, indices)`, float64 and int64, both (n_queries, k): k distinct valid rows;
    - reports true distances, computed in float64 from the values given to `fit`;
    - orders by (distance, row);
    - is safe to call from several threads, and unaffected by later changes to the fitted array.

    Parameters
    ----------
    metric : "euclidean", "manhattan", "cosine", "mahalanobis", "chebyshev", or "minkowski" with `p`.
    p : Minkowski's power, at least 1. The default, 2, is Euclidean.
    n_jobs : threads; -1 is every core that outer limits allow.
    metric_params : as in scikit-learn: {"w": weights} for a norm; {"VI": matrix} or {"V": matrix} for Mahalanobis.
    target_recall : for a backend with a knob, the recall to hold for whichever k is asked.
    effort : the knob's value, in place of a target.
    random_state : seeds the backend and the rows that tune it.

    Attributes
    ----------
    n_refilled_ : queries so far for which the backend proposed too few rows, so that exact search answered.
    """

    is_exact: ClassVar[bool] = False
    # For a subclass whose constructor leaves these out.
    metric: str = "minkowski"
    p: float = 2
    n_jobs: int | None = -1
    metric_params: dict[str, Any] | None = None
    target_recall: float = DEFAULT_RECALL
    effort: int | None = None
    random_state: int = 0
    _built_attributes: frozenset[str] = frozenset()

    def __init__(
        self,
        metric: str = "minkowski",
        p: float = 2,
        n_jobs: int | None = -1,
        *,
        metric_params: dict[str, Any] | None = None,
        target_recall: float = DEFAULT_RECALL,
        effort: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.metric, self.p, self.n_jobs, self.metric_params = metric, p, n_jobs, metric_params
        self.target_recall, self.effort, self.random_state = target_recall, effort, random_state

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Every parameter with its default, those that a constructor passes on as `**shared` included."""
        found: dict[str, Any] = {}
        for owner in (owner for owner in cls.__mro__ if "__init__" in vars(owner)):
            _, *parameters = inspect.signature(vars(owner)["__init__"]).parameters.values()
            named = (each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))
            found |= {each.name: each.default for each in named if each.name not in found}
            if not any(each.kind == each.VAR_KEYWORD for each in parameters):
                break
        return found

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in sorted(self.defaults())}

    def __repr__(self) -> str:
        changed = [f"{name}={value!r}" for name, value in self.changed_parameters().items()]
        return f"{type(self).__name__}({', '.join(changed)})"

    def changed_parameters(self) -> dict[str, Any]:
        defaults = self.defaults()
        return {name: value for name, value in self.get_params().items() if repr(value) != repr(defaults[name])}

    def set_params(self, **parameters: Any) -> Self:
        """Any change but to `effort`, `target_recall` and `n_jobs` needs a new `fit` before the next search."""
        before = self._fingerprint() if hasattr(self, "space_") else None
        super().set_params(**parameters)
        if before is not None and before != self._fingerprint():
            del self.space_
        elif before is not None:
            self.check_parameters()
            self._check_one_aim("target_recall" in parameters)
        return self

    def _fingerprint(self) -> int:
        """Of the parameters that only `fit` applies."""
        fixed = {name: value for name, value in self.get_params().items() if name not in SEARCH_PARAMETERS}
        return zlib.crc32(json.dumps(fixed, default=lambda value: getattr(value, "tolist", value.__repr__)()).encode())

    def check_parameters(self) -> Metric:
        """Raise `InputError` for settings that no data could make valid."""
        thread_count(self.n_jobs)
        metric = resolve_metric(self.metric, self.p, self.metric_params)
        if self.supported_norms is not None and metric.p not in self.supported_norms:
            others = ", ".join(name for name, other in METRICS.items() if other.p in self.supported_norms)
            raise UnsupportedError(f"{type(self).__name__} cannot search by {metric.name}; it has {others}.")
        if self.has_knob():
            check_number("target_recall", self.target_recall, 0, 1, strict=True)
            check_count("random_state", self.random_state, 0, 2**32 - 1)
            if self.effort is not None:
                check_count("effort", self.effort, 1, 2**31 - 1)
        elif self.target_recall != DEFAULT_RECALL:
            raise InputError(f"{type(self).__name__} has no effort_range to tune, so target_recall would do nothing.")
        return metric

    def _check_one_aim(self, target_is_new: bool = True) -> None:
        if self.effort is not None and target_is_new and self.target_recall != DEFAULT_RECALL:
            raise InputError(
                f"effort={self.effort} is not tuned, so target_recall={self.target_recall} would do nothing. "
                "Give one of them."
            )

    def new_engine(self, space: Space) -> Engine:
        """The exact search that tunes the backend and completes its answers."""
        return Engine(space)

    def fit(self, X: Any, y: Any = None, *, queries: Any = None, copy: bool = True) -> Self:
        """Index the rows of X, (n_rows, n_columns). With `copy=False`, X must not change afterwards.

        Given sample `queries`, an approximate index holds its recall on queries like them, and not like X.
        """
        self._read(X, copy)
        try:
            self._check_one_aim()
            sample = None if queries is None else np.array(self._check_queries(queries, thread_count(self.n_jobs)))
            if sample is not None and not (self.is_exact or (self.has_knob() and self.effort is None)):
                raise InputError(f"{self!r} has no effort to tune, so queries would do nothing.")
            self._build(sample)
        except BaseException:
            del self.space_  # half an index must not answer
            raise
        return self

    def _read(self, X: Any, copy: bool) -> None:
        metric, threads, X = self.check_parameters(), thread_count(self.n_jobs), as_pandas(X)
        matrix = check_matrix(X, "X", threads, copy)
        if not len(matrix.values):
            raise InputError("X has no rows.")
        self.space_ = Space(matrix, metric, threads)
        self.metric_, self.n_refilled_, self.columns_ = metric, 0, list(getattr(X, "columns", ()))
        self.n_rows_, self.n_features_in_ = matrix.values.shape
        self._engine = self.new_engine(self.space_)
        self._approximation: Approximation | None = None

    def _build(self, sample: Array | None) -> None:
        if self.is_exact:
            return
        threads, probes = thread_count(self.n_jobs), None
        if self.has_knob() and (self.effort is None or not self.withholds_probes):
            probes = choose_probes(self, self._engine, sample, self.random_state, threads)
        self._approximation, before = Approximation(self, self._engine, probes), set(vars(self))
        self._approximation.build(self, threads)
        self._built_attributes |= set(vars(self)) - before

    def export(self) -> tuple[dict[str, Any], Array | None]:
        """Settings and bytes that spare `restore` from building again."""
        self._check_depth(1)
        state: dict[str, Any] = {"rows": self.space_.checksum, "dtype": self.space_.dtype.str}
        if self._approximation is None:
            return state, None
        probes, structure = self._approximation.probes, self.serialize()
        arrays = {} if probes is None else {"groups": probes.groups}
        if probes is not None and not probes.groups.shape[1]:
            arrays["sample"] = probes.queries
        if structure is not None:
            arrays["structure"] = np.frombuffer(structure, np.uint8)
        data = np.frombuffer(pack(**arrays), np.uint8)
        efforts = [[k, target, effort] for (k, target), effort in list(self._approximation.efforts.items())]
        return state | {"made_with": self._made_with(), "efforts": efforts, "crc32": zlib.crc32(data.data)}, data

    def _made_with(self) -> str:
        return f"{type(self).__name__} {self._fingerprint():08x} {self.library and version(self.library)}"

    def restore(self, X: Any, state: dict[str, Any], data: Array | None) -> Self:
        """Like `fit(X, copy=False)`, given what `export` returned for the same rows."""
        # `fit` may have stored whole numbers as bytes.
        self._read(X, copy=state.get("dtype") == "|u1" and getattr(X, "dtype", None) != np.uint8)
        try:
            if state.get("rows") != self.space_.checksum:
                raise OtherRowsError("X is not the rows that were exported. Give those, in their order, or call fit.")
            self._reopen(state, data)
        except BaseException:
            del self.space_
            raise
        return self

    def _reopen(self, state: dict[str, Any], data: Array | None) -> None:
        """The bytes are only a cache: with other parameters, or another version of the library, it builds again."""
        intact = data is not None and state.get("crc32") == zlib.crc32(np.ascontiguousarray(data).data)
        arrays = unpack(data) if intact else {}
        if "structure" not in arrays or state["made_with"] != self._made_with():
            self._build(arrays.get("sample"))
            return
        probes = None
        if (groups := arrays.get("groups")) is not None:
            probes = Probes(arrays["sample"] if "sample" in arrays else self.space_.points[groups[:, 0]], groups)
        self._approximation, before = Approximation(self, self._engine, probes), set(vars(self))
        self._approximation.efforts = {(k, target): effort for k, target, effort in state["efforts"]}
        self.deserialize(arrays["structure"].tobytes())
        self._built_attributes |= set(vars(self)) - before

    def __getstate__(self) -> dict[str, Any]:
        """A library's own objects seldom pickle, so a backend that can be serialised travels as its bytes."""
        if type(self).serialize is Backend.serialize:
            return dict(vars(self))
        state = {name: value for name, value in vars(self).items() if name not in self._built_attributes}
        return state | {"_approximation": None} | ({"_exported": self.export()} if hasattr(self, "space_") else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if exported := self.__dict__.pop("_exported", None):
            self._reopen(*exported)

    def _check_depth(self, k: Any) -> int:
        """The number of points that hold the k nearest rows."""
        if not hasattr(self, "space_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted with its parameters yet. Call fit(X).")
        if check_count("k", k) > self.n_rows_:
            raise InputError(f"k={k} is more than the {self.n_rows_} fitted rows.")
        return min(int(k), len(self.space_))

    def _check_queries(self, queries: Any, threads: int) -> Array:
        if self.columns_ and hasattr(queries := as_pandas(queries), "iloc") and queries.ndim == 2:
            given = list(queries.columns)
            if given != self.columns_:
                queries = queries.iloc[:, find_columns(map(str, self.columns_), given, "the queries")]
        return self.space_.check_queries(queries, self.n_features_in_, threads)

    def _effort(self, approximation: Approximation, k: int, threads: int) -> int:
        if not self.has_knob():
            return 1
        return int(self.effort or approximation.effort_for(self, k, self.target_recall, threads))

    def _nearest(self, queries: Array, answer: Answer, threads: int) -> None:
        approximation = self._approximation
        if approximation is None or (effort := self._effort(approximation, answer.k, threads)) == EXACT:
            self._engine.search(queries, answer, threads)
        else:
            self.n_refilled_ += approximation.answer(self, queries, answer, effort, threads)

    def search(self, queries: Any, k: int = 10) -> tuple[Array, Array]:
        """The distances and indices of the k nearest rows of each query, both (n_queries, k)."""
        depth, threads = self._check_depth(k), thread_count(self.n_jobs)
        values = self._check_queries(queries, threads)
        answer = new_answer(len(values), depth, depth)
        if len(values):
            self._nearest(values, answer, threads)
        return self.space_.as_rows(answer.distances, answer.ids, int(k))

    def recall(self, queries: Any, k: int = 10) -> float:
        """The share of what `search` finds for these queries that lies within the true k-th distance."""
        found, threads = self.search(queries, k)[0], thread_count(self.n_jobs)
        if not len(found):
            raise InputError("recall needs at least one query.")
        exact = self._engine.nearest(self._check_queries(queries, threads), self._check_depth(k), threads)
        return float(query_recall(found, self.space_.as_rows(exact.distances, exact.ids, int(k))[0], k).mean())

    def neighborhoods(self, queries: Any, k: int, ties: bool = True) -> Iterator[Neighborhoods]:
        """Like `search`, in blocks of bounded size. With `ties`, every point that ties with the k-th is kept."""
        depth, threads = self._check_depth(k), thread_count(self.n_jobs)
        values = self._check_queries(queries, threads)
        pending, width = np.arange(len(values)), depth + ties * (depth // 2 + 32 if self.is_exact else SPARE_PLACES)
        while len(pending):
            width, unfinished = min(width, len(self.space_)), []
            step = max(1, _BLOCK_CELLS // width)
            for start in range(0, len(pending), step):
                block = pending[start : start + step]
                answer = new_answer(len(block), depth, width)
                self._nearest(values if len(block) == len(values) else values[block], answer, threads)
                if ties and width < len(self.space_) and answer.counts.max() == width:
                    whole = answer.counts < width
                    unfinished.append(block[~whole])
                    if whole.any():
                        yield Neighborhoods(block[whole], *(array[whole] for array in answer[1:]))
                else:
                    yield Neighborhoods(block, *answer[1:])
            pending, width = (
                np.concatenate(unfinished) if unfinished else pending[:0],
                (8 if self.is_exact else 2) * width + 16,
            )

    def prepare(self, k: int, n_queries: int = 1_000_000) -> Self:
        """Do now what the first such search would: build lazy structures, or tune the effort."""
        depth, threads = self._check_depth(k), thread_count(self.n_jobs)
        if self._approximation is None or self._effort(self._approximation, depth, threads) == EXACT:
            self._engine.first_stage(n_queries, depth, threads)
        return self

    def settings(self, k: int) -> dict[str, Any]:
        """`index` is the structure in use, or "exact" where it cannot reach the target; `effort` is its knob."""
        depth = self._check_depth(k)
        if self._approximation is None or not self.has_knob():
            return self.describe()
        effort = self._effort(self._approximation, depth, thread_count(self.n_jobs))
        return {"index": "exact", "effort": None} if effort == EXACT else {"effort": effort} | self.describe()

    def rough_seconds(self, n_rows: int, dims: int, n_queries: int, k: int) -> float:
        """One thread's time to fit and search, within a small factor, for a plan's estimate."""
        return costs.exact_seconds(n_rows, dims, n_queries, k, self.check_parameters().relative_cost)

    @property
    def nbytes(self) -> int:
        """The memory that the index holds, its rows included."""
        return self.space_.points.nbytes + (self._engine.nbytes if self.is_exact else self.structure_bytes())


def without_own(distances: Array, ids: Array, own: Array) -> tuple[Array, Array]:
    """Drop each query's own row by its id, since among duplicates it need not come first; or else the last."""
    is_own = ids == own[:, None]
    is_own[~is_own.any(axis=1), -1] = True
    return distances[~is_own].reshape(len(ids), -1), ids[~is_own].reshape(len(ids), -1)
