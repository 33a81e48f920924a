"""A model reads later files as it read its training file, in every format."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torch_rgmp import load

X = np.random.default_rng(0).normal(size=(30, 3)).round(2)
Y = (X[:, :2] > 0).astype(int)
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(tag_x=Y[:, 0], tag_y=Y[:, 1])


def arff(frame, relation="r"):
    kinds = [f"@attribute {name} {'{0,1}' if 'tag' in name else 'numeric'}" for name in frame]
    rows = frame.to_csv(header=False, index=False)
    return "\n".join([f"@relation '{relation}'", *kinds, "@data", rows])


@pytest.fixture
def check(rgmp):
    def run(*paths):
        clf = load("m.safetensors")
        for path in paths:
            result = rgmp("predict", "m.safetensors", path, "--probabilities")
            assert result.status == 0, result.err
            found = np.loadtxt(result.out.splitlines()[1:], delimiter=",")[:, 1:]
            np.testing.assert_allclose(found, clf.predict_proba(X), rtol=1e-4)
        scores = json.loads(rgmp("evaluate", "m.safetensors", paths[0], "--json").out)
        assert scores["log_loss"] == pytest.approx(clf.evaluate(X, Y)["log_loss"], rel=1e-4)

    return run


@pytest.mark.parametrize("labels", ["tag_*", "tag_x, tag_y"])
@pytest.mark.parametrize("trained_on", ["a.csv", "a.arff"])
def test_label_columns(fit, check, labels, trained_on):
    TABLE.to_csv("a.csv", index=False)
    TABLE.iloc[:, ::-1].to_csv("reversed.csv", index=False, sep=";", decimal=",")
    Path("a.arff").write_text(arff(TABLE))
    Path("bare.arff").write_text(arff(TABLE[["c", "a", "b"]]))
    assert fit(data=trained_on, labels=("--labels", labels)).status == 0
    check("reversed.csv", "a.arff", "bare.arff")


def test_mulan_xml_need_not_travel_with_the_model(fit, check, rgmp):
    Path("a.arff").write_text(arff(TABLE))
    Path("l.xml").write_text('<labels><label name="tag_y"/><label name="tag_x"/></labels>')
    assert fit(data="a.arff", labels=("--labels", "l.xml")).status == 0
    Path("l.xml").unlink()
    check("a.arff")
    Path("b.arff").write_text(arff(TABLE.drop(columns="b")))
    assert "lacks the columns 'b'" in rgmp("predict", "m.safetensors", "b.arff").error
    assert "only a table" in rgmp("predict", "m.safetensors", "a.arff", "--id", "a").error


def test_a_model_of_a_matrix_takes_truth_values_as_words(fit, rgmp):
    table = TABLE.assign(a=np.where(X[:, 0] > 0, "yes", "no"))
    Path("a.arff").write_text(arff(table).replace("a numeric", "a {no,yes}"))
    table.to_csv("a.csv", index=False)
    assert fit(data="a.arff", labels=("--labels", "tag_*")).status == 0
    results = [rgmp("predict", "m.safetensors", f, "--probabilities") for f in ("a.arff", "a.csv")]
    assert results[0].status == 0 and results[0] == results[1]


def test_meka_and_npz_declare_their_labels(fit, check):
    Path("a.arff").write_text(arff(TABLE, "r: -C -2"))
    np.savez("a.npz", X=X, y=Y)
    for path in ("a.arff", "a.npz"):
        assert fit(data=path, labels=()).status == 0
        check(path, "a.npz")


def test_libsvm_keeps_its_width_and_counts_new_labels(fit, check, rgmp):
    lines = [
        ",".join(map(str, np.flatnonzero(y))) + "".join(f" {j + 1}:{v}" for j, v in enumerate(x))
        for x, y in zip(X, Y, strict=True)
    ]
    Path("a.svm").write_text("\n".join(lines))
    assert fit("--one-based", data="a.svm", labels=()).status == 0
    check("a.svm")
    Path("b.svm").write_text("0,4 1:1\n0 2:1\n")
    scores = json.loads(rgmp("evaluate", "m.safetensors", "b.svm", "--json").out)
    assert scores["unseen_tags"] == ["4"]


def test_a_single_label_with_missing_cells(fit, rgmp):
    TABLE.assign(tag_x=TABLE["tag_x"].mask(np.arange(30) < 10)).to_csv("a.csv", index=False)
    assert fit(data="a.csv", labels=("--labels", "tag_x")).status == 0
    scores = json.loads(rgmp("evaluate", "m.safetensors", "a.csv", "--json").out)
    assert [row["support"] for row in scores["per_label"]] == [Y[10:, 0].sum()]


def test_codes_stay_text_where_a_later_file_has_only_numbers(fit, rgmp):
    table = pd.DataFrame({"code": ["1.10", "1.1", "x"] * 10, "tags": ["a", "b", "a;b"] * 10})
    table.to_csv("a.csv", index=False)
    table[:2].to_csv("b.csv", index=False)
    assert fit(data="a.csv", labels=("--labels", "tags")).status == 0
    lines = rgmp("predict", "m.safetensors", "b.csv", "--probabilities").out.splitlines()
    expected = load("m.safetensors").predict_proba(table[:2])
    np.testing.assert_allclose(np.loadtxt(lines[1:], delimiter=",")[:, 1:], expected, rtol=1e-5)
    assert not np.allclose(*expected)


def test_a_lone_row_is_read_as_its_training_file_was(fit, rgmp):
    rows = ["1.234\t01/02/55\t02134\tyes\ta", "900\t25/12/1948\t90210\tno\tb"]
    Path("a.tsv").write_text("\n".join(["x\tday\tzip\tok\ttags", *rows * 10]))
    Path("b.csv").write_text("x,day,zip,ok\n1.234,01/02/55,2134,TRUE\n")
    assert fit("--decimal", ",", data="a.tsv", labels=("--labels", "tags")).status == 0
    meant = pd.DataFrame({"x": [1234], "day": ["1955-02-01"], "zip": ["02134"], "ok": ["yes"]})
    clf = load("m.safetensors")
    assert clf.metadata_ == {}
    for path in ("a.tsv", "b.csv"):
        result = rgmp("predict", "m.safetensors", path, "--probabilities")
        found = np.loadtxt(result.out.splitlines()[1:2], delimiter=",")[1:]
        np.testing.assert_allclose(found, clf.predict_proba(meant)[0], rtol=1e-5)
        assert result.err == ""


def test_bad_cells_of_all_batches_get_one_warning_per_column(fit, rgmp):
    table = pd.DataFrame(
        {"day": "2024-01-15", "city": ["Oslo", "Bern"] * 6, "tags": ["a", "b"] * 6}
    )
    table.to_csv("a.csv", index=False)
    table.loc[[2, 9], "day"], table.loc[[1, 5, 11], "city"] = "TBD", ["Rome", "Riga", "Rome"]
    table.to_csv("b.csv", index=False)
    assert fit(data="a.csv", labels=("--labels", "tags")).status == 0
    result = rgmp("predict", "m.safetensors", "b.csv", "--batch-size", 4)
    assert result.status == 0 and result.out.count("\n") == 13
    day, city = result.err.splitlines()
    assert "'day', row 3: 'TBD'" in day and day.endswith("(1 such value in 2 rows)")
    assert "'city', row 2: 'Rome'" in city and city.endswith("(2 such values in 3 rows)")
