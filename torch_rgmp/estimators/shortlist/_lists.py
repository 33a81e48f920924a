"""Making each row's shortlist: a finder's first candidates, and those that the graph adds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from torch_rgmp._utils.sparse_rows import (
    from_lists,
    stored_per_row,
    to_lists,
    values_at,
    where_stored,
)
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.shortlist._finder import Finder
from torch_rgmp.estimators.shortlist._ranks import best_stored, merged
from torch_rgmp.graph import LabelGraph

LENGTH = 96
_LEAST_LABELS = 2000  # for the whole length; among cooking's 735, half of it did as well
_PULLING = 16  # first candidates
_BATCH_ROWS = 256


class Shortlists(NamedTuple):
    """The arguments of a `ShortlistHead`, as arrays."""

    scores: np.ndarray  # [n, K, C]
    candidates: np.ndarray  # [n, K], in which -1 pads
    known: np.ndarray  # [n, K]: 1 for a confirmed label, -1 for a rejected one, and otherwise 0


class Shortlister:
    """Makes shortlists with a finder and a graph.

    Attributes:
        length: K.
        num_pulled: How many of those the first candidates pull, and so do confirmed labels.
        most_confirmed: Further ones would crowd out the labels that are still open.
    """

    def __init__(self, finder: Finder, graph: LabelGraph) -> None:
        self.finder = finder
        self.pulls = _pull_matrix(graph)
        full_length = LENGTH if graph.num_nodes >= _LEAST_LABELS else LENGTH // 2
        self.length = min(full_length, graph.num_nodes)
        self.num_pulled = full_length // 6
        self.most_confirmed = full_length // 3
        self._num_staying = full_length - self.num_pulled

    def __call__(
        self, X: Matrix, known: sparse.csr_array | None = None, *, with_all_confirmed: bool = False
    ) -> Shortlists:
        """The shortlists of a batch.

        Args:
            X: The rows' features.
            known: `[B, L]`, with the signs of `Shortlists.known`.
            with_all_confirmed: Whether lists grow to hold every confirmed label.
        """
        x = self.finder.read(X)
        first = self.finder.best(x, self.length)
        if known is None:
            known = sparse.csr_array((x.shape[0], self.pulls.shape[0]), dtype=np.int8)
        confirmed = where_stored(known, known.data > 0)
        if confirmed.nnz:
            pulled = best_stored(confirmed @ self.pulls, self.num_pulled)
            listed = best_stored(confirmed, self.most_confirmed)
            first = merged([listed, pulled, first], self.length)
        candidates = self._completed(first)
        if with_all_confirmed and stored_per_row(confirmed) > self.most_confirmed:
            every, _ = to_lists(confirmed, padding=0)
            longer = min(self.length + every.shape[1], known.shape[1])
            candidates = merged([candidates, every], longer)
        signs = values_at(known, candidates).astype(np.int8)
        return Shortlists(self.finder.scores(x, candidates), candidates, signs)

    def batches(
        self, X: Matrix, rows: np.ndarray, known: sparse.csr_array | None = None
    ) -> Iterator[tuple[slice, Shortlists]]:
        """Each batch of `rows`, with its shortlists. `known` has one row for each of `rows`."""
        for first in range(0, len(rows), _BATCH_ROWS):
            batch = slice(first, first + _BATCH_ROWS)
            yield batch, self(X[rows[batch]], None if known is None else known[batch])

    def _completed(self, first: np.ndarray) -> np.ndarray:
        """`first [B, K]`, whose last places go to the labels that its best ones pull most."""
        pulling = first[:, :_PULLING]
        by_rank = np.broadcast_to(1 / np.arange(1, pulling.shape[1] + 1), pulling.shape)
        pull = from_lists(pulling, by_rank.astype(np.float32), self.pulls.shape[0]) @ self.pulls
        staying = first[:, : self._num_staying]
        is_staying = from_lists(staying, np.ones(staying.shape, np.float32), pull.shape[1])
        pulled = best_stored(pull - pull * is_staying, self.num_pulled)
        return merged([staying, pulled, first], self.length)


def _pull_matrix(graph: LabelGraph) -> sparse.csr_array:
    """`[L, L]`: how strongly each label calls for each other. A declared edge counts fully."""
    relation_pulls = np.array([activation != "push" for activation in graph.activations])
    pulls = relation_pulls[graph.edge_type.cpu().numpy()]
    phi = graph.edge_phi.cpu().numpy()[pulls]
    pairs = graph.edge_index.cpu().numpy()[:, pulls]
    strength = np.where(phi == 0, 1, np.abs(phi))
    return sparse.csr_array((strength, tuple(pairs)), (graph.num_nodes, graph.num_nodes))
