import copy
import pickle

import pytest
import torch
from torch import nn

from tests.support import BACKENDS, DEVICES, relative_error, toy, toy_graph
from torch_rgmp import RGMP, LabelDependencyModule, LabelGraph, LaMP
from torch_rgmp.nn import LabelQueries, LabelTransformer, MLPEncoder, asymmetric_loss
from torch_rgmp.nn.losses import binary_cross_entropy
from torch_rgmp.ops.reference import reference

NAN = torch.nan


@pytest.mark.parametrize("residual", [False, True])
def test_stack_is_the_layer_then_layer_norm(residual):
    graph, x = toy_graph(), torch.randn(3, 5, 16)
    ldm = LabelDependencyModule(16, graph, 2, residual=residual).eval()
    expected = x
    for conv, rel in zip(ldm.convs, [ldm.rel, ldm.rel_maps[0](ldm.rel)], strict=True):
        update = reference(expected, graph.edge_index, graph.edge_type, conv.weight, conv.root, rel)
        expected = nn.functional.layer_norm(update + residual * expected, (16,))
    torch.testing.assert_close(ldm(x), expected)


def test_phi_weights_are_relative_to_their_relation():
    edges, kinds = torch.tensor([[0, 1, 2, 0], [1, 2, 0, 2]]), torch.tensor([0, 0, 1, 1])
    graph = LabelGraph(edges, kinds, torch.tensor([0.1, 0.3, -0.5, -0.5]), num_nodes=3)
    ldm, x = LabelDependencyModule(4, graph, phi_weights=True).eval(), torch.randn(2, 3, 4)
    weighted, ldm.phi_weights = ldm(x), False
    torch.testing.assert_close(weighted, ldm(x, torch.tensor([0.5, 1.5, 1, 1])))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_stack_compiles_whole(device, backend):
    torch.compiler.reset()
    ldm = LabelDependencyModule(16, toy_graph(), 2, dropout=0, aggr="mean", backend=backend)
    ldm, x = ldm.to(device), torch.randn(3, 5, 16, device=device, requires_grad=True)
    compiler = "inductor" if backend == "fused" else "aot_eager"
    got, want = torch.compile(ldm, fullgraph=True, backend=compiler)(x), ldm(x)
    assert relative_error(got, want) < 1e-5
    upstream = torch.randn_like(got)
    grads = [torch.autograd.grad(out, [x, ldm.rel], upstream) for out in (got, want)]
    assert max(map(relative_error, *grads)) < 1e-5


def test_state_dict_carries_the_graph():
    ldm, x = LabelDependencyModule(8, toy_graph()).eval(), torch.randn(2, 5, 8)
    other = LabelDependencyModule(8, LabelGraph.from_labels(toy()[1], top_k=1)).eval()
    other.load_state_dict(ldm.state_dict())
    assert not any("sorted" in name for name in ldm.state_dict())
    for same in (other, copy.deepcopy(ldm), pickle.loads(pickle.dumps(ldm))):
        assert same(x).equal(ldm(x))
    assert relative_error(other.double()(x.double()), ldm(x)) < 1e-5


def test_stack_refuses_another_number_of_labels():
    with pytest.raises(ValueError, match="the graph has 5 labels"):
        LabelDependencyModule(8, toy_graph())(torch.randn(2, 6, 8))


ENCODERS = {
    "transformer": lambda: LabelTransformer(6, 5, 16),
    "mlp": lambda: MLPEncoder(6, 10),
    "vector": lambda: nn.Linear(6, 7),
    "states": lambda: nn.Sequential(nn.Linear(6, 80), nn.Unflatten(1, (5, 16))),
    "queries": lambda: nn.Sequential(nn.Unflatten(1, (2, 3)), LabelQueries(3, 5, 16)),
}


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("readout", ["flat", "label"])
def test_any_encoder_trains_every_parameter(encoder, readout):
    model = RGMP(ENCODERS[encoder](), toy_graph(), 16, readout=readout)
    early, x = list(model.parameters()), torch.randn(4, 6)
    model(x).square().sum().backward()
    assert list(map(id, early)) == list(map(id, model.parameters()))
    assert all(p.grad is not None for p in early if p.requires_grad)
    fresh = RGMP(ENCODERS[encoder](), toy_graph(), 16, readout=readout).eval()
    fresh.load_state_dict(model.state_dict())
    assert fresh(x).equal(model.eval()(x))


def test_wrong_encoder_shape_is_named():
    model = RGMP(nn.Unflatten(1, (2, 3)), toy_graph(), 16)
    with pytest.raises(ValueError, match=r"must return \[B, 5, 16\].*got \[4, 2, 3\]"):
        model(torch.randn(4, 6))


def test_transformer_is_torchs_own_and_takes_sparse_input():
    ours, x = LabelTransformer(6, 5, 64, num_layers=1).eval(), torch.randn(3, 6).relu()
    stock = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).eval()
    block = ours.blocks[0]
    stock.self_attn.in_proj_weight, stock.self_attn.in_proj_bias = block.qkv.weight, block.qkv.bias
    stock.self_attn.out_proj = block.out
    stock.linear1, stock.linear2 = block.feed_forward.up, block.feed_forward.down
    expected = stock((x @ ours.project.weight).relu().view(3, 5, 64))
    torch.testing.assert_close(ours(x), expected)
    torch.testing.assert_close(ours(x.to_sparse_csr()), expected)


def test_known_labels_come_back_as_given():
    known = torch.tensor([[1, 0, NAN, NAN, NAN]])
    for model in (RGMP(nn.Linear(6, 7), toy_graph(), 16), LaMP(6, 5, "fc", 16)):
        proba = model(torch.randn(1, 6), known=known).sigmoid()
        torch.testing.assert_close(proba[0, :2], known[0, :2])
        with pytest.raises(ValueError, match="known must have shape"):
            model(torch.randn(2, 6), known=known)


def test_a_readout_too_large_is_refused_before_allocating():
    empty = torch.zeros(2, 0, dtype=torch.long)
    with pytest.raises(ValueError, match=r'GiB.*readout="label"'):
        RGMP(nn.Identity(), LabelGraph(empty, empty[0], num_nodes=100_000))


@pytest.mark.parametrize("words", [False, True])
@pytest.mark.parametrize("edges", ["el", "fc", "graph"])
def test_lamp_attends_only_where_it_may(words, edges):
    graph = LabelGraph(torch.tensor([[0], [1]]), torch.tensor([0]), num_nodes=3)
    model = LaMP(8, 3, graph if edges == "graph" else edges, 32, heads=2, words=words).eval()
    x = torch.tensor([[0.0] * 8, [0, 1, 0, 0, 2, 0, 0, 0]])
    trace = model.trace(x)
    allowed = torch.ones(3, 3) if edges == "fc" else torch.eye(3)
    allowed[1, 0] = edges != "el"
    assert ((trace.label_attention > 0) == allowed.bool()).all()
    assert trace.logits.shape == (4, 2, 3)
    assert trace.logits[-1].equal(model(x))
    torch.testing.assert_close(model(x[:1]), model(x)[:1])  # padding changes nothing
    assert trace.tokens.tolist() == ([[-1, -1, -1], [-1, 4, 1]] if words else [[-1], [-1]])
    assert (trace.feature_attention[:, 0, ..., 1:] == 0).all()


def test_ordered_lamp_learns_what_only_the_order_tells():
    torch.manual_seed(0)
    x = torch.tensor([[0, 1, -1], [1, 0, -1], [1, 1, 0], [0, 1, 1]])
    y = (x[:, :1] == 0).float()
    model = LaMP(2, 1, "el", 16, num_steps=1, encoder_layers=0, dropout=0, ordered=True)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        binary_cross_entropy(model(x), y).sum().backward()
        optimizer.step()
    torch.testing.assert_close(model(x).sigmoid(), y, atol=0.05, rtol=0)
    model.reset_parameters()
    torch.testing.assert_close(model(x[:1]), model(x[1:2]))


@pytest.mark.parametrize("max_tokens", [1, 3, 4])
def test_ordered_lamp_reads_the_first_words_and_no_padding(max_tokens):
    model = LaMP(3, 2, "fc", 16, max_tokens=max_tokens, word_dropout=0.5, ordered=True).eval()
    nn.init.normal_(model.places)
    x = torch.tensor([[2, 0, 2, 2, 1], [1, -1, -1, -1, -1], [-1] * 5])
    assert model.trace(x).tokens[:, 1:].equal(x[:, :max_tokens])
    alone = [model(x[:1, :max_tokens]), model(x[1:2, :1]), model(x[2:].int())]
    torch.testing.assert_close(model(x), torch.cat(alone))
    exported = torch.export.export(model, (x[[1, 1, 2]],)).module()
    torch.testing.assert_close(exported(x), model(x))
    kept = model.train().trace(x[:1].expand(400, -1)).tokens[:, 1:] >= 0
    assert kept.float().mean() == pytest.approx(0.5, abs=0.1)
    with pytest.raises(ValueError, match="word numbers as integers"):
        model(x.float())
    with pytest.raises(IndexError):
        model.eval()(x + 1)


def test_asymmetric_loss():
    logits, target = torch.tensor([0.0, 0.0, -9.0, 99.0], requires_grad=True), torch.eye(4)[0]
    loss = asymmetric_loss(logits, target)
    assert loss[:3].tolist() == pytest.approx([0.693147, 0.45**4 * 0.597837, 0], abs=1e-6)
    assert torch.autograd.grad(loss.sum(), logits)[0].isfinite().all()
    plain = asymmetric_loss(logits[:3], target[:3], gamma_neg=0, margin=0)
    torch.testing.assert_close(plain, binary_cross_entropy(logits[:3], target[:3]))
