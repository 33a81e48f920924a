"""From one vector per row to one state per label."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin


class Lift(LazyModuleMixin, nn.Module):
    """Turns `[B, h]` into label states `[B, L, d]` and direct logits `[B, L]`.

    A label's state is its embedding, plus its direct logit along a shared direction, plus its own
    weighting of a shared summary of the row. The cost is linear in L. Input that is `[B, L, d]`
    already passes unchanged.

    `h` is read from the first input. The parameters exist before that, so an optimiser made
    earlier trains them; they end up empty if the input needs no lifting.
    """

    def __init__(self, num_labels: int, channels: int) -> None:
        super().__init__()
        self.num_labels, self.channels = num_labels, channels
        self.weight: Any = nn.UninitializedParameter()  # [L + d, h]: direct logits, then summary
        self.embedding: Any = nn.UninitializedParameter()  # [L, d]
        self.gain: Any = nn.UninitializedParameter()  # [L, d]
        self.direction: Any = nn.UninitializedParameter()  # [d]

    def initialize_parameters(self, encoded: Tensor) -> None:  # type: ignore[override]
        if not isinstance(self.weight, nn.UninitializedParameter):
            return
        self._check(encoded)
        sizes = (self.num_labels, self.channels, encoded.size(1))
        labels, channels, width = sizes if encoded.dim() == 2 else (0, 0, 0)
        bound = max(1, width) ** -0.5
        for parameter, values in [
            (self.weight, torch.empty(labels + channels, width).uniform_(-bound, bound)),
            (self.embedding, torch.randn(labels, channels)),
            (self.gain, torch.randn(labels, channels)),
            (self.direction, torch.randn(channels)),
        ]:
            parameter.materialize(values.shape)
            parameter.data.copy_(values)
            parameter.requires_grad_(width > 0)

    def _check(self, encoded: Any) -> None:
        if not isinstance(encoded, Tensor):
            raise TypeError(f"the encoder must return a tensor, got {type(encoded).__name__}")
        if encoded.dim() != 2 and encoded.shape[1:] != (self.num_labels, self.channels):
            raise ValueError(
                f"the encoder must return [B, {self.num_labels}, {self.channels}] (labels, "
                f"channels) or [B, h], got {list(encoded.shape)}"
            )

    def forward(self, encoded: Tensor) -> tuple[Tensor, Tensor | None]:
        self._check(encoded)
        if encoded.dim() == 3:
            return encoded, None
        direct, summary = (encoded @ self.weight.T).split([self.num_labels, self.channels], dim=1)
        states = torch.addcmul(self.embedding, summary[:, None], self.gain)
        return torch.addcmul(states, direct[..., None], self.direction / 4), direct
