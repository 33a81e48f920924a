"""The stack of `RGMPConv` layers over one label graph."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from torch_rgmp._utils.checks import check_count, check_number
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn._parameters import Composite
from torch_rgmp.nn.blocks import DropNorm
from torch_rgmp.nn.fixed_graph import FixedGraph
from torch_rgmp.nn.rgmp_conv import RGMPConv
from torch_rgmp.ops import blocks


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
        composition: str = "mult",
        aggr: str = "sum",
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.edges = FixedGraph(graph, share_sums=aggr in ("sum", "add") and not phi_weights)
        self.residual, self.phi_weights = residual, phi_weights
        self.graph_dropout = check_number("graph_dropout", graph_dropout, below=1, zero=True)
        layers = range(check_count("num_layers", num_layers, least=0))
        self.convs = nn.ModuleList(
            RGMPConv(
                channels,
                channels,
                graph.num_relations,
                activations=graph.activations,
                composition=composition,
                aggr=aggr,
                backend=backend,
                learn_rel=False,
            )
            for _ in layers
        )
        self.norms = nn.ModuleList(DropNorm(channels, dropout) for _ in layers)
        self.rel_maps = nn.ModuleList(nn.Linear(channels, channels, bias=False) for _ in layers[1:])
        states = nn.init.xavier_uniform_(torch.empty(graph.num_relations, channels))
        self.rel = nn.Parameter(states) if num_layers else None

    @property
    def graph(self) -> FixedGraph:
        """The graph's buffers. The submodule is `edges`: an exported module has a `graph` too."""
        return self.edges

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__("edges" if name == "graph" else name, value)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for key in [key for key in state_dict if key.startswith(f"{prefix}graph.")]:  # version 0.1
            state_dict[f"{prefix}edges.{key.rpartition('.')[2]}"] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def reset_parameters(self) -> None:
        """Draw all parameters afresh."""
        super().reset_parameters()
        if self.rel is not None:
            nn.init.xavier_uniform_(self.rel)

    def following_backend(self) -> AbstractContextManager[None]:
        """A context in which the CPU kernels around the layers run only if the layers' own do."""
        plain = any(conv.backend not in ("auto", "fused") for conv in self.convs)
        return blocks.without_kernels() if plain and not is_compiling() else nullcontext()

    def forward(self, x: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Update the label states. `edge_weight [E]` scales the graph's edges, in their order."""
        if x.dim() < 2 or x.size(-2) != self.edges.num_labels:
            raise ValueError(
                f"the graph has {self.edges.num_labels} labels, but x has shape {list(x.shape)}"
            )
        strength = self.edges.edge_strength
        if self.phi_weights:
            edge_weight = strength if edge_weight is None else strength * edge_weight
        if self.training and self.graph_dropout:
            kept = (torch.rand((), device=x.device) >= self.graph_dropout).to(strength.dtype)
            edge_weight = kept.expand_as(strength) if edge_weight is None else kept * edge_weight
        rel, segments = self.rel, self.edges.segments()
        with self.following_backend(), blocks.without_conversions(x):
            for layer, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
                rel = self.rel_maps[layer - 1](rel) if layer else rel
                update = conv(x, segments, edge_weight=edge_weight, rel=rel)
                x = norm(update, x if self.residual else None)
        return x
