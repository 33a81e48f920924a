"""`rgmp compare`."""

import argparse
import os
from dataclasses import asdict

from torch_rgmp.cli import _arguments, _values
from torch_rgmp.cli._console import Console

SUMMARY = "Find out whether the model, and its graph, pay on your data."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument(
        "--folds", type=_values.count, default=3, metavar="K", help="of cross-validation (3)"
    )
    _arguments.add_json(parser)
    _arguments.add_training(parser)


def run(args: argparse.Namespace, console: Console) -> None:
    """Cross-validate a linear model, the model without edges, and the model with them."""
    if "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise ValueError("compare runs in one process; start it without torchrun")

    from torch_rgmp.analysis import compare
    from torch_rgmp.cli._models import new_classifier
    from torch_rgmp.cli._printing import print_json
    from torch_rgmp.cli._training_file import read_training_file

    data, _, weight, groups = read_training_file(args, console)
    clf = new_classifier(args, data.hierarchy)
    result = compare(
        data.X,
        data.y,
        estimator=clf,
        folds=args.folds,
        sample_weight=weight,
        groups=groups,
        label_names=data.label_names,
    )
    if args.json:
        print_json({**asdict(result), "verdict": result.verdict})
    else:
        print(result)
