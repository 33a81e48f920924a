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
    DISTINCT_IDS,
    Cell,
    are_rare,
    are_serials,
    as_text,
    is_code,
    is_date,
    is_id_name,
    is_missing,
    is_number,
    split_unit,
)

# A column with this fraction of numbers or dates is one of them, and its other cells are mistakes.
_MOSTLY = 0.75
_SAMPLE_ROWS = 2000  # puts that fraction within about 0.02
_LEAST_SERIALS = 10  # fewer distinct values may be so by chance
# Words per cell that make a text: values that repeat, such as "New York City", need more.
_TEXT_WORDS = 2
_REPEATED_TEXT_WORDS = 4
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
    _check_single_values(series, cells)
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
    return _type_of_strings(known, sample, has_codes)


def _check_single_values(series: pd.Series, cells: list[Cell]) -> None:
    for row, cell in enumerate(cells):
        is_vector = isinstance(cell, list) and any(isinstance(item, float) for item in cell)
        if is_vector or isinstance(cell, complex | dict):
            problem = "is not a single value; give each part a column, or set its type to 'ignore'"
            raise ValueError(cell_message(series, row, f"{problem} with {option('column_types')}"))


def _type_of_strings(known: list[Cell], sample: list[Cell], has_codes: bool) -> str:
    """`id`, `set`, `text` or `category`, from a column's filled cells and a sample of them."""
    distinct = len(set(map(as_text, known)))
    texts = [as_text(cell) for cell in sample]
    if distinct == len(known) >= _LEAST_SERIALS and are_serials(texts):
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


def _have_one_unit(cells: list[Cell]) -> bool:
    """`90 min` and `45 min`, but not beside `2 seasons`."""
    unit = usual_unit(cells)
    if unit is None:
        return False
    others = [cell for cell in cells if split_unit(cell)[1] != unit and not is_number(cell)]
    return are_rare(len(others), len(cells))


def _are_sets(texts: list[str], *, must_repeat: bool) -> bool:
    """Whether cells join short levels, which also occur in other combinations."""
    separator = separator_of(texts)
    if not separator:
        return False
    levels_of = {text: levels_in(text, separator) for text in texts}
    combinations = Counter(level for levels in levels_of.values() for level in levels)
    joined = [level for levels in levels_of.values() if len(levels) > 1 for level in levels]
    also_elsewhere = sum(combinations[level] > 1 for level in joined)
    if not joined or 2 * also_elsewhere < len(joined):
        return False

    num_levels = len(combinations)
    are_short = sum(len(tokenize(level)) for level in combinations) <= _LEVEL_WORDS * num_levels
    occurrences = sum(len(levels_of[text]) for text in texts)
    do_repeat = 2 * num_levels <= occurrences
    return are_short and (do_repeat or not must_repeat)


def _is_named_id(series: pd.Series) -> bool:
    """Named as an id, with whole numbers or single words that hardly ever repeat."""
    if not is_id_name(str(series.name)) or series.dtype.kind in "bmM":
        return False
    texts = [as_text(cell) for cell in cells_of(series) if cell is not None]
    if len(texts) < 2 or len(set(texts)) < DISTINCT_IDS * len(series):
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
