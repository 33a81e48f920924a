"""The `sparse` back end: sums over neighbours as sparse-dense matrix products.

States are `[G, L, width]` here, for G differently weighted copies of the graph. If all samples
weigh the edges alike, G is 1 and they lie side by side in `width`. Otherwise each is one copy.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_rgmp._utils.optional import require
from torch_rgmp.ops.autograd import WAITS_FOR_DEVICE
from torch_rgmp.ops.fold import Sign, combine
from torch_rgmp.ops.routes import per_sample
from torch_rgmp.ops.segments import Segments

_GATHER_ELEMENTS = 1 << 22  # the most that `_edge_dots` copies at a time


def csr_tensor(ptr: Tensor, column: Tensor, values: Tensor, width: int) -> Tensor:
    """A CSR tensor from parts known to be valid, without torch's notices about CSR."""
    with warnings.catch_warnings():
        # torch 2.11 gives this one even though `check_invariants` is stated.
        warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        size = (len(ptr) - 1, width)
        return torch.sparse_csr_tensor(ptr, column, values, size, check_invariants=False)


def _slot(
    ptr: Tensor, neighbour: Tensor, order: Tensor, slot: int, num_nodes: int
) -> tuple[Tensor, Tensor, Tensor]:
    """One slot's row pointers, columns and edge numbers, from one side of a `Segments`."""
    starts = ptr[slot * num_nodes : (slot + 1) * num_nodes + 1]
    edges = slice(int(starts[0]), int(starts[-1]))
    return starts - starts[0], neighbour[edges].long(), order[edges]


def _block_diagonal(
    scale: Tensor, starts: Tensor, column: Tensor, edges: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The CSR parts of one matrix that holds a copy of a slot for each row of `scale [G, E]`."""
    copies = torch.arange(len(scale), device=scale.device)[:, None]
    ends = (starts[1:] + copies * len(edges)).flatten()
    columns = (column + copies * (len(starts) - 1)).flatten()
    return torch.cat([starts[:1], ends]), columns, scale[:, edges].flatten()


# Opaque operators, because torch.compile cannot trace sparse tensors.
@torch.library.custom_op("torch_rgmp::spmm", mutates_args=(), tags=WAITS_FOR_DEVICE)
def _spmm(
    x: Tensor, scale: Tensor, ptr: Tensor, neighbour: Tensor, order: Tensor, slot: int, side: int
) -> Tensor:
    """`A[slot] @ x` for side 0, and `A[slot].T @ x` for side 1."""
    parts = _slot(ptr[side], neighbour[side], order[side], slot, x.size(1))
    rows = x.flatten(0, 1)
    matrix = csr_tensor(*_block_diagonal(scale, *parts), len(rows))
    with torch.autocast(x.device.type, enabled=False):
        return (matrix @ rows).view(x.shape)


@torch.library.custom_op("torch_rgmp::edge_dots", mutates_args=(), tags=WAITS_FOR_DEVICE)
def _edge_dots(
    grad: Tensor, x: Tensor, ptr: Tensor, neighbour: Tensor, order: Tensor, slot: int
) -> Tensor:
    """`[G, E]`: `grad[target] . x[source]` for each edge of the slot, and 0 for the others."""
    copies, num_nodes, width = x.shape
    starts, source, edges = _slot(ptr[0], neighbour[0], order[0], slot, num_nodes)
    target = torch.repeat_interleave(starts.diff())
    dots = x.new_zeros(copies, order.size(1))
    step = max(1, _GATHER_ELEMENTS // max(1, copies * width))
    for first in range(0, len(edges), step):
        part = slice(first, first + step)
        dots[:, edges[part]] = (grad[:, target[part]] * x[:, source[part]]).sum(2)
    return dots


@_spmm.register_fake
def _fake_spmm(x: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x)


@_edge_dots.register_fake
def _fake_edge_dots(
    grad: Tensor, x: Tensor, ptr: Tensor, neighbour: Tensor, order: Tensor, slot: int
) -> Tensor:
    return x.new_empty(x.size(0), order.size(1))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, scale, ptr, neighbour, order, slot, side = inputs
    ctx.save_for_backward(x, scale, ptr, neighbour, order)
    ctx.slot = slot
    ctx.side = side


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, scale, *csr = ctx.saved_tensors
    grad_x = _spmm(grad.contiguous(), scale, *csr, ctx.slot, 1 - ctx.side)
    if not ctx.needs_input_grad[1]:
        grad_scale = None
    elif ctx.side == 0:
        grad_scale = _edge_dots(grad, x, *csr, ctx.slot)
    else:  # the product ran against the edges, so `x` is at their targets
        grad_scale = _edge_dots(x, grad, *csr, ctx.slot)
    return grad_x, grad_scale, None, None, None, None, None


_spmm.register_autograd(_backward, setup_context=_save)


def _torch_sparse_product(x: Tensor, scale: Tensor, segments: Segments, slot: int) -> Tensor:
    torch_sparse = require("torch_sparse", "A SparseTensor adjacency")
    parts = _slot(segments.ptr[0], segments.neighbour[0], segments.order[0], slot, x.size(1))
    starts, column, values = _block_diagonal(scale, *parts)
    rows = x.flatten(0, 1)
    adjacency = torch_sparse.SparseTensor(
        rowptr=starts,
        col=column,
        value=values,
        sparse_sizes=(len(rows), len(rows)),
        is_sorted=True,
        trust_data=True,
    )
    return torch_sparse.matmul(adjacency, rows)


def sparse(
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    segments: Segments,
    signs: Sequence[Sign],
    use_torch_sparse: bool = False,
) -> Tensor:
    """The layer for `x [B, L, d_in]`."""
    separate = per_sample(scale)
    if not separate:
        x = x.transpose(0, 1)  # [L, B, d]: one product serves the whole batch
    states = x.contiguous()
    copies = states.to(torch.promote_types(x.dtype, torch.float32))
    if scale is None:
        scale = copies.new_ones(segments.num_edges)
    scale = scale.to(copies.dtype)
    if not separate:
        copies = copies.flatten(1)[None]
        scale = scale[None]

    sums = []
    for slot in range(len(signs)):
        if use_torch_sparse:
            total = _torch_sparse_product(copies, scale, segments, slot)
        else:
            total = _spmm(copies, scale, segments.ptr, segments.neighbour, segments.order, slot, 0)
        sums.append(total.view(states.shape).to(x.dtype))
    out = combine(states, sums, weights, signs)
    if not separate:
        out = out.transpose(0, 1).contiguous()
    return out
