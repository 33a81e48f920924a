"""Telling what a column holds from its type, its name and its values."""

import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from torch_rgmp.estimators.table._column import cell_message, cells_of, is_missing
from torch_rgmp.estimators.table._dates import has_date_dtype, is_date
from torch_rgmp.estimators.table._numbers import has_number_dtype
from torch_rgmp.estimators.table._text import tokenize
from torch_rgmp.io._cells import as_text, is_number

_ID_WORDS = {"id", "uid", "uuid", "guid"}
_ID_NAMES = {"index", "idx", "key", "row", "rowid", "docid", "unnamed 0", "index level 0"}
_SERIAL = re.compile(r"[a-z]{0,10}[-_#]?[0-9][-_0-9]*|(?=.*[0-9])[0-9a-f-]{16,}", re.I)
# A column with this share of numbers or dates is one of them, and its other cells are mistakes.
_MOSTLY = 0.75
_SAMPLE_ROWS = 2000


def infer_type(series: pd.Series) -> str:
    """One of `number`, `category`, `date`, `text`, `id` and `ignore`."""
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
            problem = "is not a single value; give each part a column, or set the type to 'ignore'"
            raise ValueError(cell_message(series, row, problem))
    known = [cell for cell in cells if not is_missing(cell)]
    if not known:
        return "ignore"
    if any(isinstance(cell, list) for cell in known):
        return "text"
    sample = known[:: max(1, len(known) // _SAMPLE_ROWS)]
    has_codes = any(map(_is_code, known))
    if not has_codes and _mostly(sample, lambda cell: is_number(cell) or _is_truth(cell)):
        return "number"
    if _mostly(sample, is_date):
        return "date"

    distinct = len(set(map(as_text, known)))
    texts = [as_text(cell) for cell in sample]
    if distinct == len(known) >= 10 and all(map(_SERIAL.fullmatch, texts)):
        return "id"
    words = sum(len(tokenize(text)) for text in texts) / len(texts)
    if 2 * distinct <= len(known):
        return "text" if words >= 4 and not _are_short_names(texts) else "category"
    return "text" if words >= 2 or (distinct > 50 and not has_codes) else "category"


def _is_named_id(series: pd.Series) -> bool:
    """Named as an id, with whole numbers or single words that hardly ever repeat."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(series.name))
    words = re.findall(r"[^\W_]+", spaced.lower())
    if not (words and ({words[0], words[-1]} & _ID_WORDS or " ".join(words) in _ID_NAMES)):
        return False
    if series.dtype.kind in "bmM":
        return False
    texts = [as_text(cell) for cell in cells_of(series) if cell is not None]
    if len(texts) < 2 or len(set(texts)) < 0.9 * len(series):
        return False
    shape = r"-?[0-9]+" if has_number_dtype(series) else r"\S+( \S+)?"
    return all(re.fullmatch(shape, text) for text in texts)


def _mostly(cells: list[Any], test: Callable[[Any], bool]) -> bool:
    return sum(map(test, cells)) >= _MOSTLY * len(cells)


def _is_code(cell: Any) -> bool:
    """Digits that are not an amount: 007, or too many for a float."""
    digits = isinstance(cell, str) and cell.isdigit()
    return digits and len(cell) > 1 and (cell[0] == "0" or len(cell) > 15)


def _is_truth(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lower() in ("true", "false")


def _are_short_names(texts: list[str]) -> bool:
    """A place name of three Han characters has five terms, but is not a text."""
    return all(len(text) <= 6 for text in texts)
