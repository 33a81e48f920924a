"""Other models' scores, in every form that users have them, as one matrix."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.frames import as_pandas
from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.messages import listing, shorten
from torch_rgmp._utils.names import are_numbered


def score_columns(columns: Sequence[object], labels: Sequence[str]) -> list[str] | None:
    """The columns that hold scores, one model's after another's; `None` to go by position.

    A model's columns are the labels' names with the same text around each, as in `bert_cat` and
    `bert_dog`. The labels' own shared prefix, as in `is_cat`, need not be there. Other columns
    are left out.
    """
    names = list(map(str, columns))
    if are_numbered(names):
        return list(labels) if set(names) == set(labels) else None
    models = _named_after(names, labels) or _named_after(names, _stems(labels))
    present = set(names)
    whole = []
    with_gaps = []
    for model in models:
        if present.issuperset(model):
            whole.append(model)
        elif 2 * len(present.intersection(model)) > len(labels) + 1:
            with_gaps.append(model)  # with fewer, it is a text column that has a label's name
    if not whole and are_numbered(labels):  # labels with no names to look for
        return names
    if with_gaps or not whole:
        expected = [*with_gaps, *models, labels][0]
        lacking = [name for name in expected if name not in present]
        raise ValueError(
            f"the scores lack the columns {listing(lacking)}: name each model's columns after "
            "the labels, as they are or with one prefix or suffix"
        )
    return [name for model in whole for name in model]


def _named_after(names: list[str], labels: Sequence[str]) -> list[list[str]]:
    """The columns that each model would have, judging by those of the longest label."""
    longest = re.escape(max(labels, key=len))
    models = []
    for name in names:
        for match in re.finditer(longest, name):
            prefix = name[: match.start()]
            suffix = name[match.end() :]
            models.append([f"{prefix}{label}{suffix}" for label in labels])
    return models


def _stems(labels: Sequence[str]) -> list[str]:
    """The labels without the longest start that they share and that ends in a mark, as `is_`."""
    shared = ""
    for mark in re.finditer(r"[\W_]", labels[0]):
        start = labels[0][: mark.end()]
        if all(label.startswith(start) for label in labels):
            shared = start
    return [label.removeprefix(shared) for label in labels]


def score_matrix(
    scores: Any, labels: Sequence[str], columns: Sequence[str] | None = None
) -> np.ndarray:
    """float32 `[n, C * L]`, one model's scores after another's.

    Args:
        scores: `[n, L]`, `[n, L, C]` or `[n, C * L]`; a table; a list with each model's array or
            table; or scikit-learn's list with each label's `[n, 2]`.
        labels: The labels' names.
        columns: The columns to take from a table; by default its `score_columns`.
    """
    num_labels = len(labels)
    scores = as_pandas(scores)
    if isinstance(scores, pd.DataFrame):
        scores = _chosen_columns(scores, labels, columns)
    elif _is_list_of_matrices(scores):
        scores = _side_by_side(scores, labels)

    values = _numbers(scores)
    if values.ndim == 3 and values.shape[1] == num_labels:
        values = values.transpose(0, 2, 1).reshape(len(values), values.shape[2] * num_labels)
    if values.ndim == 1 and num_labels == 1:
        values = values[:, None]
    if values.ndim != 2 or values.shape[1] % num_labels or not values.shape[1]:
        raise ValueError(
            f"the scores must have shape [rows, {num_labels}], or [rows, {num_labels}, models], "
            f"but have {list(values.shape)}"
        )
    if np.isinf(values).any():
        row = np.isinf(values).any(1).argmax()
        raise ValueError(f"the scores of row {row} hold infinity: clip them, or give probabilities")
    return values


def _chosen_columns(
    table: pd.DataFrame, labels: Sequence[str], columns: Sequence[str] | None
) -> pd.DataFrame:
    table = table.rename(columns=str)
    if columns is None or are_numbered(list(table)):
        columns = score_columns(list(table), labels)
    if columns is None:
        return table
    lacking = [name for name in columns if name not in table]
    if lacking:
        raise ValueError(f"the scores lack the columns {listing(lacking)}")
    return table[list(columns)]


def _is_list_of_matrices(scores: Any) -> bool:
    if not isinstance(scores, list | tuple) or not scores:
        return False
    return getattr(as_pandas(scores[0]), "ndim", 0) == 2


def _side_by_side(parts: Sequence[Any], labels: Sequence[str]) -> np.ndarray:
    """One matrix from each model's scores, or from each label's `[n, 2]`."""
    if not _is_per_label(parts, len(labels)):
        return np.hstack([score_matrix(part, labels) for part in parts])
    columns = []
    for part in parts:
        if part.shape[1] == 2:
            columns.append(part[:, 1:])
        else:  # a label of one class has one column, and no score
            columns.append(np.full_like(part, np.nan))
    return np.hstack(columns)


def _is_per_label(parts: Sequence[Any], num_labels: int) -> bool:
    return len(parts) == num_labels and all(
        isinstance(part, np.ndarray) and part.shape[1] <= 2 and np.allclose(part.sum(1), 1)
        for part in parts
    )


def _numbers(values: Any) -> np.ndarray:
    values = from_tensor(values)
    try:
        if isinstance(values, pd.DataFrame):
            return values.astype(np.float32).to_numpy()
        if sparse.issparse(values):
            values = values.toarray()
        return np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the scores must be numbers ({shorten(error)}); to refine a model from its features, "
            "give it as `estimator`"
        ) from None
