"""Further views of a table, each of which gets experts of its own.

In one matrix, the widest kind of feature would swamp the others.
"""

import re
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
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
from torch_rgmp.features._rare import LEAST_ROWS
from torch_rgmp.features._text import TextColumn, texts_of

# The norms of the two parts of `GramView`, chosen by leave-one-out error on four sets.
_PAIRS_NORM = 0.6
_CHARACTERS_NORM = 0.8
_MOST_PAIRS = 220_000  # words and their pairs, in a `TermView`
_MOST_RUNS = 110_000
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
        pairs = _PAIRS_NORM * self.pairs.weights(texts)
        characters = _CHARACTERS_NORM * self.characters.weights(texts)
        return sparse.csr_array(sparse.hstack([pairs, characters]), dtype=np.float32)

    def label_rows(self, texts: list[str]) -> Matrix:
        """The share that each run of characters has in a label's text."""
        no_pairs = sparse.csr_array((len(texts), len(self.pairs.frequencies)))
        shares = self.characters.weights(texts).power(2)
        return sparse.csr_array(sparse.hstack([no_pairs, shares]), dtype=np.float32)

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any], encoder: TextEncoder | None) -> Self:
        return cls(TextColumn(**state["pairs"]), TextColumn(**state["characters"]))


class TermView(GramView):
    """A `GramView` for many labels: it keeps ten times the terms, and its runs are longer.

    The runs find a stem inside an inflected or a compound word, in any language.
    """

    kind = name = "terms"

    @classmethod
    def fit(cls, texts: list[str], label_texts: list[str], distinct: np.ndarray | None) -> Self:
        least_rows = 1
        if distinct is not None:
            texts = [texts[row] for row in distinct]
            least_rows = LEAST_ROWS
        public = label_texts * LEAST_ROWS  # so that their terms are not the first to be cut
        fit = partial(TextColumn.fit_common, texts, public=public, least_rows=least_rows)
        return cls(fit("pairs", most_terms=_MOST_PAIRS), fit("long_runs", most_terms=_MOST_RUNS))

    def label_rows(self, texts: list[str]) -> Matrix:
        return self.transform(pd.DataFrame(), texts)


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
            matrix = self.table.transform(frame)
        if isinstance(matrix, np.ndarray):
            return matrix
        return sparse.csr_array(matrix)

    def state(self) -> dict[str, Any]:
        return {"name": self.name, "table": self.table.state(), "width": self.width}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], encoder: TextEncoder | None) -> Self:
        return cls(state["name"], TableEncoder.from_state(state["table"]), state["width"])


VIEWS: dict[str, type[View]] = {
    view.kind: view for view in (GramView, TermView, EmbeddingView, TokenView, ColumnsView)
}


def joined_texts(frame: pd.DataFrame, kinds: Mapping[Hashable, str]) -> list[str]:
    """Each row's cells of text as one; no rows if there is no such column."""
    columns = [texts_of(series) for name, series in frame.items() if kinds[name] == "text"]
    return ["\n".join(filter(None, cells)) for cells in zip(*columns, strict=True)]


def label_texts(names: Sequence[str], descriptions: Mapping[str, str] | None) -> list[str]:
    """The labels' names; and then, if any has a description, each one's or its name again."""
    index = NameIndex(names)
    given = {}
    unknown = []
    for name, text in (descriptions or {}).items():
        places = index.find(name)
        if places:
            given[names[places[0]]] = text
        else:
            unknown.append(str(name))
    if unknown:
        warnings.warn(
            f"{argument('label_descriptions')} describes {listing(sorted(unknown))}, which no "
            "label is named",
            stacklevel=2,
        )
    in_words = {name: re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name) for name in names}
    texts = list(in_words.values())
    if descriptions:
        texts += [given.get(name) or words for name, words in in_words.items()]
    return texts


def vector_runs(types: Mapping[Hashable, str]) -> list[list[Hashable]]:
    """The names in each long run of numbered columns, such as an embedding's."""
    by_stem = defaultdict(list)
    for name, kind in types.items():
        if kind == "number":
            by_stem[str(name).rstrip("0123456789")].append(name)
    return [run for run in by_stem.values() if len(run) >= _LEAST_VECTOR]


def columns_apart(
    frame: pd.DataFrame, types: Mapping[Hashable, str], distinct: np.ndarray | None
) -> list[ColumnsView]:
    """If the table has long runs of numbered columns among others, a view of each kind."""
    vectors = [name for run in vector_runs(types) for name in run]
    rest = frame.drop(columns=vectors)
    if not vectors or rest.empty:
        return []
    views = [ColumnsView.fit("vectors", frame[vectors], types, distinct)]
    if any(types[name] != "text" for name in rest):  # text has its own views
        views.append(ColumnsView.fit("other_columns", rest, types, distinct))
    return views
