"""fastText, JSON arrays, tables without a header, several files, and choosing columns."""

import json

import numpy as np
import pandas as pd
import pytest

from torch_rgmp.io import ReadError, read, read_batches

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [{"text": "late parcel", "tags": ["a", "b"]}, {"text": "lost, sadly", "tags": ["b"]}]


def check(data, copies=1):
    assert data.X.iloc[:, 0].tolist() == ["late parcel", "lost, sadly"] * copies
    assert data.label_names == ["a", "b"] and data.y.tolist() == [[1, 1], [0, 1]] * copies


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.train", "__label__a __label__b late parcel\n__label__b lost, sadly\n"),
        ("a.csv", "\ufeff__label__a\t__label__b\tlate parcel\r\n\r\n__label__b\tlost, sadly"),
        ("a.txt", "late parcel __label__a __label__b\nlost, sadly __label__b\n"),
    ],
)
def test_fasttext(write, name, text):
    check(read(write(name, text)))


def test_a_fasttext_line_without_tags_is_a_row_without_tags(write):
    assert read(write("a.txt", "__label__a 12\n13\n")).X["text"].tolist() == ["12", "13"]
    with pytest.raises(ReadError, match="line 2: 6 of 12 rows have no tags"):
        read(write("a.txt", "__label__a 12\n13\n" * 6))
    with pytest.raises(ReadError, match="line 2: __label__ has no tag"):
        read(write("a.txt", "__label__a one\n__label__ b two\n"))


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.txt"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array(write, name, indent):
    check(read(write(name, json.dumps(ROWS, indent=indent)), "tags"))


def test_rows_under_a_key(write):
    check(read(write("a.json", json.dumps({"version": 1, "data": ROWS})), "tags"))


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_a_table_as_one_object_is_refused(write, orient):
    with pytest.raises(ReadError, match="orient='records'"):
        read(write("a.json", pd.DataFrame(ROWS).to_json(orient=orient)), "tags")


def test_a_broken_array_names_its_line(write):
    with pytest.raises(ReadError, match="line 3: expected JSON"):
        read(write("a.json", '[\n{"a": 1},\n{"a": }\n]'))


def test_a_table_without_a_header(write):
    path = write("a.tsv", "fine day\t27\tx1\nso sad\t2\tx2\n")
    with pytest.raises(ReadError, match="header_row=0"):
        read(path, "2")
    data = read(path, "2", header_row=0)
    assert data.X.to_dict("list") == {"1": ["fine day", "so sad"], "3": ["x1", "x2"]}
    assert data.label_names == ["2", "27"] and data.y.tolist() == [[0, 1], [1, 0]]


def test_rows_keep_their_numbers_past_empty_ones(write):
    path = write("a.csv", "text\nfirst\n\nthird\n")
    assert read(path).row_numbers.tolist() == [1, 3]
    assert [batch.row_numbers.tolist() for batch in read_batches(path, batch_size=1)] == [[1], [3]]
    assert read(write("a.csv", "a,b\n1,2\n,\n3,4\n")).row_numbers.tolist() == [1, 3]


def test_several_files_are_one_table(write):
    first = write("part1.json", json.dumps(ROWS))
    second = write("part2.csv", "Tags;TEXT\na|b;late parcel\nb;lost, sadly\n")
    check(read([first, second], "tags"), copies=2)
    check(data := read(first.with_name("part?.*"), "tags"), copies=2)
    assert data.row_numbers.tolist() == [1, 2, 3, 4]


def test_all_files_decide_how_a_column_is_read(write):
    paths = [write("a.csv", "x;zip;t\n1.234;7;a\n"), write("b.csv", "x;zip;t\n2,5;007;b\n")]
    assert read(paths, "t").X.to_dict("list") == {"x": [1234, 2.5], "zip": ["7", "007"]}


def test_files_that_do_not_go_together(write):
    first = write("a.csv", "x,z,t\n1,1,a\n")
    with pytest.raises(ReadError, match=r"b\.csv: lacks the label columns 't'"):
        read([first, write("b.csv", "x,z\n2,2\n")], "t")
    with pytest.raises(ReadError, match="libsvm cannot be joined with csv"):
        read([first, write("b.svm", "0 1:1\n")], "t")


def test_several_matrices_are_aligned(write):
    data = read([write("a.svm", "0 0:1\n"), write("b.svm", "1 2:5\n")])
    assert data.X.toarray().tolist() == [[1, 0, 0], [0, 0, 5]]
    assert data.y.tolist() == [[1, 0], [0, 1]]
    arff = "@attribute {} real\n@attribute {} real\n@attribute t {{0,1}}\n@data\n1,2,1\n".format
    paths = [write("a.arff", arff("x", "z")), write("b.arff", arff("z", "x"))]
    assert read(paths, "t").X.tolist() == [[1, 2], [2, 1]]
    with pytest.raises(ReadError, match="differ from another file's in 'w', 'z'"):
        read([paths[0], write("b.arff", arff("x", "w"))], "t")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [("x*", ["x1", "x2"]), (["n", "X1"], ["x1", "n"]), ("x2:n", ["x2", "n"]), ("a:b", ["a:b"])],
)
def test_choosing_columns(write, columns, expected):
    path = write("a.csv", "x1,x2,n,a:b,t\n1.10,2,3,4,a\n")
    data = read(path, "t", columns=columns, keep=["t", "x1"])
    assert list(data.X) == data.feature_names == expected
    assert data.kept.to_dict("list") == {"t": ["a"], "x1": ["1.10"]}
    with pytest.raises(ReadError, match="columns= asks for 'y', which matches no column"):
        read(path, "t", columns="y")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options", "rows", "labels"),
    [
        ("banking/fold*.json", {"labels": "intents", "columns": "text"}, 2071, 48),
        ("cooking/cooking.*", {}, 15404, 736),
        ("goemotions/dev.tsv", {"labels": "2", "header_row": 0}, 5426, 28),
        ("brighter-deu/deu-train.csv", {"labels": "anger:surprise"}, 2603, 6),
        ("cellcycle/cellcycle_FUN.valid.arff", {}, 848, 499),
        ("cellcycle/cellcycle_GO.valid.arff", {}, 848, 4125),
        ("norberg-birds/birds-train.csv", {"labels": "sp_*"}, 600, 141),
        ("tox21/tox21.csv.gz", {"labels": "NR-AR:SR-p53"}, 8014, 12),
    ],
)
def test_public_sets_as_their_owners_saved_them(real_data, name, options, rows, labels):
    if not list(real_data.glob(name)):
        pytest.skip(f"{name} is not in TORCH_RGMP_DATA")
    data = read(real_data / name, **options)
    assert data.y.shape == (rows, labels) and np.nansum(data.y) > labels
    if data.hierarchy:
        kind = "GO" if "GO" in name else "FUN"
        pairs = pd.read_csv(real_data / f"cellcycle/{kind}-hierarchy.csv", dtype=str)
        assert set(data.hierarchy) == set(zip(pairs["child"], pairs["parent"], strict=True))
