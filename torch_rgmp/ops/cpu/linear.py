"""A narrow linear layer over many rows, with its bias and ReLU, on CPU.

At the paper's widths torch's BLAS reached about 55 GFLOP/s a core on an AMD EPYC, and `matmul` 110.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_rgmp.ops.cpu.launch import launch, piece_count
from torch_rgmp.ops.cpu.matmul import ZERO, matmul
from torch_rgmp.ops.cpu.simd import LANES, keep, load, positive, share, smaller, splat, store

_TILE = 48  # rows that stay in the first-level cache between the steps


class _Sizes(NamedTuple):
    rows: int
    d_in: int
    d_out: int


def _forward(piece: int, pieces: int, pointer: Any) -> None:
    x, transposed, bias, out, sizes, relu = pointer[0]
    rows, d_in, d_out = sizes
    strides = (d_out, 0, d_in, 1, d_out)
    start, stop = share(rows, piece, pieces)
    for row in range(start, stop, _TILE):
        count = smaller(_TILE, stop - row)
        inputs = x + row * d_in
        into = out + row * d_out
        ahead = (into + count * d_out, inputs + count * d_in)
        matmul(into, bias, inputs, transposed, (count, d_out, d_in), strides, ahead)
        if relu:
            for at in range(0, count * d_out, LANES):
                value = load(into + at)
                store(into + at, keep(value, positive(value)))


def _backward(piece: int, pieces: int, pointer: Any) -> None:
    grad, x, weight, out, grad_x, grad_weights, grad_biases, tiles, sizes, relu = pointer[0]
    rows, d_in, d_out = sizes
    grad_weight = grad_weights + piece * d_out * d_in
    grad_bias = grad_biases + piece * d_out
    gated = tiles + piece * _TILE * d_out
    to_input = (d_in, ZERO, d_out, 1, d_in)
    to_weight = (d_in, d_in, 1, d_out, d_in)

    start, stop = share(rows, piece, pieces)
    for row in range(start, stop, _TILE):
        count = smaller(_TILE, stop - row)
        upstream = grad + row * d_out
        if relu:
            activated = out + row * d_out
            for at in range(0, count * d_out, LANES):
                store(gated + at, keep(load(upstream + at), positive(load(activated + at))))
            upstream = gated

        inputs = x + row * d_in
        into = grad_x + row * d_in
        ahead = (inputs, grad + (row + count) * d_out)
        matmul(into, into, upstream, weight, (count, d_in, d_out), to_input, ahead)
        ahead = (into + count * d_in, out + (row + count) * d_out)
        matmul(grad_weight, grad_weight, upstream, inputs, (d_out, d_in, count), to_weight, ahead)
        for j in range(0, d_out, LANES):
            sums = splat(upstream, 0)
            for i in range(count):
                sums = sums + load(upstream + (i * d_out + j))
            store(grad_bias + j, load(grad_bias + j) + sums)


def forward(x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> tuple[Tensor, list[Tensor]]:
    """`x @ weight.T + bias`, then ReLU if asked. Both widths are multiples of 16."""
    d_out, d_in = weight.shape
    sizes = _Sizes(x.numel() // d_in, d_in, d_out)
    out = x.new_empty(*x.shape[:-1], d_out)
    pieces = piece_count(x.numel() * d_out)
    launch(_forward, pieces, (x, weight.T.contiguous(), bias, out, sizes, relu))
    if relu:
        return out, [out]
    return out, []


def backward(
    grad: Tensor, saved: list[Tensor], x: Tensor, weight: Tensor, bias: Tensor, relu: bool
) -> tuple[Tensor, ...]:
    """The gradients of `x`, `weight` and `bias`."""
    d_out, d_in = weight.shape
    sizes = _Sizes(x.numel() // d_in, d_in, d_out)
    pieces = piece_count(x.numel() * d_out)
    out = saved[0] if relu else grad  # which stands in for what is never read
    grad_x = torch.empty_like(x)
    grad_weights = x.new_zeros(pieces, d_out, d_in)
    grad_biases = x.new_zeros(pieces, d_out)
    tiles = x.new_empty(pieces, _TILE, d_out)
    args = (grad, x, weight, out, grad_x, grad_weights, grad_biases, tiles, sizes, relu)
    launch(_backward, pieces, args)
    return grad_x, grad_weights.sum(0), grad_biases.sum(0)
