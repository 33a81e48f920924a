"""Every command on a file with enough tags for a shortlist."""

import json

import pandas as pd
import pytest

from tests.support import catalogue
from torch_rgmp import load
from torch_rgmp.cli import main
from torch_rgmp.estimators.recipes import _switch
from torch_rgmp.estimators.shortlist import ShortlistRGMP


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogue")
    for name, rows, seed in (("train", 800, 0), ("test", 40, 1)):
        titles, y = catalogue(rows, 160, seed)
        subjects = [[f"t{label}" for label in row] for row in y.tolil().rows]
        columns = {"title": titles, "subjects": ["|".join(row) for row in subjects]}
        if name == "test":
            columns["seen"] = [row[-1] for row in subjects]
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    model = folder / "model.safetensors"
    args = ["fit", folder / "train.csv", "--labels", "subjects", "-o", model, "--max-epochs", 4]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_switch, "_TOO_MANY_LABELS", 100)
        assert main([*map(str, args), "-q"]) == 0
    assert isinstance(load(model).model_, ShortlistRGMP)
    return model, folder / "test.csv"


def test_evaluate(rgmp, files):
    found = json.loads(rgmp("evaluate", *files, "--json", "--worst", 2, "--confused", 2).out)
    assert found["precision_at_1"] > 0.8
    assert rgmp("evaluate", *files, "--against", files[0]).status == 0


def test_predict_and_explain(rgmp, files):
    seen = pd.read_csv(files[1])["seen"]
    rgmp("predict", *files, "--known", "seen", "--top-k", 2, "--probabilities", "-o", "best.csv")
    assert pd.read_csv("best.csv")["tag_1"].equals(seen)
    rgmp("predict", *files, "--min-precision", 0.8, "--confidences", "-o", "sure.csv")
    assert {"tags", "confidences", "review", "withheld"} < set(pd.read_csv("sure.csv"))
    assert "without the graph" in rgmp("explain", *files, "--row", 3, "--known", "seen").out
