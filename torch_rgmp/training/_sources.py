"""Where the loop's batches come from: rows of arrays, or a `DataLoader`."""

from collections.abc import Iterator, Mapping, Sized
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader
from torch_geometric.data.data import BaseData

from torch_rgmp.nn.nodes import Nodes
from torch_rgmp.training import distributed
from torch_rgmp.training.batches import Call, Inputs, in_batches
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.takers import taker, upload


class Loaded(NamedTuple):
    """A batch on the device."""

    call: Call
    y: Tensor  # [B, L]
    weight: Tensor  # [B]


class Item(NamedTuple):
    """What this process is to load for one step."""

    key: Any  # for `BatchSource.load`
    factor: float | None = None  # from the weighted sum of its rows to the loss; None for the mean


class BatchSource(Protocol):
    """Labelled batches."""

    steps: int | None  # in an epoch, if that is known beforehand
    fixed_shapes: bool  # whether batches of one size all look alike
    on_device: bool  # whether, besides, `load` needs nothing from the host

    def shuffled(self, seed: int, epoch: int) -> Iterator[Item]:
        """This process's share of each batch of an epoch."""

    def in_order(self, size: int) -> Iterator[Any]:
        """The keys of all batches, of `size` rows where that can be chosen."""

    def load(self, key: Any) -> Loaded:
        """The batch of a key."""

    def identity(self) -> Any:
        """What a checkpoint recognises this data by."""


class RowSource:
    """Rows of a `Labelled`. A key is their numbers, on the device if all the data is there."""

    def __init__(
        self, data: Labelled, inputs: Inputs, batch_size: int, device: torch.device
    ) -> None:
        self.data = data
        self.inputs = inputs
        self.batch_size = batch_size
        self.device = device
        self.take_y = taker(data.y, device)
        self.take_weight = taker(data.weight, device)
        self.steps: int | None = len(in_batches(data.rows, batch_size))
        self.fixed_shapes = inputs.fixed_shapes
        self.on_device = inputs.on_device and self.take_y.on_device and self.take_weight.on_device

    def _keys(self, batches: list[np.ndarray]) -> Any:
        if not self.on_device:
            return batches
        all_rows = upload(np.concatenate(batches), self.device)  # one copy for the whole epoch
        return all_rows.split([len(rows) for rows in batches])

    def shuffled(self, seed: int, epoch: int) -> Iterator[Item]:
        order = np.random.default_rng([seed, epoch]).permutation(self.data.rows)
        rank = distributed.rank()
        processes = distributed.world_size()
        shares = []
        factors = []
        for rows in in_batches(order, self.batch_size):
            if rank < len(rows):
                shares.append(rows[rank::processes])
                factors.append(processes / len(rows))
            else:  # with no share of a short batch, it goes through the motions for nothing
                shares.append(rows)
                factors.append(0.0)
        for key, factor in zip(self._keys(shares), factors, strict=True):
            yield Item(key, factor)

    def in_order(self, size: int) -> Iterator[Any]:
        self.inputs.forget()
        return iter(self._keys(in_batches(self.data.rows, size)))

    def load(self, key: Any) -> Loaded:
        return Loaded(self.inputs.take(key), self.take_y(key), self.take_weight(key))

    def identity(self) -> Any:
        return self.data.identity()


class LoaderSource:
    """The batches of a `DataLoader`, which does its own shuffling and sharing out."""

    fixed_shapes = False
    on_device = False

    def __init__(self, loader: DataLoader[Any], model: nn.Module, device: torch.device) -> None:
        self.loader = loader
        self.model = model
        self.device = device
        self.steps: int | None = None
        if isinstance(loader.dataset, Sized):
            self.steps = len(loader)

    def shuffled(self, seed: int, epoch: int) -> Iterator[Item]:
        if hasattr(self.loader.sampler, "set_epoch"):
            self.loader.sampler.set_epoch(epoch)
        return map(Item, self.loader)

    def in_order(self, size: int) -> Iterator[Any]:
        return iter(self.loader)

    def load(self, key: Any) -> Loaded:
        call, y = self._parts(key)
        if not isinstance(y, Tensor) or y.dim() != 2:
            raise ValueError(
                "a loader must give (*inputs, y), a mapping with 'y' or 'labels', or PyG data "
                "with y, where y is a tensor of shape [B, L]"
            )
        if y.is_cpu and not ((y == 0) | (y == 1) | y.isnan()).all():
            raise ValueError("a loader's y must hold 0, 1 or NaN (missing)")
        y = y.to(self.device, torch.float32, non_blocking=True)
        has_labels = (~y.isnan()).any(1)
        return Loaded(call, y, weight=has_labels.float())

    def identity(self) -> Any:
        return [self.steps, self.loader.batch_size]

    def _parts(self, batch: Any) -> tuple[Call, Any]:
        """The model's arguments, and the labels or `None`."""
        if isinstance(batch, BaseData):
            return self._graph_parts(batch)
        if isinstance(batch, Mapping):
            labels_name = "y" if "y" in batch else "labels"
            kwargs = {name: value for name, value in batch.items() if name != labels_name}
            return Call((), self._moved(kwargs)), batch.get(labels_name)
        if not isinstance(batch, list | tuple) or len(batch) < 2:
            return Call((), {}), None
        *inputs, y = batch
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            return Call((), self._moved(inputs[0])), y
        return Call(tuple(map(self._moved, inputs)), {}), y

    def _graph_parts(self, batch: BaseData) -> tuple[Call, Any]:
        y = getattr(batch, "y", None)
        seeds = getattr(batch, "input_id", None)
        rows = None
        if y is not None and seeds is not None:
            rows = slice(len(seeds))  # a sampler's first nodes are those that it was asked for
            y = y[rows]
        return Call.on_graph(self.model, Nodes(self._moved(batch), rows)), y

    def _moved(self, part: Any) -> Any:
        """`part`, with the tensors and graphs in it on the device."""
        if isinstance(part, Mapping):
            part = dict(part)
        kinds: Any = (Tensor, BaseData)
        return tree_map_only(kinds, lambda value: value.to(self.device, non_blocking=True), part)
