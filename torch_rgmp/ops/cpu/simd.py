"""A 16-lane vector type and raw pointers for numba.

numba's loop vectoriser does not keep a tile of sums in registers, which is what a fast product or
neighbour sum needs. These intrinsics state the vectors outright, and LLVM maps them onto whatever
the processor has: one AVX-512 register, two of AVX2, or four of NEON. Pointers stand in for arrays
in inner loops, where reference counts and negative-index checks would cost more than the work.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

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
def address(typing: Any, array: Any) -> Any:
    """A pointer to a contiguous array's first element. The caller keeps the array alive."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def _advance(typing: Any, pointer: Any, steps: Any) -> Any:
    return pointer(pointer, types.intp), lambda _, builder, __, args: builder.gep(args[0], args[1:])


@intrinsic
def load(typing: Any, pointer: Any) -> Any:
    """The vector that starts at `pointer`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_load(builder, args[0], context.get_value_type(signature.return_type))

    return Vector(pointer.dtype)(pointer), emit


@intrinsic
def store(typing: Any, pointer: Any, vector: Any) -> Any:
    """Write a vector at `pointer`."""
    signature = types.none(pointer, Vector(pointer.dtype))
    return signature, lambda _, builder, __, args: emit_store(builder, *args)


@intrinsic
def splat(typing: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, with the element type of the pointer or vector `like`."""
    signature = Vector(like.dtype)(like, like.dtype)
    return signature, lambda _, builder, __, args: emit_splat(builder, args[1])


def _lanewise(instruction: str) -> Any:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            other = args[1] if b == a else emit_splat(builder, args[1])
            return getattr(builder, instruction)(args[0], other, flags=["contract"])

        return a(a, a if b == a else a.dtype), emit

    return apply


def _define(symbol: Callable[..., Any], left: type, apply: Any) -> None:
    def resolve(a, b):  # type: ignore[no-untyped-def]  # numba wants both signatures identical
        return (lambda a, b: apply(a, b)) if isinstance(a, left) else None

    overload(symbol)(resolve)


# vector (+ - * /) vector or scalar, and pointer + integer
_define(operator.add, Vector, _lanewise("fadd"))
_define(operator.sub, Vector, _lanewise("fsub"))
_define(operator.mul, Vector, _lanewise("fmul"))
_define(operator.truediv, Vector, _lanewise("fdiv"))
_define(operator.add, types.CPointer, _advance)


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
def drop(typing: Any, vector: Any, counter: Any, key: Any, cut: Any) -> Any:
    """Zero each lane with probability `cut / 2**32`, by a hash of `counter + lane` and `key`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def constant(value: int) -> Any:
            return ir.Constant(_INTS, [value] * LANES)

        counter, key, cut = (emit_splat(builder, arg) for arg in args[1:])
        state = builder.add(counter, ir.Constant(_INTS, list(range(LANES))))
        state = builder.xor(builder.mul(state, constant(0x9E3779B1)), key)
        for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35)]:  # MurmurHash3's finaliser
            state = builder.xor(state, builder.lshr(state, constant(shift)))
            state = builder.mul(state, constant(factor))
        zero = ir.Constant(args[0].type, None)
        return builder.select(builder.icmp_unsigned(">=", state, cut), args[0], zero)

    return vector(vector, types.uint32, types.uint32, types.uint32), emit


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
        series, term = [], 1.0
        for power in range(7):
            series.append(term)
            term *= 0.6931471805599453 / (power + 1)
        value = constant(series.pop())
        while series:
            value = emit_fma(builder, value, fraction, constant(series.pop()))
        exponent = builder.shl(builder.bitcast(shifted, _INTS), ir.Constant(_INTS, [23] * LANES))
        value = builder.fmul(value, builder.bitcast(exponent, x.type))
        return builder.select(builder.fcmp_ordered("<", x, constant(-60.0)), constant(0.0), value)

    return vector(vector), emit
