"""What every classifier here does, whatever its model."""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import nn

from torch_rgmp._checks import check_choice, check_count, check_number
from torch_rgmp._labels import aligned_labels, from_tensor, label_matrix, widened
from torch_rgmp.estimators import model_file
from torch_rgmp.estimators.constraints import Constraints
from torch_rgmp.estimators.features import Features
from torch_rgmp.estimators.job import Job, Trained
from torch_rgmp.estimators.rules import DECISIONS, DecisionRules
from torch_rgmp.graph import LabelGraph
from torch_rgmp.metrics import METRICS, evaluate, scores
from torch_rgmp.training import TrainConfig, distributed
from torch_rgmp.training.batches import inputs_for
from torch_rgmp.training.checkpoint import Checkpoint
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.predict import logit_batches, proba_batches
from torch_rgmp.training.runtime import pick_device, seeded

_OVERRIDES = ("max_epochs", "batch_size", "learning_rate")


class MultiLabelClassifier(ClassifierMixin, BaseEstimator):
    """The methods that `RGMPClassifier` and `LaMPClassifier` share.

    Attributes:
        model_: The trained `torch.nn.Module`, from a feature matrix to logits.
        graph_: The `LabelGraph` that it uses.
        label_names_: The name of each label; its index as text if `y` had no names.
        rules_: The `DecisionRules`.
        history_: One record per epoch and stage of training.
        metadata_: A dict for your own notes, in JSON's types, which `save` stores.
        classes_: `[L, 2]`, each row 0 and 1.
        n_features_in_: The number of columns of `X`.
        feature_names_in_: Their names, if `X` was a DataFrame.
    """

    # Parameters of both subclasses.
    graph: Any
    channels: int | None
    loss: str
    pos_weight: Any
    reveal: float | None
    patience: int | None
    max_time: float | None
    validation_fraction: float
    metric: str
    decision: str | None
    column_types: Any
    device: Any
    precision: str
    compile: bool
    checkpoint: Any
    verbose: bool
    random_state: Any

    def _train(self, job: Job, names: list[str]) -> tuple[LabelGraph, Trained]:
        raise NotImplementedError

    def _training_defaults(self) -> dict[str, Any]:
        raise NotImplementedError

    def _default_decision(self) -> str:
        return "auto"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = tags.target_tags.two_d_labels = True
        tags.target_tags.single_output = tags.classifier_tags.multi_class = False
        tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        label_names: Sequence[str] | None = None,
    ) -> Self:
        """Train. If it fails, the estimator stays as it was.

        Args:
            X: An array, a sparse matrix, a DataFrame or a list of texts; NaN is imputed. With
                `encoder`, whatever `training.train` takes.
            y: `[n, L]` of 0, 1 and NaN (missing), as an array, sparse matrix or DataFrame; or a
                list of tags per row.
            sample_weight: One weight per row.
            X_val: Validation rows. With them, no row of `X` is set aside.
            y_val: Their labels.
            label_names: Names for the columns of `y`, or the tags to expect and their order.
        """
        started = time.monotonic()
        decision = check_choice("decision", self.decision or self._default_decision(), DECISIONS)
        check_choice("metric", self.metric, METRICS)
        if self.channels is not None:
            check_count("channels", self.channels)
        check_number("validation_fraction", self.validation_fraction, below=1)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        features = Features.fit(X, self.column_types, getattr(self, "encoder", None) is not None)
        labels, names = self._labels(y, label_names)
        owner = type(self).__name__
        training, validation, _ = Labelled.pair(
            features.transform(X, owner),
            labels,
            None if X_val is None else features.transform(X_val, owner),
            None if y_val is None else aligned_labels(y_val, names, "y_val", extra=False),
            sample_weight,
        )
        never_empty = bool(np.diff(labels.indptr)[training.rows].all())
        job = self._job(training, validation, started)
        with seeded(job.config.seed, job.device):
            graph, trained = self._train(job, names)
        batches = _held_out_batches(trained, job)
        rules = DecisionRules.from_batches(batches, len(names), decision, never_empty)
        rules = distributed.agree(rules)
        self._adopt(trained.model, trained.spec, graph, features, rules, job.history)
        return self

    def _labels(self, y: Any, names: Sequence[str] | None) -> tuple[Any, list[str]]:
        """`y`, in the order of a given graph if both have names, and those names."""
        given = self.graph if isinstance(self.graph, LabelGraph) else None
        if given is not None and given.label_names != list(map(str, range(given.num_nodes))):
            if names is not None and list(names) != given.label_names:
                if odd := set(names).symmetric_difference(given.label_names):
                    raise ValueError(f"the labels differ from the graph's in {sorted(odd)[:5]}")
                y = label_matrix(y, names)[0][:, pd.Index(names).get_indexer(given.label_names)]
            names = given.label_names
        labels, found = label_matrix(y, names)
        if given is not None and given.num_nodes != labels.shape[1]:
            raise ValueError(f"the graph has {given.num_nodes} labels, but y has {labels.shape[1]}")
        return labels, list(map(str, (found or range(labels.shape[1])) if names is None else names))

    def _job(self, training: Labelled, validation: Labelled | None, started: float) -> Job:
        device = pick_device(self.device)
        distributed.join(device)
        folder = None if self.checkpoint is None else Path(self.checkpoint)
        settings = {
            "loss": self.loss,
            "pos_weight": self.pos_weight,
            "patience": self.patience,
            "max_time": self.max_time,
            "precision": self.precision,
            "compile": self.compile,
            "verbose": bool(self.verbose),
            "monitor": self.metric,
        }
        settings |= self._training_defaults()
        settings |= {} if self.reveal is None else {"reveal": self.reveal}
        overrides = {name: getattr(self, name) for name in _OVERRIDES}
        overrides = {name: value for name, value in overrides.items() if value is not None}
        TrainConfig(**settings | overrides)  # refuses bad values before anything is written
        if np.shape(self.pos_weight) not in ((), training.y.shape[1:]):
            raise ValueError(f"pos_weight must be a number, or {training.y.shape[1]} of them")
        config = TrainConfig(device=device, seed=self._seed(folder), **settings)
        deadline = None if self.max_time is None else started + self.max_time
        return Job(training, validation, config, overrides, device, folder, deadline)

    def _seed(self, folder: Path | None) -> int:
        """One seed for all processes. Without `random_state`, a resumed run keeps its first."""
        unseeded = self.random_state is None
        source = np.random.RandomState() if unseeded else check_random_state(self.random_state)
        seed = distributed.agree(int(source.randint(2**31)))
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
            if unseeded:
                checkpoint = Checkpoint(folder / "seed.pt", "seed")
                seed = (checkpoint.read() or {"seed": seed})["seed"]
                checkpoint.write(seed=seed)
        return seed

    def _adopt(
        self,
        model: nn.Module,
        spec: dict[str, Any],
        graph: LabelGraph,
        features: Features,
        rules: DecisionRules,
        history: list[dict[str, Any]],
    ) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self.model_, self.graph_, self.rules_, self.history_ = model.eval(), graph, rules, history
        self._spec, self.features_ = spec, features
        self.metadata_: dict[str, Any] = {}
        self.label_names_ = list(graph.label_names)
        self.classes_ = np.tile([0, 1], (graph.num_nodes, 1))
        if features.width is not None:
            self.n_features_in_ = features.width
        if features.table is not None and all(isinstance(n, str) for n in features.table.columns_):
            self.feature_names_in_ = np.array(list(features.table.columns_), dtype=object)

    def _prepared(self, X: Any, known: Any) -> tuple[Any, Any]:
        check_is_fitted(self)
        if known is not None:
            known = label_matrix(known, self.label_names_, "known", unlisted_unknown=True)[0]
        return self.features_.transform(X, type(self).__name__), known

    def _one_row(self, row: Any, known: Any) -> tuple[Any, Any]:
        check_is_fitted(self)
        if known is not None and not hasattr(known, "columns"):
            flat = np.ndim(known) == 1 or isinstance(known, set)
            known = [from_tensor(known)] if flat else known
        return self._prepared(self.features_.as_batch(row), known)

    def _batches(self, X: Any, known: Any) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        X, known = self._prepared(X, known)
        widest = max(16 * len(self.label_names_), X.shape[1] if getattr(X, "ndim", 0) == 2 else 0)
        size = min(256, max(8, (1 << 23) // widest))
        if self.features_.as_given:
            size = getattr(self, "batch_size", None) or 128
        return ((proba, given) for _, proba, given in proba_batches(self.model_, X, known, size))

    def predict_proba(self, X: Any, *, known: Any = None) -> np.ndarray:
        """`[n, L]` probabilities.

        Args:
            X: Rows like those of `fit`.
            known: `[n, L]` with 1 for a confirmed label, 0 for a rejected one and NaN elsewhere;
                or a list of confirmed tags per row. They inform the rest and come back as given.
        """
        return np.concatenate([proba for proba, _ in self._batches(X, known)])

    def predict(self, X: Any, *, metric: str | None = None, known: Any = None) -> np.ndarray:
        """`[n, L]` of 0 and 1, decided for `metric`, by default the estimator's own."""
        batches = self._batches(X, known)
        return np.concatenate([self.decide(p, metric=metric, known=given) for p, given in batches])

    def decide(self, proba: Any, *, metric: str | None = None, known: Any = None) -> np.ndarray:
        """`predict`, from probabilities that `predict_proba` has already given for this `known`."""
        check_is_fitted(self)
        proba = np.asarray(proba)
        if proba.ndim != 2 or proba.shape[1] != len(self.label_names_):
            raise ValueError(f"proba must have shape [n, {len(self.label_names_)}]")
        decisions = self.rules_.decide(proba, metric or self.metric)
        if known is not None:
            known = label_matrix(known, self.label_names_, "known", unlisted_unknown=True)[0]
            known = known.toarray()
            decisions = np.where(np.isnan(known), decisions, known).astype(decisions.dtype)
        if getattr(self, "respect_relations", False):
            Constraints(self.graph_).apply(decisions, proba, known)
        return decisions

    def predict_top_k(self, X: Any, k: int, *, known: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The indices and probabilities of each row's `k` best labels, both `[n, k]`.

        It never holds more than a batch of `[n, L]`. Confirmed labels come first.
        """
        batches = self._batches(X, known)
        if check_count("k", k) > len(self.label_names_):
            raise ValueError(f"k is {k}, but there are only {len(self.label_names_)} labels")
        indices, values = [], []
        for proba, _ in batches:
            indices.append(scores.top_labels(proba, k).copy())
            values.append(np.take_along_axis(proba, indices[-1], 1))
        return np.concatenate(indices), np.concatenate(values)

    def predict_tags(
        self, X: Any, *, metric: str | None = None, known: Any = None
    ) -> list[list[str]]:
        """`predict`, as each row's label names, the most probable first."""
        tags = []
        for proba, given in self._batches(X, known):
            for row, chosen in zip(
                proba, self.decide(proba, metric=metric, known=given), strict=True
            ):
                labels = np.flatnonzero(chosen)
                tags.append([self.label_names_[i] for i in labels[np.argsort(-row[labels])]])
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The estimator's `metric` on these rows."""
        predicted = self.predict(X)
        true = aligned_labels(y, self.label_names_)
        measure = getattr(scores, self.metric)
        return measure(true, widened(predicted, true.shape[1]), sample_weight=sample_weight)

    def evaluate(self, X: Any, y: Any) -> dict[str, float]:
        """All of `metrics.evaluate`, each decision metric under its own rule.

        A tag that training never saw counts as a label that is always missed.
        """
        proba = self.predict_proba(X)
        true = aligned_labels(y, self.label_names_)
        decided = {m: widened(self.decide(proba, metric=m), true.shape[1]) for m in METRICS}
        return evaluate(true, np.pad(proba, ((0, 0), (0, true.shape[1] - proba.shape[1]))), decided)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one safetensors file, atomically; `torch_rgmp.load` opens it."""
        check_is_fitted(self)
        if distributed.rank() == 0:
            model_file.save(self, path)


def _held_out_batches(trained: Trained, job: Job) -> Iterator[tuple[Any, Any, Any]]:
    data = trained.held_out
    inputs = inputs_for(trained.judge, data.X, job.device)
    size = job.overrides.get("batch_size", job.config.batch_size)
    for rows, logits in logit_batches(trained.judge, inputs, data.rows, size):
        yield data.y[rows].toarray(), logits.sigmoid().cpu().numpy(), data.weight[rows]
