"""Multi-head attention on CPU, for float32 heads whose width is a multiple of 16.

Sixteen queries at a time lie along the vector lanes, so the softmax needs no reduction across
lanes, and their scores against all keys stay in the first-level cache. Padding keys are left out
before any arithmetic. The backward pass recomputes the weights, from each query's largest score
and sum. The loops over exponentials prefetch the next sample, `pace` entries a turn.
"""

import math
from typing import Any, NamedTuple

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
_BUFFERS = 9  # that each piece works in


class _Inputs(NamedTuple):
    """What both passes read. Tensors reach them as pointers."""

    query: Any  # [B, L, q_stride], whose rows start with the queries
    key_value: Any  # [B, T, kv_stride], whose rows end with the keys and the values
    real: Any  # [B, T], 0 at padding
    bias: Any  # [L / LANES, T, LANES], added to the scores if `masked`
    masked: bool
    scale: float


class _Sizes(NamedTuple):
    batch: int
    queries: int  # L
    tokens: int  # T
    width: int  # d, of all heads together
    heads: int
    q_stride: int
    kv_stride: int
    room: int  # entries of each buffer


@helper
def _to_lanes(
    lanes: Any, block: Any, rows: Any, stride: int, count: int, head: int, by: float
) -> None:
    """Fill `block [LANES, head]` with `count` rows times `by`, and `lanes` with its transpose."""
    for j in range(0, head, LANES):
        for i in range(LANES):
            if i < count:
                value = load(rows + (i * stride + j)) * by
            else:
                value = splat(rows, 0)
            store(block + (i * head + j), value)
        transpose(lanes + j * LANES, LANES, block + j, head)


@helper
def _pack(keys: Any, values: Any, source: Any, real: Any, head: int, sizes: _Sizes) -> int:
    """Copy one head's real keys and values next to each other, and return their number."""
    count = 0
    for token in range(sizes.tokens):
        if real[token]:
            key = source + token * sizes.kv_stride
            value = key + sizes.width
            for j in range(0, head, LANES):
                store(keys + (count * head + j), load(key + j))
                store(values + (count * head + j), load(value + j))
            count += 1
    return count


def _forward(piece: int, pieces: int, pointer: Any) -> None:
    out, softmax, scratch, inputs, sizes = pointer[0]
    query, key_value, real, bias, masked, scale = inputs
    batch, queries, tokens, width, heads, q_stride, kv_stride, room = sizes
    head = width // heads  # the width of one
    padded_queries = (queries + LANES - 1) // LANES * LANES
    keys = scratch + piece * _BUFFERS * room  # [T, head]
    values = keys + room  # [T, head]
    lanes = values + room  # [head, LANES]
    block = lanes + room  # [LANES, head]
    scores = block + room  # [T, LANES]
    nowhere = (keys, keys)  # for `matmul` to prefetch
    pace = LANES * q_stride // (heads * tokens) + 1
    to_scores = (LANES, LANES if masked else ZERO, head, 1, LANES)
    to_queries = (head, ZERO, 1, LANES, head)

    first_task, last_task = share(batch * heads, piece, pieces)
    for task in range(first_task, last_task):
        sample = task // heads
        column = task % heads * head
        first_key = (sample * tokens + 1) * kv_stride - 2 * width + column
        seen = _pack(keys, values, key_value + first_key, real + sample * tokens, head, sizes)
        ahead = (task + heads) * queries * q_stride // heads

        for first in range(0, queries, LANES):
            count = smaller(LANES, queries - first)
            row = sample * queries + first
            rows = query + (row * q_stride + column)
            _to_lanes(lanes, block, rows, q_stride, count, head, scale * _LOG2_E)
            mask = bias + first * tokens
            matmul(scores, mask, keys, lanes, (seen, LANES, head), to_scores, nowhere)

            # The weights, not yet divided by their sum, and their product with the values.
            top = splat(scores, -1e38)
            sums = splat(scores, 1e-30)  # so that a query without keys gives 0
            for at in range(0, seen * LANES, LANES):
                top = maximum(load(scores + at), top)
            for at in range(0, seen * LANES, LANES):
                prefetch(query + ahead)
                ahead += pace
                weight = exp2(load(scores + at) - top)
                store(scores + at, weight)
                sums = sums + weight
            matmul(block, block, scores, values, (LANES, head, seen), to_queries, nowhere)

            # Keep what the backward pass needs of the softmax, and divide by the sums.
            shifts = softmax + 2 * (task * padded_queries + first)
            factors = shifts + LANES
            store(shifts, splat(top, 0) - top)
            store(factors, splat(sums, 1) / sums)
            for i in range(count):
                into = out + ((row + i) * width + column)
                for j in range(0, head, LANES):
                    store(into + j, load(block + (i * head + j)) * factors[i])


def _backward(piece: int, pieces: int, pointer: Any) -> None:
    grad, out, softmax, grad_query, grad_key_value, scratch, inputs, sizes = pointer[0]
    query, key_value, real, bias, masked, scale = inputs
    batch, queries, tokens, width, heads, q_stride, kv_stride, room = sizes
    head = width // heads
    padded_queries = (queries + LANES - 1) // LANES * LANES
    keys = scratch + piece * _BUFFERS * room  # these five are as in `_forward`
    values = keys + room
    lanes = values + room
    block = lanes + room
    scores = block + room
    grad_scores = scores + room  # [T, LANES]
    grad_keys = grad_scores + room  # [T, head]
    grad_values = grad_keys + room  # [T, head]
    means = grad_values + room  # [LANES], minus the weighted mean of the weights' gradients
    nowhere = (keys, keys)
    pace = LANES * q_stride // (heads * tokens) + 1
    to_scores = (LANES, LANES if masked else ZERO, head, 1, LANES)
    to_grad_scores = (LANES, 0, head, 1, LANES)
    to_queries = (head, ZERO, 1, LANES, head)

    first_task, last_task = share(batch * heads, piece, pieces)
    for task in range(first_task, last_task):
        sample = task // heads
        column = task % heads * head
        first_key = (sample * tokens + 1) * kv_stride - 2 * width + column
        is_real = real + sample * tokens
        seen = _pack(keys, values, key_value + first_key, is_real, head, sizes)
        by_query = (seen, LANES, head)
        ahead = (task + heads) * queries * q_stride // heads

        for first in range(0, queries, LANES):
            count = smaller(LANES, queries - first)
            row = sample * queries + first

            # The gradients of the weights, less each query's mean.
            upstream = grad + (row * width + column)
            result = out + (row * width + column)
            _to_lanes(lanes, block, upstream, width, count, head, scale)
            store(means, splat(means, 0))
            for i in range(count):
                dot = splat(grad, 0)
                for j in range(0, head, LANES):
                    dot = dot + load(block + (i * head + j)) * load(result + (i * width + j))
                means[i] = -total(dot)
            matmul(grad_scores, means, values, lanes, by_query, to_grad_scores, nowhere)

            # The weights once more, and with them the gradients of the scores.
            rows = query + (row * q_stride + column)
            _to_lanes(lanes, block, rows, q_stride, count, head, scale * _LOG2_E)
            matmul(scores, bias + first * tokens, keys, lanes, by_query, to_scores, nowhere)
            shifts = softmax + 2 * (task * padded_queries + first)
            shift = load(shifts)
            factor = load(shifts + LANES)
            for at in range(0, seen * LANES, LANES):
                prefetch(query + ahead)
                prefetch(grad_query + ahead)
                ahead += pace
                weight = exp2(load(scores + at) + shift) * factor
                store(scores + at, weight)
                store(grad_scores + at, weight * load(grad_scores + at))

            # The first queries set the gradients of keys and values, and later ones add to them.
            by_key = (seen, head, count)
            start_row = head if first else ZERO
            strides = (head, start_row, LANES, 1, width)
            matmul(grad_values, grad_values, scores, upstream, by_key, strides, nowhere)
            strides = (head, start_row, LANES, 1, q_stride)
            matmul(grad_keys, grad_keys, grad_scores, rows, by_key, strides, nowhere)
            matmul(block, block, grad_scores, keys, (LANES, head, seen), to_queries, nowhere)
            for i in range(count):
                into = grad_query + ((row + i) * q_stride + column)
                for j in range(0, head, LANES):
                    store(into + j, load(block + (i * head + j)))

        # The reverse of `_pack`, with zeros at the padding.
        at = 0
        for token in range(tokens):
            into = grad_key_value + (first_key + token * kv_stride)
            for j in range(0, head, LANES):
                grad_key = splat(grad, 0)
                grad_value = splat(grad, 0)
                if is_real[token]:
                    grad_key = load(grad_keys + at)
                    grad_value = load(grad_values + at)
                    at += LANES
                store(into + j, grad_key)
                store(into + (width + j), grad_value)


def _arguments(
    query: Tensor, key_value: Tensor | None, allowed: Tensor | None, heads: int, scale: float
) -> tuple[_Inputs, _Sizes]:
    batch, queries, q_stride = query.shape
    width = q_stride
    masked = False
    if key_value is None:
        key_value = query
        width = q_stride // 3
        masked = allowed is not None
    _, tokens, kv_stride = key_value.shape

    real = query.new_ones(batch, tokens, dtype=torch.uint8)
    bias = query.new_zeros(math.ceil(queries / LANES) * LANES, tokens if masked else 0)
    if allowed is not None:
        if masked:
            bias[:queries].masked_fill_(~allowed, -math.inf)
        else:
            real.copy_(allowed)
    bias = bias.unflatten(0, (-1, LANES)).mT.contiguous()

    room = max(tokens + 1, LANES) * width // heads
    inputs = _Inputs(query, key_value, real, bias, masked, scale)
    return inputs, _Sizes(batch, queries, tokens, width, heads, q_stride, kv_stride, room)


def _piece_count(sizes: _Sizes) -> int:
    return piece_count(3 * sizes.batch * sizes.queries * sizes.tokens * sizes.width)


def forward(
    query: Tensor, key_value: Tensor | None, allowed: Tensor | None, heads: int, scale: float
) -> tuple[Tensor, list[Tensor]]:
    """Attention from `query [B, L, d]` to `key_value [B, T, 2d]`, masked by `allowed [B, T]`.

    With no `key_value`, `query` is `[B, L, 3d]` and attends to itself, masked by `allowed [L, L]`.
    """
    inputs, sizes = _arguments(query, key_value, allowed, heads, scale)
    pieces = _piece_count(sizes)
    scratch = query.new_empty(pieces, _BUFFERS, sizes.room)
    out = query.new_empty(sizes.batch, sizes.queries, sizes.width)
    # For each query, minus its largest score, and the inverse of its sum of exponentials.
    softmax = query.new_empty(sizes.batch, heads, math.ceil(sizes.queries / LANES), 2, LANES)
    launch(_forward, pieces, (out, softmax, scratch, inputs, sizes))
    return out, [out, softmax]


def backward(
    grad: Tensor,
    saved: list[Tensor],
    query: Tensor,
    key_value: Tensor | None,
    allowed: Tensor | None,
    heads: int,
    scale: float,
) -> tuple[Tensor, Tensor | None]:
    """The gradients of `query` and `key_value`."""
    out, softmax = saved
    inputs, sizes = _arguments(query, key_value, allowed, heads, scale)
    pieces = _piece_count(sizes)
    scratch = query.new_empty(pieces, _BUFFERS, sizes.room)
    grad_query = torch.empty_like(query)
    grad_key_value = grad_query if key_value is None else torch.empty_like(key_value)
    args = (grad, out, softmax, grad_query, grad_key_value, scratch, inputs, sizes)
    launch(_backward, pieces, args)
    if key_value is None:
        return grad_query, None
    return grad_query, grad_key_value
