"""A file that could mean two things is refused, and the option that the error names settles it."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from torch_rgmp.io import ReadError, parse_tags, read, read_batches

pytestmark = pytest.mark.filterwarnings("error")


def tags(data):
    return [[data.label_names[j] for j in np.flatnonzero(row == 1)] for row in data.y]


@pytest.fixture
def column(write):
    """Write a table with a text of its own beside each of these cells of the column `t`."""

    def write_column(cells, name="t.csv"):
        frame = pd.DataFrame({"text": [f"text {i}" for i in range(len(cells))], "t": cells})
        if name.endswith(".csv"):
            return write(name, frame.to_csv(index=False))
        return write(name, frame.to_json(orient="records", lines=True))

    return write_column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Post (air, sea), Tax", "Tax"], [["Post (air, sea)", "Tax"], ["Tax"]]),
        (["Post (air, sea)", "Tax"], [["Post (air, sea)"], ["Tax"]]),
        (["Post [air; sea], Tax", "Tax"], [["Post [air; sea]", "Tax"], ["Tax"]]),
        (['"Post, air",Tax', "Tax"], [["Post, air", "Tax"], ["Tax"]]),
        (["(a, b)", ":(, :)"], [["a", "b"], [":(", ":)"]]),
        (["<a><b>", "<c>", ""], [["a", "b"], ["c"], []]),
        (["a", "nan", "#N/A", "-", "NULL", "None"], [["a"], [], [], [], [], ["None"]]),
        (["<a>", "<c>"], [["a"], ["c"]]),
        (["体育、新闻", "新闻"], [["体育", "新闻"], ["新闻"]]),
        (
            ["Tax;post", "tax", "tax.", "POST", "post"],
            [["post", "tax"], *[["tax"]] * 2, *[["post"]] * 2],
        ),
    ],
)
def test_clear_tags_are_read_in_silence(column, cells, expected):
    data = read(column(cells), "t")
    assert tags(data) == expected
    assert tags(read(column(cells), "t", label_names=data.label_names)) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["machine learning", "deep learning", "New York", "Signing in"],
        ["high priority", "low priority"],
        ["R&D", "I/O", "Arts & Crafts", "C#", "C++"],
        ["[WIP] docs", "size:1", "size:2"],
        ["1", "2", "10"],
    ],
)
def test_ordinary_names_are_not_doubted(column, cells):
    assert tags(read(column(cells), "t")) == [[cell] for cell in cells]


@pytest.mark.parametrize(
    ("cells", "mark"),
    [
        (["Drama / Comedy", "War"], "/"),
        (["Drama/Comedy", "Drama/War"], "/"),
        (["a/b", "b"], "/"),
        (["a+b", "b+a"], "+"),
        (["a & b", "b"], "&"),
        (["a#b", "c"], "#"),
        (["<a><b>", "c"], "<>"),
        (["post tax", "tax", "post"], " "),
        (["clear primary", "haze primary", "haze water", "clear water"], " "),
        (["#a #b", "#c"], " "),
        (["Late, lost or wet", "Tax", "Tax, Late, lost or wet"], ","),
        (["Post, air", '{"choices": ["a", "b"]}'], ","),
    ],
)
def test_a_cell_that_may_be_one_tag_or_two(column, cells, mark):
    path = column(cells)
    with pytest.raises(ReadError, match=re.escape(f"several; set tag_separator='{mark}'")):
        read(path, "t")
    assert len(tags(read(path, "t", tag_separator=mark))[0]) == 2
    assert tags(read(path, "t", tag_separator=""))[0] == cells[:1]
    with pytest.raises(ValueError, match="set separator="):
        parse_tags(cells)


def test_a_large_curated_vocabulary_means_its_spellings():
    subjects = [f"subject{i}" for i in range(1000)]
    assert parse_tags(["Windows", "windows", *subjects])[:2] == [["Windows"], ["windows"]]
    assert parse_tags(["Windows", "windows", *subjects[:500]])[:2] == [["windows"], ["windows"]]


def test_a_second_separator_between_tags_that_occur_apart(column):
    path = column(["a;b", "b / a", "I/O"])
    with pytest.raises(
        ReadError, match="'b / a' may be one tag or several; set tag_separator=';/'"
    ):
        read(path, "t")
    assert tags(read(path, "t", tag_separator=";"))[1] == ["b / a"]


def test_a_test_file_is_split_as_the_known_labels_show(column):
    known = ["Late, lost", "Tax", "tax"]
    data = read(column(["Late, lost, Tax", "tax"]), "t", label_names=known)
    assert tags(data) == [["Late, lost", "Tax"], ["tax"]]
    with pytest.raises(ReadError, match="tag_separator='/'"):
        read(column(["a/b", "a"]), "t", label_names=["a", "b"])
    with pytest.raises(ReadError, match="none of the tags '1', '2' is one of the labels"):
        read(column(["1", "2"]), "t", label_names=["a", "b"])


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        ([[0, -100, 1], [1, 0, 0]], "vectors"),
        ([[0, -1, 1], [1, None, 0]], "vectors"),
        ([[0, 2, 0], [3, 0, 1]], "vectors"),
        (["0 1 0", "1 1 0"], "vectors"),
        (["0101", "1000"], "vectors"),
        (["1", "0", "-1"], "vectors"),
        (["0.1", "0.85", "1"], "scores"),
        (["0,1", "0,85", "1"], "scores"),
        (["10%", "85%"], "scores"),
        ([[-2.5, 1.0], [0.25, 3.0]], "scores"),
        (["a:0;b:1", "a:1;b:0"], "names that each have a value"),
        (["a=yes|b=no", "a=no|b=no"], "names that each have a value"),
        (["a (0.9), b (0.2)", "a (0.1)"], "names that each have a value"),
    ],
)
def test_what_is_not_a_list_of_tags(column, cells, problem):
    path = column(cells, "t.jsonl")
    with pytest.raises(ReadError, match=f"column 't': .* look like {problem}.*tag_separator="):
        read(path, "t")
    assert read(path, "t", tag_separator=";").label_names


@pytest.mark.parametrize("cell", ["['a' 'b' ... 'z']", "[a, b, ...]", "[1 2 ... 9]", "['a', 'b..."])
def test_a_list_that_was_cut_short(column, cell):
    with pytest.raises(ReadError, match=r"line 3: .*cut short, by '\.\.\.'"):
        read(column(["a", cell]), "t")


def test_every_tag_in_every_row(column, write):
    with pytest.raises(ReadError, match="every row has every tag"):
        read(column(["a;b", "b;a"] * 5), "t")
    with pytest.raises(ReadError, match="every row has every tag"):
        read(write("t.csv", "n,a,b\n" + "5,1,1\n" * 10), "a:b")


def test_whether_numbered_tags_count_from_0_or_1(column, write):
    for path, labels in [(column(["1", "2;1"]), "t"), (write("t.svm", "1 1:1\n1,2 1:2\n"), None)]:
        with pytest.raises(ReadError, match=r"count from 0 or 1.*tag_names="):
            read(path, labels, tag_names=write("names.txt", "a\nb\nc\n"))
        for names in ("1,a\n2,b\n3,c\n", "\na\nb\nc\n", "0,z\n1,a\n2,b\n"):
            data = read(path, labels, tag_names=write("names.txt", names))
            assert tags(data) == [["a"], ["a", "b"]]


def test_words_among_numbered_tags(column):
    data = read(column(["0.0", "1e0", "b", "n/a"]), "t", tag_names=["a", "b"])
    assert tags(data) == [["a"], ["b"], ["b"], []]
    with pytest.raises(ReadError, match="'todo' is neither a number nor a name"):
        read(column(["0", "todo"]), "t", tag_names=["a", "b"])


MARKED = ["1,", ",1", "1,1"] * 10


@pytest.mark.parametrize(
    "rows",
    [
        ["1,0", *MARKED],
        [re.sub("^,|(?<=,)$", lambda gap: "NA" + gap[0], row) for row in MARKED],
        ["1,0", ",0", ",1", "1,0"] * 10,
        [*["1,0", "0,1"] * 30, *MARKED],
    ],
    ids=["one zero", "NA", "one column", "some rows"],
)
def test_empty_labels_that_may_mean_no(write, rows):
    path = write("t.csv", "n,a,b\n" + "".join(f"5,{row}\n" for row in rows))
    with pytest.raises(ReadError, match=r"cells are empty.*empty_labels='absent'"):
        read(path, "a:b")
    missing = read(path, "a:b", empty_labels="missing").y
    assert np.isnan(missing).any()
    assert_array_equal(read(path, "a:b", empty_labels="absent").y, np.nan_to_num(missing))


def test_empty_labels_are_missing_where_many_cells_say_no(write):
    path = write("t.csv", "n,a,b,c\n" + "5,1,0,\n6,,0,1\n7,0,,0\n" * 10)
    batches = [batch.y for batch in read_batches(path, "a:c", batch_size=1)]
    assert_array_equal(np.vstack(batches)[:3], [[1, 0, nan], [nan, 0, 1], [0, nan, 0]])


@pytest.mark.parametrize("start", [0, 10, 20])
def test_rows_that_are_not_yet_tagged(column, start):
    cells = ["a", "b"] * 10
    path = column([*cells[:start], *[""] * 12, *cells[start:]])
    with pytest.raises(ReadError, match=f"line {start + 2}: 12 rows.*untagged_rows='skip'"):
        read(path, "t")
    assert len(read(path, "t", untagged_rows="keep")) == 32
    data = read(path, "t", untagged_rows="skip")
    assert tags(data) == [[cell] for cell in cells]
    assert data.X["text"].tolist() == [f"text {number - 1}" for number in data.row_numbers]
    batches = read_batches(path, "t", untagged_rows="skip", batch_size=5)
    assert_array_equal(np.concatenate([batch.row_numbers for batch in batches]), data.row_numbers)


def test_a_few_scattered_rows_without_tags_are_ordinary(column):
    rng = np.random.default_rng(0)
    for rows in [60] * 10 + [1000]:
        cells = rng.choice(["", "a"], rows, p=[0.1, 0.9])
        assert len(read(column(["b", *cells]), "t")) == rows + 1


@pytest.mark.parametrize("share", [0.3, 0.5, 0.9])
def test_many_scattered_rows_without_tags_may_be_not_yet_tagged(column, share):
    cells = np.random.default_rng(0).choice(["", "a"], 200, p=[share, 1 - share])
    path = column(["b", *cells])
    untagged = (cells == "").sum()
    with pytest.raises(ReadError, match=f"{untagged} of 201 rows have no tags.*untagged_rows="):
        read(path, "t")
    assert len(read(path, "t", untagged_rows="keep")) == 201
    assert len(read(path, "t", untagged_rows="skip")) == 201 - untagged


def test_rows_whose_labels_all_say_no_were_tagged(write):
    assert len(read(write("t.csv", "n,a,b\n" + "5,0,0\n6,0,0\n7,1,0\n" * 10), "a:b")) == 30


def test_a_test_file_without_tags(column):
    with pytest.raises(ReadError, match="holds no tags"):
        read(column(["", ""]), "t", label_names=["a", "b"])
    assert not read(column(["", ""]), "t", label_names=["a", "b"], untagged_rows="keep").y.any()


@pytest.mark.parametrize("ids", [["T1", "T2", "T2", "T3", "T1"], [1, 2, 3, 4, 5]])
def test_a_row_for_each_tag(write, ids):
    texts = ["it came late", "a wet box", "a wet box", "I lost it", "it came late"]
    frame = pd.DataFrame({"id": ids, "text": texts, "t": list("aabcc")})
    path = write("t.csv", frame.to_csv(index=False))
    with pytest.raises(ReadError, match=r"line 4: .*2 such repeated rows.*repeated_rows='merge'"):
        read(path, "t")
    assert len(read(path, "t", repeated_rows="keep")) == 5
    data = read(path, "t", repeated_rows="merge")
    assert tags(data) == [["a", "c"], ["a", "b"], ["c"]]
    assert data.X["text"].tolist() == ["it came late", "a wet box", "I lost it"]
    with pytest.raises(ValueError, match="needs the whole file"):
        read_batches(path, "t", repeated_rows="merge")


def test_rows_that_are_equal_by_chance_are_ordinary(write):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice(list("abc"), (60, 3)), columns=["desk", "day", "t"])
    assert len(read(write("t.csv", frame.to_csv(index=False)), "t")) == 60


ANSWERS = pd.DataFrame(
    {
        "text": ["x", "x", "y", "z"],
        "t": list("abab"),
        "answer": ["reject", "accept", "accept", "ignore"],
    }
)


def test_what_prodigy_rejected_is_no_tag(write):
    path = write("t.jsonl", ANSWERS.assign(_task_hash=1).to_json(orient="records", lines=True))
    with pytest.warns(UserWarning, match="nobody labelled or accepted: 2"):
        data = read(path, "t", columns="text")
    assert tags(data) == [["b"], ["a"]]
    assert data.row_numbers.tolist() == [2, 3]
    assert tags(read(path, "t", untagged_rows="keep")) == [[], ["b"], ["a"], []]
    assert len(read(path)) == 4


def test_another_column_of_answers_may_reject_a_row(write):
    path = write("t.csv", ANSWERS.to_csv(index=False))
    with pytest.raises(ReadError, match="line 2: the column 'answer' says 'reject'"):
        read(path, "t")
    assert tags(read(path, "t", untagged_rows="skip")) == [["b"], ["a"]]
    assert tags(read(path, "t", untagged_rows="keep")) == [["a"], ["b"], ["a"], ["b"]]


def annotation(**answers):
    return {"result": [{"from_name": q, "value": {"choices": c}} for q, c in answers.items()]}


@pytest.fixture
def tasks(write):
    """Write Label Studio's export of tasks with these lists of annotations."""

    def write_tasks(*given):
        rows = [{"data": {"text": f"text {i}"}, "annotations": a} for i, a in enumerate(given)]
        return write("t.json", json.dumps(rows))

    return write_tasks


def test_questions_with_the_same_choices_are_kept_apart(tasks):
    first = [annotation(urgent=["Yes"], spam=["No"])]
    data = read(tasks(first, [annotation(urgent=["No"], spam=["No"])]), "annotations")
    assert tags(data) == [["spam: No", "urgent: Yes"], ["spam: No", "urgent: No"]]
    assert tags(read(tasks(first), "annotations", label_names=data.label_names)) == tags(data)[:1]


def test_the_majority_of_annotators_decides(tasks):
    a = annotation(topic=["a"])
    both = annotation(topic=["a", "b"])
    path = tasks([a, a, both], [a, both], [a, a, both | {"ground_truth": True}])
    assert_array_equal(read(path, "annotations").y, [[1, 0], [1, nan], [1, 1]])


@pytest.mark.parametrize("unfinished", [[], [{"result": [], "was_cancelled": True}]])
def test_a_task_that_nobody_labelled_is_left_out(tasks, unfinished):
    path = tasks(unfinished, [annotation(topic=["a"])], [annotation()])
    with pytest.warns(UserWarning, match="nobody labelled or accepted: 1"):
        data = read(path, "annotations")
    assert tags(data) == [["a"], []]
    assert data.row_numbers.tolist() == [2, 3]


def test_columns_of_one_name_hold_a_list(write):
    path = write("t.csv", "text,Labels,Labels,Note,Note\nlate,a,,hi,ho\nwet,a,b,,\n")
    with pytest.raises(ReadError, match=r"2 columns are named 'Note'.*columns="):
        read(path, "labels")
    assert tags(read(path, "labels", columns="text")) == [["a"], ["a", "b"]]
    assert read(path, "labels", text_columns="Note").X["Note"].tolist() == ["hi\nho", None]
    assert len(read(path, text_columns="text", number_columns=[])) == 2  # as a model reads it


def test_a_short_line(write):
    path = write("t.csv", "id,text,t\n1,late,a\n2,paid\n3,wet,b\n")
    with pytest.raises(ReadError, match=r"line 3: 2 cells, but the header has 3.*pad_rows=True"):
        read(path, "t")
    assert tags(read(path, "t", pad_rows=True)) == [["a"], [], ["b"]]


@pytest.mark.parametrize("word", ["Total", "Grand total:", "Total (2)", "Summe", "Итого"])
def test_a_last_row_of_totals_is_left_out(write, word):
    with pytest.warns(UserWarning, match="line 4: left out this row of totals"):
        data = read(write("t.csv", f"text,x,t\nlate,3,a\nwet,4,b\n{word},7,\n"), "t")
    assert data.X["x"].tolist() == [3, 4]


@pytest.mark.parametrize("rows", ["Total,3,1\nmen,4,0\nTotal,7,0\n", "a,1,1\nb,1,0\nsum,1,0\n"])
def test_a_word_for_totals_may_be_data(write, rows):
    assert len(read(write("t.csv", f"text,x,t\n{rows}"), "t")) == 3


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        ("text,x,t\nlate,3,a\nwet,4,b\nlost,5,a\n,12,\n", "t"),
        ("text;x;t\nlate;1.000,5;a\nwet;4;b\nlost;5;a\n;1.009,5;\n", "t"),
        ("text,x,a,b\nlate,3,1,0\nwet,4,1,1\nlost,5,0,0\n,12,2,1\n", "a:b"),
        ("text,a,b\nlate,1,0\nwet,1,1\nlost,1,0\n,3,1\n", "a:b"),
    ],
)
def test_a_row_of_sums_needs_no_word(write, table, labels):
    with pytest.warns(UserWarning, match="line 5: left out this row of totals"):
        data = read(write("t.csv", table), labels)
    assert data.X["text"].tolist() == ["late", "wet", "lost"]


@pytest.mark.parametrize("last", [",13,", "all,12,", ",12,a"])
def test_a_last_row_that_holds_more_than_sums_is_data(write, last):
    assert len(read(write("t.csv", f"text,x,t\nlate,3,a\nwet,4,b\nlost,5,a\n{last}\n"), "t")) == 4


def test_a_row_of_units_is_left_out(write):
    rows = "late,3,a\nwet,4,b\nlost,5,a\n"
    with pytest.warns(UserWarning, match="line 2: left out this row of units"):
        assert read(write("t.csv", f"text,x,t\n-,kg,\n{rows}"), "t").X["x"].tolist() == [3, 4, 5]
    assert len(read(write("t.csv", f"text,x,t\nslow,much,b\n{rows}"), "t")) == 4


def test_a_first_line_that_may_be_the_header(write):
    path = write("t.tsv", "so sad\t2\nfine day\t7\n")
    with pytest.raises(ReadError, match=r"line 1: '2' may be .*header_row=0"):
        read(path, "2")
    assert len(read(path, "2", header_row=0)) == 2
    assert len(read(path, "2", header_row=1)) == 1


def test_a_title_above_a_table_without_a_header(write):
    rows = "fine day\ta\nso sad\tb\n"
    for title in ("March\n", "March\t\n\t\n"):
        with pytest.warns(UserWarning, match="line 1: left out the title 'March'"):
            assert tags(read(write("t.tsv", title + rows), "2", header_row=0)) == [["a"], ["b"]]
    path = write("t.tsv", f"March\t\n{rows}")
    with pytest.raises(ReadError, match="line 1: 'March' may be a title"):
        read(path, "2", header_row=0)
    assert len(read(path, "2", header_row=0, untagged_rows="keep")) == 3
    assert len(read(write("t.tsv", f"hello\t\n{rows}bye\t\n"), "2", header_row=0)) == 4


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_files_whose_columns_differ(write, suffix):
    def part(name):
        frame = pd.DataFrame({"n": [1, 2], name: ["late", "wet"], "t": ["a", "b"]})
        if suffix == "csv":
            return write(f"{name}.csv", frame.to_csv(index=False))
        return write(f"{name}.jsonl", frame.to_json(orient="records", lines=True))

    paths = [part("text"), part("body")]
    with pytest.raises(ReadError, match=r"text\.\w+: lacks the columns 'body'.*columns="):
        read(paths, "t")
    assert read(paths, "t", columns="n").feature_names == ["n"]
    data = read(paths, "t", columns=["text", "body"])
    assert data.X["body"].tolist() == [None, None, "late", "wet"]
