"""Which rows are examples to learn from: not those that nobody tagged, nor one for each tag."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.messages import listing, option
from torch_rgmp.io._label_columns import label_columns
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Block, Dataset, Options, label_matrix
from torch_rgmp.io.cells import Cell, are_rare

_VERDICTS = ("accept", "reject", "ignore")  # Prodigy's, in its column `answer`
_ROWS_ALIKE = 10  # fewer may have the same tags by chance
_LEAST_RUN = 5  # of untagged rows, to be refused
_CHANCE = 1e-4  # that a file has such a run, if its untagged rows are scattered
_TEXT_SPACES = 2  # in a cell, on average; names such as New York have fewer
_NEW_TAGS_PER_COPY = 4  # where rows merely happen to be equal, so as often are their tags


def finished(blocks: Iterable[Block], options: Options) -> Iterator[Block]:
    """One file's blocks without the rows that a labelling tool marks as rejected or not done.

    Under `untagged_rows="keep"` those rows stay, and have no tags.
    """
    start = 1
    left_out = 0
    for block in blocks:
        count = len(block.lines)
        block = block._replace(numbers=block.numbers or range(start, start + count))
        start += count
        names = list(block.columns)
        labels = [
            names[i] for i in label_columns(block.source, names, options.labels, strict=False)
        ]
        is_done = _are_done(block, labels, options)
        if all(is_done):
            yield block
        elif options.untagged_rows == "keep":
            yield _without_tags(block, labels, is_done)
        else:
            left_out += is_done.count(False)
            if any(is_done):
                yield block.take([row for row in range(count) if is_done[row]])
    if left_out and options.untagged_rows is None:
        block.source.warn(f"left out the rows that nobody labelled or accepted: {left_out:,}")


def _are_done(block: Block, labels: list[str], options: Options) -> list[bool]:
    if labels == ["annotations"] and any(name.startswith("data.") for name in block.columns):
        return list(map(_has_annotation, block.column("annotations")))  # Label Studio
    answers = block.column("answer")
    everything = [True] * len(block.lines)
    if not labels or "answer" in labels or any(cell not in (*_VERDICTS, None) for cell in answers):
        return everything
    are_accepted = [cell in ("accept", None) for cell in answers]
    is_prodigy = "_task_hash" in block.columns or "_input_hash" in block.columns
    if is_prodigy or options.untagged_rows == "skip":
        return are_accepted
    if options.untagged_rows == "keep" or all(are_accepted):
        return everything
    row = are_accepted.index(False)
    raise block.source.error(
        f"the column 'answer' says {answers[row]!r}, so the row's tags may not apply; set "
        f"{option('untagged_rows', 'skip')} to leave such rows out, or "
        f"{option('untagged_rows', 'keep')} if their tags hold",
        block.lines[row],
    )


def _has_annotation(cell: Cell) -> bool:
    if not isinstance(cell, list):
        return cell is not None
    return not all(isinstance(each, dict) and each.get("was_cancelled") for each in cell)


def _without_tags(block: Block, labels: list[str], is_done: list[bool]) -> Block:
    columns = dict(block.columns)
    for name in labels:
        cells = zip(columns[name], is_done, strict=True)
        columns[name] = [cell if done else None for cell, done in cells]
    return block._replace(columns=columns)


def as_asked(data: Dataset, options: Options) -> Dataset:
    """`data` with its repeated rows merged and its untagged rows left out, if `options` say so."""
    if data.y is None:
        return data
    if options.repeated_rows == "merge" and isinstance(data.X, pd.DataFrame):
        data = _merged(data, _examples(data.X))
    if options.untagged_rows == "skip":
        data = data.take(np.flatnonzero(~_are_untagged(data)))
    return data


def check_rows(data: Dataset, blocks: Sequence[Block], options: Options) -> None:
    """Refuse the rows of `blocks`, one for each file, if they may not be what they seem."""
    if options.untagged_rows is None:
        _check_untagged(data, blocks)
    if options.repeated_rows is None:
        _check_repeated(data, blocks)


def check_labels(source: Source, data: Dataset, options: Options) -> None:
    """Refuse labels from which nothing can be learnt."""
    if not len(data):
        raise source.error(f"no row has a tag; check {option('labels')}")
    present = sparse.csr_matrix(data.y == 1)
    is_full = present.nnz == len(data) * len(data.label_names)
    if is_full and len(data) >= _ROWS_ALIKE and options.label_names is None:
        problem = f"every row has every tag of {listing(data.label_names)}"
        raise source.error(f"{problem}, so nothing can be learnt; list only the tags that apply")


def _place(blocks: Sequence[Block], row: int) -> tuple[Source, int]:
    """The file and line of a row of the joined blocks."""
    for block in blocks:
        if row < len(block.lines):
            break
        row -= len(block.lines)
    return block.source, block.lines[row]


def _are_untagged(data: Dataset) -> np.ndarray:
    return np.diff(sparse.csr_matrix(data.y).indptr) == 0


def _check_untagged(data: Dataset, blocks: Sequence[Block]) -> None:
    """Refuse a long run of rows without tags, which is where someone stopped tagging."""
    is_untagged = _are_untagged(data)
    fix = (
        f"set {option('untagged_rows', 'skip')} if they are not yet tagged, or "
        f"{option('untagged_rows', 'keep')} if no tag applies to them"
    )
    if is_untagged.all():
        where = f"the column {listing(data.label_columns)} holds no tags"
        keep = option("untagged_rows", "keep")
        raise blocks[0].source.error(f"{where}; check {option('labels')}, or set {keep}")
    steps = np.diff(is_untagged.astype(int), prepend=0, append=0)
    starts = np.flatnonzero(steps == 1)
    lengths = np.flatnonzero(steps == -1) - starts
    longest = lengths.max(initial=0)
    if longest < _LEAST_RUN or are_rare(longest, len(data)):
        return
    rate = (is_untagged.sum() - longest + 1) / (len(data) - longest + 2)
    if len(data) * rate**longest < _CHANCE:
        source, line = _place(blocks, starts[lengths.argmax()])
        raise source.error(f"{longest:,} rows from here on have no tags; {fix}", line)


def _examples(X: pd.DataFrame) -> np.ndarray:
    """A number from 0 for each row, shared by those with the same texts, or else the same cells.

    Beside a text, the rows of one example may differ in a serial number or in who gave the tag.
    """
    cells = X.astype(str)
    texts = [name for name in X if cells[name].str.count(" ").mean() >= _TEXT_SPACES]
    cells = cells[texts or list(X)]
    if cells.columns.empty:
        return np.arange(len(X))
    return pd.factorize(pd.util.hash_pandas_object(cells, index=False))[0]


def _check_repeated(data: Dataset, blocks: Sequence[Block]) -> None:
    """Refuse a table that has a row for each tag of an example."""
    y = sparse.csr_matrix(data.y)
    tags_per_row = np.diff(y.indptr)
    if tags_per_row.max() != 1:
        return
    tagged = np.flatnonzero(tags_per_row)
    rows = pd.DataFrame({"example": _examples(data.X)[tagged], "tag": y.indices})
    is_copy = rows.duplicated().to_numpy()
    is_further_tag = rows.duplicated("example").to_numpy() & ~is_copy
    count = is_further_tag.sum()
    if are_rare(count, len(rows)) or count <= _NEW_TAGS_PER_COPY * is_copy.sum():
        return
    if rows["example"].nunique() > 1:
        source, line = _place(blocks, tagged[is_further_tag.argmax()])
        raise source.error(
            f"repeats an earlier row with another tag ({count:,} such repeated rows); set "
            f"{option('repeated_rows', 'merge')} if they are one example with several tags, or "
            f"{option('repeated_rows', 'keep')} if each is an example",
            line,
        )


def _merged(data: Dataset, examples: np.ndarray) -> Dataset:
    """The first row of each example, with the labels that any of its rows has."""
    rows = np.arange(len(data))
    members = sparse.csr_matrix((np.ones(len(data)), (examples, rows)))
    y = sparse.csr_matrix(data.y)
    present = (members @ (y == 1)) > 0
    y.data = np.isnan(y.data).astype(np.float32)
    missing = sparse.csr_matrix((members @ y > 0) > present, dtype=np.float32)
    missing.data[:] = np.nan
    first_rows = np.unique(examples, return_index=True)[1]
    return replace(data.take(first_rows), y=label_matrix(present + missing))
