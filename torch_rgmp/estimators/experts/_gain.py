"""What an expert adds to the others, on held-out rows."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch import Tensor

_CELLS = 100_000  # of each of the present and the absent ones
_SCORE_LIMIT = 12.0  # as in the graph head
_LEAST_GAIN = 1e-3  # of the loss; less is not worth the expert's bytes and time


def adds_to(added: Tensor, others: Sequence[Tensor], y: np.ndarray, seed: int) -> bool:
    """Whether a linear blend of scores `[n, L, C]` fits `y [n, L]` better with `added` too."""
    truth = y.ravel()
    absent = np.flatnonzero(truth == 0)
    present = np.flatnonzero(truth == 1)
    if not len(absent) or not len(present):
        return False
    cells, weight = _sample([absent, present], seed)

    def loss(parts: Sequence[Tensor]) -> float:
        scores = np.hstack([part.flatten(0, 1).numpy()[cells] for part in parts])
        scores = scores.clip(-_SCORE_LIMIT, _SCORE_LIMIT).astype(float)
        blend = LogisticRegression(solver="newton-cholesky").fit(scores, truth[cells], weight)
        return log_loss(truth[cells], blend.predict_proba(scores), sample_weight=weight)

    return loss([added, *others]) < (1 - _LEAST_GAIN) * loss(others)


def _sample(strata: list[np.ndarray], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Some cells of each stratum, and for how many cells each one stands."""
    rng = np.random.default_rng(seed)
    cells = []
    weights = []
    for stratum in strata:
        count = min(_CELLS, len(stratum))
        cells.append(rng.choice(stratum, count, replace=False))
        weights.append(np.full(count, len(stratum) / count))
    return np.concatenate(cells), np.concatenate(weights)
