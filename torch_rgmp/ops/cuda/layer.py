"""The layer on CUDA: each call goes to the family of kernels that suits it."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torch_rgmp.ops.card import takes_tiles
from torch_rgmp.ops.cuda import gather, tiles
from torch_rgmp.ops.segments import Segments


def family(x: Tensor, weights: Tensor, scale: Tensor | None, segments: Segments) -> ModuleType:
    """`tiles` where the graph keeps matrices and the card can take them, and otherwise `gather`."""
    if takes_tiles(x, weights.size(2), scale, segments):
        return tiles
    return gather


def _run(function: Callable[..., Any], first: Tensor, *args: Any) -> Any:
    # Triton launches on the current device, and the products must keep their operands' type.
    index = first.device.index if first.is_cuda else -1
    with torch.cuda.device(index), torch._C._DisableAutocast():
        return function(first, *args)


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
    if not x.numel():
        return
    kernels = family(x, weights, scale, segments)
    _run(kernels.forward, x, weights, scale, segments, signs, out, gates)


def backward(
    grad: Tensor,
    gates: Tensor,
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    segments: Segments,
) -> tuple[Tensor, Tensor]:
    """The gradients of `x` and `weights`; see `ops.fused`."""
    if not x.numel():
        return torch.empty_like(x), torch.zeros_like(weights)
    kernels = family(x, weights, scale, segments)
    return _run(kernels.backward, grad, gates, x, weights, scale, segments)


def scale_gradient(
    grad: Tensor, gates: Tensor, x: Tensor, weights: Tensor, segments: Segments, separate: bool
) -> Tensor:
    """The gradient of `scale`, which `gather` finds for both families."""
    return _run(gather.scale_gradient, grad, gates, x, weights, segments, separate)
