"""Showing the model part of a row's labels, so that it learns to use known ones."""

import torch
from torch import Tensor

# Of the rows that show anything, these shares show several true tags, and only true tags. The rest
# show a random part of all labels. Several tags are at most `_MOST_TAGS` of them, to leave some.
_SEVERAL_TAGS, _ONLY_TAGS, _MOST_TAGS = 0.2, 0.6, 0.7


def reveal(y: Tensor, share: float) -> Tensor:
    """`y [B, L]` with most cells set to NaN; about `share` of the rows keep some.

    The rows mimic what users supply: one true tag; several true tags; or a random part of all
    labels, confirmed and rejected alike.
    """
    chosen, kind, amount = torch.rand(3, len(y), 1, device=y.device)
    draw, true = torch.rand_like(y), y == 1
    ticket = draw * true
    one_tag = true & (ticket == ticket.amax(1, keepdim=True))
    tags = one_tag | (true & (draw < _MOST_TAGS * amount) & (kind < _SEVERAL_TAGS))
    shown = torch.where(kind < _ONLY_TAGS, tags, draw < amount) & (chosen < share)
    return y.masked_fill(~shown, torch.nan)
