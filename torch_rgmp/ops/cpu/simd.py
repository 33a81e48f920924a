"""A 16-lane vector type and raw pointers for numba.

numba's loop vectoriser does not keep a tile of sums in registers, which is what a fast product or
neighbour sum needs. These intrinsics state the vectors outright, and LLVM maps them onto whatever
the processor has: one AVX-512 register, two of AVX2, or four of NEON. Pointers stand in for arrays,
whose reference counts and index checks would cost more than the work, to run and to compile.

An intrinsic runs while numba compiles. It gets the types of its arguments, and returns its
signature and a function `emit`, which writes the LLVM instructions for a call.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

# Callers do not pass an intrinsic's first parameter, which numba's type hints overlook.
intrinsic: Any = extending.intrinsic

LANES = 16
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)
_FLAGS = ir.VectorType(ir.IntType(1), LANES)


class Vector(types.Type):
    """numba's type for `LANES` floats held in registers."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def emit_splat(builder: Any, scalar: Any) -> Any:
    """IR for a vector with `scalar` in every lane."""
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(blank, scalar, _INT(0))
    return builder.shuffle_vector(first, blank, ir.Constant(_INTS, None))


def emit_load(builder: Any, pointer: Any, kind: Any) -> Any:
    """IR for an unaligned load of a vector of LLVM type `kind`."""
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, value: Any) -> None:
    """IR for an unaligned store."""
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """IR for `a * b + c`, which LLVM fuses where the processor can."""
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


@intrinsic
def load(typing: Any, pointer: Any) -> Any:
    """The vector that starts at `pointer`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_load(builder, args[0], context.get_value_type(signature.return_type))

    return Vector(pointer.dtype)(pointer), emit


@intrinsic
def store(typing: Any, pointer: Any, vector: Any) -> Any:
    """Write a vector at `pointer`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_store(builder, *args)

    return types.none(pointer, Vector(pointer.dtype)), emit


@intrinsic
def splat(typing: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, with the element type of the pointer or vector `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_splat(builder, args[1])

    return Vector(like.dtype)(like, like.dtype), emit


# Operators are lowered directly: an `overload` would be a further function to compile for each.
def _define_lanewise(symbol: Callable[..., Any], instruction: str) -> None:
    @type_callable(symbol)
    def result_type(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, Vector) else None

    @lower_builtin(symbol, Vector, Vector)
    @lower_builtin(symbol, Vector, types.Number)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args
        left_type, right_type = signature.args
        if right_type != left_type:  # a number
            right = emit_splat(builder, context.cast(builder, right, right_type, left_type.dtype))
        return getattr(builder, instruction)(left, right, flags=["contract"])


_define_lanewise(operator.add, "fadd")
_define_lanewise(operator.sub, "fsub")
_define_lanewise(operator.mul, "fmul")
_define_lanewise(operator.truediv, "fdiv")


# `pointer + count`, as in C.
@type_callable(operator.add)
def _advanced_type(context: Any) -> Any:
    return lambda a, b: a if isinstance(a, types.CPointer) else None


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, count = args
    return builder.gep(pointer, [context.cast(builder, count, signature.args[1], types.intp)])


@intrinsic
def smaller(typing: Any, a: Any, b: Any) -> Any:
    """`min` of two integers, which compiles in a fraction of the builtin's time."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.icmp_signed("<", *args), *args)

    return types.intp(types.intp, types.intp), emit


@intrinsic
def share(typing: Any, count: Any, part: Any, parts: Any) -> Any:
    """The first and the end of `range(count)`'s `part`-th piece, out of `parts` equal ones."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count, part, parts = args
        next_part = builder.add(part, part.type(1))
        first = builder.sdiv(builder.mul(count, part), parts)
        end = builder.sdiv(builder.mul(count, next_part), parts)
        return context.make_tuple(builder, signature.return_type, [first, end])

    return types.UniTuple(types.intp, 2)(*[types.intp] * 3), emit


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """IR that starts to bring `pointer`'s cache line in. Any address will do: it cannot fault."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for_reading = _INT(0)
    second_level = _INT(2)
    data = _INT(1)
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    builder.call(function, [address, for_reading, second_level, data])


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Start to bring `pointer`'s cache line in."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_prefetch(builder, args[0])

    return types.none(pointer), emit


@intrinsic
def transpose(typing: Any, into: Any, into_stride: Any, rows: Any, stride: Any) -> Any:
    """Copy a square of `LANES` rows, with rows and columns exchanged."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def row(pointer: Any, step: Any, i: int) -> Any:
            return builder.gep(pointer, [builder.mul(step, step.type(i))])

        target, target_step, source, source_step = args
        kind = context.get_value_type(Vector(rows.dtype))
        vectors = [emit_load(builder, row(source, source_step, i), kind) for i in range(LANES)]
        # These interleave the lanes of two vectors' lower halves, and of their upper halves.
        half = LANES // 2
        masks = [
            ir.Constant(_INTS, [first + i // 2 + i % 2 * LANES for i in range(LANES)])
            for first in (0, half)
        ]
        for _ in range(4):  # log2(LANES) perfect shuffles make a transposition
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in masks]
        for i, vector in enumerate(vectors):
            emit_store(builder, row(target, target_step, i), vector)

    return types.none(into, types.intp, rows, types.intp), emit


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """The larger value of each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return a(a, a), emit


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for shift in (8, 4, 2, 1):
            rotation = ir.Constant(_INTS, [lane ^ shift for lane in range(LANES)])
            value = builder.fadd(value, builder.shuffle_vector(value, value, rotation))
        return builder.extract_element(value, _INT(0))

    return vector.dtype(vector), emit


@intrinsic
def positive(typing: Any, vector: Any) -> Any:
    """One bit per lane, set where it is above 0 or is NaN, so that NaN spreads as in relu."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered(">", args[0], ir.Constant(args[0].type, None))
        return builder.bitcast(flags, ir.IntType(LANES))

    return types.uint16(vector), emit


@intrinsic
def keep(typing: Any, vector: Any, bits: Any) -> Any:
    """The lanes whose bit is set, and 0 in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.Constant(args[0].type, None)
        return builder.select(builder.bitcast(args[1], _FLAGS), args[0], zero)

    return vector(vector, types.uint16), emit


@intrinsic
def random_bits(typing: Any, counter: Any, key: Any, cut: Any) -> Any:
    """One bit per lane, 0 with probability `cut / 2**32`: a hash of `counter + lane` and `key`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def constant(value: int) -> Any:
            return ir.Constant(_INTS, [value] * LANES)

        counter, key, cut = (emit_splat(builder, arg) for arg in args)
        state = builder.add(counter, ir.Constant(_INTS, list(range(LANES))))
        state = builder.xor(builder.mul(state, constant(0x9E3779B1)), key)
        for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35)]:  # MurmurHash3's finaliser
            state = builder.xor(state, builder.lshr(state, constant(shift)))
            state = builder.mul(state, constant(factor))
        return builder.bitcast(builder.icmp_unsigned(">=", state, cut), ir.IntType(LANES))

    return types.uint16(types.uint32, types.uint32, types.uint32), emit


@intrinsic
def exp2(typing: Any, vector: Any) -> Any:
    """`2**x` for float32 lanes of at most 0, to a relative error of about 2e-7; 0 below -60."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = args[0]

        def constant(value: float) -> Any:
            return ir.Constant(x.type, [value] * LANES)

        magic = constant(1.5 * 2**23 + 127)  # adding it leaves round(x) + 127 in the low bits
        shifted = builder.fadd(x, magic)
        fraction = builder.fsub(x, builder.fsub(shifted, magic))

        coefficients = [1.0]  # of the Taylor series of 2**fraction
        for power in range(1, 7):
            coefficients.append(coefficients[-1] * (math.log(2) / power))
        value = constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            value = emit_fma(builder, value, fraction, constant(coefficient))

        # Moved to a float's exponent, those low bits make 2**round(x).
        exponent = builder.shl(builder.bitcast(shifted, _INTS), ir.Constant(_INTS, [23] * LANES))
        value = builder.fmul(value, builder.bitcast(exponent, x.type))
        return builder.select(builder.fcmp_ordered("<", x, constant(-60.0)), constant(0.0), value)

    return vector(vector), emit
