"""Training a `GraphHead` on scores, for the recipes that end in one."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_rgmp._utils.labels import label_rates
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
_STEPS, _EPOCHS = 500, (3, 12)  # on validation rows, longer training only overfitted


def head_epochs(rows: int, batch_size: int) -> int:
    """The epochs in which a head takes about its planned number of steps."""
    return int(np.clip(round(_STEPS / math.ceil(rows / batch_size)), *_EPOCHS))


def head_config(job: Job, rows: int) -> TrainConfig:
    """How to train a head on that many rows."""
    epochs = job.epochs(head_epochs(rows, _TRAINING["batch_size"]))
    return replace(job.config, max_epochs=epochs, **_TRAINING)


def new_head(job: Job, graph: LabelGraph, num_scores: int, options: dict[str, Any]) -> GraphHead:
    """An untrained head that knows the rates of the job's labels."""
    with seeded(job.config.seed, job.device):
        head = GraphHead(num_scores, graph, **options)
    head.rates.copy_(torch.from_numpy(label_rates(job.training.y[job.training.rows])))
    return head


def without_rows(
    job: Job, rows: np.ndarray, find_graph: Callable[[Job], LabelGraph]
) -> tuple[Job, LabelGraph]:
    """The job and its graph as they would be without those training rows."""
    rest = replace(job, training=job.training.subset(np.setdiff1d(job.training.rows, rows)))
    with warnings.catch_warnings(action="ignore"):  # the graph of all rows has given them
        return rest, find_graph(rest)


def with_scores(data: Labelled, rows: np.ndarray, scores: Tensor) -> Labelled:
    """Those `rows` of `data`, with `scores` in place of their features."""
    groups = None if data.groups is None else data.groups[rows]
    return Labelled(scores, data.y[rows], data.weight[rows], np.arange(len(rows)), groups)
