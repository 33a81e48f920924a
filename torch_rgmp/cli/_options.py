"""The parsed options, by what they are for. Each is stored under the library's keyword for it."""

import argparse
from collections.abc import Iterable
from typing import Any

from torch_rgmp.cli._arguments import EFFORT

# A model remembers these, and reads later files by them.
REMEMBERED_OPTIONS = (
    "labels",
    "tag_separator",
    "tag_names",
    "rename_tags",
    "drop_tags",
    "tags_not_in_file",
    "empty_labels",
    "untagged_rows",
    "repeated_rows",
    "zero_based",
)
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
TRAINING_OPTIONS = (*EFFORT, "metric", "random_state", "graph", "store_rows")
EXPERT_OPTIONS = ("text_encoder", "fine_tune", "label_descriptions")
OBEYING_OPTIONS = ("respect_relations", "coherent")


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that the command has and the user set."""
    values = {name: getattr(args, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def refuse(args: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    """Raise an error if the user set one of these options."""
    found = list(given(args, names))
    if found:
        raise ValueError(f"{args.flags[found[0]]} {reason}")


def data_files(args: argparse.Namespace) -> list[str]:
    """The files of rows, which some commands take several of."""
    return [args.data, *getattr(args, "more_data", ())]


def data_inputs(args: argparse.Namespace) -> list[str | None]:
    """The files that reading the rows may open."""
    files: list[str | None] = [*data_files(args)]
    files += given(args, ["tag_names", "label_descriptions"]).values()
    for several in given(
        args, ["labels", "corrections"]
    ).values():  # the first may name an XML file
        files += several
    return files


def graph_inputs(args: argparse.Namespace) -> list[str | None]:
    """The files that a graph may be built from: the data, a list of labels, and edge lists."""
    edge_lists = [path for _, _, path in args.relation or ()]
    return [*data_inputs(args), args.hierarchy, args.synonyms, args.exclusions, *edge_lists]
