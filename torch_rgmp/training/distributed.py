"""Data-parallel training under `torchrun`. Alone, each function here does nothing."""

import atexit
import os
import warnings
from collections.abc import Iterable
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")

# The others wait this long while the first process fits an expert, validates or writes. If it
# dies, its connections close and they stop at once.
_PATIENCE = timedelta(days=7)


def join(device: torch.device) -> None:
    """Join the process group that `torchrun` describes, unless the caller already has."""
    if "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if not dist.is_initialized():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(_leave)
    if world_size() > 1:
        _host_group(dist.group.WORLD)


@lru_cache(maxsize=1)
def _host_group(world: Any) -> Any:
    """A group for Python objects. It never touches a GPU, and is not under NCCL's short timeout."""
    return dist.new_group(backend="gloo", timeout=_PATIENCE)


def _leave() -> None:
    _host_group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


def world_size() -> int:
    """The number of processes that train together."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_world_size()
    return 1


def rank() -> int:
    """This process's number. Only number 0 prints and writes."""
    return dist.get_rank() if world_size() > 1 else 0


def agree(value: T) -> T:
    """The first process's `value`, however long it takes to get there."""
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box, src=0, group=_host_group(dist.group.WORLD))
    return box[0]


def share(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors` with the first process's."""
    if world_size() > 1:
        for tensor in tensors:
            if tensor.numel():
                dist.broadcast(tensor.detach(), src=0)


def average(value: Tensor) -> Tensor:
    """The mean of `value` over the processes."""
    if world_size() > 1:
        value = value / world_size()
        dist.all_reduce(value)
    return value


def in_parallel(module: nn.Module) -> nn.Module:
    """`module`, with its gradients averaged over the processes while the backward pass runs.

    A parameter that no process used keeps no gradient, as it would alone. Looking for those costs
    time, so it is done only where the user's own modules could leave some out.
    """
    if world_size() == 1:
        return module
    share(module.buffers())
    known = ("torch.nn.", "torch_rgmp.")
    foreign = not all(type(part).__module__.startswith(known) for part in module.modules())
    with warnings.catch_warnings():  # torch 2.13 renames the option, and 2.11 has only this name
        warnings.filterwarnings("ignore", ".*broadcast_buffers", FutureWarning)
        return DistributedDataParallel(
            module, broadcast_buffers=False, find_unused_parameters=foreign
        )
