"""From label states `[B, L, d]` to logits `[B, L]`."""

import torch
from torch import Tensor, nn

from torch_rgmp._utils.memory import check_parameters_fit
from torch_rgmp.nn.candidates import of_labels


class FlatReadout(nn.Linear):
    """The paper's readout: every logit sees every label's state. Grows as labels squared."""

    def __init__(self, num_labels: int, channels: int) -> None:
        check_parameters_fit(
            num_labels**2 * channels,
            f"the flat readout for {num_labels:,} labels",
            'pass readout="label"',
        )
        super().__init__(num_labels * channels, num_labels)

    def forward(self, states: Tensor) -> Tensor:
        return super().forward(states.flatten(-2))


class LabelReadout(nn.Module):
    """One vector per label, applied to that label's state. Linear in the number of labels."""

    def __init__(self, num_labels: int, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(num_labels, channels))
        self.bias = nn.Parameter(torch.empty(num_labels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw all parameters afresh."""
        bound = self.weight.size(1) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.zeros_(self.bias)

    def forward(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        """With `candidates [B, K]`, `states` is `[B, K, d]` and the logits are `[B, K]`."""
        weight = of_labels(self.weight, candidates)
        return (states * weight).sum(-1) + of_labels(self.bias, candidates)
