"""The refiner's recipe: graph heads on the held-out scores of the user's own models."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from torch_rgmp.estimators.jobs import Job, Stage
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
from torch_rgmp.graph import LabelGraph
from torch_rgmp.metrics import average_precision
from torch_rgmp.nn import GraphHead, ScoreCalibration, StackedRGMP
from torch_rgmp.nn.fixed_graph import FixedGraph
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.runtime import derive_seed

_FOLDS = 3
# In the labels' mean average precision. Models reach the first on their own training rows, and
# none of the benchmarks' does on held-out rows. The second is a lead over the validation rows.
_TOO_GOOD, _TOO_FAR_AHEAD = 0.95, 0.2
_JUDGED_ROWS, _LEAST_JUDGED_ROWS = 2000, 50


class RefinerSpec(TypedDict):
    """The number of models and of heads, the heads' options, and the kind of any `estimator`."""

    num_scores: int
    members: int
    head: dict[str, Any]
    estimator: NotRequired[str]


class HeadAverage(nn.Module):
    """The refiner's model: from scores `[B, C * L]` to the mean logits of several heads."""

    def __init__(self, members: list[StackedRGMP]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, x: Tensor, *, known: Tensor | None = None) -> Tensor:
        return self.decode(x, known)

    def encode(self, x: Tensor) -> Tensor:
        """As `RGMP.encode`."""
        return x

    def decode(
        self, encoded: Tensor, known: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        """As `RGMP.decode`."""
        members: Any = self.members
        logits = [own.decode(own.encode(encoded), known, edge_weight) for own in members]
        return torch.stack(logits).mean(0)


class RefinerRecipe(RGMPRecipe[RefinerSpec]):
    """Three heads, each of which leaves out a fold, and gives that fold its held-out logits."""

    name = "refiner"
    offered = False
    defaults: ClassVar[Mapping[str, Any]] = {
        **HEAD_DEFAULTS,
        **dict.fromkeys(["batch_size", "learning_rate", "loss", "pos_weight", "patience"]),
        **dict.fromkeys(["precision", "compile", "checkpoint"]),
    }
    training = FIXED_SCHEDULE

    def stages(self, *, graph_only: bool = False) -> list[str]:
        return [r"head \d+"]

    def build(
        self, spec: RefinerSpec, graph: LabelGraph, encoder: nn.Module | None = None
    ) -> HeadAverage:
        sizes = graph.num_nodes, spec["num_scores"]
        heads = [GraphHead(sizes[1], graph, **spec["head"]) for _ in range(spec["members"])]
        return HeadAverage([StackedRGMP(ScoreCalibration(*sizes), head) for head in heads])

    def fit(self, job: Job) -> Trained[RefinerSpec]:
        graph, options, data = self.find_graph(job), self.options(job), job.training
        if data.group_numbers().max() + 1 < _FOLDS:
            raise ValueError(f"the refiner needs at least {_FOLDS} different rows")
        _warn_unless_held_out(job)
        by_model = _by_model(data, data.rows)
        is_probability = torch.tensor([not ((own < 0) | (own > 1)).any() for own in by_model])
        scored = job.bounded(data).rows
        shuffled = data.shuffled(job.config.seed)
        members, history, logits = [], [], torch.empty(len(scored), graph.num_nodes)
        for fold in range(_FOLDS):
            left_out = shuffled.rows[shuffled.group_numbers() % _FOLDS == fold]
            rest, own_graph = without_rows(job, left_out, self.find_graph)
            rest = rest.with_seed(derive_seed(job.config.seed, fold))
            head = new_head(rest, own_graph, len(by_model), options)
            member = StackedRGMP(_calibration(rest, is_probability), head)
            history += job.train(
                Stage(f"head {fold + 1}", self.revision),
                member,
                rest.training,
                None,
                head_config(rest, len(rest.training.rows)),
                time_fraction=HEAD_TIME / (_FOLDS - fold),
            )
            if (own := np.isin(scored, left_out)).any():
                logits[torch.from_numpy(own)] = job.outputs(member, data.subset(scored[own]))
            # No weight belongs to an edge, so the head can now have the graph of all rows.
            head.ldm.edges = FixedGraph(graph).to(job.device)
            members.append(member)
        model = HeadAverage(members).eval()
        spec = RefinerSpec(num_scores=len(by_model), members=_FOLDS, head=options)
        trained = Trained(
            model, spec, graph, history, with_scores(data, scored, logits), nn.Identity()
        )
        if job.validation is None:
            return trained
        return replace(trained, held_out=job.validation, held_out_model=model)


def _by_model(data: Labelled, rows: np.ndarray) -> np.ndarray:
    """`[C, rows, L]`."""
    return data.X[rows].reshape(len(rows), -1, data.y.shape[1]).transpose(1, 0, 2)


def _calibration(job: Job, is_probability: Tensor) -> ScoreCalibration:
    data = job.bounded(job.training)
    parts = data.X[data.rows], data.y[data.rows].toarray(), data.weight[data.rows]
    x, y, weight = (torch.as_tensor(part, dtype=torch.float32) for part in parts)
    calibration = ScoreCalibration(y.size(1), len(is_probability))
    calibration.fit(x, y, weight, is_probability)
    return calibration


def _merits(data: Labelled) -> np.ndarray:
    """Each model's mean average precision; NaN if there are too few rows to tell."""
    rows = data.rows[:: max(1, len(data.rows) // _JUDGED_ROWS)]
    by_model, y = _by_model(data, rows), data.y[rows].toarray()
    varies = (y == 1).any(0) & (y == 0).any(0)
    if len(rows) < _LEAST_JUDGED_ROWS or not varies.any():
        return np.full(len(by_model), np.nan)
    ranked = np.fmax(by_model[..., varies], np.finfo(np.float32).min)  # NaN comes last
    return np.array([average_precision(y[:, varies], own) for own in ranked])


def _warn_unless_held_out(job: Job) -> None:
    merits = _merits(job.training)
    new = np.full_like(merits, np.nan) if job.validation is None else _merits(job.validation)
    suspect = np.where(np.isnan(new), merits >= _TOO_GOOD, merits - new >= _TOO_FAR_AHEAD)
    for model in np.flatnonzero(suspect):
        warnings.warn(
            f"the scores{f' of model {model + 1}' if len(merits) > 1 else ''} look as if they were "
            f"made on their own training rows (mean average precision {merits[model]:.2f}). If so, "
            "the refiner will trust them too much: give it held-out scores, as from "
            "cross_val_predict, or give it the estimator",
            stacklevel=4,  # the caller of `fit`
        )
