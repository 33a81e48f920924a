"""Scorers for scikit-learn's model selection that take every form of `y` that `fit` takes."""

import re
from dataclasses import dataclass
from typing import Any

from torch_rgmp._checks import check_choice
from torch_rgmp._labels import aligned_labels, widened
from torch_rgmp.metrics import scores
from torch_rgmp.metrics.sweep import METRICS


def _label_names(estimator: Any) -> Any:
    if hasattr(estimator, "steps"):
        return _label_names(estimator.steps[-1][1])
    if hasattr(estimator, "best_estimator_"):
        return _label_names(estimator.best_estimator_)
    return getattr(estimator, "label_names_", None)


@dataclass(frozen=True)
class _Scorer:
    metric: str

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        names = _label_names(estimator)
        true = aligned_labels(y, names)
        if self.metric not in METRICS:
            proba = widened(estimator.predict_proba(X), true.shape[1]).toarray()
            return scores.precision_at_k(true, proba, int(self.metric.rpartition("_")[2]))
        direct = names is not None and hasattr(estimator, "predict_top_k")
        predicted = estimator.predict(X, metric=self.metric) if direct else estimator.predict(X)
        return getattr(scores, self.metric)(true, widened(predicted, true.shape[1]))


def make_scorer(metric: str = "example_f1") -> Any:
    """A `scoring=` callable that honours missing labels, sparse `y` and lists of tags.

    A bare classifier of ours decides with its rule for `metric`; inside a pipeline it decides with
    the rule for its own `metric` parameter. A tag that training never saw counts as missed.

    Args:
        metric: One of `METRICS`, or `"precision_at_K"` for a whole number K.
    """
    if not re.fullmatch(r"precision_at_[1-9]\d*", metric):
        check_choice("metric", metric, METRICS)
    return _Scorer(metric)
