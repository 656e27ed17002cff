"""Sixteen float64 lanes as a Numba value, with `+`, `-`, `*` and `abs`.

LLVM maps them onto whatever registers the CPU has. The order of every sum is fixed here, so a
result is the same in every kernel. Positions are flat, and loads and stores are not bounds-checked:
buffers that kernels read in whole steps are padded by `WIDTH`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16
Lanes = Any

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
_VECTOR = ir.VectorType(F64, WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_LANES = _LanesType()


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call to an LLVM intrinsic."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def pick(builder: Any, vector: Any, positions: Any) -> Any:
    """Emit a vector of the given lanes of `vector`."""
    mask = list(positions)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(I32, len(mask)), mask))


def repeat(builder: Any, scalar: Any, count: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
    return pick(builder, single, [0] * count)


def pointer(builder: Any, data: Any, element: Any, position: Any, count: int) -> Any:
    """Emit a pointer to `count` values of type `element`, from `position` of `data`."""
    first = builder.gep(builder.bitcast(data, element.as_pointer()), [position])
    return builder.bitcast(first, ir.VectorType(element, count).as_pointer())


def larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _first_lanes(builder: Any, count: Any) -> Any:
    positions = ir.Constant(ir.VectorType(I32, WIDTH), list(range(WIDTH)))
    return builder.icmp_signed("<", positions, repeat(builder, builder.trunc(count, I32), WIDTH))


def _widen(builder: Any, vector: Any) -> Any:
    if vector.type == _VECTOR:
        return vector
    return (builder.fpext if vector.type.element == F32 else builder.uitofp)(vector, _VECTOR)


def _fold(builder: Any, vector: Any, combine: Callable[..., Any]) -> Any:
    while (half := vector.type.count // 2) > 0:
        low, high = pick(builder, vector, range(half)), pick(builder, vector, range(half, 2 * half))
        vector = combine(builder, low, high)
    return builder.extract_element(vector, I32(0))


def _operation(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function for kernels. A `None` parameter takes any array's data."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data if wanted is None else value
                for wanted, kind, value in zip(parameters, signature.args, arguments, strict=True)
            ]
            emitted = emit(builder, *values)
            return context.get_dummy_value() if result is types.none else emitted

        def typer(*given: Any) -> Any:
            return result(*(wanted or kind for wanted, kind in zip(parameters, given, strict=True))), generate

        # Numba reads the number of arguments from the typing function's own signature.
        by_arity = [
            lambda _, a: typer(a),
            lambda _, a, b: typer(a, b),
            lambda _, a, b, c: typer(a, b, c),
            lambda _, a, b, c, d: typer(a, b, c, d),
        ]
        return intrinsic(by_arity[len(parameters) - 1])

    return define


def _define_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda _: lambda left, right: _LANES if left == right == _LANES else None)
    lower_builtin(function, _LANES, _LANES)(lambda _, builder, __, pair: getattr(builder, instruction)(*pair))


for _function, _instruction in [(operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")]:
    _define_operator(_function, _instruction)
type_callable(abs)(lambda _: lambda value: _LANES if value == _LANES else None)
lower_builtin(abs, _LANES)(lambda _, builder, __, values: call(builder, "llvm.fabs.v16f64", _VECTOR, *values))

maximum = _operation(_LANES, _LANES, _LANES)(larger)
minimum = _operation(_LANES, _LANES, _LANES)(_smaller)


@_operation(_LANES, types.float64)
def splat(builder: Any, value: Any) -> Any:
    return repeat(builder, value, WIDTH)


@_operation(_LANES, _LANES, _LANES, _LANES)
def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return call(builder, "llvm.fmuladd.v16f64", _VECTOR, left, right, addend)


@_operation(_LANES, None, types.int64)
def load(builder: Any, data: Any, position: Any) -> Any:
    """Sixteen values of a float or non-negative integer array."""
    return _widen(builder, builder.load(pointer(builder, data, data.type.pointee, position, WIDTH), align=1))


@_operation(types.none, None, types.int64, _LANES)
def store(builder: Any, data: Any, position: Any, lanes: Any) -> None:
    builder.store(lanes, pointer(builder, data, F64, position, WIDTH), align=1)


@_operation(_LANES, None, types.int64, types.int64, types.int64)
def load_stored(builder: Any, data: Any, itemsize: Any, position: Any, remaining: Any) -> Any:
    """Up to `remaining` uint8, float32 or float64 values, told apart by `itemsize`, then zeros.

    Choosing the type at run time lets one compiled kernel serve all three.
    """
    result = cgutils.alloca_once(builder, _VECTOR)
    for size, element, suffix in [(1, I8, "i8"), (4, F32, "f32"), (8, F64, "f64")]:
        with builder.if_then(builder.icmp_signed("==", itemsize, I64(size))):
            source = pointer(builder, data, element, position, WIDTH)
            with builder.if_else(builder.icmp_signed(">=", remaining, I64(WIDTH))) as (whole, partial):
                with whole:
                    builder.store(_widen(builder, builder.load(source, align=1)), result)
                with partial:
                    zeros = ir.Constant(ir.VectorType(element, WIDTH), None)
                    arguments = source, I32(1), _first_lanes(builder, remaining), zeros
                    tail = call(builder, f"llvm.masked.load.v16{suffix}.p0", zeros.type, *arguments)
                    builder.store(_widen(builder, tail), result)
    return builder.load(result)


@_operation(types.none, None, types.int64, types.int64, _LANES)
def store_codes(builder: Any, data: Any, itemsize: Any, position: Any, lanes: Any) -> None:
    """Store whole numbers as 1-byte or 2-byte integers."""
    whole = builder.fptosi(lanes, ir.VectorType(I32, WIDTH))
    for size, element in [(1, I8), (2, I16)]:
        with builder.if_then(builder.icmp_signed("==", itemsize, I64(size))):
            codes = builder.trunc(whole, ir.VectorType(element, WIDTH))
            builder.store(codes, pointer(builder, data, element, position, WIDTH), align=1)


@_operation(_LANES, _LANES)
def rounded(builder: Any, lanes: Any) -> Any:
    # Adding 1.5·2⁵² pushes the fraction out of a float64, on CPUs without a rounding instruction too.
    shift = ir.Constant(_VECTOR, [1.5 * 2.0**52] * WIDTH)
    return builder.fsub(builder.fadd(lanes, shift), shift)


@_operation(_LANES, _LANES, types.int64, _LANES)
def first(builder: Any, lanes: Any, count: Any, filler: Any) -> Any:
    """The first `count` lanes, then those of `filler`."""
    return builder.select(_first_lanes(builder, count), lanes, filler)


@_operation(types.float64, _LANES)
def total(builder: Any, lanes: Any) -> Any:
    return _fold(builder, lanes, ir.IRBuilder.fadd)


@_operation(types.float64, _LANES)
def largest(builder: Any, lanes: Any) -> Any:
    return _fold(builder, lanes, larger)


@_operation(types.float64, _LANES)
def smallest(builder: Any, lanes: Any) -> Any:
    return _fold(builder, lanes, _smaller)


@_operation(types.int64, _LANES, _LANES)
def at_most(builder: Any, left: Any, right: Any) -> Any:
    """One bit for each lane where `left <= right`."""
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", left, right), I16), I64)


@_operation(types.int64, None, types.int64, types.float32)
def floats_at_most(builder: Any, data: Any, position: Any, limit: Any) -> Any:
    """As `at_most` for sixteen float32 values, which is twice as quick as widening them."""
    values = builder.load(pointer(builder, data, F32, position, WIDTH), align=1)
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", values, repeat(builder, limit, WIDTH)), I16), I64)


@_operation(types.none, None, None)
def lower_to(builder: Any, minima: Any, values: Any) -> None:
    """Sixty-four float32 minima take in as many values."""
    for start in range(0, 64, WIDTH):
        kept, new = (pointer(builder, data, F32, I64(start), WIDTH) for data in (minima, values))
        builder.store(_smaller(builder, builder.load(new, align=4), builder.load(kept, align=4)), kept, align=4)


@_operation(types.int64, types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@_operation(types.int64, types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, I1(1))


@_operation(types.float64, types.float64, types.float64)
def midway(builder: Any, low: Any, high: Any) -> Any:
    """The middle one of all floats between two that are not negative, so outliers cannot slow a bisection."""
    both = builder.add(builder.bitcast(low, I64), builder.bitcast(high, I64))
    return builder.bitcast(builder.lshr(both, I64(1)), F64)


@_operation(types.int64, None, types.int64)
def load_word(builder: Any, data: Any, position: Any) -> Any:
    """Eight bytes of a byte array."""
    return builder.load(builder.bitcast(builder.gep(data, [position]), I64.as_pointer()), align=1)


@_operation(types.none, None, types.int64, None, types.int64)
def copy_words(builder: Any, source: Any, start: Any, target: Any, position: Any) -> None:
    """Sixteen 32-bit values, unchanged."""
    words = builder.load(pointer(builder, source, I32, start, WIDTH), align=1)
    builder.store(words, pointer(builder, target, I32, position, WIDTH), align=1)


@_operation(types.none, None, types.int64, None, types.int64)
def interleave(builder: Any, source: Any, stride: Any, target: Any, count: Any) -> None:
    """Of sixteen lines of 32-bit words, `stride` apart, the first `count` words (up to 16) go to lines 64 apart."""
    lines = [
        builder.load(pointer(builder, source, I32, builder.mul(stride, I64(line)), WIDTH), align=4)
        for line in range(WIDTH)
    ]
    zips = [
        ir.Constant(lines[0].type, [half + lane // 2 + WIDTH * (lane % 2) for lane in range(WIDTH)]) for half in (0, 8)
    ]
    for _ in range(4):  # four perfect shuffles transpose them
        lines = [builder.shuffle_vector(lines[line], lines[line + 8], each) for line in range(8) for each in zips]
    for word, line in enumerate(lines):
        with builder.if_then(builder.icmp_signed(">", count, I64(word))):
            builder.store(line, pointer(builder, target, I32, I64(64 * word), WIDTH), align=4)


@_operation(types.none, None, types.int64)
def prefetch(builder: Any, data: Any, position: Any) -> None:
    address = builder.bitcast(builder.gep(data, [position]), I8.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))
