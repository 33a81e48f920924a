"""Columns of free text, as TF-IDF."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from torch_rgmp.estimators.table._column import Column, cells_of
from torch_rgmp.io._cells import as_text

_MOST_TERMS = 30_000
# From this many rows on, a term that is in only one of them is more noise than signal.
_ROWS_TO_PRUNE = 200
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
        terms: The vocabulary, joined by spaces.
        frequencies: How many training rows hold each term.
        rows: The number of training rows.
    """

    kind = "text"
    terms: str
    frequencies: list[int]
    rows: int

    @classmethod
    def fit(cls, series: pd.Series) -> Self:
        texts = texts_of(series)
        if not any(map(tokenize, texts)):
            return cls("", [], len(texts))
        counter = CountVectorizer(analyzer=tokenize, binary=True)
        frequencies = np.asarray(counter.fit_transform(texts).sum(axis=0)).ravel()
        kept = np.sort(np.argsort(-frequencies, kind="stable")[:_MOST_TERMS])
        if len(texts) >= _ROWS_TO_PRUNE and frequencies.max() > 1:
            kept = kept[frequencies[kept] > 1]
        terms = " ".join(counter.get_feature_names_out()[kept])
        return cls(terms, frequencies[kept].tolist(), len(texts))

    def raw(self, series: pd.Series) -> sparse.csr_matrix:
        if not self.terms or not len(series):
            return sparse.csr_matrix((len(series), len(self.frequencies)))
        return self._vectorizer.transform(texts_of(series))

    def describe(self) -> str:
        return f"text, {len(self.frequencies):,} terms"

    @cached_property
    def _vectorizer(self) -> TfidfVectorizer:
        vectorizer = TfidfVectorizer(
            analyzer=tokenize, vocabulary=self.terms.split(" "), sublinear_tf=True
        )
        vectorizer.idf_ = np.log((1 + self.rows) / (1 + np.array(self.frequencies))) + 1
        return vectorizer


def texts_of(series: pd.Series) -> list[str]:
    """Cells as strings: an empty cell is an empty text, and a list is its items."""
    items = (cell if isinstance(cell, list) else [cell] for cell in cells_of(series))
    return [" ".join(as_text(item) for item in cell if item is not None) for cell in items]


def tokenize(text: str) -> list[str]:
    """Lower-case words and emoji; in scripts without spaces, characters and their pairs."""
    if text.isascii():
        return re.findall(r"\w+", text.lower(), re.ASCII)
    parts = _UNSPACED_RUN.split(unicodedata.normalize("NFKC", text).casefold())
    tokens = _word_pattern().findall(" ".join(parts[::2]))
    for run in parts[1::2]:
        tokens += [*run, *map(str.__add__, run, run[1:])]
    return tokens


@cache
def _word_pattern() -> re.Pattern[str]:
    # \w leaves out combining marks, and so would cut Hindi or Tamil words at every vowel.
    marks = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"[\w{marks}]+|[{_EMOJI}]")
