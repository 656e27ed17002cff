"""The interface that every backend stands behind."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from nearlab.errors import InputError, check_count
from nearlab.names import as_pandas, find_columns
from nearlab.search import costs, persistence
from nearlab.search.approximate import EXACT, Approximation, approximate
from nearlab.search.arrays import check_matrix
from nearlab.search.engine import Engine
from nearlab.search.kernels.selection import Answer
from nearlab.search.parameters import Configured, check_one_aim, fingerprint
from nearlab.search.persistence import Blueprint, Label
from nearlab.search.proposals import SPARE_PLACES
from nearlab.search.recall import query_recall
from nearlab.search.space import Space, new_answer
from nearlab.search.subclassing import is_fitted_state
from nearlab.search.threads import thread_count
from nearlab.typing import Array

_BLOCK_CELLS = 2**21


class Neighborhoods(NamedTuple):
    """For some of the queries, every point within the k-th distance. A point stands for identical rows."""

    queries: Array  # (m,) positions in the batch
    distances: Array  # (m, width), ascending
    points: Array  # (m, width)
    counts: Array  # (m,) places filled


class NeighborIndex(Configured):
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

    # Private names have two underscores, which leaves those with one to a subclass.
    __approximation: Approximation | None

    def set_params(self, **parameters: Any) -> Self:
        """Any change but to `effort`, `target_recall` and `n_jobs` needs a new `fit` before the next search."""
        before = fingerprint(self) if hasattr(self, "space_") else None
        super().set_params(**parameters)
        unbuilt = before is not None and self.effort is not None and self.__approximation is None
        if unbuilt or (before is not None and before != fingerprint(self)):
            del self.space_
        elif before is not None:
            self.check_parameters()
            if "target_recall" in parameters:
                check_one_aim(self)
        return self

    def new_engine(self, space: Space) -> Engine:
        """The exact search that tunes the backend and completes its answers."""
        return Engine(space)

    def fit(self, X: Any, y: Any = None, *, queries: Any = None, copy: bool = True) -> Self:
        """Index the rows of X, (n_rows, n_columns). With `copy=False`, X must not change afterwards.

        Given sample `queries`, an approximate index holds its recall on queries like them, and not like X.
        """
        threads = self.__read(X, copy)
        try:
            check_one_aim(self)
            sample = None if queries is None else np.array(self.__check_queries(queries, threads))
            if sample is not None and not (self.is_exact or (self.has_knob() and self.effort is None)):
                raise InputError(f"{self!r} has no effort to tune, so queries would do nothing.")
            self.__approximation = approximate(self, self.__engine, sample, threads)
        except BaseException:
            del self.space_  # half an index must not answer
            raise
        return self

    def __read(self, X: Any, copy: bool) -> int:
        """Returns the threads to use."""
        metric, threads, X = self.check_parameters(), thread_count(self.n_jobs), as_pandas(X)
        matrix = check_matrix(X, "X", threads, copy)
        if not len(matrix.values):
            raise InputError("X has no rows.")
        self.space_ = Space(matrix, metric, threads)
        self.metric_, self.n_refilled_, self.columns_ = metric, 0, list(getattr(X, "columns", ()))
        self.n_rows_, self.n_features_in_ = matrix.values.shape
        self.__engine = self.new_engine(self.space_)
        self.__approximation = None
        return threads

    def export(self) -> tuple[dict[str, Any], Array | None]:
        """Settings and bytes that spare `restore` from building again."""
        self.__check_depth(1)
        return persistence.export(self, self.space_, self.__approximation)

    def restore(self, X: Any, state: dict[str, Any], data: Array | None) -> Self:
        """Like `fit(X, copy=False)`, given what `export` returned for the same rows."""
        label = Label.read(state)
        # `fit` may have stored whole numbers as bytes.
        threads = self.__read(X, copy=label.dtype == "|u1" and getattr(X, "dtype", None) != np.uint8)
        try:
            label.check_rows(self.space_)
            self.__approximation = persistence.reopen(self, self.__engine, label, data, threads)
        except BaseException:
            del self.space_
            raise
        return self

    def __getstate__(self) -> dict[str, Any]:
        if persistence.pickles_as_it_is(self):
            return dict(vars(self))
        if not hasattr(self, "space_"):
            return {"blueprint": Blueprint(self.get_params(), None)}
        state = {name: value for name, value in vars(self).items() if is_fitted_state(name)}
        return state | {"_NeighborIndex__approximation": None, "blueprint": Blueprint(self.get_params(), self.export())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not isinstance(blueprint := state.get("blueprint"), Blueprint):
            self.__dict__.update(state)
            return
        type(self).__init__(self, **blueprint.parameters)
        self.__dict__.update({name: value for name, value in state.items() if is_fitted_state(name)})
        if blueprint.exported:
            (label, data), threads = blueprint.exported, thread_count(self.n_jobs)
            self.__approximation = persistence.reopen(self, self.__engine, Label.read(label), data, threads)

    def __check_depth(self, k: Any) -> int:
        """The number of points that hold the k nearest rows."""
        if not hasattr(self, "space_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted with its parameters yet. Call fit(X).")
        if check_count("k", k) > self.n_rows_:
            raise InputError(f"k={k} is more than the {self.n_rows_} fitted rows.")
        return min(int(k), len(self.space_))

    def __check_queries(self, queries: Any, threads: int) -> Array:
        if self.columns_ and hasattr(queries := as_pandas(queries), "iloc") and queries.ndim == 2:
            given = list(queries.columns)
            if given != self.columns_:
                queries = queries.iloc[:, find_columns(map(str, self.columns_), given, "the queries")]
        return self.space_.check_queries(queries, self.n_features_in_, threads)

    def __nearest(self, queries: Array, answer: Answer, threads: int) -> None:
        approximation = self.__approximation
        if approximation is None or (effort := approximation.effort(self, answer.k, threads)) == EXACT:
            self.__engine.search(queries, answer, threads)
        else:
            self.n_refilled_ += approximation.answer(self, queries, answer, effort, threads)

    def search(self, queries: Any, k: int = 10) -> tuple[Array, Array]:
        """The distances and indices of the k nearest rows of each query, both (n_queries, k)."""
        depth, threads = self.__check_depth(k), thread_count(self.n_jobs)
        values = self.__check_queries(queries, threads)
        answer = new_answer(len(values), depth, depth)
        if len(values):
            self.__nearest(values, answer, threads)
        return self.space_.as_rows(answer.distances, answer.ids, int(k))

    def recall(self, queries: Any, k: int = 10) -> float:
        """The share of what `search` finds for these queries that lies within the true k-th distance."""
        found, threads = self.search(queries, k)[0], thread_count(self.n_jobs)
        if not len(found):
            raise InputError("recall needs at least one query.")
        exact = self.__engine.nearest(self.__check_queries(queries, threads), self.__check_depth(k), threads)
        return float(query_recall(found, self.space_.as_rows(exact.distances, exact.ids, int(k))[0], k).mean())

    def neighborhoods(self, queries: Any, k: int, ties: bool = True) -> Iterator[Neighborhoods]:
        """Like `search`, in blocks of bounded size. With `ties`, every point that ties with the k-th is kept."""
        depth, threads = self.__check_depth(k), thread_count(self.n_jobs)
        values = self.__check_queries(queries, threads)
        pending, width = np.arange(len(values)), depth + ties * (depth // 2 + 32 if self.is_exact else SPARE_PLACES)
        while len(pending):
            width, unfinished = min(width, len(self.space_)), []
            step = max(1, _BLOCK_CELLS // width)
            for start in range(0, len(pending), step):
                block = pending[start : start + step]
                answer = new_answer(len(block), depth, width)
                self.__nearest(values if len(block) == len(values) else values[block], answer, threads)
                if ties and width < len(self.space_) and answer.counts[answer.counts.argmax()] == width:
                    whole = answer.counts < width
                    unfinished.append(block[~whole])
                    if whole.any():
                        yield Neighborhoods(block[whole], *(array[whole] for array in answer.found))
                else:
                    yield Neighborhoods(block, *answer.found)
            pending, width = (
                np.concatenate(unfinished) if unfinished else pending[:0],
                (8 if self.is_exact else 2) * width + 16,
            )

    def prepare(self, k: int, n_queries: int = 1_000_000) -> Self:
        """Do now what the first such search would: build lazy structures, or tune the effort."""
        depth, threads = self.__check_depth(k), thread_count(self.n_jobs)
        if self.__approximation is None or self.__approximation.effort(self, depth, threads) == EXACT:
            self.__engine.first_stage(n_queries, depth, threads)
        return self

    def settings(self, k: int) -> dict[str, Any]:
        """`index` is the structure in use, or "exact" where it cannot reach the target; `effort` is its knob."""
        depth = self.__check_depth(k)
        if self.is_exact or (self.__approximation and not self.has_knob()):
            return self.describe_structure()
        effort = self.__approximation.effort(self, depth, thread_count(self.n_jobs)) if self.__approximation else EXACT
        return {"index": "exact", "effort": None} if effort == EXACT else {"effort": effort} | self.describe_structure()

    def rough_seconds(self, n_rows: int, dims: int, n_queries: int, k: int) -> float:
        """One thread's time to fit and search, within a small factor, for a plan's estimate."""
        return costs.exact_seconds(n_rows, dims, n_queries, k, self.check_parameters().relative_cost)

    @property
    def nbytes(self) -> int:
        """The memory that the index holds, its rows included."""
        own = (self.structure_bytes() or persistence.pickled_size(self)) if self.__approximation else 0
        return self.space_.points.nbytes + (own or self.__engine.nbytes)


def without_own(distances: Array, ids: Array, own: Array) -> tuple[Array, Array]:
    """Drop each query's own row by its id, since among duplicates it need not come first; or else the last."""
    is_own = ids == own[:, None]
    is_own[~is_own.any(axis=1), -1] = True
    return distances[~is_own].reshape(len(ids), -1), ids[~is_own].reshape(len(ids), -1)
