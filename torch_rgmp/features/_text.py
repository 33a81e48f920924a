"""Columns of free text, as TF-IDF."""

import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import compress, pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import normalize

from torch_rgmp.features._column import Column, cells_of
from torch_rgmp.features._hashes import hashed
from torch_rgmp.features._rare import LEAST_ROWS
from torch_rgmp.io.cells import Cell, as_text

_MOST_TERMS = 30_000  # bounds the first layer of a network, and the model file
# From this many rows on, a term that is in only one of them is more noise than signal.
_ROWS_TO_PRUNE = 200
# Pairs and characters come from this many first words. On news, 64 did worse and 1,024 no better.
_CLOSELY_READ = 256
_LONGEST_WORD = 40
_RUN_LENGTHS = (3, 4)  # adding 2 and 5 doubles the cost, and lowered the error by under 1%
_LONG_RUN = 5  # long enough to point to a few of many labels
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, where spaces do not mark off words.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff"
)
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_UNSPACED_RUN = re.compile(f"([{_UNSPACED}]+)")


@dataclass
class TextColumn(Column):
    """Sublinear, L2-normalised TF-IDF.

    Attributes:
        hashes: The `hashed` term of each feature.
        frequencies: How many training rows hold each term.
        rows: The number of training rows.
        tokenizer: The name of the function that cut them into terms.
    """

    kind = "text"
    hashes: list[int]
    frequencies: list[int]
    rows: int
    tokenizer: str

    @classmethod
    def fit(cls, series: pd.Series, tokenizer: str = "words") -> Self:
        texts = texts_of(series)
        if not any(map(tokenize, texts)):
            return cls([], [], len(texts), tokenizer)
        counts = _count_rows(texts, tokenizer)
        if len(texts) >= _ROWS_TO_PRUNE and max(counts.values()) > 1:
            counts = _at_least(2, counts)
        return cls._of_counts(counts, len(texts), tokenizer, _MOST_TERMS)

    @classmethod
    def fit_common(
        cls,
        texts: list[str],
        tokenizer: str,
        public: Sequence[str] = (),
        *,
        least_rows: int = LEAST_ROWS,
        most_terms: int = _MOST_TERMS,
    ) -> Self:
        """Only the terms that enough of these distinct `texts` have, and those of `public` ones."""
        counts = _at_least(least_rows, _count_rows(texts, tokenizer))
        counts.update(_count_rows(public, tokenizer))
        return cls._of_counts(counts, len(texts) + len(public), tokenizer, most_terms)

    @classmethod
    def _of_counts(
        cls, counts: Mapping[str, int], rows: int, tokenizer: str, most_terms: int
    ) -> Self:
        commonest = sorted(counts, key=lambda term: (-counts[term], term))[:most_terms]
        terms = sorted(commonest)
        return cls(list(map(hashed, terms)), [counts[term] for term in terms], rows, tokenizer)

    def without_rare(self, series: pd.Series) -> Self:
        # The rows are counted again. Beside the counts of `fit_common`, those that include a copy
        # would be higher in exactly its words.
        frequencies = self.counts(texts_of(series)).getnnz(axis=0)
        common = frequencies >= LEAST_ROWS
        return replace(
            self,
            hashes=list(compress(self.hashes, common)),
            frequencies=frequencies[common].tolist(),
            rows=len(series),
        )

    def counts(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """`[n, terms]`: how often each text has each term."""
        unknown = len(self.hashes)  # a spare column takes all other terms

        @cache
        def place(term: str) -> int:
            return self._places.get(hashed(term), unknown)

        columns = array("i")
        starts = [0]
        for text in texts:
            columns.extend(map(place, _TOKENIZERS[self.tokenizer](text)))
            starts.append(len(columns))
        shape = (len(texts), unknown + 1)
        counts = sparse.csr_matrix((np.ones(len(columns)), np.asarray(columns), starts), shape)
        counts.sum_duplicates()
        return counts[:, :unknown]

    def raw(self, series: pd.Series) -> sparse.csr_matrix:
        return self.weights(texts_of(series))

    def weights(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """`[n, terms]`: the TF-IDF of each text."""
        weights = self.counts(texts)
        if not weights.nnz:
            return weights
        weights.data = (1 + np.log(weights.data)) * self._rarities[weights.indices]
        return normalize(weights, copy=False)

    def describe(self) -> str:
        return f"text, {len(self.hashes):,} terms"

    @cached_property
    def _places(self) -> dict[int, int]:
        return {term: place for place, term in enumerate(self.hashes)}

    @cached_property
    def _rarities(self) -> np.ndarray:
        """The inverse document frequencies."""
        return np.log((1 + self.rows) / (1 + np.array(self.frequencies))) + 1


def _count_rows(texts: Sequence[str], tokenizer: str) -> Counter[str]:
    """How many of the texts hold each term."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(set(_TOKENIZERS[tokenizer](text)))
    return counts


def _at_least(rows: int, counts: Counter[str]) -> Counter[str]:
    return Counter({term: count for term, count in counts.items() if count >= rows})


def texts_of(series: pd.Series) -> list[str]:
    """Cells as strings: an empty cell is an empty text, and a list is its items."""
    return [cell if isinstance(cell, str) else _as_one_text(cell) for cell in cells_of(series)]


def _as_one_text(cell: Cell) -> str:
    items = cell if isinstance(cell, list) else [cell]
    return " ".join(as_text(item) for item in items if item is not None)


def tokenize(text: str) -> list[str]:
    """Lower-case words and emoji; in scripts without spaces, characters and their pairs."""
    if text.isascii():
        return re.findall(r"\w+", text.lower(), re.ASCII)
    parts = _UNSPACED_RUN.split(unicodedata.normalize("NFKC", text).casefold())
    tokens = _word_pattern().findall(" ".join(parts[::2]))
    for run in parts[1::2]:
        tokens += [*run, *map(str.__add__, run, run[1:])]
    return tokens


def _with_pairs(text: str) -> list[str]:
    words = tokenize(text)
    return [*words, *map("+".join, pairwise(words[:_CLOSELY_READ])), *_marks(text)]


def _marks(text: str) -> list[str]:
    """Punctuation and symbols, which tell a question from a complaint."""
    found = re.findall(r"[^\w\s]", unicodedata.normalize("NFKC", text))
    return [mark for mark in found if unicodedata.category(mark)[0] in "PS"]


def _characters(text: str) -> list[str]:
    return [run for word in tokenize(text)[:_CLOSELY_READ] for run in _runs(word)]


@lru_cache(maxsize=_MOST_TERMS)
def _runs(word: str) -> list[str]:
    marked = f"<{word[:_LONGEST_WORD]}>"
    return [marked[i : i + n] for n in _RUN_LENGTHS for i in range(len(marked) - n + 1)]


def _long_runs(text: str) -> list[str]:
    return [run for word in tokenize(text)[:_CLOSELY_READ] for run in _long_runs_of(word)]


@lru_cache(maxsize=_MOST_TERMS)
def _long_runs_of(word: str) -> list[str]:
    marked = f"<{word[:_LONGEST_WORD]}>"
    return [marked[i : i + _LONG_RUN] for i in range(len(marked) - _LONG_RUN + 1)]


def words_of(text: str) -> list[str]:
    """The distinct words, emoji and characters of unspaced scripts in a text, in lower case."""
    return list(dict.fromkeys(word.lower() for word in _unit_pattern().findall(text)))


def without_word(text: str, word: str) -> str:
    """`text`, with a space wherever one of its `words_of` stands."""
    return _unit_pattern().sub(lambda found: " " if found[0].lower() == word else found[0], text)


@cache
def _letters() -> str:
    # \w leaves out combining marks, and so would cut Hindi or Tamil words at every vowel.
    marks = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
    return rf"[\w{marks}]"


@cache
def _word_pattern() -> re.Pattern[str]:
    return re.compile(f"{_letters()}+|[{_EMOJI}]")


@cache
def _unit_pattern() -> re.Pattern[str]:
    return re.compile(f"[{_UNSPACED}{_EMOJI}]|(?:(?![{_UNSPACED}]){_letters()})+")


# A stored model names its tokeniser. To cut texts in another way, add one and leave these alone.
_TOKENIZERS = {
    "words": tokenize,
    "pairs": _with_pairs,
    "characters": _characters,
    "long_runs": _long_runs,
}
