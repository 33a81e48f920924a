"""The layer on large sparse graphs: one matrix product, then a pass that sums, activates and adds.

A group is the few channels of one sample that a thread loads at once. A program owns one node for
a block of groups. All its threads walk the same edges, so no sum ever crosses threads. Nodes vary
fastest over the programs, so those in flight share a few samples in L2.

A hub's runs of `CHUNK` edges are summed beforehand, each by programs of its own. The node's program
then walks fewer than `2 * CHUNK` edges and adds one partial sum a run.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_rgmp.ops import segments as structure
from torch_rgmp.ops.card import card_of
from torch_rgmp.ops.cuda.common import bucket, launch, open_gates
from torch_rgmp.ops.routes import per_sample
from torch_rgmp.ops.segments import Segments

CHUNK = tl.constexpr(structure.CHUNK)
UNROLL = tl.constexpr(4)  # loads in flight in each thread, to cover memory's latency

_GROUPS = 64  # of the kernels that are not tuned
_WARPS = 2  # likewise
_LOAD_BYTES = 16  # a thread's widest load
_DOT_ENTRIES = 512  # of one program of `sample_edge_kernel`: 8 for each thread
_HUB_REGISTERS = 128  # left to itself, ptxas stops at 72 for float64 on sm_90, and spills
_HALF_BACKWARD_REGISTERS = 64  # and here at 48 on sm_120
_tuned = triton.autotune(
    [triton.Config({"GROUPS": 32 * warps}, num_warps=warps) for warps in (2, 1, 4)],
    key=["WIDTH", "size_class"],
)
_SIZES = ["batch", "num_nodes", "num_edges", "size_class"]


@triton.jit
def _groups(block, batch, WIDTH: tl.constexpr, GROUPS: tl.constexpr, LANES: tl.constexpr):
    """Each group's sample, its byte of gates and whether it exists; then its `LANES` channels."""
    group = block * GROUPS + tl.arange(0, GROUPS)[:, None]
    sample = (group // (WIDTH // LANES)).to(tl.int64)
    first_channel = group % (WIDTH // LANES) * LANES
    byte = first_channel // 8
    live = sample < batch
    channel = first_channel + tl.arange(0, LANES)[None, :]
    return sample, byte, live, channel


@triton.jit
def _gated(value, gates):
    """`value` where its bit is set. A block starts on a byte, so a cell's place gives its bit."""
    groups = tl.arange(0, value.shape[0])
    lanes = tl.arange(0, value.shape[1])
    bit = (groups[:, None] * value.shape[1] + lanes[None, :]) % 8
    return tl.where((gates.to(tl.int32) >> bit) & 1 != 0, value, 0)


@triton.jit
def _scales_of(scale, sample, batch, num_edges):
    """Where each sample's row of `scale [B, E]` starts. Those past the batch borrow the last."""
    return scale + tl.minimum(sample, batch - 1) * num_edges


@triton.jit
def _sum_edges(
    total, first, last, gap, skip, rows, gates, live, neighbour, order, scale, STEP, WIDTH
):
    """`total` plus the rows of the edges from `first` to `last`, less `skip` of them at `gap`."""
    while first < last - skip:
        for ahead in tl.static_range(UNROLL):
            edge = first + ahead
            real = edge < last - skip
            edge += tl.where(edge < gap, 0, skip)
            other = tl.load(neighbour + edge, mask=real, other=0).to(tl.int64)
            value = tl.load(rows + other * STEP, mask=live & real, other=0)
            if gates is not None:
                value = _gated(value, tl.load(gates + other * (WIDTH // 8), mask=live & real))
            value = value.to(total.dtype)
            if scale is not None:
                value *= tl.load(scale + tl.load(order + edge, mask=real), mask=real, other=0)
            total += value
        first += UNROLL
    return total


@triton.jit
def _sum_segment(start, partial, size, rows, gates, live, neighbour, order, scale, STEP, WIDTH):
    """The sum over the segment at `start`. One run's `partial` sums are `size` from the next's."""
    first = tl.load(start).to(tl.int32)
    last = tl.load(start + 1).to(tl.int32)
    chunk = tl.cdiv(first, CHUNK)
    end = tl.maximum(chunk, last // CHUNK)
    total = tl.zeros(rows.shape, partial.dtype.element_ty)
    gap = chunk * CHUNK
    skip = (end - chunk) * CHUNK
    total = _sum_edges(
        total, first, last, gap, skip, rows, gates, live, neighbour, order, scale, STEP, WIDTH
    )
    while chunk < end:
        total += tl.load(partial + chunk.to(tl.int64) * size, mask=live, other=0)
        chunk += 1
    return total


@triton.jit(do_not_specialize=_SIZES[:3])
def hub_kernel(
    values,  # forward: the products, [B, L, S + 1, d]; backward: the gradient, [B, L, d]
    gates,  # [B, S, L, d / 8], or None in the forward pass
    scale,  # [E], [B, E] if SEPARATE, or None
    neighbour,  # [2, E]
    order,  # [2, E]
    chunks,  # [2, E / CHUNK]
    partial,  # [E / CHUNK, B, d]
    batch,
    num_nodes,
    num_edges,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    GROUPS: tl.constexpr,
    SEPARATE: tl.constexpr,
):
    SIDE: tl.constexpr = 0 if gates is None else 1
    STEP: tl.constexpr = (SLOTS + 1) * WIDTH if gates is None else WIDTH
    count = num_edges // CHUNK
    chunk = tl.program_id(0) % count
    slot = tl.load(chunks + SIDE * count + chunk)
    sample, byte, live, channel = _groups(tl.program_id(0) // count, batch, WIDTH, GROUPS, LANES)
    if SEPARATE:
        scale = _scales_of(scale, sample, batch, num_edges)
    if slot >= 0:
        rows = values + sample * num_nodes * STEP + (1 - SIDE) * slot * WIDTH + channel
        total = tl.zeros(rows.shape, partial.dtype.element_ty)
        first = chunk * CHUNK
        last = first + CHUNK
        ends = neighbour + SIDE * num_edges
        places = order + SIDE * num_edges
        if gates is None:
            total = _sum_edges(
                total, first, last, 0, 0, rows, None, live, ends, places, scale, STEP, WIDTH
            )
        else:
            bits = gates + (sample * SLOTS + slot) * num_nodes * (WIDTH // 8) + byte
            total = _sum_edges(
                total, first, last, 0, 0, rows, bits, live, ends, places, scale, STEP, WIDTH
            )
        tl.store(partial + (chunk.to(tl.int64) * batch + sample) * WIDTH + channel, total, live)


@_tuned
@triton.jit(do_not_specialize=_SIZES)
def forward_kernel(
    products,  # [B, L, S + 1, d]
    scale,
    ptr,  # [2, S * L + 1]
    neighbour,
    order,
    partial,
    out,  # [B, L, d]
    gates,
    batch,
    num_nodes,
    num_edges,
    size_class,
    SIGNS: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    GROUPS: tl.constexpr,
    SEPARATE: tl.constexpr,
):
    SLOTS: tl.constexpr = len(SIGNS)
    STEP: tl.constexpr = (SLOTS + 1) * WIDTH
    node = (tl.program_id(0) % num_nodes).to(tl.int64)
    block = tl.program_id(0) // num_nodes
    sample, byte, live, channel = _groups(block, batch, WIDTH, GROUPS, LANES)
    if SEPARATE:
        scale = _scales_of(scale, sample, batch, num_edges)
    rows = products + sample * num_nodes * STEP + channel
    runs = partial + sample * WIDTH + channel
    result = tl.load(rows + node * STEP + SLOTS * WIDTH, live).to(partial.dtype.element_ty)
    for slot in range(SLOTS):
        start = ptr + slot * num_nodes + node
        size = batch * WIDTH
        messages = rows + slot * WIDTH
        value = _sum_segment(
            start, runs, size, messages, None, live, neighbour, order, scale, STEP, WIDTH
        )
        gate = open_gates(value, slot, SIGNS)
        result += tl.where(gate, value, 0)
        bits = tl.sum(gate.to(tl.int32) << tl.arange(0, 8)[None, :], axis=1, keep_dims=True)
        at = ((sample * SLOTS + slot) * num_nodes + node) * (WIDTH // 8) + byte
        tl.store(gates + at, bits.to(tl.uint8), live)
    tl.store(out + (sample * num_nodes + node) * WIDTH + channel, result, live)


@_tuned
@triton.jit(do_not_specialize=_SIZES)
def backward_kernel(
    grad,  # [B, L, d]
    scale,
    ptr,
    neighbour,
    order,
    partial,
    grad_products,  # [B, L, S + 1, d]
    gates,
    batch,
    num_nodes,
    num_edges,
    size_class,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    GROUPS: tl.constexpr,
    SEPARATE: tl.constexpr,
):
    node = (tl.program_id(0) % num_nodes).to(tl.int64)
    block = tl.program_id(0) // num_nodes
    sample, byte, live, channel = _groups(block, batch, WIDTH, GROUPS, LANES)
    if SEPARATE:
        scale = _scales_of(scale, sample, batch, num_edges)
    rows = grad + sample * num_nodes * WIDTH + channel
    runs = partial + sample * WIDTH + channel
    into = grad_products + (sample * num_nodes + node) * (SLOTS + 1) * WIDTH + channel
    ends = neighbour + num_edges  # side 1, by source
    places = order + num_edges
    size = batch * WIDTH
    tl.store(into + SLOTS * WIDTH, tl.load(rows + node * WIDTH, live), live)
    for slot in range(SLOTS):
        start = ptr + (SLOTS + slot) * num_nodes + 1 + node
        bits = gates + (sample * SLOTS + slot) * num_nodes * (WIDTH // 8) + byte
        value = _sum_segment(start, runs, size, rows, bits, live, ends, places, scale, WIDTH, WIDTH)
        tl.store(into + slot * WIDTH, value, live)


@triton.jit(do_not_specialize=_SIZES[:3])
def edge_kernel(
    grad,
    gates,
    products,
    edge_index,  # [2, E]: source and segment
    dots,  # [E]
    batch,
    num_nodes,
    num_edges,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    GROUPS: tl.constexpr,
):
    """One edge's message, dotted with its target's gated gradient."""
    edge = tl.program_id(0)
    source = tl.load(edge_index + edge)
    segment = tl.load(edge_index + num_edges + edge)
    slot = segment // num_nodes
    target = segment % num_nodes
    total = tl.zeros((GROUPS, LANES), dots.dtype.element_ty)
    block = 0
    while (block * GROUPS < batch * (WIDTH // LANES)) & (slot < SLOTS):
        sample, byte, live, channel = _groups(block, batch, WIDTH, GROUPS, LANES)
        at = ((sample * num_nodes + source) * (SLOTS + 1) + slot) * WIDTH + channel
        upstream = tl.load(grad + (sample * num_nodes + target) * WIDTH + channel, live, other=0)
        bits = tl.load(gates + (sample * SLOTS * num_nodes + segment) * (WIDTH // 8) + byte, live)
        message = tl.load(products + at, live, other=0).to(total.dtype)
        total += _gated(upstream, bits).to(total.dtype) * message
        block += 1
    tl.store(dots + edge, tl.sum(total))


@triton.jit(do_not_specialize=_SIZES[:3])
def sample_edge_kernel(
    grad,
    gates,
    products,
    edge_index,
    dots,  # [B, E]
    batch,
    num_nodes,
    num_edges,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    EDGES: tl.constexpr,
):
    """As `edge_kernel`, for a few edges of one sample."""
    blocks = tl.cdiv(num_edges, EDGES)
    sample = (tl.program_id(0) // blocks).to(tl.int64)
    edge = tl.program_id(0) % blocks * EDGES + tl.arange(0, EDGES)[:, None]
    channel = tl.arange(0, BLOCK)[None, :]
    source = tl.load(edge_index + edge, edge < num_edges, other=0)
    segment = tl.load(edge_index + num_edges + edge, edge < num_edges, other=0)
    slot = segment // num_nodes
    target = segment % num_nodes
    live = (edge < num_edges) & (slot < SLOTS) & (channel < WIDTH)

    upstream = tl.load(grad + (sample * num_nodes + target) * WIDTH + channel, live, other=0)
    first_byte = (sample * SLOTS * num_nodes + segment) * (WIDTH // 8)
    bits = tl.load(gates + first_byte + channel // 8, live, other=0)
    at = ((sample * num_nodes + source) * (SLOTS + 1) + slot) * WIDTH + channel
    message = tl.load(products + at, live, other=0).to(dots.dtype.element_ty)
    terms = _gated(upstream, bits).to(dots.dtype.element_ty) * message
    tl.store(dots + sample * num_edges + edge, tl.sum(terms, 1, keep_dims=True), edge < num_edges)


def _side_by_side(weights: Tensor) -> Tensor:
    return weights.transpose(0, 1).flatten(1)  # [d_in, (S + 1) * d_out]


def _sum_type(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _registers(count: int, device: torch.device) -> dict[str, int]:
    """The launch option that allows `count` registers, which only NVIDIA's compiler knows."""
    if card_of(device).nvidia:
        return {"maxnreg": count}
    return {}


def _walk(
    kernel: Any,
    values: Tensor,
    into: Tensor,
    gates: Tensor,
    scale: Tensor | None,
    segments: Segments,
    **constants: Any,
) -> None:
    """Sum the hubs' runs, then launch `kernel` from `values` to `into`."""
    batch, slots, num_nodes, gate_bytes = gates.shape
    width = 8 * gate_bytes
    if kernel is forward_kernel:
        lanes = 8  # whose gates it packs into a byte
        known_gates = None
    else:
        lanes = _LOAD_BYTES // values.element_size()
        known_gates = gates
    groups = batch * width // lanes
    runs = segments.chunks.size(1)
    partial = values.new_empty((runs, batch, width), dtype=_sum_type(values))
    edges = (segments.neighbour, segments.order)
    sizes = (batch, num_nodes, segments.num_edges)
    shared = {"WIDTH": width, "LANES": lanes, "SEPARATE": per_sample(scale)}

    if runs:
        hub_grid = (runs * triton.cdiv(groups, _GROUPS),)
        hub_args = (values, known_gates, scale, *edges, segments.chunks, partial, *sizes)
        options = {"num_warps": _WARPS, **_registers(_HUB_REGISTERS, values.device)}
        hub_kernel[hub_grid](*hub_args, SLOTS=slots, GROUPS=_GROUPS, **shared, **options)

    def grid(chosen: dict[str, Any]) -> tuple[int]:
        return (num_nodes * triton.cdiv(groups, chosen["GROUPS"]),)

    args = (values, scale, segments.ptr, *edges, partial, into, gates, *sizes, bucket(batch))
    launch(kernel, grid, *args, **shared, **constants)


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
    products = x @ _side_by_side(weights)
    _walk(forward_kernel, products, out, gates, scale, segments, SIGNS=tuple(signs))


def backward(
    grad: Tensor,
    gates: Tensor,
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    segments: Segments,
) -> tuple[Tensor, Tensor]:
    """The gradients of `x` and `weights`; see `ops.fused`."""
    matrix = _side_by_side(weights)
    grad_products = x.new_empty(*x.shape[:2], matrix.size(1))
    options = {"SLOTS": len(weights) - 1}
    if grad.element_size() == 2:
        options |= _registers(_HALF_BACKWARD_REGISTERS, grad.device)
    _walk(backward_kernel, grad, grad_products, gates, scale, segments, **options)
    grad_matrix = x.flatten(0, 1).T @ grad_products.flatten(0, 1)
    grad_weights = grad_matrix.unflatten(1, (len(weights), -1)).transpose(0, 1).contiguous()
    return grad_products @ matrix.T, grad_weights


def scale_gradient(
    grad: Tensor, gates: Tensor, x: Tensor, weights: Tensor, segments: Segments, separate: bool
) -> Tensor:
    """The gradient of `scale`: `[B, E]` if the samples have `separate` ones, or else `[E]`."""
    batch, num_nodes, width = grad.shape
    num_edges = segments.num_edges
    shape = (batch, num_edges) if separate else (num_edges,)
    dots = x.new_empty(shape, dtype=_sum_type(x))
    if not dots.numel():
        return dots
    products = x @ _side_by_side(weights)
    args = (grad, gates, products, segments.edge_index, dots, batch, num_nodes, num_edges)
    constants = {"SLOTS": len(weights) - 1, "WIDTH": width, "num_warps": _WARPS}
    if separate:
        block = triton.next_power_of_2(width)
        edges = max(1, _DOT_ENTRIES // block)
        grid = (batch * triton.cdiv(num_edges, edges),)
        sample_edge_kernel[grid](*args, BLOCK=block, EDGES=edges, **constants)
    else:
        lanes = _LOAD_BYTES // grad.element_size()
        edge_kernel[(num_edges,)](*args, LANES=lanes, GROUPS=_GROUPS, **constants)
    return dots
