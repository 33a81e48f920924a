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
from torch_rgmp.io._header import names_a_column
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._tag_objects import are_flags
from torch_rgmp.io._types import NoRowsError, RowBlock, in_batches
from torch_rgmp.io.cells import Cell, clean

_NOT_SPACE = re.compile(r"\S")


def json_blocks(source: Source, options: ReadOptions, size: int) -> Iterator[RowBlock]:
    """Blocks of `size` records. An absent key is an empty cell; `{"a": {"b": 1}}` gives `a.b`."""
    source.is_nested = True
    for batch in in_batches(_records(source, options), size):
        names = dict.fromkeys(name for _, record in batch for name in record)
        columns = {name: [record.get(name) for _, record in batch] for name in names}
        yield RowBlock(source, columns, [line for line, _ in batch])


def _records(source: Source, options: ReadOptions) -> Iterator[tuple[int, dict[str, Cell]]]:
    """Each row's place, and its cells by the name of their column."""
    columns = _Columns()
    labels = set(map(fold, options.labels))
    written = 0
    for count, (number, value) in enumerate(_values(source, options), start=1):
        if isinstance(value, list) and list(map(type, value)) == [str, dict]:  # spaCy's examples
            value = {"text": value[0], **value[1]}
        if not isinstance(value, dict):
            raise source.error(f"expected one JSON object per row, not {shorten(value)}", number)
        try:
            cells = columns.cells_of(_unique(list(_flattened(value, "", labels))))
        except (ValueError, RecursionError) as error:
            raise source.error(str(error), number) from None
        written += len(cells)
        keys = len(columns.of_key)
        if keys > _limits.COLUMNS or count * keys - written > _limits.IMPLIED_CELLS:
            raise source.error(
                f"{keys:,} different keys in {count:,} records are past the limit for a table; "
                "save sparse data as libsvm or npz",
                number,
            )
        yield number, cells


class _Columns:
    """Each key's column. Keys that differ in letter case share one, unless a record has both."""

    def __init__(self) -> None:
        self.of_key: dict[str, str] = {}
        self._first_spellings: dict[str, str] = {}

    def cells_of(self, record: dict[str, Any]) -> dict[str, Cell]:
        """The values of a flat record, by the name of their column."""
        taken = {self.of_key[key] for key in record if key in self.of_key}
        for key in record:
            if key not in self.of_key:
                usual = self._first_spellings.setdefault(fold(key), tidy(key))
                self.of_key[key] = key if usual in taken else usual
                taken.add(self.of_key[key])
        cells = {self.of_key[key]: clean(value) for key, value in record.items()}
        if len(cells) < len(record):
            raise ValueError("two keys differ only in spaces or letter case")
        return cells


def _values(source: Source, options: ReadOptions) -> Iterator[tuple[int, Any]]:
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
        values = _rows_of(source, options, values[0])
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
    values = []
    found = _NOT_SPACE.search(text)
    try:
        while found:
            value, end = _DECODER.raw_decode(text, found.start())
            values.append(value)
            found = _NOT_SPACE.search(text, end)
    except (ValueError, RecursionError) as error:
        message = f"expected {expected} ({getattr(error, 'msg', error)})"
        raise source.error(message, line or getattr(error, "lineno", None)) from None
    return values


def _rows_of(source: Source, options: ReadOptions, whole: Any) -> list[Any]:
    """The rows of a file that holds a single value: its items, the records that it wraps, or it."""
    if isinstance(whole, list):
        return whole
    if not isinstance(whole, dict) or options.format == "jsonl":
        return [whole]
    if _are_columns(list(whole.values())) or {"columns", "data"} <= whole.keys():
        fix = "save it as an array of objects, as pandas' to_json(orient='records') does"
        raise source.error(f"holds a table as one object, and not an object per row; {fix}")
    lists = [part for part in whole.values() if isinstance(part, list)]
    lists_of_records = [part for part in lists if set(map(type, part)) == {dict}]
    if len(lists_of_records) == 1 and not names_a_column(list(whole), options):
        return lists_of_records[0]
    return [whole]


def _are_columns(parts: list[Any]) -> bool:
    """Whether these are several objects with the same keys, or several lists of one length."""
    if len(parts) < 2:
        return False
    first = parts[0]
    if all(isinstance(part, dict) for part in parts):
        return bool(first) and all(part.keys() == first.keys() for part in parts)
    return all(isinstance(part, list) and len(part) == len(first) > 1 for part in parts)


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
    record = dict(pairs)
    if len(record) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {shorten(key)} appears twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)
