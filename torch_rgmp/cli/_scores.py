"""What `rgmp evaluate` reports of one model."""

import argparse

import pandas as pd
from scipy import sparse

from torch_rgmp._utils.labels import widened, widened_scores
from torch_rgmp._utils.messages import listing
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._new_file import LabelledRows, NewFile, about
from torch_rgmp.cli._options import data_files, given
from torch_rgmp.cli._printing import print_json, print_records, print_table
from torch_rgmp.cli._sheet import beside, joiner_for, leading_columns, with_texts_kept
from torch_rgmp.estimators.loading import Classifier
from torch_rgmp.io import write_table
from torch_rgmp.metrics import METRICS, confused_labels, evaluate, per_label, worst_rows

_TITLES = {
    "precision_coverage": "At each --min-precision; coverage is the share of rows that get a tag",
    "per_label": "Each label, decided for {}",
    "confused": "Tags that were missed where another was wrongly given, decided for {}",
    "worst": "The worst rows, decided for {}",
}


def report_scores(clf: Classifier, args: argparse.Namespace, console: Console) -> None:
    """Print every metric, precision against coverage, each label, and any mistakes asked for."""
    file = NewFile(data_files(args), clf.features_, clf.label_names_, args)
    rows = file.to_score(**given(args, ["corrections"]))
    if rows.unseen:
        unseen = listing(rows.unseen)
        console.warn(f"{args.data}: tags that the model lacks count as missed: {unseen}")
    names = [*clf.label_names_, *rows.unseen]
    metric = args.metric or clf.metric

    tables = {}
    with about(args.data):
        proba = clf.predict_proba(rows.X, sparse=None)
        if clf.rules_.precision is not None:  # which a model from version 0.1 lacks
            tables["precision_coverage"] = _precision_coverage(clf, rows, proba, args.per_label)
    decided = {name: widened(clf.decide(proba, metric=name), len(names)) for name in METRICS}
    scores = evaluate(rows.y, widened_scores(proba, len(names)), decided)

    labels = per_label(rows.y, decided[metric], names).reset_index()
    tables["per_label"] = labels.sort_values("support", ascending=False, kind="stable")
    if args.confused:
        confused = confused_labels(rows.y, decided[metric], label_names=names)
        tables["confused"] = confused.head(args.confused)
    if args.worst or args.mistakes:
        worst = _worst_rows(clf, rows, decided[metric], names)
        if args.mistakes:
            write_table(args.mistakes, worst, joiner=joiner_for(names), excel=args.excel)
        if args.worst:
            tables["worst"] = worst.head(args.worst)

    if args.output is not None:
        write_table(args.output, tables["per_label"], excel=args.excel)
    if args.json:
        records = {name: table.to_dict("records") for name, table in tables.items()}
        print_json({**scores, "rows": len(rows.data), "unseen_tags": rows.unseen, **records})
    else:
        _print_report(scores, len(rows.data), tables, metric)


def _precision_coverage(
    clf: Classifier, rows: LabelledRows, proba: Matrix, is_per_label: bool
) -> pd.DataFrame:
    y = rows.y[:, : len(clf.label_names_)]
    table = clf.precision_coverage(rows.X, y, per_label=is_per_label, proba=proba)
    table["recall"] *= (y.data == 1).sum() / (rows.y.data == 1).sum()  # unseen tags are missed
    return table.reset_index()


def _worst_rows(
    clf: Classifier, rows: LabelledRows, decided: sparse.csr_array, names: list[str]
) -> pd.DataFrame:
    worst = worst_rows(rows.y, decided, label_names=names)
    table = clf.features_.table
    shown = leading_columns(with_texts_kept(rows.data, table), table)
    return beside(shown.iloc[worst.index], worst)


def _print_report(
    scores: dict[str, float], num_rows: int, tables: dict[str, pd.DataFrame], metric: str
) -> None:
    print_table(pd.DataFrame(scores.items(), columns=["metric", f"{num_rows:,} rows"]))
    for name, table in tables.items():
        print(f"\n{_TITLES[name].format(metric)}:")
        if name == "worst":
            print_records(table)
        else:
            print_table(table)
