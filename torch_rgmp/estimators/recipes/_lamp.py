"""LaMP, as its authors train it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import nn

from torch_rgmp._utils.checks import check_choice
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.recipes._base import given_graph
from torch_rgmp.estimators.recipes._network import NetworkRecipe, NetworkSpec
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import LaMP

# The authors' names for their graphs.
_EDGELESS = "el"
_COMPLETE = "fc"
_PRIOR = "pr"

# The authors' width and settings.
_WIDTH = 512
_RATE = 2e-4
_ENCODER_LAYERS = 2
# Those that did better for narrower models on validation rows of Bibtex and Reuters. On Bibtex,
# leaving words out gave 0.03 of example-F1.
_MOST_RATE = 2e-3
_RATE_POWER = 1.5
_WORD_DROPOUT = 0.3


def narrow_defaults(channels: int, words: bool) -> tuple[dict[str, Any], float]:
    """The options of `LaMP` that differ from the authors' at this width, and the learning rate."""
    if channels >= _WIDTH:
        return {}, _RATE
    rate = min(_MOST_RATE, _RATE * (_WIDTH / channels) ** _RATE_POWER)
    if words:
        return {"encoder_layers": 0, "word_dropout": _WORD_DROPOUT}, rate
    return {}, rate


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

    def width_for_defaults(self, spec: NetworkSpec) -> int:
        """The width that the defaults follow."""
        return spec["options"]["channels"]

    def suited(self, job: Job, spec: NetworkSpec, words: bool) -> tuple[Job, NetworkSpec]:
        narrow, rate = narrow_defaults(self.width_for_defaults(spec), words)
        options = {"encoder_layers": _ENCODER_LAYERS} | narrow | spec["options"]
        job = job.with_config(learning_rate=job.settings.given.get("learning_rate", rate))
        return job, {**spec, "options": options}

    def find_graph(self, job: Job) -> LabelGraph:
        graph = job.settings.params["graph"]
        names = job.data.label_names
        if isinstance(graph, LabelGraph):
            return given_graph(graph, names)
        if graph == _PRIOR:
            return LabelGraph.from_cooccurrence(job.data.graph_labels(), label_names=names)
        if graph == _COMPLETE:
            is_pair = ~torch.eye(len(names), dtype=torch.bool)
            edges = is_pair.nonzero().T.contiguous()
        else:
            edges = torch.zeros(2, 0, dtype=torch.long)
        return LabelGraph(edges, torch.zeros_like(edges[0]), label_names=names)

    def network(self, spec: NetworkSpec, graph: LabelGraph, words: bool) -> nn.Module:
        edges = spec["edges"] or graph
        return LaMP(spec["width"], graph.num_nodes, edges, words=words, **spec["options"])
