"""The rule behind `backend="auto"`. It reads shapes only, so a run is repeatable."""

import torch
from torch import Tensor

from torch_rgmp._optional import installed

BACKENDS = ("auto", "fused", "dense", "sparse", "scatter")

_WITH_TRITON = installed("triton")

# Edges per ordered pair of labels above which dense products take over. On CPU the kernel won at
# every point of benchmarks/ldm.py, and was still about twice as fast on complete graphs. The CUDA
# value is an estimate from the gap between tensor-core and memory throughput, not a measurement.
_DENSE_ABOVE = {"cpu": 2.0, "cuda": 0.25}


def choose_backend(x: Tensor, num_edges: int) -> str:
    """The back end for `x [B, L, d]` on a graph of `num_edges` edges."""
    if torch.compiler.is_exporting():
        return "scatter"  # standard operators only, so that the program runs without us
    device = x.device.type
    if device not in _DENSE_ABOVE:
        return "scatter"
    if num_edges > _DENSE_ABOVE[device] * x.size(1) ** 2:
        return "dense"
    return "fused" if device == "cpu" or _WITH_TRITON else "sparse"
