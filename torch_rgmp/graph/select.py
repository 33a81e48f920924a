"""Choosing the label pairs that become edges. Each function returns pairs u < v and their phi."""

import numpy as np
from scipy import sparse

from torch_rgmp._utils.labels import split_missing
from torch_rgmp._utils.memory import check_fits
from torch_rgmp._utils.messages import argument, option
from torch_rgmp.graph.phi import phi_blocks

PairsWithPhi = tuple[np.ndarray, np.ndarray]  # [2, P] labels, [P] phi


def _upper(first: int, phi: np.ndarray) -> np.ndarray:
    return np.arange(first, first + len(phi))[:, None] < np.arange(phi.shape[1])


def _pairs(first: int, phi: np.ndarray, row: np.ndarray, column: np.ndarray) -> PairsWithPhi:
    return np.sort([first + row, column], axis=0), phi[row, column]


def _union(found: list[PairsWithPhi], size: int) -> PairsWithPhi:
    pairs, phi = np.hstack([part[0] for part in found]), np.hstack([part[1] for part in found])
    _, once = np.unique(pairs[0] * size + pairs[1], return_index=True)
    return pairs[:, once], phi[once]


def percentile_cuts(y: sparse.csr_array, percentiles: tuple[float, float]) -> tuple[float, float]:
    """The two percentiles of phi over the defined pairs; (-1, 1) if there are none."""
    size, kept = y.shape[1], (percentiles[0] + 100 - percentiles[1]) / 100
    check_fits(
        size**2 * (8 + 100 * kept),  # every pair's phi, then the edges while they are sorted
        f"a percentile graph over {size:,} labels",
        f"pass {option('top_k', 16)} in place of {argument('percentiles')}",
    )
    defined = np.concatenate([phi[_upper(at, phi) & ~np.isnan(phi)] for at, phi in phi_blocks(y)])
    if not len(defined):
        return -1.0, 1.0
    low, high = np.percentile(defined, percentiles, overwrite_input=True)
    return float(low), float(high)


def beyond_cuts(y: sparse.csr_array, cuts: tuple[float, float]) -> PairsWithPhi:
    """Negative pairs at or below the lower cut, and positive ones at or above the upper."""
    found = []
    for first, phi in phi_blocks(y):
        chosen = ((phi <= cuts[0]) & (phi < 0)) | ((phi >= cuts[1]) & (phi > 0))
        found.append(_pairs(first, phi, *np.nonzero(chosen & _upper(first, phi))))
    return _union(found, y.shape[1])


def strongest(y: sparse.csr_array, k: int) -> PairsWithPhi:
    """Each label's `k` strongest pairs of each sign. Ties go to the lower label index."""
    found, size = [], y.shape[1]
    k = min(k, size)
    for first, phi in phi_blocks(y):
        np.copyto(phi, 0, where=np.isnan(phi))
        np.fill_diagonal(phi[:, first:], 0)
        for strength in (phi, -phi):
            # Any k entries bound the k-th largest from below, so most of a row need not be sorted.
            groups = np.maximum.reduceat(strength, np.arange(0, size, max(1, size // (8 * k))), 1)
            bound = np.sort(groups, axis=1)[:, -k, None].clip(min=np.finfo(float).tiny)
            row, column = np.divmod(np.flatnonzero(strength >= bound), size)
            order = np.lexsort((-strength[row, column], row))
            best = order[np.arange(len(row)) - np.searchsorted(row, row) < k]
            found.append(_pairs(first, phi, row[best], column[best]))
    return _union(found, size)


def cooccurring(y: sparse.csr_array) -> PairsWithPhi:
    """The pairs that are present together in at least one row."""
    present, _ = split_missing(y)
    found, present_t = [], present.T.tocsr()
    for first, phi in phi_blocks(y):
        together = (present_t[first : first + len(phi)] @ present).toarray() > 0
        found.append(_pairs(first, np.nan_to_num(phi), *np.nonzero(together & _upper(first, phi))))
    return _union(found, y.shape[1])
