"""What the tables of rows have in common: they start with each row's id and kept columns."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from torch_rgmp._utils.names import NameIndex
from torch_rgmp.features import TableEncoder
from torch_rgmp.io import Dataset


def leading_columns(
    data: Dataset, table: TableEncoder | None, ids: Sequence[str] | None = None
) -> pd.DataFrame:
    """The columns `ids`, or else the model's id column, or else `row`; then `data.kept`."""
    first = {str(column.name): column.reset_index(drop=True) for column in _ids(data, table, ids)}
    kept = pd.DataFrame() if data.kept is None else data.kept.reset_index(drop=True)
    if not first:
        numbers = pd.DataFrame({"row": data.row_numbers})
        return pd.concat([numbers, _renamed(kept, numbers)], axis=1)
    return pd.concat([pd.DataFrame(first), kept.drop(columns=list(first), errors="ignore")], axis=1)


def _ids(data: Dataset, table: TableEncoder | None, names: Sequence[str] | None) -> list[pd.Series]:
    if not isinstance(data.X, pd.DataFrame):
        if names:
            raise ValueError("--id names a column, which only a table has")
        return []
    if names:
        index = NameIndex(data.feature_names)
        return [data.X.iloc[:, index.position(name, "--id")] for name in names]
    column = None if table is None else table.ids(data.X)
    return [] if column is None else [column]


def with_texts_kept(data: Dataset, table: TableEncoder | None) -> Dataset:
    """`data`, keeping the model's columns of text if it keeps no others."""
    if data.kept is not None or table is None or not isinstance(data.X, pd.DataFrame):
        return data
    index = NameIndex(data.feature_names)
    texts = [name for name, kind in table.columns_.items() if kind == "text"]
    positions = [position for name in texts for position in index.find(name)]
    return replace(data, kept=data.X.iloc[:, positions])


def beside(inputs: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Both, row by row. An input column that is named as a result becomes `input_NAME`."""
    return pd.concat([_renamed(inputs, results), results.reset_index(drop=True)], axis=1)


def _renamed(inputs: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    taken = {*inputs, *results}
    names = {}
    for name in inputs.columns.intersection(results.columns):
        free = name
        while free in taken:
            free = f"input_{free}"
        names[name] = free
        taken.add(free)
    return inputs.rename(columns=names).reset_index(drop=True)


def joiner_for(names: Sequence[str], preferred: str | None = None) -> str:
    """A separator that is in no label's name, so that the tags can be split again."""
    used = set("".join(names))
    return next((mark for mark in f"{preferred or ''};|," if mark not in used), "\n")
