"""Logistic regression, which needs far fewer rows than the other experts where it is right."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from torch_rgmp._utils.labels import label_rates
from torch_rgmp.estimators.experts._base import OPERATIONS_PER_SECOND, Expert, Fitted, Shape, Task

_FOLDS = 5
# For standardised features. They are tried in this order, until the held-out loss rises.
_PENALTIES = (256.0, 64.0, 16.0, 4.0, 1.0, 0.25, 0.06)
_ITERATIONS = 10  # for each penalty, from the solution for the one before
_CURVATURE = 0.1  # a typical p (1 - p), by which the features are whitened for the solver
_EVALUATIONS = 60  # of the loss and its gradient, in a usual fit
_PER_CELL = 400  # the loss of one cell takes as long as this many operations of a matrix product
_PER_SVD_CELL = 12  # likewise, for each of the decomposition's rows * width * rank
# About two seconds on one core. With more data than that, the networks find a linear rule too.
_MAX_OPERATIONS = 1e11
_TIME_FRACTION = 0.1  # of `max_time`
_MIN_ROWS = 200


class LinearExpert(Expert):
    """Scores `[B, L, 1]`: the mean logits of five regressions, each of which leaves out a fold."""

    name = "linear"

    weight: Tensor
    bias: Tensor

    def __init__(self, width: int, num_labels: int) -> None:
        super().__init__()
        self.options = {"width": width, "num_labels": num_labels}
        self.register_buffer("weight", torch.zeros(width, num_labels))
        self.register_buffer("bias", torch.zeros(num_labels))

    def forward(self, x: Tensor) -> Tensor:
        return (x @ self.weight + self.bias)[..., None]

    @classmethod
    def suits(cls, shape: Shape) -> bool:
        # Between rows of words, which are nearly orthogonal, the kernels are about linear already.
        enough = max(_FOLDS, min(shape.rows, _MIN_ROWS))
        return not shape.words and cls.sample_rows(shape) >= enough

    @classmethod
    def sample_rows(cls, shape: Shape) -> int:
        seconds = _TIME_FRACTION * (shape.seconds or math.inf)
        budget = min(_MAX_OPERATIONS, OPERATIONS_PER_SECOND * seconds)
        return shape.most_rows(lambda rows: _cost(shape, rows) <= budget)

    @classmethod
    def cost(cls, shape: Shape) -> float:
        return _cost(shape, cls.sample_rows(shape))

    @classmethod
    @torch.enable_grad()
    def fit(cls, task: Task) -> Fitted:
        task.job.report("logistic regression")
        size = task.whole_groups(cls.sample_rows(task.shape))
        X, y, weight = task.first_rows(size)
        groups = task.groups[:size]
        folds = _Folds(torch.from_numpy(X), torch.from_numpy(y.toarray()), weight, groups)
        # Each fold starts from the rates in its own training rows, so that nothing leaks.
        rates = [label_rates(y[folds.fold.numpy() != index]) for index in range(_FOLDS)]
        slopes, bias = folds.best_solution(torch.from_numpy(np.stack(rates)).logit().float())

        expert = cls(task.shape.width, task.shape.labels)
        expert.weight.copy_(folds.axes.T @ slopes.mean(1))
        expert.bias.copy_(bias.mean(0) - folds.centre @ expert.weight)
        scores = folds.held_out_logits(slopes, bias)[: task.scored, :, None]
        return Fitted(expert, task.with_later_rows(expert, scores))


def _cost(shape: Shape, rows: int) -> float:
    rank = min(rows, shape.width)
    rotating = _PER_SVD_CELL * rows * shape.width * rank
    return rotating + _EVALUATIONS * _FOLDS * rows * shape.labels * (4 * rank + _PER_CELL)


class _Folds:
    """The regressions of all folds and labels as one problem, on the features' principal axes.

    scikit-learn would need a fit for each fold, label and penalty.
    `slopes` is `[rank, folds, L]` and `bias` is `[folds, L]`.
    """

    def __init__(self, x: Tensor, y: Tensor, weight: np.ndarray, groups: np.ndarray) -> None:
        self.centre = x.mean(0)
        left, spread, self.axes = torch.linalg.svd(x - self.centre, full_matrices=False)
        self.x = left * spread
        self.energy = spread.square()
        self.fold = torch.from_numpy(groups % _FOLDS)
        self.y = y.nan_to_num()
        self.weight = torch.from_numpy(weight).float()[:, None] * ~y.isnan()
        trains = self.fold[:, None] != torch.arange(_FOLDS)
        self.training_weight = self.weight[:, None] * trains[..., None]

    def logits(self, slopes: Tensor, bias: Tensor) -> Tensor:
        """`[n, folds, L]`."""
        return torch.tensordot(self.x, slopes, dims=1) + bias

    def held_out_logits(self, slopes: Tensor, bias: Tensor) -> Tensor:
        """`[n, L]`: each row's by the regression that leaves it out."""
        return self.logits(slopes, bias)[torch.arange(len(self.x)), self.fold]

    def held_out_loss(self, slopes: Tensor, bias: Tensor) -> float:
        logits = self.held_out_logits(slopes, bias)
        return functional.binary_cross_entropy_with_logits(logits, self.y, self.weight).item()

    def best_solution(self, bias: Tensor) -> tuple[Tensor, Tensor]:
        """From this `bias` and no slopes, lighten the penalty while the held-out loss falls."""
        best = (torch.zeros(self.x.size(1), *bias.shape), bias)
        least_loss = math.inf
        for penalty in _PENALTIES:
            candidate = self.solve(*best, penalty)
            loss = self.held_out_loss(*candidate)
            if not loss < least_loss:  # also if it is NaN
                break
            best = candidate
            least_loss = loss
        return best

    def solve(self, slopes: Tensor, bias: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
        """Minimise the penalised loss by L-BFGS, in units in which its curvature is about 1."""
        unit = (_CURVATURE * self.energy + penalty).rsqrt()[:, None, None]
        bias_unit = (_CURVATURE * len(self.x)) ** -0.5
        free_slopes = (slopes / unit).requires_grad_()
        free_bias = (bias / bias_unit).requires_grad_()
        solver = torch.optim.LBFGS(
            [free_slopes, free_bias], max_iter=_ITERATIONS, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            solver.zero_grad()
            slopes = free_slopes * unit
            logits = self.logits(slopes, free_bias * bias_unit)
            cells = functional.softplus(logits) - self.y[:, None] * logits
            loss = (cells * self.training_weight).sum() + penalty / 2 * slopes.square().sum()
            loss.backward()
            return loss.detach()

        solver.step(objective)
        return free_slopes.detach() * unit, free_bias.detach() * bias_unit
