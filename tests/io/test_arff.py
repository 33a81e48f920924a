from contextlib import suppress
from xml.sax.saxutils import quoteattr

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_array_equal
from scipy import sparse

from torch_rgmp.io import ReadError, read

HEADER = (
    "@relation 'r: -C -2'\n@attribute x numeric\n@attribute a {0,1}\n@attribute b {0,1}\n@data\n"
)
quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def xml(*names):
    labels = "".join(f"<label name={quoteattr(name)}/>" for name in names)
    return f'<labels xmlns="http://mulan.sourceforge.net/labels">{labels}</labels>'


def test_loose_syntax(write):
    text = r"""% a comment
    @RELATION r % another
    @ATTRIBUTE 'body mass, 5%' REAL
    @Attribute	"it\"s" Integer
    % between attributes
    @attribute c1{0,1}
    @attribute m\'usica { 0 , 1 } % trailing
    @DATA
    1.5, 2 ,1,'0' % after a row
    % between rows

    -2e1,3,0,1"""
    data = read(write("a.arff", text), ["c1", "m'usica"])
    assert data.feature_names == ["body mass, 5%", 'it"s']
    assert data.X.dtype == data.y.dtype == np.float32
    assert_array_equal(data.X, [[1.5, 2], [-20, 3]])
    assert_array_equal(data.y, [[1, 0], [0, 1]])


@pytest.mark.parametrize("last", ["{0 2,2 1}", "2,0,1"])
def test_sparse_empty_and_mixed_rows(write, last):
    data = read(write("a.arff", HEADER + "{0 0.5,1 1}\n{}\n" + last))
    assert sparse.issparse(data.X) and data.X.dtype == np.float32
    assert_array_equal(data.X.toarray(), [[0.5], [0], [2]])
    assert_array_equal(data.y, [[1, 0], [0, 0], [0, 1]])


def test_an_omitted_nominal_is_its_first_value(write):
    text = """@relation r
    @attribute colour {red,'light, blue'}
    @attribute x numeric
    @attribute note string
    @attribute a {1,0}
    @attribute b {no,yes}
    @data
    {0 'light, blue',1 4,2 'hi',3 0,4 yes}
    {}"""
    data = read(write("a.arff", text), ["a", "b"])
    assert data.X["colour"].tolist() == ["light, blue", "red"]
    assert data.X["x"].tolist() == [4, 0]
    assert data.X["note"].isna().tolist() == [False, True]
    assert_array_equal(data.y, [[0, 1], [1, 0]])


@pytest.mark.parametrize("row", ["?,?,1", "{0 ?,1 ?,2 1}", "?,?,'1'"])
def test_a_question_mark_is_missing(write, row):
    data = read(write("a.arff", HEADER + row))
    assert_array_equal(dense(data.X), [[nan]])
    assert_array_equal(data.y, [[nan, 1]])


def test_strings_dates_and_numbered_nominals(write):
    text = """@relation r
    @attribute s string
    @attribute d date "dd/MM/yyyy"
    @attribute n {1,2,3}
    @data
    '?',01/02/2024,3
    ?,?,?"""
    data = read(write("a.arff", text))
    assert data.y is None
    assert data.X.iloc[0].tolist() == ["?", pd.Timestamp("2024-02-01"), "3"]
    assert data.X.iloc[1].isna().all()
    assert isinstance(data.X["n"].dtype, pd.CategoricalDtype)


@pytest.mark.parametrize(
    ("relation", "labels"),
    [
        ("'r: -C 3'", ["a", "b", "c"]),
        ("'r: -C -3 -split 5'", ["b", "c", "d"]),
        ("r-weka.filters.Something -C 2", []),
    ],
)
def test_meka_header(write, relation, labels):
    attributes = "".join(f"@attribute {name} {{0,1}}\n" for name in "abcd")
    data = read(write("a.arff", f"@relation {relation}\n{attributes}@data\n1,0,0,1"))
    assert data.label_names == labels
    assert data.X.shape == (1, 4 - len(labels))


def test_xml_names_are_matched_whatever_their_order_and_escapes(write):
    names = [r"m\'usica", "caf\u00e9", r"'o\'clock'", r"dise\~no", "x"]
    text = "".join(f"@attribute {name} numeric\n" for name in names) + "@data\n1,0,0,1,7"
    path = write("a.arff", "@relation r\n" + text)
    labels = [r"dise\~no", "o'clock", "cafe\u0301", r"m\'usica"]
    data = read(path, write("l.xml", xml(*labels)))
    assert data.label_names == ["m'usica", "caf\u00e9", "o'clock", r"dise\~no"]
    assert_array_equal(data.y, [[1, 0, 0, 1]])
    with pytest.raises(ReadError, match=r"'nothing' of .*l\.xml"):
        read(path, write("l.xml", xml(*labels, "nothing")))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<labels>", "not valid XML"),
        ("<labels/>", "expected a <label"),
        ('<!DOCTYPE l [<!ENTITY a "a">]><l><label name="&a;"/></l>', "entities"),
    ],
)
def test_bad_xml(write, content, message):
    with pytest.raises(ReadError, match=message):
        read(write("a.arff", HEADER + "1,0,1"), write("l.xml", content))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,0", "2 values for 3"),
        ("1,0,2", "'2' in attribute 'b'"),
        ("1,0,0.5", "'0.5' in attribute 'b'"),
        ("one,0,1", "'one' in attribute 'x'"),
        ("1,0,1,{2}", "row weights"),
        ("{0 1,0 2}", "index 0 appears twice"),
        ("{1000000000000 1}", "past the last attribute"),
        ("{0 1,,1 1}", "cannot read"),
        ("{-1 1}", "cannot read"),
        ("{0 1", "must end with"),
        ("'1,0,1", "quotes"),
    ],
)
def test_a_bad_row_is_named(write, row, message):
    with pytest.raises(ReadError, match=rf"a\.arff, line 6: .*{message}"):
        read(write("a.arff", HEADER + row))


def test_a_numeric_label_must_be_binary(write):
    with pytest.raises(ReadError, match="data row 2: label 'x' is 3"):
        read(write("a.arff", HEADER + "1,0,1\n3,0,1"), "x")


values = st.floats(width=32, allow_infinity=False) | st.just(0.0)
flags = st.sampled_from([0.0, 1.0, nan])


@quick
@given(
    rows=st.lists(st.tuples(values, flags, flags), min_size=1, max_size=5),
    style=st.sampled_from(["dense", "sparse", "mixed"]),
    quote=st.sampled_from(["", "'"]),
)
def test_numbers_round_trip(write, rows, style, quote):
    lines = []
    for number, row in enumerate(rows):
        cells = ["?" if v != v else f"{quote}{v:.9g}{quote}" for v in row]
        if style == "dense" or (style == "mixed" and number % 2):
            lines.append(",".join(cells))
        else:
            lines.append("{" + ", ".join(f"{i} {c}" for i, c in enumerate(cells) if row[i]) + "}")
    data = read(write("a.arff", HEADER + "\n".join(lines)))
    assert_array_equal(np.hstack([dense(data.X), data.y]), np.float32(rows))


@quick
@given(st.lists(st.text("ab '\"\\,%{}?é\n", min_size=1), min_size=1, max_size=4))
def test_quoted_strings_round_trip(write, texts):
    escapes = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n"})
    rows = "".join(f"'{text.translate(escapes)}' % note\n" for text in texts)
    data = read(write("a.arff", f"@relation r\n@attribute s string\n@data\n{rows}"))
    assert data.X["s"].tolist() == texts


@quick
@given(st.text("01 ,{}?'%\\.\n-e", max_size=14))
def test_any_rows_are_read_or_refused(write, rows):
    with suppress(ReadError):
        data = read(write("a.arff", HEADER + rows))
        assert np.isin(np.nan_to_num(data.y), [0, 1]).all()


@pytest.mark.parametrize(
    ("terms", "pairs", "rows", "expected"),
    [
        (
            "1,1/1,1/1/2,3",
            [("1/1", "1"), ("1/1/2", "1/1")],
            "1/1/2\n3@1",
            [[1, 1, 1, 0], [1, 0, 0, 1]],
        ),
        (
            "root/a,root/b,a/c,b/c,a/d",
            [("c", "a"), ("c", "b"), ("d", "a")],
            "c\nd@b",
            [[1, 1, 1, 0], [1, 1, 0, 1]],
        ),
    ],
)
def test_a_hierarchy_implies_ancestors(write, terms, pairs, rows, expected):
    header = f"@attribute class hierarchical {terms}\n@attribute x numeric\n@data\n"
    data = read(write("a.arff", header + "".join(f"{row},1\n" for row in [*rows.split(), "?"])))
    assert data.hierarchy == pairs and data.feature_names == ["x"]
    assert_array_equal(data.y, [*expected, [nan] * 4])
    with pytest.raises(ReadError, match="line 4: the term 'z' is not in the declared hierarchy"):
        read(write("a.arff", header + "z,1\n"))


@pytest.mark.parametrize("space", ["\t", " ", " \t "])
def test_values_separated_by_spaces(write, space):
    assert read(write("a.arff", HEADER + f"0.5{space}1{space}0\n")).X.tolist() == [[0.5]]
    text = "@attribute c {'New York', Oslo}\n@attribute x real\n@data\n'New York'_?\nOslo_2\n"
    data = read(write("a.arff", text.replace("_", space)))
    assert data.X["c"].tolist() == ["New York", "Oslo"]
    assert_array_equal(data.X["x"], [nan, 2])


@pytest.mark.parametrize(
    ("pattern", "cell"),
    [
        ("yyyy-MM-dd HH:mm Z", "2024-03-01 00:00 +0200"),
        ("M/d/yyyy", "3/1/2024"),
        ("d MMMM yyyy", "1 March 2024"),
        ("EEE, MMM d, yy h a", "Fri, Mar 1, 24 12 AM"),
    ],
)
def test_the_fields_of_java_dates(write, pattern, cell):
    data = read(write("a.arff", f'@attribute d date "{pattern}"\n@data\n"{cell}"\n'))
    assert data.X["d"].tolist() == [pd.Timestamp("2024-03-01")]
