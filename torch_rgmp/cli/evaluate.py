"""`rgmp evaluate`."""

import argparse

from torch_rgmp.cli import _arguments, _options, _values
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._output import TABLES, check_output

SUMMARY = "Score a model on a labelled file, or test it against an earlier model."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    _arguments.add_model_and_data(parser, "rows with labels, held as in the training file")
    _arguments.add_more_data(parser)
    add = parser.add_argument
    add("--against", metavar="MODEL", help="an earlier model: tell whether this one is better")
    _arguments.add_json(parser)
    add("-o", "--output", metavar="FILE", help="also write the per-label table")
    _arguments.add_excel(parser)
    _arguments.add_metric(parser, "whose decisions the tables count")
    _arguments.add_per_label(parser)

    group = parser.add_argument_group("mistakes")
    add = group.add_argument
    add("--worst", type=_values.count, metavar="N", help="list the N rows that were tagged worst")
    text = "list the N pairs of tags most often confused"
    add("--confused", type=_values.count, metavar="N", help=text)
    add("--mistakes", metavar="FILE", help="write every row with a mistake, the worst first")
    _arguments.add_keep(group, "columns that show such a row (default: its texts)")
    _arguments.add_reading(parser)


def run(args: argparse.Namespace, console: Console) -> None:
    """Print the scores of one model, or the comparison of two."""
    inputs = [args.model_file, args.against, *_options.data_inputs(args)]
    check_output(args.output, inputs, TABLES)
    check_output(args.mistakes, [*inputs, args.output], TABLES)
    if args.against is not None:
        reason = "is about one model, so it does not go with --against"
        _options.refuse(args, ["worst", "confused", "mistakes"], reason)
        if args.per_label:
            raise ValueError(f"--per-label {reason}")
    if not (args.worst or args.mistakes):
        _options.refuse(args, ["keep"], "applies to rows, so it needs --worst or --mistakes")

    from torch_rgmp.cli._against import report_against
    from torch_rgmp.cli._models import saved_classifier
    from torch_rgmp.cli._scores import report_scores

    clf = saved_classifier(args)
    if args.against is None:
        report_scores(clf, args, console)
    else:
        report_against(clf, args)
