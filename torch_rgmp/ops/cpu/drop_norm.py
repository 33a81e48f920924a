"""Dropout, a residual connection and LayerNorm in one pass, on CPU.

The dropout mask is a hash of each element's position and a key, and is kept as one bit each.
"""

import math
from typing import Any, NamedTuple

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
_WORK_PER_ELEMENT = 16  # in multiply-adds, for sharing out the rows


class _Inputs(NamedTuple):
    """What both passes read. Tensors reach them as pointers."""

    x: Any  # [rows, width]
    residual: Any  # [rows, width], if `with_residual`
    weight: Any  # [width]
    kept: Any  # [rows * width / LANES], the mask
    rows: int
    width: int
    with_residual: bool
    boost: float  # the factor on what dropout keeps


def _draw(piece: int, pieces: int, pointer: Any) -> None:
    _, kept, words, key, cut = pointer[0]
    start, stop = share(words, piece, pieces)
    for word in range(start, stop):
        kept[word] = random_bits(word * LANES, key, cut)


def _forward(piece: int, pieces: int, pointer: Any) -> None:
    out, stats, inputs, bias, eps = pointer[0]
    x, residual, weight, kept, rows, width, with_residual, boost = inputs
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
            mean = stats[2 * row]
            squares = splat(x, 0)
            for at in range(row * width, (row + 1) * width, LANES):
                centred = load(out + at) - mean
                squares = squares + centred * centred
            stats[2 * row + 1] = 1 / math.sqrt(total(squares) * (1 / width) + eps)

        for row in range(top, end):
            mean = stats[2 * row]
            inverse_spread = stats[2 * row + 1]
            into = out + row * width
            for j in range(0, width, LANES):
                normalised = (load(into + j) - mean) * inverse_spread
                store(into + j, normalised * load(weight + j) + load(bias + j))


def _backward(piece: int, pieces: int, pointer: Any) -> None:
    grad, stats, inputs, grad_x, grad_residual, grad_affine = pointer[0]
    x, residual, weight, kept, rows, width, with_residual, boost = inputs
    grad_weight = grad_affine + piece * 2 * width
    grad_bias = grad_weight + width
    start, stop = share(rows, piece, pieces)
    for row in range(start, stop):
        mean = stats[2 * row]
        inverse_spread = stats[2 * row + 1]
        sums = splat(x, 0)
        dots = splat(x, 0)
        for j in range(0, width, LANES):
            at = row * width + j
            value = keep(load(x + at), kept[at >> 4]) * boost
            upstream = load(grad + at)
            if with_residual:
                value = value + load(residual + at)
            normalised = (value - mean) * inverse_spread
            store(grad_x + at, normalised)  # until the next loop has read it
            store(grad_weight + j, load(grad_weight + j) + upstream * normalised)
            store(grad_bias + j, load(grad_bias + j) + upstream)
            sums = sums + upstream * load(weight + j)
            dots = dots + upstream * load(weight + j) * normalised

        shift = total(sums) * (1 / width)
        slope = total(dots) * (1 / width)
        for j in range(0, width, LANES):
            at = row * width + j
            centred = load(grad + at) * load(weight + j) - shift
            grad_value = (centred - load(grad_x + at) * slope) * inverse_spread
            if with_residual:
                store(grad_residual + at, grad_value)
            store(grad_x + at, keep(grad_value, kept[at >> 4]) * boost)


def draw_mask(x: Tensor, rate: float) -> Tensor:
    """One bit for each element of `x`, set unless it is dropped."""
    kept = x.new_empty(x.numel() // LANES, dtype=torch.int16)
    if not rate:
        return kept.fill_(-1)
    key = int(torch.randint(2**32, (), device="cpu"))
    cut = int(rate * 2**32)
    precision = x.new_empty(0, dtype=torch.float32)  # which `launch` wants first
    launch(_draw, piece_count(x.numel()), (precision, kept, len(kept), key, cut))
    return kept


def _inputs(
    x: Tensor, residual: Tensor | None, weight: Tensor, kept: Tensor, rate: float
) -> _Inputs:
    return _Inputs(
        x=x,
        residual=x if residual is None else residual,  # `x` stands in for what is never read
        weight=weight,
        kept=kept,
        rows=x.numel() // len(weight),
        width=len(weight),
        with_residual=residual is not None,
        boost=1 / (1 - rate),
    )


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
    inputs = _inputs(x, residual, weight, kept, rate)
    out = torch.empty_like(x)
    stats = x.new_empty(inputs.rows, 2)  # each row's mean and inverse spread
    pieces = piece_count(_WORK_PER_ELEMENT * x.numel())
    launch(_forward, pieces, (out, stats, inputs, bias, float(eps)))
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
    (stats,) = saved
    inputs = _inputs(x, residual, weight, kept, rate)
    pieces = piece_count(_WORK_PER_ELEMENT * x.numel())
    grad_x = torch.empty_like(x)
    grad_residual = grad_x if residual is None else torch.empty_like(x)
    grad_affine = x.new_zeros(pieces, 2, inputs.width)
    launch(_backward, pieces, (grad, stats, inputs, grad_x, grad_residual, grad_affine))
    grad_weight, grad_bias = grad_affine.sum(0)
    if residual is None:
        return grad_x, None, grad_weight, grad_bias
    return grad_x, grad_residual, grad_weight, grad_bias
