"""Kernel ridge regression that stores the means of near rows, and no row itself."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from torch import Tensor

from torch_rgmp._utils.labels import row_chunks
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.experts._base import Fitted, Shape, Task
from torch_rgmp.estimators.experts._kernel import KernelExpert
from torch_rgmp.estimators.experts._ridge import as_logit, fit_ridge
from torch_rgmp.features import LEAST_ROWS

_LARGEST_VALUE = 4.0  # after scaling; one row's larger value would show through the mean
_LEAST_HOLDERS = 2  # of a word, among a centroid's rows; one long row would otherwise show whole
# With that many rows, a weight for each word no longer holds all that they tell: on held-out rows
# of Bibtex, centroids added 0.009 to the F1s. A larger vocabulary also has more telling words.
_ROWS_PER_WORD = 1.5
_JITTER = 1e-3  # two centroids may be equal


class CentroidExpert(KernelExpert):
    """Scores `[B, L, C]` from kernels on the distance to centroids of three rows: Nyström's method.

    No row is in two centroids, so the rows cannot be solved for. Labels play no part in choosing
    them, so that they cannot leak into the held-out scores.
    """

    name = "centroids"
    stores_rows = False
    replaces_rows = True
    # In units of the mean distance from a row to a centroid. On Delicious' words a second, wider
    # kernel added nothing to the networks.
    sharpnesses: ClassVar[dict[bool, tuple[float, ...]]] = {True: (1.2,), False: (3.0, 1.0)}

    @classmethod
    def suits(cls, shape: Shape) -> bool:
        if shape.words and shape.rows <= _ROWS_PER_WORD * shape.width:
            return False
        return super().suits(shape)

    @classmethod
    def cost(cls, shape: Shape) -> float:
        rows = cls.sample_rows(shape)
        return rows**2 * shape.per_row + rows**3

    @classmethod
    def fit(cls, task: Task) -> Fitted:
        size = cls.sample_size(task)
        X, sparse_y, weight = task.first_rows(size)
        centroids = _centroids(X[task.are_distinct(size)])
        task.job.report(f"{task.stage('kernel ridge').name}: {centroids.shape[0]:,} centroids")
        expert = cls.storing(centroids, task.shape.labels)
        from_rows = expert.distances_of(X)
        among_centroids = expert.distances_of(centroids).double()
        expert.sharpness.copy_(torch.tensor(cls.sharpnesses[expert.words]))
        expert.sharpness /= from_rows.mean().clamp(min=1e-6)

        y = torch.from_numpy(sparse_y.toarray())
        scores = []
        for index, sharpness in enumerate(expert.sharpness):
            # Between these features of two rows, the product is about their kernel.
            kernel = (among_centroids * -sharpness).exp_()
            kernel.diagonal().add_(_JITTER)
            root = torch.linalg.cholesky(kernel, upper=True).float()
            features = (from_rows * -sharpness).exp_()
            features = torch.linalg.solve_triangular(root, features, upper=True, left=False)

            fitted = fit_ridge(features, y, weight, task.groups[:size])
            expert.dual[index] = torch.linalg.solve_triangular(root, fitted.slopes, upper=True)
            expert.rates.copy_(fitted.bias)
            scores.append(as_logit(fitted.left_out[: task.scored]))
        held_out = task.with_later_rows(expert, torch.stack(scores, -1), centroids.shape[0])
        return Fitted(expert, held_out)

    def distances_of(self, X: Matrix) -> Tensor:
        """`distances`, for any number of scaled rows."""
        parts = []
        for rows in row_chunks(X.shape[0], X.shape[1]):
            block = X[rows] if isinstance(X, np.ndarray) else X[rows].toarray("F")
            parts.append(self.distances(torch.from_numpy(block)))
        return torch.cat(parts)


def _centroids(X: Matrix) -> Matrix:
    """One for each set of near rows, in the half precision in which it will be stored."""
    sets = np.array(list(_near_sets(X)), dtype=int).reshape(-1, LEAST_ROWS)
    starts = LEAST_ROWS * np.arange(len(sets) + 1)
    ones = np.ones(sets.size, np.float32)
    members = sparse.csr_array((ones, sets.ravel(), starts), (len(sets), X.shape[0]))
    if not len(sets):  # the origin then stands in
        members.resize((1, X.shape[0]))
    if isinstance(X, np.ndarray):
        return _rounded(members @ X.clip(-_LARGEST_VALUE, _LARGEST_VALUE) / LEAST_ROWS)

    # A mean of words would not do: each row has a norm of its own, so the sizes of the values would
    # tell which words are of one row. So it counts only how many of the rows have each word.
    present = (X != 0).astype(np.float32)
    holders = sparse.csr_array(members @ present)
    holders.data[holders.data < _LEAST_HOLDERS] = 0
    holders.eliminate_zeros()
    rarity = np.sqrt(1 + np.log((1 + X.shape[0]) / (1 + present.sum(0))))
    centroids = sparse.csr_array(normalize(holders * rarity))
    centroids.data = _rounded(centroids.data)
    return centroids


def _rounded(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float16).astype(np.float32)


def _near_sets(X: Matrix) -> Iterator[np.ndarray]:
    """In turn, each row that is in no set yet, with the nearest others that are in none."""
    size = X.shape[0]
    is_free = np.ones(size, bool)
    for chunk in row_chunks(size, size):
        free = np.flatnonzero(is_free)
        seeds = np.flatnonzero(is_free[chunk]) + chunk.start
        if len(free) < LEAST_ROWS or not len(seeds):
            continue
        distances = CentroidExpert.storing(X[free], 0).distances_of(X[seeds]).numpy()
        for seed, to_free in zip(seeds, distances, strict=True):
            candidates = np.flatnonzero(is_free[free])
            if is_free[seed] and len(candidates) >= LEAST_ROWS:
                nearest = np.argpartition(to_free[candidates], LEAST_ROWS - 1)[:LEAST_ROWS]
                chosen = free[candidates[nearest]]
                is_free[chosen] = False
                yield chosen
