import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression

from tests.support import toy
from torch_rgmp import RGMPClassifier
from torch_rgmp.estimators.experts import EXPERTS, NetworkBag, Shape, Task
from torch_rgmp.estimators.experts import _forest as forest
from torch_rgmp.estimators.experts import _kernel as kernel
from torch_rgmp.estimators.experts import _linear as linear
from torch_rgmp.estimators.experts import _networks as networks
from torch_rgmp.estimators.jobs import FitData, Job
from torch_rgmp.estimators.recipes import RECIPES
from torch_rgmp.features import Features, FeatureScaler
from torch_rgmp.training.data import Labelled

X, Y = toy(60)
ON_FEATURES = {name: kind for name, kind in EXPERTS.items() if "features" in kind.views}
del ON_FEATURES["terms"]  # it takes only words, and has its own tests


@pytest.mark.parametrize("words", [False, True])
def test_kernel_scores_are_those_of_refitting_without_the_row(words, monkeypatch):
    monkeypatch.setattr(kernel.KernelExpert, "ridges", (0.3,))
    monkeypatch.setattr(kernel, "as_logit", lambda score: score)
    stored = sparse.csr_array(X) if words else X
    expert, left_out, _ = kernel.KernelExpert.fit(unscaled_task_for(stored, Y))
    rates, new = expert.rates.numpy(), toy(4, 1)[0]
    for index, gamma in enumerate(expert.sharpness.tolist()):
        ridge = KernelRidge(0.3, kernel="rbf" if words else "laplacian", gamma=gamma)
        expected = ridge.fit(X[1:], Y[1:] - rates).predict(X[:1]) + rates
        np.testing.assert_allclose(left_out[:1, :, index], expected, atol=1e-4)
        expected = ridge.fit(X, Y - rates).predict(new) + rates
        np.testing.assert_allclose(expert(torch.tensor(new))[..., index], expected, atol=1e-4)


def test_kernel_scores_are_those_of_refitting_without_the_group(monkeypatch):
    monkeypatch.setattr(kernel.KernelExpert, "ridges", (0.3,))
    monkeypatch.setattr(kernel, "as_logit", lambda score: score)
    groups = np.r_[0, 0, 0, np.arange(2, 59) // 2]
    expert, left_out, _ = kernel.KernelExpert.fit(unscaled_task_for(X, Y, groups))
    ridge = KernelRidge(0.3, kernel="laplacian", gamma=expert.sharpness[0].item())
    expected = ridge.fit(X[3:], Y[3:] - expert.rates.numpy()).predict(X[:3]) + expert.rates.numpy()
    np.testing.assert_allclose(left_out[:3, :, 0], expected, atol=1e-4)


def test_the_stored_forest_is_scikit_learns():
    trees, new = ExtraTreesRegressor(7, min_samples_leaf=2, random_state=0).fit(X, Y), toy(50, 1)[0]
    proba = forest.from_sklearn(trees, np.full(5, 0.5))(torch.tensor(new))[..., 0].sigmoid()
    np.testing.assert_allclose(proba, 0.98 * trees.predict(new) + 0.01, atol=1e-6)


def task_for(X, y, weight=None, max_epochs=None, groups=None):
    """What the default recipe gives each expert."""
    training = Labelled.checked(X, sparse.csr_array(y.astype(np.float32)), weight)
    names = list(map(str, range(y.shape[1])))
    data = FitData(replace(training, groups=groups), None, names, Features(X.shape[1]))
    params = RGMPClassifier(max_epochs=max_epochs, verbose=False, device="cpu").get_params()
    job = Job(data, RECIPES["default"].resolve(params))
    shape = Shape(len(y), X.shape[1], X.shape[1], y.shape[1], words=False)
    return Task(job, FeatureScaler.fit(X, training.rows), shape, training.rows, len(y))


def unscaled_task_for(X, y, groups=None):
    """A task whose expert gets `X` as it is: as words if it is sparse."""
    task = task_for(X, y, groups=groups)
    task.scaler.scaled_rows = lambda X, rows: X[rows]
    return task


@pytest.mark.parametrize("kind", ON_FEATURES.values())
def test_an_expert_rebuilds_itself_from_json(kind):
    task = task_for(X, Y, max_epochs=2)
    assert kind.suits(task.shape) and kind.cost(task.shape) > 0
    expert, scores, _ = kind.fit(replace(task, scored=17))
    assert scores.shape == (17, 5, kind.num_scores)
    rebuilt = kind.from_options(json.loads(json.dumps(expert.options)))
    rebuilt.load_state_dict(expert.state_dict())
    x = task.scaler(torch.tensor(X))
    assert expert.eval()(x).shape == (60, 5, kind.num_scores)
    assert rebuilt.eval()(x).equal(expert(x))


@pytest.mark.parametrize(
    ("name", "kernel_rows"), [*((name, 300) for name in ON_FEATURES), ("kernel", 100)]
)
@pytest.mark.parametrize("copied", [False, True])
def test_held_out_scores_know_nothing_of_their_own_labels(name, kernel_rows, copied, monkeypatch):
    monkeypatch.setattr(kernel, "_MAX_ROWS", kernel_rows)
    monkeypatch.setattr(forest, "_MAX_TREES", 60)
    monkeypatch.setattr(linear, "_PENALTIES", (1.0,))  # weak, so that a leak would show
    rng = np.random.default_rng(0)
    features, noise = rng.normal(size=(300, 20)).astype(np.float32), rng.random((300, 8)) < 0.5
    groups = np.arange(120).repeat([1, 2, 3, 4] * 30) if copied else None
    features, noise = (features[groups], noise[groups]) if copied else (features, noise)
    task = task_for(features, noise, groups=groups)
    expert, held_out, _ = EXPERTS[name].fit(task)
    seen = expert.eval()(task.scaler(torch.tensor(features))).detach()
    for scores, own in zip(held_out.unbind(-1), seen.unbind(-1), strict=True):
        leak, fit = (np.corrcoef(s.flatten(), noise.ravel())[0, 1] for s in (scores, own))
        assert abs(leak) < 0.12 < fit


def test_the_linear_expert_is_scikit_learns_with_weights_and_missing_labels(monkeypatch):
    monkeypatch.setattr(linear, "_PENALTIES", (4.0,))
    weight, y = 1.0 + np.arange(60) % 3, Y.copy()
    y[::7, 0] = np.nan
    task = task_for(X, y, weight)
    expert, held_out, _ = EXPERTS["linear"].fit(task)
    x, fold = task.scaler(torch.tensor(X)), np.arange(60) % 5
    logits = []
    for index in range(5):
        used = (fold != index) & ~np.isnan(y[:, 0])
        model = LogisticRegression(C=1 / 4, tol=1e-8)
        model.fit(x[used].numpy(), y[used, 0], weight[used] / weight.mean())
        logits.append(model.decision_function(x.numpy()))
    np.testing.assert_allclose(held_out[:, 0, 0], np.array(logits)[fold, np.arange(60)], atol=0.02)
    np.testing.assert_allclose(expert(x)[:, 0, 0], np.mean(logits, 0), atol=0.02)


def test_the_linear_expert_helps_on_linear_data(monkeypatch):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(1200, 12))
    y = features @ rng.normal(size=(12, 4)) > 1

    def loss():
        classifier = RGMPClassifier(random_state=0, verbose=False).fit(features[:200], y[:200])
        return classifier.evaluate(features[200:], y[200:])["log_loss"]

    with_it = loss()
    monkeypatch.setattr(EXPERTS["linear"], "suits", lambda shape: False)
    assert with_it < 0.9 * loss()


def test_sizes_stay_bounded():
    shape = Shape(1_000_000, 100_000, 100, 30_000, words=True)
    assert kernel.KernelExpert.sample_rows(shape) * 30_000 <= 2**25
    assert not forest.ForestExpert.suits(shape)
    assert NetworkBag.plan(shape).networks == 1
    assert NetworkBag.scorable_rows(shape) * 30_000 <= 2**24


@pytest.mark.parametrize("kind", ON_FEATURES.values())
def test_more_rows_never_remove_an_expert_or_shrink_its_sample(kind):
    shapes = [Shape(rows, 400, 400, 300, False) for rows in (1000, 3175, 3180, 90_000, 200_000)]
    assert all(map(kind.suits, shapes))
    samples = [kind.sample_rows(shape) for shape in shapes]
    assert samples == sorted(samples)


@pytest.mark.parametrize("words", [False, True])
def test_a_network_sees_about_as_many_rows_or_more_as_the_data_grows(words):
    counts = np.array([29_000, 30_000, 30_005, 40_000, 50_000, 70_000])
    seen = counts * [NetworkBag.plan(Shape(n, 400, 400, 30, words)).epochs for n in counts]
    assert (seen > 0.95 * np.maximum.accumulate(seen)).all()


def test_networks_on_many_rows_that_were_stored_with_fewer_epochs_are_redone(monkeypatch, tmp_path):
    classifier = RGMPClassifier(max_epochs=2, checkpoint=tmp_path, random_state=0, verbose=False)
    monkeypatch.setattr(networks, "_MANY_ROWS", 30)
    monkeypatch.setattr(networks, "_MANY_ROWS_EPOCHS", 1)
    features = np.random.default_rng(0).normal(size=(40, 3))
    with monkeypatch.context() as released:
        plan = NetworkBag.plan
        released.setattr(NetworkBag, "plan", lambda shape: replace(plan(shape), epochs=1))
        classifier.fit(features, features > 0)
    for path in tmp_path.glob("expert-networks*"):  # as if it had been stopped among them
        path.unlink()
    with pytest.warns(UserWarning, match="is redone"):
        classifier.fit(features, features > 0)
    assert sum(record["stage"] == "network 1" for record in classifier.history_) == 2
    assert len(list(tmp_path.glob("network-1.*"))) == 2


def test_an_expert_on_a_sample_stays_only_if_it_adds_something(monkeypatch, capsys):
    monkeypatch.setattr(forest, "_MAX_OPERATIONS", 60 * 400 * 50 * 24)
    monkeypatch.setattr(kernel, "_MAX_ROWS", 500)
    monkeypatch.setattr(kernel, "as_logit", torch.zeros_like)
    features = np.random.default_rng(0).normal(size=(1500, 40))
    y = np.abs(features[:, :4]) > 1
    classifier = RGMPClassifier(store_rows=True, max_epochs=2, random_state=0)
    classifier.fit(features[:1200], y[:1200])
    said = capsys.readouterr().err
    assert "kernel (500 rows) adds nothing" in said and "forest (400 rows)," in said
    assert classifier.model_.experts.kernel is None
    assert classifier.evaluate(features[1200:], y[1200:])["micro_f1"] > 0.9


def test_a_text_kernels_scores_are_those_of_refitting_without_the_row(monkeypatch):
    monkeypatch.setattr(kernel, "as_logit", lambda score: score)
    monkeypatch.setattr(EXPERTS["text_kernel"], "ridges", (0.3,))
    rng = np.random.default_rng(0)
    words = (rng.random((60, 30)) < 0.3).astype(np.float32)
    y = np.where(rng.random((60, 5)) < 0.1, 1 - words[:, :5], words[:, :5])
    task = task_for(sparse.csr_array(words), y)
    shape, names = replace(task.shape, words=True), sparse.csr_array(np.eye(5, 30, dtype="f"))
    task = replace(task, scaler=FeatureScaler(30, "unit"), shape=shape, label_rows=names)
    expert, left_out, _ = EXPERTS["text_kernel"].fit(task)
    assert 0.5 < expert.prior_weights.sum() < 1.1
    prior = expert.rates.numpy() + expert.prior_weights.sum().item() * words[:, :5]
    ridge = KernelRidge(0.3, kernel="rbf", gamma=expert.sharpness.item())
    expected = ridge.fit(words[1:], (y - prior)[1:]).predict(words[:1]) + prior[:1]
    np.testing.assert_allclose(left_out[:1, :, 0], expected, atol=1e-4)
    expected = ridge.fit(words, y - prior).predict(words) + prior
    np.testing.assert_allclose(expert(torch.from_numpy(words))[..., 0], expected, atol=1e-4)
