"""The recipes that train one network from end to end: the paper's RGMP, a user's encoder, LaMP."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from torch_rgmp._labels import label_rates
from torch_rgmp._memory import check_fits
from torch_rgmp.estimators.job import Job, Trained
from torch_rgmp.estimators.scaler import FeatureScaler, Scaled
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import RGMP, LabelTransformer, LaMP


def blank(spec: dict[str, Any], graph: LabelGraph, encoder: nn.Module | None) -> nn.Module:
    """The untrained model that `spec` describes."""
    options, size = spec["options"], graph.num_nodes
    if spec["model"] == "encoder":
        return RGMP(copy.deepcopy(encoder), graph, **options)  # type: ignore[arg-type]
    scaler, width = FeatureScaler(spec["width"], spec["kind"]), spec["width"]
    if spec["model"] == "lamp":
        edges = spec["edges"] or graph
        return Scaled(scaler, LaMP(width, size, edges, words=scaler.words, **options))
    own = LabelTransformer(width, size, options["channels"], dropout=options["dropout"])
    return Scaled(scaler, RGMP(own, graph, **options))


def _check_size(job: Job, spec: dict[str, Any], batch_size: int) -> None:
    """Refuse what cannot fit, counting all parts together and before any is allocated."""
    options, size = spec["options"], job.training.y.shape[1]
    states = size * options["channels"]
    weights = spec["width"] * (states if spec["model"] == "paper" else options["channels"])
    flat = states * size if options.get("readout") == "flat" else 0
    what = f"this model, for {size:,} labels and {spec['width']:,} features,"
    advice = "use RGMPClassifier() with its defaults, whose size is linear in the labels"
    if flat > weights:
        advice = f'pass readout="label" in place of the flat readout, or {advice}'
    check_fits(20 * (weights + flat), what, advice, job.device)
    activations = 4 * 40 * min(batch_size, len(job.training.rows)) * states
    check_fits(
        20 * (weights + flat) + activations, what, f"lower batch_size, or {advice}", job.device
    )


def fit_single(
    job: Job,
    find_graph: Callable[[], LabelGraph],
    spec: dict[str, Any],
    encoder: nn.Module | None = None,
) -> tuple[LabelGraph, Trained]:
    """Build the model of `spec`, and train it with early stopping on `job.validation`."""
    data, config, scaler = job.training, job.with_overrides(job.config), None
    assert job.validation is not None
    if encoder is None:
        scaler = FeatureScaler.fit(data.X, data.rows, reweigh_words=False)
        spec = {**spec, "width": data.X.shape[1], "kind": scaler.kind}
        _check_size(job, spec, config.batch_size)
    graph = find_graph()  # only now, since it can take a while on a problem that is too large
    model: Any = blank(spec, graph, encoder)
    if scaler is not None:
        model.scaler = scaler
    readout = model.readout if scaler is None else model.network.readout
    readout.bias.data.copy_(torch.from_numpy(label_rates(data.y[data.rows])).logit())
    job.train("training", model, data, job.validation, config, 0.95, spec)
    return graph, Trained(model, spec, model, job.validation)
