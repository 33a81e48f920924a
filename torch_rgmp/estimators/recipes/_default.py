"""The default recipe: fit the experts, then train the graph head on their held-out scores.

A graph trained jointly with its encoder sees outputs that already fit the training labels, and
learns little. Held-out scores err as they will on new rows, so the head learns which errors a
label's neighbours, or a known label, can mend.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypedDict

import numpy as np
import torch
from torch import nn

from torch_rgmp._utils.messages import argument, option
from torch_rgmp._utils.typing import Rows
from torch_rgmp.estimators.experts import ExpertSet, expert_stages, fit_experts
from torch_rgmp.estimators.jobs import Job, Settings, Stage
from torch_rgmp.estimators.recipes._base import Trained
from torch_rgmp.estimators.recipes._head import (
    FIXED_SCHEDULE,
    HEAD_DEFAULTS,
    HEAD_TIME,
    head_config,
    new_head,
    with_scores,
    without_rows,
)
from torch_rgmp.estimators.recipes._rgmp import RGMPRecipe
from torch_rgmp.features import Features, TextEncoder
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import GraphHead, StackedRGMP
from torch_rgmp.training.checkpoint import fingerprint
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.runtime import pick_device

_HEAD_STAGE = "graph"
_HELD_OUT_FOLDS = 2
# With few examples of each label, the head soon overfits: on 200 rows of 62 labels, its held-out
# F1 was 0.02 higher after 3 epochs than after 12.
_EXAMPLES_PER_EPOCH, _LEAST_EPOCHS = 2, 3
_USUAL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class DefaultSpec(TypedDict):
    """The options of the `ExpertSet` and of the `GraphHead`."""

    experts: dict[str, Any]
    head: dict[str, Any]


class DefaultRecipe(RGMPRecipe[DefaultSpec]):
    """Experts sized to the data, under a graph head."""

    name = "default"
    defaults: ClassVar[Mapping[str, Any]] = {
        **HEAD_DEFAULTS,
        "readout": "label",
        "learning_rate": 2e-3,  # of the networks, as is the batch size
        "batch_size": 128,
        "store_rows": True,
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
        name, descriptions = params.get("text_encoder"), params.get("label_descriptions")
        if name is not None and not isinstance(name, str | os.PathLike):
            raise ValueError(f"text_encoder must be a name or a folder, got {name!r}")
        if params.get("fine_tune") and name is None:
            raise ValueError(f"{argument('fine_tune')} needs {argument('text_encoder')}")
        texts = descriptions.values() if isinstance(descriptions, Mapping) else [None]
        if descriptions is not None and not all(isinstance(text, str) for text in texts):
            raise ValueError("label_descriptions must map the names of labels to texts")

    def features(self, plain: Features, X: Rows, names: list[str], settings: Settings) -> Features:
        params, encoder = settings.params, None
        for name in ("text_encoder", "label_descriptions"):
            if params.get(name) and not plain.has_text:
                raise ValueError(f"{argument(name)} needs a column of text, and there is none")
        if params.get("text_encoder") is not None:
            device, verbose = str(pick_device(params["device"])), settings.config.verbose
            encoder = TextEncoder.open(os.fspath(params["text_encoder"]), device, verbose)
        return plain.with_views(
            X,
            names,
            params.get("label_descriptions"),
            encoder,
            grams=params["store_rows"],  # only a kernel learns from them
            tokens=bool(params.get("fine_tune")),
        )

    def stages(self, *, graph_only: bool = False) -> list[str]:
        heads = [_HEAD_STAGE, rf"{_HEAD_STAGE} without fold \d+"]
        return heads if graph_only else [*expert_stages(), *heads]

    def build(
        self, spec: DefaultSpec, graph: LabelGraph, encoder: nn.Module | None = None
    ) -> StackedRGMP:
        experts = ExpertSet.from_options(spec["experts"])
        return StackedRGMP(experts, GraphHead(experts.num_scores, graph, **spec["head"]))

    def fit(self, job: Job) -> Trained[DefaultSpec]:
        return self.fit_on(job, self.find_graph, self.options(job))

    def fit_on(
        self, job: Job, find_graph: Callable[[Job], LabelGraph], options: dict[str, Any]
    ) -> Trained[DefaultSpec]:
        """`fit`, with this way to find the graph and these options of the `GraphHead`."""
        graph = find_graph(job)
        GraphHead(1, graph, **options)  # refuses bad options before the experts take their time
        if job.features.has_text and job.features.encoder is None:
            job.report(
                "a pretrained encoder usually does better on text; for English, try "
                + option("text_encoder", _USUAL_ENCODER)
            )
        fitted = fit_experts(job)
        experts = fitted.experts
        training = with_scores(job.training, fitted.rows, fitted.scores)
        held_out = _scored_validation(job, experts)
        groups = training.group_numbers()
        folds = _HELD_OUT_FOLDS if held_out is None and groups.max() + 1 >= _HELD_OUT_FOLDS else 0

        config = head_config(job, len(fitted.rows))
        stage = Stage(_HEAD_STAGE, self.revision, fitted.digest)
        examples = (job.training.y[job.training.rows] > 0).sum() / graph.num_nodes
        if (most := max(_LEAST_EPOCHS, int(examples / _EXAMPLES_PER_EPOCH))) < config.max_epochs:
            config = replace(config, max_epochs=most)
            stage = replace(stage, upstream=fingerprint(fitted.digest, most))
        head = new_head(job, graph, experts.num_scores, options)
        fraction = HEAD_TIME / 2 if folds else HEAD_TIME  # the folds together cost as much again
        history = job.train(
            stage, head, training, held_out, config, time_fraction=fraction, architecture=options
        )
        trained = Trained(
            model=StackedRGMP(experts, head).eval(),
            spec=DefaultSpec(experts=experts.options(), head=options),
            graph=graph,
            history=[*fitted.history, *history],
            held_out=held_out or training,
            held_out_model=head,
        )
        if not folds:
            return trained

        # The head has seen these rows, so each fold is scored by a twin that has not, on a graph
        # found without it. Smaller batches give the twins as many steps as the head took.
        config = replace(config, batch_size=config.batch_size * (folds - 1) // folds)
        logits = torch.empty(fitted.scores.shape[:2])
        for fold in range(folds):
            own = training.rows[groups % folds == fold]
            rest = without_rows(job, fitted.rows[own], find_graph)
            twin = new_head(*rest, experts.num_scores, options)
            job.train(
                replace(stage, name=f"{_HEAD_STAGE} without fold {fold + 1}"),
                twin,
                training.subset(np.setdiff1d(training.rows, own)),
                None,
                config,
                time_fraction=HEAD_TIME / (folds - fold),
                architecture=options,
            )
            logits[own] = job.outputs(twin, training.subset(own))
        return replace(trained, held_out=replace(training, X=logits), held_out_model=nn.Identity())


def _scored_validation(job: Job, experts: ExpertSet) -> Labelled | None:
    if job.validation is None:
        return None
    data = job.bounded(job.validation)
    return with_scores(data, data.rows, job.outputs(experts, data))
