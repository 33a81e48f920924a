"""Metrics of whole arrays, computed a chunk of rows at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.frames import as_pandas, in_order_of
from torch_rgmp._utils.labels import from_tensor, label_matrix
from torch_rgmp._utils.typing import Labels, Numbers
from torch_rgmp.metrics._pairing import check_pair, column_names, scored_cells, with_decisions
from torch_rgmp.metrics.ranking import AT_K, OVERALL
from torch_rgmp.metrics.sweep import METRICS, Sweep

_LEAST_PROBABILITY = 1e-7


def _counts(
    y_true: Labels, y_pred: Labels, zero_division: float = 0, weight: Numbers | None = None
) -> Sweep:
    true, predicted, _ = with_decisions(y_true, y_pred)
    if np.isnan(predicted.data).any():
        raise ValueError("y_pred must hold only 0 and 1, but holds NaN")
    if weight is not None:
        weight = np.asarray(from_tensor(weight), float)
        if weight.shape != true.shape[:1]:
            raise ValueError(
                f"sample_weight must have one entry for each of the {true.shape[0]} rows"
            )
    sweep = Sweep(true.shape[1], np.array([0.5]), zero_division)
    check_pair(true, predicted)
    sweep.update(true, predicted, weight)
    return sweep


def _score(
    name: str, y_true: Labels, y_pred: Labels, zero_division: float, weight: Numbers | None = None
) -> float:
    curve = _counts(y_true, y_pred, zero_division, weight).curves()[name]
    return float(curve[0])  # at the only threshold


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
    total = 0.0
    num_cells = 0
    for cells in scored_cells(y_true, proba):
        of_truth = np.where(cells.y == 1, cells.scores, 1 - cells.scores)[~np.isnan(cells.y)]
        total -= np.log(of_truth.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)).sum()
        num_observed = cells.num_observed().sum()
        num_missed = cells.num_true_unscored()
        total -= num_missed * np.log(_LEAST_PROBABILITY)
        total -= (num_observed - len(of_truth) - num_missed) * np.log(1 - _LEAST_PROBABILITY)
        num_cells += num_observed
    return float(total / num_cells)


def calibration_error(y_true: Labels, proba: Numbers, *, bins: int = 10) -> float:
    """The gap between probability and frequency, averaged over cells in equal-width bins."""
    gaps = np.zeros(check_count("bins", bins))
    num_cells = 0
    for cells in scored_cells(y_true, proba):
        is_observed = ~np.isnan(cells.y)
        scores = cells.scores[is_observed]
        place = (scores * bins).astype(int).clip(0, bins - 1)
        gaps += np.bincount(place, scores - cells.y[is_observed], bins)
        gaps[0] -= cells.num_true_unscored()
        num_cells += cells.num_observed().sum()
    return float(np.abs(gaps).sum() / num_cells)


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
    y_true = as_pandas(y_true)
    proba = as_pandas(proba)
    true, names = label_matrix(y_true, what="y_true")
    if names is not None:  # which the metrics match for themselves
        true = y_true

    def at_k(kind: str) -> dict[str, float]:
        return {f"{kind}_at_{k}": AT_K[kind](true, proba, k) for k in (1, 3, 5)}

    found = {}
    for metric in METRICS:
        decisions = y_pred[metric] if isinstance(y_pred, Mapping) else y_pred
        decisions = _named_like(column_names(proba), true, as_pandas(decisions))
        found[metric] = _score(metric, true, decisions, zero_division)
    found |= at_k("precision")
    found["log_loss"] = log_loss(true, proba)
    found["calibration_error"] = calibration_error(true, proba)
    found |= {name: measure(true, proba) for name, measure in OVERALL.items()}
    return found | at_k("recall") | at_k("ndcg")


def _named_like(names: list[str] | None, y_true: Labels, y_pred: Labels) -> Any:
    """`y_pred`, in a form whose columns cannot be mistaken, given the `names` of the scores'."""
    if names is None:
        return y_pred
    predicted, predicted_names = label_matrix(y_pred, what="y_pred")
    if predicted_names is not None:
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
    sweep = _counts(y_true, y_pred)
    _, _, names = with_decisions(y_true, y_pred)
    hits = sweep.hits[:, 0]
    predicted = sweep.predicted[:, 0]
    columns = {
        "support": sweep.positives.astype(int),
        "predicted": predicted.astype(int),
        "precision": hits / predicted.clip(min=1),
        "recall": hits / sweep.positives.clip(min=1),
        "f1": sweep.label_f1()[:, 0],
    }
    table = pd.DataFrame(columns)
    if label_names is not None:
        wanted = list(map(str, label_names))
        if names is not None and set(names) <= set(wanted):
            table = table.set_axis(names).reindex(wanted, fill_value=0)
        table = table.set_axis(list(label_names))
    elif names is not None and names != list(map(str, table.index)):
        table = table.set_axis(names)
    return table.rename_axis("label")
