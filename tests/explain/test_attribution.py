from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from torch_rgmp import RGMPClassifier
from torch_rgmp.estimators.recipes import RECIPES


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
    """From a model that is built on a graph without those edges, and given the same weights."""
    kept = torch.ones(classifier.graph_.num_edges, dtype=torch.bool)
    kept[list(edges)] = False
    recipe = RECIPES[classifier._recipe_name]
    model = recipe.build(classifier._spec, classifier.graph_.edge_subgraph(kept)).eval()
    state = {k: v for k, v in classifier.model_.state_dict().items() if ".edges." not in k}
    model.load_state_dict(state, strict=False)
    with torch.no_grad():
        return model(torch.tensor(row.to_numpy())[None])[0]


@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
def test_an_edges_effect_is_that_of_its_removal(case, aggr):
    rows = case[1]
    y = rows.to_numpy()[:, :6] > 0
    classifier = RGMPClassifier.paper(
        aggr=aggr, channels=8, top_k=2, max_epochs=3, learning_rate=0.02, verbose=False
    )
    row = rows.iloc[0]
    edges = classifier.set_params(random_state=0).fit(rows, y).explain(row, top_k=1).edges
    full, label = logits_without(classifier, row, []), int(edges["label"][0])
    removed = [(full - logits_without(classifier, row, [e]))[label] for e in edges["edge"]]
    np.testing.assert_allclose(edges["effect"], removed, atol=1e-5)
    assert edges["effect"].abs().max() > 1e-3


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
    for _, row in rows[:8].iterrows():
        edges = classifier.explain(row, top_k=1).edges["edge"]
        full = logits_without(classifier, row, [])
        label = full.argmax()
        top += abs(full - logits_without(classifier, row, edges[:3]))[label]
        for _ in range(5):  # one draw may be as strong as the top edges, by luck
            drawn = rng.choice(edges, 3, replace=False)
            chance += abs(full - logits_without(classifier, row, drawn))[label] / 5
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


@pytest.fixture(scope="module")
def tickets():
    rng = np.random.default_rng(0)
    filler = "please today again my the about help thanks hello still really now".split()  # noqa: SIM905
    cues = rng.random((300, 2)) < 0.4
    words = [[*rng.choice(filler, 6), *np.array(["lost", "refund"])[own]] for own in cues]
    frame = pd.DataFrame(
        {"note": [" ".join(rng.permutation(own)) for own in words], "paid": rng.normal(size=300)}
    )
    y = pd.DataFrame({"card": cues[:, 0], "money": cues[:, 1], "large": frame["paid"] > 0.5})
    classifier = RGMPClassifier(random_state=0, verbose=False, column_types={"note": "text"})
    return classifier.set_params(max_epochs=15).fit(frame, y), frame


def test_the_word_or_column_behind_each_label_is_named(tickets):
    found = tickets[0].explain({"note": "Hello, I LOST it; a refund please", "paid": 2.0}, top_k=3)
    first = found.features.groupby("label").first()
    assert first[["column", "word"]].to_dict("split")["data"] == [
        ["note", "lost"],
        ["paid", ""],
        ["note", "refund"],
    ]
    assert (first["effect"] > 0).all()
    assert str(found).startswith("note: Hello, I LOST it; a refund please; paid: 2\n")
    assert 'for: "lost" +' in str(found)


def test_removing_the_named_words_moves_the_score_more_than_removing_random_ones(tickets):
    (classifier, frame), rng = tickets, np.random.default_rng(0)
    top = chance = 0
    for _, row in frame[frame["note"].str.contains("lost")][:8].iterrows():
        features, words = classifier.explain(row, top_k=3).features, row["note"].split()
        named = features.query("label == 'card' and word != ''")["word"].iloc[0]
        notes = [[w for w in words if w != gone] for gone in (None, named, rng.choice(words))]
        rows = pd.DataFrame({"note": list(map(" ".join, notes)), "paid": row["paid"]})
        whole, without_named, without_random = classifier.predict_proba(rows)[:, 0]
        top, chance = top + whole - without_named, chance + abs(whole - without_random)
    assert top > 2 * chance


def test_a_bag_of_words_is_shown_without_its_ones(tickets):
    found = tickets[0].explain({"note": "lost", "paid": 1}, top_k=1)
    label = found.labels.index[0]
    cell = pd.DataFrame({"label": [label], "column": "a", "word": "", "effect": 0.5})
    bag = replace(found, row=dict.fromkeys("abcde", "1"), features=cell)
    assert (bag.row_text(), bag.named_features(label).index[0]) == ("a; b; c; d; e", "a")
    pair = replace(bag, row={"a": "1", "b": "1"})
    assert (pair.row_text(), pair.named_features(label).index[0]) == ("a: 1; b: 1", "a = 1")
