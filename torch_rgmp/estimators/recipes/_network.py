"""What the recipes share that train one network from end to end, with early stopping."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

import torch
from torch import nn

from torch_rgmp._utils.labels import label_rates
from torch_rgmp._utils.memory import BYTES_PER_WEIGHT, check_fits
from torch_rgmp._utils.messages import argument
from torch_rgmp.estimators.jobs import Job, Stage
from torch_rgmp.estimators.recipes._base import Recipe, Trained
from torch_rgmp.features import FeatureScaler, Scaled
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import RGMP
from torch_rgmp.training.batches import is_one_graph

STAGE = "training"
_TRAINING_TIME = 0.95  # of what is left; the decision rules come after it
_BYTES_PER_STATE = 160  # backward keeps about 40 float32 tensors of the label states' size


class NetworkSpec(TypedDict):
    """One network's architecture. With the user's encoder it has only `options`."""

    options: dict[str, Any]
    width: NotRequired[int]  # the number of features
    kind: NotRequired[str]  # how `FeatureScaler` treats them
    edges: NotRequired[str | None]  # LaMP's "el" or "fc", in place of the graph's edges
    nodes: NotRequired[bool]  # whether the rows are the nodes of one graph


class NetworkRecipe(Recipe[NetworkSpec]):
    """One network behind a `FeatureScaler`, or `RGMP` on the user's encoder."""

    @abstractmethod
    def find_graph(self, job: Job) -> LabelGraph:
        """The label graph, from the job's settings and training rows."""

    def network(self, spec: NetworkSpec, graph: LabelGraph, words: bool) -> nn.Module:
        """The recipe's own network from scaled features to logits, with a `readout.bias`."""
        raise ValueError(f"the {self.name} recipe needs your module, as `encoder`")

    def weights_per_feature(self, spec: NetworkSpec, num_labels: int) -> int:
        """The width of that network's first layer, which holds most of its weights."""
        return spec["options"]["channels"]

    def initial_spec(self, job: Job) -> NetworkSpec:
        """The part of the spec that does not depend on the data."""
        spec = NetworkSpec(options=self.options(job))
        return {**spec, "nodes": True} if is_one_graph(job.training.X) else spec

    def suited(self, job: Job, spec: NetworkSpec, words: bool) -> tuple[Job, NetworkSpec, int]:
        """The job and spec with the defaults that follow the features; and the revision."""
        return job, spec, self.revision

    def initialise(self, network: nn.Module, words: bool) -> None:
        """Change the starting weights of the recipe's own network."""

    def stages(self, *, graph_only: bool = False) -> list[str]:
        return [STAGE]

    def needs_encoder(self, spec: NetworkSpec) -> bool:
        return "width" not in spec

    def build(
        self, spec: NetworkSpec, graph: LabelGraph, encoder: nn.Module | None = None
    ) -> nn.Module:
        if encoder is not None:
            return RGMP(copy.deepcopy(encoder), graph, **spec["options"])
        scaler = FeatureScaler(spec["width"], spec["kind"])
        return Scaled(scaler, self.network(spec, graph, scaler.words))

    def fit(self, job: Job) -> Trained[NetworkSpec]:
        params = job.settings.params
        job = job.with_validation(params["validation_fraction"])
        return self.fit_spec(job, self.initial_spec(job), self.find_graph, params.get("encoder"))

    def fit_spec(
        self,
        job: Job,
        spec: NetworkSpec,
        find_graph: Callable[[Job], LabelGraph],
        encoder: nn.Module | None,
    ) -> Trained[NetworkSpec]:
        """`fit` from an `initial_spec`, for a job that has validation rows."""
        data, validation, scaler, revision = job.training, job.validation, None, self.revision
        assert validation is not None
        if encoder is None:
            scaler = FeatureScaler.fit(data.X, data.rows, reweigh_words=False)
            spec = {**spec, "width": data.X.shape[1], "kind": scaler.kind}
            job, spec, revision = self.suited(job, spec, scaler.words)
            self._check_size(job, spec)
        # Only now, since it can take a while on a problem that is too large.
        graph = find_graph(job)
        model: Any = self.build(spec, graph, encoder)
        if scaler is not None:
            model.scaler = scaler
            self.initialise(model.network, scaler.words)
        readout = model.readout if scaler is None else model.network.readout
        readout.bias.data.copy_(torch.from_numpy(label_rates(data.y[data.rows])).logit())
        history = job.train(
            Stage(STAGE, revision),
            model,
            data,
            validation,
            job.config,
            time_fraction=_TRAINING_TIME,
            architecture={"model": self.name if encoder is None else "encoder", **spec},
        )
        return Trained(model, spec, graph, history, validation, model)

    def _check_size(self, job: Job, spec: NetworkSpec) -> None:
        """Refuse what cannot fit, counting all parts together and before any is allocated."""
        options, num_labels = spec["options"], job.training.y.shape[1]
        states = num_labels * options["channels"]
        first_layer = spec["width"] * self.weights_per_feature(spec, num_labels)
        flat_readout = states * num_labels if options.get("readout") == "flat" else 0
        what = f"this model, for {num_labels:,} labels and {spec['width']:,} features,"
        advice = "use the default model, whose size is linear in the labels"
        if flat_readout > first_layer:
            advice = f'{advice}, or in Python pass readout="label" in place of the flat readout'
        weights = BYTES_PER_WEIGHT * (first_layer + flat_readout)
        check_fits(weights, what, advice, job.device)
        activations = _BYTES_PER_STATE * min(job.config.batch_size, len(job.training.rows)) * states
        advice = f"lower {argument('batch_size')}, or {advice}"
        check_fits(weights + activations, what, advice, job.device)
