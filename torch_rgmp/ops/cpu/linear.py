"""A narrow linear layer over many rows, with its bias and ReLU, on CPU.

At the paper's widths torch's BLAS reached about 55 GFLOP/s a core on an AMD EPYC, and `matmul` 110.
"""

from typing import Any

import torch
from torch import Tensor

from torch_rgmp.ops.cpu.launch import launch, piece_count
from torch_rgmp.ops.cpu.matmul import ZERO, matmul
from torch_rgmp.ops.cpu.simd import LANES, keep, load, positive, share, smaller, splat, store

_TILE = 48


def _forward(piece: int, pieces: int, args: Any) -> None:
    x, transposed, bias, out, rows, d_in, d_out, relu = args[0]
    start, stop = share(rows, piece, pieces)
    for row in range(start, stop, _TILE):
        count, into = smaller(_TILE, stop - row), out + row * d_out
        shape, strides = (count, d_out, d_in), (d_out, 0, d_in, 1, d_out)
        matmul(
            into,
            bias,
            x + row * d_in,
            transposed,
            shape,
            strides,
            (into + count * d_out, x + (row + count) * d_in),
        )
        if relu:
            for at in range(0, count * d_out, LANES):
                value = load(into + at)
                store(into + at, keep(value, positive(value)))


def _backward(piece: int, pieces: int, args: Any) -> None:
    grad, x, weight, out, grad_x, grad_weight, grad_bias, tiles, rows, d_in, d_out, relu = args[0]
    to_weight, to_bias = grad_weight + piece * d_out * d_in, grad_bias + piece * d_out
    start, stop = share(rows, piece, pieces)
    for row in range(start, stop, _TILE):
        count, block = smaller(_TILE, stop - row), grad + row * d_out
        if relu:
            tile, activated = tiles + piece * _TILE * d_out, out + row * d_out
            for at in range(0, count * d_out, LANES):
                store(tile + at, keep(load(block + at), positive(load(activated + at))))
            block = tile
        into, inputs = grad_x + row * d_in, x + row * d_in
        matmul(
            into,
            into,
            block,
            weight,
            (count, d_in, d_out),
            (d_in, ZERO, d_out, 1, d_in),
            (inputs, grad + (row + count) * d_out),
        )
        shape, strides = (d_out, d_in, count), (d_in, d_in, 1, d_out, d_in)
        matmul(
            to_weight,
            to_weight,
            block,
            inputs,
            shape,
            strides,
            (into + count * d_in, out + (row + count) * d_out),
        )
        for j in range(0, d_out, LANES):
            sums = splat(block, 0)
            for i in range(count):
                sums = sums + load(block + (i * d_out + j))
            store(to_bias + j, load(to_bias + j) + sums)


def forward(x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> tuple[Tensor, list[Tensor]]:
    """`x @ weight.T + bias`, then ReLU if asked. Both widths are multiples of 16."""
    out, (d_out, d_in) = x.new_empty(*x.shape[:-1], len(weight)), weight.shape
    sizes = x.numel() // d_in, d_in, d_out, relu
    launch(_forward, piece_count(x.numel() * d_out), (x, weight.T.contiguous(), bias, out, *sizes))
    return out, [out] if relu else []


def backward(
    grad: Tensor, saved: list[Tensor], x: Tensor, weight: Tensor, bias: Tensor, relu: bool
) -> tuple[Tensor, ...]:
    """The gradients of `x`, `weight` and `bias`."""
    (d_out, d_in), pieces = weight.shape, piece_count(x.numel() * len(weight))
    grad_x, grad_weight = torch.empty_like(x), x.new_zeros(pieces, d_out, d_in)
    grad_bias, tiles = x.new_zeros(pieces, d_out), x.new_empty(pieces, _TILE * d_out)
    inputs, sizes = (grad, x, weight, saved[0] if relu else grad), (x.numel() // d_in, d_in, d_out)
    launch(_backward, pieces, (*inputs, grad_x, grad_weight, grad_bias, tiles, *sizes, relu))
    return grad_x, grad_weight.sum(0), grad_bias.sum(0)
