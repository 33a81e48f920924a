"""What a user would run instead: tuned on held-out rows, then refitted on the training file."""

import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from studies.data import Data
from studies.results import F1S, Scores, score_test, under_rules
from torch_rgmp.estimators import DecisionRules

LARGE = 3000  # above this many rows, one fold of the five is held out, and forests are smaller
_CONSTANT_MARGIN = 12  # of a label that every training row has, or none


class Trial(NamedTuple):
    """One setting of a peer, and the probabilities that it gave the held-out rows."""

    options: dict[str, Any]
    held_proba: np.ndarray
    calibrate: Callable[[np.ndarray], np.ndarray] | None = None  # which made them probabilities


def best_trial(trials: list[Trial], held_y: np.ndarray) -> Trial:
    """The one with the best three F1s, under decision rules of its own."""

    def merit(trial: Trial) -> float:
        rules = DecisionRules.fit(held_y, trial.held_proba)
        scores = under_rules(held_y, trial.held_proba, rules)
        return sum(scores[name] for name in F1S)

    return max(trials, key=merit)


def _one_vs_rest(model: Any, X: Any, y: np.ndarray, new: Any) -> np.ndarray:
    margins = []
    for column in y.T:
        if column.min() < column.max():
            margins.append(model.fit(X, column).decision_function(new))
        else:
            sign = 2 * column[0] - 1
            margins.append(np.full(new.shape[0], sign * _CONSTANT_MARGIN))
    return special.expit(np.stack(margins, axis=1))


def logistic(X: Any, y: np.ndarray, new: Any, seed: int, C: float) -> np.ndarray:
    wide = X.shape[1] > X.shape[0]
    model = LogisticRegression(C=C, solver="liblinear", dual=wide, intercept_scaling=3, tol=1e-3)
    return _one_vs_rest(model.set_params(random_state=seed), X, y, new)


def svm(X: Any, y: np.ndarray, new: Any, seed: int, C: float, gamma: float) -> np.ndarray:
    if sparse.issparse(X):
        X = X.toarray()
        new = new.toarray()
    scaled_gamma = gamma / X.var(0).sum()

    def similarity(rows: np.ndarray) -> np.ndarray:
        squared_distances = (rows**2).sum(1)[:, None] + (X**2).sum(1) - 2 * rows @ X.T
        return np.exp(-scaled_gamma * squared_distances)

    return _one_vs_rest(SVC(C=C, kernel="precomputed"), similarity(X), y, similarity(new))


def extra_trees(X: Any, y: np.ndarray, new: Any, seed: int, **options: Any) -> np.ndarray:
    """Small forests in turn, since a large one's leaves would hold too many values at once."""
    num_forests = 5 if len(y) > LARGE else 10
    predictions = []
    for number in range(num_forests):
        forest = ExtraTreesRegressor(20, random_state=100 * seed + number, **options)
        predictions.append(forest.fit(X, y).predict(new))
    return np.mean(predictions, axis=0)


def napkinxc(X: Any, y: np.ndarray, new: Any, seed: int, C: float) -> np.ndarray:
    from napkinxc.models import PLT

    with tempfile.TemporaryDirectory() as folder:
        model = PLT(folder, liblinear_c=C, seed=seed + 1, threads=1)
        model.fit(sparse.csr_matrix(X), [np.flatnonzero(row).tolist() for row in y])
        ranked = model.predict_proba(sparse.csr_matrix(new), top_k=min(100, y.shape[1]))
    proba = np.zeros((len(ranked), y.shape[1]))
    for row, pairs in zip(proba, ranked, strict=True):
        for label, value in pairs:
            row[label] = value
    return proba


def _grid(model: str, words: bool) -> list[dict[str, Any]]:
    if model == "svm":
        return [{"C": C, "gamma": gamma} for C in (1, 3, 10) for gamma in (0.3, 1, 2)]
    if model == "extra-trees":
        shares = ["sqrt"] if words else ["sqrt", 0.3]
        return [
            {"min_samples_leaf": leaf, "max_features": share} for leaf in (1, 3) for share in shares
        ]
    if words:
        return [{"C": C} for C in (1, 3, 10, 30, 100)]
    return [{"C": C} for C in (0.003, 0.01, 0.03, 0.1, 1)]


PEERS: dict[str, Callable[..., np.ndarray]] = {
    "logistic": logistic,
    "svm": svm,
    "extra-trees": extra_trees,
    "napkinxc": napkinxc,
}


def run(data: Data, model: str, seed: int) -> Scores:
    started = time.process_time()
    words = sparse.issparse(data.X)
    X, y = data.part(data.full)
    new = data.X[data.test]
    is_weighted = words and X.data.min() < 1  # as Reuters' TF-IDF is
    if not is_weighted:
        scaler = TfidfTransformer() if words else StandardScaler()
        scaler.fit(X)
        X = scaler.transform(X)
        new = scaler.transform(new)

    folds = list(KFold(5, shuffle=True, random_state=seed).split(y))
    if len(y) > LARGE:
        folds = folds[:1]
    held_y = y[np.concatenate([fold for _, fold in folds])]
    fit = PEERS[model]

    def trial(options: dict[str, Any]) -> Trial:
        held = np.vstack([fit(X[rest], y[rest], X[fold], seed, **options) for rest, fold in folds])
        if model != "svm":
            return Trial(options, held)
        calibrate = _platt(held_y, held)
        return Trial(options, calibrate(held), calibrate)

    with warnings.catch_warnings(action="ignore"):
        best = best_trial([trial(options) for options in _grid(model, words)], held_y)
        proba = fit(X, y, new, seed, **best.options)
        if best.calibrate is not None:
            proba = best.calibrate(proba)
    seconds = time.process_time() - started  # with the tuning
    return score_test(data, proba, held_y, best.held_proba) | {"cpu_s": seconds}


def _platt(y: np.ndarray, squashed: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Margins to probabilities: one slope for all labels, and an offset for each."""

    def design(scores: np.ndarray) -> Any:
        labels = sparse.vstack([sparse.eye(y.shape[1], format="csr")] * len(scores))
        return sparse.hstack([special.logit(scores).reshape(-1, 1), labels], format="csr")

    model = LogisticRegression(max_iter=500).fit(design(squashed), y.ravel())
    return lambda scores: model.predict_proba(design(scores))[:, 1].reshape(scores.shape)
