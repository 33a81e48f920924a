"""The layer on CPU: neighbour sums, products and activations in one pass over each sample.

A thread takes a slot's non-empty segments a tile at a time, sums their neighbours into a buffer
that stays in the first-level cache, multiplies it by the slot's matrix, and adds the activated
rows to the output. Empty segments cost nothing, repeated ones share one product, and no
intermediate reaches main memory.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_rgmp.ops.cpu.compiler import helper
from torch_rgmp.ops.cpu.launch import launch, piece_count, thread_count
from torch_rgmp.ops.cpu.matmul import ZERO, matmul
from torch_rgmp.ops.cpu.neighbours import TILE, Walk, make_walk, sum_shared, sum_tile
from torch_rgmp.ops.cpu.simd import LANES, keep, load, positive, share, smaller, splat, store, total
from torch_rgmp.ops.cpu.twins import next_twin
from torch_rgmp.ops.segments import Segments

_SAMPLES_PER_THREAD = 8  # from this many on, an uneven share of whole samples costs little
_COMMON_WIDTHS = (16, 64)  # of the default model and the paper's, which get kernels of their own
_ALL_GATES = 0xFFFF  # a word of `gates` has a bit for each of the 16 lanes
_TO_WORD = 4  # the shift from a value's place to its word's; `//` would also test the sign


class _Sizes(NamedTuple):
    batch: int
    num_nodes: int
    d_in: int
    d_out: int
    slots: int
    parts: int  # ranges of nodes in each sample; a task is one range of one sample
    closed: bool  # whether no edge leaves a range
    fixed_width: tuple[int, ...]  # see `_widths`


class _Buffers(NamedTuple):
    """What each piece works in."""

    tiles: Any  # [pieces, 3, tile_size]
    tile_size: int
    nodes: Any  # [pieces, TILE], the node of each row of a tile
    partials: Any  # [pieces, partials_size]; see `neighbours.sum_shared`
    partials_size: int


class _Forward(NamedTuple):
    x: Any  # [B, L, d_in]
    weights: Any  # [S + 1, d_in, d_out]
    signs: Any  # [S]
    out: Any  # [B, L, d_out]
    gates: Any  # [B, S, L, d_out / LANES]
    walk: Walk
    sizes: _Sizes
    buffers: _Buffers


class _Backward(NamedTuple):
    grad: Any  # [B, L, d_out]
    gates: Any
    x: Any
    transposed: Any  # [S + 1, d_out, d_in]
    by_target: Any  # [S * L + 1], the forward pass's `ptr`
    grad_x: Any
    grad_weights: Any  # [pieces, S + 1, d_in, d_out]
    gated: Any  # [pieces, targets, d_out], one slot's share of `grad` at a task's targets
    walk: Walk
    sizes: _Sizes
    buffers: _Buffers


@helper
def _widths(sizes: _Sizes) -> tuple[int, int]:
    """`d_in` and `d_out`, as constants if `fixed_width` has an entry for each vector of both.

    A tuple's length is part of its type, so numba then compiles a kernel for just that width.
    """
    width = LANES * len(sizes.fixed_width)
    if width:
        return width, width
    return sizes.d_in, sizes.d_out


@helper
def _clear(memory: Any, count: int) -> None:
    for at in range(count):
        memory[at] = 0


@helper
def _row_to_fetch(walk: Walk, slots: int, slot: int, node: int, start: int, stop: int) -> int:
    """Where to prefetch from: the next rows, or if tasks are small, the next task's."""
    if walk.fetch_until:
        return node
    return stop + (slot * (stop - start) + node - start - TILE) // slots


@helper
def _add_activated(result: Any, bits: Any, row: Any, target: int, d_out: int, sign: Any) -> None:
    """Add the activation of `row` to the target's output, and note its gates in `bits`."""
    signs = splat(row, sign)
    always_open = 0 if sign else _ALL_GATES
    for j in range(0, d_out, LANES):
        at = target * d_out + j
        value = load(row + j)
        gate = positive(value * signs) | always_open
        bits[at >> _TO_WORD] = gate
        store(result + at, load(result + at) + keep(value, gate))


def _forward(piece: int, pieces: int, pointer: Any) -> None:
    x, weights, signs, out, gates, walk, sizes, buffers = pointer[0]
    batch, num_nodes, _, _, slots, parts, _, _ = sizes
    d_in, d_out = _widths(sizes)
    sums = buffers.tiles + piece * 3 * buffers.tile_size
    products = sums + buffers.tile_size
    nodes = buffers.nodes + piece * TILE
    partials = buffers.partials + piece * buffers.partials_size
    _clear(partials, d_in)
    words = d_out // LANES  # of one node's gates
    strides = (d_out, ZERO, d_in, 1, d_out)

    first_task, last_task = share(batch * parts, piece, pieces)
    for task in range(first_task, last_task):
        sample = task // parts
        start, stop = share(num_nodes, task % parts, parts)
        rows = x + sample * num_nodes * d_in
        result = out + sample * num_nodes * d_out
        scale = walk.scale + sample * walk.scale_stride

        # The output starts as each node's own state, times the root's matrix.
        root = weights + slots * d_in * d_out
        for node in range(start, stop, TILE):
            count = smaller(TILE, stop - node)
            into = result + node * d_out
            block = rows + node * d_in
            ahead = (into + count * d_out, block + count * d_in)
            matmul(into, into, block, root, (count, d_out, d_in), strides, ahead)

        # Each slot then adds its activated product, a tile of neighbourhoods at a time.
        for slot in range(slots):
            matrix = weights + slot * d_in * d_out
            twins = walk.twins + slot * num_nodes
            bits = gates + (sample * slots + slot) * num_nodes * words
            _clear(bits + start * words, (stop - start) * words)
            sign = signs[slot]
            if walk.shared:
                sum_shared(partials, rows, d_in, walk, slot)
            node = start
            while node < stop:
                count, node = sum_tile(
                    sums, nodes, partials, rows, scale, d_in, walk, slot, node, stop
                )
                later = _row_to_fetch(walk, slots, slot, node, start, stop)
                ahead = (result + later * d_out, rows + later * d_in)
                matmul(products, products, sums, matrix, (count, d_out, d_in), strides, ahead)
                for i in range(count):
                    target = nodes[i]
                    while target >= 0:
                        _add_activated(result, bits, products + i * d_out, target, d_out, sign)
                        target = next_twin(twins[target])


@helper
def _hand_to_twins(
    grad_x: Any, x: Any, grad_row: Any, input_row: Any, twins: Any, source: int, d_in: int
) -> None:
    """Add `grad_row` to the gradients of `source` and its twins; sum their states in `input_row`.

    Twins share one sum of gradients, so one product with their summed states serves them all.
    """
    for j in range(0, d_in, LANES):
        at = source * d_in + j
        store(grad_x + at, load(grad_x + at) + load(grad_row + j))
        store(input_row + j, load(x + at))
    twin = next_twin(twins[source])
    while twin >= 0:
        for j in range(0, d_in, LANES):
            at = twin * d_in + j
            store(grad_x + at, load(grad_x + at) + load(grad_row + j))
            store(input_row + j, load(input_row + j) + load(x + at))
        twin = next_twin(twins[twin])


def _backward(piece: int, pieces: int, pointer: Any) -> None:
    args = pointer[0]
    walk = args.walk
    buffers = args.buffers
    batch, num_nodes, _, _, slots, parts, closed, _ = args.sizes
    d_in, d_out = _widths(args.sizes)
    sums = buffers.tiles + piece * 3 * buffers.tile_size
    inputs = sums + buffers.tile_size
    products = inputs + buffers.tile_size
    nodes = buffers.nodes + piece * TILE
    partials = buffers.partials + piece * buffers.partials_size
    matrix_size = d_in * d_out
    grad_weights = args.grad_weights + piece * (slots + 1) * matrix_size
    _clear(grad_weights, (slots + 1) * matrix_size)
    _clear(partials, d_out)
    to_input = (d_in, ZERO, d_out, 1, d_in)
    to_weights = (d_out, d_out, 1, d_in, d_out)

    first_task, last_task = share(batch * parts, piece, pieces)
    for task in range(first_task, last_task):
        sample = task // parts
        start, stop = share(num_nodes, task % parts, parts)
        rows = args.x + sample * num_nodes * d_in
        upstream = args.grad + sample * num_nodes * d_out
        result = args.grad_x + sample * num_nodes * d_in
        scale = walk.scale + sample * walk.scale_stride
        first_target = 0
        targets = num_nodes
        if closed:
            first_target = start
            targets = stop - start
        gated = args.gated + (piece * targets - first_target) * d_out

        # The root's part: it sets the states' gradients, and adds to its matrix's.
        root = args.transposed + slots * matrix_size
        grad_root = grad_weights + slots * matrix_size
        for node in range(start, stop, TILE):
            count = smaller(TILE, stop - node)
            block = upstream + node * d_out
            into = result + node * d_in
            states = rows + node * d_in
            ahead = (states, block + count * d_out)
            matmul(into, into, block, root, (count, d_in, d_out), to_input, ahead)
            ahead = (into + count * d_in, states + count * d_in)
            matmul(grad_root, grad_root, states, block, (d_in, d_out, count), to_weights, ahead)

        for slot in range(slots):
            matrix = args.transposed + slot * matrix_size
            grad_matrix = grad_weights + slot * matrix_size
            twins = walk.twins + slot * num_nodes
            by_target = args.by_target + slot * num_nodes
            bits = args.gates + (sample * slots + slot) * num_nodes * (d_out // LANES)

            # What the activations let through, at each target that has neighbours.
            for node in range(first_target, first_target + targets):
                if by_target[node] < by_target[node + 1]:
                    for at in range(node * d_out, (node + 1) * d_out, LANES):
                        store(gated + at, keep(load(upstream + at), bits[at >> _TO_WORD]))

            # Each source sums that over its targets, for its own gradient and the matrix's.
            if walk.shared:
                sum_shared(partials, gated, d_out, walk, slot)
            node = start
            while node < stop:
                first = node
                count, node = sum_tile(
                    sums, nodes, partials, gated, scale, d_out, walk, slot, node, stop
                )
                ahead = (result + first * d_in, rows + first * d_in)
                matmul(products, products, sums, matrix, (count, d_in, d_out), to_input, ahead)
                for i in range(count):
                    grad_row = products + i * d_in
                    _hand_to_twins(result, rows, grad_row, inputs + i * d_in, twins, nodes[i], d_in)
                later = _row_to_fetch(walk, slots, slot, node, start, stop)
                ahead = (upstream + later * d_out, rows + later * d_in)
                shape = (d_in, d_out, count)
                matmul(grad_matrix, grad_matrix, inputs, sums, shape, to_weights, ahead)


def _edge_dots(piece: int, pieces: int, pointer: Any) -> None:
    """Add up each edge's message, dotted with its target's gated gradient."""
    grad, gates, x, weights, all_dots, all_messages, edges, sizes, separate = pointer[0]
    ptr, neighbour, num_edges = edges
    batch, num_nodes, _, _, slots, _, _, _ = sizes
    d_in, d_out = _widths(sizes)
    messages = all_messages + piece * num_nodes * d_out
    shape = (num_nodes, d_out, d_in)
    strides = (d_out, ZERO, d_in, 1, d_out)

    first_task, last_task = share(batch * slots, piece, pieces)
    for task in range(first_task, last_task):
        sample = task // slots
        slot = task % slots
        dots = all_dots + (sample if separate else piece) * num_edges
        rows = x + sample * num_nodes * d_in
        upstream = grad + sample * num_nodes * d_out
        matrix = weights + slot * d_in * d_out
        matmul(messages, messages, rows, matrix, shape, strides, (upstream, rows))
        starts = ptr + slot * num_nodes
        bits = gates + task * num_nodes * (d_out // LANES)
        for node in range(num_nodes):
            for edge in range(starts[node], starts[node + 1]):
                message = messages + neighbour[edge] * d_out
                dot = splat(grad, 0)
                for j in range(0, d_out, LANES):
                    at = node * d_out + j
                    dot = dot + load(message + j) * keep(load(upstream + at), bits[at >> _TO_WORD])
                dots[edge] += total(dot)


def _divide(x: Tensor, weights: Tensor, segments: Segments) -> tuple[int, _Sizes]:
    """The number of pieces, and the sizes of their tasks."""
    batch, num_nodes, d_in = x.shape
    work = batch * (num_nodes * weights.numel() + segments.num_edges * d_in)
    threads = thread_count(work)
    parts = threads
    if batch % threads == 0 or batch >= _SAMPLES_PER_THREAD * threads:
        parts = 1
    if segments.block:
        parts = max(1, num_nodes // segments.block)
    pieces = min(piece_count(work), max(1, batch * parts))
    d_out = weights.size(2)
    fixed_width: tuple[int, ...] = ()
    if d_in == d_out and d_in in _COMMON_WIDTHS and x.dtype == torch.float32:
        fixed_width = (0,) * (d_in // LANES)
    slots = len(weights) - 1
    closed = segments.block > 0
    return pieces, _Sizes(batch, num_nodes, d_in, d_out, slots, parts, closed, fixed_width)


def _buffers(x: Tensor, pieces: int, sizes: _Sizes, walk: Walk) -> _Buffers:
    width = max(sizes.d_in, sizes.d_out)
    partials = x.new_empty(pieces, sizes.num_nodes if walk.shared else 1, width)
    return _Buffers(
        tiles=x.new_empty(pieces, 3, TILE * width),
        tile_size=TILE * width,
        nodes=x.new_empty(pieces, TILE, dtype=torch.int64),
        partials=partials,
        partials_size=partials.stride(0),
    )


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
    pieces, sizes = _divide(x, weights, segments)
    walk = make_walk(x, scale, segments, side=0, whole_samples=sizes.parts == 1)
    args = _Forward(
        x=x,
        weights=weights,
        signs=x.new_tensor(signs),
        out=out,
        gates=gates.view(torch.uint16),
        walk=walk,
        sizes=sizes,
        buffers=_buffers(x, pieces, sizes, walk),
    )
    launch(_forward, pieces, args)


def backward(
    grad: Tensor,
    gates: Tensor,
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    segments: Segments,
) -> tuple[Tensor, Tensor]:
    """The gradients of `x` and `weights`; see `ops.fused`."""
    pieces, sizes = _divide(x, weights, segments)
    walk = make_walk(grad, scale, segments, side=1, whole_samples=sizes.parts == 1)
    args = _Backward(
        grad=grad,
        gates=gates.view(torch.uint16),
        x=x,
        transposed=weights.mT.contiguous(),
        by_target=segments.ptr[0],
        grad_x=torch.empty_like(x),
        grad_weights=x.new_empty(pieces, *weights.shape),
        gated=x.new_empty(pieces, segments.block or sizes.num_nodes, sizes.d_out),
        walk=walk,
        sizes=sizes,
        buffers=_buffers(x, pieces, sizes, walk),
    )
    launch(_backward, pieces, args)
    return args.grad_x, args.grad_weights.sum(0)


def scale_gradient(
    grad: Tensor, gates: Tensor, x: Tensor, weights: Tensor, segments: Segments, separate: bool
) -> Tensor:
    """The gradient of `scale`: `[B, E]` if the samples have `separate` ones, or else `[E]`."""
    _, sizes = _divide(x, weights, segments)
    pieces = thread_count(x.numel() * sizes.d_out)
    dots = x.new_zeros(sizes.batch if separate else pieces, segments.num_edges)
    messages = x.new_empty(pieces, *grad.shape[1:])
    gates = gates.view(torch.uint16)
    edges = (segments.ptr[0], segments.neighbour[0], segments.num_edges)
    launch(_edge_dots, pieces, (grad, gates, x, weights, dots, messages, edges, sizes, separate))
    if not separate:
        dots = dots.sum(0)
    return torch.empty_like(dots).index_copy_(-1, segments.order[0], dots)
