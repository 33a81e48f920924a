"""Reading the file to learn from."""

import argparse
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp.cli._console import Console
from torch_rgmp.cli._layout import Layout, about, find_column
from torch_rgmp.cli._options import FILE_OPTIONS, given
from torch_rgmp.estimators.table import TableEncoder
from torch_rgmp.io import Dataset, read
from torch_rgmp.io._types import listing, shorten


@dataclass(frozen=True)
class TrainingFile:
    """The rows, their weights if a column holds any, and how to read other files alike."""

    data: Dataset
    weight: np.ndarray | None
    layout: Layout


def read_labelled(args: argparse.Namespace, **options: Any) -> Dataset:
    """The file `args.data`, which must have labels."""
    options |= given(args, (*FILE_OPTIONS, "tag_separator", "zero_based", "n_features"))
    data = read(args.data, args.labels, **options)
    if data.y is None:
        raise ValueError(
            f"{args.data}: name the labels with --labels; "
            f"the columns are {listing(data.feature_names)}"
        )
    return data


def read_training_file(args: argparse.Namespace, console: Console) -> TrainingFile:
    """Read `args.data`, and say how each column was understood."""
    types = dict(args.column_types or ())
    data = read_labelled(args, text_columns=Layout.text_among(types))
    weight, table = None, None
    with about(args.data):
        if args.sample_weight is not None:
            data, weight = _take_weight(data, args.sample_weight)
        if isinstance(data.X, pd.DataFrame):
            table = TableEncoder(types).fit(data.X)
        elif types:
            raise ValueError("--type applies to a table, but this file holds a matrix of numbers")

    console.note(f"{args.data}: {len(data):,} rows")
    console.note(f"  {len(data.label_names):,} labels: {listing(data.label_names)}")
    for line in table.describe() if table else [f"{data.X.shape[1]:,} numeric features"]:
        console.note(f"  {line}")
    if weight is not None:
        console.note(f"  {args.sample_weight}: each row's weight, not a feature")
    if table:
        console.note("  (--type COLUMN=TYPE reads a column in another way)")
    return TrainingFile(data, weight, Layout.of_training(data, table, args))


def _take_weight(data: Dataset, name: str) -> tuple[Dataset, np.ndarray]:
    place = find_column(data.feature_names, name, "--sample-weight")
    rest = np.delete(np.arange(data.X.shape[1]), place)
    cells = data.X.iloc if isinstance(data.X, pd.DataFrame) else data.X
    column = cells[:, [place]]
    column = np.ravel(column.toarray() if sparse.issparse(column) else column)
    weight = pd.to_numeric(pd.Series(column), errors="coerce").to_numpy(float, na_value=np.nan)
    for row in np.flatnonzero(~(np.isfinite(weight) & (weight >= 0))):
        cell = "an empty cell" if pd.isna(column[row]) else shorten(column[row])
        raise ValueError(f"column {name!r}, row {row + 1}: {cell} is not a weight of 0 or more")
    names = [data.feature_names[i] for i in rest]
    return replace(data, X=cells[:, rest], feature_names=names), weight
