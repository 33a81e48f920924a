"""The refiner's recipe: graph heads on the held-out scores of the user's own models."""

from collections.abc import Mapping
from typing import Any, ClassVar, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from torch_rgmp._utils.typing import History
from torch_rgmp.estimators.jobs import Job, Stage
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
from torch_rgmp.estimators.recipes._score_checks import by_model, check_held_out, check_scales
from torch_rgmp.features import ScoreScale, score_scale
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import GraphHead, ScoreCalibration, StackedRGMP
from torch_rgmp.nn.fixed_graph import FixedGraph
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.runtime import derive_seed

_FOLDS = 3


class RefinerSpec(TypedDict):
    """The number of models and of heads, the heads' options, and the kind of any `estimator`.

    `scales` has one for each model. Files of release 0.2.0 lack it.
    """

    num_scores: int
    members: int
    head: dict[str, Any]
    estimator: NotRequired[str]
    scales: NotRequired[list[ScoreScale]]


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
        logits = [member.decode(member.encode(encoded), known, edge_weight) for member in members]
        return torch.stack(logits).mean(0)

    def check_scales(self, scores: np.ndarray, spec: RefinerSpec) -> None:
        """Refuse new scores `[n, C * L]` that are on another scale than in training."""
        calibration = next(part for part in self.modules() if isinstance(part, ScoreCalibration))
        check_scales(scores, (calibration.floor > 0).tolist(), spec.get("scales"))


class RefinerRecipe(RGMPRecipe[RefinerSpec]):
    """Three heads, each of which leaves out a fold, and gives that fold its held-out logits."""

    name = "refiner"
    takes_scores = True
    offered = False
    rows_held = "the labels of any training row that has a rare one"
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
        members = []
        for _ in range(spec["members"]):
            head = GraphHead(spec["num_scores"], graph, **spec["head"])
            members.append(StackedRGMP(ScoreCalibration(graph.num_nodes, spec["num_scores"]), head))
        return HeadAverage(members)

    def fit(self, job: Job) -> Trained[RefinerSpec]:
        graph = self.find_graph(job)
        training = job.data.training
        if training.group_numbers().max() + 1 < _FOLDS:
            raise ValueError(f"the refiner needs at least {_FOLDS} different rows")
        is_probability = _gives_probabilities(training)
        scales = list(map(score_scale, by_model(training, job.bounded(training).rows)))
        if job.settings.params["estimator"] is None:  # else the scores are of our own making
            if job.data.validation is not None:
                check_scales(job.data.validation.X, is_probability.tolist(), scales)
            check_held_out(job)

        shuffled = training.shuffled(job.config.seed)
        fold_of_row = shuffled.group_numbers() % _FOLDS
        scored = job.bounded(training).rows
        logits = torch.empty(len(scored), graph.num_nodes)
        members = []
        history = []
        for fold in range(_FOLDS):
            left_out = shuffled.rows[fold_of_row == fold]
            member, records = self._fit_member(job.without_rows(left_out), fold, is_probability)
            in_fold = np.isin(scored, left_out)
            if in_fold.any():
                unseen = training.subset(scored[in_fold])
                logits[torch.from_numpy(in_fold)] = job.outputs(member, unseen)
            # No weight belongs to an edge, so the head can now have the graph of all rows.
            member.head.ldm.edges = FixedGraph(graph).to(job.device)
            members.append(member)
            history += records

        model = HeadAverage(members).eval()
        spec = RefinerSpec(
            num_scores=len(is_probability), members=_FOLDS, head=self.options(job), scales=scales
        )
        if job.data.validation is not None:
            return Trained(model, spec, graph, history, job.data.validation, model)
        held_out = with_scores(training, scored, logits)
        return Trained(model, spec, graph, history, held_out, nn.Identity())

    def _fit_member(
        self, job: Job, fold: int, is_probability: Tensor
    ) -> tuple[StackedRGMP, History]:
        """One calibration and head, for a `job` that lacks the rows of `fold`."""
        graph = self.graph_of_a_part(job)
        job = job.with_config(seed=derive_seed(job.config.seed, fold))
        training = job.data.training
        head = new_head(job, graph, len(is_probability), self.options(job))
        member = StackedRGMP(_calibration(job, is_probability), head)
        history = job.train(
            Stage(f"head {fold + 1}", self.revision),
            member,
            training,
            None,
            head_config(job, len(training.rows)),
            time_fraction=HEAD_TIME / (_FOLDS - fold),
        )
        return member, history


def _gives_probabilities(training: Labelled) -> Tensor:
    """`[C]`: whether all the scores of each model lie in [0, 1]."""
    scores = by_model(training, training.rows)
    is_outside = (scores < 0) | (scores > 1)
    return torch.from_numpy(~is_outside.any(axis=(1, 2)))


def _calibration(job: Job, is_probability: Tensor) -> ScoreCalibration:
    training = job.bounded(job.data.training)
    x = torch.as_tensor(training.X[training.rows], dtype=torch.float32)
    y = torch.as_tensor(training.y[training.rows].toarray(), dtype=torch.float32)
    weight = torch.as_tensor(training.weight[training.rows], dtype=torch.float32)
    calibration = ScoreCalibration(job.data.num_labels, len(is_probability))
    calibration.fit(x, y, weight, is_probability)
    return calibration
