"""A weight for each term and label: the expert on text and on other sparse rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torch_rgmp.estimators.experts._base import OPERATIONS_PER_SECOND, Expert, Fitted, Shape, Task
from torch_rgmp.estimators.experts._matches import NameMatches
from torch_rgmp.estimators.experts._ridge import as_logit, keep_csr, stored_times
from torch_rgmp.estimators.experts._term_weights import (
    ITERATIONS,
    LOGITS_PER_GUESS,
    TermRegressions,
    as_tensor,
)
from torch_rgmp.estimators.jobs import MAX_SCORED_CELLS
from torch_rgmp.ops.blocks import csr_rows

# Scores from a fit on three quarters of few rows are much worse than the model's, which misleads
# the graph head. So there are as many folds as cost about half a second, within these limits.
_LEAST_FOLDS = 4
_MOST_FOLDS = 10
_CHEAP_OPERATIONS = 6e9
# The penalty starts in the middle, and moves while the error on held-out rows falls.
_PENALTIES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_FIRST_PENALTY = 2
_TUNING_LABELS = 32
_TUNING_ROWS = 300  # it is judged on folds until this many rows are held out
_MOST_TUNING_FOLDS = 3
# Rows of unit length are stretched by this power of their number of terms: a key word then counts
# more alike in a short text and in a long one.
_LENGTH_POWER = 0.2
# A regression keeps this many terms for each label; more if all are then still few, and fewer
# if they would be too many. That bounds the model file.
_USUAL_TERMS = 1500
_FEW_WEIGHTS = 500_000
_MOST_WEIGHTS = 8_000_000
_MAX_OPERATIONS = 3e12  # a few minutes on one core
_MOST_CELLS = 2 * MAX_SCORED_CELLS  # rows times labels, of which a few dense matrices are alive
_PER_CELL = 30  # a label's score in one row costs as much as this many of the row's terms
_TIME_FRACTION = 0.5  # of `max_time`
_MIN_ROWS = 500  # a smaller sample adds nothing to networks that see every row


class TermExpert(Expert):
    """Scores `[B, L, 2]`, from the two regressions of `TermRegressions`.

    A term that fewer than three distinct rows have gets no weight. On text, both regressions start
    from how much of each label's name is found in it.
    """

    name = "terms"
    num_scores = 2
    views = ("features", "grams")
    replaces_rows = True
    accepts_sparse = True

    values: Tensor
    columns: Tensor
    starts: Tensor
    bias: Tensor
    usual_terms: Tensor  # in the average training row

    def __init__(self, entries: int, num_labels: int, matches: Sequence[int]) -> None:
        super().__init__()
        self.options = {"entries": entries, "num_labels": num_labels, "matches": list(matches)}
        self.matches = NameMatches(matches[0], matches[1], num_labels)
        # The slopes are a CSR matrix, with a row for each label and regression.
        self.register_buffer("values", torch.zeros(entries))
        self.register_buffer("columns", torch.zeros(entries, dtype=torch.int32))
        self.register_buffer("starts", torch.zeros(2 * num_labels, dtype=torch.int32))
        self.register_buffer("bias", torch.zeros(num_labels, 2))
        self.register_buffer("usual_terms", torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        stretch = (_terms_in_row(x) / self.usual_terms) ** _LENGTH_POWER
        x = _by_columns(x)
        sums = (stored_times(self.values, self.columns, self.starts, x) * stretch).T
        return _scores(sums.unflatten(1, (-1, 2)) + self.bias, self.matches(x.sign()))

    def weights(self) -> list[Tensor]:
        return [self.values]

    @classmethod
    def suits(cls, shape: Shape) -> bool:
        enough = max(2, min(shape.rows, _MIN_ROWS))
        return shape.words and not shape.crowded and cls.sample_rows(shape) >= enough

    @classmethod
    def sample_rows(cls, shape: Shape) -> int:
        seconds = _TIME_FRACTION * (shape.seconds or math.inf)
        budget = min(_MAX_OPERATIONS, OPERATIONS_PER_SECOND * seconds)
        affordable = shape.most_rows(lambda rows: _cost(shape, rows) <= budget)
        return min(affordable, _MOST_CELLS // shape.labels)

    @classmethod
    def cost(cls, shape: Shape) -> float:
        return _cost(shape, cls.sample_rows(shape))

    @classmethod
    def fit(cls, task: Task) -> Fitted:
        size = task.whole_groups(cls.sample_rows(task.shape))
        task.job.report(f"{task.stage('term weights').name}: {size:,} rows")
        scaled, sparse_y, weight = task.first_rows(size)
        X = sparse.csr_array(scaled)
        y = torch.from_numpy(sparse_y.toarray())
        matches, guesses = NameMatches.fit(X.sign(), y, task.label_rows)
        terms_in_row = np.diff(X.indptr)
        usual_terms = max(1.0, terms_in_row.mean())
        X.data *= ((terms_in_row / usual_terms) ** _LENGTH_POWER).repeat(terms_in_row)
        sample = _Sample(X, y, guesses, weight, task.are_distinct(size))

        scored = min(task.scored, size)
        folds = _folds(task.groups[:size], scored, _fold_count(task.shape, size))
        penalty = sample.best_penalty(folds)
        scores = torch.zeros(scored, task.shape.labels, 2)
        for fold in folds:
            rows = torch.from_numpy(fold)
            wanted = rows < scored
            scores[rows[wanted]] = _Fold(sample, fold).scores(penalty)[wanted]

        slopes, bias = sample.weights(penalty)
        expert = cls(slopes.nnz, task.shape.labels, matches.sizes)
        expert.matches = matches
        keep_csr(slopes, expert.values, expert.columns, expert.starts)
        expert.bias.copy_(bias)
        expert.usual_terms.fill_(usual_terms)
        return Fitted(expert, task.with_later_rows(expert, scores))


@dataclass(frozen=True)
class _Sample:
    """The rows that the expert learns from, with the guesses from the labels' names."""

    X: sparse.csr_array
    y: Tensor
    guesses: Tensor
    weight: np.ndarray
    distinct: np.ndarray

    @property
    def most_terms(self) -> int:
        """How many terms a regression keeps for each label."""
        regressions = 2 * self.y.size(1)
        weights = np.clip(regressions * _USUAL_TERMS, _FEW_WEIGHTS, _MOST_WEIGHTS)
        return max(1, int(weights) // regressions)

    def weights(self, penalty: float) -> tuple[sparse.csr_array, Tensor]:
        """The slopes `[2 L, N]` and the bias `[L, 2]` that all the rows give."""
        regressions = TermRegressions(self.X, self.weight, self.distinct)
        blocks = []
        biases = []
        for part in regressions.solve(self.y, self.guesses, penalty, self.most_terms):
            blocks.append(sparse.csr_array(part.slopes.permute(2, 0, 1).flatten(0, 1).numpy()))
            biases.append(part.bias.T)
        slopes = sparse.vstack(blocks, format="csr")
        entries = (slopes.data, regressions.terms[slopes.indices], slopes.indptr)
        return sparse.csr_array(entries, (slopes.shape[0], self.X.shape[1])), torch.cat(biases)

    def best_penalty(self, folds: list[np.ndarray]) -> float:
        """The one of `_PENALTIES` with the least squared error on some folds and labels."""
        labels = slice(None, None, math.ceil(self.y.size(1) / _TUNING_LABELS))
        enough = np.searchsorted(np.cumsum([len(fold) for fold in folds]), _TUNING_ROWS) + 1
        judges = [_Fold(self, fold) for fold in folds[: min(int(enough), _MOST_TUNING_FOLDS)]]

        @cache
        def error(index: int) -> float:
            if index not in range(len(_PENALTIES)):
                return math.inf
            return sum(fold.error(_PENALTIES[index], labels) for fold in judges)

        best = _FIRST_PENALTY
        for step in (1, -1):
            while error(best + step) < error(best):
                best += step
        return _PENALTIES[best]


class _Fold:
    """The rows `held_out` of a sample, to be scored by regressions on all the others."""

    def __init__(self, sample: _Sample, held_out: np.ndarray) -> None:
        self.sample = sample
        self.held_out = held_out
        self.rest = np.setdiff1d(np.arange(len(sample.y)), held_out)
        self.regressions = TermRegressions(
            sample.X[self.rest], sample.weight[self.rest], sample.distinct[self.rest]
        )
        self.rows = as_tensor(sample.X[held_out][:, self.regressions.terms])

    def scores(self, penalty: float, labels: slice = slice(None)) -> Tensor:
        """`[rows, labels, 2]`."""
        y = self.sample.y[:, labels]
        guesses = self.sample.guesses[:, labels]
        parts = self.regressions.solve(
            y[self.rest], guesses[self.rest], penalty, self.sample.most_terms
        )
        sums = []
        for part in parts:
            products = torch.stack([self.rows @ slopes for slopes in part.slopes], dim=-1)
            sums.append(products + part.bias.T)
        return _scores(torch.cat(sums, dim=1), guesses[self.held_out])

    def error(self, penalty: float, labels: slice) -> float:
        """The squared error of the probabilities."""
        proba = self.scores(penalty, labels).mean(-1).sigmoid()
        return (proba - self.sample.y[self.held_out, labels]).square().nansum().item()


def _terms_in_row(x: Tensor) -> Tensor:
    """`[B]` from a dense or CSR `x [B, N]`."""
    if x.layout == torch.strided:
        return (x != 0).sum(1)
    is_filled = (x.values() != 0).long()
    return is_filled.new_zeros(x.size(0)).index_add(0, csr_rows(x), is_filled)


def _by_columns(x: Tensor) -> Tensor:
    """A dense or CSR `x` as a dense tensor in column-major order, which `stored_times` needs."""
    if x.layout == torch.strided:
        return x.T.contiguous().T
    dense = x.values().new_zeros(x.size(1), x.size(0)).T
    dense[csr_rows(x), x.col_indices()] = x.values()
    return dense


def _scores(sums: Tensor, guesses: Tensor) -> Tensor:
    """From the regressions' weighted sums `[B, L, 2]` and the guesses `[B, L]`."""
    ridge, logistic = sums.unbind(-1)
    return torch.stack([as_logit(ridge + guesses), logistic + LOGITS_PER_GUESS * guesses], dim=-1)


def _fold_count(shape: Shape, rows: int) -> int:
    affordable = _CHEAP_OPERATIONS / _cost_of_one_fit(shape, rows)
    return int(np.clip(affordable, _LEAST_FOLDS, _MOST_FOLDS))


def _folds(groups: np.ndarray, scored: int, count: int) -> list[np.ndarray]:
    """The rows of each fold. If only a few first rows need a score, fewer than `count` do.

    There are none if the rows are a single group.
    """
    all_groups = groups[-1] + 1
    if all_groups == 1:
        return []
    scored_groups = groups[scored - 1] + 1
    count = min(scored_groups, math.ceil(count * scored_groups / all_groups))
    is_scored = groups < scored_groups
    return [np.flatnonzero(is_scored & (groups % count == fold)) for fold in range(count)]


def _cost(shape: Shape, rows: int) -> float:
    return _LEAST_FOLDS * _cost_of_one_fit(shape, rows)


def _cost_of_one_fit(shape: Shape, rows: int) -> float:
    """Each iteration of the two regressions takes two products, of two operations for an entry."""
    entries = rows * (shape.per_row + _PER_CELL) + shape.width * _PER_CELL
    return 8 * ITERATIONS * entries * shape.labels
