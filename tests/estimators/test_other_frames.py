"""Other libraries' tables and columns work as pandas and lists do."""

from collections import UserList

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from torch_rgmp import RGMPClassifier, RGMPRefiner, audit, compare, metrics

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


def shuffled_scores():
    """Scores whose columns are not in the labels' order."""
    true = np.array([["post" in row, "bank" in row] for row in TAGS])
    noise = np.random.default_rng(0).random(true.shape)
    return dict(zip(["post", "bank"], (0.4 * true + 0.6 * noise).T.tolist(), strict=True))


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table, dict])
def test_a_refiner_matches_scores_by_name(table):
    def refiner(scores):
        return RGMPRefiner(max_epochs=1, verbose=False, random_state=0).fit(scores, TAGS)

    other, frame = table(shuffled_scores()), pd.DataFrame(shuffled_scores())
    reference = refiner(frame)
    expected = reference.predict_proba(frame)
    assert_array_equal(reference.predict_proba(other), expected)
    assert_array_equal(refiner(other).predict_proba(frame), expected)
    if table is not dict:  # a list of dicts is rows, and not models
        assert_array_equal(refiner([other]).predict_proba(frame), expected)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, dict])
def test_decide_matches_probabilities_by_name(of_table, table):
    proba = table({"post": [1.0, 0.0], "bank": [0.0, 1.0]})
    assert of_table.label_names_ == ["bank", "post"]
    assert of_table.decide(proba).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table, dict])
def test_metrics_match_scores_by_name(table):
    other, frame = table(shuffled_scores()), pd.DataFrame(shuffled_scores())
    decided = (frame > 0.5).to_numpy()
    assert metrics.roc_auc(TAGS, other) == metrics.roc_auc(TAGS, frame)
    assert metrics.evaluate(TAGS, other, decided) == metrics.evaluate(TAGS, frame, decided)
    flags = (frame > 0.5).assign(unused=False)
    found = metrics.per_label(TAGS, table(flags.to_dict("list")))
    pd.testing.assert_frame_equal(found, metrics.per_label(TAGS, flags))


def test_compare_takes_a_dict_and_audit_an_iterator():
    quick = RGMPClassifier.paper(max_epochs=1, channels=8, verbose=False, random_state=0)
    options = {"estimator": quick, "folds": 2}
    assert compare(COLUMNS, TAGS, **options) == compare(FRAME, TAGS, **options)
    texts, options = 2 * COLUMNS["text"], {"estimator": RGMPClassifier(max_epochs=1, verbose=False)}
    assert audit(iter(texts), 2 * TAGS, **options).equals(audit(texts, 2 * TAGS, **options))
