"""95% intervals by the delete-a-group jackknife, which leaves out the same rows for all models.

Unlike a bootstrap, it hardly ever loses every row of a rare label, which would bias macro-F1.
"""

from collections.abc import Mapping

import numpy as np
from scipy import sparse, stats

from torch_rgmp.metrics import METRICS, scores

Estimate = dict[str, float]  # `value`, `low` and `high`
Estimates = dict[str, dict[str, Estimate]]  # by model, or by pair of models; and then by metric
Decisions = Mapping[str, sparse.csr_array]  # `[n, L]` of 0 and 1, for each of `METRICS`

_GROUPS = 40  # Student's t is then within about 3% of the normal quantile


def paired_estimates(
    true: sparse.csr_array, decided: Mapping[str, Decisions], favourite: str
) -> tuple[Estimates, Estimates]:
    """Each model's scores, and the gains of one of them over each of the others.

    Args:
        true: `[n, L]` labels, in a random order in which copies stand side by side.
        decided: Each model's decisions, by its name.
        favourite: The name of the model whose gains are wanted. They are named `a_minus_b`.
    """
    results: Estimates = {model: {} for model in decided}
    rivals = [model for model in reversed(list(decided)) if model != favourite]
    gains: Estimates = {f"{favourite}_minus_{rival}": {} for rival in rivals}
    for metric in METRICS:
        values = {model: replicates(metric, true, decided[model][metric]) for model in decided}
        for model in decided:
            results[model][metric] = estimate(values[model], least=0)
        for rival in rivals:
            difference = values[favourite] - values[rival]
            gains[f"{favourite}_minus_{rival}"][metric] = estimate(difference, least=-1)
    return results, gains


def replicates(metric: str, true: sparse.csr_array, decided: sparse.csr_array) -> np.ndarray:
    """The metric on all rows, and then without each group of neighbouring rows."""
    num_rows = true.shape[0]
    num_groups = min(_GROUPS, num_rows)
    group = np.arange(num_rows) * num_groups // num_rows
    samples = [np.ones(num_rows, bool), *(group != left_out for left_out in range(num_groups))]
    measure = getattr(scores, metric)
    return np.array([measure(true, decided, sample_weight=is_kept) for is_kept in samples])


def estimate(values: np.ndarray, least: float) -> Estimate:
    """The estimate from `replicates`, or from the difference of two, which is `least` or more."""
    value = float(values[0])
    freedom = len(values) - 2
    margin = float(stats.t.ppf(0.975, freedom) * np.sqrt(freedom * values[1:].var()))
    return {"value": value, "low": max(value - margin, least), "high": min(value + margin, 1.0)}
