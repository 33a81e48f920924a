"""Each package imports only those before it, and nothing private to another."""

import ast
import re
from importlib.util import resolve_name

import pytest

import torch_rgmp
from tests.support import ROOT

SOURCE = ROOT / "torch_rgmp"
ORDER = [
    "ops",
    "metrics",
    "cells",
    "io",
    "features",
    "graph",
    "datasets",
    "nn",
    "training",
    "jobs",
    "decisions",
    "experts",
    "recipes",
    "explain",
    "estimators",
    "analysis",
    "cli",
]
# Reading a file, scoring and finding a graph must not wait for the kernels' compiler.
WITHOUT_OPS = {"metrics", "cells", "io", "graph"}
DOTTED = re.compile(rf"torch_rgmp\.({'|'.join(ORDER)})([.:]\w+)*")


def imports(source, package):
    """The dotted paths inside torch_rgmp that `source` names, wherever and however it does."""
    nodes, found, roots = list(ast.walk(ast.parse(source))), set(), {"torch_rgmp"}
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


def faults(source, package):
    """What is wrong with the imports of a file in `package`, such as "torch_rgmp.ops.cpu"."""
    own, found = [*package.split("."), None][1], []
    for path in sorted(imports(source, package)):
        _, target, *rest = path.split(".")
        target = torch_rgmp._HOMES.get(target, target)
        if target == own or target.startswith("_"):  # the root's private modules serve all
            continue
        allowed = ORDER[: ORDER.index(own)] if own else []
        if target not in allowed or (target == "ops" and own in WITHOUT_OPS):
            found.append(f"{path} is not above {own}")
        elif any(re.match("_[^_]", part) for part in rest):
            found.append(f"{path} is private to {target}")
    return found


def test_every_package_has_a_place():
    inner = [file.relative_to(SOURCE) for file in SOURCE.rglob("*.py")]
    assert sorted({file.parts[0] for file in inner if len(file.parts) > 1}) == sorted(ORDER)
    assert all(file.name.startswith("_") for file in SOURCE.glob("*.py"))


def test_the_manual_lists_them_in_this_order():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    assert re.findall(r"^\| `(\w+)` \|", page.partition("\n## ")[0], re.M) == ORDER


def test_imports_run_one_way_and_take_nothing_private():
    found = {
        str(file.relative_to(ROOT)): faults(
            file.read_text("utf-8"), ".".join(file.parent.relative_to(ROOT).parts)
        )
        for file in SOURCE.rglob("*.py")
        if file != SOURCE / "__init__.py"  # which offers the names of all, lazily
    }
    assert {file: own for file, own in found.items() if own} == {}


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
        "from torch_rgmp.features._scaler import Scaled",
        "from torch_rgmp.features import _scaler",
        "from ..graph.phi import _helper",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert faults(source, "torch_rgmp.nn")
