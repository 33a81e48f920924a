"""A matrix product for operands that already sit in the processor's cache."""

import os
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from torch_rgmp.ops.cpu.simd import LANES, Vector, emit_fma, emit_load, emit_splat, emit_store

# Rows of sums that fit in registers beside the operands: AVX-512 has 32, each a whole vector.
_FEATURES = os.environ.get("NUMBA_CPU_FEATURES") or codegen.get_host_cpu_features()
_ROWS = 12 if "+avx512f" in _FEATURES else 6


def _tile(rows: int) -> Any:
    """An intrinsic that computes `rows` by `LANES` entries of the product in registers."""

    @intrinsic
    def tile(typing: Any, c: Any, a: Any, b: Any, strides: Any, depth: Any, add: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            c_ptr, a_ptr, b_ptr, packed, steps, accumulate = args
            c_row, a_row, a_step, b_step = cgutils.unpack_tuple(builder, packed)
            kind = context.get_value_type(Vector(c.dtype))

            def row_of(pointer: Any, stride: Any, row: int) -> Any:
                return builder.gep(pointer, [builder.mul(stride, stride.type(row))])

            sums = [
                cgutils.alloca_once_value(builder, ir.Constant(kind, None)) for _ in range(rows)
            ]
            with builder.if_then(accumulate):
                for row, value in enumerate(sums):
                    builder.store(emit_load(builder, row_of(c_ptr, c_row, row), kind), value)
            with cgutils.for_range(builder, steps) as loop:
                column = builder.gep(a_ptr, [builder.mul(loop.index, a_step)])
                right = emit_load(
                    builder, builder.gep(b_ptr, [builder.mul(loop.index, b_step)]), kind
                )
                for row, value in enumerate(sums):
                    left = emit_splat(builder, builder.load(row_of(column, a_row, row)))
                    builder.store(emit_fma(builder, left, right, builder.load(value)), value)
            for row, value in enumerate(sums):
                emit_store(builder, row_of(c_ptr, c_row, row), builder.load(value))

        return types.none(c, a, b, types.UniTuple(types.intp, 4), types.intp, types.boolean), emit

    return tile


_tile_full, _tile_4, _tile_1 = _tile(_ROWS), _tile(4), _tile(1)


@njit(nogil=True)
def matmul(
    c: Any, a: Any, b: Any, shape: tuple[int, int, int], strides: tuple[int, ...], add: bool
) -> None:
    """`c = a @ b`, or `c += a @ b`, on pointers.

    `shape` is (rows, columns, depth), with columns a multiple of `LANES`. `strides` is the
    distance between rows of `c`, rows of `a`, columns of `a`, and rows of `b`.
    """
    rows, columns, depth = shape
    row = 0
    while row < rows:
        left = rows - row
        height = _ROWS if left >= _ROWS and left != 8 else 4 if left >= 4 else 1
        into, operand = c + row * strides[0], a + row * strides[1]
        for j in range(0, columns, LANES):
            if height == _ROWS:
                _tile_full(into + j, operand, b + j, strides, depth, add)
            elif height == 4:
                _tile_4(into + j, operand, b + j, strides, depth, add)
            else:
                _tile_1(into + j, operand, b + j, strides, depth, add)
        row += height
