"""A label graph held inside a module."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch

from torch_rgmp.graph import LabelGraph
from torch_rgmp.ops.routes import Layout
from torch_rgmp.ops.segments import TENSOR_FIELDS, Segments, build_segments, with_shared_sums


class FixedGraph(nn.Module):
    """A graph's edges as buffers, checked and sorted once.

    The edges are part of the state dict, and loading one with another number of edges resizes
    them. The sorted structures are derived, so they are not stored. `share_sums` says that the
    edges will be summed without weights, which `ops.shared_sums` can speed up.
    """

    edge_index: Tensor
    edge_type: Tensor
    edge_phi: Tensor
    edge_strength: Tensor  # |phi| over its relation's mean, or 1 where phi is 0

    def __init__(self, graph: LabelGraph, share_sums: bool = False) -> None:
        super().__init__()
        if not isinstance(graph, LabelGraph):
            raise TypeError(f"graph must be a LabelGraph, got {type(graph).__name__}")
        if isinstance(graph, Batch):
            raise TypeError("graph must be one LabelGraph, got a Batch of them")
        self.num_labels: int = graph.num_nodes
        self.activations: tuple[str, ...] = tuple(graph.activations)
        self.share_sums = share_sums
        self.layout = Layout(len(self.activations), 2, self.num_labels)
        self._adopt(graph.edge_index, graph.edge_type, graph.edge_phi.float())

    @torch.inference_mode(False)  # training has to save the buffers for backward
    def _adopt(
        self, edge_index: Tensor, edge_type: Tensor, edge_phi: Tensor, padded: int | None = None
    ) -> None:
        segments = build_segments(edge_index, edge_type, self.layout, padded=padded)
        if self.share_sums:
            segments = with_shared_sums(segments, self.layout)
        self.register_buffer("edge_index", edge_index.clone(memory_format=torch.contiguous_format))
        self.register_buffer("edge_type", edge_type.clone())
        self.register_buffer("edge_phi", edge_phi.clone())
        size, kind = edge_phi.abs(), edge_type.long()
        mean = size.new_zeros(len(self.activations))
        mean = mean.scatter_reduce(0, kind, size, "mean", include_self=False)
        strength = torch.where(size > 0, size / mean[kind], 1)
        self.register_buffer("edge_strength", strength, persistent=False)
        for name in TENSOR_FIELDS:
            self.register_buffer(f"sorted_{name}", getattr(segments, name), persistent=False)

    def subgraph(self, kept: Tensor) -> Self:
        """A copy with the edges that the mask `kept [E]` marks, for a few calls."""
        part = copy.copy(self)
        part._buffers = {}
        part.share_sums = False
        part._adopt(self.edge_index[:, kept], self.edge_type[kept], self.edge_phi[kept], padded=0)
        return part

    def segments(self) -> Segments:
        """The sorted edges, which `RGMPConv` takes in place of `edge_index`."""
        fields: list[Any] = [self._buffers[f"sorted_{name}"] for name in TENSOR_FIELDS]
        fields.append(self.layout)
        return Segments(*fields)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        names = ("edge_index", "edge_type", "edge_phi")
        if all(prefix + name in state_dict for name in names):
            self._adopt(*(state_dict[prefix + name].to(getattr(self, name)) for name in names))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def extra_repr(self) -> str:
        return f"num_labels={self.num_labels}, num_edges={len(self.edge_type)}"
