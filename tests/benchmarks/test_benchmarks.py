"""The benchmarks run and write their files. No test looks at a time."""

import importlib

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT, toy
from torch_rgmp import LabelGraph


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.delenv("TORCH_RGMP_DATA", raising=False)
    return importlib.import_module


def test_the_gpu_command_on_cpu(script, tmp_path):
    script("gpu").main(["--device", "cpu", "--quick", "--out", str(tmp_path)])
    layer = pd.read_csv(tmp_path / "ldm-targets-cpu.csv")
    assert {"auto", "stock dense", "stock scatter", "RGCNConv", "floor"} <= set(layer["name"])
    assert layer["case"].str.contains("synthetic").all()
    assert (tmp_path / "ldm-sweep-cpu.png").exists()
    assert "stock" in (tmp_path / "epoch-cpu.md").read_text()


def test_scale(script, tmp_path):
    script("scale").main(["--quick", "--out", str(tmp_path)])
    assert pd.read_csv(tmp_path / "scale.csv")["edges"].min() > 0


def test_accuracy_on_own_arrays_resumes(script, tmp_path):
    X, y = toy(90)
    np.save(tmp_path / "own_data.npy", np.c_[y, X])
    for part, rows in zip(["train", "val", "test"], np.split(np.arange(90), [50, 65]), strict=True):
        np.save(tmp_path / f"own_{part}_idx.npy", rows)
    models = ["default", "mlp", "known", "known-mlp", "no-edges", "logistic", "lamp-el"]
    args = [
        "--data",
        f"{tmp_path}/own:5",
        "--seeds",
        "1",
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


def test_rewiring_keeps_degrees(script):
    graph = LabelGraph.from_labels(np.random.default_rng(0).random((99, 30)) < 0.3, top_k=3)
    other = script("studies.recipe").rewired(graph, 0)
    tables = [g.to_frame() for g in (graph, other)]
    degrees = [table.groupby(["target", "relation"]).size() for table in tables]
    assert degrees[0].equals(degrees[1])
    assert (
        len(tables[0].merge(tables[1], on=["source", "target", "relation"])) < graph.num_edges / 3
    )
