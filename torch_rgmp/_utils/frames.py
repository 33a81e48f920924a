"""Other libraries' tables and columns, as pandas' and as lists."""

from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse


def as_pandas(values: Any) -> Any:
    """A table as a DataFrame, and a column or any other sequence as a list.

    Arrays, tensors and pandas' own objects come back as they are. A dict is a table if all its
    values are columns, and otherwise one row. A list of dicts has a row for each.
    """
    if isinstance(values, pd.DataFrame | pd.Series | np.ndarray | str) or sparse.issparse(values):
        return values
    found = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(found, nw.LazyFrame):
        found = found.collect()
    if isinstance(found, nw.DataFrame):
        return pd.DataFrame({name: _column(found[name]) for name in found.columns})
    if isinstance(found, nw.Series):
        return found.to_list()
    if hasattr(values, "to_pylist"):  # Arrow's arrays
        values = values.to_pylist()
    elif hasattr(values, "to_pandas"):  # Hugging Face's data sets
        return values.to_pandas()
    elif isinstance(values, Mapping):
        if values and all(map(_is_column, values.values())):
            return pd.DataFrame({name: as_pandas(column) for name, column in values.items()})
        values = [values]
    elif _is_column(values) and not hasattr(values, "shape") and not isinstance(values, tuple):
        values = list(values)
    if _is_records(values):
        return pd.json_normalize(list(map(dict, values)))  # nested keys as in a JSON file
    return values


def in_order_of(names: list[str] | None, values: Any) -> Any:
    """`values`, with its columns in the order of `names` if it is a frame of just those."""
    if isinstance(values, pd.DataFrame) and sorted(map(str, values.columns)) == sorted(names or ()):
        return values.rename(columns=str)[names]
    return values


def has_no_rows(X: Any) -> bool:
    """Whether `X` is an empty list, or an array or table without rows."""
    if hasattr(X, "shape"):
        return X.shape[:1] == (0,)
    return isinstance(X, list | tuple) and not X


def _is_records(values: object) -> bool:
    if not isinstance(values, list | tuple) or not values:
        return False
    return all(isinstance(row, Mapping) for row in values)


def _is_column(values: object) -> bool:
    is_ordered = isinstance(values, Iterable) and not isinstance(values, set | frozenset)
    return is_ordered and not isinstance(values, str | bytes | Mapping)


def _column(series: "nw.Series[Any]") -> pd.Series:
    if series.dtype.is_numeric() and series.dtype != nw.Decimal:
        return pd.Series(series.to_numpy())
    is_category = series.dtype in (nw.Categorical, nw.Enum)
    return pd.Series(series.to_list(), dtype="category" if is_category else None)
