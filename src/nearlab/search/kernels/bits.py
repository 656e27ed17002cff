"""Rows of packed bits. They are their own codes, so the tile counts exactly, and only its float32 rounds."""

import numpy as np

from nearlab.search.kernels.codes import Coding, encode
from nearlab.search.kernels.distance import HAMMING, Geometry, Rows, fetch, measure
from nearlab.search.kernels.jit import variant_of
from nearlab.search.kernels.lanes import count_bits, load_word
from nearlab.search.kernels.scan import compare
from nearlab.search.kernels.tile import BIT_VARIANTS, tile_for
from nearlab.typing import Array

WORD_BYTES = 8  # a row is padded to whole words
_compare_bits = tile_for(BIT_VARIANTS)


class BitGeometry(Geometry):
    __slots__ = ()


@variant_of(measure, BitGeometry)
def _measure(
    geometry: Geometry, rows: Rows, queries: Rows, query: int, ids: Array, count: int, out: Array, scratch: Array
) -> float:
    for place in range(count):
        fetch(rows, ids[place])
    for place in range(count):
        differing = either = 0
        for byte in range(0, rows.dims, WORD_BYTES):
            own, other = (
                load_word(rows.data, ids[place] * rows.dims + byte),
                load_word(queries.data, query * rows.dims + byte),
            )
            differing, either = differing + count_bits(own ^ other), either + count_bits(own | other)
        out[place] = differing / (geometry.scale if geometry.kind == HAMMING else max(either, 1))
    return 0.0


@variant_of(encode, BitGeometry)
def _encode(
    geometry: Geometry, coding: Coding, rows: Rows, row: int, is_query: bool, signed: bool, words: Array, scratch: Array
) -> tuple[float, float, float, float, float]:
    size = 0
    for place in range(rows.dims // WORD_BYTES):
        word = load_word(rows.data, row * rows.dims + place * WORD_BYTES)
        words[2 * place], words[2 * place + 1], size = np.int32(word), np.int32(word >> 32), size + count_bits(word)
    return float(size), 1.0, 1e-6 + (2.5e-7 * size if geometry.kind == HAMMING else 0.0), 0.0, 0.0


@variant_of(compare, BitGeometry)
def _compare(geometry: Geometry, shape: tuple[int, ...], arrays: tuple[Array, ...], p: float) -> int:
    return _compare_bits(shape, arrays, p)
