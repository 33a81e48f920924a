"""The linear model that `compare` tests a classifier against."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from torch_rgmp._utils.typing import Rows
from torch_rgmp.estimators import DecisionRules, LaMPClassifier, RGMPClassifier
from torch_rgmp.features import Features, FeatureScaler, row_groups
from torch_rgmp.metrics import scores

_FOLDS = 3
# Rows of words have unit norm, and so need a far weaker penalty than standardised columns.
_FIRST_C_FOR_WORDS = 16
_FIRST_C = 0.25
_STEP = 4.0  # by which the search multiplies or divides C
_MOST_STEPS = 5


class _Trial(NamedTuple):
    """The held-out score of one penalty, and the decision rules that suit it."""

    score: float
    rules: DecisionRules


def _climb(score: Callable[[int], float]) -> int:
    """The number of steps, up from 0 or else down, after which the score stops rising."""
    best = 0
    for step in (1, -1):
        while abs(best + step) <= _MOST_STEPS and score(best + step) > score(best):
            best += step
    return best


class LinearBaseline:
    """A logistic regression per label, with its penalty and decision rules tuned on inner folds.

    Args:
        rival: A classifier fitted on the same rows, whose plain features, metric, kind of decision
            rule and seed the baseline shares.
        X: The training rows.
        y: Their labels, with NaN where missing.
        weight: Their weights.
        groups: Their groups.
    """

    def __init__(
        self,
        rival: RGMPClassifier | LaMPClassifier,
        X: Rows,
        y: sparse.csr_array,
        weight: np.ndarray | None,
        groups: np.ndarray | None = None,
    ) -> None:
        self._features = rival.features_.without_views()
        self._seed = rival.random_state
        if self._features.as_given:  # the rival has the user's own encoder
            self._features = Features.fit(X, None, own_encoder=False)
        together = row_groups(X, y, groups, self._features)
        matrix = self._features.transform(X, "the baseline")
        rows = np.arange(y.shape[0])
        self._scaler = FeatureScaler.fit(matrix, rows)
        X = self._scaler.scaled_rows(matrix, rows)
        weight = np.ones(len(rows)) if weight is None else weight / weight.mean()
        sets = rows if together is None else together
        place_of_set = np.random.default_rng(self._seed).permutation(sets.max() + 1)
        fold_of_row = place_of_set[sets] % _FOLDS

        @cache
        def trial(steps: int) -> _Trial:
            proba = np.empty(y.shape, np.float32)
            for fold in range(_FOLDS):
                is_held = fold_of_row == fold
                self._fit(X[~is_held], y[~is_held], weight[~is_held], steps)
                proba[is_held] = self._proba(X[is_held])
            rules = DecisionRules.fit(y, proba, decision=rival.decision_)
            measure = getattr(scores, rival.metric)
            return _Trial(measure(y, rules.decide(proba, rival.metric)), rules)

        best = _climb(lambda steps: trial(steps).score)
        self._rules = trial(best).rules
        self._fit(X, y, weight, best)

    def predict_proba(self, X: Rows) -> np.ndarray:
        """`[n, L]` probabilities."""
        matrix = self._features.transform(X, "the baseline")
        return self._proba(self._scaler.scaled_rows(matrix, np.arange(matrix.shape[0])))

    def decide(self, proba: np.ndarray, *, metric: str) -> np.ndarray:
        """`[n, L]` of 0 and 1, by the rule for `metric`."""
        return self._rules.decide(proba, metric)

    def _proba(self, X: Any) -> np.ndarray:
        return special.expit(X @ self._slopes + self._bias)

    def _fit(self, X: Any, y: sparse.csr_array, weight: np.ndarray, steps: int) -> None:
        """Fit every label, with `C` this many `steps` from its first value."""
        if self._scaler.words:
            model = LogisticRegression(
                C=_FIRST_C_FOR_WORDS, solver="liblinear", dual=True, tol=1e-2
            )
            parts = (X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32))
            X = sparse.csr_array(parts, X.shape)  # liblinear takes no wider indices
        else:
            model = LogisticRegression(C=_FIRST_C)
        model.set_params(C=model.C * _STEP**steps, max_iter=300, random_state=self._seed)
        self._slopes = np.zeros((X.shape[1], y.shape[1]), np.float32)
        self._bias = np.zeros(y.shape[1], np.float32)
        columns = y.tocsc()
        for label in range(y.shape[1]):
            target = columns[:, [label]].toarray()[:, 0]
            used = ~np.isnan(target) & (weight > 0)
            positives = target[used].sum()
            if positives in (0, used.sum()):
                self._bias[label] = special.logit((positives + 0.5) / (used.sum() + 1))
                continue
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(X if used.all() else X[used], target[used], weight[used])
            self._slopes[:, label] = model.coef_[0]
            self._bias[label] = model.intercept_[0]
