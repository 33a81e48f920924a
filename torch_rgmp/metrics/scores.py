"""Metrics of whole arrays, computed a chunk of rows at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._checks import check_count
from torch_rgmp._labels import aligned_labels, from_tensor, label_matrix, row_chunks, widened
from torch_rgmp.metrics.sweep import METRICS, Sweep


def _chunks(true: sparse.csr_array, other: Any) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    if true.shape != other.shape:
        raise ValueError(f"y_true has shape {true.shape}, but the predictions have {other.shape}")
    if np.isnan(true.data).sum() == true.shape[0] * true.shape[1]:
        raise ValueError("no label is observed in y_true, so no metric is defined")
    for rows in row_chunks(*true.shape):
        part = other[rows]
        yield rows, true[rows].toarray(), part.toarray() if sparse.issparse(part) else part


def _counts(y_true: Any, y_pred: Any, zero_division: float = 0, weight: Any = None) -> Sweep:
    true, names = label_matrix(y_true, what="y_true")
    predicted = aligned_labels(y_pred, names, "y_pred")
    if names is not None:  # a predicted tag that is never true is a further label
        true = widened(true, predicted.shape[1])
    if np.isnan(predicted.data).any():
        raise ValueError("y_pred must hold only 0 and 1, but holds NaN")
    if weight is not None and np.shape(weight) != true.shape[:1]:
        raise ValueError(f"sample_weight must have one entry for each of the {true.shape[0]} rows")
    sweep = Sweep(true.shape[1], np.array([0.5]), zero_division)
    for rows, y, decisions in _chunks(true, predicted):
        sweep.update(y, decisions, None if weight is None else np.asarray(weight, float)[rows])
    return sweep


def _score(name: str, *args: Any) -> float:
    return float(_counts(*args).curves()[name][0])


def example_f1(
    y_true: Any, y_pred: Any, *, zero_division: float = 0, sample_weight: Any = None
) -> float:
    """F1 of each row's label set, averaged over the rows."""
    return _score("example_f1", y_true, y_pred, zero_division, sample_weight)


def micro_f1(
    y_true: Any, y_pred: Any, *, zero_division: float = 0, sample_weight: Any = None
) -> float:
    """F1 of all cells together."""
    return _score("micro_f1", y_true, y_pred, zero_division, sample_weight)


def macro_f1(
    y_true: Any, y_pred: Any, *, zero_division: float = 0, sample_weight: Any = None
) -> float:
    """F1 of each label, averaged over the labels."""
    return _score("macro_f1", y_true, y_pred, zero_division, sample_weight)


def hamming_accuracy(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """The share of cells that are right."""
    return _score("hamming_accuracy", y_true, y_pred, 0, sample_weight)


def subset_accuracy(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """The share of rows whose labels are all right."""
    return _score("subset_accuracy", y_true, y_pred, 0, sample_weight)


def _scored(y_true: Any, scores: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    true, _ = label_matrix(y_true, what="y_true")
    for _, y, part in _chunks(true, np.asarray(from_tensor(scores))):
        if np.isnan(part).any():
            raise ValueError("the scores hold NaN")
        yield y, part.astype(float)


def top_labels(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's `k` highest scores, best first."""
    if k < scores.shape[1] // 8:
        some = np.sort(np.argpartition(-scores, k - 1, axis=1)[:, :k], axis=1)
        order = np.argsort(-np.take_along_axis(scores, some, 1), axis=1, kind="stable")
        return np.take_along_axis(some, order, 1)
    return np.argsort(-scores, axis=1, kind="stable")[:, :k]


def precision_at_k(y_true: Any, scores: Any, k: int = 1) -> float:
    """The share of each row's `k` best-scored observed labels that are true."""
    check_count("k", k)
    hits = rows = 0
    for y, part in _scored(y_true, scores):
        best = top_labels(np.where(np.isnan(y), -np.inf, part), k)
        hits += (np.take_along_axis(y, best, 1) == 1).sum()
        rows += (~np.isnan(y)).any(1).sum()
    return float(hits / (k * rows))


def log_loss(y_true: Any, proba: Any) -> float:
    """Binary cross-entropy per cell, with probabilities kept 1e-7 away from 0 and 1."""
    total = cells = 0.0
    for y, part in _scored(y_true, proba):
        right = np.where(y == 1, part, 1 - part)[~np.isnan(y)]
        total, cells = total - np.log(right.clip(1e-7, 1 - 1e-7)).sum(), cells + len(right)
    return float(total / cells)


def calibration_error(y_true: Any, proba: Any, *, bins: int = 10) -> float:
    """The gap between probability and frequency, averaged over cells in equal-width bins."""
    gaps, cells = np.zeros(check_count("bins", bins)), 0
    for y, part in _scored(y_true, proba):
        seen = ~np.isnan(y)
        place = (part[seen] * bins).astype(int).clip(0, bins - 1)
        gaps += np.bincount(place, part[seen] - y[seen], bins)
        cells += len(place)
    return float(np.abs(gaps).sum() / cells)


def evaluate(
    y_true: Any, proba: Any, y_pred: Any | Mapping[str, Any], *, zero_division: float = 0
) -> dict[str, float]:
    """The paper's eight metrics, log loss and calibration error.

    Args:
        y_true: The true labels.
        proba: `[n, L]` probabilities.
        y_pred: `[n, L]` decisions, or a mapping from each of `METRICS` to its own decisions.
        zero_division: What an F1 of 0 / 0 counts as.
    """
    true, _ = label_matrix(y_true, what="y_true")
    decisions = y_pred if isinstance(y_pred, Mapping) else dict.fromkeys(METRICS, y_pred)
    return {
        **{name: _score(name, true, decisions[name], zero_division) for name in METRICS},
        **{f"precision_at_{k}": precision_at_k(true, proba, k) for k in (1, 3, 5)},
        "log_loss": log_loss(true, proba),
        "calibration_error": calibration_error(true, proba),
    }


def per_label(y_true: Any, y_pred: Any, label_names: Sequence[str] | None = None) -> pd.DataFrame:
    """A table of each label's support, number predicted, precision, recall and F1."""
    sweep = _counts(y_true, y_pred)
    hits, predicted = sweep.hits[:, 0], sweep.predicted[:, 0]
    columns = {
        "support": sweep.positives.astype(int),
        "predicted": predicted.astype(int),
        "precision": hits / predicted.clip(min=1),
        "recall": hits / sweep.positives.clip(min=1),
        "f1": sweep.label_f1()[:, 0],
    }
    return pd.DataFrame(columns, index=label_names).rename_axis("label")
