"""JSON: an object on each line, or an array of objects."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any

from torch_rgmp._utils.messages import shorten
from torch_rgmp._utils.names import fold, tidy
from torch_rgmp.io import _limits
from torch_rgmp.io._grid import names_a_column
from torch_rgmp.io._source import Source
from torch_rgmp.io._tag_objects import are_flags
from torch_rgmp.io._types import Block, NoRowsError, Options
from torch_rgmp.io.cells import Cell, clean

_NOT_SPACE = re.compile(r"\S")


def json_blocks(source: Source, options: Options, size: int) -> Iterator[Block]:
    """Blocks of `size` records. An absent key is an empty cell; `{"a": {"b": 1}}` gives `a.b`."""
    source.is_nested = True
    records = _records(source, options)
    while batch := list(islice(records, size)):
        names = dict.fromkeys(name for _, record in batch for name in record)
        columns = {name: [record.get(name) for _, record in batch] for name in names}
        yield Block(source, columns, [line for line, _ in batch])


def _records(source: Source, options: Options) -> Iterator[tuple[int, dict[str, Cell]]]:
    names: dict[str, str] = {}
    spellings: dict[str, str] = {}
    rows = written = 0
    labels = set(map(fold, options.labels))
    for number, value in _values(source, options):
        if isinstance(value, list) and list(map(type, value)) == [str, dict]:  # spaCy's examples
            value = {"text": value[0], **value[1]}
        if not isinstance(value, dict):
            raise source.error(f"expected one JSON object per row, not {shorten(value)}", number)
        try:
            record = _unique(list(_flattened(value, "", labels)))
        except (ValueError, RecursionError) as error:
            raise source.error(str(error), number) from None
        # A key that an earlier record spelled in another case is the same column, unless one
        # record has both spellings.
        taken = {names[key] for key in record if key in names}
        for key in record:
            if key not in names:
                usual = spellings.setdefault(fold(key), tidy(key))
                names[key] = key if usual in taken else usual
                taken.add(names[key])
        cells = {names[key]: clean(value) for key, value in record.items()}
        if len(cells) < len(record):
            raise source.error("two keys differ only in spaces or letter case", number)
        rows, written = rows + 1, written + len(cells)
        if len(names) > _limits.COLUMNS or rows * len(names) - written > _limits.IMPLIED_CELLS:
            raise source.error(
                f"{len(names):,} different keys in {rows:,} records are past the limit for a "
                "table; save sparse data as libsvm or npz",
                number,
            )
        yield number, cells


def _values(source: Source, options: Options) -> Iterator[tuple[int, Any]]:
    """Each row's place and value. JSON Lines is streamed, and all else is read whole."""
    lines = ((number, line) for number, line in source.lines() if line.strip())
    start = list(islice(lines, 2))
    if len(start) == 2 and _is_whole(start[0][1]):
        for number, line in chain(start, lines):
            for value in _decoded(source, line, "one JSON object per line", number):
                yield number, value
        return
    values = _decoded(source, "".join(line for _, line in source.lines()), "JSON")
    if len(values) == 1:
        values = values[0] if isinstance(values[0], list) else _rows_of(source, options, values[0])
    if not values:
        raise NoRowsError(str(source.error("no rows of data")))
    source.unit = "record"
    yield from enumerate(values, start=1)


def _is_whole(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _decoded(source: Source, text: str, expected: str, line: int | None = None) -> list[Any]:
    """The values that follow one another in a text, which is the file or one `line` of it."""
    values, end = [], 0
    try:
        while start := _NOT_SPACE.search(text, end):
            value, end = _DECODER.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        message = f"expected {expected} ({getattr(error, 'msg', error)})"
        raise source.error(message, line or getattr(error, "lineno", None)) from None
    return values


def _rows_of(source: Source, options: Options, whole: Any) -> list[Any]:
    """The rows of a file that holds a single object: itself, or the records that it wraps."""
    if not isinstance(whole, dict) or options.format == "jsonl":
        return [whole]
    parts = list(whole.values())
    by_column = len(parts) > 1 and (
        all(isinstance(p, dict) and p and p.keys() == parts[0].keys() for p in parts)
        or all(isinstance(p, list) and len(p) == len(parts[0]) > 1 for p in parts)
    )
    if by_column or {"columns", "data"} <= whole.keys():
        fix = "save it as an array of objects, as pandas' to_json(orient='records') does"
        raise source.error(f"holds a table as one object, and not an object per row; {fix}")
    lists = [k for k, p in whole.items() if isinstance(p, list) and set(map(type, p)) == {dict}]
    if len(lists) == 1 and not names_a_column(list(whole), options):
        return whole[lists[0]]
    return [whole]


def _flattened(
    record: dict[str, Any], prefix: str, labels: Collection[str]
) -> Iterator[tuple[str, Cell]]:
    """An object under a key of `labels` stays one cell, unless it says yes or no to each label."""
    for key, value in record.items():
        if isinstance(value, dict) and (fold(prefix + key) not in labels or are_flags(value)):
            yield from _flattened(value, f"{prefix}{key}.", labels)
        else:
            yield prefix + key, value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {shorten(key)} appears twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)
