"""The label graph on top of other models' scores."""

from typing import Any

import torch
from torch import Tensor, nn

from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn.candidates import (
    as_checked,
    checked_candidates,
    fill_padding,
    known_of,
    of_labels,
    without_padding,
)
from torch_rgmp.nn.known import as_given, check_known
from torch_rgmp.nn.ldm import LabelDependencyModule

# Stored weights were trained with these constants: changing one needs a new model file version.
_SCORE_LIMIT = 12.0  # a probability of 6e-6; one expert's wilder score must not swamp the rest
_LOGIT_SCALE = 4.0  # logits are divided by it, and probabilities doubled, to enter at about 1
_CONTEXT_FEATURES = 6  # the length of `context` in `_context`
_MIN_RELATIVE_COUNT = 1e-4  # keeps the logarithm finite in a row that expects no label
_LABEL_READOUT_GAIN = 0.2  # a label's own readout has few examples, so it learns more slowly
_KNOWN_RANK = 32
_KNOWN_GAIN = 1.4  # about the root of 2, which brings a single full surprise back to 1
# The spreads of the first weights are small, so that training starts from the scores alone.
_LABEL_STD = 0.03
_KNOWN_STD = 0.1


class GraphHead(nn.Module):
    """From scores `[B, L, C]` and any known labels to logits `[B, L]`, through the label graph.

    A label's state starts from its scores, its rate, the row's expected number of labels, and what
    is known about it. The label dependency module's output corrects a learned blend of the scores.
    Untrained, it returns their mean. Train it on scores of rows that their models have not seen.

    Args:
        num_scores: C, the number of scores of each label, on the scale of logits.
        graph: The label graph.
        channels: Size of each label's state.
        num_layers: Rounds of message passing.
        **options: The keyword arguments of `LabelDependencyModule`.

    Attributes:
        rates: How often each label is present. Fill it before training.

    Examples:
        >>> import torch
        >>> from torch_rgmp import LabelGraph
        >>> from torch_rgmp.nn import GraphHead
        >>> graph = LabelGraph.from_labels([[1, 1, 0], [0, 0, 1], [1, 1, 0]], top_k=1)
        >>> head = GraphHead(2, graph, channels=8, num_layers=2)
        >>> head(torch.randn(5, 3, 2)).shape
        torch.Size([5, 3])
    """

    rates: Tensor

    def __init__(
        self, num_scores: int, graph: LabelGraph, channels: int, num_layers: int, **options: Any
    ) -> None:
        super().__init__()
        num_labels = graph.num_nodes
        self.register_buffer("rates", torch.full((num_labels,), 0.5))
        self.blend = nn.Parameter(torch.full((num_scores,), 1 / num_scores))
        self.embed = nn.Linear(2 * num_scores + _CONTEXT_FEATURES, channels)
        self.labels = nn.Parameter(torch.randn(num_labels, channels) * _LABEL_STD)
        self.ldm = LabelDependencyModule(channels, graph, num_layers, **options)
        self.shared_readout = nn.Parameter(torch.zeros(channels))
        self.label_readout = nn.Parameter(torch.zeros(num_labels, channels))
        self.bias = nn.Parameter(torch.zeros(1))
        # Known labels also reach those that are not their neighbours, through a low-rank map.
        self.known_in = nn.Parameter(torch.randn(num_labels, _KNOWN_RANK) * _KNOWN_STD)
        self.known_out = nn.Parameter(torch.zeros(_KNOWN_RANK, num_labels))
        self._start_by_passing_on()

    def reset_parameters(self) -> None:
        """Draw all parameters afresh. `rates` stay."""
        self.embed.reset_parameters()
        self.ldm.reset_parameters()
        nn.init.constant_(self.blend, 1 / len(self.blend))
        nn.init.normal_(self.labels, std=_LABEL_STD)
        nn.init.normal_(self.known_in, std=_KNOWN_STD)
        for parameter in (self.shared_readout, self.label_readout, self.bias, self.known_out):
            nn.init.zeros_(parameter)
        self._start_by_passing_on()

    def _start_by_passing_on(self) -> None:
        """Let the relations hand states on about as they are."""
        if self.ldm.rel is not None:
            nn.init.uniform_(self.ldm.rel, 0.5, 1.5)
            for rel_map in self.ldm.rel_maps.parameters():
                nn.init.eye_(rel_map)

    def forward(
        self,
        scores: Tensor,
        known: Tensor | None = None,
        edge_weight: Tensor | None = None,
        *,
        candidates: Tensor | None = None,
    ) -> Tensor:
        """Logits `[B, L]`. The arguments are as for `RGMP.decode`.

        With `candidates [B, K]`, `scores` is `[B, K, C]`, and each row gets what a head of just
        its labels would give it.
        """
        num_labels = len(self.rates)
        if candidates is not None:
            candidates = checked_candidates(candidates, scores.size(0), num_labels)
            num_labels = candidates.size(1)
        if scores.shape[1:] != (num_labels, len(self.blend)):
            raise ValueError(
                f"scores must have shape [B, {num_labels}, {len(self.blend)}], "
                f"got {list(scores.shape)}"
            )
        scores = fill_padding(scores, candidates, 0).clamp(-_SCORE_LIMIT, _SCORE_LIMIT)
        blended = (scores * self.blend).sum(-1)
        if known is None:
            given = torch.full_like(blended, torch.nan)
        else:
            known = known_of(known, candidates)
            check_known(known, blended.size(0), blended.size(1))
            given = known.to(blended.dtype)

        proba = fill_padding(blended.sigmoid(), candidates, 0)
        surprise = (given.nan_to_num() - proba) * ~given.isnan()  # 0 unless the label is known
        context = self._context(proba, given, surprise, candidates)
        features = torch.cat([scores / _LOGIT_SCALE, 2 * scores.sigmoid(), context], dim=-1)
        states = (self.embed(features) + of_labels(self.labels, candidates)).relu()
        states = self.ldm(states, edge_weight, candidates=as_checked(candidates))

        label_readout = of_labels(self.label_readout, candidates)
        readout = self.shared_readout + _LABEL_READOUT_GAIN * label_readout
        correction = (states * readout).sum(-1)
        logits = blended + correction + self.bias + self._from_known(surprise, candidates)
        return without_padding(as_given(logits, known), candidates)

    def _context(
        self, proba: Tensor, given: Tensor, surprise: Tensor, candidates: Tensor | None
    ) -> Tensor:
        """`[B, L, _CONTEXT_FEATURES]`: what is known of each label, its rate, and its row."""
        below_one = 1 - torch.finfo(self.rates.dtype).eps / 2  # half precision rounds a rate up
        rates = of_labels(self.rates, candidates).clamp(max=below_one)
        usual_count = fill_padding(rates, candidates, 0).sum(-1, keepdim=True)
        usual_count = usual_count.clamp(min=torch.finfo(rates.dtype).tiny)  # a row of padding
        confirmed = given.nan_to_num()
        context = [
            2 * surprise,
            2 * confirmed,
            (~given.isnan()).to(proba.dtype),
            rates.logit() / _LOGIT_SCALE,
            (proba.sum(1, keepdim=True) / usual_count + _MIN_RELATIVE_COUNT).log(),
            confirmed.sum(1, keepdim=True).log1p(),
        ]
        return torch.stack(torch.broadcast_tensors(*context), -1)

    def _from_known(self, surprise: Tensor, candidates: Tensor | None) -> Tensor:
        """`[B, L]`: how the known labels move all others, through the low-rank map."""
        bounded = _KNOWN_GAIN * surprise * (1 + surprise.square().sum(1, keepdim=True)).rsqrt()
        if candidates is None:
            return bounded @ self.known_in @ self.known_out
        summary = bounded[:, None] @ of_labels(self.known_in, candidates)  # [B, 1, rank]
        return (summary * of_labels(self.known_out.T, candidates)).sum(-1)
