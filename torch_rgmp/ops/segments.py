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
        """E."""
        return self.degree.size(0)

    def is_crowded(self, num_nodes: int) -> bool:
        """Whether there are so many edges that products with matrices beat walking them."""
        return self.num_edges > _CROWDED_ABOVE * num_nodes**2

    def tensors(self) -> list[Tensor]:
        """The fields that an operator can take."""
        return list(self[:-2])


def padded_size(layout: Layout, num_edges: int) -> int:
    """P: the size of the adjacency matrices, if products with them might beat walking the edges.

    The bound is an estimate for an H100, from tensor-core against memory throughput; the GPU
    report prints where the kernels really cross.
    """
    size = layout.num_nodes
    quicker = layout.slots * size * size <= 420 * layout.slots * size + 100 * num_edges
    return whole_tiles(size) if quicker and layout.slots * size * size <= _MOST_CELLS else 0


def whole_tiles(size: int) -> int:
    """`size` rounded up to a multiple of `TILE`."""
    return (size + TILE - 1) // TILE * TILE


def _matrices(slot: Tensor, ends: Tensor, slots: int, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """`adjacency`, `cells` and `spans`, from each edge's `ends [2, E]`: target, then source."""
    end = slots * size * size
    cells = ((slot * size + ends) * size + ends.flip(0)).clamp(max=end)[:, : len(slot) * bool(size)]
    counts = cells.new_zeros(2, end + 1, dtype=torch.int32)
    counts = counts.scatter_add_(1, cells, torch.ones_like(cells, dtype=torch.int32))[:, :-1]
    small = not counts.numel() or int(counts.max()) <= torch.iinfo(torch.int8).max
    adjacency = counts.reshape(2, slots, size, size).to(torch.int8 if small else torch.int32)
    tiles = size // TILE
    used = adjacency.reshape(2, slots, tiles, TILE, tiles, TILE).any(5).any(3)
    before, after = ((side.cumsum(3) == 0).sum(3) for side in (used, used.flip(3)))
    spans = TILE * torch.stack([before, tiles - after], dim=3)
    return adjacency.contiguous(), cells.contiguous(), spans.int()


def build_segments(
    edge_index: Tensor,
    edge_type: Tensor | None,
    layout: Layout,
    n_id: Tensor | None = None,
    padded: int | None = None,
) -> Segments:
    """Check the edges and sort them. `padded` overrides `padded_size`."""
    check_shapes(edge_index, edge_type)
    size, slots = layout.num_nodes, layout.slots
    check_range("edge_index", edge_index, size, "nodes")
    if edge_type is not None:
        check_range("edge_type", edge_type, layout.relations, "relations")
    routes, other = route(edge_index, edge_type, layout, n_id), edge_index.long().contiguous()
    slot, ends = routes.edge_index[1] // max(1, size), other.flip(0)
    segment = (slot * size + ends).clamp(max=slots * size)
    order = (segment * size + other).argsort(dim=1, stable=True)
    sizes = torch.stack([torch.bincount(row, minlength=slots * size + 1) for row in segment])
    runs = segment.gather(1, order)[:, : len(slot) // CHUNK * CHUNK].unflatten(1, (-1, CHUNK))
    whole = (runs[..., 0] == runs[..., -1]) & (runs[..., 0] < slots * size)
    return Segments(
        sizes.cumsum(1) - sizes,
        other.gather(1, order).int(),
        order,
        *routes,
        torch.where(whole, runs[..., 0] // max(1, size), -1).int(),
        *_matrices(slot, ends, slots, padded_size(layout, len(slot)) if padded is None else padded),
        *no_shared_sums(edge_index.device),
        layout,
    )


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
    chunks = neighbour.new_empty(2, 0)
    adjacency = neighbour.new_empty(2, layout.slots, 0, 0, dtype=torch.int8)
    cells = order.new_empty(2, 0)
    spans = neighbour.new_empty(2, layout.slots, 0, 2)
    on_cuda = (chunks, adjacency, cells, spans)
    shared = no_shared_sums(ptr.device)
    return Segments(ptr, neighbour, order, edge_index, degree, *on_cuda, *shared, layout)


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
