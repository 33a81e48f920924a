"""Two regressions of each label on sparse rows, solved for many labels at once.

Ridge regression comes first. A logistic regression follows, whose penalty is lighter on the terms
that matter to the label: those with a large weight in the first, and a strong correlation with it.
It finds the few key words that decide most labels, which one penalty for all terms smooths over.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torch_rgmp.features import are_common

# All were set on held-out training rows of four sets of text and three of sparse counts.
_LOGISTIC_PENALTY = 0.15  # of the ridge regression's
_LEAST_FREEDOM = 0.1  # that of a term of no importance, where the average term has 1
_CONSTANT = 0.3  # the value of the column that stands for the bias
_LONGEST_STEP = 3.0  # in logits; Newton's step can overshoot where the loss is nearly flat
_LABELS_AT_ONCE = 32  # so that their weights stay in the processor's cache
ITERATIONS = 10
#: A guess at a probability, times this, is added to the logit.
LOGITS_PER_GUESS = 10.0


class TermWeights(NamedTuple):
    """Of some labels: `slopes [2, terms, l]` and `bias [2, l]`, the ridge regression's first."""

    slopes: Tensor
    bias: Tensor


class TermRegressions:
    """The regressions on one set of rows.

    Args:
        X: `[n, N]`, with rows of about unit length.
        weight: One for each row.
        distinct: Which rows count towards the three that a term must be in.

    Attributes:
        terms: The columns that get weights.
    """

    def __init__(self, X: sparse.csr_array, weight: np.ndarray, distinct: np.ndarray) -> None:
        self.terms = np.flatnonzero(are_common(X[distinct]))
        constant = np.full((X.shape[0], 1), _CONSTANT, np.float32)
        X = sparse.csr_array(sparse.hstack([X[:, self.terms], sparse.csr_array(constant)]))
        self._weight = torch.from_numpy(weight).float()[:, None]
        self._rows = as_tensor(X)
        self._columns = as_tensor(X.T)
        self._holders = as_tensor((X != 0).T)
        self._sizes = torch.from_numpy(np.sqrt(X.power(2).sum(0)))[:-1, None]
        self._means = torch.from_numpy(X.sum(0) / X.shape[0]).float()[:-1]

    def solve(
        self, y: Tensor, guesses: Tensor, penalty: float, most_terms: int
    ) -> Iterator[TermWeights]:
        """Learn what `guesses` leave unexplained of `y [n, L]`, which has NaN where missing.

        Each regression of a label keeps the `most_terms` slopes that add most to its scores.
        """
        for start in range(0, y.size(1), _LABELS_AT_ONCE):
            labels = slice(start, start + _LABELS_AT_ONCE)
            slopes, bias = self._solve(y[:, labels], guesses[:, labels], penalty)
            if most_terms < len(self.terms):
                largest = (slopes.abs() * self._sizes).topk(most_terms, dim=1, sorted=False).indices
                kept = torch.zeros_like(slopes).scatter_(1, largest, slopes.gather(1, largest))
                bias += self._means @ (slopes - kept)
                slopes = kept
            yield TermWeights(slopes, bias)

    def _solve(self, y: Tensor, guesses: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
        counted = self._weight * ~y.isnan()
        y = y.nan_to_num()
        positives = (y * counted).sum(0)
        rates = (positives + 0.5) / (counted.sum(0) + 1)
        varies = (positives > 0) & (((1 - y) * counted).sum(0) > 0)
        usual_guess = guesses.mean(0)
        guesses = guesses - usual_guess

        def squared(estimates: Tensor) -> tuple[Tensor, Tensor]:
            return (estimates - y) * counted, counted

        def logistic(logits: Tensor) -> tuple[Tensor, Tensor]:
            proba = logits.sigmoid()
            return (proba - y) * counted, proba * (1 - proba) * counted

        freedom = (varies / penalty).expand(self._columns.size(0), -1)
        ridge = self._minimise(squared, rates + guesses, freedom)

        holders = self._holders @ counted
        excess = self._holders @ (y * counted) - holders * rates
        correlation = excess / (holders * (1 - holders / (counted.sum(0) + 1)) + 1).sqrt()
        importance = (_relative(ridge, holders) * _relative(correlation, holders)).sqrt()
        freedom = freedom * (_LEAST_FREEDOM + (1 - _LEAST_FREEDOM) * importance)
        freedom[-1] = varies / penalty
        start = rates.logit() + LOGITS_PER_GUESS * guesses
        focused = self._minimise(logistic, start, freedom / _LOGISTIC_PENALTY)

        weights = torch.stack([ridge, focused])
        bias = torch.stack([rates - usual_guess, rates.logit() - LOGITS_PER_GUESS * usual_guess])
        return weights[:, :-1], bias + _CONSTANT * weights[:, -1]

    def _minimise(
        self, derivatives: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor, freedom: Tensor
    ) -> Tensor:
        """The weights of least `loss(start + X @ weights) + sum(weights**2 / freedom) / 2`.

        It takes conjugate gradients (Polak and Ribière's) with one Newton step along each, in units
        in which the penalty is the same for all. `derivatives` gives the loss's first and second.
        """
        unit = freedom.sqrt()
        scores = start.clone()
        found = torch.zeros_like(unit)
        direction = torch.zeros_like(unit)
        last_gradient = torch.zeros_like(unit)
        last_norm = torch.ones(unit.size(1))
        for _ in range(ITERATIONS):
            slope, curvature = derivatives(scores)
            gradient = torch.addcmul(found, self._columns @ slope, unit)
            norm = _dots(gradient, gradient)
            momentum = (norm - _dots(gradient, last_gradient)) / last_norm
            direction.mul_(momentum.clamp(min=0)).sub_(gradient)
            last_gradient = gradient
            last_norm = norm.clamp(min=1e-20)

            change = self._rows @ (direction * unit)
            bend = _dots(curvature * change, change) + _dots(direction, direction)
            step = -_dots(gradient, direction) / bend.clamp(min=1e-20)
            longest = _LONGEST_STEP / change.abs().amax(0).clamp(min=1e-9)
            step = step.clamp(-longest, longest)
            found.addcmul_(direction, step)
            scores.addcmul_(change, step)
        return found * unit


def as_tensor(X: sparse.sparray) -> Tensor:
    """A float32 CSR tensor, whose product with a dense matrix is several times scipy's speed."""
    X = sparse.csr_array(X, dtype=np.float32)
    X.sort_indices()
    starts = torch.from_numpy(X.indptr.astype(np.int32))
    columns = torch.from_numpy(X.indices.astype(np.int32))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that it is in beta
        return torch.sparse_csr_tensor(starts, columns, torch.from_numpy(X.data), X.shape)


def _dots(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(0)


def _relative(values: Tensor, holders: Tensor) -> Tensor:
    """The sizes of `values [terms, l]`, over their mean among the terms of the average row."""
    sizes = values.abs()
    return sizes * holders.sum(0) / _dots(sizes, holders).clamp(min=1e-9)
