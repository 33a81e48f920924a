"""Whether new scores are on the scale of those that a refiner was fitted on."""

from typing import TypedDict

import numpy as np

_TAIL = 0.01  # of the scores at each end do not count for the range
_ROUNDING = 1e-3  # by which a probability may lie outside [0, 1]
_MANY = 0.2  # of the new scores; fewer may be those of an odd row
_CHANCE = 1e-6


class ScoreScale(TypedDict):
    """The usual range of one model's scores, and the share of them that lies in [0, 1]."""

    low: float
    high: float
    in_unit: float


def score_scale(scores: np.ndarray) -> ScoreScale:
    """The scale of one model's scores, in round figures that are no row's own."""
    known = scores[~np.isnan(scores)]
    if not len(known):
        return ScoreScale(low=0.0, high=1.0, in_unit=1.0)
    low, high = np.quantile(known, [_TAIL, 1 - _TAIL])
    in_unit = float(_in_unit(known).mean())
    return ScoreScale(low=float(f"{low:.2g}"), high=float(f"{high:.2g}"), in_unit=in_unit)


def problem_of_scale(
    scores: np.ndarray, were_probabilities: bool, scale: ScoreScale | None
) -> str | None:
    """Why one model's new scores `[n, L]` cannot be on its `scale`, if they cannot."""
    known = scores[~np.isnan(scores)]
    if not len(known):
        return "are all empty" if len(scores) > 1 else None  # a single row may well have none
    found = f"run from {known.min():.3g} to {known.max():.3g}"
    if were_probabilities:
        if known.min() < -_ROUNDING or known.max() > 1 + _ROUNDING:
            return f"are not probabilities, as in training, but {found}"
        return None
    if scale is None:
        return None
    if _are_far(known, scale).mean() > _MANY or _look_like_probabilities(known, scale):
        return f"{found}, but in training ran from about {scale['low']:g} to {scale['high']:g}"
    return None


def _are_far(scores: np.ndarray, scale: ScoreScale) -> np.ndarray:
    span = scale["high"] - scale["low"]
    is_far = (scores < scale["low"] - span) | (scores > scale["high"] + span)
    if scale["low"] >= 0:  # as percentages are
        is_far |= scores < 0
    if scale["high"] <= 0:  # as logarithms of probabilities are
        is_far |= scores > 0
    return is_far


def _look_like_probabilities(scores: np.ndarray, scale: ScoreScale) -> bool:
    """Whether all lie in [0, 1], which so many on that `scale` would not do by chance."""
    is_chance = max(scale["in_unit"], _TAIL) ** len(scores) > _CHANCE
    return bool(_in_unit(scores).all()) and len(np.unique(scores)) > 1 and not is_chance


def _in_unit(scores: np.ndarray) -> np.ndarray:
    return (scores >= 0) & (scores <= 1)
