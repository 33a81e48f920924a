"""The loss of a batch, with missing labels, revealed labels and weights."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from torch_rgmp._utils.labels import from_tensor
from torch_rgmp.nn.losses import LOSSES
from torch_rgmp.training.config import TrainConfig


class Objective:
    """The loss of each row: summed over the labels that count, averaged over a model's steps.

    Attributes:
        dims: 2 if the loss gives a value per cell, 1 if per row, and 0 if one for the batch.
    """

    def __init__(self, config: TrainConfig, num_labels: int, device: torch.device) -> None:
        self.cell_loss = LOSSES[config.loss] if isinstance(config.loss, str) else config.loss
        if isinstance(self.cell_loss, nn.Module):
            self.cell_loss = copy.deepcopy(self.cell_loss).to(device)
        self.pos_weight = None
        if config.pos_weight is not None:
            values = np.asarray(from_tensor(config.pos_weight), np.float32)
            if values.shape not in ((), (num_labels,)):
                raise ValueError(f"pos_weight must be a number, or {num_labels} of them")
            self.pos_weight = torch.tensor(values, device=device)
        self.dims = 2 if isinstance(config.loss, str) else self._probe(num_labels, device)
        if self.dims < 2 and (self.pos_weight is not None or config.reveal):
            raise ValueError(
                'pos_weight and reveal need a loss for each cell: build it with reduction="none"'
            )

    def _probe(self, num_labels: int, device: torch.device) -> int:
        target = torch.eye(2, num_labels, device=device)
        found = self.cell_loss(torch.zeros_like(target), target)
        if not isinstance(found, Tensor) or found.shape != target.shape[: found.dim()]:
            raise ValueError("loss(logits, target) must return a tensor of shape [B, L], [B] or []")
        return found.dim()

    def __call__(self, logits: Tensor, y: Tensor, known: Tensor | None = None) -> Tensor:
        """`[B]` from `logits [B, L]` or `[steps, B, L]`, and `y [B, L]`."""
        if logits.shape[-2:] != y.shape:
            raise ValueError(f"the model gave logits {list(logits.shape)} for y {list(y.shape)}")
        steps = logits.float() if logits.dim() == 3 else logits.float()[None]
        if self.dims < 2:  # such a loss has to deal with missing labels itself
            return torch.stack([self.cell_loss(step, y) for step in steps]).mean(0).expand(len(y))
        counted = ~y.isnan() if known is None else ~y.isnan() & known.isnan()
        target = y.nan_to_num()
        weight = counted.float()
        if self.pos_weight is not None:
            weight = weight * (1 + target * (self.pos_weight - 1))
        cells = self.cell_loss(steps.flatten(0, 1), target.expand_as(steps).flatten(0, 1))
        return (cells.view_as(steps) * weight).sum(-1).mean(0)
