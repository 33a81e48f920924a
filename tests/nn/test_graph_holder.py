"""Nothing that is done to a module's weights may change its graph in silence."""

import copy
import io
import operator

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from tests.support import random_label_graph, relative_error
from torch_rgmp import RGMP, LabelDependencyModule, LaMP
from torch_rgmp.nn import GraphHead, MLPEncoder

MODELS = {
    "stack": lambda graph: (LabelDependencyModule(16, graph, phi_weights=True), (3, 60, 16)),
    "model": lambda graph: (RGMP(MLPEncoder(6, 8), graph, 16), (3, 6)),
    "head": lambda graph: (GraphHead(2, graph, 16, 2), (3, 60, 2)),
    "lamp": lambda graph: (LaMP(6, 60, graph, 16), (3, 6)),
}


@pytest.fixture(params=MODELS)
def model_and_input(request):
    model, shape = MODELS[request.param](random_label_graph(60, 400))
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    return model.eval(), torch.randn(shape)


@pytest.mark.parametrize("average", [None, get_ema_multi_avg_fn(0.9)], ids=["mean", "ema"])
def test_averaging_with_buffers(model_and_input, average):
    model, x = model_and_input
    averaged = AveragedModel(model, multi_avg_fn=average, use_buffers=True)
    for _ in range(20):
        averaged.update_parameters(model)
    assert relative_error(averaged(x), model(x)) < 1e-4


def test_averaging_a_state_dict_in_place(model_and_input):
    model, x = model_and_input
    averaged = copy.deepcopy(model)
    for _ in range(20):
        for old, new in zip(
            averaged.state_dict().values(), model.state_dict().values(), strict=True
        ):
            old.copy_(0.999 * old + 0.001 * new)
    assert relative_error(averaged(x), model(x)) < 1e-3


def pickled(model):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize(
    "change",
    [
        pickled,
        lambda model: model.type(torch.float16).type(torch.float32),
        lambda model: model.bfloat16().float(),
        lambda model: model.to_empty(device="cpu"),
        lambda model: model.to("meta").to_empty(device="cpu"),
        lambda model: model.share_memory(),
    ],
)
def test_casting_copying_and_moving(model_and_input, change):
    model, x = model_and_input
    changed = change(copy.deepcopy(model))
    weights = dict(model.named_parameters()) | dict(model.named_buffers())
    changed.load_state_dict(weights, strict=False)
    assert changed(x).equal(model(x))
    torch.testing.assert_close(changed.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_functional_call_with_the_state_dict(model_and_input):
    model, x = model_and_input
    assert torch.func.functional_call(model, model.state_dict(), x).equal(model(x))


@pytest.mark.parametrize(
    "edit",
    [
        lambda tensor: tensor.zero_(),
        lambda tensor: tensor.data.zero_(),
        lambda tensor: tensor.detach()[:2].zero_(),
        lambda tensor: operator.setitem(tensor, 0, 0),
        lambda tensor: operator.imul(tensor, tensor),
        lambda tensor: torch.mul(tensor, tensor, out=tensor),
        lambda tensor: setattr(tensor, "data", torch.zeros_like(tensor)),
        lambda tensor: tensor.numpy().fill(0),
        torch.inference_mode()(lambda tensor: tensor.zero_()),
    ],
)
def test_an_edit_in_place_is_refused(edit):
    graph = random_label_graph(5, 12)
    stack = LabelDependencyModule(8, graph)
    for name in ("edge_index", "edge_type", "edge_phi"):
        with pytest.raises((RuntimeError, ValueError), match=r"in place|read-only"):
            edit(getattr(stack.graph, name))
        assert stack.state_dict()[f"edges.{name}"].equal(graph[name])
    with pytest.raises((RuntimeError, ValueError), match=r"in place|read-only"):
        edit(LaMP(3, 5, graph, 8).allowed)


def test_the_graph_reads_as_any_tensor():
    graph = random_label_graph(5, 12)
    stack = LabelDependencyModule(8, graph)
    source, target = stack.graph.edge_index
    x = torch.randn(2, 5, 8, requires_grad=True)
    gate = (x[:, source] * x[:, target]).sum(-1)
    assert type(gate) is torch.Tensor
    stack(x, gate).square().sum().backward()
    assert type(pickled(source)) is type(copy.deepcopy(source)) is torch.Tensor
    assert source.tolist() == source.numpy().tolist() == graph.edge_index[0].tolist()
    edges = stack.graph.edge_index, stack.graph.edge_type
    conv = stack.convs[0]
    assert conv(x, *edges, rel=stack.rel).equal(conv(x, *map(torch.clone, edges), rel=stack.rel))


def test_an_assignment_counts_at_once_even_in_compiled_code():
    graph = random_label_graph(5, 12)
    stack = LabelDependencyModule(8, graph).eval()
    compiled = torch.compile(stack, backend="eager")
    x = torch.randn(2, 5, 8)
    before = compiled(x)
    stack.graph.edge_type = 1 - stack.graph.edge_type
    graph.edge_type = 1 - graph.edge_type
    built_so = LabelDependencyModule(8, graph).eval()
    built_so.load_state_dict(dict(stack.named_parameters()), strict=False)
    assert relative_error(before, built_so(x)) > 0.01
    assert relative_error(stack(x), built_so(x)) == 0
    assert relative_error(compiled(x), built_so(x)) < 1e-5
    with pytest.raises(ValueError, match="2 relations"):
        stack.graph.edge_type = stack.graph.edge_type + 2
    assert stack(x).equal(built_so(x))


def test_an_assignment_gives_an_edgeless_lamp_its_edges():
    edgeless = LaMP(3, 4, "el", 8).eval()
    connected = LaMP(3, 4, "fc", 8).eval()
    connected.load_state_dict(dict(edgeless.named_parameters()))
    edgeless.allowed = torch.ones(4, 4, dtype=torch.bool)
    x = torch.randn(2, 3)
    torch.testing.assert_close(edgeless(x), connected(x))


def test_a_missing_graph_is_reported():
    stack = LabelDependencyModule(8, random_label_graph(5, 12))
    with pytest.raises(RuntimeError, match=r"Missing.*edges\.edge_index"):
        stack.load_state_dict(dict(stack.named_parameters()))


@pytest.mark.parametrize("code", [-1, 2, 0.5, torch.inf])
def test_known_labels_have_no_other_code(code):
    graph = random_label_graph(3, 6)
    known = torch.tensor([[1, 0, code]])
    for model, x in [
        (RGMP(nn.Linear(6, 4), graph, 8), torch.randn(1, 6)),
        (LaMP(6, 3, graph, 8), torch.randn(1, 6)),
        (GraphHead(2, graph, 8, 1), torch.randn(1, 3, 2)),
    ]:
        with pytest.raises(ValueError, match="NaN"):
            model(x, known=known)
    with pytest.raises(RuntimeError, match="NaN"):
        torch.compile(model, fullgraph=True, backend="aot_eager")(x, known=known)


def test_a_nearly_certain_label_in_half_precision():
    head = GraphHead(2, random_label_graph(3, 6), 8, 1)
    head.rates[0] = 0.9995
    assert head.bfloat16()(torch.randn(1, 3, 2).bfloat16()).isfinite().all()
