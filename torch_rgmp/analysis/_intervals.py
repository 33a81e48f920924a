"""95% intervals by the delete-a-group jackknife, which leaves out the same rows for all models.

Unlike a bootstrap, it hardly ever loses every row of a rare label, which would bias macro-F1.
"""

import numpy as np
from scipy import sparse, stats

from torch_rgmp.metrics import scores

_GROUPS = 40  # Student's t is then within about 3% of the normal quantile


def replicates(metric: str, true: sparse.csr_array, decided: sparse.csr_array) -> np.ndarray:
    """The metric on all rows, which are in a random order, and then without each group of them."""
    groups = min(_GROUPS, true.shape[0])
    group = np.arange(true.shape[0]) % groups
    kept = [np.ones(len(group), bool), *(group != left_out for left_out in range(groups))]
    return np.array([getattr(scores, metric)(true, decided, sample_weight=rows) for rows in kept])


def estimate(values: np.ndarray, least: float) -> dict[str, float]:
    """The `value`, `low` and `high` of `replicates`, or of the difference of two."""
    value = float(values[0])
    freedom = len(values) - 2
    margin = float(stats.t.ppf(0.975, freedom) * np.sqrt(freedom * values[1:].var()))
    return {"value": value, "low": max(value - margin, least), "high": min(value + margin, 1.0)}
