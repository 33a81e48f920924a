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
from torch_rgmp.training.batches import Call, Inputs, in_batches, taker, upload
from torch_rgmp.training.data import Labelled


class Loaded(NamedTuple):
    """A batch on the device."""

    call: Call
    y: Tensor  # [B, L]
    weight: Tensor  # [B]


class Item(NamedTuple):
    """What this process is to load for one step."""

    key: Any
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
        self.data, self.inputs, self.batch_size, self.device = data, inputs, batch_size, device
        self.take_y, self.take_weight = taker(data.y, device), taker(data.weight, device)
        self.steps: int | None = len(in_batches(data.rows, batch_size))
        self.fixed_shapes = inputs.fixed_shapes
        self.on_device = inputs.on_device and self.take_y.on_device and self.take_weight.on_device

    def _keys(self, batches: list[np.ndarray]) -> Any:
        if not self.on_device:
            return batches
        return upload(np.concatenate(batches), self.device).split(list(map(len, batches)))

    def shuffled(self, seed: int, epoch: int) -> Iterator[Item]:
        order = np.random.default_rng([seed, epoch]).permutation(self.data.rows)
        rank, processes = distributed.rank(), distributed.world_size()
        batches = in_batches(order, self.batch_size)
        # A process with no share of a short batch goes through the motions, and counts for nothing.
        shares = [rows[rank::processes] if rank < len(rows) else rows for rows in batches]
        for key, rows in zip(self._keys(shares), batches, strict=True):
            yield Item(key, processes / len(rows) if rank < len(rows) else 0.0)

    def in_order(self, size: int) -> Iterator[Any]:
        self.inputs.forget()
        return iter(self._keys(in_batches(self.data.rows, size)))

    def load(self, key: Any) -> Loaded:
        return Loaded(self.inputs.take(key), self.take_y(key), self.take_weight(key))

    def identity(self) -> Any:
        return self.data.identity()


class LoaderSource:
    """The batches of a `DataLoader`, which does its own shuffling and sharing out."""

    fixed_shapes = on_device = False

    def __init__(self, loader: DataLoader[Any], model: nn.Module, device: torch.device) -> None:
        self.loader, self.model, self.device = loader, model, device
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
        return Loaded(call, y, (~y.isnan()).any(1).float())

    def _parts(self, batch: Any) -> tuple[Call, Any]:
        def moved(part: Any) -> Any:
            kinds: Any = (Tensor, BaseData)
            part = dict(part) if isinstance(part, Mapping) else part
            return tree_map_only(kinds, lambda t: t.to(self.device, non_blocking=True), part)

        if isinstance(batch, BaseData):
            y, seeds = getattr(batch, "y", None), getattr(batch, "input_id", None)
            if y is None or seeds is None:
                return Call.on_graph(self.model, Nodes(moved(batch))), y
            # A sampler's first nodes are those that it was asked for.
            return Call.on_graph(self.model, Nodes(moved(batch), slice(len(seeds)))), y[
                : len(seeds)
            ]
        if isinstance(batch, Mapping):
            name = "y" if "y" in batch else "labels"
            return Call((), moved({k: v for k, v in batch.items() if k != name})), batch.get(name)
        if not isinstance(batch, list | tuple) or len(batch) < 2:
            return Call((), {}), None
        *inputs, y = batch
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            return Call((), moved(inputs[0])), y
        return Call(tuple(map(moved, inputs)), {}), y

    def identity(self) -> Any:
        return [self.steps, self.loader.batch_size]
