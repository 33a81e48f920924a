"""Where the two families of CUDA kernels cross: tensor-core tiles against gathering."""

import argparse
from functools import partial
from types import ModuleType

import graphs
import pandas as pd
import torch
from measure import graphed, race
from report import Rows, caption, machine, markdown, publish, save

from torch_rgmp._utils.optional import installed
from torch_rgmp.ops.routes import Layout
from torch_rgmp.ops.segments import Segments, build_segments, padded_size, whole_tiles

BATCH, SIZES, NEIGHBOURS = 32, (128, 256, 512, 1024, 2048), (2, 8, 32)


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
    from torch_rgmp.ops.cuda import gather, tiles

    rows, on_gpu = [], args.device.type == "cuda"
    points = [(size, count) for count in NEIGHBOURS for size in SIZES]
    for size, count in points if on_gpu and not args.quick else [(5, 1)]:
        graph, layout = graphs.random_graph(size, count).to(args.device), Layout(2, 2, size)
        sorted_ = build_segments(graph.edge_index, graph.edge_type, layout, None, whole_tiles(size))
        x = torch.randn(BATCH if on_gpu else 1, size, args.width).to(args.device, args.dtype)
        given = x, torch.randn(5, args.width, args.width).to(x), sorted_
        runs = {
            "tiles": partial(both_passes, tiles, *given),
            "gather": partial(both_passes, gather, *given),
        }
        runs = {name: graphed(run) for name, run in runs.items()} if on_gpu else runs
        times = {f"{k}_ms": 1e3 * v.median for k, v in race(runs, args.device, 0.1).items()}
        picks = "tiles" if padded_size(layout, graph.num_edges) else "gather"
        sizes = {"labels": size, "neighbours": 2 * count, "batch": len(x)}
        rows.append({**sizes, **times, "picks": picks, **machine(args.device)})
    return rows


def write(records: Rows, args: argparse.Namespace) -> None:
    if not records:
        return
    rows = save(f"crossing-{args.device.type}", records, args)
    lines = []
    for count, part in rows.groupby("neighbours"):
        lost = part[part["gather_ms"] < part["tiles_ms"]]["labels"]
        picked = part[part["picks"] == "gather"]["labels"]
        cells = {
            f"{r.labels:,} labels": f"{r.tiles_ms:.3f} / {r.gather_ms:.3f}"
            for r in part.itertuples()
        }
        firsts = {"gathering wins from": lost, "and is picked from": picked}
        firsts = {title: f"{own.min():,}" if len(own) else "none" for title, own in firsts.items()}
        lines.append({"neighbours": count, **cells, **firsts})
    head = f"Milliseconds for both passes at batch {rows['batch'].iloc[0]}, tiles / gathering"
    head += ":" if args.device.type == "cuda" else ", in Triton's interpreter, so of no meaning:"
    text = f"{head}\n\n{markdown(pd.DataFrame(lines))}\n\n{caption(rows)}"
    publish(f"crossing-{args.device.type}", text, args, show=False)
