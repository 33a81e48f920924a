"""The modules of the default recipe."""

from typing import Any

import torch
from torch import Tensor, nn

from torch_rgmp.estimators.scaler import FeatureScaler
from torch_rgmp.estimators.stack.forest import ForestExpert
from torch_rgmp.estimators.stack.kernel import KernelExpert
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import LabelDependencyModule, MLPEncoder
from torch_rgmp.nn.known import as_given, check_known

_SCORE_LIMIT = 12.0
_KNOWN_RANK = 32


class Network(nn.Module):
    """One member of the bag: a net with one hidden layer, from scaled features to logits."""

    def __init__(self, width: int, hidden: int, num_labels: int, words: bool) -> None:
        super().__init__()
        # A unit-norm bag of words has small entries; the gain speeds up their weights' learning.
        self.gain = 4.0 if words else 1.0
        self.encoder = MLPEncoder(
            width,
            hidden,
            dropout=0.5 if words else 0.6,
            input_dropout=0.3 if width >= 30 else 0.1,
            init_std=0.025 if words else None,
        )
        self.out = nn.Linear(hidden, num_labels)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.encoder(x) * self.gain)


class Experts(nn.Module):
    """From raw features to each expert's score of each label, `[B, L, C]`."""

    accepts_sparse = True

    def __init__(
        self,
        scaler: FeatureScaler,
        networks: list[Network],
        kernel: KernelExpert | None,
        forest: ForestExpert | None,
    ) -> None:
        super().__init__()
        self.scaler, self.networks = scaler, nn.ModuleList(networks)
        self.kernel, self.forest = kernel, forest
        self.num_scores = 1 + 2 * (kernel is not None) + (forest is not None)

    def options(self) -> dict[str, Any]:
        """The sizes from which `blank` builds the same module."""
        first: Any = self.networks[0]
        return {
            "kind": self.scaler.kind,
            "width": len(self.scaler.scale),
            "networks": len(self.networks),
            "hidden": first.out.in_features,
            "num_labels": first.out.out_features,
            "kernel": self.kernel and self.kernel.options,
            "forest": self.forest and self.forest.options,
        }

    @classmethod
    def blank(cls, options: dict[str, Any]) -> "Experts":
        """A module of the right shapes, to load a state dict into."""
        scaler = FeatureScaler(options["width"], options["kind"])
        sizes = options["width"], options["hidden"], options["num_labels"]
        return cls(
            scaler,
            [Network(*sizes, scaler.words) for _ in range(options["networks"])],
            options["kernel"] and KernelExpert(**options["kernel"]),
            options["forest"] and ForestExpert(**options["forest"]),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.scaler(x)
        scores = [torch.stack([network(x) for network in self.networks]).mean(0)[..., None]]
        others = [expert for expert in (self.kernel, self.forest) if expert is not None]
        if others and x.layout != torch.strided:
            x = x.to_dense()
        return torch.cat([*scores, *(expert(x) for expert in others)], dim=-1)


class GraphHead(nn.Module):
    """From the experts' scores `[B, L, C]` and any known labels to logits, through the graph.

    A label's state starts from its scores, its rate, the row's expected number of labels, and what
    is known about it. The label dependency module's output corrects a learned blend of the scores.
    """

    rates: Tensor

    def __init__(
        self, num_scores: int, graph: LabelGraph, channels: int, num_layers: int, **options: Any
    ) -> None:
        super().__init__()
        num_labels = graph.num_nodes
        self.register_buffer("rates", torch.full((num_labels,), 0.5))
        self.blend = nn.Parameter(torch.full((num_scores,), 1 / num_scores))
        self.embed = nn.Linear(2 * num_scores + 6, channels)
        self.labels = nn.Parameter(torch.randn(num_labels, channels) * 0.03)
        self.ldm = LabelDependencyModule(channels, graph, num_layers, **options)
        self.shared_readout = nn.Parameter(torch.zeros(channels))
        self.label_readout = nn.Parameter(torch.zeros(num_labels, channels))
        self.bias = nn.Parameter(torch.zeros(1))
        # Known labels also reach those that are not their neighbours, through a low-rank map.
        self.known_in = nn.Parameter(torch.randn(num_labels, _KNOWN_RANK) * 0.1)
        self.known_out = nn.Parameter(torch.zeros(_KNOWN_RANK, num_labels))
        if self.ldm.rel is not None:  # Start by passing states on about as they are.
            nn.init.uniform_(self.ldm.rel, 0.5, 1.5)
            for rel_map in self.ldm.rel_maps.parameters():
                nn.init.eye_(rel_map)

    def forward(
        self, scores: Tensor, known: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        scores = scores.clamp(-_SCORE_LIMIT, _SCORE_LIMIT)
        base = (scores * self.blend).sum(-1)
        proba = base.sigmoid()
        given = torch.full_like(base, torch.nan) if known is None else known.to(base.dtype)
        check_known(given, base.size(0), base.size(1))
        is_known, confirmed = ~given.isnan(), given.nan_to_num()
        surprise = (confirmed - proba) * is_known
        context = [
            2 * surprise,
            2 * confirmed,
            is_known.to(base.dtype),
            self.rates.logit() / 4,
            (proba.sum(1, keepdim=True) / self.rates.sum() + 1e-4).log(),
            confirmed.sum(1, keepdim=True).log1p(),
        ]
        features = [
            scores / 4,
            2 * scores.sigmoid(),
            torch.stack(torch.broadcast_tensors(*context), -1),
        ]
        states = (self.embed(torch.cat(features, dim=-1)) + self.labels).relu()
        states = self.ldm(states, edge_weight)
        correction = (states * (self.shared_readout + 0.2 * self.label_readout)).sum(-1)
        bounded = 1.4 * surprise * (1 + surprise.square().sum(1, keepdim=True)).rsqrt()
        logits = base + correction + self.bias + bounded @ self.known_in @ self.known_out
        return as_given(logits, known)


class StackedRGMP(nn.Module):
    """The default recipe's model: `Experts`, then a `GraphHead`. Called like `RGMP`."""

    accepts_sparse = True

    def __init__(self, experts: Experts, head: GraphHead) -> None:
        super().__init__()
        self.experts, self.head = experts, head

    def forward(self, x: Tensor, *, known: Tensor | None = None) -> Tensor:
        return self.head(self.experts(x), known)

    def encode(self, x: Tensor) -> Tensor:
        """As `RGMP.encode`."""
        return self.experts(x)

    def decode(
        self, encoded: Tensor, known: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        """As `RGMP.decode`."""
        return self.head(encoded, known, edge_weight)
