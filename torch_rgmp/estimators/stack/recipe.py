"""An import path of release 0.1. See `torch_rgmp.recipes`."""

from typing import Any

from torch_rgmp.estimators.job import Job, Trained
from torch_rgmp.estimators.stack.model import Experts
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import GraphHead
from torch_rgmp.recipes import DefaultRecipe, StackedRGMP


def blank(spec: dict[str, Any], graph: LabelGraph) -> StackedRGMP:
    """The model that `spec` describes, to load a state dict into."""
    experts = Experts.blank(spec["experts"])
    return StackedRGMP(experts, GraphHead(experts.num_scores, graph, **spec["head"]))


def fit_stack(job: Job, graph: LabelGraph, head_options: dict[str, Any]) -> Trained:
    """Train the default model. `head_options` go to `GraphHead`."""
    return job._finish(
        DefaultRecipe().fit_on(job._for_stack(), lambda _: graph, head_options), "stack"
    )
