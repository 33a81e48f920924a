"""Measuring the effect on a prediction of each edge, word and column, by removing it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import nn

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.typing import Numbers, Rows, Sparse
from torch_rgmp.explain._removal import PART_FIELDS, decode_on, part_effects
from torch_rgmp.features import RowParts
from torch_rgmp.graph import LabelGraph
from torch_rgmp.training.batches import inputs_for, taker
from torch_rgmp.training.predict import device_of

_ROW_CHARACTERS = 400  # of the row in a summary
_BAG_CELLS = 5  # fewer cells may all be 1 by chance


@dataclass(frozen=True)
class Explanation:
    """One row's best labels, and what raised and lowered them. Print it for a summary.

    Attributes:
        labels: Indexed by label name, best first: `probability`, and `without_graph`, the same
            model's probability with every edge removed.
        edges: One row per edge into those labels: `label`, `source`, `relation`, `effect`,
            `source_probability`, and `edge`, its place in `graph.edge_index`. The effect is how
            far the label's logit falls when that edge alone is removed, so a positive one raised
            the label. Effects need not add up. Each label's edges come strongest first.
        all_labels: As `labels`, for every label in the graph's order.
        graph: The label graph.
        features: One row per word or column that moves one of those labels: `label`, `column`,
            `word` (empty for a whole cell) and `effect`, which is as for `edges`. It has no rows
            for an input that only your own encoder understands, such as a molecule.
        row: The row's cells as text, by column.

    Examples:
        >>> from sklearn.datasets import make_multilabel_classification
        >>> from torch_rgmp import RGMPClassifier
        >>> X, y = make_multilabel_classification(40, n_classes=4, random_state=0)
        >>> clf = RGMPClassifier(max_epochs=2, verbose=False).fit(X, y)
        >>> explanation = clf.explain(X[0], top_k=2)
        >>> explanation.labels.columns.tolist()
        ['probability', 'without_graph']
        >>> explanation.edges.columns[:4].tolist()
        ['label', 'source', 'relation', 'effect']
    """

    labels: pd.DataFrame
    edges: pd.DataFrame
    all_labels: pd.DataFrame
    graph: LabelGraph
    features: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=PART_FIELDS))
    row: dict[str, str] = field(default_factory=dict)

    def _is_bag(self) -> bool:
        """Whether the row only says which columns it has, as a bag of words does."""
        return len(self.row) >= _BAG_CELLS and set(self.row.values()) == {"1"}

    def row_text(self) -> str:
        """The row on one line, cut short if it is long."""
        cells = (name if self._is_bag() else f"{name}: {cell}" for name, cell in self.row.items())
        text = " ".join("; ".join(cells).split())
        return text if len(text) <= _ROW_CHARACTERS else f"{text[:_ROW_CHARACTERS]}..."

    def named_features(self, label: str) -> pd.Series:
        """The effects of a label's `features`, under the names that a reader is shown."""
        own = self.features[self.features["label"] == label]
        several = self.features.loc[self.features["word"] != "", "column"].nunique() > 1
        names = [
            (column if self._is_bag() else f"{column} = {self.row[column]}")
            if not word
            else f'"{word}"' + (f" in {column}" if several else "")
            for column, word in zip(own["column"], own["word"], strict=True)
        ]
        return pd.Series(own["effect"].to_numpy(float), names)

    def summary(self, sources: int = 3) -> str:
        """The row, then each label with the strongest `sources` of each kind and direction."""
        lines = [self.row_text()] if self.row else []
        for name, probability, without in self.labels.itertuples():
            lines.append(f"{name}: {probability:.3f} ({without:.3f} without the graph)")
            own = self.named_features(name)
            for title, side in [("for", own > 0), ("against", own < 0)]:
                if parts := [f"{part} {e:+.3f}" for part, e in own[side].head(sources).items()]:
                    lines.append(f"  {title}: {', '.join(parts)}")
            edges = self.edges[self.edges["label"] == name]
            for title, side in [("up", edges["effect"] > 0), ("down", edges["effect"] < 0)]:
                found = edges[side].head(sources).itertuples()
                if parts := [f"{e.source} {e.effect:+.3f} ({e.relation})" for e in found]:
                    lines.append(f"  {title + ':':<6}{', '.join(parts)}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.summary()


@torch.no_grad()
def explain_row(
    model: nn.Module,
    graph: LabelGraph,
    X: Rows,
    *,
    top_k: int = 5,
    known: Numbers | Sparse | None = None,
    row: int | None = None,
    parts: RowParts | None = None,
    transform: Callable[[Any], Any] = lambda X: X,
    adjust: Callable[[np.ndarray], np.ndarray] = lambda proba: proba,
) -> Explanation:
    """Explain the prediction of an `RGMP` model. `RGMPClassifier.explain` calls this.

    Args:
        model: A module with `RGMP`'s `encode` and `decode`.
        graph: The graph that it was built on.
        X: One row, in any form that `training.train` takes.
        top_k: How many of the best labels to explain. Known labels are passed over.
        known: `[1, L]`, as for `training.predict_proba`.
        row: Which row to explain, if `X` has several, as a graph of nodes has.
        parts: The row's words and columns, to measure their effects too.
        transform: What makes an `X` for the model from their `without`.
        adjust: What the classifier does to the model's probabilities `[n, L]`.

    Examples:
        >>> import torch
        >>> from torch_rgmp import RGMP, LabelGraph
        >>> from torch_rgmp.explain import explain_row
        >>> graph = LabelGraph.from_labels([[1, 1, 0], [0, 0, 1], [1, 1, 0]], top_k=1)
        >>> model = RGMP(torch.nn.Linear(6, 8), graph, channels=8)
        >>> explain_row(model, graph, torch.randn(1, 6), top_k=2).labels.shape
        (2, 2)
    """
    device, first = device_of(model.eval()), np.zeros(1, dtype=np.int64)
    inputs = inputs_for(model, X, device)
    if row is not None and check_count("row", row, least=0) >= inputs.num_rows:
        raise ValueError(f"there is no row {row}: X has {inputs.num_rows}")
    if row is None and inputs.num_rows != 1:
        raise ValueError(f"an explanation is for one row, but there are {inputs.num_rows}")
    halves: Any = model  # `nn.Module` does not declare them
    encoded = inputs.call(halves.encode, first + (row or 0))
    given = None if known is None else taker(known, device)(first)
    every = torch.ones(graph.num_edges, dtype=torch.bool, device=device)
    logits = partial(decode_on, model, encoded, given)
    full = logits(every)
    proba = adjust(torch.stack([full, logits(~every)]).sigmoid().numpy())
    names = pd.Index(graph.label_names, name="label")
    table = pd.DataFrame(proba.T, index=names, columns=["probability", "without_graph"])
    ranked = torch.from_numpy(np.lexsort((-full.numpy(), -proba[0])))
    if given is not None:
        ranked = ranked[given[0].isnan().cpu()[ranked]]
    best = ranked[: check_count("top_k", top_k)].tolist()

    rows, (source, target) = [], graph.edge_index.cpu()
    for label in best:
        effects = {}
        for edge in (target == label).nonzero()[:, 0].tolist():
            without = every.clone()
            without[edge] = False
            effects[edge] = float(full[label] - logits(without)[label])
        for edge in sorted(effects, key=lambda edge: -abs(effects[edge])):
            other, relation = int(source[edge]), graph.relation_names[graph.edge_type[edge]]
            belief = float(proba[0, other])
            rows.append((names[label], names[other], relation, effects[edge], belief, edge))
    fields = ["label", "source", "relation", "effect", "source_probability", "edge"]
    found = Explanation(table.iloc[best], pd.DataFrame(rows, columns=fields), table, graph)
    if parts is None:
        return found
    shown = None if given is None else sparse.csr_array(given.cpu().numpy())
    own = pd.Series(full[best].numpy(), names[best])
    effects = part_effects(model, parts, transform, shown, own, best)
    return replace(found, features=effects, row=parts.cells)
