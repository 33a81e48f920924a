"""A learned vector for each column and each label, so that a row lies near its labels.

Unlike counts, they find a label whose rows never had the row's own words.
"""

import math
import time
from collections.abc import Iterator
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import normalize
from tqdm.auto import tqdm

from torch_rgmp._utils.sparse_rows import rows_of_values
from torch_rgmp.estimators.jobs import Job

# All set on held-out training rows.
_CHANNELS = 128
_SHARPNESS = 12.0  # from a cosine to a logit
_FIRST_SPREAD = 0.03
_LEARNING_RATE = 0.1
_BATCH_ROWS = 384
_EPOCHS = 7
_DROPPED = 0.5  # of a row's values in each step, so that no label leans on a single term

_COSINES_AT_ONCE = 1 << 21
_LABELS_PER_BLOCK = 16


class Vectors(nn.Module):
    """A row's vector is the weighted sum of its columns' vectors."""

    columns: Tensor  # [T, d]
    labels: Tensor  # [L, d], of norm 1
    priors: Tensor  # [L], what a label's frequency adds to its cosine

    def __init__(self, num_columns: int, num_labels: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(num_columns, _CHANNELS))
        self.register_buffer("labels", torch.zeros(num_labels, _CHANNELS))
        self.register_buffer("priors", torch.zeros(num_labels))

    @classmethod
    def fit(
        cls,
        x: sparse.csr_array,
        y: sparse.csr_array,
        weight: np.ndarray,
        job: Job,
        seconds: float | None,
    ) -> Self:
        """Learn to pick each row's labels out of all those that its batch has."""
        generator = torch.Generator().manual_seed(job.config.seed)
        columns = _Table(x.shape[1], generator)
        labels = _Table(y.shape[1], generator)
        rng = np.random.default_rng(job.config.seed)
        for rows in _batches(np.flatnonzero(np.diff(y.indptr)), job, seconds):
            _step(columns, labels, _thinned(x[rows], rng), y[rows], weight[rows])

        fitted = cls(x.shape[1], y.shape[1])
        # Rounded to half precision, they take half the room in the model file.
        fitted.columns.copy_(columns.learned().half())
        fitted.labels.copy_(normalize(labels.learned()).half())
        return fitted

    def set_priors(self, label_rows: np.ndarray, num_rows: int) -> None:
        """Make up to a common label for being in more batches, and so pushed away more often."""
        rate = (label_rows + 0.5) / (num_rows + 1)
        chance_in_batch = 1 - (1 - rate) ** _BATCH_ROWS
        self.priors.copy_(torch.from_numpy(np.log(chance_in_batch) / _SHARPNESS))

    def best(self, x: sparse.csr_array, k: int) -> np.ndarray:
        """`[B, k]`: the labels with the highest cosine and prior."""
        num_labels = len(self.labels)
        best = np.full((x.shape[0], k), -1)
        step = max(1, _COSINES_AT_ONCE // num_labels)
        vectors = self._of_rows(x)
        for first in range(0, len(vectors), step):
            merits = torch.addmm(self.priors, vectors[first : first + step], self.labels.T)
            best[first : first + step, :num_labels] = _highest(merits, min(k, num_labels))
        return best

    def cosines(self, x: sparse.csr_array, candidates: np.ndarray) -> np.ndarray:
        """`[B, K]`."""
        labels = nn.functional.embedding(torch.from_numpy(candidates).clamp(min=0), self.labels)
        return (labels @ self._of_rows(x)[:, :, None])[:, :, 0].numpy()

    def _of_rows(self, x: sparse.csr_array) -> Tensor:
        return normalize(torch.from_numpy(x @ self.columns.numpy()))


def _highest(merits: Tensor, k: int) -> np.ndarray:
    """The columns of `topk`, found several times as fast: only the best blocks can hold them."""
    num_blocks = merits.size(1) // _LABELS_PER_BLOCK
    if num_blocks <= k:
        return merits.topk(k).indices.numpy()
    in_blocks = num_blocks * _LABELS_PER_BLOCK
    peaks = merits[:, :in_blocks].unflatten(1, (_LABELS_PER_BLOCK, num_blocks)).amax(1)
    blocks = peaks.topk(k, sorted=False).indices
    members = (blocks[:, :, None] + torch.arange(0, in_blocks, num_blocks)).flatten(1)
    left_over = torch.arange(in_blocks, merits.size(1)).expand(len(merits), -1)
    columns = torch.cat([members, left_over], dim=1)
    return columns.gather(1, merits.gather(1, columns).topk(k).indices).numpy()


class _Table:
    """Vectors under Adagrad, with one rate for each. A step touches only those that it used."""

    def __init__(self, size: int, generator: torch.Generator) -> None:
        self.vectors = torch.randn(size, _CHANNELS, generator=generator).mul_(_FIRST_SPREAD)
        self.squares = torch.zeros(size)

    def update(self, used: Tensor, gradients: Tensor) -> None:
        self.squares[used] += gradients.norm(dim=1).square() / _CHANNELS
        rates = _LEARNING_RATE / (self.squares[used].sqrt() + 1e-8)
        self.vectors.index_add_(0, used, gradients.mul_(-rates[:, None]))

    def learned(self) -> Tensor:
        """The vectors, with zeros in place of those that are still only noise."""
        return self.vectors.mul_(self.squares[:, None] > 0)


def _batches(rows: np.ndarray, job: Job, seconds: float | None) -> Iterator[np.ndarray]:
    """Some epochs of `rows`, or as many batches as there is time for."""
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    rng = np.random.default_rng(job.config.seed)
    batches = []
    for _ in range(job.epochs(_EPOCHS) if len(rows) else 0):
        batches += np.array_split(rng.permutation(rows), math.ceil(len(rows) / _BATCH_ROWS))
    hidden = None if job.config.verbose else True  # None: unless a terminal or notebook shows it
    with tqdm(batches, desc="vectors", unit="step", disable=hidden, leave=False) as bar:
        for batch in bar:
            yield batch
            if time.monotonic() > deadline:
                return


def _thinned(x: sparse.csr_array, rng: np.random.Generator) -> sparse.csr_array:
    """`x` without some of its values. Each row keeps its last, so that none is left empty."""
    is_kept = rng.random(x.nnz) >= _DROPPED
    is_kept[x.indptr[1:] - 1] = True
    x.data *= is_kept
    x.eliminate_zeros()
    return x


@torch.enable_grad()
def _step(
    columns: _Table, labels: _Table, x: sparse.csr_array, y: sparse.csr_array, weight: np.ndarray
) -> None:
    used_columns, x = _without_empty_columns(x)
    used_labels, y = _without_empty_columns(y)
    row_vectors = torch.from_numpy(x @ columns.vectors.index_select(0, used_columns).numpy())
    label_vectors = labels.vectors.index_select(0, used_labels)
    row_vectors.requires_grad_()
    label_vectors.requires_grad_()

    logits = (_SHARPNESS * normalize(row_vectors)) @ normalize(label_vectors).T
    row = rows_of_values(y)
    label_weight = weight[row] / np.sqrt(np.diff(y.indptr)[row])  # nine labels count as three
    loss = -logits.log_softmax(1)[row, y.indices] @ torch.from_numpy(label_weight).float()
    by_row, by_label = torch.autograd.grad(loss, [row_vectors, label_vectors])

    columns.update(used_columns, torch.from_numpy(x.T @ by_row.numpy()))
    labels.update(used_labels, by_label)


def _without_empty_columns(matrix: sparse.csr_array) -> tuple[Tensor, sparse.csr_array]:
    """The columns in use, and the matrix of only those."""
    used, places = np.unique(matrix.indices, return_inverse=True)
    narrow = sparse.csr_array((matrix.data, places, matrix.indptr), (matrix.shape[0], len(used)))
    return torch.from_numpy(used).long(), narrow
