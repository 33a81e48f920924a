import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sklearn.metrics import precision_recall_curve

from tests.support import toy
from torch_rgmp import datasets, load
from torch_rgmp.graph import Relation


def test_held_out_scores_foretell_those_of_new_rows(fitted, tmp_path):
    X, y = toy(2600)
    new = fitted.evaluate(X[600:], y[600:])
    assert list(fitted.held_out_) == list(new)
    for name in ("example_f1", "micro_f1", "macro_f1", "log_loss"):
        assert fitted.held_out_[name] == pytest.approx(new[name], abs=0.04)
    fitted.save(tmp_path / "model")
    assert load(tmp_path / "model").held_out_ == fitted.held_out_


def test_a_head_that_memorises_noise_gets_no_credit_for_it(quick):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 5)), rng.random((100, 150)) < 0.1
    assert quick(max_epochs=12, channels=32).fit(X, y).held_out_["roc_auc"] < 0.53


def test_validation_rows_set_the_scores_and_the_stated_precision(quick):
    X, y = toy(1200)
    drifted = np.where(np.random.default_rng(0).random(y.shape) < 0.3, 0, y)
    plain = quick().fit(X[:400], y[:400])
    warned = quick().fit(X[:400], y[:400], X_val=X[400:800], y_val=drifted[400:800])
    on_validation = warned.evaluate(X[400:800], drifted[400:800])
    assert warned.held_out_["log_loss"] == pytest.approx(on_validation["log_loss"], abs=1e-5)
    before, after = (
        model.precision_coverage(X[800:], drifted[800:], precisions=[0.6]).loc[0.6, "precision"]
        for model in (plain, warned)
    )
    assert before < 0.55
    assert after > 0.58


def test_predicting_at_a_stated_precision(fitted, tmp_path):
    X, y = (part[600:] for part in toy(2600))
    given = fitted.predict(X, min_precision=0.9)
    table = fitted.precision_coverage(X, y)
    assert table.loc[0.9].tolist() == pytest.approx(
        [y[given == 1].mean(), given[y == 1].mean(), given.any(1).mean()]
    )
    assert table.loc[0.9, "precision"] > 0.88
    assert table["recall"].is_monotonic_decreasing
    assert [len(tags) for tags in fitted.predict_tags(X, min_precision=0.9)] == list(given.sum(1))
    fitted.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X, min_precision=0.9), given)
    with pytest.raises(ValueError, match="not both"):
        fitted.predict(X, metric="micro_f1", min_precision=0.9)
    with pytest.raises(ValueError, match="per_label needs min_precision"):
        fitted.predict(X, per_label=True)


@pytest.mark.parametrize(("name", "seeds"), [("yeast", 3), ("sider", 1)])
def test_a_stated_precision_on_real_sets(name, seeds, real_data, quick):
    if name == "sider":
        pytest.importorskip("rdkit", reason="needs rdkit")
    data = datasets.load_dataset(name)
    y = data.test.y.ravel()
    shares_of_best = {0.8: [], 0.9: []}  # the best recall in hindsight varies much between fits
    for seed in range(seeds):
        classifier = quick(max_epochs=None, random_state=seed)
        proba = classifier.fit(data.full_train.X, data.full_train.y).predict_proba(data.test.X)
        precision, recall, _ = precision_recall_curve(y, proba.ravel())
        for stated, shares in shares_of_best.items():
            right = y[classifier.decide(proba, min_precision=stated).ravel() == 1]
            assert right.mean() > stated - 2 * np.sqrt(stated * (1 - stated) / len(right))
            shares.append(right.sum() / y.sum() / recall[precision >= stated].max())
    assert min(map(np.mean, shares_of_best.values())) > 0.75


def test_a_stated_precision_forces_no_label_on_an_empty_text(quick):
    texts = [f"{word} note{i}" for i in range(40) for word in ("wheat", "oil", "gold")]
    classifier = quick(max_epochs=10).fit(texts, [[text.split()[0]] for text in texts])
    assert classifier.predict_tags(["", "oil"], min_precision=0.9) == [[], ["oil"]]


def test_coherent_probabilities(quick, tmp_path):
    X, y = toy(300)
    y[:, 1], y[:, 2] = y[:, :2].max(1), y[:, :3].max(1)
    hierarchy = Relation.hierarchy([("a", "b"), ("b", "c")])
    quick(relations=[hierarchy], coherent=True).fit(X, y, label_names=list("abcde")).save(
        tmp_path / "model"
    )
    classifier = load(tmp_path / "model")
    proba = classifier.predict_proba(X)
    assert (np.diff(proba[:, :3]) >= 0).all()
    assert (np.diff(classifier.predict(X, metric="macro_f1")[:, :3]) >= 0).all()
    assert (classifier.predict_proba(X, known=[["a"]] * 300)[:, :3] == 1).all()
    np.testing.assert_allclose(classifier.explain(X[0]).all_labels.probability, proba[0], atol=1e-6)
    assert (np.diff(classifier.set_params(coherent=False).predict_proba(X)[:, :3]) < 0).any()


def test_a_label_that_is_always_missing_is_never_predicted(make, tmp_path):
    X, y = toy(100)
    y = np.where(np.arange(5) == 0, np.nan, y)
    with pytest.warns(UserWarning, match="no training row has a value for 'a'"):
        make().fit(X, y, label_names=list("abcde")).save(tmp_path / "model")
    classifier = load(tmp_path / "model")
    assert not classifier.predict_proba(X)[:, 0].any()
    assert not classifier.predict(X)[:, 0].any()
    assert classifier.predict(X[:1], known=[["a"]])[0, 0] == 1


def test_seeded_fits_in_threads_are_as_when_run_in_turn(quick):
    X, y = toy(100)

    def fit(seed):
        return quick(random_state=seed).fit(X, y).predict_proba(X)

    in_turn, state = [fit(0), fit(1)], torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_allclose(list(pool.map(fit, [0, 1])), in_turn, atol=1e-5)
    assert torch.equal(torch.get_rng_state(), state)


def test_redirected_progress_is_a_line_per_stage(quick, capsys):
    quick(verbose=True).fit(*toy(100))
    text = capsys.readouterr().err
    assert "\r" not in text
    assert [line.count("epoch 3") for line in text.splitlines() if "network 1" in line] == [1]
    assert text.splitlines()[-1].startswith("on held-out rows: example_f1 0.")


def test_a_full_disk_under_a_checkpoint_names_the_file(quick, tmp_path):
    data, limits = toy(100), resource.getrlimit(resource.RLIMIT_FSIZE)
    quick().fit(*data)  # so that the kernels' cache is written
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"expert-[\w.]+\.pt"):
            quick(checkpoint=tmp_path).fit(*data)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not list(tmp_path.glob(".*"))


def test_validation_rows_that_were_trained_on_do_not_count(quick):
    X, y = toy(400)
    with pytest.raises(ValueError, match="of the 60 validation rows are copies of training"):
        quick().fit(X[:200], y[:200], X_val=X[:60], y_val=y[:60])
    with pytest.warns(UserWarning, match="of the 300 validation rows are copies"):
        mixed = quick().fit(X[:200], y[:200], X_val=X[100:], y_val=np.r_[1 - y[100:200], y[200:]])
    on_new_rows = mixed.evaluate(X[200:], y[200:])
    assert mixed.held_out_["log_loss"] == pytest.approx(on_new_rows["log_loss"], abs=0.02)


def test_copies_of_texts_are_found_among_the_validation_rows(quick):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in rng.integers(150, size=8)) for _ in range(70)]
    y = rng.random((70, 3)) < 0.4
    with pytest.raises(ValueError, match="validation rows are copies"):
        quick().fit(texts, y, X_val=[text.upper() for text in texts[:60]], y_val=y[:60])


def test_labels_that_can_teach_or_judge_nothing(quick, fitted):
    X, y = toy(100)
    with pytest.raises(ValueError, match="only 1 and NaN"):
        quick().fit(X, np.where(y == 1, 1, np.nan))
    with pytest.raises(ValueError, match="y_val has none of the labels"):
        quick().fit(X[:50], y[:50], X_val=X[50:], y_val=np.zeros_like(y[50:]))
    with pytest.raises(ValueError, match="none of the model's labels"):
        fitted.evaluate(X, np.zeros_like(y))
