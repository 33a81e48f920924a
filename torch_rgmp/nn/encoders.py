"""Feature-to-label encoders. Any module that returns `[B, L, d]` or `[B, h]` can stand in."""

import torch
from torch import Tensor, nn

from torch_rgmp._utils.checks import check_count, check_number
from torch_rgmp._utils.memory import check_parameters_fit
from torch_rgmp.nn._parameters import Composite
from torch_rgmp.nn.blocks import CrossAttentionBlock, SelfAttentionBlock, SparseLinear
from torch_rgmp.ops.blocks import dropout


class LabelTransformer(Composite):
    """The paper's encoder: a projection for each label, then self-attention between labels.

    Maps `[B, in_features]`, dense or sparse, to `[B, num_labels, channels]`. Its weights grow as
    features times labels and its attention as labels squared, so prefer `MLPEncoder` past a few
    hundred labels.
    """

    accepts_sparse = True

    def __init__(
        self,
        in_features: int,
        num_labels: int,
        channels: int = 64,
        *,
        num_layers: int = 2,
        heads: int = 4,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        check_parameters_fit(
            in_features * num_labels * channels,
            f"the Transformer encoder for {in_features:,} features and {num_labels:,} labels",
            "use the default model, or in Python an MLPEncoder",
        )
        self.out_shape = (check_count("num_labels", num_labels), check_count("channels", channels))
        self.project = SparseLinear(check_count("in_features", in_features), num_labels * channels)
        self.blocks = nn.ModuleList(
            SelfAttentionBlock(channels, heads, dropout) for _ in range(num_layers)
        )

    def forward(self, x: Tensor) -> Tensor:
        states = self.project(x).relu().unflatten(-1, self.out_shape)
        for block in self.blocks:
            states = block(states)
        return states


class MLPEncoder(Composite):
    """One hidden layer that all labels share: `[B, in_features]` to `[B, hidden]`.

    Args:
        in_features: Width of the input, which may be dense or sparse.
        hidden: Width of the output.
        dropout: Rate on the hidden units.
        input_dropout: Rate on the features.
        init_std: Spread of the initial weights; by default it shrinks with `in_features`.
    """

    accepts_sparse = True

    def __init__(
        self,
        in_features: int,
        hidden: int = 512,
        *,
        dropout: float = 0.5,
        input_dropout: float = 0.2,
        init_std: float | None = None,
    ) -> None:
        super().__init__()
        check_parameters_fit(
            in_features * hidden, f"a hidden layer on {in_features:,} features", "lower `hidden`"
        )
        self.out_shape = (check_count("hidden", hidden),)
        self.dropout = check_number("dropout", dropout, below=1, zero=True)
        self.input_dropout = check_number("input_dropout", input_dropout, below=1, zero=True)
        self.linear = SparseLinear(check_count("in_features", in_features), hidden, init_std)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return self.linear(x).relu()
        if x.layout == torch.strided:
            x = dropout(x, self.input_dropout)
        else:
            x = x.to_sparse_csr().clone()
            x.values().copy_(dropout(x.values(), self.input_dropout))
        return dropout(self.linear(x).relu(), self.dropout)


class LabelQueries(Composite):
    """One learned query per label attends over tokens: `[B, T, h]` to `[B, L, channels]`."""

    def __init__(
        self,
        token_channels: int,
        num_labels: int,
        channels: int = 64,
        *,
        heads: int = 4,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.out_shape = (num_labels, channels)
        self.queries = nn.Parameter(torch.randn(num_labels, channels))
        self.block = CrossAttentionBlock(channels, token_channels, heads, dropout)

    def reset_parameters(self) -> None:
        """Draw all parameters afresh."""
        nn.init.normal_(self.queries)
        super().reset_parameters()

    def forward(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask [B, T]` is non-zero at real tokens and 0 at padding."""
        if mask is None:
            mask = torch.ones_like(tokens[..., 0])
        queries = self.queries.expand(tokens.size(0), -1, -1)
        return self.block(queries, tokens, mask.bool())
