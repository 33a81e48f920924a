"""An import path of release 0.1, whose job was mutable. See `torch_rgmp.jobs`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from torch_rgmp import jobs, recipes
from torch_rgmp.training import TrainConfig
from torch_rgmp.training.data import Labelled


class Trained(NamedTuple):
    """A recipe's result. `judge` is the part of `model` that gives logits for `held_out`."""

    model: nn.Module
    spec: dict[str, Any]
    judge: nn.Module
    held_out: Labelled


@dataclass
class Job:
    """A `jobs.Job` that collects its own history, with the user's settings in `overrides`."""

    training: Labelled
    validation: Labelled | None
    config: TrainConfig
    overrides: dict[str, Any]
    device: torch.device
    folder: Path | None
    deadline: float | None
    history: list[dict[str, Any]] = field(default_factory=list)

    def checkpoint(self, stage: str) -> Path | None:
        """Where a stage keeps its state."""
        return self._current().checkpoint(jobs.Stage(stage))

    def seconds_left(self, share: float) -> float | None:
        """A share of the time until the deadline, if there is one."""
        return self._current().seconds_left(share)

    def with_overrides(self, config: TrainConfig, *, shorten_only: bool = False) -> TrainConfig:
        """`config` with the user's settings, where `max_epochs` may be a limit only."""
        chosen = replace(config, **self.overrides)
        if shorten_only:
            return replace(chosen, max_epochs=self._current().epochs(config.max_epochs))
        return chosen

    def say(self, text: str) -> None:
        """Report a step that has no progress bar."""
        self._current().report(text)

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
        given = jobs.Stage(stage), model, training, validation, config
        self.history += self._current().train(
            *given, time_fraction=share, architecture=architecture
        )

    def bounded(self, data: Labelled) -> Labelled:
        """`data`, or a sample of it if a score for every row and label would be too many."""
        return self._current().bounded(data)

    def hold_out(self, fraction: float) -> None:
        """Set some training rows aside for validation, unless there are validation rows."""
        job = self._current().with_validation(fraction)
        self.training, self.validation = job.training, job.validation

    def _current(self, **fixed: Any) -> jobs.Job:
        config = replace(self.config, device=self.device, **fixed | self.overrides)
        settings = jobs.Settings({}, self.overrides, config)
        folder = None if self.folder is None else jobs.CheckpointFolder(self.folder)
        names = list(map(str, range(self.training.y.shape[1])))
        return jobs.Job(self.training, self.validation, names, settings, folder, self.deadline)

    def _for_stack(self) -> jobs.Job:
        rate = recipes.DefaultRecipe.defaults["learning_rate"]
        return self._current(learning_rate=rate, patience=None)

    def _finish(self, trained: recipes.Trained[Any], model: str) -> Trained:
        self.history += trained.history
        spec = {"model": model, **trained.spec}
        return Trained(trained.model, spec, trained.held_out_model, trained.held_out)
