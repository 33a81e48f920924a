"""How every classifier here is fitted and saved, whatever its model."""

import inspect
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from torch_rgmp._utils.labels import label_shape
from torch_rgmp._utils.messages import listing, option
from torch_rgmp._utils.typing import Device, FilePath, Labels, Monitor, Numbers, RandomState, Rows
from torch_rgmp.decisions import DecisionRules
from torch_rgmp.estimators._held_out import assess
from torch_rgmp.estimators._predictor import DeclaredRelations, Predictor
from torch_rgmp.estimators._scoring import Scoring
from torch_rgmp.estimators.jobs import CheckpointFolder, FitData, Job, Settings
from torch_rgmp.estimators.preparation import prepare_data
from torch_rgmp.estimators.recipes import RECIPES, Recipe, Trained
from torch_rgmp.estimators.storage import FittedModel, earlier_stages, fit_or_resume, model_file
from torch_rgmp.features import Features
from torch_rgmp.graph import LabelGraph
from torch_rgmp.metrics import METRICS
from torch_rgmp.training import distributed
from torch_rgmp.training.runtime import seeded
from torch_rgmp.training.threads import sharing_cores


class MultiLabelClassifier(Predictor, ClassifierMixin, BaseEstimator, ABC):
    """The methods that `RGMPClassifier` and `LaMPClassifier` share.

    Attributes:
        model_: The trained `torch.nn.Module`, from a feature matrix to logits. With a shortlist,
            it gives each row's candidates and their logits.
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

    def _recipe_for(
        self, X: Rows, y: Labels, num_rows: int, num_labels: int, features: Features | None
    ) -> Recipe[Any]:
        """`_recipe`, or one that takes its place on such data."""
        return self._recipe()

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
        num_rows, num_labels = self._label_shape(y, label_names)
        recipe = self._recipe_for(X, y, num_rows, num_labels, features)
        settings = self._settings(recipe)
        recipe.check_size(num_labels)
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

    def _label_shape(self, y: Labels, label_names: Sequence[str] | None) -> tuple[int, int]:
        """The numbers of rows and labels that `fit` will have."""
        num_rows, num_labels = label_shape(y)
        if isinstance(self.graph, LabelGraph):
            return num_rows, self.graph.num_nodes
        if label_names is not None:
            return num_rows, len(label_names)
        return num_rows, num_labels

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
        scoring = Scoring.of(trained.model, job.data.label_names, adjustments)
        rules, held_out = distributed.agree(assess(trained, job, scoring.adjustments))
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
        if recipe.for_many_labels is not None:
            stages += RECIPES[recipe.for_many_labels].stages(graph_only=keep_experts)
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
    with seeded(job.config.seed, job.device):
        trained = fit_or_resume(recipe, job)
    if job.data.distinct is None:
        job.report(
            f"with {option('store_rows', True)}, the model file holds {recipe.rows_held}: "
            "share it only with those who may see the training data"
        )
    return trained
