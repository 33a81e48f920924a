"""Weights for each row, any activation, and a stack that ignores the order of labels."""

import pytest
import torch
from torch import nn
from torch.nn.functional import gelu

from tests.support import (
    BACKENDS,
    DEVICES,
    check_against_reference,
    check_candidates_against_reference,
    random_candidates,
    random_label_graph,
    relative_error,
    toy,
)
from torch_rgmp import RGMP, LabelDependencyModule, LabelGraph, RGMPClassifier, RGMPConv
from torch_rgmp.graph import Relation
from torch_rgmp.nn import GraphHead
from torch_rgmp.ops import fused


def edges(nodes, count, relations=2, device="cpu"):
    edge_index = torch.randint(nodes, (2, count), device=device)
    return edge_index, torch.randint(relations, (count,), device=device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("aggr", ["sum", "mean"])
@pytest.mark.parametrize(("batch", "nodes", "count"), [(1, 5, 9), (3, 9, 0), (17, 70, 300)])
def test_weights_for_each_row(two_threads, device, backend, aggr, batch, nodes, count):
    conv = RGMPConv(64, 20, aggr=aggr, backend=backend).to(device, torch.float64)
    x = torch.randn(batch, nodes, 64, device=device).double()
    weight = torch.randn(batch, count, device=device).double()
    check_against_reference(conv, x, *edges(nodes, count, device=device), weight, 1e-10)


def test_weights_for_each_row_in_the_stack_compiled_and_differentiated_twice():
    stack = LabelDependencyModule(4, random_label_graph(5, 12), 2, phi_weights=True).double().eval()
    x = torch.randn(3, 5, 4).double().requires_grad_()
    weight = torch.rand(3, 12).double().requires_grad_()
    expected = torch.stack([stack(row, scale) for row, scale in zip(x, weight, strict=True)])
    torch.testing.assert_close(stack(x, weight), expected)
    compiled = torch.compile(stack, fullgraph=True, backend="aot_eager")(x, weight)
    gradients = [torch.autograd.grad(out.sin().sum(), weight) for out in (compiled, expected)]
    torch.testing.assert_close(*gradients)
    assert torch.autograd.gradgradcheck(stack, (x, weight), fast_mode=True)


@pytest.mark.parametrize("backend", ["fused", "sparse", "dense"])
def test_weights_for_each_row_write_no_message(backend):
    conv = RGMPConv(64, 64, backend=backend)
    x = torch.randn(16, 40, 64, requires_grad=True)
    weight = torch.rand(16, 40_000, requires_grad=True)
    with torch.profiler.profile(profile_memory=True) as profile:
        conv(x, *edges(40, 40_000), weight).sum().backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert largest < weight.nbytes * 64 / 8


@pytest.mark.parametrize("shape", [(2, 12), (12, 3), (3, 12, 1), (1, 12)])
def test_weights_that_would_only_broadcast_are_refused(shape):
    stack = LabelDependencyModule(4, random_label_graph(5, 12), phi_weights=True)
    with pytest.raises(ValueError, match=r"\[12\] or \[3, 12\]"):
        stack(torch.randn(3, 5, 4), torch.rand(shape))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "activations",
    [
        [gelu, "push"],
        ["pull", "none", torch.sigmoid],  # which is not 0 where there are no neighbours
        [nn.ELU(inplace=True), "push", nn.Softmax(dim=1)],
    ],
)
@pytest.mark.parametrize("weight_shape", [None, (6000,), (3, 6000)])
def test_any_activation(device, backend, activations, weight_shape):
    conv = RGMPConv(16, 20, len(activations), activations=activations, backend=backend)
    conv.to(device, torch.float64)
    graph = edges(30, 6000, len(activations), device)
    prepared = conv.prepare(*graph, 33)
    conv.register_forward_pre_hook(lambda _, args: (args[0], prepared, None, args[3]))
    weight = weight_shape and torch.randn(weight_shape, device=device).double()
    x = torch.randn(3, 33, 16, device=device).double() / 10
    check_against_reference(conv, x, *graph, weight, 1e-10)


def test_named_activations_keep_one_call_of_the_kernels():
    assert fused.kernel_calls((1, 1, -1, -1)) == [(0, (1, 1, -1, -1))]
    assert fused.kernel_calls((gelu, gelu, -1, -1)) == [(0, (0,)), (1, (0,)), (2, (-1, -1))]


def test_a_module_as_activation_trains_and_each_layer_has_its_own():
    graph = random_label_graph(9, 40)
    stack = LabelDependencyModule(8, graph, 2, activations=[nn.PReLU(8), "push"]).double().eval()
    slopes = [conv.activations[0].weight for conv in stack.convs]
    assert slopes[0] is not slopes[1]
    assert {id(slope) for slope in slopes} <= set(map(id, stack.parameters()))
    check_candidates_against_reference(stack, graph, random_candidates(3, 5, 9), None, 1e-9)
    x = torch.randn(3, 9, 8).double()
    torch.testing.assert_close(torch.compile(stack, fullgraph=True, backend="eager")(x), stack(x))


def test_bad_activations_are_refused():
    with pytest.raises(ValueError, match=r"instance, such as GELU\(\)"):
        RGMPConv(4, 4, activations=[nn.GELU, "push"])
    with pytest.raises(ValueError, match="for each of the 2 relations"):
        RGMPConv(4, 4, activations=gelu)
    with pytest.raises(ValueError, match="same shape"):
        RGMPConv(4, 4, activations=[nn.GLU(), "push"])(torch.randn(5, 4), *edges(5, 9))


def test_a_model_file_refuses_a_function(tmp_path):
    X, y = toy(60)
    relation = Relation("alike", [("0", "1")], activation=gelu)
    fitted = RGMPClassifier(relations=[relation], max_epochs=1, verbose=False).fit(X, y)
    assert fitted.model_.head.ldm.convs[0].activations[2] is gelu
    with pytest.raises(ValueError, match=r"holds no code.*'alike'"):
        fitted.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("split", [False, True])
def test_without_directions_the_order_of_labels_does_not_matter(split):
    graph = random_label_graph(9, 40)
    order = torch.randperm(9)
    renumbered = LabelGraph(order.argsort()[graph.edge_index], graph.edge_type, num_nodes=9)
    stacks = [
        LabelDependencyModule(8, one, split_directions=split).eval() for one in (graph, renumbered)
    ]
    stacks[1].load_state_dict(dict(stacks[0].named_parameters()), strict=False)
    x = torch.randn(3, 9, 8)
    same = relative_error(stacks[1](x[:, order]), stacks[0](x)[:, order]) < 1e-4
    assert same != split
    for model in (
        RGMP(nn.Linear(2, 2), graph, 8, split_directions=split),
        GraphHead(2, graph, 8, 1, split_directions=split),
    ):
        assert model.ldm.convs[0].split_directions == split
