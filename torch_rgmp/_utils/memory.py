"""Refusing work that cannot fit in memory, before it allocates."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

#: In float32 training: its value, gradient, two moments and the best epoch's copy.
BYTES_PER_WEIGHT = 20


def capacity(device: torch.device) -> int:
    """Bytes of memory that `device` has in all, within a container's limit."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    total = psutil.virtual_memory().total
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # absent, or "max"
            total = min(total, int(Path(limit).read_text()))
    return total


def check_fits(needed: float, what: str, advice: str, device: torch.device | None = None) -> None:
    """Raise a `ValueError` with the size and the `advice` if `needed` bytes cannot fit."""
    device = device or torch.device("cpu")
    available = capacity(device)
    if needed > available:
        raise ValueError(
            f"{what} needs about {needed / 2**30:,.1f} GiB, but {device.type} memory is "
            f"{available / 2**30:,.1f} GiB: {advice}"
        )


def check_parameters_fit(count: int, what: str, advice: str) -> None:
    """`check_fits` for float32 parameters in training."""
    needed = BYTES_PER_WEIGHT * count
    device = torch.device("cpu")
    # Asking for a GPU's size starts CUDA, so that is done only for what the host cannot hold.
    if needed > capacity(device) and torch.cuda.is_available():
        device = max(device, torch.device("cuda"), key=capacity)
    check_fits(needed, f"training {what}", advice, device)
