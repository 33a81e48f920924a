"""The experts that take the place of the kernels on stored rows."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from torch.nn import functional

from tests.estimators.experts.test_experts import task_for
from torch_rgmp import RGMPClassifier, load
from torch_rgmp.estimators.experts import (
    EXPERTS,
    Shape,
    _centroids,
    _forest,
    _networks,
    _ridge,
    _term_weights,
    _terms,
)
from torch_rgmp.estimators.experts._embedding import _axis_count
from torch_rgmp.features import FeatureScaler

TERMS = EXPERTS["terms"]
FOREST = EXPERTS["forest"]


def words(rows, width=150, seed=0):
    present = np.random.default_rng(seed).random((rows, width)) < 0.08
    return sparse.csr_array(present / np.sqrt(present.sum(1, keepdims=True).clip(min=1)), dtype="f")


def task_of_words(X, y, groups=None):
    task = task_for(X, y, groups=groups)
    shape = replace(task.shape, words=True, per_row=X.nnz / X.shape[0])
    return replace(task, scaler=FeatureScaler(X.shape[1], "unit"), shape=shape)


@pytest.mark.parametrize("width", [10, 90])  # fewer features than rows, and more
def test_left_out_estimates_are_those_of_refitting_without_the_group(width, monkeypatch):
    monkeypatch.setattr(_ridge, "_RIDGES", (0.3,))
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=(50, width)) / width**0.5).float()
    y = (x[:, :3] > 0).float()
    guesses = y / 2 + torch.rand(50, 3)
    weight = 1.0 + np.arange(50) % 3
    fitted = _ridge.fit_ridge(x, y, weight, np.r_[0, 0, 0, 1:48], guesses)

    start = (fitted.bias + fitted.trust * guesses).numpy()
    targets = y.numpy() - start
    model = Ridge(0.3, fit_intercept=False).fit(x[3:].numpy(), targets[3:], weight[3:])
    expected = start[:3] + model.predict(x[:3].numpy())
    np.testing.assert_allclose(fitted.left_out[:3], expected, atol=1e-3)
    np.testing.assert_allclose(
        fitted.slopes, model.fit(x.numpy(), targets, weight).coef_.T, atol=1e-3
    )
    assert 0.1 < fitted.trust < 1


def test_the_first_regression_on_terms_is_ridge_with_weights_and_missing_labels():
    X = words(200)
    y = (X[:, :2].toarray() > 0).astype("f")
    y[::7, 0] = np.nan
    weight = 0.5 + np.arange(200) % 2
    regressions = _term_weights.TermRegressions(X, weight, np.ones(200, bool))
    (found,) = regressions.solve(torch.from_numpy(y), torch.zeros(200, 2), 1.0, most_terms=150)
    known = ~np.isnan(y[:, 0])
    model = Ridge(1.0, tol=1e-8).fit(X[known], y[known, 0], weight[known])
    estimates = X @ found.slopes[0, :, 0].numpy() + found.bias[0, 0].item()
    np.testing.assert_allclose(estimates, model.predict(X), atol=0.02)


def test_the_term_expert_keeps_its_largest_weights_and_rebuilds_itself(monkeypatch):
    monkeypatch.setattr(_terms, "_FEW_WEIGHTS", 1)
    monkeypatch.setattr(_terms, "_USUAL_TERMS", 5)
    X = words(300)
    expert, scores, _ = TERMS.fit(replace(task_of_words(X, X[:, :40].toarray() > 0), scored=17))
    assert scores.shape == (17, 40, 2) and len(expert.values) == 40 * 2 * 5
    rebuilt = TERMS.from_options(json.loads(json.dumps(expert.options)))
    rebuilt.load_state_dict(expert.state_dict())
    new = torch.from_numpy(words(200, seed=1).toarray())
    assert rebuilt(new).equal(expert(new))
    assert ((rebuilt(new)[..., 1] > 0) == (new[:, :40] > 0)).float().mean() > 0.97


@pytest.mark.parametrize("name", ["terms", "centroids"])
@pytest.mark.parametrize("copied", [False, True])
def test_held_out_scores_of_words_know_nothing_of_their_own_labels(name, copied):
    X = words(300)
    noise = np.random.default_rng(1).random((300, 8)) < 0.5
    groups = None
    if copied:
        groups = np.arange(120).repeat([1, 2, 3, 4] * 30)
        X = X[groups]
        noise = noise[groups]
    expert, held_out, _ = EXPERTS[name].fit(task_of_words(X, noise, groups))
    seen = expert(torch.from_numpy(X.toarray()))
    for index in range(expert.num_scores):
        leak = np.corrcoef(held_out[..., index].flatten(), noise.ravel())[0, 1]
        fit = np.corrcoef(seen[..., index].flatten(), noise.ravel())[0, 1]
        assert abs(leak) < 0.12 < fit


def test_the_term_expert_learns_from_any_number_of_texts_but_bounds_its_memory():
    assert TERMS.sample_rows(Shape(300_000, 60_000, 130, 28, True, view="grams")) == 300_000
    assert TERMS.sample_rows(Shape(300_000, 60_000, 130, 30_000, True)) * 30_000 <= 2**25


@pytest.mark.parametrize(
    ("rows", "expected"),
    [(1000, {"terms"}), (3000, {"terms", "centroids"}), (12_000, {"centroids"})],
)
def test_words_get_centroids_as_the_rows_outnumber_them(rows, expected):
    shape = Shape(rows, 1000, 50, 100, words=True)
    assert {name for name in ("terms", "centroids") if EXPERTS[name].suits(shape)} == expected


def test_each_row_is_in_one_centroid_with_its_nearest():
    rng = np.random.default_rng(0)
    cluster = rng.permutation(np.arange(20).repeat(3))
    X = (10 * rng.normal(size=(20, 5))[cluster] + 0.01 * rng.normal(size=(60, 5))).astype("f")
    sets = np.array(list(_centroids._near_sets(X)))
    assert sorted(sets.ravel()) == list(range(60))
    assert (cluster[sets] == cluster[sets[:, :1]]).all()


def test_a_centroid_of_words_shows_neither_one_rows_words_nor_its_norm():
    X = sparse.csr_array([[0.5, 0.5, 0, 0.7], [0.9, 0, 0.4, 0], [0, 0.2, 0.2, 0]], dtype="f")
    centroid = _centroids._centroids(X).toarray()
    np.testing.assert_allclose(centroid, [[3**-0.5] * 3 + [0]], atol=1e-3)


@pytest.mark.parametrize(("rows", "labels"), [(2, 1), (200, 62), (2000, 6), (12_000, 700)])
def test_an_embeddings_products_are_too_few_to_solve_for_the_rows(rows, labels):
    axes = _axis_count(Shape(rows, 768, 768, labels, words=False), rows)
    equations = labels * axes * (axes + 1) / 2
    assert equations <= rows * (axes + labels) / 2 and axes <= rows / 3


def task_hiding_rows(X, y, weight=None, groups=None):
    task = task_for(X, y, weight, groups=groups)
    data = replace(task.data, distinct=np.arange(len(y)))
    shape = replace(task.shape, hides_rows=True)
    return replace(task, job=replace(task.job, data=data), shape=shape)


@pytest.mark.parametrize("weight", [None, 1.0 + np.arange(60) % 7], ids=["alike", "weighted"])
@pytest.mark.parametrize("groups", [None, np.arange(60) // 2], ids=["rows", "groups"])
def test_a_leafs_shares_do_not_tell_its_rows_apart(weight, groups, monkeypatch):
    monkeypatch.setattr(_forest, "_MAX_TREES", 60)
    X = np.random.default_rng(0).normal(size=(60, 4)).astype("f")
    y = np.eye(60)  # so that a leaf's shares are its rows' weights
    shares = FOREST.fit(task_hiding_rows(X, y, weight, groups)).expert.shares
    sizes = (shares > 0).sum(1, keepdim=True)
    assert sizes.min() == 3
    np.testing.assert_allclose(shares, (shares > 0) / sizes, atol=1e-6)

    with_rows = FOREST.fit(task_for(X, y, weight, groups=groups)).expert.shares
    assert with_rows.max() > 0.7


def test_rows_of_almost_no_weight_do_not_fill_up_a_leaf(monkeypatch):
    monkeypatch.setattr(_forest, "_MAX_TREES", 60)
    X = np.random.default_rng(0).normal(size=(60, 4)).astype("f")
    weight = np.tile([1, 1e-3, 1e-3], 20)
    forest = FOREST.fit(task_hiding_rows(X, np.eye(60), weight, np.arange(60) // 2)).expert
    assert forest.shares.any(0).tolist() == (weight == 1).tolist()


def test_a_columns_largest_value_cannot_be_solved_for_with_the_stored_seed():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1)).astype("f")
    X[0] = 9
    y = rng.random((200, 2)) < 0.5

    def solved(make_task):
        """The share of the trees from whose first threshold the largest value follows."""
        task = make_task(X, y)
        forest = FOREST.fit(task).expert
        # Between 0 and 1, trees of the same seed show their draws.
        ends = np.arange(200)[:, None] % 2
        twins = ExtraTreesRegressor(len(forest.roots), random_state=task.job.config.seed)
        draws = np.array([tree.tree_.threshold[0] for tree in twins.fit(ends, ends[:, 0])])
        x = task.scaler(torch.from_numpy(X)).numpy()
        implied = x.min() + (forest.threshold[forest.roots].numpy() - x.min()) / draws
        return np.isclose(implied, x.max(), rtol=1e-3).mean()

    assert solved(task_for) > 0.1
    assert solved(task_hiding_rows) < 0.01


def test_an_often_repeated_embedding_is_no_axis():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 100)).astype("f")
    X[:20] = X[0]
    y = rng.random((200, 2)) < 0.5
    task = task_for(X, y, groups=np.r_[np.zeros(20, int), 1:181])
    data = replace(task.data, distinct=np.r_[0, 20:200])
    scaler = FeatureScaler.fit(X, data.training.rows, distinct=data.distinct)
    task = replace(task, job=replace(task.job, data=data), scaler=scaler, label_rows=X[-2:])
    axes = EXPERTS["ridge"].fit(task).expert.axes
    repeated = functional.normalize(task.scaler(torch.from_numpy(X[:1])))
    assert (repeated @ axes).abs().max() < 0.5


def test_experts_of_several_views_score_a_sparse_batch_like_a_dense_one():
    rng = np.random.default_rng(0)
    vocabulary = [f"word{number}" for number in range(30)]
    texts = [" ".join(rng.choice(vocabulary, 6)) for _ in range(80)]
    table = pd.DataFrame({"note": texts, "price": rng.normal(size=80)})
    y = np.array([["word1 " in text, "word2 " in text] for text in texts])
    classifier = RGMPClassifier(max_epochs=1, device="cpu", verbose=False).fit(table, y)
    table.loc[0, "note"] = ""
    x = torch.from_numpy(classifier.features_.transform(table, "the test").toarray())
    experts = classifier.model_.experts
    assert experts.views["grams"].terms is not None
    torch.testing.assert_close(experts(x.to_sparse_csr()), experts(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("least_precision", "deep"), [(0.0, True), (100.0, False)])
def test_crowded_words_get_deep_networks_unless_those_overfit(
    least_precision, deep, monkeypatch, tmp_path
):
    monkeypatch.setattr(_networks, "_MANY_LABELS", range(3, 10))
    monkeypatch.setattr(_networks, "_HIDDEN", 16)
    monkeypatch.setattr(_networks, "_LEAST_DEEP_PRECISION", least_precision)
    monkeypatch.setattr(EXPERTS["forest"], "suits", lambda shape: False)
    X = words(1100, width=100)
    y = X[:, :4].toarray() > 0
    options = {"max_epochs": 1, "device": "cpu", "verbose": False, "random_state": 0}
    classifier = RGMPClassifier(checkpoint=tmp_path / "checkpoints", **options).fit(X, y)
    experts = classifier.model_.experts
    assert [network.second is not None for network in experts.networks.children()] == [deep] * 5
    assert experts.centroids.num_scores == 1

    classifier.save(tmp_path / "model")
    loaded = load(tmp_path / "model", device="cpu")
    np.testing.assert_array_equal(loaded.predict_proba(X), classifier.predict_proba(X))
    classifier.clear_checkpoint()
    assert not list((tmp_path / "checkpoints").glob("*network*"))
