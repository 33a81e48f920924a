import bz2
import csv
import gzip
import io
import lzma
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_array_equal

from torch_rgmp.io import ReadError, _limits, read

pytestmark = pytest.mark.filterwarnings("error")
quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)

CLEAN = 'id,text,price,tags\n007,"Café, at last",1234.5,a|b\n008,Rain,-0.25,\n009,Sun,,b\n'
EUROPEAN = "id;text;price;tags\n007;Café, at last;1.234,5;a, b\n008;Rain;-0,25;\n009;Sun;n/a;b\n"


def check(data):
    expected = {
        "id": pd.Series(["007", "008", "009"], dtype=object),
        "text": pd.Series(["Café, at last", "Rain", "Sun"], dtype=object),
        "price": [1234.5, -0.25, nan],
    }
    pd.testing.assert_frame_equal(data.X.rename(columns=str.lower), pd.DataFrame(expected))
    assert data.label_names == ["a", "b"]
    assert_array_equal(data.y, [[1, 1], [0, 0], [0, 1]])


SAVED = {
    "clean": CLEAN,
    "semicolons": EUROPEAN,
    "tabs": EUROPEAN.replace(";", "\t"),
    "sep line": "sep=;\n" + EUROPEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "repeated header": CLEAN.replace("009", "id,text,price,tags\n009"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "header case": CLEAN.replace("id,text,price,tags", " ID, Text ,PRICE\u00a0, Tags"),
    "padding": CLEAN.replace(',"', ', "').replace('",', '" , '),
    "margins": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode("utf-16")),
}


@pytest.mark.parametrize("name", ["t.csv", "unknown.txt"])
@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving(write, way, name):
    check(read(write(name, SAVED[way]), "tags"))


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Sales, by month\n\n" + CLEAN, "line 3: taken as the header"),
        ("Sales;;;\nExported;today;;\n" + EUROPEAN, "line 3: taken as the header"),
    ],
)
def test_a_title_is_left_out_and_told(write, content, note):
    path = write("t.csv", content)
    with pytest.warns(UserWarning, match=note):
        check(read(path, "tags"))
    with pytest.warns(UserWarning, match=note):
        assert read(path).feature_names == ["id", "text", "price", "tags"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["€€€ §§", "Ã© Ã¼ é", "coding: cp1252 é"])
@pytest.mark.parametrize("above", [1, 2, 2**21])
def test_unicode_is_found_from_any_text_at_any_place(write, encoding, text, above):
    path = write("t.csv", f"x,text\n1,{'a' * above}\n2,{text} é\n".encode(encoding))
    assert read(path, delimiter=",").X["text"][1] == f"{text} é"


@pytest.mark.parametrize(
    ("encoding", "text", "tag"),
    [
        ("cp1251", "курьер так и не привёз мой заказ", "доставка"),
        ("cp1252", "Die Gebühr wurde zu spät erstattet", "Rückgabe"),
        ("cp1250", "przesyłka dotarła za późno", "płatność"),
        ("cp932", "荷物がまだ届いていません", "配送"),
        ("gbk", "我的包裹到现在还没有收到", "配送"),
        ("utf-16-le", "the parcel is late", "post"),
        ("ascii", "C+AGE-x +ZeVnLIqe- ~{ab~}", "post"),
    ],
)
def test_other_encodings(write, encoding, text, tag):
    data = read(write("t.csv", f"text,tags\n{text},{tag}\n".encode(encoding)), "tags")
    assert data.X["text"].tolist() == [text]
    assert data.label_names == [tag]


@pytest.mark.parametrize("rows", [1, 3, 300])
@pytest.mark.parametrize(
    "cell", ["£5", "€5", "20°", "½", "©", "5 ¥", "5 µg", "naïve", "café", "it\u2019s"]
)
def test_a_lone_sign_is_read_rightly_or_refused(write, cell, rows):
    path = write("t.csv", ("item,note,tags\n" + f"box,{cell},a\n" * rows).encode("cp1252"))
    expected = read(path, encoding="cp1252").X
    try:
        pd.testing.assert_frame_equal(read(path).X, expected)
    except ReadError as error:
        assert "too few words to show its encoding" in str(error) and "encoding=" in str(error)


def test_a_sign_among_english_words_is_windows_1252(write):
    texts = ["I was charged £5 twice for the same order", "where is the parcel that I paid for"]
    assert (
        read(write("t.csv", "\n".join(["text", *texts]).encode("cp1252"))).X["text"][0] == texts[0]
    )


@pytest.mark.parametrize(
    "text", ["Die Gebühr wurde zu spät erstattet", "мой заказ", "it\u2019s late"]
)
@pytest.mark.parametrize("place", [0, 1, 20])
def test_a_stray_line_of_windows_1252_among_utf_8_is_refused(write, text, place):
    lines = [f"{text},a\n".encode()] * 20
    lines.insert(place, "café crème,b\n".encode("cp1252"))
    with pytest.raises(ReadError, match=f"is UTF-8 and line {place + 2} is not; .* encoding="):
        read(write("t.csv", b"text,t\n" + b"".join(lines)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("name", ["😊", "上a", "a上"])
def test_a_character_may_hold_the_byte_of_a_line_break(write, encoding, name):
    data = read(write("t.csv", f"\ufeff{name},b\né,é\n".encode(encoding)))
    assert data.feature_names == [name, "b"]


def test_a_byte_of_another_encoding_is_located(write):
    path = write("t.csv", b"x,t\n" + b"1,a\n" * 5000 + b"2,\xe9\n")
    with pytest.raises(ReadError, match="line 5002: not utf-8 text; set encoding="):
        read(path, encoding="utf-8")
    path = write("t.csv", b"x,t\n" + b"1,a\n" * 60_000 + b"2,\xe9\n")  # past what chardet reads
    with pytest.raises(ReadError, match="line 60002: not utf-8 text; set encoding="):
        read(path)
    assert read(path, encoding="cp1252").X["t"].iloc[-1] == "é"


@pytest.mark.parametrize(
    ("content", "message", "option", "first"),
    [
        ('x,t\n"1,234",a\n', "line 2: '1,234' in column 'x'.*decimal=", {"decimal": "."}, 1234),
        ("x;t\n1.234;a\n", "line 2: '1.234' in column 'x'.*decimal=", {"decimal": ","}, 1234),
        ('x\tt\n"Hi" I said\ta\n', "line 2: .*quoting=False", {"quoting": False}, '"Hi" I said'),
        ("1,5\n3,4\n", "line 1: .*header_row=1", {"header_row": 1}, 3),
        ("x,m:t\n1,5:a,b\n", "line 2: .*delimiter=", {"delimiter": ":"}, 1.5),
    ],
)
def test_an_option_settles_a_doubt(write, content, message, option, first):
    path = write("t.csv", content)
    with pytest.raises(ReadError, match=message):
        read(path)
    assert read(path, **option).X.iloc[0, 0] == first


def test_other_columns_settle_the_decimal_mark(write):
    assert read(write("t.csv", "x;y\n1.234;0,5\n")).X["x"][0] == 1234
    assert read(write("t.csv", "x;y\n1.234;0.5\n")).X["x"][0] == 1.234
    assert read(write("t.csv", "x,y\n1.234,5\n")).X["x"][0] == 1.234


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2"], [1, -2]),
        (["1 234,5", "\u22122"], [1234.5, -2]),
        (["$1,234.50", "($2.00)"], [1234.5, -2]),
        (["12.5%", "1e-3"], [0.125, 0.001]),
        (["\uff11\uff12", "3-"], [12, -3]),
        (["TRUE", "false"], [True, False]),
        (["007", "12"], None),
        (["12345678901234567890", "1"], None),
        (["$1", "€1"], None),
        (["NA", "DE"], None),
        (["1.5", "about 2"], None),
    ],
)
def test_cells_are_numbers_or_stay_text(write, cells, expected):
    data = read(write("t.tsv", "x\tt\n" + "".join(f"{cell}\ta\n" for cell in cells)))
    assert data.X["x"].tolist() == (expected or cells)


def test_text_columns_stay_text(write):
    data = read(write("t.csv", "Code,x\n1.10,1\n,2\n"), text_columns=["code", "absent"])
    assert data.X["Code"].tolist() == ["1.10", None]
    assert data.y is None and data.label_names == []


def test_one_column_of_long_texts(write):
    texts = ["one; two | three", "word, " * 40_000 + "end"]
    data = read(write("t.csv", pd.DataFrame({"text": texts}).to_csv(index=False)))
    assert data.X["text"].tolist() == texts


@pytest.mark.parametrize("labels", ["tag_*", ["TAG_B", "tag_a"]])
@pytest.mark.parametrize("words", ["1 0", "1.0 0.0", "TRUE false", "Yes no", "1,0 0,0"])
def test_one_column_per_label(write, labels, words):
    yes, no = words.split()
    data = read(write("t.csv", f"x;tag_a;tag_b\n5;{yes};{no}\n6;;{yes}\n"), labels)
    assert (data.feature_names, data.label_names) == (["x"], ["tag_a", "tag_b"])
    assert_array_equal(data.y, [[1, 0], [nan, 1]])


def test_labels_follow_the_given_names(write):
    path = write("t.csv", "x,b,a,tags\n5,1,0,B|c\n")
    assert_array_equal(read(path, ["a", "b"], label_names=["a", "b"]).y, [[0, 1]])
    with pytest.warns(UserWarning, match="not known labels: 'c'"):
        assert_array_equal(read(path, "tags", label_names=["b", "a"]).y, [[1, 0]])
    kept = read(path, "tags", label_names=["b", "a"], new_tags=True)
    assert kept.label_names == ["b", "a", "c"] and kept.y.tolist() == [[1, 0, 1]]
    with pytest.raises(ReadError, match="no labels named 'z'"):
        read(path, ["a", "b"], label_names=["a", "z"])


@pytest.mark.parametrize(
    ("content", "labels", "message"),
    [
        ("x,t\n1,a\n", "topics", "'topics', which matches no column of 'x', 't'"),
        ("x,a,b\n1,0,1\n2,1,maybe\n", ["a", "b"], "line 3: label column 'b' holds 'maybe'"),
        ('x,t\n"two\nlines",a\n1,b,c\n', "t", "line 4: 3 cells, but the header has 2"),
        ('x,t\n1,a\n"open,b\n2,c\n', "t", "line 3: a quoted cell"),
        ("x,x,t\n1,2,a\n", "t", "2 columns are named 'x'"),
        ("x,t\n1,\n", "t", "holds no tags"),
        ("x,t\nb\0,a\n", "t", "line 2: holds a NUL"),
        ("x,t\n", "t", "no rows"),
        ("", "t", "empty"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "tags", "cannot be read"),
    ],
)
def test_errors_are_one_line_that_names_the_file(write, content, labels, message):
    with pytest.raises(ValueError, match=rf"t\.csv.*{message}") as error:
        read(write("t.csv", content), labels)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "option",
    [
        {"format": "xls"},
        {"decimal": ";"},
        {"delimiter": "::"},
        {"encoding": "zip"},
        {"header_row": -1},
        {"untagged_rows": "drop"},
    ],
)
def test_bad_options(write, option):
    with pytest.raises(ReadError, match=next(iter(option))):
        read(write("t.csv", CLEAN), **option)


def test_an_absent_file(tmp_path):
    with pytest.raises(ReadError, match="no such file"):
        read(tmp_path / "absent.csv")


def test_limits(write, monkeypatch):
    monkeypatch.setattr(_limits, "EXPANDED_BYTES", 2**20)
    with pytest.raises(ReadError, match="expands more than"):
        read(write("t.csv.gz", gzip.compress(b"a,b\n" * 2**20)))
    monkeypatch.setattr(_limits, "LINE_CHARACTERS", 100)
    with pytest.raises(ReadError, match="line 2: longer than the limit"):
        read(write("t.csv", "a,b\n" + "x" * 200))


@quick
@given(
    rows=st.lists(
        st.tuples(st.text('ab,;|"\t\n é'), st.floats(-1e12, 1e12), st.sets(st.sampled_from("pqr"))),
        min_size=1,
        max_size=5,
    ),
    delimiter=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_tables_round_trip(write, rows, delimiter, decimal, encoding):
    texts = [f"<{text}>" for text, _, _ in rows]
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter)
    writer.writerow(["text", "x", "tags"])
    for text, (_, number, tags) in zip(texts, rows, strict=True):
        writer.writerow([text, repr(number).replace(".", decimal), "|".join(tags)])
    path = write("t.csv", out.getvalue().encode(encoding))
    as_written = {"untagged_rows": "keep", "repeated_rows": "keep"}
    data = read(path, "tags", decimal=decimal, label_names=list("pqr"), **as_written)
    assert data.X["text"].tolist() == texts
    assert data.X["x"].tolist() == [number for _, number, _ in rows]
    assert_array_equal(data.y, [[tag in tags for tag in "pqr"] for _, _, tags in rows])


@quick
@given(st.text('ta1,;"\n .[', max_size=20).map(str.encode) | st.binary(max_size=20))
def test_any_bytes_are_read_or_refused(write, content):
    with suppress(ReadError), warnings.catch_warnings(action="ignore"):
        data = read(write("t.txt", b"x,t\n" + content), "t")
        assert len(data.X) == len(data.y) and np.isin(np.nan_to_num(data.y), [0, 1]).all()


def test_a_hand_typed_column_is_not_cut_at_its_commas(write):
    path = write("t.csv", "text\nyes, please\nno, thanks\n")
    assert read(path, text_columns=["text"]).X["text"].tolist() == ["yes, please", "no, thanks"]
