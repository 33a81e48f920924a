"""Two gloo processes on loopback, and runs that are killed part-way."""

import os
import signal
import socket
import sys
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import python, toy
from torch_rgmp import RGMPClassifier, load
from torch_rgmp.training import TrainConfig, distributed, train
from torch_rgmp.training._step import Step

CPU = {"device": "cpu", "random_state": 0}
# 129 rows in batches of 64 and 65: the shares are uneven. A batch of 1 leaves one process idle.
EXACT = {"channels": 16, "dropout": 0.0, "max_epochs": 2, "batch_size": 64, **CPU}


def fit_all():
    (X, y), (X_val, y_val) = toy(129), toy(40, 1)
    given = {"X_val": X_val, "y_val": y_val}
    return {
        "paper": RGMPClassifier.paper(**EXACT).fit(X, y, **given),
        "idle": RGMPClassifier.paper(**EXACT | {"batch_size": 1}).fit(X[:3], y[:3], **given),
        "stops": RGMPClassifier.paper(device="cpu", channels=16, patience=1).fit(X[:60], y[:60]),
        "default": RGMPClassifier(device="cpu", max_epochs=2, max_time=600).fit(X, y),
        "shortlist": RGMPClassifier(recipe="shortlist", max_epochs=2, **CPU).fit(X, y),
    }


class Spare(torch.nn.Linear):
    def __init__(self):
        super().__init__(6, 5)
        self.spare = torch.nn.Parameter(torch.ones(3))


def in_each_process(folder):
    fits = fit_all()
    model = Spare()
    train(model, *toy(30), config=TrainConfig(max_epochs=2, batch_size=8, device="cpu"))
    assert (model.spare == 1).all()  # with a gradient of 0, weight decay would have moved it
    # The first process takes far longer than the main group would wait.
    torch.distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=0.2))
    assert distributed.agree(time.sleep(2) or "fitted" if distributed.rank() == 0 else None)
    results = {k: (fit.predict_proba(toy(20, 2)[0]), fit.rules_.state()) for k, fit in fits.items()}
    torch.save(results, folder / f"{os.environ['RANK']}.pt")
    fits["default"].save(folder / f"model-{os.environ['RANK']}.safetensors")


def test_two_processes_match_one(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    loopback = "lo" if sys.platform == "linux" else "lo0"
    done = python(
        *["-m", "torch.distributed.run", *launch, __file__, "distributed", tmp_path],
        GLOO_SOCKET_IFNAME=loopback,
    )
    first, second = (torch.load(tmp_path / f"{rank}.pt", weights_only=False) for rank in (0, 1))
    for name in first:
        np.testing.assert_array_equal(first[name][0], second[name][0])
        assert first[name][1] == second[name][1]
    alone = fit_all()
    for name in ("paper", "idle"):
        np.testing.assert_allclose(
            first[name][0], alone[name].predict_proba(toy(20, 2)[0]), atol=1e-5
        )
    assert done.stderr.count("extra trees") == 1
    assert [path.name for path in tmp_path.glob("*.safetensors")] == ["model-0.safetensors"]
    reloaded = load(tmp_path / "model-0.safetensors", device="cpu")
    np.testing.assert_allclose(
        reloaded.predict_proba(toy(20, 2)[0]), first["default"][0], atol=1e-6
    )


def resumable(recipe, folder):
    options = {"recipe": recipe, "channels": 16, "max_epochs": 3, "verbose": False, **CPU}
    return RGMPClassifier(checkpoint=folder, **options).fit(*toy())


def counting_steps(stop_at, stop):
    steps, step = [], Step.__call__

    def counted(self, *args):
        steps.append(1)
        if len(steps) == stop_at:
            stop()
        return step(self, *args)

    return steps, counted


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("recipe", "stop_at", "killed"), [("paper", 4, True), ("auto", 10, False), ("auto", 36, False)]
)
def test_a_stopped_run_resumes_to_the_same_model(recipe, stop_at, killed, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        if killed:
            done = python(__file__, "killed", tmp_path, check=False)
            assert done.returncode == -signal.SIGKILL, done.stderr
        else:
            patch.setattr(Step, "__call__", counting_steps(stop_at, interrupt)[1])
            with pytest.raises(KeyboardInterrupt):
                resumable(recipe, tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        steps, counted = counting_steps(None, None)
        patch.setattr(Step, "__call__", counted)
        resumed, remaining = resumable(recipe, tmp_path), len(steps)
        whole = resumable(recipe, None)
    assert 0 < remaining < len(steps) - remaining
    np.testing.assert_array_equal(resumed.predict_proba(toy()[0]), whole.predict_proba(toy()[0]))
    assert resumed.rules_.state() == whole.rules_.state()


if __name__ == "__main__":
    if sys.argv[1] == "distributed":
        in_each_process(Path(sys.argv[2]))
    else:
        Step.__call__ = counting_steps(4, lambda: os.kill(os.getpid(), signal.SIGKILL))[1]
        resumable("paper", sys.argv[2])
