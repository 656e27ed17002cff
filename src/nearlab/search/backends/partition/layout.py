"""Packing the partitions' rows into panels."""

from typing import NamedTuple

import numpy as np

from nearlab.search.arrays import aligned, padded
from nearlab.search.backends.partition.axes import LOST_SHARE
from nearlab.search.backends.partition.membership import Membership
from nearlab.search.backends.partition.records import (
    BUCKETS,
    BY_LOSS,
    BY_QUERY_CODES,
    BY_ROW_CODES,
    FIXED,
    Partitions,
)
from nearlab.search.kernels import tile
from nearlab.search.kernels.codes import Coding, Panels
from nearlab.search.kernels.reduce import Reducer
from nearlab.search.reduction import euclidean_coding, plain_space, reduced
from nearlab.search.scan import choose_coding, code_sizes, encoded_panels
from nearlab.search.space import Space
from nearlab.search.sparse_matrix import spans
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

_NIBBLE_STEP = 0.335  # in deviations: the best for sixteen even levels of a normal value
_BLOCK_PANELS = 2048 // tile.PANEL
_CODING_SAMPLE = 4096


class Centres(NamedTuple):
    vectors: Array
    spreads: Array  # the mean distance of each one's own rows from it, squared under the 2-norm
    handicaps: Array  # what routing adds to the distance from each


class Packed(NamedTuple):
    """Each partition's entries, in whole panels."""

    words: Array
    terms: Array
    members: Array  # (panels, PANEL, 2)
    sizes: Array
    errors: Array  # (2, partitions) summed over the entries: the squared error of rounding, and the lost squared length


def _starts(sizes: Array) -> Array:
    """Each partition's first panel, and the number of panels."""
    return np.append(0, np.cumsum(-(-sizes // tile.PANEL)))


def _blank(terms: Array, is_blank: Array) -> None:
    """Padding never passes."""
    terms[:, tile.REACH] = np.where(is_blank, np.nan, 0).reshape(len(terms), -1)
    terms[:, tile.SIZE][is_blank.reshape(len(terms), -1)] = 1e30


def _pack_residuals(vectors: Array, lost: Array, centres: Array, words: Array, terms: Array) -> Array:
    """Write whole panels of 4-bit codes, and return each row's squared error along one direction."""
    residuals, dims = vectors - centres, vectors.shape[1]
    squares = np.einsum("ij,ij->i", residuals, residuals)
    levels = residuals / np.maximum(_NIBBLE_STEP * np.sqrt(squares / dims), 1e-18)[:, None]
    levels = np.clip(np.floor(levels, out=levels), -8, 7, out=levels)
    codes = (levels + 8).astype(np.uint8).view(np.uint32)
    levels += 0.5
    # With this step, the coded residual's error is at right angles to the true one, and so biases no distance.
    step = squares / np.maximum(np.einsum("ij,ij->i", levels, residuals), 1e-30)
    size = squares + 2 * step * np.einsum("ij,ij->i", levels, centres, dtype=np.float64) + LOST_SHARE * lost
    words[:] = (codes[:, ::2] | codes[:, 1::2] << 4).view(np.int32).reshape(len(words), tile.PANEL, -1).swapaxes(1, 2)
    terms[:, tile.SIZE], terms[:, tile.STEP] = size.reshape(len(words), -1), step.reshape(len(words), -1)
    return np.maximum(step**2 * np.einsum("ij,ij->i", levels, levels) - squares, 0) / dims


def coding_for(space: Space, reducer: Reducer, threads: int) -> Coding | None:
    """Under other norms than the 2-norm, all rows share one grid, which a sample places."""
    if space.tile_norm == tile.EUCLIDEAN:
        return None
    sample = np.ascontiguousarray(space.points[:: 1 + len(space) // _CODING_SAMPLE])
    plain = plain_space(reduced(space, reducer, sample, False, threads)[0], space.geometry.p)
    return choose_coding(plain, code_sizes(plain)[0])


def _centre_panels(centres: Array, coding: Coding) -> tuple[Panels, Array]:
    """Their panels, padded to whole buckets, and the centres as their codes have them."""
    filled = np.resize(centres, (-(-len(centres) // BUCKETS) * BUCKETS, centres.shape[1]))
    panels = encoded_panels(plain_space(filled, coding.p), coding, 1)
    if coding.norm != tile.EUCLIDEAN:
        return panels, centres
    words = np.ascontiguousarray(panels.words.swapaxes(1, 2)).reshape(len(filled), -1)
    codes = words.view(np.uint8) - np.float32(128) if coding.itemsize == 1 else words.view(np.int16)
    return panels, (codes * panels.terms[:, tile.STEP].reshape(-1, 1))[: len(centres)]


class Layout:
    """How rows are coded around given centres."""

    def __init__(self, reducer: Reducer, centres: Centres, lost_noise: float, grid: Coding | None) -> None:
        self.reducer, self.centres, self.lost_noise, self.grid = reducer, centres, lost_noise, grid
        origin = np.zeros(padded(reducer.dims))
        self._coding = grid or euclidean_coding(origin, 1.0, reducer.coding.top)
        self._row_coding = grid or euclidean_coding(origin, 1.0, 127.0)._replace(itemsize=1)
        self._centre_panels = _centre_panels(centres.vectors, self._coding)[0]
        # A centre's size has its handicap, which its rows' sizes take out again.
        self._centre_panels.terms[:, tile.SIZE] += np.resize(
            centres.handicaps, (len(self._centre_panels.terms), tile.PANEL)
        )

    def _encode(self, space: Space, points: Array, partitions: Array, threads: int) -> tuple[Array, Array, Array]:
        """Words, terms and the two errors of entries that fill whole panels."""
        n_panels, dims, grid = len(points) // tile.PANEL, self.reducer.dims, self.grid
        n_words = -(-dims * grid.itemsize // 4) if grid else dims // 8
        words, terms = (
            aligned((n_panels, n_words, tile.PANEL), np.int32),
            aligned((n_panels, 3, tile.PANEL), np.float32),
        )
        errors, centres = np.zeros((2, len(points))), _centre_panels(self.centres.vectors, self._coding)[1]

        def encode(start: int, stop: int) -> None:
            for base in range(start, stop, _BLOCK_PANELS):
                panels = slice(base, min(base + _BLOCK_PANELS, stop))
                rows = slice(panels.start * tile.PANEL, panels.stop * tile.PANEL)
                vectors, lost = reduced(space, self.reducer, space.points, False, 1, points[rows])
                if grid:
                    words[panels], terms[panels] = encoded_panels(plain_space(vectors, grid.p), grid, 1)[:2]
                else:
                    own = centres[partitions[rows]]
                    errors[:, rows] = _pack_residuals(vectors, lost, own, words[panels], terms[panels]), lost

        in_pieces(encode, n_panels, len(points) * (dims + space.geometry.dims) * 5e-9, threads)
        terms[:, tile.SIZE] -= self.centres.handicaps[partitions].reshape(n_panels, -1)
        return words, terms, errors

    def pack(self, space: Space, membership: Membership, threads: int) -> Packed:
        sizes, starts = membership.sizes, _starts(membership.sizes) * tile.PANEL
        partitions, places = np.repeat(np.arange(len(sizes)), np.diff(starts)), spans(starts[:-1], sizes)
        members, is_blank = np.zeros((starts[-1], 2), np.int32), np.ones(starts[-1], bool)
        members[places], is_blank[places] = membership.members, False
        words, terms, errors = self._encode(space, members[:, 0], partitions, threads)
        _blank(terms, is_blank)
        sums = np.array([np.bincount(partitions[places], each[places], len(sizes)) for each in errors])
        return Packed(words, terms, members.reshape(len(words), tile.PANEL, 2), sizes, sums)

    def extend(self, old: Packed, space: Space, new: Membership, threads: int) -> Packed:
        """The old panels are copied, and the new entries go after each partition's own."""
        sizes, n_new = old.sizes + new.sizes, len(new.members)
        starts, filled = _starts(sizes), -(-n_new // tile.PANEL) * tile.PANEL
        partitions = np.resize(new.partitions, filled)
        added = self._encode(space, np.resize(new.members[:, 0], filled), partitions, threads)
        old_starts, owners = _starts(old.sizes), np.repeat(np.arange(len(sizes)), np.diff(starts))
        sources = np.arange(starts[-1]) + (old_starts - starts)[owners]  # a new panel starts as a copy of any other
        words, terms, members = (
            part.take(sources, 0, aligned((starts[-1], *part.shape[1:]), part.dtype), "clip") for part in old[:3]
        )
        panel, lane = np.divmod(spans(starts[:-1] * tile.PANEL + old.sizes, new.sizes), tile.PANEL)
        for target, source in (words, added[0]), (terms, added[1]):
            target[panel, :, lane] = source.swapaxes(1, 2).reshape(filled, -1)[:n_new]
        members[panel, lane] = new.members
        is_blank = np.ones(len(words) * tile.PANEL, bool)
        is_blank[spans(starts[:-1] * tile.PANEL, sizes)] = False
        _blank(terms, is_blank)
        sums = [np.bincount(partitions[:n_new], each[:n_new], len(sizes)) for each in added[2]]
        return Packed(words, terms, members, sizes, old.errors + sums)

    def partitions(self, packed: Packed) -> Partitions:
        (vectors, spreads, handicaps), dims, coding = self.centres, self.reducer.dims, self._coding
        noise = np.zeros((len(vectors), 4))
        if self.grid:
            noise[:, BY_QUERY_CODES] = 4 * dims ** (-2 / max(coding.p, 2))
        else:  # errors point anywhere, so 1/dims of each square lies along what it is multiplied with
            rounding, loss = packed.errors / np.maximum(packed.sizes, 1)
            noise[:, BY_ROW_CODES], noise[:, BY_QUERY_CODES] = 4 * rounding, 4 * spreads / dims
            noise[:, BY_LOSS], noise[:, FIXED] = self.lost_noise * loss / 2, self.lost_noise * loss**2 / 2
        return Partitions(
            plain_space(vectors[:1], coding.p).geometry,
            coding,
            self._row_coding,
            self._centre_panels,
            Panels(packed.words, packed.terms, np.empty((0, 0)), np.empty(0, np.int64)),
            packed.members,
            _starts(packed.sizes),
            packed.sizes,
            (spreads + handicaps) / coding.unit ** (1 if self.grid else 2),
            noise,
        )
