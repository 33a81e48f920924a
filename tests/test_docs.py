"""The code in the README and the manual runs."""

import re
import shlex

import pytest

from tests.support import ROOT
from torch_rgmp.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


RUNNABLE = [page for page in PAGES if page.name != "data.md" and blocks(page, "python")]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_python_blocks(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), {})


@pytest.mark.parametrize("page", ["README.md", "docs/index.md"])
def test_commands(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        f"wheat harvest report {i},wheat|grain\ncrude oil output {i},crude\n" for i in range(20)
    ]
    for name in ("train", "test", "new"):
        (tmp_path / f"{name}.csv").write_text("text,topics\n" + "".join(rows))
    lines = [line for block in blocks(ROOT / page, "sh") for line in block.splitlines()]
    for line in lines:
        if line.startswith("rgmp "):
            assert not main(shlex.split(line, comments=True)[1:])
    assert (tmp_path / "tags.csv").read_text().count("crude") == 20
