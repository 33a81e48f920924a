"""Sparse scores give what the same scores give with zeros in the gaps."""

import numpy as np
import pytest
from scipy import sparse

from torch_rgmp import metrics
from torch_rgmp.decisions import DecisionRules


def case(seed):
    rng = np.random.default_rng(seed)
    y = (rng.random((150, 30)) < 0.2).astype(float)
    proba = (0.3 * y + rng.uniform(0.01, 0.7, y.shape)).astype(np.float32)
    proba[rng.random(y.shape) < 0.4] = 0
    y[rng.random(y.shape) < 0.1] = np.nan
    y[:, 0] = np.nan
    y[1] = np.nan
    return y, proba


@pytest.mark.parametrize("seed", range(3))
def test_every_metric(seed):
    y, proba = case(seed)
    found = metrics.evaluate(y, sparse.csr_matrix(proba), sparse.csr_array(proba > 0.5))
    assert found == pytest.approx(metrics.evaluate(y, proba, proba > 0.5))


def test_the_rules():
    y, proba = case(0)
    dense, listed = (DecisionRules.fit(y, form(proba)) for form in (np.array, sparse.csr_array))
    assert listed.precision == dense.precision
    for metric in metrics.METRICS:
        decided = listed.decide(sparse.csr_array(proba), metric)
        np.testing.assert_array_equal(decided.toarray(), dense.decide(proba, metric))


def test_a_label_with_no_stored_score_ranks_below_a_negative_one_and_is_no_hit():
    scores = sparse.csr_array([[0, 0, -2.0]])
    assert metrics.precision_at_k([[0, 0, 1]], scores) == 1
    assert metrics.precision_at_k([[1, 1, 1]], scores, 3) == pytest.approx(1 / 3)
    assert metrics.roc_auc([[0, 0, 1]], scores, average="micro") == 1


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_propensity_scored_precision_by_its_formula(form):
    y_train = np.arange(200)[:, None] < [100, 10, 1]
    worth = 1 + (np.log(200) - 1) * 2.5**0.55 * (y_train.sum(0) + 1.5) ** -0.55
    scores = form([[0.9, 0.5, 0.1], [0.1, 0.2, 0.9]])
    y = [[1, 1, 1], [0, 1, 0]]
    found = metrics.propensity_scored_precision_at_k(y, scores, 2, y_train=y_train)
    assert found == pytest.approx((worth[0] + 2 * worth[1]) / (worth[2] + 2 * worth[1]))
    with pytest.raises(ValueError, match="same columns"):
        metrics.propensity_scored_precision_at_k(y, scores, y_train=y_train[:, :2])
