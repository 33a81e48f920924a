"""Folding the composition into the weights, and the activations that follow the sum."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

COMPOSITIONS = ("mult", "sub", "corr")
SIGNS = {"pull": 1, "push": -1, "none": 0}

Sign = int | Callable[[Tensor], Tensor]  # a slot's activation; see `ops`


def fold(
    x: Tensor, weight: Tensor, root: Tensor, rel: Tensor, composition: str
) -> tuple[Tensor, Tensor]:
    """Return `x` and `weights [S + 1, d_in, d_out]` with the relation states folded in.

    The slot of relation r and direction k has a matrix M with `x @ M` equal to
    `compose(x, rel[r]) @ weight[k]`, and the last matrix is the root's. Subtraction is affine, not
    linear, so it adds a constant channel to `x`.
    """
    if composition == "mult":
        folded = rel[:, None, :, None] * weight
    elif composition == "corr":
        steps = torch.arange(rel.size(1), device=rel.device)
        circulant = rel[:, (steps[:, None] + steps) % rel.size(1)]  # [R, d_in, d_in]
        folded = circulant[:, None] @ weight
    else:
        offset = -(rel[:, None, None, :] @ weight)  # [R, 2, 1, d_out]
        folded = torch.cat([weight.expand(rel.size(0), -1, -1, -1), offset], dim=2)
        x = pad(x, (0, 1), value=1.0)
        root = pad(root, (0, 0, 0, 1))
    return x, torch.cat([folded.flatten(0, 1), root[None]])


def activated(function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """A user's activation of `values [..., d]`. It gets rows `[N, d]` from every back end."""
    rows = values.flatten(0, -2)
    result = function(rows)
    if not isinstance(result, Tensor) or result.shape != rows.shape:
        raise ValueError("an activation must return a tensor of the same shape as its input")
    return result.reshape(values.shape).to(values.dtype)


def combine(x: Tensor, sums: Sequence[Tensor], weights: Tensor, signs: Sequence[Sign]) -> Tensor:
    """Finish the layer from each slot's sum over neighbours, shaped like `x`."""
    out = x @ weights[-1]
    for slot, sign in enumerate(signs):
        if callable(sign):
            out = out + activated(sign, sums[slot] @ weights[slot])
        elif sign == 0:
            out = out + sums[slot] @ weights[slot]
        else:  # min(0, t) = -max(0, -t); unlike clamp, relu has derivative 0 at 0
            signed = sums[slot] @ (sign * weights[slot])
            out = out.add(signed.relu(), alpha=sign)
    return out
