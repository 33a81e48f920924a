"""An import path of release 0.1. See `torch_rgmp.experts`."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from torch_rgmp import experts
from torch_rgmp.estimators.job import Job


@dataclass(frozen=True)
class HeldOut:
    """The experts' `scores [m, L, C]` for the training `rows`, each made without that row."""

    rows: np.ndarray
    scores: Tensor


def fit_experts(job: Job) -> tuple[experts.ExpertSet, HeldOut]:
    """Fit the experts, or load them if an earlier run got that far."""
    fitted = experts.fit_experts(job._for_stack())
    job.history.extend(fitted.history)
    return fitted.experts, HeldOut(fitted.rows, fitted.scores)
