"""Taking rows out of one array, matrix or sequence, and bringing them to a device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData

from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.memory import capacity
from torch_rgmp.ops.sparse import csr_tensor

Array = np.ndarray | Tensor

# On CUDA a dense batch is faster up to about this width, and its shape suits CUDA graphs.
_DENSE_ON_CUDA = 1 << 14


@dataclass(frozen=True)
class Taker:
    """A function from row numbers to those rows, on a device.

    Attributes:
        fixed_shapes: Whether the result's shape follows from the number of rows alone.
        on_device: Whether, besides, the data is on the GPU, and takes row numbers that are too.
    """

    take: Callable[[Any], Any]
    fixed_shapes: bool = False
    on_device: bool = False

    def __call__(self, rows: Array) -> Any:
        return self.take(rows)


def taker(X: Any, device: torch.device, keep_sparse: bool = False) -> Taker:
    """The `Taker` for `X`. It makes sparse rows dense, unless `keep_sparse`."""
    if isinstance(X, pd.DataFrame | pd.Series):
        X = X.to_numpy()
    elif isinstance(X, Tensor) and X.layout != torch.strided:
        X = from_tensor(X)
    elif _is_list_of_equal_lists(X):
        X = np.asarray(X)
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        X = torch.from_numpy(np.require(X, requirements=("C", "W")))

    if sparse.issparse(X):
        return _csr_taker(X, device, keep_sparse)
    if isinstance(X, Tensor):
        return _tensor_taker(X, device)
    return _sequence_taker(X, device)


def upload(values: Array, device: torch.device) -> Tensor:
    """`values` on `device`. From pinned memory, the host need not wait for the copy."""
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(values)
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def _is_list_of_equal_lists(X: Any) -> bool:
    if not isinstance(X, list) or not X or not isinstance(X[0], list):
        return False
    return len({len(row) for row in X}) == 1


def _home(num_bytes: int, device: torch.device) -> torch.device:
    """Data stays on the GPU if it takes no more than a quarter of it."""
    if device.type == "cuda" and 4 * num_bytes < capacity(device):
        return device
    return torch.device("cpu")


def _tensor_taker(X: Tensor, device: torch.device) -> Taker:
    dtype = torch.float32 if X.is_floating_point() else X.dtype
    X = X.detach().to(_home(X.nbytes, device), dtype)

    def take(rows: Array) -> Tensor:
        return upload(X[upload(rows, X.device)], device)

    return Taker(take, fixed_shapes=True, on_device=X.is_cuda)


def _csr_taker(X: Any, device: torch.device, keep_sparse: bool) -> Taker:
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    width = X.shape[1]
    home = _home(8 * X.nnz, device)
    columns = torch.tensor(X.indices, device=home)
    values = torch.tensor(X.data, dtype=torch.float32, device=home)
    keep_sparse = keep_sparse and (device.type == "cpu" or width > _DENSE_ON_CUDA)
    if home.type == "cuda" and not keep_sparse:
        return _padded_taker(X.indptr, columns, values, width)

    def take(rows: np.ndarray) -> Tensor:
        # The row pointers stay on the host, so no size has to be read back from the device.
        starts = X.indptr[rows].astype(np.int64)
        sizes = X.indptr[rows + 1] - starts
        batch_ptr = np.concatenate([[0], sizes.cumsum()])
        shifts = np.repeat(starts - batch_ptr[:-1], sizes)  # from the batch's entries to X's
        entries = upload(shifts + np.arange(batch_ptr[-1]), home)
        column = upload(columns[entries], device).long()
        value = upload(values[entries], device)
        if keep_sparse:
            return csr_tensor(upload(batch_ptr, device), column, value, width)
        row_start = upload(np.repeat(np.arange(len(rows)) * width, sizes), device)
        flat = value.new_zeros(len(rows) * width).scatter_(0, row_start + column, value)
        return flat.view(-1, width)

    return Taker(take, fixed_shapes=not keep_sparse)


def _padded_taker(indptr: np.ndarray, columns: Tensor, values: Tensor, width: int) -> Taker:
    """Dense rows of a CSR matrix on the GPU. Each is read as if it were as long as the longest."""
    starts = torch.tensor(indptr, dtype=torch.long, device=values.device)
    places = torch.arange(np.diff(indptr).max(initial=0), device=values.device)

    def take(rows: Array) -> Tensor:
        rows = upload(rows, values.device)
        entries = starts[rows][:, None] + places
        real = entries < starts[rows + 1][:, None]
        entries = entries * real  # the padding reads entry 0
        column = torch.where(real, columns[entries].long(), width)  # and writes a spare column
        out = values.new_zeros(len(rows), width + 1).scatter_(1, column, values[entries])
        return out[:, :width].contiguous()

    return Taker(take, fixed_shapes=True, on_device=True)


def _sequence_taker(X: Any, device: torch.device) -> Taker:
    def take(rows: np.ndarray) -> Any:
        items = [X[row] for row in rows.tolist()]
        if isinstance(items[0], BaseData):
            return Batch.from_data_list(items).to(device, non_blocking=device.type == "cuda")
        if isinstance(items[0], Tensor):
            return upload(torch.stack(items), device)
        return items

    return Taker(take)
