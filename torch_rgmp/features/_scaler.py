"""Imputing and scaling features inside the model, so that an exported model takes raw ones."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from torch_rgmp._utils.labels import row_chunks
from torch_rgmp._utils.typing import Matrix, Sparse
from torch_rgmp.features._rare import are_common, common_sizes, without_odd_values
from torch_rgmp.ops.blocks import csr_rows

# Features count as words if there are at least this many, and at most this fraction is not zero.
_WORDS_WIDTH = 100
_WORDS_DENSITY = 0.25
# Unless a column is nearly always filled, with large values: a price beside one-hot columns. That
# would swamp the norm of a row, so all are standardised, if they are few enough to be made dense.
_ALWAYS_FILLED = 0.95
_LARGE_VALUE = 100
_DENSE_WIDTH = 4096
_LEAST_BINARY_SPREAD = 0.35  # a rare 0/1 column would otherwise swamp the others whenever it is 1
_FLOAT32_NOISE = 1e-7  # a spread below this fraction of the mean is rounding error
_UNIT_NORMS = (0.5, 3)  # TF-IDF of one text has the norm 1, and that of nine texts 3
_LINEAR_RANGE = 3  # standard deviations, beyond which a value grows only as its logarithm


def _blocks(X: Matrix, rows: np.ndarray) -> Iterator[sparse.csr_array]:
    per_row = X.nnz // X.shape[0] if isinstance(X, Sparse) else X.shape[1]
    for chunk in row_chunks(len(rows), per_row):
        block = sparse.csr_array(X[rows[chunk]]).astype(float)
        block.sum_duplicates()
        block.eliminate_zeros()
        yield block


class _Columns:
    """Statistics of each column over its observed values, without making `X` dense.

    Attributes:
        filled: The number of rows with a value other than 0.
        largest: The largest absolute value.
        binary: Whether all values are 0 or 1.
        are_counts: Whether all columns hold only whole numbers from 0.
        typical_norm: The median of the rows' norms.
    """

    def __init__(self, X: Matrix, rows: np.ndarray) -> None:
        width = X.shape[1]
        self.num_rows = len(rows)
        self.filled = np.zeros(width)
        self.largest = np.zeros(width)
        self.are_counts = True
        gaps = np.zeros(width)
        not_binary = np.zeros(width)
        sums = np.zeros(width)
        squares = np.zeros(width)
        norms = []
        for block in _blocks(X, rows):
            gaps += np.bincount(block.indices, np.isnan(block.data), width)
            block.data = np.nan_to_num(block.data)
            values = block.data
            self.filled += np.bincount(block.indices, values != 0, width)
            not_binary += np.bincount(block.indices, (values != 0) & (values != 1), width)
            sums += np.bincount(block.indices, values, width)
            squares += np.bincount(block.indices, values**2, width)
            np.maximum.at(self.largest, block.indices, np.abs(values))
            self.are_counts &= bool(((values >= 0) & (values == np.round(values))).all())
            norms.append(np.sqrt(block.power(2).sum(1)))

        observed = np.maximum(len(rows) - gaps, 1)
        self.mean = sums / observed
        self.spread = np.sqrt(np.maximum(squares / observed - self.mean**2, 0))
        self.binary = not_binary == 0
        self.typical_norm = float(np.median(np.concatenate(norms)))

    def kind(self, reweigh_words: bool) -> str:
        """One of the kinds of `FeatureScaler`."""
        width = len(self.filled)
        density = self.filled / self.num_rows
        is_large = (density > _ALWAYS_FILLED) & (self.largest > _LARGE_VALUE)
        if width < _WORDS_WIDTH or density.mean() > _WORDS_DENSITY:
            return "measurements"
        if width <= _DENSE_WIDTH and is_large.any():
            return "measurements"
        if self.are_counts and reweigh_words:
            return "counts"
        has_unit_rows = _UNIT_NORMS[0] <= self.typical_norm <= _UNIT_NORMS[1]
        if self.binary.all() or (has_unit_rows and not self.are_counts):
            return "unit"
        return "weights"

    def standardising_scale(self) -> np.ndarray:
        """One over each column's spread; 0 for a constant column."""
        spread = np.maximum(self.spread, _LEAST_BINARY_SPREAD * self.binary)
        varies = spread > _FLOAT32_NOISE * np.abs(self.mean) + 1e-30
        return np.divide(1, spread, out=np.zeros(len(spread)), where=varies)

    def scale_of_words(self, kind: str, distinct: Matrix | None) -> np.ndarray:
        """The scale for any other `kind`. It is 0 where few of the `distinct` rows are filled."""
        if kind == "counts":
            scale = np.sqrt(1 + np.log((1 + self.num_rows) / (1 + self.filled)))
        elif kind == "unit":
            scale = np.ones(len(self.filled))
        elif distinct is None:
            scale = 1 / np.where(self.largest > 0, self.largest, 1)
        else:
            scale = 1 / common_sizes(distinct)
        if distinct is None:
            return scale
        return scale * are_common(distinct)

    def leave_out_odd_values(self, distinct: Matrix) -> None:
        """Take the mean and spread of a column that has odd values from its other values."""
        if sparse.issparse(distinct):
            distinct = sparse.csc_array(distinct)
        for chunk in row_chunks(distinct.shape[1], distinct.shape[0]):
            values = distinct[:, chunk]
            if not isinstance(values, np.ndarray):
                values = values.toarray()
            usual = np.ma.masked_invalid(without_odd_values(values)).astype(float)
            known = np.ma.count(usual, axis=0)
            has_odd = (known < (~np.isnan(values)).sum(0)) | (known == 0)
            self.mean[chunk][has_odd] = usual[:, has_odd].mean(0).filled(0)
            self.spread[chunk][has_odd] = usual[:, has_odd].std(0).filled(0)
            # A column is constant, too, if only a copy of one of these rows differs in it.
            is_constant = (usual.min(0) == usual.max(0)).filled(True)
            self.mean[chunk][is_constant] = usual.max(0).filled(0)[is_constant]
            self.spread[chunk][is_constant] = 0
            self.binary[chunk][is_constant] = False


class FeatureScaler(nn.Module):
    """Brings `[B, N]` features to a common scale, in a way chosen from the training rows.

    The kinds:
        measurements: each column is standardised, NaN becomes its mean, and outliers are squashed.
        counts: a bag of words. Logarithm, the root of the inverse document frequency, unit norm.
        weights: other wide and mostly zero data. Each column is divided by its largest value.
        unit: the same, with rows of about unit norm already (TF-IDF). Left as it is.
    All but the first keep zeros, and so keep a sparse batch sparse.
    """

    shift: Tensor
    scale: Tensor

    def __init__(self, width: int, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.register_buffer("shift", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    @property
    def words(self) -> bool:
        """Whether the features are wide and mostly zero."""
        return self.kind != "measurements"

    @classmethod
    def fit(
        cls,
        X: Matrix,
        rows: np.ndarray,
        *,
        reweigh_words: bool = True,
        distinct: np.ndarray | None = None,
    ) -> Self:
        """Choose the kind from the values of `X[rows]`, whether `X` is stored dense or sparse.

        Given the numbers of the `distinct` training rows, it looks at those alone, and holds no
        value of one of them. A column that only one or two of them use is scaled to 0, so nothing
        is learned from it.
        """
        distinct_rows = None
        if distinct is not None:  # an often repeated row would show in the means and the counts
            rows = rows[np.isin(rows, distinct)]
            distinct_rows = X[distinct]
        columns = _Columns(X, rows)
        scaler = cls(X.shape[1], columns.kind(reweigh_words))
        if scaler.words:
            scale = columns.scale_of_words(scaler.kind, distinct_rows)
        else:
            if distinct_rows is not None:
                columns.leave_out_odd_values(distinct_rows)
            scaler.shift.copy_(torch.from_numpy(columns.mean))
            scale = columns.standardising_scale()
        scaler.scale.copy_(torch.from_numpy(scale))
        return scaler

    def scaled_rows(self, X: Matrix, rows: np.ndarray) -> Matrix:
        """Those rows of a matrix after scaling: CSR for words, an array for measurements."""
        if self.kind == "unit" and sparse.issparse(X):
            chosen = sparse.csr_array(X[rows], dtype=np.float32)
            chosen.sum_duplicates()
            np.nan_to_num(chosen.data, copy=False)
            chosen.data *= self.scale.cpu().numpy()[chosen.indices]
            chosen.eliminate_zeros()
            return chosen
        blocks = []
        for chunk in row_chunks(len(rows), X.shape[1]):
            raw = X[rows[chunk]]
            if sparse.issparse(raw):
                raw = raw.toarray()
            block = self(torch.as_tensor(raw, dtype=torch.float32)).numpy()
            blocks.append(sparse.csr_array(block) if self.words else block)
        if self.words:
            return sparse.vstack(blocks, format="csr")
        return np.concatenate(blocks)

    def forward(self, x: Tensor) -> Tensor:
        is_dense = x.layout == torch.strided
        if not self.words:
            return self._standardised(x if is_dense else x.to_dense())
        if is_dense:
            return self._dense_words(x)
        return self._sparse_words(x)

    def _standardised(self, x: Tensor) -> Tensor:
        standard = ((x - self.shift) * self.scale).nan_to_num()
        return _LINEAR_RANGE * torch.asinh(standard / _LINEAR_RANGE)

    def _dense_words(self, x: Tensor) -> Tensor:
        x = self._cells(x, self.scale)
        if self.kind == "unit":
            return x
        return x / x.norm(dim=1, keepdim=True).clamp(min=1e-6)

    def _sparse_words(self, x: Tensor) -> Tensor:
        x = x.to_sparse_csr().clone()
        values = self._cells(x.values(), self.scale[x.col_indices()])
        if self.kind != "unit":
            row = csr_rows(x)
            norms = values.new_zeros(x.size(0)).index_add(0, row, values**2).sqrt()
            values = values / norms.clamp(min=1e-6)[row]
        x.values().copy_(values)
        return x

    def _cells(self, values: Tensor, scale: Tensor) -> Tensor:
        values = values.nan_to_num()
        if self.kind == "counts":
            values = values.clamp(min=0).log1p()
        return values * scale


class Scaled(nn.Module):
    """A network behind a `FeatureScaler`."""

    accepts_sparse = True

    def __init__(self, scaler: FeatureScaler, network: Any) -> None:
        super().__init__()
        self.scaler = scaler
        self.network = network

    def forward(self, x: Tensor, **known: Tensor) -> Tensor:
        return self.network(self.scaler(x), **known)

    def step_logits(self, x: Tensor, **known: Tensor) -> Tensor:
        """What the loss applies to: every step's logits, if the network has steps."""
        logits_of = getattr(self.network, "step_logits", self.network)
        return logits_of(self.scaler(x), **known)

    def encode(self, x: Tensor) -> Tensor:
        """As `RGMP.encode`."""
        return self.network.encode(self.scaler(x))

    def decode(self, *args: Any, **kwargs: Any) -> Tensor:
        """As `RGMP.decode`."""
        return self.network.decode(*args, **kwargs)
