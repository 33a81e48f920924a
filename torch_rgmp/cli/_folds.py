"""Cross-validating the three models of `rgmp compare` on the same folds."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.base import clone

from torch_rgmp.cli._console import Console
from torch_rgmp.cli._linear import LinearBaseline
from torch_rgmp.cli._training_file import TrainingFile
from torch_rgmp.estimators import LaMPClassifier
from torch_rgmp.graph import LabelGraph
from torch_rgmp.io import Dataset
from torch_rgmp.io._types import take_rows
from torch_rgmp.metrics import METRICS

_LEAST_FOLD_ROWS = 5

Decisions = dict[str, dict[str, sparse.csr_array]]  # by model, then by metric


def cross_validate(
    clf: Any, file: TrainingFile, folds: int, console: Console
) -> tuple[sparse.csr_array, Decisions]:
    """The labels of all rows in a random order, and decisions made without training on them."""
    data = file.data
    if len(data) < (least := _LEAST_FOLD_ROWS * folds):
        raise ValueError(f"{folds} folds need at least {least} rows, but there are {len(data)}")
    if (table := file.layout.table) is not None:  # so that every fold reads a column alike
        clf = clone(clf).set_params(column_types=table.columns_ | (clf.column_types or {}))
    order = np.random.default_rng(clf.random_state).permutation(len(data))
    parts: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for number, tested in enumerate(np.array_split(order, folds), start=1):
        rows = np.setdiff1d(order, tested)
        weight = None if file.weight is None else file.weight[rows]
        console.note(f"fold {number} of {folds}")
        for name, model in _fitted(clf, take_rows(data, rows), weight, console):
            proba = model.predict_proba(take_rows(data, tested).X)
            for metric in METRICS:
                parts[name][metric].append(sparse.csr_array(model.decide(proba, metric=metric)))
    decisions = {
        name: {metric: sparse.vstack(blocks, format="csr") for metric, blocks in own.items()}
        for name, own in parts.items()
    }
    return sparse.csr_array(data.y[order]), decisions


def _fitted(
    clf: Any, data: Dataset, weight: np.ndarray | None, console: Console
) -> Iterator[tuple[str, Any]]:
    # The default recipe's experts do not depend on the graph, so the second fit takes them from
    # the first one's checkpoint. Under a time limit, resuming would give it more training.
    shares = getattr(clf, "recipe", None) == "auto" and clf.max_time is None
    with tempfile.TemporaryDirectory() as folder:
        for name, model in (("graph", clone(clf)), ("no_graph", _edgeless(clf, data.label_names))):
            console.note(f"  {name.replace('_', ' ')}")
            model.set_params(checkpoint=folder if shares else None, verbose=False)
            yield name, model.fit(data.X, data.y, weight, label_names=data.label_names)
            Path(folder, "graph.pt").unlink(missing_ok=True)
    console.note("  linear")
    yield "linear", LinearBaseline(model, data.X, data.y, weight)


def _edgeless(clf: Any, names: list[str]) -> Any:
    if isinstance(clf, LaMPClassifier):
        return clone(clf).set_params(graph="el")
    none = torch.zeros(2, 0, dtype=torch.long)
    return clone(clf).set_params(
        graph=LabelGraph(none, none[0], label_names=names),
        top_k=None,
        percentiles=None,
        relations=None,
        respect_relations=False,
    )
