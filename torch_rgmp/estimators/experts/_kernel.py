"""Kernel ridge regression, whose scores with a row or a group left out come in closed form."""

import math
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from torch_rgmp._utils.labels import row_chunks, split_missing
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.experts._base import Expert, Fitted, Shape, Task
from torch_rgmp.estimators.experts._ridge import as_logit, keep_csr, leaving_out, stored_times
from torch_rgmp.estimators.jobs import MAX_SCORED_CELLS

_TUNING_ROWS = 2000  # the ridge is chosen on this many, since it takes an eigendecomposition
_RIDGE_RANGE = (0.01, 1e6)  # after a row's weight divides it; float32 cannot factorise less
_MAX_ROWS = 13_000  # three matrices of this size are alive at once: 2 GB
_MAX_DISTANCE_OPERATIONS = 4e10
_INVERSION_PER_SECOND = 6e9  # rows**3 for each second of `max_time`, which leaves most to the rest
# Operations of distances for each second of `max_time`, by whether they are Manhattan ones.
_DISTANCES_PER_SECOND = {True: 2e8, False: 1e9}
_PRODUCT_GAIN = 16  # a dense matrix product is this much faster than the other distances
_MIN_ROWS = 500  # a smaller sample adds nothing to networks that see every row
_PRIOR_RIDGE = 1e-3
_CHUNK_GAIN = 4  # chunks of distances are this much larger than usual, for efficient products


class KernelExpert(Expert):
    """Scores `[B, L, 2]` from two kernels on the distance to stored training rows.

    The distance is squared Euclidean for words, whose rows are stored as CSR, and Manhattan for
    measurements.
    """

    name = "kernel"
    num_scores = 2
    stores_rows = True
    manhattan: ClassVar[bool] = True
    ridges: ClassVar[tuple[float, ...]] = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
    # For words and for measurements, in units of the mean distance between training rows.
    sharpnesses: ClassVar[dict[bool, tuple[float, ...]]] = {True: (1.5, 0.5), False: (3.0, 1.0)}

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
        self.register_buffer("columns", torch.zeros(entries if words else 0, dtype=torch.int32))
        self.register_buffer("starts", torch.zeros(rows if words else 0, dtype=torch.int32))
        self.register_buffer("norms", torch.zeros(rows if words else 0))
        self.register_buffer("sharpness", torch.zeros(self.num_scores))
        self.register_buffer("dual", torch.zeros(self.num_scores, rows, num_labels))
        self.register_buffer("rates", torch.zeros(num_labels))

    @classmethod
    def storing(cls, X: Matrix, num_labels: int, *options: int) -> Self:
        """An untrained expert that holds these scaled rows."""
        if isinstance(X, np.ndarray):
            expert = cls(len(X), X.size, num_labels, False, *options)
            expert.values.copy_(torch.from_numpy(X).flatten())
            return expert
        expert = cls(X.shape[0], X.nnz, num_labels, True, *options)
        keep_csr(X, expert.values, expert.columns, expert.starts)
        expert.norms.copy_(torch.from_numpy(X.power(2).sum(1)))
        return expert

    @classmethod
    def for_task(cls, task: Task, X: Matrix) -> "KernelExpert":
        """`storing`, with whatever else it needs of the task."""
        return cls.storing(X, task.shape.labels)

    def distances(self, x: Tensor) -> Tensor:
        """`[B, rows]` from dense `x [B, N]`."""
        if self.words:
            dots = stored_times(self.values, self.columns, self.starts, x)
            return (x.square().sum(1, keepdim=True) + self.norms - 2 * dots.T).clamp(min=0)
        stored = self.values.view(-1, x.size(1))
        if self.manhattan:
            return torch.cdist(x, stored, p=1)
        return 1 - functional.normalize(x) @ functional.normalize(stored).T

    def priors(self, x: Tensor) -> Tensor:
        """Guesses `[P, B, L]` at the labels, whose weighted sum the kernel corrects."""
        return x.new_zeros(0, x.size(0), self.rates.size(0))

    def weighed(self, priors: Tensor) -> Tensor | float:
        """That sum."""
        return 0.0

    def set_prior_weights(self, weights: Tensor) -> None:
        """Keep its weights, `[P]`."""

    def scores(self, distances: Tensor, prior: Tensor | float = 0.0) -> Tensor:
        """`[B, L, C]` from the `distances` of rows that the expert was not fitted on."""
        kernels = (-self.sharpness[:, None, None] * distances).exp()
        return as_logit(kernels @ self.dual + self.rates + prior).permute(1, 2, 0)

    def forward(self, x: Tensor) -> Tensor:
        x = x.T.contiguous().T if self.words else x  # the layout that both lookups need
        return self.scores(self.distances(x), self.weighed(self.priors(x)))

    def weights(self) -> list[Tensor]:
        return [self.values, self.dual]

    @classmethod
    def sample_rows(cls, shape: Shape) -> int:
        manhattan = cls.manhattan and not shape.words
        per_row = shape.per_row if manhattan or shape.words else shape.per_row / _PRODUCT_GAIN
        limits = [
            shape.rows,
            _MAX_ROWS,
            2 * MAX_SCORED_CELLS // shape.labels,
            math.sqrt(_MAX_DISTANCE_OPERATIONS / per_row),
        ]
        if shape.seconds is not None:
            distances = _DISTANCES_PER_SECOND[manhattan] * shape.seconds / per_row
            limits.append(distances / cls.scorable_rows(shape))
            limits.append((_INVERSION_PER_SECOND * shape.seconds) ** (1 / 3))
        return int(min(limits))

    @classmethod
    def sample_size(cls, task: Task) -> int:
        """`sample_rows`, cut between groups."""
        cuts = task.cuts
        return max(2, int(cuts[cuts <= cls.sample_rows(task.shape)][-1]))

    @classmethod
    def suits(cls, shape: Shape) -> bool:
        return cls.sample_rows(shape) >= max(2, min(shape.rows, _MIN_ROWS))

    @classmethod
    def cost(cls, shape: Shape) -> float:
        rows = cls.sample_rows(shape)
        return rows**2 * shape.per_row + cls.num_scores * rows**3

    @classmethod
    def fit(cls, task: Task) -> Fitted:
        job = task.job
        size = cls.sample_size(task)
        job.report(f"{task.stage('kernel ridge').name}: {size:,} rows")
        X, y, weight = task.first_rows(size)
        expert = cls.for_task(task, X).to(job.device)
        scores = _solve(expert, X, y, weight, min(task.scored, size), task.groups[:size])
        scores = task.with_later_rows(expert, scores, size // _CHUNK_GAIN)
        return Fitted(expert.cpu(), scores)


def _dense(block: Matrix, device: torch.device) -> Tensor:
    return torch.from_numpy(block if isinstance(block, np.ndarray) else block.toarray("C")).to(
        device
    )


def _targets(y: sparse.csr_array, rates: np.ndarray, priors: Tensor, labels: slice) -> Tensor:
    """`[1 + P, n, l]`: some labels' centred columns, then their priors. Missing cells are 0."""
    own = torch.from_numpy(y[:, labels].toarray() - rates[labels]).to(priors)
    return torch.cat([own[None], priors[:, :, labels]]).masked_fill(own.isnan(), 0)


def _tuned(
    kernel: Tensor,
    targets: Callable[[slice], Tensor],
    num_labels: int,
    groups: np.ndarray,
    ridges: tuple[float, ...],
) -> tuple[float, Tensor]:
    """The ridge, and the priors' weights, with the least squared error on left-out rows.

    Residuals are linear in the targets, so the weights are a small regression among residuals.
    """
    eigenvalues, vectors = torch.linalg.eigh(kernel)
    products: list[list[Tensor]] = [[] for _ in ridges]
    for labels in row_chunks(num_labels, len(kernel)):
        rotated = vectors.T @ targets(labels)
        for own, ridge in zip(products, ridges, strict=True):
            scaled = vectors / (eigenvalues.clamp(min=0) + ridge)
            residuals = leaving_out(groups, partial(_product_blocks, scaled, vectors))
            flat = torch.stack([residuals(scaled @ part).flatten() for part in rotated]).double()
            own.append((flat @ flat.T).cpu())
    gram = torch.stack([torch.stack(own).sum(0) for own in products])
    penalty = _PRIOR_RIDGE * (1 + gram[:, :1, :1]) * torch.eye(gram.size(1) - 1)
    weights = torch.linalg.solve(gram[:, 1:, 1:] + penalty, gram[:, 1:, :1])[..., 0]
    best = int((gram[:, 0, 0] - (weights * gram[:, 0, 1:]).sum(1)).argmin())
    return ridges[best], weights[best].float()


def _product_blocks(left: Tensor, right: Tensor, rows: Tensor) -> Tensor:
    return left[rows] @ right[rows].mT


def _blocks(matrix: Tensor, rows: Tensor) -> Tensor:
    return matrix[rows[:, :, None], rows[:, None]]


def _solve(
    expert: KernelExpert,
    X: Matrix,
    y: sparse.csr_array,
    weight: np.ndarray,
    scored: int,
    groups: np.ndarray,
) -> Tensor:
    (size, num_labels), device = y.shape, expert.rates.device
    present, missing = split_missing(y)
    rates = ((weight @ present + 0.5) / (weight.sum() - weight @ missing + 1)).astype(np.float32)
    distances, parts = torch.empty(size, size, device=device), []
    for rows in row_chunks(size, max(size, X.shape[1]) // _CHUNK_GAIN):
        x = _dense(X[rows].T, device).T
        distances[rows] = expert.distances(x)
        parts.append(expert.priors(x))
    distances.fill_diagonal_(0)
    priors = torch.cat(parts, dim=1)
    priors -= (centre := priors.mean(1, keepdim=True))
    expert.rates.copy_(torch.from_numpy(rates))
    expert.sharpness.copy_(torch.tensor(expert.sharpnesses[expert.words]))
    expert.sharpness /= distances.mean().clamp(min=1e-6)

    left_out, few = torch.empty(scored, num_labels, expert.num_scores), slice(_TUNING_ROWS)
    for index, sharpness in enumerate(expert.sharpness):
        matrix = (distances * -sharpness).exp_()
        tuning = partial(_targets, y[few], rates, priors[:, few])
        ridge, weights = _tuned(matrix[few, few], tuning, num_labels, groups[few], expert.ridges)
        expert.set_prior_weights(weights)
        matrix.diagonal().add_(torch.from_numpy((ridge / weight).clip(*_RIDGE_RANGE)).to(matrix))
        matrix = torch.linalg.cholesky(matrix)
        matrix = torch.cholesky_inverse(matrix)
        residuals = leaving_out(groups, partial(_blocks, matrix))
        for labels in row_chunks(num_labels, size):
            targets = _targets(y, rates, priors, labels)
            rest = targets[0] - expert.weighed(targets[1:])
            expert.dual[index, :, labels] = dual = matrix @ rest
            start = expert.rates[labels] + expert.weighed(priors[:, :, labels])
            left_out[:, labels, index] = as_logit(start + rest - residuals(dual))[:scored].cpu()
    expert.rates -= expert.weighed(centre[:, 0])
    return left_out
