"""From one vector per row to one state per label."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from torch_rgmp.nn._parameters import materialize
from torch_rgmp.nn.candidates import of_labels

_LOGIT_SCALE = 4  # a direct logit is divided by it, to enter a state at about 1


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
        self.num_labels = num_labels
        self.channels = channels
        self.weight: Any = nn.UninitializedParameter()  # [L + d, h]: direct logits, then summary
        self.embedding: Any = nn.UninitializedParameter()  # [L, d]
        self.gain: Any = nn.UninitializedParameter()  # [L, d]
        self.direction: Any = nn.UninitializedParameter()  # [d]

    def initialize_parameters(self, encoded: Tensor, *_: Any) -> None:  # type: ignore[override]
        if not isinstance(self.weight, nn.UninitializedParameter):
            return
        self._check(encoded)
        if encoded.dim() == 2:
            labels = self.num_labels
            channels = self.channels
            width = encoded.size(1)
        else:
            labels = channels = width = 0
        materialize(self.weight, (labels + channels, width))
        materialize(self.embedding, (labels, channels))
        materialize(self.gain, (labels, channels))
        materialize(self.direction, (channels,))
        for parameter in self.parameters():
            parameter.requires_grad_(width > 0)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw all parameters afresh, once their sizes are known."""
        if nn.parameter.is_lazy(self.weight):
            return
        bound = max(1, self.weight.size(1)) ** -0.5
        # Drawn on the CPU, so that a seed gives the same model on every device.
        self.weight.copy_(torch.empty(self.weight.shape).uniform_(-bound, bound))
        for parameter in (self.embedding, self.gain, self.direction):
            parameter.copy_(torch.randn(parameter.shape))

    def _check(self, encoded: Any) -> None:
        if not isinstance(encoded, Tensor):
            raise TypeError(f"the encoder must return a tensor, got {type(encoded).__name__}")
        if encoded.dim() != 2 and encoded.shape[1:] != (self.num_labels, self.channels):
            raise ValueError(
                f"the encoder must return [B, {self.num_labels}, {self.channels}] (labels, "
                f"channels) or [B, h], got {list(encoded.shape)}"
            )

    def forward(
        self, encoded: Tensor, candidates: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The states and direct logits of all labels, or of each row's `candidates [B, K]`."""
        self._check(encoded)
        if encoded.dim() == 3:
            if candidates is not None:
                encoded = encoded.take_along_dim(candidates.clamp(min=0)[..., None], dim=1)
            return encoded, None

        if candidates is None:
            direct, summary = (encoded @ self.weight.T).split([self.num_labels, self.channels], 1)
        else:
            direct = (of_labels(self.weight, candidates) @ encoded[..., None])[..., 0]
            summary = encoded @ self.weight[self.num_labels :].T
        embedding = of_labels(self.embedding, candidates)
        states = torch.addcmul(embedding, summary[:, None], of_labels(self.gain, candidates))
        states = torch.addcmul(states, direct[..., None], self.direction / _LOGIT_SCALE)
        return states, direct
