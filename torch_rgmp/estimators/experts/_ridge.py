"""Ridge regression, whose scores with a row or a group left out come in closed form."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

_SOFTNESS = 25  # an estimate bends from about 0.1 down
_MIN_ESTIMATE = 1e-5
_RIDGES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_TUNING_LABELS = 64  # the ridge is chosen on about this many
_DOUBT = 0.01  # draws the trust towards 1 where no label varies, and so none can tell
_ROUNDING = 1e-5


def as_logit(score: Tensor) -> Tensor:
    """A regression estimate of a probability, which may leave [0, 1], on a logit-like scale."""
    above = functional.softplus(score, beta=_SOFTNESS).clamp(min=_MIN_ESTIMATE)
    below = functional.softplus(1 - score, beta=_SOFTNESS).clamp(min=_MIN_ESTIMATE)
    return above.log() - below.log()


def stored_times(values: Tensor, columns: Tensor, starts: Tensor, x: Tensor) -> Tensor:
    """`[rows, B]`: a matrix that `keep_csr` stored, times the transpose of dense `x [B, N]`."""
    return functional.embedding_bag(
        columns, x.T.contiguous(), starts, mode="sum", per_sample_weights=values
    )


def keep_csr(X: sparse.csr_array, values: Tensor, columns: Tensor, starts: Tensor) -> None:
    """Copy `X` into plain buffers, which can be saved and exported as a sparse tensor cannot."""
    for buffer, part in ((values, X.data), (columns, X.indices), (starts, X.indptr[:-1])):
        buffer.copy_(torch.from_numpy(part))


def leaving_out(
    groups: np.ndarray, blocks: Callable[[Tensor], Tensor]
) -> Callable[[Tensor], Tensor]:
    """The function from dual coefficients to each row's residual with its group left out.

    `blocks` gives the inverse of the regularised kernel matrix within `[G, S]` rows: `[G, S, S]`.
    """
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups]
    factors = []
    for size in np.unique(sizes):  # the groups of one size are inverted together
        rows = torch.from_numpy(order[sizes[order] == size].reshape(-1, size))
        factors.append((rows, torch.linalg.inv(blocks(rows))))

    def residuals(dual: Tensor) -> Tensor:
        found = torch.empty_like(dual)
        for rows, factor in factors:
            found[rows] = factor @ dual[rows]
        return found

    return residuals


class Regression(NamedTuple):
    """A linear model, whose estimate is `features @ slopes + bias + trust * guesses`.

    `left_out [n, L]` holds each training row's estimates by a fit without its group.
    """

    slopes: Tensor
    bias: Tensor
    trust: float
    left_out: Tensor


def fit_ridge(
    features: Tensor,
    y: Tensor,
    weight: np.ndarray,
    groups: np.ndarray,
    guesses: Tensor | None = None,
) -> Regression:
    """Regress with the ridge, and the trust in any `guesses`, that err least on left-out rows.

    Args:
        features: `[n, m]`, with rows of about unit length.
        y: `[n, L]`, with NaN where a label is missing. One that never varies gets no slopes.
        weight: One for each row.
        groups: Each row's group, numbered from 0.
        guesses: `[n, L]`.
    """
    if guesses is None:
        guesses = torch.zeros(()).expand_as(y)
    rates = y.nanmean(0).nan_to_num()
    usual_guess = guesses.mean(0)
    counted = ~y.isnan() & (y - rates).nan_to_num().any(0)
    solver = _Solver(features, weight, groups)

    few = slice(None, None, max(1, y.size(1) // _TUNING_LABELS))
    ridge, trust = solver.best_ridge_and_trust(
        targets=torch.where(counted[:, few], y[:, few] - rates[few], 0),
        guesses=torch.where(counted[:, few], guesses[:, few] - usual_guess[few], 0),
    )

    bias = rates - trust * usual_guess
    start = bias + trust * guesses
    targets = torch.where(counted, y - start, 0)
    left_out = start + targets - solver.left_out_errors(targets, ridge)
    return Regression(solver.slopes(targets, ridge), bias, trust, left_out)


class _Solver:
    """Ridge regression on the features' principal axes, where a fit with any ridge is a product."""

    def __init__(self, features: Tensor, weight: np.ndarray, groups: np.ndarray) -> None:
        self.groups = groups
        self.roots = torch.from_numpy(weight).float().sqrt()[:, None]
        features = features * self.roots
        if features.size(1) <= features.size(0):
            self.energies, self.axes = torch.linalg.eigh(features.T @ features)
            self.turned = features @ self.axes
        else:  # the same, from the smaller of the two products
            self.energies, vectors = torch.linalg.eigh(features @ features.T)
            lengths = self.energies.clamp(min=_ROUNDING).sqrt()
            self.turned = vectors * lengths
            self.axes = features.T @ (vectors / lengths)

    def _shrinkage(self, ridge: float) -> Tensor:
        least = _ROUNDING * self.energies[-1].item()  # a smaller ridge would be lost in float32
        return 1 / (self.energies.clamp(min=0) + max(ridge, least))

    def best_ridge_and_trust(self, targets: Tensor, guesses: Tensor) -> tuple[float, float]:
        """Those with which centred `targets - trust * guesses` err least on left-out rows."""
        both = torch.cat([targets, guesses], dim=1)
        candidates = []
        for ridge in _RIDGES:
            # Errors are linear in the targets, so the trust is a regression among errors.
            errors = self.left_out_errors(both, ridge) * self.roots
            of_targets, of_guesses = errors.chunk(2, dim=1)
            agreement = (of_targets * of_guesses).sum() + _DOUBT
            trust = agreement / (of_guesses.square().sum() + _DOUBT)
            loss = (of_targets - trust * of_guesses).square().sum()
            candidates.append((loss.item(), ridge, trust.item()))
        return min(candidates)[1:]

    def slopes(self, targets: Tensor, ridge: float) -> Tensor:
        """`[m, L]`."""
        moments = self.turned.T @ (targets * self.roots)
        return self.axes @ (moments * self._shrinkage(ridge)[:, None])

    def left_out_errors(self, targets: Tensor, ridge: float) -> Tensor:
        """`[n, L]`: each row's targets, less their estimates by a fit without its group."""
        shrunk = self.turned * self._shrinkage(ridge)

        def unexplained(rows: Tensor) -> Tensor:
            return torch.eye(rows.size(1)) - shrunk[rows] @ self.turned[rows].mT

        weighted = targets * self.roots
        errors = weighted - shrunk @ (self.turned.T @ weighted)
        return leaving_out(self.groups, unexplained)(errors) / self.roots
