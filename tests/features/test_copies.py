import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.datasets import make_blobs, make_classification, make_swiss_roll
from torch_geometric.data import Data

from torch_rgmp.features import Features, find_copies
from torch_rgmp.training.batches import count_rows
from torch_rgmp.training.data import Labelled

RNG = np.random.default_rng(0)
WORDS = np.array([f"w{i}" for i in range(800)])
TEXTS = [" ".join(RNG.choice(WORDS, 6, replace=False)) for _ in range(400)]
NUMBERS = RNG.normal(size=(400, 30)).astype(np.float32)


def labelled(features, X, y):
    if y is None:
        y = np.zeros((count_rows(X), 1))
    return Labelled.checked(features.transform(X, "the test"), sparse.csr_array(y, dtype=float))


def copies_of(X, y=None, X_val=None, y_val=None, *, encoder=False):
    features = Features.fit(X, None, own_encoder=encoder)
    validation = None if X_val is None else labelled(features, X_val, y_val)
    return find_copies(features, labelled(features, X, y), validation)


def groups_of(X, groups=None):
    return copies_of(X).groups(groups)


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
    groups = groups_of(X)
    assert groups[10] == groups[20] == groups[30] and groups.max() + 1 == 98


def sentences(rng, count, length=10):
    return np.array([" ".join(rng.choice(WORDS, length, replace=False)) for _ in range(count)])


def tags(rng, count):
    return rng.random((count, 8)) < 0.3


def beside_desk_and_date(rng, columns):
    table = pd.DataFrame(columns)
    table["desk"] = rng.choice([f"desk {name}" for name in "abcdefgh"], len(table))
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        rng.integers(300, size=len(table)), "D"
    )
    return table


def noisy(rng, originals, width, noise):
    rows = rng.normal(size=(originals.max() + 1, width))[originals]
    return rows + noise * rng.normal(size=rows.shape)


def text_beside_others(rng, originals):
    return beside_desk_and_date(rng, {"text": sentences(rng, len(originals))[originals]})


def one_of_two_texts(rng, originals):
    count = len(originals)
    return pd.DataFrame({"body": sentences(rng, count)[originals], "reply": sentences(rng, count)})


def text_with_a_word_added(rng, originals):
    texts = sentences(rng, len(originals), 14)[originals]
    return [f"{text} {rng.choice(WORDS[:30])}" for text in texts]


def embedding_beside_others(rng, originals):
    embedding = pd.DataFrame(noisy(rng, originals, 32, 0)).add_prefix("emb_")
    others = pd.DataFrame(rng.normal(size=(len(originals), 40))).add_prefix("other_")
    return embedding.join(others).assign(note=sentences(rng, len(originals)))


def noisy_beside_others(rng, originals):
    return beside_desk_and_date(rng, pd.DataFrame(noisy(rng, originals, 12, 0.03)).add_prefix("x"))


REPEATED = {
    "text": lambda rng, originals: list(sentences(rng, len(originals))[originals]),
    "text beside others": text_beside_others,
    "one of two texts": one_of_two_texts,
    "a word added": text_with_a_word_added,
    "embedding beside others": embedding_beside_others,
    "equal numbers": lambda rng, originals: noisy(rng, originals, 5, 0),
    "noisy numbers": lambda rng, originals: noisy(rng, originals, 40, 0.05),
    "few noisy numbers": lambda rng, originals: noisy(rng, originals, 6, 0.02),
    "noisy beside others": noisy_beside_others,
}
REPEATS = {
    "twice": np.full(200, 2),
    "three times": np.full(150, 3),
    "one to eight times": np.arange(120) % 8 + 1,
    "forty times": np.full(15, 40),
    "one row often": np.r_[100, np.ones(300, int)],
}


def share_scored_by_a_copy(sets, originals):
    parts = pd.Series(sets).groupby(originals).transform("nunique")
    return (parts > 1).mean()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("repeats", REPEATS)
@pytest.mark.parametrize("kind", REPEATED)
def test_copies_stay_together_and_other_rows_apart(kind, repeats, seed):
    rng = np.random.default_rng(seed)
    counts = REPEATS[repeats]
    originals = rng.permutation(np.arange(len(counts)).repeat(counts))
    copies = copies_of(REPEATED[kind](rng, originals), tags(rng, len(counts))[originals])
    assert share_scored_by_a_copy(copies.training, originals) <= 0.05
    assert len(copies.distinct(np.arange(len(originals)))) == pytest.approx(len(counts), rel=0.05)


@pytest.mark.parametrize("kind", REPEATED)
def test_validation_rows_are_compared_with_training_rows_and_each_other(kind):
    rng = np.random.default_rng(0)
    originals = np.r_[0:300, 0:100, 300:400, 300:400]
    X = REPEATED[kind](rng, originals)
    y = tags(rng, 400)[originals]
    copies = copies_of(X[:300], y[:300], X[300:], y[300:])
    is_copy = copies.trained_on(np.arange(300))
    assert is_copy[:100].mean() >= 0.95
    assert is_copy[100:].mean() <= 0.02
    assert copies.trained_on(np.arange(100, 300))[:100].mean() <= 0.02
    assert share_scored_by_a_copy(copies.validation_groups()[100:], originals[400:]) <= 0.2


def test_the_copies_among_texts_do_not_depend_on_the_validation_rows():
    texts = TEXTS + [f"{text} w1" for text in TEXTS[:50]]
    alone = copies_of(texts)
    np.testing.assert_array_equal(copies_of(texts, X_val=TEXTS[25:99]).training, alone.training)


def test_texts_that_were_reworded_to_make_more_of_them():
    rng = np.random.default_rng(0)
    originals = np.arange(200).repeat(3)
    texts = sentences(rng, 200, 14)[originals]
    texts = [" ".join(rng.choice(text.split(), 12, replace=False)) for text in texts]
    copies = copies_of(texts, tags(rng, 200)[originals])
    assert share_scored_by_a_copy(copies.training, originals) <= 0.1


def stock_phrases(rng):
    phrases = rng.integers(30, size=300)
    texts = [*sentences(rng, 30, 4)[phrases], *sentences(rng, 500)]
    return texts, np.vstack([tags(rng, 30)[phrases], tags(rng, 500)])


def reviews_of_products(rng):
    products = sentences(rng, 20, 25)[rng.integers(20, size=600)]
    return pd.DataFrame({"product": products, "review": sentences(rng, 600)}), tags(rng, 600)


def topics_of_few_words(rng):
    topics = rng.integers(8, size=800)
    texts = [" ".join(rng.choice(WORDS[:112].reshape(8, 14)[t], 9, replace=False)) for t in topics]
    return texts, np.eye(8)[topics]


def categories_that_imply_each_other(rng):
    cities = rng.integers(60, size=1500)
    table = pd.DataFrame({"city": cities, "zone": cities // 2, "land": cities // 3})
    return table.map("c{}".format), tags(rng, 60)[cities]


def desks_and_dates(rng):
    return beside_desk_and_date(rng, {"kind": rng.choice(["x", "y"], 1500)}), tags(rng, 1500)


def categories_beside_numbers(rng):
    table = pd.DataFrame(rng.choice(list("abcdefghij"), (500, 3)), columns=list("xyz"))
    return table.assign(p=rng.normal(size=500), q=rng.normal(size=500)), tags(rng, 500)


def clusters(rng, width):
    X, cluster = make_blobs(600, width, centers=10, random_state=0)
    return X, np.eye(10)[cluster]


ALIKE = {
    "stock phrases": stock_phrases,
    "reviews of products": reviews_of_products,
    "categories that imply each other": categories_that_imply_each_other,
    "desks and dates": desks_and_dates,
    "categories beside numbers": categories_beside_numbers,
    "clusters in 2 columns": lambda rng: clusters(rng, 2),
    "clusters in 20 columns": lambda rng: clusters(rng, 20),
    "clusters in 100 columns": lambda rng: clusters(rng, 100),
    "2 columns": lambda rng: (rng.normal(size=(500, 2)), None),
    "3 skewed columns": lambda rng: (rng.lognormal(size=(500, 3)), None),
    "a rolled sheet": lambda rng: (make_swiss_roll(1000, random_state=0)[0], None),
    "redundant columns": lambda rng: (make_classification(500, random_state=0)[0], None),
}


@pytest.mark.parametrize("kind", ALIKE)
def test_rows_that_new_ones_will_be_like_score_each_other(kind):
    X, y = ALIKE[kind](np.random.default_rng(0))
    sets = copies_of(X, y).training
    assert len(np.unique(sets)) >= 0.9 * len(sets)  # a few pairs are near by chance


def test_a_topic_is_no_set_although_its_rows_are_a_word_apart():
    X, y = topics_of_few_words(np.random.default_rng(0))
    assert np.bincount(copies_of(X, y).training).max() < y.sum(0).min() / 2


@pytest.mark.parametrize(
    "secret", ["zorblax quux", "zorblax quux owes us nine hundred euros today"]
)
def test_a_row_counts_once_however_often_it_is_repeated(secret):
    distinct = copies_of([secret] * 100 + TEXTS).distinct(np.arange(500))
    assert distinct.tolist() == [0, *range(100, 500)]


def test_data_of_a_few_kinds_of_row_keeps_its_rows():
    assert len(copies_of(TEXTS[:5] * 40).distinct(np.arange(200))) == 200


def graphs(rng, originals):
    made = [
        Data(x=torch.randn(5, 3), edge_index=torch.tensor(rng.integers(5, size=(2, 8))))
        for _ in originals
    ]
    return [
        made[i].clone().update({"number": torch.tensor([row])}) for row, i in enumerate(originals)
    ]


def token_ids(rng, originals):
    ids = torch.tensor(rng.integers(1, 500, size=(len(originals), 20))[originals])
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def images(rng, originals):
    return torch.tensor(noisy(rng, originals, 3 * 20 * 20, 0.05)).view(-1, 3, 20, 20)


GIVEN = {
    "matrix": lambda rng, originals: torch.tensor(noisy(rng, originals, 20, 0.05)),
    "images": images,
    "list of images": lambda rng, originals: list(images(rng, originals)),
    "texts": text_with_a_word_added,
    "paths": lambda rng, originals: [f"photos/2024/june/img_{i}.jpg" for i in originals],
    "graphs": graphs,
    "mapping": token_ids,
    "tuple": lambda rng, originals: (images(rng, originals), torch.randn(len(originals), 2000)),
    "lists": lambda rng, originals: [list(range(i, 2 * i + 9)) for i in originals],
}


@pytest.mark.parametrize("kind", GIVEN)
def test_the_rows_of_a_users_encoder(kind):
    originals = np.arange(60).repeat(2)
    X = GIVEN[kind](np.random.default_rng(0), originals)
    assert copies_of(X, encoder=True).training.tolist() == originals.tolist()
    assert copies_of(X, X_val=X, encoder=True).trained_on(np.arange(120)).all()


@pytest.mark.parametrize("X", [[object() for _ in range(30)], Data(x=torch.ones(30, 20))])
def test_rows_that_cannot_be_compared_are_no_copies(X):
    assert copies_of(X, encoder=True).groups(None) is None


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_among_scores_only_equal_rows_are_copies(form):
    X = form(np.vstack([NUMBERS, NUMBERS[:10], NUMBERS[10:20] + 0.001]))
    features = Features(width=30)
    sets = find_copies(features, labelled(features, X, None), only_equal=True).training
    assert sets[400:].tolist() == [*range(10), *range(400, 410)]
