"""Fitting again with corrections and changed tags, and testing the result against the old model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.conftest import news
from torch_rgmp import load
from torch_rgmp.io import write_table

CHANGES = ["--rename-tag", "corn=grain", "--rename-tag", "oil=crude", "--drop-tag", "ship"]


def test_fit_says_how_many_rows_it_replaced(fit, frame):
    frame.to_csv("all.csv", index=False)
    frame[:7].assign(topics="zinc").to_csv("fixes.csv", index=False)
    said = fit(data="*.csv").err
    assert "40 rows" in said and "rows replaced by a later file's with the same id: 7" in said
    assert "zinc" in load("m.safetensors").label_names_


def test_a_new_tag_needs_the_option_which_the_model_remembers(fit, rgmp, frame):
    news(100, 5).to_csv("a.csv", index=False)
    frame.assign(topics=frame["topics"] + [";zinc", ""] * 20).to_csv("b.csv", index=False)
    assert "set --tags-not-in-file 'unknown'" in fit(data="?.csv").error
    said = fit("--tags-not-in-file", "unknown", data="?.csv").err
    assert "some labels are not known: 100 ('zinc')" in said
    scores = json.loads(rgmp("evaluate", "m.safetensors", "a.csv", "b.csv", "--json").out)
    (zinc,) = [row for row in scores["per_label"] if row["label"] == "zinc"]
    assert zinc["support"] == 20 and zinc["predicted"] <= 40


def test_changed_tags_are_remembered(fit, rgmp, folder, frame):
    test = folder / "test.csv"
    Path("apart.csv").write_text("corn,oil\nship,oil\n")
    assert fit(*CHANGES, "--validation", test, "--exclusions", "apart.csv").status == 0
    assert load("m.safetensors").label_names_ == ["=SUM(A1)", "café", "crude", "grain"]
    result = rgmp("evaluate", "m.safetensors", test, "--json")
    scores = json.loads(result.out)
    support = {row["label"]: row["support"] for row in scores["per_label"]}
    assert (scores["unseen_tags"], scores["rows"], result.err) == ([], 40, "")
    assert support["crude"] == frame["topics"].str.contains("oil").sum()

    frame.assign(topics=frame["topics"].str.replace("oil", "crude")).to_csv("a.csv", index=False)
    assert rgmp("evaluate", "m.safetensors", "a.csv", "--json") == result
    frame.assign(topics=frame["topics"].str.replace("oil", "petrol")).to_csv("a.csv", index=False)
    further = ["--rename-tag", "petrol=crude"]
    assert rgmp("evaluate", "m.safetensors", "a.csv", "--json", *further) == result

    tagged = rgmp("predict", "m.safetensors", test, "--known", "topics").out
    assert "ship" not in tagged and "oil" not in tagged and "crude" in tagged


def test_a_renaming_needs_two_names_and_one_result(fit):
    assert "expected OLD=NEW" in fit("--rename-tag", "corn").error
    assert "cannot be both" in fit("--rename-tag", "corn=a", "--rename-tag", "corn=b").error
    assert "--drop-tag names 'cron'" in fit("--drop-tag", "cron").error


@pytest.mark.parametrize("ids", ["distinct", "repeated", "none"])
def test_the_sheet_of_an_audit_goes_back(rgmp, fit, ids):
    table = news(120, 1)
    forgotten = table.index[table["topics"].str.contains("corn")][:3]
    expected = table["topics"].str.contains("grain").sum()
    table.loc[forgotten, "topics"] = table["topics"][forgotten].str.replace(";grain", "")
    if ids == "repeated":
        table.loc[0, "id"] = table["id"][forgotten[-1]]
    table.drop(columns=["id"] if ids == "none" else []).to_csv("a.csv", index=False)
    assert not rgmp(
        "audit", "a.csv", "--labels", "topics", "--max-epochs", 6, "-o", "s.xlsx"
    ).status

    sheet = pd.read_excel("s.xlsx")  # which takes the ids for numbers, as a spreadsheet may
    is_right = sheet["text"].isin(table["text"][forgotten]) & (sheet["label"] == "grain")
    sheet["accept"] = np.where(is_right, "x", None)
    write_table("s.xlsx", sheet[::-1])
    assert "accepted in the audit: 3" in fit("--corrections", "s.xlsx", data="a.csv").err
    found = rgmp("evaluate", "m.safetensors", "a.csv", "--corrections", "s.xlsx", "--json")
    support = {row["label"]: row["support"] for row in json.loads(found.out)["per_label"]}
    assert support["grain"] == expected
    again = ["a.csv", "--labels", "topics", "--corrections", "s.xlsx", "-o", "s.xlsx"]
    assert "also uses it" in rgmp("audit", *again).error


def test_against_an_earlier_model(fit, rgmp, model, folder):
    test = folder / "test.csv"
    assert fit(*CHANGES, "--columns", "text").status == 0
    against = ["evaluate", "m.safetensors", test, "--against", model]
    result = json.loads(rgmp(*against, "--json", "-o", "tags.csv").out)
    alone = json.loads(rgmp("evaluate", "m.safetensors", test, "--json").out)
    assert result["scores"]["new"]["micro_f1"]["value"] == pytest.approx(alone["micro_f1"])
    assert result["scores"]["old"]["micro_f1"]["value"] > 0.8
    assert result["gains"]["new_minus_old"]["micro_f1"]["high"] < 0
    assert (result["only_new"], result["only_old"], result["gained"]) == ([], [], [])
    assert result["lost"][0]["label"] == pd.read_csv("tags.csv")["label"].iloc[-1].lstrip("'")
    printed = rgmp(*against).out
    assert "lost most" in printed and printed.endswith(f"{result['verdict']}\n")
    assert "does not go with --against" in rgmp(*against, "--worst", 3).error

    backwards = rgmp("evaluate", model, test, "--against", "m.safetensors").out
    assert "Only the new model knows 'corn', 'oil', 'ship'." in backwards
    assert "Only the old model knows 'crude'." in backwards


def test_the_whole_round_on_banking(rgmp, real_data):
    """Fit, audit, correct, add a tag, fit again, and compare, beside a fit on one clean file."""

    def folds(numbers):
        files = [real_data / "banking" / f"fold{number}.json" for number in numbers]
        rows = [row for file in files for row in json.loads(file.read_text("utf-8"))]
        tags = [set(row.get("intents", ())) for row in rows]
        return pd.DataFrame({"text": [row["text"] for row in rows], "intents": tags})

    def save(table, name):
        cells = [";".join(sorted(tags)) for tags in table["intents"]]
        table.assign(intents=cells).to_csv(name, index_label="id")

    def run(*args):
        result = rgmp(*args)
        assert result.status == 0, result.err
        return result

    clean = folds(range(16))
    save(clean, "clean.csv")
    save(folds(range(16, 20)), "test.csv")
    # The old file was tagged before `pin` was in use. It lacks `refund` by a misunderstanding, and
    # one row in twenty has lost a tag by a slip.
    old = clean[:1200].copy()
    old["intents"] = [tags - {"pin"} for tags in old["intents"]]
    fixes = old[old["intents"].map({"refund"}.issubset)].copy()
    old["intents"] = [tags - {"refund"} for tags in old["intents"]]
    rng = np.random.default_rng(0)
    for row in rng.choice(old.index[old["intents"].map(len) > 1], 60, replace=False):
        old.at[row, "intents"] = old["intents"][row] - {rng.choice(sorted(old["intents"][row]))}
    save(old, "old.csv")
    save(fixes, "fixes.csv")
    save(clean[1200:], "new.csv")

    labels = ["--labels", "intents"]
    run("fit", "old.csv", *labels, "-o", "old.safetensors")
    run("audit", "old.csv", *labels, "-o", "suspects.csv")
    sheet = pd.read_csv("suspects.csv")
    is_true = [tag in clean["intents"][row] for row, tag in sheet[["id", "label"]].to_numpy()]
    sheet["accept"] = np.where((sheet["issue"] == "missing") == is_true, "x", "")
    sheet.to_csv("suspects.csv", index=False)

    again = ["fit", "old.csv", "fixes.csv", "new.csv", *labels, "--corrections", "suspects.csv"]
    again += ["-o", "new.safetensors"]
    assert "old.csv: no row has the tag 'pin'" in rgmp(*again).error
    assert f"same id: {len(fixes)}" in run(*again, "--tags-not-in-file", "unknown").err
    run("fit", "clean.csv", *labels, "-o", "clean.safetensors")

    evaluate = ["evaluate", "new.safetensors", "test.csv", "--json"]
    against_old = json.loads(run(*evaluate, "--against", "old.safetensors").out)
    against_clean = json.loads(run(*evaluate, "--against", "clean.safetensors").out)
    recall = {row["label"]: row["recall"] for row in json.loads(run(*evaluate).out)["per_label"]}
    assert against_old["only_new"] == ["pin", "refund"]
    assert against_old["gains"]["new_minus_old"]["micro_f1"]["low"] > 0
    for metric in ("example_f1", "micro_f1"):
        assert against_clean["gains"]["new_minus_old"][metric]["value"] > -0.01
    assert recall["pin"] >= 0.7 and recall["refund"] >= 0.7
