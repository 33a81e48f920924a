"""What the command refuses so that no file is lost, and no figure is of something else."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest
from safetensors.numpy import save_file


@pytest.mark.parametrize("source", ["week*.csv", "~/week2.csv", "soft.csv", "hard.csv", "s*.csv"])
def test_no_input_is_replaced_through_a_pattern_or_a_link(rgmp, frame, monkeypatch, source):
    monkeypatch.setenv("HOME", os.getcwd())
    for name in ("week1.csv", "week2.csv"):
        frame.to_csv(name, index=False)
    os.symlink("week2.csv", "soft.csv")
    os.link("week2.csv", "hard.csv")
    before = Path("week2.csv").read_bytes()
    assert "also uses it" in rgmp("graph", source, "--labels", "topics", "-o", "week2.csv").error
    assert Path("week2.csv").read_bytes() == before


@pytest.mark.parametrize("command", ["fit", "refine"])
@pytest.mark.parametrize("name", ["notes.csv", "weights.safetensors"])
def test_a_model_replaces_nothing_but_a_model(rgmp, folder, frame, command, name):
    frame.to_csv("notes.csv")
    save_file({"size": frame["size"].to_numpy()}, "weights.safetensors")
    before = Path(name).read_bytes()
    error = rgmp(command, folder / "small.csv", "--labels", "topics", "-o", name).error
    assert "is not a model" in error and "extension .safetensors" in error
    assert Path(name).read_bytes() == before


def test_a_model_replaces_a_model_or_an_empty_file(fit):
    Path("m.safetensors").touch()
    assert fit().status == 0
    assert fit().status == 0


@pytest.mark.parametrize(
    ("tags", "problem"), [("", "holds no tags"), ("7", "none of the tags '7'")]
)
def test_rows_without_the_models_tags_score_nothing(rgmp, fit, model, frame, tags, problem):
    frame.assign(topics=tags).to_csv("a.csv", index=False)
    assert problem in rgmp("evaluate", model, "a.csv", "--json").error
    assert problem in fit("--validation", "a.csv").error


def test_a_model_remembers_what_settled_its_rows(rgmp, fit, frame):
    tagged = frame[frame["topics"] != ""]
    long = tagged.assign(topics=tagged["topics"].str.split(";")).explode("topics")
    to_do = frame[:20].assign(text="not yet read", topics="")
    pd.concat([long, to_do]).to_csv("a.csv", index=False)
    assert "--untagged-rows 'skip'" in fit(data="a.csv").error
    assert "--repeated-rows 'merge'" in fit("--untagged-rows", "skip", data="a.csv").error
    assert fit("--untagged-rows", "skip", "--repeated-rows", "merge", data="a.csv").status == 0

    scores = json.loads(rgmp("evaluate", "m.safetensors", "a.csv", "--json").out)
    assert scores["rows"] == len(tagged)
    answers = rgmp("predict", "m.safetensors", "a.csv", "--known", "topics").out
    assert len(answers.splitlines()) == 1 + len(long) + len(to_do)


def test_a_model_remembers_what_an_empty_label_means(rgmp, fit, frame):
    marks = {"a": [1, None] * 20, "b": [0, *[1, None, None] * 13]}
    frame.drop(columns="topics").assign(**marks).to_csv("a.csv", index=False)
    labels = ("--labels", "a,b")
    assert "--empty-labels 'absent'" in fit(data="a.csv", labels=labels).error
    assert fit("--empty-labels", "absent", data="a.csv", labels=labels).status == 0
    assert rgmp("evaluate", "m.safetensors", "a.csv").status == 0


def test_declared_relations_are_obeyed_unless_that_is_turned_off(fit, rgmp, folder):
    def tags(*options):
        assert fit("--exclusions", "apart.csv", "--store-rows", *options).status == 0
        out = rgmp("predict", "m.safetensors", folder / "test.csv").out
        return [set(line.partition(",")[2].split(";")) for line in out.splitlines()]

    Path("apart.csv").write_text("Corn,grain\n")
    assert any({"corn", "grain"} <= row for row in tags("--no-respect-relations"))
    assert not any({"corn", "grain"} <= row for row in tags())


def test_a_file_of_which_the_model_knows_nothing_is_refused(fit, rgmp, frame):
    assert fit("--columns", "text").status == 0
    foreign = frame.assign(text="ничего знакомого")
    foreign.to_csv("a.csv", index=False)
    assert (
        "a.csv: none of the 40 rows has a word" in rgmp("predict", "m.safetensors", "a.csv").error
    )
    assert "none of the 40 rows" in fit("--columns", "text", "--validation", "a.csv").error
    pd.concat([frame, frame, foreign[:3]]).to_csv("a.csv", index=False)
    assert rgmp("predict", "m.safetensors", "a.csv", "--batch-size", 40).status == 0


def test_a_matrix_of_which_the_model_knows_nothing_is_refused(fit, rgmp):
    Path("a.svm").write_text("0 1:1\n1 2:1\n" * 10)
    Path("b.svm").write_text("0 7:1\n1 8:1\n")
    assert fit(data="a.svm", labels=()).status == 0
    assert "all its features are past" in rgmp("predict", "m.safetensors", "b.svm").error
