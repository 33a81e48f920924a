"""The edges of a graph, checked and sorted into the structures that the kernels read."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_rgmp.ops.routes import Layout, check_range, check_shapes, route
from torch_rgmp.ops.shared_sums import find_shared_sums, no_shared_sums

CHUNK = 32  # edges in each of the pieces that a hub is cut into on CUDA
TILE = 64  # rows of the adjacency matrix that one program multiplies on CUDA

_MOST_CELLS = 1 << 24  # of the adjacency matrices on one side: 2,048 labels with two relations

# Edges per ordered pair of labels. It is an estimate from the gap between tensor-core and memory
# throughput, not a measurement.
_CROWDED_ABOVE = 0.25

# How many cells of a matrix an H100 multiplies in the time that it walks one segment, or one edge.
# These are estimates of the same kind; the GPU report prints where the kernels really cross.
_CELLS_PER_SEGMENT = 420
_CELLS_PER_EDGE = 100


class Segments(NamedTuple):
    """Edges grouped by slot and node: segment `slot * L + node`.

    Side 0 of a field's first dimension groups by target, for the forward pass, and side 1 by
    source, for the backward pass. Ignored loops sort behind the last segment, so shapes depend on
    E and the layout alone. P is L rounded up to whole tiles, or 0 if no matrices are kept.
    """

    ptr: Tensor  # [2, S * L + 1], where each segment starts
    neighbour: Tensor  # [2, E], the edge's other end
    order: Tensor  # [2, E], the edge's place in the caller's list
    edge_index: Tensor  # as in `Routes`
    degree: Tensor  # as in `Routes`
    chunks: Tensor  # [2, E // CHUNK], the slot of each run of edges within one segment, else -1
    adjacency: Tensor  # [2, S, P, P], the number of edges
    cells: Tensor  # [2, E], each edge's place in a side of `adjacency`; past its end for a loop
    spans: Tensor  # [2, S, P // TILE, 2], the first and the end of each row tile's used columns
    shared_ptr: Tensor  # these three are as in `SharedSums`
    shared_neighbour: Tensor
    shared_parent: Tensor
    layout: Layout | None = None  # not known inside an operator
    block: int = 0  # if not 0, no edge leaves a run of this many nodes; see `ops.subgraphs`

    @property
    def num_edges(self) -> int:
        return self.degree.size(0)

    def is_crowded(self, num_nodes: int) -> bool:
        """Whether there are so many edges that products with matrices beat walking them."""
        return self.num_edges > _CROWDED_ABOVE * num_nodes**2

    def tensors(self) -> list[Tensor]:
        """The fields that an operator can take. They come first, so they make a `Segments` too."""
        return [field for field in self if isinstance(field, Tensor)]


def padded_size(layout: Layout, num_edges: int) -> int:
    """P: the size of the adjacency matrices, if products with them might beat walking the edges."""
    num_segments = layout.slots * layout.num_nodes
    num_cells = num_segments * layout.num_nodes
    cost_of_walking = _CELLS_PER_SEGMENT * num_segments + _CELLS_PER_EDGE * num_edges
    if num_cells <= cost_of_walking and num_cells <= _MOST_CELLS:
        return whole_tiles(layout.num_nodes)
    return 0


def whole_tiles(size: int) -> int:
    """`size` rounded up to a multiple of `TILE`."""
    return (size + TILE - 1) // TILE * TILE


def build_segments(
    edge_index: Tensor,
    edge_type: Tensor | None,
    layout: Layout,
    n_id: Tensor | None = None,
    padded: int | None = None,
) -> Segments:
    """Check the edges and sort them. `padded` overrides `padded_size`."""
    check_shapes(edge_index, edge_type)
    num_nodes = layout.num_nodes
    check_range("edge_index", edge_index, num_nodes, "nodes")
    if edge_type is not None:
        check_range("edge_type", edge_type, layout.relations, "relations")
    routes = route(edge_index, edge_type, layout, n_id)
    slot = routes.edge_index[1] // max(1, num_nodes)

    # From here on, the first dimension is the side.
    neighbour = edge_index.long().contiguous()
    node = neighbour.flip(0)
    num_segments = layout.slots * num_nodes
    segment = (slot * num_nodes + node).clamp(max=num_segments)
    order = (segment * num_nodes + neighbour).argsort(dim=1, stable=True)
    sizes = torch.stack([torch.bincount(side, minlength=num_segments + 1) for side in segment])

    if padded is None:
        padded = padded_size(layout, len(slot))
    cells = _cells(slot, node, neighbour, layout.slots, padded)
    adjacency = _adjacency(cells, layout.slots, padded)
    shared = no_shared_sums(edge_index.device)
    return Segments(
        ptr=sizes.cumsum(1) - sizes,
        neighbour=neighbour.gather(1, order).int(),
        order=order,
        edge_index=routes.edge_index,
        degree=routes.degree,
        chunks=_chunks(segment.gather(1, order), layout),
        adjacency=adjacency,
        cells=cells,
        spans=_spans(adjacency),
        shared_ptr=shared.ptr,
        shared_neighbour=shared.neighbour,
        shared_parent=shared.parent,
        layout=layout,
    )


def _chunks(segment: Tensor, layout: Layout) -> Tensor:
    """`Segments.chunks`, from the sorted edges' `segment [2, E]`."""
    in_whole_runs = segment.size(1) // CHUNK * CHUNK
    runs = segment[:, :in_whole_runs].unflatten(1, (-1, CHUNK))
    first = runs[..., 0]
    within_segment = (first == runs[..., -1]) & (first < layout.slots * layout.num_nodes)
    return torch.where(within_segment, first // max(1, layout.num_nodes), -1).int()


def _cells(slot: Tensor, node: Tensor, neighbour: Tensor, slots: int, padded: int) -> Tensor:
    """`Segments.cells`, from the edges' `slot [E]` and their two ends `[2, E]` on each side."""
    if padded == 0:
        return node.new_empty(2, 0)
    cells = (slot * padded + node) * padded + neighbour
    return cells.clamp(max=slots * padded * padded).contiguous()


def _adjacency(cells: Tensor, slots: int, padded: int) -> Tensor:
    """`Segments.adjacency`, with a byte for each count if that is enough."""
    counts = cells.new_zeros(2, slots * padded * padded + 1, dtype=torch.int32)
    counts.scatter_add_(1, cells, torch.ones_like(cells, dtype=torch.int32))
    adjacency = counts[:, :-1].reshape(2, slots, padded, padded)  # the last took the loops
    if padded == 0 or int(adjacency.max()) <= torch.iinfo(torch.int8).max:
        adjacency = adjacency.to(torch.int8)
    return adjacency.contiguous()


def _spans(adjacency: Tensor) -> Tensor:
    """`Segments.spans`, which let a product skip the empty tiles at both ends of its rows."""
    _, slots, padded, _ = adjacency.shape
    tiles = padded // TILE
    used = adjacency.reshape(2, slots, tiles, TILE, tiles, TILE).any(5).any(3)
    empty_before = (used.cumsum(3) == 0).sum(3)
    empty_after = (used.flip(3).cumsum(3) == 0).sum(3)
    return TILE * torch.stack([empty_before, tiles - empty_after], dim=3).int()


def sparse_segments(
    ptr: Tensor,
    neighbour: Tensor,
    order: Tensor,
    edge_index: Tensor,
    degree: Tensor,
    *,
    layout: Layout,
) -> Segments:
    """Edges that are sorted already, without what only the CUDA kernels read."""
    shared = no_shared_sums(ptr.device)
    return Segments(
        ptr=ptr,
        neighbour=neighbour,
        order=order,
        edge_index=edge_index,
        degree=degree,
        chunks=neighbour.new_empty(2, 0),
        adjacency=neighbour.new_empty(2, layout.slots, 0, 0, dtype=torch.int8),
        cells=order.new_empty(2, 0),
        spans=neighbour.new_empty(2, layout.slots, 0, 2),
        shared_ptr=shared.ptr,
        shared_neighbour=shared.neighbour,
        shared_parent=shared.parent,
        layout=layout,
    )


def with_shared_sums(segments: Segments, layout: Layout) -> Segments:
    """`segments` for a graph that will serve many calls, which repays the search for sums."""
    shared = find_shared_sums(segments.ptr, segments.neighbour, layout.slots, layout.num_nodes)
    return segments._replace(
        shared_ptr=shared.ptr, shared_neighbour=shared.neighbour, shared_parent=shared.parent
    )


def select_slots(segments: Segments, first: int, stop: int, num_nodes: int) -> Segments:
    """The graph with only these slots. The other edges keep their places, as ignored loops do."""
    slots = stop - first
    size = segments.adjacency.size(2)

    def renumbered(places: Tensor, per_slot: int, outside: int) -> Tensor:
        moved = places - first * per_slot
        return torch.where((moved >= 0) & (moved < slots * per_slot), moved, outside)

    source, segment = segments.edge_index
    return segments._replace(
        ptr=segments.ptr[:, first * num_nodes : stop * num_nodes + 1].contiguous(),
        edge_index=torch.stack([source, renumbered(segment, num_nodes, slots * num_nodes)]),
        chunks=renumbered(segments.chunks, 1, -1),
        adjacency=segments.adjacency[:, first:stop].contiguous(),
        cells=renumbered(segments.cells, size * size, slots * size * size),
        spans=segments.spans[:, first:stop].contiguous(),
        shared_ptr=segments.shared_ptr[:, first:stop].contiguous(),
        shared_parent=segments.shared_parent[:, first:stop].contiguous(),
        layout=None,
    )
