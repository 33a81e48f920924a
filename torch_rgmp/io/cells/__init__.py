"""The only place where the text of a cell becomes a number, a date or a truth value.

A cell is a stripped, non-empty string, `None` if it is empty, or a Python object if its format has
types. What one cell cannot say, such as the decimal mark of `1,234`, is decided from its column and
returned as data, for a model to store and apply to new rows. This package serves the others and is
not public.
"""

from torch_rgmp.io.cells._dates import DateFormat, is_date, parse_java_dates
from torch_rgmp.io.cells._decimals import Decimals, choose_decimals, note_decimals, noted_decimals
from torch_rgmp.io.cells._ids import (
    DISTINCT_IDS,
    are_alike,
    are_serials,
    id_key,
    is_id_name,
    meanings,
)
from torch_rgmp.io.cells._numbers import (
    is_ambiguous,
    is_code,
    is_number,
    is_plain_number,
    shown_decimal,
    split_unit,
    to_code,
    to_label,
    to_number,
)
from torch_rgmp.io.cells._survey import Survey, text_array
from torch_rgmp.io.cells._values import (
    BOOLEANS,
    TRUTH,
    Cell,
    Text,
    are_rare,
    as_text,
    clean,
    is_missing,
    map_distinct,
)

__all__ = [
    "BOOLEANS",
    "DISTINCT_IDS",
    "TRUTH",
    "Cell",
    "DateFormat",
    "Decimals",
    "Survey",
    "Text",
    "are_alike",
    "are_rare",
    "are_serials",
    "as_text",
    "choose_decimals",
    "clean",
    "id_key",
    "is_ambiguous",
    "is_code",
    "is_date",
    "is_id_name",
    "is_missing",
    "is_number",
    "is_plain_number",
    "map_distinct",
    "meanings",
    "note_decimals",
    "noted_decimals",
    "parse_java_dates",
    "shown_decimal",
    "split_unit",
    "text_array",
    "to_code",
    "to_label",
    "to_number",
]
