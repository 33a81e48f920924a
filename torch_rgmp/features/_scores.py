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
    present = set(names)
    models = _named_after(names, labels) or _named_after(names, _stems(labels))
    whole = [model for model in models if present.issuperset(model)]
    # Most of a model's columns: it is one with a gap, and not a text column with a label's name.
    broken = [m for m in models if m not in whole and 2 * len(present & set(m)) > len(labels) + 1]
    if not whole and are_numbered(labels):  # labels with no names to look for
        return names
    if broken or not whole:
        lacking = [name for name in [*broken, *models, labels][0] if name not in present]
        raise ValueError(
            f"the scores lack the columns {listing(lacking)}: name each model's columns after "
            "the labels, as they are or with one prefix or suffix"
        )
    return [name for model in whole for name in model]


def _named_after(names: list[str], labels: Sequence[str]) -> list[list[str]]:
    """The columns that each model would have, judging by those of the longest label."""
    sample = re.escape(max(labels, key=len))
    around = [(n[: at.start()], n[at.end() :]) for n in names for at in re.finditer(sample, n)]
    return [[f"{before}{label}{after}" for label in labels] for before, after in around]


def _stems(labels: Sequence[str]) -> list[str]:
    starts = (labels[0][: mark.end()] for mark in re.finditer(r"[\W_]", labels[0]))
    prefix = max((own for own in starts if all(n.startswith(own) for n in labels)), default="")
    return [label.removeprefix(prefix) for label in labels]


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
    scores, num_labels = as_pandas(scores), len(labels)
    if isinstance(scores, pd.DataFrame):
        scores = scores.rename(columns=str)
        if columns is None or are_numbered(list(scores)):
            columns = score_columns(list(scores), labels)
        if lacking := [name for name in columns or () if name not in scores]:
            raise ValueError(f"the scores lack the columns {listing(lacking)}")
        scores = scores if columns is None else scores[list(columns)]
    first = as_pandas(scores[0]) if isinstance(scores, list | tuple) and scores else None
    if getattr(first, "ndim", 0) == 2:
        if _is_per_label(scores, num_labels):  # a label of one class has one column, and no score
            parts = [p[:, 1:] if p.shape[1] == 2 else np.full_like(p, np.nan) for p in scores]
        else:
            parts = [score_matrix(part, labels) for part in scores]
        scores = np.hstack(parts)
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
        return np.asarray(values.toarray() if sparse.issparse(values) else values, np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the scores must be numbers ({shorten(error)}); to refine a model from its features, "
            "give it as `estimator`"
        ) from None
