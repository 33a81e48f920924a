"""What a row's other tags say about each of its cells. No cell's own value enters its evidence."""

import torch
from torch import Tensor
from torch.nn import functional

from torch_rgmp.analysis._suspects import PRIOR_ROWS

_ABSENCES = 8  # for each label, the tags whose absence is watched
_ERROR_RIDGE = 5.0  # of the regressions on the other labels' errors
_VALUE_RIDGE = 10.0  # and of those on their values
_LEAST_VARIANCE = 0.002  # keeps a step in probability finite on the scale of logits
LOGIT_SCALE = 4.0  # so that evidence enters a network at about 1
_SCORE_LIMIT = 12.0


class Context:
    """How labels go together in some rows. A matrix has a row per tag and a column per label.

    Args:
        y: `[n, L]`, with NaN where missing.
        proba: Its held-out probabilities from the features.

    Attributes:
        share: Of the rows with the tag, the share that has the label.
        lift: The logarithm of how many more that is than chance; 0 on the diagonal.
        share_without: As `share`, for the rows that lack the tag.
        lift_without: Likewise.
    """

    def __init__(self, y: Tensor, proba: Tensor) -> None:
        present = (y == 1).float()
        observed = (~y.isnan()).float()
        self.rate = (present.sum(0) + 0.5) / (observed.sum(0) + 1)
        both = present.T @ present
        if y.isnan().any():
            rows = present.T @ observed
            all_rows = observed.T @ observed
            labelled = observed.T @ present
        else:
            rows = present.sum(0)[:, None]
            all_rows = observed.sum(0)
            labelled = present.sum(0)
        self.share, self.lift = self._compared(both, rows)
        self.share_without, self.lift_without = self._compared(labelled - both, all_rows - rows)
        self.absences = self.lift_without.topk(min(_ABSENCES, y.size(1)), 0, largest=False)
        self.on_errors = _regressions((y - proba).nan_to_num(), _ERROR_RIDGE)
        self.on_values = _regressions((y - self.rate).nan_to_num(), _VALUE_RIDGE)
        self.odds = self.share.logit().fill_diagonal_(-_SCORE_LIMIT)

    def _compared(self, hits: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The share and the lift of a label that `hits` of so many `rows` have."""
        share = (hits + PRIOR_ROWS * self.rate) / (rows + PRIOR_ROWS)
        lift = ((hits + 1) / (rows * self.rate + 1)).log()
        return share, lift.fill_diagonal_(0)

    def evidence(self, y: Tensor, scores: Tensor) -> Tensor:
        """`[B, L, F]` from other rows' `y [B, L]` and their held-out `scores [B, L, C]`."""
        scores = scores.clamp(-_SCORE_LIMIT, _SCORE_LIMIT)
        proba = scores.mean(-1).sigmoid()
        present = (y == 1).float()
        error = (y - proba).nan_to_num()
        others = present.sum(1, keepdim=True) - present
        expected = proba.sum(1, keepdim=True) - proba
        tags = present.nonzero()[:, 1]
        counts = present.sum(1).long()

        def greatest(matrix: Tensor, least: float) -> Tensor:
            """Over each row's tags."""
            found = functional.embedding_bag(tags, matrix, counts.cumsum(0) - counts, mode="max")
            return torch.where(others > 0, found.clamp(min=least), least)

        lacking = (y == 0)[:, self.absences.indices] * self.absences.values
        step = error @ self.on_errors
        logits = [
            *scores.unbind(-1),
            self.rate.logit().expand_as(y),
            greatest(self.odds, -_SCORE_LIMIT),
            ((y - self.rate).nan_to_num() @ self.on_values + self.rate).logit(eps=1e-3),
        ]
        plain = [
            proba,
            greatest(self.lift, 0) / 2,
            greatest(-self.lift, 0) / 2,
            lacking.amin(1) / 2,
            (present @ self.lift).asinh() / 2,
            (error @ self.lift).asinh(),
            (step / (proba * (1 - proba) + _LEAST_VARIANCE)).asinh() / 2,
            (4 * step).asinh(),
            (others == 0).float(),
            (others + 0.5).log() - (expected + 0.5).log(),
            others.log1p() - self.rate.sum().log1p(),
        ]
        return torch.stack([*(part / LOGIT_SCALE for part in logits), *plain], -1)


def _regressions(columns: Tensor, ridge: float) -> Tensor:
    """The ridge regression of each column on all the others, from one inverse."""
    gram = (columns.T @ columns).double() + ridge * torch.eye(columns.size(1))
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).float()
    return (-inverse / inverse.diagonal()).fill_diagonal_(0)
