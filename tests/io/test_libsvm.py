import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from torch_rgmp.io import ReadError, _types, read

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.mark.parametrize("name", ["a.svm", "a.txt"])
def test_rows_without_labels_or_features_are_kept(write, name):
    data = read(write(name, "# note\n0,2 0:1 2:-2e1\n 1:0.25\n1 # note\n\n"))
    assert sparse.issparse(data.X) and data.X.dtype == np.float32
    assert_array_equal(data.X.toarray(), [[1, 0, -20], [0, 0.25, 0], [0, 0, 0]])
    assert_array_equal(data.y, [[1, 0, 1], [0, 0, 0], [0, 1, 0]])
    assert data.label_names == ["0", "1", "2"]


@pytest.mark.parametrize("name", ["a.svm", "a.txt"])
@pytest.mark.parametrize(
    "row", ["1,2 qid:3 0:5 2:7", "1.0,2.0 0:5 2:7", "+1, 2,\t2:7  0:5", "2,1,1 0:5e0 2:+7."]
)
def test_ways_of_writing_a_row(write, name, row):
    data = read(write(name, f"{row}\n0 1:1\n"))
    assert_array_equal(data.X.toarray(), [[5, 0, 7], [0, 1, 0]])
    assert_array_equal(data.y, [[0, 1, 1], [1, 0, 0]])


def test_a_late_bad_line_is_named(write):
    with pytest.raises(ReadError, match=r"line 79: .*'2:x'"):
        read(write("a.svm", "# note\n" + "0 1:1\n" * 77 + "0 2:x\n" + "0 1:1\n" * 30))


def test_the_header_sets_the_shape(write):
    data = read(write("a.txt", "2 5 4\n0 1:1\n1 2:1\n"))
    assert (data.X.shape, data.y.shape) == ((2, 5), (2, 4))
    with pytest.raises(ReadError, match="announces 3 rows, but there are 1"):
        read(write("a.txt", "3 5 4\n0 1:1\n"))


def test_a_test_file_lines_up_with_its_training_file(write):
    train = read(write("train.svm", "0,2 0:1 1:2 4:3\n"))
    like = {"n_features": train.X.shape[1], "label_names": train.label_names}
    test = read(write("test.svm", "1 1:2\n"), **like)
    assert_array_equal(test.X.toarray(), [[0, 2, 0, 0, 0]])
    assert_array_equal(test.y, [[0, 1, 0]])
    with pytest.warns(UserWarning, match="from index 5 on"):
        assert read(write("test.svm", "1 9:2\n"), **like).X.shape == (1, 5)


def test_counting_from_one(write):
    data = read(write("a.svm", "1 2 1\n0 1:5 2:6\n"), zero_based=False)
    assert_array_equal(data.X.toarray(), [[5, 6]])
    assert data.feature_names == ["1", "2"]


def test_many_labels_stay_sparse(write, monkeypatch):
    monkeypatch.setattr(_types, "_DENSE_LABEL_CELLS", 100)
    y = read(write("a.svm", "500 1:1\n")).y
    assert sparse.issparse(y) and y.indices.tolist() == [500]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 1000000000000:1", "past the limits"),
        ("1000000000000 1:1", "past the limits"),
        ("1 1000000000000 2", "past the limits"),
        ("0 1:1 1:2", "twice"),
        ("-1 1:1", "'-1'"),
        ("0.5 1:1", "expected labels"),
        ("0 1:0,5", "'1:0,5'"),
        ("0 1:", "'1:'"),
    ],
)
def test_a_bad_line_is_named(write, line, message):
    with pytest.raises(ReadError, match=rf"a\.svm, line 1: .*{message}"):
        read(write("a.svm", line))


@quick
@given(
    arrays(np.float32, (4, 3), elements=st.floats(-1e6, 1e6, width=32) | st.just(0)),
    arrays(np.int64, (4, 2), elements=st.integers(0, 1)),
    st.booleans(),
)
def test_what_scikit_learn_writes_round_trips(write, X, y, zero_based):
    out = io.BytesIO()
    dump_svmlight_file(X, y, out, zero_based=zero_based, multilabel=True)
    path = write("a.svm", out.getvalue())
    data = read(path, n_features=3, label_names=["0", "1"], zero_based=zero_based)
    assert_array_equal(data.X.toarray(), X)
    assert_array_equal(data.y, y)


@quick
@given(st.text("012:, .-e#\n", max_size=12))
def test_any_line_is_read_or_refused(write, text):
    with suppress(ReadError):
        data = read(write("a.svm", "0 1:1\n" + text))
        assert data.X.shape[0] == data.y.shape[0]
