"""From what the user passes as `X` to what the model takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array
from torch_geometric.data.data import BaseData

from torch_rgmp._labels import from_tensor
from torch_rgmp.estimators.table import TableEncoder


def _as_frame(X: Any) -> pd.DataFrame | None:
    """`X` if it is a table; a flat sequence of strings is a table with one column, `text`."""
    if isinstance(X, pd.DataFrame):
        return X
    flat = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
    if flat and not sparse.issparse(X) and any(isinstance(item, str) for item in X):
        return pd.DataFrame({"text": list(X)})
    return None


def _as_matrix(X: Any) -> Any:
    X = check_array(
        from_tensor(X),
        accept_sparse="csr",
        dtype=np.float32,
        ensure_all_finite="allow-nan",
        input_name="X",
    )
    return sparse.csr_array(X) if sparse.issparse(X) else X


@dataclass(frozen=True)
class Features:
    """How the training `X` was read, to read later ones alike.

    Attributes:
        width: The number of columns of `X`; `None` if it is not a matrix or a table.
        table: The encoder of a table's columns, if `X` was one.
        as_given: Whether `X` goes to the user's own encoder untouched.
    """

    width: int | None
    table: TableEncoder | None = None
    as_given: bool = False

    @classmethod
    def fit(cls, X: Any, column_types: Mapping[str, str] | None, own_encoder: bool) -> Self:
        """Decide how to read `X`."""
        if own_encoder and not isinstance(X, pd.DataFrame):
            return cls(X.shape[1] if getattr(X, "ndim", 0) == 2 else None, as_given=True)
        frame = _as_frame(X)
        if frame is None:
            if column_types:
                raise ValueError("column_types applies to a DataFrame, but X is not one")
            return cls(_as_matrix(X).shape[1])
        types = column_types if frame is X else {"text": "text"}
        return cls(frame.shape[1], TableEncoder(types).fit(frame))

    def transform(self, X: Any, owner: str) -> Any:
        """A float32 array or CSR matrix, or `X` as given. `owner` is named in errors."""
        if self.as_given:
            return self._checked(X, owner) if getattr(X, "ndim", 0) == 2 else X
        if self.table is None:
            return self._checked(_as_matrix(X), owner)
        frame, kinds = _as_frame(X), self.table.columns_
        used = [name for name, kind in kinds.items() if kind not in ("id", "ignore")]
        if frame is None and set(kinds.values()) == {"number"}:
            return self._checked(_as_matrix(X), owner)
        if frame is None:
            if np.ndim(X) != 2:
                raise ValueError(f"X must be a DataFrame with the columns {used}")
            frame = pd.DataFrame(self._checked(np.asarray(X), owner), columns=list(kinds))
        elif frame is not X and len(used) == 1:
            frame = frame.set_axis(used, axis=1)
        return _as_matrix(self.table.transform(frame))

    def as_batch(self, row: Any) -> Any:
        """An `X` of one row, from a single row or from such an `X`."""
        if isinstance(row, str | BaseData):
            return [row]
        if isinstance(row, pd.Series | Mapping) and not self.as_given:
            return pd.DataFrame([row]).infer_objects()
        if isinstance(row, list) and row and isinstance(row[0], Real):
            return [row]
        return row.reshape(1, -1) if getattr(row, "ndim", 0) == 1 else row

    def _checked(self, X: Any, owner: str) -> Any:
        if self.width is not None and X.shape[1] != self.width and not self._ragged(X):
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {self.width} features "
                "as input"
            )
        return X

    def _ragged(self, X: Any) -> bool:
        """Token ids for the user's encoder may be padded to any length."""
        return self.as_given and "int" in str(X.dtype) and not sparse.issparse(X)

    def state(self) -> dict[str, Any]:
        """The fields in JSON's types."""
        table = None if self.table is None else self.table.state()
        return {"width": self.width, "table": table, "as_given": self.as_given}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The inverse of `state`."""
        table = None if state["table"] is None else TableEncoder.from_state(state["table"])
        return cls(state["width"], table, state["as_given"])
