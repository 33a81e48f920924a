"""Running a numba kernel on as many threads as torch uses."""

import ctypes
import math
import struct
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from torch import Tensor

from torch_rgmp.ops.cpu import matmul
from torch_rgmp.ops.cpu.compiler import compile_function
from torch_rgmp.ops.cpu.simd import intrinsic

Kernel = Callable[[int, int, Any], None]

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


@intrinsic
def _call(typing: Any, address: Any, worker: Any, workers: Any, args: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values[1:]])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.none(*[types.intp] * 4), emit


def _spread(address: int, workers: int, args: int) -> None:
    for worker in numba.prange(workers):
        _call(address, worker, workers, args)


@cache
def _spreader() -> Any:
    """One parallel loop serves all kernels, since each such loop takes a second to compile."""
    return compile_function(_spread, types.none(*[types.intp] * 3), parallel=True)


@cache
def _compiled(kernel: Kernel, kinds: tuple[Any, ...]) -> tuple[Any, Any, struct.Struct]:
    """The kernel for arguments of these types, a way to call it, and their layout in memory."""
    fields: list[Any] = [
        types.CPointer(getattr(types, str(kind).removeprefix("torch.")))
        if isinstance(kind, torch.dtype)
        else {float: types.float64, int: types.int64, bool: types.int64}[kind]
        for kind in kinds
    ]
    matmul.link(fields[0].dtype)
    signature = types.none(types.intp, types.intp, types.CPointer(types.Tuple(fields)))
    function = compile_function(kernel, signature)
    call = ctypes.CFUNCTYPE(None, *[ctypes.c_ssize_t] * 3)(function.address)
    return function, call, struct.Struct("".join("d" if k is float else "q" for k in kinds))


def launch(kernel: Kernel, workers: int, *args: Tensor | float) -> None:
    """Run `kernel(worker, workers, args)` for each worker; it finds a tuple at `args[0]`.

    A tensor arrives as a pointer, and the first sets the precision of `matmul`. One worker never
    touches the thread pool, which keeps the kernels usable in forked data-loader processes.
    """
    if not all(a.is_cpu and a.is_contiguous() for a in args if isinstance(a, Tensor)):
        raise ValueError("a CPU kernel was given a tensor that is not contiguous CPU memory")
    kinds: Any = tuple(a.dtype if isinstance(a, Tensor) else type(a) for a in args)
    function, call, layout = _compiled(kernel, kinds)
    packed = (ctypes.c_int64 * len(args))()
    layout.pack_into(packed, 0, *(a.data_ptr() if isinstance(a, Tensor) else a for a in args))
    if workers == 1:
        call(0, 1, ctypes.addressof(packed))
        return
    with _pool:
        threads, before = torch.get_num_threads(), numba.get_num_threads()
        most = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        numba.set_num_threads(min(threads, most))
        try:
            _spreader().ctypes(function.address, workers, ctypes.addressof(packed))
        finally:
            numba.set_num_threads(before)
            if torch.get_num_threads() != threads:  # the two can share one OpenMP runtime
                torch.set_num_threads(threads)
