"""Running a numba kernel on as many threads as torch uses.

The work is cut into pieces, and each thread takes the next piece when it is free, so that a slow
or busy core holds up no other. What a piece computes does not depend on who takes it, and results
repeat.
"""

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
# A further piece has its own partial sums and a cold buffer, which this many multiply-adds repay.
_WORK_PER_PIECE = 1 << 24
_MOST_PIECES_PER_THREAD = 4

_NUMBER_TYPES = {float: types.float64, int: types.int64, bool: types.int64}

_LARGE_BYTES = 32 << 20  # see `allocate`
_spare: deque[np.ndarray] = deque(maxlen=1)


def thread_count(work: int) -> int:
    """How many threads pay for `work` multiply-adds."""
    return max(1, min(torch.get_num_threads(), work // _WORK_PER_THREAD))


def piece_count(work: int) -> int:
    """How many pieces to cut `work` multiply-adds into: the same number for each thread."""
    threads = thread_count(work)
    if threads == 1:
        return 1
    pieces_per_thread = work // (threads * _WORK_PER_PIECE)
    return threads * max(1, min(pieces_per_thread, _MOST_PIECES_PER_THREAD))


def allocate(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Like `torch.empty`, but a large block is handed out again once its tensor has died.

    glibc maps every block of 32 MiB or more afresh, and faulting in the 75 MB gradient of a Bibtex
    encoder took ten times as long as filling it, on every step. One block at most is kept.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE_BYTES:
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
def _call(typing: Any, address: Any, piece: Any, pieces: Any, args: Any) -> Any:
    """Run the compiled kernel at `address`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values[1:]])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.none(*[types.intp] * 4), emit


@intrinsic
def _take_number(typing: Any, counter_address: Any) -> Any:
    """The counter's value, which is raised by one in the same indivisible step."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = values[0].type
        counter = builder.inttoptr(values[0], integer.as_pointer())
        return builder.atomic_rmw("add", counter, integer(1), "monotonic")

    return types.intp(types.intp), emit


def _take_pieces(address: int, threads: int, pieces: int, counter: int, args: int) -> None:
    for _ in numba.prange(threads):
        piece = _take_number(counter)
        while piece < pieces:
            _call(address, piece, pieces, args)
            piece = _take_number(counter)


@cache
def _parallel_loop() -> Any:
    """One parallel loop serves all kernels, since each such loop takes a second to compile."""
    return compile_function(_take_pieces, types.none(*[types.intp] * 5), parallel=True)


def _flatten(args: tuple[Any, ...], values: list[float]) -> tuple[Any, ...]:
    """Append the numbers and addresses in `args` to `values`, and describe their types."""
    kinds: list[Any] = [type(args)]
    for value in args:
        if isinstance(value, Tensor):
            if not (value.is_cpu and value.is_contiguous()):
                raise ValueError(
                    "a CPU kernel was given a tensor that is not contiguous CPU memory"
                )
            kinds.append(value.dtype)
            values.append(value.data_ptr())
        elif isinstance(value, tuple):
            kinds.append(_flatten(value, values))
        else:
            kinds.append(type(value))
            values.append(value)
    return tuple(kinds)


def _numba_type(kind: Any) -> Any:
    """The type for what `_flatten` describes. Every member takes 8 bytes."""
    if isinstance(kind, torch.dtype):
        return types.CPointer(getattr(types, str(kind).removeprefix("torch.")))
    if not isinstance(kind, tuple):
        return _NUMBER_TYPES[kind]
    container, *members = kind
    return types.BaseTuple.from_types([_numba_type(member) for member in members], container)


@cache
def _compiled(kernel: Kernel, kinds: tuple[Any, ...]) -> tuple[Any, Callable[..., None]]:
    """The kernel for arguments of these kinds, and a way to call it."""
    arguments = _numba_type(kinds)
    matmul.link(arguments[0].dtype)
    signature = types.none(types.intp, types.intp, types.CPointer(arguments))
    function = compile_function(kernel, signature)
    return function, ctypes.CFUNCTYPE(None, *[ctypes.c_ssize_t] * 3)(function.address)


def launch(kernel: Kernel, pieces: int, args: tuple[Any, ...]) -> None:
    """Run `kernel(piece, pieces, pointer)` for each piece; it finds `args` at `pointer[0]`.

    `args` is a plain or named tuple of tensors, numbers and further tuples. A tensor arrives as a
    pointer, and the first sets the precision of `matmul`. One piece never touches the thread pool,
    which keeps the kernels usable in forked data-loader processes.
    """
    values: list[float] = []
    kinds = _flatten(args, values)
    function, call = _compiled(kernel, kinds)
    layout = "".join(["d" if isinstance(value, float) else "q" for value in values])
    packed = (ctypes.c_int64 * len(values))()
    struct.pack_into(layout, packed, 0, *values)
    if pieces == 1:
        call(0, 1, ctypes.addressof(packed))
    else:
        _launch_on_threads(function.address, pieces, ctypes.addressof(packed))


def _launch_on_threads(address: int, pieces: int, args: int) -> None:
    counter = ctypes.c_ssize_t(0)
    with _pool:
        torch_threads = torch.get_num_threads()
        numba_threads = numba.get_num_threads()
        threads = min(torch_threads, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
        numba.set_num_threads(threads)
        try:
            _parallel_loop().ctypes(address, threads, pieces, ctypes.addressof(counter), args)
        finally:
            numba.set_num_threads(numba_threads)
            if torch.get_num_threads() != torch_threads:  # the two can share one OpenMP runtime
                torch.set_num_threads(torch_threads)
