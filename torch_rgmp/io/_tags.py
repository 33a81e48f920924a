"""Labels held as one column of tags."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from torch_rgmp.io._cells import as_text, clean
from torch_rgmp.io._names import NameIndex, tidy
from torch_rgmp.io._types import shorten

_SEPARATORS = "|;,\t"
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_QUOTED_ITEMS = rf"(?:\s*+(?:{_QUOTED})\s*+,?)*+\s*"
_QUOTED_LIST = re.compile(rf"\[{_QUOTED_ITEMS}\]|\({_QUOTED_ITEMS}\)|\{{{_QUOTED_ITEMS}\}}|set\(\)")
_BARE_LIST = re.compile(r"\[[^][]*\]|\{[^{}]*\}")


def parse_tags(
    cells: Iterable[Any],
    *,
    separator: str | None = None,
    label_names: Sequence[str] | None = None,
) -> list[list[str]]:
    """Split a column of tags into one list of tags per cell.

    Args:
        cells: Strings such as `a;b`, `a, b`, `a|b` or `['a', 'b']`, or lists. An empty cell,
            `None` or NaN has no tags. A tag such as `NA` or `007` stays as it is written.
        separator: The characters that separate tags; `""` for one tag per cell. By default
            whichever one of `|`, `;`, `,` and tab the column holds. A line break always separates.
        label_names: Tags known to exist. A character that occurs in one is not taken for the
            separator, and a tag that differs from one only in letter case is spelled as it is.

    Raises:
        ValueError: No separator is given and the column holds more than one candidate.
    """
    cells = [hashable(clean(cell)) for cell in cells]
    if separator is None:
        separator = find_separator(cells, label_names, "separator")
    tags = split_cells(set(cells), separator, label_names)
    return [list(tags[cell]) for cell in cells]


def hashable(cell: Any) -> str | tuple[str, ...]:
    """A cell as text, or as a tuple of tags if it is a list or spells one out."""
    if isinstance(cell, list):
        return tuple(as_text(item) for item in map(clean, cell) if item is not None)
    text = "" if cell is None else as_text(cell)
    if _QUOTED_LIST.fullmatch(text):
        # Item by item, because Python would join the items of NumPy's ['a' 'b'] into one.
        return tuple(map(_unquote, re.findall(_QUOTED, text)))
    return text


def find_separator(cells: Iterable[Any], label_names: Sequence[str] | None, option: str) -> str:
    """The one separator that the cells use, or `""` if they use none."""
    in_names = set("".join(label_names or ()))
    texts = [cell for cell in cells if isinstance(cell, str)]
    examples = {
        mark: example
        for mark in _SEPARATORS
        if (example := next((text for text in texts if mark in text), None))
    }
    if found := [mark for mark in examples if mark not in in_names]:
        if len(found) > 1:
            shown = " and ".join(dict.fromkeys(shorten(examples[mark]) for mark in found))
            raise ValueError(
                f"tags may be separated by {found[0]!r} or by {found[1]!r}, as in {shown}; "
                f"set {option}= to one of them, or to {''.join(found)!r} for all"
            )
        return found[0]
    return ""


def split_cells(
    cells: Iterable[Any], separator: str, label_names: Sequence[str] | None
) -> dict[Any, tuple[str, ...]]:
    """The distinct tags of each cell, in the order in which they are written."""
    pattern = re.compile(f"[{re.escape(separator)}\r\n]")
    names = label_names or ()
    index = NameIndex(names)

    def spelled(tag: str) -> str:
        found = index.find(tag)
        return names[found[0]] if len(found) == 1 else tidy(tag)

    tags = {}
    for cell in cells:
        if isinstance(cell, tuple):
            parts = list(cell)
        elif index.find(cell):
            parts = [cell]
        elif _BARE_LIST.fullmatch(cell):
            parts = [part.strip().strip("'\"") for part in pattern.split(cell[1:-1])]
        else:
            parts = pattern.split(cell)
        tags[cell] = tuple(tag for tag in dict.fromkeys(map(spelled, parts)) if tag)
    return tags


def _unquote(item: str) -> str:
    try:
        return json.loads(item)
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(item)
    except (ValueError, SyntaxError):
        return item[1:-1]
