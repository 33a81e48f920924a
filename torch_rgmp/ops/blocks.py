"""The operations around the layer: our CPU kernel where it applies, and torch's own elsewhere.

The kernels compute in float32. Under autocast they stay there, which was faster than converting
to bfloat16 and back around each of torch's narrow products.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules import module as modules

from torch_rgmp.ops.autograd import KernelFunction, in_plain_memory, recorded, transformed
from torch_rgmp.ops.fused import LANES
from torch_rgmp.ops.probe import cpu_kernels_work

_NARROW = 384  # wider weights leave the cache, where BLAS's packing wins
_MANY = 1 << 15  # fewer inputs do not repay a launch

_allowed = ContextVar("kernels_allowed", default=True)


@contextmanager
def without_kernels() -> Iterator[None]:
    """Within this, every operation here is torch's own."""
    token = _allowed.set(False)
    try:
        yield
    finally:
        _allowed.reset(token)


def on_kernels(*tensors: Tensor | None) -> bool:
    """Whether CPU kernels may take these tensors."""
    if not in_plain_memory(*tensors) or transformed() or recorded() or not _allowed.get():
        return False
    low = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
    suited = all(t is None or (t.is_cpu and t.dtype in (torch.float32, low)) for t in tensors)
    return suited and cpu_kernels_work()


def without_conversions(x: Tensor) -> AbstractContextManager[Any]:
    """Suspends autocast if `x` is float32 for the kernels, which would round it to no gain."""
    stays = on_kernels(x) and x.dtype == torch.float32 and torch.is_autocast_enabled("cpu")
    return torch.autocast("cpu", enabled=False) if stays else nullcontext()


def _cpu(name: str) -> ModuleType:
    return import_module(f"torch_rgmp.ops.cpu.{name}")  # numba loads on first use


def _run(name: str, standard: Callable[..., Tensor], *inputs: Any) -> Tensor:
    wide = [v.float() if isinstance(v, Tensor) and v.is_floating_point() else v for v in inputs]
    return KernelFunction.apply(_cpu(name), standard, *wide)


def dropout(x: Tensor, rate: float) -> Tensor:
    """Dropout. On CPU its mask comes from 16-bit slices of random words, four to a draw."""
    if rate == 0 or not on_kernels(x):
        return functional.dropout(x, rate)
    words = x.new_empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: x.numel()].view(x.shape)
    return x * ((draws >= int(rate * 2**16) - 2**15) / (1 - rate))


def _add_norm(
    x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    x = x if residual is None else x + residual
    return functional.layer_norm(x, weight.shape, weight, bias, eps)


def _masked_norm(x: Tensor, *inputs: Any) -> Tensor:
    residual, weight, bias, kept, rate, eps = inputs
    mask = (kept[:, None] >> torch.arange(LANES, device=x.device) & 1).view(x.shape)
    return _add_norm(x * mask / (1 - rate), residual, weight, bias, eps)


def drop_norm(
    x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor, rate: float, eps: float
) -> Tensor:
    """`layer_norm(dropout(x) + residual)` over the last dimension."""
    if on_kernels(x, residual, weight, bias) and x.size(-1) % LANES == 0:
        same = residual is None or residual.shape == x.shape
        if same and x.shape[-1:] == weight.shape == bias.shape:
            kept = _cpu("drop_norm").draw_mask(x, rate)
            return _run("drop_norm", _masked_norm, x, residual, weight, bias, kept, rate, eps)
    return _add_norm(dropout(x, rate), residual, weight, bias, eps)


def _is_bare_linear(layer: nn.Module) -> bool:
    """Whether calling `layer` would do nothing but `functional.linear`."""
    if type(layer) is not nn.Linear or "forward" in vars(layer) or layer.bias is None:
        return False
    kinds = ("forward_pre", "forward", "backward_pre", "backward")
    hooks = [getattr(layer, f"_{kind}_hooks") for kind in kinds]
    return not any(hooks) and not modules._has_any_global_hook()


def _linear(x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
    out = functional.linear(x, weight, bias)
    return out.relu() if relu else out


def linear(x: Tensor, layer: nn.Linear, relu: bool = False) -> Tensor:
    """`layer(x)`, then ReLU if asked. A layer with hooks or a wrapper is really called."""
    if on_kernels(x) and _is_bare_linear(layer) and on_kernels(layer.weight, layer.bias):
        widths = layer.weight.shape
        narrow = max(widths) <= _NARROW and not any(width % LANES for width in widths)
        if narrow and x.numel() >= _MANY and (*layer.bias.shape, x.size(-1)) == widths:
            return _run("linear", _linear, x, layer.weight, layer.bias, relu)
    return layer(x).relu() if relu else layer(x)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """`[B, T, d]` as `[B, heads, T, d / heads]`."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """`[B, heads, L, T]` from split heads. A query that may see no key gets zeros."""
    scores = query @ key.mT * scale
    if mask is None:
        return scores.softmax(-1)
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1) * mask


def _attention(
    query: Tensor, key_value: Tensor | None, allowed: Tensor | None, heads: int, scale: float
) -> Tensor:
    parts = query.chunk(3, -1) if key_value is None else (query, *key_value.chunk(2, -1))
    query, key, value = (split_heads(part, heads) for part in parts)
    mask = allowed if allowed is None or key_value is None else allowed[:, None, None]
    # torch's fused attention has neither a forward mode nor a second derivative.
    eager_on_cpu = query.is_cpu and not torch.compiler.is_compiling() and not recorded()
    if transformed() or (eager_on_cpu and torch.is_grad_enabled()):
        out = attention_weights(query, key, mask, scale) @ value
    else:
        out = functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    return out.transpose(1, 2).flatten(2)


def attention(
    query: Tensor, key_value: Tensor | None, heads: int, allowed: Tensor | None = None
) -> Tensor:
    """Multi-head attention from `query [B, L, d]` to `key_value [B, T, 2d]`; `allowed` is `[B, T]`.

    With no `key_value`, `query` is `[B, L, 3d]` and attends to itself, and `allowed` is `[L, L]`.
    """
    head = query.size(-1) // (heads if key_value is not None else 3 * heads)
    options, extra = (allowed, heads, 1 / math.sqrt(head)), -head % LANES
    if not on_kernels(query, key_value) or query.dim() != 3 or not query.numel():
        return _attention(query, key_value, *options)
    if key_value is not None and key_value.shape[::2] != (len(query), 2 * query.size(2)):
        return _attention(query, key_value, *options)  # which broadcasts, or names the fault
    if not extra:
        return _run("attention", _attention, query, key_value, *options)

    def resized(x: Tensor, old: int, change: int) -> Tensor:
        return functional.pad(x.unflatten(-1, (-1, old)), (0, change)).flatten(2)

    key_value = None if key_value is None else resized(key_value, head, extra)
    out = _run("attention", _attention, resized(query, head, extra), key_value, *options)
    return resized(out, head + extra, -extra)


def self_attention(qkv: Tensor, heads: int, allowed: Tensor | None = None) -> Tensor:
    """Multi-head attention from `qkv [B, L, 3d]` to `[B, L, d]`, masked by `allowed [L, L]`."""
    return attention(qkv, None, heads, allowed)


def csr_rows(x: Tensor) -> Tensor:
    """The row of each stored entry of a CSR tensor."""
    return torch.repeat_interleave(x.crow_indices().diff().long(), output_size=x._nnz())


def _entry_product(
    weight: Tensor, row: Tensor, column: Tensor, values: Tensor, rows: int
) -> Tensor:
    return weight.new_zeros(rows, weight.size(1)).index_add(
        0, row, weight[column] * values[:, None]
    )


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` for `x [B, N]`, dense or sparse."""
    if x.layout == torch.strided:
        return x @ weight
    if x.size(1) != len(weight):
        raise ValueError(f"x has {x.size(1)} features, but the layer takes {len(weight)}")
    if x.requires_grad or transformed():
        return x.to_dense() @ weight
    x = x.to_sparse_csr()
    column, values = x.col_indices().long(), x.values().to(weight.dtype)
    if not x.is_cpu:
        starts = x.crow_indices()[:-1].long()
        return functional.embedding_bag(
            column, weight, starts, mode="sum", per_sample_weights=values
        )
    if not on_kernels(weight):
        return _entry_product(weight, csr_rows(x), column, values, x.size(0))
    column, order = column.sort(stable=True)
    entries = csr_rows(x)[order], column, values[order]
    return _run("sparse_product", _entry_product, weight, *entries, x.size(0))
