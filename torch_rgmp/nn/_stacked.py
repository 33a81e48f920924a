"""A graph head on top of a module that scores the labels."""

from torch import Tensor, nn

from torch_rgmp.nn._graph_head import GraphHead


class StackedRGMP(nn.Module):
    """A module that gives scores `[B, L, C]`, then a `GraphHead`. Called like `RGMP`.

    Args:
        experts: Maps a batch of features to C scores for each label.
        head: Turns those scores into logits `[B, L]`.
    """

    accepts_sparse = True

    def __init__(self, experts: nn.Module, head: GraphHead) -> None:
        super().__init__()
        self.experts = experts
        self.head = head

    def forward(self, x: Tensor, *, known: Tensor | None = None) -> Tensor:
        return self.head(self.experts(x), known)

    def encode(self, x: Tensor) -> Tensor:
        """The scores `[B, L, C]`: the part of `forward` that comes before the graph."""
        return self.experts(x)

    def decode(
        self, encoded: Tensor, known: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        """The logits `[B, L]` for those scores. The arguments are as for `RGMP.decode`."""
        return self.head(encoded, known, edge_weight)
