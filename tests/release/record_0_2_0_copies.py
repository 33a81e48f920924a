"""Record the checkpoint folders that release 0.2.0 writes for data with copies that it overlooks.

As with `record_0_2_0.py`, the files are never written again:

    PYTHONPATH=RELEASE python tests/release/record_0_2_0_copies.py
"""

import json
from contextlib import suppress
from unittest import mock

import cases_0_2_0 as cases
import torch
from record_0_2_0 import RELEASE, rounded, small_experts

from torch_rgmp.estimators import model_file
from torch_rgmp.training.checkpoint import Checkpoint
from torch_rgmp.training.loop import Trainer

FOLDER = RELEASE / "with-copies"


def record(stored_as):
    torch.manual_seed(0)
    estimator, arguments = cases.with_copies(stored_as, FOLDER / stored_as)
    with small_experts():
        estimator.fit(**arguments)
    return rounded(estimator.predict_proba(cases.MEASURED))


def record_half(stored_as):
    """Stop as Ctrl-C would after two epochs."""
    epoch = Trainer.epoch

    def interrupted(trainer, bar):
        if len(trainer.history) == 2:
            raise KeyboardInterrupt
        return epoch(trainer, bar)

    estimator, arguments = cases.with_copies(stored_as, FOLDER / f"{stored_as}-half")
    with (
        mock.patch.object(Trainer, "epoch", interrupted),
        mock.patch.object(Checkpoint, "due", return_value=True),
        suppress(KeyboardInterrupt),
    ):
        estimator.fit(**arguments)


if __name__ == "__main__":
    assert model_file.FORMAT_VERSION == 2
    FOLDER.mkdir()  # which refuses to run a second time
    expected = {stored_as: record(stored_as) for stored_as in cases.WITH_COPIES}
    record_half("paper-some-copies")
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
