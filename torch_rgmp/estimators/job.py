"""What a recipe is given to work with, and what it hands back."""

import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from torch_rgmp.training import TrainConfig, distributed
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.loop import Trainer

_VALIDATION_CELLS = 1 << 24


class Trained(NamedTuple):
    """A recipe's result."""

    model: nn.Module
    spec: dict[str, Any]  # JSON from which the same architecture can be built
    judge: nn.Module  # the part of the model that gives logits for `held_out`
    held_out: Labelled  # the rows to fit decision rules on


@dataclass
class Job:
    """One call of `fit`, which may train several networks under one deadline."""

    training: Labelled
    validation: Labelled | None
    config: TrainConfig
    overrides: dict[str, Any]  # the training settings that the user chose
    device: torch.device
    folder: Path | None
    deadline: float | None
    history: list[dict[str, Any]] = field(default_factory=list)

    def checkpoint(self, stage: str) -> Path | None:
        """Where a stage keeps its state."""
        return None if self.folder is None else self.folder / f"{stage.replace(' ', '-')}.pt"

    def seconds_left(self, share: float) -> float | None:
        """A share of the time until the deadline, if there is one."""
        if self.deadline is None:
            return None
        return max(1e-3, share * (self.deadline - time.monotonic()))

    def with_overrides(self, config: TrainConfig, *, shorten_only: bool = False) -> TrainConfig:
        """`config` with the user's settings, where `max_epochs` may be a limit only."""
        chosen = replace(config, **self.overrides)
        if shorten_only:
            return replace(chosen, max_epochs=min(chosen.max_epochs, config.max_epochs))
        return chosen

    def say(self, text: str) -> None:
        """Report a step that has no progress bar."""
        if self.config.verbose and distributed.rank() == 0:
            print(text, file=sys.stderr, flush=True)

    def train(
        self,
        stage: str,
        model: nn.Module,
        training: Labelled,
        validation: Labelled | None,
        config: TrainConfig,
        share: float,
        architecture: Any = None,
    ) -> None:
        """Train one network within `share` of the remaining time."""
        config = replace(
            config, name=stage, checkpoint=self.checkpoint(stage), max_time=self.seconds_left(share)
        )
        history = Trainer(model, training, validation, config, architecture).run()
        self.history.extend({"stage": stage, **record} for record in history)

    def bounded(self, data: Labelled) -> Labelled:
        """`data`, or a sample of it if a score for every row and label would be too many."""
        most = max(1000, _VALIDATION_CELLS // data.y.shape[1])
        if len(data.rows) <= most:
            return data
        return data.subset(np.random.default_rng(self.config.seed).permutation(data.rows)[:most])

    def hold_out(self, fraction: float) -> None:
        """Set some training rows aside for validation, unless the user gave validation rows."""
        if self.validation is not None:
            return
        rows = np.random.default_rng(self.config.seed).permutation(self.training.rows)
        drawn = self.training.subset(rows[: max(1, round(fraction * len(rows)))])
        self.validation = self.bounded(drawn)
        if len(rest := np.setdiff1d(rows, self.validation.rows)):
            self.training = self.training.subset(rest)
