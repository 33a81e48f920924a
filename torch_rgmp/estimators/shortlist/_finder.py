"""What the first step of a shortlist must do."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from torch import nn

from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.jobs import Job


class Finder(nn.Module, ABC):
    """Names a row's first candidates, and scores any candidate. It always works on the CPU.

    Attributes:
        num_scores: C, the number of scores that a candidate gets.
        options: JSON from which the constructor makes the same buffers, to load a state dict into.
    """

    num_scores: ClassVar[int]
    options: dict[str, Any]

    @classmethod
    @abstractmethod
    def fit(cls, job: Job, seconds: float | None) -> Self:
        """Learn from the job's training rows, in about that many `seconds` at most."""

    @abstractmethod
    def read(self, X: Matrix) -> sparse.csr_array:
        """A batch of rows as the other methods take it."""

    @abstractmethod
    def best(self, x: sparse.csr_array, k: int) -> np.ndarray:
        """`[B, k]`: each row's likeliest labels, best first; -1 pads."""

    @abstractmethod
    def scores(self, x: sparse.csr_array, candidates: np.ndarray) -> np.ndarray:
        """`[B, K, C]` for the `candidates [B, K]`. Those of padding are never read."""

    def extrapolate(self, factor: float) -> None:
        """Score as if fitted on `factor` times as many rows, as far as that can be foreseen.

        A head learns from finders of a part of the rows. If that of all rows gave higher scores,
        the head would be too sure, and a stated precision would not hold.
        """

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        return self  # so that `model.to(device)` leaves the buffers where scipy can read them
