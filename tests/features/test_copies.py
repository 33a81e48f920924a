import numpy as np
import pandas as pd
import pytest

from torch_rgmp.features import Features, row_groups

RNG = np.random.default_rng(0)
WORDS = np.array([f"w{i}" for i in range(800)])
TEXTS = [" ".join(RNG.choice(WORDS, 6, replace=False)) for _ in range(400)]
NUMBERS = RNG.normal(size=(400, 30)).astype(np.float32)


def groups_of(X, groups=None):
    matrix = Features.fit(X, None, own_encoder=False).transform(X, "the test")
    return row_groups(matrix, groups, matrix.shape[0])


@pytest.mark.parametrize(
    "X",
    [
        TEXTS * 2,
        TEXTS + [f"{text} {RNG.choice(WORDS)}" for text in TEXTS],
        np.tile(NUMBERS[:, :3], (2, 1)),
        np.vstack([NUMBERS, NUMBERS + 0.05 * RNG.normal(size=NUMBERS.shape)]),
    ],
    ids=["texts", "a word added", "numbers", "numbers with noise"],
)
def test_each_row_is_found_with_its_copy_and_no_other(X):
    found = groups_of(X)
    assert (found[:400] == found[400:]).mean() > 0.99
    assert np.bincount(found).max() == 2


@pytest.mark.parametrize(
    "X",
    [
        TEXTS,
        NUMBERS,
        NUMBERS[:, :1],
        pd.DataFrame(RNG.choice(list("abcde"), (2000, 3)), columns=list("xyz")),
        RNG.integers(10, size=(1000, 2)),
        TEXTS[:5] * 40,
    ],
    ids=["texts", "numbers", "one column", "categories", "small integers", "templates"],
)
def test_rows_that_are_alike_by_chance_or_by_kind_are_no_copies(X):
    assert groups_of(X) is None


def test_given_groups_join_with_copies_and_a_blank_is_no_group():
    names = ["ann", "ann", None, np.nan, *range(396), "ann"]
    found = groups_of([*TEXTS, TEXTS[5]], names)
    assert np.flatnonzero(found == found[0]).tolist() == [0, 1, 5, 400]
    assert found[2] != found[3]


@pytest.mark.parametrize(
    ("names", "message"), [([0, 1], r"shape \(400,\)"), ([0, 1] * 200, "at least 5 groups")]
)
def test_bad_groups_are_refused(names, message):
    with pytest.raises(ValueError, match=message):
        groups_of(NUMBERS, names)


def test_the_most_often_copied_row_of_measurements_is_found_too():
    X = np.random.default_rng(0).normal(size=(100, 6))
    X[[20, 30]] = X[10]
    groups = row_groups(X, None, 100)
    assert groups[10] == groups[20] == groups[30] and groups.max() + 1 == 98
