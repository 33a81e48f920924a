"""Scorers for scikit-learn's model selection that take every form of `y` that `fit` takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator

from torch_rgmp._utils.labels import aligned_labels, widened, widened_scores
from torch_rgmp._utils.sparse_rows import as_matrix
from torch_rgmp._utils.typing import Labels, Rows
from torch_rgmp.metrics import scores
from torch_rgmp.metrics.ranking import ranking_metric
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
        is_ours = names is not None and hasattr(estimator, "predict_top_k")  # and in no pipeline
        if self.metric not in METRICS:
            if is_ours:
                proba = estimator.predict_proba(X, sparse=None)
            else:
                proba = as_matrix(estimator.predict_proba(X))
            return ranking_metric(self.metric)(true, widened_scores(proba, true.shape[1]))
        if is_ours:
            predicted = estimator.predict(X, metric=self.metric, sparse=True)
        else:
            predicted = estimator.predict(X)
        return getattr(scores, self.metric)(true, widened(predicted, true.shape[1]))


def make_scorer(metric: str = "example_f1") -> Callable[[BaseEstimator, Rows, Labels], float]:
    """A `scoring=` callable that honours missing labels, sparse `y` and lists of tags.

    A bare classifier of ours decides with its rule for `metric`; inside a pipeline it decides with
    the rule for its own `metric` parameter. A tag that training never saw counts as missed.

    Args:
        metric: One of `METRICS`; `"roc_auc"` or `"average_precision"`, also with `micro_` in front;
            or `"precision_at_K"`, `"recall_at_K"` or `"ndcg_at_K"` for a whole number K.
    """
    if metric not in METRICS:
        ranking_metric(metric, others=METRICS)
    return _Scorer(metric)
