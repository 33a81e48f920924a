"""The default recipe, and the studies that share its experts: ablations and known labels."""

import tempfile
import time
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import precision_recall_curve

from studies import known, membership
from studies.data import Data
from studies.results import Results, Scores, score_test, single_threshold
from studies.text import fitted_scores, recipe_for
from torch_rgmp import LabelGraph, RGMPClassifier
from torch_rgmp.graph import Relation
from torch_rgmp.metrics import average_precision
from torch_rgmp.training import predict_proba

ABLATIONS = ("no-ldm", "no-edges", "rewired", "pull-only")
MEMBERSHIP = ("membership", "membership-store-rows", "membership-logistic")
MODELS = (
    *("default", "store-rows", "coherent"),
    *("mlp", "known", "known-mlp", "precision"),
    *MEMBERSHIP,
    *ABLATIONS,
)
STATED = (0.8, 0.9)
_GO_ROOTS = ("GO0003674", "GO0005575", "GO0008150")  # which the papers do not score


def _swap_ends(pairs: list[list[int]], members: list[int], rng: np.random.Generator) -> None:
    """Among `members` of `pairs`, turn a-b and c-d into a-d and c-b, if both of those are new."""
    taken = {frozenset(pairs[member]) for member in members}
    for first, second in rng.choice(members, (20 * len(members), 2)).tolist():
        a, b = pairs[first]
        direction = rng.choice([1, -1])
        c, d = pairs[second][::direction]
        new = {frozenset((a, d)), frozenset((c, b))}
        if len({a, b, c, d}) == 4 and new.isdisjoint(taken):
            taken -= {frozenset((a, b)), frozenset((c, d))}
            taken |= new
            pairs[first] = [a, d]
            pairs[second] = [c, b]


def rewired(graph: LabelGraph, seed: int) -> LabelGraph:
    """Swap the ends of random pairs of edges, which keeps each label's degree in each relation."""
    rng = np.random.default_rng(seed)
    once = graph.edge_index[0] < graph.edge_index[1]
    pairs = graph.edge_index[:, once].T.tolist()
    kinds = graph.edge_type[once]
    for relation in (0, 1):
        members = (kinds == relation).nonzero()[:, 0].tolist()
        if members:
            _swap_ends(pairs, members, rng)
    edges = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
    if edges.equal(graph.edge_index[:, once]):  # too few edges to swap: move them to other labels
        edges = torch.from_numpy(rng.permutation(graph.num_nodes))[edges]
    both = torch.cat([edges, edges.flip(0)], dim=1)
    return LabelGraph(
        both, kinds.repeat(2), graph.edge_phi[once].repeat(2), num_nodes=graph.num_nodes
    )


class Fits:
    """Fits with one seed. They share a checkpoint folder, so the experts are trained once."""

    def __init__(self, data: Data, seed: int, folder: Path, store_rows: bool) -> None:
        self.data = data
        self.seed = seed
        self.folder = folder
        self.store_rows = store_rows

    def fit(self, **options: Any) -> RGMPClassifier:
        shared = {"checkpoint": self.folder, "random_state": self.seed, "verbose": False}
        X, y = self.data.part(self.data.full)
        recipe = recipe_for(self.store_rows)
        classifier = RGMPClassifier(recipe=recipe, store_rows=self.store_rows, **shared, **options)
        return classifier.fit(X, y, label_names=self.data.names)

    @cached_property
    def main(self) -> tuple[Any, float]:
        """The default classifier, and its CPU time."""
        started = time.process_time()
        return self.fit(), time.process_time() - started

    def scores(self, model: str) -> Scores:
        X, y = self.data.part(self.data.test)
        if model == "coherent":
            return self._coherent(X, y)
        if model == "membership-logistic":
            return membership.logistic(self.data)
        classifier, seconds = self.main
        if model in MEMBERSHIP:
            return membership.ours(self.data, classifier)
        if model == "precision":
            return _stated_precision(classifier, X, y)
        if model in ("default", "store-rows"):
            plain = self.fit(decision="threshold")  # the paper's rule
            single = single_threshold(plain.evaluate(X, y))
            return fitted_scores(self.data, classifier, seconds) | single
        if model == "mlp":
            return self._networks_alone(classifier, X)
        if model == "known":
            return known.ours(self.data, classifier, self.seed)
        if model == "known-mlp":
            return known.mlp(self.data, classifier, self.seed)
        classifier.clear_checkpoint(keep_experts=True)
        graph = classifier.graph_
        if model == "no-ldm":
            return self.fit(num_layers=0).evaluate(X, y)
        if model == "rewired":
            return self.fit(graph=rewired(graph, self.seed)).evaluate(X, y)
        if model == "pull-only":
            kept = graph.edge_type == 0
        else:
            kept = torch.zeros_like(graph.edge_type, dtype=torch.bool)
        return self.fit(graph=graph.edge_subgraph(kept)).evaluate(X, y)

    def _coherent(self, X: Any, y: np.ndarray) -> Scores:
        """Micro average precision with the data's hierarchy, less the labels that all rows have."""
        classifier = RGMPClassifier(random_state=self.seed, verbose=False)
        classifier.set_params(relations=[Relation.hierarchy(self.data.hierarchy)], coherent=True)
        classifier.fit(*self.data.part(self.data.full), label_names=self.data.names)
        scored = ~y.all(0) & ~np.isin(self.data.names or [], _GO_ROOTS)
        child, parent = classifier.relations[0].edge_index(classifier.label_names_)
        found = {}
        for name, coherent in [("coherent", True), ("plain", False)]:
            proba = classifier.set_params(coherent=coherent).predict_proba(X)
            found[f"{name}_ap"] = average_precision(y[:, scored], proba[:, scored], average="micro")
            found[f"{name}_violations"] = (proba[:, child] > proba[:, parent]).mean()
        return found

    def _networks_alone(self, classifier: Any, X: Any) -> Scores:
        stored = torch.load(next(self.folder.glob("expert-networks.*pt")))
        held_y = self.data.y[self.data.full][stored["rows"].numpy()]
        matrix = classifier.features_.transform(X, "")
        proba = predict_proba(classifier.model_.experts, matrix)[..., 0]
        held_proba = stored["scores"][..., 0].sigmoid().numpy()
        scores = score_test(self.data, proba, held_y, held_proba)
        of_networks = [record for record in classifier.history_ if "network" in record["stage"]]
        seconds = sum(record["seconds"] for record in of_networks)
        return scores | {"cpu_s": seconds * torch.get_num_threads()}


def _stated_precision(classifier: RGMPClassifier, X: Any, y: np.ndarray) -> Scores:
    """The precision and recall at each stated precision, and the best recall in hindsight."""
    table = classifier.precision_coverage(X, y, precisions=STATED)
    seen = ~np.isnan(y)
    precision, recall, _ = precision_recall_curve(y[seen], classifier.predict_proba(X)[seen])
    found = {}
    for stated in STATED:
        found |= table.loc[stated].dropna().add_suffix(f"_at_{stated}").to_dict()
        found[f"hindsight_at_{stated}"] = recall[precision >= stated].max()
    return found


def run(results: Results, data: Data, models: list[str], seeds: range) -> None:
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            without_rows = Fits(data, seed, Path(folder, "without"), store_rows=False)
            with_rows = Fits(data, seed, Path(folder, "with"), store_rows=True)
            # Ablations come last, since they leave the heads of other graphs in the folder.
            for model in sorted(models, key=ABLATIONS.__contains__):
                fits = with_rows if model.endswith("store-rows") else without_rows
                results.run(data, model, seed, partial(fits.scores, model))
