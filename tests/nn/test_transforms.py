"""torch's ways of differentiating and recording a module give the right result, at any size."""

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrize, prune

from tests.support import BACKENDS, relative_error, toy_graph
from torch_rgmp import RGMP, LabelDependencyModule, LaMP, RGMPConv
from torch_rgmp.nn import LabelTransformer, MLPEncoder
from torch_rgmp.nn.blocks import FeedForward
from torch_rgmp.ops import blocks


class OnGraph(nn.Module):
    def __init__(self, backend):
        super().__init__()
        self.conv, self.graph = RGMPConv(16, 16, backend=backend, aggr="mean"), toy_graph()

    def forward(self, x):
        return self.conv(
            x, self.graph.edge_index, self.graph.edge_type, x[0, 0, :1].expand(self.graph.num_edges)
        )


# Each is large enough for the kernels.
MODELS = {
    **{backend: lambda b=backend: (OnGraph(b), (3, 5, 16)) for backend in ("auto", *BACKENDS)},
    "stack": lambda: (LabelDependencyModule(16, toy_graph(), residual=True), (3, 5, 16)),
    "dense stack": lambda: (LabelDependencyModule(16, toy_graph(), backend="dense"), (3, 5, 16)),
    "paper": lambda: (RGMP(LabelTransformer(6, 5, 32, num_layers=1), toy_graph(), 32), (210, 6)),
    "lamp": lambda: (LaMP(6, 5, toy_graph(), 32, num_steps=1, heads=2), (4, 6)),
}


def reverse(f, x, v):
    return torch.autograd.grad(f(x.requires_grad_()), x, v)[0]


def dual(f, x, v):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, v))).tangent


@pytest.mark.parametrize("name", MODELS)
def test_forward_mode_and_torch_func_agree_with_backward(name):
    model, shape = MODELS[name]()
    x, v = torch.randn(2, *shape)
    u = torch.randn_like(model.eval()(x))
    back = reverse(model, x.clone(), u)
    for tangent in (func.jvp(model, (x,), (v,))[1], dual(model, x, v)):
        assert (tangent * u).sum().item() == pytest.approx((back * v).sum().item(), rel=1e-3)
    assert relative_error(func.grad(lambda x: (model(x) * u).sum())(x), back) < 1e-4


@pytest.mark.parametrize("name", [name for name in MODELS if name != "sparse"])
def test_double_backward(name):
    def penalty_gradients(model, x):
        (first,) = torch.autograd.grad(model(x).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), [x, next(model.parameters())])

    model, shape = MODELS[name]()
    x = torch.randn(shape, requires_grad=True)
    got = penalty_gradients(model.eval(), x)
    for conv in (part for part in model.modules() if isinstance(part, RGMPConv)):
        conv.backend = "dense"
    want = penalty_gradients(model.double(), x.detach().double().requires_grad_())
    assert max(map(relative_error, got, want)) < 1e-3


def test_second_derivatives_of_the_kernels_are_numerically_right():
    conv, graph = RGMPConv(3, 2).double(), toy_graph()
    inputs = torch.randn(2, 5, 3).double(), torch.rand(graph.num_edges).double()

    def layer(x, weight):
        return conv(x, graph.edge_index, graph.edge_type, weight)

    inputs = [part.requires_grad_() for part in inputs]
    assert torch.autograd.gradcheck(layer, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(layer, inputs)


def test_a_differentiable_backward_pass_drops_what_the_forward_pass_dropped():
    model, x = RGMP(MLPEncoder(6, 16), toy_graph(), 16), torch.randn(9, 6).relu().to_sparse_csr()
    loss, weight = model(x).square().sum(), model.encoder.linear.weight
    (plain,) = torch.autograd.grad(loss, weight, retain_graph=True)
    assert relative_error(torch.autograd.grad(loss, weight, create_graph=True)[0], plain) < 1e-4


@pytest.mark.parametrize("name", ["auto", "stack", "paper", "lamp"])
def test_per_sample_gradients_and_jacobians(name):
    model, shape = MODELS[name]()
    x = torch.randn(3, *shape[1:])
    name, weight = next(iter(model.eval().named_parameters()))

    def loss(weight, row):
        return func.functional_call(model, {name: weight}, row[None]).sin().sum()

    got = func.vmap(func.grad(loss), (None, 0))(weight.detach(), x)
    want = torch.stack([torch.autograd.grad(loss(weight, row), weight)[0] for row in x])
    assert relative_error(got, want) < 1e-4
    jacobian = torch.autograd.functional.jacobian(model, x[:1], vectorize=True)
    assert relative_error(func.jacfwd(model)(x[:1]), jacobian) < 1e-4


@pytest.mark.parametrize("backend", ["dense", "auto"])
def test_the_back_end_rules_the_kernels_around_the_layer(backend, monkeypatch):
    used, find = [], blocks._cpu
    monkeypatch.setattr(blocks, "_cpu", lambda name: used.append(name) or find(name))
    RGMP(LabelTransformer(6, 5, 64), toy_graph(), backend=backend)(torch.randn(120, 6))
    assert set(used) == ({"attention", "drop_norm", "linear"} if backend == "auto" else set())


class Halved(nn.Module):
    def forward(self, weight):
        return weight / 2


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.up.register_forward_hook(lambda module, args, out: out * 2),
        lambda net: net.up.register_forward_pre_hook(lambda module, args: args[0] * 2),
        lambda net: prune.l1_unstructured(net.up, "weight", 0.5).weight_orig.data.mul_(3),
        lambda net: parametrize.register_parametrization(net.up, "weight", Halved()),
        lambda net: setattr(net, "up", nn.Sequential(net.up, nn.Tanh())),
        lambda net: setattr(net.up, "forward", lambda x: x.repeat(1, 2)),
        lambda net: setattr(net.up, "bias", None),
    ],
)
def test_a_linear_layers_hooks_and_wrappers_act_at_every_size(change):
    net, x = FeedForward(64, 0.0), torch.randn(600, 64)
    before = net(x)
    change(net)
    after = net(x)
    assert relative_error(after, before) > 0.01
    assert relative_error(after[:8], net(x[:8])) < 1e-5


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("backend", ["auto", *BACKENDS])
def test_a_trace_follows_a_new_graph(backend):
    def inputs(nodes, edges):
        return torch.randn(nodes, 4), torch.randint(nodes, (2, edges)), torch.randint(2, (edges,))

    conv = RGMPConv(4, 6, backend=backend, aggr="mean")
    traced = torch.jit.trace(conv, inputs(5, 12))
    for other in (inputs(5, 12), inputs(9, 30)):
        torch.testing.assert_close(traced(*other), conv(*other))
    with pytest.raises(RuntimeError, match="out of range"):
        traced(*other[:2], other[2] + 1)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("how", ["trace", "make_fx", "export"])
def test_recorded_models_compute_and_do_not_replay(how):
    stack = LabelDependencyModule(16, toy_graph()).eval()
    words = LaMP(6, 5, "fc", 16, heads=1, words=True).eval()
    for model, first, second in [
        (stack, *torch.randn(2, 3, 5, 16)),
        (words, torch.eye(3, 6), torch.ones(3, 6)),
    ]:
        if how == "export":
            recorded = torch.export.export(model, (first,)).module()
        else:
            recorded = torch.jit.trace(model, first) if how == "trace" else make_fx(model)(first)
        assert relative_error(recorded(second), model(second)) < 1e-5


def test_a_bare_layer_exports_with_its_graph_as_an_input():
    conv, x, graph = RGMPConv(4, 6), torch.randn(5, 4), toy_graph()
    program = torch.export.export(conv, (x, graph.edge_index, graph.edge_type))
    assert "torch_rgmp" not in str([node.target for node in program.graph.nodes])
    other = x, graph.edge_index, 1 - graph.edge_type
    torch.testing.assert_close(program.module()(*other), conv(*other))
