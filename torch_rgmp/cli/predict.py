"""`rgmp predict`."""

import argparse
from collections.abc import Iterator
from itertools import chain
from typing import Any

from torch_rgmp.cli import _options
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._output import TABLES, check_output, write_table

SUMMARY = "Tag the rows of a file."

_BATCH_ROWS, _BATCH_CELLS = 4096, 1 << 22


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    _options.add_model_and_data(parser, "the rows to tag")
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help=".csv, .tsv or .jsonl (default: CSV on stdout)")
    add("--probabilities", action="store_true", help="write each label's probability")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--top-k", type=_options.count, metavar="K", help="the K best labels")
    _options.add_metric(either, "what decisions aim at (default: as in training)")
    _options.add_known(parser)
    add("--id", metavar="COLUMN", help="the column to copy to the output (default: the id column)")
    add("--batch-size", type=_options.count, metavar="N", help="rows to hold in memory at once")
    _options.add_reading(parser, labels=False)


def run(args: argparse.Namespace, console: Console) -> None:
    """Write one row of output for each row of the file, a batch at a time."""
    output = None if args.output == "-" else args.output
    check_output(output, [args.model_file, args.data], TABLES)
    if args.probabilities and args.metric:
        raise ValueError("--metric decides tags, so it does not go with --probabilities")

    from torch_rgmp.cli._layout import Layout, about
    from torch_rgmp.cli._models import saved_classifier

    clf = saved_classifier(args)
    layout, names = Layout.of_model(clf, args), clf.label_names_
    if (args.top_k or 0) > len(names):
        raise ValueError(f"--top-k is {args.top_k}, but the model has only {len(names)} labels")
    size = args.batch_size or max(1, min(_BATCH_ROWS, _BATCH_CELLS // len(names)))

    def rows() -> Iterator[list[Any]]:
        """The header, then the results."""
        done = 0
        for batch in layout.batches(args, size):
            results = _results(clf, batch, args)
            title, ids = _ids(layout.table, batch.data, args.id, done)
            if not done:
                columns = _columns(names, args)
                yield [f"input_{title}" if title in columns else title, *columns]
            yield from ([key, *result] for key, result in zip(ids, results, strict=True))
            done += len(ids)
            if output is not None:
                console.note(f"tagged {done:,} rows")

    with about(args.data):
        stream = rows()
        write_table(output, next(stream), stream, joiner=_joiner(names, layout.tag_separator))


def _columns(names: list[str], args: argparse.Namespace) -> list[str]:
    if not args.probabilities:
        return ["tags"]
    if args.top_k is None:
        return names
    return [f"{what}_{i + 1}" for i in range(args.top_k) for what in ("tag", "probability")]


def _results(clf: Any, batch: Any, args: argparse.Namespace) -> list[list[Any]]:
    X, known = batch.X, batch.known
    if args.top_k is None:
        if args.probabilities:
            return [_rounded(row) for row in clf.predict_proba(X, known=known)]
        return [[tags] for tags in clf.predict_tags(X, metric=args.metric, known=known)]
    best, proba = clf.predict_top_k(X, args.top_k, known=known)
    tags = [[clf.label_names_[i] for i in row] for row in best]
    if not args.probabilities:
        return [[row] for row in tags]
    pairs = (zip(row, _rounded(p), strict=True) for row, p in zip(tags, proba, strict=True))
    return [list(chain.from_iterable(row)) for row in pairs]


def _rounded(proba: Any) -> list[float]:
    return [float(f"{value:.6g}") for value in proba.tolist()]


def _ids(table: Any, data: Any, name: str | None, done: int) -> tuple[str, list[Any]]:
    """The title and cells of the output's first column: the id, or else the row's number."""
    from torch_rgmp.cli._layout import find_column

    is_table = hasattr(data.X, "iloc")
    if name is not None:
        if not is_table:
            raise ValueError("--id names a column, which only a table has")
        ids = data.X.iloc[:, find_column(data.feature_names, name, "--id")]
    else:
        ids = table.ids(data.X) if table and is_table else None
    if ids is None:
        return "row", list(range(done + 1, done + len(data) + 1))
    return str(ids.name), ids.astype(object).where(ids.notna(), None).tolist()


def _joiner(names: list[str], preferred: str | None) -> str:
    """A separator that is in no label's name, so that the tags can be split again."""
    used = set("".join(names))
    return next((mark for mark in f"{preferred or ''};|," if mark not in used), "\n")
