"""Making decisions respect declared implications and exclusions."""

from collections import defaultdict

import numpy as np

from torch_rgmp.graph import LabelGraph


class Constraints:
    """The implications and exclusions among a graph's relations."""

    def __init__(self, graph: LabelGraph) -> None:
        edges: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        for relation, kind in enumerate(graph.constraints):
            if kind != "none":
                for u, v in graph.edge_index[:, graph.edge_type == relation].T.tolist():
                    edges[kind][u].add(v)
                    edges[kind][v] |= {u} if kind == "excludes" else set()
        self.labels = np.array(sorted({*edges["implies"], *edges["excludes"]}), dtype=int)
        self.brings, self.bars = {}, {}
        for label in self.labels.tolist():
            brought, frontier = set(), {label}
            while frontier:
                brought |= frontier
                frontier = set().union(*(edges["implies"][u] for u in frontier)) - brought
            self.brings[label] = brought
            self.bars[label] = set().union(*(edges["excludes"][u] for u in brought))
            if clash := brought & self.bars[label]:
                names = sorted(graph.label_names[u] for u in clash)
                raise ValueError(
                    f"the relations contradict each other: {graph.label_names[label]!r} implies "
                    f"{names}, which exclude each other"
                )

    def apply(self, decisions: np.ndarray, proba: np.ndarray, known: np.ndarray | None) -> None:
        """Amend `decisions [B, L]` in place.

        Chosen labels are taken from the most probable down, each with all that it implies. One is
        dropped if that would bring in an excluded or a rejected label.
        """
        for row in np.flatnonzero(decisions[:, self.labels].any(1)):
            chosen = self.labels[decisions[row, self.labels] > 0]
            given = np.full(proba.shape[1], np.nan) if known is None else known[row]
            accepted: set[int] = set()
            barred = set(self.labels[given[self.labels] == 0].tolist())
            for label in chosen[np.lexsort((-proba[row, chosen], given[chosen] != 1))].tolist():
                if not self.brings[label] & barred:
                    accepted |= self.brings[label]
                    barred |= self.bars[label]
                elif given[label] == 1:
                    accepted.add(label)
            decisions[row, self.labels] = [label in accepted for label in self.labels.tolist()]
