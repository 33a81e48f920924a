"""The decimal mark of each column of a table, and its way from the reader to the model."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import pandas as pd

_ATTRIBUTE = "torch_rgmp.decimals"


class Decimals(NamedTuple):
    """The mark that each column was read with, and the columns for which it was only assumed."""

    marks: dict[str, str]
    assumed: list[str]


def choose_decimals(
    shown: Mapping[str, str | None], given: str | None, trained: Mapping[str, str]
) -> dict[str, str]:
    """The mark of each column that has one, from the first of these that settles it.

    1. The mark that the column's own cells have `shown`.
    2. The mark `given` by the user.
    3. That of the columns whose mark is not the `trained` one: the file was saved in another way.
    4. The column's `trained` mark.
    5. That of the other columns.
    """
    marks = {name: mark for name, mark in shown.items() if mark}
    usual = _only(set(marks.values()))
    changed = _only({mark for name, mark in marks.items() if trained.get(name, mark) != mark})
    chosen = {name: shown[name] or given or changed or trained.get(name) or usual for name in shown}
    return {name: mark for name, mark in chosen.items() if mark}


def _only(marks: set[str]) -> str | None:
    return marks.pop() if len(marks) == 1 else None


def note_decimals(frame: pd.DataFrame, decimals: Decimals) -> None:
    """Record the marks in the frame's `attrs`, which follow it through slicing and selection."""
    if decimals.marks:
        frame.attrs[_ATTRIBUTE] = json.dumps(decimals)  # as text: pandas deep-copies `attrs` often


def noted_decimals(data: pd.DataFrame | pd.Series) -> Decimals:
    """What `note_decimals` recorded for a frame, or for the frame that a column is from."""
    return _decoded(data.attrs.get(_ATTRIBUTE, "[{}, []]"))


@lru_cache(maxsize=1)  # each column of a frame asks in turn
def _decoded(note: str) -> Decimals:
    return Decimals(*json.loads(note))
