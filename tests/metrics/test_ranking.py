import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import metrics as sk

from torch_rgmp import metrics

pytestmark = pytest.mark.filterwarnings("ignore:No positive class found")


def sample(seed, missing=0.0, ties=True):
    rng = np.random.default_rng(seed)
    y, scores = (rng.random((30, 20)) < 0.2).astype(float), rng.random((30, 20))
    y[rng.random(y.shape) < missing] = np.nan
    y[0], y[1] = 1, 0
    return y, scores.round(1) if ties else scores


@settings(max_examples=15)
@given(seed=st.integers(0, 99), missing=st.sampled_from([0, 0.3]))
def test_curves_match_scikit_learn_on_the_observed_cells(seed, missing):
    y, scores = sample(seed, missing)
    seen = ~np.isnan(y)
    pairs = [
        (metrics.roc_auc, sk.roc_auc_score),
        (metrics.average_precision, sk.average_precision_score),
    ]
    for ours, theirs in pairs:
        each = [theirs(y[seen[:, j], j], scores[seen[:, j], j]) for j in range(y.shape[1])]
        assert ours(sparse.csr_array(y), scores) == pytest.approx(np.mean(each))
        assert ours(y, scores, average="micro") == pytest.approx(theirs(y[seen], scores[seen]))


@settings(max_examples=15)
@given(seed=st.integers(0, 99), missing=st.sampled_from([0, 0.3]), k=st.sampled_from([1, 3, 25]))
def test_top_k_matches_scikit_learn_on_the_observed_cells(seed, missing, k):
    y, scores = sample(seed, missing)
    rows = [(a[~np.isnan(a)], b[~np.isnan(a)]) for a, b in zip(y, scores, strict=True)]
    expected = np.mean([sk.ndcg_score([a], [b], k=k) for a, b in rows])
    assert metrics.ndcg_at_k(y, scores, k) == pytest.approx(expected)
    top = [(a, np.isin(np.arange(len(a)), np.argsort(-b, kind="stable")[:k])) for a, b in rows]
    if k > 1:  # at k = 1 of 20, a tie may go to either label
        expected = np.mean([sk.recall_score(a, chosen, zero_division=0) for a, chosen in top])
        assert metrics.recall_at_k(y, scores, k) == pytest.approx(expected)


def test_labels_with_one_class():
    y, scores = [[1, 0, np.nan], [0, 0, np.nan]], [[0.9, 0.5, 0.1], [0.1, 0.2, 0.3]]
    assert metrics.roc_auc(y, scores) == 1
    assert metrics.average_precision(y, scores) == 0.5
    assert np.isnan(metrics.roc_auc(y[:1], scores[:1]))
    with pytest.raises(ValueError, match="average must be one of"):
        metrics.roc_auc(y, scores, average="weighted")


@pytest.mark.parametrize("names", [list("abcd"), range(4)])
@pytest.mark.parametrize("as_tags", [False, True])
def test_every_metric_matches_labels_by_name(names, as_tags):
    y, scores = (pd.DataFrame(part[:, :4], columns=names) for part in sample(0, ties=False))
    expected = metrics.evaluate(y.to_numpy(), scores.to_numpy(), scores.to_numpy() > 0.5)
    table = metrics.per_label(y.to_numpy(), scores.to_numpy() > 0.5, list(names))
    true = [list(y.columns[row == 1]) for row in y.to_numpy()] if as_tags else y
    mixed = scores.iloc[:, [2, 0, 3, 1]]
    for decisions in (mixed > 0.5, scores.iloc[:, ::-1] > 0.5):
        assert metrics.evaluate(true, mixed, decisions) == pytest.approx(expected)
        pd.testing.assert_frame_equal(metrics.per_label(true, decisions, list(names)), table)
    assert {"roc_auc", "average_precision", "recall_at_3", "ndcg_at_5"} <= set(expected)


def test_names_that_cannot_be_matched():
    y = pd.DataFrame([[1, 0], [0, 1]], columns=["a", "b"])
    with pytest.raises(ValueError, match="give y_pred names too"):
        metrics.evaluate(y, y[["b", "a"]], y.to_numpy())
    with pytest.raises(ValueError, match="differ from the labels"):
        metrics.roc_auc(y, y.set_axis(["a", "c"], axis=1))
    assert metrics.recall_at_k([["a"], ["b", "new"]], y, 1) == 0.75
    assert list(metrics.per_label([["b"], ["a"]], [["b"], ["z"]]).index) == ["a", "b", "z"]
