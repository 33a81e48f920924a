import numpy as np
import pytest
import torch
from scipy import sparse

from torch_rgmp.features import FeatureScaler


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


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_scaler_of_distinct_rows_holds_no_single_value(store):
    X = np.random.default_rng(0).normal(size=(50, 5)).astype(np.float32)
    X[:2, 1] = [1e6, -3e4]  # far from the rest
    X[2:, 2] = np.nan  # hardly ever measured
    X[2:, 3] = 0  # hardly ever present
    X[:, 4] = 7 + 2 * (np.arange(50) >= 46)  # it varies only in one row and its copies
    rows = np.arange(50)
    plain = FeatureScaler.fit(store(X), rows[:47])
    scaler = FeatureScaler.fit(store(X), rows, distinct=rows[:47])
    usual = X[2:47, 1]
    np.testing.assert_allclose(scaler.shift, [plain.shift[0], usual.mean(), 0, 0, 7], rtol=1e-5)
    np.testing.assert_allclose(scaler.scale, [plain.scale[0], 1 / usual.std(), 0, 0, 0], rtol=1e-5)
