"""The layer on CUDA: one matrix product, and one Triton pass that sums, activates and adds.

A program owns one node for a block of samples and channels, so all its lanes walk the same
segments and nothing is written twice: there are no atomics, and results repeat. Sums are float32
(float64 for float64 input) whatever the storage type. Offsets are 64-bit.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

# Edges read per step. Push hubs have hundreds, and their loop bounds the kernel's run time.
_BLOCK_E = 8
_BLOCK_ELEMENTS = 256


@triton.jit
def _block(  # type: ignore[no-untyped-def]
    num_nodes, batch, width, BLOCK_B: tl.constexpr, BLOCK_D: tl.constexpr
):
    """This program's node, its samples `[b, 1]` and channels `[1, d]`, and which of them exist."""
    program = tl.program_id(0).to(tl.int64)
    sample = (program // num_nodes * BLOCK_B + tl.arange(0, BLOCK_B))[:, None]
    channel = (tl.program_id(1) * BLOCK_D + tl.arange(0, BLOCK_D))[None, :]
    return program % num_nodes, sample, channel, (sample < batch) & (channel < width)


@triton.jit
def forward_kernel(  # type: ignore[no-untyped-def]
    products,  # [B, L, S + 1, d]
    scale,  # [E]
    ptr,  # [S * L + 1], by target
    neighbour,  # [E]
    order,  # [E]
    out,  # [B, L, d]
    gates,  # [B, S, L, d / 8]
    batch,
    num_nodes,
    width,
    SIGNS: tl.constexpr,
    SCALED: tl.constexpr,
    SUM: tl.constexpr,
    BLOCK_B: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_E: tl.constexpr,
):
    SLOTS: tl.constexpr = len(SIGNS)
    node, sample, channel, inside = _block(num_nodes, batch, width, BLOCK_B, BLOCK_D)
    stride = (SLOTS + 1) * width
    rows = products + sample * num_nodes * stride + channel
    result = tl.load(rows + node * stride + SLOTS * width, mask=inside, other=0).to(SUM)
    byte = (tl.program_id(1) * (BLOCK_D // 8) + tl.arange(0, BLOCK_D // 8))[None, :]
    for slot in tl.static_range(SLOTS):
        first = tl.load(ptr + slot * num_nodes + node)
        last = tl.load(ptr + slot * num_nodes + node + 1)
        sums = tl.zeros((BLOCK_E, BLOCK_B, BLOCK_D), SUM)
        while first < last:
            edge = first + tl.arange(0, BLOCK_E)[:, None, None]
            source = tl.load(neighbour + edge, mask=edge < last, other=0).to(tl.int64)
            at = rows[None] + source * stride + slot * width
            message = tl.load(at, mask=(edge < last) & inside[None], other=0).to(SUM)
            if SCALED:
                given = tl.load(order + edge, mask=edge < last, other=0)
                message *= tl.load(scale + given, mask=edge < last, other=0)
            sums += message
            first += BLOCK_E
        value = tl.sum(sums, axis=0)
        # Written as a negation so that NaN passes, as it does through relu.
        gate = ~((value * SIGNS[slot] <= 0) & (SIGNS[slot] != 0))
        result += tl.where(gate, value, 0)
        bits = tl.reshape(gate.to(tl.int32) << (channel % 8), (BLOCK_B, BLOCK_D // 8, 8))
        tl.store(
            gates + ((sample * SLOTS + slot) * num_nodes + node) * (width // 8) + byte,
            tl.sum(bits, axis=2).to(tl.uint8),
            mask=(sample < batch) & (byte < width // 8),
        )
    tl.store(out + (sample * num_nodes + node) * width + channel, result, mask=inside)


@triton.jit
def backward_kernel(  # type: ignore[no-untyped-def]
    grad,  # [B, L, d]
    gates,  # [B, S, L, d / 8]
    scale,  # [E]
    ptr,  # [S * L + 1], by source
    neighbour,  # [E]
    order,  # [E]
    products,  # [B, L, S + 1, d], read only for the gradient of `scale`
    grad_products,  # [B, L, S + 1, d]
    grad_scale,  # [sample blocks * channel blocks, E], each written once
    batch,
    num_nodes,
    width,
    num_edges,
    SLOTS: tl.constexpr,
    SCALED: tl.constexpr,
    SCALE_GRAD: tl.constexpr,
    SUM: tl.constexpr,
    BLOCK_B: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_E: tl.constexpr,
):
    node, sample, channel, inside = _block(num_nodes, batch, width, BLOCK_B, BLOCK_D)
    rows = grad + sample * num_nodes * width + channel
    own = (sample * num_nodes + node) * (SLOTS + 1) * width + channel
    block = (tl.program_id(0) // num_nodes).to(tl.int64) * tl.num_programs(1) + tl.program_id(1)
    tl.store(grad_products + own + SLOTS * width, tl.load(rows + node * width, mask=inside), inside)
    for slot in tl.static_range(SLOTS):
        first = tl.load(ptr + slot * num_nodes + node)
        last = tl.load(ptr + slot * num_nodes + node + 1)
        bytes_ = gates + (sample * SLOTS + slot) * num_nodes * (width // 8) + channel // 8
        if SCALE_GRAD:
            message = tl.load(products + own + slot * width, mask=inside, other=0).to(SUM)
        sums = tl.zeros((BLOCK_E, BLOCK_B, BLOCK_D), SUM)
        while first < last:
            edges = first + tl.arange(0, BLOCK_E)
            edge = edges[:, None, None]
            live = (edge < last) & inside[None]
            target = tl.load(neighbour + edge, mask=edge < last, other=0).to(tl.int64)
            byte = tl.load(bytes_[None] + target * (width // 8), mask=live, other=0).to(tl.int32)
            upstream = tl.load(rows[None] + target * width, mask=live, other=0).to(SUM)
            upstream = tl.where((byte >> (channel % 8)[None]) & 1 != 0, upstream, 0)
            if SCALED:
                given = tl.load(order + edges, mask=edges < last, other=0)
                if SCALE_GRAD:
                    dots = tl.sum(tl.sum(upstream * message[None], axis=2), axis=1)
                    tl.store(grad_scale + block * num_edges + given, dots, mask=edges < last)
                upstream *= tl.load(scale + given, mask=edges < last, other=0)[:, None, None]
            sums += upstream
            first += BLOCK_E
        tl.store(grad_products + own + slot * width, tl.sum(sums, axis=0), mask=inside)


def _layout(like: Tensor) -> tuple[tuple[int, int], dict[str, Any]]:
    """The grid and the compile-time constants for an output like `like [B, L, d]`."""
    batch, num_nodes, width = like.shape
    block_d = min(128, triton.next_power_of_2(width))
    block_b = min(_BLOCK_ELEMENTS // block_d, triton.next_power_of_2(max(1, batch)))
    grid = (num_nodes * triton.cdiv(batch, block_b), triton.cdiv(width, block_d))
    sum_type = tl.float64 if like.dtype == torch.float64 else tl.float32
    return grid, {"SUM": sum_type, "BLOCK_B": block_b, "BLOCK_D": block_d, "BLOCK_E": _BLOCK_E}


def _on_device_of(x: Tensor) -> AbstractContextManager[Any]:
    return torch.cuda.device(x.device) if x.is_cuda else nullcontext()


def _side_by_side(weights: Tensor) -> Tensor:
    return weights.transpose(0, 1).flatten(1)  # [d_in, (S + 1) * d_out]


def forward(
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    ptr: Tensor,
    neighbour: Tensor,
    order: Tensor,
    signs: Sequence[int],
    out: Tensor,
    gates: Tensor,
) -> None:
    """Fill `out` and `gates`; see `ops.fused`."""
    grid, constants = _layout(out)
    with _on_device_of(x), torch.autocast(x.device.type, enabled=False):
        products = x @ _side_by_side(weights)
        forward_kernel[grid](
            *(products, scale, ptr[0], neighbour[0], order[0], out, gates, *out.shape),
            SIGNS=tuple(signs),
            SCALED=scale is not None,
            **constants,
        )


def backward(
    grad: Tensor,
    gates: Tensor,
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    ptr: Tensor,
    neighbour: Tensor,
    order: Tensor,
    scale_grad: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `x`, `weights` and, if asked, `scale`; see `ops.fused`."""
    grid, constants = _layout(grad)
    matrix = _side_by_side(weights)
    grad_products = x.new_empty(*x.shape[:2], matrix.size(1))
    with _on_device_of(x), torch.autocast(x.device.type, enabled=False):
        products = by_block = None
        if scale is not None and scale_grad:
            products = x @ matrix
            by_block = scale.new_zeros(grid[0] // x.size(1) * grid[1], len(scale))
        backward_kernel[grid](
            *(grad, gates, scale, ptr[1], neighbour[1], order[1]),
            *(products, grad_products, by_block, *grad.shape, order.size(1)),
            SLOTS=len(weights) - 1,
            SCALED=scale is not None,
            SCALE_GRAD=scale_grad,
            **constants,
        )
        grad_matrix = x.flatten(0, 1).T @ grad_products.flatten(0, 1)
        grad_weights = grad_matrix.unflatten(1, (len(weights), -1)).transpose(0, 1).contiguous()
        grad_scale = x.new_empty(0) if by_block is None else by_block.sum(0)
        return grad_products @ matrix.T, grad_weights, grad_scale
