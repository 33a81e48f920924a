"""The sorted forms of the last few graphs that a bare layer was called on."""

import weakref
from collections import deque
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_rgmp.ops.autograd import WAITS_FOR_DEVICE, in_plain_memory
from torch_rgmp.ops.routes import Layout
from torch_rgmp.ops.segments import CHUNK, TILE, Segments, build_segments, padded_size


class _Entry(NamedTuple):
    key: tuple[object, ...]
    contents: list[Tensor]
    seen_as: list[tuple[weakref.ref[Tensor], object]]  # the last tensors to match, and `_stamp`
    segments: Segments


_recent: deque[_Entry] = deque(maxlen=4)


def _stamp(tensor: Tensor) -> object:
    """What changes with a write through torch, or with an assignment to `.data`."""
    return tensor._version, tensor.data_ptr(), tensor.shape, tensor.stride()


def _untouched(entry: _Entry, parts: list[Tensor]) -> bool:
    return len(entry.seen_as) == len(parts) and all(
        seen() is part and _stamp(part) == stamp
        for (seen, stamp), part in zip(entry.seen_as, parts, strict=True)
    )


def _padded(layout: Layout, edge_index: Tensor) -> int:
    return padded_size(layout, edge_index.size(1)) if edge_index.is_cuda else 0


def _remembered(
    edge_index: Tensor, edge_type: Tensor | None, layout: Layout, n_id: Tensor | None, trust: bool
) -> Segments:
    """With `trust`, tensors whose version counters stand still are not read again."""
    parts = [part for part in (edge_index, edge_type, n_id) if part is not None]
    key = (layout, edge_index.device, edge_type is None, n_id is None)
    alike = [entry for entry in tuple(_recent) if entry.key == key]
    trust = trust and not any(part.is_inference() for part in parts)  # which have no counter
    found = next((entry for entry in alike if trust and _untouched(entry, parts)), None)
    if found is not None:
        return found.segments
    found = next((entry for entry in alike if all(map(torch.equal, entry.contents, parts))), None)
    if found is None:
        with torch.inference_mode(False):  # a later training step has to save these for backward
            built = build_segments(edge_index, edge_type, layout, n_id, _padded(layout, edge_index))
            found = _Entry(key, [part.clone() for part in parts], [], built)
        _recent.appendleft(found)
    if trust:
        found.seen_as[:] = [(weakref.ref(part), _stamp(part)) for part in parts]
    return found.segments


@torch.library.custom_op("torch_rgmp::segments", mutates_args=(), tags=WAITS_FOR_DEVICE)
def _segments_op(
    edge_index: Tensor, edge_type: Tensor | None, layout: list[int], n_id: Tensor | None
) -> list[Tensor]:
    segments = _remembered(edge_index, edge_type, Layout(*layout), n_id, trust=False)
    # Compiled code may reuse an operator's outputs as scratch space, so it gets copies.
    return [
        part.clone() for part in segments._replace(adjacency=segments.adjacency.int()).tensors()
    ]


@_segments_op.register_fake
def _(
    edge_index: Tensor, edge_type: Tensor | None, sizes: list[int], n_id: Tensor | None
) -> list[Tensor]:
    layout, edges = Layout(*sizes), edge_index.size(1)
    size = _padded(layout, edge_index)
    shapes = [
        ((2, layout.slots * layout.num_nodes + 1), torch.int64),
        ((2, edges), torch.int32),
        ((2, edges), torch.int64),
        ((2, edges), torch.int64),
        ((edges,), torch.int64),
        ((2, edges // CHUNK), torch.int32),
        ((2, layout.slots, size, size), torch.int32),
        ((2, edges if size else 0), torch.int64),
        ((2, layout.slots, size // TILE, 2), torch.int32),
        ((2, 0, 0), torch.int64),
        ((2, 0), torch.int32),
        ((2, 0, 0), torch.int64),
    ]
    return [edge_index.new_empty(shape, dtype=dtype) for shape, dtype in shapes]


def recent_segments(
    edge_index: Tensor, edge_type: Tensor | None, layout: Layout, n_id: Tensor | None
) -> Segments:
    """`build_segments`, skipped when one of the last few graphs had the same contents.

    On CPU the contents are always compared, since version counters miss a write through NumPy. On
    a GPU that would stall the host, so tensors that torch has not seen change count as the same.
    """
    if (
        edge_index.is_cuda
        and not torch.compiler.is_compiling()
        and torch.cuda.is_current_stream_capturing()
    ):
        raise RuntimeError(
            "a CUDA graph would keep these edges for good: pass the layer the result of its "
            "prepare(edge_index, edge_type, num_nodes), made before the capture"
        )
    if not in_plain_memory(edge_index, edge_type, n_id):
        fields: list[Any] = [*_segments_op(edge_index, edge_type, list(layout), n_id), layout]
        return Segments(*fields)
    return _remembered(edge_index, edge_type, layout, n_id, trust=not edge_index.is_cpu)
