"""`rgmp predict`."""

import argparse
from collections.abc import Iterator

from torch_rgmp.cli import _arguments, _options, _values
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._output import TABLES, check_output, suffix

SUMMARY = "Tag the rows of a file."

_BATCH_ROWS = 4096
_BATCH_CELLS = 1 << 22  # rows times labels: 16 MB of probabilities


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    _arguments.add_model_and_data(parser, "the rows to tag")
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help=f"{', '.join(TABLES)} (default: CSV on stdout)")
    _arguments.add_excel(parser)
    add("--probabilities", action="store_true", help="write each label's probability")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--top-k", type=_values.count, metavar="K", help="the K best labels")
    _arguments.add_metric(either, "what decisions aim at (default: as in training)")
    either.add_argument(
        "--min-precision",
        type=_values.fraction,
        metavar="P",
        help="only as many tags as leave this share of them right; marks rows to review",
    )
    _arguments.add_per_label(parser)
    _arguments.add_known(parser)
    add("--id", action="append", metavar="COLUMN", help="names each row (default: the id column)")
    _arguments.add_keep(parser)
    add(
        "--confidences",
        action=argparse.BooleanOptionalAction,
        help="write each tag's probability beside the tags (default: with --keep, and in xlsx)",
    )
    add("--batch-size", type=_values.count, metavar="N", help="rows to hold in memory at once")
    _arguments.add_reading(parser, labels=False)


def run(args: argparse.Namespace, console: Console) -> None:
    """Write one row of output for each row of the file, a batch at a time."""
    output = None if args.output == "-" else args.output
    check_output(output, [args.model_file, *_options.data_inputs(args)], TABLES)
    _check_decision_options(args)
    if args.confidences is None:
        args.confidences = bool(args.keep) or suffix(output or "") == ".xlsx"

    # These take seconds to import, which `--help` and a wrong option should not wait for.
    import pandas as pd

    from torch_rgmp.cli._models import saved_classifier
    from torch_rgmp.cli._new_file import NewFile, about
    from torch_rgmp.cli._results import results
    from torch_rgmp.cli._sheet import beside, joiner_for, leading_columns
    from torch_rgmp.io import NoRowsError, write_table

    clf = saved_classifier(args)
    names = clf.label_names_
    table = clf.features_.table
    file = NewFile([args.data], clf.features_, names, args)
    if (args.top_k or 0) > len(names):
        raise ValueError(f"--top-k is {args.top_k}, but the model has only {len(names)} labels")
    size = args.batch_size or max(1, min(_BATCH_ROWS, _BATCH_CELLS // len(names)))

    def sheets() -> Iterator[pd.DataFrame]:
        done = 0
        try:
            for batch in file.batches(size, args.known):
                found = results(clf, batch.X, batch.known, batch.unseen_tags(len(names)), args)
                yield beside(leading_columns(batch.data, table, args.id), found)
                done += len(found)
                if output is not None:
                    console.note(f"tagged {done:,} rows")
        except NoRowsError as error:
            console.warn(f"{error}, so the output has none")
            id_column = table.id_column_ if table else None
            ids = args.id or [str(id_column or "row")]
            inputs = pd.DataFrame(columns=list(dict.fromkeys([*ids, *(args.keep or ())])))
            yield beside(inputs, results(clf, [], None, [], args))

    with about(args.data), console.tallying():
        joiner = joiner_for(names, file.layout.tag_separator)
        write_table(output, sheets(), joiner=joiner, excel=args.excel)


def _check_decision_options(args: argparse.Namespace) -> None:
    if args.probabilities:
        reason = "decides tags, so it does not go with --probabilities"
        _options.refuse(args, ["metric", "min_precision"], reason)
    if args.per_label and args.min_precision is None:
        raise ValueError("--per-label needs --min-precision")
