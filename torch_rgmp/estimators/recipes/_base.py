"""What every recipe must do, and how an estimator's parameters become its settings."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from torch import nn

from torch_rgmp._utils.checks import check_choice, check_count, check_number
from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.messages import argument
from torch_rgmp._utils.typing import History, Rows
from torch_rgmp.decisions import DECISIONS
from torch_rgmp.estimators.jobs import Job, Settings
from torch_rgmp.features import Features
from torch_rgmp.graph import LabelGraph
from torch_rgmp.metrics import METRICS
from torch_rgmp.training import TrainConfig
from torch_rgmp.training.data import Labelled

Spec = TypeVar("Spec", bound=Mapping[str, Any])

# The parameters that `TrainConfig` takes under the same name, and has its own defaults for.
_TRAINING = (
    "max_epochs",
    "batch_size",
    "learning_rate",
    "loss",
    "reveal",
    "max_time",
    "precision",
    "compile",
)


@dataclass(frozen=True)
class Trained(Generic[Spec]):
    """A recipe's result.

    Attributes:
        model: From features to logits.
        spec: JSON from which, with `graph`, `Recipe.build` makes the same architecture.
        graph: The label graph that it uses.
        history: One record per epoch and stage.
        held_out: The rows to fit decision rules on.
        held_out_model: The part of `model` that turns `held_out.X` into logits; `None` if
            `held_out.X` holds sparse probabilities already.
    """

    model: nn.Module
    spec: Spec
    graph: LabelGraph
    history: History
    held_out: Labelled
    held_out_model: nn.Module | None


class Recipe(ABC, Generic[Spec]):
    """A way to build and train a whole model. It holds no state.

    Attributes:
        name: Its key in the registry and the model file.
        offered: Whether `RGMPClassifier` takes that name as its `recipe`.
        for_many_labels: The name of the recipe that takes its place where they need a shortlist.
        most_labels: Its limit, if it has one.
        revision: Raised whenever its own stage trains differently, so that checkpoints are redone.
        defaults: Its value for each parameter that the user leaves at `None`.
        training: Fields of `TrainConfig` that are not parameters, where they differ.
        unused: The parameters that it cannot use, each with the reason.
        model_options: The parameters, or further keys of `defaults`, that shape the model.
        rows_held: What its model holds of the training rows with `store_rows`.
        takes_scores: Whether `X` is other models' scores, in which unrelated rows lie close.
    """

    name: ClassVar[str]
    offered: ClassVar[bool] = False
    for_many_labels: ClassVar[str | None] = None
    most_labels: ClassVar[int | None] = None
    revision: ClassVar[int] = 1
    defaults: ClassVar[Mapping[str, Any]] = {}
    training: ClassVar[Mapping[str, Any]] = {}
    unused: ClassVar[Mapping[str, str]] = {}
    model_options: ClassVar[tuple[str, ...]]
    rows_held: ClassVar[str] = "words, values and labels that single training rows have"
    takes_scores: ClassVar[bool] = False

    @abstractmethod
    def fit(self, job: Job) -> Trained[Spec]:
        """Find the graph, then build and train the model."""

    @abstractmethod
    def find_graph(self, job: Job) -> LabelGraph:
        """The label graph, from the job's settings and training rows."""

    @abstractmethod
    def build(self, spec: Spec, graph: LabelGraph, encoder: nn.Module | None = None) -> nn.Module:
        """The model that `spec` describes, to load a state dict into."""

    @abstractmethod
    def stages(self, *, graph_only: bool = False) -> list[str]:
        """Regular expressions for the names of its stages, or of those that use the graph."""

    def features(
        self,
        plain: Features,
        X: Rows,
        names: list[str],
        settings: Settings,
        distinct: np.ndarray | None,
    ) -> Features:
        """The features of the training rows `X`, with any further views that it has a use for.

        `distinct` is as in `FitData`.
        """
        return plain

    def needs_encoder(self, spec: Spec) -> bool:
        """Whether `build` needs the user's module, whose code no model file holds."""
        return False

    def check(self, params: Mapping[str, Any]) -> None:
        """Refuse bad values among the resolved `params`, before any data is read."""
        check_choice("decision", params["decision"], DECISIONS)
        check_choice("metric", params["metric"], METRICS)
        check_count("channels", params["channels"])
        if "validation_fraction" in params.keys() - self.unused.keys():
            check_number("validation_fraction", params["validation_fraction"], below=1)

    def check_size(self, num_labels: int) -> None:
        """Refuse more than `most_labels`."""
        if self.most_labels is not None and num_labels > self.most_labels:
            raise ValueError(
                f"there are {num_labels:,} labels, but a classifier takes at most "
                f"{self.most_labels:,}: leave out the rarest, or fit one for each part of them"
            )

    def decision(self, chosen: str | None) -> str:
        """The kind of decision rule: the user's choice, or else the recipe's."""
        return chosen or self.defaults.get("decision", "auto")

    def resolve(self, params: Mapping[str, Any]) -> Settings:
        """The settings that an estimator's `params` come to. Nothing overrides them later."""
        given = {}
        for name, value in params.items():
            if value is not None and name not in self.unused:
                given[name] = value
        resolved = {**dict.fromkeys(params), **self.defaults, **given}
        resolved["decision"] = self.decision(params["decision"])
        self.check(resolved)

        fields = {name: resolved[name] for name in _TRAINING if resolved[name] is not None}
        fields["monitor"] = resolved.get("monitor") or resolved["metric"]
        fields["patience"] = resolved["patience"]
        fields["pos_weight"] = from_tensor(resolved["pos_weight"])
        fields["verbose"] = bool(resolved["verbose"])
        fields.update(self.training)
        return Settings(MappingProxyType(resolved), MappingProxyType(given), TrainConfig(**fields))

    def warn_of_unused(self, params: Mapping[str, Any], untouched: Mapping[str, Any]) -> None:
        """Warn of each parameter that has no effect, if it differs from its `untouched` value."""
        for name, reason in self.unused.items():
            value = params[name]
            harmless = (None, untouched.get(name, value), self.defaults.get(name))
            if not any(_is_same(value, other) for other in harmless):
                warnings.warn(
                    f"{argument(name)} has no effect in the {self.name} recipe, which {reason}",
                    stacklevel=4,  # the caller of `fit`
                )

    def graph_of_a_part(self, job: Job) -> LabelGraph:
        """`find_graph` for a job that lacks some rows, without repeating the whole's warnings."""
        with warnings.catch_warnings(action="ignore"):
            return self.find_graph(job)

    def options(self, job: Job) -> dict[str, Any]:
        """The keyword arguments of the model."""
        params = job.settings.params
        return {name: params[name] for name in self.model_options if params.get(name) is not None}


def _is_same(value: Any, other: Any) -> bool:
    return value is other or bool(np.isscalar(value) and value == other)


def given_graph(graph: LabelGraph, label_names: list[str]) -> LabelGraph:
    """The model's own copy of a graph that the user gave."""
    graph = graph.clone().cpu()
    graph.label_names = label_names
    return graph
