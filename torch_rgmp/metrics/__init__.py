"""Multi-label metrics.

`y_true` may be dense or sparse, and NaN in it is a missing label, which every metric leaves out.
So are rows and labels with nothing observed. Where F1 is 0 / 0 (nothing true and nothing
predicted) it counts as `zero_division`, by default 0, which never flatters. Where both sides
have label names, as frames and lists of tags do, labels are matched by name.

Scores may be sparse. A label with no stored score then has the probability 0, and ranks last.
"""

from torch_rgmp.metrics._mistakes import confused_labels, worst_rows
from torch_rgmp.metrics.ranking import (
    average_precision,
    ndcg_at_k,
    precision_at_k,
    propensity_scored_precision_at_k,
    recall_at_k,
    roc_auc,
)
from torch_rgmp.metrics.scorers import make_scorer
from torch_rgmp.metrics.scores import (
    calibration_error,
    evaluate,
    example_f1,
    hamming_accuracy,
    log_loss,
    macro_f1,
    micro_f1,
    per_label,
    subset_accuracy,
)
from torch_rgmp.metrics.sweep import METRICS

__all__ = [
    "METRICS",
    "average_precision",
    "calibration_error",
    "confused_labels",
    "evaluate",
    "example_f1",
    "hamming_accuracy",
    "log_loss",
    "macro_f1",
    "make_scorer",
    "micro_f1",
    "ndcg_at_k",
    "per_label",
    "precision_at_k",
    "propensity_scored_precision_at_k",
    "recall_at_k",
    "roc_auc",
    "subset_accuracy",
    "worst_rows",
]
