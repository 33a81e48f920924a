"""LaMP, as its authors train it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import nn

from torch_rgmp._utils.checks import check_choice
from torch_rgmp.estimators.jobs import Job, Stage
from torch_rgmp.estimators.recipes._base import given_graph
from torch_rgmp.estimators.recipes._network import STAGE, NetworkRecipe, NetworkSpec
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import LaMP

_EDGELESS, _COMPLETE, _PRIOR = "el", "fc", "pr"  # the authors' names for their graphs

# The authors' width and settings, and those that did better for narrower models on validation rows
# of Bibtex and Reuters. On Bibtex, leaving words out gave 0.03 of example-F1.
_WIDTH, _RATE, _ENCODER_LAYERS = 512, 2e-4, 2
_MOST_RATE, _RATE_POWER, _WORD_DROPOUT = 2e-3, 1.5, 0.3


def narrow_defaults(channels: int, words: bool) -> tuple[dict[str, Any], float]:
    """The options of `LaMP` that differ from the authors' at this width, and the learning rate."""
    if channels >= _WIDTH:
        return {}, _RATE
    options = {"encoder_layers": 0, "word_dropout": _WORD_DROPOUT} if words else {}
    return options, min(_MOST_RATE, _RATE * (_WIDTH / channels) ** _RATE_POWER)


class LaMPRecipe(NetworkRecipe):
    """Takes the parameters of `LaMPClassifier`, whose defaults follow its width."""

    name = "lamp"
    revision = 2
    training: ClassVar[Mapping[str, Any]] = {"weight_decay": 0.0}
    model_options = (
        "channels",
        "num_steps",
        "encoder_layers",
        "heads",
        "dropout",
        "max_tokens",
        "word_dropout",
    )

    def check(self, params: Mapping[str, Any]) -> None:
        super().check(params)
        if not isinstance(params["graph"], LabelGraph):
            check_choice("graph", params["graph"], (_EDGELESS, _COMPLETE, _PRIOR))

    def initial_spec(self, job: Job) -> NetworkSpec:
        graph = job.settings.params["graph"]
        edges = graph if graph in (_EDGELESS, _COMPLETE) else None
        return NetworkSpec(options=self.options(job), edges=edges)

    def suited(self, job: Job, spec: NetworkSpec, words: bool) -> tuple[Job, NetworkSpec, int]:
        # A run that began in revision 1, with the authors' settings at any width, goes on so.
        begun = job.folder is not None and (job.folder.path / Stage(STAGE).file_name).exists()
        narrow, rate = narrow_defaults(_WIDTH if begun else spec["options"]["channels"], words)
        options = {"encoder_layers": _ENCODER_LAYERS} | narrow | spec["options"]
        rate = job.settings.given.get("learning_rate", rate)
        settings = replace(job.settings, config=replace(job.config, learning_rate=rate))
        revision = 1 if begun else self.revision
        return replace(job, settings=settings), {**spec, "options": options}, revision

    def find_graph(self, job: Job) -> LabelGraph:
        graph, names = job.settings.params["graph"], job.label_names
        if isinstance(graph, LabelGraph):
            return given_graph(graph, names)
        if graph == _PRIOR:
            y = job.training.y[job.training.rows]
            return LabelGraph.from_cooccurrence(y, label_names=names)
        others = ~torch.eye(len(names) if graph == _COMPLETE else 0, dtype=torch.bool)
        edges = others.nonzero().T.contiguous()
        return LabelGraph(edges, torch.zeros_like(edges[0]), label_names=names)

    def network(self, spec: NetworkSpec, graph: LabelGraph, words: bool) -> nn.Module:
        edges = spec["edges"] or graph
        return LaMP(spec["width"], graph.num_nodes, edges, words=words, **spec["options"])
