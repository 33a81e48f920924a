"""Finding out whether our kernels run here, before `auto` relies on them.

An installed Triton is not yet a working one. It needs a C compiler and Python's headers, a card
that it knows, and enough shared memory. So each kind of layer is first tried on a tiny graph, with
the kernels that it would use. After one failure, `auto` keeps to stock back ends on that device.
"""

import warnings
from functools import cache
from importlib import import_module

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from torch_rgmp.ops import fused
from torch_rgmp.ops.routes import Layout
from torch_rgmp.ops.segments import CHUNK, TILE, Segments, build_segments
from torch_rgmp.ops.standard import standard

_NODES = 3
_TOLERANCE = 0.05  # far above the rounding of bfloat16, and far below a wrong kernel's error
_QUOTED_CHARACTERS = 300

_failed_devices: set[torch.device] = set()


def _say_that_they_fail(device: torch.device, error: Exception) -> None:
    cause = " ".join(f"{type(error).__name__}: {error}".split())[:_QUOTED_CHARACTERS]
    warnings.warn(
        f"torch_rgmp's kernels do not run on {device}, so stock operators take their place, "
        f"with the same results at a lower speed ({cause})",
        stacklevel=2,
    )


@cache
def _numba_compiles() -> bool:
    try:
        import_module("torch_rgmp.ops.cpu.compiler").check_enabled()
    except (ImportError, RuntimeError) as error:
        _say_that_they_fail(torch.device("cpu"), error)
        return False
    return True


@torch.compiler.assume_constant_result
def cpu_kernels_work() -> bool:
    """Whether numba loads and is allowed to compile."""
    return _numba_compiles()


@torch.compiler.assume_constant_result
def cuda_kernels_work(
    device: torch.device,
    dtype: torch.dtype,
    d_in: int,
    d_out: int,
    signs: tuple[int, ...],
    scale_dims: int,
    on_tiles: bool,
) -> bool:
    """Whether the kernels of such a layer compile, launch and give the right result.

    `scale_dims` is the number of dimensions of its edge weights, or 0 if it has none.
    """
    if device in _failed_devices:
        return False
    try:
        _try_kernels(device, dtype, d_in, d_out, signs, scale_dims, on_tiles)
    except torch.OutOfMemoryError:  # which says nothing about the kernels
        raise
    except Exception as error:  # Triton, its compilers and the driver each raise their own kinds
        _failed_devices.add(device)
        _say_that_they_fail(device, error)
        return False
    return True


@cache
def _try_kernels(
    device: torch.device,
    dtype: torch.dtype,
    d_in: int,
    d_out: int,
    signs: tuple[int, ...],
    scale_dims: int,
    on_tiles: bool,
) -> None:
    """Run both passes outside autograd and any tracing, and raise if anything is amiss."""
    d_in += -d_in % fused.LANES
    d_out += -d_out % fused.LANES
    with _disable_current_modes(), torch.no_grad(), torch.autocast(device.type, enabled=False):
        segments = _graph_with_hubs(len(signs), on_tiles, device)
        x = _whole_numbers((1, _NODES, d_in), device)
        weights = _whole_numbers((len(signs) + 1, d_in, d_out), device) / d_in
        scale = None
        if scale_dims:
            scale_type = torch.promote_types(dtype, torch.float32)
            scale = torch.ones(segments.num_edges, dtype=scale_type, device=device)
            if scale_dims == 2:
                scale = scale[None]
        dtype = fused.working_dtype(x.to(dtype))
        inputs = (x.to(dtype), weights.to(dtype), scale, segments, signs)
        with fused.untuned():
            out, saved = fused.Direct.forward(*inputs)
            gradients = fused.Direct.backward(torch.ones_like(out), saved, *inputs)
        expected = standard(x, weights, scale, segments, signs)
        error = (out - expected).norm() / expected.norm()
        finite = all(gradient.isfinite().all() for gradient in gradients)
        if not (finite and error < _TOLERANCE):
            raise RuntimeError("they give a wrong result")


def _graph_with_hubs(slots: int, on_tiles: bool, device: torch.device) -> Segments:
    """In each slot, one edge is repeated often enough to be summed as a hub's."""
    slot = torch.arange(slots, device=device).repeat_interleave(2 * CHUNK)
    edge_index = torch.stack([slot % _NODES, (slot + 1) % _NODES])
    layout = Layout(relations=slots, directions=1, num_nodes=_NODES)
    return build_segments(edge_index, slot, layout, padded=TILE if on_tiles else 0)


def _whole_numbers(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Small numbers in a fixed pattern, since a draw would move the user's generator."""
    places = torch.arange(torch.Size(shape).numel(), device=device)
    return (places % 7 - 2).float().view(shape)
