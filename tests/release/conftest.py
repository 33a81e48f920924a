import json

import pandas as pd
import pytest

from torch_rgmp import load
from torch_rgmp.cli import main


@pytest.fixture(params=["as stored", "saved again"])
def stored(request, tmp_path):
    """From the path of a stored model to itself, or to the same model in today's format."""

    def path_to_open(path, **options):
        if request.param == "as stored":
            return path
        load(path, device="cpu", **options).save(tmp_path / "model.safetensors")
        return tmp_path / "model.safetensors"

    return path_to_open


@pytest.fixture
def check_command(stored, tmp_path, capsys):
    """Check that `predict` and `evaluate` give what a release wrote beside one of its models."""

    def check(folder, name, data_file):
        output = tmp_path / "output.csv"
        model = stored(folder / f"{name}.safetensors")
        given = [str(model), str(folder / data_file), "--device", "cpu"]
        for kind, options in [("proba", ["--probabilities"]), ("tags", [])]:
            assert not main(["predict", *given, *options, "-o", str(output)])
            got = pd.read_csv(output, dtype={"id": str})
            want = pd.read_csv(folder / f"{name}-{kind}.csv", dtype={"id": str})
            pd.testing.assert_frame_equal(got[want.columns], want, atol=1e-5, rtol=0)
        capsys.readouterr()
        assert not main(["evaluate", *given, "--json"])
        got = pd.json_normalize(json.loads(capsys.readouterr().out))
        want = pd.json_normalize(json.loads((folder / f"{name}-scores.json").read_text()))
        want = want.select_dtypes("number")
        pd.testing.assert_frame_equal(got[want.columns], want, atol=1e-4, rtol=0)

    return check
