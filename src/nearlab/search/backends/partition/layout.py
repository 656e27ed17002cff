"""Packing the partitions' rows into panels."""

from typing import NamedTuple

import numpy as np

from nearlab.search.arrays import aligned, padded
from nearlab.search.backends.partition.clustering import Clustering, Homes
from nearlab.search.backends.partition.records import (
    BUCKETS,
    BY_LOSS,
    BY_QUERY_CODES,
    BY_ROW_CODES,
    FIXED,
    Partitions,
)
from nearlab.search.backends.partition.reduce_kernels import Reducer
from nearlab.search.backends.partition.reduction import (
    LOST_SHARE,
    euclidean_coding,
    plain_space,
    reduced,
)
from nearlab.search.kernels import tile
from nearlab.search.kernels.codes import Coding, Panels
from nearlab.search.scan import choose_coding, code_sizes, encoded_panels
from nearlab.search.space import Space
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

_NIBBLE_STEP = 0.335  # in deviations: the best for sixteen even levels of a normal value
_BLOCK_PANELS = 2048 // tile.PANEL
_CODING_SAMPLE = 4096


class Membership(NamedTuple):
    sizes: Array  # of each partition
    members: Array  # (entries, 2) int32, partition by partition: a point, and its other partition or else this one
    spreads: Array  # of each partition: the mean distance of its own rows from its centre, squared under the 2-norm
    handicaps: Array  # what routing adds to the distance from each centre

    def homes(self, points: Array) -> Array:
        """The two partitions of each of these points."""
        homes = np.empty((len(self.members), 2), np.int32)
        homes[self.members[:, 0], 0] = np.repeat(np.arange(len(self.sizes)), self.sizes)
        homes[self.members[:, 0], 1] = self.members[:, 1]
        return homes[points]


def choose_members(homes: Homes, clustering: Clustering) -> Membership:
    """Whole panels are scanned. So copies fill a partition's last, or are dropped where it would be nearly empty."""
    first, second, everyone = homes.first, homes.second, np.arange(len(homes.first))
    n_partitions, copies_all = len(clustering.centres), clustering.copies_all
    own = np.bincount(first, minlength=n_partitions)
    offered = np.bincount(second, minlength=n_partitions) * (n_partitions > 1)
    panels = np.maximum(-(-own // tile.PANEL), np.rint((own + offered) / tile.PANEL - 0.1) * copies_all)
    order = np.lexsort((homes.second_cost, second))
    place = np.empty_like(everyone)
    place[order] = everyone - np.searchsorted(second[order], second[order])
    is_copied = (place < (panels * tile.PANEL - own)[second]) & (second != first)
    partitions = np.concatenate([first, second[is_copied]])
    entries = np.concatenate(
        [[everyone, np.where(is_copied, second, first)], [everyone[is_copied], first[is_copied]]], 1
    )
    members = np.ascontiguousarray(entries.T[np.argsort(partitions, kind="stable")], np.int32)
    sizes, spreads = np.bincount(partitions, minlength=n_partitions), homes.spreads(n_partitions)
    return Membership(sizes, members, spreads, homes.handicaps(n_partitions, clustering.spread_share))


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


def _codings(space: Space, reducer: Reducer, threads: int) -> tuple[Coding, Coding]:
    """For meeting the centres, and the rows."""
    if space.tile_norm == tile.EUCLIDEAN:
        origin = np.zeros(padded(reducer.dims))
        return euclidean_coding(origin, 1.0, reducer.coding.top), euclidean_coding(origin, 1.0, 127.0)._replace(
            itemsize=1
        )
    sample = np.ascontiguousarray(space.points[:: 1 + len(space) // _CODING_SAMPLE])
    plain = plain_space(reduced(space, reducer, sample, False, threads)[0], space.geometry.p)
    return (choose_coding(plain, code_sizes(plain)[0]),) * 2


def _centre_panels(centres: Array, coding: Coding) -> tuple[Panels, Array]:
    """Their panels, padded to whole buckets, and the centres as their codes have them."""
    filled = np.resize(centres, (-(-len(centres) // BUCKETS) * BUCKETS, centres.shape[1]))
    panels = encoded_panels(plain_space(filled, coding.p), coding, 1)
    if coding.norm != tile.EUCLIDEAN:
        return panels, centres
    words = np.ascontiguousarray(panels.words.swapaxes(1, 2)).reshape(len(filled), -1)
    codes = words.view(np.uint8) - np.float32(128) if coding.itemsize == 1 else words.view(np.int16)
    return panels, (codes * panels.terms[:, tile.STEP].reshape(-1, 1))[: len(centres)]


def lay_out(
    space: Space, reducer: Reducer, centres: Array, membership: Membership, lost_noise: float, threads: int
) -> Partitions:
    (coding, row_coding), dims, sizes = _codings(space, reducer, threads), reducer.dims, membership.sizes
    centre_panels, centres = _centre_panels(centres, coding)
    starts = np.concatenate([[0], np.cumsum(-(-sizes // tile.PANEL))])
    n_panels, is_residual = int(starts[-1]), coding.norm == tile.EUCLIDEAN
    partition_of = np.repeat(np.arange(len(sizes)), np.diff(starts) * tile.PANEL)
    is_row = np.arange(len(partition_of)) - starts[partition_of] * tile.PANEL < sizes[partition_of]
    members = np.zeros((len(partition_of), 2), np.int32)
    members[is_row] = membership.members
    n_words = dims // 8 if is_residual else -(-dims * coding.itemsize // 4)
    words, terms = aligned((n_panels, n_words, tile.PANEL), np.int32), aligned((n_panels, 3, tile.PANEL), np.float32)
    squared_errors, losses = np.zeros((2, len(partition_of)))

    def encode(start: int, stop: int) -> None:
        for base in range(start, stop, _BLOCK_PANELS):
            panels = slice(base, min(base + _BLOCK_PANELS, stop))
            rows = slice(panels.start * tile.PANEL, panels.stop * tile.PANEL)
            vectors, lost = reduced(space, reducer, space.points, False, 1, members[rows, 0])
            if is_residual:
                own, losses[rows] = centres[partition_of[rows]], lost
                squared_errors[rows] = _pack_residuals(vectors, lost, own, words[panels], terms[panels])
            else:
                words[panels], terms[panels] = encoded_panels(plain_space(vectors, coding.p), coding, 1)[:2]

    in_pieces(encode, n_panels, n_panels * tile.PANEL * (dims + space.geometry.dims) * 5e-9, threads)
    terms[:, tile.REACH] = np.where(is_row, 0, np.nan).reshape(n_panels, -1)  # padding never passes
    # A centre's size has its handicap, which its rows' sizes take out again.
    handicaps = np.resize(membership.handicaps, (len(centre_panels.terms), tile.PANEL))
    centre_panels.terms[:, tile.SIZE] += handicaps
    terms[:, tile.SIZE] -= membership.handicaps[partition_of].reshape(n_panels, -1)
    terms[:, tile.SIZE][~is_row.reshape(n_panels, -1)] = 1e30
    noise = np.zeros((len(sizes), 4))
    if is_residual:  # errors point anywhere, so 1/dims of each square lies along what it is multiplied with
        rounding, loss = (
            np.bincount(partition_of, row * is_row, len(sizes)) / np.maximum(sizes, 1)
            for row in (squared_errors, losses)
        )
        noise[:, BY_ROW_CODES], noise[:, BY_QUERY_CODES] = 4 * rounding, 4 * membership.spreads / dims
        noise[:, BY_LOSS], noise[:, FIXED] = lost_noise * loss / 2, lost_noise * loss**2 / 2
    else:
        noise[:, BY_QUERY_CODES] = 4 * dims ** (-2 / max(coding.p, 2))
    return Partitions(
        plain_space(centres, coding.p).geometry,
        coding,
        row_coding,
        centre_panels,
        Panels(words, terms, np.empty((0, 0)), np.empty(0, np.int64)),
        members.reshape(n_panels, tile.PANEL, 2),
        starts,
        sizes,
        (membership.spreads + membership.handicaps) / coding.unit ** (2 if is_residual else 1),
        noise,
    )
