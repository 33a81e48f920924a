"""What the refiner adds to other models' scores, and how much of that is the graph's doing."""

import time
from functools import cache, partial

from scipy import special

from studies import base_models
from studies.data import Data
from studies.recipe import rewired
from studies.results import Results, Scores, score_test
from torch_rgmp import LabelGraph, RGMPRefiner

MODELS = [f"refined-{base}{how}" for base in base_models.MODELS for how in ("", "-shuffled")]


def run(results: Results, data: Data, models: list[str], seeds: range) -> None:
    scores_of = cache(partial(base_models.held_out_and_test, data))
    y = data.y[data.full]

    def work(model: str, seed: int) -> Scores:
        base = model.split("-")[1]
        shuffled = model.endswith("-shuffled")
        held, new = scores_of(base)
        started = time.process_time()
        graph = None
        if shuffled:
            graph = rewired(LabelGraph.from_labels(y, top_k=16), seed)
        refiner = RGMPRefiner(graph=graph, random_state=seed, verbose=False)
        refiner.fit(held, y)
        found = {"cpu_s": time.process_time() - started} | refiner.evaluate(new, data.y[data.test])
        if shuffled:
            return found
        if base == "svm":
            held = special.expit(held)
            new = special.expit(new)
        as_they_are = score_test(data, new, y, held)
        return found | {f"base_{name}": value for name, value in as_they_are.items()}

    for seed in seeds:
        for model in models:
            results.run(data, model, seed, partial(work, model, seed))
