"""Confidence intervals for scores on the same rows, and for their differences."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse, stats

from torch_rgmp.metrics import scores

_GROUPS = 40

Estimates = dict[str, dict[str, float]]  # by metric: `value`, `low` and `high`


class PairedScores:
    """95% intervals by the delete-a-group jackknife, which leaves out the same rows for all models.

    Unlike a bootstrap, it hardly ever loses every row of a rare label, which would bias macro-F1.

    Args:
        true: `[n, L]` labels, with the rows in a random order.
        decisions: Each model's `[n, L]` decisions for each metric.
    """

    def __init__(
        self, true: sparse.csr_array, decisions: Mapping[str, Mapping[str, sparse.csr_array]]
    ) -> None:
        groups = min(_GROUPS, true.shape[0])
        group = np.arange(true.shape[0]) % groups
        kept = [group != left_out for left_out in range(-1, groups)]  # the first keeps every row
        self._values = {
            model: {
                metric: np.array([getattr(scores, metric)(true, d, sample_weight=w) for w in kept])
                for metric, d in own.items()
            }
            for model, own in decisions.items()
        }

    def score(self, model: str) -> Estimates:
        """A model's scores."""
        return {metric: _estimate(values, 0) for metric, values in self._values[model].items()}

    def gain(self, model: str, other: str) -> Estimates:
        """How much higher `model` scores than `other`."""
        ours, theirs = self._values[model], self._values[other]
        return {metric: _estimate(ours[metric] - theirs[metric], -1) for metric in ours}


def _estimate(values: np.ndarray, least: float) -> dict[str, float]:
    value, replicates = float(values[0]), values[1:]
    freedom = len(replicates) - 1
    margin = float(stats.t.ppf(0.975, freedom) * np.sqrt(freedom * replicates.var()))
    return {"value": value, "low": max(value - margin, least), "high": min(value + margin, 1.0)}
