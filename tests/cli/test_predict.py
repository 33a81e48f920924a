import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

from torch_rgmp import RGMPClassifier, load
from torch_rgmp.cli._output import write_table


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
    whole, sizes, tags = rows(predict()), [], RGMPClassifier.predict_tags

    def counted(clf, X, **options):
        sizes.append(len(X))
        return tags(clf, X, **options)

    monkeypatch.setattr(RGMPClassifier, "predict_tags", counted)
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


def test_a_failure_in_a_late_batch_keeps_the_old_output(predict, frame):
    frame.assign(size=[*[1] * 39, "big"]).to_csv("a.csv", index=False)
    Path("tags.csv").write_text("earlier")
    error = predict("-o", "tags.csv", "--batch-size", 16, data="a.csv").error
    assert "a.csv: column 'size', row 40: 'big'" in error
    assert Path("tags.csv").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "tags.csv"]


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", "+1", "-a", "@a", " =a", "\ta", ["=a", "b"], "-5", -0.5, "a=b"]
    write_table(str(tmp_path / "a.csv"), ["=h"], [[cell] for cell in cells])
    assert (tmp_path / "a.csv").read_text().splitlines() == [
        *["'=h", "'=1+1", "'+1", "'-a", "'@a", "' =a", "'\ta", "'=a;b"],
        *["-5", "-0.5", "a=b"],
    ]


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
        (["-o", "tags.xlsx"], "must end in .csv"),
        (["--probabilities", "--metric", "micro_f1"], "does not go with"),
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
