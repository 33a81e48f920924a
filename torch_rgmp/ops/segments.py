"""The edges of a graph, checked and sorted into the CSR structures that the back ends read."""

from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor


class Segments(NamedTuple):
    """Edges grouped by slot and node: segment `slot * L + node`.

    Row 0 of the CSR fields groups by target, for the forward pass, and row 1 by source, for the
    backward pass. Self-loops sort behind the last segment, so shapes depend on E and L alone.
    """

    ptr: Tensor  # [2, S * L + 1], where each segment starts
    neighbour: Tensor  # [2, E], the edge's other end
    order: Tensor  # [2, E], the edge's place in the caller's list
    edge_index: Tensor  # [2, E] in the caller's order: source, and segment (S * L for a loop)
    degree: Tensor  # [E] in the caller's order: the size of the target's segment


def _check_values(edge_index: Tensor, edge_type: Tensor, num_nodes: int, relations: int) -> None:
    for name, values, limit, what in [
        ("edge_index", edge_index, num_nodes, "nodes"),
        ("edge_type", edge_type, relations, "relations"),
    ]:
        wrong = values[(values < 0) | (values >= limit)]
        if wrong.numel():
            raise ValueError(
                f"{name} holds {int(wrong[0])}, but there are {limit} {what}: "
                f"values must lie in [0, {limit - 1}]"
            )


def check_shapes(edge_index: Tensor, edge_type: Tensor) -> None:
    """The checks that need no values, and so do not break a compiled graph."""
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(f"edge_index must have shape [2, E], got {list(edge_index.shape)}")
    if edge_type.shape != edge_index.shape[1:]:
        raise ValueError(
            f"edge_type must have one entry for each of the {edge_index.size(1)} edges, "
            f"got shape {list(edge_type.shape)}"
        )
    for name, values in [("edge_index", edge_index), ("edge_type", edge_type)]:
        if values.is_floating_point() or values.dtype == torch.bool:
            raise ValueError(f"{name} must hold integers, got {values.dtype}")


def build_segments(
    edge_index: Tensor, edge_type: Tensor, num_nodes: int, num_relations: int
) -> Segments:
    """Check the edges and sort them."""
    check_shapes(edge_index, edge_type)
    _check_values(edge_index, edge_type, num_nodes, num_relations)
    source, target = edge_index.long()
    end = 2 * num_relations * num_nodes
    first = (2 * edge_type.long() + (target < source)) * num_nodes
    segment = (first + torch.stack([target, source])).masked_fill(source == target, end)
    other = torch.stack([source, target])
    order = (segment * num_nodes + other).argsort(dim=1, stable=True)
    sizes = torch.stack([torch.bincount(row, minlength=end + 1) for row in segment])
    return Segments(
        ptr=sizes.cumsum(1) - sizes,
        neighbour=other.gather(1, order).int(),
        order=order,
        edge_index=torch.stack([source, segment[0]]),
        degree=sizes[0, segment[0]],
    )


_recent: deque[tuple[tuple[object, ...], Tensor, Tensor, Segments]] = deque(maxlen=4)


def _remembered(edge_index: Tensor, edge_type: Tensor, num_nodes: int, relations: int) -> Segments:
    # Contents are compared, since addresses and version counters miss some in-place changes.
    key = (num_nodes, relations, edge_index.device)
    for seen_key, seen_index, seen_type, segments in tuple(_recent):
        if seen_key == key and seen_index.equal(edge_index) and seen_type.equal(edge_type):
            return segments
    with torch.inference_mode(False):  # a later training step has to save these for backward
        segments = build_segments(edge_index, edge_type, num_nodes, relations)
        _recent.appendleft((key, edge_index.clone(), edge_type.clone(), segments))
    return segments


@torch.library.custom_op("torch_rgmp::segments", mutates_args=())
def _segments_op(
    edge_index: Tensor, edge_type: Tensor, num_nodes: int, relations: int
) -> list[Tensor]:
    # Compiled code may reuse an operator's outputs as scratch space, so it gets copies.
    return [part.clone() for part in _remembered(edge_index, edge_type, num_nodes, relations)]


@_segments_op.register_fake
def _(edge_index: Tensor, edge_type: Tensor, num_nodes: int, relations: int) -> list[Tensor]:
    pairs, empty = edge_index.shape, edge_index.new_empty
    return [
        empty((2, 2 * relations * num_nodes + 1)),
        empty(pairs, dtype=torch.int32),
        empty(pairs),
        empty(pairs),
        empty(pairs[1]),
    ]


def cached_segments(
    edge_index: Tensor, edge_type: Tensor, num_nodes: int, num_relations: int
) -> Segments:
    """`build_segments`, skipped when one of the last few graphs had the same contents."""
    check_shapes(edge_index, edge_type)
    find = _segments_op if torch.compiler.is_compiling() else _remembered
    return Segments(*find(edge_index.long(), edge_type.long(), num_nodes, num_relations))
