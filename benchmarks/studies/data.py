"""The data sets of the accuracy benchmark, and their splits."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from torch_rgmp import datasets, io

_BANKING = [f"banking/fold{index}.json" for index in range(20)]


def _cellcycle(kind: str) -> tuple[list[str], list[str], dict[str, Any]]:
    stem = f"cellcycle/cellcycle_{kind}"
    return [f"{stem}.train.arff", f"{stem}.valid.arff"], [f"{stem}.test.arff"], {}


# The sets that only the folder TORCH_RGMP_DATA has: training files, test files, how to read them.
FILES: dict[str, tuple[list[str], list[str], dict[str, Any]]] = {
    "banking": (_BANKING[:18], _BANKING[18:], {"labels": "intents", "columns": "text"}),
    "banking-200": (_BANKING[:2], _BANKING[2:], {"labels": "intents", "columns": "text"}),
    "cooking": (["cooking/cooking.train"], ["cooking/cooking.valid"], {}),
    "goemotions": (
        ["goemotions/train.tsv"],
        ["goemotions/test.tsv"],
        {"header_row": 0, "labels": "2", "columns": "1"},
    ),
    "brighter-deu": (
        ["brighter-deu/deu-train.csv"],
        ["brighter-deu/deu-test.csv"],
        {"labels": "anger:surprise", "columns": "text"},
    ),
    "norberg-birds": (
        ["norberg-birds/birds-train.csv"],
        ["norberg-birds/birds-test.csv"],
        {"labels": "sp_*"},
    ),
    "cellcycle-FUN": _cellcycle("FUN"),
    "cellcycle-GO": _cellcycle("GO"),
}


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
    names: list[str] | None = None
    hierarchy: list[tuple[str, str]] = field(default_factory=list)
    texts: list[str] | None = None  # that `X` was made from

    def part(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        if isinstance(self.X, pd.DataFrame | pd.Series):
            return self.X.iloc[rows], self.y[rows]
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
    train = np.load(f"{prefix}_train_idx.npy")
    val = np.load(f"{prefix}_val_idx.npy")
    test = np.load(f"{prefix}_test_idx.npy")
    X = table[:, num_labels:]
    y = table[:, :num_labels]
    return Data(prefix.name.lower(), X, y, train, val, test, np.concatenate([train, val]))


def _split_at(name: str, X: Any, y: np.ndarray, size: int, **more: Any) -> Data:
    """The first `size` rows train, of which a tenth can validate; the rest test."""
    full, test = np.split(np.arange(len(y)), [size])
    return Data(name, X, y, full[size // 10 :], full[: size // 10], test, full, **more)


def _from_files(name: str) -> Data:
    training, test, options = FILES[name]
    paths = [Path(os.environ["TORCH_RGMP_DATA"], file) for file in (*training, *test)]
    whole = io.read(paths, **options)
    size = len(io.read(paths[: len(training)], **options))
    return _split_at(
        name, whole.X, whole.y, size, names=whole.label_names, hierarchy=whole.hierarchy
    )


def _tox21() -> Data:
    """Morgan fingerprints; a random fifth tests."""
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdFingerprintGenerator

    table = pd.read_csv(Path(os.environ["TORCH_RGMP_DATA"], "tox21/tox21.csv.gz"))
    table = table.sample(frac=1, random_state=0).drop(columns="mol_id")
    with rdBase.BlockLogs():
        molecules = table.pop("smiles").map(Chem.MolFromSmiles).dropna()
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    fingerprints = [morgan.GetFingerprintAsNumPy(molecule) for molecule in molecules]
    X = sparse.csr_array(np.stack(fingerprints), dtype=np.float32)
    y = table.loc[molecules.index].to_numpy(np.float32)
    return _split_at("tox21", X, y, 4 * len(molecules) // 5)


def _generated(rows: int) -> Data:
    """400 features and 300 labels, each a rule on two of ten features, which suits trees."""
    rng = np.random.default_rng(0)
    tested = 2000
    first, second = rng.integers(10, size=(2, 300))
    cuts = rng.uniform(0.3, 1.3, size=(2, 300))
    X = rng.standard_normal((tested + rows, 400), np.float32)
    X = X[::-1].copy()  # the rows drawn first are tested, so that every size has the same ones
    y = (X[:, first] > cuts[0]) & (np.abs(X[:, second]) > cuts[1])
    return _split_at(f"generated-{rows}", X, y.astype(np.float32), rows)


def load(name: str) -> Data:
    """A named benchmark; `NAME-ROWS` for a sample of its training rows; or `PREFIX:LABELS`."""
    if name in FILES:
        return _from_files(name)
    if name == "tox21":
        return _tox21()
    prefix, _, count = name.rpartition(":")
    if prefix and count.isdigit():
        return _from_arrays(Path(prefix), int(count))
    base, _, count = name.partition("-")
    if base == "generated":
        return _generated(int(count))
    if count:
        data = load(base)
        size = int(count)
        full = np.random.default_rng(0).permutation(data.full)[:size]
        return replace(data, name=name, full=full, train=full[size // 10 :], val=full[: size // 10])
    return _benchmark(name)


def _benchmark(name: str) -> Data:
    """A set of `datasets`, as a matrix that holds each of its parts in turn."""
    source = datasets.load_dataset(name)
    parts = [source.train, source.val, source.test, source.full_train]
    blocks = [part.X for part in parts]
    texts = None
    if name == "reuters":
        texts = [text for block in blocks for text in block["text"]]
        tfidf = TfidfVectorizer(sublinear_tf=True, min_df=2, dtype=np.float32)
        tfidf.fit(source.full_train.X["text"])
        blocks = [tfidf.transform(block["text"]) for block in blocks]
    elif isinstance(blocks[0], pd.DataFrame):
        blocks = [pd.get_dummies(block).to_numpy(np.float32) for block in blocks]
    X = sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.vstack(blocks)
    y = np.vstack([part.y for part in parts])
    ends = np.cumsum([len(part.y) for part in parts])
    train, val, test, full = np.split(np.arange(len(y)), ends[:-1])
    return Data(name, X, y, train, val, test, full, texts=texts)
