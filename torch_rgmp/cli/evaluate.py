"""`rgmp evaluate`."""

import argparse

from torch_rgmp.cli import _options
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._output import TABLES, check_output, print_json, print_table, write_table

SUMMARY = "Score a model on a labelled file."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    _options.add_model_and_data(parser, "rows with labels, held as in the training file")
    _options.add_json(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="also write the per-label table")
    _options.add_metric(parser, "whose decisions the per-label table counts")
    _options.add_reading(parser)


def run(args: argparse.Namespace, console: Console) -> None:
    """Print every metric, and a table of the labels."""
    check_output(args.output, [args.model_file, args.data], TABLES)

    from torch_rgmp._labels import aligned_labels, widened
    from torch_rgmp.cli._layout import Layout, about
    from torch_rgmp.cli._models import saved_classifier
    from torch_rgmp.io._types import listing
    from torch_rgmp.metrics import per_label

    clf = saved_classifier(args)
    X, y = Layout.of_model(clf, args).labelled(args.data, args)
    tags = {tag for row in y for tag in row} if isinstance(y, list) else set()
    unseen = sorted(tags.difference(clf.label_names_))
    if unseen:
        console.warn(
            f"{args.data}: tags that training never saw count as missed: {listing(unseen)}"
        )
    names, metric = [*clf.label_names_, *unseen], args.metric or clf.metric
    with about(args.data):
        scores = clf.evaluate(X, y)
        predicted = widened(clf.predict(X, metric=metric), len(names))
    table = per_label(aligned_labels(y, names), predicted, names)
    table = table.sort_values("support", ascending=False, kind="stable").reset_index()
    header, rows = list(table.columns), list(table.itertuples(index=False))

    if args.output is not None:
        write_table(args.output, header, rows)
    if args.json:
        labels = table.to_dict("records")
        print_json({**scores, "rows": X.shape[0], "unseen_tags": unseen, "per_label": labels})
        return
    print_table(["metric", f"{X.shape[0]:,} rows"], scores.items())
    print(f"\nEach label, decided for {metric}:")
    print_table(header, rows)
