"""How many training rows have both a term and a label."""

from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from torch_rgmp._utils.sparse_rows import from_lists, rows_of_values, values_in, with_values
from torch_rgmp.estimators.shortlist._ranks import best_in_rows, best_stored

_LABELS_PER_TERM = 64
_LEAST_SHARE = 0.004  # of a term's rows; words such as "the" would otherwise take most of the time
_PRIOR_ROWS = 3  # added to a term's or a label's rows, so that a rare one promises less
_TERMS_AT_ONCE = 1 << 14


class TermCounts(nn.Module):
    """For each term, its counts with the labels that it tells most about, as a CSR matrix."""

    num_scores = 5
    starts: Tensor  # [T + 1]
    labels: Tensor  # [N]
    counts: Tensor  # [N]
    term_rows: Tensor  # [T], how many rows have each term
    label_rows: Tensor  # [L], and each label

    def __init__(self, num_terms: int, num_labels: int, num_counts: int) -> None:
        super().__init__()
        self.register_buffer("starts", torch.zeros(num_terms + 1, dtype=torch.int32))
        self.register_buffer("labels", torch.zeros(num_counts, dtype=torch.int32))
        self.register_buffer("counts", torch.zeros(num_counts))
        self.register_buffer("term_rows", torch.zeros(num_terms))
        self.register_buffer("label_rows", torch.zeros(num_labels))

    @classmethod
    def fit(cls, terms: sparse.csr_array, y: sparse.csr_array, least_rows: int) -> Self:
        """From the 0/1 matrices `terms [n, T]` and `y [n, L]`. No count is below `least_rows`."""
        by_term = terms.T.tocsr()
        label_rows = y.sum(0)
        blocks = []
        for first in range(0, by_term.shape[0], _TERMS_AT_ONCE):
            block = by_term[first : first + _TERMS_AT_ONCE]
            counts = block @ y
            least = np.maximum(least_rows, _LEAST_SHARE * np.diff(block.indptr))
            counts.data[counts.data < least[rows_of_values(counts)]] = 0
            counts.eliminate_zeros()
            blocks.append(_most_telling(counts, label_rows))
        table = sparse.vstack(blocks, format="csr")

        fitted = cls(terms.shape[1], y.shape[1], table.nnz)
        fitted.starts.copy_(torch.from_numpy(table.indptr))
        fitted.labels.copy_(torch.from_numpy(table.indices))
        fitted.counts.copy_(torch.from_numpy(table.data))
        fitted.term_rows.copy_(torch.from_numpy(np.diff(by_term.indptr)))
        fitted.label_rows.copy_(torch.from_numpy(label_rows))
        return fitted

    def best(self, x: sparse.csr_array, k: int) -> np.ndarray:
        """`[B, k]`: the labels with the highest sum of P(label | term) over a row's terms."""
        shares = with_values(x, 1 / (self.term_rows.numpy()[x.indices] + _PRIOR_ROWS))
        return best_stored(shares @ self._table(), k)

    def scores(self, x: sparse.csr_array, candidates: np.ndarray) -> np.ndarray:
        """`[B, K, 5]`: how strongly a row's terms speak for each candidate."""
        # Each pair of a row's term and one of that term's labels, if the label is a candidate.
        cells = np.arange(1, candidates.size + 1).reshape(candidates.shape)
        cell_of_label = from_lists(candidates, cells, len(self.label_rows))
        pairs = self._table()[x.indices]
        value = rows_of_values(pairs)  # its term's place in `x.data`
        cell = values_in(cell_of_label, rows_of_values(x)[value], pairs.indices) - 1
        kept = np.flatnonzero(cell >= 0)
        cell = cell[kept]
        value = value[kept]

        counts = pairs.data[kept]
        of_term = counts / (self.term_rows.numpy()[x.indices[value]] + _PRIOR_ROWS)
        of_label = counts / (self.label_rows.numpy()[pairs.indices[kept]] + _PRIOR_ROWS)
        share_of_row = x.data[value] ** 2
        scores = np.zeros((self.num_scores, candidates.size), np.float32)
        np.add.at(scores[0], cell, of_term)
        np.maximum.at(scores[1], cell, of_term)
        np.maximum.at(scores[2], cell, np.sqrt(of_term * of_label))
        np.add.at(scores[3], cell, share_of_row * of_label)
        np.add.at(scores[4], cell, share_of_row)
        return np.sqrt(scores.T).reshape(*candidates.shape, self.num_scores)

    def _table(self) -> sparse.csr_array:
        parts = (self.counts.numpy(), self.labels.numpy(), self.starts.numpy())
        return sparse.csr_array(parts, (len(self.term_rows), len(self.label_rows)))


def _most_telling(counts: sparse.csr_array, label_rows: np.ndarray) -> sparse.csr_array:
    """`counts [terms, L]` with only each term's best labels, by their cosine with it."""
    term = rows_of_values(counts)
    closeness = counts.data / np.sqrt(label_rows[counts.indices] + _PRIOR_ROWS)
    best, _ = best_in_rows(term, counts.indices, closeness, _LABELS_PER_TERM)
    return sparse.csr_array((counts.data[best], (term[best], counts.indices[best])), counts.shape)
