"""Multi-head attention on CPU, for float32 heads whose width is a multiple of 16.

Sixteen queries at a time lie along the vector lanes, so the softmax needs no reduction across
lanes, and their scores against all keys stay in the first-level cache. Padding keys are left out
before any arithmetic. The backward pass recomputes the weights, from each query's largest score
and sum. The loops over exponentials prefetch the next sample, `pace` entries a turn.
"""

import math
from typing import Any

import torch
from torch import Tensor

from torch_rgmp.ops.cpu.compiler import helper
from torch_rgmp.ops.cpu.launch import launch, piece_count
from torch_rgmp.ops.cpu.matmul import ZERO, matmul
from torch_rgmp.ops.cpu.simd import (
    LANES,
    exp2,
    load,
    maximum,
    prefetch,
    share,
    smaller,
    splat,
    store,
    total,
    transpose,
)

_LOG2_E = math.log2(math.e)
_BUFFERS = 9


@helper
def _to_lanes(
    lanes: Any, block: Any, rows: Any, stride: int, count: int, head: int, by: float
) -> None:
    """Fill `block [LANES, head]` with `count` rows times `by`, and `lanes` with its transpose."""
    for j in range(0, head, LANES):
        for i in range(LANES):
            value = load(rows + (i * stride + j)) * by if i < count else splat(rows, 0)
            store(block + (i * head + j), value)
        transpose(lanes + j * LANES, LANES, block + j, head)


@helper
def _pack(keys: Any, values: Any, source: Any, real: Any, sizes: Any) -> int:
    """Copy one head's real keys and values next to each other, and return their number."""
    tokens, stride, width, head = sizes
    count = 0
    for token in range(tokens):
        if real[token]:
            for j in range(0, head, LANES):
                store(keys + (count * head + j), load(source + (token * stride + j)))
                store(values + (count * head + j), load(source + (token * stride + width + j)))
            count += 1
    return count


def _forward(piece: int, pieces: int, args: Any) -> None:
    query, key_value, real, bias, out, softmax, scratch = args[0][:7]
    batch, size, tokens, width, heads, q_stride, kv_stride, masked, room, scale = args[0][7:]
    head, keys = width // heads, scratch + piece * _BUFFERS * room
    values, lanes, block, scores = keys + room, keys + 2 * room, keys + 3 * room, keys + 4 * room
    nowhere, pace = (keys, keys), LANES * q_stride // (heads * tokens) + 1
    first_task, last_task = share(batch * heads, piece, pieces)
    for task in range(first_task, last_task):
        sample, column = task // heads, task % heads * head
        source = key_value + ((sample * tokens + 1) * kv_stride - 2 * width + column)
        seen = _pack(keys, values, source, real + sample * tokens, (tokens, kv_stride, width, head))
        ahead = ((sample + 1) * heads + task % heads) * size * q_stride // heads
        for first in range(0, size, LANES):
            count, row = smaller(LANES, size - first), sample * size + first
            rows = query + (row * q_stride + column)
            _to_lanes(lanes, block, rows, q_stride, count, head, scale * _LOG2_E)
            strides = (LANES, LANES if masked else ZERO, head, 1, LANES)
            matmul(
                scores, bias + first * tokens, keys, lanes, (seen, LANES, head), strides, nowhere
            )
            top, sums = splat(scores, -1e38), splat(scores, 1e-30)  # so that no keys give 0
            for at in range(0, seen * LANES, LANES):
                top = maximum(load(scores + at), top)
            for at in range(0, seen * LANES, LANES):
                prefetch(query + ahead)
                ahead += pace
                weight = exp2(load(scores + at) - top)
                store(scores + at, weight)
                sums = sums + weight
            matmul(
                block,
                block,
                scores,
                values,
                (LANES, head, seen),
                (head, ZERO, 1, LANES, head),
                nowhere,
            )
            store(lanes, splat(sums, 1) / sums)
            kept = softmax + 2 * (task * ((size + LANES - 1) // LANES) * LANES + first)
            store(kept, splat(top, 0) - top)
            store(kept + LANES, load(lanes))
            for i in range(count):
                into = out + ((row + i) * width + column)
                for j in range(0, head, LANES):
                    store(into + j, load(block + (i * head + j)) * lanes[i])


def _backward(piece: int, pieces: int, args: Any) -> None:
    grad, query, key_value, real, bias, out, softmax, grad_q, grad_kv, scratch = args[0][:10]
    batch, size, tokens, width, heads, q_stride, kv_stride, masked, room, scale = args[0][10:]
    head, keys = width // heads, scratch + piece * _BUFFERS * room
    values, lanes, block, scores = keys + room, keys + 2 * room, keys + 3 * room, keys + 4 * room
    slopes, to_keys, to_values, means = (
        keys + 5 * room,
        keys + 6 * room,
        keys + 7 * room,
        keys + 8 * room,
    )
    nowhere, pace = (keys, keys), LANES * q_stride // (heads * tokens) + 1
    first_task, last_task = share(batch * heads, piece, pieces)
    for task in range(first_task, last_task):
        sample, column = task // heads, task % heads * head
        offset, flags = (
            (sample * tokens + 1) * kv_stride - 2 * width + column,
            real + sample * tokens,
        )
        seen = _pack(keys, values, key_value + offset, flags, (tokens, kv_stride, width, head))
        by_query = (seen, LANES, head)
        ahead = ((sample + 1) * heads + task % heads) * size * q_stride // heads
        for first in range(0, size, LANES):
            count, row = smaller(LANES, size - first), sample * size + first
            kept = softmax + 2 * (task * ((size + LANES - 1) // LANES) * LANES + first)
            adding = head if first else ZERO
            upstream, result = grad + (row * width + column), out + (row * width + column)
            _to_lanes(lanes, block, upstream, width, count, head, scale)
            store(means, splat(means, 0))
            for i in range(count):
                dot = splat(grad, 0)
                for j in range(0, head, LANES):
                    dot = dot + load(block + (i * head + j)) * load(result + (i * width + j))
                means[i] = -total(dot)
            matmul(slopes, means, values, lanes, by_query, (LANES, 0, head, 1, LANES), nowhere)
            rows = query + (row * q_stride + column)
            _to_lanes(lanes, block, rows, q_stride, count, head, scale * _LOG2_E)
            strides = (LANES, LANES if masked else ZERO, head, 1, LANES)
            matmul(scores, bias + first * tokens, keys, lanes, by_query, strides, nowhere)
            shift, factor = load(kept), load(kept + LANES)
            for at in range(0, seen * LANES, LANES):
                prefetch(query + ahead)
                prefetch(grad_q + ahead)
                ahead += pace
                weight = exp2(load(scores + at) + shift) * factor
                store(scores + at, weight)
                store(slopes + at, weight * load(slopes + at))
            by_key = (seen, head, count)
            matmul(
                to_values,
                to_values,
                scores,
                upstream,
                by_key,
                (head, adding, LANES, 1, width),
                nowhere,
            )
            matmul(
                to_keys, to_keys, slopes, rows, by_key, (head, adding, LANES, 1, q_stride), nowhere
            )
            matmul(
                block,
                block,
                slopes,
                keys,
                (LANES, head, seen),
                (head, ZERO, 1, LANES, head),
                nowhere,
            )
            for i in range(count):
                into = grad_q + ((row + i) * q_stride + column)
                for j in range(0, head, LANES):
                    store(into + j, load(block + (i * head + j)))
        at = 0
        for token in range(tokens):
            into = grad_kv + (offset + token * kv_stride)
            for j in range(0, head, LANES):
                key = value = splat(grad, 0)
                if flags[token]:
                    key, value, at = load(to_keys + at), load(to_values + at), at + LANES
                store(into + j, key)
                store(into + (width + j), value)


def _arguments(
    query: Tensor, key_value: Tensor | None, allowed: Tensor | None, heads: int, scale: float
) -> tuple[tuple[Tensor, ...], Tensor, tuple[Any, ...]]:
    """The inputs, each piece's buffers and the sizes, as both kernels take them."""
    source = query if key_value is None else key_value
    (batch, size, _), tokens = query.shape, source.size(1)
    width = query.size(2) // 3 if key_value is None else query.size(2)
    masked = key_value is None and allowed is not None
    real = query.new_ones(batch, tokens, dtype=torch.uint8)
    bias = query.new_zeros(-(-size // LANES) * LANES, tokens if masked else 0)
    if allowed is not None and masked:
        bias[:size].masked_fill_(~allowed, -math.inf)
    elif allowed is not None:
        real.copy_(allowed)
    bias = bias.unflatten(0, (-1, LANES)).mT.contiguous()  # [query blocks, keys, LANES]
    pieces = piece_count(3 * batch * size * tokens * width)
    scratch = query.new_empty(pieces, _BUFFERS, max(tokens + 1, LANES) * width // heads)
    sizes = batch, size, tokens, width, heads, query.size(2), source.size(2), masked
    return (query, source, real, bias), scratch, (*sizes, scratch.size(2), scale)


def forward(
    query: Tensor, key_value: Tensor | None, allowed: Tensor | None, heads: int, scale: float
) -> tuple[Tensor, list[Tensor]]:
    """Attention from `query [B, L, d]` to `key_value [B, T, 2d]`, masked by `allowed [B, T]`.

    With no `key_value`, `query` is `[B, L, 3d]` and attends to itself, masked by `allowed [L, L]`.
    """
    inputs, scratch, sizes = _arguments(query, key_value, allowed, heads, scale)
    batch, size, _, width = sizes[:4]
    out = query.new_empty(batch, size, width)
    softmax = query.new_empty(batch, heads, -(-size // LANES), 2, LANES)
    launch(_forward, len(scratch), (*inputs, out, softmax, scratch, *sizes))
    return out, [out, softmax]


def backward(
    grad: Tensor, saved: list[Tensor], query: Tensor, key_value: Tensor | None, *options: Any
) -> tuple[Tensor, Tensor | None]:
    """The gradients of `query` and `key_value`."""
    inputs, scratch, sizes = _arguments(query, key_value, *options)
    grad_query = torch.empty_like(query)
    grad_source = grad_query if key_value is None else torch.empty_like(key_value)
    launch(
        _backward, len(scratch), (grad, *inputs, *saved, grad_query, grad_source, scratch, *sizes)
    )
    return grad_query, None if key_value is None else grad_source
