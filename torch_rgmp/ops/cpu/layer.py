"""The layer on CPU: neighbour sums, products and activations in one pass over each sample.

A thread takes a slot's non-empty segments a tile at a time, sums their neighbours into a buffer
that stays in the first-level cache, multiplies it by the slot's matrix, and adds the activated
rows to the output. Empty segments cost nothing, repeated ones share one product, and no
intermediate reaches main memory.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_rgmp.ops.cpu.compiler import helper
from torch_rgmp.ops.cpu.launch import launch, worker_count
from torch_rgmp.ops.cpu.matmul import ZERO, matmul
from torch_rgmp.ops.cpu.simd import (
    LANES,
    keep,
    load,
    positive,
    prefetch,
    share,
    smaller,
    splat,
    store,
    total,
)
from torch_rgmp.ops.cpu.twins import find_twins
from torch_rgmp.ops.segments import Segments

_TILE = 48
_TWIN_BATCH, _TWIN_NODES = 16, 64  # with fewer of either, looking for twins does not pay
_AHEAD = 12  # edges between a row's prefetch and its use
_CACHED = 1 << 16  # entries of a sample that the second-level cache holds without prefetching


@helper
def _sum_tile(tile: Any, nodes: Any, rows: Any, width: int, csr: Any, node: int, stop: int) -> Any:
    """Sum `rows` over the next non-empty segments; return their number and the node to go on at."""
    ptr, neighbour, scale, twins, fetch_until = csr
    count = 0
    while node < stop and count < _TILE:
        first, last = ptr[node], ptr[node + 1]
        if first < last and not twins[node] & 1:
            into, j = tile + count * width, 0
            while j + 4 * LANES <= width:
                a = b = c = d = splat(rows, 0)
                if last < fetch_until and last - first <= _AHEAD:  # long ones need no help
                    for edge in range(first + _AHEAD, last + _AHEAD):
                        row = rows + (neighbour[edge] * width + j)
                        for part in range(4):
                            prefetch(row + part * LANES)
                for edge in range(first, last):
                    row, factor = rows + (neighbour[edge] * width + j), scale[edge]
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
                a = splat(rows, 0)
                for edge in range(first, last):
                    a = a + load(rows + (neighbour[edge] * width + j)) * scale[edge]
                store(into + j, a)
                j += LANES
            nodes[count] = node
            count += 1
        node += 1
    return count, node


@helper
def _fetch_from(slot: int, slots: int, node: int, num_nodes: int, large: int) -> int:
    """Which row to prefetch from: the next ones, or if samples are small, of the next sample."""
    return node if large else num_nodes + (slot * num_nodes + node - _TILE) // slots


def _forward(worker: int, workers: int, args: Any) -> None:
    x, weights, scale, ptr, neighbour, twins, signs, out, gates, tiles, nodes = args[0][:11]
    batch, num_nodes, d_in, d_out, slots, fetch_until, parts, tile_size = args[0][11:]
    sums, nodes = tiles + worker * 3 * tile_size, nodes + worker * _TILE
    products, strides = sums + tile_size, (d_out, ZERO, d_in, 1, d_out)
    first_task, last_task = share(batch * parts, worker, workers)
    for task in range(first_task, last_task):
        sample = task // parts
        start, stop = share(num_nodes, task % parts, parts)
        rows, result = x + sample * num_nodes * d_in, out + sample * num_nodes * d_out
        into, root = result + start * d_out, weights + slots * d_in * d_out
        matmul(
            into,
            into,
            rows + start * d_in,
            root,
            (stop - start, d_out, d_in),
            strides,
            (into, rows + start * d_in),
        )
        for slot in range(slots):
            alike = twins + slot * num_nodes
            csr = (ptr + slot * num_nodes, neighbour, scale, alike, fetch_until)
            matrix = weights + slot * d_in * d_out
            bits = gates + (sample * slots + slot) * num_nodes * (d_out // LANES)
            sign, always = splat(rows, signs[slot]), 0 if signs[slot] else 0xFFFF
            node = start
            while node < stop:
                count, node = _sum_tile(sums, nodes, rows, d_in, csr, node, stop)
                at = _fetch_from(slot, slots, node, num_nodes, fetch_until)
                ahead = (result + at * d_out, rows + at * d_in)
                matmul(products, products, sums, matrix, (count, d_out, d_in), strides, ahead)
                for i in range(count):
                    member = nodes[i]
                    while member >= 0:
                        for j in range(0, d_out, LANES):
                            at, value = member * d_out + j, load(products + (i * d_out + j))
                            gate = positive(value * sign) | always
                            bits[at >> 4] = gate
                            store(result + at, load(result + at) + keep(value, gate))
                        member = alike[member] >> 1 if alike[member] > 1 else -1


def _backward(worker: int, workers: int, args: Any) -> None:
    grad, gates, x, transposed, scale, ptr, neighbour, twins, grad_x, grad_weights = args[0][:10]
    gated, tiles, nodes = args[0][10:13]
    batch, num_nodes, d_in, d_out, slots, fetch_until, parts, tile_size = args[0][13:]
    sums, nodes = tiles + worker * 3 * tile_size, nodes + worker * _TILE
    inputs, products, size = sums + tile_size, sums + 2 * tile_size, d_in * d_out
    gated = gated + worker * num_nodes * d_out
    grad_weights = grad_weights + worker * (slots + 1) * size
    to_input, to_weights = (d_in, ZERO, d_out, 1, d_in), (d_out, d_out, 1, d_in, d_out)
    first_task, last_task = share(batch * parts, worker, workers)
    for task in range(first_task, last_task):
        sample = task // parts
        start, stop = share(num_nodes, task % parts, parts)
        rows, result = x + sample * num_nodes * d_in, grad_x + sample * num_nodes * d_in
        upstream = grad + sample * num_nodes * d_out
        back, into = transposed + slots * size, grad_weights + slots * size
        for node in range(start, stop, _TILE):
            count, block = smaller(_TILE, stop - node), upstream + node * d_out
            ahead = (rows + node * d_in, block + count * d_out)
            matmul(result + node * d_in, result, block, back, (count, d_in, d_out), to_input, ahead)
            ahead = (result + (node + count) * d_in, rows + (node + count) * d_in)
            matmul(into, into, rows + node * d_in, block, (d_in, d_out, count), to_weights, ahead)
        for slot in range(slots):
            by_target = ptr + slot * num_nodes
            bits = gates + (sample * slots + slot) * num_nodes * (d_out // LANES)
            for node in range(num_nodes):
                if by_target[node] < by_target[node + 1]:
                    for at in range(node * d_out, (node + 1) * d_out, LANES):
                        store(gated + at, keep(load(upstream + at), bits[at >> 4]))
            alike = twins + slot * num_nodes
            csr = (by_target + (slots * num_nodes + 1), neighbour, scale, alike, fetch_until)
            back, into = transposed + slot * size, grad_weights + slot * size
            node = start
            while node < stop:
                count, node = _sum_tile(sums, nodes, gated, d_out, csr, node, stop)
                at = _fetch_from(slot, slots, node, num_nodes, fetch_until)
                ahead = (result + at * d_in, rows + at * d_in)
                matmul(products, products, sums, back, (count, d_in, d_out), to_input, ahead)
                for i in range(count):
                    first = nodes[i] * d_in
                    for j in range(0, d_in, LANES):
                        at, here = first + j, i * d_in + j
                        store(result + at, load(result + at) + load(products + here))
                        store(inputs + here, load(rows + at))
                    member = alike[nodes[i]] >> 1
                    while member:
                        for j in range(0, d_in, LANES):
                            at, here = member * d_in + j, i * d_in + j
                            store(result + at, load(result + at) + load(products + here))
                            store(inputs + here, load(inputs + here) + load(rows + at))
                        member = alike[member] >> 1
                if not fetch_until:
                    ahead = (upstream + at * d_out, upstream + at * d_out)
                matmul(into, into, inputs, sums, (d_in, d_out, count), to_weights, ahead)


def _edge_dots(worker: int, workers: int, args: Any) -> None:
    """Add up each edge's message, dotted with its target's gated gradient."""
    grad, gates, x, weights, ptr, neighbour, dots, messages = args[0][:8]
    batch, num_nodes, d_in, d_out, slots, num_edges = args[0][8:]
    dots, messages = dots + worker * num_edges, messages + worker * num_nodes * d_out
    first_task, last_task = share(batch * slots, worker, workers)
    for task in range(first_task, last_task):
        sample, slot = task // slots, task % slots
        rows, matrix = x + sample * num_nodes * d_in, weights + slot * d_in * d_out
        shape, strides = (num_nodes, d_out, d_in), (d_out, ZERO, d_in, 1, d_out)
        matmul(messages, messages, rows, matrix, shape, strides, (messages, rows))
        upstream, starts = grad + sample * num_nodes * d_out, ptr + slot * num_nodes
        bits = gates + task * num_nodes * (d_out // LANES)
        for node in range(num_nodes):
            for edge in range(starts[node], starts[node + 1]):
                message, dot = messages + neighbour[edge] * d_out, splat(grad, 0)
                for j in range(0, d_out, LANES):
                    at = node * d_out + j
                    dot = dot + load(message + j) * keep(load(upstream + at), bits[at >> 4])
                dots[edge] += total(dot)


def _workspace(x: Tensor, weights: Tensor, num_edges: int) -> tuple[Tensor, Tensor, list[int]]:
    """Each worker's tiles and node list, and the sizes that end both kernels' arguments."""
    (batch, num_nodes, d_in), slots, d_out = x.shape, len(weights) - 1, weights.size(2)
    workers = worker_count(batch * (num_nodes * weights.numel() + num_edges * d_in))
    parts = 1 if batch % workers == 0 or batch >= 8 * workers else workers  # node ranges a sample
    tiles = x.new_empty(workers, 3, _TILE * max(d_in, d_out))
    fetch_until = max(1, num_edges - _AHEAD) if num_nodes * d_in > _CACHED else 0
    sizes = [batch, num_nodes, d_in, d_out, slots, fetch_until, parts, tiles.size(2)]
    return tiles, x.new_empty(workers, _TILE, dtype=torch.int64), sizes


def _side(
    x: Tensor, scale: Tensor | None, segments: Segments, side: int, sizes: list[int]
) -> tuple[Tensor, ...]:
    """The sorted weights, pointers, neighbours and twins that one pass walks."""
    (batch, num_nodes, _, _, slots, _, parts, _), order = sizes, segments.order[side]
    scale = x.new_ones(len(order)) if scale is None else scale.index_select(0, order)
    neighbour, twins = segments.neighbour[side], x.new_zeros(slots, num_nodes, dtype=torch.int32)
    if batch >= _TWIN_BATCH and num_nodes >= _TWIN_NODES and parts == 1:  # twins span a sample
        find_twins(scale, segments.ptr[side], neighbour, twins)
    return scale, segments.ptr, neighbour, twins


def forward(
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    segments: Segments,
    signs: Sequence[int],
    out: Tensor,
    gates: Tensor,
) -> None:
    """Fill `out` and `gates`; see `ops.fused`."""
    tiles, nodes, sizes = _workspace(x, weights, segments.num_edges)
    graph = _side(x, scale, segments, 0, sizes)
    results = out, gates.zero_().view(torch.uint16), tiles, nodes
    launch(_forward, len(tiles), x, weights, *graph, x.new_tensor(signs), *results, *sizes)


def backward(
    grad: Tensor,
    gates: Tensor,
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    segments: Segments,
) -> tuple[Tensor, Tensor]:
    """The gradients of `x` and `weights`; see `ops.fused`."""
    tiles, nodes, sizes = _workspace(x, weights, segments.num_edges)
    workers = len(tiles)
    grad_x, grad_weights = torch.empty_like(x), x.new_zeros(workers, *weights.shape)
    inputs = grad, gates.view(torch.uint16), x, weights.mT.contiguous()
    graph = _side(x, scale, segments, 1, sizes)
    scratch = x.new_empty(workers, *grad.shape[1:]), tiles, nodes
    launch(_backward, workers, *inputs, *graph, grad_x, grad_weights, *scratch, *sizes)
    return grad_x, grad_weights.sum(0)


def scale_gradient(
    grad: Tensor, gates: Tensor, x: Tensor, weights: Tensor, segments: Segments
) -> Tensor:
    """The gradient of `scale`; see `ops.fused`."""
    workers, order = worker_count(x.numel() * weights.size(2)), segments.order[0]
    dots, messages = x.new_zeros(workers, len(order)), x.new_empty(workers, *grad.shape[1:])
    inputs = grad, gates.view(torch.uint16), x, weights, segments.ptr, segments.neighbour[0]
    sizes = *x.shape, grad.size(2), len(weights) - 1, len(order)
    launch(_edge_dots, workers, *inputs, dots, messages, *sizes)
    return x.new_empty(len(order)).index_copy_(0, order, dots.sum(0))
