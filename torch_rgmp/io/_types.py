"""What every reader takes, returns and raises."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

# Labels are returned sparse once the dense matrix would have more cells than this.
_DENSE_LABEL_CELLS = 50_000_000


class ReadError(ValueError):
    """A file cannot be read, or could be read in more than one way. The message is one line."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """The features and labels of one file.

    Attributes:
        X: `[n, F]`. A DataFrame for tables and for ARFF with nominal, string or date features;
            otherwise a float32 array, or a CSR matrix if the file is sparse.
        y: `[n, L]` float32 of 0, 1 and NaN for a missing label: an array, or a CSR matrix above
            50 million cells. `None` if no labels were asked for and the file declares none.
        feature_names: One name per column of `X`.
        label_names: One name per column of `y`; empty if `y` is `None`.
    """

    X: Any
    y: Any
    feature_names: list[str]
    label_names: list[str]

    def __len__(self) -> int:
        return self.X.shape[0]

    def __repr__(self) -> str:
        return (
            f"Dataset(rows={len(self)}, features={self.X.shape[1]}, labels={len(self.label_names)})"
        )


@dataclass(frozen=True)
class Options:
    """The arguments of `read`, which documents them."""

    labels: tuple[str, ...] = ()
    label_names: Sequence[str] | None = None
    tag_separator: str | None = None
    text_columns: Sequence[str] = ()
    delimiter: str | None = None
    decimal: str | None = None
    quoting: bool = True
    header_row: int | None = None
    sheet: str | None = None
    n_features: int | None = None
    zero_based: bool = True


def label_matrix(y: Any) -> Any:
    """`y` as float32, dense unless it is sparse already and too large."""
    if not sparse.issparse(y):
        return np.asarray(y, dtype=np.float32)
    y = sparse.csr_matrix(y, dtype=np.float32)
    return y.toarray() if y.shape[0] * y.shape[1] <= _DENSE_LABEL_CELLS else y


def take_rows(data: Dataset, rows: slice | np.ndarray) -> Dataset:
    """The given rows of a data set."""
    X = data.X.iloc[rows] if isinstance(data.X, pd.DataFrame) else data.X[rows]
    return replace(data, X=X, y=None if data.y is None else data.y[rows])


def shorten(value: object) -> str:
    """A cell or name as it is quoted in a message: on one line, and not too long."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(names: Sequence[object]) -> str:
    """The first few of many names, for a message."""
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(shorten, names[:8])) + more
