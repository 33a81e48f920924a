"""What a recipe is given to work with."""

import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Tensor, nn

from torch_rgmp._utils.typing import History, RandomState
from torch_rgmp.estimators.jobs._data import FitData, whole_groups
from torch_rgmp.estimators.jobs._folder import CheckpointFolder, Stage
from torch_rgmp.training import TrainConfig, distributed
from torch_rgmp.training.batches import inputs_for
from torch_rgmp.training.checkpoint import fingerprint
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.loop import Trainer
from torch_rgmp.training.predict import logit_batches
from torch_rgmp.training.runtime import pick_device

#: Rows times labels of held-out scores that are kept at once: 64 MB for each score of a label.
MAX_SCORED_CELLS = 1 << 24
_MIN_VALIDATION_ROWS = 1000  # however many labels there are; fewer give noisy thresholds
_MIN_SECONDS = 1e-3  # a stage that starts after the deadline still takes one step
_SCORING_BATCH = 128


@dataclass(frozen=True)
class Settings:
    """An estimator's parameters, resolved against one recipe by `Recipe.resolve`.

    Attributes:
        params: Every parameter, with the recipe's value where the user left `None`.
        given: Those that the user did not leave at `None`.
        config: The training settings among them.
    """

    params: Mapping[str, Any]
    given: Mapping[str, Any]
    config: TrainConfig


@dataclass(frozen=True)
class Job:
    """One call of `fit`, which may train several stages under one deadline.

    Attributes:
        data: The rows to learn from and to validate on.
        settings: The resolved parameters. Their `config` has this run's device and seed.
        folder: Where stages keep their state, if anywhere.
        deadline: When to be done, by `time.monotonic`.
        preparation: A `fingerprint` of the rows' groups, the kept columns and the views; empty if
            there are none. Every stage's file is named after it, so that a stage is redone when
            the same `X` is prepared in another way.
    """

    data: FitData
    settings: Settings
    folder: CheckpointFolder | None = None
    deadline: float | None = None
    preparation: str = ""

    @classmethod
    def start(cls, data: FitData, settings: Settings, started: float) -> Self:
        """Choose the device and the seed, join the other processes, and make the folder.

        `max_time` counts from `started`, a reading of `time.monotonic`.
        """
        params = settings.params
        device = pick_device(params["device"])
        distributed.join(device)
        seed = distributed.agree(_draw_seed(params["random_state"]))

        folder = None
        preparation = ""
        if params["checkpoint"] is not None:
            folder = CheckpointFolder(params["checkpoint"])
            folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            preparation = _preparation(data)
            if params["random_state"] is None:
                seed = folder.first_seed(seed)

        deadline = None
        if settings.config.max_time is not None:
            deadline = started + settings.config.max_time

        job = cls(data, settings, folder, deadline, preparation)
        return job.with_config(device=device, seed=seed)

    @property
    def config(self) -> TrainConfig:
        """The training settings, from which each stage derives its own."""
        return self.settings.config

    @property
    def device(self) -> torch.device:
        """Where to train."""
        return pick_device(self.config.device)

    def epochs(self, planned: int) -> int:
        """The epochs of a stage that sizes itself, to which `max_epochs` is only a limit."""
        return min(planned, self.settings.given.get("max_epochs", planned))

    def seconds_left(self, fraction: float) -> float | None:
        """A fraction of the time until the deadline, if there is one."""
        if self.deadline is None:
            return None
        return max(_MIN_SECONDS, fraction * (self.deadline - time.monotonic()))

    def checkpoint(self, stage: Stage) -> Path | None:
        """Where `stage` keeps its state."""
        if self.folder is None:
            return None
        if self.preparation:
            stage = replace(stage, upstream=fingerprint(stage.upstream, self.preparation))
        return self.folder.file(stage)

    def report(self, text: str) -> None:
        """Tell of a step that has no progress bar."""
        if self.config.verbose and distributed.rank() == 0:
            print(text, file=sys.stderr, flush=True)

    def train(
        self,
        stage: Stage,
        model: nn.Module,
        training: Labelled,
        validation: Labelled | None,
        config: TrainConfig,
        *,
        time_fraction: float,
        architecture: Mapping[str, Any] | None = None,
    ) -> History:
        """Train one network in place, within `time_fraction` of the remaining time.

        `architecture` holds the options that the weights' shapes do not show, so that a checkpoint
        of another model is refused.
        """
        limit = self.seconds_left(time_fraction)
        config = replace(config, name=stage.name, checkpoint=self.checkpoint(stage), max_time=limit)
        history = Trainer(model, training, validation, config, architecture).run()
        return [{"stage": stage.name, **record} for record in history]

    def outputs(self, model: nn.Module, part: Labelled, batch_size: int = _SCORING_BATCH) -> Tensor:
        """What `model` gives for the rows of `part`, on the CPU."""
        inputs = inputs_for(model, part.X, self.device)
        batches = logit_batches(model, inputs, part.rows, batch_size)
        return torch.cat([logits.cpu() for _, logits in batches])

    def bounded(self, part: Labelled) -> Labelled:
        """`part`, or a sample of it if a score for every row and label would be too many."""
        most = max(_MIN_VALIDATION_ROWS, MAX_SCORED_CELLS // self.data.num_labels)
        if len(part.rows) <= most:
            return part
        shuffled = np.random.default_rng(self.config.seed).permutation(part.rows)
        return part.subset(shuffled[:most])

    def with_config(self, **changes: Any) -> Self:
        """This job with other values for some fields of its `config`."""
        config = replace(self.config, **changes)
        return replace(self, settings=replace(self.settings, config=config))

    def with_training(self, training: Labelled) -> Self:
        """This job with other training rows."""
        return replace(self, data=replace(self.data, training=training))

    def with_groups(self, groups: np.ndarray | None) -> Self:
        """This job with other groups of its training rows, and the checkpoint files of those."""
        job = self.with_training(replace(self.data.training, groups=groups))
        return replace(job, preparation=_preparation(job.data))

    def apart_from_stored_rows(self) -> Self:
        """This job with other checkpoint files than a fit with `store_rows` would resume from."""
        return replace(self, preparation=fingerprint(self.preparation, "no rows"))

    def without_rows(self, rows: np.ndarray) -> Self:
        """This job without some of its training rows."""
        training = self.data.training
        return self.with_training(training.subset(np.setdiff1d(training.rows, rows)))

    def with_validation(self, fraction: float) -> Self:
        """This job with a `fraction` of its rows set aside, unless it has validation rows."""
        if self.data.validation is not None:
            return self
        shuffled = self.data.training.shuffled(self.config.seed)
        count = whole_groups(shuffled, round(fraction * len(shuffled.rows)))
        set_aside = shuffled.rows[:count]
        validation = self.bounded(shuffled.subset(set_aside))
        if shuffled.groups is None:  # so the rows that `bounded` dropped can be trained on
            set_aside = validation.rows

        job = replace(self, data=replace(self.data, validation=validation))
        if len(set_aside) == len(shuffled.rows):  # a single row or group must serve both ends
            return job
        return job.without_rows(set_aside)


def _draw_seed(random_state: RandomState) -> int:
    if random_state is None:  # scikit-learn would draw from NumPy's global generator, and move it
        random_state = np.random.RandomState()
    return int(check_random_state(random_state).randint(2**31))


def _preparation(data: FitData) -> str:
    view_names = [view.name for view in data.features.views]
    steps = [data.training.groups, data.features.kept, view_names or None]
    if all(step is None for step in steps):
        return ""
    return fingerprint(*steps)
