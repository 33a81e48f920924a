"""Sums over neighbours on CPU, for a tile of nodes at a time.

The forward pass sums the states of each target's sources. The backward pass sums the gated
gradients of each source's targets. Both are a `Walk` over one side of a `Segments`.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_rgmp.ops.cpu.compiler import helper
from torch_rgmp.ops.cpu.simd import LANES, load, prefetch, store
from torch_rgmp.ops.cpu.twins import find_twins, repeats_earlier
from torch_rgmp.ops.routes import per_sample
from torch_rgmp.ops.segments import Segments

TILE = 48  # nodes whose sums stay in the first-level cache until they are multiplied

_TWIN_BATCH = 16  # with fewer samples, looking for twins does not pay
_TWIN_NODES = 64  # nor with fewer nodes
_AHEAD = 12  # edges between a row's prefetch and its use
_CACHED = 1 << 16  # entries of a sample that the second-level cache holds without prefetching


class Walk(NamedTuple):
    """One side of a graph, as the kernels read it. Tensors reach them as pointers."""

    ptr: Any  # [S * L + 1], where each node's edges start
    twins: Any  # [S, L]; see `twins.py`
    shared: bool  # whether the sums start from those of `ops.shared_sums`
    shared_ptr: Any  # [S, 2L + 1], which then takes the place of `ptr` for `neighbour`
    parent: Any  # [S, 2L]
    neighbour: Any  # [E]
    scale: Any  # [E] or [B, E], in the order of `neighbour`
    scale_stride: int  # from one sample's to the next's
    num_nodes: int
    fetch_until: int  # the edges before it have their rows prefetched; 0 if samples are small


def make_walk(
    rows: Tensor, scale: Tensor | None, segments: Segments, side: int, whole_samples: bool
) -> Walk:
    """The walk that sums `rows [B, L, d]`, by threads that take `whole_samples` or parts."""
    batch, num_nodes, width = rows.shape
    ptr = segments.ptr[side]
    neighbour = segments.neighbour[side]
    if scale is None:
        sorted_scale = rows.new_ones(len(neighbour))
    else:
        sorted_scale = scale.index_select(-1, segments.order[side])

    twins = rows.new_zeros(len(ptr) - 1, dtype=torch.int32)
    alike = whole_samples and not per_sample(scale)
    if alike and batch >= _TWIN_BATCH and num_nodes >= _TWIN_NODES:
        find_twins(sorted_scale, ptr, neighbour, twins.view(-1, num_nodes))

    shared = whole_samples and scale is None and segments.shared_ptr.numel() > 0
    shared_ptr = parent = ptr  # which stands in for what is never read
    if shared:
        neighbour = segments.shared_neighbour[side]
        shared_ptr = segments.shared_ptr[side]
        parent = segments.shared_parent[side]
    fetch_until = 0
    if (segments.block or num_nodes) * width > _CACHED:
        fetch_until = max(1, len(neighbour) - _AHEAD)
    return Walk(
        ptr=ptr,
        twins=twins,
        shared=shared,
        shared_ptr=shared_ptr,
        parent=parent,
        neighbour=neighbour,
        scale=sorted_scale,
        scale_stride=len(neighbour) if per_sample(scale) else 0,
        num_nodes=num_nodes,
        fetch_until=fetch_until,
    )


@helper
def _add_edges(
    into: Any, start: Any, rows: Any, scale: Any, width: int, walk: Walk, first: int, last: int
) -> None:
    """Write the row `start`, plus the rows of the edges from `first` to `last`, at `into`."""
    neighbour = walk.neighbour
    j = 0
    while j + 4 * LANES <= width:  # four sums at once, so that none waits for its last addition
        if last < walk.fetch_until and last - first <= _AHEAD:  # long runs need no help
            for edge in range(first + _AHEAD, last + _AHEAD):
                row = rows + (neighbour[edge] * width + j)
                for part in range(4):
                    prefetch(row + part * LANES)
        a = load(start + j)
        b = load(start + (j + LANES))
        c = load(start + (j + 2 * LANES))
        d = load(start + (j + 3 * LANES))
        for edge in range(first, last):
            row = rows + (neighbour[edge] * width + j)
            factor = scale[edge]
            a = a + load(row) * factor
            b = b + load(row + LANES) * factor
            c = c + load(row + 2 * LANES) * factor
            d = d + load(row + 3 * LANES) * factor
        store(into + j, a)
        store(into + (j + LANES), b)
        store(into + (j + 2 * LANES), c)
        store(into + (j + 3 * LANES), d)
        j += 4 * LANES
    while j < width:
        a = load(start + j)
        for edge in range(first, last):
            a = a + load(rows + (neighbour[edge] * width + j)) * scale[edge]
        store(into + j, a)
        j += LANES


@helper
def sum_shared(partials: Any, rows: Any, width: int, walk: Walk, slot: int) -> None:
    """Fill `partials [L, width]`, whose first row is zeros, with the slot's partial sums."""
    num_nodes = walk.num_nodes
    ptr = walk.shared_ptr + (slot * (2 * num_nodes + 1) + num_nodes)
    parent = walk.parent + (slot * 2 * num_nodes + num_nodes)
    for number in range(1, num_nodes):
        first = ptr[number]
        last = ptr[number + 1]
        if first < last or parent[number]:
            start = partials + parent[number] * width
            _add_edges(partials + number * width, start, rows, walk.scale, width, walk, first, last)


@helper
def sum_tile(
    sums: Any,
    nodes: Any,
    partials: Any,
    rows: Any,
    scale: Any,
    width: int,
    walk: Walk,
    slot: int,
    node: int,
    stop: int,
) -> tuple[int, int]:
    """Fill `sums [TILE, width]` and `nodes [TILE]` with the next nodes that have a sum to make.

    Returns their number, and the node to go on at.
    """
    num_nodes = walk.num_nodes
    ptr = walk.ptr + slot * num_nodes
    twins = walk.twins + slot * num_nodes
    shared_ptr = walk.shared_ptr + slot * (2 * num_nodes + 1)
    parent = walk.parent + slot * 2 * num_nodes
    count = 0
    while node < stop and count < TILE:
        first = ptr[node]
        last = ptr[node + 1]
        if first < last and not repeats_earlier(twins[node]):
            start = partials
            if walk.shared:
                first = shared_ptr[node]
                last = shared_ptr[node + 1]
                start = partials + parent[node] * width
            _add_edges(sums + count * width, start, rows, scale, width, walk, first, last)
            nodes[count] = node
            count += 1
        node += 1
    return count, node
