import json

import pytest

from torch_rgmp import RGMPClassifier
from torch_rgmp.estimators.experts import NetworkBag
from torch_rgmp.metrics import METRICS


def test_each_fold_trains_its_experts_once_without_its_test_rows(rgmp, folder, monkeypatch):
    fit, fit_experts, predict = RGMPClassifier.fit, NetworkBag.fit, RGMPClassifier.predict_proba
    jobs, tested = [], []

    def fitted(clf, X, *args, **options):
        clf.ids = set(X["id"])
        return fit(clf, X, *args, **options)

    def predicted(clf, X, **options):
        assert not clf.ids & set(X["id"])
        tested.append((clf.graph_.num_edges > 0, len(X)))
        return predict(clf, X, **options)

    monkeypatch.setattr(RGMPClassifier, "fit", fitted)
    monkeypatch.setattr(RGMPClassifier, "predict_proba", predicted)
    monkeypatch.setattr(NetworkBag, "fit", lambda job: jobs.append(job) or fit_experts(job))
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
