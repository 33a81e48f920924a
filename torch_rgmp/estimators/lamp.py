"""The LaMP classifier."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torch_rgmp._checks import check_choice
from torch_rgmp.estimators.base import MultiLabelClassifier
from torch_rgmp.estimators.job import Job, Trained
from torch_rgmp.estimators.single import fit_single
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import LaMPTrace
from torch_rgmp.training.batches import count_rows, taker
from torch_rgmp.training.predict import device_of

_OPTIONS = ("channels", "num_steps", "encoder_layers", "heads", "dropout", "max_tokens")


class LaMPClassifier(MultiLabelClassifier):
    """Label message passing (LaMP) as a classifier. The defaults are its authors' recipe.

    Wide and mostly zero features are read as a set of words, and others as one token. Parameters
    not listed here are those of `LaMP` and `RGMPClassifier`.

    Args:
        graph: `"pr"` (labels that co-occur in training), `"el"` (no edges), `"fc"` (all edges),
            or a `LabelGraph`.
        reveal: As for `RGMPClassifier`. The default of 0 does not learn to use `known`.
    """

    _stored_as = "LaMPClassifier"

    def __init__(
        self,
        *,
        graph: LabelGraph | str = "pr",
        channels: int = 512,
        num_steps: int = 2,
        encoder_layers: int = 2,
        heads: int = 4,
        dropout: float = 0.2,
        max_tokens: int = 512,
        loss: str = "bce",
        pos_weight: Any = None,
        reveal: float = 0.0,
        max_epochs: int = 50,
        batch_size: int = 32,
        learning_rate: float = 2e-4,
        patience: int | None = 5,
        max_time: float | None = None,
        validation_fraction: float = 0.1,
        metric: str = "example_f1",
        decision: str | None = None,
        column_types: Mapping[str, str] | None = None,
        device: Any = None,
        precision: str = "auto",
        compile: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        verbose: bool = True,
        random_state: Any = None,
    ) -> None:
        self.graph = graph
        self.channels = channels
        self.num_steps = num_steps
        self.encoder_layers = encoder_layers
        self.heads = heads
        self.dropout = dropout
        self.max_tokens = max_tokens
        self.loss = loss
        self.pos_weight = pos_weight
        self.reveal = reveal
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.patience = patience
        self.max_time = max_time
        self.validation_fraction = validation_fraction
        self.metric = metric
        self.decision = decision
        self.column_types = column_types
        self.device = device
        self.precision = precision
        self.compile = compile
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def _training_defaults(self) -> dict[str, Any]:
        return {"weight_decay": 0.0}

    def _train(self, job: Job, names: list[str]) -> tuple[LabelGraph, Trained]:
        if not isinstance(self.graph, LabelGraph):
            check_choice("graph", self.graph, ("el", "fc", "pr"))
        job.hold_out(self.validation_fraction)
        spec: dict[str, Any] = {"model": "lamp"}
        spec["options"] = {name: getattr(self, name) for name in _OPTIONS}
        spec["edges"] = self.graph if self.graph in ("el", "fc") else None
        return fit_single(job, lambda: self._graph(job, names), spec)

    def _graph(self, job: Job, names: list[str]) -> LabelGraph:
        if isinstance(self.graph, LabelGraph):
            graph = self.graph.clone().cpu()
            graph.label_names = names
            return graph
        if self.graph == "pr":
            y = job.training.y[job.training.rows]
            return LabelGraph.from_cooccurrence(y, label_names=names)
        others = ~torch.eye(len(names) if self.graph == "fc" else 0, dtype=torch.bool)
        edges = others.nonzero().T.contiguous()
        return LabelGraph(edges, torch.zeros_like(edges[0]), label_names=names)

    def trace(self, X: Any, *, known: Any = None) -> LaMPTrace:
        """The intermediate predictions and attention weights for a few rows, on the CPU."""
        X, known = self._prepared(X, known)
        model: Any = self.model_
        device, rows = device_of(model), np.arange(count_rows(X))
        given = None if known is None else taker(known, device)(rows)
        with torch.no_grad():
            trace = model.network.trace(model.scaler(taker(X, device)(rows)), known=given)
        return LaMPTrace(*(part.cpu() for part in trace))
