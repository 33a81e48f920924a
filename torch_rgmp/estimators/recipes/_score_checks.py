"""Refusing a refiner's scores: those of a model's own training rows, or on another scale."""

import warnings

import numpy as np
from scipy import sparse

from torch_rgmp._utils.messages import argument, option
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.features import ScoreScale, problem_of_scale
from torch_rgmp.metrics import average_precision
from torch_rgmp.training.data import Labelled

# In the labels' mean average precision. Models reach the first on their own training rows, and
# none of the benchmarks' does on held-out rows. The second is a lead over the validation rows.
_TOO_GOOD = 0.95
_TOO_FAR_AHEAD = 0.2
_JUDGED_ROWS = 2000
_LEAST_JUDGED_ROWS = 30


def by_model(part: Labelled, rows: np.ndarray) -> np.ndarray:
    """`[C, rows, L]`."""
    return part.X[rows].reshape(len(rows), -1, part.y.shape[1]).transpose(1, 0, 2)


def _merits(data: Labelled) -> np.ndarray:
    """Each model's mean average precision; NaN if there are too few rows to tell."""
    rows = data.rows[:: max(1, len(data.rows) // _JUDGED_ROWS)]
    y = data.y[rows]
    num_absent = len(rows) - np.bincount(y.indices, minlength=y.shape[1])
    varies = np.flatnonzero(((y == 1).sum(0) > 0) & (num_absent > 0))
    if sparse.issparse(data.X):
        models = [data.X[rows]]
    else:
        models = list(np.fmax(by_model(data, rows), np.finfo(np.float32).min))  # NaN comes last
    if len(rows) < _LEAST_JUDGED_ROWS or not len(varies):
        return np.full(len(models), np.nan)
    return np.array([average_precision(y[:, varies], scores[:, varies]) for scores in models])


def _scores_of(model: int, models: int) -> str:
    return f"the scores of model {model + 1}" if models > 1 else "the scores"


def check_scales(
    scores: np.ndarray, is_probability: list[bool], scales: list[ScoreScale] | None
) -> None:
    """Refuse new scores `[n, C * L]` that are on other `scales` than in training."""
    models = len(is_probability)
    for model, part in enumerate(np.split(scores, models, axis=1)):
        scale = scales[model] if scales else None
        problem = problem_of_scale(part, is_probability[model], scale)
        if problem is not None:
            fix = "give them on the scale that the refiner was fitted on"
            raise ValueError(f"{_scores_of(model, models)} {problem}; {fix}")


def check_held_out(job: Job) -> None:
    """Refuse scores that look memorised, unless validation rows keep the figures true."""
    if job.settings.params["trust_scores"]:
        return
    merits = _merits(job.data.training)
    fix = "give held-out scores, as from cross_val_predict"
    if job.data.validation is None:
        too_good = np.flatnonzero(merits >= _TOO_GOOD).tolist()
        if too_good:
            model = too_good[0]
            raise ValueError(
                f"{_scores_of(model, len(merits))} look as if they were made on their own training "
                f"rows (mean average precision {merits[model]:.2f}); {fix}, or scores of new rows "
                f"as {argument('X_val')}, or set {option('trust_scores', True)} if these are "
                "held out"
            )
        return
    lead = merits - _merits(job.data.validation)
    for model in np.flatnonzero(lead >= _TOO_FAR_AHEAD).tolist():
        warnings.warn(
            f"{_scores_of(model, len(merits))} look far better on the training rows than on the "
            f"validation rows, which set the rules and the figures; to gain more, {fix}",
            stacklevel=6,  # the caller of `fit`
        )
