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


# A block of Python, and the output that the page shows for it, if any.
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\nThis prints:\n\n```text\n(.*?)```)?", re.DOTALL)
DECIMAL = re.compile(r"-?\d+\.\d+")


def check_output(printed, shown):
    """The same words, and nearly the same figures: training rounds in each processor's own way."""
    assert DECIMAL.sub("#", printed).split() == DECIMAL.sub("#", shown).split()
    printed_figures = [float(figure) for figure in DECIMAL.findall(printed)]
    shown_figures = [float(figure) for figure in DECIMAL.findall(shown)]
    assert printed_figures == pytest.approx(shown_figures, abs=0.02)


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_python_blocks(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for code, shown in EXAMPLE.findall(page.read_text(encoding="utf-8")):
        capsys.readouterr()
        exec(compile(code, page.name, "exec"), {})
        if shown:
            check_output(capsys.readouterr().out, shown)


def test_the_layers_page_shows_its_output():
    _, shown = EXAMPLE.search((ROOT / "docs" / "layer.md").read_text(encoding="utf-8")).groups()
    assert "test example-F1" in shown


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
