"""Names for tags that a file gives as numbers."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from torch_rgmp._utils.messages import option, shorten
from torch_rgmp._utils.names import tidy
from torch_rgmp._utils.typing import FilePath
from torch_rgmp.io._source import Source
from torch_rgmp.io.cells import as_text, is_missing, to_code

TagNames: TypeAlias = FilePath | Sequence[str] | Mapping[int, str] | Mapping[str, str]

_NUMBERED_LINE = re.compile(r"([0-9]{1,18})(?:\s*[,;:\t]|\.?\s)\s*(\S.*)")


class NamedNumbers(NamedTuple):
    """Each number, as text, with its name; and whether the numbers are only places in a list."""

    names: dict[str, str]
    are_counted: bool


def read_tag_names(names: TagNames) -> NamedNumbers:
    """The names in a mapping, a list or a file. A list, or lines without numbers, count from 0."""
    if isinstance(names, str | os.PathLike):
        names = _read_file(names)
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    found = {str(number): tidy(str(name)) for number, name in pairs if name}
    return NamedNumbers(found, are_counted=not isinstance(names, Mapping))


def _read_file(path: FilePath) -> list[str] | dict[str, str]:
    with Source(path) as source:
        lines = [line.strip() for _, line in source.lines()]
    numbered = [_NUMBERED_LINE.fullmatch(line) for line in lines if line]
    if not numbered:
        raise source.error(f"holds no names for {option('tag_names')}")
    if len(numbered) > 1 and all(numbered[1:]):  # the first line may be a header
        return {str(int(match[1])): match[2].strip('"') for match in numbered if match}
    return lines


def named(
    source: Source, tags: Collection[str], tag_names: NamedNumbers, *, is_training: bool
) -> dict[str, str]:
    """The name of each tag. A name may stand for itself, and `n/a` and the like are no tags.

    Only a training file has to show that its tags count from 0.
    """
    names = tag_names.names
    by_word = {name: name for name in names.values()} | names
    found = {}
    for tag in tags:
        number = to_code(tag)
        name = by_word.get(tag) if number is None else names.get(as_text(number))
        if name is not None:
            found[tag] = name
        elif number is not None:
            raise source.error(
                f"the tag {shorten(tag)} has no name in {option('tag_names')}, whose lines "
                "count from 0; if the tags count from 1, start it with an empty line"
            )
        elif not is_missing(tag):
            problem = f"is neither a number nor a name in {option('tag_names')}"
            raise source.error(f"the tag {shorten(tag)} {problem}; mend it, or add it there")
    lacks_zero = "0" in names and names["0"] not in found.values()
    if found and lacks_zero and tag_names.are_counted and is_training:
        first = names["0"]
        raise source.error(
            f"no row has the tag 0, so do tags count from 0 or 1? Put each name's number before "
            f"it in {option('tag_names')}, as {shorten(f'0,{first}')} or {shorten(f'1,{first}')}, "
            "or give a mapping"
        )
    return found
