"""Other tools' files go through `fit`, `evaluate` and `predict` as they are."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torch_rgmp import load

TEXTS = ["my parcel is late again", "I have lost my card", "no card and no parcel"] * 8
TAGS = [["post"], ["bank"], ["bank", "post"]] * 8
ROWS = list(zip(TAGS, TEXTS, strict=True))


@pytest.fixture
def scores(rgmp):
    def run(*args):
        result = rgmp("evaluate", "m.safetensors", *args, "--json")
        assert result.status == 0, result.err
        found = json.loads(result.out)
        return found["rows"], {row["label"]: row["support"] for row in found["per_label"]}

    return run


@pytest.fixture
def tagged(rgmp):
    def run(name, content, *args):
        Path(name).write_text(content)
        result = rgmp("predict", "m.safetensors", name, "-o", "out.jsonl", "-q", *args)
        assert result == (0, "", "")
        return pd.read_json("out.jsonl", lines=True, dtype=False).drop(columns="tags")

    return run


def test_fasttext_and_then_a_text_on_each_line(fit, scores, tagged):
    lines = [" ".join([*(f"__label__{t}" for t in own), x]) for own, x in ROWS]
    Path("a.train").write_text("\n".join([*lines, "__label__rare once"]))
    result = fit("--min-count", 2, data="a.train", labels=())
    assert "left out 1 of 3 labels" in result.err
    assert load("m.safetensors").label_names_ == ["bank", "post"]
    assert scores("a.train") == (25, {"bank": 16, "post": 16, "rare": 1})
    new = tagged("new.txt", "one, two\n\nthree\n", "--keep", "text", "--no-confidences")
    assert new.values.tolist() == [[1, "one, two"], [3, "three"]]


def test_json_arrays_in_several_files_with_notes_that_new_rows_lack(fit, scores, tagged):
    for name in "ab":
        rows = [{"text": x, "tags": own, "notes": {name: 1}} for own, x in ROWS]
        Path(f"{name}.json").write_text(json.dumps([*rows, {"text": "thank you"}], indent=2))
    for choice in (["--columns", "text"], ["--type", "notes.*=ignore"]):
        assert fit(*choice, data="?.json", labels=("--labels", "tags")).status == 0
        assert scores("a.json", "b.json") == (50, {"bank": 32, "post": 32})
        assert tagged("new.jsonl", '{"text": "my card"}\n')["row"].tolist() == [1]


def test_no_header_and_numbered_tags(fit, scores, tagged):
    numbers = ["1", "0", "0,1"] * 8
    pd.DataFrame([TEXTS, numbers]).T.to_csv("a.tsv", sep="\t", header=False, index=False)
    Path("names.txt").write_text("bank\npost\n")
    assert "--header-row 0" in fit(data="a.tsv", labels=("--labels", 2)).error
    args = ["--header-row", 0, "--tag-names", "names.txt"]
    assert fit(*args, data="a.tsv", labels=("--labels", 2)).status == 0
    Path("names.txt").unlink()
    assert scores("a.tsv") == (24, {"bank": 16, "post": 16})
    assert tagged("new.tsv", "my card\na parcel\n")["row"].tolist() == [1, 2]


def test_one_column_of_texts(fit, tagged):
    pd.DataFrame({"text": TEXTS, "tags": TAGS}).to_csv("a.csv", index=False)
    assert fit(data="a.csv", labels=("--labels", "tags")).status == 0
    new = tagged("new.csv", "text\nhello, world\nsecond, row\n", "--keep", "text")
    assert new["text"].tolist() == ["hello, world", "second, row"]
    assert tagged("new.csv", "text\nfirst\n\nthird\n")["row"].tolist() == [1, 3]


def test_a_range_of_label_columns_is_remembered_by_name(fit, scores):
    table = pd.DataFrame({"text": TEXTS, "anger": 1, "joy": [0, 1] * 12, "trust": 0, "n": 3})
    table.to_csv("a.csv", index=False)
    table[["anger", "n", "text", "trust", "joy"]].to_csv("b.csv", index=False)
    assert fit(data="a.csv", labels=("--labels", "anger:trust")).status == 0
    assert scores("b.csv") == (24, {"anger": 24, "joy": 12, "trust": 0})


def test_the_hierarchy_of_an_arff_file_reaches_the_model(fit, scores):
    header = "@relation r\n@attribute x numeric\n@attribute class hierarchical a,a/b,c\n@data\n"
    Path("a.arff").write_text(header + "1,a/b\n2,c\n3,a@c\n" * 8)
    assert fit("--coherent", data="a.arff", labels=()).status == 0
    clf = load("m.safetensors")
    assert clf.coherent and "hierarchy" in clf.graph_.relation_names
    assert clf.predict_proba(np.ones((1, 1)), known=[["a/b"]])[0, 0] == 1
    assert scores("a.arff") == (24, {"a": 16, "a/b": 8, "c": 16})
