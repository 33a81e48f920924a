import shutil
import string

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support import make_encoder
from torch_rgmp import RGMPClassifier, audit, load
from torch_rgmp.cli import main
from torch_rgmp.features import TextEncoder, _pretrained

TOPICS = {"mortgage": "loan", "overdraft": "debt", "insurance": "policy", "pension": "retirement"}


def sentences(rows, seed=0):
    """Each label has one telling word, which is its name."""
    rng = np.random.default_rng(seed)
    filler = ["".join(rng.choice(list(string.ascii_lowercase), 4)) for _ in range(60)]
    y = rng.random((rows, len(TOPICS))) < 0.3
    texts = [" ".join([*np.array(list(TOPICS))[row], *rng.choice(filler, 3)]) for row in y]
    return texts, pd.DataFrame(y * 1.0, columns=list(TOPICS))


def classifier(**options):
    return RGMPClassifier(random_state=0, verbose=False, **options)


@pytest.fixture
def encoder(tmp_path):
    return make_encoder(tmp_path / "encoder", 0, TOPICS)


def test_a_misspelt_word_still_counts():
    texts, y = sentences(150)
    clf = classifier().fit(texts, y.to_numpy())  # with no names to match
    assert clf.predict_proba(["morgage", "overdrafts", "insurence", "pensoin"]).argmax(
        1
    ).tolist() == [0, 1, 2, 3]


def test_a_description_names_its_label_in_any_letter_case():
    texts, y = sentences(30)
    clf = classifier(label_descriptions={"Pension": "retirement"}, max_epochs=1).fit(texts, y)
    assert "retirement" in clf.features_.label_texts


def test_punctuation_counts():
    texts, _ = sentences(90)
    marks = np.resize(["?", "!", "."], len(texts))
    y = marks[:, None] == np.array(["?", "!"])
    clf = classifier().fit([text + mark for text, mark in zip(texts, marks, strict=True)], y)
    proba = clf.predict_proba(["my pension?", "my pension!", "my pension\uff1f"])
    assert proba.argmax(1).tolist() == [0, 1, 0] and (proba.max(1) > 3 * proba.min(1)).all()


def test_a_label_with_no_example_is_found_by_its_name_or_description():
    texts, y = sentences(150)
    y["travel_money"] = y["other"] = 0.0
    clf = classifier(label_descriptions={"other": "lottery"}).fit(texts, y)
    proba = clf.predict_proba(["some travel money", "a lottery", "nothing"])[:, -2:]
    assert proba[0, 0] > 10 * proba[1:, 0].max() and proba[1, 1] > 3 * proba[::2, 1].max()


def test_text_options_are_checked_before_any_download():
    texts, y = sentences(30)
    with pytest.raises(ValueError, match="fine_tune needs text_encoder"):
        classifier(fine_tune=True).fit(texts, y)
    with pytest.raises(ValueError, match="text_encoder needs a column of text"):
        classifier(text_encoder="anything").fit(np.eye(30), y)
    with pytest.raises(ValueError, match="must map the names"):
        classifier(label_descriptions=["a"]).fit(texts, y)
    with pytest.warns(UserWarning, match="describes 'loans', which no label is named"):
        classifier(label_descriptions={"loans": "a"}).fit(texts, y)
    with pytest.warns(UserWarning, match="text_encoder has no effect in the paper recipe"):
        classifier(recipe="paper", text_encoder="a", channels=8, max_epochs=1).fit(texts, y)


def test_fit_says_what_it_used_and_mentions_the_encoder(capsys):
    RGMPClassifier(max_epochs=1).fit(*sentences(30))
    said = capsys.readouterr().err
    assert "experts: terms on grams" in said and "try text_encoder=" in said


def test_a_model_of_text_exports():
    texts, y = sentences(60)
    clf = classifier(max_epochs=1, device="cpu").fit(texts, y)
    x = torch.from_numpy(clf.features_.transform(texts, "the test").toarray())
    program = torch.export.export(clf.model_, (x[:4],), dynamic_shapes=[{0: torch.export.Dim("n")}])
    np.testing.assert_allclose(
        program.module()(x).sigmoid().detach(), clf.predict_proba(texts), atol=1e-4
    )


def test_embedding_columns_do_not_swamp_the_others(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=700), "b": rng.normal(size=700)})
    y = np.stack([table.a * table.b > 0, table.a.abs() < 0.6], axis=1)
    wide = table.join(pd.DataFrame(rng.normal(size=(700, 64))).add_prefix("emb_"))
    fits = [(classifier().fit(X[:300], y[:300]), X[300:]) for X in (table, wide)]
    before, after = (clf.evaluate(X, y[300:])["micro_f1"] for clf, X in fits)
    assert after > before - 0.02
    fits[1][0].save(tmp_path / "m")
    expected = fits[1][0].predict_proba(wide)
    assert (load(tmp_path / "m").predict_proba(wide.to_numpy()) == expected).all()


def test_a_text_is_embedded_once_whatever_its_batch_and_past_the_window(encoder, monkeypatch):
    model, seen = TextEncoder.open(str(encoder), "cpu", False), []
    texts = ["pension", "", "a " * 100 + "pension", "a " * 100 + "mortgage", "pension"]
    together = model.embed(texts)
    np.testing.assert_allclose(together, [model.embed([text])[0] for text in texts], atol=1e-5)
    assert np.abs(together[2] - together[3]).max() > 0.1
    states = _pretrained.token_states
    monkeypatch.setattr(
        _pretrained, "token_states", lambda m, t: seen.append(len(t)) or states(m, t)
    )
    model.embed(["pension"] * 50)
    assert seen == [1, 1]  # the probe, and the text


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_model_with_an_encoder_learns_resumes_and_reopens(encoder, fine_tune, tmp_path):
    (texts, y), (new, true) = sentences(150), sentences(50, 1)
    options = {"fine_tune": fine_tune, "max_epochs": 3, "checkpoint": tmp_path / "state"}
    clf = classifier(text_encoder=encoder, **options).fit(texts, y)
    proba = clf.predict_proba(new)
    assert clf.evaluate(new, true)["micro_f1"] > 0.9
    assert len(clf.model_.head.blend) == 3 + fine_tune
    assert clf.explain("a pension", top_k=1).labels.index.tolist() == ["pension"]
    clf.save(tmp_path / "m")
    _pretrained._load.cache_clear()
    assert (load(tmp_path / "m").predict_proba(new) == proba).all()
    assert (clf.fit(texts, y).predict_proba(new) == proba).all()
    clf.clear_checkpoint()
    assert not list((tmp_path / "state").iterdir())


def test_fine_tuning_learns_and_its_scores_are_honest(encoder):
    texts, y = sentences(200)
    y["noise"] = np.random.default_rng(1).random(200) < 0.5
    clf = classifier(text_encoder=encoder, fine_tune=True).fit(texts, y * 1.0)
    new, true = sentences(60, 1)
    tokens = clf.features_.split(clf.features_.transform(new, "the test"))[-1].toarray()
    expert = clf.model_.experts.views["tokens"].fine_tuned
    assert (
        (expert(torch.from_numpy(tokens))[:, :4, 0] > 0).numpy() == true
    ).to_numpy().mean() > 0.9
    assert clf.held_out_["subset_accuracy"] < 0.7
    name = "encoder.layer.0.output.dense.bias"
    assert not expert.encoder.state_dict()[name].equal(
        clf.features_.encoder.model.state_dict()[name]
    )


def test_a_moved_or_changed_encoder_is_named(encoder, tmp_path):
    texts, y = sentences(40)
    clf = classifier(text_encoder=encoder, max_epochs=1).fit(texts, y)
    clf.save(tmp_path / "m")
    expected = clf.predict_proba(texts)
    shutil.copytree(encoder, tmp_path / "moved")
    (encoder / "model.safetensors").unlink()
    _pretrained._load.cache_clear()
    with pytest.raises(ValueError, match=r"cannot be had.*name that with text_encoder="):
        load(tmp_path / "m").predict(texts)
    moved = load(tmp_path / "m", text_encoder=tmp_path / "moved")
    assert (moved.predict_proba(texts) == expected).all()
    with pytest.raises(ValueError, match="is not the text encoder"):
        load(tmp_path / "m", text_encoder=make_encoder(tmp_path / "other", 1)).predict(texts)


def test_an_audit_uses_the_encoder(encoder):
    texts, y = sentences(100)
    y.loc[row := y["pension"].idxmax(), "pension"] = 0
    found = audit(texts, y, limit=1, estimator=classifier(text_encoder=encoder))
    assert found.iloc[0, :3].tolist() == [row, "pension", "missing"]


def test_the_command(encoder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    texts, y = sentences(80)
    y.assign(text=texts).to_csv("rows.csv", index=False)
    pd.Series(TOPICS).to_csv("meanings.csv", header=False)
    fit = ["fit", "rows.csv", "--labels", "mortgage:pension", "-o", "m", "--max-epochs", "1"]
    text = ["--text-encoder", "encoder", "--fine-tune", "--label-descriptions", "meanings.csv"]
    assert main([*fit, *text, "--no-rows"]) == 0
    params = load("m").get_params()
    assert (
        params["fine_tune"] and not params["store_rows"] and params["label_descriptions"] == TOPICS
    )
    encoder.rename("moved")
    assert main(["predict", "m", "rows.csv", "--text-encoder", "moved"]) == 0
    assert main([*fit, "--model", "paper", "--fine-tune"]) == 1
    assert "--fine-tune does not apply" in capsys.readouterr().err
