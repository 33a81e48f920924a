"""Rows that a later file repeats in order to correct their tags."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from torch_rgmp._utils.names import NameIndex
from torch_rgmp.io._label_columns import chosen_columns, label_columns
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._types import RowBlock
from torch_rgmp.io.cells import (
    DISTINCT_IDS,
    are_alike,
    are_serials,
    as_text,
    id_key,
    is_date,
    is_id_name,
    is_number,
    meanings,
)

_LEAST_SERIALS = 10  # fewer distinct values may be so by chance
_SAMPLE_ROWS = 100

_Place = tuple[int, int]  # a file's position among the tables, and a row's position in it


class Corrected(NamedTuple):
    """The tables that are left, how many rows went, and the numbers of those that replaced them."""

    tables: list[RowBlock]
    replaced: int
    corrections: list[int]


def corrected(tables: list[RowBlock], options: ReadOptions) -> Corrected:
    """The files' tables, without the rows whose id and features a later file repeats.

    The same id beside other features is another row, since files often number their rows from 1.
    """
    if len(tables) == 1:
        return Corrected(tables, 0, [])
    ids, features = _ids_and_features(tables, options)
    pairs = {pair for name in ids for pair in _repeats(tables, name, features)}
    replaced = {earlier for earlier, _ in pairs}
    corrections = [tables[file].numbers[row] for _, (file, row) in pairs]
    left = []
    for file, table in enumerate(tables):
        rows = [row for row in range(len(table.lines)) if (file, row) not in replaced]
        if len(rows) == len(table.lines):
            left.append(table)
        elif rows:
            left.append(table.take(rows))
    return Corrected(left, len(replaced), corrections)


def _ids_and_features(tables: list[RowBlock], options: ReadOptions) -> tuple[list[str], list[str]]:
    """The columns that name a row, and those that a model would learn from."""
    source = tables[0].source
    names = list(dict.fromkeys(name for table in tables for name in table.columns))
    labels = {names[i] for i in label_columns(source, names, options.labels, strict=False)}
    others = [name for name in names if name not in labels]
    index = NameIndex(others)
    types: dict[str, str] = {}
    for pattern, kind in options.column_types.items():
        types |= {others[i]: kind for i in index.match(pattern)}

    ids = [name for name in others if types.get(name) == "id"]
    untyped = [name for name in others if types.get(name, "ignore") == "ignore"]
    ids += [name for name in untyped if _holds_ids(name, tables, options)]
    if options.columns:
        chosen = chosen_columns(source, others, options.columns, "columns", strict=False)
        others = [others[i] for i in chosen]
    features = [name for name in others if name not in ids and types.get(name) != "ignore"]
    return ids, options.used_features(features)


def _holds_ids(name: str, tables: list[RowBlock], options: ReadOptions) -> bool:
    """Whether a column has an id's name or holds serials, which hardly repeat within a file."""
    columns = [table.columns[name] for table in tables if name in table.columns]
    if not is_id_name(name):
        longest = max(columns, key=len)
        if len(longest) < _LEAST_SERIALS or is_number(longest[0]) or is_date(longest[0]):
            return False
        if not are_serials([as_text(cell) for cell in longest if cell is not None]):
            return False
    if options.repeated_rows == "merge":  # each tag of an example repeats its id
        return True
    rows = sum(map(len, columns))
    distinct = sum(len({as_text(cell) for cell in cells if cell is not None}) for cells in columns)
    return distinct >= DISTINCT_IDS * rows


def _repeats(
    tables: list[RowBlock], id_column: str, features: Sequence[str]
) -> list[tuple[_Place, _Place]]:
    """Each row that a later file repeats, with the row that does."""
    columns = [[table.column(name) for name in features] for table in tables]
    # Where every file numbers from 1, most rows of an id differ. One feature tells most apart.
    telling = max(features, key=lambda name: _variety(tables[0], name), default=id_column)
    places_of_key: dict[Hashable, list[_Place]] = defaultdict(list)
    pairs = []
    for file, row, id_text in _rows_with_shared_ids(tables, id_column):
        cells = tables[file].columns.get(telling)
        keys = [(id_text, meaning) for meaning in meanings(cells[row] if cells else None)]
        candidates = {place for key in keys for place in places_of_key[key] if place[0] < file}
        for earlier_file, earlier_row in candidates:
            both = zip(columns[earlier_file], columns[file], strict=True)
            if all(are_alike(earlier[earlier_row], later[row]) for earlier, later in both):
                pairs.append(((earlier_file, earlier_row), (file, row)))
        for key in keys:
            places_of_key[key].append((file, row))
    return pairs


def _variety(table: RowBlock, name: str) -> int:
    return len(set(map(as_text, table.column(name)[:_SAMPLE_ROWS])))


def _rows_with_shared_ids(tables: list[RowBlock], id_column: str) -> Iterator[tuple[int, int, str]]:
    """The file, the position and the id of each row whose id is in another file too."""
    ids = []
    for table in tables:
        ids.append([None if cell is None else id_key(cell) for cell in table.column(id_column)])
    num_files = Counter(id_text for column in ids for id_text in set(column))
    for file, column in enumerate(ids):
        for row, id_text in enumerate(column):
            if id_text is not None and num_files[id_text] > 1:
                yield file, row, id_text
