"""`rgmp refine`."""

import argparse

from torch_rgmp.cli import _arguments, _options
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._output import check_model_output

SUMMARY = "Train the label graph on top of another model's held-out scores."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    _arguments.add_labelled_files(parser, "true labels, and a column of scores named after each")
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="MODEL", help="the file to write")
    add("--validation", metavar="FILE", help="rows to set the rules and precisions on")
    text = "the scores are held out, even if they are nearly perfect"
    add("--trust-scores", action="store_true", help=text)
    group = parser.add_argument_group("training")
    _arguments.add_metric(group, "what decisions aim at (default: example_f1)")
    _arguments.add_effort(group, ("max_time", "max_epochs", "channels", "num_layers", "decision"))
    _arguments.add_store_rows(group)
    _arguments.add_obeying(_arguments.add_graph(parser))


def run(args: argparse.Namespace, console: Console) -> None:
    """Train, and write a model file for which the other commands take tables of scores."""
    check_model_output(args.output, [*_options.graph_inputs(args), args.validation])

    from torch_rgmp.cli._models import fit_and_save, graph_params, training_params
    from torch_rgmp.cli._training_file import read_scores_file
    from torch_rgmp.estimators import RGMPRefiner

    file = read_scores_file(args, console)
    params = training_params(args) | graph_params(args, file.data.hierarchy)
    refiner = RGMPRefiner(trust_scores=args.trust_scores, **params)
    fit_and_save(refiner, file, args)
    console.note(f"wrote {args.output}")
