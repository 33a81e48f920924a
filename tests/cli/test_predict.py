import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torch_rgmp import RGMPClassifier, load


def rows(result):
    assert result.status == 0, result.err
    return list(csv.reader(io.StringIO(result.out)))


def split(cell):
    return cell.removeprefix("'").split(";") if cell else []


@pytest.fixture
def predict(rgmp, model, folder):
    return lambda *args, data=folder / "test.csv": rgmp("predict", model, data, *args)


@pytest.mark.parametrize("metric", [None, "hamming_accuracy"])
def test_tags_are_the_estimators_and_ids_are_carried(predict, model, frame, metric):
    header, *body = rows(predict(*(["--metric", metric] if metric else [])))
    assert header == ["id", "tags"]
    assert [row[0] for row in body] == frame["id"].tolist()
    assert [split(row[1]) for row in body] == load(model).predict_tags(frame, metric=metric)


def test_probabilities_and_top_k(predict, model, frame):
    clf = load(model)
    proba, names = clf.predict_proba(frame), np.array(clf.label_names_)
    header, *body = rows(predict("--probabilities"))
    assert header == ["id", "'=SUM(A1)", *names[1:]]
    np.testing.assert_allclose(np.array(body)[:, 1:].astype(float), proba, rtol=1e-5)

    best = names[np.argsort(-proba, axis=1)[:, :2]]
    assert [split(row[1]) for row in rows(predict("--top-k", 2))[1:]] == best.tolist()
    header, *body = rows(predict("--top-k", 2, "--probabilities"))
    assert header == ["id", "tag_1", "probability_1", "tag_2", "probability_2"]
    assert [row[3].removeprefix("'") for row in body] == best[:, 1].tolist()
    np.testing.assert_allclose([float(row[2]) for row in body], proba.max(1), rtol=1e-5)


def test_an_unlisted_tag_is_unknown_not_rejected(predict, model, frame):
    frame.assign(seen=["CORN; nonsense", *[""] * 39]).to_csv("a.csv", index=False)
    result = predict("--known", "seen", "--probabilities", data="a.csv")
    expected = load(model).predict_proba(frame, known=[["corn"], *[[]] * 39])
    found = np.array(rows(result)[1:])[:, 1:].astype(float)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert found[0, 2] == 1 and (found > 0).all()
    assert "'nonsense'" in result.err


def test_batches_stream_and_change_nothing(predict, frame, monkeypatch):
    frame[["size", "text"]].assign(extra=1).to_csv("a.csv", index=False)
    whole, sizes, proba = rows(predict()), [], RGMPClassifier.predict_proba

    def counted(clf, X, **options):
        sizes.append(len(X))
        return proba(clf, X, **options)

    monkeypatch.setattr(RGMPClassifier, "predict_proba", counted)
    header, *body = rows(predict("--batch-size", 16, data="a.csv"))
    assert sizes == [16, 16, 8] and header == ["row", "tags"]
    assert body == [[str(i), row[1]] for i, row in enumerate(whole[1:], start=1)]


def test_output_files_and_a_chosen_id(predict, frame):
    printed = predict().out
    assert predict("-o", "tags.csv").out == ""
    assert Path("tags.csv").read_text("utf-8") == printed
    assert predict("-o", "tags.jsonl", "--id", "text", "--top-k", 6).status == 0
    first = json.loads(Path("tags.jsonl").read_text("utf-8").splitlines()[0])
    assert first["text"] == frame["text"][0] and "=SUM(A1)" in first["tags"]


def test_a_failure_in_a_late_batch_keeps_the_old_output(predict, frame, monkeypatch):
    def fail_late(clf, X, **_):
        if len(X) < 16:
            raise ValueError("late")
        return np.zeros((len(X), 6), np.float32)

    monkeypatch.setattr(RGMPClassifier, "predict_proba", fail_late)
    frame.to_csv("a.csv", index=False)
    Path("tags.csv").write_text("earlier")
    assert "a.csv: late" in predict("-o", "tags.csv", "--batch-size", 16, data="a.csv").error
    assert Path("tags.csv").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "tags.csv"]


def test_the_separator_is_in_no_tag(fit, rgmp, frame):
    frame.assign(topics=["a;b|c", "c"] * 20).to_csv("a.csv", index=False)
    assert fit("--tag-separator", "|", data="a.csv").status == 0
    _, first, *_ = rows(rgmp("predict", "m.safetensors", "a.csv", "--top-k", 2))
    assert sorted(first[1].split("|")) == ["a;b", "c"]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--top-k", 7], "only 6 labels"),
        (["--known", "seen"], "--known asks for 'seen'"),
        (["--id", "key"], "--id asks for 'key'"),
        (["-o", "tags.xls"], "must end in .csv"),
        (["--probabilities", "--metric", "micro_f1"], "does not go with"),
        (["--probabilities", "--min-precision", 0.9], "does not go with"),
        (["--top-k", 1, "--min-precision", 0.9], "not allowed with"),
        (["--min-precision", 90], "between 0 and 1"),
        (["--per-label"], "needs --min-precision"),
        (["--keep", "title"], "--keep asks for 'title'"),
    ],
)
def test_mistakes(predict, args, expected):
    assert expected in predict(*args).error


def test_wrong_files(rgmp, predict, model, frame):
    frame.drop(columns="text").to_csv("a.csv", index=False)
    assert "a.csv: the table lacks the column 'text'" in predict(data="a.csv").error
    assert "also uses it" in predict("-o", "a.csv", data="a.csv").error
    assert "not a torch_rgmp model" in rgmp("predict", "a.csv", model).error
    assert "absent: no such file" in rgmp("predict", "absent", "a.csv").error


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "jsonl"])
def test_a_sheet_with_kept_columns_tags_and_confidences(predict, model, frame, suffix):
    frame = frame.assign(note="=1+1", zip="02134", price="1.10", tags="old")
    frame.to_csv("a.csv", index=False)
    keep = ["--keep", "text", "--keep", "note:tags"]
    assert predict(*keep, "-o", f"out.{suffix}", "--batch-size", 16, data="a.csv").status == 0
    sheet = {
        "xlsx": lambda: pd.read_excel("out.xlsx", dtype=str, keep_default_na=False),
        "parquet": lambda: pd.read_parquet("out.parquet"),
        "jsonl": lambda: pd.read_json("out.jsonl", lines=True, dtype=False),
    }[suffix]()
    assert list(sheet) == [
        *["id", "text", "note", "zip", "price", "input_tags", "tags", "confidences"]
    ]
    assert (
        sheet.iloc[:, :6].values.tolist() == frame.drop(columns=["size", "topics"]).values.tolist()
    )
    clf = load(model)
    proba = pd.DataFrame(clf.predict_proba(frame), columns=clf.label_names_)
    for i, expected in enumerate(clf.predict_tags(frame)):
        tags, confidences = (split(c) if suffix == "xlsx" else c for c in sheet.iloc[i, 6:])
        assert list(tags) == expected
        assert list(map(float, confidences)) == pytest.approx(proba.loc[i, expected], abs=6e-4)


def test_a_second_id_is_kept_and_a_csv_can_be_made_for_excel(predict):
    assert rows(predict("--id", "size", "--id", "id"))[0] == ["size", "id", "tags"]
    assert predict("--excel", "-o", "tags.csv").status == 0
    assert Path("tags.csv").read_bytes() == predict().out.encode("utf-8-sig")


def test_a_known_tag_that_training_never_saw_is_kept(predict, frame):
    frame.assign(seen=["corn;zinc", *[""] * 39]).to_csv("a.csv", index=False)
    result = predict("--known", "seen", "--confidences", data="a.csv")
    _, first, second, *_ = rows(result)
    assert split(first[1])[:2] == ["zinc", "corn"] and first[2].startswith("1.0;1.0")
    assert "zinc" not in second[1] and "never saw" in result.err


@pytest.mark.parametrize("cell", ["inf", "1e99", "TBD"])
def test_one_bad_cell_costs_that_cell(predict, frame, cell):
    frame.assign(size=[*[1] * 39, cell]).to_csv("a.csv", index=False)
    frame.assign(size=[*[1] * 39, ""]).to_csv("b.csv", index=False)
    result = predict("--probabilities", "--batch-size", 16, data="a.csv")
    assert rows(result) == rows(predict("--probabilities", "--batch-size", 16, data="b.csv"))
    assert "column 'size', row 40" in result.err and result.err.count("\n") == 1


@pytest.mark.parametrize("per_label", [False, True])
def test_a_stated_precision_marks_rows_to_review(predict, model, frame, per_label):
    frame.loc[0, "text"] = ""
    frame.to_csv("a.csv", index=False)
    args = ["--min-precision", 0.97, *(["--per-label"] if per_label else [])]
    header, *body = rows(predict(*args, data="a.csv"))
    clf = load(model)
    given = clf.predict_tags(frame, min_precision=0.97, per_label=per_label)
    usual = clf.predict_tags(frame)
    withheld = [[t for t in row if t not in own] for row, own in zip(usual, given, strict=True)]
    assert header == ["id", "tags", "review", "withheld"]
    assert [split(row[1]) for row in body] == given
    assert [split(row[3]) for row in body] == withheld
    review = [bool(rest or not own) for own, rest in zip(given, withheld, strict=True)]
    assert [row[2] for row in body] == list(map(str, review)) and review[0]


@pytest.mark.parametrize("args", [[], ["--probabilities"], ["--min-precision", 0.5]])
def test_a_file_without_rows_gives_only_a_header(predict, frame, args):
    frame[:0].to_csv("a.csv", index=False)
    result = predict(*args, data="a.csv")
    assert rows(result) == rows(predict(*args))[:1] and "no rows" in result.err
