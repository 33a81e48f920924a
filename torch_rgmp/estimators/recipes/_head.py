"""Training a `GraphHead` on scores, for the recipes that end in one."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_rgmp._utils.labels import label_rates
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.recipes._rgmp import TUNED
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import GraphHead
from torch_rgmp.training import TrainConfig
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.runtime import seeded

HEAD_DEFAULTS = {**TUNED, "channels": 16, "dropout": 0.0}
FIXED_SCHEDULE = {"decoupled": True, "schedule": "one_cycle", "monitor": "loss"}
HEAD_TIME = 0.8  # of what is left; the decision rules come after it
# Set on held-out training rows. The head is small, so mixed precision gains nothing.
_TRAINING: dict[str, Any] = {
    "batch_size": 64,
    "learning_rate": 1e-2,
    "weight_decay": 0.3,
    "precision": "float32",
}
_STEPS = 500  # on validation rows, longer training only overfitted
_LEAST_EPOCHS = 3
_MOST_EPOCHS = 12


def head_config(job: Job, rows: int) -> TrainConfig:
    """How to train a head on that many rows, so that it takes about its planned steps."""
    steps_per_epoch = math.ceil(rows / _TRAINING["batch_size"])
    epochs = int(np.clip(round(_STEPS / steps_per_epoch), _LEAST_EPOCHS, _MOST_EPOCHS))
    return replace(job.config, max_epochs=job.epochs(epochs), **_TRAINING)


def new_head(job: Job, graph: LabelGraph, num_scores: int, options: dict[str, Any]) -> GraphHead:
    """An untrained head that knows the rates of the job's labels."""
    with seeded(job.config.seed, job.device):
        head = GraphHead(num_scores, graph, **options)
    head.rates.copy_(torch.from_numpy(label_rates(job.data.training_labels())))
    return head


def with_scores(part: Labelled, rows: np.ndarray, scores: Tensor | Matrix) -> Labelled:
    """Those `rows` of `part`, with `scores` in place of their features."""
    groups = None if part.groups is None else part.groups[rows]
    return Labelled(scores, part.y[rows], part.weight[rows], np.arange(len(rows)), groups)
