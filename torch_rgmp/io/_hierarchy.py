"""The hierarchical attribute of Clus' ARFF: its terms, and those that a row implies."""

from torch_rgmp._utils.messages import shorten

_ROOT, _NO_TERMS = "root", "none"


class Hierarchy:
    """A tree, declared by its paths as `a,a/b,a/b/c`; or any graph, by its edges `root/a,a/b`.

    Attributes:
        parents: Each term's parents, in the order of declaration. The root is no term.
    """

    def __init__(self, entries: list[str]) -> None:
        paths = [[step.strip() for step in entry.split("/")] for entry in entries if entry]
        self.parents: dict[str, dict[str, None]] = {}
        if _are_edges(paths):
            for parent, child in paths:
                if parent != _ROOT:
                    self.parents.setdefault(parent, {})
                self.parents.setdefault(child, {}).update({} if parent == _ROOT else {parent: None})
            return
        for path in paths:
            terms = ["/".join(path[: i + 1]) for i in range(len(path))]
            for i, term in enumerate(terms):
                self.parents[term] = dict.fromkeys(terms[max(i - 1, 0) : i])

    def pairs(self) -> list[tuple[str, str]]:
        """Every `(child, parent)`."""
        return [(child, parent) for child, parents in self.parents.items() for parent in parents]

    def terms_of(self, cell: str) -> set[str]:
        """The terms that a cell joins by `@`, and all their ancestors."""
        front = {term.strip() for term in cell.split("@")}
        front -= {"", _ROOT, _NO_TERMS} - self.parents.keys()
        if undeclared := sorted(front - self.parents.keys()):
            raise ValueError(f"the term {shorten(undeclared[0])} is not in the declared hierarchy")
        terms: set[str] = set()
        while front := front - terms:
            terms |= front
            front = {parent for term in front for parent in self.parents[term]}
        return terms


def _are_edges(paths: list[list[str]]) -> bool:
    """Paths of two steps are edges if they start at the root, or one goes on from another."""
    if not all(len(path) == 2 and path[0] != path[1] for path in paths):
        return False
    return not {path[0] for path in paths}.isdisjoint([_ROOT, *(path[1] for path in paths)])
