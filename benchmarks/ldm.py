"""One RGMPConv layer: every back end against stock PyTorch, on real graphs and over a sweep."""

import argparse
from collections.abc import Iterator
from typing import Any

import graphs
import pandas as pd
import stock
import torch
from measure import Run, peak_bytes, race
from report import add_output_options, caption, machine, markdown, publish
from torch import Tensor
from torch_geometric import typing as pyg

from torch_rgmp import LabelGraph, RGMPConv
from torch_rgmp.ops.choose import choose_backend

WIDTH = 64
BACKENDS = ("fused", "dense", "sparse", "scatter")
RGCN, FLOOR = "RGCNConv", "floor"


def cases(args: argparse.Namespace) -> Iterator[tuple[str, str, LabelGraph, int]]:
    """Each case's part, title, graph and batch size."""
    if "targets" in args.parts:
        yield "targets", *graphs.named_graph("Bookmarks", (5, 95)), 4 if args.quick else 128
    if "targets" in args.parts and not args.quick:
        yield "targets", *graphs.named_graph("Bookmarks", (30, 70)), 128
        yield "targets", *graphs.named_graph("Delicious", (5, 95)), 32
        for size in (4000, 10_000) if args.device.type == "cuda" else (4000,):
            yield "targets", f"{size:,} labels, 8 neighbours", graphs.random_graph(size, 8), 16
    if "sweep" in args.parts:
        sizes = {6: 128, 32: 128, 128: 64, 512: 16, 2048: 4, 30_000: 2}
        for size, batch in ({6: 4, 32: 4} if args.quick else sizes).items():
            shares = (0.01, 0.05, 0.2, 0.5, 1.0) if size <= 2048 else (8 / size * 2,)
            for count in sorted({max(1, int(share * (size - 1) / 2 + 0.01)) for share in shares}):
                yield "sweep", f"{size} x {count}", graphs.random_graph(size, count), batch


def contenders(
    conv: RGMPConv, graph: LabelGraph, batch: int, baselines: bool, args: argparse.Namespace
) -> dict[str, stock.Layer]:
    def ours(backend: str) -> stock.Layer:
        def layer(x: Tensor) -> Tensor:
            conv.backend = backend
            return conv(x, graph.edge_index, graph.edge_type)

        return layer

    messages = batch * graph.num_edges * WIDTH
    backends = ["auto", "fused", "sparse"]
    backends += ["dense"] * (graph.num_nodes <= 10_000)
    backends += ["scatter"] * (baselines or messages < 2e7)
    layers = {backend: ours(backend) for backend in backends}
    if baselines:
        layers |= {
            "stock dense": stock.dense(conv, graph),
            "stock scatter": stock.scatter(conv, graph),
        }
        if args.compile:
            torch.compiler.reset()
            for name in ("stock dense", "stock scatter"):
                layers[f"compiled {name}"] = torch.compile(layers[name], dynamic=False)
        if pyg.WITH_TORCH_SCATTER:
            layers["torch-scatter"] = stock.with_torch_scatter(conv, graph)
        if pyg.WITH_TORCH_SPARSE and args.dtype == torch.float32:
            layers["torch-sparse"] = stock.with_torch_sparse(conv, graph)
        if args.dtype == torch.float32:  # it sums in float32 whatever its input
            layers[RGCN] = stock.rgcn(conv, graph, batch)
    return layers


def floor(x: Tensor) -> tuple[Run, Run]:
    """The products with the five `[d, d]` matrices alone, in torch, into memory that exists."""
    rows, matrix = x.detach().flatten(0, 1), x.new_ones(WIDTH, 5 * WIDTH)
    out, grad_rows, grad_matrix = rows @ matrix, torch.empty_like(rows), torch.empty_like(matrix)

    def forward() -> None:
        torch.mm(rows, matrix, out=out)

    def both() -> None:
        forward()
        torch.mm(out, matrix.T, out=grad_rows)
        torch.mm(rows.T, out, out=grad_matrix)

    return forward, both


def measure_case(graph: LabelGraph, batch: int, baselines: bool, args: Any) -> list[dict[str, Any]]:
    torch.manual_seed(0)
    conv = RGMPConv(WIDTH, WIDTH).to(args.device, args.dtype)
    graph = graph.to(args.device)
    x, grad = torch.randn(2, batch, graph.num_nodes, WIDTH, device=args.device, dtype=args.dtype)
    x.requires_grad_()
    layers = contenders(conv, graph, batch, baselines, args)

    def both(layer: stock.Layer) -> tuple[Tensor, Tensor]:
        out = layer(x)
        out.backward(grad)
        grad_x, x.grad = x.grad, None
        return out.detach(), grad_x

    expected = both(layers["sparse"])
    for name, layer in layers.items():
        for got, want in zip(both(layer), expected, strict=True):
            # Sums within rounding of 0 fall on either side of an activation, in a few gradients.
            error = float((got.float() - want.float()).norm() / want.float().norm())
            if name != RGCN and not error < (5e-3 if args.dtype == torch.float32 else 0.15):
                raise AssertionError(f"{name} differs from the sparse back end by {error:.1e}")

    # The forward pass is that of training, so that a compiled baseline needs no second graph.
    forwards: dict[str, Run] = {name: lambda f=f: f(x) for name, f in layers.items()}
    steps: dict[str, Run] = {name: lambda f=f: both(f) for name, f in layers.items()}
    memory = {name: peak_bytes(step, args.device) for name, step in steps.items()}
    forwards[FLOOR], steps[FLOOR] = floor(x)
    budget = 0.01 if args.quick else 1.0 if baselines and args.device.type == "cpu" else 0.25
    forward, total = race(forwards, args.device, budget / 3), race(steps, args.device, budget)
    return [
        {
            "labels": graph.num_nodes,
            "edges": graph.num_edges,
            "batch": batch,
            "name": name,
            "auto_picks": choose_backend(x, graph.num_edges),
            "forward_ms": 1e3 * forward[name][0],
            "forward_iqr_ms": 1e3 * forward[name][1],
            "total_ms": 1e3 * total[name][0],
            "total_iqr_ms": 1e3 * total[name][1],
            "peak_mib": memory.get(name, float("nan")) / 2**20,
        }
        for name in steps
    ]


def target_table(rows: pd.DataFrame) -> str:
    columns = {}
    for title, case in rows.groupby("case", sort=False):
        case = case.set_index("name")
        ratio = case["total_ms"] / case.loc["auto", "total_ms"]
        cells = [
            f"{row.total_ms:,.{0 if row.total_ms >= 100 else 2}f} ms ({ratio[name]:.1f}x)"
            + ("" if name == FLOOR else f", {row.peak_mib:,.0f} MiB")
            for name, row in case.iterrows()
        ]
        columns[f"{title}, batch {case['batch'].iloc[0]}"] = pd.Series(cells, case.index)
    return markdown(pd.DataFrame(columns).reindex(rows["name"].unique()).reset_index(names=""))


def sweep_summary(rows: pd.DataFrame) -> str:
    times = rows.pivot(index="case", columns="name", values="total_ms")
    picks = rows.groupby("case")["auto_picks"].first()
    picked = pd.Series({case: times.loc[case, pick] for case, pick in picks.items()})
    regret = picked / times.reindex(columns=BACKENDS).min(axis=1)
    return (
        f"Over the {len(regret)} graphs of the sweep, the back end that `auto` picks takes at most "
        f"{regret.max():.2f} times as long as the fastest."
    )


def plot_sweep(rows: pd.DataFrame, path: Any) -> None:
    from matplotlib.figure import Figure

    sizes = [size for size, part in rows.groupby("labels") if part["case"].nunique() > 1]
    figure = Figure(figsize=(2.5 * len(sizes) + 1, 3.3), layout="constrained")
    styles = dict(zip(BACKENDS, ["o-", "s--", "^-.", "x:"], strict=True))
    colours = dict(zip(BACKENDS, ["#0072B2", "#D55E00", "#009E73", "#555555"], strict=True))
    for axes, size in zip(figure.subplots(1, len(sizes), squeeze=False)[0], sizes, strict=True):
        part = rows[rows["labels"] == size]
        for name in BACKENDS:
            line = part[part["name"] == name]
            density = line["edges"] / size**2
            axes.loglog(density, line["total_ms"], styles[name], color=colours[name], label=name)
        axes.set(title=f"{size:,} labels, batch {part['batch'].iloc[0]}", xlim=(0.006, 1.4))
    figure.axes[0].set_ylabel("forward and backward (ms)")
    figure.supxlabel("edges per pair of labels", fontsize="medium")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=110)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="default: by device")
    parser.add_argument(
        "--parts", nargs="+", default=["targets", "sweep"], choices=["targets", "sweep"]
    )
    parser.add_argument("--no-compile", dest="compile", action="store_false")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    add_output_options(parser)
    args = parser.parse_args(argv)
    kind = args.device.type
    args.dtype = getattr(torch, args.dtype or ("bfloat16" if kind == "cuda" else "float32"))
    args.out.mkdir(parents=True, exist_ok=True)

    records = []
    for part, title, graph, batch in cases(args):
        print(title, flush=True)
        context = {"dtype": str(args.dtype), **machine(args.device)}
        found = measure_case(graph, batch, part == "targets", args)
        records += [{"part": part, "case": title, **row, **context} for row in found]
    for part, rows in pd.DataFrame(records).groupby("part"):
        rows.to_csv(args.out / f"ldm-{part}-{kind}.csv", index=False, float_format="%.4g")
        text = target_table(rows) if part == "targets" else sweep_summary(rows)
        publish(f"ldm-{part}-{kind}", f"{text}\n\n{caption(rows)}", args)
        if part == "sweep":
            plot_sweep(rows, args.out / f"ldm-sweep-{kind}.png")


if __name__ == "__main__":
    main()
