"""`rgmp explain`."""

import argparse
from typing import Any

from torch_rgmp.cli import _options
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._output import PICTURES, check_output, print_json, write_picture

SUMMARY = "Show what the label graph did to one row's tags."

_BATCH_ROWS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    _options.add_model_and_data(parser, "the file that holds the row")
    add, count = parser.add_argument, _options.count
    add("--row", type=count, default=1, metavar="N", help="the row of data, from 1 (default: 1)")
    add("--top-k", type=count, default=5, metavar="K", help="labels to explain (default: 5)")
    add("--sources", type=count, default=3, metavar="N", help="edges each way per label (3)")
    _options.add_known(parser)
    _options.add_json(parser)
    add("--plot", metavar="PICTURE", help="draw the explanation, as .png, .svg or .pdf")
    add("--mark-true", action="store_true", help="in the picture, mark the labels the file gives")
    _options.add_reading(parser)


def run(args: argparse.Namespace, console: Console) -> None:
    """Print the row's best labels, and the edges that raised or lowered each."""
    check_output(args.plot, [args.model_file, args.data], PICTURES)
    if args.mark_true and args.plot is None:
        raise ValueError("--mark-true applies to the picture, so it needs --plot")

    from torch_rgmp.cli._layout import Layout, about
    from torch_rgmp.cli._models import saved_classifier
    from torch_rgmp.explain import plot_explanation

    clf = saved_classifier(args)
    if not hasattr(clf, "explain"):
        raise ValueError(
            f"{args.model_file} is a LaMP model, which has no pull and push edges to explain; "
            "torch_rgmp.explain.plot_lamp draws its attention"
        )
    layout = Layout.of_model(clf, args)
    with about(args.data):
        X, known = _find_row(layout, args)
        explanation = clf.explain(X, top_k=args.top_k, known=known)
    if args.plot is not None:
        true = _true_labels(layout, args) if args.mark_true else None
        write_picture(args.plot, plot_explanation(explanation, true_labels=true))
    if not args.json:
        print(explanation.summary(args.sources))
        return
    labels = explanation.labels.reset_index().to_dict("records")
    edges = explanation.edges.drop(columns="edge").to_dict("records")
    print_json({"row": args.row, "labels": labels, "edges": edges})


def _find_row(layout: Any, args: argparse.Namespace) -> tuple[Any, Any]:
    done = 0
    for X, known, data in layout.batches(args, _BATCH_ROWS):
        if args.row <= done + len(data):
            row = slice(args.row - done - 1, args.row - done)
            return getattr(X, "iloc", X)[row], None if known is None else known[row]
        done += len(data)
    raise ValueError(f"--row is {args.row}, but there are only {done:,} rows")


def _true_labels(layout: Any, args: argparse.Namespace) -> list[str]:
    from torch_rgmp._labels import aligned_labels

    y = aligned_labels(layout.labelled(args.data, args)[1], layout.label_names, extra=False)
    row = y[[args.row - 1]].toarray()[0]
    return [name for name, value in zip(layout.label_names, row, strict=True) if value == 1]
