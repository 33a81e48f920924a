"""Which rows are examples to learn from: not those that nobody tagged, nor one for each tag."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.messages import listing, option
from torch_rgmp.io._label_matrix import merged_rows
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Dataset, ReadError, RowBlock
from torch_rgmp.io.cells import are_rare

_CHANCE = 1e-4  # that a file has a run that is refused, if its untagged rows are scattered
_ROWS_ALIKE = 10  # fewer may have the same tags by chance
_LEAST_UNTAGGED = 5
# With the tags of this share of the rows blanked, F1 on new rows fell by 0.05. In a set of support
# messages, fewer than a tenth of the rows have no tag that applies.
_UNTAGGED_SHARE = 0.2
_TEXT_SPACES = 2  # in a cell, on average; names such as New York have fewer
_NEW_TAGS_PER_COPY = 4  # where rows merely happen to be equal, so as often are their tags


def as_examples(data: Dataset, options: ReadOptions) -> Dataset:
    """`data` with its repeated rows merged and its untagged rows left out, if `options` say so."""
    if options.repeated_rows == "merge" and isinstance(data.X, pd.DataFrame):
        examples = _example_numbers(data.X)
        _, first_rows = np.unique(examples, return_index=True)
        data = replace(data.take(first_rows), y=merged_rows(data.y, examples))
    if options.untagged_rows == "skip":
        data = data.take(np.flatnonzero(~_are_untagged(data)))
    return data


def check_rows(data: Dataset, tables: Sequence[RowBlock], options: ReadOptions) -> None:
    """Refuse the rows of `data`, which are those of `tables`, if they may not be examples."""
    if options.untagged_rows is None:
        _check_untagged(data, tables)
    if options.repeated_rows is None:
        _check_repeated(data, tables)


def check_labels(source: Source, data: Dataset, options: ReadOptions) -> None:
    """Refuse labels from which nothing can be learnt."""
    if not len(data):
        raise source.error(f"no row has a tag; check {option('labels')}")
    if not data.label_names:
        raise source.error(f"{option('drop_tags')} leaves no tag")
    present = sparse.csr_matrix(data.y == 1)
    is_full = present.nnz == len(data) * len(data.label_names)
    if is_full and len(data) >= _ROWS_ALIKE and options.label_names is None:
        problem = f"every row has every tag of {listing(data.label_names)}"
        raise source.error(f"{problem}, so nothing can be learnt; list only the tags that apply")


def _error_at(tables: Sequence[RowBlock], row: int, message: str) -> ReadError:
    """An error that names the file and line of a row of the joined tables."""
    for table in tables:
        if row < len(table.lines):
            break
        row -= len(table.lines)
    return table.source.error(message, table.lines[row])


def _are_untagged(data: Dataset) -> np.ndarray:
    return np.diff(sparse.csr_matrix(data.y).indptr) == 0


def _check_untagged(data: Dataset, tables: Sequence[RowBlock]) -> None:
    """Refuse many rows without tags, or a long run of them, where someone may have stopped."""
    is_untagged = _are_untagged(data)
    keep = option("untagged_rows", "keep")
    if is_untagged.all():
        problem = f"the column {listing(data.label_columns)} holds no tags"
        raise tables[0].source.error(f"{problem}; check {option('labels')}, or set {keep}")
    count = is_untagged.sum()
    if count < _LEAST_UNTAGGED:
        return
    skip = option("untagged_rows", "skip")
    fix = f"set {skip} if they are not yet tagged, or {keep} if no tag applies to them"

    steps = np.diff(is_untagged.astype(int), prepend=0, append=0)
    starts = np.flatnonzero(steps == 1)
    lengths = np.flatnonzero(steps == -1) - starts
    longest = lengths.max()
    rate_elsewhere = (count - longest + 1) / (len(data) - longest + 2)
    is_long = longest >= _LEAST_UNTAGGED and not are_rare(longest, len(data))
    if is_long and len(data) * rate_elsewhere**longest < _CHANCE:
        problem = f"{longest:,} rows from here on have no tags"
        raise _error_at(tables, starts[lengths.argmax()], f"{problem}; {fix}")
    if count > _UNTAGGED_SHARE * len(data):
        problem = f"{count:,} of {len(data):,} rows have no tags, as here"
        raise _error_at(tables, starts[0], f"{problem}; {fix}")


def _example_numbers(X: pd.DataFrame) -> np.ndarray:
    """A number from 0 for each row, shared by those with the same texts, or else the same cells.

    Beside a text, the rows of one example may differ in a serial number or in who gave the tag.
    """
    cells = X.astype(str)
    texts = [name for name in X if cells[name].str.count(" ").mean() >= _TEXT_SPACES]
    cells = cells[texts or list(X)]
    if cells.columns.empty:
        return np.arange(len(X))
    numbers, _ = pd.factorize(pd.util.hash_pandas_object(cells, index=False))
    return numbers


def _check_repeated(data: Dataset, tables: Sequence[RowBlock]) -> None:
    """Refuse a table that has a row for each tag of an example."""
    y = sparse.csr_matrix(data.y)
    tags_per_row = np.diff(y.indptr)
    if tags_per_row.max() != 1:
        return
    tagged = np.flatnonzero(tags_per_row)
    rows = pd.DataFrame({"example": _example_numbers(data.X)[tagged], "tag": y.indices})
    is_copy = rows.duplicated().to_numpy()
    is_further_tag = rows.duplicated("example").to_numpy() & ~is_copy
    count = is_further_tag.sum()
    may_be_chance = are_rare(count, len(rows)) or count <= _NEW_TAGS_PER_COPY * is_copy.sum()
    if may_be_chance or rows["example"].nunique() == 1:
        return
    message = (
        f"repeats an earlier row with another tag ({count:,} such repeated rows); set "
        f"{option('repeated_rows', 'merge')} if they are one example with several tags, or "
        f"{option('repeated_rows', 'keep')} if each is an example"
    )
    raise _error_at(tables, tagged[is_further_tag.argmax()], message)
