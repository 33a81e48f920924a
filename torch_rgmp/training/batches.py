"""Taking rows out of any kind of `X`, as the arguments of a model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData

from torch_rgmp._labels import from_tensor
from torch_rgmp._memory import capacity
from torch_rgmp.ops.sparse import csr_tensor

Taker = Callable[[np.ndarray], Any]

# On CUDA a dense batch is faster up to about this width, and its shape suits CUDA graphs.
_DENSE_ON_CUDA = 1 << 14


def _is_group(X: Any) -> bool:
    return isinstance(X, tuple) and len(X) > 0 and all(hasattr(part, "shape") for part in X)


def count_rows(X: Any) -> int:
    """The number of rows in a matrix, tensor, sequence, or tuple or mapping of those."""
    if isinstance(X, Mapping) or _is_group(X):
        counts = {count_rows(part) for part in (X.values() if isinstance(X, Mapping) else X)}
        if len(counts) != 1:
            raise ValueError(f"the parts of X must have the same number of rows, got {counts}")
        return counts.pop()
    return X.shape[0] if hasattr(X, "shape") else len(X)


def _home(size: int, device: torch.device) -> torch.device:
    """Data stays on the GPU if it takes no more than a quarter of it."""
    return device if device.type == "cuda" and 4 * size < capacity(device) else torch.device("cpu")


def _index(rows: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(rows).to(device, non_blocking=True)


def _tensor_taker(X: Tensor, device: torch.device) -> Taker:
    X = X.detach().to(_home(X.nbytes, device), torch.float32 if X.is_floating_point() else None)
    return lambda rows: X[_index(rows, X.device)].to(device)


def _csr_taker(X: Any, device: torch.device, keep_sparse: bool) -> Taker:
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    home, width = _home(8 * X.nnz, device), X.shape[1]
    columns = torch.tensor(X.indices, device=home)
    values = torch.tensor(X.data, dtype=torch.float32, device=home)
    keep_sparse = keep_sparse and (device.type == "cpu" or width > _DENSE_ON_CUDA)

    def take(rows: np.ndarray) -> Tensor:
        # The row pointers stay on the host, so no size has to be read back from the device.
        first = X.indptr[rows].astype(np.int64)
        sizes = X.indptr[rows + 1] - first
        starts = np.concatenate([[0], sizes.cumsum()])
        entries = _index(np.repeat(first - starts[:-1], sizes) + np.arange(starts[-1]), home)
        column, value = columns[entries].to(device, torch.long), values[entries].to(device)
        if keep_sparse:
            return csr_tensor(_index(starts, device), column, value, width)
        row = _index(np.repeat(np.arange(len(rows)) * width, sizes), device)
        return value.new_zeros(len(rows) * width).scatter_(0, row + column, value).view(-1, width)

    return take


def _sequence_taker(X: Any, device: torch.device) -> Taker:
    def take(rows: np.ndarray) -> Any:
        items = [X[row] for row in rows.tolist()]
        if isinstance(items[0], BaseData):
            return Batch.from_data_list(items).to(device)
        return torch.stack(items).to(device) if isinstance(items[0], Tensor) else items

    return take


def taker(X: Any, device: torch.device, keep_sparse: bool = False) -> Taker:
    """A function from row numbers to those rows of `X`, on `device`."""
    if isinstance(X, pd.DataFrame | pd.Series):
        X = X.to_numpy()
    elif isinstance(X, Tensor) and X.layout != torch.strided:
        X = from_tensor(X)
    elif isinstance(X, list) and X and isinstance(X[0], list) and len(set(map(len, X))) == 1:
        X = np.asarray(X)
    if sparse.issparse(X):
        return _csr_taker(X, device, keep_sparse)
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        X = torch.from_numpy(np.require(X, requirements=("C", "W")))
    return _tensor_taker(X, device) if isinstance(X, Tensor) else _sequence_taker(X, device)


class Inputs:
    """Calls a model on chosen rows of `X`.

    A tuple of arrays becomes positional arguments, and a mapping keyword arguments. A sequence of
    PyG `Data` is batched, and any other sequence is passed as a list. A sparse matrix is made
    dense one batch at a time, unless `keep_sparse`.
    """

    def __init__(self, X: Any, device: torch.device, keep_sparse: bool) -> None:
        self.num_rows = count_rows(X)
        named = X if isinstance(X, Mapping) else {}
        positional = () if named else X if _is_group(X) else (X,)
        self._args = [taker(part, device, keep_sparse) for part in positional]
        self._kwargs = {name: taker(part, device, keep_sparse) for name, part in named.items()}

    def call(self, model: Callable[..., Any], rows: np.ndarray, **extra: Any) -> Any:
        """`model(rows of X, **extra)`, leaving out any extra that is `None`."""
        kwargs = {name: take(rows) for name, take in self._kwargs.items()}
        kwargs |= {name: value for name, value in extra.items() if value is not None}
        return model(*(take(rows) for take in self._args), **kwargs)


def inputs_for(model: Any, X: Any, device: torch.device) -> Inputs:
    """`Inputs` that keep a sparse `X` sparse if the model has `accepts_sparse = True`."""
    return Inputs(X, device, getattr(model, "accepts_sparse", False))


def in_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """`rows` cut into batches. A single last row joins the batch before it, for BatchNorm."""
    return np.split(rows, range(size, len(rows) - (size > 1), size)) if len(rows) else []
