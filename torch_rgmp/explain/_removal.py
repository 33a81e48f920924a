"""A model's logits for one row, with some of its graph's edges or of the row's parts removed."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor, nn

from torch_rgmp._utils.messages import CellWarning
from torch_rgmp.features import RowParts
from torch_rgmp.nn.fixed_graph import FixedGraph
from torch_rgmp.training.batches import inputs_for
from torch_rgmp.training.predict import device_of, logit_batches

PART_FIELDS = ["label", "column", "word", "effect"]
_PARTS_AT_ONCE = 64
_ROUNDING = 1e-4  # a logit differs by less between batches, as for a word that the model never saw


def _with_edges(module: Any, kept: Tensor) -> Any:
    """`module` on a part of its graph. It shares the weights, and `module` stays as it is."""
    if isinstance(module, FixedGraph):
        return module.subgraph(kept)
    if not any(isinstance(part, FixedGraph) for part in module.modules()):
        return module
    twin = copy.copy(module)
    twin._modules = {name: _with_edges(part, kept) for name, part in module.named_children()}
    return twin


def decode_on(model: Any, encoded: Tensor, known: Tensor | None, kept: Tensor) -> Tensor:
    """The logits `[L]` on the edges that the mask `kept` marks.

    A weight of 0 would not do: the edge would still count in a mean.
    """
    twin = _with_edges(model, kept)
    edge_weight = None
    if twin is model:  # it keeps its graph in its own way, so weights are all that we can give
        edge_weight = kept.to(encoded.dtype)
    return twin.decode(encoded, known, edge_weight)[0].cpu()


def part_effects(
    model: nn.Module,
    row: RowParts,
    transform: Callable[[Any], Any],
    known: sparse.csr_array | None,
    full: pd.Series,
    labels: list[int],
) -> pd.DataFrame:
    """How far each of the `full` logits of `labels` falls without each part; strongest first."""
    without = _logits_without_each(model, row, transform, known, labels)
    records = []
    for name, effects in zip(full.index, (full.to_numpy() - without).T, strict=True):
        for index in np.argsort(-np.abs(effects), kind="stable"):
            if abs(effects[index]) > _ROUNDING:
                column, word = row.parts[index]
                records.append((name, str(column), word or "", float(effects[index])))
    return pd.DataFrame(records, columns=PART_FIELDS)


def _logits_without_each(
    model: nn.Module,
    row: RowParts,
    transform: Callable[[Any], Any],
    known: sparse.csr_array | None,
    labels: list[int],
) -> np.ndarray:
    """`[parts, labels]`: the logits of the row without each of its parts in turn."""
    found = [np.empty((0, len(labels)))]
    for start in range(0, len(row.parts), _PARTS_AT_ONCE):
        parts = row.parts[start : start + _PARTS_AT_ONCE]
        with warnings.catch_warnings(action="ignore", category=CellWarning):  # the row has had them
            inputs = inputs_for(model, transform(row.without(parts)), device_of(model))
        repeated = None
        if known is not None:
            repeated = known[[0] * len(parts)]
        for _, logits in logit_batches(model, inputs, np.arange(len(parts)), len(parts), repeated):
            found.append(logits[:, labels].cpu().numpy())
    return np.vstack(found)
