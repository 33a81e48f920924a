"""The whole model: a finder, the graph and a head."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.sparse_rows import from_lists
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.shortlist._finder import Finder
from torch_rgmp.estimators.shortlist._head import ShortlistHead
from torch_rgmp.estimators.shortlist._lists import Shortlister, Shortlists
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn.known import CERTAIN, as_given


class ShortlistRGMP(nn.Module):
    """From a batch of features to each row's `candidates [B, K]` and their logits `[B, K]`.

    Attributes:
        offsets: `[L]`, added to each label's logit: the logarithm of its `pos_weight`.
    """

    accepts_sparse = True
    offsets: Tensor

    def __init__(self, finder: Finder, graph: LabelGraph, head: ShortlistHead) -> None:
        super().__init__()
        self.finder = finder
        self.head = head
        self.shortlister = Shortlister(finder, graph)
        self.register_buffer("offsets", torch.zeros(graph.num_nodes, device=head.means.device))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        lists = self.shortlister(from_tensor(x))
        logits = self.logits(lists)
        return torch.from_numpy(lists.candidates).to(logits.device), logits

    def logits(self, lists: Shortlists) -> Tensor:
        """`[B, K]`."""
        scores, candidates, known = (
            torch.from_numpy(part).to(self.offsets.device) for part in lists
        )
        return self.head(scores, candidates, known) + self.offsets[candidates]

    def proba_batches(
        self, X: Matrix, rows: np.ndarray, known: sparse.csr_array | None = None
    ) -> Iterator[tuple[slice, sparse.csr_array]]:
        """The probabilities of the shortlists, for each batch of `Shortlister.batches`."""
        self.eval()
        for batch, lists in self.shortlister.batches(X, rows, known):
            with torch.no_grad():
                proba = self.logits(lists).sigmoid().cpu().numpy()
            yield batch, from_lists(lists.candidates, proba, len(self.offsets))

    def proba(self, X: Matrix, rows: np.ndarray) -> sparse.csr_array:
        """`[rows, L]`."""
        return sparse.vstack([proba for _, proba in self.proba_batches(X, rows)], format="csr")


class OneShortlist(nn.Module):
    """The model, held to the shortlist of one row, in the form that `explain_row` takes.

    Otherwise a word's effect would be endless wherever the label drops off the list without it.

    Attributes:
        candidates: `[K]`, with their padding, as the head gets them when it predicts.
        edges: The places in the whole graph of the edges among those labels.
        graph: All labels, with only those edges.
    """

    accepts_sparse = True

    def __init__(
        self, model: ShortlistRGMP, graph: LabelGraph, X: Matrix, known: sparse.csr_array | None
    ) -> None:
        super().__init__()
        self.candidates = model.shortlister(X, known).candidates[0]
        is_listed = np.isin(graph.edge_index.numpy(), self.candidates)
        self.edges = np.flatnonzero(is_listed.all(0))
        self.graph = graph.edge_subgraph(torch.from_numpy(self.edges))
        self.finder = model.finder
        self.head = model.head.on_graph(self.graph)
        self.offsets = model.offsets

    def forward(self, x: Tensor, *, known: Tensor | None = None) -> Tensor:
        return self.decode(self.encode(x), known)

    def encode(self, x: Tensor) -> Tensor:
        """The scores `[B, K, C]`."""
        rows = self.finder.read(from_tensor(x))
        scores = self.finder.scores(rows, np.tile(self.candidates, (rows.shape[0], 1)))
        return torch.from_numpy(scores).to(x.device)

    def decode(self, scores: Tensor, known: Tensor | None = None, _: None = None) -> Tensor:
        """Logits `[B, L]`."""
        candidates = torch.from_numpy(self.candidates).to(scores.device).repeat(len(scores), 1)
        signs = torch.zeros_like(candidates)
        if known is not None:
            signs = (2 * known.gather(1, candidates.clamp(min=0)) - 1).nan_to_num()
            signs = signs.masked_fill(candidates < 0, 0)
        listed = self.head(scores, candidates, signs) + self.offsets[candidates]
        logits = listed.new_full((len(scores), len(self.offsets)), -CERTAIN)
        places = np.flatnonzero(self.candidates >= 0)
        logits = logits.scatter(1, candidates[:, places], listed[:, places])
        return as_given(logits, known)
