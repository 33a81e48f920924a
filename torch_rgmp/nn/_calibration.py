"""Bringing other models' scores to the scale of logits."""

import torch
from torch import Tensor, nn

_FLOOR = 1e-5  # for a probability of exactly 0 or 1, unless the scores are coarser than that
# How far a label's own slope and offset are believed to stray from the shared ones, on scores of
# unit spread. A label with few examples so stays with the rest.
_LABEL_SPREAD = 0.3
_SHARED_SPREAD = 30.0  # only keeps scores that separate the labels perfectly from diverging
_NEWTON_STEPS = 12
_LONGEST_STEP = 1.0
_CONVERGED_STEP = 1e-2


class ScoreCalibration(nn.Module):
    """From scores `[B, C * L]`, one model's after another's, to logits `[B, L, C]`.

    It is Platt's scaling for each model and label. Scores that all lie in [0, 1] are taken as
    probabilities, and their logits are scaled. A NaN counts as the label's usual score.
    """

    floor: Tensor  # [C], 0 for a model whose scores are not probabilities
    usual: Tensor  # [L, C], the mean score
    slope: Tensor  # [L, C]
    offset: Tensor  # [L, C]

    def __init__(self, num_labels: int, num_scores: int) -> None:
        super().__init__()
        self.register_buffer("floor", torch.zeros(num_scores))
        for name in ("usual", "slope", "offset"):
            self.register_buffer(name, torch.zeros(num_labels, num_scores))

    def _unbounded(self, x: Tensor) -> Tensor:
        """The scores as `[B, L, C]`, with each probability turned into its logit."""
        x = x.unflatten(1, (len(self.floor), -1)).transpose(1, 2)
        inside = x.clamp(0, 1)
        logits = (inside + self.floor).log() - (1 - inside + self.floor).log()
        return torch.where(self.floor > 0, logits, x)

    def forward(self, x: Tensor) -> Tensor:
        return (self._unbounded(x) - self.usual).nan_to_num() * self.slope + self.offset

    def fit(self, x: Tensor, y: Tensor, weight: Tensor, is_probability: Tensor) -> None:
        """Learn from the scores, the labels `[n, L]` with NaN where missing, and row weights."""
        by_model = x.unflatten(1, (len(self.floor), -1))
        for model, scores in enumerate(by_model.unbind(1)):
            self.floor[model] = _floor(scores) * is_probability[model]

        cell_weight = weight[:, None] * ~y.isnan()
        y = y.nan_to_num()
        for model, scores in enumerate(self._unbounded(x).unbind(-1)):
            usual = scores.nanmean(0).nan_to_num()
            scores = torch.where(scores.isnan(), usual, scores)
            centre = scores.mean()
            spread = scores.std(correction=0).clamp(min=1e-12)
            slope, offset = _platt((scores - centre) / spread, y, cell_weight)
            self.usual[:, model] = usual
            self.slope[:, model] = slope / spread
            self.offset[:, model] = offset + slope * (usual - centre) / spread


def _floor(proba: Tensor) -> Tensor | float:
    """What a probability of 0 stands for: half of the least that the model gives otherwise."""
    if not (proba == 0).any():
        return _FLOOR
    positive = proba[proba > 0]
    if not len(positive):
        return 0.5
    return (positive.min() / 2).clamp(_FLOOR, 0.5)


def _platt(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """The slope and the offset of each label, `[2, L]`, drawn towards those of all together."""
    rate = ((weight * y).sum() + 0.5) / (weight.sum() + 1)
    start = torch.stack([torch.zeros_like(rate), rate.logit()])[:, None]
    shared = _newton(x.reshape(-1, 1), y.view(-1, 1), weight.view(-1, 1), start, _SHARED_SPREAD)
    return _newton(x, y, weight, prior=shared.expand(2, x.size(1)), spread=_LABEL_SPREAD)


def _newton(x: Tensor, y: Tensor, weight: Tensor, prior: Tensor, spread: float) -> Tensor:
    """A logistic regression on each column, with a normal prior on the coefficients `[2, L]`."""
    coefficients = prior
    precision = spread**-2
    for _ in range(_NEWTON_STEPS):
        slope, offset = coefficients
        proba = (x * slope + offset).sigmoid()
        error = weight * (proba - y)
        gradient = torch.stack([(error * x).sum(0), error.sum(0)])
        gradient = gradient + precision * (coefficients - prior)

        curvature = weight * proba * (1 - proba)
        by_slope = (curvature * x * x).sum(0) + precision
        by_both = (curvature * x).sum(0)
        by_offset = curvature.sum(0) + precision
        hessian = torch.stack([by_slope, by_both, by_both, by_offset], -1).view(-1, 2, 2)

        step = torch.linalg.solve(hessian.double(), gradient.T.double()).T.float()
        excess = (step.abs().amax(0) / _LONGEST_STEP).clamp(min=1)
        coefficients = coefficients - step / excess
        if step.abs().max() < _CONVERGED_STEP:
            break
    return coefficients
