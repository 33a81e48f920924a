import re
import runpy

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT


@pytest.fixture
def run(capsys):
    def run_example(name, *args):
        main = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]
        main(*[list(map(str, args))] * bool(args))
        return capsys.readouterr().out

    return run_example


def figure(name, text):
    return float(re.search(rf"{name}:? +([\d.]+)", text)[1])


def test_yeast(run):
    out = run("yeast", "--max-epochs", 3)
    published, paper, default = map(float, re.search("example_f1(.*)", out)[1].split())
    assert published == 0.655
    assert paper > 0.58
    assert default > 0.62


def test_custom_loop(run):
    assert figure("example-F1", run("custom_loop")) > 0.55


def test_gated_edges(run):
    out = run("gated_edges", "--seeds", 1, "--max-epochs", 8)
    assert figure("fixed graph", out) > 0.5
    assert figure("gated edges", out) > 0.5


def test_bookmarks_synthetic_says_so(run):
    out = run("bookmarks", "--synthetic", "--rows", 40, "--max-epochs", 1)
    assert "SYNTHETIC" in out
    assert "paper" not in out


@pytest.mark.filterwarnings("ignore:.*(checksum|differs)")
def test_bookmarks_on_a_small_file_of_the_real_format(run, tmp_path, monkeypatch):
    (folder := tmp_path / "bookmarks").mkdir()
    tags, rng = ["TAG_music", "TAG_radio", "TAG_video"], np.random.default_rng(0)
    names = [*(f"word{i}" for i in range(8)), *tags]
    rows = [np.flatnonzero(rng.random(11) < 0.4) for _ in range(60)]
    lines = ["@relation bookmarks", *(f"@attribute {name} {{0,1}}" for name in names), "@data"]
    lines += ["{" + ",".join(f"{i} 1" for i in row) + "}" for row in rows]
    (folder / "bookmarks.arff").write_text("\n".join(lines))
    labels = "".join(f'<label name="{tag}"/>' for tag in tags)
    (folder / "bookmarks.xml").write_text(f"<labels>{labels}</labels>")
    monkeypatch.setenv("TORCH_RGMP_DATA", str(tmp_path))
    out = run("bookmarks", "--max-epochs", 1)
    assert re.search(r"example_f1 +[\d.]+ +0\.397", out)
    assert re.search("predicted: TAG_", out)


def test_sider(run, tmp_path):
    pytest.importorskip("rdkit", reason="needs rdkit")
    (raw := tmp_path / "sider" / "raw").mkdir(parents=True)
    table = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (40, 27)))
    table.insert(0, "smiles", ["C" * (1 + i % 7) + "NO"[i % 2] for i in range(40)])
    table.to_csv(raw / "sider.csv", index=False)
    out = run("sider", "--root", tmp_path, "--max-epochs", 1)
    assert 0 < figure("without the LDM", out) < 1
    assert 0 < figure("with the LDM", out) < 1


@pytest.mark.parametrize("options", [[], ["--fine-tune"]])
def test_text(run, tmp_path, options):
    transformers = pytest.importorskip("transformers", reason="needs transformers")
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "wheat", "oil", "prices"]
    (tmp_path / "vocab.txt").write_text("\n".join(vocabulary))
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=8, num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path)
    path = tmp_path / "news.csv"
    path.write_text("text,topics\n" + "wheat prices,grain|wheat\noil,crude\n" * 100)
    out = run("text", path, path, "--model", tmp_path, "--max-epochs", 8, *options)
    assert figure("example_f1", out) > (0.3 if options else 0.9)
    assert "without the graph" in out
