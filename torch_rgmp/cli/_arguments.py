"""Declaring the arguments that several commands share."""

import argparse
from collections.abc import Iterable
from typing import Any

from torch_rgmp.cli import _values

OptionGroup = argparse._ActionsContainer  # a parser, or a group of its options

# `metrics` has these too, but importing it would keep `--help` waiting.
METRICS = ("example_f1", "micro_f1", "macro_f1", "hamming_accuracy", "subset_accuracy")
# The options that set how long and how a network trains.
EFFORT: dict[str, dict[str, Any]] = {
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


def add_model_and_data(parser: argparse.ArgumentParser, data: str) -> None:
    """A model file, the file to apply it to, and where to run."""
    parser.add_argument("model_file", metavar="MODEL", help="a file written by rgmp fit")
    parser.add_argument("data", metavar="FILE", help=data)
    text = "where the model's text encoder is now, if it has moved"
    parser.add_argument("--text-encoder", metavar="FOLDER", help=text)
    add_device(parser)


def add_more_data(parser: argparse.ArgumentParser) -> None:
    """Further files after `data`, and sheets that correct them."""
    text = "further files; a row with the id and features of an earlier file's row replaces it"
    parser.add_argument("more_data", nargs="*", default=[], metavar="FILE", help=text)
    text = "apply the lines that are marked under 'accept' in a sheet from rgmp audit"
    parser.add_argument("--corrections", action="append", metavar="SHEET", help=text)
    text = "what a tag is in a file that lacks it, though the others often have it"
    parser.add_argument("--tags-not-in-file", choices=("unknown", "absent"), help=text)


def add_keep(parser: OptionGroup, purpose: str = "columns to copy to the output") -> None:
    """The `keep` option of `io.read`."""
    text = f"{purpose}, as a,b or 'a*' or a:c; may be repeated"
    parser.add_argument("--keep", type=_values.names, action="extend", metavar="COLUMNS", help=text)


def add_min_count(parser: OptionGroup) -> None:
    """Leaving out rare labels."""
    text = "leave out tags that fewer than N rows have"
    parser.add_argument("--min-count", type=_values.count, metavar="N", help=text)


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
            type=_values.names,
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
    text = "give a tag another name, or merge it into another; may be repeated"
    add("--rename-tag", dest="rename_tags", action=_values.Renaming, metavar="OLD=NEW", help=text)
    text = "leave a tag out, and keep its rows; may be repeated"
    add("--drop-tag", dest="drop_tags", action="append", metavar="TAG", help=text)
    add("--format", help="csv, tsv, xlsx, parquet, json, jsonl, fasttext, arff, libsvm or npz")
    add("--encoding", help="such as utf-8 or cp1252 (default: detected)")
    add("--delimiter", metavar="CHAR", help="between cells")
    add("--decimal", metavar="MARK", help="'.' or ',', for numbers such as 1,234")
    switch: dict[str, Any] = {"action": "store_false", "default": None}
    add("--no-quoting", dest="quoting", help="quotes are ordinary text", **switch)
    add("--pad-rows", action="store_true", default=None, help="lines may omit their last cells")
    add(
        "--header-row",
        type=_values.line,
        metavar="N",
        help="the line of the column names; 0 for none",
    )
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--one-based", dest="zero_based", help="libsvm features count from 1", **switch)


def add_columns(parser: argparse.ArgumentParser, *, weights: bool = True) -> None:
    """What the training file's columns are."""
    group = parser.add_argument_group("columns")
    add = group.add_argument
    add(
        "--columns",
        type=_values.names,
        action="extend",
        metavar="COLUMNS",
        help="the only columns to learn from, as a,b,c or 'x_*' or a:c",
    )
    add_min_count(group)
    add(
        "--type",
        dest="column_types",
        type=_values.column_type,
        action="append",
        metavar="COLUMN=TYPE",
        help="read columns as number, category, set, text, date, date-dmy, date-mdy, id or ignore",
    )
    if weights:
        add("--sample-weight", metavar="COLUMN", help="the column of each row's weight in training")
    add("--groups", metavar="COLUMN", help="rows with one value there never score each other")
    add("--n-features", type=_values.count, metavar="N", help="the width of a libsvm file")


def add_graph(parser: argparse.ArgumentParser) -> OptionGroup:
    """How the label graph is built. Returns the group of options."""
    group = parser.add_argument_group("the label graph")
    either = group.add_mutually_exclusive_group()
    text = "each label's K strongest pulls and pushes"
    either.add_argument("--top-k", type=_values.count, metavar="K", help=text)
    either.add_argument(
        "--percentiles",
        type=float,
        nargs=2,
        metavar=("PUSH", "PULL"),
        help="the pairs beyond these percentiles of phi; the paper's are 5 95",
    )
    add = group.add_argument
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
        group.add_argument(f"--{name.replace('_', '-')}", **EFFORT[name])
    group.add_argument(
        "--seed", dest="random_state", type=_values.seed, default=0, metavar="N", help="default: 0"
    )
    add_device(group)


def add_text(parser: argparse.ArgumentParser) -> OptionGroup:
    """What helps with columns of text. Returns the group of options."""
    group = parser.add_argument_group("text")
    add = group.add_argument
    text = "a pretrained encoder: a Hugging Face name or folder"
    add("--text-encoder", metavar="NAME", help=text)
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
    add_effort(group, EFFORT)
    add_store_rows(group)
    add = add_text(parser).add_argument
    add("--fine-tune", action="store_true", default=None, help="also train the encoder")
    graph = add_graph(parser)
    add_obeying(graph)
    graph.add_argument(
        "--lamp-graph",
        dest="graph",
        choices=("pr", "el", "fc"),
        help="LaMP's edges: between labels that co-occur (default), none, or all",
    )
    return group
