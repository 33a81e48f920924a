"""Checkpoint folders of release 0.2.0 resume, although it overlooked copies that are found now."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest
import torch

from tests.release import cases_0_2_0 as cases
from tests.release.test_stored_0_2_0 import RELEASE, contents
from torch_rgmp.estimators import base

STORED = RELEASE / "with-copies"
EXPECTED = json.loads((STORED / "expected.json").read_text())

pytestmark = [
    pytest.mark.filterwarnings("error:.* is redone"),
    pytest.mark.filterwarnings("ignore:.* validation rows are copies"),
]


def resumed(name, folder, suffix=""):
    shutil.copytree(STORED / f"{name}{suffix}", folder, dirs_exist_ok=True)
    estimator, arguments = cases.with_copies(name, folder)
    return estimator.fit(**arguments)


@pytest.mark.parametrize("name", cases.WITH_COPIES)
def test_a_finished_checkpoint_gives_the_same_model_with_no_training(name, tmp_path):
    estimator = resumed(name, tmp_path)
    np.testing.assert_allclose(estimator.predict_proba(cases.MEASURED), EXPECTED[name], atol=1e-5)
    assert contents(tmp_path) == contents(STORED / name)


def test_a_half_finished_checkpoint_ends_at_the_same_model(tmp_path):
    name = "paper-some-copies"
    before = torch.load(STORED / f"{name}-half" / "training.pt")["history"]
    estimator = resumed(name, tmp_path, "-half")
    assert estimator.history_[:2] == [{"stage": "training", **record} for record in before]
    np.testing.assert_allclose(estimator.predict_proba(cases.MEASURED), EXPECTED[name], atol=1e-4)

    _, arguments = cases.with_copies(name, tmp_path)
    history = estimator.history_
    assert estimator.fit(**arguments).history_ == history


@pytest.mark.parametrize("name", ["default-some-copies", "paper-some-copies"])
def test_its_figures_are_those_of_the_new_rows(name, tmp_path):
    estimator = resumed(name, tmp_path)
    on_new_rows = estimator.evaluate(cases.MEASURED[24:], cases.Y[24:])
    assert estimator.held_out_["log_loss"] == pytest.approx(on_new_rows["log_loss"], abs=1e-5)


def test_with_no_new_rows_it_says_that_its_figures_flatter(tmp_path):
    with pytest.warns(UserWarning, match="flatter the model"):
        resumed("paper-only-copies", tmp_path)


def test_a_run_of_this_release_is_not_taken_for_an_earlier_one(tmp_path):
    estimator, arguments = cases.with_copies("paper-some-copies", tmp_path)
    history = estimator.fit(**arguments).history_
    assert estimator.fit(**arguments).history_ == history

    _, only_copies = cases.with_copies("paper-only-copies", tmp_path)
    with pytest.raises(ValueError, match="give other rows as X_val"):
        estimator.fit(**only_copies)
    estimator.clear_checkpoint()
    assert contents(tmp_path) == {}


def test_an_encoders_run_is_judged_by_rows_without_a_copy_in_training(tmp_path):
    with mock.patch.object(base, "assess", wraps=base.assess) as assess:
        resumed("encoder-repeated-rows", tmp_path)
    trained, _, _ = assess.call_args.args
    _, rows, _ = cases.WITH_COPIES["encoder-repeated-rows"]
    judging = rows[trained.held_out.rows]
    np.testing.assert_array_equal(np.bincount(judging)[judging], np.bincount(rows)[judging])
