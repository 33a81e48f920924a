"""Showing the model part of a row's labels, so that it learns to use known ones."""

import torch
from torch import Tensor


def reveal(y: Tensor, share: float) -> Tensor:
    """`y [B, L]` with most cells set to NaN; about `share` of the rows keep some.

    The rows mimic what users supply: one true tag; several true tags; or a random part of all
    labels, confirmed and rejected alike.
    """
    chosen, kind, amount = torch.rand(3, len(y), 1, device=y.device)
    draw, true = torch.rand_like(y), y == 1
    ticket = draw * true
    one_tag = true & (ticket == ticket.amax(1, keepdim=True))
    tags = one_tag | (true & (draw < 0.7 * amount) & (kind < 0.2))
    shown = torch.where(kind < 0.6, tags, draw < amount) & (chosen < share)
    return y.masked_fill(~shown, torch.nan)
