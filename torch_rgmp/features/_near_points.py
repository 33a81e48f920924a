"""Finding the points that lie far nearer to each other than to the rest, in about linear time.

Only neighbours in a few random orders that keep near points together are compared. All distances
here are squared.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from torch_rgmp._utils.labels import row_chunks
from torch_rgmp.features._links import (
    FEW_COPIES,
    linked_sets,
    neighbours,
    no_links,
    pairs_to_compare,
    sample_of,
)

#: In fewer dimensions, single points are near each other by chance.
WIDE = 10
_ROUNDS = 16  # of sorting
_FEW_ROUNDS = 6  # for many points; close repeats still meet in most rounds
_MANY_POINTS = 1 << 17
_SIGN_BITS = 24
_CUTS = 32

# The distances among repeats, as a share of those to other points.
_NEAR = 0.04
_NEAR_IF_MANY = 0.025  # for more than `FEW_COPIES`; well-parted clusters come to 0.035
_FAIRLY_NEAR = 0.25  # enough only if such sets are prevalent
_TELLING_PER_DIMENSION = 0.01  # in few dimensions, it takes nearer ones to show that they are
_ALWAYS_TELLING = 0.08
_PREVALENT_SHARE = 0.1  # of the points, beyond twice what chance gives
_NOISE_REACH = 2  # times the distance that nine in ten of the prevalent sets stay within


def near_pairs(points: np.ndarray, num_training: int) -> np.ndarray:
    """Links between points that are far nearer than either is to other similar points."""
    width = points.shape[1]
    if width < WIDE or num_training <= _ROUNDS:
        return no_links()
    normals = np.random.default_rng(0).normal(size=(_rounds(num_training), width, _SIGN_BITS))
    orders = (_by_signs(points, planes) for planes in normals)
    pairs = np.hstack([pairs_to_compare(order, num_training) for order in orders])
    distances = _distances(points, pairs)
    counts = pairs[::-1] < num_training  # validation rows tell nothing of a point's surroundings
    by_point = pd.Series(np.stack([distances, distances])[counts]).groupby(pairs[counts])
    to_similar = by_point.quantile(0.75).to_numpy()
    return pairs[:, distances < _NEAR * to_similar[pairs].min(0)]


def noisy_repeats(points: np.ndarray, is_training: np.ndarray) -> np.ndarray:
    """Links within sets of any size that stand apart. No two of the `points` are equal.

    Such a set is a branch of the minimum spanning tree whose edges are far shorter than any that
    leaves it.
    """
    if len(points) <= FEW_COPIES:
        return no_links()
    edges, lengths = _spanning_tree(points)
    tightness, longest = _branches(edges, lengths, points)
    is_fairly_near = tightness < _FAIRLY_NEAR
    dimensions = _dimensions(points)
    telling = np.clip(_TELLING_PER_DIMENSION * dimensions, _ALWAYS_TELLING, _FAIRLY_NEAR)
    is_repeated = np.zeros(len(points), bool)
    is_repeated[edges[:, tightness < telling]] = True
    by_chance = telling ** (dimensions / 2)
    least_share = _PREVALENT_SHARE + 2 * by_chance

    if _are_prevalent(is_repeated[is_training], least_share):
        # The size of the noise is now known, so sets that lie close to others are found too.
        reach = _NOISE_REACH * np.quantile(longest[is_fairly_near], 0.9)
        return edges[:, is_fairly_near | (lengths <= reach)]

    is_link = (tightness < _NEAR) & (points.shape[1] >= WIDE)
    if _are_prevalent(is_repeated[~is_training], least_share):
        is_link |= is_fairly_near & ~is_training[edges].all(0)
    return edges[:, is_link]


def _are_prevalent(is_repeated: np.ndarray, least_share: float) -> bool:
    return is_repeated.sum() > max(FEW_COPIES, least_share * len(is_repeated))


def _rounds(num_points: int) -> int:
    return _ROUNDS if num_points < _MANY_POINTS else _FEW_ROUNDS


def _by_signs(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """An order by the sides of planes through the mean."""
    sides = points @ normals.astype(np.float32) > 0
    return np.argsort(sides @ (1 << np.arange(_SIGN_BITS, dtype=np.int32)), kind="stable")


def _distances(points: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    distances = np.empty(pairs.shape[1], np.float32)
    for chunk in row_chunks(len(distances), points.shape[1]):
        steps = points[pairs[0, chunk]] - points[pairs[1, chunk]]
        distances[chunk] = np.einsum("ij,ij->i", steps, steps)
    return distances


def _dimensions(points: np.ndarray) -> float:
    """In about how many directions the points vary: the participation ratio of their spread."""
    covariance = np.cov(points[sample_of(len(points))].T)
    return float(np.trace(covariance) ** 2 / max(np.square(covariance).sum(), 1e-30))


def _spanning_tree(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its edges `[2, E]`, and their lengths."""
    size = len(points)
    rng = np.random.default_rng(0)
    tree = sparse.csr_array((size, size))
    for _ in range(_rounds(size)):
        pairs = np.sort(neighbours(_by_cells(points, rng)), axis=0).astype(np.int32)
        lengths = _distances(points, pairs).clip(min=1e-12)  # to scipy, 0 is no edge
        path = sparse.csr_array((lengths, pairs), (size, size))
        tree = minimum_spanning_tree(path.maximum(tree), overwrite=True)
    found = tree.tocoo()
    return np.stack([found.row, found.col]), found.data


def _by_cells(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An order by the sides of planes through random points, which suits few dimensions too."""
    heights = points @ rng.standard_normal((points.shape[1], _CUTS), np.float32)
    cuts = heights[rng.integers(len(points), size=_CUTS), np.arange(_CUTS)]
    cells = np.packbits(heights > cuts, axis=1).view(">u4")[:, 0]
    return np.lexsort((heights[:, -1], cells))


def _branches(
    edges: np.ndarray, lengths: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each edge of the tree, the tightest branch that it lies in.

    The tree is cut at lengths that double, and every branch that this leaves is tried.

    Returns:
        That branch's longest edge as a share of the gap around it; and that longest edge.
    """
    tightest = np.full(len(lengths), np.inf)
    longest_of_tightest = np.zeros(len(lengths))
    levels = np.ceil(np.log2(lengths))
    for level in np.unique(levels)[:-1]:
        is_inside = levels <= level
        sets = linked_sets(edges[:, is_inside], len(points))
        set_of_edge = sets[edges[0]]
        is_few = np.bincount(sets) <= FEW_COPIES
        longest = np.zeros(len(is_few))
        np.maximum.at(longest, set_of_edge[is_inside], lengths[is_inside])
        gap = np.full(len(is_few), np.inf)
        for ends in edges[:, ~is_inside]:
            np.minimum.at(gap, sets[ends], lengths[~is_inside])

        tightness = longest / gap
        is_tight = ~is_few & (tightness < _NEAR_IF_MANY)
        if is_tight.any():  # among many points, the edges are shorter than the set is wide
            is_tight &= _spreads(points, sets, is_tight) < _NEAR_IF_MANY * gap
        tightness[~is_few & ~is_tight] = np.inf

        is_tighter = is_inside & (tightness[set_of_edge] < tightest)
        tightest[is_tighter] = tightness[set_of_edge[is_tighter]]
        longest_of_tightest[is_tighter] = longest[set_of_edge[is_tighter]]
    return tightest, longest_of_tightest


def _spreads(points: np.ndarray, sets: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """For each wanted set, the mean distance between two of its points."""
    members = np.flatnonzero(is_wanted[sets])
    variances = pd.DataFrame(points[members]).groupby(sets[members]).var().sum(axis=1)
    spreads = np.zeros(len(is_wanted))
    spreads[variances.index] = 2 * variances
    return spreads
