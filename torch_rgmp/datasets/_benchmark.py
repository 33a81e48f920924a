"""A data set with its splits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Split:
    """Some rows of a benchmark.

    Attributes:
        X: `[n, F]` features: a float32 array, a float32 CSR matrix or a DataFrame.
        y: `[n, L]` float32 array of 0 and 1.
    """

    X: np.ndarray | sparse.csr_matrix | pd.DataFrame
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        return f"Split(rows={len(self)}, features={self.X.shape[1]}, labels={self.y.shape[1]})"


@dataclass(frozen=True, eq=False)
class Benchmark:
    """A multi-label data set, split for training, validation and testing.

    Attributes:
        name: The data set's name.
        train: The rows to fit on.
        val: The rows to stop early and choose thresholds on.
        test: The rows to report on.
        full_train: Every row that is not a test row, for a model that holds out its own.
        feature_names: One name per column of `X`.
        label_names: One name per column of `y`.
    """

    name: str
    train: Split
    val: Split
    test: Split
    full_train: Split
    feature_names: list[str]
    label_names: list[str]

    def __repr__(self) -> str:
        return (
            f"Benchmark({self.name!r}, train={len(self.train)}, val={len(self.val)}, "
            f"test={len(self.test)}, features={len(self.feature_names)}, "
            f"labels={len(self.label_names)})"
        )


def as_split(X: Any, y: Any) -> Split:
    """A split with dense labels."""
    if sparse.issparse(y):
        y = y.toarray()
    return Split(X, np.asarray(y, dtype=np.float32))


def take(split: Split, rows: slice | np.ndarray) -> Split:
    """The given rows of a split."""
    if isinstance(split.X, pd.DataFrame):
        return Split(split.X.iloc[rows].reset_index(drop=True), split.y[rows])
    return Split(split.X[rows], split.y[rows])


def hold_out(split: Split, count: int) -> tuple[Split, Split]:
    """The remaining rows and `count` random ones, the same on every call."""
    # Unlike Generator, RandomState promises the same stream in every NumPy version.
    order = np.random.RandomState(0).permutation(len(split))
    return take(split, np.sort(order[count:])), take(split, np.sort(order[:count]))


def split_like_bookmarks(
    name: str, rows: Split, feature_names: list[str], label_names: list[str]
) -> Benchmark:
    """Split in file order as 48,000, 12,000 and 27,856 rows, or in those proportions."""
    val_start = len(rows) * 48_000 // 87_856
    test_start = len(rows) * 60_000 // 87_856
    return Benchmark(
        name,
        train=take(rows, slice(val_start)),
        val=take(rows, slice(val_start, test_start)),
        test=take(rows, slice(test_start, None)),
        full_train=take(rows, slice(test_start)),
        feature_names=feature_names,
        label_names=label_names,
    )
