"""What every classifier here does, whatever its model."""

import inspect
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.frames import as_pandas, has_no_rows, in_order_of
from torch_rgmp._utils.labels import (
    aligned_labels,
    from_tensor,
    label_matrix,
    split_missing,
    widened,
    with_unseen_tags,
)
from torch_rgmp._utils.messages import argument, listing
from torch_rgmp._utils.typing import (
    Device,
    FilePath,
    History,
    Labels,
    Monitor,
    Numbers,
    RandomState,
    Rows,
)
from torch_rgmp.decisions import Adjustments, DecisionRules
from torch_rgmp.estimators._held_out import assess
from torch_rgmp.estimators.jobs import CheckpointFolder, Job
from torch_rgmp.estimators.recipes import Recipe
from torch_rgmp.estimators.storage import model_file
from torch_rgmp.features import Features, row_groups
from torch_rgmp.graph import LabelGraph
from torch_rgmp.metrics import METRICS, evaluate, scores
from torch_rgmp.metrics.ranking import likeliest_first
from torch_rgmp.training import distributed
from torch_rgmp.training.batches import is_one_graph
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.predict import proba_batches
from torch_rgmp.training.runtime import seeded

# A batch to predict holds at most this many features, or cells of label states: 32 MB.
_BATCH_CELLS, _CELLS_PER_LABEL = 1 << 23, 16
_MIN_BATCH, _MAX_BATCH = 8, 256
_ENCODER_BATCH = 128  # nothing is known of the memory that a user's encoder takes
_PRECISIONS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)

Batch = tuple[np.ndarray, np.ndarray | None]  # probabilities, and the dense part of `known`


class MultiLabelClassifier(ClassifierMixin, BaseEstimator, ABC):
    """The methods that `RGMPClassifier` and `LaMPClassifier` share.

    Attributes:
        model_: The trained `torch.nn.Module`, from a feature matrix to logits.
        graph_: The `LabelGraph` that it uses.
        label_names_: The name of each label; its index as text if `y` had no names.
        rules_: The `DecisionRules`.
        decision_: Their kind: `decision`, or the recipe's if that is `None`.
        held_out_: All of `metrics.evaluate`, on `X_val` or else on training rows that the model
            was scored on without having seen them. Empty in a model from version 0.1.
        history_: One record per epoch and stage of training.
        metadata_: A dict for your own notes, in JSON's types, which `save` stores.
        classes_: `[L, 2]`, each row 0 and 1.
        n_features_in_: The number of columns of `X`.
        feature_names_in_: Their names, if `X` was a DataFrame.
    """

    _stored_as: ClassVar[str]  # the class that `load` makes

    # Parameters that every subclass has.
    graph: LabelGraph | str | None
    channels: int | None
    loss: str
    pos_weight: Numbers | None
    reveal: float | None
    max_epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    patience: int | None
    monitor: Monitor | None
    max_time: float | None
    validation_fraction: float
    metric: str
    decision: str | None
    column_types: Mapping[str, str] | None
    device: Device
    precision: str
    compile: bool
    checkpoint: FilePath | None
    verbose: bool
    random_state: RandomState

    @abstractmethod
    def _recipe(self) -> Recipe[Any]:
        """The recipe that the parameters ask for."""

    def _adjustments(self, graph: LabelGraph, unobserved: Sequence[int]) -> Adjustments:
        """What probabilities and decisions must obey."""
        return Adjustments(unobserved)

    def _fitted_adjustments(self) -> Adjustments:
        check_is_fitted(self)
        return self._adjustments(self.graph_, self.rules_.unobserved)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = tags.target_tags.two_d_labels = True
        tags.target_tags.single_output = tags.classifier_tags.multi_class = False
        tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self,
        X: Rows,
        y: Labels,
        sample_weight: Numbers | None = None,
        *,
        groups: Numbers | None = None,
        X_val: Rows | None = None,
        y_val: Labels | None = None,
        label_names: Sequence[str] | None = None,
        features: Features | None = None,
    ) -> Self:
        """Train. If it fails, the estimator stays as it was.

        Args:
            X: An array, a sparse matrix, a DataFrame or a list of texts; NaN is imputed. With
                `encoder`, any rows that `training.train` takes, such as a list of PyG graphs, or
                one `Data` whose nodes are the rows, with NaN in `y` for those that have no labels.
            y: `[n, L]` of 0, 1 and NaN (missing), as an array, sparse matrix or DataFrame; or a
                list of tags per row.
            sample_weight: One weight per row.
            groups: A name for each row's group, such as its author. Rows of one group never score
                each other, as exact and near copies never do.
            X_val: Validation rows. With them, no row of `X` is set aside.
            y_val: Their labels.
            label_names: Names for the columns of `y`, or the tags to expect and their order.
            features: How to read `X`, if that is decided already: another classifier's
                `features_`, say. It takes the place of `column_types`.
        """
        started = time.monotonic()
        recipe, params = self._recipe(), self._params()
        settings = recipe.resolve(params)
        signature = inspect.signature(type(self)).parameters
        recipe.warn_of_unused(params, {name: own.default for name, own in signature.items()})
        owner = type(self).__name__
        if y is None:
            raise ValueError(f"{owner} requires y to be passed, but the target y is None")
        if (X_val is None) != (y_val is None):
            raise ValueError("give both X_val and y_val, or neither")

        own_encoder = "encoder" in settings.given
        if is_one_graph(X) and not own_encoder:
            raise ValueError("X is a graph: pass a module that encodes its nodes, as `encoder`")
        X, y = X if own_encoder else as_pandas(X), as_pandas(y)
        if getattr(X, "ndim", 0) == 2 and not own_encoder and not isinstance(X, pd.DataFrame):
            X = Features(width=None).transform(X, owner)  # so that it is copied to float32 once
        features = features or Features.fit(X, self.column_types, own_encoder)
        labels, names = self._labels(y, label_names)
        features = recipe.features(features.without_views(), X, names, settings)
        training = Labelled.checked(features.transform(X, owner), labels, sample_weight)
        matrix = None if features.as_given else features.split(training.X)[0]
        training = replace(training, groups=row_groups(matrix, groups, labels.shape[0]))
        validation = None
        if X_val is not None:
            val_labels = aligned_labels(y_val, names, "y_val", extra=False).sorted_indices()
            validation = Labelled.checked(
                features.transform(X_val, owner), val_labels, None, "_val"
            )

        unobserved = _unobserved(training, names)
        job = Job.start(training, validation, names, settings, started, features)
        if training.groups is not None:
            count = training.group_numbers().max() + 1
            job.report(f"{len(training.rows):,} rows in {count:,} sets of copies or groups")
        with seeded(job.config.seed, job.device):
            trained = recipe.fit(job)
        adjustments = self._adjustments(trained.graph, unobserved)
        rules, held_out = distributed.agree(assess(trained, job, adjustments))
        self._set_fitted(
            recipe=recipe,
            model=trained.model,
            spec=trained.spec,
            graph=trained.graph,
            features=features,
            rules=rules,
            history=trained.history,
            held_out=held_out,
        )
        shown = ", ".join(f"{name} {held_out[name]:.3f}" for name in METRICS[:3])
        job.report(f"on held-out rows: {shown}")
        return self

    def _params(self) -> dict[str, Any]:
        """Like `get_params`, but also with those that a subclass's constructor fixes."""
        return {k: v for k, v in vars(self).items() if not (k.startswith("_") or k.endswith("_"))}

    def _labels(self, y: Labels, names: Sequence[str] | None) -> tuple[sparse.csr_array, list[str]]:
        """`y`, in the order of a given graph if both have names, and those names."""
        graph = self.graph if isinstance(self.graph, LabelGraph) else None
        if graph is not None and graph.label_names != list(map(str, range(graph.num_nodes))):
            if names is None:
                if isinstance(y, pd.DataFrame) and set(y) < set(graph.label_names):
                    y = y.reindex(columns=graph.label_names, fill_value=0)  # unseen, as with tags
                return label_matrix(y, graph.label_names)[0], graph.label_names
            if odd := set(names).symmetric_difference(graph.label_names):
                raise ValueError(f"the labels differ from the graph's in {sorted(odd)[:5]}")
            labels = label_matrix(y, names)[0][:, pd.Index(names).get_indexer(graph.label_names)]
            return labels.sorted_indices(), graph.label_names
        labels, found = label_matrix(y, names)
        if graph is not None and graph.num_nodes != labels.shape[1]:
            raise ValueError(f"the graph has {graph.num_nodes} labels, but y has {labels.shape[1]}")
        return labels, list(map(str, (found or range(labels.shape[1])) if names is None else names))

    def _set_fitted(
        self,
        *,
        recipe: Recipe[Any],
        model: nn.Module,
        spec: Mapping[str, Any],
        graph: LabelGraph,
        features: Features,
        rules: DecisionRules,
        history: History,
        held_out: dict[str, float],
    ) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self.model_, self.graph_, self.rules_, self.history_ = model.eval(), graph, rules, history
        self._recipe_name, self._spec, self.features_ = recipe.name, spec, features
        self.decision_, self.held_out_ = recipe.decision(self.decision), held_out
        self.metadata_: dict[str, Any] = {}
        self.label_names_ = list(graph.label_names)
        self.classes_ = np.tile([0, 1], (graph.num_nodes, 1))
        if features.width is not None:
            self.n_features_in_ = features.width
        if features.table is not None and all(isinstance(n, str) for n in features.table.columns_):
            self.feature_names_in_ = np.array(list(features.table.columns_), dtype=object)

    def _known(self, known: Labels | None) -> sparse.csr_array | None:
        if known is None:
            return None
        given = label_matrix(known, self.label_names_, "known", unlisted_unknown=True)[0]
        return self._fitted_adjustments().known(given)

    def _prepared(self, X: Rows, known: Labels | None) -> tuple[Any, sparse.csr_array | None]:
        """`X` as the model takes it, and `known` as a matrix."""
        check_is_fitted(self)
        given = self._known(known)
        return self.features_.transform(X, type(self).__name__), given

    def _one_row(self, row: Any, known: Any) -> tuple[Any, sparse.csr_array | None]:
        check_is_fitted(self)
        if known is not None and not hasattr(known, "columns"):
            flat = np.ndim(known) == 1 or isinstance(known, set)
            known = [from_tensor(known)] if flat else known
        return self._prepared(self.features_.as_batch(row), known)

    def _batches(self, X: Rows, known: Labels | None) -> Iterator[Batch]:
        matrix, labels = self._prepared(X, known)
        if has_no_rows(matrix):
            return iter([(np.zeros((0, len(self.label_names_)), np.float32), None)])
        if self.features_.as_given:
            size = self.batch_size or _ENCODER_BATCH
        else:
            widest = max(_CELLS_PER_LABEL * len(self.label_names_), matrix.shape[1])
            size = min(_MAX_BATCH, max(_MIN_BATCH, _BATCH_CELLS // widest))
        batches = proba_batches(self.model_, matrix, labels, size)
        adjustments = self._fitted_adjustments()
        return ((adjustments.proba(proba, given), given) for _, proba, given in batches)

    def _decided(
        self,
        batches: Iterable[Batch],
        metric: str | None,
        min_precision: float | None,
        per_label: bool,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each batch's probabilities and decisions."""
        adjustments, stated = self._fitted_adjustments(), argument("min_precision")
        if min_precision is not None and metric is not None:
            raise ValueError(f"give {argument('metric')} or {stated}, not both")
        if min_precision is None and per_label:
            raise ValueError(f"{argument('per_label')} needs {stated}")
        for proba, known in batches:
            if min_precision is None:
                decisions = self.rules_.decide(proba, metric or self.metric)
            else:
                decisions = self.rules_.at_precision(proba, min_precision, per_label=per_label)
            yield proba, adjustments.decisions(decisions, proba, known)

    def predict_proba(self, X: Rows, *, known: Labels | None = None) -> np.ndarray:
        """`[n, L]` probabilities.

        Args:
            X: Rows like those of `fit`.
            known: `[n, L]` with 1 for a confirmed label, 0 for a rejected one and NaN elsewhere;
                or a list of confirmed tags per row. They inform the rest and come back as given.
        """
        return np.concatenate([proba for proba, _ in self._batches(X, known)])

    def predict(
        self,
        X: Rows,
        *,
        metric: str | None = None,
        known: Labels | None = None,
        min_precision: float | None = None,
        per_label: bool = False,
    ) -> np.ndarray:
        """`[n, L]` of 0 and 1.

        Args:
            X: Rows like those of `fit`.
            metric: What to decide for; by default the estimator's own `metric`.
            known: As for `predict_proba`.
            min_precision: Instead, give as many labels as can be had while this share of them is
                right. A row may get none. It holds for rows like the held-out ones.
            per_label: Whether that share holds for each label with 30 held-out examples or more,
                and for the rest together.
        """
        batches = self._decided(self._batches(X, known), metric, min_precision, per_label)
        return np.concatenate([decisions for _, decisions in batches])

    def decide(
        self,
        proba: Numbers,
        *,
        metric: str | None = None,
        known: Labels | None = None,
        min_precision: float | None = None,
        per_label: bool = False,
    ) -> np.ndarray:
        """`predict`, from probabilities that `predict_proba` has already given for this `known`."""
        check_is_fitted(self)
        proba = in_order_of(self.label_names_, as_pandas(proba))
        values, given = np.asarray(from_tensor(proba)), self._known(known)
        if values.ndim != 2 or values.shape[1] != len(self.label_names_):
            raise ValueError(f"proba must have shape [n, {len(self.label_names_)}]")
        batch = values, None if given is None else given.toarray()
        return next(self._decided([batch], metric, min_precision, per_label))[1]

    def predict_top_k(
        self, X: Rows, k: int, *, known: Labels | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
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
        self,
        X: Rows,
        *,
        metric: str | None = None,
        known: Labels | None = None,
        min_precision: float | None = None,
        per_label: bool = False,
    ) -> list[list[str]]:
        """`predict`, as each row's label names, the most probable first."""
        tags, batches = [], self._batches(X, known)
        for proba, decisions in self._decided(batches, metric, min_precision, per_label):
            for labels in likeliest_first(decisions, proba):
                tags.append([self.label_names_[i] for i in labels])
        return with_unseen_tags(tags, known, self.label_names_)

    def score(self, X: Rows, y: Labels, sample_weight: Numbers | None = None) -> float:
        """The estimator's `metric` on these rows."""
        predicted = self.predict(X)
        true = aligned_labels(y, self.label_names_)
        measure = getattr(scores, self.metric)
        weight = from_tensor(sample_weight)
        return measure(true, widened(predicted, true.shape[1]), sample_weight=weight)

    def evaluate(self, X: Rows, y: Labels) -> dict[str, float]:
        """All of `metrics.evaluate`, each decision metric under its own rule.

        A tag that training never saw counts as a label that is always missed.
        """
        proba = self.predict_proba(X)
        true = aligned_labels(y, self.label_names_)
        decided = {m: widened(self.decide(proba, metric=m), true.shape[1]) for m in METRICS}
        return evaluate(true, np.pad(proba, ((0, 0), (0, true.shape[1] - proba.shape[1]))), decided)

    def precision_coverage(
        self,
        X: Rows,
        y: Labels,
        *,
        precisions: Sequence[float] = _PRECISIONS,
        per_label: bool = False,
        proba: np.ndarray | None = None,
    ) -> pd.DataFrame:
        """What each `min_precision` gives on these rows, as a table indexed by it.

        `precision` is NaN if no label is given; `recall` is the share of the true labels that are
        found, and `coverage` that of the rows that get a label. Pass `predict_proba(X)` as `proba`
        if you have it.
        """
        proba, rows = self.predict_proba(X) if proba is None else proba, []
        present, missing = split_missing(aligned_labels(y, self.label_names_))
        for stated in precisions:
            with warnings.catch_warnings(action="ignore"):  # the table shows what is out of reach
                given = self.decide(proba, min_precision=stated, per_label=per_label)
            hits, unknown = (
                (part[:, : given.shape[1]] * given).sum() for part in (present, missing)
            )
            judged = given.sum() - unknown
            precision = hits / judged if judged else np.nan
            rows.append((precision, hits / max(1, present.sum()), given.any(1).mean()))
        index = pd.Index(precisions, name="min_precision")
        return pd.DataFrame(rows, index, ["precision", "recall", "coverage"])

    def clear_checkpoint(self, *, keep_experts: bool = False) -> None:
        """Remove the files that `fit` keeps in the `checkpoint` folder, and nothing else.

        Args:
            keep_experts: Whether to keep the default recipe's experts, which do not depend on the
                graph. The next `fit` on the same rows, with any graph, then trains only the head.
        """
        if self.checkpoint is not None:
            stages = self._recipe().stages(graph_only=keep_experts)
            CheckpointFolder(self.checkpoint).remove(stages, seed=not keep_experts)

    def save(self, path: FilePath) -> None:
        """Write the model to one safetensors file, atomically; `torch_rgmp.load` opens it."""
        check_is_fitted(self)
        if distributed.rank() == 0:
            model_file.save(self, path)


def _unobserved(data: Labelled, names: list[str]) -> list[int]:
    """The labels that are missing in every row, with a warning."""
    y = data.y[data.rows]
    gaps = np.bincount(y.indices[np.isnan(y.data)], minlength=len(names))
    if found := np.flatnonzero(gaps == len(data.rows)).tolist():
        warnings.warn(
            f"no training row has a value for {listing([names[i] for i in found])}: a label that "
            "is always missing is never predicted",
            stacklevel=3,
        )
    return found
