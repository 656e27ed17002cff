"""All that an index holds at one moment. A change makes new contents, and leaves these to any search in progress.

Rows keep their order of arrival. The first are those of the space, which the backend has. Later ones wait, and are
searched exactly, until the backend takes them or a new build pays. Removed rows are passed over until that build.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nearlab.errors import InputError
from nearlab.search import costs
from nearlab.search.approximate import Approximation, approximate
from nearlab.search.arrays import MOST_ROWS, row_blocks, usual_width
from nearlab.search.bits import NotBitsError
from nearlab.search.engine import Engine
from nearlab.search.growing import Growing
from nearlab.search.ids import Ids, check_ids
from nearlab.search.parameters import Configured
from nearlab.search.shortcut import Shortcut
from nearlab.search.space import Space
from nearlab.search.threads import thread_count
from nearlab.search.view import View
from nearlab.typing import Array


@dataclass(frozen=True, eq=False)
class Contents:
    engine: Engine
    approximation: Approximation | None
    points: Growing  # those of the engine's space
    waiting: Growing  # later rows, in its coordinates
    ids: Ids
    alive: Growing | None  # a mask of all rows; None if none has been removed
    n_removed: int
    n_built: int  # rows at the last build,
    n_fitted: int  # and at the first
    sample: Array | None = None  # the queries that the user gave to tune on
    n_refused: int = 0  # rows that were waiting when the backend last would not take them
    settled: Engine | None = None  # for the first waiting rows, so that a change does not make all their codes again

    @classmethod
    def of(cls, engine: Engine, approximation: Approximation | None, ids: Ids) -> "Contents":
        points = engine.space.points
        return cls(engine, approximation, Growing(points), Growing(points[:0].copy()), ids, None, 0, ids.size, ids.size)

    @property
    def space(self) -> Space:
        return self.engine.space

    @property
    def n_rows(self) -> int:
        return self.ids.size - self.n_removed

    @cached_property
    def _engines(self) -> list[Engine]:
        newest = self.waiting.values[len(self.settled.space) if self.settled else 0 :]
        engines = self.engine, self.settled, self.engine.like(self.space.like(newest, 1)) if len(newest) else None
        return [engine for engine in engines if engine]

    def view(self, rows: Array | None) -> View:
        """Of the rows in a mask, or of all, less those that were removed."""
        is_filtered = rows is not None
        if self.alive:
            rows = self.alive.values if rows is None else rows & self.alive.values
        duplicates = self.space.duplicates and self.space.duplicates.extended(len(self.waiting))
        return View(self._engines, self.approximation, duplicates, rows, is_filtered)

    @cached_property
    def everything(self) -> View:
        return self.view(None)

    @cached_property
    def shortcut(self) -> Shortcut | None:
        is_simple = not (self.approximation or self.alive or len(self.waiting)) and type(self.engine) is Engine
        return Shortcut(self.engine) if is_simple and self.space.coordinates.are_plain else None

    @cached_property
    def _unpacked(self) -> "Contents":
        space = self.space.unpacked()
        waiting = Growing(np.unpackbits(self.waiting.values, 1, space.coordinates.n_columns))
        return replace(
            self, engine=self.engine.like(space), points=Growing(space.points), waiting=waiting, settled=None
        )

    def meeting(self, given: Any, name: str, threads: int) -> tuple["Contents", Array]:
        """These contents in a form that suits the user's rows, and those rows in its coordinates."""
        try:
            return self, self.engine.space.coordinates(given, name, threads)
        except NotBitsError:
            return self._unpacked.meeting(given, name, threads)

    def blocks(self, rows: Array) -> Iterator[Array]:
        """The values of some rows, which ascend."""
        n_first = self.space.n_rows
        own, later = np.split(rows, [np.searchsorted(rows, n_first)])
        for block in row_blocks(np.broadcast_to(0, (len(own), usual_width(self.space.points)))):
            yield self.space.values_of(own[block])
        yield self.waiting.values[later - n_first]

    def _rows_of(self, ids: Array) -> Array:
        """−1 for an id that is not present."""
        rows = self.ids.rows(ids)
        return np.where(self.alive.values[rows], rows, -1) if self.alive else rows

    def _without(self, rows: Array) -> "Contents":
        if not len(rows):
            return self
        alive = self.alive.values.copy() if self.alive else np.ones(self.ids.size, bool)
        alive[rows] = False
        return replace(self, alive=Growing(alive), n_removed=self.n_removed + len(rows))

    def removed(self, given: Any) -> "Contents":
        ids = self.ids.check_kind(check_ids(given, "ids"), "ids")
        if len(unknown := ids[(rows := self._rows_of(ids)) < 0]):
            others = f", nor {len(unknown) - 1:,} more of these" * (len(unknown) > 1)
            raise InputError(f"The index has no id {unknown[:1].tolist()[0]!r}{others}. Nothing was removed.")
        return self._without(np.unique(rows))

    def added(self, values: Array, given: Any) -> "Contents":
        if self.space.metric.learns_covariance and self.n_fitted <= self.space.coordinates.n_columns:
            raise InputError(
                f"Mahalanobis' covariance stays that of the {self.n_fitted} fitted rows, too few to span the columns.",
                "fit on more rows",
                "give metric_params",
            )
        ids, new = self.ids.extended(len(values), given)
        if ids.size > MOST_ROWS:
            raise InputError(f"An index holds at most {MOST_ROWS:,} rows.")
        replaced = new[:0] if given is None else self._rows_of(new)
        kept = self._without(replaced[replaced >= 0])
        alive = kept.alive and kept.alive.extended(np.ones(len(values), bool))
        return replace(kept, waiting=self.waiting.extended(values), ids=ids, alive=alive)

    def tidied(self, index: Configured) -> "Contents":
        """Reorganised where that pays. It depends only on the changes so far, and not on searches or the clock."""
        n_waiting, batch = len(self.waiting), costs.rows_worth_moving(len(self.space))
        is_outgrown = self.n_rows > costs.MOST_GROWTH * self.n_built and n_waiting >= batch
        if is_outgrown or self.n_removed > costs.MOST_REMOVED * self.ids.size:
            return self.rebuilt(index)
        if n_waiting - (len(self.settled.space) if self.settled else 0) < batch:
            return self
        threads, n_refused = thread_count(index.n_jobs), self.n_refused
        if n_waiting >= 2 * n_refused:
            if grown := self._grown(index, threads):
                return grown
            n_refused = n_waiting
        if n_waiting > costs.MOST_WAITING * len(self.space):
            return self.rebuilt(index)
        return replace(
            self, n_refused=n_refused, settled=self.engine.like(self.space.like(self.waiting.values, threads))
        )

    def _grown(self, index: Configured, threads: int) -> "Contents | None":
        if self.approximation and not self.approximation.backend.grows():
            return None
        self.space.check()
        points = self.points.extended(self.waiting.values)
        if (space := self.space.extended(points.values, threads)) is None:
            return None
        engine = index.new_engine(space)
        approximation = self.approximation and self.approximation.grown(index, engine, threads)
        if self.approximation and not approximation:
            return None
        waiting = Growing(points.values[:0].copy())
        return replace(
            self, engine=engine, approximation=approximation, points=points, waiting=waiting, n_refused=0, settled=None
        )

    def rebuilt(self, index: Configured) -> "Contents":
        """As `fit` on the surviving rows, but in the same coordinates."""
        rows = np.flatnonzero(self.alive.values) if self.alive else np.arange(self.ids.size)
        old, threads = self.space.points, thread_count(index.n_jobs)
        if not len(rows):  # a space cannot be empty
            engine = index.new_engine(
                self.space.like(old[:1] if self.space.is_sparse else np.zeros_like(old[:1]), threads)
            )
            blank = Contents.of(engine, None, self.ids.only(np.zeros(1, np.int64)))
            return replace(blank._without(np.zeros(1, np.int64)), n_fitted=self.n_fitted, sample=self.sample)
        if self.alive or self.space.duplicates:
            shape, dtype = (len(rows), old.shape[1]), np.result_type(old.dtype, self.waiting.values.dtype)
            values = Growing.gathered(self.blocks(rows), shape, dtype, old)
        else:
            self.space.check()
            values = self.points.extended(self.waiting.values)
        engine = index.new_engine(space := self.space.like(values.values, threads, collapse=True))
        try:
            approximation = approximate(index, engine, self.sample, threads)
        except InputError:  # such as a FAISS factory string with more lists than there are rows left
            if len(rows) >= self.n_fitted:
                raise
            approximation = None
        if approximation and self.approximation:  # so that no search has to tune
            for k, target in list(self.approximation.efforts):
                if target == index.target_recall and k < len(space):
                    approximation.effort(index, k, threads)
        fresh = Contents.of(engine, approximation, self.ids.only(rows))
        points = fresh.points if space.duplicates else values
        return replace(fresh, points=points, n_fitted=self.n_fitted, sample=self.sample)
