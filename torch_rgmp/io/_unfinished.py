"""The rows that a labelling tool marks as rejected, or as not yet done."""

from collections.abc import Iterable, Iterator

from torch_rgmp._utils.messages import option
from torch_rgmp.io._label_columns import label_columns
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._types import RowBlock
from torch_rgmp.io.cells import Cell

_ANSWERS = ("accept", "reject", "ignore", None)  # Prodigy's, in its column `answer`


def finished(blocks: Iterable[RowBlock], options: ReadOptions) -> Iterator[RowBlock]:
    """One file's blocks, with their rows numbered, and without the unfinished ones.

    Under `untagged_rows="keep"` those rows stay, and have no tags.
    """
    start = 1
    left_out = 0
    for block in blocks:
        count = len(block.lines)
        block = block._replace(numbers=block.numbers or range(start, start + count))
        start += count
        names = list(block.columns)
        positions = label_columns(block.source, names, options.labels, strict=False)
        labels = [names[position] for position in positions]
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


def _are_done(block: RowBlock, labels: list[str], options: ReadOptions) -> list[bool]:
    if labels == ["annotations"] and any(name.startswith("data.") for name in block.columns):
        return list(map(_has_annotation, block.column("annotations")))  # Label Studio
    answers = block.column("answer")
    all_done = [True] * len(block.lines)
    if not labels or "answer" in labels or any(cell not in _ANSWERS for cell in answers):
        return all_done
    are_accepted = [cell in ("accept", None) for cell in answers]
    is_prodigy = "_task_hash" in block.columns or "_input_hash" in block.columns
    if is_prodigy or options.untagged_rows == "skip":
        return are_accepted
    if options.untagged_rows == "keep" or all(are_accepted):
        return all_done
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


def _without_tags(block: RowBlock, labels: list[str], is_done: list[bool]) -> RowBlock:
    columns = dict(block.columns)
    for name in labels:
        cells = zip(columns[name], is_done, strict=True)
        columns[name] = [cell if done else None for cell, done in cells]
    return block._replace(columns=columns)
