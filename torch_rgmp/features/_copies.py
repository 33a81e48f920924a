"""Finding rows that are copies, or near copies, of each other.

Rows are sorted many times by hashes that similar rows tend to share, and only neighbours in those
orders are compared, so the cost is about linear.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from torch_rgmp._utils.labels import from_tensor, row_chunks
from torch_rgmp._utils.typing import Matrix, Numbers
from torch_rgmp.features._scaler import FeatureScaler

_ROUNDS = 16  # of sorting; two short texts that differ in a word meet in a third of them
_WORD_HASHES, _SIGN_BITS = 3, 24
# What rows share must be e**3 times too unlikely to occur in that many rows by chance. Equal rows
# of a few categories are no copies: new rows will equal them too, so they should score each other.
_MARGIN = 3.0
_MOST_DIFFERENT = 0.25  # of the information in the shared words; one word may always differ
_NEAR = 0.04  # of the squared distance to other similar rows
_NEAR_WIDTH = 10  # in fewer dimensions, rows are near each other by chance
_JUDGED_COLUMNS = 64
_COMMON, _LEAST_COMMON = 0.05, 4  # a larger set is a kind of row, which new rows will be of too
_LEAST_GROUPS = 5  # one for each fold


def row_groups(X: Matrix | None, groups: Numbers | None, rows: int) -> np.ndarray | None:
    """A number from 0 for each row, shared with its copies and its group; `None` if none is.

    Args:
        X: The features, if they are a matrix.
        groups: The user's name for each row's group. A row with none is in no group.
        rows: The number of rows.
    """
    return joined_with_copies(groups, find_copies(X, rows))


def find_copies(X: Matrix | None, rows: int) -> np.ndarray:
    """A number for each row, which it shares with its copies."""
    if X is None or X.shape[0] != rows or rows < 2:
        return np.arange(rows)
    return _copies(X)


def joined_with_copies(groups: Numbers | None, copies: np.ndarray) -> np.ndarray | None:
    """`row_groups`, from the result of `find_copies`."""
    rows = len(copies)
    found = copies
    if groups is not None:
        names = np.asarray(from_tensor(groups), object)
        if names.shape != (rows,):
            raise ValueError(f"groups must have shape ({rows},), got {names.shape}")
        given = pd.factorize(names)[0]
        given = np.where(given < 0, rows + np.arange(rows), given)
        found = _joined(np.hstack([_chained(found), _chained(given)]), rows)
        if (count := len(np.unique(found))) < _LEAST_GROUPS:
            raise ValueError(
                f"rows are scored by those of other groups, which takes at least {_LEAST_GROUPS} "
                f"groups, but there are {count}"
            )
    distinct, found = np.unique(found, return_inverse=True)
    return None if len(distinct) == rows else found


def _chained(keys: np.ndarray) -> np.ndarray:
    """Pairs `[2, P]` that link all the rows of each key."""
    pairs = _neighbours(np.argsort(keys, kind="stable"))
    return pairs[:, keys[pairs[0]] == keys[pairs[1]]]


def _neighbours(order: np.ndarray) -> np.ndarray:
    return np.stack([order[:-1], order[1:]])


def _joined(pairs: np.ndarray, rows: int) -> np.ndarray:
    links = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (rows, rows))
    return connected_components(links, directed=False)[1]


def _copies(X: Matrix) -> np.ndarray:
    rows, rng = np.arange(X.shape[0]), np.random.default_rng(0)
    scaler = FeatureScaler.fit(X, rows)
    if scaler.words:
        pairs = _by_words(sparse.csr_array(X), rng)
    else:
        pairs = _by_measurements(np.asarray(scaler.scaled_rows(X, rows)), rng)
    found = _joined(pairs, len(rows))
    is_common = np.bincount(found)[found] >= max(_LEAST_COMMON, _COMMON * len(rows))
    return np.where(is_common, len(rows) + rows, found)


def _by_words(X: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """The pairs of rows that share nearly all of their words, weighed by their rarity."""
    present, chance = (X != 0).astype(np.float32), np.log(X.shape[0])
    information = chance - np.log(present.sum(0).clip(min=1))
    total = present @ information
    rows = np.flatnonzero(total > chance + _MARGIN)
    present, total, found = present[rows], total[rows], [np.empty((2, 0), int)]
    for _ in range(_ROUNDS if len(rows) > 1 else 0):
        # Weighted MinHash: two rows have the same least ticket as often as their words overlap.
        tickets = rng.exponential(size=(_WORD_HASHES, X.shape[1])) / (information + 1e-9)
        keys = [np.minimum.reduceat(own[present.indices], present.indptr[:-1]) for own in tickets]
        first, second = pairs = _neighbours(np.lexsort(keys))
        shared = (present[first] * present[second]) @ information
        different = total[first] + total[second] - 2 * shared
        close = different <= np.maximum(_MOST_DIFFERENT * shared, chance + 1e-6)
        found.append(rows[pairs[:, close & (shared > chance + _MARGIN)]])
    return np.hstack(found)


def _by_measurements(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The pairs of equal rows, and of rows that are far nearer to each other than to the rest."""
    size, width = x.shape
    information = np.zeros(size)
    for column in x.T[:: max(1, width // _JUDGED_COLUMNS)]:
        values = pd.factorize(column)[0]
        counts = np.bincount(values)
        surprise = -np.log(counts / size)
        # A column's usual value says nothing. But among distinct values, the commonest is a copy's.
        if counts.max() >= max(_LEAST_COMMON, _COMMON * size):
            surprise[counts.argmax()] = 0
        information += surprise[values]
    specific = information > np.log(size) + _MARGIN
    found = [_chained(pd.util.hash_pandas_object(pd.DataFrame(x), index=False).to_numpy())]
    if width >= _NEAR_WIDTH and size > _ROUNDS:
        planes = rng.normal(size=(_ROUNDS, width, _SIGN_BITS)).astype(np.float32)
        pairs = np.hstack([_neighbours(np.lexsort((x @ own > 0).T)) for own in planes])
        parts = (pairs[:, part] for part in row_chunks(pairs.shape[1], width))
        distance = np.concatenate([np.square(x[a] - x[b]).sum(1) for a, b in parts])
        usual = pd.Series(np.tile(distance, 2)).groupby(pairs.ravel()).quantile(0.75).to_numpy()
        found.append(pairs[:, distance < _NEAR * usual[pairs].min(0)])
    pairs = np.hstack(found)
    return pairs[:, specific[pairs].all(0)]
