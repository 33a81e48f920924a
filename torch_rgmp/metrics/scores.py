"""Metrics of whole arrays, computed a chunk of rows at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.frames import as_pandas, in_order_of
from torch_rgmp._utils.labels import from_tensor, label_matrix
from torch_rgmp._utils.typing import Labels, Numbers
from torch_rgmp.metrics._pairing import (
    chunks,
    column_names,
    scored_chunks,
    with_decisions,
)
from torch_rgmp.metrics.ranking import AT_K, OVERALL
from torch_rgmp.metrics.sweep import METRICS, Sweep


def _counts(y_true: Labels, y_pred: Labels, zero_division: float = 0, weight: Any = None) -> Sweep:
    (true, predicted, _), weight = with_decisions(y_true, y_pred), from_tensor(weight)
    if np.isnan(predicted.data).any():
        raise ValueError("y_pred must hold only 0 and 1, but holds NaN")
    if weight is not None and np.shape(weight) != true.shape[:1]:
        raise ValueError(f"sample_weight must have one entry for each of the {true.shape[0]} rows")
    sweep = Sweep(true.shape[1], np.array([0.5]), zero_division)
    for rows, y, decisions in chunks(true, predicted):
        sweep.update(y, decisions, None if weight is None else np.asarray(weight, float)[rows])
    return sweep


def _score(name: str, *args: Any) -> float:
    return float(_counts(*args).curves()[name][0])


def example_f1(
    y_true: Labels,
    y_pred: Labels,
    *,
    zero_division: float = 0,
    sample_weight: Numbers | None = None,
) -> float:
    """F1 of each row's label set, averaged over the rows."""
    return _score("example_f1", y_true, y_pred, zero_division, sample_weight)


def micro_f1(
    y_true: Labels,
    y_pred: Labels,
    *,
    zero_division: float = 0,
    sample_weight: Numbers | None = None,
) -> float:
    """F1 of all cells together."""
    return _score("micro_f1", y_true, y_pred, zero_division, sample_weight)


def macro_f1(
    y_true: Labels,
    y_pred: Labels,
    *,
    zero_division: float = 0,
    sample_weight: Numbers | None = None,
) -> float:
    """F1 of each label, averaged over the labels."""
    return _score("macro_f1", y_true, y_pred, zero_division, sample_weight)


def hamming_accuracy(
    y_true: Labels, y_pred: Labels, *, sample_weight: Numbers | None = None
) -> float:
    """The share of cells that are right."""
    return _score("hamming_accuracy", y_true, y_pred, 0, sample_weight)


def subset_accuracy(
    y_true: Labels, y_pred: Labels, *, sample_weight: Numbers | None = None
) -> float:
    """The share of rows whose labels are all right."""
    return _score("subset_accuracy", y_true, y_pred, 0, sample_weight)


def log_loss(y_true: Labels, proba: Numbers) -> float:
    """Binary cross-entropy per cell, with probabilities kept 1e-7 away from 0 and 1."""
    total = cells = 0.0
    for y, part in scored_chunks(y_true, proba):
        right = np.where(y == 1, part, 1 - part)[~np.isnan(y)]
        total, cells = total - np.log(right.clip(1e-7, 1 - 1e-7)).sum(), cells + len(right)
    return float(total / cells)


def calibration_error(y_true: Labels, proba: Numbers, *, bins: int = 10) -> float:
    """The gap between probability and frequency, averaged over cells in equal-width bins."""
    gaps, cells = np.zeros(check_count("bins", bins)), 0
    for y, part in scored_chunks(y_true, proba):
        seen = ~np.isnan(y)
        place = (part[seen] * bins).astype(int).clip(0, bins - 1)
        gaps += np.bincount(place, part[seen] - y[seen], bins)
        cells += len(place)
    return float(np.abs(gaps).sum() / cells)


def evaluate(
    y_true: Labels,
    proba: Numbers,
    y_pred: Labels | Mapping[str, Labels],
    *,
    zero_division: float = 0,
) -> dict[str, float]:
    """The paper's eight metrics, log loss, calibration error and the ranking metrics.

    Columns of frames, and lists of tags, are matched by name.

    Args:
        y_true: The true labels.
        proba: `[n, L]` probabilities.
        y_pred: `[n, L]` decisions, or a mapping from each of `METRICS` to its own decisions.
        zero_division: What an F1 of 0 / 0 counts as.

    Examples:
        >>> proba = np.array([[0.9, 0.2], [0.6, 0.7]])
        >>> evaluate([[1, 0], [0, 1]], proba, proba > 0.5)["micro_f1"]
        0.8
    """
    y_true, proba = as_pandas(y_true), as_pandas(proba)
    decisions = y_pred if isinstance(y_pred, Mapping) else dict.fromkeys(METRICS, y_pred)
    true, names = label_matrix(y_true, what="y_true")
    true, own = true if names is None else y_true, column_names(proba)
    decisions = {name: _named_like(own, true, as_pandas(decisions[name])) for name in METRICS}
    at_k = [
        {f"{kind}_at_{k}": measure(true, proba, k) for k in (1, 3, 5)}
        for kind, measure in AT_K.items()
    ]
    return {
        **{name: _score(name, true, decisions[name], zero_division) for name in METRICS},
        **at_k[0],
        "log_loss": log_loss(true, proba),
        "calibration_error": calibration_error(true, proba),
        **{name: measure(true, proba) for name, measure in OVERALL.items()},
        **at_k[1],
        **at_k[2],
    }


def _named_like(names: list[str] | None, y_true: Labels, y_pred: Labels) -> Any:
    """`y_pred`, in a form whose columns cannot be mistaken, given the `names` of the scores'."""
    if names is None:
        return y_pred
    predicted, own = label_matrix(y_pred, what="y_pred")
    if own is not None:
        return in_order_of(names, y_pred)
    if isinstance(y_true, pd.DataFrame) and column_names(y_true) not in (None, names):
        raise ValueError("y_true and proba order the labels differently: give y_pred names too")
    return pd.DataFrame(predicted.toarray(), columns=names)


def per_label(
    y_true: Labels, y_pred: Labels, label_names: Sequence[str] | None = None
) -> pd.DataFrame:
    """A table of each label's support, number predicted, precision, recall and F1.

    `label_names` names the columns of arrays. Of frames and lists of tags, it orders the labels.
    """
    sweep, names = _counts(y_true, y_pred), with_decisions(y_true, y_pred)[2]
    hits, predicted = sweep.hits[:, 0], sweep.predicted[:, 0]
    columns = {
        "support": sweep.positives.astype(int),
        "predicted": predicted.astype(int),
        "precision": hits / predicted.clip(min=1),
        "recall": hits / sweep.positives.clip(min=1),
        "f1": sweep.label_f1()[:, 0],
    }
    table = pd.DataFrame(columns)
    if label_names is not None and names is not None and set(names) <= set(map(str, label_names)):
        table = table.set_axis(names).reindex(list(map(str, label_names)), fill_value=0)
    if label_names is not None:
        table = table.set_axis(list(label_names))
    elif names is not None and names != list(map(str, table.index)):
        table = table.set_axis(names)
    return table.rename_axis("label")
