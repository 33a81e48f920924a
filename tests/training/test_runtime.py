import pytest
import torch
from torch.overrides import TorchFunctionMode

from tests.support import toy
from torch_rgmp import LaMPClassifier, RGMPClassifier, RGMPRefiner, load
from torch_rgmp.training import TrainConfig, train
from torch_rgmp.training.loop import Trainer


class WithoutFloat64(TorchFunctionMode):
    """Stands in for MPS, which makes tensors of any type but one."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if str(kwargs.get("device")) == "mps":
            if kwargs.get("dtype") == torch.float64:
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
            kwargs["device"] = "cpu"
        return function(*args, **kwargs)


def test_a_device_without_float64_is_refused_before_any_training(monkeypatch, tmp_path):
    X, y = toy(60)
    RGMPClassifier.paper(max_epochs=1, verbose=False).fit(X, y).save(tmp_path / "model")
    monkeypatch.setattr(Trainer, "run", lambda self: pytest.fail("it trained"))
    starts = [
        lambda: RGMPClassifier(device="mps").fit(X, y),
        lambda: RGMPClassifier.paper(device="mps").fit(X, y),
        lambda: LaMPClassifier(device="mps").fit(X, y),
        lambda: RGMPRefiner(device="mps").fit(X[:, :5], y),
        lambda: train(torch.nn.Linear(6, 5), X, y, config=TrainConfig(device="mps")),
        lambda: load(tmp_path / "model", device="mps"),
    ]
    for start in starts:
        with WithoutFloat64(), pytest.raises(ValueError, match='float64 on "mps"'):
            start()
