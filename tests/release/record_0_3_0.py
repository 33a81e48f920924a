"""Record small model files of format version 3, with every expert that stores no row.

The files stand for what users hold, so they are never written again. This script shows how they
were made:

    python -m tests.release.record_0_3_0
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import sparse

from tests.release import cases_0_2_0 as cases
from torch_rgmp import RGMPClassifier
from torch_rgmp.estimators.experts import _forest, _networks

RELEASE = Path(__file__).resolve().parent / "stored" / "0.3.0"
TEXT_ENCODER = RELEASE.parent / "0.2.0" / "text-encoder"

_COUNTS = np.random.RandomState(0).poisson(0.1, size=(60, 100))
_COUNTS[:, :3] = cases.Y
_TABLE = cases.TABLE.assign(
    code=["007", "12", "A1"] * 20, shops=["north, south", "south", "east, north"] * 20
)
#: Each stored model, with the rows that it was fitted on and is asked about.
MODELS = {
    "text-encoder": cases.TEXTS,
    "table": _TABLE,
    "counts": sparse.csr_array(_COUNTS),
}


def record(name, text_encoder):
    """Write one model's file, and return its probabilities."""
    classifier = RGMPClassifier(**cases.QUIET)
    if name == "text-encoder":
        classifier.set_params(text_encoder=text_encoder)
    with (
        mock.patch.multiple(_networks, _HIDDEN=4),
        mock.patch.multiple(_forest, _MIN_TREES=20, _MAX_TREES=20),
    ):
        classifier.fit(MODELS[name], cases.Y, label_names=cases.NAMES)
    classifier.save(RELEASE / f"{name}.safetensors")
    return classifier.predict_proba(MODELS[name]).astype(float).round(7).tolist()


if __name__ == "__main__":
    RELEASE.mkdir()  # which refuses to run a second time
    with tempfile.TemporaryDirectory() as scratch:  # the model file names the encoder's folder
        text_encoder = shutil.copytree(TEXT_ENCODER, Path(scratch, "text-encoder"))
        expected = {name: record(name, text_encoder) for name in MODELS}
    (RELEASE / "expected.json").write_text(json.dumps(expected) + "\n")
