"""The layer on small graphs, on tensor cores: sums, products and activations stay in registers.

A program owns `TILE` nodes of one sample. For each slot it multiplies their rows of the adjacency
matrix by the states, skipping the tiles before the first edge and after the last, multiplies that
by the slot's weights, activates, and adds. Only the output and the gates are written. The backward
pass does the same with the transposed matrix, once for the states and once for the weights, since
summing again costs less than writing the sums out.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_rgmp.ops import segments as structure
from torch_rgmp.ops.cuda.common import bucket, launch, open_gates
from torch_rgmp.ops.routes import per_sample
from torch_rgmp.ops.segments import Segments

TILE = tl.constexpr(structure.TILE)

# Entries of one slot's partial weight gradients: 128 programs at 64 channels, which fills an H100.
_PARTIAL_ENTRIES = 1 << 19
_MOST_PARTS = 128
_ROW_BYTES_FOR_FOUR_WARPS = 128

_CANDIDATES = [
    triton.Config({"DEPTH": 32}, num_warps=4, num_stages=3),
    triton.Config({"DEPTH": 64}, num_warps=4, num_stages=2),
    triton.Config({"DEPTH": 16}, num_warps=8, num_stages=2),
]


def _with_room(configs: list[Any], args: dict[str, Any], **constants: Any) -> list[Any]:
    """The candidates whose tiles fit in registers: the largest states need eight warps."""
    row_bytes = max(constants["BLOCK_IN"], constants["BLOCK_OUT"]) * args["weights"].element_size()
    warps = 4 if row_bytes <= _ROW_BYTES_FOR_FOUR_WARPS else 8
    return [config for config in configs if config.num_warps == warps]


_tuned = triton.autotune(
    _CANDIDATES,
    key=["D_IN", "D_OUT", "PRECISION", "size_class"],
    prune_configs_by={"early_config_prune": _with_room},
)
_SIZES = ["batch", "num_nodes", "size_class"]


@triton.jit
def _rows(values, first, count, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Pointers to `HEIGHT` rows from `first` on of `values [count, WIDTH]`, and which exist."""
    row = first + tl.arange(0, HEIGHT)[:, None]
    column = tl.arange(0, BLOCK)[None, :]
    return values + row * WIDTH + column, (row < count) & (column < WIDTH)


@triton.jit
def _load(values, first, count, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    at, inside = _rows(values, first, count, HEIGHT, WIDTH, BLOCK)
    return tl.load(at, inside, other=0)


@triton.jit
def _neighbour_sums(
    adjacency,
    spans,
    band,  # which `TILE` rows of all the slots' matrices
    values,
    gates,
    num_nodes,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """`[TILE, BLOCK]`: the band times one sample's `values`, where their gates are open."""
    padded = tl.cdiv(num_nodes, TILE) * TILE
    rows = adjacency + (band * TILE + tl.arange(0, TILE)[:, None]) * padded
    total = tl.zeros((TILE, BLOCK), tl.float32)
    first_step = tl.load(spans + 2 * band) // DEPTH
    last_step = tl.load(spans + 2 * band + 1) // DEPTH
    for step in range(first_step, last_step):
        others = _load(values, step * DEPTH, num_nodes, DEPTH, WIDTH, BLOCK)
        if gates is not None:
            bits = _load(gates, step * DEPTH, num_nodes, DEPTH, WIDTH // 8, BLOCK // 8)
            bits = bits.to(tl.int32)[:, :, None] >> tl.arange(0, 8)[None, None, :]
            others = tl.where(tl.reshape(bits, (DEPTH, BLOCK)) & 1 != 0, others, 0)
        edges = tl.load(rows + step * DEPTH + tl.arange(0, DEPTH)[None, :]).to(others.dtype)
        total = tl.dot(edges, others, total, input_precision=PRECISION)
    return total.to(values.dtype.element_ty)


@triton.jit
def _matrices_of(adjacency, sample, tiles, SLOTS: tl.constexpr, SEPARATE: tl.constexpr):
    """Where a sample's matrices start. If each has its own, `TILE` spare cells follow them."""
    if SEPARATE:
        adjacency += sample * (SLOTS * tiles * tiles * TILE + 1) * TILE
    return adjacency


@_tuned
@triton.jit(do_not_specialize=_SIZES)
def forward_kernel(
    x,  # [B, L, d_in]
    weights,  # [S + 1, d_in, d_out]
    adjacency,  # [S, P, P], by target
    spans,  # [S, P / TILE, 2]
    out,  # [B, L, d_out]
    gates,  # [B, S, L, d_out / 8]
    batch,
    num_nodes,
    size_class,
    SIGNS: tl.constexpr,
    D_IN: tl.constexpr,
    D_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    PRECISION: tl.constexpr,
    SEPARATE: tl.constexpr,
    DEPTH: tl.constexpr,
):
    SLOTS: tl.constexpr = len(SIGNS)
    tiles = tl.cdiv(num_nodes, TILE)
    tile = tl.program_id(0) % tiles
    sample = (tl.program_id(0) // tiles).to(tl.int64)
    adjacency = _matrices_of(adjacency, sample, tiles, SLOTS, SEPARATE)
    states = x + sample * num_nodes * D_IN
    root = _load(weights + SLOTS * D_IN * D_OUT, 0, D_IN, BLOCK_IN, D_OUT, BLOCK_OUT)
    tile_states = _load(states, tile * TILE, num_nodes, TILE, D_IN, BLOCK_IN)
    result = tl.dot(tile_states, root, input_precision=PRECISION)
    for slot in range(SLOTS):
        band = slot * tiles + tile
        sums = _neighbour_sums(
            adjacency, spans, band, states, None, num_nodes, D_IN, BLOCK_IN, DEPTH, PRECISION
        )
        matrix = _load(weights + slot * D_IN * D_OUT, 0, D_IN, BLOCK_IN, D_OUT, BLOCK_OUT)
        value = tl.dot(sums, matrix, input_precision=PRECISION)
        gate = open_gates(value, slot, SIGNS)
        result += tl.where(gate, value, 0)
        bits = gate.to(tl.int32) << (tl.arange(0, BLOCK_OUT) % 8)[None, :]
        bits = tl.sum(tl.reshape(bits, (TILE, BLOCK_OUT // 8, 8)), axis=2).to(tl.uint8)
        into = gates + (sample * SLOTS + slot) * num_nodes * (D_OUT // 8)
        bytes_, exist = _rows(into, tile * TILE, num_nodes, TILE, D_OUT // 8, BLOCK_OUT // 8)
        tl.store(bytes_, bits, exist)
    into = out + sample * num_nodes * D_OUT
    at, inside = _rows(into, tile * TILE, num_nodes, TILE, D_OUT, BLOCK_OUT)
    tl.store(at, result, inside)


@_tuned
@triton.jit(do_not_specialize=_SIZES)
def states_kernel(
    grad,  # [B, L, d_out]
    weights,
    adjacency,  # by source
    spans,
    gates,
    grad_x,  # [B, L, d_in]
    batch,
    num_nodes,
    size_class,
    SLOTS: tl.constexpr,
    D_IN: tl.constexpr,
    D_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    PRECISION: tl.constexpr,
    SEPARATE: tl.constexpr,
    DEPTH: tl.constexpr,
):
    tiles = tl.cdiv(num_nodes, TILE)
    tile = tl.program_id(0) % tiles
    sample = (tl.program_id(0) // tiles).to(tl.int64)
    adjacency = _matrices_of(adjacency, sample, tiles, SLOTS, SEPARATE)
    upstream = grad + sample * num_nodes * D_OUT
    root = _load(weights + SLOTS * D_IN * D_OUT, 0, D_IN, BLOCK_IN, D_OUT, BLOCK_OUT)
    tile_grad = _load(upstream, tile * TILE, num_nodes, TILE, D_OUT, BLOCK_OUT)
    result = tl.dot(tile_grad, tl.trans(root), input_precision=PRECISION)
    for slot in range(SLOTS):
        band = slot * tiles + tile
        bits = gates + (sample * SLOTS + slot) * num_nodes * (D_OUT // 8)
        sums = _neighbour_sums(
            adjacency, spans, band, upstream, bits, num_nodes, D_OUT, BLOCK_OUT, DEPTH, PRECISION
        )
        matrix = _load(weights + slot * D_IN * D_OUT, 0, D_IN, BLOCK_IN, D_OUT, BLOCK_OUT)
        result = tl.dot(sums, tl.trans(matrix), result, input_precision=PRECISION)
    into = grad_x + sample * num_nodes * D_IN
    at, inside = _rows(into, tile * TILE, num_nodes, TILE, D_IN, BLOCK_IN)
    tl.store(at, result, inside)


@_tuned
@triton.jit(do_not_specialize=_SIZES)
def weights_kernel(
    grad,
    weights,  # for its type alone
    adjacency,  # by source
    spans,
    gates,
    x,
    partial,  # [parts, S + 1, d_in, d_out], each part over its share of the samples' tiles
    batch,
    num_nodes,
    size_class,
    SLOTS: tl.constexpr,
    D_IN: tl.constexpr,
    D_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    PRECISION: tl.constexpr,
    SEPARATE: tl.constexpr,
    DEPTH: tl.constexpr,
):
    tiles = tl.cdiv(num_nodes, TILE)
    slot = tl.program_id(0)  # SLOTS for the root
    part = tl.program_id(1)
    each = tl.cdiv(batch * tiles, tl.num_programs(1))
    total = tl.zeros((BLOCK_IN, BLOCK_OUT), tl.float32)
    for task in range(part * each, tl.minimum((part + 1) * each, batch * tiles)):
        tile = task % tiles
        sample = tl.cast(task // tiles, tl.int64)
        upstream = grad + sample * num_nodes * D_OUT
        if slot == SLOTS:
            sums = _load(upstream, tile * TILE, num_nodes, TILE, D_OUT, BLOCK_OUT)
        else:
            band = slot * tiles + tile
            bits = gates + (sample * SLOTS + slot) * num_nodes * (D_OUT // 8)
            matrices = _matrices_of(adjacency, sample, tiles, SLOTS, SEPARATE)
            sums = _neighbour_sums(
                matrices, spans, band, upstream, bits, num_nodes, D_OUT, BLOCK_OUT, DEPTH, PRECISION
            )
        states = x + sample * num_nodes * D_IN
        tile_states = _load(states, tile * TILE, num_nodes, TILE, D_IN, BLOCK_IN)
        total = tl.dot(tl.trans(tile_states), sums, total, input_precision=PRECISION)
    into = partial + (part * (SLOTS + 1) + slot) * D_IN * D_OUT
    at, inside = _rows(into, 0, D_IN, BLOCK_IN, D_OUT, BLOCK_OUT)
    tl.store(at, total, inside)


def _graph(x: Tensor, scale: Tensor | None, segments: Segments, side: int) -> tuple[Tensor, Tensor]:
    """One side's adjacency and spans. Weights, which may change with each call, are written in."""
    adjacency = segments.adjacency[side]
    if scale is not None:
        # The first spare cell takes the ignored loops, and the others keep samples aligned.
        flat = scale.new_zeros(*scale.shape[:-1], adjacency.numel() + structure.TILE)
        adjacency = flat.index_add_(-1, segments.cells[side], scale).to(x.dtype)
    return adjacency, segments.spans[side]


def _task_count(x: Tensor) -> int:
    """The number of tiles in the batch."""
    return x.size(0) * math.ceil(x.size(1) / structure.TILE)


def _sizes(x: Tensor) -> tuple[int, int, int]:
    """The arguments that `_SIZES` names."""
    batch, num_nodes, _ = x.shape
    return batch, num_nodes, bucket(math.ceil(num_nodes / structure.TILE))


def _constants(x: Tensor, weights: Tensor, scale: Tensor | None) -> dict[str, Any]:
    """The constants that all three kernels take."""
    _, d_in, d_out = weights.shape
    exact = x.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision != "tf32"
    return {
        "D_IN": d_in,
        "D_OUT": d_out,
        "BLOCK_IN": 1 << (d_in - 1).bit_length(),
        "BLOCK_OUT": 1 << (d_out - 1).bit_length(),
        "PRECISION": "tf32x3" if exact else "tf32",
        "SEPARATE": per_sample(scale),
    }


def forward(
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    segments: Segments,
    signs: Sequence[int],
    out: Tensor,
    gates: Tensor,
) -> None:
    """Fill `out` and `gates`; see `ops.fused`."""
    adjacency, spans = _graph(x, scale, segments, side=0)
    args = (x, weights, adjacency, spans, out, gates, *_sizes(x))
    constants = _constants(x, weights, scale)
    launch(forward_kernel, (_task_count(x),), *args, SIGNS=tuple(signs), **constants)


def backward(
    grad: Tensor,
    gates: Tensor,
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    segments: Segments,
) -> tuple[Tensor, Tensor]:
    """The gradients of `x` and `weights`; see `ops.fused`."""
    matrices, d_in, d_out = weights.shape
    adjacency, spans = _graph(x, scale, segments, side=1)
    inputs = (grad, weights, adjacency, spans, gates)
    tasks = _task_count(x)
    sizes = _sizes(x)
    constants = _constants(x, weights, scale)
    constants["SLOTS"] = matrices - 1

    grad_x = torch.empty_like(x)
    launch(states_kernel, (tasks,), *inputs, grad_x, *sizes, **constants)

    parts = min(tasks, _MOST_PARTS, _PARTIAL_ENTRIES // (d_in * d_out))
    partial = x.new_empty((parts, *weights.shape), dtype=torch.float32)
    launch(weights_kernel, (matrices, parts), *inputs, x, partial, *sizes, **constants)
    return grad_x, partial.sum(0).to(weights.dtype)
