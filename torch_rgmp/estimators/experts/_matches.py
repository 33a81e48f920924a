"""A first guess at each label, from how well a text matches the label's own name."""

from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from torch_rgmp._utils.labels import row_chunks
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.experts._ridge import keep_csr, stored_times

# Where no label has enough rows to tell, a squared match of 1 adds this to its probability.
_USUAL_WEIGHT = 0.5
_USUAL_STRENGTH = 0.1  # in rows that match fully


class NameMatches(nn.Module):
    """From `[B, N]` to `[B, L]`: a weighted sum of a row's matches with a label, and their squares.

    A label has a row for its name, and may have another for its description. A match is the
    product with such a row. All labels share the weights, so even one with no examples profits.
    """

    values: Tensor
    columns: Tensor
    starts: Tensor
    weights: Tensor

    def __init__(self, rows: int, entries: int, num_labels: int) -> None:
        super().__init__()
        self.num_labels = num_labels
        self.register_buffer("values", torch.zeros(entries))
        self.register_buffer("columns", torch.zeros(entries, dtype=torch.int32))
        self.register_buffer("starts", torch.zeros(rows, dtype=torch.int32))
        self.register_buffer("weights", torch.zeros(2 * rows // num_labels))

    @property
    def sizes(self) -> list[int]:
        """The arguments `rows` and `entries`."""
        return [len(self.starts), len(self.values)]

    def forward(self, x: Tensor) -> Tensor:
        if not len(self.starts):
            return x.new_zeros(x.size(0), self.num_labels)
        matches = stored_times(self.values, self.columns, self.starts, x)
        return torch.tensordot(self.weights, _with_squares(matches, self.num_labels), dims=1)

    @classmethod
    def fit(cls, X: Matrix, y: Tensor, label_rows: Matrix | None) -> tuple[Self, Tensor]:
        """Weigh the matches by least squares. Also return the guesses for `X`, `[n, L]`."""
        size, num_labels = y.shape
        if label_rows is None:
            return cls(0, 0, num_labels), torch.zeros(size, num_labels)
        stored = sparse.csr_array(label_rows)
        module = cls(stored.shape[0], stored.nnz, num_labels)
        keep_csr(stored, module.values, module.columns, module.starts)

        def matches(rows: slice) -> Tensor:
            products = label_rows @ X[rows].T
            if not isinstance(products, np.ndarray):
                products = products.toarray()
            return _with_squares(torch.from_numpy(products).float(), num_labels)

        chunks = list(row_chunks(size, num_labels))
        means = torch.stack([matches(rows).sum(1) for rows in chunks]).sum(0)[:, None] / size
        errors = (y - y.nanmean(0)).nan_to_num()
        varies = errors.any(0)

        count = len(module.weights)
        usual = torch.zeros(count, dtype=torch.float64)
        usual[count // 2 :] = _USUAL_WEIGHT / (count // 2)
        gram = _USUAL_STRENGTH * torch.eye(count, dtype=torch.float64)
        moments = gram @ usual
        for rows in chunks:
            counted = varies & ~y[rows].isnan()
            centred = ((matches(rows) - means) * counted).flatten(1).double()
            gram += centred @ centred.T
            moments += centred @ errors[rows].flatten().double()
        module.weights.copy_(torch.linalg.solve(gram, moments))

        guesses = [torch.tensordot(module.weights, matches(rows), dims=1) for rows in chunks]
        return module, torch.cat(guesses)


def _with_squares(matches: Tensor, num_labels: int) -> Tensor:
    """`[2 P, B, L]` from `[P L, B]`."""
    matches = matches.unflatten(0, (-1, num_labels)).mT
    return torch.cat([matches, matches * matches.abs()])
