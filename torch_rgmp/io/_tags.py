"""Splitting a column of tags, and giving each tag one spelling."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

from torch_rgmp._utils.messages import option, shorten
from torch_rgmp._utils.names import fold, tidy
from torch_rgmp.io._tag_cells import Tags, hashable
from torch_rgmp.io._tag_doubts import (
    are_meant,
    check_are_tags,
    check_split,
    splitter,
    trading_places,
)
from torch_rgmp.io._tag_objects import Tag
from torch_rgmp.io.cells import are_rare, clean

_SEPARATORS = "|;,\t\u3001\uff0c\uff1b\u060c"  # the last four are those of other scripts
# What stands in brackets or quotes is never split: Delivery (post, courier).
_ENCLOSED = re.compile(
    r'\(\w[^()\n]*\)|\[\w[^][\n]*\]|\uff08[^\uff08\uff09\n]*\uff09|\B"\b[^"\n]*"'
)
_HAS_BRACKETS = re.compile(r'[(\[{"\uff08]')
_IN_ANGLES = re.compile(r"(<[^<>]+>\s*)+")  # as Stack Exchange writes tags
_BARE_LIST = re.compile(r"\[[^][]*\]|\{[^{}]*\}|\([^(),]*,[^()]*\)|\(\)")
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
        if isinstance(cell, tuple):
            rows[cell] = cell
        else:
            rows[cell] = list(map(as_tag, parts.get(cell, [cell])))
    names = _spellings(rows, cells, known or ())
    if separator is None:
        plain = {name for tag, name in names.items() if name and not tag.question}
        new = sorted(plain.difference(known or ()))
        written = [[tag.name for tag in row] for row in rows.values()]
        check_are_tags(new, written, texts, asker)
        check_split(parts, marks, listed, known, asker)
    return {
        cell: {names[tag]: math.nan if tag.is_disputed else 1.0 for tag in row if names[tag]}
        for cell, row in rows.items()
    }


def _find_separator(texts: Collection[str], known: Sequence[str], asker: str) -> str:
    """The one separator that the texts use, or `""` if they use none."""
    in_names = set(_ENCLOSED.sub("", "\n".join(known)))
    filled = [text for text in texts if text]
    if "<" not in in_names and filled and all(map(_IN_ANGLES.fullmatch, filled)):
        return "<>"
    examples: dict[str, str] = {}
    for text in texts:
        for mark in set(_SEPARATORS).intersection(_ENCLOSED.sub("", _unbracketed(text))):
            examples.setdefault(mark, text)
    found = [mark for mark in _SEPARATORS if mark in examples]
    found = [mark for mark in found if mark not in in_names] or found[:1]
    if len(found) > 1 and not _are_within_names(texts, found[0], found[1:]):
        shown = " and ".join(dict.fromkeys(shorten(examples[mark]) for mark in found))
        raise ValueError(
            f"tags may be separated by {found[0]!r} or by {found[1]!r}, as in {shown}; "
            f"set {option(asker)} to one of them, or to {''.join(found)!r} for all"
        )
    if found:
        return found[0]
    has_hashes = any(map(_INNER_HASH.search, texts)) and not any(map(_INNER_HASH.search, known))
    if has_hashes and trading_places([*texts, *known], "#"):  # as doccano writes them
        return "#"
    return ""


def _are_within_names(texts: Collection[str], separator: str, others: list[str]) -> bool:
    """Whether only the odd name of a curated vocabulary has one of the `others`."""
    tags = {tag.strip() for text in texts for tag in text.split(separator)}
    parts_of_tags = [_split(tag, "".join(others), whole=()) for tag in tags]
    divided = [parts for parts in parts_of_tags if len(parts) > 1]
    num_doubtful = sum(map(tags.issuperset, divided))
    return are_rare(len(divided), len(tags)) and are_meant(num_doubtful, len(tags))


def _unbracketed(text: str) -> str:
    return text[1:-1] if _BARE_LIST.fullmatch(text) else text


def _split(text: str, marks: str, whole: Collection[str]) -> list[str]:
    """The parts of a text. It is not cut within brackets or quotes, or within a tag of `whole`."""
    if not whole and not _HAS_BRACKETS.search(text):  # most cells, which need none of the rest
        return list(filter(None, map(str.strip, splitter(marks).split(text))))
    inner = _unbracketed(text)
    masked = _ENCLOSED.sub(lambda match: "_" * len(match[0]), inner)
    separators = [match.start() for match in splitter(marks).finditer(masked)]
    cuts = [-1, *separators, len(inner)]
    parts = []
    first = 0
    while first < len(cuts) - 1:
        last = _end_of_tag(inner, cuts, first, whole)
        part = inner[cuts[first] + 1 : cuts[last]].strip()
        if inner != text:
            part = part.strip("'\"")
        elif _key(part) not in whole and re.fullmatch('"[^"]*"', part):
            part = part[1:-1]
        if part:
            parts.append(part)
        first = last
    return parts


def _end_of_tag(text: str, cuts: list[int], first: int, whole: Collection[str]) -> int:
    """The cut that ends the tag after cut `first`: the next, unless a tag of `whole` goes on."""
    if whole:
        furthest = min(first + _MOST_PARTS, len(cuts) - 1)
        for last in range(furthest, first + 1, -1):
            if _key(text[cuts[first] + 1 : cuts[last]]) in whole:
                return last
    return first + 1


def _spellings(
    rows: Mapping[Tags, Sequence[Tag]], counts: Mapping[Tags, int], known: Sequence[str]
) -> dict[Tag, str]:
    """The label of each tag: the known one that it spells, or else its commonest spelling."""
    uses: Counter[Tag] = Counter()
    for cell, row in rows.items():
        for tag in row:
            uses[tag] += counts[cell]
    labels = {_key(name): name for name in reversed(known)}
    written = _written_names(uses, labels)
    spellings: Counter[str] = Counter()
    for tag, count in uses.items():
        spellings[written[tag]] += count
    # Of spellings that are as common, `tax` comes before `Tax` and `tax.`.
    ranked = sorted(spellings, key=lambda name: (spellings[name], -len(name), name), reverse=True)
    for name in ranked:
        labels.setdefault(_key(name), name)
    is_curated = not known and are_meant(len(spellings) - len(labels), len(labels))
    exact = set(spellings if is_curated else known)
    return {tag: name if name in exact else labels[_key(name)] for tag, name in written.items()}


def _written_names(tags: Collection[Tag], known: Collection[str]) -> dict[Tag, str]:
    """Each tag's name, which starts with its question if several questions share an answer."""
    answers = {(tag.question, _key(tag.name)) for tag in tags if tag.question}
    share_answers = len({answer for _, answer in answers}) < len(answers)
    names = {}
    for tag in tags:
        name = tag.name
        if tag.question and _key(name) not in known:
            in_full = f"{tag.question}: {name}"
            if share_answers or _key(in_full) in known:
                name = in_full
        names[tag] = tidy(name)
    return names


def _key(tag: str) -> str:
    """The form in which two spellings of a tag are equal. A list may end in a full stop."""
    key = fold(tag)
    if key.endswith(".") and key[-4:-1].isalpha():
        return key[:-1]
    return key
