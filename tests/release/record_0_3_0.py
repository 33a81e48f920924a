"""Record small model files of format version 3: each expert that stores no row, and shortlists.

The files stand for what users hold, so they are never written again. This script shows how they
were made, and writes only those that are missing:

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
from torch_rgmp import RGMPClassifier, RGMPRefiner
from torch_rgmp.estimators.experts import _forest, _networks

RELEASE = Path(__file__).resolve().parent / "stored" / "0.3.0"
TEXT_ENCODER = RELEASE.parent / "0.2.0" / "text-encoder"

_COUNTS = np.random.RandomState(0).poisson(0.1, size=(60, 100))
_COUNTS[:, :3] = cases.Y
_TABLE = cases.TABLE.assign(
    code=["007", "12", "A1"] * 20, shops=["north, south", "south", "east, north"] * 20
)
# A refiner makes a shortlist only from 1,000 labels on. A row has scores for some of the first six.
_MANY_LABELS = np.pad(cases.Y, ((0, 0), (0, 997)))
_SCORES = 0.3 * _MANY_LABELS
_SCORES[:, :6] += np.random.RandomState(1).uniform(-0.3, 0.7, size=(60, 6)).clip(min=0).round(2)
#: Only the probabilities of this many labels are kept.
KEPT_LABELS = 6
#: Each stored model, with the rows that it was fitted on and is asked about.
MODELS = {
    "text-encoder": cases.TEXTS,
    "table": _TABLE,
    "counts": sparse.csr_array(_COUNTS),
    "shortlist": cases.TEXTS,
    "shortlist-refiner": sparse.csr_array(_SCORES),
}


def record(name, text_encoder):
    """Write one model's file, and return its probabilities."""
    classifier = RGMPClassifier(**cases.QUIET)
    y = cases.Y
    label_names = cases.NAMES
    if name == "text-encoder":
        classifier.set_params(text_encoder=text_encoder)
    elif name == "shortlist":
        classifier.set_params(recipe="shortlist")
    elif name == "shortlist-refiner":
        classifier = RGMPRefiner(**cases.QUIET)
        y = _MANY_LABELS
        label_names = None
    with (
        mock.patch.multiple(_networks, _HIDDEN=4),
        mock.patch.multiple(_forest, _MIN_TREES=20, _MAX_TREES=20),
    ):
        classifier.fit(MODELS[name], y, label_names=label_names)
    classifier.save(RELEASE / f"{name}.safetensors")
    proba = classifier.predict_proba(MODELS[name])[:, :KEPT_LABELS]
    return proba.astype(float).round(7).tolist()


if __name__ == "__main__":
    expected = json.loads((RELEASE / "expected.json").read_text())
    with tempfile.TemporaryDirectory() as scratch:  # the model file names the encoder's folder
        text_encoder = shutil.copytree(TEXT_ENCODER, Path(scratch, "text-encoder"))
        for name in MODELS:
            if name not in expected:
                expected[name] = record(name, text_encoder)
    (RELEASE / "expected.json").write_text(json.dumps(expected) + "\n")
