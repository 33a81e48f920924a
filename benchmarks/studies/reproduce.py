"""The two papers' models, with settings chosen on validation rows."""

import time
from functools import partial
from typing import Any

import numpy as np

from studies.data import Data
from studies.results import F1S, Results, Scores, single_threshold
from torch_rgmp import LaMPClassifier, RGMPClassifier

_START = {"percentiles": (5, 95), "learning_rate": 5e-4, "channels": 64}
_GRID = {
    "percentiles": [(5, 95), (10, 90), (30, 70), (30, 99), (1, 70)],
    "learning_rate": [1e-4, 5e-4, 1e-3, 3e-3],
    "channels": [64, 128],
}
_LARGE_GRID = {"learning_rate": [5e-4, 1e-3]}
VARIANTS: dict[str, dict[str, Any]] = {
    "paper": {},
    "paper-residual": {"residual": True, "aggr": "mean"},
}
# Far narrower than the authors' 512, and without their self-attention over words.
NARROW_LAMP = {
    "channels": 64,
    "encoder_layers": 0,
    "max_tokens": 128,
    "learning_rate": 2e-3,
    "max_epochs": 20,
    "decision": "threshold",
}


def _fit(data: Data, classifier: Any) -> Scores:
    X_val, y_val = data.part(data.val)
    started = time.process_time()
    classifier.fit(*data.part(data.train), X_val=X_val, y_val=y_val)
    seconds, validation = time.process_time() - started, classifier.evaluate(X_val, y_val)
    scores = classifier.evaluate(*data.part(data.test))
    extra = {"cpu_s": seconds, "val_f1": float(np.mean([validation[name] for name in F1S]))}
    return scores | single_threshold(scores) | extra


def paper(results: Results, data: Data, standard: Data, model: str, seeds: range) -> None:
    """Search the paper's grid one axis at a time on the standard split, then run the seeds."""

    def run(on: Data, params: dict[str, Any], seed: int, name: str) -> Scores:
        setting = "{percentiles}, rate {learning_rate:g}, d {channels}".format(**params)
        options = {**params, **VARIANTS[model], "random_state": seed, "verbose": False}
        tried = results.get(on, f"{model} search", seed, setting)
        work = partial(_fit, on, RGMPClassifier.paper(**options))
        return results.run(on, name, seed, lambda: tried or work(), setting)

    best = dict(_START)
    for name, values in (_GRID if len(data.train) < 3000 else _LARGE_GRID).items():
        tried = {v: run(standard, best | {name: v}, 0, f"{model} search") for v in values}
        best[name] = max(values, key=lambda value: tried[value]["val_f1"])
    for seed in seeds:
        run(data, best, seed, model)


def lamp(results: Results, data: Data, model: str, seeds: range) -> None:
    graph = model.removeprefix("lamp-")
    for seed in seeds:
        classifier = LaMPClassifier(graph=graph, random_state=seed, verbose=False, **NARROW_LAMP)
        results.run(data, model, seed, partial(_fit, data, classifier))
