"""The `fused` back end: our kernels, called directly, or as operators when code is compiled.

The kernels of a device type provide `forward`, `backward` and `scale_gradient`. All that the
forward pass keeps is `gates [B, S, L, d_out / 8]`, one bit per activation: whether it let its input
through.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rgmp._utils.optional import require
from torch_rgmp.ops.autograd import (
    KernelFunction,
    in_plain_memory,
    needs_standard_backward,
    standard_gradients,
)
from torch_rgmp.ops.fold import Sign, activated
from torch_rgmp.ops.routes import per_sample
from torch_rgmp.ops.segments import Segments, select_slots
from torch_rgmp.ops.standard import standard

LANES = 16  # the kernels take channels in groups of this many

may_tune = ContextVar("may_tune", default=True)


@contextmanager
def untuned() -> Iterator[None]:
    """Within this, CUDA kernels take their first candidate, and leave no choice for later calls."""
    token = may_tune.set(False)
    try:
        yield
    finally:
        may_tune.reset(token)


@cache
def _kernels(device_type: str) -> ModuleType:
    if device_type == "cpu":
        import_module("torch_rgmp.ops.cpu.compiler").check_enabled()
        return import_module("torch_rgmp.ops.cpu.layer")
    if device_type == "cuda":
        require("triton", 'backend="fused" on CUDA')
        return import_module("torch_rgmp.ops.cuda.layer")
    raise ValueError(f'backend="fused" runs on CPU and CUDA, not {device_type}: use "auto"')


def _outputs(x: Tensor, weights: Tensor, *unused: Any) -> tuple[Tensor, Tensor]:
    """Room for the output and the gates."""
    batch, num_nodes, _ = x.shape
    slots = weights.size(0) - 1
    d_out = weights.size(2)
    out = x.new_empty((batch, num_nodes, d_out))
    gates = x.new_empty((batch, slots, num_nodes, d_out // 8), dtype=torch.uint8)
    return out, gates


class Direct:
    """The kernels as `KernelFunction` takes them, which skips the operators' cost on the host."""

    @staticmethod
    def forward(
        x: Tensor, weights: Tensor, scale: Tensor | None, segments: Segments, signs: Sequence[int]
    ) -> tuple[Tensor, list[Tensor]]:
        out, gates = _outputs(x, weights)
        _kernels(x.device.type).forward(x, weights, scale, segments, signs, out, gates)
        return out, [gates]

    @staticmethod
    def backward(
        grad: Tensor,
        saved: list[Tensor],
        x: Tensor,
        weights: Tensor,
        scale: Tensor | None,
        segments: Segments,
        signs: Sequence[int],
    ) -> tuple[Tensor, ...]:
        (gates,) = saved
        kernels = _kernels(x.device.type)
        grad_x, grad_weights = kernels.backward(grad, gates, x, weights, scale, segments)
        if scale is None or not scale.requires_grad:
            return grad_x, grad_weights
        grad_scale = kernels.scale_gradient(grad, gates, x, weights, segments, per_sample(scale))
        return grad_x, grad_weights, grad_scale


def _segments(graph: list[Any]) -> Segments:
    """The reverse of `Segments.tensors`."""
    return Segments(*graph)


@torch.library.custom_op("torch_rgmp::layer", mutates_args=())
def _layer(
    x: Tensor,  # [B, L, d_in]
    weights: Tensor,  # [S + 1, d_in, d_out]
    scale: Tensor | None,  # [E] or [B, E]
    graph: list[Tensor],  # the tensors of a `Segments`
    signs: Sequence[int],
) -> tuple[Tensor, Tensor]:
    out, (gates,) = Direct.forward(
        x.contiguous(), weights.contiguous(), scale, _segments(graph), signs
    )
    return out, gates


@torch.library.custom_op("torch_rgmp::layer_backward", mutates_args=())
def _layer_backward(
    grad: Tensor,  # [B, L, d_out]
    gates: Tensor,
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    graph: list[Tensor],
    scale_grad: bool,  # whether `scale` needs a gradient; if not, the third result is empty
) -> tuple[Tensor, Tensor, Tensor]:
    grad = grad.contiguous()
    x = x.contiguous()
    weights = weights.contiguous()
    segments = _segments(graph)
    kernels = _kernels(x.device.type)
    grad_scale = x.new_empty(0)
    if scale_grad:
        grad_scale = kernels.scale_gradient(grad, gates, x, weights, segments, per_sample(scale))
    grad_x, grad_weights = kernels.backward(grad, gates, x, weights, scale, segments)
    return grad_x, grad_weights, grad_scale


@_layer_backward.register_fake
def _fake_layer_backward(
    grad: Tensor,
    gates: Tensor,
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    graph: list[Tensor],
    scale_grad: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_scale = x.new_empty(0)
    if scale_grad and scale is not None:
        grad_scale = scale.new_empty(scale.shape)
    return x.new_empty(x.shape), weights.new_empty(weights.shape), grad_scale


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weights, scale, graph, signs = inputs
    _, gates = output
    ctx.save_for_backward(gates, x, weights, scale, *graph)
    ctx.signs = signs
    ctx.mark_non_differentiable(gates)


def _backward(ctx: Any, grad: Tensor, grad_gates: None) -> tuple[Any, ...]:
    gates, x, weights, scale, *graph = ctx.saved_tensors
    x_needed, weights_needed, scale_needed, *_ = ctx.needs_input_grad
    if needs_standard_backward(grad):
        inputs = (x, weights, scale, _segments(graph), ctx.signs)
        needed = (x_needed, weights_needed, scale_needed, False, False)
        grad_x, grad_weights, grad_scale, _, _ = standard_gradients(standard, inputs, needed, grad)
    else:
        grad_x, grad_weights, grad_scale = _layer_backward(
            grad, gates, x, weights, scale, graph, scale_needed
        )
    if not scale_needed:
        grad_scale = None
    return grad_x, grad_weights, grad_scale, [None] * len(graph), None


_layer.register_fake(_outputs)
_layer.register_autograd(_backward, setup_context=_save)


def working_dtype(x: Tensor) -> torch.dtype:
    """The type that the kernels take `x` in. Those on CPU know no half precision."""
    if x.is_cuda:
        return x.dtype
    return torch.promote_types(x.dtype, torch.float32)


def kernel_calls(signs: Sequence[Sign]) -> list[tuple[int, tuple[int, ...]]]:
    """The first slot and the signs of each call of the kernels.

    They know only the three named activations. A run of such slots takes one call. Any other slot
    takes its own, without an activation.
    """
    calls: list[tuple[int, tuple[int, ...]]] = []
    for slot, sign in enumerate(signs):
        if callable(sign):
            calls.append((slot, (0,)))
        elif slot == 0 or callable(signs[slot - 1]):
            calls.append((slot, (sign,)))
        else:
            first, earlier = calls.pop()
            calls.append((first, (*earlier, sign)))
    return calls


def fused(
    x: Tensor, weights: Tensor, scale: Tensor | None, segments: Segments, signs: Sequence[Sign]
) -> Tensor:
    """The layer for `x [B, L, d_in]`."""
    calls = kernel_calls(signs)
    if not any(callable(sign) for sign in signs):
        _, all_signs = calls[0]
        return _on_kernels(x, weights, scale, segments, all_signs)

    out = x @ weights[-1]
    for first, call_signs in calls:
        stop = first + len(call_signs)
        without_root = pad(weights[first:stop], (0, 0, 0, 0, 0, 1))  # zeros take its place
        part = select_slots(segments, first, stop, x.size(1))
        total = _on_kernels(x, without_root, scale, part, call_signs)
        activation = signs[first]
        if callable(activation):
            total = activated(activation, total)
        out = out + total
    return out


def _on_kernels(
    x: Tensor, weights: Tensor, scale: Tensor | None, segments: Segments, signs: Sequence[int]
) -> Tensor:
    """One call of the kernels, with the widths and the types brought to what they take."""
    out_dtype = x.dtype
    d_out = weights.size(2)
    extra_in = -x.size(2) % LANES
    extra_out = -d_out % LANES
    if extra_in or extra_out:
        x = pad(x, (0, extra_in))
        weights = pad(weights, (0, extra_out, 0, extra_in))
    if scale is not None:
        scale = scale.to(torch.promote_types(out_dtype, torch.float32)).contiguous()
    x = x.to(working_dtype(x))
    weights = weights.to(x.dtype)

    if in_plain_memory(x, weights, scale):
        out = KernelFunction.apply(Direct, standard, x, weights, scale, segments, signs)
    else:
        out, _ = _layer(x, weights, scale, segments.tensors(), signs)
    if extra_out:
        out = out[..., :d_out]
    return out.to(out_dtype)
