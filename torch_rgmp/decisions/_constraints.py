"""Making probabilities and decisions respect declared implications and exclusions."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from torch_rgmp.graph import LabelGraph


class _Groups:
    """A set of labels for each of some labels, to reduce over."""

    def __init__(self, members: Mapping[int, set[int]]) -> None:
        members = {label: own for label, own in members.items() if own}
        sizes = np.array([len(own) for own in members.values()], dtype=int)
        self.owners, self.starts = np.array(list(members), dtype=int), sizes.cumsum() - sizes
        self.members = np.array([label for own in members.values() for label in own], dtype=int)

    def reduce(self, how: np.ufunc, values: np.ndarray, others: np.ndarray) -> np.ndarray:
        """`[B, L]`: the `values` of each label's set, reduced; `others` for a label with none."""
        result = others.copy()
        result[:, self.owners] = how.reduceat(values[:, self.members], self.starts, axis=1)
        return result

    def any(self, flags: np.ndarray) -> np.ndarray:
        """`[B, L]`: whether any label of each label's set has its flag."""
        return self.reduce(np.logical_or, flags, np.zeros_like(flags))


class Constraints:
    """The implications and exclusions among a graph's relations.

    Attributes:
        labels: Those that take part in any.
        brings: For each of them, itself and all that it implies.
        bars: For each of them, the labels that any of those exclude.
    """

    def __init__(self, graph: LabelGraph) -> None:
        edges: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        for relation, kind in enumerate(graph.constraints):
            if kind != "none":
                for u, v in graph.edge_index[:, graph.edge_type == relation].T.tolist():
                    edges[kind][u].add(v)
                    edges[kind].setdefault(v, set())
                    if kind == "excludes":
                        edges[kind][v].add(u)
        self.labels = np.array(sorted({*edges["implies"], *edges["excludes"]}), dtype=int)
        self.brings, self.bars, self._names = {}, {}, graph.label_names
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

    @cached_property
    def _ancestors(self) -> _Groups:
        return _Groups(self.brings)

    @cached_property
    def _descendants(self) -> _Groups:
        below = defaultdict(set)
        for label, brought in self.brings.items():
            for above in brought:
                below[above].add(label)
        return _Groups(below)

    def completed(self, known: np.ndarray) -> np.ndarray:
        """`known [B, L]` with what follows from it. A cell for which both follow stays open."""
        present = self._descendants.any(known == 1)
        absent = _Groups(self.bars).any(present) | self._ancestors.any(known == 0)
        return np.where(np.isnan(known) & (present != absent), present, known)

    def raised(self, proba: np.ndarray) -> np.ndarray:
        """`proba [B, L]` with each label raised to the most probable one that implies it."""
        return self._descendants.reduce(np.maximum, proba, proba)

    def coherent(self, proba: np.ndarray) -> np.ndarray:
        """`proba [B, L]` changed so that no label is more probable than one that it implies.

        Raising each label to its likeliest descendant would do, and so would lowering it to its
        least likely ancestor. Their mean lets the two sides meet half way.
        """
        return (self.raised(proba) + self._ancestors.reduce(np.minimum, proba, proba)) / 2

    def apply(self, decisions: np.ndarray, proba: np.ndarray, known: np.ndarray | None) -> None:
        """Amend `decisions [B, L]` in place.

        Known labels stay as given. Then what the confirmed ones imply, and the chosen labels from
        the most probable down, are each taken with all that they imply, unless that would bring in
        an excluded or a rejected label.
        """
        for row in np.flatnonzero(decisions[:, self.labels].any(1)):
            given = np.full(len(self.labels), np.nan) if known is None else known[row, self.labels]
            accepted = set(self.labels[given == 1].tolist())
            barred = set(self.labels[given == 0].tolist()).union(*(self.bars[i] for i in accepted))
            if clash := accepted & barred:
                warnings.warn(
                    f"the known label {self._names[min(clash)]!r} is confirmed together with one "
                    "that the relations exclude; both are kept as given",
                    stacklevel=2,
                )
            implied = sorted({label for i in accepted for label in self.brings[i]})
            chosen = self.labels[decisions[row, self.labels] > 0]
            for label in implied + chosen[np.argsort(-proba[row, chosen], kind="stable")].tolist():
                if not self.brings[label] & barred:
                    accepted |= self.brings[label]
                    barred |= self.bars[label]
            decisions[row, self.labels] = 0
            decisions[row, list(accepted)] = 1
