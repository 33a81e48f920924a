"""What release 0.2.0 stored opens with the same predictions. Never write these files again."""

import json
import shutil
import warnings

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from tests.release import cases_0_2_0 as cases
from tests.support import ROOT
from torch_rgmp import load

RELEASE = ROOT / "tests" / "release" / "stored" / "0.2.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


def not_stored(name):
    """The arguments of `load` that bring what the model file does not hold."""
    if name == "encoder":
        return {"encoder": torch.nn.Linear(2, 4)}
    if name == "refiner-estimator":
        return {"estimator": OneVsRestClassifier(LogisticRegression()).fit(cases.X, cases.Y)}
    if name == "text-encoder":
        pytest.importorskip("transformers")
        return {"text_encoder": RELEASE / "text-encoder"}
    return {}


@pytest.mark.parametrize("name", cases.MODELS)
def test_models(stored, name):
    expected = EXPECTED["models"][name]
    rows = cases.MODELS[name]
    options = not_stored(name)
    classifier = load(
        stored(RELEASE / f"models/{name}.safetensors", **options), device="cpu", **options
    )
    for suffix, known in [("", None), ("_given_known", cases.KNOWN)]:
        proba = classifier.predict_proba(rows, known=known)
        np.testing.assert_allclose(proba, expected[f"proba{suffix}"], atol=1e-5)
        assert classifier.predict_tags(rows, known=known) == expected[f"tags{suffix}"]
    assert classifier.predict_tags(rows, min_precision=0.5) == expected["tags_at_precision"]
    assert classifier.held_out_ == expected["held_out"]
    assert classifier.metadata_ == {"owner": "ops"}


def test_the_default_models_state_dict():
    classifier = load(RELEASE / "models" / "table.safetensors", device="cpu")
    for tensor in classifier.model_.state_dict().values():
        tensor.zero_()
    classifier.model_.load_state_dict(torch.load(RELEASE / "models" / "table-state.pt"))
    proba = classifier.predict_proba(cases.TABLE)
    np.testing.assert_allclose(proba, EXPECTED["models"]["table"]["proba"], atol=1e-5)


@pytest.mark.parametrize("name", cases.COMMANDS)
def test_models_of_the_command(check_command, name):
    check_command(RELEASE / "command", name, cases.COMMANDS[name][0])


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def resumed(name, stored_as, folder):
    """The estimator after a `fit` on a copy of a stored folder, and its probabilities."""
    shutil.copytree(RELEASE / "checkpoints" / stored_as, folder, dirs_exist_ok=True)
    estimator, (X, y) = cases.checkpointed(name, folder)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".* is redone")
        estimator.fit(X, y)
    return estimator, estimator.predict_proba(X)


@pytest.mark.parametrize("name", cases.CHECKPOINTS)
def test_a_finished_checkpoint_gives_the_same_model_with_no_training(name, tmp_path):
    estimator, proba = resumed(name, name, tmp_path)
    np.testing.assert_allclose(proba, EXPECTED["checkpoints"][name], atol=1e-5)
    assert contents(tmp_path) == contents(RELEASE / "checkpoints" / name)
    estimator.clear_checkpoint()
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    ("name", "stage"),
    [
        ("default", "network 2"),
        ("paper", "training"),
        ("encoder", "training"),
        ("lamp", "training"),
    ],
)
def test_a_half_finished_checkpoint_resumes(name, stage, tmp_path):
    (file,) = (RELEASE / "checkpoints" / f"{name}-half").glob(f"{stage.replace(' ', '-')}.*")
    before = [{"stage": stage, **record} for record in torch.load(file)["history"]]
    estimator, proba = resumed(name, f"{name}-half", tmp_path)
    after = [record for record in estimator.history_ if record["stage"] == stage]
    assert (len(before), len(after)) == (2, 4)
    assert after[:2] == before  # their `seconds` tell a resumed epoch from one that was run again
    if name in ("paper", "lamp"):  # with no dropout, they draw no random numbers
        np.testing.assert_allclose(proba, EXPECTED["checkpoints"][name], atol=1e-4)


@pytest.mark.parametrize("name", ["default", "paper", "encoder", "lamp"])
def test_a_checkpoint_of_other_data_is_refused_and_kept(name, tmp_path):
    shutil.copytree(RELEASE / "checkpoints" / name, tmp_path, dirs_exist_ok=True)
    estimator, (X, y) = cases.checkpointed(name, tmp_path)
    with pytest.raises(ValueError, match="other data or settings"):
        estimator.fit(X + 1, y)
    assert contents(tmp_path) == contents(RELEASE / "checkpoints" / name)
