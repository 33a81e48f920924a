"""The whole model: encoder, label dependency module, readout."""

from typing import Any

import torch
from torch import Tensor, nn

from torch_rgmp._utils.checks import check_choice
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn._parameters import Composite, trainable_later
from torch_rgmp.nn.candidates import as_checked, checked_candidates, known_of, without_padding
from torch_rgmp.nn.known import KnownEmbedding, as_given
from torch_rgmp.nn.ldm import LabelDependencyModule
from torch_rgmp.nn.lift import Lift
from torch_rgmp.nn.nodes import Nodes
from torch_rgmp.nn.readouts import FlatReadout, LabelReadout

_READOUTS = {"flat": FlatReadout, "label": LabelReadout}


class RGMP(Composite):
    """Relation guided message passing on top of any encoder.

    Args:
        encoder: A module that returns label states `[B, L, channels]`, or one vector per row,
            `[B, h]`. From a vector the model makes the states itself, and also a direct linear
            path to the logits. It learns `h` on its first call, unless the encoder has an
            `out_shape` attribute such as `(h,)`.
        graph: The label graph.
        channels: Size of each label's state.
        num_layers: Rounds of message passing.
        readout: `"flat"`, the paper's, whose size grows as L squared, or `"label"`, linear in L.
        **options: The keyword arguments of `LabelDependencyModule`.

    Examples:
        >>> graph = LabelGraph.from_labels([[1, 1, 0], [0, 0, 1], [1, 1, 0]], top_k=1)
        >>> RGMP(nn.Linear(10, 20), graph, 16)(torch.randn(32, 10)).shape
        torch.Size([32, 3])
    """

    accepts_nodes = True  # it picks a graph's rows between the encoder and the label graph

    def __init__(
        self,
        encoder: nn.Module,
        graph: LabelGraph,
        channels: int = 64,
        *,
        num_layers: int = 3,
        readout: str = "flat",
        **options: Any,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.accepts_sparse = getattr(encoder, "accepts_sparse", False)
        self.ldm = LabelDependencyModule(channels, graph, num_layers, **options)
        check_choice("readout", readout, _READOUTS)
        self.readout = _READOUTS[readout](graph.num_nodes, channels)
        self.known = KnownEmbedding(channels)
        self.lift = Lift(graph.num_nodes, channels)
        out_shape = getattr(encoder, "out_shape", None)
        if isinstance(out_shape, tuple):
            self.lift(torch.zeros(1, *out_shape))  # which gives its lazy parameters their shapes

    def forward(
        self,
        *args: Any,
        known: Tensor | None = None,
        candidates: Tensor | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Logits `[B, L]`. All arguments but `known` and `candidates` go to the encoder.

        `known [B, L]` holds 1 for a confirmed label, 0 for a rejected one and NaN elsewhere. It
        informs the other labels if training revealed labels too; see `TrainConfig.reveal`.

        `candidates [B, K]` is as for `LabelDependencyModule`, and needs `readout="label"`. The
        logits and `known` are then `[B, K]`, and padding gets a logit of -30.
        """
        return self.decode(self.encode(*args, **kwargs), known, candidates=candidates)

    def encode(self, *args: Any, **kwargs: Any) -> Tensor:
        """The part of `forward` that comes before the graph."""
        with trainable_later(self.encoder), self.ldm.following_backend():
            if len(args) == 1 and isinstance(args[0], Nodes):
                return args[0].through(self.encoder, **kwargs)
            return self.encoder(*args, **kwargs)

    def decode(
        self,
        encoded: Tensor,
        known: Tensor | None = None,
        edge_weight: Tensor | None = None,
        *,
        candidates: Tensor | None = None,
    ) -> Tensor:
        """The rest of `forward`. `edge_weight`, `[E]` or `[B, E]`, scales the graph's edges."""
        if candidates is not None:
            if isinstance(self.readout, FlatReadout):
                raise ValueError('candidates need readout="label"')
            candidates = checked_candidates(candidates, len(encoded), self.ldm.edges.num_labels)
        states, direct = self.lift(encoded, candidates)
        if known is not None:
            known = known_of(known, candidates)
            states = self.known(states, known)
        states = self.ldm(states, edge_weight, candidates=as_checked(candidates))
        if candidates is None:
            logits = self.readout(states)
        else:
            logits = self.readout(states, candidates)
        if direct is not None:
            logits = logits + direct
        if known is None and self.training:
            logits = logits + self.known.unused()
        return without_padding(as_given(logits, known), candidates)
