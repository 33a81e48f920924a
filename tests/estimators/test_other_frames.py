"""Other libraries' tables and columns work as pandas and lists do."""

from collections import UserList

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from torch_rgmp import RGMPClassifier

COLUMNS = {
    "text": ["late parcel again", "lost my card", "card and parcel"] * 6,
    "size": [1.5, None, 3.0] * 6,
    "city": ["Oslo", "Bern", None] * 6,
}
TAGS = [["post"], ["bank"], ["bank", "post"]] * 6
FRAME = pd.DataFrame(COLUMNS)


def fit(X, y=TAGS):
    return RGMPClassifier.paper(max_epochs=1, channels=8, verbose=False, random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def of_table():
    return fit(FRAME)


@pytest.fixture(scope="module")
def of_texts():
    return fit(COLUMNS["text"])


@pytest.mark.parametrize(
    "table", [pl.DataFrame, pl.LazyFrame, pa.table, dict, lambda _: FRAME.to_dict("records")]
)
def test_tables(of_table, table):
    expected = of_table.predict_proba(FRAME)
    assert_array_equal(of_table.predict_proba(table(COLUMNS)), expected)
    assert_array_equal(fit(table(COLUMNS), pl.Series(TAGS)).predict_proba(FRAME), expected)


@pytest.mark.parametrize("column", [pl.Series, pa.array, UserList, tuple, iter])
def test_columns_of_texts(of_texts, column):
    texts = COLUMNS["text"]
    expected = of_texts.predict_proba(texts)
    assert_array_equal(of_texts.predict_proba(column(texts)), expected)
    assert_array_equal(fit(column(texts)).predict_proba(texts), expected)


def test_a_table_of_labels(of_table):
    y = pl.DataFrame({"post": [1, 0, 1] * 6, "bank": [False, True, True] * 6})
    assert of_table.evaluate(FRAME, y) == pytest.approx(of_table.evaluate(FRAME, TAGS), nan_ok=True)


def test_a_dict_is_one_row(of_table):
    row = FRAME.iloc[0].to_dict()
    assert_array_equal(of_table.predict_proba(row), of_table.predict_proba(FRAME[:1]))
    assert str(of_table.explain(pl.DataFrame([row]))) == str(of_table.explain(row))


@pytest.mark.parametrize("X", [[], FRAME[:0], pl.DataFrame(COLUMNS)[:0], np.zeros((0, 3))])
def test_no_rows(of_table, X):
    assert of_table.predict(X).shape == of_table.predict_proba(X).shape == (0, 2)
    assert of_table.predict_tags(X, min_precision=0.1) == []
    assert of_table.predict_top_k(X, 1)[0].shape == (0, 1)


def test_a_known_tag_that_training_never_saw_is_kept(of_texts):
    with pytest.warns(UserWarning, match="never saw.*'zinc'"):
        first, second = of_texts.predict_tags(["a", "b"], known=[["zinc", "post"], []])
    assert first[:2] == ["zinc", "post"] and "zinc" not in second
