"""Options that several commands share. Each is stored under the library's keyword for it."""

import argparse
import csv
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

OptionGroup = argparse._ActionsContainer  # a parser, or a group of its options

METRICS = ("example_f1", "micro_f1", "macro_f1", "hamming_accuracy", "subset_accuracy")
ROW_OPTIONS = ("empty_labels", "untagged_rows", "repeated_rows")
REMEMBERED_OPTIONS = ("labels", "tag_separator", "zero_based", "tag_names", *ROW_OPTIONS)
# These describe one file. Of them, a model keeps only the decimal marks and a lack of header.
FILE_OPTIONS = (
    "format",
    "encoding",
    "delimiter",
    "decimal",
    "quoting",
    "pad_rows",
    "header_row",
    "sheet",
)
GRAPH_OPTIONS = ("top_k", "percentiles")
RELATION_OPTIONS = ("hierarchy", "synonyms", "exclusions", "relation")

_TRAINING: dict[str, dict[str, Any]] = {
    "max_time": {"type": float, "metavar": "SECONDS", "help": "then keep the best model so far"},
    "max_epochs": {"type": int, "metavar": "N", "help": "the most epochs for each network"},
    "batch_size": {"type": int, "metavar": "N", "help": "rows per update"},
    "learning_rate": {"type": float, "metavar": "RATE", "help": "Adam's peak rate"},
    "patience": {"type": int, "metavar": "N", "help": "epochs without a gain before stopping"},
    "monitor": {"metavar": "NAME", "help": "what early stopping follows: loss, or a metric"},
    "channels": {"type": int, "metavar": "N", "help": "size of each label's state"},
    "num_layers": {"type": int, "metavar": "N", "help": "rounds of message passing"},
    "loss": {"choices": ("bce", "asl"), "help": "cross-entropy (default) or asymmetric loss"},
    "pos_weight": {"type": float, "metavar": "W", "help": "a factor on the loss of present labels"},
    "decision": {"choices": ("auto", "threshold"), "help": "the best rule, or one threshold"},
    "precision": {"choices": ("auto", "float32", "bfloat16"), "help": "of training"},
}
TRAINING_OPTIONS = (*_TRAINING, "metric", "random_state", "graph", "store_rows")
EXPERT_OPTIONS = ("text_encoder", "fine_tune", "label_descriptions")
OBEYING_OPTIONS = ("respect_relations", "coherent")


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that the command has and the user set."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def refuse(args: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    """Raise an error if the user set one of these options."""
    if found := list(given(args, names)):
        raise ValueError(f"{args.flags[found[0]]} {reason}")


def data_files(args: argparse.Namespace) -> list[str]:
    """The files of rows, which some commands take several of."""
    return [args.data, *getattr(args, "more_data", ())]


def data_inputs(args: argparse.Namespace) -> list[str | None]:
    """The files that reading the rows may open."""
    named = given(args, ("tag_names", "label_descriptions")).values()
    return [*data_files(args), *(getattr(args, "labels", None) or ()), *named]


def graph_inputs(args: argparse.Namespace) -> list[str | None]:
    """The files that a graph may be built from: the data, a list of labels, and edge lists."""
    own = [path for *_, path in args.relation or ()]
    return [*data_inputs(args), args.hierarchy, args.synonyms, args.exclusions, *own]


def count(text: str) -> int:
    """An argument that is a whole number from 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


def fraction(text: str) -> float:
    """An argument that is a number between 0 and 1."""
    with suppress(ValueError):
        if 0 < (value := float(text)) < 1:
            return value
    raise argparse.ArgumentTypeError(f"expected a number between 0 and 1, as 0.9, got {text!r}")


def _line(text: str) -> int:
    return 0 if text == "0" else count(text)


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
    text = "where the model's text encoder is now, if it has moved"
    parser.add_argument("--text-encoder", metavar="FOLDER", help=text)
    add_device(parser)


def add_more_data(parser: argparse.ArgumentParser) -> None:
    """Further files after `data`."""
    text = "further files with the same columns, whose rows are joined"
    parser.add_argument("more_data", nargs="*", default=[], metavar="FILE", help=text)


def add_keep(parser: OptionGroup, purpose: str = "columns to copy to the output") -> None:
    """The `keep` option of `io.read`."""
    text = f"{purpose}, as a,b or 'a*' or a:c; may be repeated"
    parser.add_argument("--keep", type=_names, action="extend", metavar="COLUMNS", help=text)


def add_min_count(parser: OptionGroup) -> None:
    """Leaving out rare labels."""
    text = "leave out tags that fewer than N rows have"
    parser.add_argument("--min-count", type=count, metavar="N", help=text)


def add_device(parser: OptionGroup) -> None:
    """Where to run."""
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA if there is one)")


def add_metric(parser: OptionGroup, purpose: str) -> None:
    """One of the decision metrics."""
    text = f"{purpose}; one of {', '.join(METRICS)}"
    parser.add_argument("--metric", choices=METRICS, metavar="METRIC", help=text)


def add_known(parser: argparse.ArgumentParser) -> None:
    """The column of tags that are already known."""
    parser.add_argument(
        "--known", metavar="COLUMN", help="tags already known; one that is not listed stays open"
    )


def add_per_label(parser: OptionGroup) -> None:
    """A stated precision for each label."""
    text = "the stated precision holds for each label with enough examples, and not only overall"
    parser.add_argument("--per-label", action="store_true", help=text)


def add_json(parser: argparse.ArgumentParser) -> None:
    """Results for a program."""
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def add_excel(parser: argparse.ArgumentParser) -> None:
    """The `excel` option of `io.write_table`."""
    text = "start a CSV with the byte-order mark that Excel needs to read UTF-8"
    parser.add_argument("--excel", action="store_true", help=text)


def add_reading(parser: argparse.ArgumentParser, *, labels: bool = True) -> None:
    """The options of `io.read`."""
    add = parser.add_argument_group("reading the file").add_argument
    if labels:
        add(
            "--labels",
            type=_names,
            action="extend",
            metavar="COLUMNS",
            help="columns of tags or of 0/1, as a,b,c or 'tag_*' or a:c; or a Mulan XML file",
        )
        text = "what an empty cell means among columns of 0/1"
        add("--empty-labels", choices=("absent", "missing"), help=text)
        text = "keep rows without tags if none applies; skip them if they are not yet tagged"
        add("--untagged-rows", choices=("keep", "skip"), help=text)
        text = "merge equal rows if the file has a row for each tag"
        add("--repeated-rows", choices=("keep", "merge"), help=text)
    add("--tag-separator", metavar="CHARS", help="between tags; '' for one tag per cell")
    add("--tag-names", metavar="FILE", help="names for tags that are numbers, one per line from 0")
    add("--format", help="csv, tsv, xlsx, parquet, json, jsonl, fasttext, arff, libsvm or npz")
    add("--encoding", help="such as utf-8 or cp1252 (default: detected)")
    add("--delimiter", metavar="CHAR", help="between cells")
    add("--decimal", metavar="MARK", help="'.' or ',', for numbers such as 1,234")
    switch: dict[str, Any] = {"action": "store_false", "default": None}
    add("--no-quoting", dest="quoting", help="quotes are ordinary text", **switch)
    add("--pad-rows", action="store_true", default=None, help="lines may omit their last cells")
    add("--header-row", type=_line, metavar="N", help="the line of the column names; 0 for none")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--one-based", dest="zero_based", help="libsvm features count from 1", **switch)


def add_columns(parser: argparse.ArgumentParser, *, weights: bool = True) -> None:
    """What the training file's columns are."""
    add = (group := parser.add_argument_group("columns")).add_argument
    add(
        "--columns",
        type=_names,
        action="extend",
        metavar="COLUMNS",
        help="the only columns to learn from, as a,b,c or 'x_*' or a:c",
    )
    add_min_count(group)
    add(
        "--type",
        dest="column_types",
        type=_column_type,
        action="append",
        metavar="COLUMN=TYPE",
        help="read columns as number, category, set, text, date, date-dmy, date-mdy, id or ignore",
    )
    if weights:
        add("--sample-weight", metavar="COLUMN", help="the column of each row's weight in training")
    add("--groups", metavar="COLUMN", help="rows with one value there never score each other")
    add("--n-features", type=count, metavar="N", help="the width of a libsvm file")


def add_graph(parser: argparse.ArgumentParser) -> OptionGroup:
    """How the label graph is built. Returns the group of options."""
    group = parser.add_argument_group("the label graph")
    either, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    either("--top-k", type=count, metavar="K", help="each label's K strongest pulls and pushes")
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


def add_obeying(group: OptionGroup) -> None:
    """What obeys the declared relations."""
    add = group.add_argument
    either_way = argparse.BooleanOptionalAction
    add("--respect-relations", action=either_way, help="decisions obey them (the default)")
    add("--coherent", action="store_true", default=None, help="probabilities obey them too")


def add_labelled_files(parser: argparse.ArgumentParser, text: str) -> None:
    """The files to learn from, and how to read them."""
    parser.add_argument("data", metavar="FILE", help=text)
    add_more_data(parser)
    add_reading(parser)


def add_effort(group: OptionGroup, names: Iterable[str]) -> None:
    """These options of training, the seed and the device."""
    for name in names:
        group.add_argument(f"--{name.replace('_', '-')}", **_TRAINING[name])
    group.add_argument(
        "--seed", dest="random_state", type=_seed, default=0, metavar="N", help="default: 0"
    )
    add_device(group)


def add_text(parser: argparse.ArgumentParser) -> OptionGroup:
    """What helps with columns of text. Returns the group of options."""
    add = (group := parser.add_argument_group("text")).add_argument
    add(
        "--text-encoder", metavar="NAME", help="a pretrained encoder: a Hugging Face name or folder"
    )
    add("--label-descriptions", metavar="FILE", help="rows of a label and what it means; no header")
    return group


def add_store_rows(group: OptionGroup) -> None:
    """Whether the model file may hold training rows."""
    add = group.add_mutually_exclusive_group().add_argument
    text = "keep training rows out of the model file, as is the default"
    add("--no-rows", dest="store_rows", action="store_false", default=None, help=text)
    text = "let the model file hold training rows, which can add a little accuracy"
    add("--store-rows", action="store_true", default=None, help=text)


def add_training(parser: argparse.ArgumentParser) -> OptionGroup:
    """The training file and all that decides the model. Returns the group of training options."""
    add_labelled_files(parser, "the labelled rows")
    add_columns(parser)
    group = parser.add_argument_group("training")
    group.add_argument(
        "--model",
        choices=("rgmp", "paper", "lamp"),
        default="rgmp",
        help="the default recipe, the RGMP paper's, or LaMP",
    )
    add_metric(group, "what decisions aim at (default: example_f1)")
    add_effort(group, _TRAINING)
    add_store_rows(group)
    add = add_text(parser).add_argument
    add("--fine-tune", action="store_true", default=None, help="also train the encoder")
    add_obeying(graph := add_graph(parser))
    graph.add_argument(
        "--lamp-graph",
        dest="graph",
        choices=("pr", "el", "fc"),
        help="LaMP's edges: between labels that co-occur (default), none, or all",
    )
    return group
