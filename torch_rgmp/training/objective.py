"""The loss of a batch, with missing labels, revealed labels and weights."""

import numpy as np
import torch
from torch import Tensor

from torch_rgmp.nn.losses import LOSSES
from torch_rgmp.training.config import TrainConfig


class Objective:
    """The loss of each row: summed over the labels that count, averaged over a model's steps."""

    def __init__(self, config: TrainConfig, num_labels: int, device: torch.device) -> None:
        self.cell_loss = LOSSES[config.loss]
        self.pos_weight = None
        if config.pos_weight is not None:
            if np.shape(config.pos_weight) not in ((), (num_labels,)):
                raise ValueError(f"pos_weight must be a number, or {num_labels} of them")
            self.pos_weight = torch.tensor(np.asarray(config.pos_weight, np.float32), device=device)

    def __call__(self, logits: Tensor, y: Tensor, known: Tensor | None = None) -> Tensor:
        """`[B]` from `logits [B, L]` or `[steps, B, L]`, and `y [B, L]`."""
        if logits.shape[-2:] != y.shape:
            raise ValueError(f"the model gave logits {list(logits.shape)} for y {list(y.shape)}")
        counted = ~y.isnan() if known is None else ~y.isnan() & known.isnan()
        target = y.nan_to_num()
        weight = counted.float()
        if self.pos_weight is not None:
            weight = weight * (1 + target * (self.pos_weight - 1))
        rows = (self.cell_loss(logits.float(), target.expand_as(logits)) * weight).sum(-1)
        return rows if rows.dim() == 1 else rows.mean(0)
