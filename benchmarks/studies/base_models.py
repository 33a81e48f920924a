"""The models that the refiner is tried on: their out-of-fold scores, and those of test rows."""

import warnings
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.svm import LinearSVC

from studies.data import Data
from torch_rgmp.features import Features, FeatureScaler

MODELS = ("logistic", "svm", "trees")
_FOLDS = 5
_STEP = 3.0  # the search for C multiplies or divides it by this
_MOST_STEPS = 4
_TUNING_LABELS = 60  # the search looks at this many of the most common


def matrices(data: Data) -> tuple[Any, Any]:
    """The training and test features as this package scales them: TF-IDF, or standardised."""
    raw_training, _ = data.part(data.full)
    raw_test, _ = data.part(data.test)
    features = Features.fit(raw_training, None, own_encoder=False)
    training = features.transform(raw_training, "the benchmark")
    test = features.transform(raw_test, "the benchmark")
    scaler = FeatureScaler.fit(training, np.arange(len(data.full)))
    return _scaled(scaler, training), _scaled(scaler, test)


def _scaled(scaler: FeatureScaler, X: Any) -> Any:
    X = scaler.scaled_rows(X, np.arange(X.shape[0]))
    if not sparse.issparse(X):
        return X
    # liblinear wants 32-bit indices.
    indices = X.indices.astype(np.int32)
    starts = X.indptr.astype(np.int32)
    return sparse.csr_array((X.data, indices, starts), X.shape)


def scores(model: str, strength: float, X: Any, y: np.ndarray, new: Any) -> np.ndarray:
    """Fit, and score `new`: probabilities, or margins from the SVM. `strength` scales C."""
    if model == "trees":
        forest = ExtraTreesRegressor(50, max_features="sqrt", min_samples_leaf=2, random_state=0)
        return forest.fit(X, np.nan_to_num(y)).predict(new).astype(np.float32)

    words = sparse.issparse(X)
    if model == "svm":
        C = strength * (0.5 if words else 0.005)
        svm = LinearSVC(C=C, tol=1e-2, random_state=0)
        return _margins(svm, X, y, new, constant_margin=1.5)

    if words:
        logistic = LogisticRegression(
            C=strength * 10, solver="liblinear", dual=True, tol=0.1, random_state=0
        )
    else:
        logistic = LogisticRegression(C=strength * 0.03, tol=1e-3)
    return special.expit(_margins(logistic, X, y, new, constant_margin=8))


def _margins(linear: Any, X: Any, y: np.ndarray, new: Any, constant_margin: float) -> np.ndarray:
    """Fit each label on the rows that measure it. One that never varies has a constant margin."""
    margins = np.empty((new.shape[0], y.shape[1]), np.float32)
    for label, column in enumerate(y.T):
        measured = ~np.isnan(column)
        target = column[measured]
        if target.all():
            margins[:, label] = constant_margin
        elif not target.any():
            margins[:, label] = -constant_margin
        else:
            rows = X if measured.all() else X[measured]  # selecting would copy them
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                margins[:, label] = linear.fit(rows, target).decision_function(new)
    return margins


def _folds(rows: int) -> list[np.ndarray]:
    fold = np.random.default_rng(0).permutation(rows) % _FOLDS
    return [fold == index for index in range(_FOLDS)]


def tuned_strength(model: str, X: Any, y: np.ndarray) -> float:
    """The factor on C with the best micro average precision on one fold."""
    if model == "trees":
        return 1.0
    held = _folds(len(y))[0]
    y = y[:, np.argsort(-np.nansum(y, 0))[:_TUNING_LABELS]]
    seen = ~np.isnan(y[held])

    @cache
    def merit(steps: int) -> float:
        found = scores(model, _STEP**steps, X[~held], y[~held], X[held])
        return average_precision_score(y[held][seen], found[seen])

    best = 0
    for way in (1, -1):
        while abs(best + way) <= _MOST_STEPS and merit(best + way) > merit(best):
            best += way
    return _STEP**best


def held_out_and_test(data: Data, model: str) -> tuple[np.ndarray, np.ndarray]:
    """The tuned model's out-of-fold scores of the training file, and its scores of test rows."""
    train, test = matrices(data)
    y = data.y[data.full]
    strength = tuned_strength(model, train, y)
    held = np.empty(y.shape, np.float32)
    for fold in _folds(len(y)):
        held[fold] = scores(model, strength, train[~fold], y[~fold], train[fold])
    return held, scores(model, strength, train, y, test)
