"""A bag of small networks, each of which leaves out a fold of its own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from torch_rgmp._utils.labels import label_rates
from torch_rgmp._utils.typing import History
from torch_rgmp.estimators.experts._base import OPERATIONS_PER_SECOND, Expert, Fitted, Shape, Task
from torch_rgmp.estimators.jobs import MAX_SCORED_CELLS
from torch_rgmp.features import Scaled
from torch_rgmp.metrics import average_precision
from torch_rgmp.nn import MLPEncoder
from torch_rgmp.ops.blocks import dropout
from torch_rgmp.training import distributed
from torch_rgmp.training.checkpoint import fingerprint
from torch_rgmp.training.runtime import derive_seed, seeded

# Sizes and rates were set on held-out training rows of the benchmarks.
_FOLDS = 5
_MAX_OPERATIONS = 1e13  # for the whole bag: a few minutes on two cores
_HIDDEN = 512
_WIDE_FEATURES = 8192  # beyond it, the first layer is most of the model
_NARROW_HIDDEN = 256
_MANY_LABELS = range(501, 4001)  # past these, the last layer costs too much
_BROAD_HIDDEN = 1024
_MANY_ROWS = 30_000  # past these, the epochs fall to `_MANY_ROWS_EPOCHS`, but the steps do not
_MANY_ROWS_EPOCHS = 10
_PLANNED_BATCH = 128
# Operations for each weight in a step: for each row that uses it, and Adam's passes over memory.
_PER_ROW = 6
_PER_UPDATE = 60
_FEW_FEATURES = 30  # with fewer, a dropped feature seldom has a stand-in
_FEW_FEATURES_DROPOUT = 0.1
_SECOND_DROPOUT = 0.4
# A deep network ranks held-out rows about as well as a shallow one, and gains more from being
# averaged. Where it overfitted, its average precision was 0.84 of the shallow one's.
_LEAST_DEEP_PRECISION = 0.95
_LATER_STAGES = 1.5  # under `max_time`, the graph head is left the time of this many networks
_SCORING_BATCH = 256


@dataclass(frozen=True)
class _Tuning:
    steps: int  # to aim for, within the two limits on epochs
    min_epochs: int
    max_epochs: int
    input_dropout: float
    dropout: float
    weight_decay: float
    init_std: float | None
    gain: float  # a unit-norm bag of words has small entries; this speeds up their weights


_MEASUREMENTS = _Tuning(
    600, 20, 60, input_dropout=0.3, dropout=0.6, weight_decay=0.3, init_std=None, gain=1.0
)
_WORDS = _Tuning(
    900, 15, 120, input_dropout=0.3, dropout=0.5, weight_decay=0.01, init_std=0.025, gain=4.0
)
_DEEP = _Tuning(
    900, 20, 20, input_dropout=0.15, dropout=0.3, weight_decay=0.1, init_std=0.025, gain=8.0
)


def _tuning(words: bool, deep: bool) -> _Tuning:
    if deep:
        return _DEEP
    return _WORDS if words else _MEASUREMENTS


@dataclass(frozen=True)
class Plan:
    """The bag's sizes for one data set."""

    hidden: int
    epochs: int
    networks: int
    fold_rows: int  # held out from each network
    operations: float  # for each network
    deep: bool = False


class _Member(NamedTuple):
    """A trained network, its `logits [rows, L]` of the fold that it left out, and its records."""

    network: "Network"
    logits: Tensor
    history: History


class Network(nn.Module):
    """One member of the bag, from scaled features `[B, N]` to logits `[B, L]`.

    It has one hidden layer, and if `deep` a second, residual one.
    """

    def __init__(
        self, width: int, hidden: int, num_labels: int, words: bool, deep: bool = False
    ) -> None:
        super().__init__()
        tuning = _tuning(words, deep)
        self.options = {
            "width": width,
            "hidden": hidden,
            "num_labels": num_labels,
            "words": words,
            "deep": deep,
        }
        self.gain = tuning.gain
        self.encoder = MLPEncoder(
            width,
            hidden,
            dropout=tuning.dropout,
            input_dropout=_FEW_FEATURES_DROPOUT if width < _FEW_FEATURES else tuning.input_dropout,
            init_std=tuning.init_std,
        )
        self.out = nn.Linear(hidden, num_labels)
        self.second = None
        if deep:
            self.second = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, hidden), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.encoder(x) * self.gain
        if self.second is not None:
            hidden = hidden + self.second(hidden)
            if self.training:
                hidden = dropout(hidden, _SECOND_DROPOUT)
        return self.out(hidden)


class NetworkBag(Expert):
    """Scores `[B, L, 1]`: the mean logits of up to five networks, which it holds like a list."""

    name = "networks"
    accepts_sparse = True
    views = ("features", "words", "joint", "embedding")
    required = True
    stages = (r"network \d+", r"deep network \d+")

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
        hidden = _hidden_size(shape)
        epochs = _epochs(shape)
        products = _PER_ROW * _PLANNED_BATCH * (shape.per_row + shape.labels)
        updates = _PER_UPDATE * (shape.width + shape.labels)
        operations = epochs * _steps_per_epoch(shape) * hidden * (products + updates)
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
        folds = _folds(task, plan)
        members = [cls._fit_member(task, plan, 0, folds[0])]
        if _may_be_deep(task.shape):
            epochs = _epochs(task.shape, deep=True)
            deep_plan = replace(plan, hidden=_HIDDEN, epochs=epochs, deep=True)
            deep = cls._fit_member(task, deep_plan, 0, folds[0])
            if not _overfits(deep, members[0], task.data.training.y[folds[0]].toarray()):
                plan = deep_plan
                members = [deep]
        for index in range(1, len(folds)):
            members.append(cls._fit_member(task, plan, index, folds[index]))

        networks, scores, histories = zip(*members, strict=True)
        history = [record for records in histories for record in records]
        return Fitted(cls(networks), torch.cat(scores)[: task.scored, :, None], history)

    @classmethod
    def _fit_member(cls, task: Task, plan: Plan, index: int, fold: np.ndarray) -> _Member:
        job = task.job
        shape = task.shape
        training = task.data.training
        seed = derive_seed(job.config.seed, index)
        rest = task.order
        if len(fold) < len(task.order):
            rest = np.setdiff1d(task.order, fold)
        with seeded(seed, job.device):
            network = Network(shape.width, plan.hidden, shape.labels, shape.words, plan.deep)
        network.out.bias.data.copy_(torch.from_numpy(label_rates(training.y[rest])).logit())
        model = Scaled(task.scaler, network)
        config = replace(
            job.config,
            max_epochs=job.epochs(plan.epochs),
            weight_decay=_tuning(shape.words, plan.deep).weight_decay,
            reveal=0.0,
            seed=seed,
        )
        kind = "deep network" if plan.deep else "network"
        stage = task.stage(f"{kind} {index + 1}", cls.revision)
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
        return _Member(network, job.outputs(model, training.subset(fold), _SCORING_BATCH), history)


def _folds(task: Task, plan: Plan) -> list[np.ndarray]:
    """The rows that each network leaves out. They end with a group, and so may be fewer folds."""
    cuts = task.cuts
    folds: list[np.ndarray] = []
    start = 0
    while len(folds) < plan.networks and start < cuts[-1]:
        planned = np.clip((len(folds) + 1) * plan.fold_rows, start + 1, cuts[-1])
        end = cuts[np.searchsorted(cuts, planned)]
        folds.append(task.order[start:end])
        start = end
    return folds


def _may_be_deep(shape: Shape) -> bool:
    """Whether to try a second layer, for the combinations of words that stored rows would give.

    With many labels it costs no more than a broad single layer. With few, it overfitted.
    """
    has_time = shape.seconds is None
    return shape.hides_rows and shape.crowded and shape.labels in _MANY_LABELS and has_time


def _overfits(deep: _Member, shallow: _Member, y: np.ndarray) -> bool:
    of_deep = average_precision(y, deep.logits.sigmoid().numpy(), average="micro")
    of_shallow = average_precision(y, shallow.logits.sigmoid().numpy(), average="micro")
    return distributed.agree(bool(of_deep < _LEAST_DEEP_PRECISION * of_shallow))


def _hidden_size(shape: Shape) -> int:
    if shape.width > _WIDE_FEATURES:
        return _NARROW_HIDDEN
    if shape.labels in _MANY_LABELS:
        return _BROAD_HIDDEN
    return _HIDDEN


def _steps_per_epoch(shape: Shape) -> int:
    return math.ceil((1 - 1 / _FOLDS) * shape.rows / _PLANNED_BATCH)


def _epochs(shape: Shape, deep: bool = False) -> int:
    tuning = _tuning(shape.words, deep)
    epochs = int(
        np.clip(tuning.steps / _steps_per_epoch(shape), tuning.min_epochs, tuning.max_epochs)
    )
    if shape.rows > _MANY_ROWS:
        return max(_MANY_ROWS_EPOCHS, round(epochs * _MANY_ROWS / shape.rows))
    return epochs
