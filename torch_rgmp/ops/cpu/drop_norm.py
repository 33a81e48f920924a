"""Dropout, a residual connection and LayerNorm in one pass, on CPU.

The dropout mask is a hash of each element's position and a key, and is kept as one bit each.
"""

import math
from typing import Any

import torch
from torch import Tensor

from torch_rgmp.ops.cpu.launch import launch, piece_count
from torch_rgmp.ops.cpu.simd import (
    LANES,
    keep,
    load,
    random_bits,
    share,
    smaller,
    splat,
    store,
    total,
)

# Rows whose statistics are found before any is used, so that their square roots overlap in time.
_ROWS = 8


def _draw(piece: int, pieces: int, args: Any) -> None:
    _, kept, words, key, cut = args[0]
    start, stop = share(words, piece, pieces)
    for word in range(start, stop):
        kept[word] = random_bits(word * LANES, key, cut)


def _forward(piece: int, pieces: int, args: Any) -> None:
    x, residual, weight, bias, kept, out, stats, rows, width, with_residual, boost, eps = args[0]
    start, stop = share(rows, piece, pieces)
    for top in range(start, stop, _ROWS):
        end = smaller(stop, top + _ROWS)
        for row in range(top, end):
            sums = splat(x, 0)
            for at in range(row * width, (row + 1) * width, LANES):
                value = keep(load(x + at), kept[at >> 4]) * boost
                if with_residual:
                    value = value + load(residual + at)
                store(out + at, value)
                sums = sums + value
            stats[2 * row] = total(sums) * (1 / width)
        for row in range(top, end):
            mean, squares = stats[2 * row], splat(x, 0)
            for at in range(row * width, (row + 1) * width, LANES):
                value = load(out + at) - mean
                squares = squares + value * value
            stats[2 * row + 1] = 1 / math.sqrt(total(squares) * (1 / width) + eps)
        for row in range(top, end):
            mean, factor, into = stats[2 * row], stats[2 * row + 1], out + row * width
            for j in range(0, width, LANES):
                store(
                    into + j, (load(into + j) - mean) * factor * load(weight + j) + load(bias + j)
                )


def _backward(piece: int, pieces: int, args: Any) -> None:
    grad, x, residual, weight, kept, stats, grad_x, grad_residual, grad_affine = args[0][:9]
    rows, width, with_residual, boost = args[0][9:]
    to_weight = grad_affine + piece * 2 * width
    to_bias = to_weight + width
    start, stop = share(rows, piece, pieces)
    for row in range(start, stop):
        first, mean, factor = row * width, stats[2 * row], stats[2 * row + 1]
        sums = dots = splat(x, 0)
        for j in range(0, width, LANES):
            at = first + j
            unit, upstream = keep(load(x + at), kept[at >> 4]) * boost, load(grad + at)
            if with_residual:
                unit = unit + load(residual + at)
            unit = (unit - mean) * factor
            store(grad_x + at, unit)
            store(to_weight + j, load(to_weight + j) + upstream * unit)
            store(to_bias + j, load(to_bias + j) + upstream)
            sums = sums + upstream * load(weight + j)
            dots = dots + upstream * load(weight + j) * unit
        shift, slope = total(sums) * (1 / width), total(dots) * (1 / width)
        for j in range(0, width, LANES):
            at = first + j
            value = (
                load(grad + at) * load(weight + j) - shift - load(grad_x + at) * slope
            ) * factor
            if with_residual:
                store(grad_residual + at, value)
            store(grad_x + at, keep(value, kept[at >> 4]) * boost)


def draw_mask(x: Tensor, rate: float) -> Tensor:
    """One bit for each element of `x`, set unless it is dropped."""
    kept = x.new_empty(x.numel() // LANES, dtype=torch.int16)
    if not rate:
        return kept.fill_(-1)
    key, cut = int(torch.randint(2**32, (), device="cpu")), int(rate * 2**32)
    launch(_draw, piece_count(x.numel()), (x.new_empty(0).float(), kept, len(kept), key, cut))
    return kept


def forward(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    kept: Tensor,
    rate: float,
    eps: float,
) -> tuple[Tensor, list[Tensor]]:
    """`layer_norm(dropout(x) + residual)` over a last dimension that is a multiple of 16."""
    out, rows = torch.empty_like(x), x.numel() // len(weight)
    stats = x.new_empty(rows, 2)  # each row's mean and inverse spread
    tensors = x, x if residual is None else residual, weight, bias, kept, out, stats
    options = residual is not None, 1 / (1 - rate), float(eps)
    launch(_forward, piece_count(16 * x.numel()), (*tensors, rows, len(weight), *options))
    return out, [stats]


def backward(
    grad: Tensor,
    saved: list[Tensor],
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    kept: Tensor,
    rate: float,
    eps: float,
) -> tuple[Tensor | None, ...]:
    """The gradients of `x`, `residual`, `weight` and `bias`."""
    pieces, (stats,) = piece_count(16 * x.numel()), saved
    grad_x, affine = torch.empty_like(x), x.new_zeros(pieces, 2, len(weight))
    grad_residual = grad_x if residual is None else torch.empty_like(x)
    inputs = grad, x, x if residual is None else residual, weight, kept, stats
    options = len(stats), len(weight), residual is not None, 1 / (1 - rate)
    launch(_backward, pieces, (*inputs, grad_x, grad_residual, affine, *options))
    return grad_x, None if residual is None else grad_residual, *affine.sum(0)
