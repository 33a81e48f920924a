"""Telling what a column holds from its type, its name and its values."""

import re
from collections import Counter
from collections.abc import Callable

import pandas as pd

from torch_rgmp._utils.messages import option
from torch_rgmp.features._categories import levels_in, separator_of
from torch_rgmp.features._column import cell_message, cells_of
from torch_rgmp.features._dates import has_date_dtype
from torch_rgmp.features._numbers import has_number_dtype, usual_unit
from torch_rgmp.features._text import tokenize
from torch_rgmp.io.cells import (
    BOOLEANS,
    Cell,
    are_rare,
    as_text,
    is_code,
    is_date,
    is_missing,
    is_number,
    split_unit,
)

_ID_WORDS = {"id", "uid", "uuid", "guid"}
_ID_NAMES = {"index", "idx", "key", "row", "rowid", "docid", "unnamed 0", "index level 0"}
_SERIAL = re.compile(r"[a-z]{0,10}[-_#]?[0-9][-_0-9]*|(?=.*[0-9])[0-9a-f-]{16,}", re.I)
# A column with this fraction of numbers or dates is one of them, and its other cells are mistakes.
_MOSTLY = 0.75
_SAMPLE_ROWS = 2000  # puts that fraction within about 0.02
_LEAST_SERIALS = 10  # fewer distinct values may be so by chance
_DISTINCT_IDS = 0.9  # of the rows; an export may hold a few of them twice
# Words per cell that make a text: values that repeat, such as "New York City", need more.
_TEXT_WORDS, _REPEATED_TEXT_WORDS = 2, 4
_MOST_RARE_LEVELS = 50  # more single words than this, each hardly repeated, are a text
_NAME_CHARACTERS = 6
_LEVEL_WORDS = 3  # the most that the levels of a set have on average, as in "United Arab Emirates"


def infer_type(series: pd.Series) -> str:
    """One of `number`, `category`, `set`, `date`, `text`, `id` and `ignore`."""
    if _is_named_id(series):
        return "id"
    if isinstance(series.dtype, pd.CategoricalDtype):
        return "category"
    if has_number_dtype(series):
        return "number"
    if has_date_dtype(series):
        return "date"
    cells = cells_of(series)
    for row, cell in enumerate(cells):
        is_vector = isinstance(cell, list) and any(isinstance(item, float) for item in cell)
        if is_vector or isinstance(cell, complex | dict):
            problem = "is not a single value; give each part a column, or set its type to 'ignore'"
            raise ValueError(cell_message(series, row, f"{problem} with {option('column_types')}"))
    known = [cell for cell in cells if not is_missing(cell) and not _is_empty_list(cell)]
    if not known:
        return "ignore"
    if any(isinstance(cell, list) for cell in known):
        return "text"
    sample = known[:: max(1, len(known) // _SAMPLE_ROWS)]
    has_codes = any(map(is_code, known))
    if not has_codes and _mostly(sample, lambda cell: is_number(cell) or _is_truth(cell)):
        return "number"
    if _mostly(sample, is_date):
        return "date"
    if _have_one_unit(sample):
        return "number"

    distinct = len(set(map(as_text, known)))
    texts = [as_text(cell) for cell in sample]
    if distinct == len(known) >= _LEAST_SERIALS and _are_serials(texts):
        return "id"
    words = sum(len(tokenize(text)) for text in texts) / len(texts)
    if 2 * distinct <= len(known):
        is_text = words >= _REPEATED_TEXT_WORDS and not _are_short_names(texts)
    else:
        is_text = words >= _TEXT_WORDS or (distinct > _MOST_RARE_LEVELS and not has_codes)
    if _are_sets(texts, must_repeat=is_text):
        return "set"
    return "text" if is_text else "category"


def _is_empty_list(cell: Cell) -> bool:
    return isinstance(cell, list) and not cell


def _are_serials(texts: list[str]) -> bool:
    """Such as `DOC-17`; or keys of one length, such as `eebbqej` and `ed00q6i`."""
    keys = len(set(map(len, texts))) == 1 and all(re.fullmatch("[0-9a-z]+", t) for t in texts)
    return (keys and not "".join(texts).isalpha()) or all(map(_SERIAL.fullmatch, texts))


def _have_one_unit(cells: list[Cell]) -> bool:
    """`90 min` and `45 min`, but not beside `2 seasons`."""
    if (unit := usual_unit(cells)) is None:
        return False
    return are_rare(sum(split_unit(c)[1] != unit and not is_number(c) for c in cells), len(cells))


def _are_sets(texts: list[str], *, must_repeat: bool) -> bool:
    """Whether cells join short levels, which also occur in other combinations."""
    if not (separator := separator_of(texts)):
        return False
    rows = {text: levels_in(text, separator) for text in texts}
    in_cells = Counter(level for row in rows.values() for level in row)
    joined = [level for row in rows.values() if len(row) > 1 for level in row]
    if not joined or 2 * sum(in_cells[level] > 1 for level in joined) < len(joined):
        return False
    is_short = sum(len(tokenize(level)) for level in in_cells) <= _LEVEL_WORDS * len(in_cells)
    repeats = 2 * len(in_cells) <= sum(len(rows[text]) for text in texts)
    return is_short and (repeats or not must_repeat)


def _is_named_id(series: pd.Series) -> bool:
    """Named as an id, with whole numbers or single words that hardly ever repeat."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(series.name))
    words = re.findall(r"[^\W_]+", spaced.lower())
    if not (words and ({words[0], words[-1]} & _ID_WORDS or " ".join(words) in _ID_NAMES)):
        return False
    if series.dtype.kind in "bmM":
        return False
    texts = [as_text(cell) for cell in cells_of(series) if cell is not None]
    if len(texts) < 2 or len(set(texts)) < _DISTINCT_IDS * len(series):
        return False
    shape = r"-?[0-9]+" if has_number_dtype(series) else r"\S+( \S+)?"
    return all(re.fullmatch(shape, text) for text in texts)


def _mostly(cells: list[Cell], test: Callable[[Cell], bool]) -> bool:
    return sum(map(test, cells)) >= _MOSTLY * len(cells)


def _is_truth(cell: Cell) -> bool:
    return isinstance(cell, str) and cell.lower() in BOOLEANS


def _are_short_names(texts: list[str]) -> bool:
    """A place name of three Han characters has five terms, but is not a text."""
    return all(len(text) <= _NAME_CHARACTERS for text in texts)
