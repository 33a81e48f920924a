"""The manual's tables on accuracy, from whatever results there are.

A table is a function from the runs, one row for each, to the table's rows. Its name is that of
its mark in `docs/`: `stored_rows` fills `<!-- accuracy-stored-rows -->`.
"""

import argparse

import pandas as pd
from report import Rows, markdown, publish

from studies.tables import classifier, dependence, papers, splits

_OF_STANDARD_SPLITS = (
    classifier.overview,
    classifier.peers,
    classifier.text,
    classifier.stored_rows,
    classifier.membership,
    classifier.rankings,
    classifier.curves,
    classifier.switch,
    classifier.precision,
    classifier.copies,
    dependence.refiner,
    dependence.audit,
    dependence.known,
    dependence.hierarchy,
    dependence.ablation,
    papers.paper,
    papers.ldm,
    papers.stock,
    papers.lamp,
)


def write(runs: pd.DataFrame, args: argparse.Namespace) -> None:
    standard = runs[runs["split"] == 0]
    for table in _OF_STANDARD_SPLITS:
        _publish(table.__name__.replace("_", "-"), table(standard), args)

    repeated = runs[runs["split"] > 0]
    rows = splits.table(repeated)
    _publish("splits", rows, args)
    if rows and repeated["split"].nunique() > 1:
        splits.plot(repeated, args.out / "accuracy-splits.png")


def _publish(name: str, rows: Rows, args: argparse.Namespace) -> None:
    if rows:
        publish(f"accuracy-{name}", markdown(pd.DataFrame(rows)), args)
