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
    tensors = [value for value in values if isinstance(value, Tensor)]
    return all(type(tensor) in (Tensor, nn.Parameter) for tensor in tensors)


def runs_plainly(*values: Any) -> bool:
    """Whether operations on these tensors just run, with nothing to trace or transform them."""
    return in_plain_memory(*values) and not transformed() and not recorded()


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
        arguments = list(inputs)
        places = [place for place, is_needed in enumerate(needed) if is_needed]
        for place in places:
            arguments[place] = inputs[place].view_as(inputs[place])
        out = function(*arguments)
    wanted = [arguments[place] for place in places]
    gradients = torch.autograd.grad(out, wanted, grad, create_graph=differentiable)
    by_place = dict(zip(places, gradients, strict=True))
    return tuple(by_place.get(place) for place in range(len(inputs)))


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
        # Tensors have to go through `save_for_backward`, and nothing else may.
        tensors = [value if isinstance(value, Tensor) else None for value in inputs]
        ctx.save_for_backward(*tensors, *saved)
        ctx.options = [None if isinstance(value, Tensor) else value for value in inputs]
        ctx.kernels = kernels
        ctx.standard = standard
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        inputs = list(ctx.options)
        for place in range(len(inputs)):
            if tensors[place] is not None:
                inputs[place] = tensors[place]
        if needs_standard_backward(grad) or not in_plain_memory(grad):
            gradients = standard_gradients(ctx.standard, inputs, ctx.needs_input_grad[2:], grad)
        else:
            saved = _contiguous(tensors[len(inputs) :])
            gradients = ctx.kernels.backward(grad.contiguous(), saved, *_contiguous(inputs))
        without_gradient = [None] * (len(inputs) - len(gradients))
        return None, None, *gradients, *without_gradient  # the first two: `kernels` and `standard`
