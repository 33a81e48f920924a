"""`rgmp evaluate`."""

import argparse

from torch_rgmp._utils.messages import listing
from torch_rgmp.cli import _options
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._output import TABLES, check_output, print_json, print_records, print_table

SUMMARY = "Score a model on a labelled file."

_TITLES = {
    "precision_coverage": "At each --min-precision; coverage is the share of rows that get a tag",
    "per_label": "Each label, decided for {}",
    "confused": "Tags that were missed where another was wrongly given, decided for {}",
    "worst": "The worst rows, decided for {}",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    _options.add_model_and_data(parser, "rows with labels, held as in the training file")
    _options.add_more_data(parser)
    _options.add_json(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="also write the per-label table")
    _options.add_excel(parser)
    _options.add_metric(parser, "whose decisions the tables count")
    _options.add_per_label(parser)
    group = parser.add_argument_group("mistakes")
    add, count = group.add_argument, _options.count
    add("--worst", type=count, metavar="N", help="list the N rows that were tagged worst")
    add("--confused", type=count, metavar="N", help="list the N pairs of tags most often confused")
    add("--mistakes", metavar="FILE", help="write every row with a mistake, the worst first")
    _options.add_keep(group, "columns that show such a row (default: its texts)")
    _options.add_reading(parser)


def run(args: argparse.Namespace, console: Console) -> None:
    """Print every metric, precision against coverage, each label, and any mistakes asked for."""
    inputs = [args.model_file, *_options.data_inputs(args)]
    check_output(args.output, inputs, TABLES)
    check_output(args.mistakes, [*inputs, args.output], TABLES)
    if not (args.worst or args.mistakes):
        _options.refuse(args, ["keep"], "applies to rows, so it needs --worst or --mistakes")

    import numpy as np
    import pandas as pd

    from torch_rgmp._utils.labels import aligned_labels, widened
    from torch_rgmp.cli._models import saved_classifier
    from torch_rgmp.cli._new_file import NewFile, about
    from torch_rgmp.cli._sheet import beside, joiner_for, leading_columns, with_texts_kept
    from torch_rgmp.io import write_table
    from torch_rgmp.metrics import METRICS, confused_labels, evaluate, per_label, worst_rows

    clf = saved_classifier(args)
    file = NewFile(args.data, clf.features_, clf.label_names_, args, args.more_data)
    X, y, data = file.to_score()
    tags = {tag for row in y for tag in row} if isinstance(y, list) else set()
    unseen = sorted(tags.difference(clf.label_names_))
    if unseen:
        console.warn(f"{args.data}: tags that the model lacks count as missed: {listing(unseen)}")
    names, metric = [*clf.label_names_, *unseen], args.metric or clf.metric
    true, tables = aligned_labels(y, names), {}
    with about(args.data):
        proba = clf.predict_proba(X)
        if clf.rules_.precision is not None:  # which a model from version 0.1 lacks
            stated = clf.precision_coverage(X, y, per_label=args.per_label, proba=proba)
            tables["precision_coverage"] = stated.reset_index()
    decided = {own: widened(clf.decide(proba, metric=own), len(names)) for own in METRICS}
    scores = evaluate(true, np.pad(proba, ((0, 0), (0, len(unseen)))), decided)
    predicted = decided[metric]
    labels = per_label(true, predicted, names).reset_index()
    tables["per_label"] = labels.sort_values("support", ascending=False, kind="stable")
    if args.confused:
        tables["confused"] = confused_labels(true, predicted, label_names=names).head(args.confused)
    if args.worst or args.mistakes:
        worst, encoder = worst_rows(true, predicted, label_names=names), clf.features_.table
        shown = leading_columns(with_texts_kept(data, encoder), encoder)
        worst = beside(shown.iloc[worst.index], worst)
        if args.mistakes:
            write_table(args.mistakes, worst, joiner=joiner_for(names), excel=args.excel)
        if args.worst:
            tables["worst"] = worst.head(args.worst)

    if args.output is not None:
        write_table(args.output, tables["per_label"], excel=args.excel)
    if args.json:
        records = {name: table.to_dict("records") for name, table in tables.items()}
        print_json({**scores, "rows": len(data), "unseen_tags": unseen, **records})
        return
    print_table(pd.DataFrame(scores.items(), columns=["metric", f"{len(data):,} rows"]))
    for name, table in tables.items():
        print(f"\n{_TITLES[name].format(metric)}:")
        (print_records if name == "worst" else print_table)(table)
