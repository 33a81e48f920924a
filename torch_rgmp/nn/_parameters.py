"""Making and resetting parameters."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import torch
from torch import nn
from torch_geometric.nn.inits import reset


class Composite(nn.Module):
    """A module whose parameters are, unless it says otherwise, those of its parts."""

    def reset_parameters(self) -> None:
        """Draw all parameters afresh."""
        for child in self.children():
            reset(child)


def is_lazy(parameter: object) -> bool:
    """Whether `parameter` still lacks its shape. Unlike torch's own test, this can be compiled."""
    return isinstance(parameter, nn.UninitializedParameter)


def materialize(parameter: Any, shape: Sequence[int]) -> None:
    """Give a lazy parameter its shape, as one that can train even if this is inference mode."""
    with torch.inference_mode(False):
        parameter.materialize(tuple(shape))


def trainable_later(module: nn.Module) -> AbstractContextManager[Any]:
    """Leaves inference mode for a call that will make lazy parameters, so that they can train."""
    inferring = not torch.compiler.is_compiling() and torch.is_inference_mode_enabled()
    if not inferring or not any(map(is_lazy, module.parameters())):
        return nullcontext()
    stack = ExitStack()
    stack.enter_context(torch.inference_mode(False))
    stack.enter_context(torch.no_grad())
    return stack
