import copy
import pickle

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric import typing as pyg
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import MessagePassing, Sequential
from torch_geometric.transforms import ToSparseTensor

from tests.support import BACKENDS, DEVICES, relative_error
from torch_rgmp import RGMPConv
from torch_rgmp.ops import recent

EDGES = torch.tensor([[0, 1, 1, 2, 2, 0], [1, 0, 2, 1, 2, 2]])  # node 3 is isolated
TYPES = torch.tensor([0, 0, 1, 1, 0, 1])
every_backend = pytest.mark.parametrize("backend", ["auto", *BACKENDS])


def test_interface():
    conv = RGMPConv(4, 6)
    assert isinstance(conv, MessagePassing)
    assert repr(conv) == "RGMPConv(4, 6, num_relations=2)"
    shapes = {name: tuple(value.shape) for name, value in conv.state_dict().items()}
    assert shapes == {"weight": (2, 4, 6), "root": (4, 6), "rel": (2, 4)}
    before = conv.weight.clone()
    conv.reset_parameters()
    assert not conv.weight.equal(before)


@every_backend
def test_batch_equals_a_loop_even_if_not_contiguous(backend):
    conv, x = RGMPConv(16, 6, backend=backend, bias=True), torch.randn(16, 4, 3).permute(2, 1, 0)
    looped = torch.stack([conv(sample.contiguous(), EDGES, TYPES) for sample in x])
    torch.testing.assert_close(conv(x, EDGES, TYPES), looped)
    assert conv(x[:0], EDGES, TYPES).shape == (0, 4, 6)


@every_backend
def test_without_edges_only_the_self_term_remains(backend):
    conv, x = RGMPConv(4, 6, backend=backend), torch.randn(4, 4)
    torch.testing.assert_close(conv(x, EDGES[:, :0], TYPES[:0]), x @ conv.root)
    torch.testing.assert_close(conv(x, EDGES, TYPES * 0)[3], x[3] @ conv.root)


@every_backend
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((EDGES + 2, TYPES), "edge_index holds 4, but there are 4 nodes"),
        ((EDGES - 1, TYPES), "edge_index holds -1"),
        ((EDGES, TYPES + 1), "edge_type holds 2, but there are 2 relations"),
        ((EDGES, TYPES[1:]), "edge_type must have one entry for each of the 6 edges"),
        ((EDGES.T, TYPES), r"shape \[2, E\]"),
        ((EDGES, TYPES.float()), "must hold integers"),
        ((EDGES,), "edge_type is missing"),
        ((EDGES, TYPES, torch.ones(5)), "edge_weight must have one entry"),
        ((EDGES, TYPES, None, torch.ones(3, 4)), "rel must have shape"),
    ],
)
def test_bad_graphs_are_refused(backend, arguments, message):
    with pytest.raises(ValueError, match=message):
        RGMPConv(4, 6, backend=backend)(torch.randn(4, 4), *arguments)


@pytest.mark.parametrize(
    "options",
    [
        {"aggr": "largest"},
        {"flow": "up"},
        {"backend": "gpu"},
        {"composition": "add"},
        {"activations": ["pull"]},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        RGMPConv(4, 4, **options)


@every_backend
def test_the_graph_is_sorted_once_and_never_stale(backend, monkeypatch):
    calls, build = [], recent.build_segments
    monkeypatch.setattr(recent, "build_segments", lambda *a: calls.append(1) or build(*a))
    recent._recent.clear()
    conv, x, edges = RGMPConv(4, 6, backend=backend), torch.randn(4, 4), EDGES.clone()
    with torch.inference_mode():
        first = conv(x, edges, TYPES)
    conv(x, edges, TYPES).sum().backward()
    assert len(calls) == 1
    edges.numpy()[1, 0] = 3  # behind torch's back
    assert not conv(x, edges, TYPES)[3].allclose(first[3])


@every_backend
@pytest.mark.parametrize("form", ["EdgeIndex", "int32", "coo", "csr", "csc", "SparseTensor"])
def test_pyg_adjacency_forms(backend, form):
    conv, x = RGMPConv(4, 6, backend=backend), torch.randn(2, 4, 4)
    adj_t = torch.sparse_coo_tensor(EDGES.flip(0), TYPES, (4, 4), check_invariants=True)
    if form == "SparseTensor":
        sparse_tensor = pytest.importorskip(
            "torch_sparse", reason="needs torch-sparse"
        ).SparseTensor
        graph = (sparse_tensor(row=EDGES[1], col=EDGES[0], value=TYPES, sparse_sizes=(4, 4)),)
    else:
        graph = {
            "EdgeIndex": (EdgeIndex(EDGES, sparse_size=(4, 4)), TYPES),
            "int32": (EDGES.int(), TYPES.to(torch.int8)),
            "coo": (adj_t,),
            "csr": (adj_t.to_sparse_csr(),),
            "csc": (adj_t.to_sparse_csc(),),
        }[form]
    torch.testing.assert_close(conv(x, *graph), conv(x, EDGES, TYPES))


def test_a_matrix_beside_edge_types_holds_the_weights():
    conv, x, weight = RGMPConv(4, 6), torch.randn(4, 4), torch.rand(len(TYPES))
    adj_t = torch.sparse_coo_tensor(EDGES.flip(0), weight, (4, 4))
    torch.testing.assert_close(conv(x, adj_t, TYPES), conv(x, EDGES, TYPES, edge_weight=weight))


def test_to_sparse_tensor_needs_the_edge_types():
    conv, x = RGMPConv(4, 6), torch.randn(4, 4)
    data = Data(edge_index=EDGES, edge_type=TYPES, num_nodes=4)
    typed = ToSparseTensor(attr="edge_type")(data).adj_t
    torch.testing.assert_close(conv(x, typed), conv(x, EDGES, TYPES))
    with pytest.raises(ValueError, match='attr="edge_type"'):
        conv(x, ToSparseTensor()(data).adj_t)


@pytest.mark.parametrize(
    ("package", "function", "backend"),
    [("torch_scatter", "scatter_sum", "scatter"), ("torch_sparse", "matmul", "sparse")],
)
def test_optional_packages_are_really_called(package, function, backend, monkeypatch):
    module = pytest.importorskip(package, reason=f"needs {package}")
    calls, original = [], getattr(module, function)
    monkeypatch.setattr(module, function, lambda *a, **k: calls.append(1) or original(*a, **k))
    graph = (EDGES, TYPES)
    if backend == "sparse":
        graph = (pyg.SparseTensor(row=EDGES[1], col=EDGES[0], value=TYPES, sparse_sizes=(4, 4)),)
    conv, x = RGMPConv(4, 6, backend=backend), torch.randn(4, 4, requires_grad=True)
    (got,) = torch.autograd.grad(conv(x, *graph).sum(), x)
    assert calls
    conv.backend = "dense"
    torch.testing.assert_close(got, torch.autograd.grad(conv(x, EDGES, TYPES).sum(), x)[0])


def test_inside_pyg_sequential():
    first, second, x = RGMPConv(4, 8), RGMPConv(8, 2), torch.randn(4, 4)
    step = "x, edge_index, edge_type -> x"
    model = Sequential("x, edge_index, edge_type", [(first, step), torch.nn.ReLU(), (second, step)])
    expected = second(first(x, EDGES, TYPES).relu(), EDGES, TYPES)
    torch.testing.assert_close(model(x, EDGES, TYPES), expected)


@pytest.mark.parametrize("device", DEVICES)
@every_backend
def test_autocast(device, backend):
    conv = RGMPConv(16, 16, aggr="mean", backend=backend).to(device)
    inputs = torch.randn(3, 4, 16).to(device), EDGES.to(device), TYPES.to(device)
    with torch.autocast(device, torch.bfloat16):
        out = conv(*inputs)
    out.sum().backward()
    assert out.dtype == torch.bfloat16
    assert conv.weight.grad.dtype == torch.float32
    assert relative_error(out, conv(*inputs)) < 2 * torch.finfo(torch.bfloat16).eps


def test_copies_give_the_same():
    conv, x = RGMPConv(4, 6), torch.randn(4, 4)
    expected = conv(x, EDGES, TYPES)
    for other in (copy.deepcopy(conv), pickle.loads(pickle.dumps(conv))):
        assert other(x, EDGES, TYPES).equal(expected)


def test_hooks_see_one_message_per_edge():
    conv, seen = RGMPConv(4, 6), []
    conv.register_message_forward_hook(lambda module, inputs, out: seen.append(out.shape))
    conv(torch.randn(4, 4), EDGES, TYPES)
    assert seen == [(6, 4)]
    conv.backend = "fused"
    with pytest.raises(ValueError, match="scatter"):
        conv(torch.randn(4, 4), EDGES, TYPES)


def test_explainer_gets_a_mask_value_per_edge():
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(
        RGMPConv(4, 16), GNNExplainer(3), "model", config, edge_mask_type="object"
    )
    mask = explainer(torch.randn(4, 4), EDGES, edge_type=TYPES).edge_mask
    assert (mask > 0).tolist() == [True, True, True, True, False, True]  # the loop has no gradient


def test_compiled_layer_follows_a_changed_graph():
    conv, x = RGMPConv(4, 6), torch.randn(4, 4)
    compiled = torch.compile(conv, fullgraph=True, backend="aot_eager")
    for edges in (EDGES, EDGES.flip(0).contiguous()):
        torch.testing.assert_close(compiled(x, edges, TYPES), conv(x, edges, TYPES))
    with pytest.raises(ValueError, match="edge_index holds"):
        compiled(x, EDGES + 5, TYPES)
