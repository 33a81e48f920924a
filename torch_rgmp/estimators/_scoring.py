"""From prepared rows to adjusted probabilities, a batch at a time.

A model scores either all labels, in arrays, or a shortlist of them, in CSR matrices. The rest of a
classifier takes both alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from scipy import sparse

from torch_rgmp._utils.known import as_values, known_signs
from torch_rgmp._utils.labels import label_matrix
from torch_rgmp._utils.memory import check_fits
from torch_rgmp._utils.sparse_rows import stacked
from torch_rgmp._utils.typing import Labels, Matrix
from torch_rgmp.decisions import Adjustments, SparseAdjustments
from torch_rgmp.estimators.shortlist import ShortlistRGMP
from torch_rgmp.training.predict import proba_batches
from torch_rgmp.training.threads import sharing_cores

_ROOM = 2  # a result that fills more than half of the memory leaves none to use it

#: Probabilities `[B, L]`, and the known labels of those rows in the form that adjustments take.
ProbaBatch = tuple[Matrix, Matrix | None]


@dataclass(frozen=True)
class Scoring(ABC):
    """A fitted model, and what its output must obey."""

    model: Any
    label_names: list[str]
    adjustments: Any

    @staticmethod
    def of(model: torch.nn.Module, label_names: list[str], adjustments: Adjustments) -> "Scoring":
        """The kind that suits `model`."""
        if isinstance(model, ShortlistRGMP):
            return _OfShortlists(model, label_names, SparseAdjustments(adjustments))
        return _OfAllLabels(model, label_names, adjustments)

    @abstractmethod
    def known(self, known: Labels) -> sparse.csr_array:
        """A classifier's argument `known`, as the other methods take it."""

    @abstractmethod
    def known_values(self, known: sparse.csr_array) -> np.ndarray:
        """A few rows of `known` as 1, 0 and NaN."""

    @abstractmethod
    def batches(
        self, X: Any, known: sparse.csr_array | None, batch_size: int
    ) -> Iterator[ProbaBatch]:
        """Score some rows."""

    @abstractmethod
    def as_batch(self, proba: Matrix, known: sparse.csr_array | None) -> ProbaBatch:
        """Dense or sparse probabilities, in the form that `batches` gives."""


class _OfAllLabels(Scoring):
    def known(self, known: Labels) -> sparse.csr_array:
        values, _ = label_matrix(known, self.label_names, "known", unlisted_unknown=True)
        return self.adjustments.known(values)

    def known_values(self, known: sparse.csr_array) -> np.ndarray:
        return known.toarray()

    def batches(
        self, X: Any, known: sparse.csr_array | None, batch_size: int
    ) -> Iterator[ProbaBatch]:
        for _, proba, given in proba_batches(self.model, X, known, batch_size):
            yield self.adjustments.proba(proba, given), given

    def as_batch(self, proba: Matrix, known: sparse.csr_array | None) -> ProbaBatch:
        _check_rows(known, proba, "proba")
        given = None if known is None else known.toarray()
        return in_form(proba, as_sparse=False), given


class _OfShortlists(Scoring):
    def known(self, known: Labels) -> sparse.csr_array:
        return self.adjustments.known(known_signs(known, self.label_names))

    def known_values(self, known: sparse.csr_array) -> np.ndarray:
        return as_values(known)

    def batches(
        self, X: Any, known: sparse.csr_array | None, batch_size: int
    ) -> Iterator[ProbaBatch]:
        _check_rows(known, X, "X")
        with sharing_cores():
            for rows, proba in self.model.proba_batches(X, np.arange(X.shape[0]), known):
                given = None if known is None else known[rows]
                yield self.adjustments.proba(proba, given), given

    def as_batch(self, proba: Matrix, known: sparse.csr_array | None) -> ProbaBatch:
        _check_rows(known, proba, "proba")
        return in_form(proba, as_sparse=True), known


def _check_rows(known: sparse.csr_array | None, other: Matrix, name: str) -> None:
    if known is not None and known.shape[0] != other.shape[0]:
        raise ValueError(f"known has {known.shape[0]} rows, but {name} has {other.shape[0]}")


def in_form(matrix: Matrix, as_sparse: bool) -> Matrix:
    """`matrix` as CSR, or as an array."""
    if as_sparse:
        return sparse.csr_array(matrix)
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def joined(parts: Iterator[Matrix], num_rows: int, as_sparse: bool | None) -> Matrix:
    """All the batches of `num_rows` rows: as CSR, as an array, or with `None` as they come.

    An array too large for memory is refused after the first batch.
    """
    first = next(parts)
    if as_sparse is None:
        as_sparse = sparse.issparse(first)
    if as_sparse:
        return stacked(map(sparse.csr_array, chain([first], parts)))

    check_fits(
        _ROOM * num_rows * first.shape[1] * first.dtype.itemsize,
        f"working with a dense result of {num_rows:,} rows and {first.shape[1]:,} labels",
        "pass sparse=True, or use predict_top_k or predict_tags",
    )
    result = np.empty((num_rows, first.shape[1]), first.dtype)
    start = 0
    for part in chain([first], parts):
        result[start : start + part.shape[0]] = in_form(part, as_sparse=False)
        start += part.shape[0]
    return result
