"""The interface that every backend stands behind."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from nearlab.errors import InputError, check_count
from nearlab.search.arrays import check_matrix
from nearlab.search.engine import Engine
from nearlab.search.kernels.jit import Array
from nearlab.search.kernels.selection import Answer
from nearlab.search.metrics import METRICS, Metric, resolve_metric
from nearlab.search.space import Space, fill_in, new_answer
from nearlab.search.threads import thread_count

SPARE_PLACES = 2  # proposed beyond k, since float32 may misorder the last and a tie must show
_BLOCK_CELLS = 2**21


class Neighborhoods(NamedTuple):
    """For some of the queries, every point within the k-th distance. A point stands for identical rows."""

    queries: Array  # (m,) positions in the batch
    distances: Array  # (m, width), ascending
    points: Array  # (m, width)
    counts: Array  # (m,) places filled


class NeighborIndex(BaseEstimator):
    """Finds the k nearest fitted rows of each query.

    Every `search`, on every backend:

    - returns `(distances, indices)`, float64 and int64, both (n_queries, k): k distinct valid rows;
    - reports true distances, computed in float64 from the values given to `fit`;
    - orders by (distance, row);
    - is safe to call from several threads, and unaffected by later changes to the fitted array.

    A backend implements `build` and `propose`. It sees float32 vectors that are centred and scaled,
    on which the metric is the plain `self.metric_.p`-norm: 2 for cosine and Mahalanobis too.

    Parameters
    ----------
    metric : "euclidean", "manhattan", "cosine", "mahalanobis", "minkowski" or "chebyshev"
    p : Minkowski's power, at least 1.
    n_jobs : threads; -1 is every core.

    Attributes
    ----------
    n_refilled_ : queries so far for which the backend proposed too few rows, so that exact search answered.
    """

    metrics: ClassVar[tuple[str, ...]] = METRICS
    is_exact: ClassVar[bool] = False
    search_parameters: ClassVar[tuple[str, ...]] = ()  # those that may change without a new `fit`
    metric: str = "euclidean"  # for a subclass whose constructor leaves these out
    p: float = 2
    n_jobs: int | None = -1

    def __init__(self, metric: str = "euclidean", p: float = 2, n_jobs: int | None = -1) -> None:
        self.metric = metric
        self.p = p
        self.n_jobs = n_jobs

    def build(self, vectors: Array) -> None:
        """Index (n, d) float32 vectors."""
        raise NotImplementedError(f"{type(self).__name__} must implement build(vectors).")

    def propose(self, vectors: Array, k: int) -> Array:
        """Candidates for each query: (n_queries, m) positions in the built vectors, in any order; -1 pads."""
        raise NotImplementedError(f"{type(self).__name__} must implement propose(vectors, k).")

    def check_parameters(self) -> Metric:
        """Raise `InputError` for settings that no data could make valid."""
        thread_count(self.n_jobs)
        metric = resolve_metric(self.metric, self.p)
        if metric.name not in self.metrics:
            raise UnsupportedError(
                f"{type(self).__name__} cannot search by {self.metric}; it has {', '.join(self.metrics)}."
            )
        return metric

    def fit(self, X: Any, y: Any = None, *, copy: bool = True) -> Self:
        """Index the rows of X, (n_rows, n_columns). With `copy=False`, X must not change afterwards."""
        return self._fit(X, copy, self._build)

    def export(self) -> tuple[dict[str, Any], Array | None]:
        """Settings and bytes that spare `restore` from building again."""
        return {}, None

    def restore(self, X: Array, state: dict[str, Any], data: Array | None) -> Self:
        """Like `fit(X, copy=False)`, given what `export` returned for the same rows."""
        return self._fit(X, False, lambda: self._reopen(state, data))

    def _reopen(self, state: dict[str, Any], data: Array | None) -> None:
        self._build()

    def _fit(self, X: Any, copy: bool, build: Callable[[], None]) -> Self:
        metric, threads = self.check_parameters(), thread_count(self.n_jobs)
        matrix = check_matrix(X, "X", threads, copy)
        if not len(matrix.values):
            raise InputError("X has no rows.")
        self.metric_, self.n_refilled_, self.columns_ = metric, 0, list(getattr(X, "columns", ()))
        self.n_rows_, self.n_features_in_ = matrix.values.shape
        self.space_ = Space(matrix, metric, threads)
        self._engine = Engine(self.space_)
        try:
            build()
        except BaseException:
            del self.space_  # half an index must not answer
            raise
        return self

    def _build(self) -> None:
        self.build(self.space_.as_float32(self.space_.points, is_query=False))

    def _nearest(self, queries: Array, answer: Answer) -> None:
        vectors = self.space_.as_float32(queries, is_query=True)
        proposed = np.asarray(self.propose(vectors, answer.ids.shape[1]))
        if proposed.ndim != 2 or len(proposed) != len(queries) or proposed.dtype.kind not in "iu":
            given = f"{proposed.dtype} of shape {proposed.shape}"
            raise InputError(f"propose must return a row of integer positions for each query, not {given}.")
        self.space_.rerank(queries, np.array(proposed, np.int64, order="C"), answer)
        self.n_refilled_ += self._refill(queries, answer)

    def _refill(self, queries: Array, answer: Answer) -> int:
        """Answer exactly where the backend came up short, and return for how many queries."""
        (short,) = (answer.counts < answer.k).nonzero()
        if len(short):
            exact = new_answer(len(short), answer.k, answer.ids.shape[1])
            self._engine.search(queries[short], exact, thread_count(self.n_jobs))
            fill_in(answer, short, exact)
        return len(short)

    def _check_depth(self, k: Any) -> int:
        """The number of points that hold the k nearest rows."""
        if not hasattr(self, "space_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit(X) first.")
        if check_count("k", k) > self.n_rows_:
            raise InputError(f"k={k} is more than the {self.n_rows_} fitted rows.")
        return min(int(k), len(self.space_))

    def _check_queries(self, queries: Any) -> Array:
        given = list(getattr(queries, "columns", ())) if self.columns_ else []
        if given != self.columns_ and set(given) == set(self.columns_):  # a DataFrame in another order
            queries = queries[self.columns_]
        return self.space_.check_queries(queries, self.n_features_in_, thread_count(self.n_jobs))

    def _as_rows(self, answer: Answer, k: int) -> tuple[Array, Array]:
        if self.space_.duplicates is None:
            return answer.distances, answer.ids
        return self.space_.duplicates.nearest_rows(answer.distances, answer.ids, k)

    def search(self, queries: Any, k: int = 10) -> tuple[Array, Array]:
        """The distances and indices of the k nearest rows of each query, both (n_queries, k)."""
        depth = self._check_depth(k)
        values = self._check_queries(queries)
        answer = new_answer(len(values), depth, depth)
        if len(values):
            self._nearest(values, answer)
        return self._as_rows(answer, int(k))

    def neighborhoods(self, queries: Any, k: int, ties: bool = True) -> Iterator[Neighborhoods]:
        """Like `search`, in blocks of bounded size. With `ties`, every point that ties with the k-th is kept."""
        depth = self._check_depth(k)
        values = self._check_queries(queries)
        pending, width = np.arange(len(values)), depth + ties * (depth // 2 + 32 if self.is_exact else SPARE_PLACES)
        while len(pending):
            width, unfinished = min(width, len(self.space_)), []
            step = max(1, _BLOCK_CELLS // width)
            for start in range(0, len(pending), step):
                block = pending[start : start + step]
                answer = new_answer(len(block), depth, width)
                self._nearest(values if len(block) == len(values) else values[block], answer)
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
        self._check_depth(k)
        return self

    def settings(self, k: int) -> dict[str, Any]:
        """What a search for k rows resolves to."""
        return {}

    def rough_seconds(self, n_rows: int, dims: int, n_queries: int, k: int) -> float:
        """One thread's time to fit and search, within a small factor, for a plan's estimate."""
        metric = self.check_parameters()
        pair = 5e-11 + dims * 2.6e-12 * (50 if metric.name == "minkowski" else 1)
        reached = min(n_rows, 3000 * 1.5**dims) if dims < 16 else n_rows
        return n_rows * (dims + 100) * 1.5e-9 + n_queries * (reached * pair + k * (1.5e-7 + dims * 5e-10))

    @property
    def nbytes(self) -> int:
        """The memory that the index holds, its rows included."""
        return self.space_.points.nbytes + (self._engine.nbytes if self.is_exact else 0)


class UnsupportedError(InputError):
    """Valid settings that this backend cannot combine."""


def without_own(distances: Array, ids: Array, own: Array) -> tuple[Array, Array]:
    """Drop each query's own row by its id, since among duplicates it need not come first; or else the last."""
    is_own = ids == own[:, None]
    is_own[~is_own.any(axis=1), -1] = True
    return distances[~is_own].reshape(len(ids), -1), ids[~is_own].reshape(len(ids), -1)
