"""The sum of the `scatter` back end. `RGMPConv.propagate` gathers the messages."""

import torch
from torch import Tensor
from torch_geometric import typing as pyg


def scatter_sum(messages: Tensor, index: Tensor, size: int) -> Tensor:
    """Add up `messages [..., E, d]` into `[..., size, d]`, with torch-scatter if installed."""
    if pyg.WITH_TORCH_SCATTER and not torch.compiler.is_compiling():
        return pyg.torch_scatter.scatter_sum(messages, index, dim=-2, dim_size=size)
    out = messages.new_zeros(*messages.shape[:-2], size, messages.size(-1))
    return out.index_add(-2, index, messages)
