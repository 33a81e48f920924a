"""Data-parallel training under `torchrun`. Alone, each function here does nothing."""

import atexit
import os
from collections.abc import Iterable
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")


def join(device: torch.device) -> None:
    """Join the process group that `torchrun` describes, unless the caller already has."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def world_size() -> int:
    """The number of processes that train together."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """This process's number. Only number 0 prints and writes."""
    return dist.get_rank() if world_size() > 1 else 0


def agree(value: T) -> T:
    """The first process's `value`."""
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box, src=0)
    return box[0]


def share(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors` with the first process's."""
    if world_size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor.detach(), src=0)


def sum_gradients(parameters: list[nn.Parameter], loss: Tensor) -> Tensor:
    """Add up the gradients and the loss of all processes, in one message.

    Unlike DistributedDataParallel, this lets a process have no rows of a short last batch. A
    parameter that no process used keeps no gradient, as it would alone.
    """
    if world_size() == 1:
        return loss
    parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    used = loss.new_tensor([p.grad is not None for p in parameters])
    flat = torch.cat([*(part.flatten() for part in parts), used, loss[None]])
    dist.all_reduce(flat)
    *sums, used, loss = flat.split([*(part.numel() for part in parts), len(parts), 1])
    for parameter, total, count in zip(parameters, sums, used.tolist(), strict=True):
        parameter.grad = total.view_as(parameter).to(parameter.dtype) if count else None
    return loss[0]
