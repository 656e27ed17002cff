"""The block product: a few queries against a panel of rows, on integer codes, held in registers.

This is the only code that differs between CPUs. A 32-bit word holds four 8-bit or two 16-bit codes
of one point, and a panel interleaves the words of `PANEL` rows, so that each lane follows one row.

Between rounded points q and x, with `size` and `step` as `codes.py` stores them:

    Euclidean²  = size_q + size_x − 2·step_q·step_x·Σ q·x
    Manhattan   = size_q + size_x − 2·Σ min(q, x)             since |a − b| = a + b − 2·min(a, b)
    Chebyshev   = max |q − x|
    Minkowski   = (Σ |q − x|ᵖ)^(1/p), to within POWER_ERROR
    Hamming     = size_q + size_x − 2·Σ q∧x                   on bits, 32 to a word
    Jaccard     = Hamming / (Hamming + Σ q∧x)

Rows may also have 4-bit codes, two to a byte: the low half meets one word of an 8-bit query, the high half the next.

A row passes when that distance is at most reach_q + error_x.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from nearlab.search.kernels.lanes import F32, I8, I16, I32, I64, call, larger, pick, pointer, repeat

_FEATURES = set((get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(","))
_HOST = llvmlite.binding.get_host_cpu_name()
_AVX2 = "+avx2" in _FEATURES or config.CPU_NAME in ("haswell", "x86-64-v3")
LANES = 16 if "+avx512bw" in _FEATURES else 8 if _AVX2 else 4
_X86 = llvmlite.binding.get_process_triple().startswith("x86_64")
_ARM = llvmlite.binding.get_process_triple().startswith(("aarch64", "arm64"))
# LLVM lists no features on Apple's CPUs, which all have it.
_ARM_PRODUCT = _ARM and ("+dotprod" in _FEATURES or (config.CPU_NAME or _HOST).startswith("apple"))
HAS_BYTE_PRODUCT = _ARM_PRODUCT or ("+avx512vnni" if LANES == 16 else "+avxvnni") in _FEATURES
CODE_BYTES = 1 if HAS_BYTE_PRODUCT else 2  # the fewest bytes in a code that is multiplied

HEIGHT = 6  # queries in a tile
_VECTORS = 4 if LANES == 16 or _ARM else 2  # as many accumulators as the registers hold
PANEL = 64  # on every CPU, so that stored panels, and the answers that depend on their order, are the same

EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, HAMMING, JACCARD = range(6)
SIZE, STEP, REACH, BIAS = range(4)  # terms of a query; a row has the first three, with its error as REACH
NIBBLE = 0  # as an itemsize
_NARROW_WORDS = 4  # of nibbles, whose products fit 16-bit sums: 4 · 4 · 15 · 128 < 2¹⁵
UNSIGNED = -0x7F7F7F80 if HAS_BYTE_PRODUCT else 0  # flipping these bits turns a word of a query into a row's
POWER_ERROR = 1e-3
LARGEST_POWER = 12.0  # beyond it, powers of 16-bit differences leave float32

_INTS, _FLOATS = ir.VectorType(I32, LANES), ir.VectorType(F32, LANES)


def _filled(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _multiply_add(builder: Any, sums: Any, row: Any, query: Any) -> Any:
    """Add the products of each word's codes to its lane. 8-bit rows are unsigned, all else signed.

    Arm multiplies signed bytes, so there rows must be under 128.
    """
    if row.type.element == I8 and _ARM:
        return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", _INTS, sums, row, query)
    if row.type.element == I8:
        if llvmlite.binding.llvm_version_info < (22,):  # declared on words until then
            row, query = builder.bitcast(row, _INTS), builder.bitcast(query, _INTS)
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", _INTS, sums, row, query)
    if _X86:
        name = {16: "avx512.pmaddw.d.512", 8: "avx2.pmadd.wd", 4: "sse2.pmadd.wd"}[LANES]
        return builder.add(sums, call(builder, f"llvm.x86.{name}", _INTS, row, query))
    return portable_multiply_add(builder, sums, row, query)


def _nibble_product(builder: Any, sums: Any, row: Any, query: Any) -> Any:
    """As `_multiply_add`, where one side is at most 15. Without the byte product, each word holds two 16-bit sums."""
    codes, pairs = ir.VectorType(I8, 4 * LANES), ir.VectorType(I16, 2 * LANES)
    row, query = builder.bitcast(row, codes), builder.bitcast(query, codes)
    if HAS_BYTE_PRODUCT:
        return _multiply_add(builder, sums, row, query)
    if _X86 and LANES > 4:
        name = {16: "avx512.pmaddubs.w.512", 8: "avx2.pmadd.ub.sw"}[LANES]
        added = call(builder, f"llvm.x86.{name}", pairs, row, query)
    else:
        wide = ir.VectorType(I16, 4 * LANES)
        products = builder.mul(builder.zext(row, wide), builder.sext(query, wide))
        added = builder.add(*(pick(builder, products, range(start, 4 * LANES, 2)) for start in (0, 1)))
    return builder.bitcast(builder.add(builder.bitcast(sums, pairs), added), _INTS)


def _widen(builder: Any, sums: Any, narrow: Any) -> Any:
    pairs = ir.VectorType(I16, 2 * LANES)
    return _multiply_add(builder, sums, builder.bitcast(narrow, pairs), _filled(pairs, 1))


def portable_multiply_add(builder: Any, sums: Any, row: Any, query: Any) -> Any:
    wide = ir.VectorType(I32, 2 * LANES)
    products = builder.mul(builder.sext(row, wide), builder.sext(query, wide))
    even, odd = (pick(builder, products, range(start, 2 * LANES, 2)) for start in (0, 1))
    return builder.add(sums, builder.add(even, odd))


def _extreme(builder: Any, comparison: str, left: Any, right: Any) -> Any:
    return builder.select(builder.icmp_unsigned(comparison, left, right), left, right)


def _fused(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, left, right, addend)


def _polynomial(builder: Any, function: Any, domain: list[float], degree: int, x: Any) -> Any:
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain)
    highest, *others = (float(term) for term in series.convert(kind=np.polynomial.Polynomial).coef[::-1])
    value = _filled(_FLOATS, highest)
    for term in others:
        value = _fused(builder, value, x, _filled(_FLOATS, term))
    return value


def _power(builder: Any, x: Any, exponent: Any, shift: Any) -> Any:
    """2^(exponent·log₂x + shift), from the float's own exponent and a polynomial on its mantissa."""
    bits = builder.bitcast(x, _INTS)
    whole = builder.sitofp(builder.lshr(bits, _filled(_INTS, 23)), _FLOATS)
    mantissa = builder.or_(builder.and_(bits, _filled(_INTS, 0x7FFFFF)), _filled(_INTS, 0x3F800000))
    fraction = _polynomial(builder, lambda m: np.log2(m) - 127, [1, 2], 4, builder.bitcast(mantissa, _FLOATS))
    biased = _fused(builder, builder.fadd(whole, fraction), exponent, builder.fadd(shift, _filled(_FLOATS, 127)))
    biased = larger(builder, biased, _filled(_FLOATS, 1))
    floor = builder.fptosi(biased, _INTS)
    rest = _polynomial(builder, np.exp2, [0, 1], 3, builder.fsub(biased, builder.sitofp(floor, _FLOATS)))
    return builder.fmul(rest, builder.bitcast(builder.shl(floor, _filled(_INTS, 23)), _FLOATS))


def _split_words(builder: Any, words: Any, itemsize: int) -> list[Any]:
    """Each of a word's unsigned codes, as floats."""
    words, bits = builder.bitcast(words, _INTS), 8 * itemsize
    shifted = (builder.lshr(words, _filled(_INTS, shift)) for shift in range(0, 32, bits))
    return [builder.sitofp(builder.and_(part, _filled(_INTS, 2**bits - 1)), _FLOATS) for part in shifted]


def _is_centred(norm: int, itemsize: int) -> bool:
    """Whether the 128 is taken out of a row's codes before the product, so that the bias is not needed."""
    return _ARM and norm == EUCLIDEAN and itemsize == 1


def _accumulate(builder: Any, norm: int, itemsize: int, sums: Any, row: Any, query: Any, p: Any) -> Any:
    if itemsize == NIBBLE:
        return _nibble_product(builder, sums, row, query)
    if norm in (HAMMING, JACCARD):
        return builder.add(sums, call(builder, f"llvm.ctpop.v{LANES}i32", _INTS, builder.and_(row, query)))
    codes = ir.VectorType(I8 if itemsize == 1 else I16, 4 * LANES // itemsize)
    row, query = builder.bitcast(row, codes), builder.bitcast(query, codes)
    if norm == EUCLIDEAN:
        return _multiply_add(
            builder, sums, builder.xor(row, _filled(codes, -128)) if _is_centred(norm, itemsize) else row, query
        )
    low = _extreme(builder, "<", row, query)
    if norm == MANHATTAN and itemsize == 1 and not HAS_BYTE_PRODUCT:
        return _widen(builder, sums, _nibble_product(builder, _filled(_INTS, 0), low, _filled(codes, 1)))
    if norm == MANHATTAN and itemsize == 1 and _ARM:
        return call(builder, "llvm.aarch64.neon.udot.v4i32.v16i8", _INTS, sums, low, _filled(codes, 1))
    if norm == MANHATTAN:
        return _multiply_add(builder, sums, low, _filled(codes, 1))
    gap = builder.sub(_extreme(builder, ">", row, query), low)
    if norm == CHEBYSHEV:
        return builder.bitcast(_extreme(builder, ">", builder.bitcast(sums, codes), gap), _INTS)
    powers = builder.bitcast(sums, _FLOATS)
    for part in _split_words(builder, gap, itemsize):  # in units of 2⁸, which centres them in float32's range
        powers = builder.fadd(powers, _power(builder, part, p, builder.fmul(p, _filled(_FLOATS, -8))))
    return builder.bitcast(powers, _INTS)


def _distance(builder: Any, norm: int, itemsize: int, sums: Any, row: list[Any], query: list[Any], p: Any) -> Any:
    if norm == MINKOWSKI:
        root = builder.fdiv(_filled(_FLOATS, 1), p)
        return _power(builder, builder.bitcast(sums, _FLOATS), root, _filled(_FLOATS, 8))
    if norm == CHEBYSHEV:
        peak, *others = _split_words(builder, sums, itemsize)
        for part in others:
            peak = larger(builder, peak, part)
        return peak
    products = builder.fmul(builder.sitofp(sums, _FLOATS), row[STEP])
    twice = builder.fmul(query[STEP], _filled(_FLOATS, -2))
    distance = _fused(builder, products, twice, builder.fadd(row[SIZE], query[SIZE]))
    if norm == JACCARD:
        return builder.fdiv(distance, larger(builder, builder.fadd(distance, products), _filled(_FLOATS, 1)))
    return distance


def _emit_strip(builder: Any, norm: int, itemsize: int, height: int, operands: list[Any]) -> list[Any]:
    """As many of a panel's rows as the registers hold. Returns each query's mask."""
    query_words, query_terms, row_words, row_terms, distances, n_words, p = operands
    p = repeat(builder, p, LANES)

    def of_query(data: Any, position: Any) -> Any:
        return repeat(builder, builder.load(builder.gep(data, [position])), LANES)

    def of_rows(data: Any, line: Any, vector: int) -> Any:
        position = builder.add(builder.mul(line, I64(PANEL)), I64(vector * LANES))
        return builder.load(pointer(builder, data, data.type.pointee, position, LANES), align=4)

    sums = []
    for query in range(height):
        bias = builder.bitcast(of_query(query_terms, I64(4 * query + BIAS)), _INTS)
        bias = _filled(_INTS, 0) if _is_centred(norm, itemsize) else bias
        sums.append([cgutils.alloca_once_value(builder, bias) for _ in range(_VECTORS)])
    halves = 2 if itemsize == NIBBLE else 1
    n_stored = builder.udiv(n_words, I64(halves))

    def add_words(cells: list[list[Any]], start: Any, stop: Any) -> None:
        with cgutils.for_range(builder, stop, start) as loop:
            stored = [of_rows(row_words, loop.index, vector) for vector in range(_VECTORS)]
            for half in range(halves):
                rows, position = stored, builder.add(builder.mul(loop.index, I64(halves)), I64(half))
                if itemsize == NIBBLE:
                    shifted = (builder.lshr(row, _filled(_INTS, 4 * half)) for row in stored)
                    rows = [builder.and_(row, _filled(_INTS, 0x0F0F0F0F)) for row in shifted]
                for query in range(height):
                    word = of_query(query_words, builder.add(builder.mul(n_words, I64(query)), position))
                    for row, cell in zip(rows, cells[query], strict=True):
                        builder.store(_accumulate(builder, norm, itemsize, builder.load(cell), row, word, p), cell)

    if itemsize == NIBBLE and not HAS_BYTE_PRODUCT:
        with cgutils.for_range_slice(builder, I64(0), n_stored, I64(_NARROW_WORDS)) as (start, _):
            narrow = [[cgutils.alloca_once_value(builder, _filled(_INTS, 0)) for _ in cells] for cells in sums]
            add_words(narrow, start, _extreme(builder, "<", builder.add(start, I64(_NARROW_WORDS)), n_stored))
            for cell, part in zip(chain(*sums), chain(*narrow), strict=True):
                builder.store(_widen(builder, builder.load(cell), builder.load(part)), cell)
    else:
        add_words(sums, I64(0), n_stored)

    masks = []
    for query in range(height):
        terms, mask = [of_query(query_terms, I64(4 * query + term)) for term in (SIZE, STEP, REACH)], I64(0)
        for vector, cell in enumerate(sums[query]):
            row = [of_rows(row_terms, I64(term), vector) for term in (SIZE, STEP, REACH)]
            distance = _distance(builder, norm, itemsize, builder.load(cell), row, terms, p)
            target = pointer(builder, distances, F32, I64(query * PANEL + vector * LANES), LANES)
            builder.store(distance, target, align=4)
            reach = builder.fadd(terms[REACH], row[REACH])
            reach = builder.fmul(reach, reach) if norm == EUCLIDEAN else reach
            passed = builder.bitcast(builder.fcmp_ordered("<=", distance, reach), ir.IntType(LANES))
            mask = builder.or_(mask, builder.shl(builder.zext(passed, I64), I64(vector * LANES)))
        masks.append(mask)
    return masks


def _emit_tile(builder: Any, norm: int, itemsize: int, height: int, operands: list[Any]) -> Any:
    query_words, query_terms, *by_row, masks, n_words, p = operands
    cells = [cgutils.alloca_once_value(builder, I64(0)) for _ in range(height)]
    with cgutils.for_range_slice(builder, I64(0), I64(PANEL), I64(LANES * _VECTORS)) as (first, _):
        strip = [query_words, query_terms, *(builder.gep(data, [first]) for data in by_row), n_words, p]
        for cell, mask in zip(cells, _emit_strip(builder, norm, itemsize, height, strip), strict=True):
            builder.store(builder.or_(builder.load(cell), builder.shl(mask, first)), cell)
    hit_queries = I64(0)
    for query, mask in enumerate(map(builder.load, cells)):
        builder.store(mask, builder.gep(masks, [I64(query)]))
        hit = builder.zext(builder.icmp_unsigned("!=", mask, I64(0)), I64)
        hit_queries = builder.or_(hit_queries, builder.shl(hit, I64(query)))
    return hit_queries


@intrinsic
def code_product(_: Any, row: Any, query: Any, n_words: Any, bias: Any) -> Any:
    """Σ q·x for one pair of signed codes, which fill whole registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = [
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip((row, query), arguments, strict=False)
        ]
        sums = cgutils.alloca_once_value(builder, _filled(_INTS, 0))
        with cgutils.for_range_slice(builder, I64(0), arguments[2], I64(LANES)) as (word, _):
            own, other = (builder.load(pointer(builder, each, I32, word, LANES), align=4) for each in data)
            own = builder.xor(own, _filled(_INTS, UNSIGNED))
            builder.store(_accumulate(builder, EUCLIDEAN, CODE_BYTES, builder.load(sums), own, other, None), sums)
        product = call(builder, f"llvm.vector.reduce.add.v{LANES}i32", I32, builder.load(sums))
        return product if _is_centred(EUCLIDEAN, CODE_BYTES) else builder.add(product, arguments[3])

    return types.int32(row, query, types.int64, types.int32), generate


def has_product(norm: int, itemsize: int) -> bool:
    if norm in (HAMMING, JACCARD):
        return itemsize == 1
    return itemsize == 2 or norm in (MANHATTAN, CHEBYSHEV) or (HAS_BYTE_PRODUCT and norm == EUCLIDEAN)


def tallest_tile(norm: int) -> int:
    return 1 if norm == MINKOWSKI else HEIGHT  # the polynomials need the registers


def tile_for(variants: Iterable[tuple[int, int, int]]) -> Any:
    """A `compare_tile` that holds only the given (norm, itemsize, height), since each takes time to compile."""
    wanted_variants = sorted(variants)

    @intrinsic
    def compare_tile(_: Any, shape: Any, arrays: Any, p: Any) -> Any:
        """Compare `height` queries with a panel, and return a bit for each query that a row passed.

        `shape` is (norm, itemsize, height, words in a query). `arrays` holds the words and terms of the
        queries, those of the panel, and two outputs: (height, PANEL) distances, and a mask for each query.
        """

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            *wanted, n_words = cgutils.unpack_tuple(builder, arguments[0])
            pairs = zip(arrays, cgutils.unpack_tuple(builder, arguments[1]), strict=True)
            operands = [context.make_array(kind)(context, builder, array).data for kind, array in pairs]
            key = builder.add(builder.mul(wanted[0], I64(64)), builder.add(builder.mul(wanted[1], I64(16)), wanted[2]))
            result, done = cgutils.alloca_once_value(builder, I64(0)), builder.append_basic_block()
            switch = builder.switch(key, done)
            for norm, itemsize, height in wanted_variants:
                builder.position_at_end(builder.append_basic_block())
                switch.add_case(I64(64 * norm + 16 * itemsize + height), builder.block)
                builder.store(_emit_tile(builder, norm, itemsize, height, [*operands, n_words, arguments[2]]), result)
                builder.branch(done)
            builder.position_at_end(done)
            return builder.load(result)

        return types.int64(types.UniTuple(types.int64, 4), arrays, types.float32), generate

    return compare_tile


VARIANTS = {
    (norm, itemsize, height)
    for norm in (EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI)
    for itemsize in (1, 2)
    for height in (1, tallest_tile(norm))
    if has_product(norm, itemsize)
}
BIT_VARIANTS = {(norm, 1, height) for norm in (HAMMING, JACCARD) for height in (1, HEIGHT)}
compare_tile = tile_for(VARIANTS)
