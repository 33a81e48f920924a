"""`rgmp graph`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from torch_rgmp._utils.atomic import atomic_path
from torch_rgmp._utils.messages import printable
from torch_rgmp._utils.optional import require
from torch_rgmp.cli import _arguments, _options, _output, _values
from torch_rgmp.cli._console import Console

if TYPE_CHECKING:
    from torch_rgmp.graph import LabelGraph

SUMMARY = "Show which labels pull together and which push apart."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("data", metavar="FILE", help="a labelled file, or a model file")
    _arguments.add_more_data(parser)
    _arguments.add_min_count(parser)
    add("--limit", type=_values.count, default=15, metavar="N", help="pairs per relation (15)")
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="write the graph as a table (.csv, .tsv, .jsonl, .xlsx, .parquet), a picture (.png, "
        ".svg, .pdf) or .graphml",
    )
    _arguments.add_excel(parser)
    _arguments.add_reading(parser)
    _arguments.add_graph(parser)


def run(args: argparse.Namespace, console: Console) -> None:
    """Print the strongest pairs of each relation, or write the whole graph."""
    inputs = _options.graph_inputs(args)
    _output.check_output(args.output, inputs, (*_output.TABLES, *_output.PICTURES, ".graphml"))

    from torch_rgmp.cli._printing import print_table
    from torch_rgmp.explain import pairs_of, plot_graph
    from torch_rgmp.io import write_table

    graph = _stored(args) if _is_model(Path(args.data)) else _found(args)
    pairs = pairs_of(graph)[["relation", "source", "target", "phi"]]
    pairs = pairs.assign(phi=pairs["phi"].astype(float).round(6))
    counts = pairs["relation"].value_counts(sort=False)
    summary = ", ".join(f"{count:,} {relation}" for relation, count in counts.items())
    console.note(f"{graph.num_nodes:,} labels; pairs: {summary or 'none'}")
    if args.output is None:
        strongest = pairs.groupby("relation", sort=False).head(args.limit)
        print_table(strongest)
    elif _output.suffix(args.output) in _output.TABLES:
        write_table(args.output, pairs, excel=args.excel)
    elif _output.suffix(args.output) in _output.PICTURES:
        _output.write_picture(args.output, plot_graph(graph))
    else:
        _write_graphml(args.output, graph)


def _write_graphml(path: str, graph: "LabelGraph") -> None:
    networkx = require("networkx", "writing GraphML")
    network = networkx.relabel_nodes(graph.to_networkx(), printable)
    for *_, edge in network.edges(data=True):
        edge["relation"] = printable(edge["relation"])
    with atomic_path(path) as draft:
        networkx.write_graphml(network, draft)


def _is_model(path: Path) -> bool:
    """By its name, or by safetensors' start: a 64-bit length, then a JSON object."""
    if path.suffix == ".safetensors":
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'


def _stored(args: argparse.Namespace) -> "LabelGraph":
    from torch_rgmp.estimators.storage import model_file

    choosing = ("labels", "min_count", "rename_tags", "drop_tags", "corrections")
    building = (*choosing, *_options.GRAPH_OPTIONS, *_options.RELATION_OPTIONS)
    _options.refuse(args, building, f"applies to a data file, but {args.data} is a model")
    if args.more_data:
        raise ValueError(f"{args.data} is a model, so no other file can be joined with it")
    return model_file.stored_graph(*model_file.read(args.data))


def _found(args: argparse.Namespace) -> "LabelGraph":
    from torch_rgmp.cli._models import declared_relations
    from torch_rgmp.cli._training_file import read_with_labels
    from torch_rgmp.estimators.recipes import DefaultRecipe
    from torch_rgmp.graph import LabelGraph

    data = read_with_labels(args)
    options = _options.given(args, _options.GRAPH_OPTIONS) or {"top_k": DefaultRecipe.top_k}
    graph = LabelGraph.from_labels(data.y, label_names=data.label_names, **options)
    return graph.with_relations(*declared_relations(args, data.hierarchy))
