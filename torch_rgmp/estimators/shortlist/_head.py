"""Ranking a shortlist by passing messages among its labels."""

from typing import Any

import torch
from torch import Tensor, nn

from torch_rgmp.estimators.shortlist._lists import LENGTH
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import LabelDependencyModule
from torch_rgmp.nn.known import CERTAIN

_KNOWN_FEATURES = 3
_PHI_GAIN = 4.0  # a strong pair then weighs about as much as a declared edge, which has no phi
_FIRST_LOGIT = -4.0  # about two labels of a hundred are right


class ShortlistHead(nn.Module):
    """From the fields of `Shortlists` to logits `[B, K]`.

    No weight belongs to one label or edge. So a label with three examples profits from all others,
    and a trained head can be given another graph.

    Args:
        num_scores: C.
        graph: The label graph.
        channels: Size of each label's state.
        num_layers: Rounds of message passing.
        **options: The keyword arguments of `LabelDependencyModule`.

    Attributes:
        means: `[C]`, of the scores. Fill it before training.
        spreads: `[C]`, likewise.
    """

    means: Tensor
    spreads: Tensor

    def __init__(
        self, num_scores: int, graph: LabelGraph, channels: int, num_layers: int, **options: Any
    ) -> None:
        super().__init__()
        self.options = {"channels": channels, "num_layers": num_layers, **options}
        self.register_buffer("means", torch.zeros(num_scores))
        self.register_buffer("spreads", torch.ones(num_scores))
        self.embed = nn.Linear(num_scores + _KNOWN_FEATURES, channels)
        self.from_best = nn.Linear(num_scores, channels, bias=False)
        self.mix = nn.Linear(channels, channels)
        self.from_row = nn.Linear(channels, channels, bias=False)
        self.ldm = LabelDependencyModule(
            channels, graph, num_layers, split_directions=False, **options
        )
        self.readout = nn.Linear(channels, 1)
        self.direct_readout = nn.Linear(channels, 1, bias=False)
        nn.init.constant_(self.readout.bias, _FIRST_LOGIT)

    def on_graph(self, graph: LabelGraph) -> "ShortlistHead":
        """A head with these weights and another graph."""
        with torch.random.fork_rng(devices=[]):
            head = ShortlistHead(len(self.means), graph, **self.options)
        weights = self.state_dict()
        weights.update(head.ldm.edges.state_dict(prefix="ldm.edges."))
        head.load_state_dict(weights)
        return head.to(self.means.device).train(self.training)

    def forward(self, scores: Tensor, candidates: Tensor, known: Tensor) -> Tensor:
        is_padding = candidates[:, :, None] < 0
        scores = ((scores - self.means) / self.spreads).masked_fill(is_padding, 0)
        is_confirmed = (known > 0).float()
        is_rejected = (known < 0).float()
        num_confirmed = is_confirmed.sum(1, keepdim=True).expand_as(is_confirmed)
        of_known = torch.stack([4 * is_confirmed, is_rejected, num_confirmed.log1p()], dim=-1)

        # A score counts for more where no other candidate has a better one.
        best = scores.masked_fill(is_padding, -CERTAIN).amax(1, keepdim=True)
        states = self.embed(torch.cat([scores, of_known], dim=-1))
        states = (states + self.from_best(best)).relu().masked_fill(is_padding, 0)
        # Not the mean over K, which grows in a batch where one row has very many known labels.
        of_row = states.sum(1, keepdim=True) / LENGTH
        states = (self.mix(states) + self.from_row(of_row)).relu()

        informed = self.ldm(states, self._edge_weights(), candidates=candidates)
        logits = self.readout(informed) + self.direct_readout(states)
        return logits.masked_fill(is_padding, -CERTAIN)[:, :, 0]

    def _edge_weights(self) -> Tensor:
        """`[E]`. Unlike the stack's `phi_weights`, each is the same in any part of the graph."""
        phi = self.ldm.graph.edge_phi
        return torch.where(phi == 0, 1, _PHI_GAIN * phi.abs())
