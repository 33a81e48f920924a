"""Training the head on shortlists of rows that their finder and their graph never saw."""

import math
import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from torch_rgmp._utils.labels import split_missing
from torch_rgmp._utils.sparse_rows import from_lists, to_lists, values_at
from torch_rgmp._utils.typing import History
from torch_rgmp.estimators.jobs import Job, Stage
from torch_rgmp.estimators.shortlist._head import ShortlistHead
from torch_rgmp.estimators.shortlist._lists import Shortlister, Shortlists
from torch_rgmp.graph import LabelGraph
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.runtime import seeded

# Set on held-out training rows.
_TRAINING: dict[str, Any] = {
    "batch_size": 64,
    "learning_rate": 1e-2,
    "weight_decay": 0.05,
    "precision": "float32",
}
_STEPS = 1500
_MOST_EPOCHS = 12
_LEAST_SECONDS = 5.0  # even past the deadline, since an untrained head ranks at random
_REJECTING = 0.25  # of the rows that show labels, this share also shows some wrong ones


class Examples(NamedTuple):
    """`Shortlists`, with each candidate's label `y [n, K]` and each row's `weight [n]`.

    `y` is NaN for padding, and for a label that is known or missing.
    """

    scores: np.ndarray
    candidates: np.ndarray
    known: np.ndarray
    y: np.ndarray
    weight: np.ndarray


def examples_of(shortlister: Shortlister, part: Labelled, reveal: float, seed: int) -> Examples:
    """The rows of `part`; and then the share `reveal` of them again, with some labels known."""
    rng = np.random.default_rng(seed)
    shown = part.rows[rng.random(len(part.rows)) < reveal]
    rows = np.concatenate([part.rows, shown])
    nothing = sparse.csr_array((len(part.rows), part.y.shape[1]), dtype=np.int8)
    known = sparse.vstack([nothing, _some_labels(part.y[shown], rng)], format="csr")
    batches = [lists for _, lists in shortlister.batches(part.X, rows, known)]
    scores, candidates, signs = (np.concatenate(field) for field in zip(*batches, strict=True))

    y = values_at(part.y[rows], candidates)
    rejects = (np.arange(len(rows)) >= len(part.rows)) & (rng.random(len(rows)) < _REJECTING)
    share_rejected = rejects * rng.random(len(rows))
    signs[(y == 0) & (rng.random(y.shape) < share_rejected[:, None])] = -1
    y[(candidates < 0) | (signs != 0)] = np.nan
    return Examples(scores, candidates.astype(np.int32), signs, y, part.weight[rows])


def _some_labels(y: sparse.csr_array, rng: np.random.Generator) -> sparse.csr_array:
    """One of each row's labels; and in half of the rows, a random share of its others."""
    labels, _ = to_lists(split_missing(y)[0], padding=0)
    tickets = np.where(labels >= 0, rng.random(labels.shape), np.inf)
    share = rng.uniform(-1, 1, (len(labels), 1))
    is_shown = (tickets == tickets.min(1, keepdims=True)) | (tickets < share)
    return from_lists(np.where(is_shown, labels, -1), np.ones(labels.shape, np.int8), y.shape[1])


def train_head(
    job: Job,
    stage: Stage,
    folds: list[tuple[Examples, LabelGraph]],
    options: dict[str, Any],
    time_fraction: float,
) -> tuple[ShortlistHead, History]:
    """One head for the examples of several folds, each of which has a graph of its own."""
    examples, graph = _side_by_side(folds)
    with seeded(job.config.seed, job.device):
        head = ShortlistHead(examples.scores.shape[-1], graph, **options)
    listed = examples.scores[examples.candidates >= 0]
    if len(listed):
        spreads = listed.std(0, dtype=float)
        head.means.copy_(torch.from_numpy(listed.mean(0, dtype=float)))
        head.spreads.copy_(torch.from_numpy(np.where(spreads > 1e-6, spreads, 1)))

    num_rows = len(examples.y)
    X = tuple(Shortlists(examples.scores, examples.candidates, examples.known))
    training = Labelled(X, sparse.csr_array(examples.y), examples.weight, np.arange(num_rows))
    epochs = min(_MOST_EPOCHS, math.ceil(_STEPS * _TRAINING["batch_size"] / num_rows))
    config = replace(
        job.config, max_epochs=job.epochs(epochs), reveal=0.0, pos_weight=None, **_TRAINING
    )
    if job.deadline is not None:
        earliest = time.monotonic() + _LEAST_SECONDS / time_fraction
        job = replace(job, deadline=max(job.deadline, earliest))
    history = job.train(
        stage, head, training, None, config, time_fraction=time_fraction, architecture=options
    )
    return head, history


def _side_by_side(folds: list[tuple[Examples, LabelGraph]]) -> tuple[Examples, LabelGraph]:
    """All the examples, on one graph in which each fold has its own copy of the labels."""
    parts = []
    edges = []
    for number, (examples, graph) in enumerate(folds):
        offset = number * graph.num_nodes
        moved = np.where(examples.candidates < 0, -1, examples.candidates + offset)
        parts.append(examples._replace(candidates=moved))
        edges.append(graph.edge_index + offset)

    graphs = [graph for _, graph in folds]
    joined = LabelGraph(
        torch.cat(edges, dim=1),
        torch.cat([graph.edge_type for graph in graphs]),
        torch.cat([graph.edge_phi for graph in graphs]),
        num_nodes=sum(graph.num_nodes for graph in graphs),
        relation_names=graphs[0].relation_names,
        activations=graphs[0].activations,
    )
    return Examples(*(np.concatenate(field) for field in zip(*parts, strict=True))), joined
