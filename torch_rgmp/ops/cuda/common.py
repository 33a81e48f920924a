"""What both families of kernels share: the activation's gates, and tuned launches."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_rgmp.ops.fused import may_tune


@triton.jit
def open_gates(value, slot, SIGNS: tl.constexpr):
    """Where the slot's activation lets `value` through."""
    sign = 0
    for i in tl.static_range(len(SIGNS)):
        sign = tl.where(slot == i, SIGNS[i], sign)
    closed = (value * sign <= 0) & (sign != 0)  # never for NaN, which passes as through relu
    return ~closed


def bucket(size: int) -> int:
    """`size` rounded up to a power of 4, so that a short last batch is not tuned afresh."""
    return 4 ** (((size - 1).bit_length() + 1) // 2)


def tunes(x: Tensor) -> bool:
    """Whether to time the candidates. The winner can differ between runs, and its rounding too."""
    return x.is_cuda and may_tune.get() and not torch.are_deterministic_algorithms_enabled()


def launch(tuner: Any, grid: Any, *args: Any, **constants: Any) -> None:
    """Run a `triton.autotune` kernel with its fastest candidate, or else with its first."""
    if tunes(args[0]):
        tuner[grid](*args, **constants)
        return
    configs = tuner.configs
    if tuner.early_config_prune is not None:
        named = dict(zip(tuner.arg_names, args, strict=False))
        configs = tuner.early_config_prune(configs, named, **constants)
    tuner.fn[grid](*args, **constants, **configs[0].all_kwargs())
