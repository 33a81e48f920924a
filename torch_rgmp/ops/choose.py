"""The rule behind `backend="auto"`. It reads shapes and times nothing, so a run is repeatable."""

import operator
from collections.abc import Sequence

from torch import Tensor

from torch_rgmp.ops.card import takes_tiles
from torch_rgmp.ops.fold import Sign
from torch_rgmp.ops.fused import kernel_calls
from torch_rgmp.ops.probe import cpu_kernels_work, cuda_kernels_work
from torch_rgmp.ops.segments import Segments

BACKENDS = ("auto", "fused", "dense", "sparse", "scatter")


def choose_backend(
    x: Tensor, weights: Tensor, scale: Tensor | None, segments: Segments, signs: Sequence[Sign]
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
    if segments.is_crowded(x.size(1)):
        return "dense"
    return "sparse"


def _choose_on_cuda(
    x: Tensor, weights: Tensor, scale: Tensor | None, segments: Segments, signs: Sequence[Sign]
) -> str:
    _, d_in, d_out = weights.shape
    stock = _stock_backend(x, segments)
    # The trial takes plain values. Under `torch.compile`, sizes and their comparisons may be
    # symbols, which an `if` and `operator.index` make plain.
    on_tiles = False
    if takes_tiles(x, d_out, scale, segments):
        on_tiles = True
    if stock == "dense" and not on_tiles:
        return stock
    scale_dims = 0 if scale is None else scale.dim()
    widths = (operator.index(d_in), operator.index(d_out))
    for _, call_signs in kernel_calls(signs):
        if not cuda_kernels_work(x.device, x.dtype, *widths, call_signs, scale_dims, on_tiles):
            return stock
    return "fused"
