"""What users do on a GPU. `python -m tests.cuda.flows` does it all on the simulated device.

It prints one JSON object: for each flow, null or the traceback. With a real device the same flows
run in the tests' own process.
"""

import contextlib
import functools
import json
import sys
import tempfile
import traceback
import warnings
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy import sparse
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

from tests.cuda import simulated
from tests.cuda.cards import card_like
from tests.support import ROOT, make_encoder, random_candidates, random_label_graph, toy, toy_graph
from torch_rgmp import LaMPClassifier, RGMPClassifier, RGMPConv, RGMPRefiner, audit, load, metrics
from torch_rgmp.nn import GraphHead
from torch_rgmp.ops import card, fused, probe
from torch_rgmp.ops.choose import choose_backend
from torch_rgmp.training import TrainConfig, train
from torch_rgmp.training._step import Step
from torch_rgmp.training.loop import Trainer

X, Y = toy(70)
FEATURES = {
    "dense": X,
    "words": sparse.random_array((70, 150), density=0.05, format="csr", random_state=0).ceil(),
    "wide": sparse.random_array((70, 17_000), density=0.001, format="csr", random_state=0).ceil(),
}
QUICK = {"verbose": False, "random_state": 0, "max_epochs": 1, "channels": 16, "batch_size": 12}
ESTIMATORS = {
    "default": RGMPClassifier,
    "paper": RGMPClassifier.paper,
    "encoder": lambda **options: RGMPClassifier(encoder=nn.LazyLinear(8), **options),
    "lamp": LaMPClassifier,
}
SIMULATED = __name__ == "__main__"


@contextlib.contextmanager
def never_waiting():
    """Fails if the host waits for the device within."""
    if not SIMULATED:
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return
    before = len(simulated.state.waits)
    yield
    if found := simulated.state.waits[before:]:
        raise RuntimeError(f"{len(found)} synchronizing calls: {found}")


@contextlib.contextmanager
def steps_never_waiting():
    """On a real device, the first steps may wait: they tune kernels, and capture."""
    step = Step.__call__

    def watched(self, *args):
        self.steps_taken = getattr(self, "steps_taken", 0) + 1
        free = self.steps_taken <= (4 if self.config.compile else 0 if SIMULATED else 1)
        with contextlib.nullcontext() if free else never_waiting():
            step(self, *args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Step, "__call__", watched)
        yield


def whole_life(kind, features):
    """Fit, predict, explain, save, load on both devices, and resume."""
    rows, known = FEATURES[features], np.where(Y > 0, 1, np.nan)
    with tempfile.TemporaryDirectory() as folder, steps_never_waiting():
        make = functools.partial(ESTIMATORS[kind], checkpoint=folder, **QUICK)
        new = {"X_val": rows[50:], "y_val": Y[50:]}
        fitted = make(pos_weight=torch.ones(5).cuda()).fit(rows[:50], Y[:50], **new)
        assert all(p.is_cuda for p in fitted.model_.parameters())
        proba = fitted.predict_proba(rows)
        assert (fitted.predict(rows, known=known) >= Y).all()
        assert 0 <= fitted.evaluate(rows, Y)["roc_auc"] <= 1
        if kind == "lamp":
            assert fitted.trace(rows[:2]).logits.is_cpu
        else:
            assert len(fitted.explain(rows[:1], known=["1"]).labels) == 4
        fitted.save(f"{folder}/model")
        extra = {"encoder": fitted.encoder} if kind == "encoder" else {}
        for device in ("cuda", "cpu"):
            loaded = load(f"{folder}/model", device=device, **extra)
            np.testing.assert_allclose(loaded.predict_proba(rows), proba, atol=1e-3)
        resumed = make(pos_weight=np.ones(5, np.float32)).fit(rows[:50], Y[:50], **new)
        np.testing.assert_allclose(resumed.predict_proba(rows), proba, atol=1e-3)


def captured(kind, features):
    """With `compile`, full batches replay one graph, and train as plain steps do."""
    options = QUICK | {"max_epochs": 3, "precision": "float32"}
    if not SIMULATED:  # compiled code draws other random numbers
        options |= {"dropout": 0.0}
    fits = []
    for compiled in (False, True):
        replays = simulated.state.replays
        with steps_never_waiting(), warnings.catch_warnings():
            warnings.filterwarnings("error", "compile=True")
            fits.append(ESTIMATORS[kind](compile=compiled, **options).fit(FEATURES[features], Y))
    if SIMULATED:
        assert simulated.state.replays - replays >= 3 * 5 - 3
    plain, graphed = ([record["train_loss"] for record in fit.history_] for fit in fits)
    np.testing.assert_allclose(graphed, plain, rtol=1e-4 if SIMULATED else 0.05)


class Peeking(nn.Linear):
    def forward(self, x):
        return super().forward(x) * float(x.abs().max() > 0)


def a_model_that_waits_is_not_captured():
    config = TrainConfig(compile=True, batch_size=10, max_epochs=2, verbose=False)
    with pytest.warns(UserWarning, match="cannot make a CUDA graph"):
        history = train(Peeking(6, 5), X, Y, config=config)
    assert history[1]["train_loss"] < history[0]["train_loss"]


def validation_waits_only_at_its_end():
    counts = []
    for size in (200, 2000):
        rows, y = toy(size)
        before = len(simulated.state.waits)
        train(nn.Linear(6, 5), X, Y, rows, y, config=TrainConfig(max_epochs=1, verbose=False))
        counts.append(len(simulated.state.waits) - before)
    assert counts[0] == counts[1] > 0


def a_bare_layer_waits_only_for_a_new_graph():
    conv, x, graph = RGMPConv(16, 16).cuda(), torch.randn(3, 5, 16).cuda(), toy_graph().to("cuda")
    edges, kinds = graph.edge_index, graph.edge_type
    conv(x, edges, kinds).sum().backward()
    with never_waiting():
        first = conv(x, edges, kinds)
        first.sum().backward()
    kinds.neg_().add_(1)
    assert not conv(x, edges, kinds).allclose(first)
    if SIMULATED:
        with pytest.raises(RuntimeError, match="prepare"), torch.cuda.graph(torch.cuda.CUDAGraph()):
            conv(x, edges, kinds)


def candidates_and_known_labels_never_wait():
    graph = random_label_graph(50, 400)
    options = {"aggr": "mean", "phi_weights": True, "dropout": 0.0}
    scores = torch.randn(6, 9, 2)
    known = torch.tensor([0, 1, torch.nan])[torch.randint(3, (6, 9))]
    weight = torch.rand(6, 400)
    candidates = random_candidates(6, 9, 50)
    head = GraphHead(2, graph, 16, 2, **options)
    nn.init.normal_(head.shared_readout)
    expected = head(scores, known, weight, candidates=candidates)

    head.cuda()
    args = [scores.cuda(), known.cuda(), weight.cuda().requires_grad_()]
    candidates = candidates.cuda()
    head(*args, candidates=candidates).sum().backward()  # which tries and tunes the kernels
    with never_waiting():
        logits = head(*args, candidates=candidates)
        logits.sum().backward()
    torch.testing.assert_close(logits.cpu(), expected, atol=1e-3, rtol=1e-3)


def auto_picks(size, density, width, dtype):
    conv = RGMPConv(width, width)
    edges = torch.randint(size, (2, int(density * size**2)), device="cuda")
    prepared = conv.prepare(edges, edges[0] % 2, size)
    x = torch.empty(1, size, width, device="cuda", dtype=dtype)
    return choose_backend(x, x.new_empty(5, width, width), None, prepared, (1, 1, -1, -1))


def auto_takes_our_kernels_on_real_graphs():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*kernels do not run")
        assert auto_picks(14, 0.93, 16, torch.bfloat16) == "fused"
        assert auto_picks(159, 0.3, 64, torch.bfloat16) == "fused"
        assert auto_picks(10_000, 0.002, 256, torch.bfloat16) == "fused"
        assert auto_picks(159, 0.3, 256, torch.bfloat16) == "dense"


def auto_goes_by_what_the_card_has():
    for arch, dtype, width, expected in [
        ("75", torch.float16, 64, "dense"),
        ("80", torch.bfloat16, 64, "fused"),
        ("80", torch.float32, 32, "fused"),
        ("80", torch.float32, 64, "dense"),
        ("90", torch.float32, 64, "fused"),
        ("120", torch.bfloat16, 64, "fused"),
        ("120", torch.float32, 64, "dense"),
        ("gfx90a", torch.bfloat16, 64, "dense"),
    ]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(card._cards, simulated.CUDA, card_like(arch))
            assert auto_picks(159, 0.3, width, dtype) == expected, arch
            assert auto_picks(159, 0.05, width, dtype) == "fused", arch
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(card._cards, simulated.CUDA, card_like("90")._replace(shared_bytes=48 << 10))
        assert auto_picks(159, 0.3, 64, torch.bfloat16) == "dense"


@contextlib.contextmanager
def broken_kernels(**replaced):
    """A process that has not tried the kernels yet, in which some of them are `replaced`."""
    kernels = SimpleNamespace(**vars(fused._kernels("cuda")) | replaced)
    probe._try_kernels.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fused, "_kernels", lambda device: kernels)
        patch.setattr(probe, "_failed_devices", set())
        yield


def auto_falls_back_once_and_a_named_backend_raises():
    options = QUICK | {"precision": "float32"}
    expected = RGMPClassifier(backend="sparse", **options).fit(X, Y).predict_proba(X)
    for kernel, error in [
        ("forward", RuntimeError("Failed to find C compiler")),
        ("forward", KeyError("Keyword argument maxnreg was specified but unrecognised")),
        ("backward", Exception("out of resource: shared memory")),
    ]:
        failing = Mock(side_effect=error)
        with broken_kernels(**{kernel: failing}), warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            fitted = RGMPClassifier(**options).fit(X, Y)
            np.testing.assert_allclose(fitted.predict_proba(X), expected, atol=1e-3)
            assert failing.call_count == 1
            assert sum(error.args[0] in str(warning.message) for warning in said) == 1

            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(Trainer, "run", Mock(side_effect=AssertionError("it trained")))
                with pytest.raises(type(error), match=error.args[0]):
                    RGMPClassifier(backend="fused", **options).fit(X, Y)


def auto_does_not_trust_kernels_that_run_but_are_wrong():
    conv = RGMPConv(16, 16).cuda()
    x = torch.randn(3, 5, 16).cuda()
    graph = toy_graph().to("cuda")
    expected = conv(x, graph.edge_index, graph.edge_type)
    writes_zeros = broken_kernels(forward=lambda *args: args[-2].zero_())
    with writes_zeros, pytest.warns(UserWarning, match="wrong result"):
        out = conv(x, graph.edge_index, graph.edge_type)
    torch.testing.assert_close(out.cpu(), expected.cpu())


def arguments_that_are_on_the_device():
    rows, y = torch.tensor(X).cuda(), torch.tensor(Y).cuda()
    fitted = RGMPClassifier.paper(graph=toy_graph().to("cuda"), **QUICK).fit(rows, y, y[:, 0] + 1)
    proba = torch.tensor(fitted.predict_proba(rows)).cuda()
    assert (fitted.decide(proba) == fitted.predict(rows)).all()
    weight = torch.ones(70).cuda()
    assert fitted.score(rows, y, weight) == metrics.example_f1(
        y, fitted.decide(proba), sample_weight=weight
    )
    assert metrics.evaluate(y, proba, y)["micro_f1"] == 1


def a_loader_and_a_graph_of_nodes():
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y)), 16, shuffle=True)
    config = TrainConfig(max_epochs=1, verbose=False, monitor="roc_auc")
    with steps_never_waiting():
        assert "val_roc_auc" in train(nn.Linear(6, 5), loader, X_val=loader, config=config)[0]
    data = Data(x=torch.tensor(X), edge_index=torch.randint(70, (2, 200)))
    fitted = RGMPClassifier(encoder=GraphSAGE(6, 8, 1), **QUICK).fit(data, Y)
    assert fitted.predict_proba(data).shape == Y.shape
    assert data.x.is_cpu


def the_refiner_and_an_audit_of_groups():
    scores, groups = Y + X[:, :5], np.arange(70) // 2
    with tempfile.TemporaryDirectory() as folder, steps_never_waiting():
        fitted = RGMPRefiner(max_epochs=1, verbose=False).fit(scores, Y, groups=groups)
        assert all(p.is_cuda for p in (*fitted.model_.parameters(), *fitted.model_.buffers()))
        assert len(fitted.explain(scores[0], known=["1"]).labels) == 4
        fitted.save(f"{folder}/model")
        on_cpu = load(f"{folder}/model", device="cpu").predict_proba(scores)
        np.testing.assert_allclose(on_cpu, fitted.predict_proba(scores), atol=1e-3)
    assert len(audit(X, Y, groups=groups, limit=3, estimator=RGMPClassifier(**QUICK))) == 3


def text_with_a_fine_tuned_encoder():
    """Its steps may wait, for the length of a batch's longest text."""
    words = np.array(["loan", "debt", "card", "fee", "rate"])
    texts = [" ".join([*words[row > 0], "abcdefg"[i % 7] * 2]) for i, row in enumerate(Y)]
    with tempfile.TemporaryDirectory() as folder:
        encoder = make_encoder(Path(folder, "encoder"), 0, words)
        fitted = RGMPClassifier(text_encoder=encoder, fine_tune=True, **QUICK).fit(texts, Y)
        assert all(p.is_cuda for p in fitted.model_.parameters())
        assert fitted.features_.encoder.model.device.type == "cuda"
        proba = fitted.predict_proba(texts)
        assert len(fitted.explain(texts[0], known=["1"]).labels) == 4
        fitted.save(f"{folder}/model")
        for device in ("cuda", "cpu"):
            loaded = load(f"{folder}/model", device=device)
            np.testing.assert_allclose(loaded.predict_proba(texts), proba, atol=1e-3)
        parts = [fitted.features_.encoder.model, *fitted.model_.modules(), *loaded.model_.modules()]
        assert not any(getattr(part, "use_kernels", False) for part in parts)  # from the hub


def a_cpu_fit_leaves_cuda_alone():
    RGMPClassifier.paper(device="cpu", **QUICK).fit(X, Y)
    RGMPClassifier(device="cpu", **QUICK).fit(X, Y)
    assert not simulated.state.started


def the_bookmarks_example():
    sys.path.insert(0, str(ROOT / "examples"))
    import bookmarks

    with steps_never_waiting(), contextlib.redirect_stdout(sys.stderr):
        scores = bookmarks.main(
            ["--synthetic", "--rows", "40", "--max-epochs", "1", "--device", "cuda"]
        )
    assert 0 <= scores["example_f1"] <= 1


def planted_faults_are_caught():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2).cuda() + torch.ones(2)
    with pytest.raises(TypeError, match="numpy"):
        (torch.ones(2, device="cuda") * 2).numpy()
    config = TrainConfig(batch_size=10, max_epochs=1, verbose=False)
    with pytest.raises(RuntimeError, match="synchronizing"), steps_never_waiting():
        train(Peeking(6, 5), X, Y, config=config)
    # A graph that is not told each step's rows trains on the first ones for good.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulated._Graph, "replay", stale(simulated._Graph.replay))
        with pytest.raises(AssertionError, match="Not equal"):
            captured("paper", "dense")


def stale(replay):
    def with_first_rows(graph):
        rows = next(
            t for call in graph.calls for t in simulated._tensors(call[1]) if t.shape == (12,)
        )
        rows.copy_(graph.__dict__.setdefault("first_rows", rows.clone()))
        replay(graph)

    return with_first_rows


ANYWHERE = {
    **{
        f"{kind} on {features}": functools.partial(whole_life, kind, features)
        for kind in ESTIMATORS
        for features in FEATURES
        if features != "wide" or kind in ("default", "paper")
    },
    "captured paper": functools.partial(captured, "paper", "words"),
    **{
        flow.__name__: flow
        for flow in (
            a_model_that_waits_is_not_captured,
            a_bare_layer_waits_only_for_a_new_graph,
            candidates_and_known_labels_never_wait,
            auto_takes_our_kernels_on_real_graphs,
            arguments_that_are_on_the_device,
            a_loader_and_a_graph_of_nodes,
            the_refiner_and_an_audit_of_groups,
            *([text_with_a_fine_tuned_encoder] if find_spec("transformers") else []),
        )
    },
}
FLOWS = {
    "a_cpu_fit_leaves_cuda_alone": a_cpu_fit_leaves_cuda_alone,  # before anything has started it
    **ANYWHERE,
    **{
        f"captured {k}": functools.partial(captured, k, "words") for k in ESTIMATORS if k != "paper"
    },
    **{
        flow.__name__: flow
        for flow in (
            auto_goes_by_what_the_card_has,
            auto_falls_back_once_and_a_named_backend_raises,
            auto_does_not_trust_kernels_that_run_but_are_wrong,
            validation_waits_only_at_its_end,
            the_bookmarks_example,
            planted_faults_are_caught,
        )
    },
}

if __name__ == "__main__":
    simulated.install()
    results = dict.fromkeys(sys.argv[1:] or FLOWS)
    for name in results:
        try:
            FLOWS[name]()
        except (Exception, pytest.fail.Exception):
            results[name] = traceback.format_exc()
    print(json.dumps(results))
