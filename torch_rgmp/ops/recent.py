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
    key: tuple[object, ...]  # what must be equal, besides the contents
    contents: list[Tensor]  # copies of the tensors that the graph was given as
    seen_as: list[tuple[weakref.ref[Tensor], object]]  # the last tensors to match, and `_stamp`
    segments: Segments


_recent: deque[_Entry] = deque(maxlen=4)


def _stamp(tensor: Tensor) -> object:
    """What changes with a write through torch, or with an assignment to `.data`."""
    return tensor._version, tensor.data_ptr(), tensor.shape, tensor.stride()


def _untouched(entry: _Entry, parts: list[Tensor]) -> bool:
    """Whether these are the very tensors that matched last, and torch has not seen them change."""
    if len(entry.seen_as) != len(parts):
        return False
    for (reference, stamp), part in zip(entry.seen_as, parts, strict=True):
        if reference() is not part or _stamp(part) != stamp:
            return False
    return True


def _with_contents(entries: list[_Entry], parts: list[Tensor]) -> _Entry | None:
    for entry in entries:
        if all(map(torch.equal, entry.contents, parts)):
            return entry
    return None


def _padded(layout: Layout, edge_index: Tensor) -> int:
    """The size of the adjacency matrices to keep, which only the CUDA kernels repay."""
    if not edge_index.is_cuda:
        return 0
    return padded_size(layout, edge_index.size(1))


def _remembered(
    edge_index: Tensor, edge_type: Tensor | None, layout: Layout, n_id: Tensor | None, trust: bool
) -> Segments:
    """With `trust`, tensors whose version counters stand still are not read again."""
    parts = [part for part in (edge_index, edge_type, n_id) if part is not None]
    key = (layout, edge_index.device, edge_type is None, n_id is None)
    alike = [entry for entry in tuple(_recent) if entry.key == key]  # another thread may add one
    trust = trust and not any(part.is_inference() for part in parts)  # which have no counter
    if trust:
        for entry in alike:
            if _untouched(entry, parts):
                return entry.segments

    match = _with_contents(alike, parts)
    if match is None:
        with torch.inference_mode(False):  # a later training step has to save these for backward
            built = build_segments(edge_index, edge_type, layout, n_id, _padded(layout, edge_index))
            match = _Entry(key, [part.clone() for part in parts], seen_as=[], segments=built)
        _recent.appendleft(match)
    if trust:
        match.seen_as[:] = [(weakref.ref(part), _stamp(part)) for part in parts]
    return match.segments


@torch.library.custom_op("torch_rgmp::segments", mutates_args=(), tags=WAITS_FOR_DEVICE)
def _segments_op(
    edge_index: Tensor, edge_type: Tensor | None, layout: list[int], n_id: Tensor | None
) -> list[Tensor]:
    segments = _remembered(edge_index, edge_type, Layout(*layout), n_id, trust=False)
    segments = segments._replace(adjacency=segments.adjacency.int())  # one type for any graph
    # Compiled code may reuse an operator's outputs as scratch space, so it gets copies.
    return [part.clone() for part in segments.tensors()]


@_segments_op.register_fake
def _fake_segments(
    edge_index: Tensor, edge_type: Tensor | None, sizes: list[int], n_id: Tensor | None
) -> list[Tensor]:
    def int32(*shape: int) -> Tensor:
        return edge_index.new_empty(shape, dtype=torch.int32)

    def int64(*shape: int) -> Tensor:
        return edge_index.new_empty(shape, dtype=torch.int64)

    layout = Layout(*sizes)
    num_edges = edge_index.size(1)
    padded = _padded(layout, edge_index)
    segments = Segments(
        ptr=int64(2, layout.slots * layout.num_nodes + 1),
        neighbour=int32(2, num_edges),
        order=int64(2, num_edges),
        edge_index=int64(2, num_edges),
        degree=int64(num_edges),
        chunks=int32(2, num_edges // CHUNK),
        adjacency=int32(2, layout.slots, padded, padded),
        cells=int64(2, num_edges if padded else 0),
        spans=int32(2, layout.slots, padded // TILE, 2),
        shared_ptr=int64(2, 0, 0),
        shared_neighbour=int32(2, 0),
        shared_parent=int64(2, 0, 0),
    )
    return segments.tensors()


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
