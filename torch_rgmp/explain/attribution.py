"""Measuring the effect on a prediction of each edge, word and column, by removing it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor, nn

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.typing import Numbers, Rows, Sparse
from torch_rgmp.explain._removal import PART_FIELDS, decode_on, part_effects
from torch_rgmp.features import RowParts
from torch_rgmp.graph import LabelGraph
from torch_rgmp.training.batches import inputs_for
from torch_rgmp.training.predict import device_of
from torch_rgmp.training.takers import taker

_EDGE_FIELDS = ["label", "source", "relation", "effect", "source_probability", "edge"]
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
        if self._is_bag():
            cells = list(self.row)
        else:
            cells = [f"{name}: {cell}" for name, cell in self.row.items()]
        text = " ".join("; ".join(cells).split())
        if len(text) > _ROW_CHARACTERS:
            return f"{text[:_ROW_CHARACTERS]}..."
        return text

    def named_features(self, label: str) -> pd.Series:
        """The effects of a label's `features`, under the names that a reader is shown."""
        features = self.features[self.features["label"] == label]
        text_columns = self.features.loc[self.features["word"] != "", "column"].nunique()
        names = []
        for column, word in zip(features["column"], features["word"], strict=True):
            if word and text_columns > 1:
                names.append(f'"{word}" in {column}')
            elif word:
                names.append(f'"{word}"')
            elif self._is_bag():
                names.append(column)
            else:
                names.append(f"{column} = {self.row[column]}")
        return pd.Series(features["effect"].to_numpy(float), names)

    def summary(self, sources: int = 3) -> str:
        """The row, then each label with the strongest `sources` of each kind and direction."""
        lines = [self.row_text()] if self.row else []
        for name, probability, without in self.labels.itertuples():
            lines.append(f"{name}: {probability:.3f} ({without:.3f} without the graph)")
            lines += self._feature_lines(name, sources)
            lines += self._edge_lines(name, sources)
        return "\n".join(lines)

    def _feature_lines(self, label: str, count: int) -> list[str]:
        effects = self.named_features(label)
        lines = []
        for title, chosen in [("for:", effects > 0), ("against:", effects < 0)]:
            strongest = effects[chosen].head(count)
            parts = [f"{name} {effect:+.3f}" for name, effect in strongest.items()]
            if parts:
                lines.append(f"  {title} {', '.join(parts)}")
        return lines

    def _edge_lines(self, label: str, count: int) -> list[str]:
        edges = self.edges[self.edges["label"] == label]
        lines = []
        for title, chosen in [("up:", edges["effect"] > 0), ("down:", edges["effect"] < 0)]:
            strongest = edges[chosen].head(count).itertuples()
            parts = [f"{edge.source} {edge.effect:+.3f} ({edge.relation})" for edge in strongest]
            if parts:
                lines.append(f"  {title:<6}{', '.join(parts)}")
        return lines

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
    model.eval()
    device = device_of(model)
    encoded = _encoded_row(model, X, row)
    given = None
    if known is not None:
        given = taker(known, device)(np.zeros(1, dtype=np.int64))
    logits_on = partial(decode_on, model, encoded, given)

    all_edges = torch.ones(graph.num_edges, dtype=torch.bool, device=device)
    logits = logits_on(all_edges)
    proba = adjust(torch.stack([logits, logits_on(~all_edges)]).sigmoid().numpy())
    names = pd.Index(graph.label_names, name="label")
    table = pd.DataFrame(proba.T, index=names, columns=["probability", "without_graph"])
    best = _ranked_labels(logits, proba[0], given)[: check_count("top_k", top_k)]

    records = []
    for label in best:
        effects = _edge_effects(graph, label, logits, logits_on, all_edges)
        for edge, effect in effects:
            source = int(graph.edge_index[0, edge])
            relation = graph.relation_names[graph.edge_type[edge]]
            source_probability = float(proba[0, source])
            records.append(
                (names[label], names[source], relation, effect, source_probability, edge)
            )
    edges = pd.DataFrame(records, columns=_EDGE_FIELDS)
    explanation = Explanation(table.iloc[best], edges, table, graph)
    if parts is None:
        return explanation

    known_row = None
    if given is not None:
        known_row = sparse.csr_array(given.cpu().numpy())
    best_logits = pd.Series(logits[best].numpy(), names[best])
    features = part_effects(model, parts, transform, known_row, best_logits, best)
    return replace(explanation, features=features, row=parts.cells)


def _encoded_row(model: Any, X: Rows, row: int | None) -> Tensor:
    inputs = inputs_for(model, X, device_of(model))
    if row is None:
        if inputs.num_rows != 1:
            raise ValueError(f"an explanation is for one row, but there are {inputs.num_rows}")
        row = 0
    elif check_count("row", row, least=0) >= inputs.num_rows:
        raise ValueError(f"there is no row {row}: X has {inputs.num_rows}")
    return inputs.call(model.encode, np.array([row], dtype=np.int64))


def _ranked_labels(logits: Tensor, proba: np.ndarray, known: Tensor | None) -> list[int]:
    """The labels that are not `known [1, L]`, the most probable first. Logits break ties."""
    ranked = np.lexsort((-logits.numpy(), -proba))
    if known is not None:
        is_unknown = known[0].isnan().cpu().numpy()
        ranked = ranked[is_unknown[ranked]]
    return ranked.tolist()


def _edge_effects(
    graph: LabelGraph,
    label: int,
    logits: Tensor,
    logits_on: Callable[[Tensor], Tensor],
    all_edges: Tensor,
) -> list[tuple[int, float]]:
    """Each edge into `label`, and how far the logit falls without it; strongest first."""
    target = graph.edge_index[1].cpu()
    effects = []
    for edge in (target == label).nonzero()[:, 0].tolist():
        others = all_edges.clone()
        others[edge] = False
        effects.append((edge, float(logits[label] - logits_on(others)[label])))
    return sorted(effects, key=lambda pair: -abs(pair[1]))
