"""The `sparse` back end: sums over neighbours as sparse-dense matrix products."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_rgmp._utils.optional import require
from torch_rgmp.ops.autograd import WAITS_FOR_DEVICE
from torch_rgmp.ops.fold import combine
from torch_rgmp.ops.segments import Segments

_GATHER_ELEMENTS = 1 << 22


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


# Opaque operators, because torch.compile cannot trace sparse tensors.
@torch.library.custom_op("torch_rgmp::spmm", mutates_args=(), tags=WAITS_FOR_DEVICE)
def _spmm(
    x: Tensor, scale: Tensor, ptr: Tensor, neighbour: Tensor, order: Tensor, slot: int, side: int
) -> Tensor:
    """`A[slot] @ x` for side 0, and `A[slot].T @ x` for side 1."""
    starts, column, edges = _slot(ptr[side], neighbour[side], order[side], slot, len(x))
    with torch.autocast(x.device.type, enabled=False):
        return csr_tensor(starts, column, scale[edges], len(x)) @ x


@torch.library.custom_op("torch_rgmp::edge_dots", mutates_args=(), tags=WAITS_FOR_DEVICE)
def _edge_dots(
    grad: Tensor, x: Tensor, ptr: Tensor, neighbour: Tensor, order: Tensor, slot: int
) -> Tensor:
    """`grad[target] . x[source]` for each edge of the slot, and 0 for the others."""
    starts, source, edges = _slot(ptr[0], neighbour[0], order[0], slot, len(x))
    target = torch.repeat_interleave(starts.diff())
    dots = x.new_zeros(order.size(1))
    step = max(1, _GATHER_ELEMENTS // max(1, x.size(1)))
    for at, u, v in zip(edges.split(step), target.split(step), source.split(step), strict=True):
        dots[at] = (grad[u] * x[v]).sum(1)
    return dots


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.slot, ctx.side = inputs[5:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, scale, *csr = ctx.saved_tensors
    grad_x = _spmm(grad.contiguous(), scale, *csr, ctx.slot, 1 - ctx.side)
    ends = (x, grad) if ctx.side else (grad, x)
    grad_scale = _edge_dots(*ends, *csr, ctx.slot) if ctx.needs_input_grad[1] else None
    return grad_x, grad_scale, None, None, None, None, None


_spmm.register_fake(lambda x, *_: torch.empty_like(x))
_edge_dots.register_fake(lambda grad, x, ptr, neighbour, order, slot: x.new_empty(order.size(1)))
_spmm.register_autograd(_backward, setup_context=_save)


def _torch_sparse_product(x: Tensor, scale: Tensor, segments: Segments, slot: int) -> Tensor:
    torch_sparse = require("torch_sparse", "A SparseTensor adjacency")
    starts, column, edges = _slot(
        segments.ptr[0], segments.neighbour[0], segments.order[0], slot, len(x)
    )
    adjacency = torch_sparse.SparseTensor(
        rowptr=starts,
        col=column,
        value=scale[edges],
        sparse_sizes=(len(x), len(x)),
        is_sorted=True,
        trust_data=True,
    )
    return torch_sparse.matmul(adjacency, x)


def sparse(
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    segments: Segments,
    signs: Sequence[int],
    use_torch_sparse: bool = False,
) -> Tensor:
    """The layer for `x [B, L, d_in]`; `scale [E]` weighs each message."""
    by_node = x.transpose(0, 1).contiguous()  # [L, B, d]
    flat = by_node.flatten(1).to(torch.promote_types(x.dtype, torch.float32))
    scale = flat.new_ones(segments.degree.size(0)) if scale is None else scale.to(flat.dtype)
    sums = []
    for slot in range(len(signs)):
        if use_torch_sparse:
            total = _torch_sparse_product(flat, scale, segments, slot)
        else:
            total = _spmm(flat, scale, segments.ptr, segments.neighbour, segments.order, slot, 0)
        sums.append(total.view(by_node.shape).to(x.dtype))
    return combine(by_node, sums, weights, signs).transpose(0, 1).contiguous()
