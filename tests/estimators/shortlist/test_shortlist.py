"""The classifier with a shortlist, as its user meets it."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from tests.support import catalogue, make_encoder, toy
from torch_rgmp import LabelGraph, RGMPClassifier, RGMPRefiner, audit, load, metrics
from torch_rgmp._utils import memory
from torch_rgmp.estimators.recipes import _shortlist, _switch
from torch_rgmp.estimators.shortlist import LearnedFinder, Shortlister, ShortlistRGMP, _training
from torch_rgmp.graph import Relation

LABELS = 200
NAMES = [f"tag {label}" for label in range(LABELS)]
QUIET = {"verbose": False, "random_state": 0, "device": "cpu"}
TITLES, Y = catalogue(1200, LABELS)
NEW_TITLES, NEW_Y = catalogue(300, LABELS, seed=1)


def shortlist(**params):
    return RGMPClassifier(**{"recipe": "shortlist", "max_epochs": 1, **QUIET, **params})


def one_odd_subject(y):
    return [[NAMES[min(label for label in row if label % 2)]] for row in y.tolil().rows]


@pytest.fixture(scope="module")
def fitted():
    return shortlist(max_epochs=6).fit(TITLES, Y, label_names=NAMES)


def test_it_learns_and_its_held_out_figures_hold(fitted):
    found = fitted.evaluate(NEW_TITLES, NEW_Y)
    assert found["precision_at_1"] > 0.95
    assert found["recall_at_5"] > 0.8
    assert found["micro_f1"] == pytest.approx(fitted.held_out_["micro_f1"], abs=0.05)
    given = fitted.predict(NEW_TITLES, min_precision=0.9, sparse=True)
    assert (given * NEW_Y).sum() / given.sum() > 0.88
    assert given.sum() > len(NEW_TITLES)


def test_every_form_of_a_prediction_agrees(fitted):
    listed = fitted.predict_proba(NEW_TITLES, sparse=True)
    dense = fitted.predict_proba(NEW_TITLES)
    assert np.diff(listed.indptr).max() == 48
    np.testing.assert_array_equal(listed.toarray(), dense)

    decided = fitted.predict(NEW_TITLES)
    np.testing.assert_array_equal(fitted.decide(dense), decided)
    np.testing.assert_array_equal(fitted.decide(listed).toarray(), decided)
    tags = fitted.predict_tags(NEW_TITLES)
    assert [set(row) for row in tags] == [set(np.compress(row, NAMES)) for row in decided]

    labels, proba = fitted.predict_top_k(NEW_TITLES, LABELS)
    np.testing.assert_array_equal(np.sort(labels), np.tile(np.arange(LABELS), (len(labels), 1)))
    np.testing.assert_array_equal(proba, -np.sort(-dense))
    assert fitted.predict([], sparse=True).shape == (0, LABELS)


def test_a_row_gets_the_same_alone_and_beside_rows_with_known_labels(fitted):
    known = [[], *one_odd_subject(NEW_Y)[1:]]
    together = fitted.predict_proba(NEW_TITLES, known=known)
    np.testing.assert_allclose(together[:1], fitted.predict_proba(NEW_TITLES[:1]), atol=1e-5)


def test_known_labels_come_back_as_given(fitted):
    known = one_odd_subject(NEW_Y)
    given = np.array([[name in row for name in NAMES] for row in known])
    assert (fitted.predict_proba(NEW_TITLES, known=known)[given] == 1).all()

    rejected = np.where(NEW_Y.toarray() == 1, 0, np.nan)
    assert not (fitted.predict(NEW_TITLES, known=rejected) * NEW_Y).sum()


def test_a_known_label_brings_its_partner_which_no_word_tells_of():
    titles = [title.split(maxsplit=1)[1] for title in TITLES]
    classifier = shortlist(max_epochs=None).fit(titles, Y, label_names=NAMES)
    odd = np.arange(1, LABELS, 2)
    known = [[NAMES[label]] for label in odd]
    best, _ = classifier.predict_top_k(["s0a n1 n2 n3"] * len(odd), 3, known=known)
    assert (best == (odd - odd % 4)[:, None]).any(1).mean() > 0.9


def test_the_graph_adds_the_labels_that_the_first_candidates_pull(fitted):
    finder = fitted.model_.finder
    X = fitted.features_.transform(NEW_TITLES[:1], "the test")
    first = finder.best(finder.read(X), 48)[0]
    outsider = np.setdiff1d(np.arange(LABELS), first)[0]
    edge = torch.tensor([[first[0]], [outsider]])
    for kind, is_added in ((0, True), (1, False)):
        graph = LabelGraph(edge, torch.tensor([kind]), torch.tensor([0.5]), num_nodes=LABELS)
        assert (outsider in Shortlister(finder, graph)(X).candidates) == is_added


def test_no_weight_of_the_head_belongs_to_a_label(fitted):
    assert not any(LABELS in weight.shape for weight in fitted.model_.parameters())


def test_an_explanation_is_of_the_prediction(fitted):
    title = NEW_TITLES[0]
    found = fitted.explain(title, top_k=2, known=["tag 3"])
    proba = fitted.predict_proba([title], known=[["tag 3"]])[0]
    np.testing.assert_allclose(found.all_labels["probability"], proba, atol=1e-5)

    edges = fitted.graph_.to_frame().iloc[found.edges["edge"]]
    assert edges["source"].tolist() == found.edges["source"].tolist() != []
    assert edges["target"].tolist() == found.edges["label"].tolist()
    best = found.labels.index[0]
    assert found.named_features(best).idxmax().startswith(f'"s{best.removeprefix("tag ")}')


def test_a_saved_model_predicts_the_same(fitted, tmp_path):
    fitted.save(tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors", device="cpu")
    np.testing.assert_array_equal(
        loaded.predict_proba(TITLES[:9]), fitted.predict_proba(TITLES[:9])
    )


def test_a_dense_result_too_large_for_memory_is_refused(fitted, monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda device: 100_000)
    for method in (fitted.predict, fitted.predict_proba):
        with pytest.raises(ValueError, match="sparse=True, or use predict_top_k"):
            method(NEW_TITLES)
        assert method(NEW_TITLES, sparse=True).shape == NEW_Y.shape


def test_many_labels_get_a_shortlist_unasked_and_nothing_is_made_dense(monkeypatch):
    titles, y = catalogue(200, 5004)
    widths = [0]
    to_array = sparse.csr_array.toarray

    def watched(matrix, *args, **kwargs):
        widths.append(matrix.shape[-1])
        return to_array(matrix, *args, **kwargs)

    monkeypatch.setattr(sparse.csr_array, "toarray", watched)
    classifier = RGMPClassifier(max_epochs=1, **QUIET).fit(titles, y)
    classifier.evaluate(titles, y)
    classifier.precision_coverage(titles, y)
    classifier.predict_tags(titles, known=[["4"]] * len(titles))
    assert isinstance(classifier.model_, ShortlistRGMP)
    assert max(widths) < y.shape[1]


@pytest.mark.parametrize(
    ("rows", "labels", "per_row", "X", "expected"),
    [
        (20_000, 1000, 3, ["a title"], True),
        (20_000, 1000, 3, sparse.csr_array((1, 9)), True),
        (20_000, 1000, 3, pd.DataFrame({"title": TITLES, "pages": 3}), True),
        (20_000, 1000, 3, pd.DataFrame({"id": ["DOC-1", "DOC-2"], "pages": [3, 4]}), False),
        (20_000, 1000, 3, np.zeros((1, 9)), False),
        (20_000, 1000, 19, ["a title"], False),
        (12_000, 735, 3, ["a title"], True),
        (20_000, 900, 3, sparse.csr_array((1, 9)), False),
        (5000, 1000, 3, ["a title"], False),
        (50_000, 400, 3, ["a title"], False),
        (10, 5001, 19, np.zeros((1, 9)), True),
    ],
)
def test_where_the_shortlist_takes_over(rows, labels, per_row, X, expected):
    y = sparse.csr_array(np.ones((rows, per_row)))
    y.resize(rows, labels)
    params = RGMPClassifier().get_params()
    assert _switch.needs_shortlist(X, y, rows, labels, None, params) == expected


@pytest.mark.parametrize(
    ("rows", "labels", "expected"), [(12_000, 735, False), (20_000, 1000, True)]
)
def test_with_a_text_encoder_it_takes_over_later(rows, labels, expected):
    y = sparse.eye_array(rows, labels, format="csr")
    params = RGMPClassifier(text_encoder="a-model").get_params()
    assert _switch.needs_shortlist(["a title"], y, rows, labels, None, params) == expected


def test_labels_past_the_limit_are_refused():
    with pytest.raises(ValueError, match="250,001 labels, but a classifier takes at most 250,000"):
        RGMPClassifier().fit(None, sparse.csr_array((3, 250_001)))


def as_words(titles):
    return CountVectorizer().fit(TITLES).transform(titles)


def as_embeddings(titles):
    words = as_words(titles)
    return words @ np.random.default_rng(0).normal(size=(words.shape[1], 200))


def as_table(titles):
    return pd.DataFrame({"title": titles, "pages": np.arange(len(titles)) % 7})


@pytest.mark.parametrize("form", [as_words, as_embeddings, as_table])
def test_each_kind_of_input_is_learned(form):
    classifier = shortlist(max_epochs=4).fit(form(TITLES), Y)
    assert classifier.evaluate(form(NEW_TITLES), NEW_Y)["precision_at_1"] > 0.8


def test_a_text_encoder_is_read(tmp_path):
    pytest.importorskip("transformers")
    encoder = make_encoder(tmp_path / "encoder", seed=0)
    classifier = shortlist(text_encoder=encoder).fit(TITLES[:200], Y[:200])
    kinds = [part["kind"] for part in classifier.model_.finder.options["parts"]]
    assert kinds == ["unit", "measurements"]
    assert classifier.predict_top_k(NEW_TITLES[:3], 2)[0].shape == (3, 2)


def test_a_label_without_examples_is_found_by_its_name():
    titles = [f"{title} {NAMES[row[0]]}" for title, row in zip(TITLES, Y.tolil().rows, strict=True)]
    names = [*NAMES[:2], "lighthouses", *NAMES[3:]]
    classifier = shortlist(max_epochs=3).fit(titles, Y, label_names=names)
    assert 2 in classifier.predict_top_k(["old lighthouses"], 3)[0]


def test_declared_relations_hold_for_labels_off_the_list():
    parents = Relation.hierarchy([(NAMES[label], "tag 2") for label in range(0, LABELS, 4)])
    classifier = shortlist(relations=parents, coherent=True)
    classifier.fit(TITLES[:300], Y[:300], label_names=NAMES)
    proba = classifier.predict_proba(NEW_TITLES)
    assert (proba[:, 2] >= proba[:, ::4].max(1)).all()
    decided = classifier.predict(NEW_TITLES, known=[["tag 0"]] * len(NEW_TITLES), sparse=True)
    assert decided[:, [0, 2]].toarray().all()


def test_validation_rows_weights_and_missing_labels():
    X, y = toy(150)
    y = y.astype(float)
    y[::3, 0] = np.nan
    y[:, 4] = np.nan
    X_val, y_val = toy(60, 1)
    plain, eager = (shortlist(pos_weight=weight) for weight in (None, [1, 9, 1, 1, 1]))
    for classifier in (plain, eager):
        with pytest.warns(UserWarning, match="always missing"):
            classifier.fit(X, y, np.arange(150) % 3, X_val=X_val, y_val=y_val)
    assert plain.held_out_["log_loss"] == pytest.approx(plain.evaluate(X_val, y_val)["log_loss"])
    assert not plain.predict_proba(X_val)[:, 4].any()
    assert (eager.predict_proba(X_val)[:, 1] > plain.predict_proba(X_val)[:, 1]).all()


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_a_few_rows_do_not_fail(rows):
    X, y = toy(rows)
    assert np.isfinite(shortlist().fit(X, y).predict_proba(X)).all()


def test_a_checkpoint_resumes_to_the_same_model(tmp_path, monkeypatch):
    first = shortlist(checkpoint=tmp_path).fit(TITLES[:200], Y[:200])
    monkeypatch.setattr(LearnedFinder, "fit", None)
    second = shortlist(checkpoint=tmp_path).fit(TITLES[:200], Y[:200])
    np.testing.assert_array_equal(first.predict_proba(TITLES[:5]), second.predict_proba(TITLES[:5]))
    with pytest.raises(ValueError, match="other data or settings"):
        shortlist(checkpoint=tmp_path).fit(TITLES[:200], Y[200:400])
    RGMPClassifier(checkpoint=tmp_path).clear_checkpoint()
    assert not list(tmp_path.iterdir())


def test_a_folder_that_began_with_all_labels_goes_on_with_them(tmp_path, monkeypatch):
    classifier = RGMPClassifier(checkpoint=tmp_path, max_epochs=1, **QUIET).fit(*toy(40))
    monkeypatch.setattr(_switch, "_TOO_MANY_LABELS", 2)
    assert not isinstance(classifier.fit(*toy(40)).model_, ShortlistRGMP)
    classifier.clear_checkpoint()
    assert isinstance(classifier.fit(*toy(40)).model_, ShortlistRGMP)


def test_a_fit_out_of_time_still_ranks_well_and_holds_out_fewer_rows(monkeypatch, capsys):
    monkeypatch.setattr(_shortlist, "_LEAST_HELD_OUT_ROWS", 400)
    monkeypatch.setattr(_training, "_LEAST_SECONDS", 3600)  # so that a slow machine does as well
    classifier = shortlist(max_time=0.001, max_epochs=None, verbose=True).fit(TITLES, Y)
    assert classifier.predict(NEW_TITLES).shape == NEW_Y.shape
    assert classifier.evaluate(NEW_TITLES, NEW_Y)["precision_at_1"] > 0.8
    taught = re.search(r"the shortlists of (\d+) rows", capsys.readouterr().err)
    assert 250 < int(taught[1]) < 400


def best_of_a_tool(y, seed):
    """Scores for the even subjects and some wrong labels. The tool knows no odd subject."""
    rng = np.random.default_rng(seed)
    wrong = sparse.random_array(y.shape, density=5 / y.shape[1], rng=rng) * 0.6
    right = sparse.csr_array(y * (np.arange(y.shape[1]) % 2 == 0))
    right.data *= rng.uniform(0.4, 1, right.nnz)
    return sparse.csr_array(right.maximum(wrong))


def test_the_refiner_adds_the_graph_to_another_tools_best_labels(tmp_path):
    y, new_y = (catalogue(rows, 1000, seed)[1] for rows, seed in ((2000, 0), (300, 1)))
    scores = best_of_a_tool(new_y, 1)
    refiner = RGMPRefiner(max_epochs=2, **QUIET).fit(best_of_a_tool(y, 0), y)
    refined = refiner.predict_proba(scores, sparse=True)
    assert metrics.recall_at_k(new_y, scores, 5) < 0.55
    assert metrics.recall_at_k(new_y, refined, 5) > 0.7
    assert len(refiner.explain(scores[[0]]).edges)

    refiner.save(tmp_path / "refiner.safetensors")
    loaded = load(tmp_path / "refiner.safetensors", device="cpu")
    np.testing.assert_array_equal(loaded.predict_proba(scores), refined.toarray())
    with pytest.raises(ValueError, match="not probabilities"):
        loaded.predict(100 * scores)
    with pytest.raises(ValueError, match="own training rows"):
        RGMPRefiner(**QUIET).fit(y * 0.9, y)


def test_a_label_with_just_enough_rows_does_not_give_a_held_out_row_away():
    rng = np.random.default_rng(0)
    true = rng.integers(1000, size=3000)
    y = sparse.eye_array(1000, format="csr")[true]
    offsets = np.sort(rng.permuted(np.tile(np.arange(1, 1000), (3000, 1)), axis=1)[:, :7])
    candidates = np.column_stack([true, (true[:, None] + offsets) % 1000])
    cells = (np.arange(3000).repeat(8), candidates.ravel())
    blind_scores = sparse.csr_array((rng.random(candidates.size), cells), y.shape)
    refiner = RGMPRefiner(max_epochs=4, reveal=0.0, **QUIET).fit(blind_scores, y)
    assert refiner.held_out_["precision_at_1"] < 0.17  # chance is one in eight


def test_an_audit_that_began_with_all_labels_goes_on_with_them(tmp_path, monkeypatch):
    X, y = toy(60)
    estimator = RGMPClassifier(checkpoint=tmp_path, max_epochs=1, **QUIET)
    first = audit(X, y, estimator=estimator)
    monkeypatch.setattr(_switch, "_TOO_MANY_LABELS", 2)
    pd.testing.assert_frame_equal(audit(X, y, estimator=estimator), first)


def test_the_audit_looks_at_every_row_and_finds_planted_mistakes():
    y = Y.tolil()
    removed = {(row, y.rows[row][0]) for row in range(0, 100, 10)}
    added = {(row, (y.rows[row][0] + 52) % LABELS) for row in range(5, 100, 10)}
    for cell in removed | added:
        y[cell] = 1 - y[cell]
    found = audit(TITLES, y, limit=None, estimator=shortlist(max_epochs=6))
    assert found["row"].nunique() == len(TITLES)
    assert (found["issue"] == "wrong").sum() == y.nnz
    assert found["score"].is_monotonic_decreasing
    for issue, planted in (("missing", removed), ("wrong", added)):
        first = found[found["issue"] == issue][:20]
        assert len(planted & set(zip(first["row"], map(int, first["label"]), strict=True))) >= 8
    assert found.query("issue == 'missing'")["because"].iloc[0].startswith("for: ")
