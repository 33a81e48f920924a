import numpy as np
import pytest
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.neighbors import KNeighborsClassifier

from torch_rgmp import RGMPClassifier, RGMPRefiner, compare, load
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.preparation import prepare_data
from torch_rgmp.estimators.recipes import RECIPES


def authors(count, rows):
    """Labels that follow from who wrote a row, which its features betray, and from nothing else."""
    rng, author = np.random.default_rng(0), np.arange(count).repeat(rows)
    X = rng.normal(size=(count, 8))[author] + 0.3 * rng.normal(size=(len(author), 8))
    return X, (rng.random((count, 6)) < 0.5)[author], author


def test_a_group_never_scores_itself(quick):
    X, y, author = authors(100, 4)
    assert quick().fit(X, y).held_out_["roc_auc"] > 0.9
    assert quick().fit(X, y, groups=author).held_out_["roc_auc"] < 0.6


def test_rows_are_set_aside_for_validation_in_whole_groups():
    X, y, author = authors(50, 3)
    recipe = RECIPES["paper"]
    settings = recipe.resolve(RGMPClassifier().get_params())
    data = prepare_data(recipe, settings, X, y, owner="the test", groups=author)
    split = Job(data, settings).with_validation(0.21).data
    assert (len(split.validation.rows), len(split.training.rows)) == (30, 120)
    assert not set(author[split.validation.rows]) & set(author[split.training.rows])


def test_copies_never_score_each_other_unasked(quick):
    X, y, _ = authors(100, 1)
    X, y = np.tile(X, (3, 1)), np.tile(y, (3, 1))
    assert quick().fit(X, y).held_out_["roc_auc"] < 0.6
    refiner = RGMPRefiner(KNeighborsClassifier(1), max_epochs=2, verbose=False, random_state=0)
    assert refiner.fit(X, y).held_out_["roc_auc"] < 0.6


def test_compare_keeps_a_group_in_one_fold(quick):
    X, y, author = authors(60, 4)
    result = compare(X, y, groups=author, estimator=quick(max_epochs=1), folds=2)
    assert result.scores["graph"]["hamming_accuracy"]["value"] < 0.6


def test_a_checkpoint_without_groups_is_redone_and_kept(quick, tmp_path):
    X, y, author = authors(20, 3)
    quick(checkpoint=tmp_path, max_epochs=1).fit(X, y)
    before = set(tmp_path.iterdir())
    with pytest.warns(UserWarning, match="is redone"):
        quick(checkpoint=tmp_path, max_epochs=1).fit(X, y, groups=author)
    assert before < set(tmp_path.iterdir())


def test_cost_follows_the_columns_in_use(quick, tmp_path):
    texts = [f"{word} note{i}" for i in range(50) for word in ("wheat", "oil")]
    hashed = HashingVectorizer().transform
    quick(max_epochs=10).fit(hashed(texts), [t.split()[:1] for t in texts]).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 3e6
    classifier = load(tmp_path / "model")
    assert classifier.n_features_in_ == 2**20
    assert classifier.predict_tags(hashed(["oil prices"])) == [["oil"]]
    assert len(classifier.explain(hashed(["oil prices"]), top_k=1).features) == 1
