"""The stack of `RGMPConv` layers over one label graph."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from torch_rgmp._utils.checks import check_count, check_number
from torch_rgmp._utils.typing import Activation
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn._parameters import Composite
from torch_rgmp.nn.adjacency import check_edge_weight, times_weight
from torch_rgmp.nn.blocks import DropNorm
from torch_rgmp.nn.candidates import Checked, checked_candidates, fill_padding
from torch_rgmp.nn.fixed_graph import FixedGraph, SortedGraph
from torch_rgmp.nn.rgmp_conv import RGMPConv
from torch_rgmp.ops import blocks, subgraphs
from torch_rgmp.ops.autograd import runs_plainly
from torch_rgmp.ops.probe import cpu_kernels_work
from torch_rgmp.ops.segments import Segments


class LabelDependencyModule(Composite):
    """The paper's label dependency module (LDM): `[B, L, channels]` to the same shape.

    Each layer is an `RGMPConv`, dropout and LayerNorm. The relation states belong to the stack,
    and pass through a linear map between layers.

    Args:
        channels: Size of each label's state.
        graph: The label graph. It is copied, and becomes part of the state dict.
        num_layers: Rounds of message passing; 0 gives the identity.
        dropout: Rate after each layer.
        residual: Whether each layer's input is added before its LayerNorm. The paper has none.
        phi_weights: Whether to weigh each message by its edge's |phi|, relative to the mean of its
            relation. Declared edges, which have no phi, keep a weight of 1.
        graph_dropout: The share of training steps taken with no edges. A model trained so also
            gives sound predictions without its graph, which explanations compare against.
        activations: As for `RGMPConv`; by default the graph's. Each layer copies a module.
        split_directions: As for `RGMPConv`. If false, the labels' order does not matter.
        composition: As for `RGMPConv`.
        aggr: As for `RGMPConv`.
        backend: As for `RGMPConv`. Dropout and LayerNorm use our kernels only if the layer does.

    Examples:
        >>> graph = LabelGraph.from_labels([[1, 1, 0], [0, 0, 1], [1, 1, 0]], top_k=1)
        >>> LabelDependencyModule(16, graph)(torch.randn(32, 3, 16)).shape
        torch.Size([32, 3, 16])
    """

    def __init__(
        self,
        channels: int,
        graph: LabelGraph,
        num_layers: int = 3,
        *,
        dropout: float = 0.2,
        residual: bool = False,
        phi_weights: bool = False,
        graph_dropout: float = 0.0,
        activations: Sequence[Activation] | None = None,
        split_directions: bool = True,
        composition: str = "mult",
        aggr: str = "sum",
        backend: str = "auto",
    ) -> None:
        super().__init__()
        unweighted = aggr in ("sum", "add") and not phi_weights
        self.edges = FixedGraph(graph, split_directions=split_directions, share_sums=unweighted)
        self.residual = residual
        self.phi_weights = phi_weights
        if activations is None:
            activations = graph.activations
        self.graph_dropout = check_number("graph_dropout", graph_dropout, below=1, zero=True)
        layers = range(check_count("num_layers", num_layers, least=0))
        self.convs = nn.ModuleList(
            RGMPConv(
                channels,
                channels,
                graph.num_relations,
                activations=copy.deepcopy(activations),
                split_directions=split_directions,
                composition=composition,
                aggr=aggr,
                backend=backend,
                learn_rel=False,
            )
            for _ in layers
        )
        self.norms = nn.ModuleList(DropNorm(channels, dropout) for _ in layers)
        self.rel_maps = nn.ModuleList(nn.Linear(channels, channels, bias=False) for _ in layers[1:])
        rel = nn.init.xavier_uniform_(torch.empty(graph.num_relations, channels))
        self.rel = nn.Parameter(rel) if num_layers else None

    @property
    def graph(self) -> FixedGraph:
        """The graph's edges. The submodule is `edges`: an exported module has a `graph` too."""
        return self.edges

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "graph":  # torch would register a submodule, and pass a property's setter by
            name = "edges"
        super().__setattr__(name, value)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        old_prefix = f"{prefix}graph."  # the name of `edges` in version 0.1
        for key in list(state_dict):
            if key.startswith(old_prefix):
                field = key.removeprefix(old_prefix)
                state_dict[f"{prefix}edges.{field}"] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def reset_parameters(self) -> None:
        """Draw all parameters afresh."""
        super().reset_parameters()
        if self.rel is not None:
            nn.init.xavier_uniform_(self.rel)

    def following_backend(self) -> AbstractContextManager[None]:
        """A context in which the CPU kernels around the layers run only if the layers' own do."""
        on_kernels = all(conv.backend in ("auto", "fused") for conv in self.convs)
        if on_kernels or is_compiling():
            return nullcontext()
        return blocks.without_kernels()

    def forward(
        self,
        x: Tensor,
        edge_weight: Tensor | None = None,
        *,
        candidates: Tensor | Checked | None = None,
    ) -> Tensor:
        """Update the label states.

        Args:
            x: `[B, L, channels]`; or with `candidates`, their states `[B, K, channels]`.
            edge_weight: A factor on each of the graph's edges, in their order: `[E]`, or `[B, E]`
                for each row its own.
            candidates: `[B, K]`, each row's labels in any order, padded with -1. A row then gets
                what the graph of just those labels would give it, and zeros at its padding. With
                `phi_weights`, an edge keeps the weight that it has in the whole graph.
        """
        check_edge_weight(edge_weight, self.edges.num_edges, x)
        graph = self.edges.on(x.device)
        if candidates is not None:
            candidates = checked_candidates(candidates, x.size(0), self.edges.num_labels)
            return self._among_candidates(x, graph, edge_weight, candidates)
        if x.dim() < 2 or x.size(-2) != self.edges.num_labels:
            raise ValueError(
                f"the graph has {self.edges.num_labels} labels, but x has shape {list(x.shape)}"
            )
        if self.phi_weights:
            edge_weight = times_weight(graph.strength, edge_weight)
        return self._layers(x, graph.segments, edge_weight)

    def _among_candidates(
        self, x: Tensor, graph: SortedGraph, edge_weight: Tensor | None, candidates: Tensor
    ) -> Tensor:
        if x.dim() != 3 or x.shape[:2] != candidates.shape:
            raise ValueError(
                f"x must have a state for each of the candidates {list(candidates.shape)}, "
                f"but has shape {list(x.shape)}"
            )
        if candidates.device != x.device:
            raise ValueError(f"x is on {x.device}, but candidates is on {candidates.device}")
        row_graphs = self._subgraphs(graph, candidates)
        if edge_weight is not None:
            edge_weight = row_graphs.pick(edge_weight)
        if self.phi_weights:
            edge_weight = times_weight(row_graphs.pick(graph.strength), edge_weight)
        takes_means = any(conv.aggr == "mean" for conv in self.convs)
        dtype = torch.promote_types(x.dtype, torch.float32)
        edge_weight = row_graphs.edge_weight(edge_weight, takes_means, dtype)

        # With `Complete`, the host must not wait to learn whether there is any padding.
        may_pad = isinstance(row_graphs, subgraphs.Complete) or bool((candidates < 0).any())
        if may_pad:
            x = fill_padding(x, candidates, 0)  # a NaN there would reach the gradients
        out = self._layers(row_graphs.states(x), row_graphs.segments, edge_weight).view(x.shape)
        if may_pad:
            out = fill_padding(out, candidates, 0)
        return out

    def _subgraphs(
        self, graph: SortedGraph, candidates: Tensor
    ) -> subgraphs.Joined | subgraphs.Complete:
        """The rows' graphs, in the form that suits the device and the layers."""
        convs: Any = self.convs
        backends = {conv.backend for conv in convs}
        is_eager = runs_plainly(candidates)
        may_wait = candidates.is_cpu or "sparse" in backends or "scatter" in backends
        wants_fixed_shapes = not is_eager or not may_wait or "dense" in backends
        # An edge of weight 0 would still be a message, which a maximum or a hook would see.
        forms_messages = any(conv.why_messages() for conv in convs)

        layout = self.edges.layout
        if wants_fixed_shapes and not forms_messages:
            return subgraphs.complete(graph.pairs, candidates, layout)
        if is_eager and candidates.is_cpu and backends <= {"auto", "fused"} and cpu_kernels_work():
            return subgraphs.joined_on_cpu(graph.pairs, candidates, layout)
        return subgraphs.joined(graph.pairs, candidates, layout)

    def _layers(self, x: Tensor, segments: Segments, edge_weight: Tensor | None) -> Tensor:
        if self.training and self.graph_dropout:
            # As weights and not as a branch, so that the host need not read the draw.
            kept = torch.rand((), device=x.device) >= self.graph_dropout
            edge_weight = times_weight(kept.float().expand(segments.num_edges), edge_weight)
        rel = self.rel
        with self.following_backend(), blocks.without_conversions(x):
            for layer, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
                if layer > 0:
                    rel = self.rel_maps[layer - 1](rel)
                update = conv(x, segments, edge_weight=edge_weight, rel=rel)
                residual = x if self.residual else None
                x = norm(update, residual)
        return x
