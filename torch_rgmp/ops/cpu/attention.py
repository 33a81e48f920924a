"""Self-attention over labels on CPU, for float32 heads whose width is a multiple of 16.

Sixteen queries at a time lie along the vector lanes, so the softmax needs no reduction across
lanes, and their scores against all keys stay in the first-level cache. The backward pass
recomputes the scores.
"""

import math
from typing import Any

import torch
from numba import njit, prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from torch_rgmp.ops.cpu.launch import kernel, launch, worker_count
from torch_rgmp.ops.cpu.matmul import matmul
from torch_rgmp.ops.cpu.simd import LANES, address, exp2, load, maximum, splat, store

_LOG2_E = math.log2(math.e)


@njit(nogil=True)
def _to_lanes(into: Any, rows: Any, stride: int, count: int, width: int, factor: float) -> None:
    """Transpose `count` rows into `into [width, LANES]`, times `factor`, with 0 in spare lanes."""
    if count < LANES:
        for j in range(width):
            store(into + j * LANES, splat(into, 0))
    for lane in range(count):
        for j in range(width):
            into[j * LANES + lane] = rows[lane * stride + j] * factor


@njit(nogil=True)
def _copy_rows(into: Any, into_stride: int, rows: Any, stride: int, count: int, width: int) -> None:
    for i in range(count):
        for j in range(0, width, LANES):
            store(into + (i * into_stride + j), load(rows + (i * stride + j)))


@njit(nogil=True)
def _softmax(scores: Any, keys: Any, queries: Any, bias: Any, size: int, head: int) -> None:
    """Fill `scores [size, LANES]` with attention weights. `queries` carries the base-2 scale."""
    if len(bias):
        _copy_rows(scores, LANES, address(bias), LANES, size, LANES)
    matmul(scores, keys, queries, (size, LANES, head), (LANES, head, 1, LANES), len(bias) > 0)
    top, sums = load(scores), splat(scores, 0)
    for at in range(0, size * LANES, LANES):
        top = maximum(load(scores + at), top)
    for at in range(0, size * LANES, LANES):
        weight = exp2(load(scores + at) - top)
        store(scores + at, weight)
        sums = sums + weight
    share = splat(scores, 1) / sums
    for at in range(0, size * LANES, LANES):
        store(scores + at, load(scores + at) * share)


@kernel()
def _forward_share(worker: int, workers: int, args: Any) -> None:
    qkv, bias, out, scratch, heads = args
    batch, size, width = out.shape
    head, stride, tasks = width // heads, 3 * width, batch * heads
    keys, values = address(scratch[worker, 0]), address(scratch[worker, 1])
    queries, scores = address(scratch[worker, 2]), address(scratch[worker, 3])
    for task in range(tasks * worker // workers, tasks * (worker + 1) // workers):
        sample, column = task // heads, task % heads * head
        source, result = address(qkv[sample]) + column, address(out[sample]) + column
        _copy_rows(keys, head, source + width, stride, size, head)
        _copy_rows(values, head, source + 2 * width, stride, size, head)
        for first in range(0, size, LANES):
            count = min(LANES, size - first)
            _to_lanes(queries, source + first * stride, stride, count, head, _LOG2_E / head**0.5)
            _softmax(scores, keys, queries, bias[first // LANES], size, head)
            into = result + first * width
            matmul(into, scores, values, (count, head, size), (width, 1, LANES, head), False)


@kernel()
def _backward_share(worker: int, workers: int, args: Any) -> None:
    grad, qkv, bias, grad_qkv, scratch, heads = args
    batch, size, width = grad.shape
    head, stride, tasks = width // heads, 3 * width, batch * heads
    keys, values = address(scratch[worker, 0]), address(scratch[worker, 1])
    lanes, scores = address(scratch[worker, 2]), address(scratch[worker, 3])
    grad_keys, grad_values = address(scratch[worker, 4]), address(scratch[worker, 5])
    slopes = address(scratch[worker, 6])
    for task in range(tasks * worker // workers, tasks * (worker + 1) // workers):
        sample, column = task // heads, task % heads * head
        source, result = address(qkv[sample]) + column, address(grad_qkv[sample]) + column
        _copy_rows(keys, head, source + width, stride, size, head)
        _copy_rows(values, head, source + 2 * width, stride, size, head)
        for first in range(0, size, LANES):
            count = min(LANES, size - first)
            queries = source + first * stride
            upstream = address(grad[sample]) + (first * width + column)
            _to_lanes(lanes, queries, stride, count, head, _LOG2_E / head**0.5)
            _softmax(scores, keys, lanes, bias[first // LANES], size, head)
            _to_lanes(lanes, upstream, width, count, head, 1 / head**0.5)
            matmul(slopes, values, lanes, (size, LANES, head), (LANES, head, 1, LANES), False)
            mean = splat(scores, 0)
            for at in range(0, size * LANES, LANES):
                mean = mean + load(scores + at) * load(slopes + at)
            for at in range(0, size * LANES, LANES):
                store(slopes + at, load(scores + at) * (load(slopes + at) - mean))
            by_key = (size, head, count)
            matmul(grad_values, scores, upstream, by_key, (head, LANES, 1, width), first > 0)
            matmul(grad_keys, slopes, queries, by_key, (head, LANES, 1, stride), first > 0)
            into = result + first * stride
            matmul(into, slopes, keys, (count, head, size), (stride, 1, LANES, head), False)
        _copy_rows(result + width, stride, grad_keys, head, size, head)
        _copy_rows(result + 2 * width, stride, grad_values, head, size, head)


@kernel(parallel=True)
def _forward_threaded(workers: int, args: Any) -> None:
    for worker in prange(workers):
        _forward_share(worker + 0, workers, args)


@kernel(parallel=True)
def _backward_threaded(workers: int, args: Any) -> None:
    for worker in prange(workers):
        _backward_share(worker + 0, workers, args)


def _scratch(qkv: Tensor, heads: int) -> Tensor:
    workers = worker_count(qkv.numel() * qkv.size(1))
    return qkv.new_empty(workers, 7, max(qkv.size(1), LANES) * qkv.size(2) // (3 * heads))


class AttentionFunction(torch.autograd.Function):
    """`qkv [B, L, 3d]` to `[B, L, d]`; `allowed [L, L]` says which keys each query may see."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, heads: int, allowed: Tensor | None) -> Tensor:
        qkv, size = qkv.contiguous(), qkv.size(1)
        bias = qkv.new_zeros(-(-size // LANES) * LANES, 0 if allowed is None else size)
        if allowed is not None:
            bias[:size].masked_fill_(~allowed, -math.inf)
        bias = bias.unflatten(0, (-1, LANES)).mT.contiguous()  # [query blocks, keys, LANES]
        out, scratch = qkv.new_empty(len(qkv), size, qkv.size(2) // 3), _scratch(qkv, heads)
        launch(_forward_share, _forward_threaded, len(scratch), qkv, bias, out, scratch, heads)
        ctx.save_for_backward(qkv, bias)
        ctx.heads = heads
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        qkv, bias = ctx.saved_tensors
        result, scratch = torch.empty_like(qkv), _scratch(qkv, ctx.heads)
        args = grad.contiguous(), qkv, bias, result, scratch, ctx.heads
        launch(_backward_share, _backward_threaded, len(scratch), *args)
        return result, None, None
