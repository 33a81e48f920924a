"""Labels that the user has confirmed (1) or rejected (0); NaN marks the rest."""

import torch
from torch import Tensor, nn

from torch_rgmp.nn._values import require_all

CERTAIN = 30.0  # a logit whose sigmoid is 1 in float32
_EMBEDDING_GAIN = 8  # lets a few hundred small steps reach the size of a normalised state


def as_given(logits: Tensor, known: Tensor | None) -> Tensor:
    """`logits`, with each known label set to certainty."""
    if known is None:
        return logits
    sign = 2 * known.to(logits.dtype) - 1
    return torch.where(known.isnan(), logits, sign * CERTAIN)


def check_known_shape(known: Tensor, batch: int, num_labels: int) -> None:
    """Refuse a `known` that would only broadcast."""
    if known.shape != (batch, num_labels):
        raise ValueError(f"known must have shape [{batch}, {num_labels}], got {list(known.shape)}")


def check_known(known: Tensor, batch: int, num_labels: int) -> None:
    """Refuse a `known` of another shape, or with a code of its own for "unknown"."""
    check_known_shape(known, batch, num_labels)
    require_all(
        (known == 0) | (known == 1) | known.isnan(),
        "known must hold 1 for a confirmed label, 0 for a rejected one, and NaN (not -1) elsewhere",
    )


class KnownEmbedding(nn.Module):
    """Adds one learned vector to the states of rejected labels, and another to confirmed ones."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(2, channels))

    def reset_parameters(self) -> None:
        """Forget what was learned."""
        nn.init.zeros_(self.weight)

    def forward(self, states: Tensor, known: Tensor) -> Tensor:
        """`states [B, L, d]`, marked with what `known [B, L]` says of each."""
        check_known(known, states.size(0), states.size(1))
        flags = torch.stack([known == 0, known == 1], dim=-1).to(self.weight.dtype)
        return states + flags @ (_EMBEDDING_GAIN * self.weight)

    def unused(self) -> Tensor:
        """A zero that depends on the weight, since DistributedDataParallel wants all used."""
        return 0 * self.weight.sum()
