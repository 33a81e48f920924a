"""From the features' matrix to the sparse rows that the learned finder reads."""

from typing import Any, Self, TypedDict

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from torch import nn

from torch_rgmp._utils.labels import row_chunks
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.jobs import FitData
from torch_rgmp.features import FeatureScaler, TermView, View
from torch_rgmp.ops.sparse import csr_tensor

_MOST_SAMPLED = 20_000  # rows, for the means and spreads of measurements and embeddings
_CONSTANT = 0.1  # the last column; a row with features hardly feels it


class Part(TypedDict):
    """Neighbouring columns of one kind: `kind` is that of their `FeatureScaler`."""

    start: int
    stop: int
    kind: str


class Columns(nn.Module):
    """Scales each part of a row to the norm 1, so that none swamps another, and joins them.

    A last column is always filled. It lets the labels differ in a row that has nothing else.
    """

    def __init__(self, parts: list[Part]) -> None:
        super().__init__()
        self.parts = parts
        scalers = [FeatureScaler(part["stop"] - part["start"], part["kind"]) for part in parts]
        self.scalers = nn.ModuleList(scalers)
        self.width = sum(part["stop"] - part["start"] for part in parts) + 1

    @classmethod
    def fit(cls, data: FitData, seed: int) -> Self:
        """Choose the parts of the training rows, and their scales."""
        parts = []
        scalers = []
        for start, stop, view in _spans(data):
            if isinstance(view, TermView):
                scaler = FeatureScaler(stop - start, "unit")
            else:
                scaler = _fitted_scaler(data, start, stop, seed)
            parts.append(Part(start=start, stop=stop, kind=scaler.kind))
            scalers.append(scaler)
        columns = cls(parts)
        columns.scalers = nn.ModuleList(scalers)
        return columns

    def are_terms(self) -> np.ndarray:
        """For each column, whether a row either has it or not, as with a word."""
        flags = [
            np.full(part["stop"] - part["start"], part["kind"] != "measurements")
            for part in self.parts
        ]
        return np.concatenate([*flags, [False]])

    def forward(self, X: Matrix) -> sparse.csr_array:
        """`[B, width]`."""
        return self._joined([X[:, part["start"] : part["stop"]] for part in self.parts], X.shape[0])

    def of_rows(self, X: Matrix, rows: np.ndarray) -> sparse.csr_array:
        """`forward` for many rows, without a second copy of them."""
        chunks = row_chunks(len(rows), X.size // X.shape[0])
        return sparse.vstack([self(X[rows[chunk]]) for chunk in chunks], format="csr")

    def of_labels(self, data: FitData) -> sparse.csr_array:
        """A row for each label's name, and then for any descriptions. Without text, no rows."""
        texts = data.features.label_texts
        if not texts:
            return sparse.csr_array((0, self.width), dtype=np.float32)
        blocks = [None if view is None else view.label_rows(texts) for _, _, view in _spans(data)]
        return self._joined(blocks, len(texts))

    def _joined(self, blocks: list[Matrix | None], num_rows: int) -> sparse.csr_array:
        scaled = []
        scalers: Any = self.scalers
        for block, scaler in zip(blocks, scalers, strict=True):
            if block is None:
                scaled.append(sparse.csr_array((num_rows, len(scaler.scale)), dtype=np.float32))
            else:
                scaled.append(normalize(_scaled(block, scaler)))
        scaled.append(sparse.csr_array(np.full((num_rows, 1), _CONSTANT, np.float32)))
        return sparse.csr_array(sparse.hstack(scaled, format="csr"))


def _spans(data: FitData) -> list[tuple[int, int, View | None]]:
    """The start, stop and view of each part. The features' first columns have no view."""
    features = data.features
    start = data.training.X.shape[1] - sum(view.width for view in features.views)
    spans: list[tuple[int, int, View | None]] = []
    if features.kind == "features":  # otherwise the views cover those columns
        spans.append((0, start, None))
    for view in features.views:
        spans.append((start, start + view.width, view))
        start += view.width
    return spans


def _fitted_scaler(data: FitData, start: int, stop: int, seed: int) -> FeatureScaler:
    rows = data.distinct_rows()
    sample = np.random.default_rng(seed).permutation(rows)[:_MOST_SAMPLED]
    for chosen in (sample, rows):  # words need all rows, or rare ones would be scaled to 0
        X = data.training.X[chosen][:, start:stop]
        every = np.arange(len(chosen))
        scaler = FeatureScaler.fit(X, every, distinct=None if data.distinct is None else every)
        if not scaler.words:
            break
    return scaler


def _scaled(block: Matrix, scaler: FeatureScaler) -> sparse.csr_array:
    if not scaler.words:
        dense = block if isinstance(block, np.ndarray) else block.toarray()
        return sparse.csr_array(scaler(torch.as_tensor(dense, dtype=torch.float32)).numpy())
    block = sparse.csr_array(block, dtype=np.float32, copy=True)
    block.sum_duplicates()
    starts = torch.from_numpy(block.indptr).long()
    columns = torch.from_numpy(block.indices).long()
    x = csr_tensor(starts, columns, torch.from_numpy(block.data), block.shape[1])
    block.data = scaler(x).values().numpy()
    block.eliminate_zeros()
    return block
