"""A narrow linear layer over many rows, with its bias and ReLU, on CPU.

At the paper's widths torch's BLAS reached about 55 GFLOP/s a core on an AMD EPYC, and `matmul` 90.
"""

from typing import Any

import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from torch_rgmp.ops.cpu.launch import kernel, launch, worker_count
from torch_rgmp.ops.cpu.matmul import matmul
from torch_rgmp.ops.cpu.simd import LANES, address, keep, load, positive, splat, store

_TILE = 48


@kernel()
def _forward_share(worker: int, workers: int, args: Any) -> None:
    x, transposed, bias, out, relu = args
    (rows, d_in), d_out = x.shape, out.shape[1]
    stop = rows * (worker + 1) // workers
    for row in range(rows * worker // workers, stop, _TILE):
        count, into = min(_TILE, stop - row), address(out) + row * d_out
        shape, strides = (count, d_out, d_in), (d_out, d_in, 1, d_out)
        matmul(into, address(x) + row * d_in, address(transposed), shape, strides, False)
        for i in range(count):
            for j in range(0, d_out, LANES):
                value = load(into + (i * d_out + j)) + load(address(bias) + j)
                store(into + (i * d_out + j), keep(value, positive(value)) if relu else value)


@kernel()
def _backward_share(worker: int, workers: int, args: Any) -> None:
    grad, x, weight, activated, grad_x, grad_weight, grad_bias, tiles = args
    (rows, d_in), d_out = x.shape, grad.shape[1]
    stop, tile, to_bias = rows * (worker + 1) // workers, address(tiles[worker]), grad_bias[worker]
    for row in range(rows * worker // workers, stop, _TILE):
        count, first = min(_TILE, stop - row), row * d_out
        for at in range(0, count * d_out, LANES):
            value = load(address(grad) + (first + at))
            if len(activated):
                value = keep(value, positive(load(address(activated) + (first + at))))
            store(tile + at, value)
        for j in range(0, d_out, LANES):
            sums = splat(tile, 0)
            for i in range(count):
                sums = sums + load(tile + (i * d_out + j))
            store(address(to_bias) + j, load(address(to_bias) + j) + sums)
        into, inputs = address(grad_x) + row * d_in, address(x) + row * d_in
        matmul(into, tile, address(weight), (count, d_in, d_out), (d_in, d_out, 1, d_in), False)
        into = address(grad_weight[worker])
        matmul(into, tile, inputs, (d_out, d_in, count), (d_in, 1, d_out, d_in), True)


@kernel(parallel=True)
def _forward_threaded(workers: int, args: Any) -> None:
    for worker in prange(workers):
        _forward_share(worker + 0, workers, args)


@kernel(parallel=True)
def _backward_threaded(workers: int, args: Any) -> None:
    for worker in prange(workers):
        _backward_share(worker + 0, workers, args)


class LinearFunction(torch.autograd.Function):
    """`x @ weight.T + bias`, then ReLU if asked. Both widths are multiples of 16."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
        x, out = x.contiguous(), x.new_empty(*x.shape[:-1], len(weight))
        ctx.workers = worker_count(x.numel() * len(weight))
        args = x.view(-1, x.size(-1)), weight.T.contiguous(), bias, out.view(-1, len(weight)), relu
        launch(_forward_share, _forward_threaded, ctx.workers, *args)
        ctx.save_for_backward(x, weight, out if relu else out.new_empty(0, len(weight)))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight, activated = ctx.saved_tensors
        workers, (d_out, d_in) = ctx.workers, weight.shape
        grad_x, grad_weight = torch.empty_like(x), x.new_zeros(workers, d_out, d_in)
        grad_bias, tiles = x.new_zeros(workers, d_out), x.new_empty(workers, _TILE * d_out)
        inputs = grad.contiguous().view(-1, d_out), x.view(-1, d_in), weight.contiguous()
        results = grad_x.view(-1, d_in), grad_weight, grad_bias, tiles
        args = *inputs, activated.view(-1, d_out), *results
        launch(_backward_share, _backward_threaded, workers, *args)
        return grad_x, grad_weight.sum(0), grad_bias.sum(0), None
