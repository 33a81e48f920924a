"""Compiling a kernel to a C function, once per machine."""

import logging
import pickle
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core import event

# Kernels call these, and Python never does, so they need no wrappers.
_UNWRAPPED: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
helper = numba.njit(error_model="numpy", forceinline=True, **_UNWRAPPED)


def check_enabled() -> None:
    """Refuse to go on with numba switched off: the kernels are no Python that could run."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise RuntimeError("the CPU kernels need numba's compiler, but NUMBA_DISABLE_JIT is set")


@cache
def _announce() -> None:
    # With logging not set up, Python prints a warning's bare text on stderr.
    logging.getLogger("torch_rgmp").warning("Compiling the CPU kernels, once for this machine...")


class _Announcer(event.Listener):
    def on_start(self, _: Any) -> None:
        _announce()

    def on_end(self, _: Any) -> None:
        pass


def compile_function(function: Callable[..., None], signature: Any, **options: Any) -> Any:
    """`function` as a `numba.cfunc`, from the disk cache if that can be read and written."""
    options |= {"error_model": "numpy"}
    with event.install_listener("numba:run_pass", _Announcer()):
        try:
            return numba.cfunc(signature, cache=True, **options)(function)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            return numba.cfunc(signature, **options)(function)
