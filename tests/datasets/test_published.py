"""The real files, where TORCH_RGMP_DATA has them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from torch_rgmp.datasets import load_dataset, load_yeast
from torch_rgmp.io import read

pytestmark = pytest.mark.filterwarnings("error:.*differs from the published")


def need(name):
    folder = os.environ.get("TORCH_RGMP_DATA")
    if not folder or not (path := Path(folder, name)).exists():
        pytest.skip(f"needs {name} in the folder that TORCH_RGMP_DATA names")
    return path


@pytest.mark.parametrize(
    ("name", "rows", "features", "labels", "kind"),
    [
        ("bibtex", (4377, 487, 2515, 4880), 1836, 159, sparse.csr_matrix),
        ("delicious", (11628, 1292, 3185, 12920), 500, 983, sparse.csr_matrix),
        ("emotions", (352, 39, 202, 391), 72, 6, np.ndarray),
        ("enron", (1011, 112, 579, 1123), 1001, 53, sparse.csr_matrix),
        ("flags", (116, 13, 65, 129), 19, 7, pd.DataFrame),
        ("reuters", (6993, 777, 3019, 7770), 1, 90, pd.DataFrame),
        ("scene", (970, 241, 1196, 1211), 294, 6, np.ndarray),
        ("sider", (1141, 143, 143, 1284), 40, 27, np.ndarray),
        ("yeast", (1200, 300, 917, 1500), 103, 14, np.ndarray),
    ],
)
def test_benchmark_shapes(name, rows, features, labels, kind):
    need(name)
    data = load_dataset(name)
    assert (len(data.feature_names), len(data.label_names)) == (features, labels)
    for split, count in zip((data.train, data.val, data.test, data.full_train), rows, strict=True):
        assert isinstance(split.X, kind)
        assert (split.X.shape, split.y.shape) == ((count, features), (count, labels))
        assert ((split.y == 0) | (split.y == 1)).all()


@pytest.mark.parametrize(
    ("file", "labels", "shape"),
    [
        ("meka/Music.arff", None, (592, 71, 6)),
        ("meka/Enron.arff.bz2", None, (1702, 1001, 53)),
        ("bookmarks-labels/bookmarks-labels.arff", "TAG_*", (87856, 0, 208)),
        ("reuters/reuters-test.csv.gz", "topics", (3019, 2, 90)),
    ],
)
def test_file_shapes(file, labels, shape):
    data = read(need(file), labels)
    assert (*data.X.shape, data.y.shape[1]) == shape


def test_yeast_is_the_same_from_river():
    need("yeast")
    ours, theirs = load_yeast(), load_yeast(source="river")
    assert ours.label_names == theirs.label_names
    for part in ("train", "val", "test"):
        assert_array_equal(getattr(ours, part).X, getattr(theirs, part).X)
        assert_array_equal(getattr(ours, part).y, getattr(theirs, part).y)
