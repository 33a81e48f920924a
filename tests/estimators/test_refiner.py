import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from torch_rgmp import LabelGraph, RGMPClassifier, RGMPRefiner, load, metrics
from torch_rgmp.features import score_matrix
from torch_rgmp.graph import Relation

NAMES = [f"tag {letter}" for letter in "abcdefghijkl"]


def scored(rows, seed=0):
    """Four groups of three labels that share a cause; each label's margin has noise of its own."""
    rng = np.random.default_rng(seed)
    cause = rng.normal(size=(rows, 4)).repeat(3, 1)
    y = (cause + 0.3 * rng.normal(size=cause.shape) > 0.5).astype(int)
    return (cause + 1.2 * rng.normal(size=cause.shape)).astype(np.float32), y


def refiner(*estimator, **params):
    return RGMPRefiner(*estimator, **{"random_state": 0, "verbose": False, "top_k": 2, **params})


@pytest.fixture(scope="module")
def refined():
    return refiner().fit(*scored(500), label_names=NAMES)


def test_the_graph_improves_on_the_scores_and_on_no_graph(refined):
    (scores, y), none = scored(2000, 1), LabelGraph.from_relations(label_names=NAMES)
    edgeless = refiner(graph=none, top_k=None).fit(*scored(500))
    plain, without, own = (
        metrics.average_precision(y, found)
        for found in (scores, edgeless.predict_proba(scores), refined.predict_proba(scores))
    )
    assert own > max(plain, without) + 0.05
    new = refined.evaluate(scores, y)
    assert new["calibration_error"] < 0.04
    assert refined.held_out_["micro_f1"] == pytest.approx(new["micro_f1"], abs=0.04)


@pytest.mark.parametrize(
    "scale",
    [special.expit, lambda s: 40 * s + 900, lambda s: special.expit(s).round(1)],
    ids=["probabilities", "far from logits", "votes"],
)
def test_the_scale_of_the_scores_does_not_matter(refined, scale):
    (scores, y), (new, new_y) = scored(500), scored(2000, 1)
    loss = refiner().fit(scale(scores), y).evaluate(scale(new), new_y)["log_loss"]
    assert loss == pytest.approx(refined.evaluate(new, new_y)["log_loss"], abs=0.01)


def test_a_second_model_helps_even_with_gaps(refined):
    def both(rows, seed):
        (first, y), rng = scored(rows, seed), np.random.default_rng(9 + seed)
        second = np.where(rng.random(y.shape) < 0.2, np.nan, special.expit(rng.normal(2 * y - 1)))
        return np.stack([first, second], -1), y

    two, (new, y) = refiner().fit(*both(500, 0)), both(1000, 1)
    assert two.score(new, y) > refined.score(new[..., 0], y) + 0.05
    assert two.explain(new[0], top_k=2).labels.shape == (2, 2)
    with pytest.raises(ValueError, match=r"2 model\(s\), but these are of 1"):
        two.predict(new[..., 0])


def test_every_form_of_scores_is_one_matrix():
    cube, names = np.random.default_rng(0).random((4, 3, 2), np.float32), ["a", "ab", "c"]
    first, second = (pd.DataFrame(cube[..., i], columns=names) for i in range(2))
    table = first.add_prefix("bert_").join(second.add_suffix(" (svm)").iloc[:, ::-1])
    flat = np.hstack([first, second])
    for form in (cube, cube.tolist(), [first, second.iloc[:, ::-1]], table.assign(id="x"), flat):
        np.testing.assert_array_equal(score_matrix(form, names), flat)
    np.testing.assert_array_equal(score_matrix(table, [f"is_{name}" for name in names]), flat)
    pairs = [np.stack([1 - column, column], 1) for column in cube[..., 0].T]
    np.testing.assert_array_equal(score_matrix(pairs, names), first)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (np.zeros((4, 5)), r"shape \[rows, 3\]"),
        (pd.DataFrame({"p_a": [0], "p_ab": [0], "q": [0]}), "lack the columns 'p_c'"),
        ([[0, np.inf, 0]], "row 0 hold infinity"),
        (["late parcel"], "give it as `estimator`"),
    ],
)
def test_bad_scores_are_refused(scores, message):
    with pytest.raises(ValueError, match=message):
        score_matrix(scores, ["a", "ab", "c"])


def test_columns_are_matched_by_name(refined):
    scores = scored(5, 1)[0]
    shuffled = pd.DataFrame(scores, columns=NAMES).iloc[:, ::-1]
    np.testing.assert_array_equal(refined.predict_proba(shuffled), refined.predict_proba(scores))


def test_known_labels_explanations_and_the_model_file(refined, tmp_path):
    scores = scored(50, 1)[0]
    proba, told = refined.predict_proba(scores), [["tag a"]] * 50
    assert (refined.predict_proba(scores, known=told) - proba)[:, 1].mean() > 0.1
    found = refined.explain(scores[0], top_k=12)
    np.testing.assert_allclose(found.all_labels["probability"], proba[0], atol=1e-6)
    strongest = found.edges[found.edges["label"] == "tag a"].iloc[0]
    assert strongest["source"] in ("tag b", "tag c")
    refined.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(scores), proba)
    assert clone(loaded).get_params() == refined.get_params()
    with pytest.raises(ValueError, match="leave out `estimator`"):
        load(tmp_path / "model", estimator=LogisticRegression())


def test_declared_relations_hold():
    (scores, y), rule = scored(100), Relation.hierarchy([("tag a", "tag d")])
    model = refiner(relations=[rule], coherent=True, max_epochs=1).fit(scores, y, label_names=NAMES)
    proba = model.predict_proba(scores)
    assert (proba[:, 0] <= proba[:, 3]).all()


@pytest.mark.parametrize("base", [LinearSVC(), RandomForestClassifier(20, random_state=0)], ids=str)
def test_an_estimator_scores_its_own_rows_out_of_fold(base, tmp_path):
    (X, y), (new, new_y) = scored(200), scored(1000, 1)
    y[:, -1] = np.arange(200) == 0  # so that one fold has no example of it
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = refiner(base, cv=3).fit(X, y)
    assert model.held_out_["micro_f1"] == pytest.approx(model.score(new, new_y), abs=0.2)
    assert model.held_out_["micro_f1"] < 0.8
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model", estimator=model.estimator_)
    np.testing.assert_array_equal(loaded.predict_proba(new), model.predict_proba(new))
    with pytest.raises(ValueError, match=r"load\(path, estimator=fitted\)"):
        load(tmp_path / "model")
    with pytest.raises(ValueError, match="is not fitted"):
        load(tmp_path / "model", estimator=base)


def test_scores_of_the_training_rows_are_refused():
    X, y = scored(200)
    memorised = RandomForestClassifier(20, random_state=0).fit(X, y).predict_proba(X)
    with pytest.raises(ValueError, match=r"their own training rows.*X_val.*trust_scores=True"):
        refiner(max_epochs=1).fit(memorised, y)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert refiner(max_epochs=1, trust_scores=True).fit(memorised, y).held_out_["roc_auc"] > 0.9


def test_validation_rows_keep_the_figures_true_of_memorised_scores():
    X, y = scored(200)
    new, new_y = scored(200, 1)
    with pytest.warns(UserWarning, match="of model 2 look far better"):
        model = refiner(max_epochs=1).fit([X, X + 5 * y], y, X_val=[new, new], y_val=new_y)
    assert model.held_out_["roc_auc"] < 0.85


SCALES = {
    "margins": lambda margins: margins,
    "probabilities": special.expit,
    "percent": lambda margins: 100 * special.expit(margins),
    "logarithms": special.log_expit,
}


@pytest.mark.parametrize("trained", SCALES)
def test_scores_on_another_scale_are_refused(trained, tmp_path):
    X, y = scored(100)
    new, new_y = scored(50, 1)
    refiner(max_epochs=1).fit(SCALES[trained](X), y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    for row in new:
        model.predict(SCALES[trained](row[None]))
    others = set(SCALES) - {trained}
    if trained == "margins":  # the margins of rows with no label look just like them
        others.remove("logarithms")
    for given in others:
        scores = SCALES[given](new)
        with pytest.raises(ValueError, match="the scale that the refiner was fitted on"):
            model.predict(scores[:3])
        with pytest.raises(ValueError, match="the scale that the refiner was fitted on"):
            refiner().fit(SCALES[trained](X), y, X_val=scores, y_val=new_y)


def test_the_classifier_does_not_offer_its_recipe():
    with pytest.raises(ValueError, match="recipe must be"):
        RGMPClassifier(recipe="refiner").fit(*scored(20))
