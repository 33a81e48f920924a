"""How far a label's name stands in a row's text."""

from typing import Self

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from torch import Tensor, nn

from torch_rgmp._utils.sparse_rows import rows_of_values, values_in


class Names(nn.Module):
    """The terms of each label's name, as a CSR matrix whose rows have the norm 1."""

    num_scores = 3
    starts: Tensor  # [L + 1]
    terms: Tensor  # [N]
    weights: Tensor  # [N]

    def __init__(self, num_labels: int, num_weights: int) -> None:
        super().__init__()
        self.register_buffer("starts", torch.zeros(num_labels + 1, dtype=torch.int32))
        self.register_buffer("terms", torch.zeros(num_weights, dtype=torch.int32))
        self.register_buffer("weights", torch.zeros(num_weights))

    @classmethod
    def fit(cls, names: sparse.csr_array, num_labels: int) -> Self:
        """From `names [L, T]`, which has no rows if there is no text to match them with."""
        fitted = cls(num_labels, names.nnz)
        if names.nnz:
            names = normalize(names)
            fitted.starts.copy_(torch.from_numpy(names.indptr))
            fitted.terms.copy_(torch.from_numpy(names.indices))
            fitted.weights.copy_(torch.from_numpy(names.data))
        return fitted

    def scores(self, x: sparse.csr_array, candidates: np.ndarray) -> np.ndarray:
        """`[B, K, 3]`: the share of the name that is found, its cosine, and its length."""
        parts = (self.weights.numpy(), self.terms.numpy(), self.starts.numpy())
        table = sparse.csr_array(parts, (len(self.starts) - 1, x.shape[1]))
        names = table[candidates.clip(min=0).ravel()]
        cell = rows_of_values(names)
        in_row = values_in(x, cell // candidates.shape[1], names.indices)

        share = np.bincount(cell, names.data**2 * (in_row != 0), candidates.size)
        cosine = np.bincount(cell, names.data * in_row, candidates.size)
        scores = [np.sqrt(share), np.sqrt(cosine.clip(min=0)), np.log1p(np.diff(names.indptr))]
        return np.stack(scores, axis=-1).reshape(*candidates.shape, self.num_scores)
