"""A label graph held inside a module."""

import copy
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch_geometric.data import Batch

from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn.graph_holder import GraphHolder, graph_field
from torch_rgmp.ops.pairs import Pairs, build_pairs
from torch_rgmp.ops.routes import Layout
from torch_rgmp.ops.segments import Segments, build_segments, with_shared_sums


class SortedGraph(NamedTuple):
    """The edges as they were given, and the forms that the layers read."""

    edge_index: Tensor  # [2, E]
    edge_type: Tensor  # [E]
    edge_phi: Tensor  # [E]
    strength: Tensor  # [E], |phi| over its relation's mean, or 1 where phi is 0
    segments: Segments  # which `RGMPConv` takes in place of `edge_index`
    pairs: Pairs  # in which each row's candidates are looked up


class FixedGraph(GraphHolder):
    """A graph's edges, checked and sorted once.

    They are part of the state dict, and loading one with other edges replaces them.

    Args:
        graph: The graph to copy.
        split_directions: As for `RGMPConv`.
        share_sums: Whether the edges will be summed without weights, which `ops.shared_sums` can
            speed up.
    """

    _graph: SortedGraph

    edge_index = graph_field("edge_index", "`[2, E]`, source row first.")
    edge_type = graph_field("edge_type", "`[E]`, each edge's relation.")
    edge_phi = graph_field("edge_phi", "`[E]`, each edge's phi coefficient.")

    def __init__(
        self, graph: LabelGraph, *, split_directions: bool = True, share_sums: bool = False
    ) -> None:
        super().__init__()
        if not isinstance(graph, LabelGraph):
            raise TypeError(f"graph must be a LabelGraph, got {type(graph).__name__}")
        if isinstance(graph, Batch):
            raise TypeError("graph must be one LabelGraph, got a Batch of them")
        self.num_labels: int = graph.num_nodes
        directions = 2 if split_directions else 1
        self.layout = Layout(graph.num_relations, directions, self.num_labels)
        self.share_sums = share_sums
        with torch.inference_mode(False):  # training has to save the tensors for backward
            self._graph = self._build(graph.edge_index, graph.edge_type, graph.edge_phi.float())

    @property
    def num_edges(self) -> int:
        return self._graph.edge_type.size(0)

    def on(self, device: torch.device) -> SortedGraph:
        """The graph, to be read on `device`. That takes a copy only under `DataParallel`."""
        if self._graph.edge_type.device == device:
            return self._graph
        return self._graph_on(device)

    def subgraph(self, kept: Tensor) -> Self:
        """A copy with the edges that the mask `kept [E]` marks, for a few calls."""
        whole = self._graph
        part = copy.copy(self)
        part.share_sums = False
        part._graph = part._build(
            whole.edge_index[:, kept], whole.edge_type[kept], whole.edge_phi[kept], padded=0
        )
        return part

    def identity(self) -> list[Any]:
        # Stored checkpoints have a digest of just these tensors.
        graph = self._graph
        segments = graph.segments
        return [
            graph.edge_index,
            graph.edge_type,
            segments.ptr,
            segments.neighbour,
            segments.order,
            segments.edge_index,
            segments.degree,
        ]

    def _stored(self) -> dict[str, Tensor]:
        graph = self._graph
        return {
            "edge_index": graph.edge_index,
            "edge_type": graph.edge_type,
            "edge_phi": graph.edge_phi,
        }

    def _build(  # type: ignore[override]
        self, edge_index: Tensor, edge_type: Tensor, edge_phi: Tensor, padded: int | None = None
    ) -> SortedGraph:
        segments = build_segments(edge_index, edge_type, self.layout, padded=padded)
        if edge_phi.shape != edge_type.shape:
            raise ValueError(f"edge_phi must have one entry for each of the {len(edge_type)} edges")
        if self.share_sums:
            segments = with_shared_sums(segments, self.layout)
        return SortedGraph(
            edge_index=edge_index.clone(memory_format=torch.contiguous_format),
            edge_type=edge_type.clone(),
            edge_phi=edge_phi.clone(),
            strength=_strength(edge_phi, edge_type.long(), self.layout.relations),
            segments=segments,
            pairs=build_pairs(segments, self.layout),
        )

    def extra_repr(self) -> str:
        return f"num_labels={self.num_labels}, num_edges={self.num_edges}"


def _strength(edge_phi: Tensor, edge_type: Tensor, relations: int) -> Tensor:
    size = edge_phi.abs()
    mean = size.new_zeros(relations).scatter_reduce(0, edge_type, size, "mean", include_self=False)
    return torch.where(size > 0, size / mean[edge_type], 1)
