"""The RGMP classifier."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from torch import nn

from torch_rgmp._checks import check_choice
from torch_rgmp.estimators.base import MultiLabelClassifier
from torch_rgmp.estimators.constraints import Constraints
from torch_rgmp.estimators.job import Job, Trained
from torch_rgmp.estimators.single import fit_single
from torch_rgmp.estimators.stack.recipe import fit_stack
from torch_rgmp.explain import Explanation, explain_row
from torch_rgmp.graph import LabelGraph, Relation

_OPTIONS = ("channels", "num_layers", "dropout", "residual", "composition", "aggr", "backend")
_GRAPH_HEAD = {"residual": True, "aggr": "mean", "phi_weights": True, "graph_dropout": 0.1}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "stack": {"channels": 16, "num_layers": 2, "dropout": 0.0, **_GRAPH_HEAD},
    "encoder": {"channels": 64, "num_layers": 2, "dropout": 0.1, "readout": "label", **_GRAPH_HEAD},
    "paper": {
        "channels": 64,
        "num_layers": 3,
        "dropout": 0.2,
        "residual": False,
        "aggr": "sum",
        "readout": "flat",
    },
}


class RGMPClassifier(MultiLabelClassifier):
    """A multi-label classifier that passes messages along pull and push edges between labels.

    With no arguments it sizes a bag of networks, kernel ridge regression and extra trees to the
    data, and trains the graph layers on their held-out scores. With `encoder`, or from `paper()`,
    it trains one network from end to end. A parameter left at `None` takes the recipe's value.

    Args:
        recipe: `"auto"`, or `"paper"` for the paper's model and training.
        encoder: Your own module, giving `[B, h]` or `[B, L, channels]`. A copy is trained.
        graph: A `LabelGraph` to use as it is. By default one is found in the training labels.
        percentiles: Find the graph by these percentiles of phi. The paper's is `(5, 95)`.
        top_k: Find it from each label's `k` strongest pairs of each sign. The default is 16.
        relations: `Relation` objects to add to the graph.
        respect_relations: Whether decisions obey their implications and exclusions.
        channels: Size of each label's state.
        num_layers: Rounds of message passing; 0 for none.
        dropout: Rate in the graph layers, and in the paper's encoder.
        residual: Whether the graph layers have residual connections.
        composition: As for `RGMPConv`.
        aggr: As for `RGMPConv`.
        readout: `"flat"` or `"label"`, as for `RGMP`. Only with `encoder` or the paper's recipe.
        backend: As for `RGMPConv`.
        loss: `"bce"`, or `"asl"` for the asymmetric loss.
        pos_weight: A factor on the loss of positive cells: a number, or one per label.
        reveal: The share of training rows in which some labels are shown, to learn to use `known`.
            The default is 0.5, and 0 in the paper's recipe.
        max_epochs: The most epochs for each network.
        batch_size: Rows per update. In the default recipe it applies to the bag of networks.
        learning_rate: Adam's peak rate; likewise.
        patience: Epochs without a validation gain before stopping. The default recipe has fixed
            schedules and does not use it.
        max_time: Seconds of training, after which the best model so far is kept.
        validation_fraction: The share of rows held out when `fit` gets no `X_val`. The default
            recipe cross-validates instead.
        metric: What `predict` decides for, `score` reports and early stopping keeps.
        decision: `"auto"` for the best rule per metric, or `"threshold"` for the paper's single
            threshold per metric.
        column_types: For a DataFrame, types that override the inferred ones, by column name.
        device: Where to train and predict; by default CUDA if there is one.
        precision: As for `TrainConfig`.
        compile: As for `TrainConfig`.
        checkpoint: A folder for the state of training. A later `fit` resumes from it.
        verbose: Whether to show progress on stderr.
        random_state: Makes a fit repeatable on CPU. Global random state is never touched.
    """

    _stored_as = "RGMPClassifier"

    def __init__(
        self,
        *,
        recipe: str = "auto",
        encoder: nn.Module | None = None,
        graph: LabelGraph | None = None,
        percentiles: tuple[float, float] | None = None,
        top_k: int | None = None,
        relations: Sequence[Relation] | None = None,
        respect_relations: bool = False,
        channels: int | None = None,
        num_layers: int | None = None,
        dropout: float | None = None,
        residual: bool | None = None,
        composition: str = "mult",
        aggr: str | None = None,
        readout: str | None = None,
        backend: str = "auto",
        loss: str = "bce",
        pos_weight: Any = None,
        reveal: float | None = None,
        max_epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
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
        self.recipe = recipe
        self.encoder = encoder
        self.graph = graph
        self.percentiles = percentiles
        self.top_k = top_k
        self.relations = relations
        self.respect_relations = respect_relations
        self.channels = channels
        self.num_layers = num_layers
        self.dropout = dropout
        self.residual = residual
        self.composition = composition
        self.aggr = aggr
        self.readout = readout
        self.backend = backend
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

    @classmethod
    def paper(cls, **params: Any) -> Self:
        """The paper's model and training, as printed; `params` change any part of it."""
        return cls(recipe="paper", **params)

    def _default_decision(self) -> str:
        return "threshold" if self.recipe == "paper" else "auto"

    def _training_defaults(self) -> dict[str, Any]:
        if check_choice("recipe", self.recipe, ("auto", "paper")) == "paper":
            return {}
        shared = {"decoupled": True, "reveal": 0.5}
        if self.encoder is None:
            return {**shared, "schedule": "one_cycle", "monitor": "loss"}
        return {**shared, "learning_rate": 2e-3, "weight_decay": 0.01, "batch_size": 64}

    def _train(self, job: Job, names: list[str]) -> tuple[LabelGraph, Trained]:
        if self.encoder is not None and not isinstance(self.encoder, nn.Module):
            raise ValueError(f"encoder must be a torch.nn.Module, got {self.encoder!r}")
        model = "encoder" if self.encoder is not None else "stack"
        recipe = "paper" if self.recipe == "paper" else model
        chosen = {name: getattr(self, name) for name in (*_OPTIONS, "readout")}
        options = _DEFAULTS[recipe] | {k: v for k, v in chosen.items() if v is not None}
        if recipe == "stack":
            if options.pop("readout", "label") != "label":
                raise ValueError('the default recipe has only readout="label"; see paper()')
            graph = self._graph(job, names)
            return graph, fit_stack(job, graph, options)
        job.hold_out(self.validation_fraction)
        spec = {"model": "paper" if self.encoder is None else "encoder", "options": options}
        return fit_single(job, lambda: self._graph(job, names), spec, self.encoder)

    def _graph(self, job: Job, names: list[str]) -> LabelGraph:
        if self.graph is None:
            top_k = self.top_k
            if top_k is None and self.percentiles is None and self.recipe == "auto":
                top_k = 16
            y = job.training.y[job.training.rows]
            graph = LabelGraph.from_labels(y, self.percentiles, top_k=top_k, label_names=names)
        elif not isinstance(self.graph, LabelGraph):
            raise ValueError(f"graph must be a LabelGraph or None, got {self.graph!r}")
        elif self.top_k is not None or self.percentiles is not None:
            raise ValueError("a given graph is used as it is: drop top_k and percentiles")
        else:
            graph = self.graph.clone().cpu()
            graph.label_names = names
        relations = [self.relations] if isinstance(self.relations, Relation) else self.relations
        graph = graph.with_relations(*(relations or ()))
        if self.respect_relations:
            Constraints(graph)  # refuses contradictions before training
        return graph

    def explain(self, row: Any, *, top_k: int = 5, known: Any = None) -> Explanation:
        """What the graph did to one row's best labels.

        Args:
            row: One row of `X`: a 1-D array, a Series, a dict of column values, a text or a PyG
                `Data`; or an `X` with one row.
            top_k: How many labels to explain.
            known: The row's known labels: a vector as in `predict_proba`, or a list of tags.
        """
        X, known = self._one_row(row, known)
        return explain_row(self.model_, self.graph_, X, top_k=top_k, known=known)
