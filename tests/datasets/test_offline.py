import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_auc_score

from torch_rgmp.datasets import load_dataset, load_yeast, make_bookmarks_like
from torch_rgmp.datasets._smiles import element_counts


def test_yeast_from_river():
    data = load_yeast(source="river")
    assert [len(split) for split in (data.train, data.val, data.test)] == [1200, 300, 917]
    assert data.train.X.dtype == np.float32 and data.train.y.shape[1] == 14
    parts = np.vstack([data.train.X, data.val.X])
    assert_array_equal(np.unique(parts, axis=0), np.unique(data.full_train.X, axis=0))


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="bibtex, bookmarks"):
        load_dataset("iris")


def test_synthetic_data_has_the_shape_of_bookmarks_and_can_be_learned():
    data = make_bookmarks_like(4000)
    X, y = data.full_train.X, data.full_train.y
    assert (X.shape[1], y.shape[1], X.dtype, X.format) == (2150, 208, np.float32, "csr")
    assert 0.04 < X.mean() < 0.06 and 1.8 < y.sum(axis=1).mean() < 2.3
    common = y.sum(axis=0) > 30
    assert np.triu(np.corrcoef(y[:, common].T), 1).max() > 0.25
    centroids = X.T @ (y[:, common] - y[:, common].mean(axis=0))
    assert roc_auc_score(data.test.y[:, common], data.test.X @ centroids) > 0.75


def test_synthetic_data_follows_its_seed():
    first, again, other = (make_bookmarks_like(50, seed=seed).train.X for seed in (0, 0, 1))
    assert (first != again).nnz == 0 and (first != other).nnz > 0


@pytest.mark.parametrize(
    ("smiles", "expected"),
    [
        ("ClCC(Br)=O", {"Br": 1, "C": 2, "Cl": 1, "O": 1}),
        ("Cn1cc[nH]c1Sc", {"C": 5, "N": 2, "S": 1}),
        (
            "[13C@@H]([Sc+3])[se][Co].[Na+].[2H]",
            {"C": 1, "Co": 1, "H": 1, "Na": 1, "Sc": 1, "Se": 1},
        ),
    ],
)
def test_element_counts(smiles, expected):
    counts, elements = element_counts([smiles])
    assert dict(zip(elements, counts[0], strict=True)) == expected


def test_reading_data_needs_neither_torch_nor_an_optional_package():
    heavy = "{'torch', 'river', 'openpyxl', 'pooch'}"
    code = f"import sys, torch_rgmp.datasets; assert not {heavy} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
