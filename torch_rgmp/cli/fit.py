"""`rgmp fit`."""

import argparse
import os
import time

from torch_rgmp.cli import _arguments, _options
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._output import PICTURES, check_model_output, check_output, write_picture

SUMMARY = "Train a model on a labelled file."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the file to write")
    parser.add_argument("--plot", metavar="PICTURE", help="draw the training curves")
    add = _arguments.add_training(parser).add_argument
    text = "rows to stop early on, and to set the rules and precisions"
    add("--validation", metavar="FILE", help=text)
    text = "keep the state of training here, and resume from it"
    add("--checkpoint", metavar="FOLDER", help=text)


def run(args: argparse.Namespace, console: Console) -> None:
    """Train, and write the model file."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        console.rank = int(os.environ.get("RANK", 0))
    if not console.rank:
        inputs = [*_options.graph_inputs(args), args.validation, args.checkpoint]
        check_model_output(args.output, inputs)
        check_output(args.plot, [*inputs, args.output], PICTURES)

    from torch_rgmp.cli._models import fit_and_save, new_classifier
    from torch_rgmp.cli._training_file import read_training_file
    from torch_rgmp.explain import plot_history

    started = time.monotonic()
    file = read_training_file(args, console)
    clf = new_classifier(args, file.data.hierarchy)
    fit_and_save(clf, file, args)
    if args.plot is not None and not console.rank:
        write_picture(args.plot, plot_history(clf.history_))
    console.note(f"wrote {args.output} after {time.monotonic() - started:.0f} s")
