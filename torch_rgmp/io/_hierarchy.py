"""The hierarchical attribute of Clus' ARFF: its terms, and those that a row implies."""

from itertools import accumulate, pairwise

from torch_rgmp._utils.messages import shorten

_ROOT = "root"
_NO_TERMS = "none"


class Hierarchy:
    """A tree, declared by its paths as `a,a/b,a/b/c`; or any graph, by its edges `root/a,a/b`.

    Attributes:
        parents: Each term's parents, in the order of declaration. The root is no term.
    """

    def __init__(self, entries: list[str]) -> None:
        paths = [[step.strip() for step in entry.split("/")] for entry in entries if entry]
        self.parents: dict[str, list[str]] = {}
        if _are_edges(paths):
            for parent, child in paths:
                self._add(None if parent == _ROOT else parent, child)
        else:
            for path in paths:
                terms = accumulate(path, lambda above, step: f"{above}/{step}")
                for above, term in pairwise([None, *terms]):
                    self._add(above, str(term))

    def _add(self, parent: str | None, child: str) -> None:
        if parent is not None:
            self.parents.setdefault(parent, [])
        parents = self.parents.setdefault(child, [])
        if parent is not None and parent not in parents:
            parents.append(parent)

    def pairs(self) -> list[tuple[str, str]]:
        """Every `(child, parent)`."""
        return [(child, parent) for child, parents in self.parents.items() for parent in parents]

    def terms_of(self, cell: str) -> set[str]:
        """The terms that a cell joins by `@`, and all their ancestors."""
        written = {term.strip() for term in cell.split("@")}
        undeclared = sorted(written - self.parents.keys() - {"", _ROOT, _NO_TERMS})
        if undeclared:
            raise ValueError(f"the term {shorten(undeclared[0])} is not in the declared hierarchy")
        terms: set[str] = set()
        new = written & self.parents.keys()
        while new:
            terms |= new
            new = {parent for term in new for parent in self.parents[term]} - terms
        return terms


def _are_edges(paths: list[list[str]]) -> bool:
    """Paths of two steps are edges if they start at the root, or one goes on from another."""
    if not all(len(path) == 2 and path[0] != path[1] for path in paths):
        return False
    starts = {parent for parent, _ in paths}
    ends = {child for _, child in paths}
    return _ROOT in starts or not starts.isdisjoint(ends)
