"""The stack on each row's own candidates, against one shared graph and against plain PyG."""

import argparse
import copy
from collections.abc import Callable
from functools import partial

import graphs
import numpy as np
import pandas as pd
import torch
from measure import race
from report import Rows, add_output_options, caption, machine, markdown, publish, save
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.utils import subgraph

from torch_rgmp import LabelDependencyModule, LabelGraph

OURS = "candidates"
SHARED = "one shared graph"
PLAIN = "subgraph and Batch"


def local_graph(size: int, neighbours: int, reach: int) -> LabelGraph:
    """Each label's neighbours lie within `reach` of it, half of them in each relation."""
    rng = np.random.default_rng(0)
    offsets = np.r_[-reach:0, 1 : reach + 1]
    steps = rng.permuted(np.tile(offsets, (size, 1)), axis=1)[:, :neighbours]
    target = np.arange(size).repeat(neighbours)
    edges = np.stack([(target + steps.ravel()) % size, target])
    return LabelGraph(torch.from_numpy(edges), torch.arange(len(target)) % 2, num_nodes=size)


def draw_candidates(args: argparse.Namespace, labels: int, related: bool) -> Tensor:
    """`related` candidates are a run of labels, so most of their neighbours are among them."""
    rows = []
    for _ in range(args.batch):
        if related:
            first = torch.randint(labels - args.candidates + 1, ())
            rows.append(first + torch.randperm(args.candidates))
        else:
            rows.append(torch.randperm(labels)[: args.candidates])
    return torch.stack(rows)


def plain_pyg(
    stack: LabelDependencyModule, graph: LabelGraph, candidates: Tensor
) -> Callable[[Tensor], Tensor]:
    """The stack's weights on `subgraph` of each row and a `Batch` of those, through `propagate`."""
    convs = [copy.copy(conv) for conv in stack.convs]
    for conv in convs:
        conv.backend = "scatter"
    edges = (graph.edge_index, graph.edge_type)

    def forward(x: Tensor) -> Tensor:
        rows = []
        for states, labels in zip(x, candidates, strict=True):
            index, kinds = subgraph(labels, *edges, relabel_nodes=True, num_nodes=graph.num_nodes)
            rows.append(Data(x=states, edge_index=index, edge_type=kinds, n_id=labels))
        batch = Batch.from_data_list(rows)
        states = batch.x
        rel = stack.rel
        for layer, (conv, norm) in enumerate(zip(convs, stack.norms, strict=True)):
            if layer:
                rel = stack.rel_maps[layer - 1](rel)
            states = conv(states, batch.edge_index, batch.edge_type, rel=rel, n_id=batch.n_id)
            states = torch.nn.LayerNorm.forward(norm, states)
        return states.view_as(x)

    return forward


def measure(labels: int, related: bool, args: argparse.Namespace) -> Rows:
    torch.manual_seed(0)
    graph = local_graph(labels, args.neighbours, reach=args.neighbours).to(args.device)
    small_graph = graphs.random_graph(args.candidates, args.neighbours // 2)
    stack = LabelDependencyModule(args.width, graph, dropout=0).to(args.device)
    small_stack = LabelDependencyModule(args.width, small_graph, dropout=0).to(args.device)
    candidates = draw_candidates(args, labels, related).to(args.device)
    x = torch.randn(*candidates.shape, args.width, device=args.device, requires_grad=True)
    grad = torch.randn_like(x)
    forwards = {
        OURS: partial(stack, candidates=candidates),
        SHARED: small_stack,
        PLAIN: plain_pyg(stack, graph, candidates),
    }
    expected = forwards[PLAIN](x)
    assert (forwards[OURS](x) - expected).norm() < 1e-3 * expected.norm()

    def both_passes(name: str) -> None:
        forwards[name](x).backward(grad)
        x.grad = None

    steps = {name: partial(both_passes, name) for name in forwards}
    for step in steps.values():
        step()
    among = sum(int(torch.isin(graph.edge_index, row).all(0).sum()) for row in candidates[:8])
    case = {
        "labels": labels,
        "candidates": "related" if related else "at random",
        "edges_per_row": among / len(candidates[:8]),
    }
    timings = race(steps, args.device, args.seconds_each)
    return [
        {**case, "name": name, "total_ms": 1e3 * timing.median, **machine(args.device)}
        for name, timing in timings.items()
    ]


def table(rows: pd.DataFrame) -> str:
    lines = []
    for (labels, kind), case in rows.groupby(["labels", "candidates"], sort=False):
        times = case.set_index("name")["total_ms"]
        cells = {name: f"{ms:,.1f} ms ({ms / times[OURS]:.2f}x)" for name, ms in times.items()}
        edges = f"{case['edges_per_row'].iloc[0]:,.0f}"
        lines.append({"labels": f"{labels:,}", "drawn": kind, "edges a row": edges, **cells})
    return f"{markdown(pd.DataFrame(lines))}\n\n{caption(rows)}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--labels", type=int, nargs="+", default=[25_000])
    parser.add_argument("--neighbours", type=int, default=32, help="of each label")
    parser.add_argument("--candidates", type=int, default=100, help="of each row")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--width", type=int, default=64, help="channels")
    parser.add_argument("--seconds-each", type=float, default=3, help="to time a contender")
    add_output_options(parser)
    args = parser.parse_args(argv)
    records = []
    for labels in args.labels:
        for related in (True, False):
            records += measure(labels, related, args)
    name = f"candidates-{args.device.type}"
    publish(name, table(save(name, records, args)), args)


if __name__ == "__main__":
    main()
