import pickle
import random
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.exceptions import NotFittedError
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import global_mean_pool

from tests.support import needs_cuda, toy, toy_graph
from torch_rgmp import LabelGraph, LaMPClassifier, RGMPClassifier, load, metrics
from torch_rgmp.estimators import _predictor
from torch_rgmp.graph import Relation

X, Y = toy()
X_NEW, Y_NEW = toy(400, 1)
NAMES = list("abcde")


def words(rows=150, width=300):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.03, (rows, width)).astype(np.float32)
    counts[:, :3] = rng.random((rows, 3)) < 0.4
    return sparse.csr_array(counts), counts[:, :3]


def test_default_recipe_learns_and_is_calibrated(fitted):
    scores = fitted.evaluate(X_NEW, Y_NEW)
    assert scores["example_f1"] > 0.78
    assert scores["calibration_error"] < 0.04
    assert fitted.score(X_NEW, Y_NEW) == scores["example_f1"]


def test_known_labels_inform_the_rest_and_come_back(fitted):
    known = np.full(Y_NEW.shape, np.nan)
    known[:, 0] = Y_NEW[:, 0]
    plain, told = fitted.predict(X_NEW), fitted.predict(X_NEW, known=known)
    assert (told[:, 0] == Y_NEW[:, 0]).all()
    assert (fitted.predict_proba(X_NEW, known=known)[:, 0] == Y_NEW[:, 0]).all()
    assert (told == Y_NEW)[:, 1:3].mean() > (plain == Y_NEW)[:, 1:3].mean() + 0.1
    nothing = fitted.predict_proba(X_NEW, known=known * np.nan)
    np.testing.assert_array_equal(nothing, fitted.predict_proba(X_NEW))
    as_tags = fitted.predict_proba(X_NEW[:1], known=[["a"]])
    assert (as_tags == fitted.predict_proba(X_NEW[:1], known=[[1, *[np.nan] * 4]])).all()
    assert (as_tags == fitted.predict_proba(X_NEW[:1], known=pd.DataFrame({"a": [1]}))).all()
    assert not fitted.predict(X_NEW, known=np.zeros_like(Y_NEW)).any()


def test_top_k_and_tags(fitted):
    proba = fitted.predict_proba(X_NEW)
    indices, values = fitted.predict_top_k(X_NEW, 2)
    assert (values == -np.sort(-proba, axis=1)[:, :2]).all()
    assert (np.take_along_axis(proba, indices, 1) == values).all()
    expected = [{NAMES[i] for i in np.flatnonzero(row)} for row in fitted.predict(X_NEW)]
    assert list(map(set, fitted.predict_tags(X_NEW))) == expected
    with pytest.raises(ValueError, match="only 5 labels"):
        fitted.predict_top_k(X_NEW, 6)


def test_a_tag_unseen_in_training_counts_as_missed(fitted):
    tags = fitted.predict_tags(X_NEW[:1])
    assert fitted.score(X_NEW[:1], tags) == 1
    size = len(tags[0])
    assert fitted.score(X_NEW[:1], [[*tags[0], "new"]]) == pytest.approx(2 * size / (2 * size + 1))


def test_repeats_and_leaves_global_random_state_alone(make):
    def states():
        return pickle.dumps(
            (random.getstate(), np.random.get_state(), torch.get_rng_state().tolist())
        )

    before = states()
    first, second, other = (make(random_state=s).fit(X, Y).predict_proba(X) for s in (0, 0, None))
    assert states() == before
    assert (first == second).all()
    assert (first != other).any()


def test_forms_of_x_and_y_give_the_same_model(make):
    expected = make().fit(X, Y).predict_proba(X_NEW)
    tags = [[NAMES[i] for i in np.flatnonzero(row)] for row in Y]
    frame = pd.DataFrame(X, columns=list("uvwxyz"))
    for features, labels in [(sparse.csr_matrix(X), sparse.csr_matrix(Y)), (frame, tags)]:
        classifier = make().fit(features, labels)
        np.testing.assert_allclose(classifier.predict_proba(X_NEW), expected, atol=1e-5)
    assert classifier.label_names_ == NAMES
    shuffled = pd.DataFrame(X_NEW, columns=list("uvwxyz")).iloc[:, ::-1].assign(extra="?")
    assert (classifier.predict_proba(shuffled) == classifier.predict_proba(X_NEW)).all()
    with pytest.raises(ValueError, match="'w'"):
        classifier.predict(shuffled.drop(columns="w"))


def test_awkward_labels_and_missing_values(make):
    rng = np.random.default_rng(0)
    y = np.c_[np.where(rng.random(Y.shape) < 0.3, np.nan, Y), np.tile([0, 1, np.nan], (200, 1))]
    features = np.c_[np.where(rng.random(X.shape) < 0.1, np.nan, X), np.tile([7, np.nan], (200, 1))]
    classifier = make().fit(features, y)
    proba = classifier.predict_proba(features)
    assert proba.shape == (200, 8)
    assert np.isfinite(proba).all()
    assert proba[:, 5].mean() < 0.1 < 0.9 < proba[:, 6].mean()
    if isinstance(classifier, RGMPClassifier):
        assert classifier.graph_.edge_index.max() < 5


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_very_few_rows(make, rows):
    assert make().fit(X[:rows], Y[:rows]).predict(X).shape == Y.shape


def test_rows_are_left_empty_only_if_training_rows_were(quick):
    y = X[:, :2] > 1
    assert not quick(max_epochs=None).fit(X, y).predict(-np.ones((1, 6))).any()
    y = np.eye(6)[X.argmax(1)]
    assert quick().fit(X, y).predict(X_NEW).any(1).all()


def test_bags_of_words_work_sparse_or_dense(make):
    features, y = words()
    classifier = make().fit(features, y)
    proba = classifier.predict_proba(features)
    np.testing.assert_allclose(classifier.predict_proba(features.toarray()), proba, atol=1e-4)
    assert np.isfinite(classifier.predict_proba(sparse.csr_array((1, 300)))).all()


def test_texts_and_mixed_tables(quick):
    rng = np.random.default_rng(0)
    topics = rng.random((120, 2)) < 0.5
    texts = [
        f"a note on {'wheat ' * a}{'crude oil ' * b}prices from day {i}"
        for i, (a, b) in enumerate(topics.tolist())
    ]
    assert quick(max_epochs=None).fit(texts, topics).predict(["wheat prices"]).tolist() == [[1, 0]]
    frame = pd.DataFrame(
        {"id": range(120), "text": texts, "colour": rng.choice(["red", "blue"], 120)}
    )
    classifier = quick(max_epochs=None).fit(frame, np.c_[topics, frame["colour"] == "red"])
    new = pd.DataFrame(
        {"colour": ["red", "green"], "text": ["a note on crude oil prices", "unseen"]}
    )
    assert classifier.predict(new)[0].tolist() == [0, 1, 1]


def test_validation_rows_stay_out_of_the_graph(make):
    classifier = make().fit(X, Y, X_val=X_NEW, y_val=1 - Y_NEW[:, ::-1])
    source, target = classifier.graph_.edge_index
    np.testing.assert_allclose(
        classifier.graph_.edge_phi, np.corrcoef(Y.T)[source, target], atol=1e-6
    )


def test_a_given_graph_is_used_as_it_is_and_matched_by_name(make):
    graph = LabelGraph.from_labels(Y, top_k=1, label_names=NAMES)
    reversed_y = pd.DataFrame(Y, columns=NAMES).iloc[:, ::-1]
    classifier = make(graph=graph).fit(X, reversed_y)
    assert classifier.graph_.edge_index.equal(graph.edge_index)
    assert (classifier.predict_proba(X) == make(graph=graph).fit(X, Y).predict_proba(X)).all()
    with pytest.raises(ValueError, match="graph has 5 labels"):
        make(graph=toy_graph()).fit(X, Y[:, :3])


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({}, {"y": Y[:-1]}, "200 rows, but y has 199"),
        ({}, {"y": Y * 2}, "value 2"),
        ({}, {"y": Y * np.nan}, "no observed label"),
        ({}, {"X": X * np.inf}, "infinity"),
        ({}, {"X_val": X}, "both X_val and y_val"),
        ({}, {"X_val": X[:, :2], "y_val": Y}, "2 features"),
        ({}, {"sample_weight": -np.ones(200)}, "not negative"),
        ({"metric": "auc"}, {}, "metric must be one of"),
        ({"max_epochs": 0}, {}, "max_epochs"),
        ({"channels": -1}, {}, "channels"),
        ({"pos_weight": [1, 2]}, {}, "pos_weight"),
        ({"device": "abacus"}, {}, "device"),
        ({"graph": "none"}, {}, "graph must be"),
    ],
)
def test_bad_input_is_refused_before_training(make, params, arguments, message, capsys):
    classifier = make(verbose=True, **params)
    with pytest.raises(ValueError, match=message):
        classifier.fit(**{"X": X, "y": Y, **arguments})
    assert capsys.readouterr().err == ""
    with pytest.raises(NotFittedError):
        classifier.predict(X)


def test_a_failed_refit_keeps_the_earlier_model(make):
    classifier = make().fit(X, Y)
    before = classifier.predict_proba(X)
    with pytest.raises(FloatingPointError):
        classifier.set_params(learning_rate=1e30).fit(X[:, :3], Y[:, :2])
    assert (classifier.predict_proba(X) == before).all()


@pytest.mark.parametrize("change", [{"top_k": 1}, {"aggr": "sum"}, {"random_state": 1}])
def test_a_checkpoint_of_another_model_is_refused(quick, tmp_path, change):
    quick(checkpoint=tmp_path).fit(X, Y)
    with pytest.raises(ValueError, match="other data or settings"):
        quick(checkpoint=tmp_path, **change).fit(X, Y)


def test_a_model_too_large_is_refused_with_its_size():
    y = sparse.eye(20, 100_000, format="csr")
    with pytest.raises(ValueError, match=r'GiB.*readout="label"'):
        RGMPClassifier.paper().fit(X[:20], y)


def test_max_time_still_gives_a_model(make):
    classifier = make(max_time=1e-6, max_epochs=50).fit(X, Y)
    assert {record["epoch"] for record in classifier.history_} == {1}
    assert np.isfinite(classifier.predict_proba(X)).all()


@pytest.mark.parametrize("option", [{"loss": "asl"}, {"pos_weight": 8}])
def test_losses_that_favour_positives_raise_the_scores(make, option):
    settings = {"learning_rate": 5e-3, "patience": None}
    plain = make(**settings).fit(X, Y).predict_proba(X)
    assert make(**settings, **option).fit(X, Y).predict_proba(X).mean() > plain.mean() + 0.03


def test_decisions_respect_declared_relations(quick):
    relations = [Relation.hierarchy([("d", "e")]), Relation.exclusions([("a", "b")])]
    classifier = quick(relations=relations).fit(X, Y, label_names=NAMES)
    assert classifier.graph_.num_relations == 5

    def broken(d):
        return (d[:, 3] > d[:, 4]).any(), (d[:, 0] & d[:, 1]).any()

    assert broken(classifier.predict(X)) == (False, False)
    assert broken(classifier.set_params(respect_relations=False).predict(X)) == (True, True)
    classifier.set_params(respect_relations=True)
    proba = [[0.95, 0.99, 0, 0.99, 0]]
    assert classifier.decide(proba).tolist() == [[0, 1, 0, 1, 1]]
    assert classifier.decide(proba, known=[[1, *[np.nan] * 3, 0]]).tolist() == [[1, 0, 0, 0, 0]]
    classifier.set_params(relations=[*relations, Relation.synonyms([("a", "b")])])
    with pytest.raises(ValueError, match="contradict"):
        classifier.fit(X, Y, label_names=NAMES)


class Pooled(nn.Linear):
    def forward(self, batch):
        return super().forward(global_mean_pool(batch.x, batch.batch))


@pytest.mark.parametrize("kind", ["graphs", "tensor", "sparse"])
def test_own_encoder_trains_explains_and_saves(quick, kind, tmp_path):
    encoder = Pooled(6, 16) if kind == "graphs" else nn.Linear(6, 16)
    graphs = [Data(x=torch.tensor(row).expand(1 + i % 3, 6)) for i, row in enumerate(X)]
    features = {"graphs": graphs, "tensor": torch.tensor(X), "sparse": sparse.csr_array(X)}[kind]
    start = encoder.weight.clone()
    classifier = quick(encoder=encoder, channels=16, max_epochs=20, learning_rate=0.02).fit(
        features, Y
    )
    assert encoder.weight.equal(start)
    assert metrics.example_f1(Y, classifier.predict(features)) > 0.75
    proba = classifier.predict_proba(features)
    assert classifier.explain(features[0]).labels["probability"].iloc[0] == pytest.approx(
        proba[0].max(), abs=1e-5
    )
    classifier.save(path := tmp_path / "model.safetensors")
    assert (load(path, encoder=encoder, device="cpu").predict_proba(features) == proba).all()
    with pytest.raises(ValueError, match="encoder=module"):
        load(path)
    with pytest.raises(ValueError, match="do not fit"):
        load(path, encoder=nn.Linear(2, 2))


@pytest.mark.parametrize("bag_of_words", [False, True])
def test_export_with_a_dynamic_batch(make, bag_of_words):
    features, y = words() if bag_of_words else (X, Y)
    classifier = make().fit(features, y)
    x = torch.tensor(sparse.csr_array(features).toarray())
    program = torch.export.export(
        classifier.model_, (x[:4],), dynamic_shapes=[{0: torch.export.Dim("rows")}]
    )
    assert "ops.torch_rgmp" not in program.graph_module.code
    for rows in (1, 37):
        got = program.module()(x[:rows]).sigmoid().detach()
        np.testing.assert_allclose(got, classifier.predict_proba(features[:rows]), atol=1e-4)


@pytest.mark.parametrize(("graph", "edges"), [("el", 0), ("fc", 20), ("pr", 18)])
def test_lamp_graphs(graph, edges):
    classifier = LaMPClassifier(graph=graph, channels=16, max_epochs=1, verbose=False)
    trace = classifier.fit(X, Y, X_val=X_NEW, y_val=Y_NEW).trace(X[:2])
    assert classifier.graph_.num_edges == edges == (trace.label_attention[0, 0, 0] > 0).sum() - 5
    np.testing.assert_allclose(
        trace.logits[-1].sigmoid(), classifier.predict_proba(X[:2]), atol=1e-6
    )


@needs_cuda
def test_trained_on_cuda_loads_on_cpu(make, tmp_path):
    features, y = words()
    classifier = make(device=None).fit(features, y)
    assert next(classifier.model_.parameters()).is_cuda
    classifier.save(tmp_path / "model.safetensors")
    proba = load(tmp_path / "model.safetensors", device="cpu").predict_proba(features)
    np.testing.assert_allclose(proba, classifier.predict_proba(features), atol=1e-3)


def test_constraints_are_worked_out_once_for_all_predictions(quick, monkeypatch):
    classifier = quick(relations=[Relation.hierarchy([("1", "0")])], coherent=True).fit(X, Y)
    built = mock.Mock(wraps=_predictor.Constraints)
    monkeypatch.setattr(_predictor, "Constraints", built)
    classifier.predict(X, known=[["1"]] * len(X))
    classifier.evaluate(X, Y)
    classifier.explain(X[0])
    assert built.call_count == 1
