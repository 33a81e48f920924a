import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.kernel_ridge import KernelRidge

from tests.support import toy
from torch_rgmp.estimators.scaler import FeatureScaler
from torch_rgmp.estimators.stack import forest, kernel, sizes

X, Y = toy(60)


@pytest.mark.parametrize("words", [False, True])
def test_kernel_scores_are_those_of_refitting_without_the_row(words, monkeypatch):
    monkeypatch.setattr(kernel, "_RIDGES", (0.3,))
    monkeypatch.setattr(kernel, "_as_logit", lambda score: score)
    stored = sparse.csr_array(X) if words else X
    expert, left_out = kernel.fit_kernel(
        stored, sparse.csr_array(Y), np.ones(60), 5, torch.device("cpu")
    )
    rates, new = expert.rates.numpy(), toy(4, 1)[0]
    for index, gamma in enumerate(expert.sharpness.tolist()):
        ridge = KernelRidge(0.3, kernel="rbf" if words else "laplacian", gamma=gamma)
        expected = ridge.fit(X[1:], Y[1:] - rates).predict(X[:1]) + rates
        np.testing.assert_allclose(left_out[:1, :, index], expected, atol=1e-4)
        expected = ridge.fit(X, Y - rates).predict(new) + rates
        np.testing.assert_allclose(expert(torch.tensor(new))[..., index], expected, atol=1e-4)


def test_the_stored_forest_is_scikit_learns():
    trees, new = ExtraTreesRegressor(7, min_samples_leaf=2, random_state=0).fit(X, Y), toy(50, 1)[0]
    proba = forest.from_sklearn(trees, np.full(5, 0.5))(torch.tensor(new))[..., 0].sigmoid()
    np.testing.assert_allclose(proba, 0.98 * trees.predict(new) + 0.01, atol=1e-6)


@pytest.mark.parametrize("kernel_rows", [300, 100])
def test_held_out_scores_know_nothing_of_their_own_labels(
    quick, tmp_path, monkeypatch, kernel_rows
):
    plan = sizes.Sizes(
        hidden=256, epochs=60, networks=5, fold_rows=60, kernel_rows=kernel_rows, trees=60
    )
    monkeypatch.setattr("torch_rgmp.estimators.stack.experts.choose_sizes", lambda *_: plan)
    rng = np.random.default_rng(0)
    noise = rng.random((300, 8)) < 0.5
    quick(checkpoint=tmp_path, max_epochs=None).fit(rng.normal(size=(300, 20)), noise)
    stored = torch.load(tmp_path / "experts.pt")
    for scores in stored["scores"].unbind(-1):
        assert abs(np.corrcoef(scores.flatten(), noise[stored["rows"]].ravel())[0, 1]) < 0.12


@pytest.mark.parametrize(
    ("kind", "build"),
    [
        ("measurements", lambda w: w[:, :20] + np.arange(80)[:, None]),
        ("measurements", lambda w: np.c_[w, 1990 + np.arange(80)]),
        ("counts", lambda w: w),
        ("unit", lambda w: w / np.linalg.norm(w, axis=1, keepdims=True)),
        ("weights", lambda w: w * -40.5),
    ],
)
def test_scaling_follows_the_values_not_the_storage(kind, build):
    values = build(np.random.default_rng(0).poisson(0.1, (80, 200))).astype(np.float32)
    x = torch.tensor(values)
    dense, stored = (
        FeatureScaler.fit(v, np.arange(80)) for v in (values, sparse.csr_array(values))
    )
    assert dense.kind == stored.kind == kind
    torch.testing.assert_close(stored(x.to_sparse_csr()).to_dense(), dense(x))
    size = dense(x).norm(dim=1).mean() if dense.words else dense(x)[:, -1].std()
    assert size == pytest.approx(1, abs=0.25)
