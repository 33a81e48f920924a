import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse, stats

from torch_rgmp import RGMPClassifier
from torch_rgmp.cli._intervals import PairedScores
from torch_rgmp.cli._linear import LinearBaseline
from torch_rgmp.cli.compare import _verdict
from torch_rgmp.estimators.features import Features
from torch_rgmp.estimators.stack import experts
from torch_rgmp.metrics import METRICS, micro_f1


def test_each_fold_trains_its_experts_once_without_its_test_rows(rgmp, folder, monkeypatch):
    fit, fit_experts, predict = RGMPClassifier.fit, experts._fit, RGMPClassifier.predict_proba
    jobs, tested = [], []

    def fitted(clf, X, *args, **options):
        clf.ids = set(X["id"])
        return fit(clf, X, *args, **options)

    def predicted(clf, X):
        assert not clf.ids & set(X["id"])
        tested.append((clf.graph_.num_edges > 0, len(X)))
        return predict(clf, X)

    monkeypatch.setattr(RGMPClassifier, "fit", fitted)
    monkeypatch.setattr(RGMPClassifier, "predict_proba", predicted)
    monkeypatch.setattr(experts, "_fit", lambda job: jobs.append(job) or fit_experts(job))
    args = ["--labels", "topics", "--folds", 2, "--max-epochs", 1, "--json"]
    report = json.loads(rgmp("compare", folder / "train.csv", *args).out)

    assert len(jobs) == 2 and tested == [(True, 120), (False, 120)] * 2
    scores = {name: own["micro_f1"]["value"] for name, own in report["scores"].items()}
    assert scores["linear"] > 0.8
    for other in ("linear", "no_graph"):
        gain = report["gains"][f"graph_minus_{other}"]["micro_f1"]
        assert gain["value"] == pytest.approx(scores["graph"] - scores[other])
        assert gain["low"] <= gain["value"] <= gain["high"]


@pytest.mark.parametrize("model", ["paper", "lamp"])
def test_the_report(rgmp, frame, model):
    frame.drop(columns="text").to_csv("a.csv", index=False)
    args = ["--model", model, "--channels", 8, "--max-epochs", 1, "--folds", 2]
    result = rgmp("compare", "a.csv", "--labels", "topics", "--metric", "macro_f1", *args)
    assert all(result.out.count(f"\n{metric} ") == 2 for metric in METRICS), result
    assert result.out.splitlines()[-2].startswith("The graph") and "fold 2 of 2" in result.err


def test_mistakes(rgmp, folder):
    args = ["compare", folder / "test.csv", "--labels", "topics", "--folds"]
    assert "at least 2" in rgmp(*args, 1).error
    assert "at least 50 rows" in rgmp(*args, 10).error


def test_the_baseline_takes_missing_and_constant_labels_and_weights():
    X = np.random.default_rng(0).normal(size=(200, 3))
    truth = np.column_stack([X[:, 0] > 0, X[:, 1] > 0, np.zeros(200)]).astype(float)
    y, weight = truth.copy(), np.ones(200)
    y[:50, 0] = np.nan
    y[120:, 1], weight[120:] = 1, 0
    rival = SimpleNamespace(
        features_=Features(3), random_state=0, decision="auto", metric="micro_f1"
    )
    baseline = LinearBaseline(rival, X, y, weight)
    proba = baseline.predict_proba(X)
    assert proba[:, 2].max() < 0.01
    assert micro_f1(truth, baseline.decide(proba, metric="micro_f1")) > 0.93


def test_for_a_mean_over_rows_the_interval_is_the_paired_t_interval():
    right = np.random.default_rng(0).random((2, 40)) < [[0.7], [0.5]]
    decisions = {
        name: {"subset_accuracy": sparse.csr_array(own[:, None].astype(int))}
        for name, own in zip("ab", right, strict=True)
    }
    paired = PairedScores(sparse.csr_array(np.ones((40, 1))), decisions)
    gain = paired.gain("a", "b")["subset_accuracy"]
    expected = stats.ttest_rel(*right.astype(float)).confidence_interval()
    assert (gain["low"], gain["high"]) == pytest.approx(expected)
    assert paired.gain("a", "a")["subset_accuracy"] == {"value": 0, "low": 0, "high": 0}


@pytest.mark.parametrize(
    ("low", "high", "graph", "linear"),
    [
        (0.01, 0.03, "helps", "beats"),
        (-0.03, -0.01, "hurts", "baseline is better"),
        (-0.01, 0.05, "no clear difference", "not clearly better"),
    ],
)
def test_the_verdict_follows_the_interval(low, high, graph, linear):
    gain = {"value": (low + high) / 2, "low": low, "high": high}
    first, second = _verdict("micro_f1", gain, gain).splitlines()
    assert graph in first and linear in second
