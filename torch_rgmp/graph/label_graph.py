"""The graph over labels."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.labels import label_matrix
from torch_rgmp._utils.optional import require
from torch_rgmp._utils.typing import Activation, Labels
from torch_rgmp.graph import select
from torch_rgmp.graph.relation import Relation

# `Data` tells node fields from edge fields by their length, which fails when L equals E or R.
_PER_RELATION = ("relation_names", "activations", "constraints")
_PER_GRAPH = (*_PER_RELATION, "cuts")


class LabelGraph(Data):
    """A `torch_geometric.data.Data` whose nodes are labels and whose edges have types.

    Build one with `from_labels` or `from_relations`, or give the constructor your own edges.

    Args:
        edge_index: `[2, E]`, source row first.
        edge_type: `[E]`: 0 pull, 1 push, then any declared relations.
        edge_phi: `[E]`, each edge's phi coefficient; 0 if not given and on declared edges.
        num_nodes: The number of labels L; by default that of `label_names`.
        label_names: The labels' names; by default their indices as text.
        **kwargs: Further fields, as for `Data`.

    Attributes:
        relation_names: The name of each edge type.
        activations: The activation of each edge type.
        cuts: The push and pull cuts on phi, if the graph was built from cuts or percentiles.

    Examples:
        >>> graph = LabelGraph.from_labels([["cat", "pet"], ["car"], ["cat", "pet"]], top_k=1)
        >>> graph.to_frame().query("relation == 'pull'")["source"].tolist()
        ['cat', 'pet']
    """

    def __init__(
        self,
        edge_index: Tensor | None = None,
        edge_type: Tensor | None = None,
        edge_phi: Tensor | None = None,
        *,
        num_nodes: int | None = None,
        label_names: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(edge_index=edge_index, **kwargs)
        if edge_index is None:  # PyG makes empty instances when it batches
            return
        if edge_type is None or (num_nodes is None and label_names is None):
            raise ValueError("a LabelGraph needs edge_type, and num_nodes or label_names")
        if label_names is None:
            names = [str(label) for label in range(num_nodes or 0)]
        else:
            names = [str(name) for name in label_names]
        if num_nodes not in (None, len(names)) or len(set(names)) < len(names):
            raise ValueError(f"label_names must hold {num_nodes or len(names)} different names")
        if edge_phi is None:
            edge_phi = torch.zeros_like(edge_type).float()
        self.edge_type = edge_type
        self.edge_phi = edge_phi
        self.num_nodes = len(names)
        self.label_names = names
        self.relation_names = kwargs.get("relation_names", ["pull", "push"])
        self.activations = kwargs.get("activations", ["pull", "push"])
        self.constraints = kwargs.get("constraints", ["none"] * len(self.activations))

    @classmethod
    def from_labels(
        cls,
        y: Labels,
        percentiles: tuple[float, float] | None = None,
        *,
        cuts: tuple[float, float] | None = None,
        top_k: int | None = None,
        label_names: Sequence[str] | None = None,
    ) -> Self:
        """Find pull and push edges from the phi coefficients of training labels.

        A pull edge always has phi above 0 and a push edge below 0, and each is stored in both
        directions. Give one of `percentiles`, `cuts` and `top_k`; the default is `(5, 95)`.

        Args:
            y: `[n, L]` of 0, 1 and NaN (missing), dense or sparse, from numpy, scipy, torch or
                pandas; or a list of tags per row. Use training rows only.
            percentiles: Push and pull percentiles of phi over the label pairs.
            cuts: Push and pull limits on phi itself.
            top_k: Keep each label's `k` strongest pairs of each sign. Needs no L by L array.
            label_names: Names for the columns; by default those that `y` has.
        """
        if sum(option is not None for option in (percentiles, cuts, top_k)) > 1:
            raise ValueError("give only one of percentiles, cuts and top_k")
        matrix, names = _training_labels(y, label_names)
        if top_k is not None:
            pairs, phi = select.strongest(matrix, check_count("top_k", top_k))
        else:
            cuts = _cuts(matrix, percentiles, cuts)
            pairs, phi = select.beyond_cuts(matrix, cuts)
        graph = cls._from_pairs(pairs, phi, phi < 0, matrix.shape[1], names)
        graph.cuts = cuts
        return graph

    @classmethod
    def from_cooccurrence(cls, y: Labels, *, label_names: Sequence[str] | None = None) -> Self:
        """LaMP's prior graph: a pull edge between any two labels that share a training row."""
        matrix, names = _training_labels(y, label_names)
        pairs, phi = select.cooccurring(matrix)
        return cls._from_pairs(pairs, phi, np.zeros(len(phi)), matrix.shape[1], names)

    @classmethod
    def from_relations(cls, *relations: Relation, label_names: Sequence[str] | None = None) -> Self:
        """A graph of declared relations alone. Its edge types 0 and 1, pull and push, are empty.

        Args:
            *relations: The relations.
            label_names: The labels and their order; by default all that the relations name, sorted.

        Examples:
            >>> LabelGraph.from_relations(Relation.hierarchy([("cat", "pet")])).label_names
            ['cat', 'pet']
        """
        if label_names is None:
            pairs = [pair for relation in relations for pair in relation.edges]
            label_names = sorted({name for pair in pairs for name in pair})
        edge_index = torch.zeros(2, 0, dtype=torch.long)
        edge_type = torch.zeros(0, dtype=torch.long)
        return cls(edge_index, edge_type, label_names=label_names).with_relations(*relations)

    @classmethod
    def _from_pairs(
        cls, pairs: np.ndarray, phi: np.ndarray, kind: np.ndarray, size: int, names: Any
    ) -> Self:
        """The graph with both directions of `pairs [2, P]`, sorted by source and then target."""
        index = np.hstack([pairs, pairs[::-1]])
        order = np.lexsort(index[::-1])
        return cls(
            torch.tensor(index[:, order], dtype=torch.long).contiguous(),
            torch.tensor(np.tile(kind, 2)[order], dtype=torch.long),
            torch.tensor(np.tile(phi, 2)[order], dtype=torch.float32),
            num_nodes=size,
            label_names=names,
        )

    @property
    def num_relations(self) -> int:
        """The number of edge types. The graphs of a `Batch` must agree on what each one is."""
        if not isinstance(self, Batch):
            return len(self.activations)
        per_graph = []
        for names, activations in zip(self.relation_names, self.activations, strict=True):
            per_graph.append(list(zip(names, activations, strict=True)))
        longest = max(per_graph, key=len)
        if any(relations != longest[: len(relations)] for relations in per_graph):
            raise ValueError("the graphs of this Batch give one edge type to different relations")
        return len(longest)

    def _check_single(self, method: str) -> None:
        if isinstance(self, Batch):
            raise TypeError(f"{method} takes one graph: split the Batch with to_data_list()")

    def with_relations(self, *relations: Relation) -> Self:
        """A copy of this graph with the given relations as further edge types."""
        self._check_single("with_relations")
        graph = copy.copy(self)
        for relation in relations:
            index = torch.from_numpy(relation.edge_index(self.label_names)).to(self.edge_index)
            graph._append(relation.name, index, relation.activation, relation.constraint)
            if relation.directed:
                graph._append(
                    f"{relation.name}_inverse", index.flip(0), relation.activation, "none"
                )
        return graph

    def _append(self, name: str, index: Tensor, activation: Activation, constraint: str) -> None:
        if name in self.relation_names:
            raise ValueError(f"the graph already has a relation named {name!r}")
        kind = torch.full_like(index[0], self.num_relations)
        self["edge_index"] = torch.cat([self.edge_index, index], dim=1)
        self.edge_type = torch.cat([self.edge_type, kind])
        self.edge_phi = torch.cat([self.edge_phi, self.edge_phi.new_zeros(len(kind))])
        for field, value in zip(_PER_RELATION, (name, activation, constraint), strict=True):
            self[field] = [*self[field], value]

    def to_frame(self) -> pd.DataFrame:
        """The edges as a table of `source`, `target`, `relation` and `phi`."""
        self._check_single("to_frame")
        source, target = np.array(self.label_names, dtype=object)[self.edge_index.cpu().numpy()]
        relation = np.array(self.relation_names, dtype=object)[self.edge_type.cpu().numpy()]
        phi = self.edge_phi.cpu().numpy()
        return pd.DataFrame({"source": source, "target": target, "relation": relation, "phi": phi})

    def to_networkx(self) -> Any:
        """A `networkx.MultiDiGraph` of label names, with `relation` and `phi` on its edges."""
        self._check_single("to_networkx")
        graph = require("networkx", "LabelGraph.to_networkx").MultiDiGraph()
        graph.add_nodes_from(self.label_names)
        for source, target, relation, phi in self.to_frame().itertuples(index=False):
            graph.add_edge(source, target, relation=relation, phi=float(phi))
        return graph

    def __getstate__(self) -> dict[str, Any]:
        # PyG's memo of its guesses holds types that `torch.load` refuses by default.
        self._store.__dict__.pop("_cached_attr", None)
        return self.__dict__

    def is_node_attr(self, key: str) -> bool:
        """Whether the field `key` has one entry per label."""
        if key in _PER_GRAPH or key.startswith("edge_"):
            return False
        return key == "label_names" or super().is_node_attr(key)

    def is_edge_attr(self, key: str) -> bool:
        """Whether the field `key` has one entry per edge."""
        if key in _PER_GRAPH or key == "label_names":
            return False
        return key.startswith("edge_") or super().is_edge_attr(key)


def _training_labels(y: Any, label_names: Sequence[str] | None) -> tuple[Any, Any]:
    matrix, found = label_matrix(y, label_names)
    if 0 in matrix.shape:
        raise ValueError(f"y needs at least one row and one label, got shape {list(matrix.shape)}")
    if label_names is None:
        return matrix, found
    return matrix, label_names


def _cuts(y: Any, percentiles: Any, cuts: Any) -> tuple[float, float]:
    """The push and pull limits on phi: the given ones, or else those at the percentiles."""
    if cuts is not None:
        return _ordered("cuts", cuts, -1, 1)
    if percentiles is None:
        percentiles = (5, 95)
    return select.percentile_cuts(y, _ordered("percentiles", percentiles, 0, 100))


def _ordered(name: str, pair: Any, least: float, most: float) -> tuple[float, float]:
    if np.shape(pair) != (2,) or not least <= pair[0] <= pair[1] <= most:
        raise ValueError(
            f"{name} must be (push, pull) with {least} <= push <= pull <= {most}, got {pair!r}"
        )
    return float(pair[0]), float(pair[1])


torch.serialization.add_safe_globals([LabelGraph, DataEdgeAttr, DataTensorAttr, GlobalStorage])
