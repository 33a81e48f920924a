"""Fitting the scikit-learn estimator under a refiner, and reading its scores."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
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
from torch_rgmp.features import Features, row_groups, score_matrix

_METHODS = ("predict_proba", "decision_function", "predict")


def groups_of(X: Rows, groups: Numbers | None, rows: int) -> np.ndarray | None:
    """`row_groups`, with no search for copies in an `X` that only the estimator can read."""
    matrix = None
    with suppress(ValueError, TypeError), warnings.catch_warnings(action="ignore"):
        matrix = Features.fit(X, None, own_encoder=False).transform(X, "the refiner")
    return row_groups(matrix, groups, rows)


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
    X, true, weight = indexable(from_tensor(X), y.toarray().astype(int), from_tensor(weight))
    names = list(map(str, range(true.shape[1])))

    def fitted(rows: np.ndarray) -> BaseEstimator:
        options = {}
        if weight is not None and has_fit_parameter(estimator, "sample_weight"):
            options["sample_weight"] = np.asarray(weight)[rows]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Label .* is present in all training examples")
            return clone(estimator).fit(_safe_indexing(X, rows), true[rows], **options)

    if random_state is None:  # scikit-learn would draw from NumPy's global generator, and move it
        random_state = np.random.RandomState()
    if groups is None:
        groups = np.arange(len(true))
    splitter = GroupKFold(
        check_count("cv", folds, least=2), shuffle=True, random_state=random_state
    )
    held_out = np.empty(true.shape, np.float32)
    for rest, fold in splitter.split(true, groups=groups):
        scores = scores_of(fitted(rest), _safe_indexing(X, fold), names)
        # Of a label with one class in `rest`, the score is a constant on some other scale.
        held_out[fold] = np.where(np.ptp(true[rest], axis=0), scores, np.nan)
    return fitted(np.arange(len(true))), held_out


def _multi_label(estimator: BaseEstimator) -> BaseEstimator:
    """`estimator`, or one that fits a copy of it for each label."""
    tags = get_tags(estimator)
    takes_many = tags.target_tags.multi_output or getattr(
        tags.classifier_tags, "multi_label", False
    )
    if takes_many or isinstance(estimator, OneVsRestClassifier):
        return estimator
    return OneVsRestClassifier(estimator)


def scores_of(fitted: Any, X: Rows, names: Sequence[str]) -> np.ndarray:
    """`[n, L]`: its probabilities, or else its margins, or else a regressor's predictions."""
    method = next(name for name in _METHODS if hasattr(fitted, name))
    return score_matrix(getattr(fitted, method)(from_tensor(X)), names)[:, -len(names) :]
