"""Showing the model part of a row's labels, so that it learns to use known ones."""

import torch
from torch import Tensor

_ONLY_TAGS = 0.6  # the share of revealing rows that show only true tags; the rest show any labels
_SEVERAL_TAGS = 0.2  # the share, within that 0.6, that may show more than one
_MOST_TAGS = 0.7  # such a row shows at most about this share of its tags, to leave some


def reveal(y: Tensor, share: float) -> Tensor:
    """`y [B, L]` with most cells set to NaN; about `share` of the rows keep some.

    The rows mimic what users supply: one true tag; several true tags; or a random part of all
    labels, confirmed and rejected alike.
    """
    row_draw, kind, amount = torch.rand(3, len(y), 1, device=y.device)
    cell_draw = torch.rand_like(y)
    true = y == 1

    tag_draw = cell_draw * true
    one_tag = true & (tag_draw == tag_draw.amax(1, keepdim=True))
    further_tags = true & (cell_draw < _MOST_TAGS * amount) & (kind < _SEVERAL_TAGS)
    any_labels = cell_draw < amount
    shown = torch.where(kind < _ONLY_TAGS, one_tag | further_tags, any_labels)
    shown = shown & (row_draw < share)
    return y.masked_fill(~shown, torch.nan)
