"""The layer on CPU: neighbour sums, products and activations in one pass over each sample.

A thread takes a slot's non-empty segments a tile at a time, sums their neighbours into a buffer
that stays in the first-level cache, multiplies it by the slot's matrix, and adds the activated
rows to the output. Empty segments cost nothing, and no intermediate reaches main memory.
"""

from collections.abc import Sequence
from typing import Any

import torch
from numba import njit, prange
from torch import Tensor

from torch_rgmp.ops.cpu.launch import kernel, launch, worker_count
from torch_rgmp.ops.cpu.matmul import matmul
from torch_rgmp.ops.cpu.simd import LANES, address, keep, load, positive, splat, store, total

_TILE = 48


@njit(nogil=True)
def _sum_tile(tile: Any, nodes: Any, rows: Any, width: int, csr: Any, node: int, stop: int) -> Any:
    """Sum `rows` over the next non-empty segments; return their number and the node to go on at."""
    ptr, neighbour, scale = csr
    count = 0
    while node < stop and count < _TILE:
        first, last = ptr[node], ptr[node + 1]
        if first < last:
            into, j = tile + count * width, 0
            while j + 4 * LANES <= width:
                a = b = c = d = splat(rows, 0)
                for edge in range(first, last):
                    row, factor = rows + (neighbour[edge] * width + j), scale[edge]
                    a = a + load(row) * factor
                    b = b + load(row + LANES) * factor
                    c = c + load(row + 2 * LANES) * factor
                    d = d + load(row + 3 * LANES) * factor
                for part, value in enumerate((a, b, c, d)):
                    store(into + (j + part * LANES), value)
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


@kernel()
def _forward_share(worker: int, workers: int, args: Any) -> None:
    x, weights, scale, ptr, neighbour, signs, out, gates, tiles, node_lists, parts = args
    batch, num_nodes, d_in = x.shape
    slots, d_out = len(signs), out.shape[2]
    sums, products = address(tiles[worker, 0]), address(tiles[worker, 1])
    nodes = address(node_lists[worker])
    strides = (d_out, d_in, 1, d_out)
    tasks = batch * parts
    for task in range(tasks * worker // workers, tasks * (worker + 1) // workers):
        sample, part = divmod(task, parts)
        start, stop = num_nodes * part // parts, num_nodes * (part + 1) // parts
        rows, result = address(x[sample]), address(out[sample])
        root, shape = address(weights[slots]), (stop - start, d_out, d_in)
        matmul(result + start * d_out, rows + start * d_in, root, shape, strides, False)
        for slot in range(slots):
            csr = (address(ptr) + slot * num_nodes, address(neighbour), address(scale))
            matrix, bits = address(weights[slot]), address(gates[sample, slot])
            sign = splat(rows, signs[slot])
            always = 0 if signs[slot] else 0xFFFF
            node = start
            while node < stop:
                count, node = _sum_tile(sums, nodes, rows, d_in, csr, node, stop)
                matmul(products, sums, matrix, (count, d_out, d_in), strides, False)
                for i in range(count):
                    for j in range(0, d_out, LANES):
                        at, value = nodes[i] * d_out + j, load(products + (i * d_out + j))
                        gate = positive(value * sign) | always
                        bits[at >> 4] = gate
                        store(result + at, load(result + at) + keep(value, gate))


@njit(nogil=True)
def _edge_dots(
    into: Any, messages: Any, gated: Any, width: int, csr: Any, nodes: Any, count: int
) -> None:
    """Add each edge's message, dotted with its target's gated gradient, to `into[edge]`."""
    ptr, neighbour, _ = csr
    for i in range(count):
        for edge in range(ptr[nodes[i]], ptr[nodes[i] + 1]):
            message, row, dot = (
                messages + i * width,
                gated + neighbour[edge] * width,
                splat(into, 0),
            )
            for j in range(0, width, LANES):
                dot = dot + load(message + j) * load(row + j)
            into[edge] += total(dot)


@kernel()
def _backward_share(worker: int, workers: int, args: Any) -> None:
    grad, gates, x, weights, transposed, scale, ptr, neighbour = args[:8]
    grad_x, grad_weights, grad_scale, gated_rows, tiles, node_lists, parts = args[8:]
    batch, num_nodes, d_in = x.shape
    slots, d_out = len(weights) - 1, grad.shape[2]
    sums, inputs = address(tiles[worker, 0]), address(tiles[worker, 1])
    products, gated = address(tiles[worker, 2]), address(gated_rows[worker])
    nodes = address(node_lists[worker])
    to_input, to_weights = (d_in, d_out, 1, d_in), (d_out, 1, d_in, d_out)
    tasks = batch * parts
    for task in range(tasks * worker // workers, tasks * (worker + 1) // workers):
        sample, part = divmod(task, parts)
        start, stop = num_nodes * part // parts, num_nodes * (part + 1) // parts
        rows, upstream, result = address(x[sample]), address(grad[sample]), address(grad_x[sample])
        back, into = address(transposed[slots]), address(grad_weights[worker, slots])
        for node in range(start, stop, _TILE):
            count, block = min(_TILE, stop - node), upstream + node * d_out
            matmul(result + node * d_in, block, back, (count, d_in, d_out), to_input, False)
            matmul(into, rows + node * d_in, block, (d_in, d_out, count), to_weights, True)
        for slot in range(slots):
            by_target, bits = address(ptr[0]) + slot * num_nodes, address(gates[sample, slot])
            for node in range(num_nodes):
                if by_target[node] < by_target[node + 1]:
                    for at in range(node * d_out, (node + 1) * d_out, LANES):
                        store(gated + at, keep(load(upstream + at), bits[at >> 4]))
            csr = (address(ptr[1]) + slot * num_nodes, address(neighbour), address(scale))
            back, into = address(transposed[slot]), address(grad_weights[worker, slot])
            node = start
            while node < stop:
                count, node = _sum_tile(sums, nodes, gated, d_out, csr, node, stop)
                matmul(products, sums, back, (count, d_in, d_out), to_input, False)
                for i in range(count):
                    for j in range(0, d_in, LANES):
                        at, here = nodes[i] * d_in + j, i * d_in + j
                        store(result + at, load(result + at) + load(products + here))
                        store(inputs + here, load(rows + at))
                matmul(into, inputs, sums, (d_in, d_out, count), to_weights, True)
                if grad_scale.shape[1]:
                    matrix, strides = address(weights[slot]), (d_out, d_in, 1, d_out)
                    matmul(products, inputs, matrix, (count, d_out, d_in), strides, False)
                    _edge_dots(
                        address(grad_scale[worker]), products, gated, d_out, csr, nodes, count
                    )


@kernel(parallel=True)
def _forward_threaded(workers: int, args: Any) -> None:
    for worker in prange(workers):
        _forward_share(worker + 0, workers, args)


@kernel(parallel=True)
def _backward_threaded(workers: int, args: Any) -> None:
    for worker in prange(workers):
        _backward_share(worker + 0, workers, args)


def _workspace(x: Tensor, weights: Tensor, num_edges: int) -> tuple[Tensor, Tensor, int]:
    """Each worker's tiles and node list, and into how many node ranges a sample is cut."""
    batch, num_nodes, d_in = x.shape
    workers = worker_count(batch * (num_nodes * weights.numel() + num_edges * d_in))
    parts = 1 if batch % workers == 0 or batch >= 8 * workers else workers
    tiles = x.new_empty(workers, 3, _TILE * max(weights.shape[1:]))
    return tiles, x.new_empty(workers, _TILE, dtype=torch.int64), parts


def _sorted_scale(scale: Tensor | None, order: Tensor, like: Tensor) -> Tensor:
    return like.new_ones(len(order)) if scale is None else scale.index_select(0, order)


def forward(
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    ptr: Tensor,
    neighbour: Tensor,
    order: Tensor,
    signs: Sequence[int],
    out: Tensor,
    gates: Tensor,
) -> None:
    """Fill `out` and `gates`; see `ops.fused`."""
    tiles, nodes, parts = _workspace(x, weights, order.size(1))
    gates.zero_()
    graph = _sorted_scale(scale, order[0], x), ptr[0], neighbour[0], torch.tensor(signs)
    results = out, gates.view(torch.uint16), tiles, nodes, parts
    launch(_forward_share, _forward_threaded, len(tiles), x, weights, *graph, *results)


def backward(
    grad: Tensor,
    gates: Tensor,
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    ptr: Tensor,
    neighbour: Tensor,
    order: Tensor,
    scale_grad: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `x`, `weights` and, if asked, `scale`; see `ops.fused`."""
    tiles, nodes, parts = _workspace(x, weights, order.size(1))
    workers = len(tiles)
    grad_x = torch.empty_like(x)
    grad_weights = x.new_zeros(workers, *weights.shape)
    by_edge = x.new_zeros(workers, order.size(1) if scale_grad else 0)
    inputs = grad, gates.view(torch.uint16), x, weights, weights.mT.contiguous()
    graph = _sorted_scale(scale, order[1], x), ptr, neighbour[1]
    results = grad_x, grad_weights, by_edge, x.new_empty(workers, *grad.shape[1:])
    launch(
        _backward_share, _backward_threaded, workers, *inputs, *graph, *results, tiles, nodes, parts
    )
    grad_scale = x.new_empty(by_edge.size(1))
    if scale_grad:
        grad_scale[order[1]] = by_edge.sum(0)
    return grad_x, grad_weights.sum(0), grad_scale
