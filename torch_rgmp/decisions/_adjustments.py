"""What a classifier does to its model's output, so that it agrees with what is known for sure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from torch_rgmp._utils.labels import row_chunks
from torch_rgmp.decisions._constraints import Constraints


@dataclass(frozen=True)
class Adjustments:
    """Known labels stay as given, and declared relations hold. `known` is NaN where unknown.

    Attributes:
        unobserved: The labels that were missing in every training row, which are not predicted.
        constraints: The relations that decisions obey.
        coherent: Whether probabilities obey them too.
    """

    unobserved: Sequence[int] = ()
    constraints: Constraints | None = None
    coherent: bool = False

    def known(self, known: sparse.csr_array) -> sparse.csr_array:
        """`known`, with all that follows from it if probabilities are to be coherent."""
        if self.constraints is None or not self.coherent or not known.shape[0]:
            return known
        chunks = (known[rows].toarray() for rows in row_chunks(*known.shape))
        completed = [sparse.csr_array(self.constraints.completed(chunk)) for chunk in chunks]
        return sparse.vstack(completed, format="csr")

    def proba(self, proba: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
        """The probabilities `[B, L]` to report."""
        unobserved = list(self.unobserved)
        proba = proba.copy()
        proba[:, unobserved] = 0
        if self.constraints is not None and self.coherent:
            proba = _as_given(proba, known)
            if unobserved:  # such a parent must not hold its children down
                proba[:, unobserved] = self.constraints.raised(proba)[:, unobserved]
            proba = self.constraints.coherent(proba)
        return _as_given(proba, known)

    def decisions(
        self, decisions: np.ndarray, proba: np.ndarray, known: np.ndarray | None = None
    ) -> np.ndarray:
        """A rule's `decisions [B, L]`, amended."""
        decisions[:, list(self.unobserved)] = 0
        decisions = _as_given(decisions, known)
        if self.constraints is not None:
            self.constraints.apply(decisions, proba, known)
        return decisions


def _as_given(values: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    if known is None:
        return values
    return np.where(np.isnan(known), values, known).astype(values.dtype)
