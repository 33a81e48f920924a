"""A matrix product for operands that already sit in the processor's cache.

It is compiled once, and kernels reach it by its symbol. Linked into each of them, it would be
optimised again for each, which took most of the time of a first run.

A product keeps the arithmetic units busy and leaves memory idle. So the caller says what it will
need next, and the product fetches that bit by bit as it goes.
"""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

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

ZERO = -1  # as `start_row`: there is no `start` to add

# The tiles of sums to hold in registers: for each width in vectors, the heights, tallest first.
# A wide tile loads less for each multiply-add, but only AVX-512 has the registers for one.
_WIDE_TILES = {4: (6, 2, 1), 2: (8, 4, 1), 1: (8, 4, 1)}
_NARROW_TILES = {1: (6, 4, 2, 1)}
_FEATURES = os.environ.get("NUMBA_CPU_FEATURES") or codegen.get_host_cpu_features()

# The largest tile fetches ahead once in this many steps over its width. At 64 channels, that
# covers a little over one row of each stream for each row of the product.
_STEPS_PER_FETCH = 8


class _Operands(NamedTuple):
    """The arguments of `matmul` as LLVM values, in their order."""

    c: Any
    start: Any
    a: Any
    b: Any
    rows: Any
    columns: Any
    depth: Any
    c_row: Any
    start_row: Any
    a_row: Any
    a_step: Any
    b_step: Any
    first_stream: Any
    second_stream: Any


class _Emitter:
    """Writes the IR of the product, one tile of sums at a time."""

    def __init__(self, builder: Any, vector_type: Any, operands: _Operands) -> None:
        self.builder = builder
        self.vector_type = vector_type
        self.operands = operands
        self.integer = operands.rows.type
        self.streams = [self.variable(operands.first_stream), self.variable(operands.second_stream)]

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, value)

    def advanced(self, pointer: Any, count: Any, stride: Any = 1) -> Any:
        """`pointer + count * stride`, where either number may be a Python int."""
        factors = [self.integer(n) if isinstance(n, int) else n for n in (count, stride)]
        return self.builder.gep(pointer, [self.builder.mul(*factors)])

    def whole_steps(self, first: Any, stop: Any, size: int) -> tuple[Any, Any]:
        """A loop over the whole steps of `size` from `first` to `stop`, and where it ends."""
        step = self.integer(size)
        left_over = self.builder.srem(self.builder.sub(stop, first), step)
        end = self.builder.sub(stop, left_over)
        return cgutils.for_range_slice(self.builder, first, end, step), end

    def product(self, tiles: Mapping[int, tuple[int, ...]]) -> None:
        """Cover `c` with the largest tiles that fit."""
        column = self.integer(0)
        for width, heights in tiles.items():
            across, column = self.whole_steps(column, self.operands.columns, width * LANES)
            with across as (left, _):
                row = self.integer(0)
                for height in heights:
                    down, row = self.whole_steps(row, self.operands.rows, height)
                    largest = width == max(tiles) and height == heights[0]
                    with down as (top, _):
                        self.tile(top, left, height, width, largest)

    def tile(self, top: Any, left: Any, height: int, width: int, largest: bool) -> None:
        """Compute `height` rows and `width` vectors of `c`, from row `top` and column `left`."""
        builder = self.builder
        given = self.operands
        zeros = ir.Constant(self.vector_type, None)
        sums = [[self.variable(zeros) for _ in range(width)] for _ in range(height)]

        def cells(matrix: Any, stride: Any) -> list[tuple[Any, Any]]:
            """Each sum with its address in `matrix`."""
            corner = self.advanced(self.advanced(matrix, top, stride), left)
            return [
                (sums[i][j], self.advanced(self.advanced(corner, i, stride), j * LANES))
                for i in range(height)
                for j in range(width)
            ]

        with builder.if_then(builder.icmp_signed(">=", given.start_row, self.integer(0))):
            for total, address in cells(given.start, given.start_row):
                builder.store(emit_load(builder, address, self.vector_type), total)
        a = self.advanced(given.a, top, given.a_row)
        b = self.advanced(given.b, left)
        if largest:
            self.tuned_steps(sums, a, b)
        else:
            with cgutils.for_range(builder, given.depth) as loop:
                self.step(sums, a, b, loop.index, given.a_row, given.a_step)
        for total, address in cells(given.c, given.c_row):
            emit_store(builder, address, builder.load(total))

    def tuned_steps(self, sums: list[list[Any]], a: Any, b: Any) -> None:
        """All steps of a tile, with one copy for each layout of `a`, so that offsets are fixed."""
        given = self.operands
        run = _STEPS_PER_FETCH // len(sums[0])
        by_rows = self.builder.icmp_signed("==", given.a_step, self.integer(1))
        layouts = [(given.a_row, 1), (1, given.a_step)]
        _, end = self.whole_steps(self.integer(0), given.depth, run)
        with self.builder.if_else(by_rows) as branches:
            for branch, (a_row, a_step) in zip(branches, layouts, strict=True):
                runs = cgutils.for_range_slice(
                    self.builder, self.integer(0), end, self.integer(run)
                )
                with branch, runs as (first, _):
                    self.fetch_ahead()
                    for ahead in range(run):
                        index = self.builder.add(first, self.integer(ahead))
                        self.step(sums, a, b, index, a_row, a_step)
        with cgutils.for_range_slice(self.builder, end, given.depth, self.integer(1)) as (index, _):
            self.step(sums, a, b, index, given.a_row, given.a_step)

    def step(
        self, sums: list[list[Any]], a: Any, b: Any, index: Any, a_row: Any, a_step: Any
    ) -> None:
        """Add column `index` of `a` times row `index` of `b`."""
        builder = self.builder
        b_row = self.advanced(b, index, self.operands.b_step)
        addresses = [self.advanced(b_row, j * LANES) for j in range(len(sums[0]))]
        vectors = [emit_load(builder, address, self.vector_type) for address in addresses]
        for i, row_of_sums in enumerate(sums):
            entry = self.advanced(self.advanced(a, i, a_row), index, a_step)
            factor = emit_splat(builder, builder.load(entry))
            for total, vector in zip(row_of_sums, vectors, strict=True):
                builder.store(emit_fma(builder, factor, vector, builder.load(total)), total)

    def fetch_ahead(self) -> None:
        """Fetch the next cache line of each stream."""
        builder = self.builder
        for stream in self.streams:
            emit_prefetch(builder, builder.load(stream))
            builder.store(self.advanced(builder.load(stream), LANES), stream)


@intrinsic
def _emit_product(typing: Any, operands: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, packed: Any) -> None:
        dtype = operands[0].dtype
        values = _Operands(*cgutils.unpack_tuple(builder, packed[0]))
        emitter = _Emitter(builder, context.get_value_type(Vector(dtype)), values)
        if "+avx512f" in _FEATURES and dtype == types.float32:
            emitter.product(_WIDE_TILES)
        else:
            emitter.product(_NARROW_TILES)

    return types.none(operands), emit


def _product(operands: Any) -> None:
    _emit_product(operands[0])


def _operand_types(dtype: types.Float) -> types.Tuple:
    """The types of `_Operands`."""
    pointer = types.CPointer(dtype)
    return types.Tuple([pointer] * 4 + [types.intp] * 8 + [pointer] * 2)


@cache
def link(dtype: types.Float) -> Any:
    """Make `matmul` available to the kernels that are compiled or loaded from now on."""
    function = compile_function(_product, types.none(types.CPointer(_operand_types(dtype))))
    binding.add_symbol(f"torch_rgmp_matmul_{dtype}", function.address)
    return function


@intrinsic
def matmul(
    typing: Any, c: Any, start: Any, a: Any, b: Any, shape: Any, strides: Any, ahead: Any
) -> Any:
    """`c = start + a @ b` on pointers. `start` may be `c` itself.

    `shape` is (rows, columns, depth), with columns a multiple of `LANES`. `strides` is the distance
    between rows of `c`, rows of `start` (0 for a bias, `ZERO` for none), rows of `a`, columns of
    `a`, and rows of `b`; one of the two of `a` is 1. `ahead` is two pointers to memory that the
    caller will need next.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = list(args[:4])
        for group in args[4:]:
            values += cgutils.unpack_tuple(builder, group)
        operands = context.make_tuple(builder, _operand_types(c.dtype), values)
        pointer = cgutils.alloca_once_value(builder, operands)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type])
        name = f"torch_rgmp_matmul_{c.dtype}"
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [pointer])

    shape_type = types.UniTuple(types.intp, 3)
    strides_type = types.UniTuple(types.intp, 5)
    return types.none(c, c, c, c, shape_type, strides_type, ahead), emit
