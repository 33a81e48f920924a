"""Dropout, a residual connection and LayerNorm in one pass, on CPU.

The dropout mask is a hash of each element's position, so the backward pass recomputes it instead
of reading it from memory.
"""

import math
from typing import Any

import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from torch_rgmp.ops.cpu.launch import kernel, launch, worker_count
from torch_rgmp.ops.cpu.simd import LANES, address, drop, load, splat, store, total


@kernel()
def _forward_share(worker: int, workers: int, args: Any) -> None:
    x, residual, weight, bias, out, unit, inverse_spread, rate, key, eps = args
    rows, width = x.shape
    cut, boost = int(rate * 2**32), 1 / (1 - rate)
    source, skip, result, normed = address(x), address(residual), address(out), address(unit)
    for row in range(rows * worker // workers, rows * (worker + 1) // workers):
        first, sums = row * width, splat(source, 0)
        for at in range(first, first + width, LANES):
            value = drop(load(source + at), at, key, cut) * boost
            if len(residual):
                value = value + load(skip + at)
            store(normed + at, value)
            sums = sums + value
        mean, squares = total(sums) / width, splat(source, 0)
        for at in range(first, first + width, LANES):
            value = load(normed + at) - mean
            squares = squares + value * value
        inverse_spread[row] = factor = 1 / math.sqrt(total(squares) / width + eps)
        for j in range(0, width, LANES):
            value = (load(normed + (first + j)) - mean) * factor
            store(normed + (first + j), value)
            store(result + (first + j), value * load(address(weight) + j) + load(address(bias) + j))


@kernel()
def _backward_share(worker: int, workers: int, args: Any) -> None:
    grad, unit, inverse_spread, weight, grad_x, grad_residual, grad_affine, rate, key = args
    rows, width = grad.shape
    cut, boost = int(rate * 2**32), 1 / (1 - rate)
    upstream, normed, gain = address(grad), address(unit), address(weight)
    to_gain, to_bias = address(grad_affine[worker, 0]), address(grad_affine[worker, 1])
    for row in range(rows * worker // workers, rows * (worker + 1) // workers):
        first = row * width
        sums = dots = splat(upstream, 0)
        for j in range(0, width, LANES):
            g, u = load(upstream + (first + j)), load(normed + (first + j))
            store(to_gain + j, load(to_gain + j) + g * u)
            store(to_bias + j, load(to_bias + j) + g)
            sums = sums + g * load(gain + j)
            dots = dots + g * load(gain + j) * u
        mean, slope = total(sums) / width, total(dots) / width
        for j in range(0, width, LANES):
            at = first + j
            value = load(upstream + at) * load(gain + j) - mean - load(normed + at) * slope
            value = value * inverse_spread[row]
            if len(grad_residual):
                store(address(grad_residual) + at, value)
            store(address(grad_x) + at, drop(value, at, key, cut) * boost)


@kernel(parallel=True)
def _forward_threaded(workers: int, args: Any) -> None:
    for worker in prange(workers):
        _forward_share(worker + 0, workers, args)


@kernel(parallel=True)
def _backward_threaded(workers: int, args: Any) -> None:
    for worker in prange(workers):
        _backward_share(worker + 0, workers, args)


class DropNormFunction(torch.autograd.Function):
    """`layer_norm(dropout(x) + residual)` over a last dimension that is a multiple of 16."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        residual: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        rate: float,
        eps: float,
    ) -> Tensor:
        out, flat = x.new_empty(x.shape), x.reshape(-1, x.size(-1)).contiguous()
        skip = flat[:0] if residual is None else residual.reshape(flat.shape).contiguous()
        unit, inverse_spread = torch.empty_like(flat), x.new_empty(len(flat))
        ctx.dropout = float(rate), int(torch.randint(2**32, ())) if rate else 0
        ctx.has_residual = residual is not None
        arrays = flat, skip, weight, bias, out.view(flat.shape), unit, inverse_spread
        workers = worker_count(16 * x.numel())
        launch(_forward_share, _forward_threaded, workers, *arrays, *ctx.dropout, eps)
        ctx.save_for_backward(unit, inverse_spread, weight)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        unit, inverse_spread, weight = ctx.saved_tensors
        workers = worker_count(16 * grad.numel())
        grad_x = torch.empty_like(unit)
        grad_residual = torch.empty_like(unit if ctx.has_residual else unit[:0])
        affine = unit.new_zeros(workers, 2, unit.size(1))
        inputs = grad.reshape(unit.shape).contiguous(), unit, inverse_spread, weight
        results = grad_x, grad_residual, affine
        launch(_backward_share, _backward_threaded, workers, *inputs, *results, *ctx.dropout)
        to_residual = grad_residual.view(grad.shape) if ctx.has_residual else None
        return grad_x.view(grad.shape), to_residual, *affine.sum(0), None, None
