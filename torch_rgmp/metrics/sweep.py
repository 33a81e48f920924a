"""The five decision metrics at many thresholds at once, accumulated over batches of rows."""

import numpy as np
from scipy import sparse

from torch_rgmp._utils.labels import split_missing
from torch_rgmp._utils.sparse_rows import rows_of_values, values_in
from torch_rgmp._utils.typing import Matrix

METRICS = ("example_f1", "micro_f1", "macro_f1", "hamming_accuracy", "subset_accuracy")
THRESHOLDS = np.concatenate([[0.001, 0.002, 0.005], np.arange(1, 100) / 100]).astype(np.float32)


def f1(hits: np.ndarray, sizes: np.ndarray, zero_division: float = 0) -> np.ndarray:
    """F1 from true positives, and the number predicted plus the number true."""
    undefined = np.full(np.shape(sizes), float(zero_division))
    return np.divide(2 * hits, sizes, out=undefined, where=sizes > 0)


def cells_reaching(y: Matrix, scores: Matrix, least: float) -> tuple[np.ndarray, ...]:
    """The row, label, score and truth of each observed cell that scores at least `least` > 0."""
    if isinstance(scores, np.ndarray):
        row, label = np.nonzero(scores >= least)
        score = scores[row, label]
    else:
        reaches = scores.data >= least
        row = rows_of_values(scores)[reaches]
        label = scores.indices[reaches].astype(np.int64)
        score = scores.data[reaches]
    truth = values_in(y, row, label)
    is_observed = ~np.isnan(truth)
    return row[is_observed], label[is_observed], score[is_observed], truth[is_observed] == 1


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
        self.thresholds = thresholds
        self.zero_division = zero_division
        self.hits = np.zeros((num_labels, len(thresholds)))
        self.predicted = np.zeros((num_labels, len(thresholds)))
        self.positives = np.zeros(num_labels)
        self.observed = np.zeros(num_labels)
        self._row_f1 = np.zeros(len(thresholds))
        self._exact = np.zeros(len(thresholds))
        self._rows = 0.0

    def update(self, y: Matrix, scores: Matrix, weight: np.ndarray | None = None) -> None:
        """Add `y [B, L]` and `scores [B, L]`, each dense or CSR, with optional row weights."""
        num_rows, num_labels = y.shape
        present, missing = split_missing(sparse.csr_array(y))
        if weight is None:
            weight = np.ones(num_rows)
        weight = weight * (missing.sum(1) < num_labels)
        row, label, score, is_hit = cells_reaching(y, scores, self.thresholds[0])
        level = np.searchsorted(self.thresholds, score, side="right") - 1

        row_hits = self._at_least(level, is_hit, row, num_rows)
        row_predicted = self._at_least(level, np.ones(len(row)), row, num_rows)
        row_sizes = row_predicted + present.sum(1)[:, None]
        # Summed in the order of the product beside it, a label that is always missing gives 0.
        all_weight = weight.cumsum()[-1:].sum()
        self.add(
            self._at_least(level, weight[row] * is_hit, label, num_labels),
            self._at_least(level, weight[row], label, num_labels),
            weight @ present,
            all_weight - weight @ missing,
            np.einsum("b,bt->t", weight, f1(row_hits, row_sizes, self.zero_division)),
            np.einsum("b,bt->t", weight, 2 * row_hits == row_sizes),
            weight.sum(),
        )

    def _at_least(
        self, level: np.ndarray, amount: np.ndarray, owner: np.ndarray, num_owners: int
    ) -> np.ndarray:
        """`[owners, T]`: the `amount` of each row's or label's cells that reach each threshold."""
        size = len(self.thresholds)
        by_level = np.bincount(owner * size + level, amount, num_owners * size)
        return by_level.reshape(num_owners, size)[:, ::-1].cumsum(1)[:, ::-1]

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
        hits = self.hits.sum(0)
        sizes = self.predicted.sum(0) + self.positives.sum()
        return {
            "example_f1": self._row_f1 / self._rows,
            "micro_f1": f1(hits, sizes, self.zero_division),
            "macro_f1": self.label_f1()[self.observed > 0].mean(0),
            "hamming_accuracy": 1 - (sizes - 2 * hits) / self.observed.sum(),
            "subset_accuracy": self._exact / self._rows,
        }
