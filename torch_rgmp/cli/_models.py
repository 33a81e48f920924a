"""From the command's options to a classifier, new or saved."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from torch_rgmp._utils.checks import check_choice
from torch_rgmp.cli._new_file import NewFile
from torch_rgmp.cli._options import (
    EXPERT_OPTIONS,
    GRAPH_OPTIONS,
    OBEYING_OPTIONS,
    RELATION_OPTIONS,
    TRAINING_OPTIONS,
    given,
    refuse,
)
from torch_rgmp.cli._training_file import TrainingFile
from torch_rgmp.estimators import LaMPClassifier, RGMPClassifier, load
from torch_rgmp.estimators.loading import Classifier
from torch_rgmp.graph import Relation
from torch_rgmp.io import changed_tags, read
from torch_rgmp.training.runtime import pick_device

_KINDS = ("pull", "push", "none", "directed-pull", "directed-push", "directed-none")

Pairs = Sequence[tuple[str, str]]


def declared_relations(args: argparse.Namespace, hierarchy: Pairs = ()) -> list[Relation]:
    """The relations in the edge lists that `args` name, and else the data's own `hierarchy`."""
    relations = []
    if args.hierarchy is not None or hierarchy:
        relations.append(Relation.hierarchy(args.hierarchy or hierarchy))
    if args.synonyms is not None:
        relations.append(Relation.synonyms(args.synonyms))
    if args.exclusions is not None:
        relations.append(Relation.exclusions(args.exclusions))
    for name, kind, path in args.relation or ():
        check_choice("the KIND of --relation", kind, _KINDS)
        activation = kind.removeprefix("directed-")
        relations.append(Relation(name, path, activation=activation, directed=activation != kind))
    if not given(args, ["rename_tags", "drop_tags"]):
        return relations
    changed = [_with_changed_tags(relation, args) for relation in relations]
    return [relation for relation in changed if relation.edges]


def new_classifier(
    args: argparse.Namespace, hierarchy: Pairs = ()
) -> RGMPClassifier | LaMPClassifier:
    """The untrained classifier that `args` describe, for data that may declare a `hierarchy`."""
    if args.model == "lamp":
        unused = [*GRAPH_OPTIONS, *RELATION_OPTIONS, *OBEYING_OPTIONS, "num_layers"]
    else:
        unused = ["graph"]
    if args.model != "rgmp":
        unused += EXPERT_OPTIONS
    refuse(args, unused, f"does not apply to --model {args.model}")
    params = training_params(args)
    params["column_types"] = dict(args.column_types or ()) or None
    if args.model == "lamp":
        return LaMPClassifier(**params)
    recipe = "paper" if args.model == "paper" else "auto"
    return RGMPClassifier(recipe=recipe, **params, **graph_params(args, hierarchy))


def training_params(args: argparse.Namespace) -> dict[str, Any]:
    """The estimator's parameters among the options of training."""
    params = given(args, (*TRAINING_OPTIONS, *EXPERT_OPTIONS, "checkpoint"))
    if "label_descriptions" in params:
        params["label_descriptions"] = _descriptions(args)
    return params | {"device": _usable(args.device), "verbose": not args.quiet}


def graph_params(args: argparse.Namespace, hierarchy: Pairs) -> dict[str, Any]:
    """The estimator's parameters that decide its graph."""
    params = given(args, (*GRAPH_OPTIONS, *OBEYING_OPTIONS))
    if args.percentiles is not None:
        params["percentiles"] = tuple(args.percentiles)
    relations = declared_relations(args, hierarchy)
    if all(relation.constraint == "none" for relation in relations):
        refuse(args, OBEYING_OPTIONS, "needs --hierarchy, --synonyms or --exclusions")
    return params | {"relations": relations or None}


def fit_and_save(clf: Classifier, file: TrainingFile, args: argparse.Namespace) -> None:
    """Train on `file` and any `args.validation`, and write `args.output`."""
    names = file.data.label_names
    X_val = None
    y_val = None
    if args.validation is not None:
        validation = NewFile([args.validation], file.features, names, args).to_score()
        X_val = validation.X
        y_val = validation.y[:, : len(names)]
    clf.fit(
        file.data.X,
        file.data.y,
        file.weight,
        groups=file.groups,
        X_val=X_val,
        y_val=y_val,
        label_names=names,
        features=file.features,
    )
    clf.save(args.output)


def saved_classifier(args: argparse.Namespace) -> Classifier:
    """The classifier in `args.model_file`."""
    moved = given(args, ["text_encoder"])
    return load(args.model_file, device=_usable(args.device), **moved)


def _changed(tags: Sequence[str], args: argparse.Namespace) -> dict[str, str | None]:
    return changed_tags(tags, args.rename_tags or {}, args.drop_tags or (), labels=())


def _with_changed_tags(relation: Relation, args: argparse.Namespace) -> Relation:
    """`relation` under --rename-tag and --drop-tag."""
    names = _changed(list({tag for pair in relation.edges for tag in pair}), args)
    if relation.directed and relation.constraint == "implies":  # a hierarchy passes over them
        names = {tag: name or tag for tag, name in names.items()}
    pairs = [(names[first], names[second]) for first, second in relation.edges]
    return replace(relation, edges=[pair for pair in pairs if all(pair) and pair[0] != pair[1]])


def _descriptions(args: argparse.Namespace) -> dict[str, str]:
    """Each label's description. Of tags that are merged, the descriptions are joined."""
    path = args.label_descriptions
    table = read(path, header_row=0, text_columns=["1", "2"]).X
    if not isinstance(table, pd.DataFrame) or table.shape[1] != 2:
        raise ValueError(f"{path} must have two columns: a label, and its description")
    written = {str(tag).strip(): str(text) for tag, text in table.dropna().to_numpy()}
    texts: dict[str, list[str]] = {}
    for tag, label in _changed(list(written), args).items():
        if label is not None:
            texts.setdefault(label, []).append(written[tag])
    return {label: " ".join(parts) for label, parts in texts.items()}


def _usable(device: str | None) -> str | None:
    try:
        torch.zeros(1, device=pick_device(device)).item()
    except (RuntimeError, AssertionError, ImportError, ValueError):  # each kind fails its own way
        problem = f"--device must be cpu, cuda or cuda:N; torch cannot use {device!r} here"
        raise ValueError(problem) from None
    return device
