"""The Triton kernels against the reference: on CUDA if there is one, else in the interpreter."""

import pytest
import torch

from tests.support import (
    check_against_reference,
    check_candidates_against_reference,
    random_candidates,
    random_label_graph,
    relative_error,
)
from torch_rgmp import LabelDependencyModule, RGMPConv
from torch_rgmp.ops import fused, recent, subgraphs
from torch_rgmp.ops.segments import whole_tiles

pytest.importorskip("triton", reason="needs triton")
from torch_rgmp.ops.cuda import common, gather, layer, tiles

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
# Triton's interpreter multiplies bfloat16 matrices as if they were integers.
HALVES = {"gather": [torch.bfloat16, torch.float16], "tiles": [torch.float16]}
HALVES["tiles"] += [torch.bfloat16] * ON_GPU
KERNELS = {
    "gather": [gather.forward_kernel, gather.backward_kernel],
    "tiles": [tiles.forward_kernel, tiles.states_kernel, tiles.weights_kernel],
}


@pytest.fixture(autouse=True)
def use_family(family, monkeypatch):
    """Send the layer to one family of kernels, with the first candidate, and see that it went."""
    chosen, choose = [], layer.family
    monkeypatch.setattr(fused, "_kernels", lambda device: layer)
    monkeypatch.setattr(fused, "working_dtype", lambda x: x.dtype)
    monkeypatch.setattr(common, "tunes", lambda x: False)
    monkeypatch.setattr(layer, "family", lambda *a: chosen.append(choose(*a)) or chosen[-1])
    size = whole_tiles if family == "tiles" else lambda _: 0
    monkeypatch.setattr(recent, "_padded", lambda layout, _: size(layout.num_nodes))
    recent._recent.clear()
    yield
    recent._recent.clear()
    assert {module.__name__.rpartition(".")[2] for module in chosen} == {family}


def graph(nodes, edges, relations=2):
    return torch.randint(nodes, (2, edges)).to(DEVICE), torch.randint(relations, (edges,)).to(
        DEVICE
    )


def whole_numbers(conv, *shape):
    """Small whole numbers make every product exact, so no sum can land across a kink."""
    for parameter in conv.parameters():
        parameter.data.random_(-1, 2)
    return torch.randint(-2, 3, shape).to(conv.weight)


@pytest.mark.parametrize(
    ("shape", "out", "edges", "options", "weighted"),
    [
        ((5, 16), 16, 12, {}, False),
        ((3, 6, 7), 40, 90, {"aggr": "mean", "composition": "corr"}, True),
        ((5, 3, 20), 50, 9, {"composition": "sub"}, True),
        ((2, 4, 3), 3, 0, {}, True),
        ((2, 4, 8), 8, 20, {"num_relations": 3, "split_directions": False}, False),
    ],
)
@pytest.mark.parametrize(
    ("family", "dtype", "tolerance"),
    [
        ("gather", torch.float64, 1e-12),
        ("gather", torch.float32, 1e-5),
        ("tiles", torch.float32, 1e-5),
    ],
)
def test_agrees_with_the_reference(family, shape, out, edges, options, weighted, dtype, tolerance):
    conv = RGMPConv(shape[-1], out, backend="fused", **options).to(DEVICE, dtype)
    x, weight = torch.randn(shape).to(DEVICE, dtype), torch.randn(edges).to(DEVICE, dtype)
    edges = graph(shape[-2], edges, conv.num_relations)
    check_against_reference(conv, x, *edges, weight if weighted else None, tolerance)


@pytest.mark.parametrize(("family", "dtype"), [("gather", torch.float64), ("tiles", torch.float32)])
@pytest.mark.parametrize("activations", [None, [torch.tanh, "push"]])
def test_weights_for_each_row_and_any_activation(family, dtype, activations):
    conv = RGMPConv(16, 40, activations=activations, backend="fused").to(DEVICE, dtype)
    x = torch.randn(3, 5, 16).to(DEVICE, dtype)
    weight = torch.randn(3, 21).to(DEVICE, dtype)
    check_against_reference(conv, x, *graph(5, 21), weight, 100 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("family", "dtype", "size"), [("gather", torch.float64, 4), ("tiles", torch.float32, 70)]
)
def test_candidates(family, dtype, size, monkeypatch):
    monkeypatch.setattr(subgraphs, "joined_on_cpu", subgraphs.complete)  # as on a GPU
    labels = random_label_graph(size + 2, 10 * size)
    stack = LabelDependencyModule(16, labels, 1, aggr="mean", backend="fused").to(DEVICE, dtype)
    candidates = random_candidates(2, size, size + 2).to(DEVICE)
    weight = torch.rand(labels.num_edges).to(DEVICE, dtype).requires_grad_()
    if family == "tiles":  # the weights' gradient is left to the other case, which is far smaller
        weight = None
    tolerance = 1000 * torch.finfo(dtype).eps
    check_candidates_against_reference(stack, labels, candidates, weight, tolerance)


@pytest.mark.parametrize("weights", [None, "shared", "per row"])
@pytest.mark.parametrize("family", ["gather"])
def test_hubs_are_cut_into_runs(family, weights):
    conv = RGMPConv(16, 16, backend="fused").to(DEVICE).double()
    # Hubs in both passes: of exactly one run, of several with edges on both sides, and of loops.
    pairs = [(0, 1)] * 32 + [(0, 2), (1, 2)] * 9 + [(0, 3), (1, 3), (2, 3)] * 37 + [(2, 2)] * 70
    edges = torch.tensor(pairs + [(3, 0), (3, 1)] * 40, device=DEVICE).T
    kinds = (edges[0] == 3).long()
    assert (conv.prepare(edges, kinds, 4).chunks >= 0).sum(1).min() >= 3
    x = torch.randn(2, 4, 16).to(conv.weight)
    shapes = {"shared": (len(kinds),), "per row": (2, len(kinds))}
    weight = weights and torch.randn(shapes[weights]).to(conv.weight)
    check_against_reference(conv, x, edges, kinds, weight, 1e-12)


@pytest.mark.parametrize("candidate", [0, 1, 2])
@pytest.mark.parametrize(("family", "size"), [("gather", (19, 5)), ("tiles", (2, 150))])
def test_every_candidate(family, size, candidate, monkeypatch):
    for kernel in KERNELS[family]:
        assert len(kernel.configs) == 3
        monkeypatch.setattr(kernel, "configs", [kernel.configs[candidate]])
        monkeypatch.setattr(kernel, "early_config_prune", None)
    dtype = HALVES[family][-1]
    conv = RGMPConv(64, 64, backend="fused").to(DEVICE, dtype)
    x, edges = whole_numbers(conv, *size, 64), graph(size[1], 2 * size[1])
    # Sums pass 256, where bfloat16 starts to round whole numbers, rarely enough to flip no gate.
    check_against_reference(conv, x, *edges, None, 2 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(("family", "dtype"), [(f, d) for f in HALVES for d in HALVES[f]])
def test_half_precision(family, dtype):
    conv = RGMPConv(16, 16, backend="fused").to(DEVICE, dtype)
    x, weight = whole_numbers(conv, 2, 5, 16), torch.randint(1, 3, (30,)).to(DEVICE, dtype)
    check_against_reference(conv, x, *graph(5, 30), weight, 2 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(("family", "dtype"), [(f, d) for f in HALVES for d in HALVES[f]])
def test_sums_in_float32(family, dtype):
    conv, first = RGMPConv(16, 16, backend="fused").to(DEVICE, dtype), 2 / torch.finfo(dtype).eps
    for parameter in conv.parameters():
        parameter.data.fill_(1)
    x = torch.zeros(3, 16).to(DEVICE, dtype)
    x[0, 0], x[1, 0] = first, 1  # first + 1 rounds back to first
    edges = torch.tensor([[0] + [1] * 200, [2] * 201], device=DEVICE)  # too many for an int8 count
    assert conv(x, edges, torch.zeros_like(edges[0]))[2, 0].item() == first + 200


@pytest.mark.parametrize("family", KERNELS)
def test_results_repeat_and_nan_spreads(family):
    conv, edges = RGMPConv(16, 16, backend="fused").to(DEVICE), graph(4, 40)
    x = torch.randn(2, 4, 16, device=DEVICE, requires_grad=True)
    first, second = (torch.autograd.grad(conv(x, *edges).square().sum(), x)[0] for _ in range(2))
    assert first.equal(second)
    assert conv(x[:0], *edges).shape == (0, 4, 16)
    x.data[0, 0] = torch.nan
    out, (source, target) = conv(x, *edges), edges[0]
    assert out[0, target[source == 0]].isnan().all()
    assert out[1].isfinite().all()


@pytest.mark.skipif(not ON_GPU, reason="needs a CUDA device")
@pytest.mark.parametrize(("family", "width"), [("gather", 64), ("tiles", 64), ("tiles", 128)])
def test_tuned_at_full_size_and_in_a_cuda_graph(family, width, monkeypatch):
    monkeypatch.setattr(common, "tunes", lambda x: True)
    conv, edges = (
        RGMPConv(width, width, backend="fused").to(DEVICE, torch.float16),
        graph(208, 4000),
    )
    edges[0][1, :600] = 7
    x = whole_numbers(conv, 128, 208, width)
    check_against_reference(conv, x, *edges, None, 2 * torch.finfo(torch.float16).eps)
    prepared, recording = (
        recent.recent_segments(*edges, conv.prepare(*edges, 208).layout, None),
        torch.cuda.CUDAGraph(),
    )
    with torch.no_grad():
        with torch.cuda.graph(recording):
            out = conv(x, prepared)
        x.neg_()
        recording.replay()
        assert relative_error(out, conv(x, *edges)) == 0
