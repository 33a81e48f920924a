"""The words and columns of one row, and that row with each of them left out."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.typing import Matrix
from torch_rgmp.features._column import cells_of
from torch_rgmp.features._features import Features
from torch_rgmp.features._text import texts_of, without_word, words_of
from torch_rgmp.io.cells import as_text

_MOST_PARTS = 5000  # each costs a prediction; a longer row is explained by its first ones


class Part(NamedTuple):
    """A whole cell, or one `word` of a text wherever it stands in that cell."""

    column: Hashable
    word: str | None = None


class RowParts(ABC):
    """One row, as the parts that an explanation can name.

    Attributes:
        cells: The row as text, by column, without its empty cells.
        parts: What can be left out.
    """

    cells: dict[str, str]
    parts: list[Part]

    @abstractmethod
    def without(self, parts: list[Part]) -> Any:
        """An `X` with a copy of the row for each of `parts`, which that copy lacks."""

    @staticmethod
    def of(features: Features, X: Any, words: bool) -> "RowParts | None":
        """The parts of a one-row `X`; `None` if only the user's encoder understands it.

        `words` says whether the model takes a matrix's columns as words, for which absent is 0.
        """
        if features.as_given:
            if isinstance(X, list | tuple) and isinstance(X[0], str):
                return _Text(X[0])
            return None

        names: list[Any] = features.file.feature_names or []
        if features.table is not None:
            frame = features.as_table(X, "the model")
            if frame is not None:
                return _Table(features.table.used_columns(frame), features.table.columns_)
            names = list(features.table.columns_)
        whole_row = replace(features, kept=None).transform(X, "the model")
        return _Matrix(whole_row, names, words or bool(features.kept))


def _shown(cell: Any) -> str:
    """A number has the digits that float32, which the model reads, can tell apart."""
    if isinstance(cell, float | np.floating):
        return f"{cell:.7g}"
    return as_text(cell)


class _Text(RowParts):
    def __init__(self, text: str) -> None:
        self.cells = {"text": text}
        self.parts = [Part("text", word) for word in words_of(text)[:_MOST_PARTS]]

    def without(self, parts: list[Part]) -> list[str]:
        return [without_word(self.cells["text"], str(part.word)) for part in parts]


class _Table(RowParts):
    def __init__(self, frame: pd.DataFrame, kinds: dict[Hashable, str]) -> None:
        self.frame = frame
        self.cells = {}
        self.parts = []
        for name, series in frame.items():
            cell = cells_of(series)[0]
            if cell is None:
                continue
            if kinds[name] == "text":
                text = texts_of(series)[0]
                self.cells[str(name)] = text
                self.parts += [Part(name, word) for word in words_of(text)]
            else:
                items = cell if isinstance(cell, list) else [cell]
                self.cells[str(name)] = ", ".join(map(_shown, items))
                self.parts.append(Part(name))
        self.parts = self.parts[:_MOST_PARTS]

    def without(self, parts: list[Part]) -> pd.DataFrame:
        cells = self.frame.astype(object).to_numpy().repeat(len(parts), axis=0)
        for row, (column, word) in enumerate(parts):
            rest = None
            if word is not None:
                rest = without_word(self.cells[str(column)], word)
            cells[row, self.frame.columns.get_loc(column)] = rest
        return pd.DataFrame(cells, columns=self.frame.columns).infer_objects()


class _Matrix(RowParts):
    def __init__(self, row: Matrix, names: list[Any], words: bool) -> None:
        dense = row if isinstance(row, np.ndarray) else row.toarray()
        self.values = dense[0]
        self.absent = 0 if words else np.nan  # which the model replaces by the column's mean
        filled = np.flatnonzero(~np.isnan(self.values) & (self.values != self.absent))
        self.places = {}
        for place in filled[:_MOST_PARTS].tolist():
            name = names[place] if names else f"x{place}"
            self.places[name] = place
        self.parts = [Part(name) for name in self.places]
        self.cells = {str(name): _shown(self.values[i]) for name, i in self.places.items()}

    def without(self, parts: list[Part]) -> sparse.csr_array:
        row = sparse.csr_array(self.values[None])
        rows = sparse.lil_array(row[[0] * len(parts)])
        places = [self.places[part.column] for part in parts]
        rows[np.arange(len(parts)), places] = self.absent
        return rows.tocsr()
