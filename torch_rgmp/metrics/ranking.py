"""Metrics of the order that scores give, with no threshold."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from torch_rgmp._utils.checks import check_choice, check_count
from torch_rgmp._utils.labels import label_matrix, split_missing
from torch_rgmp._utils.sparse_rows import rows_of_values, to_lists, values_in, with_values
from torch_rgmp._utils.typing import Labels, Matrix, Numbers
from torch_rgmp.metrics._pairing import Cells, scored_cells, with_scores

# Jain, Prabhu and Varma (2016) fitted these to how often a relevant label is really given.
_PROPENSITY_A = 0.55
_PROPENSITY_B = 1.5


def top_labels(scores: Matrix, k: int) -> np.ndarray:
    """The columns of each row's `k` highest scores, best first. Unstored ones come last."""
    if not isinstance(scores, np.ndarray):
        return _top_of_sparse(scores, k)
    if k >= scores.shape[1] // 8:
        return np.argsort(-scores, axis=1, kind="stable")[:, :k]
    best = np.sort(np.argpartition(-scores, k - 1, axis=1)[:, :k], axis=1)
    order = np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable")
    return np.take_along_axis(best, order, 1)


def _top_of_sparse(scores: sparse.csr_array, k: int) -> np.ndarray:
    labels, listed = to_lists(scores, padding=-np.inf)
    best = np.full((len(labels), k), -1)
    best[:, : labels.shape[1]] = np.take_along_axis(labels, top_labels(listed, k), 1)
    for row in np.flatnonzero(best[:, -1] < 0):
        is_open = best[row] < 0
        best[row, is_open] = np.setdiff1d(np.arange(k), best[row])[: is_open.sum()]
    return best


def likeliest_first(chosen: Matrix, proba: Matrix) -> list[np.ndarray]:
    """The columns that are `chosen` in each row, the most probable first."""
    row, label = chosen.nonzero()
    order = np.lexsort((label, -values_in(proba, row, label), row))
    starts = np.searchsorted(row, np.arange(chosen.shape[0] + 1))
    ordered = label[order]
    return [ordered[start:stop] for start, stop in pairwise(starts)]


def _row_mean(
    y_true: Labels, scores: Numbers, k: int, measure: Callable[[Cells, np.ndarray], np.ndarray]
) -> float:
    """The mean over rows of `measure(cells, places of the k best)`. Missing labels rank last."""
    check_count("k", k)
    total = 0.0
    num_rows = 0
    for cells in scored_cells(y_true, scores):
        ranked = np.where(np.isnan(cells.y), -np.inf, np.nan_to_num(cells.scores))
        total += measure(cells._replace(scores=ranked), top_labels(ranked, k)).sum()
        num_rows += int(np.count_nonzero(cells.num_observed()))
    return float(total / num_rows)


def _hits(cells: Cells, best: np.ndarray) -> np.ndarray:
    return np.take_along_axis(cells.y == 1, best, 1).sum(1)


def precision_at_k(y_true: Labels, scores: Numbers, k: int = 1) -> float:
    """The share of each row's `k` best-scored observed labels that are true."""
    return _row_mean(y_true, scores, k, lambda cells, best: _hits(cells, best) / k)


def recall_at_k(y_true: Labels, scores: Numbers, k: int = 1) -> float:
    """The share of each row's true labels that are among its `k` best; 0 for a row with none."""

    def recall(cells: Cells, best: np.ndarray) -> np.ndarray:
        return _hits(cells, best) / cells.num_true().clip(min=1)

    return _row_mean(y_true, scores, k, recall)


def ndcg_at_k(y_true: Labels, scores: Numbers, k: int = 1) -> float:
    """Normalised discounted cumulative gain over each row's `k` best labels.

    As in scikit-learn, tied labels share their gains, and a row with no true label counts as 0.
    """

    def normalised_gain(cells: Cells, best: np.ndarray) -> np.ndarray:
        discounts = 1 / np.log2(np.arange(min(k, cells.true.shape[1])) + 2)
        gain = np.zeros(len(best))
        for rank, score in enumerate(np.take_along_axis(cells.scores, best, 1).T):
            is_tied = cells.scores == score[:, None]
            gain += discounts[rank] * (is_tied & (cells.y == 1)).sum(1) / is_tied.sum(1)
        best_gain = discounts.cumsum()[cells.num_true().clip(1, len(discounts)) - 1]
        return gain / best_gain

    return _row_mean(y_true, scores, k, normalised_gain)


def propensity_scored_precision_at_k(
    y_true: Labels, scores: Numbers, k: int = 1, *, y_train: Labels
) -> float:
    """Precision at `k` in which a rare label counts for more, as a share of the best possible.

    People leave out rare labels more often, so each is weighed by the inverse of its chance to be
    given, which Jain, Prabhu and Varma (2016) estimate from its count in the training rows.

    Args:
        y_true: The true labels, as a matrix.
        scores: `[n, L]`.
        k: How many of each row's best labels count.
        y_train: The training rows' labels, with the same columns.

    Examples:
        >>> y_train = [[1, 0]] * 99 + [[0, 1]]
        >>> round(propensity_scored_precision_at_k([[1, 1]], [[0.9, 0.8]], y_train=y_train), 2)
        0.32
    """
    true, values = with_scores(y_true, scores)
    training, names = label_matrix(y_train, what="y_train")
    if names != label_matrix(y_true)[1] or training.shape[1] != true.shape[1]:
        raise ValueError("y_train must have the same columns as y_true, in the same order")
    label_rows = split_missing(training)[0].sum(0)
    scale = max(0, np.log(training.shape[0]) - 1) * (_PROPENSITY_B + 1) ** _PROPENSITY_A
    worth = 1 + scale * (label_rows + _PROPENSITY_B) ** -_PROPENSITY_A

    def worth_found(cells: Cells, best: np.ndarray) -> np.ndarray:
        return np.take_along_axis((cells.y == 1) * worth[cells.labels], best, 1).sum(1)

    ideal_scores = with_values(true, np.nan_to_num(true.data) * worth[true.indices])
    possible = _row_mean(true, ideal_scores, k, worth_found)
    return _row_mean(true, values, k, worth_found) / possible if possible else 0.0


class _Classes(NamedTuple):
    """The sorted scores of true and of false cells. A true one without a score has -inf."""

    true: np.ndarray
    false: np.ndarray
    unscored_false: int = 0  # they rank below all others

    def false_below(self, side: Any) -> np.ndarray:
        """For each true cell, how many false ones score lower; on the "right" side, or equal."""
        is_above_unscored = (self.true > -np.inf) | (side == "right")
        return (
            np.searchsorted(self.false, self.true, side) + self.unscored_false * is_above_unscored
        )

    @property
    def num_false(self) -> int:
        return len(self.false) + self.unscored_false


def _by_class(y_true: Labels, scores: Numbers, average: str) -> Iterator[_Classes]:
    """The cells of each label that is ever observed; or with "micro", all cells at once."""
    is_micro = check_choice("average", average, ("macro", "micro")) == "micro"
    true, values = with_scores(y_true, scores)
    if isinstance(values, np.ndarray):
        found = _of_dense(true, values, is_micro)
    else:
        found = _of_sparse(true, values, is_micro)
    return (classes for classes in found if len(classes.true) or classes.num_false)


def _of_dense(true: sparse.csr_array, values: np.ndarray, is_micro: bool) -> Iterator[_Classes]:
    def split(scores: np.ndarray, stored: Any, truth: np.ndarray) -> _Classes:
        is_false = np.ones(scores.shape, bool)
        is_false[stored] = False
        return _Classes(np.sort(scores[stored][truth == 1]), np.sort(scores[is_false]))

    if is_micro:
        yield split(values, true.tocoo().coords, true.data)
        return
    by_label = true.tocsc()
    for label, (start, stop) in enumerate(pairwise(by_label.indptr)):
        yield split(values[:, label], by_label.indices[start:stop], by_label.data[start:stop])


def _of_sparse(
    true: sparse.csr_array, values: sparse.csr_array, is_micro: bool
) -> Iterator[_Classes]:
    def split(scores: np.ndarray, truth: np.ndarray, num_true: int, num_false: int) -> _Classes:
        unscored_true = np.full(num_true - np.count_nonzero(truth == 1), -np.inf)
        false = np.sort(scores[truth == 0])
        return _Classes(
            np.concatenate([unscored_true, np.sort(scores[truth == 1])]),
            false,
            num_false - len(false),
        )

    truth = values_in(true, rows_of_values(values), values.indices)
    num_true = np.bincount(true.indices[true.data == 1], minlength=true.shape[1])
    num_false = true.shape[0] - np.bincount(true.indices, minlength=true.shape[1])
    if is_micro:
        yield split(values.data, truth, num_true.sum(), num_false.sum())
        return
    order = np.argsort(values.indices, kind="stable")
    starts = np.searchsorted(values.indices[order], np.arange(true.shape[1] + 1))
    for label, (start, stop) in enumerate(pairwise(starts)):
        cells = order[start:stop]
        yield split(values.data[cells], truth[cells], num_true[label], num_false[label])


def roc_auc(y_true: Labels, scores: Numbers, *, average: str = "macro") -> float:
    """The chance that a true cell outscores a false one: within each label, or `"micro"` over all.

    A label that is always or never true is left out. If that leaves none, the result is NaN.
    """
    found = []
    for classes in _by_class(y_true, scores, average):
        if len(classes.true) and classes.num_false:
            twice_beaten = classes.false_below("left") + classes.false_below("right")
            found.append(twice_beaten.mean() / (2 * classes.num_false))
    return float(np.mean(found)) if found else float("nan")


def average_precision(y_true: Labels, scores: Numbers, *, average: str = "macro") -> float:
    """The mean precision at each true cell's score: within each label, or `"micro"` over all.

    As in scikit-learn, a label that is observed but never true counts as 0.
    """
    found = []
    for classes in _by_class(y_true, scores, average):
        hits = len(classes.true) - np.searchsorted(classes.true, classes.true)
        misses = classes.num_false - classes.false_below("left")
        found.append((hits / (hits + misses)).sum() / max(1, len(classes.true)))
    return float(np.mean(found))


OVERALL: dict[str, Callable[..., float]] = {
    "roc_auc": roc_auc,
    "average_precision": average_precision,
    "micro_roc_auc": partial(roc_auc, average="micro"),
    "micro_average_precision": partial(average_precision, average="micro"),
}
AT_K = {"precision": precision_at_k, "recall": recall_at_k, "ndcg": ndcg_at_k}


def ranking_metric(
    name: Any, what: str = "metric", others: Sequence[str] = ()
) -> Callable[..., float]:
    """The function of `(y_true, scores)` with this name. An error also lists `others`."""
    if isinstance(name, str):
        at_k = re.fullmatch(r"([a-z]+)_at_([1-9]\d*)", name)
        if at_k and at_k[1] in AT_K:
            return partial(AT_K[at_k[1]], k=int(at_k[2]))
        if name in OVERALL:
            return OVERALL[name]
    names = [*others, *OVERALL, *(f"{kind}_at_K" for kind in AT_K)]
    raise ValueError(f"{what} must be one of {', '.join(map(repr, names))}; got {name!r}")
