"""Kernel ridge regression, whose leave-one-out scores come in closed form."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from torch_rgmp._labels import row_chunks, split_missing

# A narrow and a wide kernel, in units of the mean distance between training rows.
_SHARPNESS = {True: (1.5, 0.5), False: (3.0, 1.0)}
_RIDGES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_TUNING_ROWS = 2000


def _as_logit(score: Tensor) -> Tensor:
    """A regression estimate of a probability, which may leave [0, 1], on a logit-like scale."""
    above, below = (functional.softplus(s, beta=25).clamp(min=1e-5) for s in (score, 1 - score))
    return above.log() - below.log()


class KernelExpert(nn.Module):
    """Scores `[B, L, 2]` from two kernels on the distance to stored training rows.

    The distance is squared Euclidean for words, whose rows are stored as CSR, and Manhattan for
    measurements.
    """

    values: Tensor
    columns: Tensor
    starts: Tensor
    norms: Tensor
    sharpness: Tensor
    dual: Tensor
    rates: Tensor

    def __init__(self, rows: int, entries: int, num_labels: int, words: bool) -> None:
        super().__init__()
        self.words = words
        self.options = {"rows": rows, "entries": entries, "num_labels": num_labels, "words": words}
        self.register_buffer("values", torch.zeros(entries))
        self.register_buffer("columns", torch.zeros(entries * words, dtype=torch.int32))
        self.register_buffer("starts", torch.zeros(rows * words, dtype=torch.int32))
        self.register_buffer("norms", torch.zeros(rows * words))
        self.register_buffer("sharpness", torch.zeros(2))
        self.register_buffer("dual", torch.zeros(2, rows, num_labels))
        self.register_buffer("rates", torch.zeros(num_labels))

    def distances(self, x: Tensor) -> Tensor:
        """`[B, rows]` from dense `x [B, N]`."""
        if not self.words:
            return torch.cdist(x, self.values.view(-1, x.size(1)), p=1)
        dots = functional.embedding_bag(
            self.columns, x.T.contiguous(), self.starts, mode="sum", per_sample_weights=self.values
        )
        return (x.square().sum(1, keepdim=True) + self.norms - 2 * dots.T).clamp(min=0)

    def scores(self, distances: Tensor) -> Tensor:
        """`[B, L, 2]` from the `distances` of rows that the expert was not fitted on."""
        kernels = (-self.sharpness[:, None, None] * distances).exp()
        return _as_logit(kernels @ self.dual + self.rates).permute(1, 2, 0)

    def forward(self, x: Tensor) -> Tensor:
        return self.scores(self.distances(x))


def _stored(X: Any, num_labels: int) -> KernelExpert:
    if not sparse.issparse(X):
        expert = KernelExpert(len(X), X.size, num_labels, False)
        expert.values.copy_(torch.from_numpy(X).flatten())
        return expert
    expert = KernelExpert(X.shape[0], X.nnz, num_labels, True)
    parts = {"values": X.data, "columns": X.indices, "starts": X.indptr[:-1]}
    for name, part in {**parts, "norms": X.power(2).sum(1)}.items():
        getattr(expert, name).copy_(torch.from_numpy(part))
    return expert


def _targets(y: sparse.csr_array, rates: np.ndarray, labels: slice, like: Tensor) -> Tensor:
    """Some labels' columns, centred; a missing label counts as its label's rate."""
    return torch.from_numpy(np.nan_to_num(y[:, labels].toarray() - rates[labels])).to(like)


def _best_ridge(kernel: Tensor, y: sparse.csr_array, rates: np.ndarray) -> float:
    """The ridge with the least leave-one-out squared error."""
    eigenvalues, vectors = torch.linalg.eigh(kernel)
    errors = np.zeros(len(_RIDGES))
    for labels in row_chunks(y.shape[1], y.shape[0]):
        rotated = vectors.T @ _targets(y, rates, labels, kernel)
        for index, ridge in enumerate(_RIDGES):
            scaled = vectors / (eigenvalues.clamp(min=0) + ridge)
            residuals = scaled @ rotated / (scaled * vectors).sum(1, keepdim=True)
            errors[index] += residuals.square().sum().item()
    return _RIDGES[errors.argmin()]


def fit_kernel(
    X: Any, y: sparse.csr_array, weight: np.ndarray, scored: int, device: torch.device
) -> tuple[KernelExpert, Tensor]:
    """Fit on scaled rows in random order. Also return the first `scored` rows' left-out scores."""
    size, num_labels = y.shape
    expert = _stored(X, num_labels).to(device)
    present, missing = split_missing(y)
    rates = ((weight @ present + 0.5) / (weight.sum() - weight @ missing + 1)).astype(np.float32)
    distances = torch.empty(size, size, device=device)
    for rows in row_chunks(size, max(size, X.shape[1]) // 4):
        block = X[rows].toarray() if expert.words else X[rows]
        distances[rows] = expert.distances(torch.from_numpy(block).to(device))
    distances.fill_diagonal_(0)
    expert.rates.copy_(torch.from_numpy(rates))
    expert.sharpness.copy_(torch.tensor(_SHARPNESS[expert.words]))
    expert.sharpness /= distances.mean().clamp(min=1e-6)

    left_out, few = torch.empty(scored, num_labels, 2), slice(_TUNING_ROWS)
    for index, sharpness in enumerate(expert.sharpness):
        matrix = (distances * -sharpness).exp_()
        ridge = _best_ridge(matrix[few, few], y[few], rates)
        matrix.diagonal().add_(torch.from_numpy((ridge / weight).clip(0.01, 1e6)).to(matrix))
        matrix = torch.linalg.cholesky(matrix)
        matrix = torch.cholesky_inverse(matrix)
        for labels in row_chunks(num_labels, size):
            targets = _targets(y, rates, labels, matrix)
            expert.dual[index, :, labels] = dual = matrix @ targets
            estimate = (targets - dual / matrix.diagonal()[:, None])[:scored] + expert.rates[labels]
            left_out[:, labels, index] = _as_logit(estimate).cpu()
    return expert, left_out
