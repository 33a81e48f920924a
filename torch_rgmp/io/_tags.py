"""Labels held as one column of tags."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from torch_rgmp._utils.messages import listing, option, shorten
from torch_rgmp._utils.names import NameIndex, tidy
from torch_rgmp.io.cells import Cell, as_text, clean

Tags = str | tuple[str, ...]  # a cell's text, or its tags if it is a list

_SEPARATORS = "|;,\t"
_QUOTED = r"""[ub]?(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_QUOTED_ITEMS = rf"(?:\s*+(?:{_QUOTED}|(?:nan|None|null|<NA>)(?!\w))\s*+,?)*+\s*"
_QUOTED_LIST = re.compile(
    rf"\[{_QUOTED_ITEMS}\]|\((?!\w+\)){_QUOTED_ITEMS}\)|\{{{_QUOTED_ITEMS}\}}|set\(\)"
)
_BARE_LIST = re.compile(r"\[[^][]*\]|\{[^{}]*\}|\([0-9]+,[0-9, ]*\)|\(\)")
# How Python, NumPy and R print a collection, and how NumPy prints one of its items.
_WRAPPED = re.compile(
    r"(?:frozenset|array)\(([\[{].*[]}])(?:,\s*dtype=[^()]*)?\)|c(\(\".*\"\))", re.S
)
_NUMPY_ITEM = re.compile(rf"np\.\w+\(({_QUOTED}|[0-9.]+)\)")
_NESTED = re.compile(
    r"""[\[\s]*\{\s*(['"]).*\1\s*:|\[\s*\[\s*['"0-9]|\[\s*\(\s*(?:['"]|[0-9]+,)""", re.S
)
_FLAGS = {"0", "1", "0.0", "1.0", "False", "True", "None"}
_NO_ITEMS = ("frozenset()", "character(0)")
# Where an object keeps its tags, as Label Studio's do; and where one tag's object keeps its name.
_LIST_KEYS = ("choices", "taxonomy", "labels", "tags")
_NAME_KEYS = ("name", "label", "tag", "title", "text", "value")
# Where one tag's object says whether, or how surely, the tag applies.
_VERDICT_KEYS = ("value", "score", "confidence", "probability", "selected", "checked", "present")
# C# and C++ are whole tags, unless another letter follows.
_WHOLE_AT = {"#": r"(?<=\b[CFJQcfjq])#(?!\w)", "+": r"(?<=\b[Cc])\+(?=\+)|(?<=\b[Cc]\+)\+"}
_INNER_HASH = re.compile(r"\S#\w")


def parse_tags(
    cells: Iterable[object],
    *,
    separator: str | None = None,
    label_names: Sequence[str] | None = None,
) -> list[list[str]]:
    """Split a column of tags into one list of tags per cell.

    Args:
        cells: Strings such as `a;b`, `a, b`, `a|b` or `['a', 'b']`; lists; or the objects of
            labelling tools, such as `{"choices": ["a", "b"]}`, also as text. An empty cell, `None`
            or NaN has no tags. A tag such as `NA` or `007` stays as it is written.
        separator: The characters that separate tags; `""` for one tag per cell. By default
            whichever one of `|`, `;`, `,` and tab the column holds, or else a `#` between tags
            that also occur apart. A line break always separates.
        label_names: Tags known to exist. A character that occurs in one is not taken for the
            separator, and a tag that differs from one only in letter case is spelled as it is.

    Raises:
        ValueError: No separator is given and the column holds more than one candidate, or a cell
            is an object that names no tags, or gives one a low score.

    Example:
        >>> parse_tags(["rock; pop", "['jazz']", None])
        [['rock', 'pop'], ['jazz'], []]
    """
    written = [hashable(clean(cell)) for cell in cells]
    if separator is None:
        separator = find_separator(written, label_names, "separator")
    tags = split_cells(set(written), separator, label_names)
    return [list(tags[cell]) for cell in written]


def hashable(cell: Cell) -> Tags:
    """A cell as text, or as a tuple of tags if it is a list or an object, or spells one out."""
    try:
        if isinstance(cell, list | dict):
            return tuple(_tags_in(cell))
        text = "" if cell is None else as_text(cell)
        if _NESTED.match(text):
            return tuple(_tags_in(_literal(text)))
    except RecursionError:
        raise ValueError("a cell is nested too deeply to be a list of tags") from None
    if text.endswith((")", "]", "}")):
        wrapped = _WRAPPED.fullmatch(text)
        text = _NUMPY_ITEM.sub(r"\1", (wrapped[1] or wrapped[2]) if wrapped else text)
    if _QUOTED_LIST.fullmatch(text) or text in _NO_ITEMS:
        # Item by item, because Python would join the items of NumPy's ['a' 'b'] into one.
        return tuple(map(_unquote, re.findall(_QUOTED, text)))
    return tuple(text[1:-1].split()) if re.fullmatch(r"\[[0-9.\s]+\]", text) else text


def are_flags(record: Mapping[str, Any]) -> bool:
    """Whether an object gives each label a number or a truth value, as spaCy's `cats` does."""
    return all(value is None or isinstance(value, int | float) for value in record.values())


def _tags_in(value: Any, *, is_item: bool = False) -> list[str]:
    if isinstance(value := clean(value), dict):
        return _tags_of_object(value, is_item)
    if not isinstance(value, list):
        return [] if value is None else [as_text(value)]
    if not is_item:
        return [tag for item in value for tag in _tags_in(item, is_item=True)]
    if not all(isinstance(step, str) for step in value):
        raise ValueError(f"{shorten(value)} is not a tag; give each row a plain list of tags")
    return [" > ".join(value)]  # a path in a taxonomy


def _tags_of_object(record: dict[Any, Any], is_item: bool) -> list[str]:
    if isinstance(results := record.get("result"), list):  # an annotation of Label Studio's
        if record.get("was_cancelled"):
            return []
        values = [result.get("value") for result in results if isinstance(result, dict)]
        lists = [v.get(key) for v in values if isinstance(v, dict) for key in _LIST_KEYS]
        return [tag for tags in lists for tag in _tags_in(tags)]
    for key in _LIST_KEYS:
        if isinstance(record.get(key), list):
            return _tags_in(record[key])
    if not is_item and set(map(repr, record.values())) <= _FLAGS:
        return [str(name) for name, value in record.items() if value]
    for key in _NAME_KEYS:
        if isinstance(name := record.get(key), str):
            return _tags_in(name) if _applies(name, record) else []
    if is_item and len(record) == 1 and not set(map(repr, record.values())) & {"True", "False"}:
        return _tags_in(*record.values(), is_item=True)
    raise ValueError(
        f"an object with the keys {listing(list(record))} names no tags; list them under "
        "'choices', give each a 'name', or give each tag 0 or 1"
    )


def _applies(name: str, record: Mapping[str, Any]) -> bool:
    """Whether a tag's object affirms it, since some tools list the absent tags too."""
    for key in _VERDICT_KEYS:
        verdict = clean(record.get(key))
        # As a menu's values, 0 and "no" may as well stand for the tag. spaCy writes 0.0 or false.
        if verdict == 0 and not (key == "value" and type(verdict) is int):
            return False
        is_no = str(verdict).lower() in {"no", "false"} - {name.lower()}
        if is_no or (isinstance(verdict, int | float) and verdict < 0.5):
            raise ValueError(
                f"the tag {shorten(name)} has the {key} {verdict!r}, so it may or may not apply; "
                f"list only the tags that do, without a {key!r}, or make that true or false"
            )
    return True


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


def find_separator(cells: Collection[Tags], label_names: Sequence[str] | None, asker: str) -> str:
    """The one separator that the cells use, or `""` if they use none."""
    in_names, listed = set("".join(label_names or ())), _listed(cells)
    texts = [cell for cell in cells if isinstance(cell, str) and cell not in listed]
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
                f"set {option(asker)} to one of them, or to {''.join(found)!r} for all"
            )
        return found[0]
    joined = [text for text in texts if _INNER_HASH.search(text)]  # as doccano writes them
    if not joined or any(map(_INNER_HASH.search, label_names or ())):
        return ""
    return "#" if trading_places([*texts, *(label_names or ())], "#") else ""


def _listed(cells: Iterable[Tags]) -> set[str]:
    """Tags that a list shows whole, whatever they hold. Label Studio writes a lone one bare."""
    return {tag for cell in cells if isinstance(cell, tuple) for tag in cell}


def trading_places(texts: Collection[str], mark: str) -> str | None:
    """A text with a part after `mark` that elsewhere comes first or alone, as a path's does not."""
    pattern = _splitter(mark)
    parts = {text: [part.strip() for part in pattern.split(text)] for text in texts}
    leading = {own[0] for own in parts.values() if own[0] and not own[0].isdecimal()}
    return next((text for text, own in parts.items() if leading.intersection(own[1:])), None)


def _splitter(separator: str) -> re.Pattern[str]:
    whole = "".join(f"(?!{_WHOLE_AT[mark]})" for mark in separator if mark in _WHOLE_AT)
    return re.compile(f"{whole}[{re.escape(separator)}\r\n]")


def split_cells(
    cells: Collection[Tags], separator: str, label_names: Sequence[str] | None
) -> dict[Tags, tuple[str, ...]]:
    """The distinct tags of each cell, in the order in which they are written."""
    pattern, names = _splitter(separator), label_names or ()
    index, listed = NameIndex(names), _listed(cells)

    def spelled(tag: str) -> str:
        found = index.find(tag)
        return names[found[0]] if len(found) == 1 else tidy(tag)

    tags = {}
    for cell in cells:
        if isinstance(cell, tuple):
            parts = list(cell)
        elif cell in listed or index.find(cell):
            parts = [cell]
        elif _BARE_LIST.fullmatch(cell):
            parts = [part.strip().strip("'\"") for part in pattern.split(cell[1:-1])]
        else:
            parts = pattern.split(cell)
        tags[cell] = tuple(tag for tag in dict.fromkeys(map(spelled, parts)) if tag)
    return tags


def _unquote(item: str) -> str:
    try:
        return as_text(_literal(item))
    except ValueError:
        return item.lstrip("ub")[1:-1]
