import io
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.patches import FancyArrowPatch, PathPatch
from matplotlib.text import Text

from torch_rgmp import RGMP, LabelGraph, LaMP
from torch_rgmp.datasets import Benchmark, Split
from torch_rgmp.explain import explain_row, plot_explanation, plot_graph, plot_history, plot_lamp
from torch_rgmp.graph import Relation

pytestmark = pytest.mark.filterwarnings("ignore:Glyph .* missing from font")

NAMES = ["$\\frac{$", "US$", "機械学習", "_hidden", "long" * 20, "plain"]
Y = np.random.default_rng(0).random((60, 6)) < 0.4
GRAPH = LabelGraph.from_labels(Y, top_k=3, label_names=NAMES).with_relations(
    Relation.hierarchy([("US$", "plain")]), Relation.exclusions([("plain", "_hidden")], "$^$")
)
EDGELESS = GRAPH.edge_subgraph(torch.zeros(0, dtype=torch.long))


def drawn(figure):
    """Render the figure, and return its texts."""
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert figure.canvas.manager is None  # pyplot's figures have one
    return [text.get_text() for text in figure.findobj(Text)]


def count(figure, kind):
    return sum(isinstance(patch, kind) for patch in figure.axes[0].patches)


def explained(graph=GRAPH, **options):
    torch.manual_seed(0)
    model = RGMP(torch.nn.Linear(4, 8), graph, channels=8)
    return explain_row(model, graph, torch.randn(1, 4), **options)


def traced(words):
    torch.manual_seed(0)
    x = torch.tensor([[1.0, 1, 1, 1], [0, 1, 0, 1]])
    return LaMP(4, 6, GRAPH, 8, heads=2, words=words).eval().trace(x)


def test_an_explanation_shows_its_numbers():
    explanation = explained(top_k=2)
    figure = plot_explanation(explanation, true_labels=["plain"], sources=1)
    texts = drawn(figure)
    assert "★ plain" in texts and count(figure, FancyArrowPatch) == 2
    with_graph, without = (bars.datavalues for bars in figure.axes[1].containers)
    for _, row in explanation.labels.iterrows():
        assert without[with_graph.tolist().index(row["probability"])] == row["without_graph"]
    numbers = [float(text) for text in texts if text[:1] in ("+", "-")]
    effects = explanation.edges.groupby("label", sort=False)["effect"].first()
    assert numbers == pytest.approx(effects.tolist(), abs=0.006)


def test_an_explanation_with_every_edge_or_none():
    explanation = explained(top_k=6)
    figure = plot_explanation(explanation, sources=99)
    assert "hierarchy" in drawn(figure) and count(figure, FancyArrowPatch) == GRAPH.num_edges
    figure = plot_explanation(explained(EDGELESS, top_k=1))
    assert "Probability" in drawn(figure) and count(figure, PathPatch) == 0
    with pytest.raises(ValueError, match="'absent'"):
        plot_explanation(explanation, true_labels=["absent"])
    with pytest.raises(ValueError, match="all of them are known"):
        plot_explanation(explained(known=np.ones((1, 6), np.float32)))


def test_the_graph_has_a_line_per_pair_and_a_style_per_relation():
    figure = plot_graph(GRAPH, per_label=None)
    texts = drawn(figure)
    assert {r"US\$", "機械学習", "_hidden", "hierarchy", r"\$^\$"} <= set(texts)
    assert count(figure, PathPatch) == GRAPH.num_edges // 2 and count(figure, FancyArrowPatch) == 1
    curves = [patch for patch in figure.axes[0].patches if isinstance(patch, PathPatch)]
    assert len({curve.get_edgecolor()[:3] for curve in curves}) == 4
    assert len({curve.get_linestyle() for curve in curves}) == 4


def test_the_graph_says_what_it_leaves_out():
    figure = plot_graph(GRAPH, per_label=1)
    assert f"{count(figure, PathPatch)} of {GRAPH.num_edges // 2} pairs" in figure.get_suptitle()
    figure = plot_graph(GRAPH, max_labels=3)
    assert figure.get_suptitle().startswith("3 of 6 labels")
    assert {r"US\$", "plain", "_hidden"} <= set(drawn(figure))
    assert "6 labels and 0 pairs" in drawn(plot_graph(EDGELESS))


def test_no_two_of_many_names_overlap():
    y = np.random.default_rng(0).random((200, 159)) < 0.05
    figure = plot_graph(LabelGraph.from_labels(y, top_k=1))
    figure.draw_without_rendering()
    axes = figure.axes[0]
    anchors = axes.transData.transform([text.get_position() for text in axes.texts])
    gaps = np.linalg.norm(anchors - np.roll(anchors, 1, axis=0), axis=1) * 72 / figure.dpi
    assert len(gaps) == 159 and gaps.min() > axes.texts[0].get_fontsize()


def test_history_with_stages_and_without():
    plain = [
        {"epoch": e, "train_loss": 3 - e, "val_loss": 4 - e, "val_micro_f1": 0.5} for e in (1, 2)
    ]
    figure = plot_history(plain)
    assert "micro_f1" in drawn(figure)
    assert [list(line.get_ydata()) for line in figure.axes[0].lines] == [[2, 1], [3, 2]]

    staged = [{"stage": f"network {i}", "epoch": 1, "train_loss": 1, "val_loss": 2} for i in (1, 2)]
    figure = plot_history([*staged, {"stage": "graph", "epoch": 1, "train_loss": 1}])
    assert [(a.get_title(), len(a.lines)) for a in figure.axes] == [("2 networks", 4), ("graph", 1)]
    with pytest.raises(ValueError, match="no epochs"):
        plot_history([])


def test_lamp_shows_the_chosen_row_and_step():
    trace = traced(words=True)
    figure = plot_lamp(trace, NAMES, ["a", "b$", "c", "d"], row=1, step=0, top_k=3)
    assert {r"b\$", "d", "(whole row)"} <= set(drawn(figure)) and "a" not in drawn(figure)
    best = trace.logits[-1, 1].argsort(descending=True)[:3]
    proba, features, labels = (np.asarray(axes.images[0].get_array()) for axes in figure.axes[:3])
    np.testing.assert_allclose(proba, trace.logits[:, 1, best].sigmoid().T.detach(), rtol=1e-6)
    np.testing.assert_allclose(features.sum(1), np.ones(3), rtol=1e-5)
    np.testing.assert_allclose(labels, trace.label_attention[0, 1].mean(0)[best][:, best].detach())


def test_lamp_without_words_and_with_wrong_arguments():
    trace = traced(words=False)
    assert {"(whole row)", "★ plain"} <= set(drawn(plot_lamp(trace, NAMES, true_labels=["plain"])))
    with pytest.raises(ValueError, match="6 labels"):
        plot_lamp(trace, NAMES[:2])
    with pytest.raises(ValueError, match="2 rows"):
        plot_lamp(trace, NAMES, row=2)
    with pytest.raises(ValueError, match="past feature_names"):
        plot_lamp(traced(words=True), NAMES, ["a"])


def test_without_matplotlib_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        plot_graph(GRAPH)


def test_the_example(tmp_path, capsys):
    rows = Split(np.random.default_rng(1).random((60, 5)), Y.astype(np.float32))
    data = Benchmark("tiny", rows, rows, rows, rows, list("abcde"), list("uvwxyz"))
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "explain.py"))["main"]
    main(["--out", str(tmp_path), "--max-epochs", "1", "--row", "0"], data)
    assert "without the graph" in capsys.readouterr().out
    kinds = ["explain", "graph", "lamp", "training"]
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"{k}-tiny.png" for k in kinds]
