"""The code, commands and example scripts in a release's user docs still run."""

import json
import runpy
import shlex

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT
from torch_rgmp import RGMPClassifier
from torch_rgmp.cli import main
from torch_rgmp.datasets import Benchmark, Split

STORED = ROOT / "tests" / "release" / "stored"
TEXT_ENCODER = STORED / "0.2.0" / "text-encoder"
HUB_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def recorded(kind):
    """Each distinct Python block or command of all releases, and where it first stood."""
    found = {}
    for file in sorted(STORED.glob("*/pages.json")):
        for page, contents in json.loads(file.read_text()).items():
            for number, code in enumerate(contents[kind], 1):
                found.setdefault(code, f"{file.parent.name}/{page}/{number}")
    return found


def changed_blocks():
    """The blocks that `tests/test_docs.py` does not run as part of today's manual."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    run_today = "".join(page.read_text("utf-8") for page in pages if page.name != "data.md")
    blocks = recorded("python").items()
    return [pytest.param(code, id=place) for code, place in blocks if code not in run_today]


def changed_scripts():
    """The example scripts that differ from today's, which have tests of their own."""
    seen = {file.read_text("utf-8") for file in ROOT.glob("examples/*.py")}
    scripts = []
    for file in sorted(STORED.glob("*/examples/*.py")):
        if file.read_text("utf-8") not in seen:
            seen.add(file.read_text("utf-8"))
            scripts.append(pytest.param(file, id=f"{file.parents[1].name}/{file.name}"))
    return scripts


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Forty tagged rows, in the working folder under each name that the manuals use."""
    monkeypatch.chdir(tmp_path)
    is_grain = np.arange(40) % 2 == 0
    subjects = np.where(is_grain, "wheat harvest", "crude oil")
    table = pd.DataFrame(
        {
            "text": [f"{subject} report {row}" for row, subject in enumerate(subjects)],
            "zip": np.where(np.arange(40) % 3, "01067", "80331"),
            "notes": np.where(np.arange(40) % 5, "seen", "new"),
            "topics": np.where(is_grain, "grain|wheat", "crude"),
        }
    )
    for name in ("train", "test", "new"):
        table.to_csv(f"{name}.csv", index=False)
    intents = table.assign(intents=table["topics"].str.split("|"))
    intents[:20].to_json("fold0.json", orient="records")
    intents[20:].to_json("fold1.json", orient="records")

    true = table["topics"].str.get_dummies("|")
    scores = true + np.random.default_rng(0).normal(size=true.shape)
    scores.assign(topics=table["topics"]).to_csv("held-out-scores.csv", index=False)
    scores.to_csv("new-scores.csv", index=False)
    return table


@pytest.mark.parametrize("code", changed_blocks())
def test_python_blocks(code, table, request):
    if "load_dataset(" in code:
        request.getfixturevalue("real_data")
    names = {}
    if code.startswith("new = read("):  # it goes on from a fitted classifier
        exec("from torch_rgmp.io import read", names)
        names["clf"] = RGMPClassifier(max_epochs=1, verbose=False)
        names["clf"].fit(table[["text", "zip"]], table["topics"].str.split("|"))
    exec(code, names)


def test_commands(table, tmp_path):
    for line in recorded("commands"):
        if HUB_ENCODER in line:
            continue
        arguments = shlex.split(line)[1:]
        assert not main(arguments), line
        if "-o" in arguments:
            assert (tmp_path / arguments[arguments.index("-o") + 1]).stat().st_size, line


def test_the_command_with_a_text_encoder(table, tmp_path):
    pytest.importorskip("transformers")
    table.rename(columns={"topics": "tags"}).to_csv("train.csv", index=False)
    (line,) = [line for line in recorded("commands") if HUB_ENCODER in line]
    assert not main(shlex.split(line.replace(HUB_ENCODER, shlex.quote(str(TEXT_ENCODER))))[1:])
    assert (tmp_path / "model.safetensors").is_file()


def quick_arguments(name, table, folder):
    """What to give an example's `main`, so that it takes seconds and downloads nothing."""
    one_epoch = ["--max-epochs", "1"]
    if name == "custom_loop":
        return []
    if name == "bookmarks":
        return [["--synthetic", "--rows", "40", *one_epoch]]
    if name == "text":
        pytest.importorskip("transformers")
        table[["text", "topics"]].to_csv("news.csv", index=False)
        return [["news.csv", "news.csv", "--model", str(TEXT_ENCODER), *one_epoch]]
    if name == "explain":
        X = np.random.default_rng(0).random((60, 5))
        rows = Split(X, (X > 0.5).astype(np.float32))
        data = Benchmark("tiny", rows, rows, rows, rows, list("abcde"), list("vwxyz"))
        return [["--row", "0", *one_epoch], data]
    if name == "sider":
        pytest.importorskip("rdkit")
        molecules = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (40, 27)))
        molecules.insert(0, "smiles", ["C" * (1 + i % 7) + "NO"[i % 2] for i in range(40)])
        (folder / "sider" / "raw").mkdir(parents=True)
        molecules.to_csv(folder / "sider" / "raw" / "sider.csv", index=False)
        return [["--root", str(folder), *one_epoch]]
    return [one_epoch]


@pytest.mark.parametrize("script", changed_scripts())
def test_example_scripts(script, table, tmp_path, capsys):
    arguments = quick_arguments(script.stem, table, tmp_path)  # first, since it may skip
    runpy.run_path(str(script))["main"](*arguments)
    printed = capsys.readouterr().out
    assert "f1" in printed.lower() or "without the" in printed
