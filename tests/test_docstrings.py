"""The examples in the docstrings run, and print what they show."""

import doctest
from importlib import import_module
from pkgutil import resolve_name

import pytest

from tests.support import ROOT

WITH_EXAMPLES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted((ROOT / "torch_rgmp").rglob("*.py"))
    if ">>> " in file.read_text("utf-8")
]
MAIN_NAMES = [
    "RGMPClassifier",
    "LaMPClassifier",
    "RGMPConv",
    "LabelDependencyModule",
    "RGMP",
    "LaMP",
    "LabelGraph",
    "graph.Relation",
    "training.train",
    "metrics.evaluate",
    "load",
    "compare",
    "io.read",
    "io.read_batches",
    "io.parse_tags",
    "features.TableEncoder",
    "datasets.load_yeast",
    "decisions.DecisionRules",
    "nn.GraphHead",
    "explain.Explanation",
    "explain.explain_row",
    "explain.plot_explanation",
    "explain.plot_graph",
    "explain.plot_history",
    "explain.plot_lamp",
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_examples(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    result = doctest.testmod(import_module(module), optionflags=flags, verbose=False)
    assert result.attempted and not result.failed


@pytest.mark.parametrize("name", MAIN_NAMES)
def test_the_main_names_have_one(name):
    assert ">>> " in resolve_name(f"torch_rgmp:{name}").__doc__
