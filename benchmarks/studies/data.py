"""The data sets of the accuracy benchmark, as matrices."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from torch_rgmp import datasets


@dataclass(frozen=True)
class Data:
    """All rows of a data set, and which of them train, validate and test."""

    name: str
    X: Any
    y: np.ndarray
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    full: np.ndarray  # the whole training file
    split: int = 0  # 0 is the standard one

    def part(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        return self.X[rows], self.y[rows]

    def resplit(self, split: int) -> "Data":
        """A random split of the same sizes."""
        rows = np.concatenate([self.full, self.test])
        rows = np.random.default_rng(split).permutation(rows)
        test, val, train = np.split(rows, np.cumsum([len(self.test), len(self.val)]))
        full = np.concatenate([train, val])
        return replace(self, train=train, val=val, test=test, full=full, split=split)


def _from_arrays(prefix: Path, num_labels: int) -> Data:
    table = np.load(f"{prefix}_data.npy").astype(np.float32)
    train, val, test = (np.load(f"{prefix}_{part}_idx.npy") for part in ("train", "val", "test"))
    X, y = table[:, num_labels:], table[:, :num_labels]
    return Data(prefix.name.lower(), X, y, train, val, test, np.concatenate([train, val]))


def load(name: str) -> Data:
    """A named benchmark; `NAME-ROWS` for a sample of its training rows; or `PREFIX:LABELS`."""
    prefix, _, count = name.rpartition(":")
    if prefix and count.isdigit():
        return _from_arrays(Path(prefix), int(count))
    base, _, count = name.partition("-")
    if count:
        data, size = load(base), int(count)
        full = np.random.default_rng(0).permutation(data.full)[:size]
        return replace(data, name=name, full=full, train=full[size // 10 :], val=full[: size // 10])

    source = datasets.load_dataset(name)
    parts = [source.train, source.val, source.test, source.full_train]
    blocks = [part.X for part in parts]
    if name == "reuters":
        tfidf = TfidfVectorizer(sublinear_tf=True, min_df=2, dtype=np.float32)
        tfidf.fit(source.full_train.X["text"])
        blocks = [tfidf.transform(block["text"]) for block in blocks]
    elif isinstance(blocks[0], pd.DataFrame):
        blocks = [pd.get_dummies(block).to_numpy(np.float32) for block in blocks]
    X = sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.vstack(blocks)
    rows = np.split(np.arange(X.shape[0]), np.cumsum([len(part.y) for part in parts[:-1]]))
    return Data(name, X, np.vstack([part.y for part in parts]), *rows)
