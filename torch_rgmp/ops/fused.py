"""The `fused` back end: our kernels, registered with `torch.library`.

The kernels of a device type provide `forward` and `backward` with the operators' arguments. All
that the forward pass keeps is one bit per activation: whether it let its input through.
"""

from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rgmp._optional import require
from torch_rgmp.ops.segments import Segments

LANES = 16  # the kernels take channels in groups of this many


def _kernels(device: torch.device) -> ModuleType:
    if device.type == "cpu":
        return import_module("torch_rgmp.ops.cpu.layer")
    if device.type == "cuda":
        require("triton", 'backend="fused" on CUDA')
        return import_module("torch_rgmp.ops.triton_layer")
    raise ValueError(f'backend="fused" runs on CPU and CUDA, not {device.type}: use "auto"')


@torch.library.custom_op("torch_rgmp::layer", mutates_args=())
def _layer(
    x: Tensor,  # [B, L, d_in]
    weights: Tensor,  # [S + 1, d_in, d_out]
    scale: Tensor | None,  # [E]
    ptr: Tensor,
    neighbour: Tensor,
    order: Tensor,
    signs: Sequence[int],
) -> tuple[Tensor, Tensor]:
    out, gates = _outputs(x, weights)
    x, weights = x.contiguous(), weights.contiguous()
    _kernels(x.device).forward(x, weights, scale, ptr, neighbour, order, signs, out, gates)
    return out, gates


@torch.library.custom_op("torch_rgmp::layer_backward", mutates_args=())
def _layer_backward(
    grad: Tensor,  # [B, L, d_out]
    gates: Tensor,
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    ptr: Tensor,
    neighbour: Tensor,
    order: Tensor,
    scale_grad: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    grad, x, weights = grad.contiguous(), x.contiguous(), weights.contiguous()
    kernels = _kernels(x.device)
    return kernels.backward(grad, gates, x, weights, scale, ptr, neighbour, order, scale_grad)


@_layer.register_fake
def _outputs(x: Tensor, weights: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    batch, num_nodes, slots, width = x.size(0), x.size(1), weights.size(0) - 1, weights.size(2)
    gates = x.new_empty((batch, slots, num_nodes, width // 8), dtype=torch.uint8)
    return x.new_empty((batch, num_nodes, width)), gates


@_layer_backward.register_fake
def _(grad: Tensor, gates: Tensor, x: Tensor, weights: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    scale, scale_grad = rest[0], rest[-1]
    grad_scale = scale.new_empty(scale.shape) if scale_grad else x.new_empty(0)
    return x.new_empty(x.shape), weights.new_empty(weights.shape), grad_scale


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[:6])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 7
    scale_grad = ctx.needs_input_grad[2]
    grad_x, grad_weights, grad_scale = _layer_backward(grad, *ctx.saved_tensors, scale_grad)
    return grad_x, grad_weights, grad_scale if scale_grad else None, None, None, None, None


_layer.register_autograd(_backward, setup_context=_save)


def _working_dtype(x: Tensor) -> torch.dtype:
    return x.dtype if x.is_cuda else torch.promote_types(x.dtype, torch.float32)


def fused(
    x: Tensor, weights: Tensor, scale: Tensor | None, segments: Segments, signs: Sequence[int]
) -> Tensor:
    """The layer for `x [B, L, d_in]`; `scale [E]` weighs each message."""
    result, width = x.dtype, weights.size(2)
    wide = torch.promote_types(result, torch.float32)
    work = _working_dtype(x)
    extra_in, extra_out = -x.size(2) % LANES, -width % LANES
    if extra_in or extra_out:
        x, weights = pad(x, (0, extra_in)), pad(weights, (0, extra_out, 0, extra_in))
    if scale is not None:
        scale = scale.to(wide).contiguous()
    out, _ = _layer(x.to(work), weights.to(work), scale, *segments[:3], signs)
    return (out[..., :width] if extra_out else out).to(result)
