"""The finder of a refiner, whose rows are another tool's best scores already."""

from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torch_rgmp._utils.labels import label_rates
from torch_rgmp._utils.sparse_rows import values_at, with_values
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.shortlist._finder import Finder
from torch_rgmp.estimators.shortlist._ranks import best_stored

_TINY = 1e-6


class GivenScores(Finder):
    """Reads `[B, L]` in which only each row's best labels have a stored score."""

    num_scores = 5
    rates: Tensor  # [L]

    def __init__(self, num_labels: int) -> None:
        super().__init__()
        self.options = {"num_labels": num_labels}
        self.register_buffer("rates", torch.zeros(num_labels))

    @classmethod
    def fit(cls, job: Job, seconds: float | None) -> Self:
        finder = cls(job.data.num_labels)
        finder.rates.copy_(torch.from_numpy(label_rates(job.data.graph_labels())))
        return finder

    def read(self, X: Matrix) -> sparse.csr_array:
        return sparse.csr_array(X)

    def best(self, x: sparse.csr_array, k: int) -> np.ndarray:
        return best_stored(x, k)

    def scores(self, x: sparse.csr_array, candidates: np.ndarray) -> np.ndarray:
        is_given = values_at(with_values(x, np.ones_like(x.data)), candidates)
        given = values_at(x, candidates)
        # A label that the tool left out scored below all those that it gave.
        lowest = np.where(is_given, given, np.inf).min(1, keepdims=True)
        given = np.where(is_given, given, np.nan_to_num(lowest, posinf=0))
        higher = (is_given[:, None, :] * (given[:, None, :] > given[:, :, None])).sum(2)
        scores = [
            is_given,
            np.arcsinh(given),
            np.arcsinh(given / _TINY),  # nearly a logarithm, which tells small probabilities apart
            np.log1p(higher),
            np.log(self.rates.numpy()[candidates]),
        ]
        return np.dstack(scores).astype(np.float32)
