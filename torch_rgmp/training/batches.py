"""From some rows of any kind of `X` to a call of a model."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from torch_rgmp.nn.nodes import Nodes
from torch_rgmp.training.takers import Array, Taker, taker, upload


def _is_tuple_of_arrays(X: Any) -> bool:
    return isinstance(X, tuple) and len(X) > 0 and all(hasattr(part, "shape") for part in X)


def is_one_graph(X: Any) -> bool:
    """Whether `X` is a graph whose nodes are the rows."""
    return isinstance(X, Data) and not isinstance(X, Batch)


def count_rows(X: Any) -> int:
    """The number of rows in a matrix, tensor, graph, sequence, or tuple or mapping of those."""
    if is_one_graph(X):
        return X.num_nodes
    if isinstance(X, Mapping):
        return _common_row_count(X.values())
    if _is_tuple_of_arrays(X):
        return _common_row_count(X)
    if hasattr(X, "shape"):
        return X.shape[0]
    return len(X)


def _common_row_count(parts: Iterable[Any]) -> int:
    counts = {count_rows(part) for part in parts}
    if len(counts) != 1:
        raise ValueError(f"the parts of X must have the same number of rows, got {counts}")
    return counts.pop()


class Call(NamedTuple):
    """The arguments of one call of a model."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    nodes: Nodes | None = None  # in their place, for a model that does not pick its rows itself

    @classmethod
    def on_graph(cls, model: Any, nodes: Nodes) -> "Call":
        """The call of `model` on some nodes of a graph."""
        if getattr(model, "accepts_nodes", False):
            return cls(args=(nodes,), kwargs={})
        return cls(args=(), kwargs={}, nodes=nodes)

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
        self._device = device
        self._model = model
        self._graph = None
        self._outputs: dict[Any, Tensor] = {}  # see `Nodes.outputs`
        self._args: list[Taker] = []
        self._kwargs: dict[str, Taker] = {}
        if is_one_graph(X):
            self._graph = copy.copy(X).to(device)
        elif isinstance(X, Mapping):
            self._kwargs = {name: taker(part, device, keep_sparse) for name, part in X.items()}
        elif _is_tuple_of_arrays(X):
            self._args = [taker(part, device, keep_sparse) for part in X]
        else:
            self._args = [taker(X, device, keep_sparse)]

        takers = [*self._args, *self._kwargs.values()]
        self.fixed_shapes = bool(takers) and all(part.fixed_shapes for part in takers)
        self.on_device = bool(takers) and all(part.on_device for part in takers)

    def forget(self) -> None:
        """Drop what was kept of a graph's output, since the weights have changed."""
        self._outputs.clear()

    def take(self, rows: Array) -> Call:
        """The arguments for these rows."""
        if self._graph is not None:
            outputs = None if torch.is_grad_enabled() else self._outputs
            nodes = Nodes(self._graph, upload(rows, self._device), outputs)
            return Call.on_graph(self._model, nodes)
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
    if not len(rows):
        return []
    cuts = list(range(size, len(rows), size))
    if size > 1 and cuts and cuts[-1] == len(rows) - 1:
        cuts.pop()
    return np.split(rows, cuts)
