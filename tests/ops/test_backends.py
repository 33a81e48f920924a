import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import BACKENDS, DEVICES, check_against_reference, python
from torch_rgmp import RGMPConv
from torch_rgmp.ops.choose import choose_backend
from torch_rgmp.ops.cpu.launch import piece_count
from torch_rgmp.ops.reference import reference


def test_reference_on_a_worked_example():
    # Node 1 hears 0 and 2 by pull, one from each direction; node 3 hears 0 and 1 by push.
    x = torch.tensor([[1.0], [-3.0], [-2.0], [5.0]])
    edges, kinds = torch.tensor([[0, 2, 0, 1, 3], [1, 1, 3, 3, 3]]), torch.tensor([0, 0, 1, 1, 1])
    weight, root = torch.tensor([[[2.0]], [[3.0]]]), torch.tensor([[10.0]])
    out = reference(x, edges, kinds, weight, root, torch.tensor([[1.0], [0.5]]))
    assert out.flatten().tolist() == [10, -30 + 2 + 0, -20, 50 + (1 - 3) * 0.5 * 2]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=40)
@given(
    nodes=st.integers(1, 60),
    edges=st.integers(0, 200),
    batch=st.sampled_from([(), (1,), (3,)]),
    widths=st.tuples(*[st.sampled_from([1, 5, 16, 33, 64, 83])] * 2),
    activations=st.lists(st.sampled_from(["pull", "push", "none"]), min_size=1, max_size=5),
    composition=st.sampled_from(["mult", "sub", "corr"]),
    aggr=st.sampled_from(["sum", "mean"]),
    weighted=st.booleans(),
)
def test_random_directed_graphs(
    device, backend, nodes, edges, batch, widths, activations, composition, aggr, weighted
):
    torch.manual_seed(nodes + edges)
    if (device, backend) == ("cuda", "fused"):  # each other choice would be compiled and tuned
        widths, activations = (5, 33), ["pull", "none", "push"]
    options = {"activations": activations, "composition": composition, "aggr": aggr}
    conv = RGMPConv(*widths, len(activations), backend=backend, **options).to(device).double()
    with torch.device(device):
        x = torch.randn(*batch, nodes, widths[0]).double()
        graph = torch.randint(nodes, (2, edges)), torch.randint(len(activations), (edges,))
        weight = torch.randn(edges).double() if weighted else None
    check_against_reference(conv, x, *graph, weight, 1e-10)


@pytest.mark.parametrize("batch", [1, 3, 4])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
def test_fused_on_two_threads(two_threads, batch, dtype, tolerance):
    conv = RGMPConv(64, 48, backend="fused").to(dtype)
    graph = torch.randint(130, (2, 500)), torch.randint(2, (500,))
    x, weight = torch.randn(batch, 130, 64, dtype=dtype), torch.rand(500, dtype=dtype)
    check_against_reference(conv, x, *graph, weight, tolerance)
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize("width", [16, 64])
def test_the_widths_that_have_kernels_of_their_own(width):
    conv = RGMPConv(width, width, backend="fused")
    for parameter in conv.parameters():  # whole numbers are exact, so no sum lands across a kink
        parameter.data.random_(-1, 2)
    graph = torch.randint(70, (2, 400)), torch.randint(2, (400,))
    x = torch.randint(-2, 3, (17, 70, width)).float()
    check_against_reference(conv, x, *graph, torch.randint(1, 3, (400,)).float(), 1e-5)


@pytest.mark.parametrize("weights", [None, "few values"])
@pytest.mark.parametrize("aggr", ["sum", "mean"])
def test_fused_where_many_labels_share_their_neighbours(two_threads, aggr, weights):
    conv, hubs = RGMPConv(16, 32, aggr=aggr).double(), torch.tensor([0, 3, 40, 69])
    pairs = torch.stack([hubs[torch.randint(4, (150,))], torch.randint(70, (150,))])
    graph = torch.cat([pairs, pairs.flip(0)], 1), torch.randint(2, (150,)).repeat(2)
    weight = weights and torch.randint(1, 3, (300,)).double()
    check_against_reference(conv, torch.randn(16, 70, 16).double(), *graph, weight, 1e-12)


def test_fused_gives_the_same_bits_whichever_thread_takes_a_piece(two_threads):
    conv = RGMPConv(64, 64)
    graph = torch.randint(200, (2, 2000)), torch.randint(2, (2000,))
    x = torch.randn(37, 200, 64)
    assert piece_count(x.numel() * 5 * 64) > 2
    check_against_reference(conv.double(), x.double(), *graph, None, 1e-12)
    conv.float()
    found = [torch.autograd.grad(conv(x, *graph).square().sum(), conv.weight)[0] for _ in range(5)]
    assert all(gradient.equal(found[0]) for gradient in found)


@pytest.mark.parametrize("backend", BACKENDS)
def test_derivative_at_zero_is_zero(backend):
    conv = RGMPConv(2, 2, backend=backend)
    x = torch.zeros(3, 2, requires_grad=True)
    conv(x, torch.tensor([[0, 1], [2, 2]]), torch.tensor([0, 1])).sum().backward()
    torch.testing.assert_close(x.grad, conv.root.sum(1).expand(3, 2))


@pytest.mark.parametrize("backend", BACKENDS)
def test_nan_reaches_neighbours(backend):
    x = torch.ones(3, 2)
    x[0] = torch.nan
    out = RGMPConv(2, 2, backend=backend)(x, torch.tensor([[0, 0], [1, 2]]), torch.tensor([0, 1]))
    assert out.isnan().all()


def test_fused_keeps_no_per_edge_tensor():
    graph = torch.randint(20, (2, 5000)), torch.randint(2, (5000,))
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda t: t):
        RGMPConv(16, 16, backend="fused")(torch.randn(8, 20, 16, requires_grad=True), *graph)
    assert max(sizes) <= 2 * 5000


def test_auto_needs_only_shapes():
    graph = RGMPConv(1, 1).prepare(torch.randint(200, (2, 4000)), torch.randint(2, (4000,)), 200)
    rest = torch.empty(5, 64, 64), None, graph, (1, 1, -1, -1)
    assert choose_backend(torch.empty(8, 200, 64), *rest) == "fused"
    assert choose_backend(torch.empty(8, 200, 64, device="meta"), *rest) == "standard"


def test_import_is_light_and_compiled_code_is_cached():
    script = """
import sys, torch_rgmp
assert not {"torch", "numba", "triton", "matplotlib"} & set(sys.modules)
import torch
conv = torch_rgmp.RGMPConv(4, 4, backend="fused")
assert "torch_rgmp.ops.cpu.layer" not in sys.modules
conv(torch.ones(2, 4), torch.tensor([[0], [1]]), torch.tensor([0]))
"""
    RGMPConv(4, 4, backend="fused")(torch.ones(2, 4), torch.tensor([[0], [1]]), torch.tensor([0]))
    assert "Compiling" not in python("-c", script).stderr


def test_a_first_run_says_that_it_compiles_and_a_broken_cache_is_passed_over(tmp_path):
    script = """
import torch, torch_rgmp
conv, x = torch_rgmp.RGMPConv(4, 4), torch.ones(2, 4)
with torch.no_grad():
    assert conv(x, torch.tensor([[0], [1]]), torch.tensor([0]))[0].allclose(conv.root.sum(0))
"""
    assert python("-c", script, NUMBA_CACHE_DIR=str(tmp_path)).stderr.count("Compiling") == 1
    files = list(tmp_path.rglob("*.nb[ic]"))
    assert files
    for file in files:
        file.write_bytes(b"")
    assert "Compiling" in python("-c", script, NUMBA_CACHE_DIR=str(tmp_path)).stderr
