"""Making probabilities and decisions respect declared implications and exclusions."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from itertools import chain

import numpy as np

from torch_rgmp.graph import LabelGraph


class _Groups:
    """A set of labels for each of some labels, to reduce over."""

    def __init__(self, members: Mapping[int, set[int]]) -> None:
        owners = [label for label in members if members[label]]
        sizes = np.array([len(members[label]) for label in owners], dtype=int)
        self.owners = np.array(owners, dtype=int)
        self.starts = sizes.cumsum() - sizes  # of each owner's set in `self.members`
        self.members = np.fromiter(chain.from_iterable(members.values()), dtype=int)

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
        implies = _edges(graph, "implies")
        excludes = _edges(graph, "excludes")
        self._names = graph.label_names
        self.labels = np.array(sorted({*implies, *excludes}), dtype=int)
        self.brings = {}
        self.bars = {}
        for label in self.labels.tolist():
            self.brings[label] = _reachable(label, implies)
            self.bars[label] = _neighbours(self.brings[label], excludes)
            self._refuse_contradiction(label)

    def _refuse_contradiction(self, label: int) -> None:
        clash = self.brings[label] & self.bars[label]
        if clash:
            names = sorted(self._names[other] for other in clash)
            raise ValueError(
                f"the relations contradict each other: {self._names[label]!r} implies "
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
            confirmed = set()
            rejected = set()
            if known is not None:
                given = known[row, self.labels]
                confirmed = set(self.labels[given == 1].tolist())
                rejected = set(self.labels[given == 0].tolist())
            chosen = self.labels[decisions[row, self.labels] > 0]
            likeliest_first = chosen[np.argsort(-proba[row, chosen], kind="stable")]
            accepted = self._accepted(likeliest_first.tolist(), confirmed, rejected)
            decisions[row, self.labels] = 0
            decisions[row, list(accepted)] = 1

    def _accepted(self, chosen: list[int], confirmed: set[int], rejected: set[int]) -> set[int]:
        """The labels that one row ends with."""
        barred = rejected | _neighbours(confirmed, self.bars)
        clash = confirmed & barred
        if clash:
            warnings.warn(
                f"the known label {self._names[min(clash)]!r} is confirmed together with one "
                "that the relations exclude; both are kept as given",
                stacklevel=3,
            )
        accepted = set(confirmed)
        implied = sorted(_neighbours(confirmed, self.brings))
        for label in implied + chosen:
            if self.brings[label].isdisjoint(barred):
                accepted |= self.brings[label]
                barred |= self.bars[label]
        return accepted


def _edges(graph: LabelGraph, kind: str) -> dict[int, set[int]]:
    """For each label in a relation of that `kind`, the labels that it implies or excludes."""
    targets: dict[int, set[int]] = {}
    for relation, constraint in enumerate(graph.constraints):
        if constraint != kind:
            continue
        for source, target in graph.edge_index[:, graph.edge_type == relation].T.tolist():
            targets.setdefault(source, set()).add(target)
            targets.setdefault(target, set())
            if kind == "excludes":  # which holds both ways
                targets[target].add(source)
    return targets


def _neighbours(labels: set[int], edges: Mapping[int, set[int]]) -> set[int]:
    """The labels that one edge leads to, from any of `labels`."""
    found: set[int] = set()
    for label in labels:
        found.update(edges.get(label, ()))
    return found


def _reachable(start: int, edges: Mapping[int, set[int]]) -> set[int]:
    """`start`, and all the labels that a path leads to from it."""
    reached: set[int] = set()
    frontier = {start}
    while frontier:
        reached |= frontier
        frontier = _neighbours(frontier, edges) - reached
    return reached
