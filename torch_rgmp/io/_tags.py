"""Labels held as one column of tags."""

import ast
import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from torch_rgmp._utils.messages import option, shorten
from torch_rgmp._utils.names import fold, tidy
from torch_rgmp.io._tag_doubts import check_are_tags, check_split, splitter, trading_places
from torch_rgmp.io._tag_objects import Tag, tags_in
from torch_rgmp.io.cells import Cell, as_text, clean

Tags = str | tuple[Tag, ...]  # a cell's text, or its tags if it is a list

_SEPARATORS = "|;,\t\u3001\uff0c\uff1b\u060c"  # the last four are those of other scripts
# What stands in brackets or quotes is never split: Delivery (post, courier).
_ENCLOSED = re.compile(
    r'\(\w[^()\n]*\)|\[\w[^][\n]*\]|\uff08[^\uff08\uff09\n]*\uff09|\B"\b[^"\n]*"'
)
_HAS_BRACKETS = re.compile(r'[(\[{"\uff08]')
_IN_ANGLES = re.compile(r"(<[^<>]+>\s*)+")  # as Stack Exchange writes tags
_CUT_SHORT = re.compile(r"[\[({](.*[\s,])?(\.\.\.|\u2026)([\s,].*)?[]})]|\[[^]]*", re.S)
_QUOTED = r"""[ub]?(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_QUOTED_ITEMS = rf"(?:\s*+(?:{_QUOTED}|(?:nan|None|null|<NA>)(?!\w))\s*+,?)*+\s*"
_QUOTED_LIST = re.compile(
    rf"\[{_QUOTED_ITEMS}\]|\((?!\w+\)){_QUOTED_ITEMS}\)|\{{{_QUOTED_ITEMS}\}}|set\(\)"
)
_BARE_LIST = re.compile(r"\[[^][]*\]|\{[^{}]*\}|\([^(),]*,[^()]*\)|\(\)")
# How Python, NumPy and R print a collection, and how NumPy prints one of its items.
_WRAPPED = re.compile(
    r"(?:frozenset|array)\(([\[{].*[]}])(?:,\s*dtype=[^()]*)?\)|c(\(\".*\"\))", re.S
)
_NUMPY_ITEM = re.compile(rf"np\.\w+\(({_QUOTED}|[0-9.]+)\)")
_NESTED = re.compile(
    r"""[\[\s]*\{\s*(['"]).*\1\s*:|\[\s*\[\s*['"0-9]|\[\s*\(\s*(?:['"]|[0-9]+,)""", re.S
)
_NO_ITEMS = ("frozenset()", "character(0)")
# A vocabulary with this many labels for each second spelling is curated, and means the difference:
# a library's 25,000 subjects have four, such as Windows beside windows.
_CURATED = 1000
_MOST_PARTS = 8  # that a known tag has between separators, as `Post, courier` has two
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
            that also occur apart. A line break always separates, and nothing in brackets does.
        label_names: Tags known to exist, which are never split. A tag that differs from one only
            in letter case is spelled as it is; and otherwise as it is most often written.

    Raises:
        ValueError: No separator is given and the cells could be split in more than one way, or
            hold scores or vectors; or a cell is cut short, or is an object that names no tags or
            gives one a low score.

    Example:
        >>> parse_tags(["rock; pop", "['jazz']", None])
        [['rock', 'pop'], ['jazz'], []]
    """
    written = [hashable(clean(cell)) for cell in cells]
    tags = split_cells(Counter(written), separator, label_names, "separator")
    return [[name for name, value in tags[cell].items() if value == 1] for cell in written]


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
        wrapped = _WRAPPED.fullmatch(text)
        text = _NUMPY_ITEM.sub(r"\1", (wrapped[1] or wrapped[2]) if wrapped else text)
    if _QUOTED_LIST.fullmatch(text) or text in _NO_ITEMS:
        # Item by item, because Python would join the items of NumPy's ['a' 'b'] into one.
        return tuple(Tag(_unquote(item)) for item in re.findall(_QUOTED, text))
    if _CUT_SHORT.fullmatch(text):
        raise ValueError(
            f"{shorten(text)} is a list that was cut short, by '...' or before its end; save the "
            "lists whole, as with ';'.join(tags)"
        )
    if re.fullmatch(r"\[[-+0-9.e\s]*[0-9.]\s*\]", text):
        return tuple(map(Tag, text[1:-1].split()))
    return text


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


def split_cells(
    cells: Mapping[Tags, int], separator: str | None, known: Sequence[str] | None, asker: str
) -> dict[Tags, dict[str, float]]:
    """The tags of each cell in their written order, each with 1, or NaN if it is disputed.

    Args:
        cells: How many rows have each cell.
        separator: As the user gave it, which is final; or `None` to find it, and refuse a doubt.
        known: The labels, if they are fixed.
        asker: The option that gives the separator.
    """
    listed = {tag.name for cell in cells if isinstance(cell, tuple) for tag in cell}
    whole = set(map(_key, [*listed, *(known or ())]))  # Label Studio writes a lone choice bare
    texts = [cell for cell in cells if isinstance(cell, str)]
    if whole:
        texts = [text for text in texts if _key(text) not in whole]
    marks = _find_separator(texts, known or (), asker) if separator is None else separator
    parts = {text: _split(text, marks, whole) for text in texts}
    as_tag = cache(Tag)  # one object for each name
    rows: dict[Tags, Sequence[Tag]] = {}
    for cell in cells:
        rows[cell] = cell if isinstance(cell, tuple) else list(map(as_tag, parts.get(cell, [cell])))
    names = _spellings(rows, cells, known or ())
    if separator is None:
        plain = {name for tag, name in names.items() if name and not tag.question}
        new = sorted(plain.difference(known or ()))
        check_are_tags(new, [[tag.name for tag in row] for row in rows.values()], texts, asker)
        check_split(parts, marks, listed, known, asker)
    return {
        cell: {names[tag]: math.nan if tag.is_disputed else 1.0 for tag in row if names[tag]}
        for cell, row in rows.items()
    }


def _find_separator(texts: Collection[str], known: Sequence[str], asker: str) -> str:
    """The one separator that the texts use, or `""` if they use none."""
    in_names = set(_ENCLOSED.sub("", "\n".join(known)))
    if "<" not in in_names and any(texts) and all(map(_IN_ANGLES.fullmatch, filter(None, texts))):
        return "<>"
    examples: dict[str, str] = {}
    for text in texts:
        for mark in set(_SEPARATORS).intersection(_ENCLOSED.sub("", _unbracketed(text))):
            examples.setdefault(mark, text)
    found = [mark for mark in _SEPARATORS if mark in examples]
    found = [mark for mark in found if mark not in in_names] or found[:1]
    if len(found) > 1:
        shown = " and ".join(dict.fromkeys(shorten(examples[mark]) for mark in found))
        raise ValueError(
            f"tags may be separated by {found[0]!r} or by {found[1]!r}, as in {shown}; "
            f"set {option(asker)} to one of them, or to {''.join(found)!r} for all"
        )
    if found:
        return found[0]
    if not any(map(_INNER_HASH.search, texts)) or any(map(_INNER_HASH.search, known)):
        return ""
    return "#" if trading_places([*texts, *known], "#") else ""  # as doccano writes them


def _unbracketed(text: str) -> str:
    return text[1:-1] if _BARE_LIST.fullmatch(text) else text


def _split(text: str, marks: str, whole: Collection[str]) -> list[str]:
    """The parts of a text. It is not cut within brackets or quotes, or within a tag of `whole`."""
    if not whole and not _HAS_BRACKETS.search(text):  # most cells, which need none of the rest
        return list(filter(None, map(str.strip, splitter(marks).split(text))))
    inner = _unbracketed(text)
    masked = _ENCLOSED.sub(lambda match: "_" * len(match[0]), inner)
    cuts = [-1, *(match.start() for match in splitter(marks).finditer(masked)), len(inner)]
    parts = []
    first = 0
    while first < len(cuts) - 1:
        start = cuts[first] + 1
        longer = range(min(first + _MOST_PARTS, len(cuts) - 1), first + 1, -1) if whole else ()
        first = next((i for i in longer if _key(inner[start : cuts[i]]) in whole), first + 1)
        part = inner[start : cuts[first]].strip()
        if inner != text:
            part = part.strip("'\"")
        elif _key(part) not in whole and re.fullmatch('"[^"]*"', part):
            part = part[1:-1]
        parts.append(part)
    return list(filter(None, parts))


def _spellings(
    rows: Mapping[Tags, Sequence[Tag]], counts: Mapping[Tags, int], known: Sequence[str]
) -> dict[Tag, str]:
    """The label of each tag: the known one that it spells, or else its commonest spelling."""
    uses: Counter[Tag] = Counter()
    for cell, row in rows.items():
        for tag in row:
            uses[tag] += counts[cell]
    answers = {(tag.question, _key(tag.name)) for tag in uses if tag.question}
    share_answers = len({answer for _, answer in answers}) < len(answers)
    labels = {_key(name): name for name in reversed(known)}
    written = {}
    spellings: Counter[str] = Counter()
    for tag, count in uses.items():
        name = tag.name
        if tag.question and _key(name) not in labels:
            in_full = f"{tag.question}: {name}"
            if share_answers or _key(in_full) in labels:
                name = in_full
        written[tag] = tidy(name)
        spellings[written[tag]] += count
    # Of spellings that are as common, `tax` comes before `Tax` and `tax.`.
    for name in sorted(spellings, key=lambda s: (spellings[s], -len(s), s), reverse=True):
        labels.setdefault(_key(name), name)
    exact = set(known)
    if not known and (len(spellings) - len(labels)) * _CURATED <= len(labels):
        exact = set(spellings)
    return {tag: name if name in exact else labels[_key(name)] for tag, name in written.items()}


def _key(tag: str) -> str:
    """The form in which two spellings of a tag are equal. A list may end in a full stop."""
    key = fold(tag)
    return key[:-1] if key.endswith(".") and key[-4:-1].isalpha() else key


def _unquote(item: str) -> str:
    try:
        return as_text(_literal(item))
    except ValueError:
        return item.lstrip("ub")[1:-1]
