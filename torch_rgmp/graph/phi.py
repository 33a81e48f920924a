"""Phi coefficients between labels, a block of rows at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from torch_rgmp._utils.labels import label_matrix, row_chunks, split_missing
from torch_rgmp._utils.memory import check_fits


def phi_blocks(y: sparse.csr_array) -> Iterator[tuple[int, np.ndarray]]:
    """Yield `(first, phi [b, L])` for labels `first .. first + b`, with NaN where undefined.

    Counts are whole numbers held in float64, exact up to 2**53. A pair is counted over the rows
    where both its labels are observed.
    """
    present, missing = split_missing(y)
    present_t = present.T.tocsr()
    missing_t = missing.T.tocsr()
    positives = present.sum(0)
    gaps = missing.sum(0)
    for block in row_chunks(y.shape[1], y.shape[1]):
        # For each pair: the rows that count, and those of them with its first or second label.
        rows: Any = y.shape[0]
        with_first = positives[block, None]
        with_second = positives[None, :]
        if missing.nnz:
            rows = rows - gaps[block, None] - gaps + (missing_t[block] @ missing).toarray()
            with_first = with_first - (present_t[block] @ missing).toarray()
            with_second = with_second - (missing_t[block] @ present).toarray()
        phi = (present_t[block] @ present).toarray()  # the rows with both, changed in place
        phi *= rows
        phi -= with_first * with_second
        spread = (with_first * (rows - with_first)) * (with_second * (rows - with_second))
        with np.errstate(invalid="ignore"):  # a constant label gives 0 / 0
            phi /= np.sqrt(spread, out=spread)
        yield block.start, phi


def phi_coefficients(y: Any) -> np.ndarray:
    """The `[L, L]` float64 matrix of phi coefficients between the columns of `y`.

    A label that is always or never present has no defined phi, and gets 0.
    """
    matrix, _ = label_matrix(y)
    size = matrix.shape[1]
    check_fits(8 * size**2, f"phi for {size:,} labels", "use LabelGraph.from_labels(y, top_k=16)")
    phi = np.empty((size, size))
    for first, block in phi_blocks(matrix):
        phi[first : first + len(block)] = np.nan_to_num(block)
    return phi
