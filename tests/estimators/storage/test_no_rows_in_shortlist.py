"""The secrets of `test_no_rows.py` must not be found in the file of a shortlist either."""

import json

import numpy as np
import pytest

from tests.estimators.storage import test_no_rows as planted
from tests.estimators.storage.test_no_rows import NAMES, PLANTED, QUICK, ROWS, TYPES, Y
from torch_rgmp import RGMPClassifier
from torch_rgmp.estimators.storage import model_file
from torch_rgmp.features import hashed


def shortlist(**params):
    return RGMPClassifier(recipe="shortlist", **QUICK, **params)


def leaks(path):
    """The kinds of secret that can be found in a model file."""
    contents, tensors = model_file.read(path)
    found = set()
    for secret in (*planted.WORDS, planted.ADDRESS, planted.ADDRESS.lower()):
        if secret.lower().encode() in path.read_bytes().lower():
            found.add("text")
        if str(hashed(secret)) in json.dumps(contents):
            found.add("hash")
    for name, tensor in tensors.items():
        if name.endswith(".shift") and (tensor.abs() > 5).any():
            found.add("mean")
        is_count = name.endswith(("counts.counts", "counts.term_rows"))
        if is_count and ((tensor > 0) & (tensor < 3)).any():
            found.add("count")
    columns = (contents["features"]["table"] or {}).get("columns", [])
    if any(abs(column.get("centre", 0)) > 5 for column in columns):
        found.add("mean")
    return found


@pytest.mark.parametrize(
    ("X", "params", "with_rows"),
    [
        (planted.texts(), {}, {"hash", "count"}),
        (planted.measurements(), {}, {"mean"}),
        (planted.table(), TYPES, {"hash", "mean"}),
        (planted.counts(), {}, {"count"}),
    ],
    ids=["text", "measurements", "table", "counts"],
)
def test_planted_secrets_are_in_the_file_only_with_store_rows(X, params, with_rows, tmp_path):
    path = tmp_path / "model"
    shortlist(**params).fit(X, Y, label_names=NAMES).save(path)
    assert leaks(path) == set()
    shortlist(store_rows=True, **params).fit(X, Y, label_names=NAMES).save(path)
    assert leaks(path) >= with_rows


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (planted.texts(), planted.texts(["yttrgulp", "xuvwyzzy", "uqwyxyz"])),
        (planted.counts(), planted.counts(secret=105)),
    ],
    ids=["text", "counts"],
)
def test_the_file_is_the_same_whatever_the_rare_term(first, second, tmp_path):
    for store_rows in (False, True):
        one = planted.stored(shortlist(store_rows=store_rows), first, Y, tmp_path / "model")
        other = planted.stored(shortlist(store_rows=store_rows), second, Y, tmp_path / "model")
        assert (one != other) == store_rows


@pytest.mark.parametrize("usual", [0, 1])
def test_finder_and_graph_are_the_same_whichever_row_has_a_rare_label(usual, tmp_path):
    found = []
    for rows in (PLANTED, [3, 5]):
        y = np.column_stack([Y, np.full(ROWS, usual)])
        y[rows, -1] = 1 - usual
        _, tensors = planted.stored(shortlist(), planted.texts(), y, tmp_path / "model")
        found.append({name: value for name, value in tensors.items() if ".head." not in name})
    assert found[0] == found[1]


def test_no_count_tells_how_often_a_row_was_copied():
    texts = planted.texts()
    found = []
    for copies in (0, 5):
        rows = [*range(ROWS), *[PLANTED[0]] * copies]
        classifier = shortlist().fit([texts[row] for row in rows], Y[rows])
        finder = classifier.model_.finder
        counted = (finder.vectors.priors, finder.counts.label_rows, classifier.graph_.edge_phi)
        found.append([values.tolist() for values in counted])
    assert found[0] == found[1]
