"""Early stopping, and the copy of the best epoch."""

import math
from typing import Any

from torch import nn

_LEAST_GAIN = 1e-4


class EarlyStopping:
    """Counts epochs since any measure last improved, and keeps the weights best by `monitor`."""

    def __init__(self, monitor: str, patience: int | None) -> None:
        self.monitor, self.patience = monitor, patience
        self.state: dict[str, Any] = {"records": {}, "stale": 0, "best": None, "weights": None}

    def update(self, scores: dict[str, float], model: nn.Module) -> None:
        """Take note of one epoch's validation scores."""
        if self.patience is None or not scores:
            return
        if math.isnan(scores[self.monitor]):
            raise ValueError(f"the validation {self.monitor} is NaN, so no epoch can be the best")
        state = self.state
        gains = {"loss": -scores["loss"]}
        if self.monitor != "loss":
            gains = {name: value for name, value in scores.items() if name != "loss"}
        improved = {
            name: value
            for name, value in gains.items()
            if (record := state["records"].get(name)) is None
            or value > record + _LEAST_GAIN * abs(record)
        }
        state["records"] |= improved
        state["stale"] = 0 if improved else state["stale"] + 1
        # The loss breaks ties, which are common on a few validation rows.
        merit = [gains[self.monitor], -scores["loss"]]
        if state["best"] is None or merit > state["best"]:
            state["best"] = merit
            state["weights"] = {name: value.clone() for name, value in model.state_dict().items()}

    @property
    def exhausted(self) -> bool:
        """Whether the patience has run out."""
        return self.patience is not None and self.state["stale"] >= self.patience

    def restore(self, model: nn.Module) -> None:
        """Load the best epoch's weights, if any were kept."""
        if self.state["weights"] is not None:
            model.load_state_dict(self.state["weights"])
