"""Kernel ridge regression, whose scores with a row or a group left out come in closed form."""

import math
from dataclasses import dataclass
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
        self.num_scores = len(self.sharpnesses[words])
        self.options = {"rows": rows, "entries": entries, "num_labels": num_labels, "words": words}
        self.register_buffer("values", torch.zeros(entries))
        # Dense rows need only their values.
        sparse_entries = entries if words else 0
        sparse_rows = rows if words else 0
        self.register_buffer("columns", torch.zeros(sparse_entries, dtype=torch.int32))
        self.register_buffer("starts", torch.zeros(sparse_rows, dtype=torch.int32))
        self.register_buffer("norms", torch.zeros(sparse_rows))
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
        """The weighted sum `[B, L]` of `priors [P, B, L]`, or 0 if there are none."""
        return 0.0

    def set_prior_weights(self, weights: Tensor) -> None:
        """Keep the weights `[P]` that `weighed` is to use."""

    def scores(self, distances: Tensor, prior: Tensor | float = 0.0) -> Tensor:
        """`[B, L, C]` from the `distances` of rows that the expert was not fitted on."""
        kernels = (-self.sharpness[:, None, None] * distances).exp()
        return as_logit(kernels @ self.dual + self.rates + prior).permute(1, 2, 0)

    def forward(self, x: Tensor) -> Tensor:
        if self.words:
            x = x.T.contiguous().T  # the layout that both lookups need
        return self.scores(self.distances(x), self.weighed(self.priors(x)))

    def weights(self) -> list[Tensor]:
        return [self.values, self.dual]

    @classmethod
    def sample_rows(cls, shape: Shape) -> int:
        manhattan = cls.manhattan and not shape.words
        per_row = shape.per_row
        if not manhattan and not shape.words:
            per_row /= _PRODUCT_GAIN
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


@dataclass(frozen=True)
class _Targets:
    """The labels `y [n, L]`, their `rates [L]`, and the centred `priors [P, n, L]`."""

    y: sparse.csr_array
    rates: np.ndarray
    priors: Tensor

    def first_rows(self, count: int) -> "_Targets":
        return _Targets(self.y[:count], self.rates, self.priors[:, :count])

    def of(self, labels: slice) -> Tensor:
        """`[1 + P, n, l]`: some labels' centred columns, then their priors. Missing cells are 0."""
        centred = torch.from_numpy(self.y[:, labels].toarray() - self.rates[labels]).to(self.priors)
        stacked = torch.cat([centred[None], self.priors[:, :, labels]])
        return stacked.masked_fill(centred.isnan(), 0)


def _solve(
    expert: KernelExpert,
    X: Matrix,
    y: sparse.csr_array,
    weight: np.ndarray,
    scored: int,
    groups: np.ndarray,
) -> Tensor:
    """Train an expert that stores `X`. Return the first rows' left-out scores, `[scored, L, C]`."""
    size, num_labels = y.shape
    distances, priors = _distances_and_priors(expert, X)
    usual_priors = priors.mean(1, keepdim=True)
    priors -= usual_priors
    targets = _Targets(y, _weighted_rates(y, weight), priors)
    expert.rates.copy_(torch.from_numpy(targets.rates))
    expert.sharpness.copy_(torch.tensor(expert.sharpnesses[expert.words]))
    expert.sharpness /= distances.mean().clamp(min=1e-6)

    left_out = torch.empty(scored, num_labels, expert.num_scores)
    for index, sharpness in enumerate(expert.sharpness):
        # One name serves the kernel, its root and its inverse, so that each frees the one before.
        matrix = (distances * -sharpness).exp_()
        ridge, prior_weights = _tuned(
            matrix[:_TUNING_ROWS, :_TUNING_ROWS],
            targets.first_rows(_TUNING_ROWS),
            groups[:_TUNING_ROWS],
            expert.ridges,
        )
        expert.set_prior_weights(prior_weights)
        ridge_of_row = (ridge / weight).clip(*_RIDGE_RANGE)
        matrix.diagonal().add_(torch.from_numpy(ridge_of_row).to(matrix))
        matrix = torch.linalg.cholesky(matrix)
        matrix = torch.cholesky_inverse(matrix)

        residuals = leaving_out(groups, partial(_blocks, matrix))
        for labels in row_chunks(num_labels, size):
            stacked = targets.of(labels)
            unexplained = stacked[0] - expert.weighed(stacked[1:])
            dual = matrix @ unexplained
            expert.dual[index, :, labels] = dual
            start = expert.rates[labels] + expert.weighed(priors[:, :, labels])
            estimates = start + unexplained - residuals(dual)
            left_out[:, labels, index] = as_logit(estimates)[:scored].cpu()
    expert.rates -= expert.weighed(usual_priors[:, 0])
    return left_out


def _weighted_rates(y: sparse.csr_array, weight: np.ndarray) -> np.ndarray:
    present, missing = split_missing(y)
    observed = weight.sum() - weight @ missing
    return ((weight @ present + 0.5) / (observed + 1)).astype(np.float32)


def _distances_and_priors(expert: KernelExpert, X: Matrix) -> tuple[Tensor, Tensor]:
    """`[n, n]` and `[P, n, L]`, of the rows `X` that the expert stores."""
    size, width = X.shape
    device = expert.rates.device
    distances = torch.empty(size, size, device=device)
    priors = []
    for rows in row_chunks(size, max(size, width) // _CHUNK_GAIN):
        block = X[rows] if isinstance(X, np.ndarray) else X[rows].toarray("F")
        x = torch.from_numpy(block).to(device)
        distances[rows] = expert.distances(x)
        priors.append(expert.priors(x))
    distances.fill_diagonal_(0)
    return distances, torch.cat(priors, dim=1)


def _tuned(
    kernel: Tensor, targets: _Targets, groups: np.ndarray, ridges: tuple[float, ...]
) -> tuple[float, Tensor]:
    """The ridge, and the priors' weights `[P]`, with the least squared error on left-out rows.

    Residuals are linear in the targets, so the weights are a small regression among residuals.
    """
    products = _residual_products(kernel, targets, groups, ridges)
    of_labels = products[:, :1, :1]
    of_priors = products[:, 1:, 1:]
    penalty = _PRIOR_RIDGE * (1 + of_labels) * torch.eye(of_priors.size(1))
    weights = torch.linalg.solve(of_priors + penalty, products[:, 1:, :1])[..., 0]
    errors = of_labels[:, 0, 0] - (weights * products[:, 0, 1:]).sum(1)
    best = int(errors.argmin())
    return ridges[best], weights[best].float()


def _residual_products(
    kernel: Tensor, targets: _Targets, groups: np.ndarray, ridges: tuple[float, ...]
) -> Tensor:
    """`[ridges, 1 + P, 1 + P]`: the products among the left-out residuals of `targets.of`."""
    eigenvalues, vectors = torch.linalg.eigh(kernel)
    products: dict[float, list[Tensor]] = {ridge: [] for ridge in ridges}
    for labels in row_chunks(len(targets.rates), len(kernel)):
        rotated = vectors.T @ targets.of(labels)
        for ridge in ridges:
            scaled = vectors / (eigenvalues.clamp(min=0) + ridge)
            residuals = leaving_out(groups, partial(_product_blocks, scaled, vectors))
            flat = torch.stack([residuals(scaled @ part).flatten() for part in rotated]).double()
            products[ridge].append((flat @ flat.T).cpu())
    return torch.stack([torch.stack(products[ridge]).sum(0) for ridge in ridges])


def _product_blocks(left: Tensor, right: Tensor, rows: Tensor) -> Tensor:
    """`_blocks` of `left @ right.T`, without that product."""
    return left[rows] @ right[rows].mT


def _blocks(matrix: Tensor, rows: Tensor) -> Tensor:
    """`[G, S, S]`: the matrix within each of the sets `rows [G, S]`."""
    return matrix[rows[:, :, None], rows[:, None]]
