"""Metrics of the order that scores give, with no threshold."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from torch_rgmp._utils.checks import check_choice, check_count
from torch_rgmp._utils.typing import Labels, Numbers
from torch_rgmp.metrics._pairing import check_pair, scored_chunks, with_scores


def top_labels(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's `k` highest scores, best first."""
    if k < scores.shape[1] // 8:
        some = np.sort(np.argpartition(-scores, k - 1, axis=1)[:, :k], axis=1)
        order = np.argsort(-np.take_along_axis(scores, some, 1), axis=1, kind="stable")
        return np.take_along_axis(some, order, 1)
    return np.argsort(-scores, axis=1, kind="stable")[:, :k]


def likeliest_first(chosen: np.ndarray, proba: np.ndarray) -> list[np.ndarray]:
    """The columns that are `chosen` in each row, the most probable first."""
    labels = map(np.flatnonzero, chosen)
    return [own[np.argsort(-row[own])] for row, own in zip(proba, labels, strict=True)]


def _row_mean(y_true: Labels, scores: Numbers, k: int, measure: Callable[..., np.ndarray]) -> float:
    """The mean of `measure(true, scores, best)` over rows. Missing labels rank below all others."""
    check_count("k", k)
    total = rows = 0.0
    for y, part in scored_chunks(y_true, scores):
        part = np.where(np.isnan(y), -np.inf, np.nan_to_num(part))
        total += measure(y == 1, part, top_labels(part, k)).sum()
        rows += (~np.isnan(y)).any(1).sum()
    return float(total / rows)


def _hits(true: np.ndarray, best: np.ndarray) -> np.ndarray:
    return np.take_along_axis(true, best, 1).sum(1)


def precision_at_k(y_true: Labels, scores: Numbers, k: int = 1) -> float:
    """The share of each row's `k` best-scored observed labels that are true."""
    return _row_mean(y_true, scores, k, lambda true, _, best: _hits(true, best) / k)


def recall_at_k(y_true: Labels, scores: Numbers, k: int = 1) -> float:
    """The share of each row's true labels that are among its `k` best; 0 for a row with none."""
    return _row_mean(
        y_true, scores, k, lambda true, _, best: _hits(true, best) / true.sum(1).clip(1)
    )


def ndcg_at_k(y_true: Labels, scores: Numbers, k: int = 1) -> float:
    """Normalised discounted cumulative gain over each row's `k` best labels.

    As in scikit-learn, tied labels share their gains, and a row with no true label counts as 0.
    """

    def gain(true: np.ndarray, part: np.ndarray, best: np.ndarray) -> np.ndarray:
        discounts, found = 1 / np.log2(np.arange(best.shape[1]) + 2), np.zeros(len(true))
        for discount, score in zip(discounts, np.take_along_axis(part, best, 1).T, strict=True):
            tied = part == score[:, None]
            found += discount * (tied & true).sum(1) / tied.sum(1)
        return found / discounts.cumsum()[true.sum(1).clip(1, len(discounts)) - 1]

    return _row_mean(y_true, scores, k, gain)


def _by_class(
    y_true: Labels, scores: Numbers, average: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The sorted scores of the true and of the false cells: of each observed label, or of all."""
    micro = check_choice("average", average, ("macro", "micro")) == "micro"
    true, values = with_scores(y_true, scores)
    check_pair(true, values)
    by_label = true.tocsc()
    groups = (
        [(true.tocoo().coords, true.data, values)]
        if micro
        else (
            (by_label.indices[start:end], by_label.data[start:end], column)
            for start, end, column in zip(
                by_label.indptr, by_label.indptr[1:], values.T, strict=False
            )
        )
    )
    for stored, labels, group in groups:
        false = np.ones(group.shape, bool)
        false[stored] = False
        if false.any() or (labels == 1).any():
            yield np.sort(group[stored][labels == 1]), np.sort(group[false])


def roc_auc(y_true: Labels, scores: Numbers, *, average: str = "macro") -> float:
    """The chance that a true cell outscores a false one: within each label, or `"micro"` over all.

    A label that is always or never true is left out. If that leaves none, the result is NaN.
    """
    found = [
        (np.searchsorted(false, true) + np.searchsorted(false, true, "right")).mean()
        / (2 * len(false))
        for true, false in _by_class(y_true, scores, average)
        if len(true) and len(false)
    ]
    return float(np.mean(found)) if found else float("nan")


def average_precision(y_true: Labels, scores: Numbers, *, average: str = "macro") -> float:
    """The mean precision at each true cell's score: within each label, or `"micro"` over all.

    As in scikit-learn, a label that is observed but never true counts as 0.
    """
    found = []
    for true, false in _by_class(y_true, scores, average):
        hits, misses = (len(side) - np.searchsorted(side, true) for side in (true, false))
        found.append((hits / (hits + misses)).sum() / max(1, len(true)))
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
    found = re.fullmatch(r"([a-z]+)_at_([1-9]\d*)", name) if isinstance(name, str) else None
    if found and found[1] in AT_K:
        return partial(AT_K[found[1]], k=int(found[2]))
    if isinstance(name, str) and name in OVERALL:
        return OVERALL[name]
    names = [*others, *OVERALL, *(f"{kind}_at_K" for kind in AT_K)]
    raise ValueError(f"{what} must be one of {', '.join(map(repr, names))}; got {name!r}")
