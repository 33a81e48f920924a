"""How well a model's output tells its training rows from new ones. An ROC-AUC of 0.5 is chance."""

import numpy as np
from scipy import special
from sklearn.metrics import roc_auc_score

from studies import base_models
from studies.data import Data
from studies.results import Scores
from torch_rgmp import RGMPClassifier
from torch_rgmp._utils.sparse_rows import stacked

_MOST_ROWS = 2000  # of each kind
_LEAST_PROBA = 1e-7


def _told_apart(data: Data, of_training: np.ndarray, of_test: np.ndarray) -> Scores:
    """By a row's confidence alone, and by its likelihood, which takes its true labels too."""
    y = data.y[np.concatenate([data.full[:_MOST_ROWS], data.test[:_MOST_ROWS]])]
    proba = np.vstack([of_training, of_test]).astype(float).clip(_LEAST_PROBA, 1 - _LEAST_PROBA)
    is_member = np.arange(len(y)) < len(of_training)
    confidence = -(special.entr(proba) + special.entr(1 - proba)).sum(1)
    likelihood = np.nansum(y * np.log(proba) + (1 - y) * np.log(1 - proba), axis=1)
    return {
        "by_confidence": roc_auc_score(is_member, confidence),
        "by_likelihood": roc_auc_score(is_member, likelihood),
    }


def ours(data: Data, classifier: RGMPClassifier) -> Scores:
    training, _ = data.part(data.full[:_MOST_ROWS])
    test, _ = data.part(data.test[:_MOST_ROWS])
    return _told_apart(data, classifier.predict_proba(training), classifier.predict_proba(test))


def logistic(data: Data) -> Scores:
    """One-vs-rest, with the C that ranks one fold best."""
    training, test = base_models.matrices(data)
    y = data.y[data.full]
    strength = base_models.tuned_strength("logistic", training, y)
    training_sample = training[:_MOST_ROWS]
    both_samples = stacked([training_sample, test[:_MOST_ROWS]])
    proba = base_models.scores("logistic", strength, training, y, both_samples)
    of_training, of_test = np.split(proba, [training_sample.shape[0]])
    return _told_apart(data, of_training, of_test)
