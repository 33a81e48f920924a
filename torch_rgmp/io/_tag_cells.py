"""One cell of tags: a text still to be split, or a list, which a text may spell out."""

import ast
import json
import re
import warnings
from typing import Any

from torch_rgmp._utils.messages import shorten
from torch_rgmp.io._tag_objects import Tag, tags_in
from torch_rgmp.io.cells import Cell, as_text

Tags = str | tuple[Tag, ...]  # a cell's text, or its tags if it is a list

# A list or an object that holds further ones: [{"name": "a"}]
_NESTED = re.compile(
    r"""[\[\s]*\{\s*(['"]).*\1\s*:|\[\s*\[\s*['"0-9]|\[\s*\(\s*(?:['"]|[0-9]+,)""", re.S
)
_QUOTED = r"""[ub]?(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_QUOTED_ITEMS = rf"(?:\s*+(?:{_QUOTED}|(?:nan|None|null|<NA>)(?!\w))\s*+,?)*+\s*"
# ['a', 'b'], ('a',) and {'a'}, and how Python and R print an empty collection.
_QUOTED_LIST = re.compile(
    rf"\[{_QUOTED_ITEMS}\]|\((?!\w+\)){_QUOTED_ITEMS}\)|\{{{_QUOTED_ITEMS}\}}"
    r"|set\(\)|frozenset\(\)|character\(0\)"
)
_NUMBER_LIST = re.compile(r"\[[-+0-9.e\s]*[0-9.]\s*\]")  # NumPy's [1 2]
# frozenset({'a'}), array(['a'], dtype=object), and R's c("a").
_WRAPPED = re.compile(
    r"(?:frozenset|array)\(([\[{].*[]}])(?:,\s*dtype=[^()]*)?\)|c(\(\".*\"\))", re.S
)
_NUMPY_ITEM = re.compile(rf"np\.\w+\(({_QUOTED}|[0-9.]+)\)")  # np.str_('a')
_CUT_SHORT = re.compile(r"[\[({](.*[\s,])?(\.\.\.|\u2026)([\s,].*)?[]})]|\[[^]]*", re.S)


def hashable(cell: Cell) -> Tags:
    """A cell as text, or as a tuple of tags if it is a list or an object, or spells one out."""
    try:
        if isinstance(cell, list | dict):
            return tuple(tags_in(cell))
        text = "" if cell is None else as_text(cell)
        if _NESTED.match(text):
            return tuple(tags_in(_literal(text)))
    except RecursionError:
        raise ValueError("a cell is nested too deeply to be a list of tags") from None
    if text.endswith((")", "]", "}")):
        text = _unwrapped(text)
    if _QUOTED_LIST.fullmatch(text):
        # Item by item, because Python would join the items of NumPy's ['a' 'b'] into one.
        return tuple(Tag(_unquote(item)) for item in re.findall(_QUOTED, text))
    if _CUT_SHORT.fullmatch(text):
        raise ValueError(
            f"{shorten(text)} is a list that was cut short, by '...' or before its end; save the "
            "lists whole, as with ';'.join(tags)"
        )
    if _NUMBER_LIST.fullmatch(text):
        return tuple(map(Tag, text[1:-1].split()))
    return text


def _unwrapped(text: str) -> str:
    wrapped = _WRAPPED.fullmatch(text)
    if wrapped:
        text = wrapped[1] or wrapped[2]
    return _NUMPY_ITEM.sub(r"\1", text)


def _literal(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError):
        raise ValueError(f"{shorten(text)} is neither valid JSON nor a Python literal") from None


def _unquote(item: str) -> str:
    try:
        return as_text(_literal(item))
    except ValueError:
        return item.lstrip("ub")[1:-1]
