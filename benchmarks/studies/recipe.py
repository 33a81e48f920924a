"""The default recipe, and the studies that share its experts: ablations and known labels."""

import tempfile
import time
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from studies import known
from studies.data import Data
from studies.results import Results, Scores, score_test, single_threshold
from torch_rgmp import LabelGraph, RGMPClassifier
from torch_rgmp.training import predict_proba

ABLATIONS = ("no-ldm", "no-edges", "rewired", "pull-only")
MODELS = ("default", "mlp", "known", "known-mlp", *ABLATIONS)


def rewired(graph: LabelGraph, seed: int) -> LabelGraph:
    """Swap the ends of random pairs of edges, which keeps each label's degree in each relation."""
    rng, once = np.random.default_rng(seed), graph.edge_index[0] < graph.edge_index[1]
    pairs, kinds = graph.edge_index[:, once].T.tolist(), graph.edge_type[once]
    for relation in (0, 1):
        members = (kinds == relation).nonzero()[:, 0].tolist()
        taken = {frozenset(pairs[i]) for i in members}
        for i, j in rng.choice(members, (20 * len(members), 2)).tolist():
            (a, b), (c, d) = pairs[i], pairs[j][:: rng.choice([1, -1])]
            new = {frozenset((a, d)), frozenset((c, b))}
            if len({a, b, c, d}) == 4 and not new & taken:
                taken ^= new | {frozenset((a, b)), frozenset((c, d))}
                pairs[i], pairs[j] = [a, d], [c, b]
    edges = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
    both = torch.cat([edges, edges.flip(0)], dim=1)
    return LabelGraph(
        both, kinds.repeat(2), graph.edge_phi[once].repeat(2), num_nodes=graph.num_nodes
    )


class Fits:
    """Fits with one seed. They share a checkpoint folder, so the experts are trained once."""

    def __init__(self, data: Data, seed: int, folder: Path) -> None:
        self.data, self.seed, self.folder = data, seed, folder

    def fit(self, **options: Any) -> RGMPClassifier:
        shared = {"checkpoint": self.folder, "random_state": self.seed, "verbose": False}
        return RGMPClassifier(**shared, **options).fit(*self.data.part(self.data.full))

    @cached_property
    def main(self) -> tuple[Any, Any, float]:
        """The default classifier, the same with the paper's rule, and the former's CPU time."""
        started = time.process_time()
        classifier = self.fit()
        seconds = time.process_time() - started
        return classifier, self.fit(decision="threshold"), seconds

    def scores(self, model: str) -> Scores:
        (classifier, plain, seconds), (X, y) = self.main, self.data.part(self.data.test)
        if model == "default":
            single = single_threshold(plain.evaluate(X, y))
            return classifier.evaluate(X, y) | single | {"cpu_s": seconds}
        if model == "mlp":
            return self._networks_alone(classifier)
        if model in ("known", "known-mlp"):
            return (known.ours if model == "known" else known.mlp)(self.data, classifier, self.seed)
        (self.folder / "graph.pt").unlink(missing_ok=True)
        graph = classifier.graph_
        if model == "no-ldm":
            return self.fit(num_layers=0).evaluate(X, y)
        if model == "rewired":
            return self.fit(graph=rewired(graph, self.seed)).evaluate(X, y)
        kept = (graph.edge_type == 0) & (model == "pull-only")
        return self.fit(graph=graph.edge_subgraph(kept)).evaluate(X, y)

    def _networks_alone(self, classifier: Any) -> Scores:
        stored = torch.load(self.folder / "experts.pt")
        held_y = self.data.y[self.data.full][stored["rows"].numpy()]
        proba = predict_proba(classifier.model_.experts, self.data.X[self.data.test])[..., 0]
        seconds = sum(r["seconds"] for r in classifier.history_ if r["stage"] != "graph")
        scores = score_test(self.data, proba, held_y, stored["scores"][..., 0].sigmoid().numpy())
        return scores | {"cpu_s": seconds * torch.get_num_threads()}


def run(results: Results, data: Data, models: list[str], seeds: range) -> None:
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            fits = Fits(data, seed, Path(folder))
            for model in models:
                results.run(data, model, seed, partial(fits.scores, model))
