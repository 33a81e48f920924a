"""Names for tags that a file gives as numbers."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

from torch_rgmp._utils.messages import listing, option, shorten
from torch_rgmp._utils.names import tidy
from torch_rgmp._utils.typing import FilePath
from torch_rgmp.io._source import Source
from torch_rgmp.io.cells import as_text, to_code

TagNames: TypeAlias = FilePath | Sequence[str] | Mapping[int, str] | Mapping[str, str]

_NUMBERED_LINE = re.compile(r"([0-9]{1,18})(?:\s*[,;:\t]|\.?\s)\s*(\S.*)")


def read_tag_names(names: TagNames) -> dict[str, str]:
    """Each number, as text, with its name. A list, or the lines of a file, count from 0."""
    if isinstance(names, str | os.PathLike):
        with Source(names) as source:
            names = [line.strip() for _, line in source.lines()]
        if not (lines := list(filter(None, names))):
            raise source.error(f"holds no names for {option('tag_names')}")
        numbered = list(map(_NUMBERED_LINE.fullmatch, lines))
        if len(lines) > 1 and all(numbered[1:]):  # the first line may be a header
            names = {str(int(match[1])): match[2].strip('"') for match in numbered if match}
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    return {str(number): tidy(str(name)) for number, name in pairs if name}


def named(source: Source, tags: Collection[str], names: Mapping[str, str]) -> dict[str, str]:
    """The name of each tag. One that is no number keeps its own, with a warning if it is new."""
    values = {tag: to_code(tag) for tag in tags}
    numbers = {tag: as_text(value) for tag, value in values.items() if value is not None}
    if unnamed := [tag for tag, number in numbers.items() if number not in names]:
        raise source.error(
            f"the tag {shorten(unnamed[0])} has no name in {option('tag_names')}, whose lines "
            "count from 0; if the tags count from 1, start it with an empty line"
        )
    if others := sorted(set(tags).difference(numbers, names.values())):
        problem = f"neither a number nor a name in {option('tag_names')}"
        source.warn(f"these are {problem}, but are read as tags: {listing(others)}")
    return {tag: names[numbers[tag]] if tag in numbers else tag for tag in tags}
