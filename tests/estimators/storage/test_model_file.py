import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from sklearn.base import clone

from tests.support import toy, toy_graph
from torch_rgmp import load
from torch_rgmp.estimators.storage import model_file
from torch_rgmp.estimators.storage._packing import packed, unpacked
from torch_rgmp.graph import Relation

X, Y = toy()
FRAME = pd.DataFrame(X, columns=list("uvwxyz")).assign(size=["big", "small"] * 100)


def test_round_trip(make, tmp_path):
    classifier = make(pos_weight=np.ones(5)).fit(FRAME, pd.DataFrame(Y, columns=list("abcdé")))
    classifier.metadata_["note"] = "kept"
    classifier.save(tmp_path / "model.safetensors")
    state = torch.get_rng_state()
    loaded = load(tmp_path / "model.safetensors", device="cpu")
    assert torch.get_rng_state().equal(state)
    assert type(loaded) is type(classifier)
    assert (loaded.predict_proba(FRAME) == classifier.predict_proba(FRAME)).all()
    assert loaded.rules_.state() == classifier.rules_.state()
    assert loaded.graph_.to_frame().equals(classifier.graph_.to_frame())
    assert (loaded.label_names_, loaded.metadata_) == (list("abcdé"), {"note": "kept"})
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]


def test_a_loaded_model_refits_to_itself(quick, tmp_path):
    relations = [Relation.hierarchy([("3", "4")])]
    classifier = quick(graph=toy_graph(), relations=relations, respect_relations=True).fit(X, Y)
    classifier.save(tmp_path / "model")
    loaded = load(tmp_path / "model", device="cpu")
    assert (loaded.predict(X) == classifier.predict(X)).all()
    assert (clone(loaded).fit(X, Y).predict_proba(X) == classifier.predict_proba(X)).all()


def test_bad_files(fitted, tmp_path, monkeypatch):
    path = tmp_path / "model"
    fitted.save(path)
    whole = path.read_bytes()
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for data, message in [
        (whole[:-9], "truncated"),
        (b"", "not a torch_rgmp"),
        (flipped, "damaged"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=message):
            load(path)
    torch.save({}, path)
    with pytest.raises(ValueError, match="not a torch_rgmp model"):
        load(path)
    save_file({"weight": torch.ones(1)}, path)
    with pytest.raises(ValueError, match="safetensors file, but not"):
        load(path)
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 99)
        fitted.save(path)
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        load(path)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent")


def test_an_interrupted_save_keeps_the_old_file(fitted, tmp_path, monkeypatch):
    def interrupted(tensors, path, metadata):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    (path := tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(model_file, "save_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fitted.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_packing_loses_nothing():
    rough = torch.randn(100, 51)
    tensors = {
        "exact": rough,
        "half": rough.half().float(),
        "sparse": rough * (rough > 1),
        "empty": torch.zeros(5000),
        "small": torch.arange(5000, dtype=torch.int32),
        "large": torch.arange(50_000, dtype=torch.int32),
    }
    stored, changed = packed(tensors)
    assert set(changed) == {"half", "sparse", "empty", "small"}
    assert all(stored[name].nbytes <= tensors[name].nbytes / 2 for name in changed)
    torch.testing.assert_close(unpacked(stored, changed), tensors, rtol=0, atol=0)
