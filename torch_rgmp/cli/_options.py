"""Options that several commands share. Each is stored under the library's keyword for it."""

import argparse
import csv
from collections.abc import Iterable
from typing import Any

METRICS = ("example_f1", "micro_f1", "macro_f1", "hamming_accuracy", "subset_accuracy")
# These describe one file, so a model does not remember them.
FILE_OPTIONS = ("format", "encoding", "delimiter", "decimal", "quoting", "header_row", "sheet")
GRAPH_OPTIONS = ("top_k", "percentiles")
RELATION_OPTIONS = ("hierarchy", "synonyms", "exclusions", "relation")

_TRAINING: dict[str, dict[str, Any]] = {
    "max_time": {"type": float, "metavar": "SECONDS", "help": "then keep the best model so far"},
    "max_epochs": {"type": int, "metavar": "N", "help": "the most epochs for each network"},
    "batch_size": {"type": int, "metavar": "N", "help": "rows per update"},
    "learning_rate": {"type": float, "metavar": "RATE", "help": "Adam's peak rate"},
    "patience": {"type": int, "metavar": "N", "help": "epochs without a gain before stopping"},
    "channels": {"type": int, "metavar": "N", "help": "size of each label's state"},
    "num_layers": {"type": int, "metavar": "N", "help": "rounds of message passing"},
    "loss": {"choices": ("bce", "asl"), "help": "cross-entropy (default) or asymmetric loss"},
    "pos_weight": {"type": float, "metavar": "W", "help": "a factor on the loss of present labels"},
    "decision": {"choices": ("auto", "threshold"), "help": "the best rule, or one threshold"},
    "precision": {"choices": ("auto", "float32", "bfloat16"), "help": "of training"},
}
TRAINING_OPTIONS = (*_TRAINING, "metric", "random_state", "respect_relations", "graph")


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that the command has and the user set."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def graph_inputs(args: argparse.Namespace) -> list[str | None]:
    """The files that a graph may be built from: the data, a list of labels, and edge lists."""
    own = [path for *_, path in args.relation or ()]
    return [args.data, *(args.labels or ()), args.hierarchy, args.synonyms, args.exclusions, *own]


def count(text: str) -> int:
    """An argument that is a whole number from 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


def _names(text: str) -> list[str]:
    return next(csv.reader([text], skipinitialspace=True)) or [text]


def _column_type(text: str) -> tuple[str, str]:
    name, _, kind = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected COLUMN=TYPE, got {text!r}")
    return name, kind


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"expected a whole number below 2**32, got {text!r}")
    return int(text)


def add_model_and_data(parser: argparse.ArgumentParser, data: str) -> None:
    """A model file, the file to apply it to, and where to run."""
    parser.add_argument("model_file", metavar="MODEL", help="a file written by rgmp fit")
    parser.add_argument("data", metavar="FILE", help=data)
    add_device(parser)


def add_device(parser: Any) -> None:
    """Where to run."""
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA if there is one)")


def add_metric(parser: Any, purpose: str) -> None:
    """One of the decision metrics."""
    text = f"{purpose}; one of {', '.join(METRICS)}"
    parser.add_argument("--metric", choices=METRICS, metavar="METRIC", help=text)


def add_known(parser: argparse.ArgumentParser) -> None:
    """The column of tags that are already known."""
    parser.add_argument(
        "--known", metavar="COLUMN", help="tags already known; one that is not listed stays open"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    """Results for a program."""
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def add_reading(parser: argparse.ArgumentParser, *, labels: bool = True) -> None:
    """The options of `io.read`."""
    add = parser.add_argument_group("reading the file").add_argument
    if labels:
        add(
            "--labels",
            type=_names,
            action="extend",
            metavar="COLUMNS",
            help="a column of tags; 0/1 columns, as a,b,c or 'tag_*'; or a Mulan XML file",
        )
    add("--tag-separator", metavar="CHARS", help="between tags; '' for one tag per cell")
    add("--format", help="csv, tsv, xlsx, parquet, jsonl, arff, libsvm or npz")
    add("--encoding", help="default: the byte-order mark's, else UTF-8, else Windows-1252")
    add("--delimiter", metavar="CHAR", help="between cells")
    add("--decimal", metavar="MARK", help="'.' or ',', for numbers such as 1,234")
    switch: dict[str, Any] = {"action": "store_false", "default": None}
    add("--no-quoting", dest="quoting", help="quotes are ordinary text", **switch)
    add("--header-row", type=count, metavar="N", help="the line of the column names, from 1")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--one-based", dest="zero_based", help="libsvm features count from 1", **switch)


def add_columns(parser: argparse.ArgumentParser) -> None:
    """What the training file's columns are."""
    add = parser.add_argument_group("columns").add_argument
    add(
        "--type",
        dest="column_types",
        type=_column_type,
        action="append",
        metavar="COLUMN=TYPE",
        help="read a column as number, category, text, date, date-dmy, date-mdy, id or ignore",
    )
    add("--sample-weight", metavar="COLUMN", help="the column of each row's weight in training")
    add("--n-features", type=count, metavar="N", help="the width of a libsvm file")


def add_graph(parser: argparse.ArgumentParser) -> Any:
    """How the label graph is built. Returns the group of options."""
    group = parser.add_argument_group("the label graph")
    either, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    either(
        "--top-k", type=count, metavar="K", help="each label's K strongest pulls and pushes (16)"
    )
    either(
        "--percentiles",
        type=float,
        nargs=2,
        metavar=("PUSH", "PULL"),
        help="the pairs beyond these percentiles of phi; the paper's are 5 95",
    )
    add("--hierarchy", metavar="CSV", help="child,parent pairs: the child implies the parent")
    add("--synonyms", metavar="CSV", help="pairs that imply each other")
    add("--exclusions", metavar="CSV", help="pairs that are never present together")
    add(
        "--relation",
        nargs=3,
        action="append",
        metavar=("NAME", "KIND", "CSV"),
        help="pairs of your own; KIND is pull, push or none, or such as directed-pull",
    )
    return group


def add_training(parser: argparse.ArgumentParser) -> Any:
    """The training file and all that decides the model. Returns the group of training options."""
    parser.add_argument("data", metavar="FILE", help="the labelled rows")
    add_reading(parser)
    add_columns(parser)
    group = parser.add_argument_group("training")
    group.add_argument(
        "--model",
        choices=("rgmp", "paper", "lamp"),
        default="rgmp",
        help="the default recipe, the RGMP paper's, or LaMP",
    )
    add_metric(group, "what decisions aim at (default: example_f1)")
    for name, settings in _TRAINING.items():
        group.add_argument(f"--{name.replace('_', '-')}", **settings)
    group.add_argument(
        "--seed", dest="random_state", type=_seed, default=0, metavar="N", help="default: 0"
    )
    add_device(group)
    add = add_graph(parser).add_argument
    add("--respect-relations", action="store_true", default=None, help="decisions obey them")
    add(
        "--lamp-graph",
        dest="graph",
        choices=("pr", "el", "fc"),
        help="LaMP's edges: between labels that co-occur (default), none, or all",
    )
    return group
