"""JSON Lines: one object per line."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from torch_rgmp.io import _limits
from torch_rgmp.io._block import Block
from torch_rgmp.io._cells import clean
from torch_rgmp.io._names import fold, tidy
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Options, shorten


def jsonl_blocks(source: Source, options: Options, size: int) -> Iterator[Block]:
    """Blocks of `size` records. An absent key is an empty cell; `{"a": {"b": 1}}` gives `a.b`."""
    records = _records(source)
    while batch := list(islice(records, size)):
        names = dict.fromkeys(name for _, record in batch for name in record)
        columns = {name: [record.get(name) for _, record in batch] for name in names}
        yield Block(columns, [line for line, _ in batch])


def _records(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    decoder = json.JSONDecoder(object_pairs_hook=_flatten)
    names: dict[str, str] = {}
    spellings: dict[str, str] = {}
    rows = written = 0
    for number, line in source.lines():
        if not line.strip():
            continue
        try:
            record = decoder.decode(line)
            if not isinstance(record, dict):
                raise ValueError("not an object")
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            if line.lstrip().startswith("["):
                reason = "this is an array; save it with to_json(orient='records', lines=True)"
            raise source.error(f"expected one JSON object per line ({reason})", number) from None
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


def _flatten(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        nested = isinstance(value, dict)
        for name, cell in value.items() if nested else [("", value)]:
            path = f"{key}.{name}" if nested else key
            if path in record:
                raise ValueError(f"the key {shorten(path)} appears twice")
            record[path] = cell
    return record
