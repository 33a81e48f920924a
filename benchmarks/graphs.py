"""The label graphs that the speed benchmarks run on."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torch_rgmp import LabelGraph, datasets, io


def random_graph(size: int, neighbours: int) -> LabelGraph:
    """Each label gets `neighbours` different sources for each of the two relations."""
    rng = np.random.default_rng(0)
    steps = np.stack([rng.choice(size - 1, 2 * neighbours, replace=False) for _ in range(size)])
    target = np.arange(size).repeat(2 * neighbours)
    edges = np.stack([(target + 1 + steps.ravel()) % size, target])
    return LabelGraph(torch.from_numpy(edges), torch.arange(len(target)) % 2, num_nodes=size)


def data_folder(name: str) -> Path | None:
    """The folder of this name in TORCH_RGMP_DATA, if it is there."""
    root = os.environ.get("TORCH_RGMP_DATA")
    if root is None or not Path(root, name).is_dir():
        return None
    return Path(root, name)


@cache
def _labels(name: str) -> tuple[Any, str]:
    """Real training labels if they are in TORCH_RGMP_DATA, else made-up ones, named as such."""
    if data_folder(name.lower()) is not None:
        return datasets.load_dataset(name.lower()).full_train.y[:48_000], name
    labels_only = data_folder("bookmarks-labels")
    if name == "Bookmarks" and labels_only is not None:
        data = io.read(labels_only / "bookmarks-labels.arff", labels_only / "bookmarks.xml")
        return data.y[:48_000], name
    if name == "Bookmarks":
        return datasets.make_bookmarks_like(20_000).train.y, "synthetic, as Bookmarks"
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(5000, 16)) @ rng.normal(size=(16, 983)) / 4 + rng.normal(size=983)
    return scores + rng.logistic(size=scores.shape) > 5, "synthetic, as Delicious"


def named_graph(name: str, percentiles: tuple[int, int]) -> LabelGraph:
    """The graph of "Bookmarks" or "Delicious". Made-up labels stand in for missing ones."""
    y, title = _labels(name)
    graph = LabelGraph.from_labels(y, percentiles)
    graph.title = f"{title} {percentiles}"
    return graph


def file_graph(path: Path, labels: str | None, percentiles: tuple[float, float]) -> LabelGraph:
    """The graph of a user's file, which is read as `rgmp fit` reads it."""
    return LabelGraph.from_labels(io.read(path, labels).y, percentiles)
