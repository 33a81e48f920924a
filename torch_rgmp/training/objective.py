"""The loss of a batch, with missing labels, revealed labels and weights."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.typing import Numbers
from torch_rgmp.nn.losses import LOSSES
from torch_rgmp.training.config import TrainConfig


class Objective:
    """The loss of each row: summed over the labels that count, averaged over a model's steps.

    Attributes:
        dims: 2 if the loss gives a value per cell, 1 if per row, and 0 if one for the batch.
    """

    def __init__(self, config: TrainConfig, num_labels: int, device: torch.device) -> None:
        self.loss = _loss_function(config.loss, device)
        self.pos_weight = _pos_weight(config.pos_weight, num_labels, device)
        self.dims = 2
        if not isinstance(config.loss, str):
            self.dims = self._probe(num_labels, device)
        if self.dims < 2 and (self.pos_weight is not None or config.reveal):
            raise ValueError(
                'pos_weight and reveal need a loss for each cell: build it with reduction="none"'
            )

    def _probe(self, num_labels: int, device: torch.device) -> int:
        """Find `dims` by trying the loss on two rows."""
        target = torch.eye(2, num_labels, device=device)
        found = self.loss(torch.zeros_like(target), target)
        if not isinstance(found, Tensor) or found.shape != target.shape[: found.dim()]:
            raise ValueError("loss(logits, target) must return a tensor of shape [B, L], [B] or []")
        return found.dim()

    def __call__(self, logits: Tensor, y: Tensor, known: Tensor | None = None) -> Tensor:
        """`[B]` from `logits [B, L]` or `[steps, B, L]`, and `y [B, L]`."""
        if logits.shape[-2:] != y.shape:
            raise ValueError(f"the model gave logits {list(logits.shape)} for y {list(y.shape)}")
        steps = logits.float()
        if steps.dim() != 3:
            steps = steps[None]
        if self.dims < 2:  # such a loss has to deal with missing labels itself
            losses = torch.stack([self.loss(step, y) for step in steps])
            return losses.mean(0).expand(len(y))

        counted = ~y.isnan()
        if known is not None:
            counted = counted & known.isnan()
        target = y.nan_to_num()
        weight = counted.float()
        if self.pos_weight is not None:
            weight = weight * (1 + target * (self.pos_weight - 1))
        cells = self.loss(steps.flatten(0, 1), target.expand_as(steps).flatten(0, 1))
        return (cells.view_as(steps) * weight).sum(-1).mean(0)


def _loss_function(
    loss: str | Callable[..., Tensor], device: torch.device
) -> Callable[..., Tensor]:
    if isinstance(loss, str):
        return LOSSES[loss]
    if isinstance(loss, nn.Module):  # the user's own stays where it is
        return copy.deepcopy(loss).to(device)
    return loss


def _pos_weight(given: Numbers | None, num_labels: int, device: torch.device) -> Tensor | None:
    if given is None:
        return None
    values = np.asarray(from_tensor(given), np.float32)
    if values.shape not in ((), (num_labels,)):
        raise ValueError(f"pos_weight must be a number, or {num_labels} of them")
    return torch.tensor(values, device=device)
