"""The rule behind `backend="auto"`. It reads shapes only, so a run is repeatable."""

import torch
from torch import Tensor

from torch_rgmp._utils.optional import installed

BACKENDS = ("auto", "fused", "dense", "sparse", "scatter")

_WITH_TRITON = installed("triton")

# The tensor-core kernel holds a tile of sums and one of outputs in registers, which wider states
# would spill. A float32 product takes three times the operands.
_TILE_WIDTHS = {torch.bfloat16: 128, torch.float16: 128, torch.float32: 64}
_TILE_NODES = 2048

# Edges per ordered pair of labels above which cuBLAS takes what that kernel cannot. It is an
# estimate from the gap between tensor-core and memory throughput, not a measurement.
_DENSE_ABOVE = 0.25


def fits_tiles(x: Tensor, out_channels: int) -> bool:
    """Whether the tensor-core kernel can take `x [B, L, d]`."""
    width = max(x.size(2), out_channels)
    return width <= _TILE_WIDTHS.get(x.dtype, 0) and x.size(1) <= _TILE_NODES


def choose_backend(x: Tensor, num_edges: int, out_channels: int = 0) -> str:
    """The back end for `x [B, L, d]` on a graph of `num_edges` edges."""
    if x.is_cpu:  # the kernel won at every point of benchmarks/ldm.py, complete graphs included
        return "fused"
    if not x.is_cuda:
        return "standard"
    crowded = num_edges > _DENSE_ABOVE * x.size(1) ** 2
    if not _WITH_TRITON:
        return "dense" if crowded else "sparse"
    return "dense" if crowded and not fits_tiles(x, out_channels) else "fused"
