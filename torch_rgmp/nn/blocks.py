"""Small modules that the encoders and LaMP share."""

import math

import torch
from torch import Tensor, nn

from torch_rgmp._utils.checks import check_number
from torch_rgmp.nn._parameters import Composite
from torch_rgmp.ops import blocks


class DropNorm(nn.LayerNorm):
    """`LayerNorm(dropout(x) + residual)`."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__(channels)
        self.dropout = check_number("dropout", dropout, below=1, zero=True)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        rate = self.dropout if self.training else 0.0
        return blocks.drop_norm(x, residual, self.weight, self.bias, rate, self.eps)


class SparseLinear(nn.Module):
    """A linear layer for dense or sparse input. `weight` is `[in_features, out_features]`."""

    def __init__(self, in_features: int, out_features: int, std: float | None = None) -> None:
        super().__init__()
        if std is None:
            self.bound = 1 / math.sqrt(in_features)  # as in `nn.Linear`
        else:
            self.bound = std * math.sqrt(3)  # of the uniform distribution with that spread
        self.weight = nn.Parameter(torch.empty(in_features, out_features))
        self.bias = nn.Parameter(torch.empty(out_features))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw all parameters afresh."""
        nn.init.uniform_(self.weight, -self.bound, self.bound)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        out = blocks.product(x, self.weight)
        return out + self.bias.to(out.dtype)


class FeedForward(Composite):
    """A position-wise net of width `2 * channels`, then dropout, residual and LayerNorm."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.up = nn.Linear(channels, 2 * channels)
        self.down = nn.Linear(2 * channels, channels)
        self.norm = DropNorm(channels, dropout)

    def forward(self, x: Tensor) -> Tensor:
        hidden = blocks.linear(x, self.up, relu=True)
        return self.norm(blocks.linear(hidden, self.down), x)


def _check_heads(channels: int, heads: int) -> int:
    if channels % heads:
        raise ValueError(f"channels ({channels}) must be a multiple of heads ({heads})")
    return heads


def _attention_weights(query: Tensor, key: Tensor, heads: int, allowed: Tensor | None) -> Tensor:
    query = blocks.split_heads(query, heads)
    key = blocks.split_heads(key, heads)
    return blocks.attention_weights(query, key, allowed, 1 / math.sqrt(query.size(-1)))


class SelfAttentionBlock(Composite):
    """Self-attention over `[B, L, d]`, then a `FeedForward`. `allowed` is `[L, L]`."""

    def __init__(self, channels: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = _check_heads(channels, heads)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.out = nn.Linear(channels, channels)
        self.norm = DropNorm(channels, dropout)
        self.feed_forward = FeedForward(channels, dropout)

    def forward(self, x: Tensor, allowed: Tensor | None = None, *, alone: bool = False) -> Tensor:
        """`alone` says that each may attend only to itself, which takes time linear in L."""
        qkv = blocks.linear(x, self.qkv)
        if alone:
            _, _, mixed = qkv.chunk(3, dim=-1)  # each gets just its own value
        else:
            mixed = blocks.self_attention(qkv, self.heads, allowed)
        x = self.norm(blocks.linear(mixed, self.out), x)
        return self.feed_forward(x)

    def weights(self, x: Tensor, allowed: Tensor | None = None) -> Tensor:
        """The attention weights, `[B, heads, L, L]`."""
        query, key, _ = self.qkv(x).chunk(3, dim=-1)
        return _attention_weights(query, key, self.heads, allowed)


class CrossAttentionBlock(Composite):
    """Attention from `x [B, L, d]` to the `tokens [B, T, h]` that `mask [B, T]` marks as real."""

    def __init__(self, channels: int, token_channels: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = _check_heads(channels, heads)
        self.query = nn.Linear(channels, channels)
        self.key_value = nn.Linear(token_channels, 2 * channels)
        self.out = nn.Linear(channels, channels)
        self.norm = DropNorm(channels, dropout)
        self.feed_forward = FeedForward(channels, dropout)

    def forward(self, x: Tensor, tokens: Tensor, mask: Tensor) -> Tensor:
        query = blocks.linear(x, self.query)
        key_value = blocks.linear(tokens, self.key_value)
        mixed = blocks.attention(query, key_value, self.heads, mask)
        x = self.norm(blocks.linear(mixed, self.out), x)
        return self.feed_forward(x)

    def weights(self, x: Tensor, tokens: Tensor, mask: Tensor) -> Tensor:
        """The attention weights, `[B, heads, L, T]`."""
        key, _ = self.key_value(tokens).chunk(2, dim=-1)
        return _attention_weights(self.query(x), key, self.heads, mask[:, None, None])
