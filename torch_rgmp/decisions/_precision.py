"""The thresholds at which a stated share of the predicted labels is right."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from torch_rgmp._utils.checks import check_number
from torch_rgmp._utils.messages import argument
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.metrics.sweep import cells_reaching

# Even steps of the logit, so that they are fine near 1, where high precisions are decided.
_THRESHOLDS = np.unique(special.expit(np.arange(-5, 13, 0.05)).round(6))
_LEVELS = np.append(np.arange(1, 100) / 100, [0.995, 0.999])  # one between them is rounded up
_CONFIDENCE = 0.9  # that the precision on new rows is at least the stated one
# With fewer held-out positives a label cannot vouch for itself: 0.9 takes 22 hits and no miss.
_ENOUGH = 30

Steps = list[list[float]]  # each threshold that is in use, after the most that it promises


class _Cells(NamedTuple):
    """Held-out cells: the last threshold that each reaches, and its truth, weight and group."""

    level: np.ndarray
    is_true: np.ndarray
    weight: np.ndarray
    group: np.ndarray

    def subset(self, chosen: np.ndarray) -> "_Cells":
        return _Cells(*(field[chosen] for field in self))


@dataclass(frozen=True)
class PrecisionRules:
    """For each precision, the lowest threshold at which held-out rows vouch for it.

    Attributes:
        overall: For all labels together.
        common: For each label that has enough examples, by its index as text.
        rare: For the other labels together.
    """

    overall: Steps
    common: dict[str, Steps]
    rare: Steps

    @classmethod
    def fit(cls, y: Matrix, proba: Matrix, weight: np.ndarray, groups: np.ndarray) -> Self:
        """From the labels, probabilities, weights and group numbers of held-out rows."""
        thresholds = _THRESHOLDS.astype(np.float32)
        row, label, score, is_true = cells_reaching(y, proba, thresholds[0])
        level = np.searchsorted(thresholds, score, "right") - 1
        cells = _Cells(level, is_true, weight[row], groups[row])

        is_common = (y == 1).sum(0) >= _ENOUGH
        by_label = np.argsort(label, kind="stable")
        starts = np.searchsorted(label[by_label], np.arange(y.shape[1] + 1))
        of_common = {}
        for common in np.flatnonzero(is_common):
            places = by_label[starts[common] : starts[common + 1]]
            of_common[str(common)] = _steps(cells.subset(places))
        return cls(_steps(cells), of_common, _steps(cells.subset(~is_common[label])))

    def thresholds(self, precision: float, num_labels: int, per_label: bool) -> np.ndarray:
        """`[L]`; infinite where the precision is out of reach, with a warning if everywhere."""
        check_number("min_precision", precision, below=1)
        if per_label:
            shared = self.rare
            of_labels = self.common
        else:
            shared = self.overall
            of_labels = {}
        found = np.full(num_labels, _threshold(shared, precision), np.float32)
        for label, steps in of_labels.items():
            found[int(label)] = _threshold(steps, precision)
        if np.isinf(found).all():
            promises = [steps[-1][0] for steps in (shared, *of_labels.values()) if steps]
            warnings.warn(
                f"no label is predicted at {argument('min_precision')} {precision:g}: the held-out "
                f"rows vouch for a precision of at most {max(promises, default=0):g}",
                stacklevel=2,
            )
        return found

    def state(self) -> dict[str, Any]:
        """The thresholds in JSON's types. Model files have `common` under the key "own"."""
        return {"overall": self.overall, "own": self.common, "rare": self.rare}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The inverse of `state`."""
        return cls(state["overall"], state["own"], state["rare"])


def _threshold(steps: Steps, precision: float) -> float:
    return next((threshold for promised, threshold in steps if promised >= precision), np.inf)


def _steps(cells: _Cells) -> Steps:
    bounds, hits = _lower_bounds(cells)
    # Below one half, a lower threshold that finds nothing more would only add wrong labels.
    is_idle = (_THRESHOLDS < 0.5) & (np.diff(hits, append=0) == 0)
    reached = np.maximum.accumulate(np.where(is_idle, 0, bounds))
    promises = {}
    for precision, first in zip(_LEVELS, np.searchsorted(reached, _LEVELS), strict=True):
        if first < len(reached):
            promises[first] = float(precision)
    return [[promised, float(_THRESHOLDS[first])] for first, promised in promises.items()]


def _lower_bounds(cells: _Cells) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's bound on the precision at each threshold, and the hits there.

    The labels of a row, or of a group of rows, tend to be right or wrong together, so the sample
    counts for less than its size, by the ratio of the variance between groups to that of
    independent cells.
    """
    cells = cells.subset(np.lexsort((-cells.level, cells.group)))
    # As the threshold falls past a cell, its group's hits and given labels go from `before` to
    # `after`.
    added = np.stack([cells.weight * cells.is_true, cells.weight])
    before = added.cumsum(1) - added
    before -= before[:, np.searchsorted(cells.group, cells.group)]
    after = before + added

    def summed(amounts: np.ndarray) -> np.ndarray:
        """Over the cells that reach each threshold."""
        return np.bincount(cells.level, amounts, len(_THRESHOLDS))[::-1].cumsum()[::-1]

    def summed_product(first: int, second: int) -> np.ndarray:
        """Of two counts of each group."""
        return summed(after[first] * after[second] - before[first] * before[second])

    hits = summed(added[0])
    given = summed(added[1])
    hits_hits = summed_product(0, 0)
    hits_given = summed_product(0, 1)
    given_given = summed_product(1, 1)
    with np.errstate(all="ignore"):
        precision = np.minimum(hits / given, 1)
        between_rows = hits_hits - 2 * precision * hits_given + precision**2 * given_given
        inflation = between_rows / (given * precision * (1 - precision))
        # With no miss there is no variance to compare, so each group counts once.
        inflation = np.where(precision < 1 - 1e-9, inflation, given_given / given)
        count = given / np.fmax(inflation, 1)
        bounds = special.betaincinv(precision * count, (1 - precision) * count + 1, 1 - _CONFIDENCE)
    return np.nan_to_num(bounds), hits
