"""Reading the file to learn from."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.messages import listing, shorten
from torch_rgmp._utils.names import NameIndex, are_numbered
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._new_file import about
from torch_rgmp.cli._options import FILE_OPTIONS, REMEMBERED_OPTIONS, ROW_OPTIONS, data_files, given
from torch_rgmp.features import Features, FileLayout, score_columns
from torch_rgmp.io import Dataset, is_label_file, read, read_tag_names
from torch_rgmp.io.cells import clean, to_number


class TrainingFile(NamedTuple):
    """The rows to learn from, how their columns are read, and each row's weight and group."""

    data: Dataset
    features: Features
    weight: np.ndarray | None = None
    groups: list[Any] | None = None


def read_with_labels(args: argparse.Namespace, text_columns: Sequence[str] = ()) -> Dataset:
    """The rows of the files that `args` name, which must have labels."""
    options = given(args, (*FILE_OPTIONS, *REMEMBERED_OPTIONS, "n_features", "columns", "keep"))
    if "columns" in options:
        options["columns"] = [*args.columns, *given(args, ["sample_weight", "groups"]).values()]
    data = read(data_files(args), text_columns=text_columns, **options)
    if data.y is None:
        columns = listing(data.feature_names)
        raise ValueError(f"{args.data}: name the labels with --labels; the columns are {columns}")
    with about(args.data):
        return data.without_rare_labels(args.min_count) if given(args, ["min_count"]) else data


def read_training_file(args: argparse.Namespace, console: Console) -> TrainingFile:
    """Read `args.data`, and report how."""
    types = dict(args.column_types or ())
    texts = [name for name, kind in types.items() if kind != "number"]
    data = read_with_labels(args, [*texts, *given(args, ["groups"]).values()])
    if data.format == "fasttext" and not types:  # however short and repetitive its lines are
        types = dict.fromkeys(data.feature_names, "text")
    weight = groups = None
    with about(args.data):
        if given(args, ["sample_weight"]):
            data, weight = _take_weight(data, args.sample_weight)
        if args.groups is not None:
            data, groups = _take_column(data, args.groups, "--groups")
        features = Features.fit(data.X, types, own_encoder=False)

    others = len(data_files(args)) - 1
    console.note(f"{args.data}{f' and {others:,} more' if others else ''}: {len(data):,} rows")
    console.note(f"  {len(data.label_names):,} labels: {listing(data.label_names)}")
    if untagged := np.count_nonzero(np.ravel(cast(Matrix, data.y).sum(1)) == 0):
        console.note(
            f"  rows with no label: {untagged:,}. They teach that none applies; "
            "--untagged-rows skip leaves them out"
        )
    if data.hierarchy:
        console.note(f"  a hierarchy of {len(data.hierarchy):,} pairs")
    table = features.table
    for line in table.describe() if table else [f"{features.width:,} numeric features"]:
        console.note(f"  {line}")
    if weight is not None:
        console.note(f"  {args.sample_weight}: each row's weight, not a feature")
    if groups is not None:
        console.note(f"  {args.groups}: each row's group, not a feature")
    if table:
        console.note("  (--type COLUMN=TYPE reads a column in another way; --columns chooses some)")

    layout = _layout(args, data, is_table=table is not None)
    return TrainingFile(data, replace(features, file=layout), weight, groups)


def read_scores_file(args: argparse.Namespace, console: Console) -> TrainingFile:
    """The rows of `args.data` with only their columns of scores, and the file's layout."""
    data = read_with_labels(args)
    with about(args.data):
        columns = score_columns(data.feature_names, data.label_names)
    layout = replace(_layout(args, data, is_table=True), feature_names=columns)
    features = Features(len(columns or data.feature_names), file=layout)
    console.note(f"{args.data}: {len(data):,} rows, {len(data.label_names):,} labels")
    console.note(f"  scores: {listing(columns or data.feature_names)}")
    with about(args.data):
        X: Any = features.select(data, data.label_names)
    X = X.toarray() if sparse.issparse(X) else X
    return TrainingFile(replace(data, X=pd.DataFrame(np.asarray(X), columns=columns)), features)


def _layout(args: argparse.Namespace, data: Dataset, *, is_table: bool) -> FileLayout:
    """What a model remembers of the file, so that no other file need travel with it."""
    layout = FileLayout(**given(args, ("labels", "tag_separator", "zero_based", *ROW_OPTIONS)))
    # A range would mean other columns in a file that orders them differently.
    if is_label_file(layout.labels) or any(":" in name for name in layout.labels):
        layout = replace(layout, labels=data.label_columns)
    if args.tag_names is not None:
        layout = replace(layout, tag_names=read_tag_names(args.tag_names).names)
    if args.header_row == 0:
        layout = replace(layout, header_row=0)
    if data.format == "fasttext":
        layout = replace(layout, fallback_format=data.format)
    if not is_table and not are_numbered(data.feature_names):
        layout = replace(layout, feature_names=data.feature_names)
    return layout


def _take_column(data: Dataset, name: str, flag: str) -> tuple[Dataset, list[Any]]:
    """`data` without a column, and its cells."""
    place = NameIndex(data.feature_names).position(name, flag)
    rest = np.delete(np.arange(data.X.shape[1]), place)
    X: Any = getattr(data.X, "iloc", data.X)
    column = X[:, [place]]
    cells = np.ravel(column.toarray() if sparse.issparse(column) else column).tolist()
    names = [data.feature_names[i] for i in rest]
    return replace(data, X=X[:, rest], feature_names=names), list(map(clean, cells))


def _take_weight(data: Dataset, name: str) -> tuple[Dataset, np.ndarray]:
    data, cells = _take_column(data, name, "--sample-weight")
    weight = np.array([to_number(cell) for cell in cells], dtype=float)
    if len(wrong := np.flatnonzero(~(np.isfinite(weight) & (weight >= 0)))):
        row = wrong[0]
        cell = "an empty cell" if cells[row] is None else shorten(cells[row])
        raise ValueError(f"column {name!r}, row {row + 1}: {cell} is not a weight of 0 or more")
    return data, weight
