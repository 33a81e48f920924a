import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import check_against_reference
from torch_rgmp import LabelGraph, RGMPConv
from torch_rgmp.nn import LabelDependencyModule


def crowded_graph(nodes=70, edges=9000):
    """Labels differ in how often they are heard, and some edges are repeated or are loops."""
    sources = (torch.rand(edges) ** 2 * nodes).long()
    return torch.stack([sources, torch.randint(nodes, (edges,))]), torch.randint(2, (edges,))


def prepared_layer(conv, edge_index, edge_type, nodes):
    """`conv`, made to use the prepared graph in place of the one that it is called with."""
    prepared = conv.prepare(edge_index, edge_type, nodes)
    conv.register_forward_pre_hook(lambda _, args: (args[0], prepared, None, args[3]))
    return prepared


@settings(max_examples=15)
@given(
    nodes=st.integers(30, 90),
    batch=st.sampled_from([1, 2, 16]),
    widths=st.tuples(*[st.sampled_from([16, 64, 83])] * 2),
    weighted=st.booleans(),
    split=st.booleans(),
)
def test_agrees_with_the_reference(nodes, batch, widths, weighted, split):
    torch.manual_seed(nodes)
    graph = crowded_graph(nodes)
    conv = RGMPConv(*widths, split_directions=split).double()
    prepared = prepared_layer(conv, *graph, nodes)
    assert prepared.shared_parent.any()
    x = torch.randn(batch, nodes, widths[0]).double()
    weight = torch.randn(9000).double() if weighted else None
    check_against_reference(conv, x, *graph, weight, 1e-12)


def test_equal_neighbourhoods_on_two_threads(two_threads):
    edges = torch.cartesian_prod(torch.arange(40), torch.arange(40, 100)).T
    graph = edges, torch.zeros_like(edges[0])
    conv = RGMPConv(32, 32, num_relations=1).double()
    prepared = prepared_layer(conv, *graph, 100)
    assert prepared.shared_ptr[0, -1, -1] == 40  # the edges of one neighbourhood serve all
    check_against_reference(conv, torch.randn(16, 100, 32).double(), *graph, None, 1e-12)


def test_infinity_reaches_neighbours_and_no_others():
    graph = crowded_graph()
    conv = RGMPConv(16, 16, activations=["none", "none"])
    x = torch.randn(70, 16)
    x[69] = torch.inf
    out = conv(x, conv.prepare(*graph, 70))
    source, target = graph[0]
    reached = {69, *target[source == 69].tolist()}
    assert len(reached) < 70
    assert set((~out.isfinite()).any(1).nonzero().flatten().tolist()) == reached


@pytest.mark.parametrize(
    ("options", "shares"), [({}, True), ({"aggr": "mean"}, False), ({"phi_weights": True}, False)]
)
def test_a_stack_looks_for_them_only_if_it_can_use_them(options, shares):
    graph = LabelGraph.from_labels(torch.rand(200, 120) < 0.3, (40, 60))
    stack = LabelDependencyModule(16, graph, **options).eval()
    assert bool(stack.edges.on(torch.device("cpu")).segments.shared_parent.any()) == shares
    plain = LabelDependencyModule(16, graph, backend="dense", **options).eval()
    plain.load_state_dict(stack.state_dict())
    x = torch.randn(4, 120, 16).double()
    torch.testing.assert_close(stack.double()(x), plain.double()(x))
