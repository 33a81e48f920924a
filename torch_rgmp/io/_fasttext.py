"""fastText's format: a text on each line, with its tags among the words as `__label__tag`."""

import re
from collections.abc import Iterator

from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import RowBlock, in_batches
from torch_rgmp.io.cells import Cell

TEXT = "text"
TAGS = "labels"
# A comma or semicolon after a tag separates it from what follows.
_TAG = re.compile(r"__label__(\S*?)[,;]?(?=\s|$|__label__)", re.I)


def starts_with_a_tag(line: str) -> bool:
    """Whether the first word is a tag, and not the start of `__label__a,text`, which is CSV."""
    return bool(re.match(r'"?(__label__[^\s,;"]+[,;]?)+(\s|$)', line, re.I))


def has_a_tag(line: str) -> bool:
    """Whether any word is a tag."""
    return bool(re.search(r"(?<!\S)__label__\S", line, re.I))


def fasttext_blocks(source: Source, options: ReadOptions, size: int) -> Iterator[RowBlock]:
    """Blocks of `size` lines: the column `text`, and `labels` from the first line that has any."""
    for batch in in_batches(_rows(source), size):
        lines, texts, tags = zip(*batch, strict=True)
        columns = {TEXT: texts}
        if any(tags):
            columns[TAGS] = tags
        yield RowBlock(source, columns, lines, lines)


def _rows(source: Source) -> Iterator[tuple[int, Cell, list[str]]]:
    """The number, the text and the tags of each line."""
    for number, line in source.lines():
        line = line.strip()
        if not line:
            continue
        if line[0] == line[-1] == '"' and starts_with_a_tag(line):  # it went through a CSV writer
            line = line[1:-1].replace('""', '"')
        tags = _TAG.findall(line)
        if "" in tags:
            raise source.error("__label__ has no tag after it; write it as __label__tag", number)
        text = " ".join(_TAG.sub("", line).split())
        yield number, text or None, tags
