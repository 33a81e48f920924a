from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from torch_rgmp import RGMPClassifier, compare_models
from torch_rgmp.features import FileLayout
from torch_rgmp.metrics import METRICS

X = np.random.default_rng(0).normal(size=(400, 4))
Y = pd.DataFrame(X > 0, columns=list("abcd"))
TRAIN = slice(0, 200)
TEST = slice(200, 400)


def fitted(y):
    return RGMPClassifier(max_epochs=3, verbose=False, random_state=0).fit(X[TRAIN], y[TRAIN])


@pytest.fixture(scope="module")
def new():
    return fitted(Y[["a", "b", "c"]])


@pytest.fixture(scope="module")
def old():
    """It lacks `c`, has `d`, and learnt `b` the wrong way round."""
    return fitted(Y[["d", "b", "a"]].assign(b=~Y["b"]))


def test_scores_gains_and_tags(new, old):
    result = compare_models(new, old, X[TEST], Y[TEST])
    tags = [list(Y.columns[row]) for row in Y[TEST].to_numpy()]
    for name, clf in {"new": new, "old": old}.items():
        expected = clf.evaluate(X[TEST], tags)
        for metric in METRICS:
            assert result.scores[name][metric]["value"] == pytest.approx(expected[metric])
    gain = result.gains["new_minus_old"]["micro_f1"]
    values = [result.scores[name]["micro_f1"]["value"] for name in ("new", "old")]
    assert 0 < gain["low"] < gain["value"] == pytest.approx(values[0] - values[1])
    assert result.gains["on_shared_tags"]["micro_f1"]["value"] > gain["value"]
    assert (result.only_new, result.only_old, result.unseen_tags) == (["c"], ["d"], [])
    assert result.gained.index[0] == "b" and "d" not in result.lost.index
    assert result.verdict.startswith("The new model is better")
    assert str(result).endswith(result.verdict)

    backwards = compare_models(old, new, X[TEST], tags)
    assert backwards.lost.index[0] == "b" and backwards.verdict.startswith("The new model is worse")


def test_a_model_is_no_better_than_itself(new):
    result = compare_models(new, new, X[TEST], Y[TEST])
    assert result.gains == {
        "new_minus_old": {metric: {"value": 0, "low": 0, "high": 0} for metric in METRICS}
    }
    assert result.gained.empty and result.lost.empty and result.unseen_tags == ["d"]
    assert result.verdict.startswith("Neither")


def test_a_tag_that_the_rows_never_have_counts_only_if_both_know_it(new, old):
    result = compare_models(new, old, X[TEST], Y[["a", "b"]][TEST])
    assert sorted(result.per_label.index) == ["a", "b"] and "on_shared_tags" not in result.gains


def test_the_old_models_tags_are_changed_as_the_new_ones_were(new, old, monkeypatch):
    layout = FileLayout(rename_tags={"d": "c"})
    monkeypatch.setattr(new, "features_", replace(new.features_, file=layout))
    result = compare_models(new, old, X[TEST], Y[["a", "b", "d"]][TEST])
    assert (result.only_new, result.only_old) == ([], [])
    assert result.per_label.loc["c", "old_f1"] > 0.9 > result.per_label.loc["c", "new_f1"]


def test_a_sparse_y_changes_nothing(new, old):
    whole = compare_models(new, old, X[TEST], Y[TEST])
    y = sparse.csr_array(Y[TEST].to_numpy())
    assert compare_models(new, old, X[TEST], y, label_names=list(Y)).scores == whole.scores


@pytest.mark.parametrize(
    ("rows", "y", "problem"),
    [
        (X[:3], [["z"]] * 3, "none of the models' labels"),
        (X[:3], Y[:4], "X has 3 rows, but y has 4"),
        (X[:3], Y[:3].to_numpy(), "give their label_names"),
        (X[:1], [["a"]], "at least 2 rows"),
    ],
)
def test_mistakes(new, old, rows, y, problem):
    with pytest.raises(ValueError, match=problem):
        compare_models(new, old, rows, y)
