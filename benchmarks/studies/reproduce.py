"""The two papers' models, with settings chosen on validation rows."""

import itertools
import time
from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.feature_extraction.text import CountVectorizer
from stock import PaperModel

from studies.data import Data
from studies.recipe import rewired
from studies.results import F1S, Results, Scores, single_threshold, under_rules
from torch_rgmp import LabelGraph, LaMP, LaMPClassifier, RGMPClassifier
from torch_rgmp.estimators import DecisionRules
from torch_rgmp.estimators.recipes._lamp import narrow_defaults
from torch_rgmp.features import FeatureScaler, Scaled
from torch_rgmp.training import TrainConfig, predict_proba, train

_START = {"percentiles": (5, 95), "learning_rate": 1e-3, "channels": 64, "composition": "mult"}
_GRID = {
    "percentiles": [(5, 95), (10, 90), (30, 70), (30, 99), (1, 70)],
    "learning_rate": [1e-4, 5e-4, 1e-3, 3e-3],
    "channels": [64, 128],
    "composition": ["mult", "sub", "corr"],  # which the paper leaves open
}
_SEARCHED_ROWS = 3000  # larger sets keep `_START`, unless the full grid is asked for
_FIRST_WORDS = 200  # of a text, which LaMP reads in order
VARIANTS: dict[str, dict[str, Any]] = {
    "paper": {},
    "paper-residual": {"residual": True, "aggr": "mean"},
    # These take the settings that were chosen for "paper".
    "paper-no-ldm": {"num_layers": 0},
    "paper-rewired": {},
    "paper-stock": {},
}


def _mean_f1(scores: Scores) -> float:
    return float(np.mean([scores[name] for name in F1S]))


def _fit(data: Data, classifier: Any) -> Scores:
    X_val, y_val = data.part(data.val)
    started = time.process_time()
    classifier.fit(*data.part(data.train), X_val=X_val, y_val=y_val)
    seconds = time.process_time() - started
    validation = classifier.evaluate(X_val, y_val)
    scores = classifier.evaluate(*data.part(data.test))
    extra = {"cpu_s": seconds, "val_f1": _mean_f1(validation)}
    return scores | single_threshold(scores) | extra | {"epochs": len(classifier.history_)}


def _train(data: Data, model: Any, readout: Any, config: TrainConfig) -> Scores:
    """As `_fit`, for a bare network, whose `readout` starts at the labels' log-odds."""
    X, y = data.part(data.train)
    X_val, y_val = data.part(data.val)
    readout.bias.data = torch.tensor((y.sum(0) + 0.5) / (len(y) + 1)).float().logit()
    started = time.process_time()
    extra = {"epochs": len(train(model, X, y, X_val, y_val, config=config))}
    held = predict_proba(model, X_val)
    rules = DecisionRules.fit(y_val, held, decision="threshold")
    seconds = time.process_time() - started
    validation = under_rules(y_val, held, rules)
    scores = under_rules(data.y[data.test], predict_proba(model, data.X[data.test]), rules)
    return scores | extra | {"cpu_s": seconds, "val_f1": _mean_f1(validation)}


def _fit_stock(data: Data, params: dict[str, Any], seed: int) -> Scores:
    """The paper's model from stock modules, started and trained as `paper()` does it."""
    if params["composition"] != "mult":
        raise ValueError("the stock model has only the product as its composition")
    X, y = data.part(data.train)
    torch.manual_seed(seed)
    graph = LabelGraph.from_labels(y, params["percentiles"])
    network = PaperModel(X.shape[1], graph, params["channels"])
    scaler = FeatureScaler.fit(X, np.arange(len(y)), reweigh_words=False)
    network.project.bias.data.zero_()
    if not scaler.words:
        network.project.weight.data *= 0.1
        network.readout.weight.data.zero_()
    model = Scaled(scaler, network)
    model.accepts_sparse = False
    config = TrainConfig(learning_rate=params["learning_rate"], seed=seed, verbose=False)
    return _train(data, model, network.readout, config)


def _fit_ordered(data: Data, graph: str, seed: int, args: Namespace) -> Scores:
    """LaMP on each text's words in order, trained as `LaMPClassifier` trains it on their set."""
    if data.texts is None:
        raise ValueError(f"--ordered needs the texts of reuters, which {data.name} lacks")
    counter = CountVectorizer(min_df=2).fit(data.texts[row] for row in data.full)
    split = counter.build_analyzer()
    numbers = counter.vocabulary_
    X = np.full((len(data.texts), _FIRST_WORDS), -1)
    for row, text in zip(X, data.texts, strict=True):
        words = [numbers[word] for word in split(text) if word in numbers][:_FIRST_WORDS]
        row[: len(words)] = words
    torch.manual_seed(seed)
    edges = LabelGraph.from_cooccurrence(data.y[data.train]) if graph == "pr" else graph
    options, rate = narrow_defaults(args.channels, words=True)
    model = LaMP(len(numbers), data.y.shape[1], edges, args.channels, ordered=True, **options)
    config = TrainConfig(
        max_epochs=args.max_epochs,
        batch_size=32,
        learning_rate=rate,
        weight_decay=0.0,
        seed=seed,
        verbose=False,
    )
    return _train(replace(data, X=X), model, model.readout, config)


def _run(
    results: Results, data: Data, model: str, params: dict[str, Any], seed: int, role: str = ""
) -> Scores:
    """One run, stored under `model + role`. A run that the search has made is not made again."""
    setting = "{percentiles}, rate {learning_rate:g}, d {channels}, {composition}".format(**params)

    def work() -> Scores:
        if model == "paper-stock":
            return _fit_stock(data, params, seed)
        options = {**params, **VARIANTS[model], "random_state": seed, "verbose": False}
        if model == "paper-rewired":
            graph = LabelGraph.from_labels(data.y[data.train], options.pop("percentiles"))
            options["graph"] = rewired(graph, seed)
        return _fit(data, RGMPClassifier.paper(store_rows=True, **options))

    tried = results.get(data, f"{model} search", seed, setting)
    return results.run(data, model + role, seed, lambda: tried or work(), setting)


def _search(results: Results, data: Data, model: str, args: Namespace) -> dict[str, Any]:
    """The best settings by the mean of the three validation F1s."""

    def merit(params: dict[str, Any]) -> float:
        seeds = range(args.search_seeds)
        runs = [_run(results, data, model, params, seed, role=" search") for seed in seeds]
        return float(np.mean([run["val_f1"] for run in runs]))

    if model in ("paper", "paper-residual"):
        best = dict(_START)
        grid = _GRID
    else:  # without the LDM, another rate may suit
        best = _search(results, data, "paper", args)
        grid = {"learning_rate": _GRID["learning_rate"]} if model == "paper-no-ldm" else {}
    if args.full_grid:  # the paper's own axes in every combination; then ours
        axes = {name: values for name, values in grid.items() if name != "composition"}
        if axes:
            combinations = itertools.product(*axes.values())
            points = [best | dict(zip(axes, values, strict=True)) for values in combinations]
            best = max(points, key=merit)
        grid = {name: values for name, values in grid.items() if name not in axes}
    elif len(data.train) > _SEARCHED_ROWS:
        return best
    for name, values in grid.items():
        best = max((best | {name: value} for value in values), key=merit)
    return best


def paper(results: Results, data: Data, standard: Data, model: str, args: Namespace) -> None:
    """Choose the settings on the standard split, then run the seeds."""
    best = _search(results, standard, model, args)
    for seed in range(args.seeds):
        _run(results, data, model, best, seed)


def lamp(results: Results, data: Data, model: str, args: Namespace) -> None:
    """The classifier's defaults at a given width, with the authors' single threshold."""
    options = {"channels": args.channels, "max_epochs": args.max_epochs, "decision": "threshold"}
    setting = f"d {args.channels}, at most {args.max_epochs} epochs"
    if args.ordered:
        setting += ", words in order"
    for seed in range(args.seeds):
        graph = model.removeprefix("lamp-")
        if args.ordered:
            work = partial(_fit_ordered, data, graph, seed, args)
        else:
            classifier = LaMPClassifier(
                graph=graph, store_rows=True, random_state=seed, verbose=False, **options
            )
            work = partial(_fit, data, classifier)
        results.run(data, model, seed, work, setting)
