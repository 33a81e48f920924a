"""Generated data and comparisons that several test files share."""

import copy
import os
import string
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse

from torch_rgmp import LabelGraph
from torch_rgmp.ops.reference import reference

ROOT = Path(__file__).resolve().parent.parent
BACKENDS = ["scatter", "sparse", "dense", "fused"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def make_encoder(folder, seed, known=()):
    """A tiny untrained BERT, which spells out all but the `known` words."""
    transformers = pytest.importorskip("transformers")
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *known, *letters]
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(words))
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(
        vocab_size=len(words), hidden_size=32, max_position_embeddings=32, **sizes
    )
    torch.manual_seed(seed)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


def toy(rows=200, seed=0):
    """Label 1 nearly copies label 0, label 2 is its opposite, and 3 and 4 go their own way."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 6)).astype(np.float32)
    noise = rng.normal(size=(rows, 3))
    first = X[:, 0] + 0.8 * noise[:, 0]
    y = [first > 0, first + 0.2 * noise[:, 1] > 0, first <= 0, X[:, 1] > 0.5, X[:, 2] + X[:, 3] > 0]
    return X, np.stack(y, axis=1).astype(np.float32)


def catalogue(rows, labels, seed=0):
    """Titles and sparse subjects. A title names some even subjects, by one of each one's words.

    Nothing in a title tells which of the two odd subjects beside an even one goes with it, except
    that both of its even subjects share that choice.
    """
    rng = np.random.default_rng(seed)
    even = 4 * rng.integers(labels // 4, size=(rows, 2))
    odd = even + 1 + 2 * rng.integers(2, size=(rows, 1))
    cells = (np.arange(rows).repeat(4), np.hstack([even, odd]).ravel())
    y = sparse.csr_array((np.ones(4 * rows, np.float32), cells), (rows, labels)).sign()
    titles = []
    for subjects in even:
        words = [f"s{subject}{rng.choice(list('ab'))}" for subject in subjects]
        titles.append(" ".join([*words, *(f"n{word}" for word in rng.integers(200, size=3))]))
    return titles, y


def toy_graph():
    return LabelGraph.from_labels(toy()[1], top_k=2)


def relative_error(got, want):
    got, want = got.detach().cpu().double(), want.detach().cpu().double()
    return float((got - want).norm() / want.norm().clamp(min=1e-3))


def check_against_reference(conv, x, edge_index, edge_type, edge_weight, tolerance):
    """The output and every gradient, against equation 9 in float64."""
    leaves = [x, conv.weight, conv.root, conv.rel] + [edge_weight] * (edge_weight is not None)
    exact = [leaf.requires_grad_().detach().cpu().double().requires_grad_() for leaf in leaves]
    options = conv.activations, conv.composition, conv.aggr
    want = reference(exact[0], edge_index.cpu(), edge_type.cpu(), *exact[1:4], *options, *exact[4:])
    got = conv(x, edge_index, edge_type, edge_weight)
    assert got.shape == want.shape
    assert got.dtype == x.dtype
    assert relative_error(got, want) < tolerance
    upstream = torch.randn_like(got)
    got_grads = torch.autograd.grad(got, leaves, upstream, materialize_grads=True)
    want_grads = torch.autograd.grad(want, exact, upstream.cpu().double())
    for got_grad, want_grad in zip(got_grads, want_grads, strict=True):
        assert relative_error(got_grad, want_grad) < tolerance


def python(*args, check=True, **env):
    """Run Python in a new process. An environment variable given as None is removed."""
    env = {**os.environ, "PYTHONPATH": str(ROOT), **env}
    env = {name: value for name, value in env.items() if value is not None}
    done = subprocess.run(
        [sys.executable, *map(str, args)], env=env, capture_output=True, text=True, timeout=600
    )
    assert not check or done.returncode == 0, done.stderr[-3000:]
    return done


def random_label_graph(labels, edges):
    """With loops, and with several edges between some pairs."""
    edge_index = torch.randint(labels, (2, edges))
    return LabelGraph(edge_index, torch.randint(2, (edges,)), torch.randn(edges), num_nodes=labels)


def random_candidates(batch, size, labels):
    """In any order, with padding in any place."""
    pool = max(size, labels)
    candidates = torch.stack([torch.randperm(pool)[:size] for _ in range(batch)])
    return candidates.masked_fill((candidates >= labels) | (torch.rand(batch, size) < 0.15), -1)


def stack_by_reference(stack, x, edge_index, edge_type, edge_weight):
    rel = stack.rel
    for layer, (conv, norm) in enumerate(zip(stack.convs, stack.norms, strict=True)):
        if layer:
            rel = stack.rel_maps[layer - 1](rel)
        options = conv.activations, conv.composition, conv.aggr, edge_weight
        x = norm(reference(x, edge_index, edge_type, conv.weight, conv.root, rel, *options))
    return x


def check_candidates_against_reference(stack, graph, candidates, edge_weight, tolerance):
    """The output and every gradient, against equation 9 on each row's subgraph in float64."""
    x = torch.randn(*candidates.shape, stack.rel.size(1)).to(stack.rel)
    x[candidates < 0] = torch.nan
    inputs = [x] if edge_weight is None else [x, edge_weight]
    exact = [leaf.requires_grad_().detach().cpu().double().requires_grad_() for leaf in inputs]
    exact_stack = copy.deepcopy(stack.eval()).to("cpu", torch.float64)
    want = torch.zeros_like(exact[0]) + exact[0][:0].sum()  # with a gradient, if all is padding
    for row, listed in enumerate(candidates.cpu()):
        labels, places = listed.sort()
        places = places[labels >= 0]
        labels = labels[labels >= 0]
        kept = torch.isin(graph.edge_index, labels).all(0)
        edges = torch.searchsorted(labels, graph.edge_index[:, kept].contiguous())
        weight = None if edge_weight is None else exact[1].expand(len(x), -1)[row, kept]
        states = exact[0][row, places]
        want[row, places] = stack_by_reference(
            exact_stack, states, edges, graph.edge_type[kept], weight
        )

    got = stack(x, edge_weight, candidates=candidates)
    assert relative_error(got, want) < tolerance
    upstream = torch.randn_like(got)
    got_grads = torch.autograd.grad(
        got, [*inputs, *stack.parameters()], upstream, materialize_grads=True
    )
    want_grads = torch.autograd.grad(
        want, [*exact, *exact_stack.parameters()], upstream.cpu().double(), materialize_grads=True
    )
    for got_grad, want_grad in zip(got_grads, want_grads, strict=True):
        assert relative_error(got_grad, want_grad) < tolerance
