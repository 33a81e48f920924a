"""One tool's run on one catalogue: its accuracy, CPU time, model size and memory."""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse

from catalogue.data import Catalogue
from catalogue.label_trees import TOOLS
from torch_rgmp import LabelGraph, RGMPClassifier, RGMPRefiner, metrics

Record = dict[str, Any]

_BEST = 32  # of a label tree's labels for each row, which is what a refiner is given
_QUIET = {"random_state": 0, "verbose": False, "device": "cpu"}


def run_label_tree(
    data: Catalogue, tool: str, settings: dict[str, Any], refine: bool
) -> list[Record]:
    """The tool. With `refine`, also a refiner that learns on half the test rows for the others."""
    record: Record = {"model": tool, "settings": str(settings or "")}
    with tempfile.TemporaryDirectory() as folder:
        tree = TOOLS[tool](Path(folder), settings)
        with _timed(record, "fit_seconds"):
            tree.fit(data.titles, data.y)
        tree.best(data.test_titles[:10], 5)  # which loads the model
        with _timed(record, "predict_seconds"):
            best = tree.best(data.test_titles, 5)
        record |= _sizes(data, Path(folder)) | _accuracy(data, best)
        if not refine:
            return [record]
        scores = tree.best(data.test_titles, _BEST)
    refined = {"model": f"{tool} with RGMPRefiner", "settings": record["settings"]}
    return [record, refined | _accuracy(data, _refined(data, scores))]


def run_classifier(data: Catalogue, recipe: str, ablate: bool) -> list[Record]:
    """The classifier. With `ablate`, also given one true subject, and with a shuffled graph."""
    record: Record = {"model": "RGMPClassifier", "settings": "" if recipe == "auto" else recipe}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as checkpoint:
        classifier = RGMPClassifier(recipe=recipe, **_QUIET)
        if ablate:  # so that only the head is trained again
            classifier.set_params(checkpoint=checkpoint)
        with _timed(record, "fit_seconds"):
            classifier.fit(data.titles, data.y, label_names=data.names)
        classifier.save(Path(folder, "model.safetensors"))
        classifier.predict_top_k(data.test_titles[:10], 5)
        with _timed(record, "predict_seconds"):
            classifier.predict_top_k(data.test_titles, 5)
        proba = classifier.predict_proba(data.test_titles, sparse=None)
        record |= _sizes(data, Path(folder)) | _accuracy(data, proba)
        for metric in metrics.METRICS[:3]:
            decided = classifier.decide(proba, metric=metric)
            record[metric] = getattr(metrics, metric)(data.test_y, decided)
        if not ablate:
            return [record]

        record |= _given_one_subject(data, classifier, proba)
        classifier.clear_checkpoint(keep_experts=True)
        classifier.set_params(graph=_shuffled(classifier.graph_))
        classifier.fit(data.titles, data.y, label_names=data.names)
    proba = classifier.predict_proba(data.test_titles, sparse=None)
    shuffled = {"model": "RGMPClassifier", "settings": "shuffled graph"}
    return [record, shuffled | _accuracy(data, proba) | _given_one_subject(data, classifier, proba)]


@contextmanager
def _timed(record: Record, name: str) -> Iterator[None]:
    started = time.process_time()
    yield
    record[name] = time.process_time() - started


def _sizes(data: Catalogue, folder: Path) -> Record:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "rows": data.y.shape[0],
        "labels": data.y.shape[1],
        "test_rows": data.test_y.shape[0],
        "model_mb": sum(path.stat().st_size for path in folder.rglob("*")) / 1e6,
        "peak_gb": peak * (1 if sys.platform == "darwin" else 1024) / 1e9,
    }


def _accuracy(data: Catalogue, scores: Any) -> Record:
    y = data.test_y
    found = {f"p_at_{k}": metrics.precision_at_k(y, scores, k) for k in (1, 3, 5)}
    found["ndcg_at_5"] = metrics.ndcg_at_k(y, scores, 5)
    found["psp_at_5"] = metrics.propensity_scored_precision_at_k(y, scores, 5, y_train=data.y)
    return found


def _given_one_subject(data: Catalogue, classifier: RGMPClassifier, proba: Any) -> Record:
    """P@1 among the other subjects of rows that have several, before and after one is told."""
    rng = np.random.default_rng(0)
    rows = np.flatnonzero(data.test_y.sum(1) > 1)
    others = data.test_y[rows].tolil()
    told = [rng.choice(subjects) for subjects in others.rows]
    others[np.arange(len(rows)), told] = np.nan  # which no metric ranks or counts
    titles = [data.test_titles[row] for row in rows]
    known = [[data.names[label]] for label in told]
    informed = classifier.predict_proba(titles, known=known, sparse=None)
    return {
        "others_untold": metrics.precision_at_k(others, proba[rows]),
        "others_told": metrics.precision_at_k(others, informed),
    }


def _shuffled(graph: LabelGraph) -> LabelGraph:
    """The same edges between other labels."""
    places = torch.randperm(graph.num_nodes, generator=torch.Generator().manual_seed(0))
    edges = (places[graph.edge_index], graph.edge_type, graph.edge_phi)
    return LabelGraph(*edges, label_names=graph.label_names)


def _refined(data: Catalogue, scores: sparse.csr_array) -> sparse.csr_array:
    graph = LabelGraph.from_labels(data.y, top_k=16)
    halves = np.array_split(np.arange(scores.shape[0]), 2)
    parts = []
    for refined, learned in (halves, halves[::-1]):
        refiner = RGMPRefiner(graph=graph, **_QUIET).fit(scores[learned], data.test_y[learned])
        parts.append(refiner.predict_proba(scores[refined], sparse=True))
    return sparse.vstack(parts, format="csr")
