import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from torch_rgmp import load
from torch_rgmp.io import read


@pytest.fixture
def graph(rgmp, folder):
    return lambda *args: rgmp("graph", folder / "train.csv", "--labels", "topics", *args)


def test_the_strongest_pairs_come_once_each(graph, folder):
    phi = np.corrcoef(read(folder / "train.csv", "topics").y.T)
    assert [line.split() for line in graph("--limit", 1).out.splitlines()] == [
        ["relation", "source", "target", "phi"],
        ["pull", "corn", "grain", f"{phi[2, 3]:.4f}"],
        ["push", "grain", "oil", f"{phi[3, 4]:.4f}"],
    ]


def test_a_model_under_any_name_has_its_training_files_graph(graph, rgmp, model):
    shutil.copy(model, "model.bin")
    assert rgmp("graph", "model.bin") == graph()
    assert "--top-k applies to a data file" in rgmp("graph", model, "--top-k", 1).error


def test_a_table_with_declared_relations(graph):
    Path("h.csv").write_text("parent,child\ngrain,oil\n")
    assert graph("--hierarchy", "h.csv", "-o", "pairs.csv").status == 0
    pairs = pd.read_csv("pairs.csv")
    assert len(pairs) == 15 + 1 and "'=SUM(A1)" in pairs["source"].tolist()
    assert pairs.iloc[-1].tolist() == ["hierarchy", "oil", "grain", 0]
    graph("--percentiles", 0, 100, "-o", "pairs.csv")
    assert pd.read_csv("pairs.csv")["relation"].tolist() == ["pull", "push"]


def test_graphml_and_a_picture(rgmp, model):
    assert rgmp("graph", model, "-o", "g.graphml").status == 0
    stored, expected = nx.read_graphml("g.graphml"), load(model).graph_
    assert list(stored) == expected.label_names and len(stored.edges) == expected.num_edges
    assert stored["oil"]["grain"]["relation"] == "push"
    assert rgmp("graph", model, "-o", "g.svg").status == 0
    assert "café" in Path("g.svg").read_text("utf-8")
    assert "must end in" in rgmp("graph", model, "-o", "g.doc").error


def test_no_edges_and_characters_that_no_font_has(rgmp):
    Path("a.csv").write_text("x,tags\n1,\U00020000\U00020001\n2,\U00020000\U00020001\n", "utf-8")
    assert rgmp("graph", "a.csv", "--labels", "tags").out.split() == [
        *["relation", "source", "target", "phi"]
    ]
    result = rgmp("graph", "a.csv", "--labels", "tags", "-o", "g.png", "-q")
    assert result.status == 0 and len(result.err.splitlines()) <= 1
