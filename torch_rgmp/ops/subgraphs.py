"""A graph for each row: the edges among that row's K candidates, in a form that any back end takes.

There are two forms. `Joined` is one graph of B * K nodes with just the edges that exist, like PyG's
`Batch`. The host has to know their number, which costs nothing on CPU. `Complete` is the graph of
all pairs of K nodes, in which each row gives its missing edges a weight of 0. Its shapes are fixed,
as a GPU and the compiler need them, and at a hundred candidates it suits the tensor cores.
"""

from importlib import import_module
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rgmp.ops.pairs import Pairs, look_up
from torch_rgmp.ops.routes import Layout
from torch_rgmp.ops.segments import (
    CHUNK,
    TILE,
    Segments,
    build_segments,
    sparse_segments,
    whole_tiles,
)
from torch_rgmp.ops.shared_sums import no_shared_sums


class Joined(NamedTuple):
    """All rows' subgraphs as one graph, in which row b has the nodes from b * K on."""

    segments: Segments
    edge: Tensor  # for each of its edges, the one in the whole graph

    def states(self, x: Tensor) -> Tensor:
        """`x [B, K, d]` as the nodes of `segments`."""
        return x.flatten(0, 1)

    def pick(self, weight: Tensor) -> Tensor:
        """From the whole graph's `weight`, `[E]` or `[B, E]`, that of each edge that was found."""
        if weight.dim() == 1:
            return weight.index_select(0, self.edge)
        row = self.segments.edge_index[0] // self.segments.block
        return weight[row, self.edge]

    def edge_weight(self, picked: Tensor | None, mean: bool, dtype: torch.dtype) -> Tensor | None:
        """What to pass to the layer for the `picked` weights."""
        return picked


class Complete(NamedTuple):
    """Every pair of K nodes in every slot. Its methods are as those of `Joined`."""

    segments: Segments
    edge: Tensor  # [B, K, K, repeats], an edge of the whole graph, if one was found
    slot: Tensor  # [B, K, K, repeats], its slot, or S if none was

    def states(self, x: Tensor) -> Tensor:
        return x

    def pick(self, weight: Tensor) -> Tensor:
        if weight.size(-1) == 0:  # pairs without an edge still read entry 0
            weight = pad(weight, (0, 1))
        if weight.dim() == 1:
            return weight[self.edge]
        return weight.gather(1, self.edge.flatten(1)).view(self.edge.shape)

    def edge_weight(self, picked: Tensor | None, mean: bool, dtype: torch.dtype) -> Tensor:
        counts = self._by_slot(torch.ones_like(self.slot, dtype=dtype))
        weight = counts
        if picked is not None:
            weight = self._by_slot(picked.to(dtype))
        if mean:  # the layer divides by K, and it should be the number of edges that exist
            weight = weight * counts.size(3) / counts.sum(3, keepdim=True).clamp(min=1)
        return weight.flatten(1)

    def _by_slot(self, values: Tensor) -> Tensor:
        """`[B, S, K, K]`: the sum of the values of each pair's edges in each slot."""
        assert self.segments.layout is not None
        slots = self.segments.layout.slots
        sums = values.new_zeros(*values.shape[:3], slots + 1).scatter_add(3, self.slot, values)
        return sums[..., :slots].permute(0, 3, 1, 2)


def joined_on_cpu(pairs: Pairs, candidates: Tensor, layout: Layout) -> Joined:
    """The subgraphs of `candidates [B, K]`, found by our kernel. `layout` is the whole graph's."""
    batch, size = candidates.shape
    kernels = import_module("torch_rgmp.ops.cpu.subgraphs")  # numba loads on first use
    *sorted_edges, edge = kernels.find(pairs, candidates, layout.slots)
    segments = sparse_segments(*sorted_edges, layout=layout._replace(num_nodes=batch * size))
    return Joined(segments._replace(block=size), edge)


def joined(pairs: Pairs, candidates: Tensor, layout: Layout) -> Joined:
    """As `joined_on_cpu`, by standard operators. It waits for the device."""
    batch, size = candidates.shape
    places, found = look_up(pairs, candidates)
    row, target, source, _ = found.nonzero().T
    places = places[found]
    edge_index = torch.stack([source, target]) + row * size
    # The labels' numbers have settled each edge's direction, so each slot counts as a relation.
    by_slot = Layout(layout.slots, 1, batch * size)
    segments = build_segments(edge_index, pairs.slot[places], by_slot, padded=0)
    segments = segments._replace(layout=layout._replace(num_nodes=batch * size), block=size)
    return Joined(segments, pairs.edge[places])


def complete(pairs: Pairs, candidates: Tensor, layout: Layout) -> Complete:
    """The subgraphs of `candidates [B, K]`, without waiting for the device."""
    places, found = look_up(pairs, candidates)
    segments = complete_segments(layout._replace(num_nodes=candidates.size(1)), candidates.device)
    slot = torch.where(found, pairs.slot[places], layout.slots)
    return Complete(segments, pairs.edge[places], slot)


def complete_segments(layout: Layout, device: torch.device) -> Segments:
    """What `build_segments` would make of all pairs, listed by slot, target and source."""
    slots = layout.slots
    size = layout.num_nodes
    padded = whole_tiles(size)
    edge = torch.arange(slots * size * size, device=device)
    source = edge % size
    segment = edge // size
    target = segment % size
    slot = segment // size

    first_of_run = torch.arange(slots * size * size // CHUNK, device=device) * CHUNK
    within_segment = first_of_run // size == (first_of_run + CHUNK - 1) // size
    chunks = torch.where(within_segment, first_of_run // (size * size), -1)
    ones = torch.ones(2, slots, size, size, dtype=torch.int8, device=device)
    cells = [(slot * padded + target) * padded + source, (slot * padded + source) * padded + target]
    span = torch.arange(2, dtype=torch.int32, device=device) * padded
    shared = no_shared_sums(device)
    return Segments(
        ptr=(torch.arange(slots * size + 1, device=device) * size).repeat(2, 1),
        neighbour=source.int().repeat(2, 1),
        order=torch.stack([edge, (slot * size + source) * size + target]),
        edge_index=torch.stack([source, segment]),
        degree=torch.full_like(edge, size),
        chunks=chunks.int().repeat(2, 1),
        adjacency=pad(ones, (0, padded - size, 0, padded - size)),
        cells=torch.stack(cells),
        spans=span.repeat(2, slots, padded // TILE, 1),
        shared_ptr=shared.ptr,
        shared_neighbour=shared.neighbour,
        shared_parent=shared.parent,
        layout=layout,
    )
