"""One RGMPConv layer: every back end against stock PyTorch, on real graphs and over a sweep."""

import argparse
import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import graphs
import limit
import pandas as pd
import stock
import torch
from measure import Run, graphed, peak_bytes, race
from report import (
    ROOT,
    Rows,
    add_output_options,
    caption,
    machine,
    markdown,
    one_line,
    publish,
    save,
)
from torch import Tensor
from torch_geometric import typing as pyg

from torch_rgmp import LabelGraph, RGMPConv
from torch_rgmp.ops.choose import choose_backend
from torch_rgmp.ops.segments import Segments

BACKENDS = ("fused", "dense", "sparse", "scatter")
RIVALS = ("auto", "stock dense", "stock scatter")
RGCN = "RGCNConv"
FLOOR = "floor"
LIMIT = "limit"
GRAPHED = ", CUDA graph"


class Case(NamedTuple):
    part: str  # the table that it belongs to
    title: str
    graph: Callable[[], LabelGraph]
    batch: int

    @property
    def has_baselines(self) -> bool:
        return self.part != "sweep"


def cases(args: argparse.Namespace) -> list[Case]:
    """The cases, the most important first."""
    if args.file is not None:
        graph = partial(graphs.file_graph, args.file, args.labels, args.percentiles)
        return [Case("own", args.file.name, graph, args.batch)]
    if args.sizes:
        return [random_case("own", size, args.neighbours, args.batch) for size in args.sizes]
    found = target_cases(args) + sweep_cases(args)
    return [case for case in found if case.part in args.parts]


def target_cases(args: argparse.Namespace) -> list[Case]:
    if args.quick:
        return [named_case("Bookmarks", (5, 95), batch=4)]
    found = [named_case("Bookmarks", (5, 95), batch=128)]
    if args.device.type == "cuda":
        found.append(random_case("targets", 10_000, 8, batch=16))
    found.append(named_case("Bookmarks", (30, 70), batch=128))
    found.append(named_case("Delicious", (5, 95), batch=32))
    found.append(random_case("targets", 4000, 8, batch=16))
    return found


def sweep_cases(args: argparse.Namespace) -> list[Case]:
    """Random graphs from sparse to complete; the largest only sparse."""
    batch_by_size = {6: 128, 32: 128, 128: 64, 512: 16, 2048: 4, 30_000: 2}
    if args.quick:
        batch_by_size = {6: 4}
    found = []
    for size, batch in batch_by_size.items():
        if size <= 2048:
            shares = (0.01, 0.05, 0.2, 0.5, 1.0)  # of the pairs that are edges
            counts = {max(1, int(share * (size - 1) / 2 + 0.01)) for share in shares}
        else:
            counts = {8}
        found += [random_case("sweep", size, count, batch) for count in sorted(counts)]
    return found


def named_case(name: str, percentiles: tuple[int, int], batch: int) -> Case:
    graph = partial(graphs.named_graph, name, percentiles)
    return Case("targets", f"{name} {percentiles}", graph, batch)


def random_case(part: str, size: int, neighbours: int, batch: int) -> Case:
    title = f"{size:,} labels, {neighbours} neighbours"
    return Case(part, title, partial(graphs.random_graph, size, neighbours), batch)


def contenders(
    conv: RGMPConv, graph: LabelGraph, prepared: Segments, case: Case, args: argparse.Namespace
) -> dict[str, stock.Layer]:
    def ours(backend: str) -> stock.Layer:
        layer = copy.copy(conv)
        layer.backend = backend
        return lambda x: layer(x, prepared)

    backends = ["auto", "fused", "sparse"]
    if graph.num_nodes <= 10_000:
        backends.append("dense")
    if case.has_baselines or case.batch * graph.num_edges * args.width < 2e7:
        backends.append("scatter")
    layers = {backend: ours(backend) for backend in backends}
    if not case.has_baselines:
        return layers
    layers["auto, given edge_index"] = lambda x: conv(x, graph.edge_index, graph.edge_type)
    layers["stock scatter"] = stock.scatter(conv, graph)
    if "dense" in layers:
        layers["stock dense"] = stock.dense(conv, graph)
    if args.compile:
        torch.compiler.reset()
        for name in RIVALS:
            if name in layers:
                layers[f"compiled {name}"] = torch.compile(layers[name], dynamic=False)
    if pyg.WITH_TORCH_SCATTER:
        layers["torch-scatter"] = stock.with_torch_scatter(conv, graph)
    if pyg.WITH_TORCH_SPARSE and args.dtype == torch.float32:
        layers["torch-sparse"] = stock.with_torch_sparse(conv, graph)
    if args.dtype == torch.float32:  # it sums in float32 whatever its input
        layers[RGCN] = stock.rgcn(conv, graph, case.batch)
    return layers


def seconds_for_each(baselines: bool, args: argparse.Namespace) -> float:
    if args.quick:
        return 0.01
    if args.device.type == "cuda":
        return 0.1
    return args.seconds_each if baselines else 0.25


def auto_picks(conv: RGMPConv, prepared: Segments, x: Tensor) -> str:
    weights = conv.root.detach().expand(5, -1, -1)
    return choose_backend(x, weights, None, prepared, (1, 1, -1, -1))


def floor(x: Tensor) -> tuple[Run, Run]:
    """The products with the five `[d, d]` matrices alone, in torch, into memory that exists."""
    rows = x.detach().flatten(0, 1)
    matrix = torch.randn(x.size(2), 5 * x.size(2)).to(x)
    out = rows @ matrix
    grad_rows = torch.empty_like(rows)
    grad_matrix = torch.empty_like(matrix)

    def forward() -> None:
        torch.mm(rows, matrix, out=out)

    def both() -> None:
        forward()
        torch.mm(out, matrix.T, out=grad_rows)
        torch.mm(rows.T, out, out=grad_matrix)

    return forward, both


def check_agreement(found: tuple[Tensor, ...], expected: tuple[Tensor, ...]) -> None:
    for got, want in zip(found, expected, strict=True):
        # Sums within rounding of 0 fall on either side of an activation.
        tolerance = 5e-3 if want.dtype == torch.float32 else 0.15
        error = float((got.float() - want.float()).norm() / want.float().norm())
        if not error < tolerance:  # a negation, so that NaN fails too
            raise AssertionError(f"differs from the sparse back end by {error:.1e}")


def measure(case: Case, args: argparse.Namespace) -> Rows:
    """Time the case's contenders. One that fails, or gives another result, has an `error`."""
    torch.manual_seed(0)
    conv = RGMPConv(args.width, args.width).to(args.device, args.dtype)
    graph = case.graph().to(args.device)
    x, grad = torch.randn(2, case.batch, graph.num_nodes, args.width).to(conv.root)
    # The baselines get their matrices and edge lists ready made, and so does the layer.
    prepared = conv.prepare(graph.edge_index, graph.edge_type, graph.num_nodes)
    layers = contenders(conv, graph, prepared, case, args)
    x.requires_grad_()

    def both(layer: stock.Layer) -> tuple[Tensor, Tensor]:
        out = layer(x)
        out.backward(grad)
        grad_x = x.grad
        x.grad = None
        conv.zero_grad()
        return out.detach(), grad_x

    # The forward pass is that of training, so that a compiled baseline needs no second graph.
    forwards: dict[str, Run] = {}
    steps: dict[str, Run] = {}
    memory = {}
    errors = {}
    expected = both(layers["sparse"])
    for name, layer in layers.items():
        try:
            found = both(layer)
            if name != RGCN:  # which computes another function
                check_agreement(found, expected)
            forwards[name] = partial(layer, x)
            steps[name] = partial(both, layer)
            memory[name] = peak_bytes(steps[name], args.device)
            if case.has_baselines and x.is_cuda and name.removeprefix("compiled ") in RIVALS:
                forwards[name + GRAPHED] = graphed(forwards[name])
                steps[name + GRAPHED] = graphed(steps[name])
        except Exception as error:
            errors[name] = one_line(error)

    forward_work, backward_work = limit.layer_work(prepared, args.width)
    work = case.batch * (forward_work + backward_work)
    if x.is_cpu:
        forwards[LIMIT] = limit.at_peak(case.batch * forward_work)
        steps[LIMIT] = limit.at_peak(work)
    else:
        forwards[FLOOR], steps[FLOOR] = floor(x)

    budget = seconds_for_each(case.has_baselines, args)
    forward = race(forwards, args.device, budget / 10)
    total = race(steps, args.device, budget)
    context = {
        "part": case.part,
        "case": getattr(graph, "title", case.title),
        "labels": graph.num_nodes,
        "edges": graph.num_edges,
        "batch": case.batch,
        "auto_picks": auto_picks(conv, prepared, x),
        "multiply_adds": work,
        "dtype": str(args.dtype),
        **machine(args.device),
    }
    timed = [
        {
            "name": name,
            "forward_ms": 1e3 * forward[name].median,
            "forward_iqr_ms": 1e3 * forward[name].interquartile_range,
            "total_ms": 1e3 * total[name].median,
            "total_iqr_ms": 1e3 * total[name].interquartile_range,
            "peak_mib": memory.get(name, float("nan")) / 2**20,
        }
        for name in steps
    ]
    failed = [{"name": name, "error": error} for name, error in errors.items()]
    return [context | row for row in timed + failed]


def target_table(rows: pd.DataFrame) -> str:
    """Each time with its ratio to `auto`'s; in a CUDA graph, to `auto`'s in one."""
    columns = {}
    for title, case in rows.groupby("case", sort=False):
        case = case.drop_duplicates("name").set_index("name")
        cells = {}
        for name, row in case.iterrows():
            ours = "auto" + GRAPHED if GRAPHED in name else "auto"
            cells[name] = time_cell(row, case["total_ms"].get(ours, float("nan")))
        if LIMIT in case.index:
            cells |= limit_cells(case)
        columns[f"{title}, batch {case['batch'].iloc[0]}"] = cells
    return markdown(pd.DataFrame(columns).reset_index(names=""))


def time_cell(row: pd.Series, our_ms: float) -> str:
    if pd.isna(row.total_ms):
        return "failed"
    if row.total_ms >= 100:
        digits = 0
    elif row.total_ms >= 10:
        digits = 1
    else:
        digits = 3
    cell = f"{row.total_ms:,.{digits}f} ms ({row.total_ms / our_ms:.1f}x)"
    if pd.notna(row.peak_mib):
        cell += f", {row.peak_mib:,.0f} MiB"
    return cell


def limit_cells(case: pd.DataFrame) -> dict[str, str]:
    """How near `auto` comes to the processor's limit, from the rows of one case."""
    times = case["total_ms"]
    billions = case["multiply_adds"].iloc[0] / 1e9
    peak = 1e3 * billions / times[LIMIT]
    return {
        "multiply-adds needed": f"{billions:.2f} billion, at {peak:.0f} billion a second",
        "`auto`'s share of the limit": f"{times[LIMIT] / times['auto']:.0%}",
    }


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


def write(records: Rows, args: argparse.Namespace, show: bool = False) -> None:
    """Write the table, among those of `records`, that the last of them belongs to."""
    part = records[-1]["part"]
    name = f"ldm-{part}-{args.device.type}"
    rows = save(name, [record for record in records if record["part"] == part], args)
    text = sweep_summary(rows) if part == "sweep" else target_table(rows)
    publish(name, f"{text}\n\n{caption(rows)}", args, show=show)
    if part == "sweep" and rows.groupby("labels")["case"].nunique().max() > 1:
        picture = args.out / f"{name}.png"
        plot_sweep(rows, picture)
        shown = ROOT / "docs" / "images" / picture.name
        if args.docs and shown.exists():
            shown.write_bytes(picture.read_bytes())


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="default: by device")
    parser.add_argument("--width", type=int, default=64, help="channels")
    parts = ["targets", "sweep"]
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    parser.add_argument("--seconds-each", type=float, default=3, help="to time a contender, on CPU")
    parser.add_argument("--no-compile", dest="compile", action="store_false")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    group = parser.add_argument_group("your own graph, in place of the parts")
    source = group.add_mutually_exclusive_group()
    source.add_argument("--file", type=Path, help="a labelled file, in any format that rgmp reads")
    source.add_argument("--sizes", type=int, nargs="+", metavar="LABELS", help="random graphs")
    group.add_argument(
        "--labels", help="with --file: its label column, a pattern, or a Mulan XML file"
    )
    group.add_argument("--percentiles", type=float, nargs=2, default=(5, 95), help="with --file")
    group.add_argument("--neighbours", type=int, default=8, help="with --sizes: of each relation")
    group.add_argument("--batch", type=int, default=32)
    add_output_options(parser)
    args = parser.parse_args(argv)
    if args.sizes and min(args.sizes) <= 2 * args.neighbours:
        parser.error(
            f"{min(args.sizes)} labels cannot each have twice {args.neighbours} neighbours"
        )
    by_device = "bfloat16" if args.device.type == "cuda" else "float32"
    args.dtype = getattr(torch, args.dtype or by_device)
    return args


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    todo = cases(args)
    last_of_part = {case.part: case for case in todo}
    records = []
    for case in todo:
        print(case.title, flush=True)
        records += measure(case, args)
        write(records, args, show=case is last_of_part[case.part])
    failed = [row for row in records if "error" in row]
    if failed:
        lines = [f"{row['case']}, {row['name']}: {row['error']}" for row in failed]
        raise SystemExit("\n".join(lines))


if __name__ == "__main__":
    main()
