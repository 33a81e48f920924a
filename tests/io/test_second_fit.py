"""Files for a second fit: corrected rows, an audit's sheet, and tags that are new or changed."""

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal
from scipy import sparse

from torch_rgmp._utils.labels import tags_of
from torch_rgmp.io import ReadError, _corrections, _types, read, read_batches, write_table

pytestmark = pytest.mark.filterwarnings("error")

ALL = "id,text,t\n1,late parcel,post\n2,lost my pin,crad\n3,wet box,post\n"


def tags(data):
    return tags_of(data.y, data.label_names)


@pytest.fixture(params=["dense", "sparse"])
def either_y(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(_types, "_DENSE_LABEL_CELLS", 0)


def dense(y):
    return y.toarray() if sparse.issparse(y) else y


def test_a_later_row_replaces_the_one_with_its_id_and_features(write):
    fixes = write("fixes.csv", "ID,text,t\n2,lost my pin,card;pin\n3,wet box,\n")
    data = read([write("all.csv", ALL), fixes], "t")
    assert tags(data) == [["post"], ["card", "pin"], []]
    assert data.label_names == ["card", "pin", "post"]
    assert (data.replaced_rows, data.row_numbers.tolist()) == (2, [1, 4, 5])


def test_the_last_of_several_corrections_holds(write):
    files = [write(f"{tag}.csv", f"id,text,t\n2,lost my pin,{tag}\n") for tag in ("a", "b")]
    data = read([write("all.csv", ALL), *files], "t")
    assert tags(data) == [["post"], ["post"], ["b"]] and data.replaced_rows == 2


def test_the_same_id_beside_other_features_is_another_row(write):
    data = read([write("all.csv", ALL), write("b.csv", "id,text,t\n1,new card,card\n")], "t")
    assert (len(data), data.replaced_rows) == (4, 0)


def test_files_that_all_number_from_one_are_not_compared_row_by_row(write, monkeypatch):
    monkeypatch.setattr(_corrections, "are_alike", lambda *_: pytest.fail("compared two rows"))
    files = []
    for day in range(30):
        rows = "".join(f"{i},web,note {day} {i},{'ab'[i % 2]}\n" for i in range(10))
        files.append(write(f"day{day}.csv", f"id,channel,text,t\n{rows}"))
    assert len(read(files, "t")) == 300


def test_without_ids_no_row_is_replaced(write):
    path = write("a.csv", "shop_id,day,t\n" + "1,mon,a\n2,mon,b\n" * 5)
    assert len(read([path, path], "t")) == 20
    path = write("a.csv", "text,t\nlate parcel,a;b\nwet box,b\n")
    assert len(read([path, path], "t")) == 4


def test_a_file_does_not_correct_itself(write):
    rows = "".join(f"{i},text {i},a;b\n" for i in [*range(20), 0])
    data = read([write("a.csv", f"id,text,t\n{rows}"), write("b.csv", "id,text,t\n50,z,b\n")], "t")
    assert len(data) == 22


def test_corrections_that_went_through_a_spreadsheet(write, tmp_path):
    old = write(
        "a.csv", "id,text,sum,day,t\n007,Late!,1234.5,2024-03-02,a\n008,b,2.5,2024-03-20,a\n"
    )
    fixes = write("b.csv", "id;text;sum;day;t\n7;Late! ;1.234,50;02.03.2024;b\n")
    assert read([old, fixes], "t").replaced_rows == 1
    fixes = write("b.csv", "id,text,sum,day,t\n7,Late!,1234.5,45353,b\n")
    assert read([old, fixes], "t").replaced_rows == 1
    row = {"id": 7, "text": "Late!", "sum": 1234.5, "day": pd.Timestamp(2024, 3, 2), "t": "b"}
    write_table(tmp_path / "b.xlsx", pd.DataFrame([row]))
    assert read([old, tmp_path / "b.xlsx"], "t").replaced_rows == 1
    write_table(tmp_path / "b.xlsx", pd.DataFrame([row | {"sum": 1234.6}]))
    assert read([old, tmp_path / "b.xlsx"], "t").replaced_rows == 0


def test_only_features_have_to_be_equal(write):
    old = write("a.csv", "id,text,by,t\n1,late,ann,a\n2,wet,ann,a\n")
    files = [old, write("b.csv", "id,text,by,t\n1,late,bo,b\n")]
    assert read(files, "t").replaced_rows == 0
    assert read(files, "t", columns="text").replaced_rows == 1
    assert read(files, "t", column_types={"by": "ignore"}).replaced_rows == 1


def test_ids_by_their_shape_or_their_type(write):
    def replaced(prefix, **options):
        rows = "".join(f"{prefix}{i},text {i},a;c\n" for i in range(12))
        fixes = write("b.csv", f"ticket,text,t\n{prefix}3,text 3,b\n")
        return read([write("a.csv", f"ticket,text,t\n{rows}"), fixes], "t", **options).replaced_rows

    assert replaced("T-") == 1
    assert replaced("") == 0
    assert replaced("", column_types={"ticket": "id"}) == 1


def test_corrections_of_a_table_with_a_row_for_each_tag(write):
    old = write("a.csv", "id,text,t\n1,it came late,a\n1,it came late,b\n2,a wet box,a\n")
    fixes = write("b.csv", "id,text,t\n1,it came late,b\n1,it came late,c\n")
    assert tags(read([old, fixes], "t", repeated_rows="merge")) == [["a"], ["b", "c"]]


def part(write, name, cells, first_id=0):
    ids = range(first_id, first_id + len(cells))
    frame = pd.DataFrame({"id": ids, "text": [f"text {i}" for i in ids], "t": cells})
    return write(name, frame.to_csv(index=False))


def test_a_tag_that_one_file_lacks(write, either_y):
    files = [
        part(write, "old.csv", ["a", "b"] * 50),
        part(write, "new.csv", ["a;new", "b"] * 15, 100),
    ]
    problem = r"old\.csv: no row has the tag 'new', which 15 of the 30 .*tags_not_in_file='unknown'"
    with pytest.raises(ReadError, match=problem):
        read(files, "t")
    absent = dense(read(files, "t", tags_not_in_file="absent").y)
    assert absent.sum(0).tolist() == [65, 65, 15]
    absent[:100, 2] = nan
    assert_array_equal(dense(read(files, "t", tags_not_in_file="unknown").y), absent)
    assert read(files, "t", drop_tags="new").label_names == ["a", "b"]


def test_a_tag_under_two_names_is_not_lacking(write):
    files = [part(write, "a.csv", ["pin", "b"] * 30), part(write, "b.csv", ["code", "b"] * 30, 60)]
    with pytest.raises(ReadError, match="rename_tags= if it has another name"):
        read(files, "t")
    assert read(files, "t", rename_tags={"pin": "code"}).y.sum(0).tolist() == [60, 60]


def test_corrections_say_nothing_of_how_common_a_tag_is(write):
    old = part(write, "old.csv", ["a", "b"] * 100)
    fixes = part(write, "fixes.csv", ["c"] * 50)
    assert read([old, fixes], "t").y.sum(0).tolist() == [75, 75, 50]
    new = part(write, "new.csv", ["a;d", "b"] * 15, 200)
    y = read([old, fixes, new], "t", tags_not_in_file="unknown").y
    assert np.isnan(y).sum(0).tolist() == [0, 0, 0, 200]


def test_corrections_may_make_up_for_a_tag_but_an_overlap_does_not(write):
    old = part(write, "old.csv", ["a"] * 50 + ["a;b"] * 150)
    new = part(write, "new.csv", ["a;c", "b", "a", "b"] * 10, 200)
    fixes = part(write, "fixes.csv", ["a;c"] * 50)
    assert read([old, fixes, new], "t").y[:, 2].sum() == 60
    overlapping = part(write, "new.csv", ["a;c", "b", "a", "b"] * 40, 80)
    with pytest.raises(ReadError, match="no row has the tag 'c'"):
        read([old, overlapping], "t")


@pytest.mark.parametrize("sizes", [[150] * 20, [2900, 100], [1500, 1500]])
def test_folds_with_thousands_of_rare_tags_lack_none(write, sizes):
    rng = np.random.default_rng(0)
    files = []
    for fold, size in enumerate(sizes):
        cells = [";".join(f"t{tag}" for tag in row) for row in rng.zipf(1.2, (size, 3))]
        files.append(part(write, f"fold{fold}.csv", cells, 10_000 * fold))
    assert len(read(files, "t").label_names) > 2000
    y = read(files, "t", tags_not_in_file="unknown").y
    assert np.isnan(y).any(0).sum() <= 2


def test_a_label_column_that_one_file_lacks(write):
    files = [write("a.csv", "x,l_a\n5,1\n6,\n"), write("b.csv", "x,l_a,l_b\n7,,1\n8,1,\n")]
    with pytest.raises(ReadError, match=r"a\.csv: lacks the label columns 'l_b'.*tags_not_in_file"):
        read(files, "l_*")
    y = read(files, "l_*", tags_not_in_file="unknown").y
    assert_array_equal(y, [[1, nan], [0, nan], [0, 1], [1, 0]])
    assert_array_equal(read(files, "l_*", tags_not_in_file="absent").y, np.nan_to_num(y))
    assert read(files, "l_*", rename_tags={"l_b": "l_a"}).y.tolist() == [[1], [0], [1], [1]]


def test_a_numbered_label_that_one_file_lacks(write):
    files = [write("a.svm", "0 1:1\n1 1:2\n" * 30), write("b.svm", "0,2 1:1\n1 1:2\n" * 30)]
    with pytest.raises(ReadError, match="no row has the tag '2'"):
        read(files)
    assert np.isnan(read(files, tags_not_in_file="unknown").y).sum(0).tolist() == [0, 0, 60]


CHANGES = {"rename_tags": {"a": "c", "B": "c"}, "drop_tags": ["d"]}
ARFF = "@relation r\n@attribute x numeric\n" + "".join(f"@attribute {n} {{0,1}}\n" for n in "abde")


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("t.csv", "x,t\n1,a;b\n2,b;d\n3,d\n4,e\n", {"labels": "t"}),
        ("t.csv", "x,a,b,d,e\n1,1,1,0,0\n2,0,1,1,0\n3,0,0,1,0\n4,0,0,0,1\n", {"labels": "a:e"}),
        ("t.arff", f"{ARFF}@data\n1,1,1,0,0\n2,0,1,1,0\n3,0,0,1,0\n4,0,0,0,1\n", {"labels": "a:e"}),
        ("t.svm", "0,1 0:1\n1,2 0:2\n2 0:3\n3 0:4\n", {"tag_names": list("abde")}),
    ],
)
def test_tags_are_merged_and_dropped_in_every_form(write, name, content, options):
    path = write(name, content)
    options = options | CHANGES | {"untagged_rows": "skip"}
    data = read(path, **options)
    assert data.label_names == ["c", "e"] and data.y.tolist() == [[1, 0], [1, 0], [0, 0], [0, 1]]
    assert_array_equal(read(path, label_names=["e", "c"], **options).y, data.y[:, ::-1])
    assert_array_equal(next(read_batches(path, **options)).y, data.y)


def test_a_merged_label_is_missing_only_if_no_part_is_present(write):
    path = write("t.csv", "x,a,b\n1,1,\n2,0,\n3,0,0\n")
    y = read(path, "a:b", rename_tags={"b": "a"}, empty_labels="missing").y
    assert_array_equal(y, [[1], [nan], [0]])


def test_a_later_file_may_have_either_name_of_a_label_column(write):
    for header in ("x,a,d,e", "x,c,n,e"):
        path = write("t.csv", f"{header}\n5,1,0,0\n6,0,0,1\n")
        data = read(path, ["a", "d", "e"], label_names=["c", "e"], **CHANGES)
        assert data.y.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (
            {"rename_tags": {"psot": "a"}},
            "names 'psot', which is not one of the tags 'crad', 'post'",
        ),
        ({"drop_tags": "psot"}, "drop_tags names 'psot'"),
        ({"drop_tags": ["post", "crad"]}, "leaves no tag"),
        ({"rename_tags": {"crad": "post", "post": "a"}}, "give each tag its final name"),
        ({"rename_tags": {"crad": "a"}, "drop_tags": "a"}, "'a' is in both"),
        ({"drop_tags": "post", "label_names": ["post"]}, "one of the model's labels"),
        ({"tags_not_in_file": "missing"}, "must be one of 'unknown', 'absent'"),
    ],
)
def test_changes_that_make_no_sense(write, options, problem):
    with pytest.raises(ReadError, match=problem):
        read(write("all.csv", ALL), "t", **options)


HEADER = "label,issue,score,because,tags,accept"


@pytest.mark.parametrize("key", ["id", "row"])
def test_the_accepted_lines_of_a_sheet_are_applied(write, either_y, key):
    lines = [
        f"{key},text,{HEADER}",
        "2,lost my pin,post,missing,0.9,,crad,x",
        "2,lost my pin,crad,wrong,0.8,,crad,YES",
        "3,wet box,crad,missing,0.7,,post,no",
        "1,late parcel,post,wrong,0.6,,post,",
    ]
    sheet = write("sheet.csv", "\n".join(lines))
    data = read(write("all.csv", ALL), "t", columns="text", corrections=sheet)
    assert tags(data) == [["post"]] * 3 and data.corrected_tags == 2
    data = read(write("all.csv", ALL), "t", corrections=sheet, rename_tags={"post": "mail"})
    assert tags(data) == [["mail"]] * 3
    assert tags(read(write("all.csv", ALL), "t", corrections=sheet, drop_tags="post")) == [[]] * 3
    with pytest.raises(ReadError, match=r"sheet\.csv: is the sheet of an audit.*corrections="):
        read([write("all.csv", ALL), sheet], "t")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("2,wet box,post,missing,1,,,x", "line 2: id '2' has another 'text' in the data"),
        ("9,wet box,post,missing,1,,,x", "line 2: the data has no id '9'"),
        ("3,wet box,psot,missing,1,,,x", "line 2: 'psot' is not one of the tags"),
        ("3,wet box,post,odd,1,,,x", "line 2: the issue 'odd'"),
        ("3,wet box,post,wrong,1,,,maybe", "line 2: 'maybe' under 'accept'"),
        ("3,wet box,post,wrong,1,,,", "no line is marked"),
    ],
)
def test_a_sheet_that_does_not_fit_is_refused(write, line, problem):
    with pytest.raises(ReadError, match=problem):
        read(write("all.csv", ALL), "t", corrections=write("s.csv", f"id,text,{HEADER}\n{line}"))


def test_a_sheet_for_a_matrix_knows_its_rows_by_their_tags(write):
    sheet = write("s.csv", f"row,{HEADER}\n2,0,missing,1,,1;2,x\n")
    data = read(write("a.svm", "0 1:1\n1,2 1:2\n"), corrections=sheet)
    assert data.y.tolist() == [[1, 0, 0], [1, 1, 1]]
    with pytest.raises(ReadError, match="row 2 has other tags in the data"):
        read(write("a.svm", "1,2 1:2\n0 1:1\n"), corrections=sheet)


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("banking/fold*.json", {"labels": "intents", "columns": "text"}),
        ("banking/fold[01].json", {"labels": "intents", "columns": "text"}),
        ("cooking/cooking.*", {}),
        ("reuters/reuters-*.csv.gz", {"labels": "topics"}),
        ("goemotions/*.tsv", {"labels": "2", "header_row": 0, "columns": "1"}),
    ],
)
def test_the_parts_of_a_real_set_are_joined_as_they_are(real_data, pattern, options):
    assert read(str(real_data / pattern), **options).replaced_rows == 0
