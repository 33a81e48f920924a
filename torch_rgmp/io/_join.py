"""Several files as one data set."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.messages import listing, option
from torch_rgmp._utils.names import NameIndex, are_numbered
from torch_rgmp.io._label_columns import label_order
from torch_rgmp.io._source import Source
from torch_rgmp.io._table import TableReading
from torch_rgmp.io._types import Block, Dataset, Matrix, Options, label_matrix


def respelled(blocks: Sequence[Block]) -> list[Block]:
    """The files' blocks, with each column spelled as in the first file that has it."""
    names: list[str] = []
    alike = []
    for block in blocks:
        index, columns = NameIndex(names), {}
        for name, cells in block.columns.items():
            usual = [names[i] for i in index.find(name) if names[i] not in block.columns]
            columns[usual[0] if usual and usual[0] not in columns else name] = cells
        names = list(dict.fromkeys([*names, *columns]))
        alike.append(block._replace(columns=columns))
    return alike


def check_columns(blocks: Sequence[Block], reading: TableReading, options: Options) -> None:
    """Refuse a file that lacks the labels, or a feature that `columns` does not name outright."""
    features = reading.feature_names
    if options.number_columns is not None:  # a model's columns are known, and it ignores others
        needed = NameIndex([*options.number_columns, *options.text_columns])
        features = [name for name in features if needed.find(name)]
    named = NameIndex(options.columns)
    features = [name for name in features if not named.find(name)]
    for block in blocks:
        absent = [name for name in reading.label_columns if name not in block.columns]
        if absent and (absent == reading.label_columns or not block.source.is_nested):
            raise block.source.error(
                f"lacks the label columns {listing(absent)} of the other files"
            )
        absent = [name for name in features if name not in block.columns]
        if block.source.is_nested:  # records leave out the keys that they have no value for
            absent = [name for name in absent if _is_always_filled(name, blocks)]
        if absent:
            raise block.source.error(
                f"lacks the columns {listing(absent)} of the other files, and has "
                f"{listing(list(block.columns))}; rename them, or name those to use in "
                f"{option('columns')}, and any that a file lacks will be empty there"
            )


def _is_always_filled(name: str, blocks: Sequence[Block]) -> bool:
    """Whether every row has a value, in the files that have the column."""
    return all(None not in block.columns.get(name, ()) for block in blocks)


def aligned(sources: Sequence[Source], parts: Sequence[Dataset]) -> list[Dataset]:
    """Files of matrices, with the same features and labels in the same order."""
    features = max((part.feature_names for part in parts), key=len)
    labels = max((part.label_names for part in parts), key=len)
    alike = []
    for source, part in zip(sources, parts, strict=True):
        X, y, own = part.X, part.y, part.feature_names
        if sparse.issparse(X) and own == features[: len(own)] and are_numbered(features):
            X = _widened(X, len(features))
        elif odd := sorted(set(own).symmetric_difference(features)):
            raise source.error(f"its features differ from another file's in {listing(odd)}")
        elif own != features:
            X = getattr(X, "iloc", X)[:, pd.Index(own).get_indexer(features)]
        if y is None and labels:
            raise source.error("has no labels, but another file has")
        if y is not None and are_numbered(labels) and are_numbered(part.label_names):
            y = label_matrix(_widened(y, len(labels)))
        elif y is not None:
            y = y[:, label_order(source, part.label_names, labels)]
        alike.append(replace(part, X=X, y=y, feature_names=features, label_names=labels))
    return alike


def joined(parts: Sequence[Dataset]) -> Dataset:
    """The rows of data sets with the same columns. Their numbers count on from file to file."""
    if len(parts) == 1:
        return parts[0]
    numbers = [np.zeros(1, dtype=int)]
    for part in parts:
        numbers.append(numbers[-1][-1] + part.row_numbers)
    first = parts[0]
    return replace(
        first,
        X=_stacked([part.X for part in parts], first.feature_names),
        y=None if first.y is None else label_matrix(_stacked([part.y for part in parts], [])),
        kept=None if first.kept is None else pd.concat([p.kept for p in parts], ignore_index=True),
        hierarchy=list(dict.fromkeys(pair for part in parts for pair in part.hierarchy)),
        row_numbers=np.concatenate(numbers[1:]),
    )


def _widened(matrix: Matrix, width: int) -> sparse.csr_matrix:
    wider = sparse.csr_matrix(matrix, copy=True)
    wider.resize(wider.shape[0], width)
    return wider


def _stacked(parts: list[pd.DataFrame | Matrix], names: list[str]) -> pd.DataFrame | Matrix:
    if any(isinstance(part, pd.DataFrame) for part in parts):
        dense = (p.toarray() if isinstance(p, sparse.csr_matrix) else p for p in parts)
        frames = [
            p if isinstance(p, pd.DataFrame) else pd.DataFrame(p, columns=names) for p in dense
        ]
        return pd.concat(frames, ignore_index=True)
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_matrix(part) for part in parts], "csr")
    return np.concatenate(parts)
