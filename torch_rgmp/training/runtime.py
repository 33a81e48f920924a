"""Where and under which random state a model runs."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

_GENERATORS = threading.RLock()  # torch's generators belong to the process, not to a thread


def pick_device(requested: Any = None) -> torch.device:
    """`requested`, or else CUDA if there is one. Under `torchrun`, this process's own GPU."""
    if requested is None:
        requested = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(requested)
    except (RuntimeError, TypeError):
        raise ValueError(f'device must be like "cpu" or "cuda:0", got {requested!r}') from None
    if device.type == "cpu":
        return device
    if device.type != "cuda":
        _check_float64(device)
        return device
    if not torch.cuda.is_available():
        raise ValueError(f"device is {requested!r}, but torch finds no CUDA device")
    if device.index is None:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
    return device


def _check_float64(device: torch.device) -> None:
    """Validation and some of the default model compute in float64, which Apple's MPS lacks."""
    try:
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (AssertionError, ImportError, RuntimeError, TypeError):  # each kind fails its own way
        raise ValueError(
            f'torch cannot compute in float64 on "{device}" here, as training must: '
            'use the device "cpu" or "cuda"'
        ) from None


def autocast(precision: str, device: torch.device) -> torch.autocast:
    """The context for a forward pass at `TrainConfig.precision`."""
    if precision == "auto":
        mixed = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        mixed = precision == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled=mixed)


def derive_seed(*parts: int) -> int:
    """One well-mixed seed from several numbers."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators for the CPU and `device`, and put them back afterwards.

    Threads take turns, so that each draws what it would alone.
    """
    gpus = [device.index] if device.type == "cuda" else []
    with _GENERATORS, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for index in gpus:
            torch.cuda.default_generators[index].manual_seed(seed)
        yield
