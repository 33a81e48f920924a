"""Losses on logits. Each returns one value per cell, so that the caller can mask and weigh."""

from torch import Tensor
from torch.nn import functional


def binary_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, target, reduction="none")


def asymmetric_loss(
    logits: Tensor,
    target: Tensor,
    *,
    gamma_pos: float = 0.0,
    gamma_neg: float = 4.0,
    margin: float = 0.05,
) -> Tensor:
    """The asymmetric loss (ASL) of Ben-Baruch et al., unreduced.

    A positive costs `-(1 - p)**gamma_pos * log(p)`. A negative costs `-q**gamma_neg * log(1 - q)`
    with `q = max(p - margin, 0)`, so easy negatives cost nothing. The scores that it trains rank
    well, but overstate probabilities.
    """
    p = logits.sigmoid()
    positive = -functional.logsigmoid(logits) * (1 - p).clamp(min=1e-8) ** gamma_pos
    q = (p - margin).clamp(min=1e-8, max=1 - 1e-6)
    negative = -(-q).log1p() * q**gamma_neg
    return target * positive + (1 - target) * negative


LOSSES = {"bce": binary_cross_entropy, "asl": asymmetric_loss}
