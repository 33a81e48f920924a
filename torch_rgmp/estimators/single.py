"""An import path of release 0.1. See `torch_rgmp.recipes`."""

from collections.abc import Callable
from typing import Any

from torch import nn

from torch_rgmp.estimators.job import Job, Trained
from torch_rgmp.graph import LabelGraph
from torch_rgmp.recipes import RECIPES


def blank(spec: dict[str, Any], graph: LabelGraph, encoder: nn.Module | None) -> nn.Module:
    """The untrained model that `spec` describes."""
    return RECIPES[spec["model"]].build(spec, graph, encoder)


def fit_single(
    job: Job,
    find_graph: Callable[[], LabelGraph],
    spec: dict[str, Any],
    encoder: nn.Module | None = None,
) -> tuple[LabelGraph, Trained]:
    """Build the model of `spec`, and train it with early stopping on `job.validation`."""
    recipe: Any = RECIPES[spec["model"]]
    trained = recipe.fit_spec(job._current(), spec, lambda _: find_graph(), encoder)
    return trained.graph, job._finish(trained, spec["model"])
