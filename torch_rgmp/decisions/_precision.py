"""The thresholds at which a stated share of the predicted labels is right."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from torch_rgmp._utils.checks import check_number
from torch_rgmp._utils.messages import argument

# Even steps of the logit, so that they are fine near 1, where high precisions are decided.
_THRESHOLDS = np.unique(special.expit(np.arange(-5, 13, 0.05)).round(6))
_LEVELS = np.append(np.arange(1, 100) / 100, [0.995, 0.999])  # one between them is rounded up
_CONFIDENCE = 0.9  # that the precision on new rows is at least the stated one
# With fewer held-out positives a label cannot vouch for itself: 0.9 takes 22 hits and no miss.
_ENOUGH = 30

Steps = list[list[float]]  # each threshold that is in use, after the most that it promises


@dataclass(frozen=True)
class PrecisionRules:
    """For each precision, the lowest threshold at which held-out rows vouch for it.

    Attributes:
        overall: For all labels together.
        own: For each label that has enough examples, by its index as text.
        rare: For the other labels together.
    """

    overall: Steps
    own: dict[str, Steps]
    rare: Steps

    @classmethod
    def fit(cls, y: np.ndarray, proba: np.ndarray, weight: np.ndarray, groups: np.ndarray) -> Self:
        """From the dense labels, probabilities, weights and group numbers of held-out rows."""
        level = np.searchsorted(_THRESHOLDS.astype(np.float32), proba, "right").astype(np.int16)
        level[np.isnan(y)] = 0
        true = y == 1
        common = true.sum(0) >= _ENOUGH

        def steps(labels: Any) -> Steps:
            return _steps(*_lower_bounds(level[:, labels], true[:, labels], weight, groups))

        own = {str(label): steps([label]) for label in np.flatnonzero(common)}
        return cls(steps(slice(None)), own, steps(~common))

    def thresholds(self, precision: float, num_labels: int, per_label: bool) -> np.ndarray:
        """`[L]`; infinite where the precision is out of reach, with a warning if everywhere."""
        check_number("min_precision", precision, below=1)
        shared, own = (self.rare, self.own) if per_label else (self.overall, {})
        found = np.full(num_labels, _threshold(shared, precision), np.float32)
        for label, steps in own.items():
            found[int(label)] = _threshold(steps, precision)
        if np.isinf(found).all():
            most = max((steps[-1][0] for steps in (shared, *own.values()) if steps), default=0)
            warnings.warn(
                f"no label is predicted at {argument('min_precision')} {precision:g}: the held-out "
                f"rows vouch for a precision of at most {most:g}",
                stacklevel=2,
            )
        return found


def _threshold(steps: Steps, precision: float) -> float:
    return next((threshold for promised, threshold in steps if promised >= precision), np.inf)


def _steps(bounds: np.ndarray, hits: np.ndarray) -> Steps:
    # Below one half, a lower threshold that finds nothing more would only add wrong labels.
    idle = (_THRESHOLDS < 0.5) & (np.diff(hits, append=0) == 0)
    reached = np.maximum.accumulate(np.where(idle, 0, bounds))
    first = np.searchsorted(reached, _LEVELS)
    promises = {i: float(p) for i, p in zip(first, _LEVELS, strict=True) if i < len(reached)}
    return [[promised, float(_THRESHOLDS[i])] for i, promised in promises.items()]


def _lower_bounds(
    level: np.ndarray, true: np.ndarray, weight: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's bound on the precision at each threshold, and the hits there.

    `level [n, L]` is the number of thresholds that each cell reaches. The labels of a row, or of
    a group of rows, tend to be right or wrong together, so the sample counts for less than its
    size, by the ratio of the variance between groups to that of independent cells.
    """
    row, label = np.nonzero(level)
    order = np.lexsort((-level[row, label], groups[row]))
    row, label = row[order], label[order]
    # As the threshold falls past a cell, its group's counts go from `before` to `after`.
    own = np.stack([weight[row] * true[row, label], weight[row]])
    before = own.cumsum(1) - own
    before -= before[:, np.searchsorted(groups[row], groups[row])]
    after = before + own
    products = [after[a] * after[b] - before[a] * before[b] for a, b in ((0, 0), (0, 1), (1, 1))]
    hits, given, hits_hits, hits_given, given_given = (
        np.bincount(level[row, label] - 1, step, len(_THRESHOLDS))[::-1].cumsum()[::-1]
        for step in (*own, *products)
    )
    with np.errstate(all="ignore"):
        precision = np.minimum(hits / given, 1)
        between_rows = hits_hits - 2 * precision * hits_given + precision**2 * given_given
        inflation = between_rows / (given * precision * (1 - precision))
        # With no miss there is no variance to compare, so each group counts once.
        inflation = np.where(precision < 1 - 1e-9, inflation, given_given / given)
        count = given / np.fmax(inflation, 1)
        bounds = special.betaincinv(precision * count, (1 - precision) * count + 1, 1 - _CONFIDENCE)
    return np.nan_to_num(bounds), hits
