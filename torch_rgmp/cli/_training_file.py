"""Reading the files to learn from."""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.labels import split_missing
from torch_rgmp._utils.messages import listing, shorten
from torch_rgmp._utils.names import NameIndex, are_numbered
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._new_file import about
from torch_rgmp.cli._options import FILE_OPTIONS, REMEMBERED_OPTIONS, data_files, given
from torch_rgmp.features import Features, FileLayout, score_columns
from torch_rgmp.io import Dataset, is_label_file, read, read_tag_names
from torch_rgmp.io.cells import clean, to_number


class TrainingFile(NamedTuple):
    """The rows to learn from, how their columns are read, and each row's weight and group."""

    data: Dataset
    features: Features
    weight: np.ndarray | None = None
    groups: list[Any] | None = None


def read_with_labels(args: argparse.Namespace, types: Mapping[str, str] | None = None) -> Dataset:
    """The rows of the files that `args` name, which must have labels.

    `types` are those that the user gave some columns.
    """
    types = types or {}
    names = (*FILE_OPTIONS, *REMEMBERED_OPTIONS, "n_features", "columns", "keep", "corrections")
    options = given(args, names)
    not_features = given(args, ["sample_weight", "groups"])
    if "columns" in options:
        options["columns"] = [*args.columns, *not_features.values()]
    options["column_types"] = {**types, **dict.fromkeys(not_features.values(), "ignore")}
    options["text_columns"] = [name for name, kind in types.items() if kind != "number"]
    if "groups" in not_features:
        options["text_columns"].append(args.groups)

    data = read(data_files(args), **options)
    if data.y is None:
        columns = listing(data.feature_names)
        raise ValueError(f"{args.data}: name the labels with --labels; the columns are {columns}")
    if not given(args, ["min_count"]):
        return data
    with about(args.data):
        return data.without_rare_labels(args.min_count)


def read_training_file(args: argparse.Namespace, console: Console) -> TrainingFile:
    """Read the files that `args` name, and report how."""
    types = dict(args.column_types or ())
    data = read_with_labels(args, types)
    if data.format == "fasttext" and not types:  # however short and repetitive its lines are
        types = dict.fromkeys(data.feature_names, "text")
    weight = None
    groups = None
    with about(args.data):
        if given(args, ["sample_weight"]):
            data, weight = _take_weight(data, args.sample_weight)
        if args.groups is not None:
            data, groups = _take_column(data, args.groups, "--groups")
        features = Features.fit(data.X, types, own_encoder=False)

    further = f" and {len(args.more_data):,} more" if args.more_data else ""
    console.note(f"{args.data}{further}: {len(data):,} rows")
    for line in [*_about_corrections(data), *_about_labels(data), *_about_columns(features, args)]:
        console.note(f"  {line}")
    layout = _layout(args, data, is_table=features.table is not None)
    return TrainingFile(data, replace(features, file=layout), weight, groups)


def read_scores_file(args: argparse.Namespace, console: Console) -> TrainingFile:
    """The rows of `args.data` with only their columns of scores, and the file's layout."""
    data = read_with_labels(args)
    with about(args.data):
        columns = score_columns(data.feature_names, data.label_names)
    layout = replace(_layout(args, data, is_table=True), feature_names=columns)
    features = Features(len(columns or data.feature_names), file=layout)
    console.note(f"{args.data}: {len(data):,} rows, {len(data.label_names):,} labels")
    for line in [*_about_corrections(data), f"scores: {listing(columns or data.feature_names)}"]:
        console.note(f"  {line}")
    with about(args.data):
        scores: Any = features.select(data, data.label_names)
    if sparse.issparse(scores):
        scores = scores.toarray()
    X = pd.DataFrame(np.asarray(scores), columns=columns)
    return TrainingFile(replace(data, X=X), features)


def _about_corrections(data: Dataset) -> list[str]:
    lines = []
    if data.replaced_rows:
        lines.append(f"rows replaced by a later file's with the same id: {data.replaced_rows:,}")
    if data.corrected_tags:
        lines.append(f"tags corrected as accepted in the audit: {data.corrected_tags:,}")
    return lines


def _about_labels(data: Dataset) -> list[str]:
    lines = [f"{len(data.label_names):,} labels: {listing(data.label_names)}"]
    y = sparse.csr_array(data.y)
    untagged = np.count_nonzero(np.diff(y.indptr) == 0)
    if untagged:
        lines.append(
            f"rows with no label: {untagged:,}. They teach that none applies; "
            "--untagged-rows skip leaves them out"
        )
    _, missing = split_missing(y)
    if missing.nnz:
        names = [data.label_names[label] for label in np.unique(missing.indices)]
        rows = np.count_nonzero(np.diff(missing.indptr))
        lines.append(f"rows in which some labels are not known: {rows:,} ({listing(names)})")
    if data.hierarchy:
        lines.append(f"a hierarchy of {len(data.hierarchy):,} pairs")
    return lines


def _about_columns(features: Features, args: argparse.Namespace) -> list[str]:
    if features.table is None:
        lines = [f"{features.width:,} numeric features"]
    else:
        lines = list(features.table.describe())
    if given(args, ["sample_weight"]):
        lines.append(f"{args.sample_weight}: each row's weight, not a feature")
    if args.groups is not None:
        lines.append(f"{args.groups}: each row's group, not a feature")
    if features.table is not None:
        lines.append("(--type COLUMN=TYPE reads a column in another way; --columns chooses some)")
    return lines


def _layout(args: argparse.Namespace, data: Dataset, *, is_table: bool) -> FileLayout:
    """What a model remembers of the file, so that no other file need travel with it."""
    remembered = given(args, REMEMBERED_OPTIONS)
    labels = remembered.get("labels", [])
    # A range would mean other columns in a file that orders them differently.
    if is_label_file(labels) or any(":" in name for name in labels):
        remembered["labels"] = data.label_columns
    if args.tag_names is not None:
        remembered["tag_names"] = read_tag_names(args.tag_names).names
    if args.header_row == 0:
        remembered["header_row"] = 0
    if data.format == "fasttext":
        remembered["fallback_format"] = data.format
    if not is_table and not are_numbered(data.feature_names):
        remembered["feature_names"] = data.feature_names
    return FileLayout(**remembered)


def _take_column(data: Dataset, name: str, flag: str) -> tuple[Dataset, list[Any]]:
    """`data` without a column, and its cells."""
    place = NameIndex(data.feature_names).position(name, flag)
    X: Any = data.X.iloc if isinstance(data.X, pd.DataFrame) else data.X
    column = X[:, [place]]
    if sparse.issparse(column):
        column = column.toarray()
    cells = [clean(cell) for cell in np.ravel(column).tolist()]
    others = np.delete(np.arange(data.X.shape[1]), place)
    names = [data.feature_names[i] for i in others]
    return replace(data, X=X[:, others], feature_names=names), cells


def _take_weight(data: Dataset, name: str) -> tuple[Dataset, np.ndarray]:
    data, cells = _take_column(data, name, "--sample-weight")
    weight = np.array([to_number(cell) for cell in cells], dtype=float)
    is_valid = np.isfinite(weight) & (weight >= 0)
    if not is_valid.all():
        row = is_valid.argmin()
        cell = "an empty cell" if cells[row] is None else shorten(cells[row])
        number = data.row_numbers[row]
        raise ValueError(f"column {name!r}, row {number}: {cell} is not a weight of 0 or more")
    return data, weight
