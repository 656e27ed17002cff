"""The interface that every backend stands behind."""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from nearlab.errors import InputError, check_count, check_number
from nearlab.files import file_to_save
from nearlab.names import as_pandas
from nearlab.search import costs, index_file, persistence
from nearlab.search.answers import new_answer
from nearlab.search.approximate import EXACT, approximate, tuning_sample
from nearlab.search.arrays import check_matrix
from nearlab.search.contents import Contents
from nearlab.search.duplicates import Duplicates
from nearlab.search.filters import Filter
from nearlab.search.ids import Ids, could_be_ids_or_queries
from nearlab.search.parameters import OF_THE_METRIC, Configured, check_one_aim, describe_rows, fingerprint
from nearlab.search.persistence import Blueprint, Label
from nearlab.search.proposals import SPARE_PLACES
from nearlab.search.radius import within
from nearlab.search.recall import query_recall
from nearlab.search.space import Space
from nearlab.search.sparse_matrix import is_sparse
from nearlab.search.subclassing import backend_state, class_path
from nearlab.search.threads import thread_count
from nearlab.search.view import View
from nearlab.typing import Array

_BLOCK_CELLS, _OWN_ROWS_CELLS = 2**21, 2**24  # the fitted rows are searched faster all together


class Neighborhoods(NamedTuple):
    """For some of the queries, every point within the k-th distance. A point stands for identical rows."""

    queries: Array  # (m,) positions in the batch
    distances: Array  # (m, width), ascending
    points: Array  # (m, width)
    counts: Array  # (m,) places filled


class _SetAside(NamedTuple):
    """An index's rows while its parameters are not those of its structure. They may be the only copy."""

    contents: Contents
    parameters: int  # fingerprints
    metric: int
    effort: int | None


class NeighborIndex(Configured):
    """Finds the k nearest fitted rows of each query. A subclass implements the methods of `Backend`.

    Every `search`, on every backend:

    - returns `(distances, ids)`, both (n_queries, k), of k distinct rows, which by default are numbered on arrival;
    - reports true distances, computed in float64 from the values given to `fit` or `add`;
    - orders by distance, and then by arrival;
    - is safe to call from several threads, and sees the index before a change or after it;
    - is unaffected by later changes to the fitted array.

    Parameters
    ----------
    metric : "euclidean", "manhattan", "cosine", "mahalanobis", "chebyshev", "inner_product", "minkowski" with `p`,
        "hamming", "jaccard", "haversine" (in radians) or "geo" (from degrees, in kilometres).
    p : Minkowski's power, at least 1. The default, 2, is Euclidean.
    n_jobs : threads; -1 is every core that outer limits allow.
    metric_params : as in scikit-learn: {"w": weights} for a norm; {"VI": matrix} or {"V": matrix} for Mahalanobis.
        For Hamming and Jaccard, {"packed": True} says that the rows are bytes of eight bits each.
    target_recall : for a backend with a knob, the recall to hold for whichever k is asked.
    effort : the knob's value, in place of a target.
    random_state : seeds the backend and the rows that tune it.

    Attributes
    ----------
    n_rows_, ids_ : the number of rows that are present, and their ids in the order of arrival.
    n_refilled_ : queries so far for which the backend proposed too few rows, so that exact search answered.
    """

    # Private names have two underscores, which leaves those with one to a subclass.
    __contents: Contents | None = None
    __set_aside: _SetAside | None = None

    def set_params(self, **parameters: Any) -> Self:
        """Any change but to `effort`, `target_recall` and `n_jobs` needs `rebuild` or `fit` before the next search."""
        before, fitted = self.get_params(), self.__set_aside
        if self.__contents:
            fitted = _SetAside(self.__contents, fingerprint(self), fingerprint(self, OF_THE_METRIC), self.effort)
        try:
            super().set_params(**parameters)
            if fitted:
                self.check_parameters()
            if fitted and "target_recall" in parameters:
                check_one_aim(self)
        except BaseException:
            self.__dict__.update(before)
            raise
        if fitted:
            is_unbuilt = self.effort is not None and fitted.effort is None and not fitted.contents.approximation
            is_stale = is_unbuilt or fitted.parameters != fingerprint(self)
            self.__contents, self.__set_aside = (None, fitted) if is_stale else (fitted.contents, None)
        return self

    def __adopt(self, contents: Contents) -> Self:
        """One assignment changes what searches see. The attributes only mirror it."""
        before = self.__set_aside.contents if self.__set_aside else self.__contents
        self.__contents, self.__set_aside = contents, None
        if before is None:
            self.__changing, self.n_refilled_ = threading.Lock(), 0
        describe_rows(self, contents.space, contents.n_rows)
        old, new = before and before.approximation, contents.approximation
        if old is not new:
            for name in backend_state(old.backend) if old else ():
                self.__dict__.pop(name, None)
            self.__dict__.update(backend_state(new.backend) if new else {})
        return self

    def __fitted(self) -> Contents:
        if (contents := self.__contents) is None:
            ways = "Call fit(X) or rebuild(), or set them back" if self.__set_aside else "Call fit(X)"
            raise NotFittedError(f"This {type(self).__name__} is not fitted with its parameters yet. {ways}.")
        return contents

    def fit(self, X: Any, y: None = None, *, ids: Any = None, queries: Any = None, copy: bool = True) -> Self:
        """Index the rows of X, (n_rows, n_columns). With `copy=False`, X must not change afterwards.

        `ids` are distinct integers or strings, which searches return in place of row numbers. Given sample `queries`,
        an approximate index holds its recall on queries like them, and not like X. `y` is for pipelines, and unused.
        """
        if y is not None and could_be_ids_or_queries(y):
            raise InputError("An index takes no y. Give ids= and queries= by name.")
        metric, threads, X = self.check_parameters(), thread_count(self.n_jobs), as_pandas(X)
        check_one_aim(self)
        self.check_rows(X)
        matrix = check_matrix(X, "X", threads, copy)
        if not len(matrix.values):
            raise InputError("X has no rows.")
        own_ids, sample = Ids.for_rows(len(matrix.values), ids), None
        engine = self.new_engine(
            Space.fit(matrix, metric, threads, names=() if is_sparse(X) else getattr(X, "columns", ()))
        )
        if queries is not None:
            sample = tuning_sample(engine.space.coordinates(queries, "queries", threads), self.random_state)
            if not (self.is_exact or (self.has_knob() and self.effort is None)):
                raise InputError(f"{self!r} has no effort to tune, so queries would do nothing.")
        if self.is_exact and engine.algorithm != "auto":
            engine.prepare(1_000_000, 1, threads)
        contents = Contents.of(engine, approximate(self, engine, sample, threads), own_ids)
        self.n_refilled_ = 0
        return self.__adopt(contents if sample is None or self.is_exact else replace(contents, sample=sample))

    def __change(self, change: Callable[[Contents], Contents]) -> Self:
        self.__fitted()
        with self.__changing:
            return self.__adopt(change(self.__fitted()))

    def add(self, X: Any, ids: Any = None) -> Self:
        """Add rows. One whose id is present replaces that row. If this fails, the index is as it was."""

        def change(contents: Contents) -> Contents:
            contents, values = contents.meeting(X, "X", thread_count(self.n_jobs))
            added = contents.added(values, ids)
            return added.tidied(self) if len(values) else contents

        return self.__change(change)

    def remove(self, ids: Any) -> Self:
        """Remove the rows with these ids, or with this one. An unknown id is an error, and changes nothing."""
        return self.__change(lambda contents: contents.removed(ids).tidied(self))

    def rebuild(self) -> Self:
        """Do now what changes bring about in time: drop removed rows for good, and build and tune on the others."""
        if not (fitted := self.__set_aside):
            return self.__change(lambda contents: contents.rebuilt(self))
        if fitted.metric != fingerprint(self, OF_THE_METRIC):
            raise InputError("The rows are stored for the metric that they were fitted with. Set it back, or call fit.")
        return self.__adopt(fitted.contents.rebuilt(self))

    @property
    def ids_(self) -> Array:
        contents = self.__fitted()
        return contents.ids.values[contents.alive.values] if contents.alive else contents.ids.values.copy()

    @property
    def duplicates_(self) -> Duplicates | None:
        """The rows that each point of `neighborhoods` stands for. None if each is one row."""
        return self.__fitted().everything.duplicates

    def save(self, path: str | PathLike[str]) -> None:
        """Write the index to one file, which `nearlab.load` maps, without pickle."""
        self.check_parameters()  # or the file would not load
        stored = persistence.store(self, self.__fitted())
        rows = stored.points
        description = index_file.Description(class_path(type(self)), self.get_params(), rows.dtype.str, rows.shape)
        index_file.write(file_to_save(path), description, stored)

    def adopt_file(self, opened: index_file.Opened) -> Self:
        """For `nearlab.load`, which has made this index from the file's description."""
        return self.__adopt(persistence.reopen(self, opened.stored, opened.checks))

    def export(self) -> tuple[dict[str, Any], Array | None]:
        """Settings and bytes that spare `restore` from building again."""
        return persistence.export(self, self.__fitted())

    def restore(self, X: Any, state: dict[str, Any], data: Array | None) -> Self:
        """Like `fit(X, copy=False)`, given what `export` returned for the same rows."""
        contents = persistence.restore(self, X, Label.read(state), data)
        return self.__adopt(contents) if contents else self.fit(X, copy=False)

    def __copy__(self) -> Self:
        """It shares the rows and the structure, until either is changed."""
        other = object.__new__(type(self))
        other.__dict__.update(vars(self))
        if contents := self.__contents:
            other.__contents, other.__changing = replace(contents, ids=contents.ids.forked()), threading.Lock()
        return other

    def __getstate__(self) -> dict[str, Any]:
        if (contents := self.__contents) is None:
            is_plain = persistence.pickles_as_it_is(self) and "_NeighborIndex__changing" not in vars(self)
            return dict(vars(self)) if is_plain else {"blueprint": Blueprint(self.get_params(), None)}
        backend = contents.approximation.backend if contents.approximation else None
        built = backend if backend is not None and persistence.pickles_as_it_is(backend) else None
        return {"blueprint": Blueprint(self.get_params(), persistence.store(self, contents, built is None), built)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not isinstance(blueprint := state.get("blueprint"), Blueprint):
            self.__dict__.update(state)
            return
        type(self).__init__(self, **blueprint.parameters)
        self.__dict__.update(blueprint.parameters)
        if blueprint.stored:
            self.__adopt(persistence.reopen(self, blueprint.stored, built=blueprint.built))

    def prepare_filter(self, allow: Any) -> Filter:
        """What `allow` takes in place of these ids, so that many searches share the work of finding their rows."""
        prepared = allow if isinstance(allow, Filter) else Filter(allow)
        prepared.view_of(self.__fitted())
        return prepared

    def __view(self, contents: Contents, allow: Any, k: Any = None) -> View:
        view = contents.everything
        if allow is not None:
            view = (allow if isinstance(allow, Filter) else Filter(allow)).view_of(contents)
        if k is not None and check_count("k", k) > view.n_rows:
            rows = "fitted rows" if allow is None else "rows of the index that allow names"
            raise InputError(f"k={k} is more than the {view.n_rows:,} {rows}.")
        return view

    def search(self, queries: Any, k: int = 10, allow: Any = None) -> tuple[Array, Array]:
        """The distances and ids of the k nearest rows of each query, both (n_queries, k).

        `allow` is a collection of ids, or a prepared filter: only those rows are found.
        """
        contents = self.__fitted()
        is_one = allow is None and type(queries) is np.ndarray and queries.shape == (1, self.n_features_in_)
        if is_one and contents.shortcut and (found := contents.shortcut.search(queries, k, self.n_jobs)):
            return found[0], contents.ids.of_rows(found[1])
        threads = thread_count(self.n_jobs)
        contents, values = contents.meeting(queries, "queries", threads)
        view = self.__view(contents, allow, k)
        depth = min(int(k), view.n_points)
        answer = new_answer(len(values), depth, depth)
        if len(values):
            self.n_refilled_ += view.search(self, values, answer, threads)
        distances, rows = view.as_rows(answer, int(k))
        return distances, contents.ids.of_rows(rows)

    def search_radius(self, queries: Any, radius: float, allow: Any = None) -> tuple[list[Array], list[Array]]:
        """For each query, the distances and ids of all rows within `radius`, or at it. It is exact on every backend."""
        contents, threads = self.__fitted(), thread_count(self.n_jobs)
        radius = check_number("radius", radius, -math.inf if contents.space.metric.is_signed else 0)
        contents, values = contents.meeting(queries, "queries", threads)
        view = self.__view(contents, allow)
        distances, ids = ([np.empty(0)] * len(values) for _ in range(2))
        for positions, counts, own_distances, rows in within(view, values, radius, threads):
            own_ids, ends = contents.ids.of_rows(rows), np.cumsum(counts).tolist()
            for position, start, end in zip(positions.tolist(), [0, *ends], ends, strict=False):
                distances[position], ids[position] = own_distances[start:end], own_ids[start:end]
        return distances, ids

    def recall(self, queries: Any, k: int = 10, allow: Any = None) -> float:
        """The share of what `search` finds for these queries that lies within the true k-th distance."""
        contents, threads = self.__fitted(), thread_count(self.n_jobs)
        contents, values = contents.meeting(queries, "queries", threads)
        view = self.__view(contents, allow, k)
        if not len(values):
            raise InputError("recall needs at least one query.")
        depth, found = min(int(k), view.n_points), []
        for aim in (self, None):
            view.search(aim, values, answer := new_answer(len(values), depth, depth), threads)
            found.append(view.as_rows(answer, int(k))[0])
        return float(query_recall(found[0], found[1], k).mean())

    def neighborhoods(self, queries: Any, k: int, ties: bool = True) -> Iterator[Neighborhoods]:
        """Like `search`, in blocks of bounded size. With `ties`, every point that ties with the k-th is kept."""
        contents, threads = self.__fitted(), thread_count(self.n_jobs)
        contents, values = contents.meeting(queries, "queries", threads)
        view = self.__view(contents, None, k)
        depth = min(int(k), view.n_points)
        pending, width = np.arange(len(values)), depth + ties * (depth // 2 + 32 if self.is_exact else SPARE_PLACES)
        while len(pending):
            width, unfinished = min(width, view.n_points), []
            may_be_own_rows = len(pending) == view.n_points and len(pending) * width <= _OWN_ROWS_CELLS
            step = len(pending) if may_be_own_rows else max(1, _BLOCK_CELLS // width)
            for start in range(0, len(pending), step):
                block = pending[start : start + step]
                answer = new_answer(len(block), depth, width)
                self.n_refilled_ += view.search(
                    self, values if len(block) == len(values) else values[block], answer, threads
                )
                if ties and width < view.n_points and answer.counts[answer.counts.argmax()] == width:
                    whole = answer.counts < width
                    unfinished.append(block[~whole])
                    if whole.any():
                        yield Neighborhoods(block[whole], *(array[whole] for array in answer.found))
                else:
                    yield Neighborhoods(block, *answer.found)
            # A sparse query that meets too few rows ties with all the others.
            is_hopeless = contents.space.is_sparse and width > 8 * depth + 256
            pending = np.concatenate(unfinished) if unfinished else pending[:0]
            width = view.n_points if is_hopeless else (8 if self.is_exact else 2) * width + 16

    def __effort(self, contents: Contents, k: int) -> int:
        self.__view(contents, None, k)
        if not contents.approximation:
            return EXACT
        return contents.approximation.effort(self, min(int(k), len(contents.space)), thread_count(self.n_jobs))

    def prepare(self, k: int, n_queries: int = 1_000_000) -> Self:
        """Do now what the first such search would: build lazy structures, or tune the effort."""
        if self.__effort(contents := self.__fitted(), k) == EXACT:
            contents.engine.prepare(n_queries, min(int(k), len(contents.space)), thread_count(self.n_jobs))
        return self

    def settings(self, k: int) -> dict[str, Any]:
        """`index` is the structure in use, or "exact" where it cannot reach the target; `effort` is its knob."""
        effort = self.__effort(contents := self.__fitted(), k)
        if self.is_exact:
            return self.describe_structure()
        if effort == EXACT or not contents.approximation:
            return {"index": "exact", "effort": None}
        return ({"effort": effort} if self.has_knob() else {}) | contents.approximation.backend.describe_structure()

    def rough_seconds(self, n_rows: int, dims: int, n_queries: int, k: int) -> float:
        """One thread's time to fit and search, within a small factor, for a plan's estimate."""
        return costs.exact_seconds(n_rows, dims, n_queries, k, self.check_parameters().relative_cost)

    @property
    def nbytes(self) -> int:
        """The memory that the index holds, its rows included."""
        contents = self.__fitted()
        backend = contents.approximation.backend if contents.approximation else None
        own = 0 if backend is None else backend.structure_bytes() or persistence.pickled_size(backend)
        return (
            contents.space.points.nbytes
            + contents.waiting.values.nbytes
            + (own or contents.engine.nbytes)
            + (contents.settled.nbytes if contents.settled else 0)
        )


def without_own(distances: Array, ids: Array, own: Array) -> tuple[Array, Array]:
    """Drop each query's own row by its id, since among duplicates it need not come first; or else the last."""
    is_own = ids == own[:, None]
    is_own[~is_own.any(axis=1), -1] = True
    return distances[~is_own].reshape(len(ids), -1), ids[~is_own].reshape(len(ids), -1)
