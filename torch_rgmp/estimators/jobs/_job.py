"""What a recipe is given to work with."""

import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Tensor, nn

from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.typing import History, RandomState
from torch_rgmp.estimators.jobs._folder import CheckpointFolder, Stage
from torch_rgmp.features import Features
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
        training: The rows to learn from.
        validation: Rows that are never trained on, if there are any.
        label_names: One for each column of `y`.
        settings: The resolved parameters. Their `config` has this run's device and seed.
        folder: Where stages keep their state, if anywhere.
        deadline: When to be done, by `time.monotonic`.
        preparation: A `fingerprint` of what was done to the data that release 0.1 did not do, if
            anything. Every stage's file is named after it.
        features: What the columns of `X` are.
    """

    training: Labelled
    validation: Labelled | None
    label_names: list[str]
    settings: Settings
    folder: CheckpointFolder | None = None
    deadline: float | None = None
    preparation: str = ""
    features: Features = field(default_factory=lambda: Features(width=None))

    @classmethod
    def start(
        cls,
        training: Labelled,
        validation: Labelled | None,
        label_names: list[str],
        settings: Settings,
        started: float,
        features: Features | None = None,
    ) -> Self:
        """Choose the device and the seed, join the other processes, and make the folder."""
        features = features or Features(width=None)
        params, config, folder = settings.params, settings.config, None
        if np.shape(from_tensor(config.pos_weight)) not in ((), (len(label_names),)):
            raise ValueError(f"pos_weight must be a number, or {len(label_names)} of them")
        device = pick_device(params["device"])
        distributed.join(device)
        seed = distributed.agree(_draw_seed(params["random_state"]))
        if params["checkpoint"] is not None:
            folder = CheckpointFolder(params["checkpoint"])
            folder.path.mkdir(parents=True, exist_ok=True)
            if params["random_state"] is None:
                seed = folder.first_seed(seed)
        settings = replace(settings, config=replace(config, device=device, seed=seed))
        deadline = None if config.max_time is None else started + config.max_time
        changes = training.groups, features.kept, [view.name for view in features.views] or None
        plain = folder is None or all(change is None for change in changes)
        preparation = "" if plain else fingerprint(*changes)
        return cls(
            training, validation, label_names, settings, folder, deadline, preparation, features
        )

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
        if self.preparation:
            stage = replace(stage, upstream=fingerprint(stage.upstream, self.preparation))
        return None if self.folder is None else self.folder.file(stage)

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

    def outputs(self, model: nn.Module, data: Labelled, batch_size: int = _SCORING_BATCH) -> Tensor:
        """What `model` gives for the rows of `data`, on the CPU."""
        inputs = inputs_for(model, data.X, self.device)
        batches = logit_batches(model, inputs, data.rows, batch_size)
        return torch.cat([logits.cpu() for _, logits in batches])

    def bounded(self, data: Labelled) -> Labelled:
        """`data`, or a sample of it if a score for every row and label would be too many."""
        most = max(_MIN_VALIDATION_ROWS, MAX_SCORED_CELLS // data.y.shape[1])
        if len(data.rows) <= most:
            return data
        return data.subset(np.random.default_rng(self.config.seed).permutation(data.rows)[:most])

    def with_seed(self, seed: int) -> Self:
        """This job with another seed."""
        return replace(
            self, settings=replace(self.settings, config=replace(self.config, seed=seed))
        )

    def with_validation(self, fraction: float) -> Self:
        """This job with a `fraction` of its rows set aside, unless it has validation rows."""
        if self.validation is not None:
            return self
        shuffled = self.training.shuffled(self.config.seed)
        rows, cuts = shuffled.rows, shuffled.group_starts()
        cut = max(cuts[1], cuts[cuts <= round(fraction * len(rows))][-1])
        validation = self.bounded(self.training.subset(rows[:cut]))
        rest = np.setdiff1d(rows, validation.rows if shuffled.groups is None else rows[:cut])
        training = self.training.subset(rest) if len(rest) else self.training
        return replace(self, training=training, validation=validation)


def _draw_seed(random_state: RandomState) -> int:
    # Given `None`, scikit-learn would draw from NumPy's global generator, and so move it.
    source = np.random.RandomState() if random_state is None else check_random_state(random_state)
    return int(source.randint(2**31))
