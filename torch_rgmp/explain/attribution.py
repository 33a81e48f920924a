"""Measuring each edge's effect on a prediction by removing it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from torch_rgmp._checks import check_count
from torch_rgmp.graph import LabelGraph
from torch_rgmp.training.batches import inputs_for, taker
from torch_rgmp.training.predict import device_of


@dataclass(frozen=True)
class Explanation:
    """One row's best labels, and what the graph did to them. Print it for a summary.

    Attributes:
        labels: Indexed by label name, best first: `probability`, and `without_graph`, the same
            model's probability with every edge removed.
        edges: One row per edge into those labels: `label`, `source`, `relation`, `effect`,
            `source_probability`, and `edge`, its place in `graph.edge_index`. The effect is how
            far the label's logit falls when that edge alone is removed, so a positive one raised
            the label. Effects need not add up. Each label's edges come strongest first.
        all_labels: As `labels`, for every label in the graph's order.
        graph: The label graph.
    """

    labels: pd.DataFrame
    edges: pd.DataFrame
    all_labels: pd.DataFrame
    graph: LabelGraph

    def summary(self, sources: int = 3) -> str:
        """Each label with its strongest `sources` in either direction, as text."""
        lines = []
        for name, probability, without in self.labels.itertuples():
            lines.append(f"{name}: {probability:.3f} ({without:.3f} without the graph)")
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
    model: Any, graph: LabelGraph, X: Any, *, top_k: int = 5, known: Any = None
) -> Explanation:
    """Explain the prediction of an `RGMP` model. `RGMPClassifier.explain` calls this.

    Args:
        model: A module with `RGMP`'s `encode` and `decode`.
        graph: The graph that it was built on.
        X: One row, in any form that `training.train` takes.
        top_k: How many of the best labels to explain. Known labels are passed over.
        known: `[1, L]`, as for `training.predict_proba`.
    """
    device, first = device_of(model.eval()), np.zeros(1, dtype=np.int64)
    inputs = inputs_for(model, X, device)
    if inputs.num_rows != 1:
        raise ValueError(f"an explanation is for one row, but there are {inputs.num_rows}")
    encoded = inputs.call(model.encode, first)
    given = None if known is None else taker(known, device)(first)
    ones = torch.ones(graph.num_edges, device=device)

    def logits(edge_weight: torch.Tensor) -> torch.Tensor:
        return model.decode(encoded, given, edge_weight)[0].cpu()

    full = logits(ones)
    columns = {"probability": full.sigmoid(), "without_graph": logits(0 * ones).sigmoid()}
    names = pd.Index(graph.label_names, name="label")
    table = pd.DataFrame({name: values.numpy() for name, values in columns.items()}, index=names)
    ranked = full.argsort(descending=True, stable=True)
    if given is not None:
        ranked = ranked[given[0].isnan().cpu()[ranked]]
    best = ranked[: check_count("top_k", top_k)].tolist()

    rows, (source, target) = [], graph.edge_index.cpu()
    for label in best:
        effects = {}
        for edge in (target == label).nonzero()[:, 0].tolist():
            without = ones.clone()
            without[edge] = 0
            effects[edge] = float(full[label] - logits(without)[label])
        for edge in sorted(effects, key=lambda edge: -abs(effects[edge])):
            other, relation = int(source[edge]), graph.relation_names[graph.edge_type[edge]]
            belief = float(columns["probability"][other])
            rows.append((names[label], names[other], relation, effects[edge], belief, edge))
    fields = ["label", "source", "relation", "effect", "source_probability", "edge"]
    return Explanation(table.iloc[best], pd.DataFrame(rows, columns=fields), table, graph)
