"""Each row's candidates get what the graph of just those labels would give them."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support import (
    BACKENDS,
    DEVICES,
    check_candidates_against_reference,
    random_candidates,
    random_label_graph,
    relative_error,
)
from torch_rgmp import RGMP, LabelDependencyModule, LabelGraph
from torch_rgmp.nn import GraphHead, LabelTransformer
from torch_rgmp.ops.routes import Layout
from torch_rgmp.ops.segments import build_segments, whole_tiles
from torch_rgmp.ops.subgraphs import complete_segments


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", ["auto", *BACKENDS])
@settings(max_examples=15)
@given(
    labels=st.integers(1, 40),
    edges=st.integers(0, 400),
    batch=st.integers(1, 4),
    size=st.integers(1, 12),
    aggr=st.sampled_from(["sum", "mean"]),
    weights=st.sampled_from([None, "shared", "per row"]),
    split=st.booleans(),
)
def test_agrees_with_the_reference(
    device, backend, labels, edges, batch, size, aggr, weights, split
):
    torch.manual_seed(labels + edges)
    graph = random_label_graph(labels, edges)
    options = {"aggr": aggr, "backend": backend, "split_directions": split}
    stack = LabelDependencyModule(16, graph, 2, **options).to(device, torch.float64)
    shapes = {"shared": (edges,), "per row": (batch, edges)}
    weight = weights and torch.randn(shapes[weights], device=device).double()
    candidates = random_candidates(batch, size, labels).to(device)
    check_candidates_against_reference(stack, graph, candidates, weight, 1e-9)


def test_hubs_and_many_rows_on_two_threads(two_threads):
    graph = random_label_graph(300, 30_000)
    graph.edge_index[1, :8000] = 7
    graph.edge_index[0, 8000:16_000] = 7
    candidates = random_candidates(40, 20, 300)
    candidates[:, 3] = torch.where((candidates == 7).any(1), candidates[:, 3], 7)
    stack = LabelDependencyModule(64, graph, 1).double()
    check_candidates_against_reference(stack, graph, candidates, None, 1e-9)


def with_labels(module, build, graph, labels):
    """`module` as it would be if `labels` were all there are."""
    part = build(graph.subgraph(labels)).to(next(module.parameters()).dtype).eval()
    state = part.state_dict()
    for name, value in module.state_dict().items():
        if name == "lift.weight":
            value = torch.cat([value[labels], value[graph.num_nodes :]])
        elif name == "known_out":
            value = value[:, labels]
        elif value.dim() and len(value) == graph.num_nodes:
            value = value[labels]
        if "edges." not in name:
            state[name] = value
    part.load_state_dict(state)
    return part


def rows_of(candidates):
    """Each row's number, its labels in order, and their places among its candidates."""
    for row, listed in enumerate(candidates):
        labels, places = listed.sort()
        if labels[-1] >= 0:
            yield row, labels[labels >= 0], places[labels >= 0]


@pytest.mark.parametrize("aggr", ["max", "min"])
def test_any_aggregation(aggr):
    def build(graph):
        return LabelDependencyModule(8, graph, aggr=aggr)

    graph = random_label_graph(23, 300)
    stack = build(graph).eval()
    candidates = random_candidates(4, 9, 23)
    x = torch.randn(4, 9, 8)
    out = stack(x, candidates=candidates)
    for row, labels, places in rows_of(candidates):
        expected = with_labels(stack, build, graph, labels)(x[row, places])
        torch.testing.assert_close(out[row, places], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("backend", ["auto", "dense"])
def test_an_edge_keeps_its_phi_weight(backend):
    graph = random_label_graph(23, 300)
    weighted = LabelDependencyModule(8, graph, phi_weights=True, backend=backend).eval()
    plain = copy.deepcopy(weighted)
    plain.phi_weights = False
    size = graph.edge_phi.abs()
    means = torch.stack([size[graph.edge_type == kind].mean() for kind in (0, 1)])
    candidates = random_candidates(4, 9, 23)
    x = torch.randn(4, 9, 8)
    expected = plain(x, size / means[graph.edge_type], candidates=candidates)
    torch.testing.assert_close(weighted(x, candidates=candidates), expected, atol=1e-4, rtol=1e-4)


MODELS = {
    "head": lambda graph: GraphHead(2, graph, 8, 2, aggr="mean"),
    "model": lambda graph: RGMP(nn.Identity(), graph, 8, readout="label"),
}


@pytest.mark.parametrize("name", MODELS)
def test_whole_models_with_known_labels(name):
    graph = random_label_graph(23, 300)
    model = MODELS[name](graph).double().eval()
    candidates = random_candidates(5, 9, 23)
    x = torch.randn((5, 9, 2) if name == "head" else (5, 6)).double()
    known = torch.tensor([0, 1, torch.nan, torch.nan]).double()[torch.randint(4, (5, 9))]
    known[candidates < 0] = -1  # what stands at padding does not matter
    if name == "head":
        x[candidates < 0] = torch.nan
        model.rates.uniform_(0.1, 0.5)
    model(x, candidates=candidates)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)

    logits = model(x, known=known, candidates=candidates)
    assert (logits[candidates < 0] == -30).all()
    for row, labels, places in rows_of(candidates):
        inputs = x[row, places] if name == "head" else x[row]
        part = with_labels(model, MODELS[name], graph, labels)
        expected = part(inputs[None], known=known[None, row, places])
        torch.testing.assert_close(logits[row, places], expected[0])
    logits.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_all_labels_as_candidates_change_nothing_for_an_encoder_of_label_states():
    graph = random_label_graph(7, 30)
    model = RGMP(LabelTransformer(6, 7, 16), graph, 16, readout="label").eval()
    x = torch.randn(3, 6)
    candidates = torch.stack([torch.randperm(7) for _ in range(3)])
    expected = model(x).gather(1, candidates)
    assert relative_error(model(x, candidates=candidates), expected) < 1e-5


def test_compiling_exporting_and_torch_func():
    stack = LabelDependencyModule(16, random_label_graph(23, 300), 2, aggr="mean").eval()
    x = torch.randn(4, 9, 16)
    first, second = (random_candidates(4, 9, 23) for _ in range(2))
    expected = stack(x, candidates=second)
    compiled = torch.compile(stack, fullgraph=True, backend="aot_eager")
    compiled(x, candidates=first)
    assert relative_error(compiled(x, candidates=second), expected) < 1e-4
    exported = torch.export.export(stack, (x,), {"candidates": first}).module()
    assert relative_error(exported(x, candidates=second), expected) < 1e-4
    mapped = torch.func.vmap(lambda row, listed: stack(row[None], candidates=listed[None])[0])
    assert relative_error(mapped(x, second), expected) < 1e-4


def test_no_operation_grows_with_the_number_of_labels():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            out = operator(*args, **(kwargs or {}))
            if isinstance(out, torch.Tensor) and not operator.is_view:
                self.size = max(self.size, out.numel())
            return out

    options = {"phi_weights": True, "graph_dropout": 0.5}
    stack = LabelDependencyModule(16, random_label_graph(50_000, 100_000), **options)
    x = torch.randn(2, 5, 16, requires_grad=True)
    candidates = random_candidates(2, 5, 50_000)
    with Largest() as largest:
        stack(x, candidates=candidates).sum().backward()
    assert largest.size < 50_000


@pytest.mark.parametrize("size", [1, 5, 40, 70])
def test_the_complete_graph_is_sorted_as_any_other(size):
    slot, target, source = torch.cartesian_prod(*map(torch.arange, (3, size, size))).T
    layout = Layout(3, 1, size)
    built = build_segments(torch.stack([source, target]), slot, layout, padded=whole_tiles(size))
    made = complete_segments(layout, torch.device("cpu"))
    torch.testing.assert_close(made.tensors(), built.tensors())


@pytest.mark.parametrize(
    ("candidates", "problem"),
    [
        ([[0, 5]], "numbers of the graph's labels"),
        ([[0, -2]], "numbers of the graph's labels"),
        ([[3, 3]], "different labels"),
        ([[0.0, 1.0]], "label numbers"),
        ([0, 1], "shape"),
        ([[0, 1, 2]], "a state for each"),
    ],
)
def test_bad_candidates_are_refused(candidates, problem):
    stack = LabelDependencyModule(8, random_label_graph(5, 9))
    with pytest.raises(ValueError, match=problem):
        stack(torch.randn(1, 2, 8), candidates=torch.tensor(candidates))


def test_the_flat_readout_is_refused():
    graph = LabelGraph.from_labels([[1, 1, 0], [0, 0, 1]], top_k=1)
    with pytest.raises(ValueError, match='readout="label"'):
        RGMP(nn.Linear(2, 4), graph, 8)(torch.randn(1, 2), candidates=torch.tensor([[0, 1]]))
