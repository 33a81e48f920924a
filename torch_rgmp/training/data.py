"""Labelled rows, checked and ready to be batched."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from torch_rgmp._labels import from_tensor, label_matrix
from torch_rgmp.training.batches import count_rows


@dataclass(frozen=True)
class Labelled:
    """Some `rows` of `X`, `y` and `weight`. A subset shares the arrays instead of copying them."""

    X: Any
    y: sparse.csr_array
    weight: np.ndarray
    rows: np.ndarray

    @classmethod
    def checked(cls, X: Any, y: sparse.csr_array, weight: Any = None, suffix: str = "") -> Self:
        """All rows that have a positive weight and an observed label."""
        size = count_rows(X)
        if y.shape[0] != size:
            raise ValueError(
                f"inconsistent numbers of samples: X{suffix} has {size} rows, "
                f"but y{suffix} has {y.shape[0]}"
            )
        weight = np.ones(size) if weight is None else np.asarray(from_tensor(weight), dtype=float)
        if weight.shape != (size,):
            raise ValueError(f"sample_weight must have shape ({size},), got {weight.shape}")
        if not (np.isfinite(weight) & (weight >= 0)).all():
            raise ValueError("sample_weight must be finite and not negative")
        if size and not weight.any():
            raise ValueError("sample_weight is zero for every row")
        gaps = np.diff(np.concatenate([[0], np.isnan(y.data).cumsum()])[y.indptr])
        rows = np.flatnonzero((weight > 0) & (gaps < y.shape[1]))
        if not len(rows):
            raise ValueError(f"y{suffix} has no observed label; its shape is {y.shape}")
        return cls(X, y, weight / weight[rows].mean(), rows)

    @classmethod
    def pair(
        cls, X: Any, y: Any, X_val: Any, y_val: Any, weight: Any
    ) -> tuple[Self, Self | None, list[str] | None]:
        """The training rows, the validation rows if there are any, and the labels' names."""
        if (X_val is None) != (y_val is None):
            raise ValueError("give both X_val and y_val, or neither")
        labels, names = label_matrix(y)
        training = cls.checked(X, labels, weight)
        if X_val is None:
            return training, None, names
        val_labels, _ = label_matrix(y_val, names, "y_val")
        if val_labels.shape[1] != labels.shape[1]:
            raise ValueError(f"y_val has {val_labels.shape[1]} labels, but y has {labels.shape[1]}")
        return training, cls.checked(X_val, val_labels, suffix="_val"), names

    def subset(self, rows: np.ndarray) -> Self:
        """The same arrays, with other rows chosen."""
        return replace(self, rows=rows)
