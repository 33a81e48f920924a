"""Taking rows out of any kind of `X`, as the arguments of a model."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.data.data import BaseData

from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.memory import capacity
from torch_rgmp.nn.nodes import Nodes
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


def _is_group(X: Any) -> bool:
    return isinstance(X, tuple) and len(X) > 0 and all(hasattr(part, "shape") for part in X)


def is_one_graph(X: Any) -> bool:
    """Whether `X` is a graph whose nodes are the rows."""
    return isinstance(X, Data) and not isinstance(X, Batch)


def count_rows(X: Any) -> int:
    """The number of rows in a matrix, tensor, graph, sequence, or tuple or mapping of those."""
    if is_one_graph(X):
        return X.num_nodes
    if isinstance(X, Mapping) or _is_group(X):
        counts = {count_rows(part) for part in (X.values() if isinstance(X, Mapping) else X)}
        if len(counts) != 1:
            raise ValueError(f"the parts of X must have the same number of rows, got {counts}")
        return counts.pop()
    return X.shape[0] if hasattr(X, "shape") else len(X)


def _home(size: int, device: torch.device) -> torch.device:
    """Data stays on the GPU if it takes no more than a quarter of it."""
    return device if device.type == "cuda" and 4 * size < capacity(device) else torch.device("cpu")


def upload(values: Array, device: torch.device) -> Tensor:
    """`values` on `device`. From pinned memory, the host need not wait for the copy."""
    values = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def _tensor_taker(X: Tensor, device: torch.device) -> Taker:
    X = X.detach().to(_home(X.nbytes, device), torch.float32 if X.is_floating_point() else None)
    return Taker(lambda rows: upload(X[upload(rows, X.device)], device), True, X.is_cuda)


def _csr_taker(X: Any, device: torch.device, keep_sparse: bool) -> Taker:
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    home, width = _home(8 * X.nnz, device), X.shape[1]
    columns = torch.tensor(X.indices, device=home)
    values = torch.tensor(X.data, dtype=torch.float32, device=home)
    keep_sparse = keep_sparse and (device.type == "cpu" or width > _DENSE_ON_CUDA)
    if home.type == "cuda" and not keep_sparse:
        return _padded_taker(X.indptr, columns, values, width)

    def take(rows: np.ndarray) -> Tensor:
        # The row pointers stay on the host, so no size has to be read back from the device.
        first = X.indptr[rows].astype(np.int64)
        sizes = X.indptr[rows + 1] - first
        starts = np.concatenate([[0], sizes.cumsum()])
        entries = upload(np.repeat(first - starts[:-1], sizes) + np.arange(starts[-1]), home)
        column, value = upload(columns[entries], device).long(), upload(values[entries], device)
        if keep_sparse:
            return csr_tensor(upload(starts, device), column, value, width)
        row = upload(np.repeat(np.arange(len(rows)) * width, sizes), device)
        return value.new_zeros(len(rows) * width).scatter_(0, row + column, value).view(-1, width)

    return Taker(take, fixed_shapes=not keep_sparse)


def _padded_taker(indptr: np.ndarray, columns: Tensor, values: Tensor, width: int) -> Taker:
    """Dense rows of a CSR matrix on the GPU. Each is read as if it were as long as the longest."""
    starts = torch.tensor(indptr, dtype=torch.long, device=values.device)
    places = torch.arange(np.diff(indptr).max(initial=0), device=values.device)

    def take(rows: Array) -> Tensor:
        rows = upload(rows, values.device)
        entries = starts[rows][:, None] + places
        real = entries < starts[rows + 1][:, None]
        entries = entries * real
        column = torch.where(real, columns[entries].long(), width)  # a spare one takes the padding
        out = values.new_zeros(len(rows), width + 1).scatter_(1, column, values[entries])
        return out[:, :width].contiguous()

    return Taker(take, fixed_shapes=True, on_device=True)


def _sequence_taker(X: Any, device: torch.device) -> Taker:
    def take(rows: np.ndarray) -> Any:
        items = [X[row] for row in rows.tolist()]
        if isinstance(items[0], BaseData):
            return Batch.from_data_list(items).to(device, non_blocking=device.type == "cuda")
        return upload(torch.stack(items), device) if isinstance(items[0], Tensor) else items

    return Taker(take)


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


class Call(NamedTuple):
    """The arguments of one call of a model."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    nodes: Nodes | None = None  # in their place, for a model that does not pick its rows itself

    @classmethod
    def on_graph(cls, model: Any, nodes: Nodes) -> "Call":
        """The call of `model` on some nodes of a graph."""
        return cls((nodes,), {}) if getattr(model, "accepts_nodes", False) else cls((), {}, nodes)

    def __call__(self, model: Callable[..., Any], **extra: Any) -> Any:
        """`model(arguments, **extra)`, leaving out any extra that is `None`."""
        given = {name: value for name, value in extra.items() if value is not None}
        if self.nodes is not None:
            return self.nodes.through(model, **given)
        return model(*self.args, **self.kwargs, **given)


class Inputs:
    """Calls a model on chosen rows of `X`.

    A tuple of arrays becomes positional arguments, and a mapping keyword arguments. A sequence of
    PyG `Data` is batched, one `Data` has its nodes as rows, and any other sequence is passed as a
    list. A sparse matrix is made dense one batch at a time, unless `keep_sparse`.
    """

    def __init__(self, X: Any, device: torch.device, keep_sparse: bool, model: Any = None) -> None:
        self.num_rows = count_rows(X)
        self._device, self._model = device, model
        self._graph = copy.copy(X).to(device) if is_one_graph(X) else None
        self._outputs: dict[Any, Tensor] = {}
        named = X if isinstance(X, Mapping) else {}
        positional = () if named or self._graph is not None else X if _is_group(X) else (X,)
        self._args = [taker(part, device, keep_sparse) for part in positional]
        self._kwargs = {name: taker(part, device, keep_sparse) for name, part in named.items()}
        takers = [*self._args, *self._kwargs.values()]
        self.fixed_shapes = bool(takers) and all(part.fixed_shapes for part in takers)
        self.on_device = bool(takers) and all(part.on_device for part in takers)

    def forget(self) -> None:
        """Drop what was kept of a graph's output, since the weights have changed."""
        self._outputs.clear()

    def take(self, rows: Array) -> Call:
        """The arguments for these rows."""
        if self._graph is not None:
            kept = None if torch.is_grad_enabled() else self._outputs
            return Call.on_graph(self._model, Nodes(self._graph, upload(rows, self._device), kept))
        kwargs = {name: take(rows) for name, take in self._kwargs.items()}
        return Call(tuple(take(rows) for take in self._args), kwargs)

    def call(self, model: Callable[..., Any], rows: Array, **extra: Any) -> Any:
        """`model(rows of X, **extra)`, leaving out any extra that is `None`."""
        return self.take(rows)(model, **extra)


def inputs_for(model: Any, X: Any, device: torch.device) -> Inputs:
    """`Inputs` that keep a sparse `X` sparse if the model has `accepts_sparse = True`."""
    return Inputs(X, device, getattr(model, "accepts_sparse", False), model)


def in_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """`rows` cut into batches. A single last row joins the batch before it, for BatchNorm."""
    return np.split(rows, range(size, len(rows) - (size > 1), size)) if len(rows) else []
