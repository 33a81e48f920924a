"""A sparse batch times a wide dense matrix, on CPU.

Both passes take the entries feature by feature, so the matrix, or its gradient, streams past once.
"""

from typing import Any

from torch import Tensor

from torch_rgmp.ops.cpu.compiler import helper
from torch_rgmp.ops.cpu.launch import allocate, launch, thread_count
from torch_rgmp.ops.cpu.simd import LANES, load, prefetch, share, smaller, store

# A batch's rows stay in the second-level cache at this width.
_COLUMNS = 1024


@helper
def _add(into: Any, source: Any, factor: float, count: int, ahead: Any) -> None:
    """`into[:count] += source[:count] * factor`, while as much is prefetched from `ahead`."""
    whole = count // LANES * LANES
    for j in range(0, whole, LANES):
        prefetch(ahead + j)
        store(into + j, load(into + j) + load(source + j) * factor)
    for j in range(whole, count):
        into[j] += source[j] * factor


def _forward(piece: int, pieces: int, pointer: Any) -> None:
    weight, row, column, values, out, entries, width = pointer[0]
    start, stop = share((width + LANES - 1) // LANES, piece, pieces)
    stop = smaller(width, stop * LANES)
    for left in range(start * LANES, stop, _COLUMNS):
        count = smaller(_COLUMNS, stop - left)
        for entry in range(entries):
            source = weight + (column[entry] * width + left)
            into = out + (row[entry] * width + left)
            _add(into, source, values[entry], count, source + width)


def _backward(piece: int, pieces: int, pointer: Any) -> None:
    grad, row, column, values, grad_weight, entries, width, features = pointer[0]
    start, stop = share((width + LANES - 1) // LANES, piece, pieces)
    stop = smaller(width, stop * LANES)
    for left in range(start * LANES, stop, _COLUMNS):
        count = smaller(_COLUMNS, stop - left)
        entry = 0
        for feature in range(features):
            into = grad_weight + (feature * width + left)
            for j in range(count):
                into[j] = 0
            while entry < entries and column[entry] == feature:
                source = grad + (row[entry] * width + left)
                _add(into, source, values[entry], count, into + width)
                entry += 1


def forward(
    weight: Tensor, row: Tensor, column: Tensor, values: Tensor, num_rows: int
) -> tuple[Tensor, list[Tensor]]:
    """`x @ weight`, from the entries of `x` sorted by column."""
    entries = len(values)
    width = weight.size(1)
    out = weight.new_zeros(num_rows, width)
    pieces = thread_count(entries * width)
    launch(_forward, pieces, (weight, row, column, values, out, entries, width))
    return out, []


def backward(
    grad: Tensor,
    saved: list[Tensor],
    weight: Tensor,
    row: Tensor,
    column: Tensor,
    values: Tensor,
    num_rows: int,
) -> tuple[Tensor]:
    """The gradient of `weight`."""
    entries = len(values)
    features, width = weight.shape
    grad_weight = allocate(weight.shape, weight.dtype)
    pieces = thread_count((entries + features) * width)
    launch(_backward, pieces, (grad, row, column, values, grad_weight, entries, width, features))
    return (grad_weight,)
