"""Matching predictions to the true labels: by name where both have names, else by position."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.frames import as_pandas, in_order_of
from torch_rgmp._utils.labels import aligned_labels, from_tensor, label_matrix, row_chunks, widened


def column_names(values: Any) -> list[str] | None:
    """A frame's column names, unless they are pandas' default numbers."""
    named = isinstance(values, pd.DataFrame) and not isinstance(values.columns, pd.RangeIndex)
    return list(map(str, values.columns)) if named else None


def with_decisions(
    y_true: Any, y_pred: Any
) -> tuple[sparse.csr_array, sparse.csr_array, list[str] | None]:
    """Both as matrices with the same columns, and their names if there are any.

    A tag that only one of them has is a further column.
    """
    y_true, y_pred = as_pandas(y_true), as_pandas(y_pred)
    true, names = label_matrix(y_true, what="y_true")
    if names is None:
        return true, label_matrix(y_pred, what="y_pred")[0], None
    if not isinstance(y_true, pd.DataFrame) and column_names(y_pred):
        predicted, true, names = with_decisions(y_pred, y_true)  # a frame lists absent tags too
        return true, predicted, names
    predicted = aligned_labels(in_order_of(names, y_pred), names, "y_pred")
    if predicted.shape[1] > len(names):
        names = list(dict.fromkeys([*names, *(label_matrix(y_pred)[1] or ())]))
    return widened(true, predicted.shape[1]), predicted, names


def with_scores(y_true: Any, scores: Any) -> tuple[sparse.csr_array, np.ndarray]:
    """Both with the same columns. A true tag that has no column of scores gets the lowest."""
    y_true, scores = as_pandas(y_true), as_pandas(scores)
    true, names = label_matrix(y_true, what="y_true")
    scores = in_order_of(names, scores)
    own, values = column_names(scores), np.asarray(from_tensor(scores))
    if own is not None and names is not None:
        true = aligned_labels(y_true, own, "y_true")
        if extra := true.shape[1] - len(own):
            values = np.pad(values, ((0, 0), (0, extra)), constant_values=min(0, values.min()))
    return true, values


def chunks(true: sparse.csr_array, other: Any) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Dense pieces of both, a few rows at a time."""
    check_pair(true, other)
    for rows in row_chunks(*true.shape):
        part = other[rows]
        yield rows, true[rows].toarray(), part.toarray() if sparse.issparse(part) else part


def check_pair(true: sparse.csr_array, other: Any) -> None:
    """Refuse predictions of another shape, scores with NaN, and labels that are all missing."""
    if true.shape != other.shape:
        raise ValueError(f"y_true has shape {true.shape}, but the predictions have {other.shape}")
    if np.isnan(true.data).sum() == true.shape[0] * true.shape[1]:
        raise ValueError("no label is observed in y_true, so no metric is defined")
    if isinstance(other, np.ndarray) and np.isnan(other.min()):
        raise ValueError("the scores hold NaN")


def scored_chunks(y_true: Any, scores: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`chunks` of labels and float64 scores."""
    return ((y, part.astype(float)) for _, y, part in chunks(*with_scores(y_true, scores)))
