import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from torch_rgmp import load
from torch_rgmp.features import FileLayout
from torch_rgmp.io import parse_tags


def test_json_holds_the_estimators_scores(rgmp, model, folder, frame):
    result = rgmp("evaluate", model, folder / "test.csv", "--json")
    scores, expected = json.loads(result.out), load(model).evaluate(frame, parse_tags(frame.topics))
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert scores["example_f1"] > 0.8
    assert (scores["rows"], scores["unseen_tags"], result.err) == (40, [], "")
    support = {row["label"]: row["support"] for row in scores["per_label"]}
    assert support["oil"] == frame["topics"].str.contains("oil").sum() and len(support) == 6


def test_the_tables(rgmp, model, folder):
    printed = rgmp("evaluate", model, folder / "test.csv", "-o", "labels.csv").out
    for part in ("example_f1", "precision_at_5", "log_loss", "recall", "café"):
        assert part in printed
    table = pd.read_csv("labels.csv")
    assert "'=SUM(A1)" in table["label"].tolist() and table["support"].is_monotonic_decreasing


def test_unseen_tags_are_missed_but_letter_case_is_not_new(rgmp, model, folder, frame):
    frame.assign(topics=frame["topics"].str.upper() + ";zinc").to_csv("a.csv", index=False)
    before = json.loads(rgmp("evaluate", model, folder / "test.csv", "--json").out)
    result = rgmp("evaluate", model, "a.csv", "--json")
    after = json.loads(result.out)
    assert after["unseen_tags"] == ["zinc"] and "count as missed: 'zinc'" in result.err
    assert after["subset_accuracy"] == 0 < before["subset_accuracy"]
    zinc = {"label": "zinc", "support": 40, "predicted": 0, "precision": 0, "recall": 0, "f1": 0}
    assert after["per_label"] == [zinc, *before["per_label"]]


def test_labels_under_another_name(rgmp, model, folder, frame):
    frame.rename(columns={"topics": "truth"}).to_csv("a.csv", index=False)
    assert "--labels asks for 'topics'" in rgmp("evaluate", model, "a.csv").error
    expected = rgmp("evaluate", model, folder / "test.csv")
    assert rgmp("evaluate", model, "a.csv", "--labels", "truth") == expected


def test_a_model_saved_from_python_needs_labels(rgmp, model, folder):
    clf = load(model)
    clf.features_ = replace(clf.features_, file=FileLayout())
    clf.save("m")
    assert "--labels" in rgmp("evaluate", "m", folder / "test.csv").error
    expected = rgmp("evaluate", model, folder / "test.csv")
    assert rgmp("evaluate", "m", folder / "test.csv", "--labels", "topics") == expected


def test_an_unwritable_table_is_refused_first(rgmp):
    Path("out.csv").mkdir()
    assert "it is a folder" in rgmp("evaluate", "absent", "absent.csv", "-o", "out.csv").error


def test_precision_against_coverage_and_the_ranking_metrics(rgmp, model, folder, frame):
    printed = rgmp("evaluate", model, folder / "test.csv").out
    for part in ("min_precision", "coverage", "roc_auc", "average_precision", "ndcg_at_3"):
        assert part in printed
    assert "recall_at_5" in printed
    found = json.loads(rgmp("evaluate", model, folder / "test.csv", "--json", "--per-label").out)
    expected = load(model).precision_coverage(frame, parse_tags(frame.topics), per_label=True)
    table = pd.DataFrame(found["precision_coverage"], dtype=float).set_index("min_precision")
    pd.testing.assert_frame_equal(table, expected)


def test_the_worst_rows_and_the_confused_tags(rgmp, model, frame):
    frame["topics"] = list(map(";".join, load(model).predict_tags(frame)))
    oil = frame.index[frame["topics"].str.contains("oil")]
    frame.loc[oil, "topics"] = frame["topics"].str.replace("oil", "zinc")
    frame.loc[7, "topics"] = "lead"
    frame[:20].to_csv("a.csv", index=False)
    frame[20:].to_csv("b.csv", index=False)
    args = ["evaluate", model, "a.csv", "b.csv", "--worst", 40, "--confused", 1]
    found = json.loads(rgmp(*args, "--json", "--mistakes", "m.xlsx").out)
    assert {row["id"] for row in found["worst"]} == set(frame["id"][[7, *oil]])
    assert [row["f1"] for row in found["worst"]] == sorted(row["f1"] for row in found["worst"])
    assert [(row["missed"], row["given"]) for row in found["confused"]] == [("zinc", "oil")]
    sheet = pd.read_excel("m.xlsx", dtype=str)
    assert list(sheet) == ["id", "text", "f1", "missed", "wrong", "right"]
    assert sheet["id"].tolist() == [row["id"] for row in found["worst"]]
    assert frame["text"][7] in rgmp(*args).out
    assert "needs --worst" in rgmp("evaluate", model, "a.csv", "--keep", "text").error
