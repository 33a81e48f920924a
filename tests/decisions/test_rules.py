import numpy as np
import pytest

from torch_rgmp import metrics
from torch_rgmp.decisions import DecisionRules, Rule
from torch_rgmp.metrics.sweep import THRESHOLDS


def calibrated(seed, rows=3000):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(rows, 12)) + rng.normal(size=(rows, 1)) + np.linspace(-5, 0, 12)
    proba = (1 / (1 + np.exp(-logits))).astype(np.float32)
    return rng.random(proba.shape) < proba, proba


@pytest.mark.parametrize("metric", metrics.METRICS)
def test_the_papers_rule_is_the_best_single_threshold(metric):
    (y, proba), score = calibrated(0, 100), getattr(metrics, metric)
    decided = DecisionRules.fit(y, proba, decision="threshold").decide(proba, metric)
    assert score(y, decided) == pytest.approx(max(score(y, proba >= t) for t in THRESHOLDS))


def test_per_label_thresholds_raise_macro_f1_on_new_rows():
    y, proba = calibrated(1)
    auto, single = (
        metrics.macro_f1(y, DecisionRules.fit(*calibrated(0), decision=d).decide(proba, "macro_f1"))
        for d in ("auto", "threshold")
    )
    assert auto > single + 0.01


def test_rare_labels_share_one_threshold():
    y, proba = calibrated(0)
    y[:, :2] = False
    thresholds = DecisionRules.fit(y, proba).rules["macro_f1"].threshold
    assert thresholds[0] == thresholds[1] != thresholds[2]


def test_expected_f1_adapts_to_the_row():
    proba = np.array([[0.95, 0.3, 0.0], [0.3, 0.3, 0.0], [0.01, 0.02, 0.0]])
    decided = Rule(expected_f1=True).scores(proba) >= 0.5
    assert decided.tolist() == [[True, False, False], [True, True, False], [False] * 3]
    assert (Rule(best_label=True).scores(proba) >= 0.5).sum(1).tolist() == [1, 1, 1]
