"""Multi-label metrics.

`y_true` may be dense or sparse, and NaN in it is a missing label, which every metric leaves out.
So are rows and labels with nothing observed. Where F1 is 0 / 0 (nothing true and nothing
predicted) it counts as `zero_division`, by default 0, which never flatters.
"""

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
    precision_at_k,
    subset_accuracy,
)
from torch_rgmp.metrics.sweep import METRICS

__all__ = [
    "METRICS",
    "calibration_error",
    "evaluate",
    "example_f1",
    "hamming_accuracy",
    "log_loss",
    "macro_f1",
    "make_scorer",
    "micro_f1",
    "per_label",
    "precision_at_k",
    "subset_accuracy",
]
