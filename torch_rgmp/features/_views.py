"""Further views of a table, each of which gets experts of its own.

In one matrix, the widest kind of feature would swamp the others.
"""

import re
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.messages import argument, listing
from torch_rgmp._utils.names import NameIndex
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.features._column import without_cell_warnings
from torch_rgmp.features._encoder import TableEncoder
from torch_rgmp.features._pretrained import TextEncoder, shifted_tokens
from torch_rgmp.features._text import TextColumn, texts_of

# The norms of the two parts of `GramView`, chosen by leave-one-out error on four sets.
_PAIRS_NORM, _CHARACTERS_NORM = 0.6, 0.8
_LEAST_VECTOR = 32  # numbered columns, such as emb_0 to emb_383


class View(ABC):
    """Columns that follow a table's own in the model's matrix.

    Attributes:
        kind: What its columns are, by which experts choose it.
        name: Its key in the model.
        width: The number of its columns.
    """

    kind: ClassVar[str]
    name: str
    width: int

    @abstractmethod
    def transform(self, frame: pd.DataFrame, texts: list[str]) -> Matrix:
        """`[n, width]` from the table's feature columns, and each row's texts joined."""

    def label_rows(self, texts: list[str]) -> Matrix | None:
        """The names or descriptions of labels, in a form that rows can be matched with."""
        return None

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """The fields in JSON's types."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: Mapping[str, Any], encoder: TextEncoder | None) -> Self:
        """The inverse of `state`."""


@dataclass
class GramView(View):
    """TF-IDF of words, their pairs and punctuation; and of character runs, which survive a typo."""

    kind = name = "grams"
    pairs: TextColumn
    characters: TextColumn

    def __post_init__(self) -> None:
        self.width = len(self.pairs.frequencies) + len(self.characters.frequencies)

    @classmethod
    def fit(cls, texts: list[str], label_texts: list[str], distinct: np.ndarray | None) -> Self:
        """With `distinct` rows, only the terms that enough of those have, or a label's text."""
        public = [*label_texts, *label_texts]  # twice, so that their terms are never too rare
        if distinct is None:
            pairs = TextColumn.fit(pd.Series(texts), "pairs")
            characters = TextColumn.fit(pd.Series([*texts, *public]), "characters")
        else:
            texts = [texts[row] for row in distinct]
            pairs = TextColumn.fit_common(texts, "pairs")
            characters = TextColumn.fit_common(texts, "characters", public)
        return cls(pairs, characters)

    def transform(self, frame: pd.DataFrame, texts: list[str]) -> Matrix:
        series = pd.Series(texts)
        parts = _PAIRS_NORM * self.pairs.raw(series), _CHARACTERS_NORM * self.characters.raw(series)
        return sparse.csr_array(sparse.hstack(parts), dtype=np.float32)

    def label_rows(self, texts: list[str]) -> Matrix:
        """The share that each run of characters has in a label's text."""
        none = sparse.csr_array((len(texts), len(self.pairs.frequencies)))
        shares = self.characters.raw(pd.Series(texts)).power(2)
        return sparse.csr_array(sparse.hstack([none, shares]), dtype=np.float32)

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any], encoder: TextEncoder | None) -> Self:
        return cls(TextColumn(**state["pairs"]), TextColumn(**state["characters"]))


@dataclass
class _EncoderView(View):
    encoder: TextEncoder
    width: int

    def state(self) -> dict[str, Any]:
        return {"width": self.width}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], encoder: TextEncoder | None) -> Self:
        assert encoder is not None
        return cls(encoder, state["width"])


class EmbeddingView(_EncoderView):
    """What a frozen encoder makes of the text."""

    kind = name = "embedding"

    def transform(self, frame: pd.DataFrame, texts: list[str]) -> Matrix:
        return self.encoder.embed(texts)

    def label_rows(self, texts: list[str]) -> Matrix:
        return self.encoder.embed(texts)


class TokenView(_EncoderView):
    """The text's `shifted_tokens`, for an encoder that is being trained."""

    kind = name = "tokens"

    def transform(self, frame: pd.DataFrame, texts: list[str]) -> Matrix:
        tokens = shifted_tokens(self.encoder.tokens(texts), self.width)
        return sparse.csr_array(tokens.float().numpy())


@dataclass
class ColumnsView(View):
    """Some of the table's columns, scaled without the others."""

    kind = "features"
    name: str
    table: TableEncoder
    width: int

    @classmethod
    def fit(
        cls,
        name: str,
        frame: pd.DataFrame,
        types: Mapping[Hashable, str],
        distinct: np.ndarray | None,
    ) -> Self:
        """A view of all the columns of `frame`, without what is rare among any `distinct` rows."""
        with without_cell_warnings():
            table = TableEncoder({str(column): types[column] for column in frame}).fit(frame)
            if distinct is not None:
                table = table.without_rare(frame.iloc[distinct])
            return cls(name, table, table.transform(frame[:1]).shape[1])

    def transform(self, frame: pd.DataFrame, texts: list[str]) -> Matrix:
        with without_cell_warnings():
            found = self.table.transform(frame)
        return found if isinstance(found, np.ndarray) else sparse.csr_array(found)

    def state(self) -> dict[str, Any]:
        return {"name": self.name, "table": self.table.state(), "width": self.width}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], encoder: TextEncoder | None) -> Self:
        return cls(state["name"], TableEncoder.from_state(state["table"]), state["width"])


VIEWS: dict[str, type[View]] = {
    view.kind: view for view in (GramView, EmbeddingView, TokenView, ColumnsView)
}


def joined_texts(frame: pd.DataFrame, kinds: Mapping[Hashable, str]) -> list[str]:
    """Each row's cells of text as one; no rows if there is no such column."""
    columns = [texts_of(series) for name, series in frame.items() if kinds[name] == "text"]
    return ["\n".join(filter(None, cells)) for cells in zip(*columns, strict=True)]


def label_texts(names: Sequence[str], descriptions: Mapping[str, str] | None) -> list[str]:
    """The labels' names; and then, if any has a description, each one's or its name again."""
    index = NameIndex(names)
    given = {}
    for name, text in (descriptions or {}).items():
        found = index.find(name)
        given[names[found[0]] if found else str(name)] = text
    if unknown := sorted(given.keys() - set(names)):
        warnings.warn(
            f"{argument('label_descriptions')} describes {listing(unknown)}, which no label is "
            "named",
            stacklevel=2,
        )
    plain = {name: re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name) for name in names}
    described = [given.get(name) or text for name, text in plain.items()] if given else []
    return [*plain.values(), *described]


def columns_apart(
    frame: pd.DataFrame, types: Mapping[Hashable, str], distinct: np.ndarray | None
) -> list[ColumnsView]:
    """If the table has long runs of numbered columns among others, a view of each kind."""
    by_stem = defaultdict(list)
    for name in frame:
        if types[name] == "number":
            by_stem[str(name).rstrip("0123456789")].append(name)
    vectors = [name for run in by_stem.values() if len(run) >= _LEAST_VECTOR for name in run]
    rest = frame.drop(columns=vectors)
    if not vectors or rest.empty:
        return []
    views = [ColumnsView.fit("vectors", frame[vectors], types, distinct)]
    if any(types[name] != "text" for name in rest):  # text has its own views
        views.append(ColumnsView.fit("other_columns", rest, types, distinct))
    return views
