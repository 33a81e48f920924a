"""`Adjustments` for a model that scores only a shortlist of each row's labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from torch_rgmp._utils.known import as_signs, as_values
from torch_rgmp._utils.labels import row_chunks
from torch_rgmp._utils.sparse_rows import (
    rows_of_values,
    stacked,
    values_in,
    where_stored,
    with_values,
)
from torch_rgmp.decisions._adjustments import Adjustments


@dataclass(frozen=True)
class SparseAdjustments:
    """Its methods take and give CSR. `known` stores 1 for a confirmed label, -1 for a rejected one.

    Declared relations can bring in any label, so they are applied to a few dense rows at a time.
    """

    dense: Adjustments

    @property
    def unobserved(self) -> Sequence[int]:
        """As for `Adjustments`."""
        return self.dense.unobserved

    def known(self, known: csr_array) -> csr_array:
        """As `Adjustments.known`."""
        if not self._has_relations() or not self.dense.coherent or not known.shape[0]:
            return known
        chunks = (csr_array(as_values(known[rows])) for rows in row_chunks(*known.shape))
        return stacked(as_signs(self.dense.known(chunk)) for chunk in chunks)

    def proba(self, proba: csr_array, known: csr_array | None = None) -> csr_array:
        """As `Adjustments.proba`."""
        if self._has_relations() and self.dense.coherent:
            return _in_dense_chunks(self.dense.proba, [proba], known)
        return self._as_given(proba, known)

    def decisions(
        self, decisions: csr_array, proba: csr_array, known: csr_array | None = None
    ) -> csr_array:
        """As `Adjustments.decisions`."""
        if self._has_relations():
            return _in_dense_chunks(self.dense.decisions, [decisions, proba], known)
        return self._as_given(decisions, known)

    def _has_relations(self) -> bool:
        return self.dense.constraints is not None and len(self.dense.constraints.labels) > 0

    def _as_given(self, values: csr_array, known: csr_array | None) -> csr_array:
        """`values` without unobserved labels, and with known ones at 0 or 1."""
        values = with_values(values, values.data * ~np.isin(values.indices, self.unobserved))
        if known is not None:
            values.data *= values_in(known, rows_of_values(values), values.indices) == 0
            values = values + where_stored(known, known.data > 0).astype(values.dtype)
        values.eliminate_zeros()
        return values


def _in_dense_chunks(
    adjust: Callable[..., np.ndarray], parts: list[csr_array], known: csr_array | None
) -> csr_array:
    adjusted = [parts[0][:0]]
    for rows in row_chunks(*parts[0].shape):
        given = None if known is None else as_values(known[rows])
        adjusted.append(csr_array(adjust(*(part[rows].toarray() for part in parts), given)))
    return stacked(adjusted)
