"""The default recipe: fit the experts, then train the graph head on their held-out scores.

A graph trained jointly with its encoder sees outputs that already fit the training labels, and
learns little. Held-out scores err as they will on new rows, so the head learns which errors a
label's neighbours, or a known label, can mend.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from torch_rgmp._utils.messages import option
from torch_rgmp._utils.typing import Rows
from torch_rgmp.estimators.experts import ExpertSet, FittedExperts, expert_stages, fit_experts
from torch_rgmp.estimators.jobs import Job, Settings, Stage
from torch_rgmp.estimators.recipes._base import Trained
from torch_rgmp.estimators.recipes._head import (
    FIXED_SCHEDULE,
    HEAD_DEFAULTS,
    HEAD_TIME,
    head_config,
    new_head,
    with_scores,
)
from torch_rgmp.estimators.recipes._rgmp import RGMPRecipe
from torch_rgmp.estimators.recipes._text import check_text_params, with_text_views
from torch_rgmp.features import Features, GramView
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import GraphHead, StackedRGMP
from torch_rgmp.training import TrainConfig
from torch_rgmp.training.checkpoint import fingerprint
from torch_rgmp.training.data import Labelled

_HEAD_STAGE = "graph"
_HELD_OUT_FOLDS = 2
# With few examples of each label, the head soon overfits: on 200 rows of 62 labels, its held-out
# F1 was 0.02 higher after 3 epochs than after 12.
_EXAMPLES_PER_EPOCH = 2
_LEAST_EPOCHS = 3
_USUAL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class DefaultSpec(TypedDict):
    """The options of the `ExpertSet` and of the `GraphHead`."""

    experts: dict[str, Any]
    head: dict[str, Any]


class DefaultRecipe(RGMPRecipe[DefaultSpec]):
    """Experts sized to the data, under a graph head."""

    name = "default"
    for_many_labels = "shortlist"
    rows_held = "up to 13,000 training rows with their labels, and their rarest words and values"
    defaults: ClassVar[Mapping[str, Any]] = {
        **HEAD_DEFAULTS,
        "readout": "label",
        "learning_rate": 2e-3,  # of the networks, as is the batch size
        "batch_size": 128,
    }
    training = FIXED_SCHEDULE
    unused: ClassVar[Mapping[str, str]] = {
        "monitor": "trains on fixed schedules",
        "patience": "trains on fixed schedules",
        "validation_fraction": "cross-validates on all training rows",
        "readout": "reads each label from its own state",
        "encoder": "has its own experts",
    }

    def check(self, params: Mapping[str, Any]) -> None:
        super().check(params)
        check_text_params(params)

    def features(
        self,
        plain: Features,
        X: Rows,
        names: list[str],
        settings: Settings,
        distinct: np.ndarray | None,
    ) -> Features:
        return with_text_views(plain, X, names, settings, distinct, GramView)

    def stages(self, *, graph_only: bool = False) -> list[str]:
        heads = [_HEAD_STAGE, rf"{_HEAD_STAGE} without fold \d+"]
        return heads if graph_only else [*expert_stages(), *heads]

    def build(
        self, spec: DefaultSpec, graph: LabelGraph, encoder: nn.Module | None = None
    ) -> StackedRGMP:
        experts = ExpertSet.from_options(spec["experts"])
        return StackedRGMP(experts, GraphHead(experts.num_scores, graph, **spec["head"]))

    def fit(self, job: Job) -> Trained[DefaultSpec]:
        graph = self.find_graph(job)
        options = self.options(job)
        _try_a_head(job, graph, options)
        _suggest_an_encoder(job)

        fitted = fit_experts(job)
        training = with_scores(job.data.training, fitted.rows, fitted.scores)
        validation = _scored_validation(job, fitted.experts)
        has_twins = validation is None and training.group_numbers().max() + 1 >= _HELD_OUT_FOLDS

        stage, config = self._plan_head(job, fitted)
        head = new_head(job, graph, fitted.experts.num_scores, options)
        fraction = HEAD_TIME / 2 if has_twins else HEAD_TIME  # together they cost as much again
        history = job.train(
            stage, head, training, validation, config, time_fraction=fraction, architecture=options
        )
        trained = Trained(
            model=StackedRGMP(fitted.experts, head).eval(),
            spec=DefaultSpec(experts=fitted.experts.options(), head=options),
            graph=graph,
            history=[*fitted.history, *history],
            held_out=validation or training,
            held_out_model=head,
        )
        if not has_twins:
            return trained
        logits = self._logits_of_twins(job, fitted, training)
        return replace(trained, held_out=replace(training, X=logits), held_out_model=nn.Identity())

    def _plan_head(self, job: Job, fitted: FittedExperts) -> tuple[Stage, TrainConfig]:
        stage = Stage(_HEAD_STAGE, self.revision, fitted.digest)
        config = head_config(job, len(fitted.rows))
        examples_per_label = (job.data.training_labels() > 0).sum() / job.data.num_labels
        most_epochs = max(_LEAST_EPOCHS, int(examples_per_label / _EXAMPLES_PER_EPOCH))
        if most_epochs < config.max_epochs:
            stage = replace(stage, upstream=fingerprint(fitted.digest, most_epochs))
            config = replace(config, max_epochs=most_epochs)
        return stage, config

    def _logits_of_twins(self, job: Job, fitted: FittedExperts, training: Labelled) -> Tensor:
        """Held-out logits `[rows, L]` for the rows in `training`, all of which the head has seen.

        Each fold is scored by a twin of the head that has not seen it, on a graph found without it.
        """
        options = self.options(job)
        stage, config = self._plan_head(job, fitted)
        # Smaller batches give the twins as many steps as the head took.
        batch_size = config.batch_size * (_HELD_OUT_FOLDS - 1) // _HELD_OUT_FOLDS
        fold_of_row = training.group_numbers() % _HELD_OUT_FOLDS
        logits = torch.empty(fitted.scores.shape[:2])
        for fold in range(_HELD_OUT_FOLDS):
            left_out = training.rows[fold_of_row == fold]
            smaller_job = job.without_rows(fitted.rows[left_out])
            graph = self.graph_of_a_part(smaller_job)
            twin = new_head(smaller_job, graph, fitted.experts.num_scores, options)
            job.train(
                replace(stage, name=f"{_HEAD_STAGE} without fold {fold + 1}"),
                twin,
                training.subset(np.setdiff1d(training.rows, left_out)),
                None,
                replace(config, batch_size=batch_size),
                time_fraction=HEAD_TIME / (_HELD_OUT_FOLDS - fold),
                architecture=options,
            )
            logits[left_out] = job.outputs(twin, training.subset(left_out))
        return logits


def _try_a_head(job: Job, graph: LabelGraph, options: dict[str, Any]) -> None:
    """Meet bad options, or kernels that cannot run here, before the experts take their time."""
    head = GraphHead(1, graph, **options).to(job.device).eval()
    with torch.enable_grad():
        head(torch.zeros(1, graph.num_nodes, 1, device=job.device)).sum().backward()


def _suggest_an_encoder(job: Job) -> None:
    features = job.data.features
    if features.has_text and features.encoder is None:
        job.report(
            "a pretrained encoder usually does better on text; for English, try "
            + option("text_encoder", _USUAL_ENCODER)
        )


def _scored_validation(job: Job, experts: ExpertSet) -> Labelled | None:
    if job.data.validation is None:
        return None
    validation = job.bounded(job.data.validation)
    return with_scores(validation, validation.rows, job.outputs(experts, validation))
