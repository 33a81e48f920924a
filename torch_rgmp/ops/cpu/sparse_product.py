"""A sparse batch times a wide dense matrix, on CPU."""

from typing import Any

import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from torch_rgmp.ops.cpu.launch import allocate, kernel, launch, worker_count

# A batch's rows stay in the second-level cache at this width, while the matrix streams past once.
_COLUMNS = 512


@kernel(fastmath={"contract"})
def _add_rows_share(worker: int, workers: int, args: Any) -> None:
    into, into_row, rows, from_row, values = args
    stop = into.shape[1] * (worker + 1) // workers
    for first in range(into.shape[1] * worker // workers, stop, _COLUMNS):
        last = min(stop, first + _COLUMNS)
        for entry in range(len(values)):
            target, source = into[into_row[entry], first:last], rows[from_row[entry], first:last]
            factor = values[entry]
            for j in range(len(target)):
                target[j] += factor * source[j]


@kernel(parallel=True)
def _add_rows_threaded(workers: int, args: Any) -> None:
    for worker in prange(workers):
        _add_rows_share(worker + 0, workers, args)


def _add_rows(
    size: int, into_row: Tensor, rows: Tensor, from_row: Tensor, values: Tensor
) -> Tensor:
    out = allocate((size, rows.size(1)), rows.dtype).zero_()
    workers = worker_count(len(values) * rows.size(1))
    args = out, into_row, rows.contiguous(), from_row, values
    launch(_add_rows_share, _add_rows_threaded, workers, *args)
    return out


class SparseProductFunction(torch.autograd.Function):
    """`x @ weight` for `x [B, N]` given as entries. Only `weight` gets a gradient."""

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, row: Tensor, column: Tensor, values: Tensor, num_rows: int
    ) -> Tensor:
        column, order = column.sort(stable=True)
        row, values = row[order], values[order]
        ctx.save_for_backward(row, column, values)
        ctx.num_features = len(weight)
        return _add_rows(num_rows, row, weight, column, values)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        row, column, values = ctx.saved_tensors
        return _add_rows(ctx.num_features, column, grad, row, values), None, None, None, None
