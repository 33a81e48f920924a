"""Model files of format version 3 open with the same predictions. Never write them again."""

import json

import numpy as np
import pytest

from tests.release.record_0_3_0 import KEPT_LABELS, MODELS, RELEASE, TEXT_ENCODER
from torch_rgmp import load


@pytest.mark.parametrize("name", MODELS)
def test_models(name):
    options = {}
    if name == "text-encoder":
        pytest.importorskip("transformers")
        options["text_encoder"] = TEXT_ENCODER
    classifier = load(RELEASE / f"{name}.safetensors", device="cpu", **options)
    expected = json.loads((RELEASE / "expected.json").read_text())[name]
    proba = classifier.predict_proba(MODELS[name])
    np.testing.assert_allclose(proba[:, :KEPT_LABELS], expected, atol=1e-5)
    assert not classifier.store_rows
