"""`rgmp compare`."""

import argparse
import os
from typing import Any

from torch_rgmp.cli import _options
from torch_rgmp.cli._console import Console
from torch_rgmp.cli._output import print_json, print_table

SUMMARY = "Find out whether the model, and its graph, pay on your data."

_TITLES = {"linear": "linear", "no_graph": "no graph", "graph": "with graph"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument(
        "--folds", type=_options.count, default=3, metavar="K", help="of cross-validation (3)"
    )
    _options.add_json(parser)
    _options.add_training(parser)


def run(args: argparse.Namespace, console: Console) -> None:
    """Cross-validate a linear model, the model without edges, and the model with them."""
    if args.folds < 2:
        raise ValueError("--folds must be at least 2")
    if args.graph == "el":
        raise ValueError("--lamp-graph el has no edges, which leaves nothing to compare")
    if "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise ValueError("compare runs in one process; start it without torchrun")

    from torch_rgmp.cli._folds import cross_validate
    from torch_rgmp.cli._intervals import PairedScores
    from torch_rgmp.cli._models import new_classifier
    from torch_rgmp.cli._training_file import read_training_file

    clf = new_classifier(args)
    file = read_training_file(args, console)
    true, decisions = cross_validate(clf, file, args.folds, console)
    paired = PairedScores(true, decisions)
    scores = {name: paired.score(name) for name in _TITLES}
    gains = {f"graph_minus_{name}": paired.gain("graph", name) for name in ("no_graph", "linear")}
    verdict = _verdict(clf.metric, *(gain[clf.metric] for gain in gains.values()))

    if args.json:
        about = {"rows": true.shape[0], "folds": args.folds, "metric": clf.metric}
        print_json({**about, "scores": scores, "gains": gains, "verdict": verdict})
        return
    print(f"{true.shape[0]:,} rows, {args.folds} folds, 95% intervals\n")
    _print_estimates(list(_TITLES.values()), scores, "")
    print()
    _print_estimates(["gain over no graph", "gain over linear"], gains, "+")
    print(f"\n{verdict}")


def _shown(estimate: dict[str, float], sign: str) -> str:
    return "{value:{0}.4f} [{low:{0}.4f}, {high:{0}.4f}]".format(sign, **estimate)


def _print_estimates(titles: list[str], columns: dict[str, Any], sign: str) -> None:
    rows = ([m, *(_shown(c[m], sign) for c in columns.values())] for m in _options.METRICS)
    print_table(["metric", *titles], rows)


def _verdict(metric: str, over_no_graph: dict[str, float], over_linear: dict[str, float]) -> str:
    def choose(gain: dict[str, float], better: str, worse: str, unclear: str) -> str:
        finding = better if gain["low"] > 0 else worse if gain["high"] < 0 else unclear
        return f"{finding}: {metric} {_shown(gain, '+')}."

    graph = choose(
        over_no_graph, "The graph helps", "The graph hurts", "The graph makes no clear difference"
    )
    linear = choose(
        over_linear,
        "The model beats the linear baseline",
        "The linear baseline is better, and simpler",
        "The model is not clearly better than the linear baseline, which is simpler",
    )
    return f"{graph}\n{linear}"
