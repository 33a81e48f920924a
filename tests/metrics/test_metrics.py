import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import metrics as sk

from torch_rgmp import metrics
from torch_rgmp.metrics.sweep import THRESHOLDS, Sweep

NAN = np.nan


@settings(max_examples=30)
@given(rows=st.integers(1, 20), labels=st.integers(2, 8), zero=st.sampled_from([0, 1]))
def test_agrees_with_scikit_learn(rows, labels, zero):
    rng = np.random.default_rng(rows * labels)
    (y, guess), weight = rng.random((2, rows, labels)) < 0.25, {"sample_weight": rng.random(rows)}
    for name, average in [("example_f1", "samples"), ("micro_f1", "micro"), ("macro_f1", "macro")]:
        got = getattr(metrics, name)(sparse.csr_array(y), guess, zero_division=zero, **weight)
        assert got == pytest.approx(
            sk.f1_score(y, guess, average=average, zero_division=zero, **weight)
        )
    assert metrics.hamming_accuracy(y, guess, **weight) == pytest.approx(
        1 - sk.hamming_loss(y, guess, **weight)
    )
    assert metrics.subset_accuracy(y, guess) == pytest.approx(sk.accuracy_score(y, guess))
    proba = rng.random(y.shape)
    assert metrics.log_loss(y, proba) == pytest.approx(
        sk.log_loss(y.ravel(), proba.ravel(), labels=[False, True])
    )
    expected = sk.precision_recall_fscore_support(y, guess, zero_division=0)
    table = metrics.per_label(y, guess)
    np.testing.assert_allclose(table[["precision", "recall", "f1", "support"]].T, expected)


def test_only_zero_over_zero_is_undefined():
    for score in (metrics.example_f1, metrics.micro_f1, metrics.macro_f1):
        assert score([[0, 1]], [[1, 0]], zero_division=1) == 0
        assert score([[0, 0]], [[0, 0]], zero_division=1) == 1
        assert score([[0, 0]], [[0, 0]]) == 0


def test_missing_labels_rows_and_columns_are_left_out():
    y = [[1, NAN, 0, NAN], [0, 1, 1, NAN], [NAN] * 4]
    proba = np.array([[0.6, 0.9, 0.1, 1], [0.8, 0.7, 0.2, 1], [1, 1, 1, 1]])
    scores = metrics.evaluate(y, proba, proba > 0.5)
    expected = {"example_f1": 0.75, "micro_f1": 2 / 3, "macro_f1": 5 / 9, "hamming_accuracy": 0.6}
    expected |= {"subset_accuracy": 0.5, "precision_at_1": 0.5, "precision_at_3": 0.5}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_lists_of_tags_are_matched_by_name():
    assert metrics.micro_f1([["b"], ["c"]], [["a", "b"], ["c"]]) == pytest.approx(0.8)


def test_precision_at_k_and_calibration():
    scores = np.arange(40.0)[None]
    assert metrics.precision_at_k((scores == 39) | (scores == 36), scores, 4) == 0.5
    assert metrics.calibration_error([[1], [0], [0], [0]], np.full((4, 1), 0.25)) == 0
    assert metrics.calibration_error([[1], [0]], [[0.1], [0.7]]) == pytest.approx(0.8)


def test_sweep_in_batches_equals_each_threshold_alone():
    rng = np.random.default_rng(0)
    y, scores = (rng.random((30, 5)) < 0.3).astype(float), rng.random((30, 5)).astype(np.float32)
    sweep = Sweep(5)
    sweep.update(y[:7], scores[:7])
    sweep.update(y[7:], scores[7:])
    for name, curve in sweep.curves().items():
        expected = [getattr(metrics, name)(y, scores >= t) for t in THRESHOLDS[::10]]
        np.testing.assert_allclose(curve[::10], expected)


@pytest.mark.parametrize(
    ("y", "guess", "message"),
    [([[1, 0]], [[1]], "shape"), ([[1]], [[0.5]], "0.5"), ([[NAN]], [[1]], "no label is observed")],
)
def test_bad_input(y, guess, message):
    with pytest.raises(ValueError, match=message):
        metrics.micro_f1(y, guess)
