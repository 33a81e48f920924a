"""From the command's options to a classifier, new or saved."""

import argparse
from typing import Any

import torch

from torch_rgmp._checks import check_choice
from torch_rgmp.cli._options import GRAPH_OPTIONS, RELATION_OPTIONS, TRAINING_OPTIONS, given
from torch_rgmp.estimators import LaMPClassifier, RGMPClassifier, load
from torch_rgmp.graph import Relation
from torch_rgmp.training.runtime import pick_device

_KINDS = [f"{way}{act}" for way in ("", "directed-") for act in ("pull", "push", "none")]


def declared_relations(args: argparse.Namespace) -> list[Relation]:
    """The relations in the edge lists that `args` name."""
    usual = given(args, ("hierarchy", "synonyms", "exclusions"))
    relations = [getattr(Relation, kind)(path) for kind, path in usual.items()]
    for name, kind, path in args.relation or ():
        way, _, activation = check_choice("the KIND of --relation", kind, _KINDS).rpartition("-")
        relations.append(Relation(name, path, activation=activation, directed=bool(way)))
    return relations


def new_classifier(args: argparse.Namespace) -> Any:
    """The untrained classifier that `args` describe."""
    is_lamp = args.model == "lamp"
    foreign = ["graph"]
    if is_lamp:
        foreign = [*GRAPH_OPTIONS, *RELATION_OPTIONS, "respect_relations", "num_layers"]
    for name in given(args, foreign):
        raise ValueError(f"{args.flags[name]} does not apply to --model {args.model}")
    params = given(args, (*TRAINING_OPTIONS, *GRAPH_OPTIONS, "checkpoint"))
    params |= {"device": _usable(args.device), "verbose": not args.quiet}
    params["column_types"] = dict(args.column_types or ()) or None
    if args.percentiles is not None:
        params["percentiles"] = tuple(args.percentiles)
    if is_lamp:
        return LaMPClassifier(**params)
    relations = declared_relations(args)
    if args.respect_relations and all(r.constraint == "none" for r in relations):
        raise ValueError("--respect-relations needs --hierarchy, --synonyms or --exclusions")
    recipe = "paper" if args.model == "paper" else "auto"
    return RGMPClassifier(recipe=recipe, relations=relations or None, **params)


def saved_classifier(args: argparse.Namespace) -> Any:
    """The classifier in `args.model_file`."""
    return load(args.model_file, device=_usable(args.device))


def _usable(device: str | None) -> str | None:
    try:
        torch.zeros(1, device=pick_device(device)).item()
    except (RuntimeError, AssertionError, ImportError):  # each kind of device fails in its own way
        raise ValueError(f"--device is {device!r}, which torch cannot use here") from None
    return device
