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


def _outputs(x: Tensor, weights: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    batch, num_nodes, slots, width = x.size(0), x.size(1), weights.size(0) - 1, weights.size(2)
    gates = x.new_empty((batch, slots, num_nodes, width // 8), dtype=torch.uint8)
    return x.new_empty((batch, num_nodes, width)), gates


class Direct:
    """The kernels as `KernelFunction` takes them, which skips the operators' cost on the host."""

    @staticmethod
    def forward(x: Tensor, weights: Tensor, *rest: Any) -> tuple[Tensor, list[Tensor]]:
        out, gates = _outputs(x, weights)
        _kernels(x.device.type).forward(x, weights, *rest, out, gates)
        return out, [gates]

    @staticmethod
    def backward(grad: Tensor, saved: list[Tensor], *inputs: Any) -> tuple[Tensor, ...]:
        x, weights, scale, segments, _ = inputs
        kernels, given = _kernels(x.device.type), (grad, saved[0], x, weights)
        found = kernels.backward(*given, scale, segments)
        if scale is None or not scale.requires_grad:
            return found
        return *found, kernels.scale_gradient(*given, segments, per_sample(scale))


def _segments(graph: list[Any]) -> Segments:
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
    scale_grad: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    given = grad.contiguous(), gates, x.contiguous(), weights.contiguous()
    kernels, segments = _kernels(x.device.type), _segments(graph)
    grad_scale = x.new_empty(0)
    if scale_grad:
        grad_scale = kernels.scale_gradient(*given, segments, per_sample(scale))
    grad_x, grad_weights = kernels.backward(*given, scale, segments)
    return grad_x, grad_weights, grad_scale


@_layer_backward.register_fake
def _(grad: Tensor, gates: Tensor, x: Tensor, weights: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    scale, scale_grad = rest[0], rest[-1]
    grad_scale = scale.new_empty(scale.shape) if scale_grad else x.new_empty(0)
    return x.new_empty(x.shape), weights.new_empty(weights.shape), grad_scale


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[:3], *inputs[3])
    ctx.signs = inputs[4]
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor, _: None) -> tuple[Any, ...]:
    gates, x, weights, scale, *graph = ctx.saved_tensors
    needed = ctx.needs_input_grad[:3]
    if needs_standard_backward(grad):
        inputs = x, weights, scale, _segments(graph), ctx.signs
        found = standard_gradients(standard, inputs, [*needed, False, False], grad)[:3]
    else:
        found = _layer_backward(grad, gates, x, weights, scale, graph, needed[2])
    return *found[:2], found[2] if needed[2] else None, [None] * len(graph), None


_layer.register_fake(_outputs)
_layer.register_autograd(_backward, setup_context=_save)


def working_dtype(x: Tensor) -> torch.dtype:
    return x.dtype if x.is_cuda else torch.promote_types(x.dtype, torch.float32)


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
        return _on_kernels(x, weights, scale, segments, calls[0][1])

    out = x @ weights[-1]
    for first, call_signs in calls:
        stop = first + len(call_signs)
        without_root = pad(weights[first:stop], (0, 0, 0, 0, 0, 1))
        part = select_slots(segments, first, stop, x.size(1))
        total = _on_kernels(x, without_root, scale, part, call_signs)
        function = signs[first]
        out = out + (activated(function, total) if callable(function) else total)
    return out


def _on_kernels(
    x: Tensor, weights: Tensor, scale: Tensor | None, segments: Segments, signs: Sequence[int]
) -> Tensor:
    result, width, work = x.dtype, weights.size(2), working_dtype(x)
    extra_in, extra_out = -x.size(2) % LANES, -width % LANES
    if extra_in or extra_out:
        x, weights = pad(x, (0, extra_in)), pad(weights, (0, extra_out, 0, extra_in))
    if scale is not None:
        scale = scale.to(torch.promote_types(result, torch.float32)).contiguous()
    inputs = x.to(work), weights.to(work), scale
    if in_plain_memory(*inputs):
        out = KernelFunction.apply(Direct, standard, *inputs, segments, signs)
    else:
        out, _ = _layer(*inputs, segments.tensors(), signs)
    return (out[..., :width] if extra_out else out).to(result)
