"""Labelled rows, checked and ready to be batched."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.labels import from_tensor, label_matrix
from torch_rgmp.training.batches import count_rows


@dataclass(frozen=True)
class Labelled:
    """Some `rows` of `X`, `y` and `weight`. A subset shares the arrays instead of copying them.

    Rows with the same number in `groups` must never score each other.
    """

    X: Any
    y: sparse.csr_array
    weight: np.ndarray
    rows: np.ndarray
    groups: np.ndarray | None = None

    @classmethod
    def checked(cls, X: Any, y: sparse.csr_array, weight: Any = None, suffix: str = "") -> Self:
        """All rows that have a positive weight and an observed label."""
        size = count_rows(X)
        if y.shape[0] != size:
            raise ValueError(
                f"inconsistent numbers of samples: X{suffix} has {size} rows, "
                f"but y{suffix} has {y.shape[0]}"
            )
        weight = _checked_weight(weight, size)
        rows = np.flatnonzero((weight > 0) & (_missing_per_row(y) < y.shape[1]))
        if not len(rows):
            raise ValueError(f"y{suffix} has no observed label; its shape is {y.shape}")
        return cls(X, y, weight / weight[rows].mean(), rows)

    @classmethod
    def pair(cls, X: Any, y: Any, X_val: Any, y_val: Any, weight: Any) -> tuple[Self, Self | None]:
        """The training rows, and the validation rows if there are any, from any form of labels."""
        if (X_val is None) != (y_val is None):
            raise ValueError("give both X_val and y_val, or neither")
        labels, names = label_matrix(y)
        training = cls.checked(X, labels, weight)
        if X_val is None:
            return training, None
        val_labels, _ = label_matrix(y_val, names, "y_val")
        if val_labels.shape[1] != labels.shape[1]:
            raise ValueError(f"y_val has {val_labels.shape[1]} labels, but y has {labels.shape[1]}")
        return training, cls.checked(X_val, val_labels, suffix="_val")

    def subset(self, rows: np.ndarray) -> Self:
        """The same arrays, with other rows chosen."""
        return replace(self, rows=rows)

    def identity(self) -> dict[str, Any]:
        """What a checkpoint recognises this data by."""
        return {"X": self.X, "y": self.y, "weight": self.weight, "rows": self.rows}

    def group_numbers(self) -> np.ndarray:
        """For each of `rows`, its group's number, counted in the order in which they come."""
        if self.groups is None:
            return np.arange(len(self.rows))
        return pd.factorize(self.groups[self.rows])[0]

    def shuffled(self, seed: int) -> Self:
        """The rows in random order, with those of a group side by side."""
        numbers = self.group_numbers()
        place = np.random.default_rng(seed).permutation(numbers.max() + 1).argsort()
        return self.subset(self.rows[np.argsort(place[numbers], kind="stable")])

    def group_starts(self) -> np.ndarray:
        """The places at which `shuffled` rows can be cut between groups, with both ends."""
        return np.flatnonzero(np.diff(self.group_numbers(), prepend=-1, append=-1))


def _checked_weight(given: Any, size: int) -> np.ndarray:
    if given is None:
        return np.ones(size)
    weight = np.asarray(from_tensor(given), dtype=float)
    if weight.shape != (size,):
        raise ValueError(f"sample_weight must have shape ({size},), got {weight.shape}")
    if not (np.isfinite(weight) & (weight >= 0)).all():
        raise ValueError("sample_weight must be finite and not negative")
    if size and not weight.any():
        raise ValueError("sample_weight is zero for every row")
    return weight


def _missing_per_row(y: sparse.csr_array) -> np.ndarray:
    missing_before_entry = np.concatenate([[0], np.isnan(y.data).cumsum()])
    return np.diff(missing_before_entry[y.indptr])
