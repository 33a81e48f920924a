"""Fitting the scikit-learn estimator under a refiner, and reading its scores."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import GroupKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.validation import has_fit_parameter

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.typing import Numbers, RandomState, Rows
from torch_rgmp.features import Features, score_matrix

_METHODS = ("predict_proba", "decision_function", "predict")


def comparable_rows(X: Rows, X_val: Rows | None) -> tuple[Features, Any, Any]:
    """Features to look for copies by, and what they make of the estimator's `X` and `X_val`."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the estimator reads the rows its own way
            features = Features.fit(X, None, own_encoder=False)
            matrix = features.transform(X, "the refiner")
            if X_val is None:
                return features, matrix, None
            return features, matrix, features.transform(X_val, "the refiner")
    except (ValueError, TypeError):
        return Features(width=None, as_given=True), X, X_val


def fit_with_held_out(
    estimator: BaseEstimator,
    X: Rows,
    y: sparse.csr_array,
    weight: Numbers | None,
    groups: Numbers | None,
    folds: int,
    random_state: RandomState,
) -> tuple[BaseEstimator, np.ndarray]:
    """A copy fitted on all rows, and each row's scores from a copy that has not seen it."""
    if not hasattr(estimator, "fit"):
        raise ValueError(f"estimator must be a scikit-learn classifier, got {estimator!r}")
    if np.isnan(y.data).any():
        raise ValueError(
            "scikit-learn's classifiers cannot learn from missing labels: make the held-out scores "
            "yourself, and give those in place of `estimator`"
        )
    estimator = _multi_label(estimator)
    true = y.toarray().astype(int)
    X, true, weight = indexable(from_tensor(X), true, from_tensor(weight))
    names = list(map(str, range(true.shape[1])))
    if random_state is None:  # scikit-learn would draw from NumPy's global generator, and move it
        random_state = np.random.RandomState()
    if groups is None:
        groups = np.arange(len(true))

    check_count("cv", folds, least=2)
    splitter = GroupKFold(folds, shuffle=True, random_state=random_state)
    held_out = np.empty(true.shape, np.float32)
    for rest, fold in splitter.split(true, groups=groups):
        fitted = _fitted_on(rest, estimator, X, true, weight)
        scores = scores_of(fitted, _safe_indexing(X, fold), names)
        # Of a label with one class in `rest`, the score is a constant on some other scale.
        has_both_classes = np.ptp(true[rest], axis=0) > 0
        held_out[fold] = np.where(has_both_classes, scores, np.nan)
    return _fitted_on(np.arange(len(true)), estimator, X, true, weight), held_out


def _fitted_on(
    rows: np.ndarray, estimator: BaseEstimator, X: Rows, true: np.ndarray, weight: Numbers | None
) -> BaseEstimator:
    options = {}
    if weight is not None and has_fit_parameter(estimator, "sample_weight"):
        options["sample_weight"] = np.asarray(weight)[rows]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Label .* is present in all training examples")
        return clone(estimator).fit(_safe_indexing(X, rows), true[rows], **options)


def _multi_label(estimator: BaseEstimator) -> BaseEstimator:
    """`estimator`, or one that fits a copy of it for each label."""
    tags = get_tags(estimator)
    is_multi_label = tags.classifier_tags is not None and tags.classifier_tags.multi_label
    if (
        is_multi_label
        or tags.target_tags.multi_output
        or isinstance(estimator, OneVsRestClassifier)
    ):
        return estimator
    return OneVsRestClassifier(estimator)


def scores_of(fitted: Any, X: Rows, names: Sequence[str]) -> np.ndarray:
    """`[n, L]`: its probabilities, or else its margins, or else a regressor's predictions."""
    method = next(name for name in _METHODS if hasattr(fitted, name))
    scores = score_matrix(getattr(fitted, method)(from_tensor(X)), names)
    return scores[:, -len(names) :]  # a single label's probabilities come with those of its absence
