"""Building and changing a matrix of labels, which holds 0, 1, and NaN for a missing label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from torch_rgmp._utils.labels import split_missing
from torch_rgmp.io._types import ReadMatrix, label_matrix


def merged_rows(y: ReadMatrix, groups: np.ndarray) -> ReadMatrix:
    """A row for each group from 0. A label is present if it is in any of the group's rows."""
    rows = np.arange(len(groups))
    members = sparse.csr_array((np.ones(len(rows)), (groups, rows)))
    present, missing = split_missing(sparse.csr_array(y))
    return label_matrix(_from_parts(members @ present, members @ missing))


def moved_labels(y: Any, tags: Sequence[str | None], names: Sequence[str]) -> sparse.csr_array:
    """`y`, whose columns are `tags`, with the columns `names`. Other tags are left out.

    Columns of the same tag are merged: it is present if any of them says so.
    """
    place = {name: label for label, name in enumerate(names)}
    sources = [column for column, tag in enumerate(tags) if tag in place]
    targets = [place[tag] for tag in tags if tag in place]
    moves = sparse.csr_array((np.ones(len(sources)), (sources, targets)), (len(tags), len(names)))
    present, missing = split_missing(sparse.csr_array(y))
    return _from_parts(present @ moves, missing @ moves)


def with_cells(
    y: ReadMatrix, rows: np.ndarray, labels: np.ndarray, values: np.ndarray
) -> ReadMatrix:
    """A copy of `y` in which the distinct cells `[rows[i], labels[i]]` hold `values[i]`."""
    if isinstance(y, np.ndarray):
        y = y.copy()
        y[rows, labels] = values
        return y
    changed = sparse.csr_array((np.ones(len(rows)), (rows, labels)), y.shape)
    present, missing = split_missing(sparse.csr_array(y))
    new_present, new_missing = split_missing(sparse.csr_array((values, (rows, labels)), y.shape))
    present = (present > changed) + new_present
    missing = (missing > changed) + new_missing
    return label_matrix(_from_parts(present, missing))


def _from_parts(present: sparse.csr_array, missing: sparse.csr_array) -> sparse.csr_array:
    """1 where `present` is above 0, and otherwise NaN where `missing` is."""
    is_present = present > 0
    gaps = ((missing > 0) > is_present).astype(np.float32)
    gaps.data[:] = np.nan
    return (is_present + gaps).sorted_indices()
