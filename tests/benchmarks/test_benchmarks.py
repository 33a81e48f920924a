"""The benchmarks run and write their files. No test looks at a time."""

import importlib
import os
import time
from argparse import Namespace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from tests.support import ROOT, python, toy
from torch_rgmp import RGMP, LabelGraph, RGMPClassifier, RGMPConv
from torch_rgmp.estimators.experts import _networks
from torch_rgmp.nn import LabelTransformer


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.delenv("TORCH_RGMP_DATA", raising=False)
    return importlib.import_module


BARE_IMAGE = """
import sys
sys.meta_path[:] = [f for f in sys.meta_path if "torch_rgmp" not in getattr(f, "__module__", "")]
sys.path[:] = [path for path in sys.path if path != {root!r}]
lacking = "pooch openpyxl river pyarrow rdkit griffe torch_scatter torch_sparse"
sys.modules.update(dict.fromkeys(lacking.split()))
"""


def test_the_gpu_command_from_a_bare_checkout(tmp_path, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(BARE_IMAGE.format(root=str(ROOT)))
    bare = {"PYTHONPATH": str(site), "TORCH_RGMP_DATA": None, "TRITON_INTERPRET": None}
    for package in ("torch_rgmp", "pooch"):
        assert python("-P", "-c", f"import {package}", check=False, **bare).returncode
    options = ["--device", "cpu", "--quick", "--seconds", "900", "--out", tmp_path]
    done = python(ROOT / "benchmarks" / "gpu.py", *options, **bare)
    assert done.stdout.endswith("Every case ran.\n")
    assert "profiler" not in done.stderr
    layer = pd.read_csv(tmp_path / "ldm-targets-cpu.csv")
    assert {"auto", "stock dense", "stock scatter", "RGCNConv", "limit"} <= set(layer["name"])
    assert layer["case"].str.contains("synthetic").all()
    assert (tmp_path / "ldm-sweep-cpu.png").exists()
    report = (tmp_path / "report-cpu.md").read_text()
    for table in ("report", "ldm-targets", "ldm-sweep", "epoch"):
        assert report.count(f"<!-- {table}-cpu -->") == 1
    assert len(list(tmp_path.iterdir())) <= 8


def test_the_gpu_command_goes_on_past_a_crash_and_keeps_to_its_time(script, tmp_path):
    gpu, written, outcomes = script("gpu"), [], {}
    args = Namespace(device=torch.device("cpu"), out=tmp_path, docs=False, seconds=900)
    args.started = time.monotonic()

    def write(rows, args):
        written.append(rows)
        args.seconds = 0

    works = gpu.Case("works", partial(list, [{"name": "auto"}]), write)
    todo = [works._replace(title="crashes", measure=partial(os._exit, 1)), works]
    gpu.run([*todo, works._replace(title="late")], args, outcomes)
    assert [text.split(":")[0] for text in outcomes.values()] == ["FAILED", "ok", "NOT RUN"]
    assert written == [[{"name": "auto"}]]
    assert "crashes | FAILED" in (tmp_path / "report-cpu.md").read_text()


def test_the_layer_on_a_users_file_and_sizes(script, tmp_path):
    pd.DataFrame(np.c_[toy()], columns=[*"abcdef", *(f"y{i}" for i in range(5))]).to_csv(
        tmp_path / "own.csv", index=False
    )
    for own, labels in [
        (["--file", f"{tmp_path}/own.csv", "--labels", "y*"], 5),
        (["--sizes", "20"], 20),
    ]:
        script("ldm").main(
            [*own, "--batch", "2", "--quick", "--no-compile", "--out", str(tmp_path)]
        )
        assert set(pd.read_csv(tmp_path / "ldm-own-cpu.csv")["labels"]) == {labels}


def test_the_stock_model_is_the_same_function_as_ours(script):
    torch.manual_seed(0)
    graph = LabelGraph.from_labels(torch.rand(99, 40) < 0.3, (20, 80))
    ours = RGMP(LabelTransformer(10, 40), graph).eval()
    for parameter in ours.parameters():  # so that none agrees by its default alone
        parameter.data += 0.05 * torch.randn_like(parameter)
    stock = script("stock").PaperModel(10, graph).eval()
    stock.take_weights(ours)
    x = torch.randn(32, 10, requires_grad=True)
    logits = ours(x), stock(x)
    torch.testing.assert_close(*logits)
    torch.testing.assert_close(*(torch.autograd.grad(z.square().mean(), x) for z in logits))


def test_the_limit_counts_each_distinct_neighbourhood_once(script):
    # 1 and 2 both hear just 0, and 3 hears 0 and 1. So 0 is heard by three nodes, and 1 by one.
    edges = torch.tensor([[0, 0, 0, 1], [1, 2, 3, 3]])
    graph = RGMPConv(1, 1).prepare(edges, torch.zeros_like(edges[0]), 4)
    forward, backward = script("limit").layer_work(graph, width=10)
    assert forward == (4 + 2) * 100 + 3 * 10
    assert backward == 2 * (4 + 2) * 100 + 4 * 10


def test_busy_with_no_other_process_has_each_way_once(script, tmp_path, monkeypatch):
    busy = script("busy")
    monkeypatch.setattr(busy.datasets, "load_dataset", lambda name: Namespace(full_train=None))
    monkeypatch.setattr(busy, "fit_seconds", lambda data, way, epochs: 1.0)
    busy.main(["--others", "0", "--out", str(tmp_path)])
    ways = pd.read_csv(tmp_path / "busy-cpu.csv")["way"].tolist()
    assert ways == [busy.ONE, busy.ALL, busy.SPINNING]


def test_many_labels_with_its_ablation_and_tables(script, tmp_path):
    benchmark = script("many_labels")
    catalogue = benchmark.data.generated(60, 30, test_rows=20)
    records = benchmark.runs.run_classifier(catalogue, "shortlist", ablate=True)
    runs = pd.DataFrame(records).assign(data="finna", device="a processor", versions="some")
    benchmark.tables.write(runs, Namespace(out=tmp_path, docs=False))
    assert "shuffled graph" in (tmp_path / "finna-graph.md").read_text()
    assert runs["others_told"].between(0, 1).all()


def test_accuracy_on_own_arrays_resumes(script, tmp_path):
    X, y = toy(90)
    np.save(tmp_path / "own_data.npy", np.c_[y, X])
    for part, rows in zip(["train", "val", "test"], np.split(np.arange(90), [50, 65]), strict=True):
        np.save(tmp_path / f"own_{part}_idx.npy", rows)
    models = ["default", "mlp", "known", "known-mlp", "no-edges", "logistic", "lamp-el"]
    models += ["store-rows", "membership", "membership-logistic"]
    models += ["precision", "refined-svm", "refined-svm-shuffled", "switch"]
    args = [
        "--data",
        f"{tmp_path}/own:5",
        *["--seeds", "1", "--channels", "16", "--max-epochs", "2"],
        "--out",
        str(tmp_path),
        "--models",
        *models,
    ]
    script("accuracy").main(args)
    first = (tmp_path / "accuracy.csv").read_text()
    script("accuracy").main(args)
    assert (tmp_path / "accuracy.csv").read_text() == first
    assert set(pd.read_csv(tmp_path / "accuracy.csv")["model"]) == set(models)
    assert "| own | no-edges |" in (tmp_path / "accuracy-ablation.md").read_text()
    assert "| own | 0." in (tmp_path / "accuracy-membership.md").read_text()
    assert "| own | 5 |" in (tmp_path / "accuracy-switch.md").read_text()


def test_the_peer_for_known_labels_follows_a_default_with_deep_networks(script, monkeypatch):
    monkeypatch.setattr(_networks, "_may_be_deep", lambda shape: True)
    monkeypatch.setattr(_networks, "_overfits", lambda *members: False)
    X, y = toy(90)
    train, val, test = np.split(np.arange(90), [50, 65])
    data = script("studies.data").Data("toy", X, y, train, val, test, np.arange(65))
    classifier = RGMPClassifier(max_epochs=2, random_state=0, verbose=False).fit(X[:65], y[:65])
    known = script("studies.known")
    assert known.TaggedMLP(classifier.model_.experts.networks[0]).network.second is not None
    assert 0 <= known.mlp(data, classifier, seed=0)["given_1"] <= 1


def test_lamp_is_given_texts_in_order(script, tmp_path):
    y = (np.arange(300) % 2)[:, None] == [0, 1]
    texts = ["dog bites man", "man bites dog"] * 150
    train, val, test = np.split(np.arange(300), [260, 280])
    data = script("studies.data").Data("own", None, y * 1.0, train, val, test, train, texts=texts)
    results = script("studies.results").Results(tmp_path)
    args = Namespace(channels=16, max_epochs=10, seeds=1, ordered=True)
    script("studies.reproduce").lamp(results, data, "lamp-pr", args)
    assert results.frame()["example_f1"].item() == 1


def test_the_peer_for_embeddings_is_logistic_regression(script):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 10))
    y = X[:, :3] + rng.normal(size=(200, 3)) > [0, 1, 3]
    each = OneVsRestClassifier(LogisticRegression(C=0.2, tol=1e-8)).fit(X, y)
    together = script("studies.text").logistic(X, y, X, 0, C=0.2)
    np.testing.assert_allclose(together, each.predict_proba(X), atol=1e-4)


def test_rewiring_keeps_degrees(script):
    graph = LabelGraph.from_labels(np.random.default_rng(0).random((99, 30)) < 0.3, top_k=3)
    other = script("studies.recipe").rewired(graph, 0)
    tables = [g.to_frame() for g in (graph, other)]
    degrees = [table.groupby(["target", "relation"]).size() for table in tables]
    assert degrees[0].equals(degrees[1])
    assert (
        len(tables[0].merge(tables[1], on=["source", "target", "relation"])) < graph.num_edges / 3
    )


def test_candidates(script, tmp_path):
    sizes = ["--labels", "90", "--neighbours", "4", "--candidates", "9", "--batch", "3"]
    script("candidates").main([*sizes, "--seconds-each", "0.01", "--out", str(tmp_path)])
    rows = pd.read_csv(tmp_path / "candidates-cpu.csv").set_index("candidates")
    assert rows.loc["related", "edges_per_row"].min() > rows.loc["at random", "edges_per_row"].max()


def test_each_protocol_reads_what_it_may_choose_on(script):
    protocols = script("protocols")
    validation = np.array([[0.9, 0.1], [0.2, 0.1]])  # by epoch and threshold
    test = np.array([[0.1, 0.2], [0.3, 0.4]])
    found = {
        name: protocols.figure(validation, test, protocol)
        for name, protocol in protocols.PROTOCOLS.items()
    }
    assert found == {"nothing": 0.1, "the threshold": 0.2, "the epoch": 0.3, "both": 0.4}


def test_stated_figures_are_tabulated_beside_achieved_ones(script, tmp_path):
    X, y = toy(60)
    train, val, test = np.split(np.arange(60), [25, 30])
    data = script("studies.data").Data("toy", X, y, train, val, test, np.arange(30))
    results = script("studies.results").Results(tmp_path)
    script("studies.copies").run(results, data, ["copies"], range(1))
    rows = script("studies.tables.classifier").copies(results.frame())
    assert len(rows) == 3
    assert all(0 < float(row["`fit` said"]) < 0.95 for row in rows)
