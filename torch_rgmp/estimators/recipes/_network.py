"""What the recipes share that train one network from end to end, with early stopping."""

import copy
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from torch import nn

from torch_rgmp._utils.labels import label_rates
from torch_rgmp._utils.memory import BYTES_PER_WEIGHT, check_fits
from torch_rgmp._utils.messages import argument
from torch_rgmp.estimators.jobs import FitData, Job, Stage
from torch_rgmp.estimators.recipes._base import Recipe, Trained
from torch_rgmp.features import FeatureScaler, Scaled
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import RGMP
from torch_rgmp.training.batches import is_one_graph
from torch_rgmp.training.checkpoint import fingerprint
from torch_rgmp.training.data import Labelled

_STAGE = "training"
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

    def network(self, spec: NetworkSpec, graph: LabelGraph, words: bool) -> nn.Module:
        """The recipe's own network from scaled features to logits, with a `readout.bias`."""
        raise ValueError(f"the {self.name} recipe needs your module, as `encoder`")

    def weights_per_feature(self, spec: NetworkSpec, num_labels: int) -> int:
        """The width of that network's first layer, which holds most of its weights."""
        return spec["options"]["channels"]

    def initial_spec(self, job: Job) -> NetworkSpec:
        """The part of the spec that does not depend on the data."""
        spec = NetworkSpec(options=self.options(job))
        if is_one_graph(job.data.training.X):
            spec["nodes"] = True
        return spec

    def suited(self, job: Job, spec: NetworkSpec, words: bool) -> tuple[Job, NetworkSpec]:
        """The job and spec with the defaults that follow the features."""
        return job, spec

    def initialise(self, network: nn.Module, words: bool) -> None:
        """Change the starting weights of the recipe's own network."""

    def stages(self, *, graph_only: bool = False) -> list[str]:
        return [_STAGE]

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
        if job.folder is not None and _leaves_anything_out(job.data):
            job = job.apart_from_stored_rows()
        if params.get("encoder") is None:
            return self._fit_own_network(job)
        spec = self.initial_spec(job)
        graph = self.find_graph(job)
        model: Any = self.build(spec, graph, params["encoder"])
        _start_at_label_rates(model.readout, job)
        return self._train(job, model, spec, graph, kind="encoder")

    def _fit_own_network(self, job: Job) -> Trained[NetworkSpec]:
        training = job.data.training
        scaler = _scaler(training, job.data.distinct)
        spec = self.initial_spec(job)
        spec["width"] = training.X.shape[1]
        spec["kind"] = scaler.kind
        job, spec = self.suited(job, spec, scaler.words)
        self._check_size(job, spec)
        graph = self.find_graph(job)  # only now, since it is slow on a problem that is too large
        network: Any = self.network(spec, graph, scaler.words)
        self.initialise(network, scaler.words)
        _start_at_label_rates(network.readout, job)
        return self._train(job, Scaled(scaler, network), spec, graph, kind=self.name)

    def _train(
        self, job: Job, model: nn.Module, spec: NetworkSpec, graph: LabelGraph, kind: str
    ) -> Trained[NetworkSpec]:
        data = job.data
        assert data.validation is not None
        history = job.train(
            Stage(_STAGE, self.revision),
            model,
            data.training,
            data.validation,
            job.config,
            time_fraction=_TRAINING_TIME,
            architecture={"model": kind, **spec},
        )
        return Trained(model, spec, graph, history, held_out=data.validation, held_out_model=model)

    def _check_size(self, job: Job, spec: NetworkSpec) -> None:
        """Refuse what cannot fit, counting all parts together and before any is allocated."""
        options = spec["options"]
        num_labels = job.data.num_labels
        states = num_labels * options["channels"]
        first_layer = spec["width"] * self.weights_per_feature(spec, num_labels)
        flat_readout = states * num_labels if options.get("readout") == "flat" else 0
        what = f"this model, for {num_labels:,} labels and {spec['width']:,} features,"
        advice = "use the default model, whose size is linear in the labels"
        if flat_readout > first_layer:
            advice = f'{advice}, or in Python pass readout="label" in place of the flat readout'
        weights = BYTES_PER_WEIGHT * (first_layer + flat_readout)
        check_fits(weights, what, advice, job.device)
        batch_size = min(job.config.batch_size, len(job.data.training.rows))
        activations = _BYTES_PER_STATE * batch_size * states
        advice = f"lower {argument('batch_size')}, or {advice}"
        check_fits(weights + activations, what, advice, job.device)


def _scaler(training: Labelled, distinct: np.ndarray | None) -> FeatureScaler:
    if distinct is not None:
        distinct = np.intersect1d(distinct, training.rows)  # less those set aside
    return FeatureScaler.fit(training.X, training.rows, reweigh_words=False, distinct=distinct)


def _leaves_anything_out(data: FitData) -> bool:
    """Whether the network may differ from that of a fit with `store_rows`."""
    if data.distinct is None:
        return False
    if fingerprint(data.without_rare_labels()) != fingerprint(data.training.y):
        return True
    if data.features.as_given:
        return False
    table = data.features.table
    if table is not None and set(table.columns_.values()) != {"number"}:
        return True
    with_rare = _scaler(data.training, None).state_dict()
    return fingerprint(with_rare) != fingerprint(_scaler(data.training, data.distinct).state_dict())


def _start_at_label_rates(readout: Any, job: Job) -> None:
    rates = label_rates(job.data.training_labels())
    readout.bias.data.copy_(torch.from_numpy(rates).logit())
