"""Shortlists that are empty, short or overlong: a row's result depends on that row alone."""

import numpy as np
import pytest
import torch
from scipy import sparse

from tests.support import catalogue
from torch_rgmp import RGMPClassifier, RGMPRefiner
from torch_rgmp.analysis._shortlist_suspects import _cell_logits

QUICK = {"max_epochs": 1, "verbose": False, "random_state": 0, "device": "cpu"}
_, Y = catalogue(300, 1000)
NOISE = sparse.random_array(Y.shape, density=0.005, rng=np.random.default_rng(0))
SCORES = sparse.csr_array((0.5 * Y).maximum(NOISE))


@pytest.fixture(scope="module")
def refiner():
    return RGMPRefiner(trust_scores=True, **QUICK).fit(SCORES, Y)


@pytest.mark.parametrize("known", [None, [["0", "1"]]])
def test_the_explanation_of_a_short_list_is_of_its_prediction(refiner, known):
    proba = refiner.predict_proba(SCORES[[0]], known=known)[0]
    assert np.count_nonzero(proba) < 48
    explained = refiner.explain(SCORES[[0]], known=known).labels["probability"]
    np.testing.assert_allclose(explained, proba[explained.index.astype(int)], atol=1e-5)


def test_a_row_without_scores_gets_no_label_and_changes_no_other(refiner):
    empty = sparse.csr_array((1, Y.shape[1]))
    scores = sparse.vstack([empty, SCORES[:2], empty], format="csr")
    proba = refiner.predict_proba(scores)
    np.testing.assert_allclose(proba[1:3], refiner.predict_proba(SCORES[:2]), atol=1e-6)
    assert not proba[[0, 3]].any()
    assert not refiner.predict(scores)[[0, 3]].any()


def test_known_labels_of_other_rows_are_refused(refiner):
    proba = refiner.predict_proba(SCORES[:2], sparse=True)
    with pytest.raises(ValueError, match="known has 3 rows, but proba has 2"):
        refiner.decide(proba, known=[["0"], ["1"], ["2"]])


@pytest.mark.parametrize("num_labels", [60, 200])
def test_an_audited_row_gets_the_same_beside_one_with_very_many_tags(num_labels):
    titles, y = catalogue(100, num_labels)
    classifier = RGMPClassifier(recipe="shortlist", **QUICK).fit(titles, y)
    model = classifier.model_
    X = classifier.features_.transform(titles[:2], "the test")
    tags = y[:2].toarray()
    tags[1, :50] = 1
    tags = sparse.csr_array(tags)

    labels, logits = _cell_logits(model.shortlister, model.head, X, tags)
    assert set(range(50)) <= set(labels[1])
    _, alone = _cell_logits(model.shortlister, model.head, X[:1], tags[:1])
    torch.testing.assert_close(logits[:1, : alone.size(1)], alone)
