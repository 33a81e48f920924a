"""The operations around the layer: our CPU kernel where it applies, and torch's own elsewhere."""

from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.nn import functional

from torch_rgmp.ops.fused import LANES

_NARROW = 384  # wider weights leave the cache, where BLAS's packing wins
_MANY = 1 << 15  # fewer inputs do not repay a launch


def _on_kernels(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling()


def _cpu(name: str) -> ModuleType:
    return import_module(f"torch_rgmp.ops.cpu.{name}")  # numba loads on first use


def dropout(x: Tensor, rate: float) -> Tensor:
    """Dropout. On CPU its mask comes from 16-bit slices of random words, four to a draw."""
    if rate == 0 or not _on_kernels(x):
        return functional.dropout(x, rate)
    words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: x.numel()].view(x.shape)
    return x * ((draws >= int(rate * 2**16) - 2**15) / (1 - rate))


def drop_norm(
    x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor, rate: float, eps: float
) -> Tensor:
    """`layer_norm(dropout(x) + residual)` over the last dimension."""
    same = residual is None or (residual.dtype == x.dtype and residual.shape == x.shape)
    if _on_kernels(x) and same and x.size(-1) % LANES == 0:
        return _cpu("drop_norm").DropNormFunction.apply(x, residual, weight, bias, rate, eps)
    x = dropout(x, rate)
    x = x if residual is None else x + residual
    return functional.layer_norm(x, weight.shape, weight, bias, eps)


def linear(x: Tensor, layer: nn.Linear, relu: bool = False) -> Tensor:
    """`layer(x)`, then ReLU if asked."""
    widths = layer.in_features, layer.out_features
    narrow = max(widths) <= _NARROW and not any(width % LANES for width in widths)
    fits = _on_kernels(x) and narrow and x.size(-1) == widths[0] and x.dtype == layer.weight.dtype
    if fits and x.numel() >= _MANY and not torch.is_autocast_enabled("cpu"):
        return _cpu("linear").LinearFunction.apply(x, layer.weight, layer.bias, relu)
    return layer(x).relu() if relu else layer(x)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """`[B, T, d]` as `[B, heads, T, d / heads]`."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def self_attention(qkv: Tensor, heads: int, allowed: Tensor | None = None) -> Tensor:
    """Multi-head attention from `qkv [B, L, 3d]` to `[B, L, d]`, masked by `allowed [L, L]`."""
    if qkv.is_cpu and qkv.dtype == torch.bfloat16:  # torch's bfloat16 backward is slow on CPU
        with torch.autocast("cpu", enabled=False):
            return self_attention(qkv.float(), heads, allowed).to(qkv.dtype)
    if _on_kernels(qkv) and qkv.size(-1) % (3 * heads * LANES) == 0:
        return _cpu("attention").AttentionFunction.apply(qkv, heads, allowed)
    query, key, value = (split_heads(part, heads) for part in qkv.chunk(3, dim=-1))
    out = functional.scaled_dot_product_attention(query, key, value, attn_mask=allowed)
    return out.transpose(1, 2).flatten(2)


def csr_rows(x: Tensor) -> Tensor:
    """The row of each stored entry of a CSR tensor."""
    return torch.repeat_interleave(x.crow_indices().diff().long(), output_size=x._nnz())


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` for `x [B, N]`, dense or sparse."""
    if x.layout == torch.strided:
        return x @ weight
    if x.size(1) != len(weight):
        raise ValueError(f"x has {x.size(1)} features, but the layer takes {len(weight)}")
    if x.requires_grad:
        return x.to_dense() @ weight
    x = x.to_sparse_csr()
    column, values = x.col_indices().long(), x.values().to(weight.dtype)
    if _on_kernels(weight):
        kernel = _cpu("sparse_product").SparseProductFunction
        return kernel.apply(weight, csr_rows(x), column, values, x.size(0))
    starts = x.crow_indices()[:-1].long()
    return functional.embedding_bag(column, weight, starts, mode="sum", per_sample_weights=values)
