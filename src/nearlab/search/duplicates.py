"""Identical rows. Searching each once keeps tie groups small, and graph indexes out of traps."""

import math
from typing import NamedTuple

import numpy as np

from nearlab.search.arrays import as_rows
from nearlab.search.kernels.rows import expand, hash_rows, list_members, number_points
from nearlab.search.sparse_matrix import SparseMatrix
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

_NO_ROWS = np.empty(0, np.int64)


class Duplicates(NamedTuple):
    """Distinct rows are "points", numbered as they first appear."""

    point_of_row: Array
    starts: Array  # point i has the rows members[starts[i]:starts[i + 1]], ascending
    members: Array

    @property
    def first_rows(self) -> Array:
        return self.members[self.starts[:-1]]

    def extended(self, n_rows: int) -> "Duplicates":
        """With further rows, each a point of its own."""
        if not n_rows:
            return self
        new, n_points = np.arange(n_rows), len(self.starts) - 1
        added = n_points + new, self.starts[-1] + 1 + new, len(self.members) + new
        return Duplicates(*map(np.concatenate, zip(self, added, strict=True)))

    def only(self, rows: Array) -> "Duplicates":
        """With only the members in a mask of the rows. A point may be left with none."""
        is_kept = rows[self.members]
        return self._replace(starts=np.append(0, np.cumsum(is_kept))[self.starts], members=self.members[is_kept])

    def by_first_row(self, n_points: int) -> Array:
        """Those of the first points that have members."""
        points = np.flatnonzero(np.diff(self.starts[: n_points + 1]))
        return points[np.argsort(self.members[self.starts[points]])]

    def nearest_rows(self, distances: Array, points: Array, k: int) -> tuple[Array, Array]:
        """The first k rows, from the first k points (or all of them)."""
        out, ids = np.empty((len(points), k)), np.empty((len(points), k), np.int64)
        expand(distances, points, self.starts, self.members, out, ids)
        return out, ids


def _hash_table(entries: int) -> Array:
    return np.full(1 << (2 * entries).bit_length(), -1, np.int32)


def find_duplicates(values: Array) -> Duplicates:
    """Sparse rows are told apart by their hashes."""
    values = row_hashes(values, 1)[:, None] if isinstance(values, SparseMatrix) else values
    point_of_row = np.empty(len(values), np.int64)
    _, n_points = number_points(as_rows(values), 1, _hash_table(len(values)), point_of_row)
    starts, members = np.zeros(n_points + 1, np.int64), np.empty_like(point_of_row)
    np.cumsum(np.bincount(point_of_row), out=starts[1:])
    list_members(point_of_row, starts.copy(), members)
    return Duplicates(point_of_row, starts, members)


def row_hashes(values: Array, threads: int) -> Array:
    if isinstance(values, SparseMatrix):
        of_values = row_hashes(np.column_stack([values.columns, values.values]), threads)
        return np.diff(np.append(np.uint64(0), np.cumsum(of_values))[values.starts])
    hashes = np.empty(len(values), np.int64)
    in_pieces(lambda a, b: hash_rows(as_rows(values[a:b]), hashes[a:b]), len(values), values.nbytes * 2e-10, threads)
    return hashes.view(np.uint64)


def has_many_duplicates(values: Array) -> bool:
    """Whether the average row has a twin or more: 4√n rows then hold about eight pairs."""
    root = math.isqrt(len(values))
    n_read, n_points = number_points(as_rows(values), max(2, root // 2), _hash_table(6 * root), _NO_ROWS)
    return n_read - n_points >= 6
