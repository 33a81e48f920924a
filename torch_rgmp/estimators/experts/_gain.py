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
    rng = np.random.default_rng(seed)
    kinds = [np.flatnonzero(y.ravel() == value) for value in (0, 1)]
    if not all(map(len, kinds)):
        return False
    drawn = [rng.choice(cells, min(_CELLS, len(cells)), replace=False) for cells in kinds]
    cells = np.concatenate(drawn)
    weight = np.concatenate(
        [np.full(len(few), len(whole) / len(few)) for few, whole in zip(drawn, kinds, strict=True)]
    )

    def loss(parts: Sequence[Tensor]) -> float:
        x = np.hstack([part.flatten(0, 1).numpy()[cells] for part in parts])
        x, true = x.clip(-_SCORE_LIMIT, _SCORE_LIMIT).astype(float), y.ravel()[cells]
        blend = LogisticRegression(solver="newton-cholesky").fit(x, true, weight)
        return log_loss(true, blend.predict_proba(x), sample_weight=weight)

    return loss([added, *others]) < (1 - _LEAST_GAIN) * loss(others)
