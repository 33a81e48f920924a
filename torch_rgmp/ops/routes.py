"""Which neighbourhood each edge belongs to. Standard operators only, so that it can be traced."""

from typing import NamedTuple

import torch
from torch import Tensor


class Layout(NamedTuple):
    """How neighbourhoods are numbered: segment `(relation * directions + direction) * L + node`."""

    relations: int
    directions: int  # 2, or 1 if they are not split
    num_nodes: int

    @property
    def slots(self) -> int:
        """The number S of neighbourhoods that each node has."""
        return self.relations * self.directions


class Routes(NamedTuple):
    """The edges in the caller's order. All that the `dense` and `scatter` back ends need."""

    edge_index: Tensor  # [2, E]: source, and segment (S * L for a loop that is ignored)
    degree: Tensor  # [E], the size of the edge's segment


def per_sample(scale: Tensor | None) -> bool:
    """Whether each sample weighs the edges in its own way."""
    return scale is not None and scale.dim() == 2


def check_shapes(edge_index: Tensor, edge_type: Tensor | None) -> None:
    """The checks that need no values, and so do not break a compiled graph."""
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(f"edge_index must have shape [2, E], got {list(edge_index.shape)}")
    if edge_type is not None and edge_type.shape != edge_index.shape[1:]:
        raise ValueError(
            f"edge_type must have one entry for each of the {edge_index.size(1)} edges, "
            f"got shape {list(edge_type.shape)}"
        )
    for name, values in [("edge_index", edge_index), ("edge_type", edge_type)]:
        if values is not None and (values.is_floating_point() or values.dtype == torch.bool):
            raise ValueError(f"{name} must hold integers, got {values.dtype}")


def check_range(name: str, values: Tensor, limit: int, what: str) -> None:
    """Refuse an index outside `range(limit)`. It waits for the device."""
    wrong = values[(values < 0) | (values >= limit)]
    if wrong.numel():
        raise ValueError(
            f"{name} holds {int(wrong[0])}, but there are {limit} {what}: "
            f"values must lie in [0, {limit - 1}]"
        )


def bounded(values: Tensor, limit: int) -> Tensor:
    """`values`, through a lookup that fails outside `range(limit)` even in a saved program."""
    return torch.arange(limit, device=values.device).index_select(0, values.long())


def route(
    edge_index: Tensor, edge_type: Tensor | None, layout: Layout, n_id: Tensor | None
) -> Routes:
    """Give each edge its segment. `n_id [2, L]` ranks the nodes as sources and as targets."""
    num_nodes = layout.num_nodes
    num_segments = layout.slots * num_nodes
    source = bounded(edge_index[0], num_nodes)
    target = bounded(edge_index[1], num_nodes)
    relation: Tensor | int = 0
    if edge_type is not None:
        relation = bounded(edge_type, layout.relations)
    segment = relation * (layout.directions * num_nodes) + target

    if layout.directions == 2:
        source_rank = source
        target_rank = target
        if n_id is not None:
            source_rank = n_id[0][source]
            target_rank = n_id[1][target]
        direction = target_rank < source_rank
        is_loop = source_rank == target_rank
        segment = torch.where(is_loop, num_segments, segment + direction * num_nodes)

    sizes = segment.new_zeros(num_segments + 1).index_add(0, segment, torch.ones_like(segment))
    return Routes(torch.stack([source, segment]), sizes[segment])
