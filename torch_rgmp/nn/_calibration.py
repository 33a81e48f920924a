"""Bringing other models' scores to the scale of logits."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_FLOOR = 1e-5  # for a probability of exactly 0 or 1, unless the scores are coarser than that
# How far a label's own slope and offset are believed to stray from the shared ones, on scores of
# unit spread. A label with few examples so stays with the rest.
_LABEL_SPREAD = 0.3
_SHARED_SPREAD = 30.0  # only keeps scores that separate the labels perfectly from diverging
_NEWTON_STEPS, _LONGEST_STEP = 12, 1.0


class ScoreCalibration(nn.Module):
    """From scores `[B, C * L]`, one model's after another's, to logits `[B, L, C]`.

    It is Platt's scaling for each model and label. Scores that all lie in [0, 1] are taken as
    probabilities, and their logits are scaled. A NaN counts as the label's usual score.
    """

    floor: Tensor  # 0 for a model whose scores are not probabilities
    usual: Tensor
    slope: Tensor
    offset: Tensor

    def __init__(self, num_labels: int, num_scores: int) -> None:
        super().__init__()
        self.register_buffer("floor", torch.zeros(num_scores))
        for name in ("usual", "slope", "offset"):
            self.register_buffer(name, torch.zeros(num_labels, num_scores))

    def _unbounded(self, x: Tensor) -> Tensor:
        x = x.unflatten(1, (len(self.floor), -1)).transpose(1, 2)
        inside = x.clamp(0, 1)
        logits = (inside + self.floor).log() - (1 - inside + self.floor).log()
        return torch.where(self.floor > 0, logits, x)

    def forward(self, x: Tensor) -> Tensor:
        return (self._unbounded(x) - self.usual).nan_to_num() * self.slope + self.offset

    def fit(self, x: Tensor, y: Tensor, weight: Tensor, is_probability: Tensor) -> None:
        """Learn from the scores, the labels `[n, L]` with NaN where missing, and row weights."""
        for model, own in enumerate(x.unflatten(1, (len(self.floor), -1)).unbind(1)):
            least = own[own > 0].min() if (own > 0).any() else own.new_ones(())
            floor = (least / 2).clamp(_FLOOR, 0.5) if (own == 0).any() else _FLOOR
            self.floor[model] = floor * is_probability[model]
        counted, y = weight[:, None] * ~y.isnan(), y.nan_to_num()
        for model, scores in enumerate(self._unbounded(x).unbind(-1)):
            self.usual[:, model] = usual = scores.nanmean(0).nan_to_num()
            scores = torch.where(scores.isnan(), usual, scores)
            centre, spread = scores.mean(), scores.std(correction=0).clamp(min=1e-12)
            slope, offset = _platt((scores - centre) / spread, y, counted)
            self.slope[:, model] = slope / spread
            self.offset[:, model] = offset + slope * (usual - centre) / spread


def _platt(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """The slope and the offset of each label, `[2, L]`."""
    rate = ((weight * y).sum() + 0.5) / (weight.sum() + 1)
    start = functional.pad(rate.logit().view(1, 1), (0, 0, 1, 0))
    shared = _newton(x.reshape(-1, 1), y.view(-1, 1), weight.view(-1, 1), start, _SHARED_SPREAD)
    return _newton(x, y, weight, prior=shared.expand(2, x.size(1)), spread=_LABEL_SPREAD)


def _newton(x: Tensor, y: Tensor, weight: Tensor, prior: Tensor, spread: float) -> Tensor:
    """A logistic regression on each column, with a normal prior on its two coefficients."""
    found, precision = prior, spread**-2
    for _ in range(_NEWTON_STEPS):
        proba = (x * found[0] + found[1]).sigmoid()
        error, curvature = weight * (proba - y), weight * proba * (1 - proba)
        gradient = torch.stack([(error * x).sum(0), error.sum(0)]) + precision * (found - prior)
        xx, x1, one = (curvature * x * x).sum(0), (curvature * x).sum(0), curvature.sum(0)
        hessian = torch.stack([xx + precision, x1, x1, one + precision], -1).view(-1, 2, 2)
        step = torch.linalg.solve(hessian.double(), gradient.T.double()).T.float()
        found = found - step / (step.abs().amax(0) / _LONGEST_STEP).clamp(min=1)
        if step.abs().max() < 1e-2:
            break
    return found
