"""What every classifier here does, whatever its model."""

import inspect
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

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
from torch_rgmp._utils.messages import argument, listing, option
from torch_rgmp._utils.typing import (
    Device,
    FilePath,
    Labels,
    Monitor,
    Numbers,
    RandomState,
    Rows,
)
from torch_rgmp.decisions import Adjustments, Constraints, DecisionRules
from torch_rgmp.estimators._held_out import assess
from torch_rgmp.estimators.jobs import CheckpointFolder, FitData, Job, Settings
from torch_rgmp.estimators.preparation import prepare_data
from torch_rgmp.estimators.recipes import RECIPES, Recipe, Trained
from torch_rgmp.estimators.storage import FittedModel, adapted_to_folder, earlier_stages, model_file
from torch_rgmp.features import Features
from torch_rgmp.graph import LabelGraph
from torch_rgmp.metrics import METRICS, evaluate, scores
from torch_rgmp.metrics.ranking import likeliest_first, top_labels
from torch_rgmp.training import distributed
from torch_rgmp.training.predict import proba_batches
from torch_rgmp.training.runtime import seeded
from torch_rgmp.training.threads import sharing_cores

# A batch to predict holds at most this many features, or cells of label states: 32 MB.
_BATCH_CELLS = 1 << 23
_CELLS_PER_LABEL = 16
_MIN_BATCH = 8
_MAX_BATCH = 256
_ENCODER_BATCH = 128  # nothing is known of the memory that a user's encoder takes
_PRECISIONS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)

ProbaBatch = tuple[np.ndarray, np.ndarray | None]  # probabilities, and the dense part of `known`


@dataclass
class DeclaredRelations:
    """A graph's `Constraints`, worked out once, and only if something is to obey them."""

    graph: LabelGraph

    @cached_property
    def constraints(self) -> Constraints:
        """Its implications and exclusions."""
        return Constraints(self.graph)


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
    store_rows: bool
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

    def _adjustments(self, relations: DeclaredRelations, unobserved: Sequence[int]) -> Adjustments:
        """What probabilities and decisions must obey."""
        return Adjustments(unobserved)

    def _fitted_adjustments(self) -> Adjustments:
        check_is_fitted(self)
        return self._adjustments(self._relations, self.rules_.unobserved)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = True
        tags.target_tags.two_d_labels = True
        tags.target_tags.single_output = False
        tags.classifier_tags.multi_class = False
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
        recipe = self._recipe()
        settings = self._settings(recipe)
        with sharing_cores():
            data = prepare_data(
                recipe,
                settings,
                X,
                y,
                owner=type(self).__name__,
                sample_weight=sample_weight,
                groups=groups,
                X_val=X_val,
                y_val=y_val,
                label_names=label_names,
                features=features,
            )
            _warn_of_unobserved(data)
            job = Job.start(data, settings, started)
            trained = _train(recipe, job)
            rules, held_out = self._assess(trained, job)
        fitted = FittedModel(
            recipe=recipe.name,
            spec=trained.spec,
            model=trained.model,
            graph=trained.graph,
            features=data.features,
            rules=rules,
            history=trained.history,
            held_out=held_out,
            metadata={},
        )
        self._set_fitted(fitted)
        return self

    def _params(self) -> dict[str, Any]:
        """Like `get_params`, but also with those that a subclass's constructor fixes."""
        return {
            name: value
            for name, value in vars(self).items()
            if not name.startswith("_") and not name.endswith("_")
        }

    def _settings(self, recipe: Recipe[Any]) -> Settings:
        """What the parameters come to under `recipe`, with a warning for each that it ignores."""
        params = self._params()
        settings = recipe.resolve(params)
        signature = inspect.signature(type(self))
        defaults = {name: parameter.default for name, parameter in signature.parameters.items()}
        recipe.warn_of_unused(params, defaults)
        return settings

    def _assess(self, trained: Trained[Any], job: Job) -> tuple[DecisionRules, dict[str, float]]:
        """The decision rules and the held-out metrics, the same in every process."""
        relations = DeclaredRelations(trained.graph)
        adjustments = self._adjustments(relations, job.data.unobserved_labels())
        rules, held_out = distributed.agree(assess(trained, job, adjustments))
        shown = ", ".join(f"{name} {held_out[name]:.3f}" for name in METRICS[:3])
        job.report(f"on held-out rows: {shown}")
        return rules, held_out

    def _set_fitted(self, fitted: FittedModel) -> None:
        self._recipe_name = fitted.recipe
        self._spec = fitted.spec
        self._relations = DeclaredRelations(fitted.graph)
        self.model_ = fitted.model.eval()
        self.graph_ = fitted.graph
        self.features_ = fitted.features
        self.rules_ = fitted.rules
        self.decision_ = RECIPES[fitted.recipe].decision(self.decision)
        self.history_ = fitted.history
        self.held_out_ = fitted.held_out
        self.metadata_ = fitted.metadata
        self.label_names_ = list(fitted.graph.label_names)
        self.classes_ = np.tile([0, 1], (fitted.graph.num_nodes, 1))

        for name in ("n_features_in_", "feature_names_in_"):  # of an earlier fit
            self.__dict__.pop(name, None)
        if fitted.features.width is not None:
            self.n_features_in_ = fitted.features.width
        table = fitted.features.table
        if table is not None and all(isinstance(name, str) for name in table.columns_):
            self.feature_names_in_ = np.array(list(table.columns_), dtype=object)

    def _known(self, known: Labels | None) -> sparse.csr_array | None:
        if known is None:
            return None
        known, _ = label_matrix(known, self.label_names_, "known", unlisted_unknown=True)
        return self._fitted_adjustments().known(known)

    def _prepared(self, X: Rows, known: Labels | None) -> tuple[Any, sparse.csr_array | None]:
        """`X` as the model takes it, and `known` as a matrix."""
        check_is_fitted(self)
        known = self._known(known)
        owner = type(self).__name__
        if known is not None:  # which inform a row even if its features do not
            return self.features_.transform(X, owner), known
        return self.features_.transform_new(X, owner), None

    def _one_row(self, row: Any, known: Any) -> tuple[Any, sparse.csr_array | None]:
        """`_prepared`, for a row and its known labels that need not be in a batch."""
        check_is_fitted(self)
        is_table = hasattr(known, "columns")
        if not is_table and (isinstance(known, set) or np.ndim(known) == 1):
            known = [from_tensor(known)]
        return self._prepared(self.features_.as_batch(row), known)

    def _batch_size(self, X: Any) -> int:
        """How many rows of a prepared `X` to predict at once."""
        if self.features_.as_given:
            return self.batch_size or _ENCODER_BATCH
        cells_per_row = max(_CELLS_PER_LABEL * len(self.label_names_), X.shape[1])
        return min(_MAX_BATCH, max(_MIN_BATCH, _BATCH_CELLS // cells_per_row))

    def _batches(self, X: Rows, known: Labels | None) -> Iterator[ProbaBatch]:
        X, known = self._prepared(X, known)
        if has_no_rows(X):
            return iter([(np.zeros((0, len(self.label_names_)), np.float32), None)])
        batches = proba_batches(self.model_, X, known, self._batch_size(X))
        adjustments = self._fitted_adjustments()
        return ((adjustments.proba(proba, given), given) for _, proba, given in batches)

    def _decided(
        self,
        batches: Iterable[ProbaBatch],
        metric: str | None,
        min_precision: float | None,
        per_label: bool,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each batch's probabilities and decisions."""
        adjustments = self._fitted_adjustments()
        if min_precision is not None and metric is not None:
            raise ValueError(f"give {argument('metric')} or {argument('min_precision')}, not both")
        if min_precision is None and per_label:
            raise ValueError(f"{argument('per_label')} needs {argument('min_precision')}")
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
        proba = np.asarray(from_tensor(proba))
        given = self._known(known)
        if proba.ndim != 2 or proba.shape[1] != len(self.label_names_):
            raise ValueError(f"proba must have shape [n, {len(self.label_names_)}]")
        batch = (proba, None if given is None else given.toarray())
        _, decisions = next(self._decided([batch], metric, min_precision, per_label))
        return decisions

    def predict_top_k(
        self, X: Rows, k: int, *, known: Labels | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The indices and probabilities of each row's `k` best labels, both `[n, k]`.

        It never holds more than a batch of `[n, L]`. Confirmed labels come first.
        """
        batches = self._batches(X, known)
        if check_count("k", k) > len(self.label_names_):
            raise ValueError(f"k is {k}, but there are only {len(self.label_names_)} labels")
        indices = []
        values = []
        for proba, _ in batches:
            indices.append(top_labels(proba, k).copy())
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
        tags = []
        batches = self._batches(X, known)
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
        if not (true[:, : proba.shape[1]].data == 1).any():
            raise ValueError("y has none of the model's labels, so nothing can be judged by it")
        decided = {}
        for metric in METRICS:
            decided[metric] = widened(self.decide(proba, metric=metric), true.shape[1])
        unseen = true.shape[1] - proba.shape[1]
        return evaluate(true, np.pad(proba, ((0, 0), (0, unseen))), decided)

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
        if proba is None:
            proba = self.predict_proba(X)
        present, missing = split_missing(aligned_labels(y, self.label_names_))
        rows = []
        for stated in precisions:
            with warnings.catch_warnings(action="ignore"):  # the table shows what is out of reach
                given = self.decide(proba, min_precision=stated, per_label=per_label)
            hits = (present[:, : given.shape[1]] * given).sum()
            judged = given.sum() - (missing[:, : given.shape[1]] * given).sum()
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
        if self.checkpoint is None:
            return
        recipe = self._recipe()
        stages = recipe.stages(graph_only=keep_experts)
        if not keep_experts:
            stages = [*stages, *earlier_stages(recipe)]
        CheckpointFolder(self.checkpoint).remove(stages, seed=not keep_experts)

    def save(self, path: FilePath) -> None:
        """Write the model to one safetensors file, atomically; `torch_rgmp.load` opens it."""
        check_is_fitted(self)
        fitted = FittedModel(
            recipe=self._recipe_name,
            spec=self._spec,
            model=self.model_,
            graph=self.graph_,
            features=self.features_,
            rules=self.rules_,
            history=self.history_,
            held_out=self.held_out_,
            metadata=self.metadata_,
        )
        if distributed.rank() == 0:
            model_file.save(path, self._stored_as, self.get_params(deep=False), fitted)


def _warn_of_unobserved(data: FitData) -> None:
    names = [data.label_names[label] for label in data.unobserved_labels()]
    if names:
        warnings.warn(
            f"no training row has a value for {listing(names)}: a label that is always missing is "
            "never predicted",
            stacklevel=3,  # the caller of `fit`
        )


def _train(recipe: Recipe[Any], job: Job) -> Trained[Any]:
    training = job.data.training
    if training.groups is not None:
        count = training.group_numbers().max() + 1
        job.report(f"{len(training.rows):,} rows in {count:,} sets of copies or groups")
    recipe, job = adapted_to_folder(recipe, job)
    with seeded(job.config.seed, job.device):
        trained = recipe.fit(job)
    if job.data.distinct is None:
        job.report(
            f"with {option('store_rows', True)}, the model file holds {recipe.rows_held}: "
            "share it only with those who may see the training data"
        )
    return trained
