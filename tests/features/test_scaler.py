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
