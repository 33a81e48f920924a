"""The default recipe: fit the experts, then train the graph head on their held-out scores.

A graph trained jointly with its encoder sees outputs that already fit the training labels, and
learns little. Held-out scores err as they will on new rows, so the head learns which errors a
label's neighbours, or a known label, can mend.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torch_rgmp._labels import label_rates
from torch_rgmp.estimators.job import Job, Trained
from torch_rgmp.estimators.stack.experts import fit_experts
from torch_rgmp.estimators.stack.model import Experts, GraphHead, StackedRGMP
from torch_rgmp.estimators.stack.sizes import head_epochs
from torch_rgmp.graph import LabelGraph
from torch_rgmp.training.batches import inputs_for
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.predict import logit_batches
from torch_rgmp.training.runtime import seeded

_BATCH_SIZE = 64


def blank(spec: dict[str, Any], graph: LabelGraph) -> StackedRGMP:
    """The model that `spec` describes, to load a state dict into."""
    experts = Experts.blank(spec["experts"])
    return StackedRGMP(experts, GraphHead(experts.num_scores, graph, **spec["head"]))


def _scored(data: Labelled, rows: np.ndarray, scores: torch.Tensor) -> Labelled:
    return Labelled(scores, data.y[rows], data.weight[rows], np.arange(len(rows)))


def fit_stack(job: Job, graph: LabelGraph, head_options: dict[str, Any]) -> Trained:
    """Train the default model. `head_options` go to `GraphHead`."""
    # Building the head first refuses bad options before the experts take their time.
    GraphHead(1, graph, **head_options)
    experts, held_out = fit_experts(job)
    training, validation = _scored(job.training, held_out.rows, held_out.scores), None
    if (given := job.validation) is not None:
        inputs = inputs_for(experts, given.X, job.device)
        rows = job.bounded(given).rows
        scores = torch.cat([part.cpu() for _, part in logit_batches(experts, inputs, rows, 128)])
        validation = _scored(given, rows, scores)

    with seeded(job.config.seed, job.device):
        head = GraphHead(experts.num_scores, graph, **head_options)
    head.rates.copy_(torch.from_numpy(label_rates(job.training.y[job.training.rows])))
    config = replace(
        job.config,
        max_epochs=head_epochs(len(held_out.rows), _BATCH_SIZE),
        batch_size=_BATCH_SIZE,
        learning_rate=1e-2,
        weight_decay=0.3,
        patience=None,
        precision="float32",
    )
    config = replace(config, max_epochs=job.with_overrides(config, shorten_only=True).max_epochs)
    job.train("graph", head, training, validation, config, 0.8, head_options)
    spec = {"model": "stack", "experts": experts.options(), "head": head_options}
    return Trained(StackedRGMP(experts, head).eval(), spec, head, validation or training)
