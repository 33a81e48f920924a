import numpy as np
import pytest
import torch

from torch_rgmp import RGMPClassifier, audit
from torch_rgmp.analysis._context import Context

NAMES = ["cat", "pet", "car", "road", "rare"]
QUICK = RGMPClassifier(max_epochs=5, verbose=False)


@pytest.fixture(scope="module")
def case():
    """The features say little, but cat goes with pet, car with road, and the two never meet."""
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=400)
    y = np.stack([kind == 0, kind == 0, kind == 1, kind == 1, rng.random(400) < 0.1], 1) * 1.0
    X = np.eye(3)[kind] + rng.normal(size=(400, 3))
    removed, added = np.flatnonzero(kind == 0)[:6], np.flatnonzero(kind == 1)[:6]
    y[removed, 1], y[added, 0], y[-1, 4] = 0, 1, np.nan
    return audit(X, y, label_names=NAMES, limit=None, estimator=QUICK), set(removed), set(added)


def test_planted_mistakes_come_first_with_the_tags_that_betray_them(case):
    found, removed, added = case
    missing = found.query("issue == 'missing' and label == 'pet'")[:6]
    wrong = found.query("issue == 'wrong' and label == 'cat'")
    wrong = wrong[:12][wrong[:12]["row"].isin(added)]  # a cat with no pet could be either mistake
    assert (set(missing["row"]), set(wrong["row"])) == (removed, added)
    assert max(*missing.index, *wrong.index) < 40
    assert missing["because"].str.match(r"for: .*cat \(9\d%\)").all()
    assert wrong["because"].str.contains(r"against: .*car \(\d%\)").all()


def test_every_observed_cell_is_ranked_once(case):
    found = case[0]
    assert list(found) == ["row", "label", "issue", "score", "because"]
    assert len(found) == len(found.drop_duplicates(["row", "label"])) == 400 * 5 - 1
    assert found["score"].is_monotonic_decreasing
    assert found["score"].between(0, 1).all()


def test_a_cells_evidence_never_holds_its_own_value():
    y, scores = (torch.rand(80, 6) < 0.3).float(), torch.randn(80, 6, 2)
    context = Context(y[20:], scores[20:].mean(-1).sigmoid())
    before = context.evidence(y[:20], scores[:20])
    for label in range(6):
        flipped = y[:20].clone()
        flipped[:, label] = 1 - flipped[:, label]
        after = context.evidence(flipped, scores[:20])
        torch.testing.assert_close(after[:, label], before[:, label])
        assert not torch.allclose(after, before)


def test_texts_and_tags_and_rows_that_do_not_fill_the_folds():
    texts = [f"{word} note{i}" for i in range(31) for word in ("wheat", "oil")]
    tags = [[text.split()[0]] for text in texts]
    tags[6] = []
    first, again = (audit(texts, tags, limit=limit, estimator=QUICK) for limit in (3, None))
    assert first.equals(again[:3])
    assert len(again) == 62 * 2
    assert first.loc[0, ["row", "label", "issue"]].tolist() == [6, "wheat", "missing"]


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((5, 2), {}, "at least 20 rows"),
        ((30, 250_001), {}, "at most 250,000"),
        ((30, 2), {"limit": 0}, "limit must"),
        ((30, 2), {"estimator": RGMPClassifier.paper()}, "only the default recipe"),
    ],
)
def test_what_cannot_be_audited_is_refused(shape, options, message):
    with pytest.raises(ValueError, match=message):
        audit(np.zeros((shape[0], 2)), np.zeros(shape), **options)
