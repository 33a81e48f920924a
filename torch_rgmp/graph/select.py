"""Choosing the label pairs that become edges. Each function returns pairs u < v and their phi."""

import numpy as np
from scipy import sparse

from torch_rgmp._utils.labels import split_missing
from torch_rgmp._utils.memory import check_fits
from torch_rgmp._utils.messages import argument, option
from torch_rgmp.graph.phi import phi_blocks

PairsWithPhi = tuple[np.ndarray, np.ndarray]  # [2, P] labels, [P] phi


def _upper(first: int, phi: np.ndarray) -> np.ndarray:
    """Where a block of phi, whose rows start at the label `first`, lies above the diagonal."""
    return np.arange(first, first + len(phi))[:, None] < np.arange(phi.shape[1])


def _pairs(first: int, phi: np.ndarray, row: np.ndarray, column: np.ndarray) -> PairsWithPhi:
    """The pairs at these places of a block."""
    return np.sort([first + row, column], axis=0), phi[row, column]


def _union(found: list[PairsWithPhi], size: int) -> PairsWithPhi:
    pairs = np.hstack([block_pairs for block_pairs, _ in found])
    phi = np.hstack([block_phi for _, block_phi in found])
    _, once = np.unique(pairs[0] * size + pairs[1], return_index=True)
    return pairs[:, once], phi[once]


def percentile_cuts(y: sparse.csr_array, percentiles: tuple[float, float]) -> tuple[float, float]:
    """The two percentiles of phi over the defined pairs; (-1, 1) if there are none."""
    size = y.shape[1]
    kept = (percentiles[0] + 100 - percentiles[1]) / 100
    check_fits(
        size**2 * (8 + 100 * kept),  # every pair's phi, then the edges while they are sorted
        f"a percentile graph over {size:,} labels",
        f"pass {option('top_k', 16)} in place of {argument('percentiles')}",
    )
    defined = np.concatenate(
        [phi[_upper(first, phi) & ~np.isnan(phi)] for first, phi in phi_blocks(y)]
    )
    if not len(defined):
        return -1.0, 1.0
    low, high = np.percentile(defined, percentiles, overwrite_input=True)
    return float(low), float(high)


def beyond_cuts(y: sparse.csr_array, cuts: tuple[float, float]) -> PairsWithPhi:
    """Negative pairs at or below the lower cut, and positive ones at or above the upper."""
    push_cut, pull_cut = cuts
    found = []
    for first, phi in phi_blocks(y):
        pushes = (phi <= push_cut) & (phi < 0)
        pulls = (phi >= pull_cut) & (phi > 0)
        row, column = np.nonzero((pushes | pulls) & _upper(first, phi))
        found.append(_pairs(first, phi, row, column))
    return _union(found, y.shape[1])


def strongest(y: sparse.csr_array, k: int) -> PairsWithPhi:
    """Each label's `k` strongest pairs of each sign. Ties go to the lower label index."""
    size = y.shape[1]
    found = []
    for first, phi in phi_blocks(y):
        np.copyto(phi, 0, where=np.isnan(phi))
        np.fill_diagonal(phi[:, first:], 0)
        for strength in (phi, -phi):
            row, column = _largest_positive(strength, min(k, size))
            found.append(_pairs(first, phi, row, column))
    return _union(found, size)


def _largest_positive(values: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of each row's `k` largest entries, as far as they are above 0."""
    width = values.shape[1]
    # Any k entries bound the k-th largest from below, so most of a row need not be sorted.
    group_starts = np.arange(0, width, max(1, width // (8 * k)))
    group_maxima = np.maximum.reduceat(values, group_starts, axis=1)
    bound = np.sort(group_maxima, axis=1)[:, -k, None].clip(min=np.finfo(float).tiny)
    row, column = np.divmod(np.flatnonzero(values >= bound), width)

    order = np.lexsort((-values[row, column], row))
    place_in_row = np.arange(len(row)) - np.searchsorted(row, row)
    best = order[place_in_row < k]
    return row[best], column[best]


def cooccurring(y: sparse.csr_array) -> PairsWithPhi:
    """The pairs that are present together in at least one row."""
    present, _ = split_missing(y)
    present_t = present.T.tocsr()
    found = []
    for first, phi in phi_blocks(y):
        together = (present_t[first : first + len(phi)] @ present).toarray() > 0
        row, column = np.nonzero(together & _upper(first, phi))
        found.append(_pairs(first, np.nan_to_num(phi), row, column))
    return _union(found, y.shape[1])
