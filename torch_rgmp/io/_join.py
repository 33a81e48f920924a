"""Several files as one data set."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.messages import listing, option
from torch_rgmp._utils.names import NameIndex, are_numbered
from torch_rgmp.io._label_columns import label_order
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._table import TableReading
from torch_rgmp.io._types import Dataset, ReadMatrix, RowBlock, label_matrix


def as_one_table(tables: Sequence[RowBlock]) -> list[RowBlock]:
    """Each file's table, with its rows numbered on from those of the file before it.

    A column is spelled as in the first file that has it.
    """
    names: list[str] = []
    last_number = 0
    parts = []
    for table in tables:
        index = NameIndex(names)
        columns = {}
        for name, cells in table.columns.items():
            earlier = [names[i] for i in index.find(name) if names[i] not in table.columns]
            if earlier and earlier[0] not in columns:
                name = earlier[0]
            columns[name] = cells
        names = list(dict.fromkeys([*names, *columns]))
        numbers = [last_number + number for number in table.numbers]
        last_number = numbers[-1]
        parts.append(table._replace(columns=columns, numbers=numbers))
    return parts


def check_columns(tables: Sequence[RowBlock], reading: TableReading, options: ReadOptions) -> None:
    """Refuse a file that lacks labels, or a feature that `columns` does not name outright."""
    named = NameIndex(options.columns)
    features = options.used_features(reading.feature_names)
    features = [name for name in features if not named.find(name)]
    for table in tables:
        _check_label_columns(table, reading, options)
        absent = [name for name in features if name not in table.columns]
        if table.source.is_nested:  # records leave out the keys that they have no value for
            absent = [name for name in absent if _is_always_filled(name, tables)]
        if absent:
            raise table.source.error(
                f"lacks the columns {listing(absent)} of the other files, and has "
                f"{listing(list(table.columns))}; rename them, or name those to use in "
                f"{option('columns')}, and any that a file lacks will be empty there"
            )


def _check_label_columns(table: RowBlock, reading: TableReading, options: ReadOptions) -> None:
    if reading.label_columns and table.columns.keys().isdisjoint(reading.label_columns):
        columns = listing(reading.label_columns)
        raise table.source.error(f"lacks the label columns {columns} of the other files")
    absent = reading.lacking_label_columns(table)
    if absent and not table.source.is_nested and options.tags_not_in_file is None:
        raise table.source.error(
            f"lacks the label columns {listing(absent)} of the other files; set "
            f"{option('tags_not_in_file', 'unknown')} if this file was tagged without them in "
            f"mind, or {option('tags_not_in_file', 'absent')} if they apply to no row here"
        )


def _is_always_filled(name: str, tables: Sequence[RowBlock]) -> bool:
    """Whether every row has a value, in the files that have the column."""
    return all(None not in table.columns.get(name, ()) for table in tables)


def aligned(sources: Sequence[Source], parts: Sequence[Dataset]) -> list[Dataset]:
    """Files of matrices, with the same features and labels in the same order.

    Their rows are numbered on from file to file.
    """
    if len(parts) == 1:
        return list(parts)
    features = max((part.feature_names for part in parts), key=len)
    labels = max((part.label_names for part in parts), key=len)
    rows_before = 0
    alike = []
    for source, part in zip(sources, parts, strict=True):
        part = replace(
            part,
            X=_aligned_features(source, part, features),
            y=_aligned_labels(source, part, labels),
            feature_names=features,
            label_names=labels,
            row_numbers=rows_before + part.row_numbers,
        )
        alike.append(part)
        rows_before += len(part)
    return alike


def _aligned_features(source: Source, part: Dataset, names: list[str]) -> pd.DataFrame | ReadMatrix:
    found = part.feature_names
    if sparse.issparse(part.X) and found == names[: len(found)] and are_numbered(names):
        return _widened(part.X, len(names))
    differing = sorted(set(found).symmetric_difference(names))
    if differing:
        raise source.error(f"its features differ from another file's in {listing(differing)}")
    if found == names:
        return part.X
    order = pd.Index(found).get_indexer(names)
    if isinstance(part.X, pd.DataFrame):
        return part.X.iloc[:, order]
    return part.X[:, order]


def _aligned_labels(source: Source, part: Dataset, names: list[str]) -> ReadMatrix | None:
    if part.y is None:
        if names:
            raise source.error("has no labels, but another file has")
        return None
    if are_numbered(names) and are_numbered(part.label_names):
        return label_matrix(_widened(part.y, len(names)))
    return part.y[:, label_order(source, part.label_names, names)]


def _widened(matrix: ReadMatrix, width: int) -> sparse.csr_matrix:
    wider = sparse.csr_matrix(matrix, copy=True)
    wider.resize(wider.shape[0], width)
    return wider


def joined(parts: Sequence[Dataset]) -> Dataset:
    """The rows of data sets that have the same columns."""
    first = parts[0]
    if len(parts) == 1:
        return first
    y = None
    if first.y is not None:
        y = label_matrix(_stacked_matrices([part.y for part in parts]))
    kept = None
    if first.kept is not None:
        kept = pd.concat([part.kept for part in parts], ignore_index=True)
    if any(isinstance(part.X, pd.DataFrame) for part in parts):
        X = pd.concat(map(_as_frame, parts), ignore_index=True)
    else:
        X = _stacked_matrices([part.X for part in parts])
    return replace(
        first,
        X=X,
        y=y,
        kept=kept,
        hierarchy=list(dict.fromkeys(pair for part in parts for pair in part.hierarchy)),
        row_numbers=np.concatenate([part.row_numbers for part in parts]),
    )


def _as_frame(part: Dataset) -> pd.DataFrame:
    if isinstance(part.X, pd.DataFrame):
        return part.X
    dense = part.X if isinstance(part.X, np.ndarray) else part.X.toarray()
    return pd.DataFrame(dense, columns=part.feature_names)


def _stacked_matrices(parts: list[ReadMatrix]) -> ReadMatrix:
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_matrix(part) for part in parts], "csr")
    return np.concatenate(parts)
