"""Small modules that the encoders and LaMP share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from torch_rgmp._checks import check_number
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
        bound = 1 / math.sqrt(in_features) if std is None else std * math.sqrt(3)
        self.weight = nn.Parameter(torch.empty(in_features, out_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(out_features))

    def forward(self, x: Tensor) -> Tensor:
        out = blocks.product(x, self.weight)
        return out + self.bias.to(out.dtype)


class FeedForward(nn.Module):
    """A position-wise net of width `2 * channels`, then dropout, residual and LayerNorm."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.up = nn.Linear(channels, 2 * channels)
        self.down = nn.Linear(2 * channels, channels)
        self.norm = DropNorm(channels, dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(blocks.linear(blocks.linear(x, self.up, relu=True), self.down), x)


def _check_heads(channels: int, heads: int) -> int:
    if channels % heads:
        raise ValueError(f"channels ({channels}) must be a multiple of heads ({heads})")
    return heads


def _attention_weights(query: Tensor, key: Tensor, heads: int, allowed: Tensor | None) -> Tensor:
    query, key = blocks.split_heads(query, heads), blocks.split_heads(key, heads)
    scores = query @ key.mT / math.sqrt(query.size(-1))
    return (scores if allowed is None else scores.masked_fill(~allowed, -math.inf)).softmax(-1)


class SelfAttentionBlock(nn.Module):
    """Self-attention over `[B, L, d]`, then a `FeedForward`. `allowed` is `[L, L]`."""

    def __init__(self, channels: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = _check_heads(channels, heads)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.out = nn.Linear(channels, channels)
        self.norm = DropNorm(channels, dropout)
        self.feed_forward = FeedForward(channels, dropout)

    def forward(self, x: Tensor, allowed: Tensor | None = None) -> Tensor:
        mixed = blocks.self_attention(blocks.linear(x, self.qkv), self.heads, allowed)
        return self.feed_forward(self.norm(blocks.linear(mixed, self.out), x))

    def weights(self, x: Tensor, allowed: Tensor | None = None) -> Tensor:
        """The attention weights, `[B, heads, L, L]`."""
        query, key, _ = self.qkv(x).chunk(3, dim=-1)
        return _attention_weights(query, key, self.heads, allowed)


class CrossAttentionBlock(nn.Module):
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
        parts = (blocks.linear(x, self.query), *blocks.linear(tokens, self.key_value).chunk(2, -1))
        query, key, value = (blocks.split_heads(part, self.heads) for part in parts)
        mixed = functional.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        mixed = blocks.linear(mixed.transpose(1, 2).flatten(2), self.out)
        return self.feed_forward(self.norm(mixed, x))

    def weights(self, x: Tensor, tokens: Tensor, mask: Tensor) -> Tensor:
        """The attention weights, `[B, heads, L, T]`."""
        key, _ = self.key_value(tokens).chunk(2, dim=-1)
        return _attention_weights(self.query(x), key, self.heads, mask[:, None, None])
