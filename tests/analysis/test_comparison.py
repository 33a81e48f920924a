from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from torch_rgmp import LabelGraph, LaMPClassifier, RGMPClassifier, compare
from torch_rgmp.analysis import Comparison
from torch_rgmp.analysis._baseline import LinearBaseline
from torch_rgmp.analysis._intervals import estimate, replicates
from torch_rgmp.features import Features
from torch_rgmp.metrics import micro_f1

X = np.random.default_rng(0).normal(size=(60, 3))
Y = pd.DataFrame({"b": X[:, 0] > 0, "a": X[:, 1] > 0.5})
TAGS = [[name for name in Y if Y[name][row]] for row in range(len(Y))]


def quick(**params):
    return RGMPClassifier.paper(channels=8, max_epochs=1, verbose=False, random_state=0, **params)


@pytest.mark.parametrize(
    ("rows", "y"),
    [(X, Y.to_numpy()), (sparse.coo_matrix(X), Y), ([f"row {' '.join(t)}x" for t in TAGS], TAGS)],
    ids=["array", "sparse", "texts"],
)
def test_every_form_of_data_is_compared_in_silence(rows, y, capsys):
    estimator = quick()
    result = compare(rows, y, estimator=estimator, folds=2)
    assert (result.rows, result.folds) == (60, 2) and not hasattr(estimator, "model_")
    assert result.scores["linear"]["micro_f1"]["value"] > 0.85
    assert str(result).endswith(result.verdict) and capsys.readouterr() == ("", "")


def test_labels_follow_the_order_of_a_given_graph():
    estimator = quick(graph=LabelGraph.from_labels(Y[["a", "b"]], top_k=1))
    results = [compare(X, Y[list(order)], estimator=estimator, folds=2) for order in ("ab", "ba")]
    assert results[0] == results[1]


@pytest.mark.filterwarnings("error")
def test_a_fold_reads_dates_and_levels_as_the_whole_table_does():
    frame = pd.DataFrame({"x": X[:, 0], "day": ["25/12/2024", *["01/02/2024"] * 59]})
    frame["city"] = ["Rome", *["Oslo"] * 59]
    assert compare(frame, Y, estimator=quick(), folds=2).rows == 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be a whole number of at least 2"),
        ({"folds": 13}, "at least 65 rows"),
        ({"sample_weight": [1, 2]}, "inconsistent numbers of samples"),
        ({"estimator": LaMPClassifier(graph="el")}, "graph='el' has no edges"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        compare(X, Y, **options)


def test_the_baseline_takes_missing_and_constant_labels_and_weights():
    X = np.random.default_rng(0).normal(size=(200, 3))
    truth = np.column_stack([X[:, 0] > 0, X[:, 1] > 0, np.zeros(200)]).astype(float)
    y, weight = truth.copy(), np.ones(200)
    y[:50, 0] = np.nan
    y[120:, 1], weight[120:] = 1, 0
    rival = SimpleNamespace(
        features_=Features(3), random_state=0, decision_="auto", metric="micro_f1"
    )
    baseline = LinearBaseline(rival, X, sparse.csr_array(y), weight)
    proba = baseline.predict_proba(X)
    assert proba[:, 2].max() < 0.01
    assert micro_f1(truth, baseline.decide(proba, metric="micro_f1")) > 0.93


def test_for_a_mean_over_rows_the_interval_is_the_paired_t_interval():
    right = np.random.default_rng(0).random((2, 40)) < [[0.7], [0.5]]
    true = sparse.csr_array(np.ones((40, 1)))
    a, b = (replicates("subset_accuracy", true, sparse.csr_array(r[:, None] * 1)) for r in right)
    gain = estimate(a - b, -1)
    expected = stats.ttest_rel(*right.astype(float)).confidence_interval()
    assert (gain["low"], gain["high"]) == pytest.approx(expected)
    assert estimate(a - a, -1) == {"value": 0, "low": 0, "high": 0}


@pytest.mark.parametrize(
    ("low", "high", "graph", "linear"),
    [
        (0.01, 0.03, "helps", "beats"),
        (-0.03, -0.01, "hurts", "baseline is better"),
        (-0.01, 0.05, "no clear difference", "not clearly better"),
    ],
)
def test_the_verdict_follows_the_interval(low, high, graph, linear):
    gain = {"micro_f1": {"value": (low + high) / 2, "low": low, "high": high}}
    gains = {"graph_minus_no_graph": gain, "graph_minus_linear": gain}
    first, second = Comparison(100, 3, "micro_f1", {}, gains).verdict.splitlines()
    assert graph in first and linear in second
