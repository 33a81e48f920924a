import json
from pathlib import Path

import pytest

from torch_rgmp import load
from torch_rgmp.cli import explain


def test_the_summary_of_a_row_in_a_later_batch(rgmp, model, folder, frame, monkeypatch):
    monkeypatch.setattr(explain, "_BATCH_ROWS", 16)
    result = rgmp("explain", model, folder / "test.csv", "--row", 17, "--top-k", 2, "--sources", 1)
    assert result.out == load(model).explain(frame[16:17], top_k=2).summary(1) + "\n"


def test_json_with_known_tags(rgmp, model, frame):
    frame.assign(seen="corn").to_csv("a.csv", index=False)
    found = json.loads(rgmp("explain", model, "a.csv", "--known", "seen", "--json").out)
    expected = load(model).explain(frame[:1], known=["corn"])
    assert [row["label"] for row in found["labels"]] == expected.labels.index.tolist()
    assert [row["effect"] for row in found["edges"]] == pytest.approx(list(expected.edges.effect))


def test_the_picture_marks_the_files_labels(rgmp, model, frame):
    frame.assign(topics="ship;zinc").to_csv("a.csv", index=False)
    assert rgmp("explain", model, "a.csv", "--plot", "e.svg", "--mark-true").status == 0
    picture = Path("e.svg").read_text("utf-8")
    assert "★ ship" in picture and "★ oil" not in picture


def test_mistakes(rgmp, model, folder):
    assert "only 40 rows" in rgmp("explain", model, folder / "test.csv", "--row", 41).error
    assert "needs --plot" in rgmp("explain", model, folder / "test.csv", "--mark-true").error


def test_the_row_and_its_words_are_shown(rgmp, model, folder, frame):
    args = ["explain", model, folder / "test.csv", "--row", 2, "--top-k", 1]
    found, printed = json.loads(rgmp(*args, "--json").out), rgmp(*args).out
    word = found["features"][0]["word"]
    assert found["cells"]["text"] == frame["text"][1] and word in frame["text"][1].split()
    assert frame["text"][1] in printed and f'for: "{word}"' in printed
