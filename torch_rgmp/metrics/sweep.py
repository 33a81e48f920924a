"""The five decision metrics at many thresholds at once, accumulated over batches of rows."""

import numpy as np

METRICS = ("example_f1", "micro_f1", "macro_f1", "hamming_accuracy", "subset_accuracy")
THRESHOLDS = np.concatenate([[0.001, 0.002, 0.005], np.arange(1, 100) / 100]).astype(np.float32)


def f1(hits: np.ndarray, sizes: np.ndarray, zero_division: float = 0) -> np.ndarray:
    """F1 from true positives, and the number predicted plus the number true."""
    undefined = np.full(np.shape(sizes), float(zero_division))
    return np.divide(2 * hits, sizes, out=undefined, where=sizes > 0)


class Sweep:
    """Counts for the decisions `score >= threshold`, in memory that does not grow with the rows.

    Attributes:
        hits: `[L, T]` true positives of each label at each threshold.
        predicted: `[L, T]` predicted positives.
        positives: `[L]` true labels.
        observed: `[L]` cells that are not missing.
    """

    def __init__(
        self, num_labels: int, thresholds: np.ndarray = THRESHOLDS, zero_division: float = 0
    ) -> None:
        if zero_division not in (0, 1):
            raise ValueError(f"zero_division must be 0 or 1, got {zero_division!r}")
        self.thresholds, self.zero_division = thresholds, zero_division
        self.hits, self.predicted = np.zeros((2, num_labels, len(thresholds)))
        self.positives, self.observed = np.zeros((2, num_labels))
        self._row_f1, self._exact = np.zeros((2, len(thresholds)))
        self._rows = 0.0

    def update(self, y: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None) -> None:
        """Add dense `y [B, L]` and `scores [B, L]`, with optional row weights."""
        seen, true = ~np.isnan(y), y == 1
        weight = (np.ones(len(y)) if weight is None else weight) * seen.any(1)
        row, label = np.nonzero((scores >= self.thresholds[0]) & seen)
        level = np.searchsorted(self.thresholds, scores[row, label], side="right") - 1
        hit = true[row, label]

        def at_least(group: np.ndarray, groups: int, amount: np.ndarray) -> np.ndarray:
            size = len(self.thresholds)
            counts = np.bincount(group * size + level, amount, groups * size).reshape(groups, size)
            return counts[:, ::-1].cumsum(1)[:, ::-1]

        row_hits = at_least(row, len(y), hit)
        row_sizes = at_least(row, len(y), np.ones(len(row))) + true.sum(1)[:, None]
        self.add(
            at_least(label, y.shape[1], weight[row] * hit),
            at_least(label, y.shape[1], weight[row]),
            np.einsum("b,bl->l", weight, true),
            np.einsum("b,bl->l", weight, seen),
            np.einsum("b,bt->t", weight, f1(row_hits, row_sizes, self.zero_division)),
            np.einsum("b,bt->t", weight, 2 * row_hits == row_sizes),
            weight.sum(),
        )

    def add(self, *counts: np.ndarray) -> None:
        """Add to the four attributes, then to the rows' F1s, exact matches and total weight."""
        totals = self.hits, self.predicted, self.positives, self.observed, self._row_f1, self._exact
        for total, count in zip(totals, counts[:-1], strict=True):
            total += count
        self._rows += float(counts[-1])

    def label_f1(self) -> np.ndarray:
        """`[L, T]`: each label's F1 at each threshold."""
        return f1(self.hits, self.predicted + self.positives[:, None], self.zero_division)

    def curves(self) -> dict[str, np.ndarray]:
        """Each of `METRICS` at each threshold."""
        if self._rows == 0:
            raise ValueError("no label is observed in these rows, so no metric is defined")
        hits, sizes = self.hits.sum(0), self.predicted.sum(0) + self.positives.sum()
        return {
            "example_f1": self._row_f1 / self._rows,
            "micro_f1": f1(hits, sizes, self.zero_division),
            "macro_f1": self.label_f1()[self.observed > 0].mean(0),
            "hamming_accuracy": 1 - (sizes - 2 * hits) / self.observed.sum(),
            "subset_accuracy": self._exact / self._rows,
        }
