import numpy as np
import pandas as pd
import pytest
import torch

from torch_rgmp import RGMPClassifier


@pytest.fixture(scope="module")
def case():
    """Four groups of five labels; a group's labels share a hidden cause."""
    rng = np.random.default_rng(0)
    cause = rng.normal(size=(700, 4))
    X = (cause.repeat(5, 1) + 1.5 * rng.normal(size=(700, 20))).astype(np.float32)
    y = cause.repeat(5, 1) + 0.5 * rng.normal(size=(700, 20)) > 0.7
    frame = pd.DataFrame(X).add_prefix("x")
    classifier = RGMPClassifier(random_state=0, verbose=False, device="cpu", max_epochs=8)
    return classifier.fit(frame[:600], pd.DataFrame(y[:600]).add_prefix("tag")), frame[600:]


def logits_without(classifier, row, edges):
    weight = torch.ones(classifier.graph_.num_edges)
    weight[list(edges)] = 0
    with torch.no_grad():
        encoded = classifier.model_.encode(torch.tensor(row.to_numpy())[None])
        return classifier.model_.decode(encoded, None, weight)[0]


def test_figures_are_the_models_own(case):
    classifier, rows = case
    row, found = rows.iloc[0], classifier.explain(rows.iloc[0], top_k=3)
    indices, proba = classifier.predict_top_k(rows[:1], 3)
    assert list(found.labels.index) == [f"tag{i}" for i in indices[0]]
    np.testing.assert_allclose(found.labels["probability"], proba[0], atol=1e-6)
    edgeless = logits_without(classifier, row, range(classifier.graph_.num_edges)).sigmoid()
    np.testing.assert_allclose(found.all_labels["without_graph"], edgeless, atol=1e-6)
    edge = found.edges.iloc[0]
    change = logits_without(classifier, row, []) - logits_without(classifier, row, [edge["edge"]])
    assert edge["effect"] == pytest.approx(change[indices[0, 0]].item(), abs=1e-6)
    assert edge["source"] in str(found)


def test_top_edges_move_the_logit_more_than_random_ones_into_the_same_label(case):
    (classifier, rows), rng = case, np.random.default_rng(0)
    top = chance = 0
    for _, row in rows[:15].iterrows():
        edges = classifier.explain(row, top_k=1).edges["edge"]
        full = logits_without(classifier, row, [])
        label = full.argmax()
        top += abs(full - logits_without(classifier, row, edges[:3]))[label]
        chance += abs(full - logits_without(classifier, row, rng.choice(edges, 3, False)))[label]
    assert top > 2 * chance


def test_forms_of_a_row_and_known_labels(case):
    classifier, rows = case
    first = rows.iloc[0]
    found = [
        classifier.explain(r, top_k=1) for r in (first, rows[:1], first.to_dict(), first.to_numpy())
    ]
    assert len({str(one) for one in found}) == 1
    best = found[0].labels.index[0]
    told = classifier.explain(first, top_k=2, known=[best])
    assert best not in told.labels.index
    assert told.all_labels.loc[best, "probability"] == 1
    with pytest.raises(ValueError, match="one row"):
        classifier.explain(rows[:2])
