"""The label graph on top of a model that the user already has."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from torch_rgmp._utils.frames import as_pandas
from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.typing import Device, Labels, Numbers, RandomState, Rows
from torch_rgmp.estimators._base_model import comparable_rows, fit_with_held_out, scores_of
from torch_rgmp.estimators.preparation import copies_to_leave_out, named_labels, validation_rows
from torch_rgmp.estimators.recipes import MANY_LABELS, RECIPES, Recipe, ShortlistRefinerRecipe
from torch_rgmp.estimators.rgmp import GraphClassifier
from torch_rgmp.features import Features, FileLayout, find_copies, score_columns, score_matrix
from torch_rgmp.graph import LabelGraph, Relation
from torch_rgmp.training.data import Labelled


class RGMPRefiner(GraphClassifier):
    """Calibrates any models' scores, and corrects them along the label graph.

    `X` holds scores: probabilities, logits or margins, with NaN where there is none. They are
    `[n, L]`; `[n, L, C]` or a list for several models; scikit-learn's list of `[n, 2]`; or a table
    whose columns are the labels' names, each model's with its own prefix or suffix. Fit it on
    scores of rows that the models were not trained on. Its methods are those of `RGMPClassifier`.

    With 1,000 labels or more, a sparse `[n, L]` is read as each row's best labels, such as a label
    tree gives. The graph then adds others to that shortlist, and ranks it.

    Args:
        estimator: A scikit-learn classifier or pipeline. `X` is then its input, and copies of it
            make the held-out scores. One that is not multi-label is fitted label by label.
        cv: The number of folds in which `estimator` scores the training rows.
        trust_scores: Whether to take nearly perfect scores for held-out ones. Otherwise they are
            refused without `X_val`, as scores of a model's own training rows.
        graph: As for `RGMPClassifier`, as are all the rest.
        percentiles: Find the graph by these percentiles of phi.
        top_k: Find it from each label's `k` strongest pairs of each sign. The default is 16.
        relations: `Relation` objects to add to the graph.
        respect_relations: Whether decisions obey their implications and exclusions.
        coherent: Whether probabilities do too.
        channels: Size of each label's state.
        num_layers: Rounds of message passing; 0 for none.
        backend: As for `RGMPConv`.
        reveal: The share of training rows in which some labels are shown, to learn to use `known`.
        max_epochs: The most epochs for each head.
        max_time: Seconds of training, not counting `estimator`'s.
        metric: What `predict` decides for and `score` reports.
        decision: `"auto"` for the best rule per metric, or `"threshold"`.
        store_rows: Whether a label that only one or two rows have gets edges, which show those
            rows' other labels.
        device: Where to train and predict; by default CUDA if there is one.
        verbose: Whether to show progress on stderr.
        random_state: Makes a fit repeatable on CPU, if `estimator`'s is.

    Attributes:
        estimator_: `estimator`, fitted on all rows. The model file does not hold it: keep it, and
            give it to `load`.

    Examples:
        >>> from sklearn.datasets import make_multilabel_classification
        >>> from sklearn.linear_model import LogisticRegression
        >>> from torch_rgmp import RGMPRefiner
        >>> X, y = make_multilabel_classification(100, random_state=0)
        >>> refiner = RGMPRefiner(LogisticRegression(), random_state=0, verbose=False).fit(X, y)
        >>> refiner.predict(X[:2], metric="macro_f1").shape
        (2, 5)
    """

    _stored_as = "RGMPRefiner"
    # Parameters of the other classifiers, which their shared methods read.
    batch_size = None
    checkpoint = None

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        cv: int = 5,
        trust_scores: bool = False,
        graph: LabelGraph | None = None,
        percentiles: tuple[float, float] | None = None,
        top_k: int | None = None,
        relations: Sequence[Relation] | None = None,
        respect_relations: bool = True,
        coherent: bool = False,
        channels: int | None = None,
        num_layers: int | None = None,
        backend: str = "auto",
        reveal: float | None = None,
        max_epochs: int | None = None,
        max_time: float | None = None,
        metric: str = "example_f1",
        decision: str | None = None,
        store_rows: bool = False,
        device: Device = None,
        verbose: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.trust_scores = trust_scores
        self.graph = graph
        self.percentiles = percentiles
        self.top_k = top_k
        self.relations = relations
        self.respect_relations = respect_relations
        self.coherent = coherent
        self.channels = channels
        self.num_layers = num_layers
        self.backend = backend
        self.reveal = reveal
        self.max_epochs = max_epochs
        self.max_time = max_time
        self.metric = metric
        self.decision = decision
        self.store_rows = store_rows
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def _recipe(self) -> Recipe[Any]:
        return RECIPES["refiner"]

    def _recipe_for(
        self, X: Rows, y: Labels, num_rows: int, num_labels: int, features: Features | None
    ) -> Recipe[Any]:
        if sparse.issparse(X):  # `fit` has made any other scores dense
            return RECIPES[ShortlistRefinerRecipe.name]
        return self._recipe()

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
        """As `RGMPClassifier.fit`, with held-out scores as `X`, or else `estimator`'s input."""
        self._recipe().resolve(self._params())  # before `estimator` takes its time
        y, label_names = named_labels(y, label_names, self.graph)
        fitted = None
        columns = None
        if self.estimator is not None:
            groups, y_val = _apart_from_copies(X, y, groups, X_val, y_val, label_names)
            fitted, X = fit_with_held_out(
                self.estimator, X, y, sample_weight, groups, self.cv, self.random_state
            )
            if X_val is not None:
                X_val = scores_of(fitted, X_val, label_names)
        else:
            X = as_pandas(X)
            if isinstance(X, pd.DataFrame):
                columns = score_columns(list(X), label_names)

        read = _best_scores if _are_best_of_many(X, len(label_names)) else score_matrix
        X = read(X, label_names, columns)
        if X_val is not None:
            X_val = read(X_val, label_names, columns)
        layout = FileLayout() if features is None else features.file
        super().fit(
            X,
            y,
            sample_weight,
            groups=groups,
            X_val=X_val,
            y_val=y_val,
            label_names=label_names,
            features=Features(X.shape[1], file=replace(layout, feature_names=columns)),
        )
        self.estimator_ = fitted
        if fitted is not None:
            self._spec = {**self._spec, "estimator": type(self.estimator).__name__}
        return self

    def _adopt(self, fitted: BaseEstimator) -> None:
        """Take the fitted estimator that a model file does not hold."""
        check_is_fitted(fitted, msg="this %(name)s is not fitted: pass the refiner's `estimator_`")
        self.estimator = fitted
        self.estimator_ = fitted

    def _prepared(self, X: Rows, known: Labels | None) -> tuple[Any, sparse.csr_array | None]:
        check_is_fitted(self)
        if self._recipe_name == ShortlistRefinerRecipe.name:
            best = _best_scores(X, self.label_names_, None)
            ShortlistRefinerRecipe.check_scale(best, self._spec["scale"])
            return super()._prepared(best, known)
        if "estimator" in self._spec:
            X = scores_of(self.estimator_, X, self.label_names_)
        scores = score_matrix(X, self.label_names_, self.features_.file.feature_names)
        found = scores.shape[1] // len(self.label_names_)
        if found != self._spec["num_scores"]:
            raise ValueError(
                f"the refiner was fitted on the scores of {self._spec['num_scores']} model(s), "
                f"but these are of {found}"
            )
        if "estimator" not in self._spec:
            cast(Any, self.model_).check_scales(scores, self._spec)
        return super()._prepared(scores, known)

    def _one_row(self, row: Any, known: Any) -> tuple[Any, sparse.csr_array | None]:
        check_is_fitted(self)
        labels_by_models = (len(self.label_names_), self._spec.get("num_scores"))
        if getattr(row, "shape", None) == labels_by_models:
            row = np.asarray(row)[None]
        return super()._one_row(row, known)

    def _row_parts(self, X: Rows) -> None:
        """Scores are not words or columns."""


def _are_best_of_many(X: Rows, num_labels: int) -> bool:
    X = from_tensor(X)
    return sparse.issparse(X) and X.shape[1] == num_labels >= MANY_LABELS


def _best_scores(
    X: Rows, label_names: Sequence[str], columns: Sequence[str] | None
) -> sparse.csr_array:
    """`score_matrix` for one model's best scores of each row, which stay sparse."""
    X = from_tensor(X)
    if not sparse.issparse(X):
        X = score_matrix(X, label_names, columns)
    if X.ndim == 1:
        X = X.reshape(1, -1)
    scores = sparse.csr_array(X, dtype=np.float32, copy=True)
    if scores.shape[1] != len(label_names):
        raise ValueError(
            f"the scores must have shape [rows, {len(label_names)}], but have {list(scores.shape)}"
        )
    scores.sum_duplicates()
    scores.data[np.isnan(scores.data)] = 0
    scores.eliminate_zeros()
    return scores


def _apart_from_copies(
    X: Rows,
    y: sparse.csr_array,
    groups: Numbers | None,
    X_val: Rows | None,
    y_val: Labels | None,
    label_names: list[str],
) -> tuple[np.ndarray | None, Labels | None]:
    """The groups with their copies; and `y_val`, with NaN in each row that copies a training row.

    Copies show in an estimator's input, and no longer in its scores.
    """
    features, matrix, val_matrix = comparable_rows(X, X_val)
    training = Labelled.checked(matrix, y)
    if X_val is None or y_val is None:
        return find_copies(features, training).groups(groups), y_val

    validation = validation_rows(val_matrix, y_val, label_names)
    copies = find_copies(features, training, validation)
    left_out = copies_to_leave_out(copies, training, validation)
    if left_out is not None:
        masked = validation.y.toarray()
        masked[left_out] = np.nan
        y_val = masked
    return copies.groups(groups), y_val
