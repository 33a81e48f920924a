"""What `rgmp evaluate --against` reports of two models."""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np

from torch_rgmp.analysis import ModelComparison, compare_models
from torch_rgmp.cli._new_file import NewFile, about
from torch_rgmp.cli._options import data_files, given
from torch_rgmp.cli._printing import print_json
from torch_rgmp.estimators import load
from torch_rgmp.estimators.loading import Classifier
from torch_rgmp.io import write_table


def report_against(new: Classifier, args: argparse.Namespace) -> None:
    """Print how `new` differs from the model in `args.against`, on the same rows."""
    old = load(args.against, device=args.device)
    if old.features_.encoder is not None and args.text_encoder is not None:
        old = load(args.against, device=args.device, text_encoder=args.text_encoder)
    options = given(args, ["corrections"])
    file = NewFile(data_files(args), new.features_, new.label_names_, args)
    rows = file.to_score(**options)

    # The old model reads its own columns, but the new one says which rows and tags there are.
    columns = old.features_.file
    layout = replace(
        file.layout, feature_names=columns.feature_names, zero_based=columns.zero_based
    )
    old_file = NewFile(
        data_files(args), replace(old.features_, file=layout), new.label_names_, args
    )
    old_rows = old_file.labelled(column_types=file.column_types(), **options)
    if not np.array_equal(old_rows.data.row_numbers, rows.data.row_numbers):
        raise ValueError(
            f"{args.data}: the two models use different columns, and so disagree on which rows "
            "are repeated; give one file with a row for each example"
        )

    new.features_ = replace(new.features_, file=file.layout)  # with any further --rename-tag
    names = [*new.label_names_, *rows.unseen]
    with about(args.data):
        result = compare_models(
            new, old, rows.X, rows.y, label_names=names, metric=args.metric, X_old=old_rows.X
        )
    if args.output is not None:
        write_table(args.output, result.per_label.reset_index(), excel=args.excel)
    if args.json:
        print_json(_as_json(result))
    else:
        print(result)


def _as_json(result: ModelComparison) -> dict[str, Any]:
    tables = {"gained": result.gained, "lost": result.lost, "per_label": result.per_label}
    records = {name: table.reset_index().to_dict("records") for name, table in tables.items()}
    return vars(result) | records | {"verdict": result.verdict}
