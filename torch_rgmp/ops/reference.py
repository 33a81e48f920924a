"""Equation 9 as it reads. Slow; every back end is tested against it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def _compose(x: Tensor, state: Tensor, composition: str) -> Tensor:
    if composition == "mult":
        return x * state
    if composition == "sub":
        return x - state
    return torch.stack([(x * state.roll(-k)).sum(-1) for k in range(x.size(-1))], dim=-1)


def reference(
    x: Tensor,  # [..., L, d_in]
    edge_index: Tensor,  # [2, E]
    edge_type: Tensor,  # [E]
    weight: Tensor,  # [2, d_in, d_out], or [1, d_in, d_out] if directions are not split
    root: Tensor,  # [d_in, d_out]
    rel: Tensor,  # [R, d_in]
    activations: Sequence[str | Callable[[Tensor], Tensor]] = ("pull", "push"),
    composition: str = "mult",
    aggr: str = "sum",
    edge_weight: Tensor | None = None,  # [E] or [B, E]
) -> Tensor:  # [..., L, d_out]
    """The layer's output, from one dense adjacency matrix per relation and direction."""
    if edge_weight is not None and edge_weight.dim() == 2:
        layer = (edge_index, edge_type, weight, root, rel, activations, composition, aggr)
        rows = zip(x, edge_weight, strict=True)
        return torch.stack([reference(states, *layer, scale) for states, scale in rows])

    num_nodes = x.size(-2)
    source, target = edge_index
    scale = x.new_ones(len(source)) if edge_weight is None else edge_weight
    out = x @ root
    if len(weight) == 2:
        directions = [target > source, target < source]
    else:
        directions = [torch.ones_like(target, dtype=torch.bool)]
    for relation, activation in enumerate(activations):
        for direction, oriented in enumerate(directions):
            chosen = oriented & (edge_type == relation)
            adjacency = x.new_zeros(num_nodes, num_nodes).index_put(
                (target[chosen], source[chosen]), scale[chosen], accumulate=True
            )
            if aggr == "mean":
                count = torch.bincount(target[chosen], minlength=num_nodes)
                adjacency = adjacency / count.clamp(min=1)[:, None]
            total = adjacency @ _compose(x, rel[relation], composition) @ weight[direction]
            if callable(activation):
                total = activation(total.flatten(0, -2)).view_as(total)
            elif activation == "pull":
                total = total.relu()
            elif activation == "push":
                total = -(-total).relu()
            out = out + total
    return out
