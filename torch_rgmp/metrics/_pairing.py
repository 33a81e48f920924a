"""Matching predictions to the true labels: by name where both have names, else by position."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.frames import as_pandas, in_order_of
from torch_rgmp._utils.labels import aligned_labels, from_tensor, label_matrix, row_chunks, widened
from torch_rgmp._utils.sparse_rows import (
    as_matrix,
    stored_per_row,
    to_lists,
    values_at,
    where_stored,
)
from torch_rgmp._utils.typing import Matrix


class Cells(NamedTuple):
    """Some rows' scored cells `[B, K]`: all of dense scores, or the stored ones of sparse scores.

    Attributes:
        labels: Each cell's label; -1 pads.
        scores: Its score.
        y: Its truth: 1, 0, or NaN for a missing label and for padding.
        true: `[B, L]`, the rows' whole truth.
    """

    labels: np.ndarray
    scores: np.ndarray
    y: np.ndarray
    true: sparse.csr_array

    def num_true(self) -> np.ndarray:
        """`[B]`: each row's true labels, scored or not."""
        return where_stored(self.true, self.true.data == 1).sum(1)

    def num_observed(self) -> np.ndarray:
        """`[B]`: each row's labels that are not missing."""
        return self.true.shape[1] - where_stored(self.true, np.isnan(self.true.data)).sum(1)

    def num_true_unscored(self) -> int:
        """How many true labels have no stored score."""
        return int(self.num_true().sum() - (self.y == 1).sum())


def column_names(values: Any) -> list[str] | None:
    """A frame's column names, unless they are pandas' default numbers."""
    if not isinstance(values, pd.DataFrame) or isinstance(values.columns, pd.RangeIndex):
        return None
    return list(map(str, values.columns))


def with_decisions(
    y_true: Any, y_pred: Any
) -> tuple[sparse.csr_array, sparse.csr_array, list[str] | None]:
    """Both as matrices with the same columns, and their names if there are any.

    A tag that only one of them has is a further column.
    """
    y_true = as_pandas(y_true)
    y_pred = as_pandas(y_pred)
    true, names = label_matrix(y_true, what="y_true")
    if names is None:
        return true, label_matrix(y_pred, what="y_pred")[0], None
    if not isinstance(y_true, pd.DataFrame) and column_names(y_pred):
        predicted, true, names = with_decisions(y_pred, y_true)  # a frame lists absent tags too
        return true, predicted, names
    predicted = aligned_labels(in_order_of(names, y_pred), names, "y_pred")
    if predicted.shape[1] > len(names):
        _, predicted_names = label_matrix(y_pred)
        names = list(dict.fromkeys([*names, *(predicted_names or ())]))
    return widened(true, predicted.shape[1]), predicted, names


def with_scores(y_true: Any, scores: Any) -> tuple[sparse.csr_array, Matrix]:
    """Both with the same columns. A true tag that has no column of scores gets the lowest."""
    y_true = as_pandas(y_true)
    true, true_names = label_matrix(y_true, what="y_true")
    scores = in_order_of(true_names, as_pandas(scores))
    scored_names = column_names(scores)
    values = as_matrix(from_tensor(scores))
    if scored_names is not None and true_names is not None:
        true = aligned_labels(y_true, scored_names, "y_true")
        unscored = true.shape[1] - len(scored_names)
        if unscored:
            values = np.pad(values, ((0, 0), (0, unscored)), constant_values=min(0, values.min()))
    check_pair(true, values)
    return true, values


def check_pair(true: sparse.csr_array, other: Matrix) -> None:
    """Refuse predictions of another shape, scores with NaN, and labels that are all missing."""
    if true.shape != other.shape:
        raise ValueError(f"y_true has shape {true.shape}, but the predictions have {other.shape}")
    if np.isnan(true.data).sum() == true.shape[0] * true.shape[1]:
        raise ValueError("no label is observed in y_true, so no metric is defined")
    values = other if isinstance(other, np.ndarray) else other.data
    if np.isnan(values.min(initial=0)):
        raise ValueError("the scores hold NaN")


def scored_cells(y_true: Any, scores: Any) -> Iterator[Cells]:
    """The labels and float64 scores, a few rows at a time."""
    true, values = with_scores(y_true, scores)
    if isinstance(values, np.ndarray):
        for rows in row_chunks(*true.shape):
            y = true[rows].toarray()
            labels = np.broadcast_to(np.arange(y.shape[1]), y.shape)
            yield Cells(labels, values[rows].astype(float), y, true[rows])
        return
    for rows in row_chunks(true.shape[0], stored_per_row(values)):
        labels, listed = to_lists(values[rows], padding=0)
        y = np.where(labels < 0, np.nan, values_at(true[rows], labels))
        yield Cells(labels, listed.astype(float), y, true[rows])
