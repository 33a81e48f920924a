"""A matrix product for operands that already sit in the processor's cache.

It is compiled once, and kernels reach it by its symbol. Linked into each of them, it would be
optimised again for each, which took most of the time of a first run.
"""

import os
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, codegen

from torch_rgmp.ops.cpu.compiler import compile_function
from torch_rgmp.ops.cpu.simd import (
    LANES,
    Vector,
    emit_fma,
    emit_load,
    emit_prefetch,
    emit_splat,
    emit_store,
    intrinsic,
)

# The tiles of sums to hold in registers: for each width in vectors, the heights, tallest first.
# A wide tile loads less for each multiply-add, but only AVX-512 has the registers for one.
_WIDE_TILES = {4: (6, 2, 1), 2: (8, 4, 1), 1: (8, 4, 1)}
_NARROW_TILES = {1: (6, 4, 1)}
_FEATURES = os.environ.get("NUMBA_CPU_FEATURES") or codegen.get_host_cpu_features()


def _emit_tile(builder: Any, kind: Any, height: int, width: int, corner: Any, args: Any) -> None:
    c, start, a, b, _, _, depth, c_row, start_row, a_row, a_step, b_step, *ahead = args

    def at(pointer: Any, *terms: tuple[Any, Any]) -> Any:
        for count, stride in terms:
            count = stride.type(count) if isinstance(count, int) else count
            pointer = builder.gep(pointer, [builder.mul(count, stride)])
        return pointer

    def cell(pointer: Any, stride: Any, i: int, j: int) -> Any:
        return at(pointer, (top, stride), (i, stride), (1, left), (j, left.type(LANES)))

    top, left = corner
    cells = [(i, j) for i in range(height) for j in range(width)]
    sums = {cell: cgutils.alloca_once_value(builder, ir.Constant(kind, None)) for cell in cells}
    with builder.if_then(builder.icmp_signed(">=", start_row, start_row.type(0))):
        for place, value in sums.items():
            builder.store(emit_load(builder, cell(start, start_row, *place), kind), value)
    with cgutils.for_range(builder, depth) as loop:
        b_row = at(b, (loop.index, b_step), (1, left))
        for stream in ahead if width == 4 else ():  # narrow tiles have no loads to spare
            emit_prefetch(builder, builder.load(stream))
            builder.store(at(builder.load(stream), (1, left.type(LANES // 2))), stream)
        right = [emit_load(builder, at(b_row, (j, left.type(LANES))), kind) for j in range(width)]
        for i in range(height):
            factor = builder.load(at(a, (top, a_row), (loop.index, a_step), (i, a_row)))
            factor = emit_splat(builder, factor)
            for j in range(width):
                value = sums[i, j]
                builder.store(emit_fma(builder, factor, right[j], builder.load(value)), value)
    for place, value in sums.items():
        emit_store(builder, cell(c, c_row, *place), builder.load(value))


@intrinsic
def _emit_product(typing: Any, operands: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, packed: Any) -> None:
        args, dtype = cgutils.unpack_tuple(builder, packed[0]), operands[0].dtype
        kind, (rows, columns) = context.get_value_type(Vector(dtype)), args[4:6]
        args[-2:] = [cgutils.alloca_once_value(builder, pointer) for pointer in args[-2:]]
        wide = "+avx512f" in _FEATURES and dtype == types.float32

        def steps(first: Any, stop: Any, size: int) -> tuple[Any, Any]:
            """A loop over the whole steps of `size` that fit, and where it ends."""
            end = builder.sub(stop, builder.srem(builder.sub(stop, first), stop.type(size)))
            return cgutils.for_range_slice(builder, first, end, stop.type(size)), end

        column = columns.type(0)
        for width, heights in (_WIDE_TILES if wide else _NARROW_TILES).items():
            across, column = steps(column, columns, width * LANES)
            with across as (left, _):
                row = rows.type(0)
                for height in heights:
                    down, row = steps(row, rows, height)
                    with down as (top, _):
                        _emit_tile(builder, kind, height, width, (top, left), args)

    return types.none(operands), emit


def _product(operands: Any) -> None:
    _emit_product(operands[0])


def _operands(dtype: types.Float) -> types.Tuple:
    return types.Tuple([types.CPointer(dtype)] * 4 + [types.intp] * 8 + [types.CPointer(dtype)] * 2)


@cache
def link(dtype: types.Float) -> Any:
    """Make `matmul` available to the kernels that are compiled or loaded from now on."""
    function = compile_function(_product, types.none(types.CPointer(_operands(dtype))))
    binding.add_symbol(f"torch_rgmp_matmul_{dtype}", function.address)
    return function


ZERO = -1  # as `start_row`: there is no `start` to add


@intrinsic
def matmul(
    typing: Any, c: Any, start: Any, a: Any, b: Any, shape: Any, strides: Any, ahead: Any
) -> Any:
    """`c = start + a @ b` on pointers. `start` may be `c` itself.

    `shape` is (rows, columns, depth), with columns a multiple of `LANES`. `strides` is the distance
    between rows of `c`, rows of `start` (0 for a bias, `ZERO` for none), rows of `a`, columns of
    `a`, and rows of `b`. `ahead` is two pointers to memory that the caller will need next: it is
    fetched bit by bit during the arithmetic, which hides the wait for it.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        numbers = [part for group in args[4:] for part in cgutils.unpack_tuple(builder, group)]
        operands = context.make_tuple(builder, _operands(c.dtype), [*args[:4], *numbers])
        pointer = cgutils.alloca_once_value(builder, operands)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type])
        name = f"torch_rgmp_matmul_{c.dtype}"
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [pointer])

    return types.none(c, c, c, c, *(types.UniTuple(types.intp, n) for n in (3, 5)), ahead), emit
