"""A relation between labels that the user declares."""

import os
import re
import warnings
from collections.abc import Container, Sequence
from dataclasses import KW_ONLY, dataclass
from difflib import get_close_matches
from typing import Any, Self

import numpy as np
import pandas as pd

from torch_rgmp._utils.checks import check_activation, check_choice
from torch_rgmp._utils.names import NameIndex, fold
from torch_rgmp._utils.typing import Activation

# The words by which a header shows which of its two columns comes first.
_HEADERS = [("source", "target"), ("child", "parent"), ("from", "to"), ("narrower", "broader")]
_LEAST_LETTERS = 5  # shorter names differ in one letter by chance, as Iran and Iraq do


@dataclass(frozen=True)
class Relation:
    """A named set of edges to add to a `LabelGraph`.

    Args:
        name: The relation's name in explanations and plots.
        edges: Pairs of label names; a networkx graph or a two-column DataFrame of them; or the
            path of a two-column CSV file, whose header, if it has one, is `source,target`,
            `child,parent`, `narrower,broader` or `from,to`, either way round. Names match the
            labels whatever their letter case.
        activation: `"pull"`, `"push"` or `"none"`; or any function or module, as for `RGMPConv`,
            which a model file cannot hold.
        directed: Whether the order within a pair matters. A directed relation becomes two in the
            graph, `name` and `name_inverse`. By default, true only for a directed networkx graph.
        constraint: What a decision has to respect, unless `respect_relations=False`: `"implies"`
            (a pair's first label brings its second), `"excludes"` (never both), or `"none"`.

    Examples:
        >>> Relation.hierarchy([("cat", "pet")]).edge_index(["pet", "cat"]).tolist()
        [[1], [0]]
    """

    name: str
    edges: Any
    _: KW_ONLY
    activation: Activation = "pull"
    directed: bool | None = None
    constraint: str = "none"

    def __post_init__(self) -> None:
        check_activation(self.activation)
        check_choice("constraint", self.constraint, ("implies", "excludes", "none"))
        if self.directed is None:
            directed = hasattr(self.edges, "is_directed") and self.edges.is_directed()
            object.__setattr__(self, "directed", directed)
        object.__setattr__(self, "edges", _read_pairs(self.edges, self.name))

    @classmethod
    def hierarchy(cls, edges: Any, name: str = "hierarchy") -> Self:
        """`(child, parent)` pairs: they pull, and the child implies the parent.

        It may name terms that are not labels. A label then joins its nearest ancestors that are.
        A term that looks like a misspelt label is refused.
        """
        return cls(name, edges, directed=True, constraint="implies")

    @classmethod
    def synonyms(cls, edges: Any, name: str = "synonym") -> Self:
        """Pairs that pull, and imply each other."""
        return cls(name, edges, directed=False, constraint="implies")

    @classmethod
    def exclusions(cls, edges: Any, name: str = "exclusion") -> Self:
        """Pairs that push, and are never present together."""
        return cls(name, edges, activation="push", directed=False, constraint="excludes")

    def edge_index(self, label_names: Sequence[str]) -> np.ndarray:
        """The `[2, E]` label indices, without repeats; both ways round if undirected."""
        place = {name: index for index, name in enumerate(label_names)}
        edges = _respelled(self.edges, label_names)
        terms = list(dict.fromkeys(name for pair in edges for name in pair))
        unknown = [name for name in terms if name not in place]
        if unknown:
            is_hierarchy = self.directed and self.constraint == "implies"
            edges = list(_between_labels(edges, place))
            if not is_hierarchy or not edges:
                raise self._unknown(unknown[0], get_close_matches(unknown[0], label_names, n=1))
            self._refuse_misspellings(unknown, set(terms), label_names)
            warnings.warn(
                f"the relation {self.name!r} passes over {len(unknown):,} terms that are not "
                f"labels, such as {unknown[0]!r}",
                stacklevel=3,
            )
        pairs = {(place[first], place[second]) for first, second in edges}
        if not self.directed:
            pairs |= {(second, first) for first, second in pairs}
        return np.array(sorted(pairs), dtype=np.int64).reshape(-1, 2).T

    def _refuse_misspellings(
        self, unknown: Sequence[str], terms: Container[str], label_names: Sequence[str]
    ) -> None:
        """Raise if an `unknown` term nearly spells a label that is not among the `terms`."""
        unnamed = [name for name in label_names if name not in terms]
        by_near_form = {form: name for name in unnamed for form in _near_forms(name)}
        for term in unknown:
            close = [by_near_form[form] for form in _near_forms(term) if form in by_near_form]
            if close:
                raise self._unknown(term, close)

    def _unknown(self, term: str, close: Sequence[str]) -> ValueError:
        message = f"the relation {self.name!r} names the unknown label {term!r}"
        if close:
            message += f"; did you mean {close[0]!r}?"
        return ValueError(message)


def _respelled(edges: Sequence[tuple[str, str]], labels: Sequence[str]) -> list[tuple[str, str]]:
    """The pairs, with each name spelled as the label that it equals but for case and spaces."""
    index = NameIndex(labels)
    spellings = {}
    for name in {name for pair in edges for name in pair}:
        found = index.find(name)
        spellings[name] = labels[found[0]] if len(found) == 1 else name
    pairs = [(spellings[first], spellings[second]) for first, second in edges]
    return [(first, second) for first, second in pairs if first != second]


def _near_forms(name: str) -> list[str]:
    """Forms that two names share if they differ in punctuation, or if words differ in a letter."""
    bare = re.sub(r"(?<!\d)[\W_]|[\W_](?!\d)", "", fold(name))  # 1.11 is not 11.1
    if len(bare) < _LEAST_LETTERS or not bare.isalpha():
        return [bare]
    return [bare, *(bare[:i] + bare[i + 1 :] for i in range(len(bare)))]


def _between_labels(
    edges: Sequence[tuple[str, str]], labels: Container[str]
) -> set[tuple[str, str]]:
    """Each label with those that it reaches directly, or through terms that are not labels."""
    parents: dict[str, set[str]] = {}
    for child, parent in edges:
        parents.setdefault(child, set()).add(parent)
    pairs = set()
    for child in parents:
        if child not in labels:
            continue
        seen = {child}
        waiting = list(parents[child])
        while waiting:
            term = waiting.pop()
            if term in seen:
                continue
            seen.add(term)
            if term in labels:
                pairs.add((child, term))
            else:
                waiting.extend(parents.get(term, ()))
    return pairs


def _read_file(path: str | os.PathLike[str]) -> list[list[str]]:
    from torch_rgmp.io import read_edge_list  # here, so that the layer loads no reader

    rows = read_edge_list(path)
    if not rows:
        return rows
    order = _order(rows[0])
    if order is None:  # the first row is no header
        return rows
    return [row[::order] for row in rows[1:]]


def _order(header: Sequence[object]) -> int | None:
    """1 for a header such as `child,parent`, -1 for `Parent tag,Child tag`, and else `None`."""
    if len(header) != 2:
        return None
    left, right = (set(re.split(r"[\W_]+", fold(name))) for name in header)
    for first, second in _HEADERS:
        if left ^ right == {first, second}:  # the two names differ in just these words
            return 1 if first in left else -1
    return None


def _read_pairs(edges: Any, name: str) -> tuple[tuple[str, str], ...]:
    if isinstance(edges, str | os.PathLike):
        edges = _read_file(edges)
    elif isinstance(edges, pd.DataFrame):
        order = _order(list(edges.columns)) or 1
        edges = edges.iloc[:, ::order].itertuples(index=False)
    elif hasattr(edges, "is_directed"):
        edges = edges.edges()
    pairs = []
    for pair in edges:
        if isinstance(pair, str) or len(pair) != 2:
            raise ValueError(f"the relation {name!r} needs pairs of label names, got {pair!r}")
        first, second = map(str, pair)
        if first == second:
            raise ValueError(f"the relation {name!r} pairs {first!r} with itself")
        pairs.append((first, second))
    return tuple(pairs)
