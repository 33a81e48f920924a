"""fastText's format: a text on each line, with its tags among the words as `__label__tag`."""

import re
from collections.abc import Iterator
from itertools import islice

from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Block, Options
from torch_rgmp.io.cells import Cell

TEXT, TAGS = "text", "labels"
# A comma or semicolon after a tag separates it from what follows.
_TAG = re.compile(r"__label__(\S*?)[,;]?(?=\s|$|__label__)", re.I)


def starts_with_a_tag(line: str) -> bool:
    """Whether the first word is a tag, and not the start of `__label__a,text`, which is CSV."""
    return bool(re.match(r'"?(__label__[^\s,;"]+[,;]?)+(\s|$)', line, re.I))


def has_a_tag(line: str) -> bool:
    """Whether any word is a tag."""
    return bool(re.search(r"(?<!\S)__label__\S", line, re.I))


def fasttext_blocks(source: Source, options: Options, size: int) -> Iterator[Block]:
    """Blocks of `size` lines: the column `text`, and `labels` from the first line that has any."""
    rows = _rows(source)
    while batch := list(islice(rows, size)):
        lines, texts, tags = zip(*batch, strict=True)
        columns = {TEXT: texts, TAGS: tags} if any(tags) else {TEXT: texts}
        yield Block(source, columns, lines, lines)


def _rows(source: Source) -> Iterator[tuple[int, Cell, list[str]]]:
    untagged, first, is_tagged = 0, None, False
    for number, line in source.lines():
        if not (line := line.strip()):
            continue
        if line[0] == line[-1] == '"' and starts_with_a_tag(line):  # it went through a CSV writer
            line = line[1:-1].replace('""', '"')
        if "" in (tags := _TAG.findall(line)):
            raise source.error("__label__ has no tag after it; write it as __label__tag", number)
        is_tagged |= bool(tags)
        if not tags:
            untagged, first = untagged + 1, first or number
        yield number, " ".join(_TAG.sub("", line).split()) or None, tags
    if is_tagged and untagged:
        count = f" ({untagged:,} such lines)" if untagged > 1 else ""
        source.warn(f"has no __label__, and is read as a text without tags{count}", first)
