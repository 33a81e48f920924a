"""Names for tags that a file gives as numbers."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from torch_rgmp._utils.messages import option, shorten
from torch_rgmp._utils.names import tidy
from torch_rgmp._utils.typing import FilePath
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Options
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
        with Source(names) as source:
            names = [line.strip() for _, line in source.lines()]
        if not (lines := list(filter(None, names))):
            raise source.error(f"holds no names for {option('tag_names')}")
        numbered = list(map(_NUMBERED_LINE.fullmatch, lines))
        if len(lines) > 1 and all(numbered[1:]):  # the first line may be a header
            names = {str(int(match[1])): match[2].strip('"') for match in numbered if match}
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    found = {str(number): tidy(str(name)) for number, name in pairs if name}
    return NamedNumbers(found, are_counted=not isinstance(names, Mapping))


def named(source: Source, tags: Collection[str], options: Options) -> dict[str, str]:
    """The name of each tag. A name may stand for itself, and `n/a` and the like are no tags."""
    assert options.tag_names is not None
    names, are_counted = options.tag_names
    by_word = {name: name for name in names.values()} | names
    found = {}
    for tag in tags:
        value = to_code(tag)
        name = by_word.get(tag) if value is None else names.get(as_text(value))
        if name is not None:
            found[tag] = name
        elif value is not None:
            raise source.error(
                f"the tag {shorten(tag)} has no name in {option('tag_names')}, whose lines "
                "count from 0; if the tags count from 1, start it with an empty line"
            )
        elif not is_missing(tag):
            problem = f"is neither a number nor a name in {option('tag_names')}"
            raise source.error(f"the tag {shorten(tag)} {problem}; mend it, or add it there")
    lacks_zero = "0" in names and names["0"] not in found.values()
    if found and lacks_zero and are_counted and options.label_names is None:
        first = names["0"]
        raise source.error(
            f"no row has the tag 0, so do tags count from 0 or 1? Put each name's number before "
            f"it in {option('tag_names')}, as {shorten(f'0,{first}')} or {shorten(f'1,{first}')}, "
            "or give a mapping"
        )
    return found
