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

from torch_rgmp.ops.autograd import KernelFunction, recorded, runs_plainly, transformed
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
    if not runs_plainly(*tensors) or not _allowed.get():
        return False
    dtypes = [torch.float32]
    if torch.is_autocast_enabled("cpu"):
        dtypes.append(torch.get_autocast_dtype("cpu"))
    for tensor in tensors:
        if tensor is not None and not (tensor.is_cpu and tensor.dtype in dtypes):
            return False
    return cpu_kernels_work()


def without_conversions(x: Tensor) -> AbstractContextManager[Any]:
    """Suspends autocast if `x` is float32 for the kernels, which would round it to no gain."""
    if on_kernels(x) and x.dtype == torch.float32 and torch.is_autocast_enabled("cpu"):
        return torch.autocast("cpu", enabled=False)
    return nullcontext()


def _cpu(name: str) -> ModuleType:
    return import_module(f"torch_rgmp.ops.cpu.{name}")  # numba loads on first use


def _run(name: str, standard: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """`standard(*inputs)` in float32, by the kernels in the file `name` of `ops.cpu`."""
    return KernelFunction.apply(_cpu(name), standard, *map(_in_float32, inputs))


def _in_float32(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_floating_point():
        return value.float()
    return value


def dropout(x: Tensor, rate: float) -> Tensor:
    """Dropout. On CPU its mask comes from 16-bit slices of random words, four to a draw."""
    if rate == 0 or not on_kernels(x):
        return functional.dropout(x, rate)
    words = x.new_empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: x.numel()].view(x.shape)
    kept = draws >= int(rate * 2**16) - 2**15
    return x * (kept / (1 - rate))


def _add_norm(
    x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    if residual is not None:
        x = x + residual
    return functional.layer_norm(x, weight.shape, weight, bias, eps)


def _masked_norm(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    kept: Tensor,  # one bit for each element of `x`, in words of `LANES`
    rate: float,
    eps: float,
) -> Tensor:
    shifted = kept[:, None] >> torch.arange(LANES, device=x.device)
    mask = (shifted & 1).view(x.shape)
    return _add_norm(x * mask / (1 - rate), residual, weight, bias, eps)


def drop_norm(
    x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor, rate: float, eps: float
) -> Tensor:
    """`layer_norm(dropout(x) + residual)` over the last dimension."""
    if on_kernels(x, residual, weight, bias) and x.size(-1) % LANES == 0:
        broadcasts = residual is not None and residual.shape != x.shape
        if not broadcasts and x.shape[-1:] == weight.shape == bias.shape:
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


def _suits_linear_kernel(x: Tensor, layer: nn.Linear) -> bool:
    if not (on_kernels(x) and _is_bare_linear(layer) and on_kernels(layer.weight, layer.bias)):
        return False
    d_out, d_in = layer.weight.shape
    if max(d_out, d_in) > _NARROW or d_out % LANES or d_in % LANES or x.numel() < _MANY:
        return False
    return x.size(-1) == d_in and layer.bias.shape == (d_out,)


def linear(x: Tensor, layer: nn.Linear, relu: bool = False) -> Tensor:
    """`layer(x)`, then ReLU if asked. A layer with hooks or a wrapper is really called."""
    if _suits_linear_kernel(x, layer):
        return _run("linear", _linear, x, layer.weight, layer.bias, relu)
    out = layer(x)
    return out.relu() if relu else out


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
    mask = allowed
    if key_value is None:
        query, key, value = query.chunk(3, -1)
    else:
        key, value = key_value.chunk(2, -1)
        if allowed is not None:
            mask = allowed[:, None, None]
    query = split_heads(query, heads)
    key = split_heads(key, heads)
    value = split_heads(value, heads)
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
    head_width = query.size(-1) // heads
    if key_value is None:
        head_width //= 3
    scale = 1 / math.sqrt(head_width)
    if not _suits_attention_kernel(query, key_value):
        return _attention(query, key_value, allowed, heads, scale)
    if head_width % LANES == 0:
        return _run("attention", _attention, query, key_value, allowed, heads, scale)

    padded_width = math.ceil(head_width / LANES) * LANES
    if key_value is not None:
        key_value = _resize_heads(key_value, head_width, padded_width)
    query = _resize_heads(query, head_width, padded_width)
    out = _run("attention", _attention, query, key_value, allowed, heads, scale)
    return _resize_heads(out, padded_width, head_width)


def _suits_attention_kernel(query: Tensor, key_value: Tensor | None) -> bool:
    """Other shapes are left to torch, which broadcasts them or names the fault."""
    if not on_kernels(query, key_value) or query.dim() != 3 or not query.numel():
        return False
    if key_value is None:
        return True
    batch, _, width = query.shape
    return key_value.dim() == 3 and key_value.size(0) == batch and key_value.size(2) == 2 * width


def _resize_heads(x: Tensor, width: int, new_width: int) -> Tensor:
    """`x [B, T, heads * width]`, with each head padded with zeros or cut to `new_width`."""
    by_head = x.unflatten(-1, (-1, width))
    return functional.pad(by_head, (0, new_width - width)).flatten(2)


def self_attention(qkv: Tensor, heads: int, allowed: Tensor | None = None) -> Tensor:
    """Multi-head attention from `qkv [B, L, 3d]` to `[B, L, d]`, masked by `allowed [L, L]`."""
    return attention(qkv, None, heads, allowed)


def csr_rows(x: Tensor) -> Tensor:
    """The row of each stored entry of a CSR tensor."""
    return torch.repeat_interleave(x.crow_indices().diff().long(), output_size=x._nnz())


def _entry_product(
    weight: Tensor, row: Tensor, column: Tensor, values: Tensor, rows: int
) -> Tensor:
    out = weight.new_zeros(rows, weight.size(1))
    return out.index_add(0, row, weight[column] * values[:, None])


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` for `x [B, N]`, dense or sparse."""
    if x.layout == torch.strided:
        return x @ weight
    if x.size(1) != len(weight):
        raise ValueError(f"x has {x.size(1)} features, but the layer takes {len(weight)}")
    if x.requires_grad or transformed():
        return x.to_dense() @ weight
    x = x.to_sparse_csr()
    column = x.col_indices().long()
    values = x.values().to(weight.dtype)
    if not x.is_cpu:
        starts = x.crow_indices()[:-1].long()
        return functional.embedding_bag(
            column, weight, starts, mode="sum", per_sample_weights=values
        )
    if not on_kernels(weight):
        return _entry_product(weight, csr_rows(x), column, values, x.size(0))
    column, order = column.sort(stable=True)
    row = csr_rows(x)[order]
    return _run("sparse_product", _entry_product, weight, row, column, values[order], x.size(0))
