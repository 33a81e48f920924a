"""From the command's options to a classifier, new or saved."""

import argparse
from collections.abc import Sequence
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
from torch_rgmp.io import read
from torch_rgmp.training.runtime import pick_device

_KINDS = [f"{way}{act}" for way in ("", "directed-") for act in ("pull", "push", "none")]

Pairs = Sequence[tuple[str, str]]


def declared_relations(args: argparse.Namespace, hierarchy: Pairs = ()) -> list[Relation]:
    """The relations in the edge lists that `args` name, and else the data's own `hierarchy`."""
    usual = {"hierarchy": hierarchy} if hierarchy else {}
    usual |= given(args, ("hierarchy", "synonyms", "exclusions"))
    relations = [getattr(Relation, kind)(path) for kind, path in usual.items()]
    for name, kind, path in args.relation or ():
        way, _, activation = check_choice("the KIND of --relation", kind, _KINDS).rpartition("-")
        relations.append(Relation(name, path, activation=activation, directed=bool(way)))
    return relations


def new_classifier(
    args: argparse.Namespace, hierarchy: Pairs = ()
) -> RGMPClassifier | LaMPClassifier:
    """The untrained classifier that `args` describe, for data that may declare a `hierarchy`."""
    is_lamp = args.model == "lamp"
    foreign = ["graph"]
    if is_lamp:
        foreign = [*GRAPH_OPTIONS, *RELATION_OPTIONS, *OBEYING_OPTIONS, "num_layers"]
    if args.model != "rgmp":
        foreign += EXPERT_OPTIONS
    refuse(args, foreign, f"does not apply to --model {args.model}")
    params = training_params(args)
    params["column_types"] = dict(args.column_types or ()) or None
    if is_lamp:
        return LaMPClassifier(**params)
    recipe = "paper" if args.model == "paper" else "auto"
    return RGMPClassifier(recipe=recipe, **params, **graph_params(args, hierarchy))


def training_params(args: argparse.Namespace) -> dict[str, Any]:
    """The estimator's parameters among the options of training."""
    params = given(args, (*TRAINING_OPTIONS, *EXPERT_OPTIONS, "checkpoint"))
    if "label_descriptions" in params:
        params["label_descriptions"] = _descriptions(args.label_descriptions)
    return params | {"device": _usable(args.device), "verbose": not args.quiet}


def graph_params(args: argparse.Namespace, hierarchy: Pairs) -> dict[str, Any]:
    """Those that decide its graph of pull and push edges."""
    params = given(args, (*GRAPH_OPTIONS, *OBEYING_OPTIONS))
    if args.percentiles is not None:
        params["percentiles"] = tuple(args.percentiles)
    relations = declared_relations(args, hierarchy)
    if all(relation.constraint == "none" for relation in relations):
        refuse(args, OBEYING_OPTIONS, "needs --hierarchy, --synonyms or --exclusions")
    return params | {"relations": relations or None}


def fit_and_save(clf: Classifier, file: TrainingFile, args: argparse.Namespace) -> None:
    """Train on `file` and any `args.validation`, and write `args.output`."""
    data, features, weight, groups = file
    names, X_val, y_val = data.label_names, None, None
    if args.validation is not None:
        X_val, y_val, _ = NewFile(args.validation, features, names, args).to_score()
    clf.fit(
        data.X,
        data.y,
        weight,
        groups=groups,
        X_val=X_val,
        y_val=y_val,
        label_names=names,
        features=features,
    )
    clf.save(args.output)


def saved_classifier(args: argparse.Namespace) -> Classifier:
    """The classifier in `args.model_file`."""
    moved = given(args, ["text_encoder"])
    return load(args.model_file, device=_usable(args.device), **moved)


def _descriptions(path: str) -> dict[str, str]:
    table = read(path, header_row=0, text_columns=["1", "2"]).X
    if not isinstance(table, pd.DataFrame) or table.shape[1] != 2:
        raise ValueError(f"{path} must have two columns: a label, and its description")
    return {str(label).strip(): str(text) for label, text in table.dropna().to_numpy()}


def _usable(device: str | None) -> str | None:
    try:
        torch.zeros(1, device=pick_device(device)).item()
    except (RuntimeError, AssertionError, ImportError, ValueError):  # each kind fails its own way
        problem = f"--device must be cpu, cuda or cuda:N; torch cannot use {device!r} here"
        raise ValueError(problem) from None
    return device
