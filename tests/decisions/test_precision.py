import json

import numpy as np
import pytest

from torch_rgmp.decisions import DecisionRules


def sample(rows, seed, copies=1):
    """Overconfident scores, more so for some labels. Each label comes `copies` times."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(-2, 2.5, (rows, 8)) - np.array([0] * 6 + [5, 5])
    y = rng.random(logits.shape) < 1 / (1 + np.exp(-logits))
    proba = 1 / (1 + np.exp(-1.5 * logits - np.linspace(-2, 3, 8)))
    return y.repeat(copies, 1), proba.repeat(copies, 1)


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.parametrize("stated", [0.7, 0.9])
def test_the_stated_precision_holds_on_new_rows_with_most_of_the_recall(stated, copies):
    y, proba = sample(20_000, 999, copies)
    hits = y.ravel()[np.argsort(-proba.ravel())].cumsum()
    hindsight = hits[hits / np.arange(1, y.size + 1) >= stated].max()
    found = []
    for seed in range(30):
        given = DecisionRules.fit(*sample(1000, seed, copies)).at_precision(proba, stated) == 1
        found.append((y[given].mean(), y[given].sum() / hindsight))
    precision, recall = np.transpose(found)
    assert (precision >= stated).mean() >= 0.8  # 0.9, less two standard errors
    assert recall.mean() > 0.75


def test_per_label_holds_for_each_common_label_and_for_the_rest_together():
    rules, (y, proba) = DecisionRules.fit(*sample(1500, 0)), sample(20_000, 1)
    assert sorted(rules.precision.common) == list("012345")
    shared, own = (rules.at_precision(proba, 0.8, per_label=flag) for flag in (False, True))
    assert ((y * shared).sum(0) / shared.sum(0))[:6].min() < 0.78
    assert ((y * own).sum(0)[:6] / own.sum(0)[:6]).min() > 0.78


def test_missing_labels_are_not_counted_as_wrong():
    y, proba = sample(2000, 0)
    hidden = np.where(np.random.default_rng(0).random(y.shape) < 0.5, np.nan, y)
    full, part = (DecisionRules.fit(own, proba).at_precision(proba, 0.8) for own in (y, hidden))
    assert part.sum() == pytest.approx(full.sum(), rel=0.15)


def test_a_precision_out_of_reach_gives_nothing_and_says_so():
    y, proba = sample(20, 0)
    with pytest.warns(UserWarning, match=r"vouch for a precision of at most 0\.\d"):
        assert not DecisionRules.fit(y, proba).at_precision(proba, 0.99).any()


@pytest.mark.parametrize("stated", [0, 1, 90, "0.9", np.nan])
def test_a_bad_precision_is_refused(stated):
    y, proba = sample(20, 0)
    with pytest.raises(ValueError, match=r"min_precision must lie in \(0, 1\)"):
        DecisionRules.fit(y, proba).at_precision(proba, stated)


def test_the_thresholds_are_stored_and_an_older_model_says_that_it_lacks_them():
    y, proba = sample(500, 0)
    rules = DecisionRules.fit(y, proba)
    state = json.loads(json.dumps(rules.state()))
    assert DecisionRules.from_state(state).precision == rules.precision
    del state["precision"]
    with pytest.raises(ValueError, match="fit the model again"):
        DecisionRules.from_state(state).at_precision(proba, 0.9)
