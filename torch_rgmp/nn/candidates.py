"""Each row's own short list of labels: `[B, K]` label numbers in any order, where -1 pads."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from torch_rgmp.nn._values import require_all
from torch_rgmp.nn.known import CERTAIN, check_known_shape


class Checked(NamedTuple):
    """Candidates that a model has checked, so that its stack need not sort them again."""

    candidates: Tensor


def as_checked(candidates: Tensor | None) -> Checked | None:
    if candidates is None:
        return None
    return Checked(candidates)


def checked_candidates(candidates: Tensor | Checked, batch: int, num_labels: int) -> Tensor:
    """`candidates` as 64-bit integers, if they are what they should be."""
    if isinstance(candidates, Checked):
        return candidates.candidates
    if not isinstance(candidates, Tensor):
        raise TypeError(f"candidates must be a tensor, got {type(candidates).__name__}")
    if candidates.is_floating_point() or candidates.dtype == torch.bool:
        raise ValueError(f"candidates must hold label numbers, got {candidates.dtype}")
    if candidates.dim() != 2 or candidates.size(0) != batch or candidates.size(1) == 0:
        raise ValueError(
            f"candidates must have shape [{batch}, K] with K above 0, got {list(candidates.shape)}"
        )
    candidates = candidates.long()
    require_all(
        (candidates >= -1) & (candidates < num_labels),
        "candidates must be numbers of the graph's labels, or -1 for padding",
    )
    ordered = candidates.sort(dim=1).values
    require_all(
        (ordered[:, 1:] != ordered[:, :-1]) | (ordered[:, 1:] < 0),
        "a row's candidates must be different labels: pad a short row with -1",
    )
    return candidates


def of_labels(table: Tensor, candidates: Tensor | None) -> Tensor:
    """The entries of `table [L, ...]` for each candidate, `[B, K, ...]`; or all, without any.

    Padding gets the first label's entry.
    """
    if candidates is None:
        return table
    labels = candidates.clamp(min=0)
    if table.dim() == 1:
        return embedding(labels, table[:, None])[..., 0]
    return embedding(labels, table)


def fill_padding(values: Tensor, candidates: Tensor | None, fill: float) -> Tensor:
    """`values [B, K, ...]` with `fill` in the places of padding."""
    if candidates is None:
        return values
    padding = candidates < 0
    if values.dim() == 3:
        padding = padding[..., None]
    return values.masked_fill(padding, fill)


def without_padding(logits: Tensor, candidates: Tensor | None) -> Tensor:
    """`logits [B, K]`, in which padding is certainly absent."""
    return fill_padding(logits, candidates, -CERTAIN)


def known_of(known: Tensor, candidates: Tensor | None) -> Tensor:
    """`known [B, K]`, in which padding is unknown whatever stood there."""
    if candidates is None:
        return known
    check_known_shape(known, *candidates.shape)
    return fill_padding(known.float(), candidates, torch.nan)
