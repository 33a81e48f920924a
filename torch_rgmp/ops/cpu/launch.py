"""Running a numba kernel on as many threads as torch uses."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# numba's fallback thread pool aborts the process if two threads enter it at once.
_pool = threading.Lock()

# Waking the other threads costs about as much as this many multiply-adds.
_WORK_PER_THREAD = 1 << 19

_spare: deque[np.ndarray] = deque(maxlen=1)


def worker_count(work: int) -> int:
    """How many threads to use for `work` multiply-adds."""
    return max(1, min(torch.get_num_threads(), work // _WORK_PER_THREAD))


def allocate(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Like `torch.empty`, but a large block is handed out again once its tensor has died.

    glibc maps every block of 32 MiB or more afresh, and faulting in the 75 MB gradient of a Bibtex
    encoder took ten times as long as filling it, on every step. One block at most is kept.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < 1 << 25:
        return torch.empty(tuple(shape), dtype=dtype, device="cpu")
    try:
        block = _spare.pop()
    except IndexError:
        block = np.empty(0, np.uint8)
    if len(block) != size:
        block = np.empty(size, np.uint8)
    lease = block[:]  # lives exactly as long as the storage made from it
    weakref.finalize(lease, _spare.append, block)
    storage = torch.from_numpy(lease).untyped_storage()
    empty: Any = torch.empty(0, dtype=dtype, device="cpu")
    return empty.set_(storage, 0, tuple(shape))


def launch(
    share: Callable[..., None], threaded: Callable[..., None], workers: int, *args: Any
) -> None:
    """Run `share(worker, workers, args)` for each worker; `threaded` is its `prange` loop.

    Tensors arrive as arrays over the same memory. One worker never touches the thread pool, which
    keeps the kernels usable in forked data-loader processes. Each kernel spells out its own
    `prange` loop, because numba cannot cache one that a factory makes.
    """
    packed = tuple(arg.detach().numpy() if isinstance(arg, Tensor) else arg for arg in args)
    if workers == 1:
        share(0, 1, packed)
        return
    with _pool:
        threads, before = torch.get_num_threads(), numba.get_num_threads()
        most = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        numba.set_num_threads(min(threads, most))
        try:
            threaded(workers, packed)
        finally:
            numba.set_num_threads(before)
            if torch.get_num_threads() != threads:  # the two can share one OpenMP runtime
                torch.set_num_threads(threads)


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with its code cached on disk, or in memory only if nowhere is writable."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(nogil=True, cache=True, error_model="numpy", **options)(function)
        except RuntimeError:
            return numba.njit(nogil=True, error_model="numpy", **options)(function)

    return compile_lazily
