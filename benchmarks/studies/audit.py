"""Finding planted mistakes: `audit`, beside cleanlab on the same experts' held-out scores."""

import tempfile

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from studies.data import Data
from studies.results import Scores
from torch_rgmp import RGMPClassifier, audit
from torch_rgmp.analysis._audit import start_audit
from torch_rgmp.estimators.experts import fit_experts
from torch_rgmp.estimators.recipes import DefaultRecipe

# As shares of the true tags. The added ones fall on any absent cell.
_REMOVED = 0.1
_ADDED = 0.05


def _held_out_proba(classifier: RGMPClassifier, X: object, y: np.ndarray) -> np.ndarray:
    """The probabilities that `fit` chooses its rules on; NaN in a row that it does not score."""
    _, job = start_audit(X, y, random_state=classifier.random_state, estimator=classifier)
    logits = DefaultRecipe().fit(job).held_out.X
    proba = np.full(y.shape, np.nan)
    proba[fit_experts(job).rows] = logits.double().sigmoid().numpy()
    return proba


def _planted_mistakes(true: np.ndarray, seed: int) -> np.ndarray:
    """Which cells to flip."""
    chance_of_adding = _ADDED * (true == 1).sum() / (true == 0).sum()
    chance = np.where(true == 1, _REMOVED, chance_of_adding)
    return np.random.default_rng(seed).random(true.shape) < chance


def run(data: Data, seed: int) -> Scores:
    """The average precision with which each ranks the absent cells, and the present ones."""
    from cleanlab.multilabel_classification.rank import get_label_quality_scores_per_class

    X, true = data.part(data.full)
    flipped = _planted_mistakes(true, seed)
    y = np.where(flipped, 1 - true, true).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:  # so that both have the same experts
        classifier = RGMPClassifier(checkpoint=folder, random_state=seed, verbose=False)
        found = audit(X, y, limit=None, random_state=seed, estimator=classifier)
        proba = _held_out_proba(classifier, X, y)
    our_doubt = np.full(y.shape, np.nan)  # the earlier a cell is listed, the higher
    our_doubt[found["row"], pd.to_numeric(found["label"])] = -np.arange(len(found))

    scored = ~np.isnan(proba).any(1)
    y = y[scored]
    flipped = flipped[scored]
    tags = [np.flatnonzero(row).tolist() for row in y]
    doubts = {
        "audit": our_doubt[scored],
        "cleanlab": -get_label_quality_scores_per_class(tags, proba[scored]),
    }
    scores = {}
    for tool, doubt in doubts.items():
        scores[f"{tool}_missing"] = average_precision_score(flipped[y == 0], doubt[y == 0])
        scores[f"{tool}_wrong"] = average_precision_score(flipped[y == 1], doubt[y == 1])
    return scores
