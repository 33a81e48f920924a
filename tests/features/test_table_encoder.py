import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer

from torch_rgmp.features import TableEncoder, _text

pytestmark = pytest.mark.filterwarnings("error")

TEXTS = ["rates rise and rise again", "the match ends in a draw", None, "rates fall in the end"]
MIXED = pd.DataFrame(
    {
        "docId": [11, 12, 13, 14],
        "Body": TEXTS,
        "price": [1.5, nan, 1000, -3],
        "city": ["Oslo", "Paris", "Oslo", None],
        "day": ["2024-01-15", None, "2023-07-01", "2024-03-02"],
        "notes": [None] * 4,
    }
)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def encode(frame, **types):
    return TableEncoder(types).fit(frame).transform(frame)


def test_each_column_is_described():
    encoder = TableEncoder().fit(MIXED)
    assert list(encoder.columns_.values()) == ["id", "text", "number", "category", "date", "ignore"]
    assert encoder.id_column_ == "docId"
    assert encoder.describe()[3] == "city: category, 2 levels"
    assert encoder.ids(MIXED.rename(columns=str.upper)).tolist() == [11, 12, 13, 14]
    assert encoder.ids(MIXED.drop(columns="docId")) is None


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("id", [1, 1, 2, 2], "number"),
        ("id", [0.5, 1.5, 2.5], "number"),
        ("paid", [1, 2, 3], "number"),
        ("Unnamed: 0", [0, 1, 2], "id"),
        ("user_id", ["a", "a", "b", "b"], "category"),
        ("ref", [f"DOC-{i}" for i in range(12)], "id"),
        ("zip", ["01234", "75001", "75002", "75003"], "category"),
        ("x", ["1,5", "2", "n/a"], "number"),
        ("x", [True, None, False], "number"),
        ("x", pd.Categorical([1, 2, 3]), "category"),
        ("x", ["New York", "San Jose"] * 3, "category"),
        ("x", ["北京市", "上海市"] * 3, "category"),
        ("x", ["1.2.10", "1.3.11"] * 2, "category"),
        ("x", ["今天天气很好", "股票市场下跌"], "text"),
        ("x", [["a", "b"], ["c"]], "text"),
        ("x", pd.date_range("2024", periods=3, tz="UTC"), "date"),
    ],
)
def test_inferred_types(name, cells, kind):
    frame = pd.DataFrame({name: cells, "other": 1.0})
    encoder = TableEncoder().fit(frame)
    assert encoder.columns_[name] == kind
    assert encoder.transform(frame).shape[0] == len(frame)


def test_a_numeric_frame_is_exactly_its_array():
    frame = pd.DataFrame({0: [0.1, nan], 1: [True, False], 2: pd.array([3, None]), 3: [nan, nan]})
    X = encode(frame)
    assert X.dtype == np.float32
    assert_array_equal(X, np.float32([[0.1, 1, 3, nan], [nan, 0, nan, nan]]))


def test_sparse_columns_stay_sparse():
    matrix = sparse.csr_matrix([[0, 2.5], [1, 0], [0, 0]])
    frame = pd.DataFrame.sparse.from_spmatrix(matrix)
    X = encode(frame)
    assert X.format == "csr" and (matrix != X).nnz == 0
    assert encode(frame.assign(city=["a", "b", "a"])).nnz == 5


def test_without_text_the_output_is_dense():
    X = encode(MIXED.drop(columns="Body"))
    assert_array_equal(X[:, :3], [[1.5, 1, 0], [nan, 0, 1], [1000, 1, 0], [-3, 0, 0]])
    assert_allclose(X[:, 3], [2024.04, nan, 2023.5, 2024.17], atol=0.01)


def test_with_text_the_blocks_have_like_norms():
    X = encode(MIXED)
    assert X.format == "csr" and X.dtype == np.float32 and np.isfinite(X.data).all()
    tfidf = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+")
    expected = tfidf.fit_transform([text or "" for text in TEXTS]).toarray()
    text, rest = np.hsplit(X.toarray(), [expected.shape[1]])
    assert_allclose(text, expected, rtol=1e-6)
    assert np.square(rest).sum(axis=1).mean() == pytest.approx(1)
    assert abs(TableEncoder().fit(MIXED).transform(MIXED.assign(price=1e30))).max() < 4


def test_a_large_category_is_sparse():
    X = encode(pd.DataFrame({"shop": [f"shop{i % 300}" for i in range(900)]}))
    assert X.shape == (900, 300) and X.nnz == 900


def test_the_vocabulary_is_pruned_and_capped(monkeypatch):
    frame = pd.DataFrame({"t": [f"common group{i % 3} only{i}" for i in range(300)]})
    assert encode(frame).shape[1] == 4
    assert encode(frame[:6]).shape[1] == 10
    monkeypatch.setattr(_text, "_MOST_TERMS", 2)
    assert encode(frame).shape[1] == 2


@pytest.mark.parametrize(
    ("texts", "query"),
    [
        (["今天天气很好", "股票市场下跌"], "市场"),
        (["आज मौसम अच्छा है", "शेयर बाज़ार गिरा"], "गिरा"),
        (["Хорошая погода", "Рынок упал"], "РЫНОК"),
        (["วันนี้อากาศดี", "ตลาดหุ้นตก"], "ตลาด"),
    ],
)
def test_text_in_other_scripts(texts, query):
    encoder = TableEncoder({"t": "text"}).fit(pd.DataFrame({"t": texts}))
    X = encoder.transform(pd.DataFrame({"t": [*texts, query]})).toarray()
    assert X[1] @ X[2] > 0.4 > X[0] @ X[2]


def test_columns_are_matched_by_name():
    encoder = TableEncoder().fit(MIXED)
    other = MIXED.iloc[:, 4:0:-1].rename(columns=lambda name: f" {name.upper()}").assign(extra=1)
    assert_array_equal(dense(encoder.transform(other)), dense(encoder.transform(MIXED)))
    with pytest.raises(ValueError, match="lacks the column 'price'"):
        encoder.transform(MIXED.drop(columns="price"))


def test_one_column_does_not_stand_in_for_two():
    frame = pd.DataFrame({"a": [1], "A": [2]})
    with pytest.raises(ValueError, match="lacks the column 'A'"):
        TableEncoder().fit(frame).transform(frame[["a"]])


def test_unseen_and_respelled_values():
    encoder = TableEncoder().fit(MIXED[["Body", "city"]])
    with pytest.warns(UserWarning, match="'Rome' is not a level"):
        X = encoder.transform(pd.DataFrame({"Body": ["zebra", nan], "city": ["Rome", " OSLO"]}))
    assert X.getnnz(axis=1).tolist() == [0, 1]
    encoder = TableEncoder({"c": "category"}).fit(pd.DataFrame({"c": [1, 2]}))
    assert_array_equal(encoder.transform(pd.DataFrame({"c": ["2.0", 1.0]})), [[0, 1], [1, 0]])


@pytest.mark.parametrize("frame", [MIXED, MIXED.drop(columns="Body"), pd.DataFrame(np.eye(3))])
def test_state_and_pickle_round_trip(frame):
    encoder = TableEncoder().fit(frame)
    expected = dense(encoder.transform(frame))
    state = json.loads(json.dumps(encoder.state(), allow_nan=False))
    for copy in (TableEncoder.from_state(state), pickle.loads(pickle.dumps(encoder))):
        assert (copy.columns_, copy.id_column_) == (encoder.columns_, encoder.id_column_)
        assert_array_equal(dense(copy.transform(frame)), expected)
        assert copy.transform(frame[:0]).shape == (0, expected.shape[1])
    with pytest.raises(ValueError, match="not the state"):
        TableEncoder.from_state({"columns": [{"name": "x"}]})


@pytest.mark.parametrize(
    "layout", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"]
)
@pytest.mark.parametrize("time", ["", " %H:%M"])
def test_ways_of_writing_dates(layout, time):
    dates = pd.to_datetime(["2024-02-01", "2023-11-28"]) + pd.Timedelta(hours=15 if time else 0)
    written = pd.DataFrame({"d": dates.strftime(layout + time)})
    expected = encode(pd.DataFrame({"d": dates}))
    assert_array_equal(encode(written), expected)
    assert_array_equal(TableEncoder().fit(written).transform(written[:1]), expected[:1])


def test_ambiguous_dates_need_an_order():
    frame = pd.DataFrame({"d": ["01/02/2024"]})
    with pytest.raises(ValueError, match=r"column 'd', row 1: '01/02/2024'.*'date-dmy'"):
        encode(frame)
    assert_array_equal(encode(frame, d="date-dmy"), encode(pd.DataFrame({"d": ["2024-02-01"]})))
    assert_array_equal(encode(frame, d="date-mdy"), encode(pd.DataFrame({"d": ["2024-01-02"]})))


@pytest.mark.parametrize(("cell", "kind"), [("1.5", "number"), ("2024-01-15", "date")])
def test_a_stray_word_is_an_error_until_the_type_is_given(cell, kind):
    frame = pd.DataFrame({"x": [cell] * 4 + ["unknown"]})
    with pytest.raises(ValueError, match=f"column 'x', row 5: 'unknown' is not a {kind}"):
        encode(frame)
    with pytest.warns(UserWarning, match="row 5: 'unknown'.*read as missing"):
        assert np.isnan(TableEncoder().fit(frame[:4]).transform(frame[4:])).all()
    with pytest.warns(UserWarning, match="read as missing"):
        assert np.isnan(encode(frame, x=kind)[:, 0]).tolist() == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("frame", "types", "message"),
    [
        (pd.DataFrame({"x": [1, np.inf]}), {}, "column 'x', row 2: 'inf' is infinite"),
        (pd.DataFrame({"x": [1e300]}), {}, "too large"),
        (pd.DataFrame({"x": ["1,234"]}), {}, "decimal comma or a thousands"),
        (pd.DataFrame({"x": ["2024-13-01"]}), {}, "not a date"),
        (pd.DataFrame({"x": ["13/01/2024", "01/13/2024"]}), {}, "row 2.*with the day first"),
        (pd.DataFrame({"x": [[0.5, 1.5]]}), {}, "not a single value"),
        (pd.DataFrame({"id": [1, 2]}), {}, "no column to learn from"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), {}, "several columns"),
        (MIXED[:0], {}, "no rows"),
        (MIXED, {"cost": "number"}, "'cost', which is not one of the columns"),
        (MIXED, {"price": "money"}, "'money' of column 'price'"),
    ],
)
def test_refusals(frame, types, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder(types).fit(frame)


def test_use_before_fit():
    with pytest.raises(NotFittedError):
        TableEncoder().transform(MIXED)
