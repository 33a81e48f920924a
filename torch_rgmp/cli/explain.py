"""`rgmp explain`."""

import argparse
from typing import TYPE_CHECKING, Any

from torch_rgmp._utils.messages import printable
from torch_rgmp.cli import _arguments, _options, _values
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._output import PICTURES, check_output, write_picture

if TYPE_CHECKING:
    from torch_rgmp.cli._new_file import NewFile

SUMMARY = "Show the words, columns and other tags behind one row's tags."

_BATCH_ROWS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    _arguments.add_model_and_data(parser, "the file that holds the row")
    add = parser.add_argument
    count = _values.count
    add("--row", type=count, default=1, metavar="N", help="the row of data, from 1 (default: 1)")
    add("--top-k", type=count, default=5, metavar="K", help="labels to explain (default: 5)")
    add("--sources", type=count, default=3, metavar="N", help="causes of each kind per label (3)")
    _arguments.add_known(parser)
    _arguments.add_json(parser)
    add("--plot", metavar="PICTURE", help="draw the explanation, as .png, .svg or .pdf")
    add("--mark-true", action="store_true", help="in the picture, mark the labels the file gives")
    _arguments.add_reading(parser)


def run(args: argparse.Namespace, console: Console) -> None:
    """Print the row, its best labels, and what raised or lowered each."""
    check_output(args.plot, [args.model_file, *_options.data_inputs(args)], PICTURES)
    if args.mark_true and args.plot is None:
        raise ValueError("--mark-true applies to the picture, so it needs --plot")

    from torch_rgmp.cli._models import saved_classifier
    from torch_rgmp.cli._new_file import NewFile, about
    from torch_rgmp.cli._printing import print_json
    from torch_rgmp.explain import plot_explanation

    clf = saved_classifier(args)
    if not hasattr(clf, "explain"):
        raise ValueError(
            f"{args.model_file} is a LaMP model, which has no pull and push edges to explain; "
            "torch_rgmp.explain.plot_lamp draws its attention"
        )
    file = NewFile([args.data], clf.features_, clf.label_names_, args)
    with about(args.data):
        X, known = _find_row(file, args)
        explanation = clf.explain(X, top_k=args.top_k, known=known)
    if args.plot is not None:
        true = _true_labels(file, args) if args.mark_true else None
        write_picture(args.plot, plot_explanation(explanation, true_labels=true))
    if not args.json:
        print(printable(explanation.summary(args.sources)))
        return
    results = {
        "row": args.row,
        "labels": explanation.labels.reset_index().to_dict("records"),
        "edges": explanation.edges.drop(columns="edge").to_dict("records"),
        "cells": explanation.row,
        "features": explanation.features.to_dict("records"),
    }
    print_json(results)


def _find_row(file: "NewFile", args: argparse.Namespace) -> tuple[Any, Any]:
    """An `X` of the one row that `args` name, and its known labels."""
    last = 0
    for batch in file.batches(_BATCH_ROWS, args.known):
        is_row = batch.data.row_numbers == args.row
        if is_row.any():
            known = None if batch.known is None else batch.known[is_row.argmax()]
            return batch.X[is_row], known
        last = batch.data.row_numbers[-1]
        if last > args.row:
            raise ValueError(f"--row is {args.row}, but that row holds no data")
    raise ValueError(f"--row is {args.row}, but there are only {last:,} rows")


def _true_labels(file: "NewFile", args: argparse.Namespace) -> list[str]:
    from torch_rgmp._utils.labels import tags_of

    rows = file.labelled(untagged_rows="keep", repeated_rows="keep")
    y = rows.y[rows.data.row_numbers == args.row][:, : len(file.label_names)]
    return [tag for tags in tags_of(y, file.label_names) for tag in tags]
