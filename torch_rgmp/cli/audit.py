"""`rgmp audit`."""

import argparse

from torch_rgmp.cli import _arguments, _options, _values
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._output import TABLES, check_output

SUMMARY = "List the tags of a labelled file that are most likely missing or wrong."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    _arguments.add_labelled_files(parser, "the labelled rows")
    add = parser.add_argument
    add("-o", "--output", metavar="SHEET", help=f"the file to write, as {', '.join(TABLES)}")
    add("--limit", type=_values.count, default=100, metavar="N", help="suspects to list (100)")
    _arguments.add_keep(parser, "columns to show with each row, in place of its texts")
    _arguments.add_excel(parser)
    _arguments.add_columns(parser, weights=False)
    _arguments.add_text(parser)
    _arguments.add_effort(parser.add_argument_group("training"), ("max_time", "max_epochs"))


def run(args: argparse.Namespace, console: Console) -> None:
    """Write a line for each suspect, with the row's own text and tags."""
    check_output(args.output, _options.data_inputs(args), TABLES)

    import pandas as pd

    from torch_rgmp._utils.labels import tags_of
    from torch_rgmp.analysis import audit
    from torch_rgmp.cli._models import training_params
    from torch_rgmp.cli._printing import print_records
    from torch_rgmp.cli._sheet import beside, joiner_for, leading_columns, with_texts_kept
    from torch_rgmp.cli._training_file import read_training_file
    from torch_rgmp.estimators import RGMPClassifier
    from torch_rgmp.io import write_table

    data, features, _, groups = read_training_file(args, console)
    found = audit(
        data.X,
        data.y,
        label_names=data.label_names,
        groups=groups,
        limit=args.limit,
        random_state=args.random_state,
        estimator=RGMPClassifier(**training_params(args)),
        features=features,
    )
    rows = with_texts_kept(data, features.table).take(found.pop("row").to_numpy())
    found["score"] = found["score"].round(3)
    found["tags"] = tags_of(rows.y, data.label_names)
    found["accept"] = None  # for a reviewer to mark
    shown = leading_columns(rows, features.table)
    ids = None if features.table is None else features.table.ids(data.X)
    if ids is not None and not (ids.is_unique and ids.notna().all()):
        shown = beside(shown, pd.DataFrame({"row": rows.row_numbers}))
    sheet = beside(shown, found)
    if args.output is None:
        print_records(sheet)
        return
    write_table(args.output, sheet, joiner=joiner_for(data.label_names), excel=args.excel)
    console.note(f"wrote {len(sheet):,} suspects to {args.output}")
    console.note("  put an x under 'accept' where a line is right, then fit with --corrections")
