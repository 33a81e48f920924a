"""Where the two families of CUDA kernels cross: tensor-core tiles against gathering."""

import argparse
from functools import partial
from types import ModuleType
from typing import Any

import graphs
import pandas as pd
import torch
from measure import graphed, race
from report import Rows, caption, machine, markdown, publish, save

from torch_rgmp._utils.optional import installed
from torch_rgmp.ops.routes import Layout
from torch_rgmp.ops.segments import Segments, build_segments, padded_size, whole_tiles

BATCH = 32
SIZES = (128, 256, 512, 1024, 2048)
NEIGHBOURS = (2, 8, 32)  # of each relation


def both_passes(
    kernels: ModuleType, x: torch.Tensor, weights: torch.Tensor, graph: Segments
) -> None:
    out = torch.empty_like(x)
    gates = x.new_empty(len(x), 4, x.size(1), x.size(2) // 8, dtype=torch.uint8)
    kernels.forward(x, weights, None, graph, (1, 1, -1, -1), out, gates)
    kernels.backward(out, gates, x, weights, None, graph)


def measure(args: argparse.Namespace) -> Rows:
    """Without a GPU this runs in Triton's interpreter, whose times mean nothing."""
    if not installed("triton"):
        return []
    if args.quick or args.device.type != "cuda":
        return [measure_point(5, 1, args)]
    return [measure_point(size, count, args) for count in NEIGHBOURS for size in SIZES]


def measure_point(size: int, neighbours: int, args: argparse.Namespace) -> dict[str, Any]:
    from torch_rgmp.ops.cuda import gather, tiles

    on_gpu = args.device.type == "cuda"
    batch = BATCH if on_gpu else 1
    graph = graphs.random_graph(size, neighbours).to(args.device)
    layout = Layout(relations=2, directions=2, num_nodes=size)
    segments = build_segments(graph.edge_index, graph.edge_type, layout, padded=whole_tiles(size))
    x = torch.randn(batch, size, args.width).to(args.device, args.dtype)
    weights = torch.randn(layout.slots + 1, args.width, args.width).to(x)
    runs = {
        "tiles": partial(both_passes, tiles, x, weights, segments),
        "gather": partial(both_passes, gather, x, weights, segments),
    }
    if on_gpu:
        runs = {name: graphed(run) for name, run in runs.items()}
    timings = race(runs, args.device, 0.1)
    return {
        "labels": size,
        "neighbours": 2 * neighbours,
        "batch": batch,
        "tiles_ms": 1e3 * timings["tiles"].median,
        "gather_ms": 1e3 * timings["gather"].median,
        "picks": "tiles" if padded_size(layout, graph.num_edges) else "gather",
        **machine(args.device),
    }


def fewest_labels(rows: pd.DataFrame) -> str:
    if rows.empty:
        return "none"
    return f"{rows['labels'].min():,}"


def write(records: Rows, args: argparse.Namespace) -> None:
    if not records:
        return
    name = f"crossing-{args.device.type}"
    rows = save(name, records, args)
    lines = []
    for count, part in rows.groupby("neighbours"):
        line = {"neighbours": count}
        for row in part.itertuples():
            line[f"{row.labels:,} labels"] = f"{row.tiles_ms:.3f} / {row.gather_ms:.3f}"
        line["gathering wins from"] = fewest_labels(part[part["gather_ms"] < part["tiles_ms"]])
        line["and is picked from"] = fewest_labels(part[part["picks"] == "gather"])
        lines.append(line)
    head = f"Milliseconds for both passes at batch {rows['batch'].iloc[0]}, tiles / gathering"
    if args.device.type != "cuda":
        head += ", in Triton's interpreter, so of no meaning"
    text = f"{head}:\n\n{markdown(pd.DataFrame(lines))}\n\n{caption(rows)}"
    publish(name, text, args, show=False)
