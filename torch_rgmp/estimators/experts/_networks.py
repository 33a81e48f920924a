"""A bag of small networks, each of which leaves out a fold of its own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from torch_rgmp._utils.labels import label_rates
from torch_rgmp._utils.typing import History
from torch_rgmp.estimators.experts._base import OPERATIONS_PER_SECOND, Expert, Fitted, Shape, Task
from torch_rgmp.estimators.jobs import MAX_SCORED_CELLS
from torch_rgmp.features import Scaled
from torch_rgmp.nn import MLPEncoder
from torch_rgmp.training.checkpoint import fingerprint
from torch_rgmp.training.runtime import derive_seed, seeded

# Sizes and rates were set on held-out training rows of the benchmarks.
_FOLDS = 5
_MAX_OPERATIONS = 1e13  # for the whole bag: a few minutes on two cores
_HIDDEN = 512
_WIDE_FEATURES, _NARROW_HIDDEN = 8192, 256  # beyond it, the first layer is most of the model
_MANY_LABELS, _BROAD_HIDDEN = range(501, 4001), 1024  # past these, the last layer costs too much
_MANY_ROWS, _MANY_ROWS_EPOCHS = 30_000, 10  # past these rows, epochs fall to this, but steps do not
_PLANNED_BATCH = 128
# Operations for each weight in a step: 6 for each row that uses it, and Adam's passes over memory.
_PER_ROW, _PER_UPDATE = 6, 60
_FEW_FEATURES = 30  # with fewer, a dropped feature seldom has a stand-in
_INPUT_DROPOUT, _FEW_FEATURES_DROPOUT = 0.3, 0.1
_LATER_STAGES = 1.5  # under `max_time`, the graph head is left the time of this many networks
_SCORING_BATCH = 256


@dataclass(frozen=True)
class _Tuning:
    steps: int  # to aim for, within the two limits on epochs
    min_epochs: int
    max_epochs: int
    dropout: float
    weight_decay: float
    init_std: float | None
    gain: float  # a unit-norm bag of words has small entries; this speeds up their weights


_WORDS = _Tuning(900, 15, 120, dropout=0.5, weight_decay=0.01, init_std=0.025, gain=4.0)
_MEASUREMENTS = _Tuning(600, 20, 60, dropout=0.6, weight_decay=0.3, init_std=None, gain=1.0)


@dataclass(frozen=True)
class Plan:
    """The bag's sizes for one data set."""

    hidden: int
    epochs: int
    networks: int
    fold_rows: int  # held out from each network
    operations: float  # for each network


class Network(nn.Module):
    """One member of the bag: a net with one hidden layer, from scaled features to logits."""

    def __init__(self, width: int, hidden: int, num_labels: int, words: bool) -> None:
        super().__init__()
        tuning = _WORDS if words else _MEASUREMENTS
        self.options = {"width": width, "hidden": hidden, "num_labels": num_labels, "words": words}
        self.gain = tuning.gain
        self.encoder = MLPEncoder(
            width,
            hidden,
            dropout=tuning.dropout,
            input_dropout=_FEW_FEATURES_DROPOUT if width < _FEW_FEATURES else _INPUT_DROPOUT,
            init_std=tuning.init_std,
        )
        self.out = nn.Linear(hidden, num_labels)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.encoder(x) * self.gain)


class NetworkBag(Expert):
    """Scores `[B, L, 1]`: the mean logits of up to five networks, which it holds like a list."""

    name = "networks"
    accepts_sparse = True
    views = ("features", "words", "joint", "embedding")
    required = True
    stages = (r"network \d+",)

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__()
        self.options = {"count": len(networks), **networks[0].options}
        for index, network in enumerate(networks):
            self.add_module(str(index), network)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        sizes = {name: value for name, value in options.items() if name != "count"}
        return cls([Network(**sizes) for _ in range(options["count"])])

    def __len__(self) -> int:
        return self.options["count"]

    def __getitem__(self, index: int) -> nn.Module:
        return list(self.children())[index]

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([network(x) for network in self.children()]).mean(0)[..., None]

    @staticmethod
    def plan(shape: Shape) -> Plan:
        """As many networks as the budget allows, and at least one."""
        hidden = _BROAD_HIDDEN if shape.labels in _MANY_LABELS else _HIDDEN
        if shape.width > _WIDE_FEATURES:
            hidden = _NARROW_HIDDEN
        tuning = _WORDS if shape.words else _MEASUREMENTS
        steps = math.ceil((1 - 1 / _FOLDS) * shape.rows / _PLANNED_BATCH)
        epochs = int(np.clip(tuning.steps / steps, tuning.min_epochs, tuning.max_epochs))
        if shape.rows > _MANY_ROWS:
            epochs = max(_MANY_ROWS_EPOCHS, round(epochs * _MANY_ROWS / shape.rows))
        products = _PER_ROW * _PLANNED_BATCH * (shape.per_row + shape.labels)
        operations = (
            epochs * steps * hidden * (products + _PER_UPDATE * (shape.width + shape.labels))
        )
        budget = min(_MAX_OPERATIONS, OPERATIONS_PER_SECOND * (shape.seconds or math.inf))
        networks = int(np.clip(budget / operations, 1, min(_FOLDS, shape.rows)))
        fold_rows = min(shape.rows / _FOLDS, MAX_SCORED_CELLS / shape.labels / networks)
        return Plan(hidden, epochs, networks, max(1, int(fold_rows)), operations)

    @classmethod
    def suits(cls, shape: Shape) -> bool:
        return True

    @classmethod
    def cost(cls, shape: Shape) -> float:
        plan = cls.plan(shape)
        return plan.networks * plan.operations

    @classmethod
    def scorable_rows(cls, shape: Shape) -> int:
        plan = cls.plan(shape)
        return min(plan.networks * plan.fold_rows, super().scorable_rows(shape))

    @classmethod
    def fit(cls, task: Task) -> Fitted:
        plan = cls.plan(task.shape)
        if task.scored > plan.networks * plan.fold_rows:
            count = max(2, plan.networks)
            plan = replace(plan, networks=count, fold_rows=math.ceil(task.scored / count))
        members: list[tuple[Network, Tensor, History]] = []
        cuts = task.cuts
        start = 0
        while len(members) < plan.networks and start < cuts[-1]:
            planned = np.clip((len(members) + 1) * plan.fold_rows, start + 1, cuts[-1])
            end = cuts[np.searchsorted(cuts, planned)]
            members.append(cls._fit_member(task, plan, len(members), task.order[start:end]))
            start = end
        networks, scores, histories = zip(*members, strict=True)
        history = [record for records in histories for record in records]
        return Fitted(cls(networks), torch.cat(scores)[: task.scored, :, None], history)

    @classmethod
    def _fit_member(
        cls, task: Task, plan: Plan, index: int, fold: np.ndarray
    ) -> tuple[Network, Tensor, History]:
        job = task.job
        shape = task.shape
        training = task.data.training
        seed = derive_seed(job.config.seed, index)
        rest = task.order
        if len(fold) < len(task.order):
            rest = np.setdiff1d(task.order, fold)
        with seeded(seed, job.device):
            network = Network(shape.width, plan.hidden, shape.labels, shape.words)
        network.out.bias.data.copy_(torch.from_numpy(label_rates(training.y[rest])).logit())
        model = Scaled(task.scaler, network)
        config = replace(
            job.config,
            max_epochs=job.epochs(plan.epochs),
            weight_decay=(_WORDS if shape.words else _MEASUREMENTS).weight_decay,
            reveal=0.0,
            seed=seed,
        )
        stage = task.stage(f"network {index + 1}", cls.revision)
        if shape.rows > _MANY_ROWS and config.max_epochs > _MANY_ROWS_EPOCHS:
            # Here the epochs follow a budget. A stage that another one sized is redone.
            stage = replace(stage, upstream=fingerprint(config.max_epochs))
        history = job.train(
            stage,
            model,
            training.subset(rest),
            training.subset(fold),
            config,
            time_fraction=1 / (plan.networks - index + _LATER_STAGES),
        )
        return network, job.outputs(model, training.subset(fold), _SCORING_BATCH), history
