"""What the release stored opens with the same predictions. Never write these files again."""

import json
import re
import shutil
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

from tests.release.cases_0_1_0 import COMMANDS, RECIPES, STORED, modules
from torch_rgmp import load
from torch_rgmp.estimators.experts import EXPERTS
from torch_rgmp.training.checkpoint import Checkpoint

RELEASE = STORED / "0.1.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
X, Y = np.array(EXPECTED["X"]), np.array(EXPECTED["y"])


@pytest.mark.parametrize("name", ["default-table", "default-text", "paper", "lamp", "encoder"])
def test_models(stored, name):
    expected = json.loads((RELEASE / "models.json").read_text())[name]
    encoder = torch.nn.Linear(6, 4) if name == "encoder" else None
    path = stored(RELEASE / f"{name}.safetensors", encoder=encoder)
    classifier = load(path, encoder=encoder, device="cpu")
    rows = (pd.DataFrame if isinstance(expected["X"], dict) else np.array)(expected["X"])
    np.testing.assert_allclose(classifier.predict_proba(rows), expected["proba"], atol=1e-5)
    assert classifier.predict_tags(rows) == expected["tags"]


def test_a_model_with_relations(stored):
    expected = EXPECTED["relations"]
    classifier = load(stored(RELEASE / "relations.safetensors"), device="cpu")
    assert [relation.constraint for relation in classifier.relations] == [
        "implies",
        "excludes",
        "none",
    ]
    for suffix, known in [("", None), ("_given_known", expected["known"])]:
        proba = classifier.predict_proba(X, known=known)
        np.testing.assert_allclose(proba, expected[f"proba{suffix}"], atol=1e-5)
        assert classifier.predict_tags(X, known=known) == expected[f"tags{suffix}"]


@pytest.mark.parametrize("name", COMMANDS)
def test_models_of_the_command(check_command, name):
    check_command(RELEASE / "command", name, COMMANDS[name][0])


@pytest.mark.parametrize("name", ["conv", "paper", "lifted", "lamp"])
def test_state_dicts(name):
    expected = torch.load(RELEASE / "state-dicts.pt")[name]
    module, arguments = modules()[name]
    module.load_state_dict(expected["state"])
    torch.testing.assert_close(module.eval()(*arguments), expected["output"], atol=1e-5, rtol=0)


def test_the_default_models_state_dict():
    classifier = load(RELEASE / "relations.safetensors", device="cpu")
    for tensor in classifier.model_.parameters():
        tensor.detach().zero_()
    classifier.model_.load_state_dict(torch.load(RELEASE / "state-dict-default.pt"))
    proba = classifier.predict_proba(X)
    np.testing.assert_allclose(proba, EXPECTED["relations"]["proba"], atol=1e-5)


@pytest.fixture
def folder(tmp_path):
    """Copy stored checkpoint folders over each other, and return the copy."""

    def copy(*names):
        for name in names:
            shutil.copytree(RELEASE / "checkpoints" / name, tmp_path, dirs_exist_ok=True)
        return tmp_path

    return copy


def stored_epochs(folder, stage):
    """A stage's records. Their `seconds` tell a resumed epoch from one that was run again."""
    history = torch.load(folder / f"{stage.replace(' ', '-')}.pt")["history"]
    return [{"stage": stage, **record} for record in history]


def epochs(classifier, stage):
    return [record for record in classifier.history_ if record["stage"] == stage]


@pytest.fixture
def released_experts(monkeypatch):
    """No expert that came later, as on data that none of them suits."""
    for name in EXPERTS.keys() - {"networks", "kernel", "forest"}:
        monkeypatch.setattr(EXPERTS[name], "suits", lambda shape: False)


@pytest.mark.usefixtures("released_experts")
@pytest.mark.parametrize("name", RECIPES)
def test_a_finished_checkpoint_gives_the_same_model(folder, name):
    path = folder(name)
    stage = "graph" if name == "default" else "training"
    before = stored_epochs(path, stage)
    classifier = RECIPES[name](checkpoint=path).fit(X, Y)
    assert epochs(classifier, stage) == before
    proba = classifier.predict_proba(X)
    np.testing.assert_allclose(proba, EXPECTED["checkpoints"][name], atol=1e-5)


@pytest.mark.usefixtures("released_experts")
@pytest.mark.parametrize(
    ("name", "parts", "stage"),
    [
        ("paper", ["paper-half"], "training"),
        ("lamp", ["lamp-half"], "training"),
        ("encoder", ["encoder-half"], "training"),
        ("default", ["default-half"], "network 2"),
        ("default", ["default", "default-half-graph"], "graph"),
    ],
)
def test_a_half_finished_checkpoint_resumes(folder, name, parts, stage):
    path = folder(*parts)
    before = stored_epochs(path, stage)
    classifier = RECIPES[name](checkpoint=path).fit(X, Y)
    after = epochs(classifier, stage)
    assert (len(before), len(after)) == (2, 4)
    assert after[:2] == before
    if name in ("paper", "lamp"):  # with no dropout, they draw no random numbers
        proba = classifier.predict_proba(X)
        np.testing.assert_allclose(proba, EXPECTED["checkpoints"][name], atol=1e-4)


@pytest.mark.parametrize("parts", [["default"], ["default", "default-half-graph"]])
def test_a_later_expert_joins_the_stored_ones_and_only_the_head_is_redone(folder, parts):
    path = folder(*parts)
    before = {file: file.read_bytes() for file in path.iterdir()}
    with pytest.warns(UserWarning, match=r"'graph' is redone.*graph\.pt.*left in place"):
        classifier = RECIPES["default"](checkpoint=path).fit(X, Y)
    assert {file: file.read_bytes() for file in before} == before
    state, old = classifier.model_.experts.state_dict(), torch.load(path / "experts.pt")
    assert all(state[name].equal(value) for name, value in old["model"].items())
    assert "linear.weight" in state
    assert classifier.history_[: len(old["history"])] == old["history"]
    assert RECIPES["default"](checkpoint=path).fit(X, Y).history_ == classifier.history_
    classifier.clear_checkpoint()
    assert not list(path.iterdir())


def test_a_stored_expert_that_has_been_revised_is_redone(folder, monkeypatch):
    monkeypatch.setattr(EXPERTS["forest"], "revision", 99)
    path = folder("default")
    with pytest.warns(UserWarning, match="is redone") as caught:
        RECIPES["default"](checkpoint=path).fit(X, Y)
    assert any(re.search(r"'expert forest'.*expert-forest\.pt", str(w.message)) for w in caught)
    assert (path / "expert-forest.r99.pt").is_file()


@pytest.mark.parametrize("name", RECIPES)
def test_a_checkpoint_of_other_data_is_refused_and_kept(folder, name):
    path = folder(name)
    before = {file.name: file.read_bytes() for file in path.iterdir() if file.name != "seed.pt"}
    with pytest.raises(ValueError, match="other data or settings"):
        RECIPES[name](checkpoint=path).fit(X + 1, Y)
    assert {name: (path / name).read_bytes() for name in before} == before


def test_experts_of_rows_that_now_have_groups_are_redone_with_one_warning(folder, recwarn):
    warnings.simplefilter("always")
    path = folder("default")
    before = (path / "experts.pt").read_bytes()
    for _ in range(2):
        RECIPES["default"](checkpoint=path).fit(X, Y, groups=np.arange(len(X)) // 2)
    told = [warning for warning in recwarn if "'experts' is redone" in str(warning.message)]
    assert len(told) == 1
    assert (path / "experts.pt").read_bytes() == before


def test_a_lamp_run_keeps_the_authors_settings_on_words(folder):
    path = folder()
    words = (np.random.RandomState(0).rand(len(Y), 120) < 0.05).astype(float)
    authors = {"learning_rate": 2e-4, "word_dropout": 0.0}
    expected = RECIPES["lamp"](store_rows=True, **authors).fit(words, Y).predict_proba(words)
    (path / "training.pt").touch()
    with mock.patch.object(Checkpoint, "read", return_value=None):
        resumed = RECIPES["lamp"](checkpoint=path, store_rows=True).fit(words, Y)
    np.testing.assert_array_equal(resumed.predict_proba(words), expected)
    assert [file.name for file in path.iterdir()] == ["training.pt"]
