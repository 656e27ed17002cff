"""The one voting routine. A prediction is its case of a single K."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nearlab.models.vote_kernels import ClassWeights, NeighborTable, OwnVotes, PointVotes, count_votes, gather
from nearlab.models.weighting import Rule
from nearlab.search import Duplicates, Neighborhoods, in_pieces
from nearlab.typing import Array

_NONE = np.empty(0, np.int64)
_NO_OWN_VOTES = OwnVotes(_NONE, np.empty((0, 0), np.int32), np.empty((0, 0)))
_NO_WINNERS, _NO_SHARES = np.empty((0, 0), np.int32), np.empty((0, 0))


class Votes(NamedTuple):
    """Sparse, since a query's neighbours hold few of the classes."""

    predicted: Array  # (ks, queries) class codes or values
    shares: Array  # (ks, entries) probabilities, if asked for
    labels: Array  # (entries,)
    offsets: Array  # query q has the entries offsets[q]:offsets[q + 1]

    @property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def shares_of(self, label: int) -> Array:
        """(ks, queries)"""
        out, own = np.zeros((len(self.shares), len(self.offsets) - 1)), np.flatnonzero(self.labels == label)
        out[:, self.owners[own]] = self.shares[:, own]
        return out

    def decided_at(self, threshold: float | None) -> "Votes":
        """Between two classes. A probability that differs from it only by rounding reaches it."""
        if threshold is None:
            return self
        return self._replace(predicted=(self.shares_of(1) >= threshold - 1e-12).astype(np.int32))

    def dense(self, n_classes: int) -> Array:
        """The first K's shares, as (queries, classes)."""
        out = np.zeros((len(self.offsets) - 1, n_classes))
        out[self.owners, self.labels] = self.shares[0]
        return out


class VoteCounter:
    """Counts the neighbours' votes on one output. `classes` is None in regression."""

    def __init__(self, target: Array, classes: Array | None, weights: Array, duplicates: Duplicates | None) -> None:
        self.classes, self.duplicates = classes, duplicates
        if classes is None:  # a mean is two tallies: of weighted values, and of weights
            self.unit = 2.0 ** np.frexp(np.abs(target).max())[1]
            self.labels = np.tile(np.arange(2, dtype=np.int32), (len(target), 1))
            self.weights = np.column_stack([weights * (target / self.unit), weights])
        else:
            self.labels, self.weights = target.astype(np.int32)[:, None], np.array(weights[:, None], np.float64)
        self.sizes = np.bincount(self.labels.ravel(), minlength=0 if classes is None else len(classes))

    @cached_property
    def _by_row(self) -> PointVotes:
        n_rows, each = self.labels.shape
        starts = np.arange(0, (n_rows + 1) * each, each)
        return PointVotes(starts, self.labels.ravel(), self.weights.ravel(), np.ones(n_rows, np.int64))

    @cached_property
    def _by_point(self) -> PointVotes:
        if self.duplicates is None:
            return self._by_row
        points = np.repeat(self.duplicates.point_of_row, self.labels.shape[1])
        summed = csr_array((self.weights.ravel(), (points, self.labels.ravel())))
        starts, labels = summed.indptr.astype(np.int64), summed.indices.astype(np.int32)
        return PointVotes(starts, labels, summed.data, np.diff(self.duplicates.starts))

    @cached_property
    def _most_labels(self) -> int:
        return int(np.diff(self._by_point.starts).max())

    def gather(
        self, block: Neighborhoods, share: bool, own_rows: Array | None, table: NeighborTable, threads: int
    ) -> NeighborTable:
        """Add a block's queries to the distances and spans of `table`, with entry arrays of their own."""
        votes, own_votes = self._by_point if share else self._by_row, _NO_OWN_VOTES
        if own_rows is not None:
            points = self.duplicates.point_of_row[own_rows] if share and self.duplicates else own_rows
            own_votes = OwnVotes(np.where(own_rows < 0, -1, points), self.labels[own_rows], self.weights[own_rows])
        depth, n_lines = table.distances.shape[1], len(block.queries)
        room = depth * self.labels.shape[1] + min(len(self.sizes), block.points.shape[1] * self._most_labels)
        table.spans[block.queries, 0] = np.arange(0, n_lines * room, room)
        size = n_lines * room
        table = NeighborTable(*table[:2], np.empty(size, np.int32), np.empty(size), np.empty(size, np.int32))

        def work(start: int, stop: int) -> None:
            gather(start, stop, block, votes, own_votes, share, table, np.full(len(self.sizes), -1))

        in_pieces(work, n_lines, n_lines * depth * 1e-8, threads)
        return table

    def _class_weights(self, rule: Rule, own_rows: Array | None) -> ClassWeights:
        if self.classes is None:
            return ClassWeights(np.ones(2), np.ones(2), self.sizes, _NONE)
        factors = rule.class_factors(self.classes, self.sizes)
        if own_rows is None:
            return ClassWeights(factors, factors, self.sizes, _NONE)
        fewer = self.sizes / np.maximum(self.sizes - 1, 1) if rule.class_weight == "balanced" else 1.0
        own_labels = np.where(own_rows < 0, -1, self.labels[own_rows, 0].astype(np.int64))
        return ClassWeights(factors, factors * fewer, self.sizes, own_labels)

    def tally(
        self,
        table: NeighborTable,
        rule: Rule,
        ks: Array,
        own_rows: Array | None,
        pick_winners: bool,
        shares: bool,
        threads: int,
    ) -> Votes:
        """Winners and probabilities if `pick_winners`, and otherwise each label's plain sum in `shares`."""
        n_queries, class_weights = len(table.spans), self._class_weights(rule, own_rows)
        offsets = np.zeros(n_queries + 1, np.int64)
        np.add.accumulate(table.spans[:, 2], out=offsets[1:])
        votes = Votes(
            np.empty((len(ks), n_queries), np.int32) if pick_winners else _NO_WINNERS,
            np.zeros((len(ks), offsets[-1])) if shares else _NO_SHARES,
            np.empty(offsets[-1], np.int32),
            offsets,
        )
        turns = [slice(turn, turn + 1) for turn in range(len(ks))] if rule.varies_with_k else [slice(None)]

        def work(start: int, stop: int) -> None:
            part = NeighborTable(table.distances[start:stop], table.spans[start:stop], *table[2:])
            classes = class_weights._replace(own_labels=class_weights.own_labels[start:stop])
            scratch = np.full(len(self.sizes), -1), np.empty((3, len(self.sizes)))
            for turn in turns:
                weights = rule.place_weights(part.distances[:, : ks[turn][-1]])
                outputs = offsets[start:], votes.labels, votes.shares[turn], votes.predicted[turn]
                count_votes(start, part, weights, ks[turn], classes, *outputs, *scratch)

        seconds = n_queries * (int(ks[-1]) * len(turns) + 2 * len(ks)) * 6e-9
        in_pieces(work, n_queries, seconds, 1 if callable(rule.weights) else threads, least=256)
        return votes

    def vote(
        self, table: NeighborTable, rule: Rule, ks: Array, own_rows: Array | None, shares: bool, threads: int
    ) -> Votes:
        """Predictions for each K of `ks`, which ascend and go no deeper than the table."""
        if self.classes is not None:
            shares = shares or rule.threshold is not None
            return self.tally(table, rule, ks, own_rows, True, shares, threads).decided_at(rule.threshold)
        votes = self.tally(table, rule, ks, own_rows, False, True, threads)
        means = votes.shares[:, ::2] / votes.shares[:, 1::2] * self.unit
        return Votes(means, _NO_SHARES, votes.labels, votes.offsets)


def tabulate(
    blocks: Iterable[Neighborhoods],
    shape: tuple[int, int],
    wanted: Sequence[tuple[VoteCounter, str]],
    own_rows: Array | None,
    threads: int,
) -> list[NeighborTable]:
    """From one search, a (queries, depth) table for each wanted pair of counter and tie rule."""
    n_queries, depth = shape
    empty = [NeighborTable(np.empty(shape), np.empty((n_queries, 3), np.int64), _NONE, _NONE, _NONE) for _ in wanted]
    parts: list[list[NeighborTable]] = [[] for _ in wanted]
    filled = [0] * len(wanted)
    for block in blocks:
        for position, (counter, ties) in enumerate(wanted):
            lines = block if ties == "share" else _as_rows(block, counter.duplicates, depth + (own_rows is not None))
            part = counter.gather(lines, ties == "share", own_rows, empty[position], threads)
            if filled[position]:
                part.spans[block.queries, :2] += filled[position]
            parts[position].append(part)
            filled[position] += len(part.labels)
    return [
        tables[0]
        if len(tables) == 1
        else NeighborTable(*tables[0][:2], *map(np.concatenate, list(zip(*tables, strict=True))[2:]))
        for tables in parts
    ]


def _as_rows(block: Neighborhoods, duplicates: Duplicates | None, depth: int) -> Neighborhoods:
    if duplicates is None:
        return block
    distances, rows = duplicates.nearest_rows(block.distances[:, :depth].copy(), block.points[:, :depth].copy(), depth)
    return Neighborhoods(block.queries, distances, rows, np.full(len(rows), depth))
