"""Each package imports only those before it, and nothing private to another."""

import ast
import re
from importlib.util import resolve_name

import pytest

import torch_rgmp
from tests.support import ROOT, python

SOURCE = ROOT / "torch_rgmp"
# A package inside another has a place of its own, before the one that holds it.
LAYER = ["ops", "graph", "nn", "metrics", "training"]
DATA = ["io.cells", "io", "features", "datasets"]
CLASSIFIERS = [
    "decisions",
    "explain",
    "estimators.jobs",
    "estimators.experts",
    "estimators.shortlist",
    "estimators.recipes",
    "estimators.storage",
    "estimators",
    "analysis",
    "cli",
]
ORDER = ["_utils", *LAYER, *DATA, *CLASSIFIERS]
PACKAGES = [name for name in ORDER if "." not in name]
# Reading a file, scoring and finding a graph must not wait for the kernels' compiler.
WITHOUT_OPS = {"metrics", "io.cells", "io", "graph"}
# `Relation` takes the path of a file, and imports the reader only when it is given one.
EXCEPTIONS = {"graph/relation.py": ["torch_rgmp.io.read_edge_list is not before graph"]}
# The folders of tests that cut across the packages.
ACROSS = ["benchmarks", "cuda", "examples", "release"]
DOTTED = re.compile(rf"torch_rgmp\.({'|'.join(PACKAGES)})([.:]\w+)*")


def imports(source, package):
    """The dotted paths inside torch_rgmp that `source` names, wherever and however it does."""
    nodes = list(ast.walk(ast.parse(source)))
    found = set()
    roots = {"torch_rgmp"}
    for node in nodes:
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
            roots |= {a.asname for a in node.names if a.name == "torch_rgmp" and a.asname}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            found |= {f"{module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Constant) and DOTTED.fullmatch(str(node.value)):
            found.add(str(node.value).replace(":", "."))  # for `resolve_name` and its like
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            name = getattr(node.args[0], "value", None)
            if isinstance(name, str):
                found.add(resolve_name(name, package))
        elif isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", ast.unparse(node)):
            first, _, rest = ast.unparse(node).partition(".")
            if first in roots:
                found.add(f"torch_rgmp.{rest}")
    return {path for path in found if path.startswith("torch_rgmp.")}


def place_of(path):
    """The entry of `ORDER` that a dotted path lies in, and the rest of the path."""
    _, first, *rest = path.split(".")
    first = torch_rgmp._HOMES.get(first, first)
    if rest and f"{first}.{rest[0]}" in ORDER:
        return f"{first}.{rest[0]}", rest[1:]
    return first, rest


def faults(source, package):
    """What is wrong with the imports of a file in `package`, such as "torch_rgmp.ops.cpu"."""
    home, _ = place_of(package)
    allowed = ORDER[: ORDER.index(home)]
    if home in WITHOUT_OPS:
        allowed.remove("ops")
    found = []
    for path in sorted(imports(source, package) - {"torch_rgmp.__version__"}):
        target, rest = place_of(path)
        if target == home:
            continue
        if target not in allowed:
            found.append(f"{path} is not before {home}")
        elif any(re.match("_[^_]", part) for part in rest):
            found.append(f"{path} is private to {target}")
    return found


def folders_with_code(root):
    inner = [file.relative_to(root) for file in root.rglob("*.py")]
    return sorted({file.parts[0] for file in inner if len(file.parts) > 1})


def test_every_package_has_a_place_and_nothing_is_loose():
    assert folders_with_code(SOURCE) == sorted(PACKAGES)
    assert [file.name for file in SOURCE.glob("*.py")] == ["__init__.py"]


def test_the_tests_folders_mirror_the_packages():
    assert folders_with_code(ROOT / "tests") == sorted(PACKAGES + ACROSS)
    for package in PACKAGES:
        inner = folders_with_code(ROOT / "tests" / package)
        assert set(inner) <= set(folders_with_code(SOURCE / package))


def test_the_manual_lists_them_in_this_order():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    listed = re.findall(r"^\|[^|]*\| `([\w/]+)` \|", page.partition("\n## ")[0], re.M)
    assert [name.replace("/", ".") for name in listed] == ORDER


def test_imports_run_one_way_and_take_nothing_private():
    found = {}
    for file in SOURCE.glob("*/**/*.py"):
        package = ".".join(file.parent.relative_to(ROOT).parts)
        wrong = faults(file.read_text("utf-8"), package)
        if wrong:
            found[file.relative_to(SOURCE).as_posix()] = wrong
    assert found == EXCEPTIONS


def test_the_layer_loads_nothing_of_the_other_wings():
    program = """
import sys
from torch_rgmp import RGMPConv, graph, metrics, nn, training
print(*{name.split(".")[1] for name in sys.modules if name.startswith("torch_rgmp.")})
"""
    assert set(python("-c", program).stdout.split()) == {"_utils", *LAYER}


@pytest.mark.parametrize(
    "source",
    [
        "import torch_rgmp.cli",
        "import os, torch_rgmp.cli.fit as command",
        "from torch_rgmp import cli",
        "from torch_rgmp import (\n    graph,\n    RGMPClassifier,\n)",
        "from torch_rgmp import *",
        "from .. import cli",
        "from ..cli.fit import run",
        "def late():\n    from torch_rgmp.cli import main",
        "import torch_rgmp as rgmp\nrgmp.cli.main()",
        "importlib.import_module('torch_rgmp.cli')",
        "import_module('..cli', __package__)",
        "from torch_rgmp.renamed import anything",
        "from torch_rgmp.graph._select import anything",
        "from torch_rgmp.graph import _select",
        "from ..graph.phi import _helper",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert faults(source, "torch_rgmp.nn")


@pytest.mark.parametrize(
    "source",
    [
        "from torch_rgmp.estimators import RGMPClassifier",
        "from torch_rgmp.estimators import storage",
        "from torch_rgmp.estimators.recipes import RECIPES",
        "from torch_rgmp.estimators.jobs._job import Job",
    ],
)
def test_the_order_holds_inside_a_package_too(source):
    assert faults(source, "torch_rgmp.estimators.experts")
