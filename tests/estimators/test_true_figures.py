"""Whatever copies the rows hold, what `fit` states is what new rows give."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from torch_rgmp import RGMPRefiner, audit, compare

pytestmark = pytest.mark.filterwarnings("ignore:.* validation rows are copies")

WIDTH = 24
WORDS = np.array([f"w{number}" for number in range(1000)])
QUIET = {"max_epochs": 3, "verbose": False, "random_state": 0}


def draw(rng, count):
    """Measurements and a text for each row. Both tell of its six labels, but not everything."""
    numbers = rng.normal(size=(count, WIDTH))
    y = numbers[:, :6] + 0.6 * rng.normal(size=(count, 6)) > 0.4
    texts = []
    for row in numbers:
        hints = [f"hint{label}" for label in np.flatnonzero(row[:6] > 0.4)]
        texts.append(" ".join([*hints, *rng.choice(WORDS, 8)]))
    return numbers, np.array(texts, object), y.astype(int)


def text_beside_a_desk(rng, numbers, texts):
    days = pd.to_timedelta(rng.integers(300, size=len(texts)), "D")
    desks = rng.choice(list("abcdef"), len(texts))
    return pd.DataFrame({"text": texts, "desk": desks, "day": pd.Timestamp("2024-01-01") + days})


def text_and_a_reply(rng, numbers, texts):
    replies = [" ".join(rng.choice(WORDS[:200], 6)) for _ in texts]
    return pd.DataFrame({"text": texts, "reply": replies})


def with_noise(rng, numbers, texts):
    return numbers + 0.2 * rng.normal(size=numbers.shape)


def embedding_beside_a_note(rng, numbers, texts):
    embedding = pd.DataFrame(np.tile(numbers, 2)).add_prefix("emb_")
    return embedding.assign(note=[" ".join(rng.choice(WORDS[:200], 6)) for _ in texts])


FORMS = [text_beside_a_desk, text_and_a_reply, with_noise, embedding_beside_a_note]


def repeated(rng, form, originals=400):
    """`X` and `y`, in which each row stands between once and four times."""
    numbers, texts, y = draw(rng, originals)
    rows = rng.permutation(np.arange(originals).repeat(rng.integers(1, 5, originals)))
    return form(rng, numbers[rows], texts[rows]), y[rows]


def assert_true_of_new_rows(classifier, rng, form):
    numbers, texts, y = draw(rng, 2000)
    X = form(rng, numbers, texts)
    achieved = classifier.evaluate(X, y)["micro_f1"]
    assert classifier.held_out_["micro_f1"] == pytest.approx(achieved, abs=0.05)
    is_right = y[classifier.predict(X, min_precision=0.75) == 1]
    assert is_right.mean() > 0.75 - 2 * np.sqrt(0.75 * 0.25 / len(is_right))


@pytest.mark.parametrize("seed", range(len(FORMS)))
def test_repeated_training_rows(quick, seed):
    rng = np.random.default_rng(seed)
    classifier = quick().fit(*repeated(rng, FORMS[seed]))
    assert_true_of_new_rows(classifier, rng, FORMS[seed])


@pytest.mark.parametrize("form", [text_beside_a_desk, with_noise])
@pytest.mark.parametrize("model", ["default", "refiner"])
def test_validation_rows_of_which_half_were_trained_on(quick, model, form):
    rng = np.random.default_rng(0)
    numbers, texts, y = draw(rng, 800)
    X = form(rng, numbers[:400], texts[:400])
    classifier = quick()
    if model == "refiner":
        classifier = RGMPRefiner(memorising_model(form), **{**QUIET, "max_epochs": 12})
    with pytest.warns(UserWarning, match=r"(39|40)\d of the 800 validation rows are copies"):
        classifier.fit(X, y[:400], X_val=form(rng, numbers, texts), y_val=y)
    assert_true_of_new_rows(classifier, rng, form)


def test_even_a_few_validation_rows_that_were_trained_on_do_not_count(quick):
    numbers, _, y = draw(np.random.default_rng(0), 300)
    clean = quick().fit(numbers[:200], y[:200], X_val=numbers[200:], y_val=y[200:])
    mixed = quick().fit(numbers[:200], y[:200], X_val=numbers[197:], y_val=y[197:])
    assert mixed.held_out_ == clean.held_out_


def memorising_model(form):
    trees = ExtraTreesClassifier(30, random_state=0)
    if form is with_noise:
        return trees
    return make_pipeline(make_column_transformer((TfidfVectorizer(), "text")), trees)


def encoder():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, 256), torch.nn.ReLU())


def test_a_users_encoder(quick):
    rng = np.random.default_rng(0)
    X, y = repeated(rng, with_noise, originals=600)
    options = {"channels": 16, "learning_rate": 0.02, "validation_fraction": 0.4, "max_epochs": 30}
    classifier = quick(encoder=encoder(), **options).fit(X, y)
    assert_true_of_new_rows(classifier, rng, with_noise)
    with pytest.raises(ValueError, match="validation rows are copies of training rows"):
        classifier.fit(X, y, X_val=X[:100], y_val=y[:100])


def random_labels_twice(form):
    """Rows that stand twice, with labels that only their copy can tell."""
    rng = np.random.default_rng(0)
    numbers, texts, _ = draw(rng, 120)
    rows = np.arange(120).repeat(2)
    return form(rng, numbers[rows], texts[rows]), (rng.random((120, 6)) < 0.5)[rows]


@pytest.mark.parametrize("form", [text_and_a_reply, with_noise])
def test_compare(quick, form):
    result = compare(*random_labels_twice(form), estimator=quick(max_epochs=1), folds=2)
    for scores in result.scores.values():
        assert scores["hamming_accuracy"]["value"] < 0.56


def test_the_refiners_own_folds():
    X, y = random_labels_twice(text_and_a_reply)
    words = make_column_transformer((TfidfVectorizer(), "text"))
    refiner = RGMPRefiner(make_pipeline(words, KNeighborsClassifier(1)), **QUIET)
    assert refiner.fit(X, y).held_out_["roc_auc"] < 0.6


def test_a_copy_does_not_vouch_for_a_mistake_in_an_audit():
    rng = np.random.default_rng(0)
    numbers, texts, _ = draw(rng, 150)
    y = numbers[:, :6] > 0.4
    forgetful = np.flatnonzero(y[:, 0])[:4]
    y[forgetful, 0] = False
    rows = np.arange(150).repeat(3)
    found = audit(text_and_a_reply(rng, numbers[rows], texts[rows]), y[rows], limit=20)
    is_mistake = np.isin(rows[found["row"]], forgetful) & (found["label"] == "0")
    assert is_mistake.sum() >= 10
