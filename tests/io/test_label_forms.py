"""The ways in which spreadsheets and labelling tools write labels."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from torch_rgmp.io import ReadError, parse_tags, read

pytestmark = pytest.mark.filterwarnings("error")


def tags(data):
    return [[data.label_names[j] for j in np.flatnonzero(row == 1)] for row in data.y]


@pytest.mark.parametrize("mark", ["1", "1.0", "x", "X", "yes", "TRUE", "✓"])
def test_blank_is_absent_where_no_cell_says_no(write, mark):
    path = write("t.csv", f"n,a,b\n1,{mark},\n2,,{mark}\n3,{mark},{mark}\n4,,\n")
    assert read(path, "a:b").y.tolist() == [[1, 0], [0, 1], [1, 1], [0, 0]]


def test_minus_one_is_absent_unless_there_are_zeros_too(write):
    assert read(write("t.csv", "n,a,b\n1,+1,-1\n2,-1,1\n"), "a:b").y.tolist() == [[1, 0], [0, 1]]
    with pytest.raises(ReadError, match=r"line 2.*'-1', but 0 occurs too"):
        read(write("t.csv", "n,a,b\n1,1,-1\n2,0,1\n"), "a:b")


def test_one_bad_label_in_a_long_file_is_missing(write):
    with pytest.warns(UserWarning, match=r"line 42.*'o'.*missing"):
        data = read(write("t.csv", "n,a,b\n" + "1,1,0\n2,0,1\n" * 20 + "3,o,1\n"), "a:b")
    assert_array_equal(data.y[-2:], [[0, 1], [nan, 1]])


def test_tags_in_several_columns(write):
    data = read(write("t.csv", "n,tag1,tag2,tag3\n1,a,b,c\n2,b,,\n3,,,\n"), "tag*")
    assert tags(data) == [["a", "b", "c"], ["b"], []] and data.feature_names == ["n"]
    new = read(write("t.csv", "n,tag1\n1,c\n"), "tag*", label_names=data.label_names)
    assert new.y.tolist() == [[0, 0, 1]]


def test_yes_and_no_in_another_language_are_not_tags(write):
    with pytest.raises(ReadError, match="'ja', not 0/1"):
        read(write("t.csv", "n,a,b,c\n1,ja,nein,ja\n2,nein,nein,ja\n"), "a:c")


def test_a_hash_separates_tags_but_not_c_sharp(write):
    data = read(write("t.csv", "n,t\n1,a#b\n2,b#a\n3,a\n4,C#\n5,C##a\n"), "t")
    assert tags(data) == [["a", "b"], ["a", "b"], ["a"], ["C#"], ["C#", "a"]]
    assert parse_tags(["C#", "F#", "C#;Java"]) == [["C#"], ["F#"], ["C#", "Java"]]


OBJECTS = [
    {"choices": ["a", "b"]},
    [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
    [{"label": "a", "score": 1}, {"label": "b", "score": 1}],
    [{"label": tag, "score": int(tag != "c")} for tag in "abc"],
    [{"label": tag, "value": float(tag != "c")} for tag in "abc"],
    [{"name": tag, "selected": tag != "c", "default": False} for tag in "abc"],
    [{"label": "a", "value": 4}, {"label": "b", "value": 9}],
    [{"id": 7, "result": [{"type": "choices", "value": {"choices": ["a", "b"]}}]}],
    [{"result": [{"value": {"choices": ["a", t]}}], "was_cancelled": t == "c"} for t in "bcc"],
    {"a": 1.0, "b": 1.0, "c": 0.0},
    {"a": True, "b": True, "c": False},
]


@pytest.mark.parametrize("value", OBJECTS)
@pytest.mark.parametrize("format", ["json", "jsonl", "csv", "python.csv", "parquet"])
def test_the_objects_of_labelling_tools(tmp_path, value, format):
    frame, path = pd.DataFrame({"text": ["one", "two"], "t": [value] * 2}), tmp_path / f"a.{format}"
    if format == "parquet":
        frame.to_parquet(path)
    elif format.startswith("json"):
        frame.to_json(path, orient="records", lines=format == "jsonl")
    else:
        frame.assign(t=json.dumps(value) if format == "csv" else repr(value)).to_csv(
            path, index=False
        )
    data = read(path, "t")
    assert tags(data) == [["a", "b"]] * 2 and data.feature_names == ["text"]


@pytest.mark.parametrize(
    ("key", "value"), [("score", 0.02), ("confidence", 0.4), ("value", 0), ("value", "No")]
)
def test_a_tag_that_may_not_apply_is_refused(write, key, value):
    rows = [{"n": 1, "t": [{"label": "a", key: 1}, {"label": "b", key: value}]}]
    with pytest.raises(ReadError, match=f"record 1: column 't'.* 'b' has the {key} {value!r}"):
        read(write("t.json", json.dumps(rows)), "t")


def test_a_tag_may_be_named_no():
    assert parse_tags([[{"value": "no"}, {"label": "False", "value": "false"}]]) == [
        ["no", "False"]
    ]


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        ([["a", "b"], ["b", "a"]], "every row has every tag"),
        ([{"labels": ["a", "b"], "scores": [0.9, 0.1]}] * 2, "every row has every tag"),
        ([[0.9, 0.1], [0.25, 1.0]], "look like scores"),
    ],
)
def test_the_output_of_a_classifier_is_told_from_tags(write, cells, note):
    with pytest.raises(ReadError, match=note):
        read(write("t.json", json.dumps([{"n": 1, "t": cell} for cell in cells * 5])), "t")


def test_label_studio_writes_a_lone_choice_bare(write):
    rows = [{"n": 1, "t": "a"}, {"n": 2, "t": {"choices": ["a", "b"]}}, {"n": 3}]
    assert tags(read(write("t.json", json.dumps(rows)), "t")) == [["a"], ["a", "b"], []]
    text = 'n,t\n1,a\n2,"{""choices"": [""a"", ""b""]}"\n3,\n'
    assert tags(read(write("t.csv", text), "t")) == [["a"], ["a", "b"], []]


def test_a_lone_choice_keeps_the_comma_that_a_list_shows_in_it():
    cells = [{"choices": ["late, lost", "b"]}, "late, lost", "b"]
    assert parse_tags(cells) == [["late, lost", "b"], ["late, lost"], ["b"]]
    assert parse_tags([*cells, "b, c"], separator=",")[1::2] == [["late, lost"], ["b", "c"]]


def test_a_printed_list_of_nothing_has_no_tags():
    assert parse_tags(["[nan]", "[None]", "[nanny]", "['nan']"]) == [[], [], ["nanny"], ["nan"]]
    assert parse_tags(["(None)"]) == [["(None)"]]


def test_the_examples_of_spacy(write):
    rows = [["late", {"cats": {"a": 1, "b": 0}}], ["lost", {"cats": {"b": 1}}]]
    data = read(write("t.json", json.dumps(rows)), "cats")
    assert data.label_names == ["a", "b"] and data.X["text"].tolist() == ["late", "lost"]
    assert_array_equal(data.y, [[1, 0], [nan, 1]])


@pytest.mark.parametrize(
    "cell",
    [
        "[np.str_('a'), np.str_('b')]",
        "array(['a', 'b'], dtype=object)",
        "frozenset({'a', 'b'})",
        "[u'a', b'b']",
        "['a', nan, 'b', None]",
        '["a", null, "b"]',
    ],
)
def test_collections_as_python_prints_them(cell):
    assert parse_tags([cell]) == [["a", "b"]]


@pytest.mark.parametrize(
    "cell",
    [
        '{"start": 3, "end": 9}',
        '[[0, 5, "a"]]',
        '{"choices": ["a"',
        "[('a', 0.9)]",
        "[(0, 5, 'a')]",
    ],
)
def test_fragments_of_json_never_become_tags(write, cell):
    with pytest.raises(ReadError, match="line 3: column 't'"):
        read(write("t.csv", pd.DataFrame({"n": 1, "t": ["a", cell]}).to_csv(index=False)), "t")


@pytest.mark.parametrize("names", ["a\nb\nc\n", "id,name\n0,a\n1,b\n2,c\n", "2\tc\n1\tb\n0\ta\n"])
def test_a_file_of_names_for_numbered_tags(write, names):
    names = write("names.txt", names)
    table = read(write("t.csv", "n;t\n1;0,2\n2;1\n"), "t", tag_names=names)
    matrix = read(write("t.svm", "0,2 1:1\n1 1:2\n"), tag_names=names)
    assert tags(table) == tags(matrix) == [["a", "c"], ["b"]]
    with pytest.raises(ReadError, match="'3' has no name"):
        read(write("t.csv", "n;t\n1;3\n"), "t", tag_names=names)


def test_rare_labels_are_left_out_and_counted(write):
    data = read(write("t.csv", "n,t\n1,a;b\n2,a;c\n"), "t")
    with pytest.warns(UserWarning, match="left out 2 of 3 labels"):
        assert tags(data.without_rare_labels(2)) == [["a"], ["a"]]
    with pytest.raises(ValueError, match="the commonest has 2"):
        data.without_rare_labels(3)
