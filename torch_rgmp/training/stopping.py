"""Early stopping, and the copy of the best epoch."""

import math
from typing import Any

from torch import nn

_LEAST_GAIN = 1e-4


class EarlyStopping:
    """Counts epochs since any measure last improved, and keeps the weights best by `monitor`."""

    def __init__(self, monitor: str, patience: int | None) -> None:
        self.monitor = monitor
        self.patience = patience
        self.state: dict[str, Any] = {  # as a checkpoint stores it
            "records": {},  # each measure's best value
            "stale": 0,  # the epochs since one of them was broken
            "best": None,  # the best epoch's monitored measure, and minus its loss
            "weights": None,  # that epoch's state dict
        }

    def update(self, scores: dict[str, float], model: nn.Module) -> None:
        """Take note of one epoch's validation scores."""
        if self.patience is None or not scores:
            return
        if math.isnan(scores[self.monitor]):
            raise ValueError(f"the validation {self.monitor} is NaN, so no epoch can be the best")
        state = self.state
        if self.monitor == "loss":
            measures = {"loss": -scores["loss"]}  # so that higher is better
        else:
            measures = {name: value for name, value in scores.items() if name != "loss"}

        state["stale"] += 1
        for name, value in measures.items():
            record = state["records"].get(name)
            if record is None or value > record + _LEAST_GAIN * abs(record):
                state["records"][name] = value
                state["stale"] = 0

        # The loss breaks ties, which are common on a few validation rows.
        merit = [measures[self.monitor], -scores["loss"]]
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
