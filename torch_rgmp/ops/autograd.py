"""Where our kernels may run, and how they give way to standard operators where they may not.

A kernel gives a value and its first derivative, from plain memory. Forward mode, `torch.func`,
tracing and higher derivatives need torch's own operators, which compute the same function.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

#: The tags of an operator that a CUDA graph cannot hold. Before 2.13, torch takes only a sequence.
WAITS_FOR_DEVICE = (torch.Tag.cudagraph_unsafe,)


def transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


@torch.compiler.assume_constant_result
def _exporting() -> bool:
    """Called and not traced, since torch 2.11's compiler says yes even outside an export."""
    return torch.compiler.is_exporting()


def recorded() -> bool:
    """Whether the operations are being saved as a program that has to run without us."""
    return torch.jit.is_tracing() or _exporting()


def in_plain_memory(*values: Any) -> bool:
    """Whether a kernel may use these tensors' addresses, with nothing watching to miss it."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        return False
    return all(type(v) in (Tensor, nn.Parameter) for v in values if isinstance(v, Tensor))


def needs_standard_backward(grad: Tensor) -> bool:
    """Whether this backward pass is itself differentiated, or runs on a batch of gradients."""
    batched = torch._C._functorch.is_legacy_batchedtensor(grad)
    return torch.is_grad_enabled() or transformed() or batched


def standard_gradients(
    function: Callable[..., Tensor], inputs: Sequence[Any], needed: Sequence[bool], grad: Tensor
) -> tuple[Tensor | None, ...]:
    """The gradients of the `needed` inputs, from running `function` again under autograd."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(grad.device.type, enabled=False):
        # Through views, so that an input that was computed from another is not counted twice.
        own = [v.view_as(v) if need else v for v, need in zip(inputs, needed, strict=True)]
        wanted = [value for value, need in zip(own, needed, strict=True) if need]
        out = function(*own)
    found = iter(torch.autograd.grad(out, wanted, grad, create_graph=differentiable))
    return tuple(next(found) if need else None for need in needed)


def _contiguous(values: Sequence[Any]) -> list[Any]:
    return [value.contiguous() if isinstance(value, Tensor) else value for value in values]


class KernelFunction(torch.autograd.Function):
    """`standard(*inputs)`, computed by a module of kernels.

    Its `forward(*inputs)` returns the result and a list of tensors to save, and its
    `backward(grad, saved, *inputs)` returns the gradients of the leading inputs.
    """

    @staticmethod
    def forward(ctx: Any, kernels: Any, standard: Callable[..., Tensor], *inputs: Any) -> Tensor:
        out, saved = kernels.forward(*_contiguous(inputs))
        ctx.save_for_backward(*(v if isinstance(v, Tensor) else None for v in inputs), *saved)
        ctx.options = [None if isinstance(value, Tensor) else value for value in inputs]
        ctx.kernels, ctx.standard = kernels, standard
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors, count = ctx.saved_tensors, len(ctx.options)
        inputs = [o if t is None else t for t, o in zip(tensors, ctx.options, strict=False)]
        if needs_standard_backward(grad) or not in_plain_memory(grad):
            found = standard_gradients(ctx.standard, inputs, ctx.needs_input_grad[2:], grad)
        else:
            saved = _contiguous(tensors[count:])
            found = ctx.kernels.backward(grad.contiguous(), saved, *_contiguous(inputs))
        return None, None, *found, *[None] * (count - len(found))
