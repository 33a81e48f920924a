"""What PyG's users expect of a layer."""

import copy

import pytest
import torch
from torch import nn
from torch_geometric.nn import RGCNConv, aggr, to_hetero
from torch_geometric.nn.dense import Linear
from torch_geometric.nn.inits import reset
from torch_geometric.utils import k_hop_subgraph, scatter, softmax

from tests.support import BACKENDS, check_against_reference, toy_graph
from torch_rgmp import RGMP, LabelDependencyModule, LaMP, RGMPConv
from torch_rgmp.nn import GraphHead, LabelQueries, LabelTransformer, MLPEncoder

every_backend = pytest.mark.parametrize("backend", ["auto", *BACKENDS])
close = torch.testing.assert_close


def graph(nodes=9, edges=40):
    return torch.randint(nodes, (2, edges)), torch.randint(2, (edges,))


def by_hand(conv, x, edges, kinds, reduce):
    """The layer, where `reduce(x_j, x_i, target)` gives a slot's neighbourhoods."""
    (source, target), out = edges, x @ conv.root
    for relation, sign in enumerate((1, -1)):
        for direction, side in enumerate((target > source, target < source)):
            chosen = side & (kinds == relation)
            found = reduce(x[..., source[chosen], :], x[..., target[chosen], :], target[chosen])
            out = out + sign * (sign * (found * conv.rel[relation]) @ conv.weight[direction]).relu()
    return out


def summed(messages, target, how="sum"):
    return scatter(messages, target, dim=-2, dim_size=9, reduce=how)


class Difference(RGMPConv):
    def message(self, x_i, x_j):
        return (x_j - x_i).tanh()


class Attending(RGMPConv):
    def message(self, x_i, x_j, index, size_i):
        return x_j * softmax((x_i * x_j).sum(-1, keepdim=True), index, num_nodes=size_i, dim=-2)


class Least(RGMPConv):
    def aggregate(self, inputs, index, dim_size):
        return scatter(inputs, index, dim=-2, dim_size=dim_size, reduce="min")


class Doubled(RGMPConv):
    def aggregate(self, inputs, index, ptr=None, dim_size=None):
        return 2 * super().aggregate(inputs, index, ptr, dim_size)


class Updated(RGMPConv):
    def update(self, inputs, x):
        return inputs + x


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Difference, {}),
        (Difference, {"aggr": "mean"}),
        *[(k, {}) for k in (Attending, Least, Doubled, Updated)],
    ],
)
def test_overrides_take_effect(kind, options, flow):
    conv, x, (edges, kinds) = kind(4, 6, flow=flow, **options), torch.randn(3, 9, 4), graph()
    reduce = {
        Difference: lambda j, i, t: summed((j - i).tanh(), t, conv.aggr),
        Attending: lambda j, i, t: summed(j * softmax((i * j).sum(-1, True), t, None, 9, -2), t),
        Least: lambda j, i, t: summed(j, t, "min"),
        Doubled: lambda j, i, t: 2 * summed(j, t),
        Updated: lambda j, i, t: summed(j, t) + x,
    }[kind]
    given = edges if flow == "source_to_target" else edges.flip(0)
    close(conv(x, given, kinds), by_hand(conv, x, edges, kinds, reduce))
    for conv.backend in ("fused", "dense", "sparse"):
        with pytest.raises(ValueError, match="forms no messages for the overridden"):
            conv(x, given, kinds)


def test_weights_that_an_override_would_drop_are_refused():
    with pytest.raises(ValueError, match="takes no `edge_weight`"):
        Difference(4, 6)(torch.randn(9, 4), *graph(), torch.rand(40))


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize(
    ("given", "how"),
    [
        ("add", "sum"),
        ("max", "max"),
        (aggr.MinAggregation(), "min"),
        (aggr.MeanAggregation(), "mean"),
    ],
)
def test_aggregations(given, how, batch):
    conv, x, edges = RGMPConv(4, 6, aggr=given), torch.randn(*batch, 9, 4), graph()
    close(conv(x, *edges), by_hand(conv, x, *edges, lambda j, i, t: summed(j, t, how)))
    conv.backend = "fused"
    if how in ("sum", "mean"):
        close(conv(x, *edges), by_hand(conv, x, *edges, lambda j, i, t: summed(j, t, how)))
    else:
        with pytest.raises(ValueError, match="forms no messages for aggr"):
            conv(x, *edges)


def test_aggregations_with_parameters_train():
    for module in (aggr.SoftmaxAggregation(learn=True), aggr.LSTMAggregation(4, 4)):
        conv = RGMPConv(4, 6, aggr=module)
        conv(torch.randn(2, 9, 4), *graph()).sum().backward()
        assert all(p.grad.any() for p in conv.parameters())
    with pytest.raises(ValueError, match="must keep the states' 4 channels"):
        RGMPConv(4, 6, aggr=aggr.MultiAggregation(["min", "max"]))(torch.randn(9, 4), *graph())


@every_backend
def test_a_sampled_subgraph_gives_the_whole_graphs_output(backend):
    conv, x, (edges, kinds) = RGMPConv(4, 6, backend=backend), torch.randn(30, 4), graph(30, 90)
    nodes, local, seed, kept = k_hop_subgraph(7, 1, edges, relabel_nodes=True, num_nodes=30)
    order = torch.arange(len(nodes)).flip(0)
    n_id, local, seed = nodes[order], order[local], order[seed]
    whole = conv(x, edges, kinds)[[7]]
    assert not conv(x[n_id], local, kinds[kept])[seed].allclose(whole, atol=0.01)
    close(conv(x[n_id], local, kinds[kept], n_id=n_id)[seed], whole)
    close(conv(x[n_id], conv.prepare(local, kinds[kept], len(n_id), n_id=n_id))[seed], whole)
    first = edges[1] < 10  # a sampler's bipartite form, whose targets are the first sources
    found = conv((x, x[:10]), edges[:, first], kinds[first], n_id=torch.arange(30))
    close(found, conv(x, edges, kinds)[:10])


@every_backend
def test_without_directions_the_order_of_nodes_does_not_matter(backend):
    conv = RGMPConv(4, 6, backend=backend, split_directions=False, composition="sub").double()
    x, (edges, kinds), order = torch.randn(9, 4).double(), graph(), torch.randperm(9)
    close(conv(x[order], order.argsort()[edges], kinds), conv(x, edges, kinds)[order])
    check_against_reference(conv, x, edges, kinds, torch.randn(40).double(), 1e-12)


@every_backend
@pytest.mark.parametrize("sizes", [(9, 4), (4, 9)])
@pytest.mark.parametrize("root_weight", [False, True])
def test_between_two_sets_it_is_rgcn_with_tied_weights(backend, sizes, root_weight):
    shared = {"aggr": "mean", "root_weight": root_weight, "bias": False}
    options = {"activations": ["none"] * 2, "split_directions": False, "backend": backend, **shared}
    conv, theirs = RGMPConv((16, 5), 8, **options), RGCNConv((16, 5), 8, 2, **shared)
    theirs.weight.data, theirs.root = conv.rel[:, :, None] * conv.weight, conv.root
    x = torch.randn(sizes[0], 16), torch.randn(sizes[1], 5)
    edges, kinds = torch.stack([torch.randint(size, (30,)) for size in sizes]), graph(9, 30)[1]
    close(conv(x, edges, kinds), theirs(x, edges, kinds))
    assert repr(conv) == "RGMPConv((16, 5), 8, num_relations=2)"
    adj_t = torch.sparse_coo_tensor(edges.flip(0), kinds, sizes[::-1], check_invariants=True)
    close(conv(x, adj_t), theirs(x, edges, kinds))
    against = RGMPConv((5, 16), 8, flow="target_to_source", **options)
    against.load_state_dict(conv.state_dict())
    close(against(x[::-1], edges.flip(0), kinds), theirs(x, edges, kinds))
    with pytest.raises(ValueError, match="but there are 4"):
        conv(x, torch.tensor([[5], [5]]), kinds[:1])


def test_two_sets_need_directions_off_or_numbers():
    with pytest.raises(ValueError, match="split_directions=False, or pass n_id"):
        RGMPConv(4, 6)((torch.randn(9, 4), torch.randn(9, 4)), *graph())
    with pytest.raises(ValueError, match="n_id must hold one integer for each of the 9"):
        RGMPConv(4, 6)(torch.randn(9, 4), *graph(), n_id=torch.arange(8))
    with pytest.raises(ValueError, match="prepared for"):
        RGMPConv(4, 6)(torch.randn(8, 4), RGMPConv(4, 6).prepare(*graph(), 9))


@every_backend
def test_one_relation_needs_no_types_and_reads_a_matrix_as_weights(backend):
    conv, x, (edges, kinds) = RGMPConv(4, 6, 1, backend=backend), torch.randn(9, 4), graph()
    close(conv(x, edges), conv(x, edges, kinds * 0))
    weight = torch.rand(40)
    adj_t = torch.sparse_coo_tensor(edges.flip(0), weight, (9, 9), check_invariants=True)
    close(conv(x, adj_t), conv(x, edges, edge_weight=weight))


def test_to_hetero():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = RGMPConv(-1, 8, 1, split_directions=False)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    x = {"doc": torch.randn(9, 3), "tag": torch.randn(4, 5)}
    pairs = torch.stack([torch.randint(9, (20,)), torch.randint(4, (20,))])
    edges = {("doc", "has", "tag"): pairs, ("tag", "of", "doc"): pairs.flip(0)}
    model = to_hetero(Model(), (list(x), list(edges)))
    close(model(x, edges)["tag"], model.conv["doc__has__tag"]((x["doc"], x["tag"]), pairs))
    assert model.conv["tag__of__doc"].in_channels == (5, 3)


def test_lazy_layer():
    conv, x, edges = RGMPConv(-1, 6, bias=True), torch.randn(9, 4), graph()
    assert repr(conv) == "RGMPConv(-1, 6, num_relations=2)"
    blank, early = copy.deepcopy(conv), list(conv.parameters())
    blank.load_state_dict(conv.state_dict())
    conv.reset_parameters()
    out = conv(x, *edges)
    assert conv.in_channels == 4
    assert list(map(id, early)) == list(map(id, conv.parameters()))
    blank.load_state_dict(conv.state_dict())
    assert blank(x, *edges).equal(out)
    with pytest.raises(ValueError, match=r"x must have shape \[L, 4\]"):
        conv(torch.randn(9, 5), *edges)


@pytest.mark.parametrize("encoder", [None, lambda: nn.LazyLinear(7), lambda: Linear(-1, 7)])
def test_a_lazy_model_first_called_in_inference_mode_can_train(encoder):
    model = RGMPConv(-1, 6) if encoder is None else RGMP(encoder(), toy_graph(), 16)
    args = (torch.randn(9, 4), *(graph() if encoder is None else ()))
    with torch.inference_mode():
        model(*args)
    optimizer, before = torch.optim.SGD(model.parameters(), 0.1), model.eval()(*args)
    before.square().sum().backward()
    optimizer.step()
    assert not model(*args).allclose(before)


@pytest.mark.parametrize(
    "build",
    [
        lambda: RGMPConv(4, 4, bias=True, aggr=aggr.SoftmaxAggregation(learn=True)),
        lambda: LabelDependencyModule(8, toy_graph()),
        lambda: RGMP(LabelTransformer(6, 5, 16), toy_graph(), 16),
        lambda: RGMP(MLPEncoder(6, 9), toy_graph(), 16, readout="label"),
        lambda: RGMP(
            nn.Sequential(nn.Unflatten(1, (2, 3)), LabelQueries(3, 5, 16)), toy_graph(), 16
        ),
        lambda: LaMP(6, 5, "fc", 16),
        lambda: GraphHead(2, toy_graph(), 8, 2),
    ],
)
def test_reset_leaves_nothing_trained(build):
    model, fresh = build(), build()
    for own in (model, fresh) if isinstance(model, RGMP) else ():
        own(torch.randn(2, 6))
    for parameter in model.parameters():
        parameter.data.fill_(7)
    reset(nn.Sequential(model))
    for (name, got), want in zip(model.named_parameters(), fresh.parameters(), strict=True):
        assert not (got == 7).any(), name
        assert got.norm().item() == pytest.approx(want.norm().item(), rel=0.9), name
