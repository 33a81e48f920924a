"""The rule behind `backend="auto"`. It reads shapes and times nothing, so a run is repeatable."""

import operator
from collections.abc import Sequence

from torch import Tensor

from torch_rgmp.ops.card import fits_tiles
from torch_rgmp.ops.probe import cpu_kernels_work, cuda_kernels_work
from torch_rgmp.ops.segments import Segments

BACKENDS = ("auto", "fused", "dense", "sparse", "scatter")

# Edges per ordered pair of labels above which BLAS takes what the tensor-core kernel cannot. It is
# an estimate from the gap between tensor-core and memory throughput, not a measurement.
_DENSE_ABOVE = 0.25


def choose_backend(
    x: Tensor, weights: Tensor, scale: Tensor | None, segments: Segments, signs: Sequence[int]
) -> str:
    """The back end for these arguments, which are those that every back end takes."""
    if x.is_cuda:
        return _choose_on_cuda(x, weights, scale, segments, signs)
    if not x.is_cpu:
        return "standard"
    if cpu_kernels_work():  # they won at every point of benchmarks/ldm.py, complete graphs included
        return "fused"
    return _stock_backend(x, segments)


def _stock_backend(x: Tensor, segments: Segments) -> str:
    if segments.num_edges > _DENSE_ABOVE * x.size(1) ** 2:
        return "dense"
    return "sparse"


def _choose_on_cuda(
    x: Tensor, weights: Tensor, scale: Tensor | None, segments: Segments, signs: Sequence[int]
) -> str:
    _, d_in, d_out = weights.shape
    stock = _stock_backend(x, segments)
    on_tiles = False
    if segments.adjacency.size(2) and fits_tiles(x, d_out):  # the compiler settles an `if`
        on_tiles = True
    if stock == "dense" and not on_tiles:
        return stock
    weighted = scale is not None
    widths = (operator.index(d_in), operator.index(d_out))  # which it might keep symbolic
    if cuda_kernels_work(x.device, x.dtype, *widths, tuple(signs), weighted, on_tiles):
        return "fused"
    return stock
